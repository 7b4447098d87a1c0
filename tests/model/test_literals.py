"""Python's own values get the answers, warnings and errors that a table of them gets."""

import warnings
from datetime import UTC, date, datetime
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnspec
from nnspec.engines.runner import AdaptiveRunner
from nnspec.model import model as model_module
from nnspec.table import table_from
from tests.model.cases import new_rows, rows_of, trained

UNTRAINED = "\nnetwork { hidden 3 tanh; init normal(1) }\nstop when epoch >= 0"
FORMS = {
    "dicts": lambda rows: rows,
    "lists": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    "pandas": pd.DataFrame,
    "nullable": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "arrow": lambda rows: pd.DataFrame(rows).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda rows: pl.DataFrame(rows, strict=False),
}


def typed(text):
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text or None


def outcome(model, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            added = model.predict(data)
        except nnspec.SpecError as fault:
            return str(fault)
    names = added.columns if hasattr(added, "columns") else added.dtype.names
    cells = {name: [str(x) for x in np.asarray(added[name])] for name in names}
    return cells, [str(warning.message) for warning in caught]


def assert_as_table(model, data, monkeypatch):
    """Returns whether the rows were answered with no table. None is ever answered twice."""
    tables, answered, begin_job = [], [], AdaptiveRunner.begin_job
    with monkeypatch.context() as patch:
        patch.setattr(
            model_module, "table_from", lambda *a, **k: tables.append(1) or table_from(*a, **k)
        )
        patch.setattr(AdaptiveRunner, "begin_job", lambda *a: answered.append(1) or begin_job(*a))
        direct = outcome(model, data)
        is_direct = not tables
        assert len(answered) <= 1
        patch.setitem(vars(model), "_literal_reader", None)
        assert direct == outcome(model, data)
    return is_direct


@pytest.mark.parametrize("name", ["made", "encoders", "vote", "decoders", "winner", "decisions"])
def test_every_form_of_rows_is_answered_as_its_table_is(name, monkeypatch):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    model, direct = trained(name), 0
    rows = [{k: typed(v) for k, v in row.items()} for row in rows_of(6, 0) + new_rows()[5:9]]
    for start in range(len(rows)):
        direct += assert_as_table(model, rows[start], monkeypatch)
        for form in FORMS.values():
            direct += assert_as_table(model, form(rows[start : start + 2]), monkeypatch)
    assert direct >= 12


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("dated") / "rows.csv"
    pd.DataFrame(
        {
            "x": np.where(np.arange(80) % 5, random.uniform(-1, 2, 80), -99),
            "z": random.normal(size=80),
            "day": pd.date_range("2021-01-01", periods=80, freq="9D").strftime("%d/%m/%Y"),
            "town": random.choice(["Oslo", "Bern", "1", ""], 80),
            "open": random.choice(["yes", "no"], 80),
            "y": random.normal(size=80),
        }
    ).to_csv(path, index=False)
    spec = f"""data csv("{path.name}", missing = ["-99"]); predict y
        let m = month(day); let root = sqrt(x + 1) * (open == "yes") + tanh(z)
        inputs x, day, town, m, root; encode {{ m: onehot }}"""
    return nnspec.compile(spec + UNTRAINED, data_dir=path.parent).run(engine="numpy").model


@pytest.mark.parametrize(
    ("change", "is_direct"),
    [
        ({}, True),
        *(({"x": x}, True) for x in (None, np.nan, -99, 1, np.float64(0.5))),
        *(({"day": x}, True) for x in ("2021-04-03", " 3 Apr 2021", date(2021, 4, 3))),
        ({"day": pd.Timestamp("2021-04-03 10:30")}, True),
        *(({"town": x}, True) for x in (" oslo", 1, 1.0, None, np.nan, "?", "-99")),
        ({"open": "YES"}, True),
        ({"Predicted_y": 3}, True),
        *(({"x": x}, False) for x in ("0,5", True, np.float32(0.1), 10**400, np.inf, -1.01, 90)),
        ({"z": np.inf}, False),
        *(({"day": x}, False) for x in ("04/13/2021", "03/04/21", "2021Q2", 18720, "soon", None)),
        *(
            ({"day": x}, False)
            for x in ("2021-04-03T10:00+02:00", datetime(2021, 4, 3, tzinfo=UTC))
        ),
        ({"town": "Rome"}, False),
        ({"open": "maybe"}, False),
    ],
    ids=lambda x: str(x)[:40],
)
def test_only_a_cell_that_needs_no_context_and_no_report_skips_the_table(
    dated, change, is_direct, monkeypatch
):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    row = {"x": 0.5, "z": 0.1, "day": "03/04/2021", "town": "Bern", "open": "yes"}
    assert assert_as_table(dated, [row, row | change], monkeypatch) == is_direct
    assert assert_as_table(dated, row | change, monkeypatch) == is_direct


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [9, 600])
def test_several_unusual_rows_among_others_are_reported_at_their_own_lines(
    dated, form, count, monkeypatch
):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    rows = [{"x": 0.5, "z": 0.1, "day": "2021-04-03", "town": "Bern", "open": "yes"}] * count
    for at, change in {2: {"x": 90.0}, 4: {"town": "Rome"}, 6: {"x": -1.01}}.items():
        rows[at] = rows[at] | change
    assert_as_table(dated, FORMS[form](rows), monkeypatch)
    with pytest.warns(nnspec.SpecWarning) as caught:
        dated.predict(FORMS[form](rows))
    faults = {x.message.diagnostic.code: x.message.diagnostic for x in caught}
    assert faults.keys() == {"far-value", "unseen-category", "not-computable"}
    assert faults["not-computable"].span.line == 7


