import pytest

from growvec import Corpus, GrowvecError, KeyedVectors
from growvec.cli.app import main

EVENT_OPTIONS = {"column": "item", "group_by": "visit"}


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("-", {}, True),
        ("-", {"format": "jsonl", "column": "a"}, True),
        ("a.JSONL.gz", {"column": "a"}, True),
        ("-", {"column": "a"}, False),
        ("a.csv", {}, False),
        ("a.jsonl", {"column": "a", "group_by": "b"}, False),
        ("-", {"encoding": "utf-16"}, False),
    ],
)
def test_is_line_by_line_depends_on_format_and_encoding(source, options, expected):
    assert Corpus(source, **options).is_line_by_line is expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "xml"}, "format must be one of"),
        ({"encoding": "zlib"}, "no text encoding"),
        ({"column": "a", "order_by": "b"}, "--group-by too"),
        ({"group_by": "a"}, "needs --column"),
        ({"column": "a", "format": "text"}, "has no columns"),
        ({"column": ["a"]}, "one column"),
    ],
)
def test_corpus_rejects_invalid_or_conflicting_options(options, cause):
    with pytest.raises(GrowvecError, match=cause):
        Corpus("t", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"delimiter": '"'},
        {"header": "yes"},
        {"na_values": "NA"},
        {"id_format": "float"},
        {"decimal": ";"},
        {"time_format": 1},
    ],
    ids=str,
)
def test_corpus_rejects_invalid_table_option(options):
    with pytest.raises(GrowvecError, match=f"{next(iter(options))} must be"):
        Corpus("t.csv", **EVENT_OPTIONS, order_by="time", **options)


def test_train_command_passes_table_options(tmp_path):
    (tmp_path / "log.csv").write_text("u;i;t\n" + "x;NA;998\nx;7.0;1.000\n" * 5)
    options = (
        "--column 2 --group-by 1 --order-by 3 --header --delimiter ; --decimal , "
        "--id-format integer --vector-size 20 --min-count 1"
    )
    output = tmp_path / "model.gv"
    arguments = ["train", str(tmp_path / "log.csv"), "-o", str(output), "--na-values", ""]
    assert main([*arguments, *options.split()]) == 0
    assert set(KeyedVectors.load(output)) == {"NA", "7"}
