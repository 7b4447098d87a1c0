"""Dates with offsets: parts follow the clock and distances the instant, in exports too."""

import random
import runpy
import shutil
import warnings
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.model.export.program import program_of
from tests.model import consumers
from tests.model.test_export import needs_gcc

BRIEFLY = "\npredict y\nnetwork { hidden 3 tanh; init normal(1) }\nstop when epoch >= 1"
ZONES = ["Europe/Oslo", "America/Denver", "Asia/Kathmandu", "Australia/Sydney", "Europe/London"]


def compiled(spec, **columns):
    count = len(next(iter(columns.values())))
    with warnings.catch_warnings(action="ignore"):
        return nnspec.compile(spec + BRIEFLY, data={**columns, "y": np.sin(np.arange(count))})


def trained(spec, **columns):
    with warnings.catch_warnings(action="ignore"):
        return compiled(spec, **columns).run(engine="numpy").model


def made(expression, **columns):
    program = compiled(f"let made = {expression}\ninputs made", **columns)
    return program.compiled.dataset.table["made"].numbers().tolist()


def answers(model, **columns):
    return model.predict(columns)["predicted_y"].tolist()


def stamps(zone, start="2023-01-03", count=40, step="221h"):
    return list(map(str, pd.date_range(start, periods=count, freq=step, tz=zone)))


@pytest.mark.parametrize("seed", range(5))
def test_local_times_give_the_same_calendar_with_and_without_offsets(seed):
    chance, zone = random.Random(seed), ZoneInfo(ZONES[seed])
    bare = [datetime(2021, 1, 1) + timedelta(minutes=chance.randrange(10**6)) for _ in range(300)]
    spec = """
        let parts = year(at) + month(at) + day(at) + weekday(at) + hour(at + 0.5)
        where at < "2022-10-01"
        inputs at, parts
        encode { at: calendar }
    """
    zoned = [moment.replace(tzinfo=zone) for moment in bare]
    plain, local = (trained(spec, at=list(map(str, cells))) for cells in (bare, zoned))
    assert plain.encoding.forms == local.encoding.forms
    assert answers(plain, at=bare) == answers(local, at=zoned) == answers(local, at=bare)
    with pytest.warns(UserWarning, match="training had none"):
        assert answers(plain, at=zoned) == answers(plain, at=bare)


TRIPS = {
    "start": ["2023-03-25 12:00+01:00", "2023-10-29 02:30+02:00", "2023-06-01 09:10+02:00"],
    "end": ["2023-03-26 12:00+02:00", "2023-10-29 02:00+01:00", "2023-06-01 03:10-04:00"],
}


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("24 * (end - start)", [23, 0.5, 0]),
        ("24 * (0 - start + end)", [23, 0.5, 0]),
        ("24 * (end - (start + 1))", [-1, -23.5, -24]),
        ("24 * (if(hour(start) > 5, end, start) - start)", [23, 0, 0]),
        ("hour(end - start + start)", [11, 3, 9]),
        ("end > start", [1, 1, 0]),
        ("end == start", [0, 0, 1]),
        ('start >= "2023-06-01 09:00"', [0, 1, 1]),
        ('end == "2023-06-01T07:10Z"', [0, 0, 1]),
        ("24 * (start - date(year(start), month(start), day(start)))", [12, 2.5, 55 / 6]),
    ],
)
def test_distances_follow_the_instant(expression, values):
    assert made(expression, **TRIPS) == pytest.approx(values, abs=1e-6)


def test_a_change_follows_the_instant():
    days = stamps("Europe/Oslo", "2023-03-25", 4, "D")
    assert made("24 * change(at + 1)", at=days) == pytest.approx([24, 23, 24])


def test_a_made_date_keeps_its_offset():
    spec = "let due = start + 1\nlet late = 24 * (end - due)\ninputs late"
    late = compiled(spec, **TRIPS).compiled.dataset.table["late"].numbers()
    assert late == pytest.approx([-1, -23.5, -24])


