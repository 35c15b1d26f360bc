import gensim
import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec


@pytest.fixture
def model(make_topic_corpus, write_corpus_file):
    model = Word2Vec(write_corpus_file(make_topic_corpus()), vector_size=12, sample=0, epochs=1)
    model.update(make_topic_corpus("x", 1000))
    return model


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.txt.gz"])
def test_save_word2vec_format_round_trips_through_gensim(model, tmp_path, name):
    model.wv.save_word2vec_format(tmp_path / name, binary=name == "v.bin")
    gensim_wv = gensim.models.KeyedVectors.load_word2vec_format(
        tmp_path / name, binary=name == "v.bin"
    )
    assert gensim_wv.index_to_key == model.wv.index_to_key
    np.testing.assert_array_equal(gensim_wv.vectors, model.wv.vectors)


@pytest.mark.parametrize(
    ("line", "message"), [(["New York", "a"], "New York"), ([1, "1"], "cannot distinguish")]
)
def test_save_word2vec_format_rejects_unrepresentable_words(tmp_path, line, message):
    with pytest.raises(GrowvecError, match=message):
        Word2Vec([line] * 5).wv.save_word2vec_format(tmp_path / "v.txt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "query",
    [
        {"positive": "a1"},
        {"positive": ["a1", "b2"], "negative": ["c3"], "topn": 3},
        {"positive": [("a1", 0.2), np.ones(12, np.float32)], "topn": 1000},
        {"negative": "x1", "restrict_vocab": 30},
    ],
)
def test_most_similar_matches_gensim(model, query):
    gensim_wv = gensim.models.KeyedVectors(12)
    words = model.wv.get_frequent_keys()
    gensim_wv.add_vectors(words, model.wv[words])
    actual, expected = dict(model.wv.most_similar(**query)), dict(gensim_wv.most_similar(**query))
    assert actual == pytest.approx(expected, abs=1e-5)
    assert list(actual.values()) == sorted(actual.values(), reverse=True)
    cosines = model.wv.most_similar("a1", topn=None)[[*map(model.wv.get_index, words)]]
    np.testing.assert_allclose(cosines, gensim_wv.most_similar("a1", topn=None), atol=1e-5)
    assert model.wv.similarity("a1", "b1") == pytest.approx(
        gensim_wv.similarity("a1", "b1"), abs=1e-5
    )


def test_get_frequent_keys_includes_appended_words(model, tmp_path):
    model.save(tmp_path / "m.gv")
    for wv in (model.wv, KeyedVectors.load(tmp_path / "m.gv")):
        assert {word[0] for word in wv.get_frequent_keys(20)} == {"x"}
        np.testing.assert_array_equal(wv.vectors[wv.key_to_index["b3"]], model.wv["b3"])
        assert wv[["a1", "a2"]].shape == (2, wv.vector_size)


def test_update_changes_wv_but_not_returned_vector(model, make_topic_corpus):
    wv = model.wv
    vector = wv["a1"]
    original = vector.copy()
    assert wv.most_similar("a1")
    model.update(make_topic_corpus("ay"))
    assert wv.similar_by_vector(wv["y1"], topn=1) == [("y1", pytest.approx(1))]
    np.testing.assert_array_equal(vector, original)
    assert not np.array_equal(wv["a1"], original)


def test_lookup_applies_corpus_normalization(model):
    assert model.wv.most_similar("A1") == model.wv.most_similar("a1")
    assert "A1" not in Word2Vec([["a1", "b"]] * 5).wv


def test_lookup_treats_integers_as_tokens():
    wv = Word2Vec([[10, 20]] * 5).wv
    assert wv.most_similar(np.int64(10))[0][0] == 20
    assert 0 not in wv
    with pytest.raises(KeyError, match="0 is not in the vocabulary"):
        wv[0]
