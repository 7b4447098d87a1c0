"""`let`, `where`, `log` and `calendar`, against pandas and NumPy."""

import datetime

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.table import dates

LINE = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 20\n"
UNTRAINED = "network { output linear }; stop when epoch >= 0\n"


@pytest.fixture(scope="module")
def houses():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": random.uniform(1, 9, 60),
            "b": random.uniform(-4, 4, 60),
            "unit price": random.uniform(1, 2, 60),
            "city": random.choice(["Oslo", "Bern", "Test"], 60),
            "new": random.choice(["true", "false"], 60),
            "sold": pd.Timestamp("1999-12-25") + pd.to_timedelta(np.arange(60) * 911, "h"),
        }
    )
    return frame.assign(y=3 * frame.a / frame["unit price"] + 1)


def made(frame, expression):
    text = f"let z = {expression}\npredict y as number; inputs z\n{UNTRAINED}"
    program = nnspec.compile(text, data=frame)
    again = nnspec.compile(program.compiled.to_spec(), data=frame)
    assert again.plan.data == program.plan.data
    return program.compiled.dataset.table["z"].numbers()


def days(moments):
    return (moments - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)


EXPRESSIONS = {
    "a + b * 2 - a / 4 - 1": lambda f: f.a + f.b * 2 - f.a / 4 - 1,
    "a - (b - 1) / (a * 2)": lambda f: f.a - (f.b - 1) / (f.a * 2),
    "-b ^ 2 + -2 ^ 2 * a ^ -b": lambda f: -(f.b**2) + -(2**2) * f.a**-f.b,
    'A*"unit price"/2': lambda f: f.a * f["unit price"] / 2,
    "log(a) + log10(a) + log2(a) + log1p(a)": lambda f: (
        np.log(f.a * (1 + f.a)) + np.log10(f.a) + np.log2(f.a)
    ),
    "sqrt(abs(b)) * sign(b) + exp(b)": lambda f: np.sqrt(abs(f.b)) * np.sign(f.b) + np.exp(f.b),
    "sin(pi * b) + cos(b) + tan(b) * tanh(b)": lambda f: (
        np.sin(np.pi * f.b) + np.cos(f.b) + np.tan(f.b) * np.tanh(f.b)
    ),
    "floor(b) + 10 * ceil(a) + round(b, 1)": lambda f: f.b // 1 + 10 * np.ceil(f.a) + f.b.round(1),
    "mod(b, 3) + min(a, b, 2) * max(b, 0)": lambda f: (
        f.b % 3 + np.minimum(f.a, f.b).clip(upper=2) * f.b.clip(0)
    ),
    "mean(a..b) + sum(a, b, 1)": lambda f: 1.5 * (f.a + f.b) + 1,
    "if(b > 0, log(b), 10%)": lambda f: np.where(f.b > 0, np.log(abs(f.b)), 0.1),
    'not city == "Oslo" and b <= 0 or new': lambda f: (
        (f.city != "Oslo") & (f.b <= 0) | (f.new == "true")
    ),
    '("Bern" != city) * a + (new == false)': lambda f: (f.city != "Bern") * f.a + (f.new != "true"),
    'sold - "2001-02-03"': lambda f: days(f.sold) - days(pd.Timestamp("2001-02-03")),
    'sold + 1.5 >= "3 Feb 2001"': lambda f: days(f.sold) + 1.5 >= days(pd.Timestamp("2001-02-03")),
    "100 * weekday(sold) + hour(sold)": lambda f: (
        100 * (f.sold.dt.day_of_week + 1) + f.sold.dt.hour
    ),
    "date(year(sold), month(sold), day(sold))": lambda f: days(f.sold.dt.floor("D")),
    "mean(lags(a, 3)) / lag(a * 2, 2)": lambda f: (
        (f.a.shift().rolling(3).mean() / f.a.shift(2))[3:] / 2
    ),
    'change(log(a)) + (lag(city, 1) == "Oslo")': lambda f: (
        np.log(f.a).diff() + (f.city.shift() == "Oslo")
    )[1:],
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_gives_what_pandas_does_and_is_written_back(houses, expression):
    expected = np.asarray(EXPRESSIONS[expression](houses), float)
    assert made(houses, expression) == pytest.approx(expected, rel=1e-12)


def test_every_day_of_four_centuries_is_taken_apart_and_put_together():
    numbers = np.arange(-90_000, 60_000.0)
    stamps = pd.to_datetime(numbers, unit="D")
    parts = dates.to_civil(numbers + 0.99)
    assert np.array_equal(parts, [stamps.year, stamps.month, stamps.day])
    assert np.array_equal(dates.from_civil(*parts), numbers)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a + b", [np.nan, np.nan, 2, 0]),
        ("a > 0 or b > 0", [1, np.nan, 1, 0]),
        ("a > 0 and b > 0", [np.nan, 0, 1, 0]),
        ("if(missing(b), a, b)", [1, 0, 1, 0]),
        ('missing(c) + 2 * if(a > 0, c == "x", 0)', [2, 1, 0, 0]),
    ],
)
def test_a_gap_spreads_only_as_far_as_it_is_needed(expression, expected):
    cells = {"a": [1, 0, 1, 0], "b": [None, None, 1, 0], "c": ["x", None, "w", "x"], "y": range(4)}
    assert np.array_equal(made(pd.DataFrame(cells), expression), expected, equal_nan=True)


