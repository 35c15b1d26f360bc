import subprocess
import sys

import pytest

from growvec import Corpus
from growvec.corpus import formats, segments, text_blocks, token_lists


def test_encode_rows_drops_rare_words_and_empty_lines(read_text):
    assert read_text("a x b\ny\nb a", min_count=2) == [["a", "b"], ["b", "a"]]


@pytest.mark.parametrize("workers", [1, 3])
def test_load_corpus_preserves_tokens_across_block_boundaries(
    read_lines, monkeypatch, write_corpus_file, make_topic_corpus, workers
):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 50)
    monkeypatch.setattr(formats, "SAMPLE_BYTES", 50)
    monkeypatch.setattr(segments, "_MAX_VOCABULARY_SIZE", 4)
    monkeypatch.setattr(token_lists, "SEGMENT_TOKENS", 30)
    parts = [
        [*make_topic_corpus(count=count, seed=count), ["é" * 200, "z"] * 40]
        for count in (30, 2, 9, 1, 20)
    ]
    files = [write_corpus_file(part, f"{index}.txt") for index, part in enumerate(parts)]
    lines = [line for part in parts for line in part]
    assert read_lines(files, workers=workers) == lines
    assert read_lines(iter(lines), workers=workers) == lines
    one_cell = "\n".join(map(" ".join, lines))
    assert read_lines(Corpus([one_cell], format="text"), workers=workers) == lines


def test_load_corpus_imports_no_table_library_for_text_and_token_lists(write_corpus_file):
    path = str(write_corpus_file([["a", "b"]] * 9))
    script = (
        "import io, sys, growvec, numpy\n"
        "for source in [[1, 2]] * 9, numpy.ones((9, 2), int), io.BytesIO(b'a b ' * 9):\n"
        "    growvec.Word2Vec(source, vector_size=20)\n"
        f"growvec.Word2Vec({path!r}, vector_size=20)\n"
        "assert not {'pyarrow', 'pandas', 'smart_open'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
