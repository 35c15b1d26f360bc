import gzip
import io
import json
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import Corpus, GrowvecError, KeyedVectors, Settings
from growvec.callbacks import ignore_progress
from growvec.cli.app import main
from growvec.corpus import deduplication, formats, readers, segments, text_blocks, token_lists
from growvec.corpus.loader import load_corpus
from growvec.corpus.store import TemporaryArrayStore
from growvec.kernels.hashing import hash_tokens
from growvec.tokens import TERMINATOR, pack_tokens, unpack_tokens

LINE = "please write to the office on larkspur road"
TOKENS = LINE.split()
LINE_POOLS = st.lists(st.lists(st.sampled_from("abcdé"), max_size=14), min_size=1, max_size=4)
CORPORA = LINE_POOLS.flatmap(
    lambda pool: st.lists(
        st.sampled_from([*pool, TOKENS, TOKENS[:7], TOKENS[::-1], TOKENS * 2]), max_size=16
    )
)


def load_source(source, workers=1):
    return load_corpus(source, Settings(workers=workers), ignore_progress)


def make_stream(lines):
    return io.BytesIO("\n".join(lines).encode())


def count_tokens(corpus):
    counts = Counter()
    for vocabulary in corpus.iter_vocabularies():
        tokens = unpack_tokens(vocabulary.packed_tokens)
        for token, count in zip(tokens, vocabulary.counts.tolist(), strict=True):
            counts[token] += count
    return dict(counts)


def make_distinct_lines(line_count):
    return [" ".join("ab"[int(bit)] for bit in f"{index:012b}") for index in range(line_count)]


@given(CORPORA, st.sampled_from([3, 20, 1000]), st.sampled_from([2, 1024]), st.integers(1, 3))
def test_deduplication_matches_reference_at_any_boundary(
    read_lines, lines, block_bytes, max_entries, workers
):
    expected = [
        line
        for index, line in enumerate(lines)
        if line and (len(line) < 8 or line not in lines[:index])
    ]
    texts = [" ".join(line) for line in lines]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
        patch.setattr(formats, "SAMPLE_BYTES", block_bytes)
        patch.setattr(segments, "_MAX_VOCABULARY_SIZE", max_entries)
        patch.setattr(token_lists, "SEGMENT_TOKENS", 5)
        assert read_lines(make_stream(texts), workers=workers) == expected
        assert (
            read_lines(Corpus(make_stream(texts), tokenize=str.split), workers=workers) == expected
        )
        with load_source(make_stream(texts), workers) as corpus:
            assert count_tokens(corpus) == Counter(token for line in expected for token in line)
            assert (corpus.line_count, corpus.token_count) == (
                len(expected),
                sum(map(len, expected)),
            )
            assert corpus.duplicate_line_count == sum(map(bool, lines)) - len(expected)
            assert corpus.duplicate_token_count == sum(map(len, lines)) - corpus.token_count


@pytest.mark.parametrize("workers", [1, 3])
def test_deduplication_keeps_first_copy_across_files(read_lines, tmp_path, monkeypatch, workers):
    monkeypatch.setattr(readers, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr(formats, "SAMPLE_BYTES", 64)
    first_lines = [*make_distinct_lines(20), LINE]
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(first_lines).encode()))
    (tmp_path / "b.txt").write_text(f"{LINE}\r\nthe end")
    assert read_lines(tmp_path, workers=workers) == [*map(str.split, first_lines), ["the", "end"]]


def test_deduplication_compares_normalized_tokens(read_lines):
    lines = [f"{LINE} caf\xe9", f"  {LINE.title()},\tCAFE\u0301!"]
    assert read_lines(make_stream(lines)) == [[*TOKENS, "café"]]
    assert len(read_lines(make_stream(lines), tokenizer="cased")) == 2


@pytest.mark.parametrize(
    "corpus",
    [
        Corpus([LINE] * 3, format="text"),
        Corpus([{"body": LINE}] * 3, column="body"),
        Corpus(pa.table({"body": [LINE] * 3}), column="body"),
        Corpus([LINE] * 3, tokenize=str.split),
    ],
)
def test_deduplication_applies_to_text_cells(read_lines, corpus):
    assert read_lines(corpus) == [TOKENS]