def test_a_saved_model_makes_its_columns_from_raw_rows(houses, tmp_path):
    text = 'predict y; inputs ratio; let ratio = half * 2; let half = a / "unit price" / 2\n'
    nnspec.compile(text + LINE, data=houses).run().model.save(tmp_path / "m.safetensors")
    model = nnspec.load(tmp_path / "m.safetensors")
    assert model.columns == ("a", "unit price")
    assert model.predict({"a": 4, "unit price": 2})["predicted_y"] == pytest.approx([7])
    assert list(model.explain(houses[:1]))[-1] == "effect_ratio"


@pytest.mark.parametrize(
    ("lines", "inputs"),
    [
        ("let r = a * b; let leak = y / a; let past = lag(y, 1); predict y", "a b r past"),
        ("let rate = y / a; let r = a * 2; predict rate", "b"),
        ("let rate = y / a; predict rate; inputs a, b", "a b"),
        ("let leak = y / a; let r = b * b; predict y; inputs numbers", "a b r"),
        ("let p = lags(a, 2) / lag(a, 3); predict y; inputs p, b", "p_1 p_2 b"),
    ],
)
def test_made_columns_are_inputs_unless_they_give_a_target_away(houses, lines, inputs):
    plan = nnspec.compile(f"{lines}\n{UNTRAINED}", data=houses[["a", "b", "y"]]).plan
    assert [each.columns[0] for each in plan.inputs] == inputs.split()


def test_where_picks_the_rows_to_train_and_score_on_but_every_row_is_answered(houses):
    spoilt = houses.assign(y=houses.y.where(houses.city != "Test", -1000))
    text = 'let r = a / "unit price"; where y > 0 and city != "Test"; predict y; inputs r\n'
    result, kept = nnspec.compile(text + LINE, data=spoilt).run(), (houses.city != "Test").sum()
    assert result.scores["train"]["rows"] == kept
    assert any(f"left out {60 - kept} rows by `where" in x.message for x in result.diagnostics)
    answers = result.model.predict(houses[["a", "unit price"]])["predicted_y"]
    assert answers.to_numpy() == pytest.approx(houses.y.to_numpy())
    with pytest.warns(UserWarning, match="left out"):
        scores = result.model.evaluate(spoilt)
    assert (scores["rows"], scores["rmse"]) == (kept, pytest.approx(0, abs=1e-6))


def test_the_rows_that_where_leaves_out_settle_nothing(compile_text, write):
    rows = [f"{x},{x % 2},ok" for x in range(1, 30)]
    write("t.csv", "\n".join(["x,y,state", *rows, "0,2,void", "broken,3,void"]))
    text = 'data "t.csv"; where state == "ok"; let z = log(x); inputs z; predict y'
    assert compile_text(f"{text}; train {{ optimiser adam }}").plan.targets[0].classes == ("0", "1")


def test_a_value_that_cannot_be_computed_is_reported_with_its_line(run_text, write):
    spec = f'data "t.csv"\nlet z = log(x)\npredict y as number; inputs z\n{LINE}'
    write("t.csv", "x,y\n1,0\n2,1\n0,5\n4,2\n")
    with pytest.raises(nnspec.SpecError) as caught:
        run_text(spec)
    [fault] = caught.value.diagnostics
    assert (fault.code, fault.span.line, fault.used_at.line) == ("not-computable", 4, 2)
    model = run_text(spec + "where x > 0").model
    with pytest.warns(UserWarning) as warned:
        answers = model.predict(write("new.csv", "x\n4\n-1\n"))["predicted_y"]
    assert "`log(x)` cannot be computed where `x` is -1" in str(warned[0].message)
    assert answers == pytest.approx([2, 1])  # the second by the median


def test_log_makes_a_power_law_a_line_and_answers_in_the_users_units(houses):
    frame = pd.DataFrame({"a": houses.a, "y": 50 * houses.a**2.5 - 1})
    text = f"predict y; encode {{ a: log; y: log(shift = 1) }}\n{LINE}"
    result = nnspec.compile(text, data=frame).run()
    assert result.model.predict({"a": 4})["predicted_y"] == pytest.approx([1599])
    assert result.baselines["trivial"]["train"]["rmse"] == pytest.approx(frame.y.std(ddof=0))
    with pytest.warns(UserWarning, match="`a` cannot be encoded where it is 0 or less"):
        assert result.model.predict({"a": 0})["predicted_y"] == pytest.approx([frame.y.min()])


