from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load

from growvec import GrowvecError, Word2Vec
from growvec.training.components import pair_filter, pair_index
from growvec.training.components.drift import DriftDetector
from growvec.training.components.replay_buffer import ReplayBuffer
from growvec.vocabulary.admission import VocabularyDelta

OPTIONS = {"vector_size": 20, "sample": 0, "workers": 1}


def get_pairs(arrays):
    starts = arrays["replay_starts"]
    centers = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return np.concatenate([centers << 32 | arrays["replay_contexts"], arrays["replay_loose"]])


@pytest.fixture
def disabled_filter(monkeypatch):
    """Isolate sampling and merging. test_pair_filter.py tests the filter."""
    monkeypatch.setattr(pair_filter, "limit_indexed_pairs", lambda *arguments: None)
    monkeypatch.setattr(pair_filter, "limit_multiplicities", lambda *arguments: None)


@pytest.fixture
def shifted_corpus(make_topic_corpus):
    """Return text in which half of topic a's words occur in a new topic."""
    return [
        [word.replace("x1", "a1") for word in line] for line in make_topic_corpus("x", 1500, seed=3)
    ]


def test_replay_limits_loss_on_old_text(mode, make_topic_corpus, shifted_corpus):
    old, held_out = make_topic_corpus(count=6000), make_topic_corpus(seed=9)

    def compute_loss_after_update(history=None, **options):
        model = Word2Vec(old, **OPTIONS | mode | options)
        model.update(shifted_corpus, history=history)
        return model.loss(held_out)

    retrained = Word2Vec(old + shifted_corpus, **OPTIONS | mode).loss(held_out)
    loss_increase = compute_loss_after_update(replay_memory=0) - retrained
    assert loss_increase > 0.05
    assert compute_loss_after_update() - retrained < loss_increase / 2
    assert compute_loss_after_update(old, replay_memory=0) - retrained < loss_increase / 2


@pytest.mark.usefixtures("disabled_filter")
def test_saved_pairs_are_sorted(make_topic_corpus, serialize_model):
    model = Word2Vec(make_topic_corpus(), replay_memory=100, **OPTIONS)
    model.update(make_topic_corpus(count=20, seed=1))
    arrays = load(serialize_model(model))
    pairs = get_pairs(arrays)
    indexed_count = len(arrays["replay_contexts"])
    assert (indexed_count, len(pairs)) == (20_000, 20_200)  # One for each token.
    # A sorted list is independent of the insertion order.
    assert (np.diff(pairs[:indexed_count]) >= 0).all()
    assert (np.diff(pairs[indexed_count:]) >= 0).all()


@pytest.mark.parametrize("sg", [True, False])
@pytest.mark.usefixtures("disabled_filter")
def test_pairs_are_symmetric(serialize_model, sg):
    def compute_pair_frequencies(line):
        model = Word2Vec([line] * 20_000, sg=sg, epochs=1, replay_memory=1000, **OPTIONS)
        pairs = get_pairs(load(serialize_model(model)))
        return np.bincount((pairs >> 32) * 5 + (pairs & 0xFFFFFFFF), minlength=25) / len(pairs)

    assert compute_pair_frequencies(list("abcde")) == pytest.approx(
        compute_pair_frequencies(list("edcba")), abs=0.003
    )


def test_pairs_do_not_cross_lines(make_topic_corpus, serialize_model):
    arrays = load(serialize_model(Word2Vec(make_topic_corpus(), **OPTIONS)))
    topic = np.array([word[0] for word in arrays["words"].tobytes().split(b"\xfe")[:-1]])
    pairs = get_pairs(arrays)
    assert len(pairs) and (topic[pairs >> 32] == topic[pairs & 0xFFFFFFFF]).all()


@pytest.mark.parametrize(
    ("options", "multiple"), [({}, 2), ({"replay_memory": 0.5}, 0.5), ({"replay_memory": 0}, 0)]
)
@pytest.mark.usefixtures("disabled_filter")
def test_buffer_fills_within_capacity(options, multiple, make_topic_corpus, serialize_model):
    model = Word2Vec(**OPTIONS | options)
    for seed, count in enumerate((2000, 10, 10, 300, 3000)):
        model.update(make_topic_corpus(count=count, seed=seed))
        arrays = load(serialize_model(model))
        capacity = multiple * 2 * model.wv.vectors.nbytes
        assert (
            0.8 * capacity
            <= arrays["replay_contexts"].nbytes + arrays["replay_loose"].nbytes
            <= capacity
        )


def test_zero_replay_memory_empties_buffer(make_topic_corpus, serialize_model):
    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    model.replay_memory = 0
    assert not len(get_pairs(load(serialize_model(model))))


@pytest.mark.usefixtures("disabled_filter")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=40), max_size=6))
def test_buffer_below_capacity_keeps_all_pairs(updates):
    buffer = ReplayBuffer(word_count=6)
    rng = np.random.default_rng(0)
    expected = Counter()
    for update in updates:
        pairs = np.array([center << 32 | context for center, context in update], np.int64)
        expected.update(pairs.tolist())
        buffer.add_pairs(pairs, 10_000, rng)
        buffer.compact(10_000, rng)
        buffer = ReplayBuffer(buffer.get_arrays(), word_count=6)
        assert Counter(get_pairs(buffer.get_arrays()).tolist()) == expected


