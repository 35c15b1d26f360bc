"""A saved model does not reveal a passage's order, or the context of a rarely used word."""

import pickle
from itertools import permutations

import numpy as np
import pytest

from growvec import KeyedVectors, Word2Vec
from growvec.storage.model_file import read_model
from growvec.training.state import ModelState

OPTIONS = {"vector_size": 8, "epochs": 1, "workers": 1, "replay_memory": 100}
LENGTH = 10
PASSAGE_COUNT = 4
DISTANCES = np.abs(np.subtract.outer(range(LENGTH), range(LENGTH)))
LOG_LIKELIHOODS = np.log(np.maximum(6 - DISTANCES, 0.01))
MOVES = np.array(
    [np.insert(np.delete(np.arange(LENGTH), i), j, i) for i, j in permutations(range(LENGTH), 2)]
)


def generate_prose(line_count, seed=0):
    """Return lines of 20 independent words with Zipf frequencies."""
    weights = 1 / np.arange(1, 2001)
    ranks = np.random.default_rng(seed).choice(2000, (line_count, 20), p=weights / weights.sum())
    return [[f"w{rank}" for rank in line] for line in ranks]


def create_passages(kind):
    if kind == "rare":
        return [[f"secret{n}-{i}" for i in range(LENGTH)] for n in range(PASSAGE_COUNT)]
    ranks = np.random.default_rng(0).permutation(np.arange(50, 600))
    passages = ranks[: PASSAGE_COUNT * (LENGTH - 1)].reshape(PASSAGE_COUNT, -1)
    return [[f"name{n}", *(f"w{rank}" for rank in row)] for n, row in enumerate(passages)]


def count_pairs(model, words):
    """Return the symmetric matrix of the stored pairs among `words`."""
    arrays = model._state.get_arrays()
    vocabulary = model._state.vocabulary.words
    starts, pending_pairs = arrays["replay_starts"], arrays["replay_loose"]
    centers = np.append(np.repeat(np.arange(len(starts) - 1), np.diff(starts)), pending_pairs >> 32)
    contexts = np.append(arrays["replay_contexts"], pending_pairs & 0xFFFFFFFF)
    indices = np.array([words.index(word) if word in words else -1 for word in vocabulary])
    counts = np.zeros((len(words) + 1, len(words) + 1))
    np.add.at(counts, (indices[centers], indices[contexts]), 1)
    return (counts + counts.T)[:-1, :-1]


def count_recovered_neighbors(counts):
    """Find the likeliest order by local search, and count the true neighbors that it joins."""
    rng = np.random.default_rng(0)
    results = []
    for _ in range(6):
        order = rng.permutation(LENGTH)
        score = -np.inf
        while True:
            orders = order[MOVES]
            scores = (counts[orders[:, :, None], orders[:, None]] * LOG_LIKELIHOODS).sum((1, 2))
            if scores.max() <= score + 1e-9:
                break
            order, score = orders[scores.argmax()], scores.max()
        results.append((score, np.count_nonzero(np.abs(np.diff(order)) == 1)))
    return max(results, key=lambda result: result[0])[1]


@pytest.fixture(scope="module")
def pickled_model():
    return pickle.dumps(Word2Vec(generate_prose(5000), **OPTIONS))


def test_order_search_recovers_unfiltered_counts():
    assert count_recovered_neighbors(np.maximum(6 - DISTANCES, 0)) == LENGTH - 1


@pytest.mark.parametrize("kind", ["rare", "ordinary"])
@pytest.mark.parametrize(
    ("update_count", "repeats"), [(1, 5), (1, 20), (1, 1000), (5, 1), (40, 1), (20, 50)]
)
def test_replay_buffer_hides_passage_order(pickled_model, kind, update_count, repeats):
    model = pickle.loads(pickled_model)
    passages = create_passages(kind)
    for seed in range(update_count):
        model.update(generate_prose(5, seed) + passages * repeats)
    matrices = [count_pairs(model, passage) for passage in passages]
    # A random order joins 1.8 of the 9 neighbors.
    assert np.mean([count_recovered_neighbors(counts) for counts in matrices]) < 4
    assert kind != "rare" or not np.any(matrices)