@pytest.mark.parametrize(
    ("step", "rows", "cycles"),
    [
        ("h", 30, {}),
        ("h", 100, {"day": 4}),
        ("h", 400, {"day": 4, "hour": 24, "weekday": 7}),
        ("D", 100, {"weekday": 7}),
        ("D", 400, {"weekday": 7, "season": 4}),
        ("W", 30, {}),
        ("MS", 72, {"season": 12}),
        ("YS", 40, {}),
    ],
)
def test_a_calendar_has_the_cycles_that_the_rows_can_show(step, rows, cycles):
    frame = pd.DataFrame({"t": pd.date_range("1990-01-01", periods=rows, freq=step)})
    text = f"predict y; encode {{ t: calendar }}\n{UNTRAINED}"
    model = nnspec.compile(text, data=frame.assign(y=np.sin(np.arange(rows)))).run().model
    assert {form.label: form.size for form in model.encoding.forms} == {"": 1, **cycles}


def test_a_calendar_gives_each_hour_and_weekday_a_level_of_its_own():
    random, moments = np.random.default_rng(0), pd.date_range("2031-03-01", periods=700, freq="h")
    levels = random.normal(size=24)[moments.hour] + random.normal(size=7)[moments.day_of_week]
    frame = pd.DataFrame({"t": moments, "y": levels + np.arange(700) / 100})
    text = f"time t; predict y; encode {{ t: calendar }}; split {{ test 50 }}\n{LINE}"
    assert nnspec.compile(text, data=frame).run().scores["test"]["rmse"] < 1e-4


@pytest.mark.parametrize(("lines", "encoder"), [("", "calendar"), ("numbers: raw", "raw")])
def test_the_recipe_gives_dates_a_calendar(lines, encoder):
    moments = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(60)]
    frame = pd.DataFrame({"day": moments, "y": np.sin(np.arange(60))})
    plan = nnspec.compile(f"predict y; encode {{ {lines} }}", data=frame).plan
    assert [call.name for call in plan.inputs[0].encoders] == [encoder]


def test_training_goes_on_only_from_a_model_that_makes_its_columns_alike(houses):
    text = "let r = a / 2; predict y; inputs r\n" + LINE
    model = nnspec.compile(text, data=houses).run().model
    assert nnspec.compile(text, data=houses, from_model=model).run().model
    with pytest.raises(nnspec.SpecError, match="makes `r` as `a / 2`"):
        nnspec.compile(text.replace("/ 2", "/ 3"), data=houses, from_model=model)


@pytest.mark.parametrize(
    "lines",
    [
        "let z = " + "mean(lags(a, 1000) * " * 3 + "a" + ")" * 3,
        "let z = " + " + ".join(["a"] * 11_000),
        "let z0 = a + 1\n" + "".join(f"let z{n + 1} = z{n} + 1\n" for n in range(60)),
    ],
    ids=["lists in lists", "long", "deep"],
)
def test_an_expression_past_the_limits_is_refused(houses, lines):
    with pytest.raises(nnspec.SpecError, match=r"too-(large|deep)"):
        nnspec.compile(f"{lines}\npredict y\n{UNTRAINED}", data=houses)


def test_columns_may_have_the_names_of_keywords():
    names = ["where", "not", "per", "decide", "forecast"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=names)
    text = "let let = where + not; where not not > 0; time time; predict forecast; ignore per\n"
    table = nnspec.compile(
        text + UNTRAINED, data=frame.assign(time=range(30))
    ).compiled.dataset.table
    assert table["let"].numbers().tolist() == [*(frame["where"] + frame["not"])[frame["not"] <= 0]]


@pytest.mark.parametrize(("condition", "kept"), [("flag", [2, 4]), ("size", [1, 3, 4])])
def test_where_takes_a_column_as_a_condition(condition, kept):
    cells = {"flag": [0, 1, None, 1], "y": [1, 2, 3, 4]}
    text = f"let size = y - 2; where {condition}; predict y as number\n{UNTRAINED}"
    model = nnspec.compile(text, data=cells).run().model
    with pytest.warns(UserWarning, match="left out"):
        assert [*map(int, model.evaluate(cells, by="y")["groups"])] == kept


def test_a_test_file_may_spell_a_compared_label_in_another_case(write, compile_text):
    write("a.csv", "city,y\n" + "".join(f"Oslo,{n}.5\nBern,-{n}.5\n" for n in range(9)))
    write("b.csv", "city,y\nOSLO,20\nbern,-20\n")
    text = (
        'data "a.csv"; let north = city == "Oslo"; predict y; inputs north; split { test "b.csv" }'
    )
    assert compile_text(text).compiled.dataset.table["north"].numbers()[-2:].tolist() == [1, 0]
