"""Online counts, eviction, decay and removal."""

from collections import Counter

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.kernels.windows import START, STOP
from growvec.training import backend

OPTIONS = {"vector_size": 20, "sample": 0, "workers": 1}


@pytest.fixture
def trained_windows(monkeypatch):
    """Record the windows that are passed to the kernel."""
    recorded = []
    train_windows = backend.train_windows

    def record_windows(weights, step, windows, *arguments):
        recorded.append(windows)
        return train_windows(weights, step, windows, *arguments)

    monkeypatch.setattr(backend, "train_windows", record_windows)
    return recorded


def count_neighbor_topics(model, word):
    return Counter(neighbor[0] for neighbor, _ in model.wv.most_similar(word, topn=10))


@pytest.mark.parametrize("batch_size", [1, 7, 5000, 10**9])
@pytest.mark.parametrize("workers", [1, 2])
def test_single_pass_trains_at_any_batch_size(mode, batch_size, workers, make_topic_corpus):
    def train_models(batch_size):
        """One seed's loss varies by up to 2% on a corpus this small."""
        options = OPTIONS | mode | {"epochs": 1, "workers": workers, "batch_size": batch_size}
        models = [Word2Vec(text, seed=seed, **options) for seed in range(1, 6)]
        return models[0], np.mean([model.loss(held_out) for model in models])

    text, held_out = make_topic_corpus(), make_topic_corpus(seed=9)
    model, loss = train_models(batch_size)
    _, batch_loss = train_models(None)
    assert loss == pytest.approx(batch_loss, rel=0.04)
    model.update(make_topic_corpus("ax"))
    assert count_neighbor_topics(model, "x1") == {"x": 10}


