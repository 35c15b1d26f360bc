import threading
import unicodedata

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from growvec import Corpus, GrowvecError
from growvec.corpus import formats, text_blocks

WORD_PATTERN = regex.compile(
    r"[\p{L}\p{N}_](?:[\p{L}\p{N}\p{M}_]|['\u2019\xad\u200c\u200d](?=[\p{L}\p{N}_])|(?<=\p{Nd})[.,](?=\p{Nd}))*"
)
EDGE_CASE_TEXTS = st.text(
    st.sampled_from("aZ3_ '\u2019.,\n\r\t\xa0\xad\u200c\x85\x1c\ufeff\u0301É٣Σ字😀𐐀")
    | st.characters(codec="utf-8", min_codepoint=1, exclude_characters="\x1b")
)


@given(EDGE_CASE_TEXTS)
def test_words_tokenizer_matches_reference_pattern(read_text, text):
    lines = [WORD_PATTERN.findall(line) for line in regex.split("[\r\n]", text)]
    expected = [
        [
            unicodedata.normalize("NFC", word.lower().translate({0x2019: "'", 0xAD: None}))
            for word in line
        ]
        for line in lines
        if line
    ]
    assert read_text(text) == expected


@given(EDGE_CASE_TEXTS)
def test_whitespace_tokenizer_matches_str_split(read_text, text):
    lines = [line.split() for line in regex.split("[\r\n]", text.replace("\ufeff", " "))]
    assert read_text(text, tokenizer="whitespace") == [line for line in lines if line]


def test_words_tokenizer_splits_example_text(read_text):
    text = "\ufeffDon\u2019t pay 3.5, or 1,000.\r\n\r\nCafe\u0301-bar 'x_1' हिन्दी"
    assert read_text(text) == [
        ["don't", "pay", "3.5", "or", "1,000"],
        ["café", "bar", "x_1", "हिन्दी"],
    ]


@pytest.mark.parametrize("ascii_count", [0, 30])
def test_words_tokenizer_merges_counts_of_normalized_non_ascii_tokens(read_text, ascii_count):
    others = [f"w{index}" for index in range(ascii_count)] * 2
    text = " ".join(["ÉTÉ Don\u2019t МИР", *others, "été don't мир once"])
    repeated = ["été", "don't", "мир"]
    assert read_text(text, min_count=2) == [repeated + others + repeated]


def test_words_tokenizer_does_not_split_at_invisible_characters(read_text):
    assert read_text("co\xadoperate می\u200cگفت") == [["cooperate", "می\u200cگفت"]]


@pytest.mark.parametrize("tokenizer", ["words", "whitespace"])
def test_tokenizer_strips_terminal_codes(read_text, tokenizer):
    text = "\x1b[1;31mred\x1b[0m ma\x1b[Ktch\x1b(B\x1b[m \x1b]8;;file:///a\x1b\\link\x1b]8;;\x07"
    assert read_text(text, tokenizer=tokenizer) == [["red", "match", "link"]]


def test_custom_tokenizer_receives_complete_lines_on_calling_thread(
    monkeypatch, read_lines, write_corpus_file
):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 4)
    monkeypatch.setattr(formats, "SAMPLE_BYTES", 4)
    files = [write_corpus_file([["A", "b", "c"], []], name) for name in "xy"]
    corpus = Corpus(files, tokenize=lambda line: [line, threading.current_thread().name])
    assert read_lines(corpus) == [["A b c", "MainThread"]] * 2
    assert read_lines(Corpus(["A b", None, "c"], tokenize=str.split)) == [["A", "b"], ["c"]]
    with pytest.raises(GrowvecError, match="tokenize must return a list"):
        read_lines(Corpus(files, tokenize=str.lower))
    with pytest.raises(ZeroDivisionError):
        read_lines(Corpus(files, tokenize=lambda line: 1 / 0))
