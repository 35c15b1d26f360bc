import gzip

import gensim
import numpy as np
import pytest
from gensim.test.utils import datapath

from growvec import GrowvecError, KeyedVectors
from growvec.vectors.row_parser import read_rows

VECTORS = np.array([[0.1, -2.5, 3e-5], [1.5, 0.25, -0.7], [0.3, 0.6, 0.9]], np.float32)
TEXT = b"3 3\nthe 0.1 -2.5 3e-5\ncaf\xc3\xa9 1.5 0.25 -0.7\n7 0.3 0.6 0.9\n"
WORDS = ["the", "café", "7"]


def encode_binary_file(*words, end=b"\n"):
    rows = (
        word + b" " + vector.tobytes() + end for word, vector in zip(words, VECTORS, strict=True)
    )
    return b"3 3\n" + b"".join(rows)


BINARY = encode_binary_file(*map(str.encode, WORDS))


@pytest.fixture
def load_bytes(tmp_path):
    def write_and_load(content, name="vectors", **options):
        (tmp_path / name).write_bytes(content)
        return KeyedVectors.load_word2vec_format(tmp_path / name, **options)

    return write_and_load


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT, {}),
        (TEXT[4:], {}),
        (TEXT.replace(b"\n", b" \r\n\r\n"), {}),
        (TEXT.replace(b"\n", b"\r").replace(b" ", b"\t"), {}),
        (b"\xef\xbb\xbf" + TEXT[4:-1], {}),
        (TEXT.decode().encode("utf-16"), {"encoding": "utf-16"}),
        (TEXT.decode().encode("latin-1"), {"encoding": "latin-1"}),
        # A fixed mtime keeps the test id equal in every xdist worker.
        (gzip.compress(TEXT, mtime=0), {"name": "v.vec.gz"}),
        (BINARY, {}),
        (encode_binary_file(*map(str.encode, WORDS), end=b""), {}),
        (gzip.compress(BINARY, mtime=0), {"name": "v.gz"}),
    ],
)
def test_load_accepts_format_variants(load_bytes, content, options):
    wv = load_bytes(content, **options)
    assert (wv.index_to_key, any(wv.mended)) == (WORDS, False)
    np.testing.assert_array_equal(wv.vectors, VECTORS)


@pytest.mark.parametrize(
    ("name", "options", "gensim_options"),
    [
        ("euclidean_vectors.bin", {}, {"binary": True}),
        ("crime-and-punishment.vec", {"limit": 100}, {}),
        ("pang_lee_polarity_fasttext.vec", {"encoding": "cp1252", "limit": 500}, {}),
        ("test_glove.txt", {}, {"no_header": True}),
    ],
)
def test_load_matches_gensim_on_published_files(name, options, gensim_options):
    wv = KeyedVectors.load_word2vec_format(datapath(name), **options)
    expected = gensim.models.KeyedVectors.load_word2vec_format(
        datapath(name), **options, **gensim_options
    )
    assert wv.index_to_key == expected.index_to_key
    np.testing.assert_array_equal(wv.vectors, expected.vectors)


def test_load_repairs_and_counts_text_defects(load_bytes, caplog):
    words = [b"a", b". . .", b"route 66", b"\xc2\xa0", "中文".encode()[:-1], b"a", b""]
    wv = load_bytes(b"".join(b"%s %d.5 0.5\n" % (word, n) for n, word in enumerate(words)))
    assert wv.index_to_key == ["a", ". . .", "route 66", "\xa0", "中\ufffd"]
    assert wv.vectors[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert wv.mended._asdict() == {"spaced": 2, "cut": 1, "duplicates": 1, "blank": 1}
    assert "duplicates, dropped: 1" in caplog.text


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_load_repairs_binary_defects(load_bytes, end):
    wv = load_bytes(encode_binary_file(b"new york", b"\xd0\xb4\xd0", b"new york", end=end))
    assert (wv.index_to_key, wv.mended) == (["new york", "д\ufffd"], (1, 1, 1, 0))
    np.testing.assert_array_equal(wv.vectors, VECTORS[:2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace(b"3 3", b"5 3"), "line 4: the file is truncated after 3 of 5"),
        (TEXT.replace(b"3 3", b"2 3"), "line 4: the header declares only 2"),
        (TEXT.replace(b" -2.5", b""), "line 2: got 2 values, expected 3"),
        (TEXT[4:].replace(b"0.25", b"0.25 0.5"), "line 2: got 4 values, expected 3"),
        (b"a 1 2\nb 1 2 3\n", "line 2: got 3 values, expected 2"),
        (TEXT.replace(b".", b","), "line 2: '0,1' is not a number"),
        (TEXT.replace(b"0.25", b"nan"), "line 3: .*NaN"),
        (TEXT.replace(b"the", b"\xe9t\xe9"), "line 2: .*--encoding"),
        (BINARY[:-5], "row 3: the file is truncated"),
        (BINARY.replace(VECTORS[1, 1].tobytes(), b"\0\0\xc0\x7f"), "row 2: .*finite"),
        (BINARY.replace(b"3 3", b"3 2"), "row 2"),
        (b"Some prose.\n", "line 1: expected a header"),
        (b"", "contains no vectors"),
    ],
)
def test_load_reports_error_location_and_cause(load_bytes, content, message):
    with pytest.raises(GrowvecError, match=message):
        load_bytes(content)


