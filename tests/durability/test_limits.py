import base64
import gzip
import random
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from growvec import Corpus, GrowvecError, KeyedVectors, Word2Vec
from growvec.corpus import text_blocks
from growvec.errors import TrainingError
from growvec.storage.model_file import ModelFile

SMALL_OPTIONS = {"vector_size": 16, "sample": 0, "workers": 1}


@pytest.fixture
def get_peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


def write_200_megabyte_gzip(path, prefix, suffix=b""):
    """gzip members can be concatenated, so the file is small."""
    megabyte = gzip.compress(b"A" * (1 << 20))
    path.write_bytes(gzip.compress(prefix) + megabyte * 200 + gzip.compress(suffix))
    return path


@pytest.mark.parametrize("as_file", [False, True])
def test_overlong_token_is_skipped_and_counted(
    make_topic_corpus, write_corpus_file, serialize_model, as_file
):
    blob = base64.b64encode(random.Random(0).randbytes(100_000)).decode()
    lines = make_topic_corpus()
    corrupted_lines = [[*line[:3], blob, *line[3:]] for line in lines[:6]] + lines[6:]
    expected_model, model = (Word2Vec(tokenizer="whitespace", **SMALL_OPTIONS) for _ in range(2))
    expected_model.update(lines)
    report = model.update(write_corpus_file(corrupted_lines) if as_file else corrupted_lines)
    assert (report.tokens, report.skipped_tokens) == (20_000, 6)
    assert "6 overlong tokens skipped" in str(report)
    assert serialize_model(model) == serialize_model(expected_model)


def test_maximum_length_token_is_kept_and_exported(tmp_path):
    model = Word2Vec([["é" * 2000, "é" * 2000 + "a", "b"]] * 5, **SMALL_OPTIONS)
    model.wv.export(tmp_path / "v.bin")
    assert set(KeyedVectors.load_any(tmp_path / "v.bin")) == {"é" * 2000, "b"}


def test_huge_token_is_skipped_in_bounded_memory(tmp_path, get_peak_megabytes):
    model = Word2Vec(min_count=1, **SMALL_OPTIONS)
    report = model.update(write_200_megabyte_gzip(tmp_path / "a.gz", b"one\n", b" two\n"))
    assert (set(model.wv), report.skipped_tokens) == ({"one", "two"}, 1)
    assert get_peak_megabytes() < 100


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz"])
def test_overlong_table_row_is_rejected(tmp_path, monkeypatch, get_peak_megabytes, name):
    monkeypatch.setattr(text_blocks, "MAX_LINE_BYTES", 1 << 23)
    with pytest.raises(GrowvecError, match="line of over 8 MiB"):
        Word2Vec(Corpus(write_200_megabyte_gzip(tmp_path / name, b""), column="text"))
    assert get_peak_megabytes() < 100


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        (b"", "line 1: a line must be under"),
        (b"999999999999999999 999999\n", "line 2: a line must be under"),
        (b"999999999999999999 999999\n\0", "row 1: the file is truncated"),
    ],
)
def test_overlong_vector_row_is_rejected(tmp_path, get_peak_megabytes, prefix, cause):
    with pytest.raises(GrowvecError, match=cause):
        KeyedVectors.load_word2vec_format(write_200_megabyte_gzip(tmp_path / "v.gz", prefix))
    assert get_peak_megabytes() < 100


def test_declared_sizes_are_not_allocated(model_path, get_peak_megabytes):
    content = model_path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = content[8:start].replace(b'"shape":[80,', b'"shape":[80000000000,')
    model_path.write_bytes(len(header).to_bytes(8, "little") + header + content[start:])
    with pytest.raises(GrowvecError, match="damaged"):
        Word2Vec.load(model_path)
    with model_path.open("wb") as file:
        file.write((1 << 62).to_bytes(8, "little"))
        file.truncate(1 << 33)
    with pytest.raises(GrowvecError, match="header is damaged"):
        Word2Vec.load(model_path)
    with pytest.raises(GrowvecError, match="vector_size must be an integer from 1 to"):
        Word2Vec(vector_size=10**9)
    assert get_peak_megabytes() < 100


@pytest.mark.parametrize(
    "optimizer_options", [{"alpha": 10}, {"rate": 10}, {"rate": 10, "optimizer": "adagrad"}]
)
def test_high_rate_with_many_threads_stays_finite(mode, optimizer_options):
    tokens = np.repeat([7, 8, 7], [500_000, 9, 500_000])
    options = (
        SMALL_OPTIONS | mode | optimizer_options | {"workers": 32, "epochs": 1, "cbow_mean": False}
    )
    model = Word2Vec(**options)
    with suppress(TrainingError):  # A run that ends with an excessive loss is not saved.
        model.update(tokens)
    assert abs(model.wv.most_similar(7)[0][1]) < 1.001


def test_update_supports_counts_above_32_bits(mode, make_topic_corpus, tmp_path):
    model = Word2Vec(make_topic_corpus(), **SMALL_OPTIONS | mode)
    (settings, arrays), *file_state = model.__getstate__()
    count = model.wv.get_count("a1") << 33
    model_file = ModelFile(settings, arrays | {"counts": arrays["counts"] << 33})
    model.__setstate__((model_file, *file_state))
    model.update([["a1", "x1"]] * 5)
    model.save(tmp_path / "m.gv")
    loaded = Word2Vec.load(tmp_path / "m.gv").wv
    assert (loaded.get_count("a1"), loaded.get_count("x1")) == (count + 5, 5)
    assert loaded.most_similar("a2")[0][0][0] in "ax"
