from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import Word2Vec
from growvec.corpus.segments import SegmentVocabulary
from growvec.tokens import pack_tokens
from growvec.training.components import weights
from growvec.vocabulary import vocabulary as vocabulary_module
from growvec.vocabulary.vocabulary import Vocabulary


def make_segment_vocabulary(tokens):
    return SegmentVocabulary.from_packed_tokens(pack_tokens(tokens), np.ones(len(tokens), np.int32))


SEGMENTS = st.lists(st.lists(st.sampled_from([*"abcdef", "é", "a" * 20]), max_size=9), max_size=3)


@given(st.lists(SEGMENTS, max_size=5), st.integers(1, 4))
def test_add_counts_accumulates_across_updates_and_reloads(updates, min_count):
    vocabulary = Vocabulary(min_count)
    expected_counts = Counter()
    for segments in updates:
        old_words = list(vocabulary.words)
        tokens = [token for part in segments for token in part]
        delta = vocabulary.add_counts(map(make_segment_vocabulary, segments))
        expected_counts.update(tokens)
        expected = {word: count for word, count in expected_counts.items() if count >= min_count}
        assert dict(zip(vocabulary.words, vocabulary.counts, strict=True)) == expected
        assert vocabulary.total_count == sum(expected.values())
        assert vocabulary.words[: delta.previous_word_count] == old_words
        assert {old_words[row] for row in delta.updated_rows} == set(old_words) & set(tokens)
        assert (np.diff(vocabulary.counts[delta.added_rows]) <= 0).all()
        vocabulary = Vocabulary(min_count, None, vocabulary.get_arrays())


def test_candidate_limit_bounds_size_and_admits_late_word(monkeypatch):
    monkeypatch.setattr(vocabulary_module, "_BASE_CANDIDATE_LIMIT", 500)
    vocabulary = Vocabulary(5)
    for day in range(100):
        rare_tokens = [f"id{day}-{n}" for n in range(40)] * 4
        vocabulary.add_counts(
            [make_segment_vocabulary(rare_tokens + ["old"] * 5 + ["late"] * 2 * (day > 80))]
        )
        assert len(vocabulary.get_arrays()["candidate_fingerprints"]) <= 500 + 8 * len(vocabulary)
    assert [word for word in vocabulary.words if word.isalpha()] == ["old", "late"]
    assert len(vocabulary) <= 2 + 4000 * 0.002  # A false positive admits a token one use early.
    assert vocabulary.counts[0] == 500


def test_retained_fingerprints_are_uniformly_distributed(monkeypatch):
    """Clustered keys would make counting take quadratic time."""
    monkeypatch.setattr(vocabulary_module, "_BASE_CANDIDATE_LIMIT", 1000)
    vocabulary = Vocabulary(5)
    vocabulary.add_counts([make_segment_vocabulary(range(5000))])
    quarters = vocabulary.get_arrays()["candidate_fingerprints"][:, 0] >> 62
    assert min(Counter(quarters.tolist())[quarter] for quarter in range(-2, 2)) > 90


SKEWED_TOKENS = st.lists(st.integers(0, 400).map(lambda n: 400 // (n + 1)), max_size=60)


@given(st.lists(SKEWED_TOKENS, max_size=12), st.integers(1, 3), st.integers(1, 8))
def test_max_size_satisfies_misra_gries_bound(updates, min_count, max_size):
    vocabulary = Vocabulary(min_count, max_size)
    expected_counts = Counter()
    for tokens in updates:
        old_words = list(vocabulary.words)
        delta = vocabulary.add_counts([make_segment_vocabulary(tokens)])
        expected_counts.update(tokens)
        arrays = vocabulary.get_arrays()
        vocabulary = Vocabulary(min_count, max_size, arrays)

        assert len(vocabulary) == len(set(vocabulary.words)) <= max_size
        assert set(delta.evicted_words) == set(old_words) - set(vocabulary.words)
        assert [old_words[row] for row in delta.reused_rows] == delta.evicted_words
        assert vocabulary.total_count == vocabulary.counts.sum()
        for token, count in expected_counts.items():
            (row,) = vocabulary.get_rows(make_segment_vocabulary([token]).hashes)
            (candidate_count,) = vocabulary.get_candidate_counts([token])
            assert (row >= 0) == (token in vocabulary.words)
            residual_count = vocabulary.residual_counts[row] if row >= 0 else candidate_count
            assert count - expected_counts.total() / max_size <= residual_count <= count
            assert row < 0 or residual_count <= vocabulary.counts[row] <= count


def test_first_update_keeps_most_frequent_words():
    vocabulary = Vocabulary(1, 3)
    vocabulary.add_counts([make_segment_vocabulary(list("abbcccddddeeeee"))])
    assert (vocabulary.words, vocabulary.counts.tolist()) == (list("edc"), [5, 4, 3])


def test_eviction_admits_newly_frequent_word():
    vocabulary = Vocabulary(5, 20)
    old = list(range(20))
    vocabulary.add_counts(
        [SegmentVocabulary.from_packed_tokens(pack_tokens(old), np.full(20, 2 * 10**9, np.int32))]
    )
    for _ in range(3):
        vocabulary.add_counts([make_segment_vocabulary(old * 10 + ["late"] * 30)])
    assert "late" in vocabulary.words


def test_eviction_keeps_frequent_words_over_rare_candidates():
    vocabulary = Vocabulary(5, 20)
    frequent = list(range(20))
    for day in range(50):
        vocabulary.add_counts([make_segment_vocabulary(frequent * 50 + [f"rare{day}"] * 5)])
        assert set(vocabulary.words) == set(frequent)


def test_initial_vectors_independent_of_batching(monkeypatch):
    lines = [[word] for word in range(50)]
    options = {"min_count": 1, "vector_size": 7}
    expected = Word2Vec(lines, workers=1, **options).wv.vectors
    monkeypatch.setattr(weights, "_RANDOM_BATCH_SIZE", 20)
    assert (Word2Vec(lines, workers=3, **options).wv.vectors == expected).all()


def test_token_hashes_are_stable():
    """Model files contain the hashes of rare tokens."""
    assert make_segment_vocabulary(["a", "longer than eight bytes", 7]).hashes.tolist() == [
        -3473475813353017677,
        -1948861423752181033,
        2082274780230258415,
    ]


@pytest.mark.parametrize(("initial_type", "update_type"), [(int, str), (str, int)])
def test_update_converts_integers_to_model_type(initial_type, update_type, tmp_path):
    Word2Vec([map(initial_type, [-7, 8, 9])], min_count=1, vector_size=4).save(tmp_path / "m.gv")
    model = Word2Vec.load(tmp_path / "m.gv")
    model.remove([9])
    report = model.update([[*map(update_type, [-7, -7, 8, 9, 10]), "007", "a1"]])
    assert set(report.added) == {initial_type(10), "007", "a1"}
    counts = {word: model.wv.get_count(word) for word in model.wv}
    assert counts == {
        initial_type(-7): 3,
        initial_type(8): 2,
        initial_type(10): 1,
        "007": 1,
        "a1": 1,
    }
    assert model.loss([[update_type(8), update_type(10)]] * 9999) == model.loss(
        [[initial_type(8), initial_type(10)]] * 9999
    )


def test_update_distinguishes_mixed_integer_types():
    model = Word2Vec([[7, 8]], min_count=1, vector_size=4)
    assert model.update([[7, "7"]]).added == ["7"]
    assert model.update([["8"]]).added == ["8"]
    assert model.update([[9]]).added == [9]
