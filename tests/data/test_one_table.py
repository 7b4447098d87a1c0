"""One table gives one result, however it was saved."""

import runpy
import shutil
import warnings
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import nnspec
from nnspec.table.numerals import widened
from tests.model import consumers

BRIEFLY = "\nnetwork { hidden 3 tanh }; stop when epoch >= 2\n"
NUMBERS = np.arange(60)
PLOTS = pd.DataFrame(
    {
        "rain": np.sin(NUMBERS).round(2),
        "lime": NUMBERS * 7 % 5 / 10,
        "shaded": NUMBERS % 7 < 3,
        "soil": np.array(["clay", "loam", "sand"])[NUMBERS % 3],
        "crop": np.cos(NUMBERS * 1.7).round(3),
    }
)
FLAGS = PLOTS.astype({"shaded": int})


def run(text, data=None, **options):
    return nnspec.compile(text + BRIEFLY, data=data, **options).run(engine="numpy", jobs=1)


def answers(model, data):
    with warnings.catch_warnings(action="error"):
        return np.asarray(model.predict(data)["predicted_crop"])


def exported(model, folder):
    model.export(folder / "model.py")
    predict = runpy.run_path(str(folder / "model.py"))["predict"]
    return lambda row: predict(row)["predicted_crop"]


@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_a_narrow_number_is_widened_to_its_shortest_text(kind):
    random = np.random.default_rng(0)
    bits = np.frombuffer(random.bytes(2**17), kind)
    values = np.concatenate([bits, (random.integers(-9999, 9999, 5000) / 100).astype(kind)])
    with np.errstate(invalid="ignore"):
        values = values[abs(np.frexp(values)[0]) != 0.5]  # a power of two may stay exact
        np.testing.assert_array_equal(widened(values), values.astype(str).astype(float))


@pytest.mark.parametrize("where", ["lime > 0.1", "lime == 0.3", "change(lime) <= 0.2"])
def test_single_precision_picks_the_same_rows(where):
    text = f"where {where}; predict crop; inputs rain"
    double, single = (run(text, x).table for x in (PLOTS, PLOTS.astype({"lime": "f4"})))
    assert list(single.places.lines) == list(double.places.lines)


def test_single_precision_makes_the_same_columns_in_every_file_and_row(tmp_path):
    PLOTS[:40].to_csv(tmp_path / "a.csv", index=False)
    (single := PLOTS.astype({"lime": "f4"}))[40:].to_parquet(tmp_path / "b.parquet")
    text = 'data "a.csv"; split { test "b.parquet" }; let sweet = lime > 0.1; inputs sweet, rain'
    result = run(text + "; predict crop", data_dir=tmp_path)
    assert list(result.table["sweet"].numbers()) == list(PLOTS.lime > 0.1)
    model, row = result.model, {"lime": np.float32(0.1), "rain": 0.5}
    assert list(answers(model, single)) == list(answers(model, PLOTS))
    [expected] = answers(model, row | {"lime": 0.1})
    assert [*answers(model, row), exported(model, tmp_path)(row)] == pytest.approx([expected] * 2)
    styles = {name: replace(x, binary_singles=True) for name, x in model.source.styles.items()}
    old = replace(model, source=replace(model.source, styles=styles))
    assert answers(old, row) == answers(model, row | {"lime": 0.4}) != expected


def test_a_single_precision_code_is_found_and_can_be_named(tmp_path, refusal):
    frame = PLOTS.assign(rain=PLOTS.rain.mask(NUMBERS % 9 == 0, -99.9).astype("f4"))
    frame.to_parquet(tmp_path / "a.parquet")
    fault = refusal(run, 'data "a.parquet"; predict crop', data_dir=tmp_path)
    assert "is -99.9 in 7 rows" in fault.message
    result = run('data parquet("a.parquet", missing = [-99.9]); predict crop', data_dir=tmp_path)
    assert result.table["rain"].missing.sum() == 7


