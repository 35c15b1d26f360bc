"""Counts under `min_count` carry over between updates without identifying their tokens."""

import numpy as np
import pytest

from growvec import Word2Vec
from growvec.corpus.segments import SegmentVocabulary
from growvec.tokens import pack_tokens
from growvec.vocabulary import vocabulary as vocabulary_module
from growvec.vocabulary.fingerprints import has_digits
from growvec.vocabulary.vocabulary import Vocabulary

NUMBER = "5035550142"
GUESSES = [str(number) for number in range(5035500000, 5035600000)]


def count_tokens(vocabulary, *parts):
    """Count one update, and return the vocabulary as a save and a load would."""
    vocabulary.add_counts(
        SegmentVocabulary.from_packed_tokens(pack_tokens(part), np.ones(len(part), np.int32))
        for part in parts
    )
    return Vocabulary(vocabulary.min_count, vocabulary.max_size, vocabulary.get_arrays())


def count_matches(vocabulary):
    return np.count_nonzero(vocabulary.get_candidate_counts(GUESSES))


@pytest.mark.parametrize("other_count", [0, 100, 50_000])
@pytest.mark.parametrize("updates", [[1], [4], [1, 1, 1, 1]])
def test_search_matches_many_guesses(other_count, updates):
    vocabulary = count_tokens(Vocabulary(5), [f"id{n}" for n in range(other_count)])
    for use_count in updates:
        vocabulary = count_tokens(vocabulary, [NUMBER] * use_count)
    assert vocabulary.get_candidate_counts([NUMBER]) == sum(updates)
    assert not len(vocabulary.get_arrays()["candidates"])
    assert 15 < count_matches(vocabulary) < 150


def test_false_positive_rate_bounded_after_gradual_growth():
    vocabulary = Vocabulary(5)
    for day in range(100):
        vocabulary = count_tokens(vocabulary, [f"id{day}-{n}" for n in range(1 + 5 * day)])
    assert 25 < count_matches(vocabulary) < 700


@pytest.mark.parametrize(
    ("token", "daily_uses", "expected_day"),
    [("word", 4, 2), (NUMBER, 4, 2), (7, 2, 3), ("word", 1, 5), (NUMBER, 1, 6), (7, 1, 6)],
)
def test_admission_day_and_count(token, daily_uses, expected_day):
    vocabulary = Vocabulary(5)
    for _ in range(expected_day):
        assert not vocabulary.words
        vocabulary = count_tokens(vocabulary, *[[token]] * daily_uses)
    assert (vocabulary.words, vocabulary.total_count) == ([token], daily_uses * expected_day)


def test_false_positive_never_admits_token_seen_once():
    vocabulary = count_tokens(Vocabulary(5), [NUMBER] * 4)
    assert count_matches(vocabulary) > 15
    assert not count_tokens(vocabulary, [guess for guess in GUESSES if guess != NUMBER]).words


def test_counts_independent_of_reloads_at_candidate_limit(monkeypatch):
    monkeypatch.setattr(vocabulary_module, "_BASE_CANDIDATE_LIMIT", 300)
    rng = np.random.default_rng(0)
    live, reloaded = Vocabulary(5), Vocabulary(5)
    for _ in range(40):
        parts = rng.integers(20_000, size=(rng.integers(1, 6), 150)).tolist()
        count_tokens(live, *parts)
        reloaded = count_tokens(reloaded, *parts)
    for name, array in live.get_arrays().items():
        np.testing.assert_array_equal(reloaded.get_arrays()[name], array)


def test_has_digits_any_script():
    tokens = ["word", "a1", 7, "", "é", "\N{ARABIC-INDIC DIGIT FIVE}", "a\0"]
    assert has_digits(pack_tokens(tokens)).tolist() == [0, 1, 1, 0, 0, 1, 0]


def test_remove_purges_tokens_under_min_count(
    make_topic_corpus, serialize_model, write_corpus_file
):
    model = Word2Vec(
        write_corpus_file([*make_topic_corpus(count=300), [NUMBER, *["name"] * 4]]), vector_size=8
    )
    before = serialize_model(model)
    with pytest.raises(KeyError, match="zebra"):
        model.remove([NUMBER, "zebra"])
    assert serialize_model(model) == before

    model.remove([int(NUMBER), "Name"])
    arrays = model._state.get_arrays()
    assert not len(arrays["candidates"]) and not len(arrays["candidate_fingerprints"])
    assert len(arrays["removed"]) == 1  # A hash of NUMBER would confirm a guess.
    assert not model.update([["name"] * 9, [NUMBER] * 4]).added
