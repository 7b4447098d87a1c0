"""Effects, importance and slopes, each against what `predict` gives for changed rows."""

import math
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.model.explaining import explanation
from nnspec.model.explaining.shapley import design
from tests.model.cases import new_rows, rows_of, trained

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shapley(worths, players):
    """By the definition, from the worth of each coalition in binary order."""
    codes = np.arange(2**players)
    sizes = np.array([code.bit_count() for code in codes.tolist()])
    shares = np.array([1 / players / math.comb(players - 1, size) for size in range(players)])
    without = [codes[codes >> player & 1 == 0] for player in range(players)]
    return [shares[sizes[x]] @ (worths[x | 1 << n] - worths[x]) for n, x in enumerate(without)]


def by_brute_force(model, row, typical, column):
    codes = np.arange(2 ** len(typical))
    mixed = {x: np.where(codes >> n & 1, row[x], typical[x]) for n, x in enumerate(typical)}
    worths = model.predict(mixed)[column]
    return [worths[0], *shapley(worths, len(typical))]


def fitted(text, data):
    return nnspec.compile(text, data=data).run(engine="numpy").model


@pytest.fixture(scope="module")
def shops():
    random = np.random.default_rng(0)
    x, z, idle = random.normal(size=(3, 101))
    shop = random.choice([*"abcdefg"], 101, p=[0.1, 0.4, *[0.1] * 5])
    return {"shop": shop, "x": x, "z": z, "idle": idle, "y": 3 * x + x * z + (shop == "a")}


@pytest.fixture(scope="module")
def sales(shops):
    text = "predict y; network { hidden 6 tanh }; train { optimiser adam(0.05) }"
    return fitted(text + "; stop when epoch >= 40", shops)


@pytest.mark.parametrize("players", [1, 2, 3, 6])
def test_every_coalition_gives_the_definition(players):
    worths, own = np.random.default_rng(0).normal(size=2**players), design(players, 2**players)
    found = own.solve(worths[2 ** np.arange(players) @ own.present])
    np.testing.assert_allclose(found, shapley(worths, players), atol=1e-12)


def test_drawn_coalitions_are_exact_for_interactions_of_two():
    pairs, own = np.random.default_rng(0).normal(size=(40, 40)), design(40, 320)
    worths = ((pairs @ own.present) * own.present).sum(axis=0)
    assert len(worths) < 340
    np.testing.assert_allclose(own.solve(worths), (pairs + pairs.T).sum(axis=0) / 2, atol=1e-9)


@pytest.mark.parametrize("x", [1.5, math.nan])
def test_effects_are_shapley_values_against_the_typical_row(sales, shops, x):
    row = {"shop": "a", "x": x, "z": -1.0, "idle": 0.3}
    typical = {"shop": "b"} | {name: np.median(shops[name]) for name in ("x", "z", "idle")}
    found = sales.explain(row)
    assert found.dtype.names == ("base", "effect_shop", "effect_x", "effect_z", "effect_idle")
    wanted = by_brute_force(sales, row, typical, "predicted_y")
    np.testing.assert_allclose(found[0].tolist(), wanted, atol=1e-5)


def test_a_model_of_an_earlier_format_takes_the_neutral_code_for_typical():
    model = nnspec.load(Path(__file__).parent / "version2" / "blend.safetensors")
    typical = {x.name: x.fill if x.kind == "number" else "unseen" for x in model.encoding.fields}
    base = model.explain(rows_of(1, 0))["base_size"]
    assert base == pytest.approx(model.predict(typical)["predicted_size"])


def test_the_class_that_a_rule_decides_on_is_explained():
    data = {"x": np.linspace(-2, 2, 9), "y": [*"nnnnnnyyy"]}
    layer = "network { output 1 sigmoid { weights [[1]] } }; stop when epoch >= 0"
    model = fitted(f"predict y; decide threshold(0.1); {layer}", data)
    assert model.explain({"x": -1})[0].tolist() == pytest.approx((0.5, 1 / (1 + math.e) - 0.5))


def test_a_typical_value_has_no_effect(sales, shops):
    row = {"shop": "a", "x": np.median(shops["x"]), "z": 2.0, "idle": 0.3}
    assert sales.explain(row)["effect_x"] == 0 != sales.explain(row)["effect_z"]


@pytest.mark.parametrize(
    ("code", "most"), [("standard", 0.05), ("hill(units = 4, deviation = 1)", 0.3)]
)
def test_a_committees_estimates_are_near_and_ignore_the_other_rows(code, most, monkeypatch):
    monkeypatch.setattr(explanation, "PASSES", 1024)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(41, 12)), columns=[*"abcdefghijky"])
    text = "network { hidden 5 tanh; init normal(0.3) }; train { restarts 3; keep average }"
    model = fitted(f"predict y; encode {{ y: {code} }}; {text}; stop when epoch >= 20", frame)
    found, typical = model.explain(frame[:3]).to_numpy(), dict(frame.median()[:-1])
    wanted = [by_brute_force(model, frame.iloc[n], typical, "predicted_y") for n in range(3)]
    error = np.linalg.norm(found - wanted) / np.linalg.norm(np.array(wanted)[:, 1:])
    assert 1e-5 < error < most
    np.testing.assert_allclose(model.explain(frame[2:3]), found[2:], atol=1e-5)