DAYS = pd.date_range("2020-01-01", periods=60)
INDEXES = {
    "named": pd.Index(PLOTS.crop.rank(method="first"), name="plot"),
    "range": pd.RangeIndex(100, 220, 2, name="plot"),
    "shuffled": pd.Index(NUMBERS * 7 % 60),
    "labels": pd.Index([f"p{number}" for number in NUMBERS]),
    "dates": DAYS,
    "levels": pd.MultiIndex.from_arrays([DAYS, NUMBERS * 7 % 60], names=[None, "plot"]),
    "repeated": pd.Index(PLOTS.lime, name="lime"),
}
PICKS = {"named": "plot > 9", "range": "plot > 117", "dates": 'index > "2020-01-09"'}
PICKS["levels"] = 'level_0 > "2020-01-09" and plot >= 0'


@pytest.mark.parametrize("name", INDEXES)
def test_a_saved_index_is_treated_as_a_frames(tmp_path, name):
    (frame := PLOTS.set_axis(INDEXES[name])).to_parquet(tmp_path / "a.parquet")
    text = "predict crop" + (f"; where {PICKS[name]}" if name in PICKS else "")
    results = [run(text, data) for data in (frame, pa.Table.from_pandas(frame))]
    results.append(run(f'data "a.parquet"; {text}', data_dir=tmp_path))
    for result in results:
        assert result.model.columns == ("rain", "lime", "shaded", "soil")
        assert result.scores["train"] == results[0].scores["train"]
        assert len(result.table) == (51 if name in PICKS else 60)


def test_a_saved_index_answers_to_its_stored_name(tmp_path):
    PLOTS.set_axis(DAYS).to_parquet(tmp_path / "a.parquet")
    text = 'data "a.parquet"; predict crop; '
    assert run(text + "ignore __index_level_0__", data_dir=tmp_path).model.columns[0] == "rain"
    stored = PLOTS.assign(__index_level_0__=DAYS)
    model = run("predict crop; inputs rain, __index_level_0__", stored).model
    assert list(answers(model, tmp_path / "a.parquet")) == list(answers(model, stored))


@pytest.mark.parametrize("lines", ["", "let dim = shaded * rain; inputs dim, lime"])
@pytest.mark.parametrize(("trained", "given"), [(PLOTS, FLAGS), (FLAGS, PLOTS)], ids=["1", "True"])
def test_true_and_false_are_one_and_zero(tmp_path, trained, given, lines):
    first = run(f"predict crop; split {{ test 20% }}; {lines}", trained)
    model, expected = first.model, answers(first.model, trained)
    given.to_csv(tmp_path / "new.csv", index=False)
    for data in (given, given.astype({"shaded": float}), tmp_path / "new.csv"):
        assert answers(model, data) == pytest.approx(expected)
    rows = given.to_dict("records")
    assert list(map(exported(model, tmp_path), rows)) == pytest.approx(expected, abs=1e-5)
    same, again = (
        run("predict crop; split { test 20% }", x, from_model=model) for x in (trained, given)
    )
    assert "new-category" not in [x.code for x in again.diagnostics]
    assert list(again.restarts[0].rows.test) == list(same.restarts[0].rows.test)


@pytest.mark.parametrize(("trained", "given"), [(PLOTS, FLAGS), (FLAGS, PLOTS)], ids=["1", "True"])
def test_truth_values_match_in_a_target_a_test_file_and_a_condition(tmp_path, trained, given):
    model = run("predict shaded", trained).model
    assert model.evaluate(given)["accuracy"] == model.evaluate(trained)["accuracy"]
    classes = run("predict shaded", given, from_model=model).plan.targets[0].classes
    assert classes == model.encoding.targets[0].classes
    trained[:40].to_csv(tmp_path / "a.csv", index=False)
    scores = []
    for frame in (trained, given):
        frame[40:].to_csv(tmp_path / "b.csv", index=False)
        text = 'data "a.csv"; split { test "b.csv" }; predict shaded'
        scores.append(run(text, data_dir=tmp_path).scores["test"])
    assert scores[0] == scores[1]
    assert len(run("where shaded == 1; predict crop; inputs rain", trained).table) == 27


