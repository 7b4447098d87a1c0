"""Labels in another case, long identifiers, grouped thousands and rounding, through a model."""

import runpy
import shutil
import warnings
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from tests.model import consumers
from tests.model.test_export import needs_gcc
from tests.model.test_zones import BRIEFLY, answers, compiled, made, trained

CITIES = ["Oslo", "Ålesund", "New York"] * 8
FIRST = 900_000_000_000_000_001


def saved(model, folder):
    model.save(folder / "model")
    return nnspec.load(folder / "model")


@pytest.mark.parametrize("spec", ["inputs city", 'let c = city == "Oslo"\ninputs c'])
def test_a_label_matches_in_any_case_and_others_are_counted(spec, tmp_path):
    model = saved(trained(spec, city=CITIES), tmp_path)
    right = answers(model, city=CITIES[:3])
    with warnings.catch_warnings(action="error"):
        assert answers(model, city=["OSLO", "ålesund", "new york"]) == right
        assert answers(model, city="oSLO") == right[:1]
    with pytest.warns(UserWarning, match="`city` has 2 values that training never saw"):
        answers(model, city=["Olso", "oslo", "Olso", "New York"])


@pytest.mark.parametrize("spec", ["inputs city", 'let c = city == "Oslo"\ninputs c'])
def test_case_counts_where_training_tells_cases_apart(spec, tmp_path):
    model = trained(spec, city=["Oslo", "oslo", "Bergen"] * 8)
    model.export(tmp_path / "net.py")
    exported, cells = runpy.run_path(tmp_path / "net.py")["predict"], ["Oslo", "oslo", "OSLO"]
    with pytest.warns(UserWarning, match="1 value that training never saw, such as `OSLO`"):
        found = answers(model, city=cells)
    assert found[0] not in found[1:]
    assert [exported({"city": x})["predicted_y"] for x in cells] == pytest.approx(found, rel=1e-5)


def test_where_matches_any_case_in_new_rows_and_counts_only_new_labels():
    model = trained('where city == "Oslo"\ninputs x', city=CITIES, x=np.arange(24) % 5)
    rows = {"city": ["oslo", "OSLO", "Ålesund", "Olso"], "x": [1, 2, 3, 4], "y": [0.0, 1, 0, 1]}
    with pytest.warns(UserWarning) as caught:
        assert model.evaluate(rows)["rows"] == 2
    assert any("1 value that training never saw" in str(x.message) for x in caught)


def test_a_target_matches_in_any_case(run_text):
    rows = {"x": [1, 2, 3, 4], "y": ["no", "no", "yes", "yes"]}
    model = run_text(BRIEFLY, data=rows).model
    scores = model.evaluate(rows | {"y": ["No", "NO", "Yes", "yes"]})
    assert scores["log_loss"] == model.evaluate(rows)["log_loss"]


def test_an_earlier_model_still_tells_cases_apart():
    model = nnspec.load(Path(__file__).parent / "version3/dates.safetensors")
    with pytest.warns(UserWarning, match="never saw, such as `2005q1`"):
        model.predict({"stamp": "2021-04-01", "born": "13/06/85", "quarter": "2005q1"})


@pytest.mark.parametrize(
    "consumer", ["python", "javascript", "onnx", pytest.param("c", marks=needs_gcc), "workbook"]
)
def test_exports_match_labels_in_any_case(consumer, tmp_path):
    spec = 'let c = home == "Ålesund" or home == "Oslo"\ninputs c, city'
    model = trained(spec, city=CITIES, home=sorted(CITIES))
    cells = ["oslo", "OSLO", "ålesund", "ÅLESUND", "new york", "New york", "Bergen"]
    cells += ["oSlO"] * (consumer != "onnx")
    rows = [{"city": x, "home": y} for x, y in zip(cells, cells[::-1], strict=True)]
    if consumer == "workbook":
        if not shutil.which("soffice"):
            pytest.skip("needs LibreOffice")
        consumers.fill_workbook(model, rows, tmp_path / "net.xlsx")
        consumers.recalculate([tmp_path / "net.xlsx"], tmp_path / "done")
        found = consumers.read_workbook(model, tmp_path / "done/net.xlsx")
    else:
        found = getattr(consumers, consumer)(model, rows, tmp_path)
    with pytest.warns(UserWarning, match="Bergen"):
        right = answers(model, city=cells, home=cells[::-1])
    assert [float(x) for (x,) in found] == pytest.approx(right, abs=1e-5)


