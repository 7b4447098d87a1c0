"""An export reads a cell as its model does, or refuses it."""

import runpy
import shutil
import subprocess
import warnings
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest

import nnspec
from nnspec.model.export import workbook
from tests.model import consumers
from tests.model.cases import csv_text, trained
from tests.model.test_export import needs_gcc

pd = pytest.importorskip("pandas")

SPEC = """
data csv("rows.csv", missing = [-200, "-", unknown],
         replace = [[-1, 0], [0, -1], ["<1", "0.5"], [N, north]])
predict y
inputs x, zip, level, flag, site, day
encode { zip, level: onehot }
network { hidden 4 tanh; init normal(1) }
stop when epoch >= 1
"""
BRIEFLY = "\nnetwork { hidden 2 tanh }\nstop when epoch >= 1"
USUAL = {"x": "2.5", "zip": "10001", "level": "2", "flag": "FALSE", "site": "south"}
USUAL["day"] = "2023-03-20"


def train(folder, spec, text):
    (folder / "rows.csv").write_text(text, "utf-8")
    return nnspec.compile(spec, data_dir=folder).run(engine="numpy").model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = [
        {
            "x": -200 if n % 11 == 0 else n / 8,
            "zip": ["02139", "10001", "94110", "unknown"][n % 4],
            "level": ["1", "2", "2.5", "", "2"][n % 5],
            "flag": ["TRUE", "FALSE"][n % 7 > 3],
            "site": ["north", "south", "far  east", "", "café", "south"][n % 6],
            "day": date(2023, 3, 1) + timedelta(n),
            "y": n % 13 / 3,
        }
        for n in range(60)
    ]
    return train(tmp_path_factory.mktemp("spelt"), SPEC, csv_text(rows))


def answers(model, changes, folder):
    """What the model gives for a file of these rows."""
    (folder / "new.csv").write_text(csv_text([USUAL | each for each in changes]), "utf-8")
    with warnings.catch_warnings(action="ignore"):  # of unseen labels and gaps
        return model.predict(folder / "new.csv")["predicted_y"].tolist()


def exported(model, folder):
    model.export(folder / "net.py")
    return runpy.run_path(str(folder / "net.py"))["predict"]


EVERYWHERE = [
    *({"x": text} for text in ["-200", "-200.0", "-1", "0", ""]),
    *({"zip": text} for text in ["02139", "2139", "2139.0", "unknown", "NA", "-200", "7"]),
    *({"level": text} for text in ["1.0", "2,5", "nan", "NaN", "-"]),
    *({"flag": text} for text in ["True", "true", "1"]),
    *({"site": text} for text in ["N", "NA", "North", "far east", "far  east", "?"]),
]
PADDED = [{"site": " north  "}, {"zip": " 2139 "}, {"site": " "}]
ANY_NUMERAL = [{"level": "2.500000"}, {"level": "+1e0"}, {"level": "0x1"}, {"level": "1-"}]
ANY_TEXT = [{"flag": "tRuE"}, {"site": "cafe\u0301"}]


@pytest.mark.parametrize(
    ("consumer", "changes"),
    [
        ("onnx", EVERYWHERE),
        pytest.param("c", EVERYWHERE + PADDED + ANY_NUMERAL, marks=needs_gcc),
        ("python", EVERYWHERE + PADDED + ANY_NUMERAL + ANY_TEXT),
        ("javascript", EVERYWHERE + PADDED + ANY_NUMERAL + ANY_TEXT),
        ("equations", [*EVERYWHERE[:5], {"site": "Nord"}]),
    ],
)
def test_other_spellings_and_the_readers_options_hold(consumer, changes, model, tmp_path):
    found = getattr(consumers, consumer)(model, [USUAL | each for each in changes], tmp_path)
    wanted = answers(model, changes, tmp_path)
    assert [float(value) for (value,) in found] == pytest.approx(wanted, rel=1e-6)


def test_the_equations_list_what_the_reader_was_told(model, tmp_path):
    model.export(tmp_path / "net.txt")
    text = (tmp_path / "net.txt").read_text("utf-8")
    for line in ['"N" stands for "north"', '"<1" stands for 0.5', '"-" stands for a missing value']:
        assert line in text
    assert "its labels match in any letter case" in text