@pytest.mark.parametrize("batch_size", [1, 10, 3000])
def test_targets_use_only_words_counted_by_end_of_batch(batch_size, trained_windows):
    tokens = [n // 4 for n in range(10_000)]
    options = {"min_count": 3, "epochs": 1, "ns_exponent": 1, "batch_size": batch_size}
    model = Word2Vec([tokens], **OPTIONS | options)
    words = np.array(model._state.vocabulary.words)
    codes = np.concatenate([windows.target_codes for windows in trained_windows])

    ends = np.minimum((np.arange(10_000) // batch_size + 1) * batch_size, 10_000)
    is_known = ends - np.array(tokens) * 4 >= 3
    assert words[codes[:, 0] >> 1].tolist() == np.array(tokens)[is_known].tolist()
    noise = np.where(codes[:, 1:] >= 0, words[codes[:, 1:] >> 1], 0)
    newest = (ends[is_known, None] - 3) // 4
    assert (noise <= newest).all()
    assert np.mean(noise[100:] / newest[100:]) == pytest.approx(0.5, abs=0.02)


def test_subsampling_uses_online_counts(trained_windows):
    Word2Vec([["a", "b"] * 2000], batch_size=1, min_count=1, epochs=1, sample=100, workers=1)
    ratio = 100 * 2 / (3 + 5**0.5) / np.arange(1, 2001)
    expected = 2 * np.minimum(ratio + ratio**0.5, 1).sum()
    assert len(trained_windows[0].spans) == pytest.approx(expected, rel=0.06)


def test_interrupted_single_pass_completes_noise_table(make_topic_corpus):
    def raise_interrupt(progress):
        if progress.stage == "training":
            raise KeyboardInterrupt

    model = Word2Vec(batch_size=1, ns_exponent=1, **OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        model.update(make_topic_corpus(), progress=raise_interrupt)
    state = model._state
    assert (
        np.bincount(state.get_arrays()["noise_table"]).tolist() == state.vocabulary.counts.tolist()
    )


def assert_topics_absent(model, letters, tmp_path):
    """Return the pairs' center topics. A pair crosses topics only if a reused row is stale."""
    model.save(tmp_path / "m.gv")
    for wv in (model.wv, KeyedVectors.load(tmp_path / "m.gv")):
        assert not any(word[0] in letters for word in wv)
        assert len(wv.most_similar("c1", topn=1000)) == len(wv) - 1
        with pytest.raises(KeyError):
            wv[f"{letters[0]}1"]
    arrays = model._state.get_arrays()
    topic = np.array([word[0] for word in model._state.vocabulary.words])
    centers = np.repeat(
        np.arange(len(arrays["replay_starts"]) - 1), np.diff(arrays["replay_starts"])
    )
    assert len(centers) and (topic[centers] == topic[arrays["replay_contexts"]]).all()
    assert not any(f"{letter}1".encode() in arrays["words"].tobytes() for letter in letters)
    return topic[centers], topic[arrays["replay_loose"] >> 32]


def test_eviction_deletes_word_and_pairs(mode, make_topic_corpus, trained_windows, tmp_path):
    options = OPTIONS | mode | {"max_final_vocab": 60, "replay_memory": 100}
    model = Word2Vec(make_topic_corpus("cd", 8000) + make_topic_corpus("a", 60), **options)
    model.update(make_topic_corpus("a", 20))  # These pairs stay pending.
    trained_windows.clear()
    report = model.update(make_topic_corpus("x", 250))

    assert {word[0] for word in report.evicted} == {"a"}
    assert (report.new_words, report.evicted_words, len(model.wv)) == (20, 20, 60)
    assert count_neighbor_topics(model, "x1") == {"x": 10}
    indexed_topics, pending_topics = assert_topics_absent(model, "a", tmp_path)
    assert "x" not in indexed_topics and set(pending_topics) == {"x"}
    assert 2000 < len(pending_topics) <= 2500  # The filter drops pairs that are unusually frequent.
    topic = np.array([word[0] for word in model._state.vocabulary.words])
    replayed = [windows for windows in trained_windows if has_disjoint_spans(windows)]
    assert replayed and not any("x" in topic[windows.words] for windows in replayed)


def has_disjoint_spans(windows):
    return (windows.spans[1:, START] >= windows.spans[:-1, STOP]).all()


def test_remove_deletes_and_blocks_words(mode, make_topic_corpus, tmp_path):
    model = Word2Vec(make_topic_corpus(), **OPTIONS | mode)
    held_out = make_topic_corpus("cd", seed=9)
    model.update(make_topic_corpus(count=5))
    expected_vectors = model.wv[["c1", "d2"]]
    loss = model.loss(held_out)
    model.remove(word for word in list(model.wv) if word[0] in "ab")

    assert_topics_absent(model, "ab", tmp_path)
    np.testing.assert_array_equal(model.wv[["c1", "d2"]], expected_vectors)
    assert model.loss(held_out) < (1.01 if mode["hs"] else 1.6) * loss
    model = Word2Vec.load(tmp_path / "m.gv")
    assert {word[0] for word in model.update(make_topic_corpus("ax")).added} == {"x"}
    assert count_neighbor_topics(model, "x1") == {"x": 10}


def test_remove_rejects_unknown_word_and_accepts_all_words(mode, make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), **OPTIONS | mode)
    with pytest.raises(KeyError, match="zebra"):
        model.remove(["a1", "zebra"])
    assert len(model.wv) == 80
    model.remove(list(model.wv))
    model.__setstate__(model.__getstate__())
    assert model.update(make_topic_corpus("xy")).new_words == 40
    assert count_neighbor_topics(model, "x1") == {"x": 10}


def test_half_life_decays_counts_accumulators_and_buffer(make_topic_corpus):
    model = Word2Vec(make_topic_corpus("a"), half_life=20_000, replay_memory=100, **OPTIONS)
    state = model._state
    total_count = model.wv.counts.sum()
    accumulators = state.inputs.rows[:, 20].copy()
    model.replay_ratio = 0
    model.update(make_topic_corpus("x"))
    assert state.vocabulary.counts[:20].sum() == pytest.approx(total_count / 2, abs=20)
    assert state.inputs.rows[:20, 20] == pytest.approx(accumulators / 2)
    assert state.get_arrays()["replay_starts"][[20, 40]] == pytest.approx([10_000, 30_000], abs=2)


def test_half_life_speeds_up_semantic_change(mode, make_topic_corpus):
    def compute_similarity_shift(half_life):
        model = Word2Vec(make_topic_corpus(count=40_000), half_life=half_life, **OPTIONS | mode)
        for day in range(30):
            swap = {"a1": "b1", "b1": "a1"} if day == 29 else {}
            model.update(
                [[swap.get(w, w) for w in line] for line in make_topic_corpus(count=500, seed=day)]
            )
        return model.wv.similarity("a1", "b2") - model.wv.similarity("a1", "a2")

    assert compute_similarity_shift(5000) > compute_similarity_shift(0) + 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 1, "noise": "alias"}, "needs noise=reservoir"),
        ({"noise": "reservoir", "ns_exponent": -0.5}, "from 0 to 1"),
        ({"noise": "alias", "hs": True}, "not both"),
        ({"max_final_vocab": 0}, "max_final_vocab must be"),
    ],
)
def test_conflicting_options_raise(options, message):
    with pytest.raises(GrowvecError, match=message):
        Word2Vec(**options)