@pytest.mark.parametrize(
    ("training", "given", "clock"),
    [
        (stamps("Europe/Oslo"), "2024-07-01 09:00-04:00", "2024-07-01 09:00"),
        (stamps("Europe/Oslo"), "2024-01-01 09:00Z", None),
        (stamps("Europe/London"), "2024-01-01 09:00Z", "2024-01-01 09:00"),
        (stamps("Europe/London"), "2024-07-01 09:00Z", None),
        (stamps("Europe/London", count=6), "2024-07-01 00:00+01:00", "2024-07-01 00:00"),
        (stamps("UTC", count=6), "2024-01-01 09:00+01:00", "2024-01-01 08:00"),
        (stamps("UTC"), "2024-07-01 00:00+01:00", "2024-06-30 23:00"),
        (stamps("Europe/Oslo") + stamps("Asia/Tokyo"), "2024-07-01 09:00Z", "2024-07-01 09:00"),
    ],
)
def test_another_offset_is_read_on_the_models_clock_or_refused(training, given, clock, tmp_path):
    trained("let h = hour(at)\ninputs h", at=training).save(tmp_path / "model")
    model = nnspec.load(tmp_path / "model")
    model.export(tmp_path / "net.py")
    exported = runpy.run_path(tmp_path / "net.py")["predict"]
    for cell in (given, pd.Timestamp(given)):
        if clock:
            [right] = answers(model, at=[clock])
            assert answers(model, at=[cell]) == [right]
            assert exported({"at": cell})["predicted_y"] == pytest.approx(right, rel=1e-5)
            continue
        with pytest.raises(SpecError, match="is in UTC, and training had local times"):
            answers(model, at=[cell])
        with pytest.raises(ValueError, match="is in UTC"):
            exported({"at": cell})


def test_bare_times_give_no_distance_between_two_places():
    spec, bare = "let hours = 24 * (end - start)\ninputs hours", ["2024-01-01 09:00"]
    start = stamps("Europe/Oslo")
    at_home = trained(spec, start=start, end=stamps("Europe/Oslo", step="222h"))
    assert answers(at_home, start=bare, end=bare) == answers(at_home, start=start[0], end=start[0])
    abroad = trained(spec, start=start, end=stamps("America/Denver", step="222h"))
    with pytest.warns(UserWarning) as caught:
        answers(abroad, start=bare, end=bare)
    assert "cannot be computed" in str(caught[0].message)


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ([*stamps("Europe/Oslo"), "2024-01-01"], "1 date without the others' offset"),
        ([*stamps("Europe/Oslo"), "2024-01-01 09:00Z"], "1 date in UTC, among local times"),
        ([f"23 May {year}" for year in range(50, 90)], "read as 1950 to 1989"),
    ],
)
def test_what_was_inferred_is_shown(cells, note):
    found = compiled("let h = year(at)\ninputs h", at=cells).diagnostics
    assert [note in each.message for each in found if each.severity == "note"] == [True]


def test_the_option_zone_is_kept_for_frames_and_exports(write, run_text, tmp_path):
    rows = [f"{at},{n % 7}.5" for n, at in enumerate(stamps("Europe/Oslo"))]
    write("a.csv", "\n".join(["at,y", *rows]))
    model = run_text('data csv("a.csv", zone = utc)\nlet h = hour(at)\ninputs h' + BRIEFLY).model
    local = pd.Series([pd.Timestamp("2024-07-01 09:00", tz="Europe/Oslo")])
    assert answers(model, at=local) == answers(model, at=["2024-07-01 07:00"])


@pytest.fixture(scope="module")
def trips():
    spec = """
        let due = start + 0.5
        let late = 24 * (end - due)
        let h = hour(end)
        let over = end > lag(due, 1) + 0.5
        inputs late, h, over, change(start)
    """
    columns = {
        "start": stamps("Europe/Oslo", "2023-03-20", 14, "D"),
        "end": stamps("Asia/Kathmandu", "2023-03-20", 14, "25h"),
    }
    return trained(spec, **columns), columns


