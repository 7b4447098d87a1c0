"""The recipe's discovered columns: what is found, what is not, and which rows may judge them."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import nnspec
from nnspec.cli import main
from nnspec.compiler.recipe.screening import FOLDS, Residuals
from nnspec.sklearn import SpecRegressor
from nnspec.training import discovery
from nnspec.training.restarts import split_rows_for_restarts

ROWS = 900
BRIEF = "train { budget 0.5; restarts 2 }"


def planted(kind, seed=0):
    random = np.random.default_rng(seed)
    data = {name: random.lognormal(3, 1.5, ROWS) for name in ("a", "b", "c")}
    city, role = random.integers(12, size=(2, ROWS))
    data |= {"city": [f"c{x}" for x in city], "role": [f"r{x}" for x in role]}
    if kind == "difference":
        data["b"] = data["a"] + random.normal(size=ROWS)
    signals = {
        "difference": np.abs(data["a"] - data["b"]),
        "ratio": np.minimum(data["a"] / data["b"], 3),
        "cross": random.normal(size=(12, 12))[city, role],
    }
    return data | {"y": signals[kind] + random.normal(0, 0.2, ROWS)}


def lets(program):
    return [x for x in program.compiled.to_spec().splitlines() if x.startswith("let ")]


@pytest.fixture(scope="module")
def crossed():
    program = nnspec.compile(f"predict y; {BRIEF}", data=planted("cross"))
    return program, program.run()


@pytest.mark.parametrize(
    ("kind", "line"), [("difference", "let a_minus_b = a - b"), ("ratio", "let a_per_b = a / b")]
)
def test_a_planted_formula_is_found_and_printed(kind, line, tmp_path):
    data = planted(kind)
    rows = zip(*data.values(), strict=True)
    (tmp_path / "d.csv").write_text("\n".join(",".join(map(str, x)) for x in [data, *rows]))
    (tmp_path / "d.nn").write_text(f'data "d.csv"; predict y; {BRIEF}; expect test.r2 > 0.8')
    run = CliRunner().invoke(main, ["run", str(tmp_path / "d.nn")])
    assert run.exit_code == 0, run.output
    assert line in run.stdout.splitlines()


def test_a_planted_cross_is_found_and_the_model_takes_raw_rows(crossed, tmp_path):
    _, result = crossed
    assert result.discovered[0] == "let city_by_role = cross(city, role)"
    assert result.discovered[-1].endswith(": target_mean }")
    assert result.to_json()["discovered"] == list(result.discovered)
    assert result.scores["test"]["r2"] > 0.7 > 0.3 > result.baselines["linear"]["test"]["r2"]
    result.model.save(tmp_path / "m.safetensors")
    model, rows = nnspec.load(tmp_path / "m.safetensors"), planted("cross")
    assert np.array_equal(*(x.predict(rows)["predicted_y"] for x in (model, result.model)))
    assert "city_by_role" not in str(model.importance(rows))


def test_the_written_spec_gives_the_same_result(crossed):
    program, result = crossed
    again = nnspec.compile(program.compiled.to_spec(), data=planted("cross"))
    assert not again.diagnostics
    assert again.run().scores == result.scores


def test_a_checkpoint_keeps_the_columns_and_does_not_look_again(crossed, tmp_path, monkeypatch):
    program, result = crossed
    program.run(checkpoint=tmp_path / "c.safetensors")
    monkeypatch.setattr(discovery, "_choose_rows", None)
    fresh = nnspec.compile(f"predict y; {BRIEF}", data=planted("cross"))
    resumed = fresh.run(checkpoint=tmp_path / "c.safetensors")
    assert (resumed.scores, resumed.discovered) == (result.scores, result.discovered)


@pytest.mark.parametrize("split", ["", "split { validation 20% }", "split { by grouped(c) }"])
def test_no_row_that_validates_or_tests_helps_to_choose(split):
    data = planted("cross")
    data["c"] = np.arange(ROWS) // 10
    program = nnspec.compile(f"predict y; ignore c; {split}; train {{ budget 0.5 }}", data=data)
    assert lets(program)
    choosing, _ = discovery._choose_rows(program.checked)
    compiled = program.compiled
    for plan, fitted in compiled.candidates.values():
        for rows in split_rows_for_restarts(compiled.dataset, plan, fitted.rows).values():
            assert np.isin(choosing, rows.train).all()
            assert len(rows.validation) and not np.isin(choosing, rows.validation).any()


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_found_in_noise(seed):
    random = np.random.default_rng(seed)
    data = {f"x{n}": random.lognormal(size=ROWS) for n in range(8)}
    data |= {f"c{n}": [f"v{x}" for x in random.integers(n, size=ROWS)] for n in (3, 30, 250, 400)}
    data["y"] = random.standard_t(2, ROWS) if seed % 2 else random.random(ROWS) < 0.05 + seed / 5
    assert not lets(nnspec.compile(f"predict y; inputs x0..c400; {BRIEF}", data=data))


@pytest.mark.parametrize("chance", [0.5, 0.02])
@pytest.mark.parametrize("cells", [2, 16, 500])
def test_scores_by_chance_are_no_larger_than_normal_ones(chance, cells):
    random = np.random.default_rng(0)
    actual, folds = 1.0 * (random.random((1, 1000)) < chance), np.arange(1000) % FOLDS
    residuals = Residuals.of(actual, np.full((1, 1), chance), np.array([True]), folds)
    scores = residuals.test(random.integers(cells, size=(1000, 1000)))
    assert scores.max() > 0.5 and np.mean(scores > 2.33) <= 0.015


@pytest.mark.parametrize(
    "line",
    [
        "train { discover none }",
        "split { folds 2 }",
        "split { validation rotating }",
        "split { validation none }",
        "monotone { a: rising }",
    ],
)
def test_what_a_spec_states_can_rule_a_column_out(line):
    program = nnspec.compile(f"predict y; inputs a, b; {line}", data=planted("difference"))
    assert not lets(program)


def test_a_stated_list_of_inputs_and_a_taken_name_leave_room():
    data = planted("ratio")
    data["b"][-1] = 0
    text = f"let a_per_b = c + 1; predict y; inputs a, b, a_per_b; {BRIEF}"
    assert "let a_per_b_2 = if(b == 0, 0, a / b)" in lets(nnspec.compile(text, data=data))


def test_the_days_between_two_dates_are_found():
    random = np.random.default_rng(0)
    ordered, wait = random.integers(3000, size=ROWS), random.integers(9, size=ROWS)
    dates = [np.datetime64("2010-01-01") + days for days in (ordered, ordered + wait)]
    data = {"ordered on": dates[0], "sent": dates[1], "y": wait + random.normal(size=ROWS)}
    program = nnspec.compile(f"predict y; split {{ by random }}; {BRIEF}", data=data)
    assert lets(program)[0] == 'let sent_minus_ordered_on = sent - "ordered on"'


def test_a_candidate_that_ignores_a_column_leaves_it_out_of_the_model():
    text = """
        let noise = log(c); let gap = abs(a - b); predict y; inputs gap, noise, city
        train { optimiser levenberg_marquardt }; stop when epoch >= 3
        candidate without_gap { ignore gap; network { output linear } }
        candidate gap_alone { ignore noise, city; network { output linear } }
    """
    result = nnspec.compile(text, data=planted("difference")).run()
    assert result.model.predict([{"a": 3, "b": 1}])[0]["predicted_y"] == pytest.approx(2, abs=0.1)
    assert "noise" not in result.search.spec


def test_always_train_spares_its_share_of_the_rows():
    text = """
        predict y; split { test none; validation rotating 10%; always_train 70% }
        network { output linear }; train { restarts 5 }
    """
    compiled = nnspec.compile(text, data=planted("ratio")).compiled
    parts = split_rows_for_restarts(compiled.dataset, compiled.plan, compiled.fitted.rows).values()
    assert {(len(x.train), len(x.validation)) for x in parts} == {(810, 90)}
    assert len({row for x in parts for row in x.validation}) == 270


def test_a_cross_that_would_make_the_model_too_large_is_left_out(monkeypatch):
    monkeypatch.setattr("nnspec.compiler.recipe.discovered.MOST_CODES", 100)
    found = lets(nnspec.compile(f"predict y; {BRIEF}", data=planted("cross")))
    assert not [line for line in found if "cross(city, role)" in line]


@pytest.mark.parametrize("seed", range(3))
def test_one_formula_is_found_for_a_pair_and_none_for_a_copy(seed):
    data = planted("ratio", seed)
    data = {"a": data["a"], "copy": data["a"], "b": data["b"], "y": data["a"] / data["b"]}
    assert lets(nnspec.compile(f"predict y; {BRIEF}", data=data)) == ["let a_per_b = a / b"]


def test_a_cross_of_numbers_brings_no_formulas_of_them():
    data = planted("cross")
    data |= {name: np.array([int(x[1:]) for x in data[name]]) for name in ("city", "role")}
    found = lets(nnspec.compile(f"predict y; {BRIEF}", data=data))
    assert found == ["let city_by_role = cross(city, role)"]


def test_a_target_that_is_a_ratio_goes_on_beyond_the_rows_and_its_lines_can_be_pasted():
    rows = planted("ratio")
    noise = np.random.default_rng(0).normal(0, 0.05, ROWS)
    data = {"debt\n(EUR)": rows["a"], "b": rows["b"]}
    target = rows["a"] / rows["b"] + noise
    fitted = SpecRegressor(budget=0.5).fit(pd.DataFrame(data), target)
    far = pd.DataFrame({"debt\n(EUR)": [1e4], "b": [0.5]})
    assert fitted.predict(far) == pytest.approx(2e4, rel=0.01)
    nnspec.compile("\n".join([*fitted.discovered_, "predict y"]), data=data | {"y": target})


@pytest.mark.parametrize("formula", ["a / b", "b / a", "a * b"])
def test_the_formula_of_the_target_is_told_from_its_kin(formula):
    a, b, noise = np.random.default_rng(0).lognormal(0, 0.5, (3, ROWS))
    data = {"a": a, "b": b, "y": {"a / b": a / b, "b / a": b / a, "a * b": a * b}[formula]}
    data["y"] *= noise**0.1
    [line] = lets(nnspec.compile(f"predict y; {BRIEF}", data=data))
    assert line.endswith(f" = {formula}")