@pytest.mark.filterwarnings("ignore:Cell .* is marked as a date")
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_workbook_agrees_or_gives_an_error(model, tmp_path, monkeypatch):
    import openpyxl

    changes = [*EVERYWHERE, *PADDED]
    wrong = [("x", "2.400"), ("x", "12%"), ("day", 20230316), ("day", "03/04/2023"), ("day", -200)]
    monkeypatch.setattr(workbook, "MOST_READY_ROWS", len(changes) + len(wrong))
    rows = [USUAL | each for each in [{}] * len(wrong) + changes]
    consumers.fill_workbook(model, rows, typed := tmp_path / "net.xlsx")
    book = openpyxl.load_workbook(typed)
    for line, (name, value) in enumerate(wrong, 2):
        book["Predict"].cell(line, model.columns.index(name) + 1, value)
    book.save(typed)
    consumers.recalculate([typed], tmp_path / "done")
    found = [value for (value,) in consumers.read_workbook(model, tmp_path / "done" / "net.xlsx")]
    assert found[: len(wrong)] == ["#N/A"] * len(wrong)
    assert found[len(wrong) :] == pytest.approx(answers(model, changes, tmp_path), rel=1e-6)


NOON = "2023-03-16 12:00"
GAPS = [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), np.ma.masked]
TYPED = [
    *(("zip", cell, "02139") for cell in [2139, 2139.0, np.int16(2139), Decimal(2139)]),
    *(("flag", cell, "TRUE") for cell in [True, np.True_]),
    *(("level", cell, "1") for cell in [1.0, np.float32(1)]),
    *(("x", cell, "") for cell in [-200, np.float32(-200), " NA ", "-", "unknown", *GAPS]),
    *(("x", cell, "0.5") for cell in ["<1", " .5 ", Decimal("0.50"), timedelta(hours=12)]),
    *(("x", cell, "0.5") for cell in [np.timedelta64(12 * 3600 * 10**9, "ns"), time(12)]),
    *(("x", cell, "-1") for cell in [-1, -1.0]),
    ("x", "-1.0", "-1.0"),
    *(("site", cell, "") for cell in GAPS),
    *(("day", cell, "") for cell in [*GAPS, -200]),
    *(("day", cell, "2023-03-16") for cell in ["20230316", 20230316, 19432, date(2023, 3, 16)]),
    *(("day", np.datetime64(NOON, unit), NOON) for unit in ["h", "s", "ns"]),
    ("day", pd.Timestamp(NOON), NOON),
    (
        "day",
        pd.Timestamp(NOON, tz=UTC).tz_convert(timezone(timedelta(hours=9))),
        "2023-03-16 21:00",
    ),
    ("day", datetime(2023, 3, 16, 0, 0, tzinfo=timezone(timedelta(hours=-12))), "2023-03-16"),
]


def test_python_takes_typed_cells(model, tmp_path):
    predict = exported(model, tmp_path)
    changes = [{name: text} for name, _, text in TYPED] + [{"site": "never seen"}]
    for (name, cell, _), wanted in zip(TYPED, answers(model, changes, tmp_path), strict=False):
        assert predict(USUAL | {name: cell})["predicted_y"] == pytest.approx(wanted), (name, cell)


def test_python_refuses_what_it_might_misread(model, tmp_path):
    predict = exported(model, tmp_path)
    wrong = {
        "x": ["12%", "1,5", "1_000", "inf", np.inf, True, "١٢", date(2023, 1, 1)],
        "day": ["03/04/2023", "2023", 1.6e9, "2023-03-16+02:00", timedelta(1), True],
        "site": [date(2023, 1, 1)],
    }
    for name, cells in wrong.items():
        for cell in cells:
            with pytest.raises(ValueError, match=r"cannot be read as|as text"):
                predict(USUAL | {name: cell})