@pytest.mark.parametrize(
    "day",
    ["3 Apr 2021", "04/13/2021", "03/04/21", "2021Q2", "2021-04-03T10:00+02:00", 18720, None, "?"],
)
def test_a_long_list_of_dates_is_read_as_its_table_is(dated, day, monkeypatch):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    row = {"x": 0.5, "z": 0.1, "town": "Bern", "open": "yes"}
    rows = [row | {"day": f"{1 + at % 28:02}/{1 + at % 11:02}/2021"} for at in range(600)]
    assert assert_as_table(dated, rows, monkeypatch)
    assert_as_table(dated, [*rows, row | {"day": day}], monkeypatch)


@pytest.mark.parametrize(("target", "is_reported"), [(None, True), (1.0, False)])
def test_a_usual_gap_is_reported_only_in_a_row_to_forecast(target, is_reported, monkeypatch):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    steps = np.arange(60)
    data = {"t": steps, "x": np.where(steps % 4, np.cos(steps), np.nan), "y": np.sin(steps)}
    model = nnspec.compile("time t; predict y; inputs x" + UNTRAINED, data=data).run().model
    rows = [{"t": 60, "x": 0.5, "y": None}, {"t": 61, "x": None, "y": target}]
    assert_as_table(model, rows, monkeypatch)
    assert ("to forecast" in str(outcome(model, rows)[1])) == is_reported


@pytest.mark.parametrize(
    "data",
    [
        [],
        {},
        {"a": [], "b": []},
        {"a": [1, 2], "b": [1]},
        {"a": 1, "b": [1]},
        [{"a": 1}],
        np.ones((0, 2)),
        np.ones((2, 3)),
    ],
)
def test_what_is_no_table_is_still_an_error(data):
    with pytest.raises(nnspec.SpecError):
        trained("perceptron").predict(data)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [1, 600])
def test_a_frame_of_floats_needs_no_table_in_any_order(run_text, dtype, count, monkeypatch):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=["a", "b", "y"])
    model = run_text("predict y" + UNTRAINED, data=rows, engine="numpy").model
    frame = rows[:count].astype(dtype).assign(predicted_y=lambda x: x.y) / 2
    assert assert_as_table(model, frame[["b", "predicted_y", "a"]], monkeypatch)
    for other in (frame[["b", "y"]], frame[:0], frame * 1000, frame * np.inf):
        assert not assert_as_table(model, other, monkeypatch)


