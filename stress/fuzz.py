"""Mutate a valid file of each format. Reading it must succeed or raise a `GrowvecError`."""

import argparse
import gzip
import json
import logging
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from growvec import Corpus, GrowvecError, KeyedVectors, Settings, Word2Vec
from growvec.callbacks import ignore_progress
from growvec.corpus.loader import load_corpus
from growvec.storage.tensor_file import MALFORMED_FILE_ERRORS, TensorFile
from growvec.vectors.datasets import read_analogies, read_pairs

FRAGMENTS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;|:[]{}\\-.0\x1b\x80\xc3\xf0\xfe\xff"),
    *(b"\r\n", b'""', b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\xf4\x8f\xbf\xbf", b"\\ud800", b"\x1b["),
    *(b"nan", b"inf", b"null", b"true", b"-1", b"1e999", b"9" * 20, b"9" * 5000, b"[" * 2000),
    *("é\u2019²٣".encode(), b"[]", b"{}", b"1.5"),
]
TEXT = "Don\u2019t re-run 3.5 café\nthe cat sat 😀 on\r\n\x1b[1mthe\x1b[0m mat\n".encode()
TABLE = b'title\nid,text,time\n1,"a ""b"", c",2024-01-31\n1,"d\ne",2024-02-01\n2,f,2024-02-02\n'
TIMES = b"id;text;time\n1;7.0;31.01.2024 13:00\n1;8;01.02.2024 1:00\n2;7;02.02.2024 9:15\n"
RECORDS = b'{"id":1,"text":"a b","time":3}\n{"id":1,"text":"c","time":2.5}\n'
VECTORS = b"a 0.5 1\nb c -1e3 2.5\nd 3 4\n"
BINARY = b"2 2\n" + b"".join(w + np.float32([0.3, -1]).tobytes() + b"\n" for w in (b"a ", b"b "))
EVENTS = {"column": "text", "group_by": "id", "order_by": "time"}


def mutate_bytes(data, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randint(0, len(data))
        stop = start + rng.choice([0, 0, 1, 1, 4, len(data)])
        if rng.random() < 0.3 and (fields := [*re.finditer(rb'"\w*"|[\w.]+', data)]):
            start, stop = rng.choice(fields).span()
        fragment = rng.choice([b"", rng.randbytes(1), data[:start][-9:], *rng.sample(FRAGMENTS, 3)])
        data = data[:start] + fragment + data[stop:]
    return data


def create_corpus_reader(**options):
    def read_corpus(path):
        with load_corpus(Corpus(path, **options), Settings(workers=1), ignore_progress) as corpus:
            counts = [int(vocabulary.counts.sum()) for vocabulary in corpus.iter_vocabularies()]
            assert sum(counts) == corpus.token_count

    return read_corpus


def read_vectors(path):
    assert np.isfinite(KeyedVectors.load_any(path).vectors).all()


def create_header_reader(data):
    """Append `data` to a mutated header and fix the checksum, to reach the later validation."""

    def read_model(path):
        header = path.read_bytes()
        path.write_bytes(len(header).to_bytes(8, "little") + header + data)
        with path.open("r+b") as file:
            try:
                tensor_file = TensorFile.from_file(file, "growvec")
                if 0 < tensor_file.checksum_offset < path.stat().st_size:
                    checksum = tensor_file.compute_checksum()
                    file.seek(tensor_file.checksum_offset)
                    file.write(checksum)
            except MALFORMED_FILE_ERRORS:
                pass
        assert len(KeyedVectors.load(path)) == len(Word2Vec.load(path).wv)

    return read_model


def create_targets(directory):
    """Return the valid content and the reader for each file name."""
    Word2Vec([["a", "b"] * 5]).save(directory / "m.gv")
    model = (directory / "m.gv").read_bytes()
    start = 8 + int.from_bytes(model[:8], "little")
    return {
        "words.txt": (TEXT, create_corpus_reader()),
        "wide.txt": (TEXT.decode().encode("utf-16"), create_corpus_reader(encoding="utf-16")),
        "words.txt.gz": (gzip.compress(TEXT, mtime=0), create_corpus_reader()),
        "table.csv": (TABLE, create_corpus_reader(column="text")),
        "table.tsv": (TABLE.replace(b",", b"\t"), create_corpus_reader(column="text")),
        "lists.csv": (
            b"id,text\n1,\"['a', 'b']\"\n2,\"['c']\"\n",
            create_corpus_reader(column="text"),
        ),
        "events.csv": (TABLE, create_corpus_reader(**EVENTS)),
        "times.csv": (TIMES, create_corpus_reader(**EVENTS | {"id_format": "integer"})),
        "baskets.txt": (TABLE, create_corpus_reader(format="baskets")),
        "records.jsonl": (RECORDS, create_corpus_reader(column="text")),
        "events.jsonl": (RECORDS, create_corpus_reader(**EVENTS)),
        "lists.jsonl": (json.dumps(["a", 7]).encode() + b'\n"c d"\n', create_corpus_reader()),
        "glove.txt": (VECTORS, read_vectors),
        "vectors.txt": (b"3 2\n" + VECTORS, read_vectors),
        "vectors.bin": (BINARY, read_vectors),
        "pairs.tsv": (
            b"w1\tw2\tscore\na\tb\t1.5\nc\td\t2\n",
            lambda path: read_pairs(path, "utf8", None),
        ),
        "questions.txt": (b": one\na b c d\ne f g h\n", lambda path: read_analogies(path, "utf8")),
        "header.gv": (model[8:start], create_header_reader(model[start:])),
    }


def run_trials(trial_count, directory):
    outcomes = Counter()
    crashes = {}
    for name, (valid_data, read_file) in create_targets(directory).items():
        rng = random.Random(name)
        path = directory / name
        path.write_bytes(valid_data)
        read_file(path)
        for _ in range(trial_count):
            path.write_bytes(data := mutate_bytes(valid_data, rng))
            try:
                read_file(path)
                outcomes["read"] += 1
            except GrowvecError:
                outcomes["rejected"] += 1
            except Exception as error:
                crashes.setdefault(f"{name}: {error!r:.70}", data)
    return outcomes, crashes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3000, help="for each format")
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        outcomes, crashes = run_trials(parser.parse_args().trials, Path(directory))
    for crash, data in crashes.items():
        print(f"{crash}\n    from {data!r:.300}")
    print(f"{outcomes['read']:,} read, {outcomes['rejected']:,} rejected, {len(crashes)} crashes")
    raise SystemExit(bool(crashes))
