from datetime import date, datetime

import numpy as np
import pytest

from nnspec.table import MISSING, UNSEEN, inline_table, join, table_from

MARCH_14 = (date(2024, 3, 14) - date(1970, 1, 1)).days


def column(*cells):
    return table_from({"x": list(cells)})["x"]


def test_na_is_a_label_among_text_and_missing_among_numbers():
    labels = column("NA", "None", "EU", "").labels()
    assert labels.names == ("EU", "NA", "None")
    assert labels.indexes.tolist() == [1, 2, 0, MISSING]
    numbers = column("1", "NA", "n/a", "?", "NaN", "")
    assert numbers.missing.tolist() == [False, *[True] * 5]
    assert column("M", "F", "").labels().names == ("F", "M")


@pytest.mark.parametrize("stray", ["<1.0", "#DIV/0!", "inf", "1e999", "1_000", "5%", "1,5"])
def test_a_stray_cell_never_turns_numbers_into_categories(stray, load, refusal):
    found = load(f"a;b\n1;2.5\n2;{stray}\n3;4.5\n")["b"]
    assert found.kind == "number"
    problem = refusal(found.numbers)
    assert (problem.code, problem.span.line, problem.span.column) == ("not-a-number", 3, 2)
    assert f"`{stray}` in column `b`" in problem.message
    assert f'missing = ["{stray}"]' in problem.help


def test_many_strays_of_one_kind_and_units_are_refused_too(refusal):
    assert refusal(column(*["<LOD"] * 9, "1.5", "2.5").numbers).code == "not-a-number"
    weights = column(*(f"{n}.5 kg" for n in range(9)))
    assert weights.kind == "number"
    assert "unit" in refusal(weights.numbers).help


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.234,5", "2"], [1234.5, 2]),
        (["1,255.5", "1,255"], [1255.5, 1255]),
        (["1,255", "0,255"], [1.255, 0.255]),
        (["1,255", "1,000,000"], [1255, 1e6]),
        (["1.255", "2.500"], [1.255, 2.5]),
        (["12,34,567", "1'000"], [1234567, 1000]),
        (["$1,200.50", "-$3", "$-4"], [1200.5, -3, -4]),
        (["12.5%", "7 %", "0"], [0.125, 0.07, 0]),
        (["1e-3", "+.5", "3504."], [0.001, 0.5, 3504]),
    ],
)
def test_numbers(cells, numbers):
    assert column(*cells).numbers().tolist() == numbers


def test_a_column_that_reads_two_ways_is_an_error(load, refusal):
    text = "a;b\n1,255;x\n2,500;y\n"
    problem = refusal(load(text)["a"].numbers)
    assert problem.message == "`1,255` in column `a` could be 1255 or 1.255"
    assert 'decimal = ","' in problem.help
    assert load(text, decimal=",")["a"].numbers().tolist() == [1.255, 2.5]
    assert load(text, decimal=".")["a"].numbers().tolist() == [1255, 2500]
    assert refusal(load("a;b\n1.255;1,5\n2.500;2\n")["a"].numbers).code == "ambiguous-number"
    grouped = column("258", "1.090", "37", "2.554", "125", "1.596")
    assert refusal(grouped.numbers).code == "ambiguous-number"
    assert refusal(column("$5", "€6", "$7").numbers).message.startswith("`€6`")


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-14", "2024/3/14", "14/03/2024", "3/14/2024", "14.03.2024", "3/14/24"),
        *("14 March 2024", "14-Mar-24", "Mar 14, 2024", "Thursday, March 14th, 2024", "14MAR2024"),
        *("2024-03-14T00:00:00Z", "2024-03-14 00:00:00+05:30", "3/14/2024 12:00 AM"),
    ],
)
def test_a_date_is_a_number_whatever_its_spelling(text):
    found = column(text, "")
    assert (found.kind, found.style.is_date) == ("number", True)
    assert found.numbers()[0] == MARCH_14


def test_day_and_month(load, refusal):
    text = "d,y\n01/02/2024,1\n03/04/2024,2\n"
    problem = refusal(load(text)["d"].numbers)
    assert problem.message == "`01/02/2024` in column `d` could be 2024-02-01 or 2024-01-02"
    assert load(text, dates="day_first")["d"].numbers()[0] == MARCH_14 - 42
    assert load(text, dates="month_first")["d"].numbers()[0] == MARCH_14 - 72
    assert load(text + "13/04/2024,3\n")["d"].numbers()[0] == MARCH_14 - 42
    assert refusal(column("2024-03-14", "2024-02-30", "2024-03-15").numbers).code == "not-a-date"
    assert column("2024-03-14 6:00 pm").numbers()[0] == MARCH_14 + 0.75