@pytest.mark.parametrize("units", [{"x": None, "y": "kg"}, {"x": "cm", "y": "kg"}])
def test_a_line_of_units_is_skipped_as_a_table_skips_it(run_text, write, units, monkeypatch):
    lines = "".join(f"{x},{x % 7 / 2}\n" for x in range(30))
    write("rows.csv", f"x,y\n{units['x'] or ''},kg\n{lines}")
    model = run_text('data csv("rows.csv", subheaders = 1); predict y' + UNTRAINED).model
    rows = [units, {"x": 900, "y": 1}]
    assert_as_table(model, rows, monkeypatch)
    assert len(outcome(model, rows)[0]["predicted_y"]) == 1


def test_a_code_for_a_gap_stays_in_the_callers_array(run_text, write):
    write("rows.csv", "x,y\n1,2\n-9,1\n3,5\n2,2\n")
    model = run_text(
        'data csv("rows.csv", missing = ["-9"]); predict y as number' + UNTRAINED
    ).model
    rows = np.array([[0.0], [-9], [np.nan]])[1:]
    first, second = model.predict(rows)["predicted_y"]
    assert (first, rows[0, 0]) == (second, -9)


@pytest.mark.parametrize("zone", ["UTC", "Europe/London", "Asia/Tokyo", None])
def test_a_stamp_with_an_offset_is_read_on_the_clock_of_training(run_text, zone, monkeypatch):
    monkeypatch.setattr("nnspec.engines.runner.SERVING_CALLS", np.inf)
    stamps = pd.date_range("2021-01-01", periods=60, freq="149h", tz=zone)
    data = {"at": stamps.astype(str).tolist(), "y": np.sin(np.arange(60))}
    spec = 'predict y; let w = at - "2021-02-01T00:00+01:00"; let h = hour(at); inputs at, w, h'
    model = run_text(spec + UNTRAINED, data=data, engine="numpy").model
    assert assert_as_table(model, {"at": data["at"][30]}, monkeypatch)
    for month, ending in product(("02", "07"), ("", "Z", "+01:00", "+09:00", " CST")):
        assert_as_table(model, {"at": f"2021-{month}-10 10:00{ending}"}, monkeypatch)
        assert_as_table(model, {"at": [f"2021-{month}-10 10:00{ending}"] * 600}, monkeypatch)


@pytest.mark.parametrize("count", [1, 3, 600])
def test_a_cell_means_the_same_in_any_type_of_column(count):
    x = np.tile([0.1, 0.2, 0.3, 0.4], 10)
    data = {"x": x, "flag": np.arange(40) % 3 // 2, "y": np.sin(np.arange(40))}
    spec = "let high = x > 0.2\npredict y\ninputs high, flag" + UNTRAINED
    model = nnspec.compile(spec, data=data).run().model
    plain = pd.DataFrame({"x": [0.2] * count, "flag": 1})
    narrow = plain.astype({"x": "float32"})
    others = [
        narrow.astype({"x": "category"}),
        plain.assign(day=pd.Series([date(2020, 1, 1)] * count, dtype="date32[pyarrow]")),
        [{"x": 0.2, "flag": [True, 1, 1.0][row % 3]} for row in range(count)],
    ]
    for other in others:
        answers = np.asarray(model.predict(other)["predicted_y"])
        assert answers == pytest.approx(model.predict(plain).predicted_y.to_numpy(), rel=1e-5)


def test_a_label_with_the_digits_of_a_double_matches_its_number_in_single_precision():
    narrow = pd.Series(np.tile([0.1, 0.2, 0.3], 10), dtype="float32")
    wide = pd.DataFrame({"x": narrow.astype(float).astype("category"), "y": np.sin(np.arange(30))})
    model = nnspec.compile("predict y" + UNTRAINED, data=wide).run().model
    answers = model.predict(pd.DataFrame({"x": narrow.astype("category")})).predicted_y
    assert answers.tolist() == model.predict(wide).predicted_y.tolist() and answers.nunique() == 3
