import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import Corpus, GrowvecError
from growvec.corpus import formats, text_blocks
from growvec.corpus.tables import delimited, dialect

EVENT_OPTIONS = {"column": "item", "group_by": "visit"}


@given(
    st.lists(st.lists(st.text('ab ,;\t"\n', max_size=6), min_size=2, max_size=2), max_size=12),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_round_trips_csv_module_output(read_lines, rows, delimiter, quoting):
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [["other", "text"], *rows]
    )
    corpus = Corpus(io.BytesIO(file.getvalue().encode()), column="text", format="csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_blocks, "BLOCK_BYTES", 7)
        patch.setattr(formats, "SAMPLE_BYTES", 20)
        lines = read_lines(corpus, "whitespace")
    assert lines == [line.split() for _, text in rows for line in text.split("\n") if line.split()]


def test_numbered_columns_use_header_option(read_content, caplog):
    content = "sku,visit\na,1\nb,1\n"
    options = {"column": 1, "group_by": 2}
    assert read_content("t.csv", content, **options, header=True) == [["a", "b"]]
    assert read_content("t.csv", content, **options, header=False) == [["sku"], ["a", "b"]]
    assert read_content("t.csv", "0,1\na,1\n", **options, header=False) == [["0", "a"]]
    assert not caplog.text
    read_content("t.csv", content, **options)
    assert "('sku', 'visit') is read as data" in caplog.text


def test_numbered_columns_keep_multiline_first_row(read_content):
    lines = read_content("t.csv", '1,"a b\nc d"\n2,e f\n', column=2, header=False)
    assert lines == [["a", "b"], ["c", "d"], ["e", "f"]]


def test_cell_equal_to_column_name_is_data(read_content):
    content = 'id,text\n1,text\n\ufeff"id", text\n2,a b\nid,text\n'
    assert read_content("t.csv", content, column="text") == [["text"], ["a", "b"]]


def test_delimiter_overrides_detection(read_content):
    assert read_content("t", "a,b|c\n", format="baskets", delimiter="|") == [["a,b", "c"]]
    assert read_content("t", "visit item\n1 a,b\n", **EVENT_OPTIONS, delimiter=" ") == [["a,b"]]


@pytest.mark.parametrize("content", ["\n" * 300_000 + "1,a b\n", "1," + "a " * 70_000], ids=len)
def test_first_row_beyond_sample_is_rejected(read_content, monkeypatch, content):
    monkeypatch.setattr(dialect, "MAX_HEADER_BYTES", 200_000)
    with pytest.raises(GrowvecError, match="cannot find the first row"):
        read_content("t.csv", content, column=2)


def test_unclosed_quote_is_scanned_in_linear_time(read_content, monkeypatch):
    limit = 1 << 16
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr(formats, "SAMPLE_BYTES", 64)
    monkeypatch.setattr(delimited, "MAX_QUOTED_ROW_BYTES", limit)
    scanned_sizes = []
    split_complete_rows = delimited.QuoteScanner.split_complete_rows

    def record_scan(self, text, is_last):
        scanned_sizes.append(len(text))
        return split_complete_rows(self, text, is_last)

    monkeypatch.setattr(delimited.QuoteScanner, "split_complete_rows", record_scan)
    with pytest.raises(GrowvecError, match=r"line 2: a cell opens with a quote.* within"):
        read_content("t.csv", 'id,text\n1,"' + "a b\n" * limit, column="text")
    assert sum(scanned_sizes) < 4 * limit