def test_deduplication_applies_to_segmented_text_with_digits(read_lines):
    line = "我们在2020年去学校学习中文和数学"
    assert read_lines(Corpus([line] * 3, tokenize=list)) == [[*line]]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", f"{LINE}\n" * 3, {"deduplicate": False}),
        ("a.txt", "1 2 3 4 5 6 7 8\n" * 3, {}),
        ("a.txt", "\n" * 70_000 + "A-1 A-2 A-3 A-4 A-5 A-6 A-7 A-8\n" * 3, {}),
        ("a.txt", "a1,a2,a3,a4,a5,a6,a7,a8\n" * 3, {"tokenize": lambda line: line.split(",")}),
        ("a.jsonl", f"{json.dumps(TOKENS)}\n" * 3, {}),
        ("a.csv", "text\n" + f'"{TOKENS}"\n' * 3, {"column": "text"}),
        ("a.csv", "text\n" + "1 2 3 4 5 6 7 8\n" * 3, {"column": "text"}),
        ("a.csv", (",".join(TOKENS) + "\n") * 3, {"format": "baskets"}),
        (
            "a.csv",
            "user,item\n" + "".join(f"{user},{token}\n" for user in "xyz" for token in TOKENS),
            {"column": "item", "group_by": "user"},
        ),
    ],
    ids=range(9),
)
def test_deduplication_skips_exempt_sources(read_content, name, content, options):
    assert [*map(len, read_content(name, content, None, **options))] == [8] * 3


def test_deduplication_skips_token_lists(read_lines):
    assert read_lines([TOKENS] * 3) == [TOKENS] * 3


@pytest.mark.parametrize("tokenize", [None, str.split])
def test_deduplication_classifies_each_small_file(read_lines, tmp_path, tokenize):
    ids = [*"12345678"]
    for name, tokens in zip("abcd", [TOKENS, ids, TOKENS, ids], strict=True):
        (tmp_path / name).write_text((" ".join(tokens) + "\n") * 2)
    assert read_lines(Corpus(tmp_path, tokenize=tokenize), None) == [TOKENS, *[ids] * 4]


def test_deduplication_past_capacity_finds_recurring_line(read_lines, monkeypatch):
    monkeypatch.setattr(deduplication, "GENERATION_LINES", 8)
    others = make_distinct_lines(70)
    lines = [line for start in range(0, 70, 7) for line in [LINE, *others[start : start + 7]]]
    expected = [LINE, *others, others[0]]  # The first of `others` has been evicted.
    assert read_lines(make_stream([*lines, others[0]])) == [*map(str.split, expected)]


def test_vocabularies_omit_tokens_of_dropped_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "SMALL_FILE_BYTES", 0)
    (tmp_path / "a.txt").write_text(LINE)
    (tmp_path / "b.txt").write_text(f"{LINE}\nthe end")
    with load_source(tmp_path) as corpus:
        tokens = [
            unpack_tokens(vocabulary.packed_tokens) for vocabulary in corpus.iter_vocabularies()
        ]
    assert tokens == [TOKENS, ["the", "end"]]


def test_fingerprint_includes_duplicate_lines():
    hashes = hash_tokens(pack_tokens(TOKENS * 3), TERMINATOR).tolist()
    expected = sum(value * 0x1E3779B97F4A7C15**index for index, value in enumerate(hashes))
    with load_source(make_stream([LINE] * 3)) as corpus:
        assert (corpus.token_count, corpus.compute_fingerprint()) == (8, expected % 2**63)


@pytest.mark.parametrize(("other_count", "warning_count"), [(64, 0), (63, 1)])
def test_deduplication_warns_above_one_tenth(read_lines, caplog, other_count, warning_count):
    read_lines(make_stream([LINE, LINE, *["word"] * other_count]))
    assert len(caplog.records) == warning_count
    assert caplog.text.count("--no-deduplicate") == warning_count
    assert caplog.text.count("deduplicate=False") == warning_count


def test_corpus_rejects_non_boolean_deduplicate():
    with pytest.raises(GrowvecError, match="deduplicate must be True or False"):
        Corpus("a.txt", deduplicate="no")


@pytest.mark.parametrize(("flags", "expected"), [([], 1), (["--no-deduplicate"], 6)])
def test_train_command_counts_repeated_line(tmp_path, flags, expected):
    text_path, model_path = tmp_path / "a.txt", tmp_path / "a.gv"
    text_path.write_text(f"{LINE}\n" * 6)
    options = ["--vector-size", "20", "--min-count", "1", "--epochs", "1"]
    main(["train", str(text_path), "-o", str(model_path), *options, *flags])
    assert KeyedVectors.load(model_path).get_count("larkspur") == expected


def test_store_uses_no_space_for_blank_lines(monkeypatch):
    byte_counts = []

    def record_write(store, offset, array, write=TemporaryArrayStore.write_array):
        byte_counts.append(array.nbytes)
        return write(store, offset, array)

    monkeypatch.setattr(TemporaryArrayStore, "write_array", record_write)
    with load_source(io.BytesIO(b"a b" + b"\n\r\n . \n" * 500_000 + b"c")) as corpus:
        assert (corpus.token_count, corpus.line_count) == (3, 2)
    assert sum(byte_counts) < 1000