def test_python_refuses_a_point_that_may_group_thousands(model, tmp_path):
    lines = [f"1.{n}50,5;{n % 4},5" for n in range(10)]
    spec = 'data "rows.csv"\npredict y' + BRIEFLY
    commas = train(tmp_path, spec, "\n".join(["x;y", *lines]))
    predict = exported(commas, tmp_path)
    with pytest.raises(ValueError, match=r"'1\.400' cannot be read as 'x'"):
        predict({"x": "1.400"})
    wanted = commas.predict({"x": [1400]})["predicted_y"][0]
    assert predict({"x": "1400"})["predicted_y"] == pytest.approx(wanted)
    predict = exported(model, tmp_path)
    assert predict(USUAL | {"x": "2.500"}) == predict(USUAL)


def test_times_percentages_and_changes_of_dates(tmp_path):
    lines = [f"{n}:{10 + n},{3 * n}%,2023-03-{n + 1:02},0:{n % 6}5:00" for n in range(24)]
    spec = 'data "rows.csv"\npredict took\ninputs at, rate, change(day)' + BRIEFLY
    model = train(tmp_path, spec, "\n".join(["at,rate,day,took", *lines]))
    rows = [{"at": "7:30", "rate": "12%", "day": day} for day in ("2023-04-01", "2023-04-02")]
    predict, wanted = exported(model, tmp_path), model.predict(rows)["predicted_took"][1].item()
    for change in [{}, {"at": time(7, 30)}, {"at": pd.Timedelta("450min")}, {"rate": 0.12}]:
        assert predict(rows[1] | change, rows[:1]) == {"predicted_took": wanted}
    for change in [{"at": 730}, {"at": "7:30 pm"}, {"rate": 12}, {"rate": "1,5%"}]:
        with pytest.raises(ValueError, match="cannot be read as"):
            predict(rows[1] | change, rows[:1])
    for ending in (".c", ".txt", ".onnx"):
        model.export(tmp_path / f"net{ending}")
        assert b"a time or a duration, in days" in (tmp_path / f"net{ending}").read_bytes()
    model.export(tmp_path / "net.xlsx")
    sheet = pytest.importorskip("openpyxl").load_workbook(tmp_path / "net.xlsx")["Predict"]
    assert sheet["D3"].number_format == sheet.column_dimensions["A"].number_format == "[h]:mm:ss"


def test_a_blank_that_the_reader_replaces_is_no_gap(tmp_path):
    spec = 'data csv("rows.csv", replace = [["", 3]])\npredict y' + BRIEFLY
    model = train(tmp_path, spec, "x,y\n" + "".join(f"{n / 2},{n % 3}.5\n" for n in range(30)))
    wanted = model.predict({"x": [3]})["predicted_y"][0]
    for consumer in (consumers.onnx, consumers.python, consumers.javascript, consumers.equations):
        assert consumer(model, [{"x": ""}], tmp_path) == [[pytest.approx(wanted)]]


@needs_gcc
def test_c_models_share_a_file_and_refuse_fast_math(tmp_path):
    for name in ("first", "second"):
        trained("vote").export(tmp_path / f"{name}.c")
    own = "double sigmoid(double x) { return x; }"
    (tmp_path / "both.c").write_text(f'#include "first.c"\n#include "second.c"\n{own}\n')

    def complaints(*flags):
        command = ["gcc", "-fsyntax-only", "-Wall", *flags, "both.c"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert complaints("-O3") == ""
    for flag in ("-Ofast", "-ffinite-math-only"):
        assert "Fast math loses NAN" in complaints(flag)
    assert complaints("-Ofast", "-DFIRST_DECLARATIONS_ONLY", "-DSECOND_DECLARATIONS_ONLY") == ""


@pytest.mark.parametrize("ending", [".py", ".c", ".onnx", ".txt"])
def test_a_very_long_label_is_exported(ending, tmp_path):
    """At a cost that grew with the square of its length, this would take hours."""
    label = "a" * 500_000
    data = {"x": [label, "b", "c"] * 2, "y": [label, "d"] * 3}
    model = nnspec.compile("predict y" + BRIEFLY, data=data).run(engine="numpy").model
    model.export(tmp_path / f"net{ending}")
    assert label.encode() in (tmp_path / f"net{ending}").read_bytes()