@pytest.fixture(params=["csv", "parquet", "pandas", "polars", "gaps"])
def meters(request, tmp_path):
    """Compiles a spec for many meters whose numbers differ by one, and gives their frame."""
    count = 1200 if request.param == "csv" else 6  # a file of many takes the quick reader
    frame = pd.DataFrame(
        {
            "meter": np.tile(FIRST + np.arange(count), 4),
            "day": np.repeat([f"2024-01-0{day}" for day in range(1, 5)], count),
            "y": np.sin(np.arange(4 * count)),
        }
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    frames = {"pandas": frame, "polars": pl.from_pandas(frame), "gaps": frame.convert_dtypes()}
    data = frames.get(request.param)
    line = f'data "a.{request.param}"\n' if data is None else ""

    def compile_spec(spec):
        with warnings.catch_warnings(action="ignore"):
            return nnspec.compile(line + spec + BRIEFLY, data=data, data_dir=tmp_path)

    return compile_spec, frame


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_long_identifiers_name_different_things(meters):
    compile_spec, frame = meters
    count = len(frame) // 4
    table = compile_spec(f"where meter != {FIRST + 1}\ninputs day").compiled.dataset.table
    assert len(table) == len(frame) - 4
    spec = "inputs day\nsplit { by grouped(meter); test 34%; validation none }"
    scores = (model := compile_spec(spec).run(engine="numpy").model).evaluate(frame[:3], "meter")
    assert list(scores["groups"]) == [str(FIRST + n) for n in range(3)]
    program = compile_spec("time day per meter\ninputs lag(y, 1), meter\nsplit { test none }")
    assert program.compiled.dataset.table["lag(y, 1)"].numbers().tolist() == [*frame.y[:-count]]
    model = program.run(engine="numpy").model
    pair = frame[frame.meter < FIRST + 2]
    apart = model.predict(pair[pair.meter == FIRST]).predicted_y
    assert model.predict(pair).predicted_y[::2].tolist() == pytest.approx([*apart], nan_ok=True)


def test_long_identifiers_that_never_recur_are_compared_and_counted_exactly(tmp_path):
    ids = FIRST + np.arange(60)
    others = np.where(np.arange(60) % 3, ids + 1, ids)
    assert sum(made(f"a == {FIRST + 5}", a=ids)) == 1
    assert sum(made(f"a == {FIRST + 5}", a=[f"{x}.0" for x in ids])) == 1
    assert sum(made("a == b", a=ids, b=list(map(str, others)))) == 20
    dataset = compiled("inputs a", a=ids).compiled.dataset
    assert len(set(nnspec.dataset.repeats.first_occurrences(dataset.table.select(["a"])))) == 60
    model = trained("let same = a == b\ninputs same", a=ids, b=others)
    assert len(set(answers(model, a=[FIRST, FIRST], b=[FIRST, FIRST + 1]))) == 2
    with pytest.raises(SpecError, match="its numbers are too long"):
        model.export(tmp_path / "net.c")


def test_decimal_points_elsewhere_settle_grouped_thousands(write, run_text):
    rows = "".join(f'"{n},545",{n / 8},{n * n}.25\n' for n in range(1, 9))
    write("a.csv", "a,b,y\n" + rows)
    result = run_text('data "a.csv"' + BRIEFLY)
    assert result.table["a"].numbers()[-1] == 8545
    assert answers(result.model, a="2,500", b=1) == answers(result.model, a=2500, b=1)
    plain = trained("inputs a, b", a=[1000, 2000, 3000], b=[0.5, 1, 2])
    found = plain.predict(write("new.csv", 'a,b\n"2,500",0.75\n'))["predicted_y"]
    assert found.tolist() == answers(plain, a=2500, b=0.75)


@pytest.mark.parametrize("other", ["1.250", "7", "14.03.2024", "1,5"])
def test_thousands_stay_in_doubt_without_a_decimal_point(write, compile_text, other):
    write("a.csv", f"a;b;y\n8,545;{other};1\n2,100;{other};2\n")
    with pytest.raises(SpecError, match=r"could be 8545 or 8\.545"):
        compile_text('data "a.csv"\ninputs a' + BRIEFLY)


def test_the_numbers_of_a_workbook_show_no_decimal_mark(compile_text, tmp_path):
    pd.DataFrame({"a": ["8,545", "2,100"], "y": [0.5, 1.25]}).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(SpecError, match=r"could be 8545 or 8\.545"):
        compile_text('data "a.xlsx"\ninputs a' + BRIEFLY)


@pytest.mark.parametrize("places", [0, 2, 3])
def test_round_goes_by_the_number_as_it_is_written(places):
    halves = [(Decimal(n) + Decimal("0.5")).scaleb(-places) for n in range(-300, 300)]
    numbers = [half + step * Decimal("1e-12") for half in halves for step in (-1, 0, 1)]
    right = [float(x.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP)) for x in numbers]
    assert made(f"round(x, {places})", x=list(map(float, numbers))) == right


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "spec",
    [
        "predict y; inputs meter",
        "let part = meter / 1e18; predict y; inputs part",
        f"let is_first = meter == {FIRST}; predict y; inputs is_first, meter",
        "predict meter as number; inputs y",
    ],
)
@pytest.mark.parametrize("source", ["frame", "categorical", "files"])
def test_a_starting_models_numbers_stay_numbers_when_they_recur(spec, source, tmp_path):
    steps = np.arange(60)
    first = pd.DataFrame({"meter": FIRST + 10**15 * steps, "y": np.sin(steps)})
    later = first.assign(meter=FIRST + 10**15 * (steps % 3) + steps % 2, y=np.cos(steps))
    training = "; network { output linear }; stop when epoch >= 2"
    model = nnspec.compile(spec + training, data=first).run(engine="numpy").model
    later[:40].to_csv(tmp_path / "a.csv", index=False)
    later[40:].to_csv(tmp_path / "b.csv", index=False)
    data = {"frame": later, "categorical": later.astype({"meter": "category"})}.get(source)
    files = 'data "a.csv"; split { test "b.csv" }; ' if data is None else ""
    text = f"{files}{spec}; stop when epoch >= 0"
    program = nnspec.compile(text, data=data, data_dir=tmp_path, from_model=model)
    assert program.run(engine="numpy").model.predict(later).equals(model.predict(later))