def test_one_row_is_read_as_the_training_rows_were():
    assert column("1,255").numbers(column("1,5").style)[0] == 1.255
    assert column("01/02/2024").numbers(column("13/02/2024").style)[0] == MARCH_14 - 42
    assert column(20240314).numbers(column("2024-01-01").style)[0] == MARCH_14
    assert column("NA").lookup(["EU", "NA"]).tolist() == [1]
    assert column("NA", "1.0", "3").lookup(["1", "2"]).tolist() == [MISSING, 0, UNSEEN]
    assert column("TRUE").lookup(["False", "True"]).tolist() == [1]


def test_labels_stay_as_spelt():
    assert column("hid", "hId", "hid").labels().names == ("hId", "hid")
    assert column("10", "1", "01", "2").labels().names == ("01", "1", "2", "10")
    assert column("1", "01", "1.0").lookup(["01", "1"]).tolist() == [1, 0, UNSEEN]


def test_columns_match_exactly_and_else_loosely(refusal):
    table = table_from({"Size": [1], "a": [2], "A": [3], "Bb": [4], "BB": [5]})
    assert [table[name].numbers()[0] for name in (" size", "a", "A")] == [1, 2, 3]
    assert "bb" not in table
    problem = refusal(table.select, ["sise", "c"])
    assert problem.message == "the data has no columns `sise`, `c`"
    assert problem.help == "the nearest is `Size`"


def test_inline_tables(meaning, refusal):
    table = inline_table([("a", "b"), ("1", "?"), (None, "x")], "s.nn", [3, 4, 5])
    assert meaning(table) == {"a": [1, None], "b": ["?", "x"]}
    assert refusal(inline_table, [("a", "b"), ("1",)], "s.nn", [3, 4]).span.line == 4


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(library, meaning):
    frame = pytest.importorskip(library).DataFrame(
        {
            "n": [1, None, 3],
            "text": ["NA", None, "b"],
            "flag": [True, False, True],
            "when": [datetime(2024, 3, 14), None, datetime(2024, 3, 14, 12)],
        }
    )
    assert meaning(table_from(frame)) == {
        "n": [1, None, 3],
        "text": ["NA", None, "b"],
        "flag": ["True", "False", "True"],
        "when": [MARCH_14, None, MARCH_14 + 0.5],
    }


def test_a_categorical_series_keeps_its_order_and_is_no_number():
    pandas = pytest.importorskip("pandas")
    found = table_from(pandas.DataFrame({"x": pandas.Categorical([1, 3, None], [3, 1])}))["x"]
    assert (found.kind, found.labels().names) == ("category", ("3", "1"))
    assert found.labels().indexes.tolist() == [1, 0, MISSING]


def test_arrays_and_records(meaning, refusal):
    assert meaning(table_from(np.eye(2))) == {"column1": [1, 0], "column2": [0, 1]}
    assert meaning(table_from([[1, "a"]], ["n", "t"])) == {"n": [1], "t": ["a"]}
    assert meaning(table_from([{"a": 1}, {"b": "x"}])) == {"a": [1, None], "b": [None, "x"]}
    assert table_from({"x": np.float32([0.1])})["x"].texts() == ["0.1"]
    assert refusal(table_from, {"a": [1], "b": [1, 2]}).code == "not-a-table"
    assert refusal(table_from({"a": np.array([1, np.inf])})["a"].numbers).span.line == 2


def test_joined_rows_remember_their_files(load, refusal):
    table = join([load("a,b\n1,x\n2,y\n", "one.csv"), load("b,a\ny,3\nz,oops\n", "two.csv")])
    assert table["b"].texts() == ["x", "y", "y", "z"]
    span = refusal(table["a"].numbers).span
    assert (span.file[-7:], span.line) == ("two.csv", 3)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2", "3", ">20"] * 3, "category"),
        (["21", "26", "50plus"] * 4, "category"),
        (["not_applicable"] * 50 + ["2", "3"] * 3, "category"),
        ([*map(str, range(250, 500)), "V56", "V45", "E885", "V58.1", "E878"], "category"),
        (["1", "2", "3"] * 9 + ["oops"], "number"),
        (["1", "2", "3", "#DIV/0!"] * 3, "number"),
        ([f"{n}.5" for n in range(60)] * 3 + ["<1.0"] * 4, "number"),
    ],
)
def test_recurring_levels_and_codes_are_categories_and_slips_are_not(cells, kind):
    assert column(*cells).kind == kind


def test_times_are_numbers_of_days(refusal):
    assert column("06:00", "7:30 pm", "", "36:00").numbers()[[0, 1, 3]].tolist() == [
        0.25,
        0.8125,
        1.5,
    ]
    assert column("-0:00:27", "12:00:00").numbers().tolist() == [-27 / 86400, 0.5]
    assert refusal(column("59:30", "1:02:10", "1:05:00").numbers).code == "not-a-time"
    assert refusal(column(7.5).numbers, column("07:30").style).code == "not-a-time"
