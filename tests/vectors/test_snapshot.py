"""Public arrays and containers are current, and mutating them does not affect their source."""

import copy
import json
import operator
import pickle

import numpy as np
import pyarrow.parquet
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.vectors.keyed_vectors import get_snapshot, publish_snapshot
from growvec.vectors.snapshot import VectorSnapshot


@pytest.fixture
def model(make_topic_corpus):
    return Word2Vec(make_topic_corpus(count=100), vector_size=8, sample=0, epochs=1, workers=1)


def test_vectors_are_current_in_callbacks(model, make_topic_corpus, tmp_path):
    snapshots = []

    def check_vectors(*_):
        np.testing.assert_array_equal(model.wv.vectors, model.wv[list(model.wv)])

    def check_epoch(*_):
        check_vectors()
        assert np.shares_memory(model.wv.vectors, model.wv.vectors)  # No copy per access.
        snapshots.append(model.wv.vectors)
        model.wv.export(tmp_path / "v.parquet")
        exported = pyarrow.parquet.read_table(tmp_path / "v.parquet")["vector"].to_pylist()
        np.testing.assert_array_equal(exported, snapshots[-1])

    model.update(
        make_topic_corpus("ax", 100), epochs=3, callbacks=[check_epoch], progress=check_vectors
    )
    assert len({snapshot.tobytes() for snapshot in snapshots}) == 3


@pytest.mark.parametrize("vector_size", [8, 16])
def test_vectors_and_copies_are_snapshots(make_topic_corpus, vector_size):
    model = Word2Vec(
        make_topic_corpus(count=100), vector_size=vector_size, optimizer="sgd", epochs=1
    )
    before = model.wv.vectors
    expected = before.copy()
    copies = [copy.copy(model.wv), copy.deepcopy(model.wv), pickle.loads(pickle.dumps(model.wv))]
    model.update(make_topic_corpus(count=100))
    assert not np.array_equal(model.wv.vectors, expected)
    for vectors in before, *(wv.vectors for wv in copies):
        np.testing.assert_array_equal(vectors, expected)
        assert not vectors.flags.writeable


@pytest.mark.parametrize(
    ("attribute", "method", "arguments"),
    [
        ("index_to_key", "sort", ()),
        ("index_to_key", "reverse", ()),
        ("index_to_key", "clear", ()),
        ("index_to_key", "pop", ()),
        ("index_to_key", "append", ("x",)),
        ("index_to_key", "extend", (["x"],)),
        ("index_to_key", "insert", (0, "x")),
        ("index_to_key", "remove", ("b",)),
        ("index_to_key", "__setitem__", (0, "x")),
        ("index_to_key", "__delitem__", (0,)),
        ("index_to_key", "__iadd__", (["x"],)),
        ("index_to_key", "__imul__", (2,)),
        ("key_to_index", "clear", ()),
        ("key_to_index", "pop", ("a",)),
        ("key_to_index", "popitem", ()),
        ("key_to_index", "setdefault", ("x", 1)),
        ("key_to_index", "update", ({"a": 0},)),
        ("key_to_index", "__setitem__", ("a", 0)),
        ("key_to_index", "__delitem__", ("a",)),
        ("key_to_index", "__ior__", ({"a": 0},)),
        ("counts", "fill", (0,)),
    ],
)
def test_mutating_a_result_has_no_effect(attribute, method, arguments):
    wv = KeyedVectors(["b", "a"], [1, 2], np.eye(2))
    getattr(getattr(wv, attribute), method)(*arguments)
    assert wv.index_to_key == list(wv) == ["b", "a"]
    assert wv.key_to_index == {"b": 0, "a": 1}
    assert wv.counts.tolist() == [1, 2]


def test_key_containers_are_cached_lists_and_dicts(model):
    wv = model.wv
    assert wv.index_to_key is wv.index_to_key
    assert wv.key_to_index is wv.key_to_index
    assert type(wv.index_to_key[:2]) is list
    assert json.loads(json.dumps(wv.index_to_key)) == list(wv)
    assert type(pickle.loads(pickle.dumps(wv.index_to_key))) is list
    assert pickle.loads(pickle.dumps(wv.key_to_index)) == wv.key_to_index


