"""`cross` makes a category of each combination, which every way of predicting finds alike."""

import shutil
import warnings
from functools import cache
from itertools import product

import numpy as np
import pytest

import nnspec
from nnspec.dataset.crosses import Combinations, cross_columns
from nnspec.diagnostics import SpecError, SpecWarning
from nnspec.plan import Crossed
from nnspec.table import table_from
from tests.model import consumers

CITIES, ROLES, SIZES = ["Oslo", "a × b", "a", "c\\", ""], ["b × c", "c", ""], ["1", "2.5", ""]
LINEAR = "train { optimiser adam(0.1); batch full; precision double }\nstop when epoch >= 150"
SPEC = f"""let pair = cross(city, role)
let triple = cross(pair, size)
predict y as number
inputs triple, x
split {{ validation none; test none }}
{LINEAR}"""
NAMES = "city", "role", "size"


def as_rows(combinations):
    return [dict(zip(NAMES, cells, strict=True), x="0") for cells in combinations]


def as_columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


KNOWN = as_rows(product(CITIES, ROLES, SIZES))[1:]
UNSEEN = as_rows([("Oslo", "b × c", "1"), ("Rome", "c", "1"), ("a", "c", "0")])
EFFECTS = np.random.default_rng(0).permutation(len(KNOWN)).astype(float)
DATA = as_columns(KNOWN * 2) | {"x": np.repeat([-1.0, 1.0], len(KNOWN)), "y": np.tile(EFFECTS, 2)}


@cache
def trained():
    return nnspec.compile(SPEC, data=DATA).run(engine="numpy").model


def predict(model, rows):
    with warnings.catch_warnings(action="ignore", category=SpecWarning):
        return np.asarray(model.predict(as_columns(rows))["predicted_y"])


def test_each_combination_is_learnt_whatever_its_labels_hold(tmp_path):
    trained().save(tmp_path / "m.safetensors")
    model = nnspec.load(tmp_path / "m.safetensors")
    assert set(model.columns) == {*NAMES, "x"}
    assert predict(model, KNOWN) == pytest.approx(EFFECTS, abs=0.1)
    assert {"Oslo × c × 2.5", "a \\× b × c × ?"} <= set(model.encoding.fields[0].categories)


def test_other_spellings_and_plain_values_find_the_same_combination():
    [wanted] = predict(trained(), as_rows([("Oslo", "c", "1")]))
    with warnings.catch_warnings(action="error"):
        for city, size in [("OSLO", "1.0"), (" oslo", 1), ("Oslo", 1.0)]:
            answer = trained().predict([{"city": city, "role": "C", "size": size, "x": 0}])
            assert answer["predicted_y"][0] == pytest.approx(wanted)


def test_unseen_combinations_share_the_neutral_code_and_are_reported():
    with pytest.warns(SpecWarning, match="`triple` has 3 values that training never saw") as told:
        answers = trained().predict(as_columns(UNSEEN))["predicted_y"]
    assert len(told) == 1
    assert len(set(answers)) == 1


@pytest.mark.parametrize("consumer", ["python", "javascript", "onnx", "equations", "c"])
def test_exports_take_raw_rows(consumer, tmp_path):
    if consumer == "c" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    rows = KNOWN + UNSEEN + as_rows([("OSLO", "c", "1.0")] * (consumer != "equations"))
    answers = getattr(consumers, consumer)(trained(), rows, tmp_path)
    assert [float(row[0]) for row in answers] == pytest.approx(predict(trained(), rows))


def test_explanations_speak_of_the_users_columns():
    model, rows = trained(), as_columns(KNOWN[:9])
    explained = model.explain(rows)
    effects = [np.asarray(explained[f"effect_{name}"]) for name in (*NAMES, "x")]
    assert sum(effects) + explained["base"] == pytest.approx(predict(model, KNOWN[:9]))
    assert all(np.abs(effect).max() > 1 for effect in effects[:3])
    rises = model.importance(DATA)
    assert set(rises) == {*NAMES, "x"}
    assert all(rises[name] > 50 for name in NAMES)
    assert [name for name in model.slopes(rows).dtype.names if "slope" in name] == ["slope_x"]


def test_the_written_plan_and_a_continued_model_keep_the_cross():
    compiled = nnspec.compile(SPEC, data=DATA).compiled
    assert nnspec.compile(compiled.to_spec(), data=DATA).plan.data == compiled.plan.data
    still = nnspec.compile("predict y\nstop when epoch >= 0", data=DATA, from_model=trained())
    with warnings.catch_warnings(action="ignore"):
        model = still.run(engine="numpy").model
    assert predict(model, KNOWN) == pytest.approx(predict(trained(), KNOWN), abs=1e-4)


def test_thousands_of_combinations_are_told_apart():
    first, second = np.divmod(np.arange(20_000), 150)
    table = table_from({"a": first, "b": second / 4})
    made = Crossed("cross(a, b)", ("a", "b"), (True, True))
    labels = cross_columns(made, table.columns).labels()
    assert len(labels.present) == 20_000
    assert (Combinations(made, labels.names).find([first, second / 4]) == labels.indexes).all()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("let p = cross(city)", "takes from 2 values"),
        ("let p = cross(city, city)", "crossed with itself"),
        ("let p = cross(city, serial)", "differs in nearly every row"),
        ("let p = cross(city, day)", "is a date"),
        ("let p = cross(city, role) + 1", "no formula can take"),
        ("let p = cross(city, role)\nlet q = missing(p)", "only `cross` can take"),
        ("let p = cross(city, role)\ninputs lag(p, 1)", "only `cross` can take"),
        ("let p = cross(city, y)\ninputs p", "gives away the target"),
        ("inputs cross(city, role)", "stands only in `let`"),
    ],
)
def test_what_cannot_be_crossed_is_refused(lines, message):
    count = len(DATA["y"])
    data = DATA | {"serial": np.arange(count) / 7, "day": ["2020-01-02"] * count}
    with pytest.raises(SpecError, match=message):
        nnspec.compile(f"{lines}\npredict y as number\n{LINEAR}", data=data)
