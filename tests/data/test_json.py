import gzip
import json

import pytest

ROWS = [
    {"size": {"width": 1.25, "depth": 2}, "tags": [7, 8], "kind": "a, b", "ok": True},
    {"kind": "é", "size": None, "ok": False},
    {"size": {"width": 2.125}, "tags": [9], "kind": None},
]
MEANING = {
    "size.width": [1.25, None, 2.125],
    "size.depth": [2, None, None],
    "tags.1": [7, None, 9],
    "tags.2": [8, None, None],
    "kind": ["a, b", "é", None],
    "ok": ["true", "false", None],
}
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.json", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.ndjson.gz", gzip.compress(LINES.encode())),
        ("a.txt", LINES),
        ("a.json", json.dumps(ROWS)),
        ("a.data", json.dumps(ROWS, indent=2)),
    ],
)
def test_objects_are_rows_and_nested_keys_are_columns(name, content, load, meaning):
    assert meaning(load(content, name)) == MEANING


def test_an_array_may_be_one_long_line(load):
    assert len(load(json.dumps([{"text": "x" * 1000}] * 1100), "a.json")) == 1100


@pytest.mark.parametrize(
    ("content", "words", "line"),
    [
        ('{"a": 1}\n{"a": }\n', "not JSON", 2),
        ('{"a": 1}\n[1, 2]\n', "not an object", 2),
        ('{"a": [1, 2], "b": [3, 4]}', "whole table", 1),
        ('{"a": {"0": 1}, "b": {"0": 3}}', "whole table", 1),
        ('{"data": [{"a": 1}], "count": 1}', "whole table", 1),
        ('{"a": 1, "a": 2}', "twice", 1),
        ('[{"a": 1},\n{"a": 2}', "never closed", 2),
        ('{"a":' * 100_000, "nested", 1),
        ("[]", "no rows", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_that_is_no_table_is_one_clear_error(content, words, line, load, refusal):
    found = refusal(load, content, "a.json")
    assert words in found.message
    assert found.span.line == line


def test_the_order_of_dates_can_be_stated(load):
    content = '{"day": "02/01/1970"}'
    assert load(content, "a.json", dates="day_first")["day"].numbers().tolist() == [1]
