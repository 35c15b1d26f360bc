"""A word's index is its row, and frequency ranks come from the counts."""

import json

import numpy as np
import pyarrow.parquet
import pytest

from growvec import KeyedVectors, Word2Vec, diff
from growvec.training.pretrained.importer import estimate_zipf_counts

WORDS = ["rare", "frequent", "middle", "other"]
COUNTS = [1, 90, 50, 2]
VECTORS = np.array([[1, 0], [1, 3], [1, 2], [1, 1]], np.float32)


@pytest.fixture
def wv():
    return KeyedVectors(WORDS, COUNTS, VECTORS)


@pytest.mark.parametrize("freeze", [False, True])
def test_update_keeps_indices_and_appends_words(make_topic_corpus, tmp_path, freeze):
    model = Word2Vec(make_topic_corpus(count=200), vector_size=8, epochs=1)
    old_words = list(model.wv)
    report = model.update(make_topic_corpus("dx", count=400), freeze=freeze)
    model.save(tmp_path / "m.gv")
    expected = old_words + report.added
    assert model.wv.get_frequent_keys() != expected
    for wv in model.wv, KeyedVectors.load(tmp_path / "m.gv"), Word2Vec.load(tmp_path / "m.gv").wv:
        assert wv.index_to_key == list(wv) == expected
        assert wv.key_to_index == {word: index for index, word in enumerate(expected)}
        assert wv.counts.tolist() == [wv.get_count(word) for word in expected]
        np.testing.assert_array_equal(wv.vectors, model.wv[expected])


def test_exports_use_index_order(wv, tmp_path):
    for name in "v.txt", "v.bin", "v.npy", "v.parquet":
        wv.export(tmp_path / name)
    assert list(KeyedVectors.load_any(tmp_path / "v.txt")) == WORDS
    assert list(KeyedVectors.load_any(tmp_path / "v.bin")) == WORDS
    assert json.loads((tmp_path / "v.words.json").read_text()) == WORDS
    assert pyarrow.parquet.read_table(tmp_path / "v.parquet")["word"].to_pylist() == WORDS


def test_load_word2vec_format_with_fvocab_keeps_file_order(wv, tmp_path):
    wv.save_word2vec_format(tmp_path / "v.txt", tmp_path / "counts.txt")
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "v.txt", tmp_path / "counts.txt")
    assert loaded.index_to_key == WORDS
    assert loaded.counts.tolist() == COUNTS


def test_score_arrays_use_index_order(wv):
    expected = np.array([wv.similarity("rare", word) for word in WORDS])
    np.testing.assert_allclose(wv.most_similar("rare", topn=None), expected, atol=1e-6)
    np.testing.assert_allclose(wv.distances("rare"), 1 - expected, atol=1e-6)
    cosmul_scores = wv.most_similar_cosmul("rare", topn=None)
    np.testing.assert_allclose(cosmul_scores, (1 + expected) / 2, atol=1e-5)
    assert wv.closer_than("rare", "frequent") == ["middle", "other"]


def test_candidate_limits_use_frequency_ranks(wv):
    assert list(dict(wv.most_similar("rare", restrict_vocab=2))) == ["middle", "frequent"]
    assert list(dict(wv.most_similar("rare", clip_start=1, clip_end=3))) == ["other", "middle"]


def test_from_vectors_limit_keeps_frequent_words_in_index_order():
    wv = KeyedVectors(WORDS, [50, 1, 90, 2], VECTORS)
    imported = Word2Vec.from_vectors(wv, limit=2).wv
    assert imported.index_to_key == ["rare", "middle"]
    assert imported.counts.tolist() == [50, 90]
    np.testing.assert_array_equal(imported.vectors, VECTORS[[0, 2]])


def test_from_vectors_matches_tokenizer_to_frequent_words(monkeypatch):
    monkeypatch.setattr("growvec.training.pretrained.importer._FREQUENT_WORD_COUNT", 2)
    wv = KeyedVectors(["a-1", "a-2", "tea", "cup"], [1, 1, 9, 9], VECTORS)
    assert Word2Vec.from_vectors(wv).tokenizer == "words"


def make_random_words(word_count):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(list("abcdefABCDEF"), 9)) for _ in range(word_count)]


def import_without_counts(words):
    return Word2Vec.from_vectors(KeyedVectors(words, None, np.ones((len(words), 2))))


@pytest.mark.parametrize("options", [{}, {"key": str.lower}, {"reverse": True}])
def test_from_vectors_alphabetical_words_get_equal_counts(caplog, options):
    model = import_without_counts(sorted(make_random_words(200), **options))
    assert set(model.wv.counts.tolist()) == {5}
    assert "alphabetical order" in caplog.text


def test_from_vectors_alphabetical_ties_get_zipf_counts(caplog):
    words = make_random_words(200)
    model = import_without_counts(words[:40] + sorted(words[40:90]) + sorted(words[90:]))
    np.testing.assert_array_equal(model.wv.counts, estimate_zipf_counts(200))
    assert not caplog.text


def test_diff_is_independent_of_index_order(monkeypatch):
    monkeypatch.setattr("growvec.reports.semantic_change._NEIGHBOR_POOL_SIZE", 50)
    monkeypatch.setattr("growvec.reports.diff._ALIGNMENT_WORD_COUNT", 30)
    rng = np.random.default_rng(0)
    words = np.array([f"w{index}" for index in range(200)])
    counts = np.arange(200, 0, -1)
    old_vectors, new_vectors = rng.normal(size=(2, 200, 8))

    def compute_diff(rows):
        old_rows = rows[rows % 10 != 0]
        new_rows = rows[rows % 10 != 1]
        old = KeyedVectors(words[old_rows], counts[old_rows], old_vectors[old_rows])
        new = KeyedVectors(words[new_rows], counts[new_rows], new_vectors[new_rows])
        return diff(old, new, topn=3)

    assert compute_diff(rng.permutation(200)) == compute_diff(np.arange(200))