def test_load_rejects_truncated_archive(load_bytes):
    with pytest.raises(GrowvecError, match=r"cannot read .*v\.gz"):
        load_bytes(gzip.compress(TEXT)[:-12], "v.gz")


@pytest.mark.parametrize("vector_size", [5, 50])
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_load_binary_resolves_ambiguous_word_boundaries(load_bytes, vector_size, end):
    parts = ["dog", "the end", "SAUSAGE", "1234567", "ABCDEFGHIJK", "犬", "ox", "a", "2024", "кот"]
    words = [f"w{n} {part}" for n in range(20) for part in parts]
    starts = [b"dog ", b" ", b"a ", b"ab ", b"abc>", b"abc> ", b"abc>de "] * 20
    words = [*(f"word{n}" for n in range(len(starts))), *words, "hot dog"]
    vectors = np.random.default_rng(0).normal(size=(len(words), vector_size)).astype("<f4")
    for row, start in zip(vectors.view(np.uint8), starts, strict=False):
        row[: len(start)] = list(start)
    rows = (
        b"%s %s%s" % (w.encode(), v.tobytes(), end) for w, v in zip(words, vectors, strict=True)
    )
    wv = load_bytes(b"%d %d\n" % vectors.shape + b"".join(rows))
    assert wv.index_to_key == words
    np.testing.assert_array_equal(wv.vectors, vectors)


def load_result_or_error(load_bytes, content, **options):
    try:
        wv = load_bytes(content, **options)
    except GrowvecError as error:
        return str(error)
    return wv.index_to_key, wv.vectors.tobytes(), wv.mended


@pytest.mark.parametrize("format", ["word2vec", "glove", "word2vec-binary"])
def test_batch_parser_matches_row_parser(load_bytes, tmp_path, monkeypatch, format):
    rng = np.random.default_rng(0)
    module = "growvec.vectors.row_parser."
    words = [f"é{n}" for n in range(40)]
    vectors = rng.normal(size=(40, 3)).astype("<f4")
    KeyedVectors(words, None, vectors).export(tmp_path / "original", format)
    original = (tmp_path / "original").read_bytes()
    sizes = {"_MIN_FAST_PATH_LINES": 1, "_TEXT_BATCH_SIZE": 400, "_BINARY_BATCH_SIZE": 200}
    for name, value in sizes.items():
        monkeypatch.setattr(module + name, value)
    assert load_result_or_error(load_bytes, original) == (words, vectors.tobytes(), (0, 0, 0, 0))
    corruptions = [
        b"",
        b" ",
        b"\n",
        b"\t",
        b"\r",
        b'"',
        b" 1",
        b"e99",
        b"nan",
        b"\xc3",
        b"\0",
        b"a b",
        b"_",
    ]
    for _ in range(100):
        offset = rng.integers(len(original))
        limit = rng.choice([0, 0, 25])
        content = (
            original[:offset]
            + corruptions[rng.integers(len(corruptions))]
            + original[offset + offset % 3 :]
        )
        actual = load_result_or_error(load_bytes, content, limit=limit)
        with monkeypatch.context() as patch:
            for name in ("_parse_text_batch", "_parse_binary_batch"):
                patch.setattr(module + name, lambda *_: None)
            assert actual == load_result_or_error(load_bytes, content, limit=limit)


@pytest.mark.parametrize("name", ["v.txt", "v.bin"])
def test_large_export_round_trips_through_batch_parser(tmp_path, name):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(5000, 20)) * 10.0 ** rng.integers(-3, 3, 20)).astype("<f4")
    KeyedVectors([f"w{n}" for n in range(5000)], None, vectors).export(tmp_path / name)
    assert KeyedVectors.load_any(tmp_path / name).vectors.tobytes() == vectors.tobytes()
    with (tmp_path / name).open("rb") as file:
        assert len(next(read_rows(file, None, "utf8", False, 5000)).words) > 1000
