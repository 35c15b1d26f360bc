import bz2
import gzip
import io
import lzma
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import smart_open.transport

from growvec import Corpus, GrowvecError, Word2Vec
from growvec.corpus import readers, token_lists

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma), (".ZST", zstd)]
)
def test_read_file_decompresses_by_suffix(read_lines, tmp_path, suffix, codec):
    path = tmp_path / f"text{suffix}"
    compressed = codec.compress(b"one two\nthree")
    path.write_bytes(compressed)
    assert read_lines(path) == [["one", "two"], ["three"]]
    path.write_bytes(compressed[:-9])
    with pytest.raises(GrowvecError, match=f"cannot read .*text{suffix}"):
        read_lines(path)


def test_directory_yields_non_hidden_files_sorted_by_name(read_lines, tmp_path):
    (tmp_path / "b").mkdir()
    for name, text in {"c #1?.txt": "three", "a": "one", "b/x": "two", ".hidden": "no"}.items():
        (tmp_path / name).write_text(text)
    assert read_lines(str(tmp_path)) == [["one"], ["two"], ["three"]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no/such/file.txt", "no/such/file.txt.*No such file"),
        ("", "No such file"),
        (["a bare string"], "item 0 is a bare string"),
        ([["fine"], b"bytes"], "item 1 is a bare string"),
        ([["fine"], None], "item 1 is None"),
        ([["a", 1.5]], "not float"),
        ([["a", ["b"]]], "strings or integers"),
        ([["\ud800"]], "not valid Unicode"),
        ([Path(__file__), ["a"]], "either paths or token lists"),
        ([{"text": "a b"}], "a list of tokens is expected"),
        (12, "not int"),
    ],
)
def test_invalid_source_error_names_cause(read_lines, source, cause):
    with pytest.raises(GrowvecError, match=cause):
        read_lines(source)


def test_iter_partitions_coalesces_small_files_in_order(read_lines, monkeypatch, tmp_path):
    monkeypatch.setattr(readers, "SMALL_FILE_BYTES", 20)
    lines = [[f"w{index}"] * (9 if index == 14 else 2) for index in range(10, 20)]
    for line in lines:
        (tmp_path / line[0]).write_text(" ".join(line))
    assert read_lines(tmp_path) == lines
    assert [len([*part]) for part in readers.iter_partitions(Corpus(tmp_path))] == [1, 1, 1]


def test_iter_partitions_returns_one_partition_per_pipe(tmp_path):
    for name in "ab":
        os.mkfifo(tmp_path / name)
    assert len([*readers.iter_partitions(Corpus(tmp_path))]) == 2


def test_glob_pattern_selects_files(read_lines, tmp_path):
    (tmp_path / "b").mkdir()
    for name, text in {"a.txt": "one", "b/c.txt": "two", "[a].txt": "three"}.items():
        (tmp_path / name).write_text(text)
    assert read_lines(f"{tmp_path}/**/?.txt") == [["one"], ["two"]]
    assert read_lines(tmp_path / "**") == [["three"], ["one"], ["two"]]
    assert read_lines(tmp_path / "[a].txt") == [["three"]]
    with pytest.raises(GrowvecError, match="none matches"):
        read_lines(tmp_path / "*.csv")


def test_url_is_read_through_registered_transport(read_lines, monkeypatch):
    objects = {"store://b/t.csv.gz?key=secret": gzip.compress(b"id,text\n1,One two")}

    def open_uri(uri, mode, transport_params):
        if uri not in objects:
            raise RuntimeError("no such key")
        return io.BytesIO(objects[uri])

    store = types.SimpleNamespace(open_uri=open_uri)
    monkeypatch.setitem(smart_open.transport._REGISTRY, "store", store)
    assert read_lines(Corpus([*objects] * 2, column="text")) == [["one", "two"]] * 2
    with pytest.raises(GrowvecError, match=r"cannot read store://b/gone: no such key"):
        read_lines("store://me:secret@b/gone?key=secret")
    with pytest.raises(GrowvecError, match="a URL names one file"):
        read_lines("store://b/*.gz")


def test_stream_is_read_from_current_offset_and_stays_open(read_lines):
    stream = io.BytesIO(b"skipped\nOne two")
    stream.readline()
    assert (read_lines(stream), stream.closed) == ([["one", "two"]], False)


@pytest.mark.parametrize("dtype", ["u1", ">i4", "i8"])
def test_integer_array_trains_same_model_as_lists(monkeypatch, read_lines, serialize_model, dtype):
    monkeypatch.setattr(readers, "_MIN_ARROW_ARRAY_SIZE", 0)
    monkeypatch.setattr(token_lists, "SEGMENT_TOKENS", 64)
    ids = np.random.default_rng(0).integers(50, size=(8, 100)).astype(dtype).T
    models = [Word2Vec(source, vector_size=20, workers=1) for source in (ids, ids.tolist())]
    assert serialize_model(models[0]) == serialize_model(models[1])
    assert read_lines(ids[:, 0]) == [ids[:, 0].tolist()]


def test_job_metadata_is_skipped(read_lines, tmp_path):
    (tmp_path / "_temporary").mkdir()
    names = [
        "_SUCCESS",
        "_metadata",
        "_committed_12",
        "_temporary/part.txt",
        "_notes.txt",
        "part.txt",
    ]
    for index, name in enumerate(names):
        (tmp_path / name).write_text(f"file{index}")
    for source in tmp_path, tmp_path / "*", tmp_path / "**" / "*.txt":
        assert read_lines(source) == [["file4"], ["file5"]]
    for source in tmp_path / "_temporary", tmp_path / "_temporary" / "*":
        assert read_lines(source) == [["file3"]]


def test_symlink_loop_is_rejected(read_lines, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.txt").write_text("one")
    (tmp_path / "alias").symlink_to("data")
    assert read_lines(tmp_path) == [["one"], ["one"]]
    (tmp_path / "data" / "self").symlink_to(".")
    for source in tmp_path, tmp_path / "**" / "*.txt":
        with pytest.raises(GrowvecError, match="symbolic link loop"):
            read_lines(source)


def test_source_readers_accepts_new_source_type(read_lines, monkeypatch):
    def read_graph(corpus):
        return iter([token_lists.read_token_lists(corpus.source.walks)])

    entry = (lambda corpus: hasattr(corpus.source, "walks"), read_graph)
    monkeypatch.setattr(readers, "SOURCE_READERS", [entry, *readers.SOURCE_READERS])
    assert read_lines(types.SimpleNamespace(walks=[[1, 2], [2, 3]])) == [[1, 2], [2, 3]]
    assert read_lines([["a", "b"]]) == [["a", "b"]]