def test_pickle_omits_mutated_containers():
    wv = KeyedVectors(["b", "a"], None, np.eye(2))
    wv.index_to_key.sort()
    restored = pickle.loads(pickle.dumps(wv))
    assert restored.index_to_key == ["b", "a"]
    assert not restored.vectors.flags.writeable


def test_constructor_copies_its_arguments():
    words = ["b", "a"]
    counts = np.array([1, 2])
    rows = np.eye(2, dtype=np.float32)
    wv = KeyedVectors(words, counts, rows)
    words.sort()
    counts.fill(0)
    rows.fill(0)
    assert wv["b"].tolist() == [1, 0]
    assert wv.get_count("b") == 1


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("vectors_lockf", "freeze=True"),
        ("vectors", "from_vectors"),
        ("index_to_key", "from_vectors"),
        ("tokenizer", "from_vectors"),
        ("unknown", "read-only"),
    ],
)
def test_attribute_assignment_is_rejected(model, name, advice):
    for wv in model.wv, copy.copy(model.wv):
        with pytest.raises(AttributeError, match=advice):
            setattr(wv, name, None)


def test_vectors_are_read_only(model):
    with pytest.raises(ValueError, match="read-only"):
        operator.setitem(model.wv.vectors, 0, 0)


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.npy", "v.parquet"])
def test_export_rejects_non_finite_vectors(model, tmp_path, name):
    model._state.vectors[model.wv.get_index("a1")] = np.nan
    with pytest.raises(GrowvecError, match="'a1' has a NaN"):
        model.wv.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_loaders_are_callable_on_model_wv(model, tmp_path):
    KeyedVectors(["tea"], None, [[1, 2]]).export(tmp_path / "v.txt")
    model.save(tmp_path / "m.gv")
    loaded = model.wv.load_word2vec_format(tmp_path / "v.txt")
    assert type(loaded) is KeyedVectors
    assert loaded["tea"].tolist() == [1, 2]
    assert list(model.wv.load(tmp_path / "m.gv")) == list(model.wv)


def test_pickle_keeps_tokenizer_and_repair_counts(write_file):
    wv = KeyedVectors(["tea", "milk"], None, np.eye(2), "words")
    assert pickle.loads(pickle.dumps(wv)).get_index("Milk") == 1
    wv = KeyedVectors.load_any(write_file("tea 1 0\ntea 0 1\n"))
    assert pickle.loads(pickle.dumps(wv)).mended.duplicates == 1


@pytest.mark.parametrize(
    ("words", "counts", "shape"),
    [
        (["a"], None, (2, 3)),
        (["a", "b", "c"], None, (2, 3)),
        (["a", "b"], np.ones(1, np.int64), (2, 3)),
        (["a", "b"], None, (2,)),
    ],
)
def test_snapshot_rejects_mismatched_shapes(words, counts, shape):
    with pytest.raises(ValueError, match="vectors has shape"):
        VectorSnapshot(words, counts, np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "run_query",
    [
        lambda wv, words: wv[words].tolist(),
        lambda wv, words: wv.most_similar(words),
        lambda wv, words: wv.most_similar_batch(words),
        lambda wv, words: wv.most_similar_cosmul(words),
        lambda wv, words: wv.most_similar_to_given("c", words),
        lambda wv, words: wv.n_similarity(words, ["c"]),
        lambda wv, words: wv.doesnt_match(words),
        lambda wv, words: wv.distances("c", words).tolist(),
        lambda wv, words: wv.get_mean_vector(words).tolist(),
    ],
)
def test_query_ignores_snapshot_published_during_call(run_query):
    wv = KeyedVectors(["a", "b", "c"], None, [[1, 0], [1, 1], [1, 3]])
    expected = run_query(wv, ["a", "b"])

    def iter_words():
        yield "a"
        publish_snapshot(wv, get_snapshot(KeyedVectors(["x"], None, [[1, 0]])))
        yield "b"

    assert run_query(wv, iter_words()) == expected
    assert list(wv) == ["x"]