def test_true_is_no_amount(refusal):
    model = run("predict crop; inputs rain, lime", PLOTS.assign(lime=NUMBERS % 5)).model
    assert refusal(model.predict, PLOTS.assign(lime=True)).code == "not-a-number"


@pytest.mark.parametrize("target", ["soil", "crop"])
def test_a_starting_model_matches_labels_as_predict_does(tmp_path, target):
    frame = PLOTS.assign(zone=np.array(["007", "012"])[NUMBERS % 4 // 3])
    model = run(f"predict {target}; encode {{ zone: onehot }}", frame[:20]).model
    respelt = frame.assign(soil=frame.soil.str.upper(), zone=frame.zone.astype(int))
    results = []
    for data in (frame, respelt):
        data[20:45].to_csv(tmp_path / "a.csv", index=False)
        data[45:].to_csv(tmp_path / "b.csv", index=False)
        text = f'data "a.csv"; split {{ test "b.csv" }}; predict {target}'
        results.append(run(text, from_model=model, data_dir=tmp_path))
    assert results[0].scores == results[1].scores
    assert "new-category" not in [x.code for x in results[1].diagnostics]


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_workbook_takes_real_truth_values(tmp_path):
    cells, paths, expected = [True, False, "True", "false", 1, 0], [], []
    (tmp_path / "done").mkdir()
    for number, frame in enumerate((PLOTS, FLAGS)):
        model = run("predict crop; inputs shaded", frame).model
        model.export(path := tmp_path / f"{number}.xlsx")
        book = openpyxl.load_workbook(path)
        for row, cell in enumerate(cells, 2):
            book.worksheets[0].cell(row, 1).value = cell
        book.save(path)
        paths.append(path)
        expected.append(list(answers(model, {"shaded": [True, False] * 3})))
    consumers.recalculate(paths, tmp_path / "done")
    for path, own in zip(paths, expected, strict=True):
        sheet = openpyxl.load_workbook(tmp_path / "done" / path.name, data_only=True).worksheets[0]
        assert [sheet.cell(row, 2).value for row in range(2, 8)] == pytest.approx(own, abs=1e-5)


def test_renamed_columns_follow_their_headings(tmp_path, refusal):
    frame = PLOTS[["rain", "lime", "crop"]].set_axis(["Rain (mm)", "CaO", "Yield"], axis=1)
    files = {"a": frame[:40], "same": frame[40:], "moved": frame[40:].iloc[:, [2, 0, 1]]}
    files |= {"inputs": frame[40:].iloc[:, [1, 0]], "other": frame[40:].set_axis([*"uvw"], axis=1)}
    files["lacking"] = files["moved"].rename(columns={"CaO": "Plot"})
    for name, rows in files.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    text = 'data csv("a.csv", header = true, columns = [rain, lime, crop]); predict crop; '
    same, moved = (
        run(text + f'split {{ test "{name}.csv" }}', data_dir=tmp_path)
        for name in ("same", "moved")
    )
    assert same.scores == moved.scores
    same.model.save(tmp_path / "m.safetensors")
    model = nnspec.load(tmp_path / "m.safetensors")
    for name in ("moved", "inputs", "other"):
        assert answers(model, tmp_path / f"{name}.csv") == pytest.approx(answers(model, PLOTS[40:]))
    assert model.evaluate(tmp_path / "moved.csv") == model.evaluate(tmp_path / "same.csv")
    assert refusal(model.predict, tmp_path / "lacking.csv").code == "missing-column"
    more = run('data "moved.csv"; predict crop', from_model=model, data_dir=tmp_path)
    assert list(more.table["lime"].numbers()) == list(PLOTS.lime[40:])
    again = more.model.predict(tmp_path / "same.csv")["predicted_crop"]
    assert again == pytest.approx(answers(more.model, PLOTS[40:]))
