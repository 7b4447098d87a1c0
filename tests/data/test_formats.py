import gzip
import io
import random
import re
import zipfile
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xlwt

from nnspec.dataset import choose_reader_call
from nnspec.diagnostics import SpecError
from nnspec.table import NumberColumn, grid, table_from

ARFF = """% a comment
@RELATION test
@attribute 'size (cm)' REAL
@attribute when date 'dd/MM/yyyy'
@attribute kind {small, 'very \\'big\\'',
   unused}
@data
1.5,02/01/1970,'very \\'big\\'' % a remark
?, ?, small
{1 03/01/1970}
"""
FANN = "2 2 1\n-1 0.5\n1\n\n1 2\n0\n"
PROBEN = (
    "bool_in=0\nreal_in=1\nbool_out=2\nreal_out=0\ntraining_examples=2\n"
    "validation_examples=1\ntest_examples=1\n.1 1 0\n.2 0 1\n.3 1 0\n.4 0 1\n"
)
IMAGES = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 255])
LABELS = bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 0])
CSV = 'Title\nsize;when;kind\n1,5;2024-01-13;"a;b"\n2,25;2024-02-01;c\nNA;2024-03-01;c\n'


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def sheet_of(rows, merges=(), **far):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merge_cells(cells)
    for cell, value in far.items():
        book.active[cell] = value
        book.active[cell].number_format = "0.00"
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(int96=False, **columns):
    from pyarrow.parquet import write_table

    content = io.BytesIO()
    write_table(pa.table(columns), content, use_deprecated_int96_timestamps=int96)
    return content.getvalue()


def test_arff(load, meaning):
    table = load(ARFF, "a.arff")
    assert meaning(table) == {
        "size (cm)": [1.5, None, 0],
        "when": [1, None, 2],
        "kind": ["very 'big'", "small", "small"],
    }
    assert table["kind"].labels().names == ("small", "very 'big'", "unused")
    assert table.places.lines.tolist() == [8, 9, 10]
    changed = meaning(load(ARFF, "a.arff", missing=["1.5"], replace=[["small", "unused"]]))
    assert (changed["size (cm)"][0], changed["kind"][1]) == (None, "unused")


def test_fann_is_told_from_delimited_text_by_its_counts(load, meaning):
    table = load(FANN, "a.data")
    assert meaning(table) == {"x1": [-1, 1], "x2": [0.5, 2], "y1": [1, 0]}
    assert table.outputs == ("y1",)
    assert load("2 2 1\n1 2 3\n4 5 6\n", "b.data").names == ("column1", "column2", "column3")


def test_proben1_supplies_its_parts(load, compile_text):
    load(PROBEN, "a.dt")
    fitted = compile_text(
        'data "a.dt"\npredict y1..y2 as winner\nstop when epoch >= 1'
    ).compiled.fitted
    assert [list(rows) for rows in vars(fitted.rows).values()] == [[0, 1], [2], [3]]


def test_idx(load, meaning, write, refusal):
    write("labels.gz", gzip.compress(LABELS))
    table = load(IMAGES, "a-idx3-ubyte", labels="labels.gz")
    assert meaning(table) == {"x1": [1, 3], "x2": [2, 255], "label": [7, 0]}
    assert refusal(load, IMAGES, "a.idx", labels="a.idx").code == "row-count"


def test_workbook(load, meaning):
    rows = [["Title"], [], [None, "n", "when", "ok"], [], [None, 1.255, date(1970, 1, 3), True]]
    table = load(workbook(Data=[*rows, [None, "2", None, False]]), "a.xlsx")
    assert meaning(table) == {"n": [1.255, 2], "when": [2, None], "ok": ["TRUE", "FALSE"]}
    assert table.places.lines.tolist() == [5, 6]


@pytest.mark.parametrize("cell", ["#DIV/0!", "=A2*2"])
def test_a_failed_cell_is_not_taken_for_an_empty_one(cell, load, refusal):
    content = workbook(Data=[["a", "b"], [1, 2], [3, cell], [5, 6]])
    problem = refusal(load(content, "a.xlsx")["b"].numbers)
    assert (problem.span.line, problem.span.column, cell in problem.message) == (3, 2, True)
    assert load(content, "a.xlsx", missing=[cell])["b"].missing.tolist() == [False, True, False]


