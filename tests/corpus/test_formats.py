import gzip
import io
import json
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from growvec import Corpus, GrowvecError

TEXTS = ["One, two", None, "", 'Say "café"\nagain']
WORDS = [["one", "two"], ["say", "café"], ["again"]]
CSV = 'id,text\n1,"One, two"\n2,\n3,"Say ""café""\nagain"\n'
TABLE_CONSTRUCTORS = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}
EVENT_OPTIONS = {"column": "item", "group_by": "visit"}


def create_parquet(columns):
    parquet.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def format_cells_as_json_lines(cells):
    return "".join(json.dumps({"n": np.nan, "Cell": cell}) + "\r\n \n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "lines"),
    [
        (TEXTS, WORDS),
        ([["A-1", "b c"], None, [], ["7"]], [["A-1", "b c"], ["7"]]),
        (["['A-1', 'b c']", None, "", "[7]"], [["A-1", "b c"], [7]]),
        (["[1] One", None, "", "[2]"], [["1", "one"], ["2"]]),
        ([[7, -1], None, [], [2**40]], [[7, -1], [2**40]]),
    ],
)
def test_column_yields_same_tokens_in_every_container(read_lines, read_content, cells, lines):
    columns = {"n": [1, 2, 3, 4], "Cell": cells}
    for make_table in TABLE_CONSTRUCTORS.values():
        assert read_lines(make_table(columns)["Cell"]) == lines
        assert read_lines(Corpus(make_table(columns), column="cell")) == lines
        with pytest.raises(GrowvecError, match="choose one of 'n', 'Cell' with --column"):
            read_lines(make_table(columns))
    assert read_lines(Corpus([{"Cell": cell} for cell in cells], column="cell")) == lines
    files = {
        "t.parquet": create_parquet(columns),
        "t.jsonl": format_cells_as_json_lines(cells),
        "t.csv": pd.DataFrame(columns).to_csv(),
        "t.tsv": pd.DataFrame(columns).to_csv(sep="\t"),
    }
    for name, content in files.items():
        for file_name in name, "unnamed":
            assert read_content(file_name, content, column="cell") == lines
            with pytest.raises(GrowvecError, match="--column"):
                read_content(file_name, content)


def test_column_accepts_categorical_sliced_and_fixed_size_arrays(read_lines):
    assert read_lines(pd.Series(TEXTS, dtype="category")) == WORDS
    assert read_lines(pl.Series(TEXTS, dtype=pl.Categorical)) == WORDS
    assert read_lines(pa.chunked_array([[[1], [2, 3]], [[4]]])[1:]) == [[2, 3], [4]]
    assert read_lines(pl.Series([[1, 2]], dtype=pl.Array(pl.UInt8, 2))) == [[1, 2]]
    assert read_lines(pd.Series([("a", 7), np.nan, np.array([8])])) == [["a", 7], [8]]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r").rstrip(),
        "Text\nExported,today\n\n" + CSV,
        "Text,\n,\n" + CSV + "   \n,\n,,,\n",
        'sep=;\nID; Text \n1;One, two\n3; "Say ""café""\nagain" \n',
        CSV.replace("\n2,", "\nid,text\n2,"),
        'text\tid\n"One," two\t1\n"Say café\t2\nagain"\t3\n',
        'text\tid\nOne two\t1\nSay café\t2\n"again\t3\n',
        "text\nOne, two\nSay café\nagain",
    ],
)
def test_csv_accepts_common_dialects(read_content, content):
    assert read_content("t.csv", content, column="text") == WORDS


def test_table_without_header_is_read(read_content):
    assert read_content("t.tsv", "1\tOne two\n2\tthree", column=2) == [["one", "two"], ["three"]]
    assert read_content("t.csv", "0,1\na,b", column="1") == [["b"]]
    rows = 'sep=;\nwhole milk;B-1;;\n"a;b"; 7\nx'
    assert read_content("t.csv", rows, format="baskets") == [
        ["whole milk", "B-1"],
        ["a;b", "7"],
        ["x"],
    ]
    assert read_content("t.txt", '["A", 7]\n["b"]') == [["A", 7], ["b"]]


def test_column_parses_numpy_list_literals(read_content):
    assert read_content("t.csv", "x\n['a' 'b\\'c']\n[1 2]", column="x") == [["a", "b'c"], [1, 2]]


@pytest.mark.parametrize(
    "content",
    [
        "12,13,14\n15,16\n12,17\n",
        "id\ttext\n1\ta b\n2\tc d\n",
        "1\ta b\n2\tc d\n3\te f\n",
        CSV,
        "user,date (UTC),text\n" + "ann,May 1,it was a long and rainy day\n" * 3,
        "user,% read?,text\n" + "ann,12.5,it was a long and rainy day\n" * 3,
        "u1\t2024-01-01\ta sentence\n" * 3,
        "ann;2024-01-01;it was a long and rainy day\n" * 3,
        "a fine film\t1\n" * 3,
    ],
)
def test_format_detection_rejects_table_with_text_suffix(read_content, content):
    with pytest.raises(GrowvecError, match="looks like a table"):
        read_content("t.txt", content)
    assert read_content("t.txt", content, format="text")
    assert (
        read_content("t.txt", content, tokenize=lambda line: [line])[0] == content.split("\n")[:1]
    )