def test_in_place_merge_preserves_weighted_sampler():
    def fill_buffer(on_added):
        buffer = ReplayBuffer(word_count=9)
        rng = np.random.default_rng(0)
        for _ in range(60):
            buffer.add_pairs(rng.integers(9, size=50) << 32 | rng.integers(9, size=50), 500, rng)
            on_added(buffer)
        return get_pairs(buffer.get_arrays()).tolist()

    def record_sampler(buffer):
        snapshots.append(
            (contexts := buffer.get_weighted_sampler().index.contexts, contexts.tolist())
        )

    snapshots = []
    assert fill_buffer(record_sampler) == fill_buffer(lambda buffer: None)
    assert all(contexts.tolist() == expected for contexts, expected in snapshots)


@pytest.mark.usefixtures("disabled_filter")
def test_full_buffer_samples_updates_uniformly():
    buffer = ReplayBuffer(word_count=50)
    rng = np.random.default_rng(0)
    for center in range(50):
        buffer.add_pairs(np.full(2000, center << 32), 10_000, rng)
        buffer.compact(10_000, rng)
    pair_counts = np.bincount(get_pairs(buffer.get_arrays()) >> 32)
    assert pair_counts == pytest.approx(np.full(50, pair_counts.mean()), rel=0.1)


def test_drift_detector_distinguishes_domains():
    rng = np.random.default_rng(0)
    base_weights = 1 / np.arange(1, 5001)

    def measure_drift(weights, token_count):
        detector = DriftDetector()
        rows = np.arange(len(base_weights))
        counts = rng.multinomial(10**7, base_weights / base_weights.sum())
        assert (
            detector.measure_drift(
                counts, 10**7, VocabularyDelta(rows[:0], rows[:0], rows, [], 0, 0, len(rows))
            )
            == 0
        )
        increments = rng.multinomial(token_count, weights / weights.sum())
        delta = VocabularyDelta(rows, increments, rows[:0], [], len(rows), 10**7, len(rows))
        return detector.measure_drift(counts + increments, 10**7 + token_count, delta)

    assert measure_drift(base_weights, 10**6) == measure_drift(base_weights, 100) == 0
    assert measure_drift(base_weights[::-1], 10**6) == 1


def test_new_word_at_min_count_has_topic_neighbors(mode, make_topic_corpus):
    model = Word2Vec(make_topic_corpus(), **OPTIONS | mode)
    model.update([[*line[:5], "fresh", *line[5:]] for line in make_topic_corpus("c", 5)], epochs=1)
    nearest = model.wv.most_similar("fresh", topn=5)
    _, reference_cosine = model.wv.most_similar("c1", topn=5)[-1]
    assert all(word[0] == "c" and cosine > reference_cosine - 0.05 for word, cosine in nearest)


def test_report_measures_displacement(make_topic_corpus, shifted_corpus):
    model = Word2Vec(**OPTIONS)
    assert model.update(make_topic_corpus()).moved is None
    before = {word: model.wv.get_vector(word, norm=True) for word in model.wv}
    report = model.update(shifted_corpus)
    moved = {
        word: 1 - vector @ model.wv.get_vector(word, norm=True) for word, vector in before.items()
    }
    used = [distance for word, distance in moved.items() if word.startswith("a1")]
    assert report.moved == pytest.approx(np.mean(list(moved.values())), rel=0.01)
    assert report.moved_in_text == pytest.approx(np.mean(used), rel=0.01)
    assert "old words moved" in str(report)


def test_invalid_history_leaves_model_unchanged(make_topic_corpus, serialize_model):
    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    before = serialize_model(model)
    with pytest.raises(GrowvecError, match="gone"):
        model.update(make_topic_corpus("x"), history="gone.txt")
    with pytest.raises(GrowvecError, match="no known word"):
        model.update(make_topic_corpus("x"), history=make_topic_corpus("y"))
    assert serialize_model(model) == before


@pytest.mark.parametrize("capacity", [300, 2000, 100_000])
def test_merge_independent_of_batches_and_threads(monkeypatch, capacity):
    def fill_buffer(thread_count):
        buffer = ReplayBuffer()
        rng = np.random.default_rng(0)
        buffer.thread_count = thread_count
        for word_count in range(10, 50, 4):
            buffer.word_count = word_count
            centers, contexts = (word_count ** rng.random((2, 600))).astype(int)
            buffer.add_pairs(centers << 32 | contexts, capacity, rng)
            buffer.compact(capacity, rng)
        return get_pairs(buffer.get_arrays()).tolist()

    expected = fill_buffer(1)
    monkeypatch.setattr(pair_index, "_MERGE_BATCH_SIZE", 37)
    assert fill_buffer(1) == fill_buffer(3) == expected == sorted(expected)


def test_update_merges_pairs_in_place_without_affecting_replay(
    make_topic_corpus, serialize_model, monkeypatch
):
    def run_update(**options):
        model = Word2Vec(make_topic_corpus(), **OPTIONS | {"workers": 1})
        before = model._state.replay_buffer.sampler.index.contexts
        model.update(make_topic_corpus("ab"), **options)
        after = model._state.replay_buffer.sampler.index.contexts
        return serialize_model(model), np.shares_memory(before, after)

    class EpochCallback:  # With a callback, the buffer is filled before training.
        def on_epoch_end(self, model):
            pass

    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    monkeypatch.setattr("growvec.training.components.replay_buffer._MIN_MERGE_PAIRS", 100)
    without_callback, with_callback = run_update(), run_update(callbacks=[EpochCallback()])
    assert without_callback == with_callback == (with_callback[0], True)


def test_failed_merge_prevents_save(make_topic_corpus, tmp_path, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    monkeypatch.setattr(
        "growvec.training.components.replay_buffer.merge_into_index", raise_memory_error
    )
    with pytest.raises(MemoryError):
        model.replay_memory = 0.01
    with pytest.raises(GrowvecError, match="unusable"):
        model.save(tmp_path / "m.gv")