def test_sheets(load, refusal):
    content = workbook(One=[["a", "b"], [1, 2]], Two=[["c", "d"], [3, 4]])
    assert 'sheet = "One"' in refusal(load, content, "a.xlsx").help
    assert load(content, "a.xlsx", sheet="two").names == ("c", "d")
    assert load(content, "a.xlsx", sheet=2).names == ("a", "b")  # after the empty first sheet
    assert refusal(load, content, "a.xlsx", sheet="Three").code == "missing-sheet"


def test_parquet(load, meaning):
    content = parquet(n=[1, None, -9], text=["a", None, "NA"], day=[date(1970, 1, 2)] * 3)
    expected = {"n": [1, None, None], "text": ["a", None, "NA"], "day": [1, 1, 1]}
    assert meaning(load(gzip.compress(content), "a.parquet.gz", missing=["-9"])) == expected


def test_other_files_reuse_the_options_but_not_skip(call_for, registry, tmp_path):
    like = call_for(CSV, skip=1, decimal=",", separator=";")
    arguments = choose_reader_call("other.xlsx", registry, tmp_path, like).arguments
    assert (arguments["skip"], arguments["decimal"], "separator" in arguments) == (0, ",", False)


@pytest.mark.parametrize(
    ("name", "content", "code", "line"),
    [
        ("a.arff", ARFF + "1,?,huge\n", "bad-cell", 11),
        ("a.arff", ARFF + "1,?\n", "ragged-row", 11),
        ("a.arff", ARFF + "{3 1}\n", "bad-format", 11),
        ("a.arff", ARFF + "1,?,small,{2}\n", "bad-format", 11),
        ("a.arff", ARFF + "1,?,'small\n", "bad-format", 11),
        ("a.arff", ARFF.replace("REAL", "relational"), "bad-format", 3),
        ("a.arff", "a,b\n1,2\n", "bad-format", 1),
        ("a.fann", FANN.replace("2 2 1", "3 2 1"), "row-count", 0),
        ("a.fann", FANN.replace("0.5", "0,5"), "not-a-number", 2),
        ("a.fann", FANN.replace("-1 0.5", "-1"), "ragged-row", 2),
        ("a.fann", "1 999999999 1\n", "too-many-columns", 0),
        ("a.dt", PROBEN.replace("real_in", "real"), "bad-format", 2),
        ("a.dt", PROBEN + ".5 1 0\n", "row-count", 0),
        ("a.idx", IMAGES[:-1], "row-count", 0),
        ("a.idx", CSV, "bad-format", 0),
        ("a.xlsx", CSV, "not-a-table", 0),
        ("a.parquet", CSV, "not-a-table", 0),
    ],
    ids=lambda value: str(value)[-10:],
)
def test_faults_have_their_place(name, content, code, line, load, refusal):
    problem = refusal(load, content, name)
    assert (problem.code, problem.span.line) == (code, line)


def mutated(content, chance):
    pieces = [*(bytes([byte]) for byte in b"\n\r\t ,;.\"'{}%?-0\0\xff"), b"1e999", b"9" * 30, b""]
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(content) + 1)
        piece = chance.choice([*pieces, content[chance.randrange(len(content) + 1) :][:30]])
        stop = start + chance.choice([0, 1, 1, 5, len(content) * (chance.random() < 0.2)])
        content = content[:start] + piece * chance.choice([1, 1, 3]) + content[stop:]
    return content


