"""Invalid arguments and files raise an error that names the cause."""

import gzip
import pickle

import numpy as np
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.cli.app import main
from growvec.errors import VectorFileError

VECTORS = np.array([[1, 0], [1, 0.1], [1, 1]])


@pytest.fixture
def wv():
    return KeyedVectors(["tea", "cup", "pot"], [3, 2, 1], VECTORS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"], None, VECTORS), r"shape \(2, vector_size\).*got \(3, 2\)"),
        ((["a", "b"], None, [1, 2]), r"got \(2,\)"),
        ((["a", "b"], None, [[1], [1, 2]]), "rows must be an array of numbers"),
        ((["a", "b", "a"], None, VECTORS), "'a' occurs 2 times"),
        (("abc", None, VECTORS), "words must be a list"),
        (({"a", "b", "c"}, None, VECTORS), "words must be a list"),
        ((["a", "b", np.nan], None, VECTORS), "float nan"),
        ((["a", "b", True], None, VECTORS), "bool True"),
        ((["a", "b"], None, [[1], [np.nan]]), "'b' has a NaN"),
        ((["a", "b"], None, [[1e300], [1]]), "'a' has a NaN"),
        ((["a", "b", "c"], [1, 2], VECTORS), r"counts must have shape \(3,\)"),
        ((["a", "b", "c"], [1, 2, -1], VECTORS), "got -1"),
        ((["a", "b", "c"], [1, 2, 0.5], VECTORS), "got 0.5"),
        ((["a", "b", "c"], None, VECTORS, "word"), "tokenizer must be"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    with pytest.raises(GrowvecError, match=message):
        KeyedVectors(*arguments)


def test_constructor_converts_numpy_words_and_unsigned_counts():
    wv = KeyedVectors(np.array([5, 6, 7]), np.array([0, 9, 3], np.uint8), VECTORS)
    assert wv.get_frequent_keys() == [6, 7, 5]
    assert {type(word) for word in wv} == {int}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda wv: wv.get_mean_vector("tea cup"), "keys must be a list"),
        (lambda wv: wv.n_similarity(["tea"], "tea pot"), "ws2 must be a list"),
        (lambda wv: wv.doesnt_match("tea cup pot"), "words must be a list"),
        (lambda wv: wv.most_similar_to_given("tea", "cup pot"), "keys_list must be a list"),
        (lambda wv: wv.most_similar_to_given("tea", []), "at least one word"),
        (lambda wv: wv.most_similar_batch("tea cup", ignore_missing=True), "must be a list"),
        (lambda wv: wv.most_similar("tea", restrict_vocab=["pot"]), "restrict_vocab must be an"),
        (lambda wv: wv.most_similar_cosmul("tea", restrict_vocab=-1), "at least 0"),
        (lambda wv: wv.most_similar("tea", clip_end="pot"), "clip_end must be an integer"),
        (lambda wv: wv.most_similar("tea", topn=2.5), "topn must be an integer"),
        (lambda wv: wv.most_similar("tea", min_count="2"), "min_count must be a number"),
        (lambda wv: wv.most_similar([("tea", np.nan)]), "weights must be finite"),
        (lambda wv: wv.evaluate_word_pairs("", restrict_vocab=["pot"]), "restrict_vocab must be"),
        (lambda wv: Word2Vec.from_vectors(wv, limit=["pot"]), "limit must be an integer"),
        (lambda wv: Word2Vec(score=0), "score"),
        (lambda wv: Word2Vec(iter=0), "write epochs"),
    ],
)
def test_invalid_argument_is_named(wv, call, message):
    with pytest.raises(GrowvecError, match=message):
        call(wv)


def test_known_word_is_a_list_of_one(wv):
    assert wv.n_similarity("tea", "pot") == pytest.approx(wv.similarity("tea", "pot"))


def test_bytes_are_not_a_list_of_ids():
    with pytest.raises(KeyError):
        KeyedVectors([97, 98, 99], None, VECTORS)[b"ab"]


def test_integers_beyond_int64_are_accepted(wv):
    assert len(wv.most_similar("tea", topn=10**23, restrict_vocab=10**23)) == 2
    assert wv.most_similar("tea", min_count=10**23) == []


@pytest.mark.parametrize("name", ["wv", "vectors_for_all", "set_vecattr", "resize_vectors"])
def test_missing_gensim_attribute_has_advice(wv, name):
    with pytest.raises(AttributeError, match=f"'{name}': "):
        getattr(wv, name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v", b"PK\x03\x04\x14\0", "zip archive"),
        ("v.bin.gz", gzip.compress((793712314).to_bytes(4, "little")), "fastText model"),
        ("v", pickle.dumps({"tea": [0.5]}), "pickle"),
        ("v.bin.gz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("v.txt", gzip.compress(b"tea 1 2\n"), r"add \.gz"),
        ("v", b"\x93NUMPY\x01\0", "NumPy array"),
    ],
    ids=["zip", "fasttext", "pickle", "lfs", "gzip", "npy"],
)
def test_other_file_format_is_named(write_file, name, content, message):
    with pytest.raises(GrowvecError, match=message):
        KeyedVectors.load_any(write_file(content, name))


@pytest.mark.parametrize(("errors", "word"), [("ignore", "caf"), ("strict", "caf\ufffd")])
def test_fvocab_is_decoded_like_the_vectors(write_file, errors, word):
    vectors_path = write_file(b"1 2\ncaf\xc3 0.25 0.5\n", "v.txt")
    counts_path = write_file(b"caf\xc3 7\n", "counts.txt")
    wv = KeyedVectors.load_word2vec_format(vectors_path, counts_path, unicode_errors=errors)
    assert wv.get_count(word) == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a" * 200, "line 1: a line must be under 100 characters"),
        ("tea 1" + "\n" * (2**20 + 2), "consecutive blank lines"),
        ("tea " + "9" * 20, "line 1: a count must be at most"),
    ],
    ids=["line", "blank", "count"],
)
def test_counts_file_limits(write_file, monkeypatch, content, message):
    monkeypatch.setattr("growvec.vectors.row_parser._MAX_LINE_LENGTH", 100)
    with pytest.raises(GrowvecError, match=message):
        KeyedVectors.load_word2vec_format(write_file("tea 1 2\n", "v.txt"), write_file(content))


@pytest.mark.parametrize("binary", [False, True])
def test_vectors_file_blank_line_limit(write_file, monkeypatch, binary):
    monkeypatch.setattr("growvec.vectors.row_parser._MAX_BLANK_LINES", 10)
    with pytest.raises(GrowvecError, match="consecutive blank lines"):
        KeyedVectors.load_word2vec_format(write_file("1 2\n" + "\n" * 20), binary=binary)


def test_evaluate_fails_if_nothing_was_scored(wv, write_file, tmp_path, capsys):
    wv.export(tmp_path / "v.txt")
    command = ["evaluate", str(tmp_path / "v.txt"), str(write_file("a b 1\nc d 2\n"))]
    assert main(command) == 1
    assert "nothing was scored" in capsys.readouterr().err
    assert main([*command, str(write_file("tea cup 2\ntea pot 1\n", "known"))]) == 0


@pytest.mark.parametrize("load", [KeyedVectors.load_any, KeyedVectors.load_word2vec_format])
def test_load_raises_file_not_found_error_for_missing_file(load, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*m\.gv: No such file") as raised:
        load(tmp_path / "m.gv")
    assert isinstance(raised.value, VectorFileError)
    assert pickle.loads(pickle.dumps(raised.value)).filename == str(tmp_path / "m.gv")