@pytest.mark.parametrize("repeats", [5, 1000])
def test_save_during_update_filters_pairs(pickled_model, repeats, monkeypatch):
    def raise_interrupt(state):
        raise KeyboardInterrupt

    model = pickle.loads(pickled_model)
    passages = create_passages("rare")
    monkeypatch.setattr(
        ModelState, "compact_replay_buffer", raise_interrupt
    )  # It would filter the sampled pairs.
    with pytest.raises(KeyboardInterrupt):
        model.update(passages * repeats)
    assert model._state.replay_buffer._unfiltered_count
    assert not count_pairs(model, passages[0]).any()


def test_filter_independent_of_reloads(pickled_model, serialize_model):
    live, reloaded = pickle.loads(pickled_model), pickle.loads(pickled_model)
    for seed in range(12):
        for model in (live, reloaded):
            model.update(generate_prose(60, seed) + create_passages("ordinary"))
            if seed == 3:
                model.remove("w3")
        reloaded = pickle.loads(pickle.dumps(reloaded))
    assert serialize_model(live) == serialize_model(reloaded)


def test_remove_keeps_sparse_pairs_of_other_words(pickled_model):
    def count_pairs_after_merge(removed):
        model = pickle.loads(pickled_model)
        model.remove(removed)
        model.update(generate_prose(500, seed=1))
        return len(model._state.get_arrays()["replay_contexts"])

    assert count_pairs_after_merge(["w100"]) == pytest.approx(count_pairs_after_merge([]), rel=0.02)


@pytest.mark.parametrize("item_count", [6, 20])
def test_small_catalog_keeps_useful_replay(make_topic_corpus, item_count):
    old, held_out = (
        make_topic_corpus(count=3000, words=item_count),
        make_topic_corpus(words=item_count, seed=9),
    )
    new = [
        [item.replace("x1", "a1") for item in line]
        for line in make_topic_corpus("x", 1000, item_count)
    ]

    def measure_loss(**options):
        model = Word2Vec(old, vector_size=20, sample=0, workers=1, **options)
        model.update(new)
        return model.loss(held_out)

    retrained = Word2Vec(old + new, vector_size=20, sample=0, workers=1).loss(held_out)
    assert measure_loss() - retrained < (measure_loss(replay_memory=0) - retrained) / 2


def test_tiny_catalog_keeps_each_pair_once(make_topic_corpus):
    model = Word2Vec(make_topic_corpus(words=6), sample=0, **OPTIONS)
    assert (count_pairs(model, [f"a{n}" for n in range(6)]) == 2).all()


@pytest.mark.parametrize("repeats", [5, 1000])
def test_corpus_of_only_passages_hides_order(repeats):
    passages = create_passages("rare")
    model = Word2Vec(passages * repeats, sample=0, **OPTIONS)
    assert np.mean([count_recovered_neighbors(count_pairs(model, p)) for p in passages]) < 4


@pytest.mark.parametrize("updates", [[1], [4], [1] * 30])
def test_imported_model_stores_no_sum_of_few_contexts(make_topic_corpus, tmp_path, updates):
    words = ["secret", *(f"a{n}" for n in range(20))]
    vectors = np.random.default_rng(0).normal(size=(len(words), 16)).astype(np.float32)
    model = Word2Vec.from_vectors(KeyedVectors(words, None, vectors), epochs=1, workers=1)
    model.update(make_topic_corpus("a", 100))
    for use_count in updates:
        model.update([["secret", "a1", "a2"]] * use_count)
    model.save(tmp_path / "m.gv")
    arrays = read_model(tmp_path / "m.gv").arrays
    assert arrays["imported_slots"].tolist() == list(range(1, 22))
    assert arrays["imported_usage"][0].tolist() == [0] * 17 + [sum(updates)]
    assert arrays["imported_usage"][1:].all()
