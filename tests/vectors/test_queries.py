import pickle

import numpy as np
import pandas as pd
import pytest

from growvec import GrowvecError, KeyedVectors

WORDS = [f"w{n}" for n in range(200)]
VECTORS = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)


@pytest.fixture
def wv(make_growvec_and_gensim_vectors):
    return make_growvec_and_gensim_vectors(WORDS, VECTORS)[0]


def make_keyed_vectors(*words):
    return KeyedVectors(words, np.ones(len(words), np.int64), VECTORS[: len(words)], "words")


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("get_vector", ("w3", True)),
        ("get_index", ("w3",)),
        ("get_index", ("unknown", 7)),
        ("get_normed_vectors", ()),
        ("distances", ("w3",)),
        ("distances", (VECTORS[9], ["w7", "w2"])),
        ("rank", ("w3", "w7")),
        ("get_mean_vector", (["w1", "unknown", "w2"],)),
        ("get_mean_vector", (["w1", VECTORS[9], "w2"], [1, 2, -3], False)),
        ("get_mean_vector", (["w1", "w2"], None, True, True)),
        ("get_mean_vector", (["unknown"],)),
        ("distance", ("w1", "w2")),
        ("n_similarity", (["w1", "w2", "unknown"], ["w3", "w4"])),
        ("most_similar", (["w1"], None, None, 20, 50)),
    ],
)
def test_numeric_results_match_gensim(make_growvec_and_gensim_vectors, call, arguments):
    implementations = make_growvec_and_gensim_vectors(WORDS, VECTORS, reverse_rows=False)
    actual, expected = (getattr(wv, call)(*arguments) for wv in implementations)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("most_similar", (["w1", "w2"], ["w3"], 5, 20, 50)),
        ("most_similar", ("w1", None, 5, 20, 50, 10)),
        ("most_similar", (VECTORS[:3],)),
        ("most_similar", ([["w1", 2], ("w2", -0.5)],)),
        ("most_similar", ("w1", None, 0)),
        ("most_similar_cosmul", (["w1", "w2"], ["w3"], 7)),
        ("similar_by_word", ("w1", 3, 40)),
        ("similar_by_key", ("w1", 500)),
        ("similar_by_vector", (VECTORS[5], 4, 100)),
    ],
)
@pytest.mark.filterwarnings("ignore:Call to deprecated")
def test_rankings_match_gensim(make_growvec_and_gensim_vectors, call, arguments):
    actual, expected = (
        dict(getattr(wv, call)(*arguments))
        for wv in make_growvec_and_gensim_vectors(WORDS, VECTORS)
    )
    assert list(actual) == list(expected)
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_doesnt_match_matches_gensim(make_growvec_and_gensim_vectors):
    wv, gensim_wv = make_growvec_and_gensim_vectors(WORDS, VECTORS)
    for start in range(0, 100, 5):
        words = ["unknown", *WORDS[start : start + 5]]
        assert wv.doesnt_match(words) == gensim_wv.doesnt_match(words)


@pytest.mark.parametrize(
    "options",
    [
        {"topn": 4, "min_count": 500, "exclude": WORDS[10:40]},
        {"topn": 1},
        {"topn": 2, "restrict_vocab": 197},
        {"topn": 500},
        {"min_count": 10**9},
    ],
)
def test_most_similar_batch_matches_single_queries(wv, monkeypatch, options):
    monkeypatch.setattr("growvec.linalg._ROW_BATCH_SIZE", 30)
    monkeypatch.setattr("growvec.linalg._QUERY_BATCH_SIZE", 70)
    queries = [*WORDS, ["w2", "unknown", ("w3", -1)], ["unknown"], VECTORS[4]]
    options = options | {"ignore_missing": True}
    for results, query in zip(wv.most_similar_batch(queries, **options), queries, strict=True):
        assert dict(results) == pytest.approx(dict(wv.most_similar(query, **options)), abs=1e-6)
    assert wv.most_similar_batch([]) == []


def test_most_similar_applies_filters_before_topn(wv):
    ranking = [word for word, _ in wv.most_similar("w1", topn=200)]
    expected = [w for w in ranking[2:] if wv.get_count(w) >= 1000][:10]
    results = wv.most_similar("w1", min_count=1000, exclude=[*ranking[:2], "unknown"])
    assert [word for word, _ in results] == expected
    assert wv.most_similar("w1", exclude=ranking[0])[0][0] == ranking[1]


def test_count_accessors_agree(wv):
    assert (
        wv.get_count("w0") == wv.get_vecattr("w0", "count") == wv.counts[wv.get_index("w0")] == 2000
    )


def test_most_similar_skips_unknown_words_only_with_ignore_missing(wv):
    assert wv.most_similar(["w1", "unknown"], ignore_missing=True) == wv.most_similar("w1")
    assert wv.most_similar(["unknown"], ignore_missing=True) == []
    with pytest.raises(KeyError):
        wv.most_similar(["w1", "unknown"])


def test_lookup_converts_between_integer_and_string_ids():
    wv = make_keyed_vectors(100003, "100004", 7, "7", "008")
    assert [*map(wv.get_key, ["100003", 100004, 7, "7"])] == [100003, "100004", 7, "7"]
    assert not any(query in wv for query in ["0100003", "100_003", 8, 100003.5, "9" * 5000])


def test_unknown_word_error_has_suggestions_except_for_ids():
    wv = make_keyed_vectors("energy", "paris", "sku1001", 1001)
    with pytest.raises(KeyError, match=r"did you mean 'energy'\?$") as caught:
        wv["Enrgy"]
    assert pickle.loads(pickle.dumps(caught.value)).args == ("Enrgy",)
    for unknown in ("sku1002", 1002, "zebra"):
        with pytest.raises(KeyError, match=r"vocabulary$"):
            wv[unknown]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda wv: wv.most_similar(), "at least one"),
        (lambda wv: wv.most_similar(np.ones(3)), "8 finite numbers"),
        (lambda wv: wv.most_similar([["w1", "w2"]]), "most_similar_batch"),
        (lambda wv: wv.get_mean_vector(["w1"], [1, 2]), "a weight for each"),
        (lambda wv: wv.doesnt_match(["unknown"]), "known word"),
        (lambda wv: KeyedVectors(WORDS, None, VECTORS).get_count("w1"), "no counts"),
    ],
)
def test_invalid_query_reports_cause(wv, call, message):
    with pytest.raises(GrowvecError, match=message):
        call(wv)


@pytest.mark.parametrize(
    ("call", "argument"), [("closer_than", "w7"), ("most_similar_to_given", WORDS[4:30])]
)
def test_word_selection_matches_gensim(make_growvec_and_gensim_vectors, call, argument):
    implementations = make_growvec_and_gensim_vectors(WORDS, VECTORS, reverse_rows=False)
    actual, expected = (getattr(wv, call)("w3", argument) for wv in implementations)
    assert actual == expected


def test_lookup_accepts_exact_integral_floats():
    wv = make_keyed_vectors(1, "2", 3, 2**24, 2**53)
    basket = pd.Series([1, 2, None])
    for floats in basket, basket.dropna().astype("float32"):
        assert wv.most_similar(floats, ignore_missing=True) == wv.most_similar([1, 2])
    assert not any(inexact in wv for inexact in (1.5, np.float32(2**24 + 1), float(2**53 + 1)))


def test_topn_accepts_narrow_numpy_integer(wv):
    assert wv.most_similar("w1", topn=np.int8(127)) == wv.most_similar("w1", topn=127)
    assert wv.most_similar_batch(WORDS[:9], np.int8(9)) == wv.most_similar_batch(WORDS[:9], 9)