@pytest.mark.parametrize(
    "consumer",
    [
        "python",
        "javascript",
        "onnx",
        "single",
        "equations",
        pytest.param("c", marks=needs_gcc),
        "workbook",
    ],
)
def test_exports_take_offsets(trips, consumer, tmp_path):
    model, columns = trips
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    if consumer not in ("python", "javascript"):
        assert {x.name for x in program_of(model).columns} > {"offset(start)", "offset(end)"}
        rows = [
            {name: text[:-6] for name, text in row.items()}
            | {f"offset({x})": str(pd.Timestamp(row[x]).utcoffset().seconds / 3600) for x in row}
            for row in rows
        ]
    with warnings.catch_warnings(action="ignore"):
        right = answers(model, **columns)[1:]
        if consumer == "workbook":
            if not shutil.which("soffice"):
                pytest.skip("needs LibreOffice")
            consumers.fill_workbook(model, rows, tmp_path / "net.xlsx")
            consumers.recalculate([tmp_path / "net.xlsx"], tmp_path / "done")
            found = consumers.read_workbook(model, tmp_path / "done/net.xlsx")
        elif consumer == "single":
            found = consumers.onnx(model, rows, tmp_path, "single")
        else:
            found = getattr(consumers, consumer)(model, rows, tmp_path)
    assert [float(x) for (x,) in found] == pytest.approx(right, abs=1e-4)


def test_exports_of_bare_dates_take_no_offsets():
    days = [f"2024-01-{day:02}" for day in range(1, 29)]
    model = trained("let d = (b + 1) - a\ninputs d, change(a)", a=days, b=days[::-1])
    assert {column.name for column in program_of(model).columns} == {"a", "b"}


def test_python_exports_read_periods(tmp_path):
    quarters = pd.period_range("2001Q1", periods=30, freq="Q")
    model = trained("inputs at", at=quarters)
    model.export(tmp_path / "net.py")
    exported = runpy.run_path(tmp_path / "net.py")["predict"]
    for cell in ("2003Q2", "2003-Q2", "2003M04", "2003-04", "2003-W14", quarters[9]):
        assert [exported({"at": cell})["predicted_y"]] == pytest.approx(answers(model, at=[cell]))


@pytest.mark.parametrize("spec", ["inputs at", "let y0 = year(at)\ninputs y0"])
def test_training_from_a_model_keeps_its_century(spec):
    born = [f"23 May {year}" for year in range(25, 99, 2)]
    model = trained(spec, at=born)
    rows = {"at": born[:5], "y": [0.5, 1, 2, 1, 0]}
    table = nnspec.compile(spec + BRIEFLY, data=rows, from_model=model).compiled.dataset.table
    assert table["at"].style.spell(table["at"].numbers()[0]) == "1925-05-23"


def test_slopes_and_effects_go_through_distances():
    rows = {"start": stamps("Europe/Oslo"), "end": stamps("Europe/Oslo", step="222h")}
    model = trained("let days = end - start\ninputs days, end", **rows)
    later = rows | {"start": stamps("Europe/Oslo", "2023-01-03 00:00:10")}
    rise = (np.array(answers(model, **later)) - answers(model, **rows)) * 8640
    slopes, effects = model.slopes(rows), model.explain(rows)
    [title] = (name for name in slopes.dtype.names if name.endswith("start"))
    assert slopes[title] == pytest.approx(rise, abs=0.01)
    assert list(map(sum, effects.tolist())) == pytest.approx(answers(model, **rows), abs=1e-4)


def test_a_forecast_distance_gives_its_date():
    start = pd.date_range("2023-03-01", periods=60, tz="Europe/Oslo")
    end = list(map(str, start + pd.to_timedelta(np.arange(60) % 7 + 1, unit="h")))
    spec = "let took = end - start\ntime start\ninputs lag(took, 1), lag(end, 1)\nforecast 3"
    spec += BRIEFLY.replace("predict y", "predict took")
    with warnings.catch_warnings(action="ignore"):
        model = nnspec.compile(spec, data={"start": start, "end": end}).run(engine="numpy").model
        found = model.predict({"start": start, "end": [*end[:-3], "", "", ""]})
    assert np.isfinite(found["predicted_took"][-3:]).all()
