import gzip
import io
import json
from collections import Counter

import pytest

from growvec import Corpus, GrowvecError, Settings
from growvec.callbacks import ignore_progress
from growvec.corpus import formats, text_blocks
from growvec.corpus.deduplication import combine_fingerprints
from growvec.corpus.loader import load_corpus
from growvec.distributed import replica, shards
from growvec.distributed.shards import assign_shards, iter_chunks, resolve_corpus
from growvec.tokens import unpack_tokens

SETTINGS = Settings(tokenizer="words", workers=1)
LINES = [[f"é{n % 97}", f"w{n}", "The", "the"][: 2 + n % 3] for n in range(12_000)]
TEXT = "".join(" ".join(line) + "\n" for line in LINES)
CORPORA = {
    "lines": ({"a.txt": TEXT.encode()}, {}),
    "one line": ({"a": TEXT.replace("\n", " ").encode()}, {}),
    "directory": ({"a.txt": TEXT[:999].encode(), "b.txt": b"", "c.txt": TEXT.encode()}, {}),
    "compressed": ({"a.txt.gz": gzip.compress(TEXT.encode())}, {}),
    "utf-16": ({"a.txt": TEXT.encode("utf-16")}, {"encoding": "utf-16"}),
    "tokenize": ({"a.txt": TEXT.encode()}, {"tokenize": lambda line: [line]}),
    "jsonl": ({"a.jsonl": "\n".join(map(json.dumps, LINES)).encode()}, {}),
    "csv": ({"a.csv": ("text\n" + TEXT).encode()}, {"column": "text"}),
    "events": (
        {"a.csv": b"user,item\n1,a\n2,b\n", "b.csv": b"user,item\n1,c\n2,d\n"},
        {"column": "item", "group_by": "user"},
    ),
}


def summarize_corpus(corpus, *reader):
    """Return the fingerprint, the token count and the count of each word."""
    with load_corpus(corpus, SETTINGS, ignore_progress, *reader) as tokenized:
        counts = sum_counts(tokenized.iter_vocabularies())
        return tokenized.compute_fingerprint(), tokenized.token_count, counts


def summarize_shard(corpus, shard):
    return summarize_corpus(corpus, lambda _: map(iter_chunks, shard))


def sum_counts(vocabularies):
    counts = Counter()
    for vocabulary in vocabularies:
        words = unpack_tokens(vocabulary.packed_tokens)
        for word, count in zip(words, vocabulary.counts.tolist(), strict=True):
            counts[word] += count
    return counts


@pytest.fixture(autouse=True)
def small_block_size(monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(formats, "SAMPLE_BYTES", 1 << 14)
    monkeypatch.setattr(shards, "_MAX_LOOKAHEAD_BYTES", 100)


@pytest.mark.parametrize("kind", CORPORA)
def test_shards_contain_each_token_once_in_order(kind, tmp_path):
    files, options = CORPORA[kind]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    corpus = resolve_corpus(Corpus(tmp_path, **options))
    summaries = [summarize_shard(corpus, shard) for shard in assign_shards(corpus, 3)]
    fingerprint, token_count, counts = summarize_corpus(corpus)
    assert sum((summary[2] for summary in summaries), Counter()) == counts
    assert combine_fingerprints(summary[:2] for summary in summaries) == fingerprint
    if kind not in ("events", "csv"):
        assert all(0.15 < summary[1] / token_count < 0.55 for summary in summaries)


def test_iter_chunks_reads_only_byte_range_of_plain_file(tmp_path):
    (tmp_path / "a.txt").write_bytes(TEXT.encode() * 2 + b"\xff\n")
    corpus = resolve_corpus(tmp_path / "a.txt")
    first_shard, second_shard = assign_shards(corpus, 2)
    assert summarize_shard(corpus, first_shard)[1] >= len(TEXT.split())
    with pytest.raises(GrowvecError, match=r"a.txt from byte [\d,]+, line [\d,]+, is not UTF-8"):
        summarize_shard(corpus, second_shard)


@pytest.mark.parametrize("max_entries", [1000, 1 << 20])
def test_merge_vocabularies_preserves_counts_without_repeated_tokens(
    max_entries, write_corpus_file, monkeypatch
):
    monkeypatch.setattr(replica, "_MAX_MERGED_ENTRIES", max_entries)
    with load_corpus(write_corpus_file(LINES), SETTINGS, ignore_progress) as tokenized:
        merged = list(replica.merge_vocabularies(tokenized.iter_vocabularies()))
        assert sum_counts(merged) == sum_counts(tokenized.iter_vocabularies())
    assert (len(merged) == 1) == (max_entries > len(LINES))
    assert all(len(set(vocabulary.hashes)) == len(vocabulary.hashes) for vocabulary in merged)


@pytest.mark.parametrize("source", [LINES, iter(LINES), "-", io.BytesIO(b"a b"), "/dev/null"])
def test_resolve_corpus_rejects_source_that_workers_cannot_open(source):
    with pytest.raises(GrowvecError, match="write it to a file first"):
        resolve_corpus(source)
