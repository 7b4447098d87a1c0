import gzip
import io
import random
from contextlib import suppress
from datetime import date

import pytest
import xlwt

from nnspec.dataset import reader_call
from nnspec.diagnostics import SpecError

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


def parquet(**columns):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns), content := io.BytesIO())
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
    arguments = reader_call("other.xlsx", registry, tmp_path, like).arguments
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
