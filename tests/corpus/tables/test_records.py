import json

import pytest

from growvec import GrowvecError

EVENT_OPTIONS = {"column": "item", "group_by": "visit"}


def create_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("first_id", [10**19, 2**64, -(2**63) - 30, 10**30])
def test_json_long_integers_are_exact(read_content, first_id):
    ids = range(first_id, first_id + 30)
    events = create_json_lines({"visit": value, "item": value} for value in ids)
    assert read_content("log.jsonl", events, **EVENT_OPTIONS) == [[str(value)] for value in ids]
    assert read_content("lists.jsonl", create_json_lines([[1], [*ids]])) == [[1], [*ids]]


def test_json_renamed_key_warns_with_count(read_content, caplog):
    records = [{"text": "a b"}, {"Text": "c d"}, {"text": None}, *[{"body": "e f"}] * 7]
    assert len(read_content("t.jsonl", create_json_lines(records), column="text")) == 2
    assert "skipped 7 of 10 records" in caplog.text


def test_json_deep_nesting_is_rejected(read_content):
    with pytest.raises(GrowvecError, match="line 2, is nested too deeply"):
        read_content("t.jsonl", "[1]\n" + "[" * 100_000 + "]" * 100_000)