@pytest.mark.parametrize(
    "content",
    [
        "Yes, he said\nNo, she said\nWell, they said\n",
        "the\tcat\tsat\nthe\tdog\tran\na\tdog\tsat\n",
        "12\t13\n14\t15\n16\t17\n",
        "\tOne line\n\tand another\n\tand a third\n",
        "It cost 1,000 dollars\nand then 2,000 more\nand then 3,000 more\n",
        "1990, a good year\n1991, a bad one\n1992, no better\n",
        "They paid him some 1,000\nand then gave her 2,000\nand the rest got 3,000\n",
        "2024-01-01 10:00:00,123 INFO the server is up\n" * 3,
        "[1] A note\n{a} brace\n",
    ],
)
def test_format_detection_accepts_prose_with_delimiters(read_content, content):
    assert read_content("t.txt", content) == read_content("t.txt", content, format="text")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "id,body\n1,a", "no column 'text', only 'id', 'body'"),
        ("t.csv", "Text,TEXT\na,b", "2 columns named"),
        ("t.csv", CSV + "4,a,b\n", "line 6, has 3 cells"),
        ("t.csv", 'id,text\n1,a\n2,"b\n3,c\n4,"d"\n', "line 3: a cell opens with a quote"),
        ("t.csv", 'id,text\n1,"a\n2,b', "line 2: a cell opens with a quote"),
        ("t.csv", "text\n[1 2 ... 9]", "not a list of strings or integers"),
        ("t.csv", b"text\ncaf\xe9", "line 2, is not UTF-8.*--encoding"),
        ("t.jsonl", '{"text": "a"}\n\n{"text": ', "line 3, is not JSON"),
        ("t.jsonl", '{"body": "a"}', "no column 'text', only 'body'"),
        ("t.jsonl", '[{"text": "a"}]', "must be one record"),
        ("t.jsonl", '{"text": 7}', "--group-by"),
        ("t.parquet", "not Parquet at all", "cannot read .*t.parquet"),
        ("t.parquet", create_parquet({"text": [7]}), "--group-by"),
        ("t.parquet", create_parquet({"text": [[1.5]]}), "not double"),
        ("t.parquet", create_parquet({"text": [["a", None]]}), "missing token"),
        ("t.parquet", create_parquet({"text": pa.array([b"\xff"]).view(pa.string())}), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_invalid_table_error_names_cause(read_content, name, content, cause):
    with pytest.raises(GrowvecError, match=cause):
        read_content(name, content, column="text")


def test_uuid_columns_become_strings(read_lines, read_content):
    ids = [uuid.UUID(int=value << 120) for value in (255, 1)]
    column = pa.array([value.bytes for value in [*ids, ids[0]]], pa.uuid())
    expected = [[str(ids[0])] * 2, [str(ids[1])]]
    assert (
        read_lines(Corpus(pa.table({"visit": column, "item": column}), **EVENT_OPTIONS)) == expected
    )
    content = create_parquet({"visit": column, "item": column})
    assert read_content("log.parquet", content, **EVENT_OPTIONS) == expected
    records = [{"visit": value, "item": value} for value in [*ids, ids[0]]]
    assert read_lines(Corpus(records, **EVENT_OPTIONS)) == expected


@pytest.mark.parametrize("compress", [gzip.compress, bytes])
def test_parquet_with_gzip_suffix(read_content, compress):
    content = compress(create_parquet({"text": ["one two"]}))
    assert read_content("t.parquet.gz", content, column="text") == [["one", "two"]]


def test_empty_input_warns(read_lines, read_content, tmp_path, caplog):
    assert read_lines(tmp_path) == []
    assert "contains no files" in caplog.text
    assert read_content("t.csv", 'id,text\n1,\n2,""\n', column="text") == []
    assert "is empty in all 2 rows" in caplog.text
    caplog.clear()
    assert read_content("t.csv", "id,text\n1,\n2,a b\n", column="text")
    assert not caplog.text


@pytest.mark.parametrize("format", ["csv", "baskets", "jsonl"])
def test_row_with_too_many_values_is_rejected(read_content, monkeypatch, format):
    monkeypatch.setattr("growvec.corpus.tables.columns.MAX_ROW_SEPARATORS", 10)
    options = {"format": format, "column": 2 if format == "csv" else None}
    row = '["a",2,3]\n' if format == "jsonl" else "a,b c,d\n"
    assert len(read_content("t", row * 10, **options)) == 10
    with pytest.raises(GrowvecError, match="over 10 delimiters"):
        read_content("t", "[" + "1," * 11 + "1]", **options)
