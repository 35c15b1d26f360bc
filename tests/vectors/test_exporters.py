import json

import gensim
import numpy as np
import pyarrow.parquet
import pytest

from growvec import GrowvecError, KeyedVectors

VECTORS = np.array([[0.1, -2.5, 3e-5], [1.5, 0.25, -0.7], [0.3, 0.6, 0.9]], np.float32)
WORDS = ["the", "café", "7"]


def make_keyed_vectors(*words):
    return KeyedVectors(words, np.array([1, 3, 2]), VECTORS)


def test_fvocab_round_trips_counts(tmp_path):
    files = tmp_path / "v.bin", tmp_path / "counts.txt"
    make_keyed_vectors(*WORDS).save_word2vec_format(*files, True)
    for vectors_class in (KeyedVectors, gensim.models.KeyedVectors):
        wv = vectors_class.load_word2vec_format(*files, True)
        assert [wv.get_vecattr(word, "count") for word in WORDS] == [1, 3, 2]


def test_glove_export_loads_in_gensim(tmp_path):
    make_keyed_vectors(*WORDS).export(tmp_path / "v", "glove")
    gensim_wv = gensim.models.KeyedVectors.load_word2vec_format(tmp_path / "v", no_header=True)
    np.testing.assert_array_equal(gensim_wv[WORDS], VECTORS)


@pytest.mark.parametrize("words", [("a b", "", "x\ny"), (5, 6, -7)])
def test_parquet_export_loads_in_pyarrow(tmp_path, words):
    make_keyed_vectors(*words).export(tmp_path / "v.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "v.parquet").to_pylist() == [
        {"word": words[row], "vector": VECTORS[row].tolist()} for row in range(3)
    ]


def test_npy_export_loads_in_numpy(tmp_path):
    make_keyed_vectors("a\nb", 7, "7").export(tmp_path / "v.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), VECTORS)
    assert json.loads((tmp_path / "v.words.json").read_text()) == ["a\nb", 7, "7"]


def test_rejected_export_keeps_existing_file(tmp_path):
    (tmp_path / "v.parquet").write_text("old")
    with pytest.raises(GrowvecError, match="cannot distinguish"):
        make_keyed_vectors("a", 7, "7").export(tmp_path / "v.parquet")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_export_selects_format_by_suffix_or_argument(tmp_path):
    for name, format, start in [
        ("v.pq", None, b"PAR1"),
        ("v.csv", "word2vec", b"3 3\n"),
        ("log.csv.txt", None, b"3 3\n"),
    ]:
        make_keyed_vectors(*WORDS).export(tmp_path / name, format)
        assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst", ".lz4"])
def test_export_rejects_unsupported_format_under_any_compression(tmp_path, suffix):
    with pytest.raises(GrowvecError, match=r"cannot export a \.csv file"):
        make_keyed_vectors(*WORDS).export(tmp_path / f"v.csv{suffix}")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("dtype", ["f8", "f2", ">f4", "i8"])
def test_export_converts_dtype_to_float32(tmp_path, dtype):
    wv = KeyedVectors(WORDS, None, array := (10 * VECTORS).astype(dtype))
    wv.export(tmp_path / "v.npy")
    wv.export(tmp_path / "v.bin")
    for loaded in np.load(tmp_path / "v.npy"), KeyedVectors.load_any(tmp_path / "v.bin").vectors:
        np.testing.assert_array_equal(loaded, array.astype(np.float32))