def levels(answers, target, like=None):
    """Each row's number, or its strength of the class that it has in `like`."""
    if not target.classes:
        values = answers[f"predicted_{target.name}"]
        return (
            (values - pd.Timestamp(0)).dt.total_seconds() / 86400
            if target.style.is_date
            else values
        )
    labels = (answers if like is None else like)[f"predicted_{target.name}"]
    names = [f"{target.name}={label}" for label in labels]
    return [answers[name][row] if name in answers else math.nan for row, name in enumerate(names)]


@pytest.mark.parametrize("name", ["encoders", "vote", "decoders", "lags", "positive"])
def test_base_and_effects_sum_to_each_answer(name):
    model, rows = trained(name), pd.DataFrame(new_rows())
    found, answers, targets = model.explain(rows), model.predict(rows), model.encoding.targets
    totals = found.to_numpy().reshape(len(rows), len(targets), -1).sum(axis=2).T
    for target, own in zip(targets, totals, strict=True):
        np.testing.assert_allclose(own, levels(answers, target), rtol=1e-9, atol=1e-12)
        assert np.isfinite(own).any()
    assert len(targets) == 1 or f"base_{targets[1].name}" in found


@pytest.mark.parametrize("name", ["encoders", "decoders", "positive", "layers", "built_ins"])
def test_slopes_are_those_of_finite_differences(name, tmp_path):
    trained(name).save(tmp_path / "model.safetensors")
    model, rows = nnspec.load(tmp_path / "model.safetensors"), pd.DataFrame(rows_of(6, 2))
    found, answers, step = (
        model.slopes(rows),
        model.predict(rows),
        1e-2 if name == "decoders" else 1e-5,
    )
    up, down = (model.predict(rows.assign(b=rows.b.astype(float) + x)) for x in (step, -step))
    for target in model.encoding.targets:
        wanted = np.subtract(levels(up, target, answers), levels(down, target, answers)) / step / 2
        own = found[f"slope_{target.name}_b" if model.encoding.targets[1:] else "slope_b"]
        np.testing.assert_allclose(own, wanted, atol=1e-3 * np.nanmax(abs(wanted)) + 1e-9)


def test_a_slope_is_in_the_users_units_and_a_gap_has_none():
    x = np.linspace(1000, 9000, 30)
    text = "predict y; network { output linear }; train { optimiser levenberg_marquardt }"
    model = fitted(text + "; stop when epoch >= 9", {"x": x, "y": 7 - x / 50})
    np.testing.assert_allclose(model.slopes({"x": [2000, None]})["slope_x"], [-0.02, np.nan])


def test_importance_is_the_rise_in_squared_error():
    x, z = np.random.default_rng(0).normal(size=(2, 2000))
    data = {"z": z, "x": x, "y": 3 * x + z}
    text = "predict y; network { output linear { weights [[1, 3]] } }; stop when epoch >= 0"
    found = fitted(text, data).importance(data)
    assert list(found) == ["x", "z"]
    assert found == pytest.approx({"x": 18 * x.var(), "z": 2 * z.var()}, rel=0.05)


def test_importance_sees_an_input_that_never_changes_the_class():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 3000)
    data = {"idle": x[::-1], "x": x, "y": random.random(3000) < 1 / (1 + np.exp(3 - 2 * x))}
    layer = "output 1 sigmoid { weights [[0, 2]]; biases [-3] }"
    model = fitted(f"predict y; network {{ {layer} }}; stop when epoch >= 0", data)
    found = model.importance(data)
    assert not model.predict(data)["predicted_y"].any()
    assert found["x"] > 0.03 and found["idle"] == 0


def test_a_window_has_importance_by_place_and_no_explanation():
    model = trained("window")
    assert {"a", "word[-2]", "word[+0]"} < model.importance(rows_of(20, 1)).keys()
    for method in (model.explain, model.slopes):
        with pytest.raises(SpecError, match="answers for each letter"):
            method(rows_of(2, 1))


def test_a_dict_of_single_values_is_one_row():
    row = rows_of(1, 3)[0] | {"a": None, "b": np.float32(0.5), "c": 2, "when": date(2021, 3, 4)}
    model, lists = trained("encoders"), {name: [value] for name, value in row.items()}
    assert model.predict(row).tolist() == model.predict(lists).tolist()
    with pytest.raises(SpecError, match="each a list of the same length"):
        model.predict(lists | {"c": 2})


def test_an_additive_game_of_many_players_gives_each_its_own_worth():
    worths, coalitions = np.random.default_rng(0).normal(size=600), design(600, 4800)
    np.testing.assert_allclose(coalitions.solve(worths @ coalitions.present), worths, atol=1e-9)
