import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec import Corpus, GrowvecError, Word2Vec
from growvec.corpus import token_lists

from event_logs import ORDERED_EVENT_OPTIONS, TIMES, make_reversed_log

EVENT_OPTIONS = {"column": "item", "group_by": "visit"}


@pytest.fixture
def read_items(read_content):
    def read_one_visit(items, **options):
        content = "visit;item\n" + "".join(f"v;{item}\n" for item in items)
        return read_content("log.csv", content, **EVENT_OPTIONS, **options)[0]

    return read_one_visit


@given(st.lists(st.tuples(st.sampled_from("uvw"), st.integers(-5, 5), st.integers(0, 11))))
def test_group_events_matches_stable_sort(read_lines, rows):
    visits = {visit: [] for visit, _, _ in rows}
    for visit, item, _ in sorted(rows, key=lambda row: row[2]):
        visits[visit].append(item)
    records = [dict(zip(["visit", "item", "time"], row, strict=True)) for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_lists, "SEGMENT_TOKENS", 3)
        assert read_lines(Corpus(records, **ORDERED_EVENT_OPTIONS)) == [*visits.values()]


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_group_events_keeps_integers_and_skips_incomplete_rows(read_lines, make_table, caplog):
    log = {"visit": ["v", "v", "v", None], "item": [3, None, 1, 9], "time": [*TIMES[::-1], None]}
    assert read_lines(Corpus(make_table(log), **ORDERED_EVENT_OPTIONS)) == [[1, 3]]
    assert "2 of 4 rows" in caplog.text


def test_group_events_merges_groups_across_files_and_formats(read_lines, tmp_path):
    (tmp_path / "1.csv").write_text("Visit,Item,Time\n1, SKU-A ,10\n2,007,1\nNULL,x,1\n")
    (tmp_path / "2.jsonl").write_text('{"visit": 1, "item": 5, "time": 9}')
    assert read_lines(Corpus(tmp_path, **ORDERED_EVENT_OPTIONS)) == [["5", "SKU-A"], ["007"]]
    assert read_lines(Corpus(tmp_path, column="item", group_by="visit")) == [
        ["SKU-A", "5"],
        ["007"],
    ]


def test_string_id_from_file_is_found_by_integer_key(tmp_path):
    (tmp_path / "log.csv").write_text("visit,item\n" + "1,100003.0\n1,\n1,7.0\n" * 5)
    corpus = Corpus(tmp_path / "log.csv", column="item", group_by="visit", id_format="integer")
    model = Word2Vec(corpus, vector_size=20)
    assert (model.tokenizer, model.wv.get_key(100003)) == ("whitespace", "100003")


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (make_reversed_log(["01/02/2024", "02/01/2024"]), "the day or the month"),
        (make_reversed_log(["24-01-31", "24-02-01"]), "a year of two digits"),
        *(
            (f"visit;item;time\n1;7;1\n1;{item};2", "thousands separators")
            for item in ("100,003", "100.003", "100 003", "1\u202f100\u202f003", "1,00,003")
        ),
        (make_reversed_log(["soon", "2024-01-02"]), "'soon'"),
        (make_reversed_log(["soon", "12"]), "'soon'"),
        (make_reversed_log(["", ""]), "2 of 2 rows"),
        ("visit,item,time\n1,9.78031E+12,1", "a spreadsheet has rounded"),
        ("visit,item\n1,2", "no column 'time'"),
        ('{"visit": 1, "item": [1], "time": 1}', "single values"),
    ],
)
def test_invalid_event_log_error_names_cause(read_content, log, cause):
    with pytest.raises(GrowvecError, match=cause):
        read_content("log", log, **ORDERED_EVENT_OPTIONS)


@pytest.mark.parametrize("items", [["100.003", "100.03"], ["100,003", "A-1"], ["010.003", "7"]])
def test_group_events_preserves_other_ids_with_separators(read_lines, items):
    log = [{"visit": 1, "item": item, "time": 1} for item in items]
    assert read_lines(Corpus(log, **ORDERED_EVENT_OPTIONS)) == [items]


@pytest.mark.parametrize("id_template", ["{}", "SKU-{}"])
def test_event_log_without_group_by_is_rejected(read_lines, read_content, id_template):
    items = [id_template.format(n % 9) for n in range(50)]

    def read_cells(cells):
        return read_content("log.csv", "\n".join(["item", *cells]), "whitespace", column="item")

    for load_log in lambda: read_cells(items), lambda: read_lines(pd.Series(items), None):
        with pytest.raises(GrowvecError, match="--group-by"):
            load_log()
    assert len(read_cells(items[1:])) == 49
    assert len(read_cells([*items, "two words"])) == 51


def test_na_id_requires_na_values(read_items, read_content):
    with pytest.raises(GrowvecError, match="--na-values NA"):
        read_items(["US", "NA"])
    with pytest.raises(GrowvecError, match="--na-values NA"):
        read_content("log.csv", "visit,item\nNA,a\nNA,b\n", **EVENT_OPTIONS)
    assert read_items(["US", "NA", "", "null"], na_values=[]) == ["US", "NA", "null"]
    assert read_items(["US", "NA"], na_values=["NA"]) == ["US"]
    assert read_items(["US", '"NA"', "NASA", "NULL"]) == ["US", "NA", "NASA"]


@pytest.mark.parametrize(
    ("items", "integers"),
    [(["1.0", "2.0"], ["1", "2"]), (["7.0", "7", "POST", "v1.0"], ["7", "7", "POST", "v1.0"])],
)
def test_float_like_ids_require_id_format(read_items, items, integers):
    with pytest.raises(GrowvecError, match="--id-format"):
        read_items(items)
    assert read_items(items, id_format="verbatim") == items
    assert read_items(items, id_format="integer") == integers


def test_version_ids_are_verbatim(read_items):
    assert read_items(["1.0", "1.10", "1"]) == ["1.0", "1.10", "1"]
    assert read_items(["100.003", "7"], id_format="verbatim") == ["100.003", "7"]


def test_float_like_groups_match_integers(read_content):
    content = "visit,item\n7,a\nguest,b\n7.0,c\n"
    assert read_content("log.csv", content, **EVENT_OPTIONS) == [["a", "c"], ["b"]]


def test_rounded_float_ids_are_rejected(read_lines):
    with pytest.raises(GrowvecError, match="lost their last digits"):
        read_lines(Corpus(pa.table({"visit": [2.0**60], "item": ["a"]}), **EVENT_OPTIONS))