SAMPLES = {
    "a.csv": CSV.encode,
    "b.csv": b"1,2,a\n3,4,b\n5,6,a\n".strip,
    "a.csv.gz": lambda: gzip.compress(CSV.encode(), mtime=0),
    "a.arff": ARFF.encode,
    "a.data": FANN.encode,
    "a.dt": PROBEN.encode,
    "a.idx": lambda: IMAGES,
    "a.xlsx": lambda: workbook(Data=[["a", "b"], [1, "#N/A"]]),
    "a.parquet": lambda: parquet(n=[1, 2], text=["a", "b"]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_table_or_a_diagnostic(name, load, meaning):
    sample, chance, refused = SAMPLES[name](), random.Random(name), 150
    for _ in range(150):
        with suppress(SpecError):
            table = load(mutated(sample, chance), name)
            assert {len(cells) for cells in meaning(table).values()} == {len(table)}
            refused -= 1
    assert refused > 0


def test_an_error_cell_of_a_legacy_workbook_is_not_a_missing_value(cli, write, tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("rows")
    for row, cells in enumerate([("x", "y"), *((n / 3, n * n / 7) for n in range(12))]):
        for column, cell in enumerate(cells):
            if (row, column) != (5, 0):
                sheet.write(row, column, cell)
    sheet.row(5).set_cell_error(0, "#DIV/0!")
    book.save(str(tmp_path / "old.xls"))
    printed = cli("check", write("a.nn", 'data "old.xls"; predict y'), status=2).output
    assert "`#DIV/0!`" in printed
    assert "old.xls:6" in printed


def test_a_workbook_spells_times_and_durations_as_clocks(load):
    rows = [[time(7, 50), timedelta(hours=30, seconds=1.5)], [time(0), timedelta(minutes=-90)]]
    table = load(sheet_of([["at", "took", "n"], *([*row, 1] for row in rows)]), "a.xlsx")
    assert table["at"].texts() == ["07:50:00", "00:00:00"]
    assert table["took"].texts() == ["30:00:01.500000", "-1:30:00"]


def test_a_legacy_workbook_has_the_same_types_and_merges(load):
    book = xlwt.Workbook()
    sheet = book.add_sheet("rows")
    formats = {"at": "h:mm", "took": "[h]:mm:ss", "day": "yyyy-mm-dd", "ok": "General"}
    for column, (name, cell) in enumerate(zip(formats, [0.25, 1.25, 25571, True], strict=True)):
        sheet.write(0, column, name)
        sheet.write_merge(1, 2, column, column, cell, xlwt.easyxf(num_format_str=formats[name]))
    for row, cell in enumerate(["n", 1, 2.5]):
        sheet.write(row, 4, cell)
    sheet.write(65535, 255, " ")
    book.save(content := io.BytesIO())
    table = load(content.getvalue(), "a.xls")
    assert [column.texts()[1] for column in table.columns] == [
        *("06:00:00", "30:00:00", "1970-01-03", "TRUE", "2.5")
    ]


def test_merged_cells_give_their_value_and_a_merged_title_stays_a_title(load, meaning):
    rows = [["Survey"], ["site", "a", "b"], ["north", 1, 2], [None, 3], ["south", 4, 5]]
    table = load(sheet_of(rows, ["A1:C1", "A3:A4", "B4:C4"]), "a.xlsx")
    assert meaning(table) == {"site": ["north", "north", "south"], "a": [1, 3, 4], "b": [2, 3, 5]}
    assert [note.code for note in table.notes] == ["title-lines"]
    table = load(sheet_of(rows[2:], ["A1:A2"]), "b.xlsx")
    assert meaning(table)["column1"] == ["north", "north", "south"]


@pytest.mark.parametrize(
    ("heading", "merges", "names"),
    [
        ([["id", "size", None, "y", "z"]], ["B1:C1"], "id,size,column3,y,z"),
        ([["in", None, None, "out"], [*"abcyz"]], ["A1:C1", "D1:E1"], "a,b,c,y,z"),
        (
            [["id", "old", None, "new"], [None, "w", "h", "w", "d"]],
            ["A1:A2", "B1:C1", "D1:E1"],
            "id,old w,h,new w,d",
        ),
        (
            [["id", "sales", None, "y", "z"], [None, 2020, 2021]],
            ["A1:A2", "B1:C1", "D1:D2", "E1:E2"],
            "id,2020,2021,y,z",
        ),
        ([["Report", *[None] * 3, date(2020, 1, 1)], [*"abcyz"]], ["A1:D1"], "a,b,c,y,z"),
    ],
)
def test_a_merged_header_names_every_column(heading, merges, names, load, meaning):
    body = [[row + column / 8 for column in range(5)] for row in range(6)]
    found = meaning(load(sheet_of([*heading, *body], merges), "a.xlsx"))
    assert found == dict(zip(names.split(","), np.transpose(body).tolist(), strict=True))


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1", "XFD1048576"])
@pytest.mark.parametrize("value", [" ", None])
def test_a_far_blank_cell_costs_nothing(cell, value, load, meaning, monkeypatch):
    tabulate, seen = grid.grid_table, []
    monkeypatch.setattr(
        grid, "grid_table", lambda rows, *rest: seen.extend(rows) or tabulate(seen, *rest)
    )
    table = load(sheet_of([["a", "b"], [1, 2], [3, 4]], **{cell: value}), "a.xlsx")
    assert meaning(table) == {"a": [1, 3], "b": [2, 4]}
    assert [len(cells) for _, cells in seen] == [2, 2, 2]


def test_far_cells_keep_their_places(load, refusal):
    rows = [["a", "b"], *([n, 2] for n in range(600))]
    span = refusal(load, sheet_of(rows, XFD1048576="x"), "a.xlsx").span
    assert (span.line, span.column) == (1048576, 16384)
    assert load(sheet_of(rows, XFD1="c", XFD2=1), "a.xlsx")["c"].position == 16384
    diagonal = ({number: 1} for number in range(1, 1100))
    assert "scattered" in refusal(load, sheet_of(diagonal), "a.xlsx").message


def test_cells_with_no_reference_follow_one_another(load, meaning):
    original = zipfile.ZipFile(io.BytesIO(sheet_of([["a", "b"], [1, 2], [3, 4]])))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as bare:
        for name in original.namelist():
            bare.writestr(name, re.sub(rb' r="\w+"', b"", original.read(name)))
    assert meaning(load(content.getvalue(), "a.xlsx")) == {"a": [1, 3], "b": [2, 4]}


def arff(declaration, *cells):
    return "\n".join([f"@attribute x {declaration}", "@data", *cells])


@pytest.mark.parametrize(
    ("pattern", "cell", "moment"),
    [
        ("yyyyMMdd", "20010403", datetime(2001, 4, 3)),
        ("ddMMyyyy", "10112012", datetime(2012, 11, 10)),
        ("yyMMddHHmm", "0104031230", datetime(2001, 4, 3, 12, 30)),
        ("yyyy", "1999", datetime(1999, 1, 1)),
        ("yyyy-dd-MM", "2001-04-03", datetime(2001, 3, 4)),
        ("yyyy.DDD", "2001.032", datetime(2001, 2, 1)),
        ("MM-dd", "02-01", datetime(1970, 2, 1)),
        (
            "EEE, d MMMM yyyy 'at' h a Z",
            "Tue, 3 April 2001 at 6 PM +0200",
            datetime(2001, 4, 3, 18),
        ),
        (
            "yyyy-MM-dd'T'HH:mm:ss.SSS",
            "2001-04-03T00:00:01.500",
            datetime(2001, 4, 3, 0, 0, 1, 500000),
        ),
    ],
)
def test_an_arff_date_is_read_by_its_pattern(pattern, cell, moment, load, meaning):
    table = load(arff(f'date "{pattern}"', f'"{cell}"', "?"), "a.arff")
    days = (moment - datetime(1970, 1, 1)) / timedelta(1)
    assert meaning(table)["x"] == [pytest.approx(days, abs=1e-9), None]
    assert table["x"].style.is_date


def test_an_arff_date_must_fit_its_pattern(load, meaning, refusal):
    content = arff("date yyyyMMdd", "19700102", "99999999")
    problem = refusal(load, content, "a.arff")
    assert (problem.span.line, 'missing = ["99999999"]' in problem.help) == (4, True)
    assert meaning(load(content, "a.arff", missing=["99999999"])) == {"x": [1, None]}
    assert load(arff("date HHmm", "0750"), "a.arff")["x"].texts() == ["07:50:00"]


def test_an_arff_string_is_text(load, meaning):
    table = load(arff("string", "7", "007", "?", "12"), "a.arff")
    assert meaning(table) == {"x": ["7", "007", None, "12"]}


def test_parquet_stamps_of_96_bits_reach_the_year_9999(load, meaning):
    content = parquet(int96=True, until=[datetime(9999, 12, 31), None])
    days = (date(9999, 12, 31) - date(1970, 1, 1)).days
    assert meaning(load(content, "a.parquet")) == {"until": [days, None]}


TYPED = {
    "time": (pa.array([6 * 3600 * 10**9 + 1, None], pa.time64("ns")), 0.25),
    "seconds": (pa.array([time(18), None], pa.time32("ms")), 0.75),
    "took": (pa.array([timedelta(hours=-36), None]), -1.5),
    "price": (pa.array([Decimal("2.400"), None]), 2.4),
    "zoned": (
        pa.array([datetime(1970, 1, 2, tzinfo=UTC), None], pa.timestamp("ns", "+12:00")),
        1.5,
    ),
    "day": (pa.array([date(1970, 1, 3), None]), 2),
    "count": (pa.array([3, None], pa.int16()), 3),
    "flag": (pa.array([True, None]), "True"),
    "kind": (pa.array(["a", None]).dictionary_encode(), "a"),
}
NESTED = {
    "list": pa.array([[1.0, 2.0], [3.0, 4.0]]),
    "pair": pa.array([{"a": 1, "b": 2}, None]),
    "times": pa.array([[1], [2]], pa.list_(pa.time64("ns"))),
    "far": pa.array([[2**60], [2]], pa.list_(pa.timestamp("us"))),
}


@pytest.mark.parametrize("holder", ["parquet", "arrow", "pandas", "polars", "lazy"])
def test_typed_columns_mean_the_same_in_every_holder(holder, load, meaning):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    columns = {name: values for name, (values, _) in TYPED.items()}
    columns |= NESTED | {"code": pa.array([2**53 + 1, None])}
    arrow = pa.table(columns)
    table = {
        "parquet": lambda: load(parquet(**columns), "a.parquet"),
        "arrow": lambda: table_from(arrow),
        "pandas": lambda: table_from(arrow.to_pandas(types_mapper=pandas.ArrowDtype)),
        "polars": lambda: table_from(polars.from_arrow(arrow)),
        "lazy": lambda: table_from(polars.from_arrow(arrow).lazy()),
    }[holder]()
    assert table["code"].texts() == [str(2**53 + 1), ""]
    assert meaning(table.select(list(TYPED))) == {
        name: [pytest.approx(value), None] for name, (_, value) in TYPED.items()
    }


def test_nullable_pandas_types(meaning):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"n": [1, None], "x": [0.5, None], "ok": [True, None], "s": ["a", None]}
    )
    frame = frame.convert_dtypes()
    frame["day"] = pandas.Categorical(np.array(["1970-01-02", "NaT"], "M8[ns]"))
    firsts = {"n": 1, "x": 0.5, "ok": "True", "s": "a", "day": "1970-01-02"}
    assert meaning(table_from(frame)) == {name: [first, None] for name, first in firsts.items()}


def test_a_mask_makes_gaps(meaning):
    grid = np.ma.masked_equal([[1, -9], [-9, 4]], -9)
    assert meaning(table_from(grid)) == {"column1": [1, None], "column2": [None, 4]}
    columns = {"x": [0.5, 1.5], "s": ["a", "b"], "day": np.array([1, 2], "M8[D]")}
    masked = {name: np.ma.array(values, mask=[False, True]) for name, values in columns.items()}
    assert meaning(table_from(masked)) == {"x": [0.5, None], "s": ["a", None], "day": [1, None]}
    records = np.ma.array([(1, 2.5), (3, 4.5)], "i8,f8", mask=[(0, 1), (1, 0)])
    assert meaning(table_from(records)) == {"f0": [1, None], "f1": [None, 4.5]}


def test_numbers_in_a_list_have_no_spelling_to_misread():
    column = table_from({"x": [2.125, None, 3, Decimal("1.250")]})["x"]
    assert isinstance(column, NumberColumn)
    assert column.texts() == ["2.125", "", "3", "1.25"]
