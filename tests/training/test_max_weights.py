"""`max_weights`: the model keeps to it, and the scores of a student flatter it no more than any."""

import io
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rich.console import Console

import nnspec
from nnspec.dataset.mixing import RowMixer
from nnspec.diagnostics import SpecError
from nnspec.report.console import print_section
from nnspec.sklearn import SpecRegressor
from nnspec.views import summary
from nnspec.views.text import TextTable
from tests.model import consumers

TEACHER = "network { hidden 48 relu }; stop when epoch >= 40"
TURNS = "restarts 3; keep average; optimiser adam(0.02)"


def make_rows(count=300, seed=0):
    random = np.random.default_rng(seed)
    a, b, idle = random.normal(size=(3, count))
    kind = random.choice([f"k{number}" for number in range(30)], count)
    y = np.sin(2 * a) + b + 3 * (kind == "k7") + random.normal(0, 0.3, count)
    label = np.where(a + b > 0, "yes", "no")
    return pd.DataFrame({"a": a, "b": b, "idle": idle, "kind": kind, "y": y, "label": label})


ROWS, NEW = make_rows(), make_rows(2000, seed=1)


def compile_spec(lines="", limit=120, targets="y", inputs="a, b", split="", train="", rows=ROWS):
    text = f"""
        predict {targets}; inputs {inputs}; {TEACHER}; {lines}
        split {{ validation rotating; {split} }}
        train {{ {TURNS}; max_weights {limit}; distil 600; {train} }}
    """
    return nnspec.compile(text, data=rows)


def run(*lines, **parts):
    with warnings.catch_warnings(action="ignore"):
        return compile_spec(*lines, **parts).run(jobs=1)


def weights_of(result):
    return result.model.committee.members


@pytest.fixture(scope="module")
def result():
    return run("interval 80%", split="test 20%")


def test_a_student_keeps_to_the_limit_and_every_score_is_its_own(result):
    assert 100 < result.weight_count == weights_of(result).size <= 120
    test = ROWS.iloc[result.positions["test"]]
    rmse = np.sqrt(np.mean((result.model.predict(test)["predicted_y"] - test["y"]) ** 2))
    assert result.scores["test"]["rmse"] == pytest.approx(rmse, rel=1e-5)
    assert rmse < 1.1 * result.baselines["unlimited"]["test"]["rmse"]


def test_the_result_gives_the_scores_of_the_same_spec_without_a_limit(result):
    unlimited = run("interval 80%", split="test 20%", limit=10**6)
    assert unlimited.distillation is None
    assert unlimited.weight_count == 3 * (3 * 48 + 49)
    record = result.to_json()
    assert record["distillation"]["unlimited_weights"] == unlimited.weight_count
    for part in ("validation", "test"):
        rmse = unlimited.scores[part]["rmse"]
        assert record["baselines"]["unlimited"][part]["rmse"] == pytest.approx(rmse)
    assert f"against {rmse:.4f} without the limit" in " ".join(
        summary.describe_distillation(result)
    )


def test_a_students_interval_covers_new_rows(result):
    found = result.model.predict(NEW)
    assert 0.73 < NEW["y"].between(found["low_y"], found["high_y"]).mean() < 0.88


def make_rare_kinds(effect):
    """Rows of which about two share each kind, with a target that is noise but for its `effect`."""
    random = np.random.default_rng(2)
    codes = random.integers(100, size=200)
    y = effect * random.normal(size=100)[codes] + random.normal(size=200)
    return pd.DataFrame({"kind": np.char.add("k", codes.astype(str)), "y": y})


def test_noise_that_is_learnt_by_heart_does_not_flatter_validation():
    result = run(inputs="kind", limit=100, train="restore last", rows=make_rare_kinds(0))
    assert result.distillation.trimmed == ("kind",)
    assert result.scores["train"]["r2"] > 0.2 > 0 > result.scores["validation"]["r2"]


def test_a_teachers_target_means_do_not_flatter_validation():
    result = run("encode { kind: target_mean }", inputs="kind", limit=500, rows=make_rare_kinds(1))
    assert not result.encoding.learnt
    honest = result.baselines["unlimited"]["validation"]["r2"]
    assert result.scores["validation"]["r2"] < honest + 0.05 < result.scores["train"]["r2"] - 0.1


def test_test_rows_teach_nothing():
    first = run(split="test 20%; by random")
    spoilt = ROWS.copy()
    spoilt.loc[first.positions["test"], ["a", "y"]] *= -3
    assert_array_equal(weights_of(run(split="test 20%; by random", rows=spoilt)), weights_of(first))


def test_a_tight_limit_keeps_the_inputs_and_values_that_matter(tmp_path):
    result = run(inputs="a, b, idle, kind", limit=4, rows=make_rows(900))
    assert result.model.encoding.unit_names == ("a", "b", "kind=k7")
    assert (result.distillation.dropped, result.distillation.trimmed) == (("idle",), ("kind",))
    result.model.save(tmp_path / "model.safetensors")
    with warnings.catch_warnings(action="error"):  # the other kinds are no surprise
        nnspec.load(tmp_path / "model.safetensors").predict(ROWS[ROWS["a"].abs() < 2][:50])


def test_folds_of_several_targets_each_get_a_student():
    result = run(targets="y, label", split="folds 2")
    folds, unlimited = result.scores["folds"], result.baselines["unlimited"]["folds"]
    assert folds["rows"] == unlimited["rows"] == len(ROWS)
    assert folds["loss"] != unlimited["loss"]
    assert folds["targets"]["label"]["accuracy"] > 0.9
    assert all(len(fold.weights) <= 120 for fold in result.folds)


def test_a_student_stays_monotone_and_bounded():
    rows = ROWS.assign(y=ROWS["y"].clip(-2, 2))
    model = run("monotone { a: rising }; encode { y: bounded(-2, 2) }", rows=rows).model
    assert len(model.network.layers) == 3
    far = np.sinh(np.linspace(-12, 12, 400))
    with warnings.catch_warnings(action="ignore"):
        answers = [model.predict({"a": far, "b": far * 0 + b})["predicted_y"] for b in (-3, 0, 1)]
    assert np.diff(answers).min() > -1e-5
    assert (np.min(answers), np.max(answers)) == (-2, 2)


def test_mixed_rows_keep_recurring_values_and_their_made_columns_follow():
    rows = ROWS.assign(b=np.arange(len(ROWS)) % 4 + 1)
    compiled = compile_spec("let ratio = a / b", inputs="a, b, ratio, kind", rows=rows).compiled
    mixer = RowMixer(
        compiled.dataset.table, compiled.fitted.encoding.fields, compiled.plan.data.derived
    )
    kept = np.flatnonzero(rows["b"] < 4)
    mixed = mixer.mix(kept, np.repeat(kept, 2), np.random.default_rng(0))
    a, b, ratio = (mixed[name].numbers() for name in ("a", "b", "ratio"))
    assert_allclose(ratio, a / b)
    assert set(b) == {1, 2, 3}
    assert len(set(a)) > 2 * len(kept)


def test_a_cancelled_run_keeps_to_the_limit_and_resumes_to_the_same_student(result, tmp_path):
    program, path = compile_spec("interval 80%", split="test 20%"), tmp_path / "run.ckpt"
    with program.start(jobs=1, checkpoint=path, paused=True) as training:
        training.step(20)
        training.cancel()
        early = training.result()
    assert early.interrupted
    assert early.weight_count <= 120
    assert early.scores["test"]["r2"] > 0.3
    for _ in range(2):  # the second takes the students from the checkpoint too
        resumed = program.run(jobs=2, checkpoint=path)
        assert_array_equal(weights_of(resumed), weights_of(result))


def test_the_recipes_written_spec_gives_the_same_student():
    text = "predict label; inputs a, b; train { max_weights 60; budget 0.2; restarts 2 }"
    program = nnspec.compile(text, data=ROWS)
    again = nnspec.compile(program.compiled.to_spec(), data=ROWS)
    first, second = (x.run() for x in (program, again))
    assert first.distillation
    assert_array_equal(weights_of(first), weights_of(second))


def test_a_student_reads_the_made_numbers_of_any_candidate_but_no_cross_too_large_for_it():
    text = f"""
        let gap = a - b; let pair = cross(kind, label); predict y; {TEACHER}
        inputs a, gap, kind, label, pair
        candidate plain {{ ignore gap, pair }}
        candidate made {{ ignore a; encode {{ pair: target_mean }} }}
        split {{ validation 30% }}; search {{ keep blend }}; train {{ max_weights 400; distil 600 }}
    """
    result = nnspec.compile(text, data=ROWS).run()
    assert len(result.search.chosen) == 2
    assert sorted(result.plan.input_columns) == ["a", "gap", "kind", "label"]
    assert len(result.model.predict(ROWS)) == len(ROWS)
    assert "It leaves out the combinations in `pair`." in summary.describe_distillation(result)


def test_a_student_reads_a_cross_that_it_can_afford(tmp_path):
    random = np.random.default_rng(0)
    u, v = random.integers(6, size=(2, 400))
    y = random.normal(size=(6, 6))[u, v] + random.normal(0, 0.1, 400)
    rows = pd.DataFrame({"u": np.char.add("u", u.astype(str)), "v": v, "y": y})
    lines = "let pair = cross(u, v); encode { pair: target_mean }"
    result = run(lines, inputs="u, v, pair", limit=450, split="test 20%", rows=rows)
    assert result.weight_count <= 450
    assert result.scores["test"]["rmse"] < 1.1 * result.baselines["unlimited"]["test"]["rmse"]
    assert "pair" in result.plan.input_columns
    assert result.distillation.lost_crosses == ()
    printed = consumers.c(result.model, rows[:9].astype(str).to_dict("records"), tmp_path)
    wanted = result.model.predict(rows[:9])["predicted_y"]
    assert_allclose([float(cells[0]) for cells in printed], wanted, atol=1e-4)


def test_one_value_of_two_tells_them_both():
    rows = ROWS.assign(y=3 * (ROWS["label"] == "yes") + ROWS["idle"] / 9)
    result = run(inputs="a, label", limit=2, rows=rows)
    assert result.encoding.selected_columns == ("label",)
    assert result.distillation.trimmed == ()


@pytest.mark.parametrize("limit", [60, 10**6])
def test_a_races_shared_turns_count_each_row_and_each_network_once(limit):
    text = f"""
        predict label; inputs a, b; stop when epoch >= 5
        candidate p {{ network {{ hidden 8 tanh }} }}; candidate q {{ network {{ hidden 9 relu }} }}
        split {{ validation rotating 50%; test none }}; search {{ keep blend; race 2 }}
        train {{ restarts 4; keep average; max_weights {limit}; distil 300 }}
    """
    with nnspec.compile(text, data=ROWS).start(jobs=1, engine="numpy") as training:
        validation = training.result().scores["validation"]
    assert training.status.finished == training.status.networks
    assert validation["rows"] == np.sum(validation["targets"]["label"]["confusion"]) == len(ROWS)


def test_a_shared_turn_is_answered_by_the_mean_of_its_members():
    text = f"""
        predict y; inputs a, b; {TEACHER}; encode {{ a, b, y: raw }}
        split {{ validation rotating 50% }}; train {{ restarts 3; keep average }}
    """
    result = nnspec.compile(text, data=ROWS).run(engine="numpy")
    answers = np.full((3, len(ROWS)), np.nan)
    for member, row in zip(result.restarts, answers, strict=True):
        first, last = result.network.unpack(member.weights).values()
        held = member.rows.validation
        hidden = ROWS[["a", "b"]].to_numpy()[held] @ first["weights"].T + first["biases"]
        row[held] = np.maximum(hidden, 0) @ last["weights"][0] + last["biases"]
    rmse = np.sqrt(np.mean((np.nanmean(answers, axis=0) - ROWS["y"]) ** 2))
    assert result.scores["validation"]["rmse"] == pytest.approx(rmse, rel=1e-4)


def test_a_baselines_label_stays_indented_where_it_wraps():
    console = Console(width=22, file=io.StringIO())
    print_section(TextTable(["", "RMSE"], [["test", "1"], ["  without the limit", "2"]]), console)
    assert console.file.getvalue().splitlines()[-1] == "    limit"


def test_an_estimators_student_continues_a_straight_line():
    x = np.random.default_rng(0).uniform(size=(60, 2))
    spec = "search { trials 2 }; train { restarts 3; distil 1000 }"
    estimator = SpecRegressor(spec, max_weights=5).fit(x, x @ [3, -2] + 1)
    assert estimator.model_.weight_count == 3
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(estimator.predict([[100, -50]]), 401, rtol=1e-3)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("train { max_weights 3 }", "`max_weights` is 3, and a model of these columns needs 4"),
        (
            "network { hidden 8 tanh }; train { max_weights 50; restarts 2; keep average }",
            "the model has 84 weights, and `max_weights` is 50",
        ),
        (
            "candidate p { network { hidden 8 tanh } }; candidate q { network { hidden 4 tanh } }; "
            "search { keep blend }; train { max_weights 50 }",
            "the blend may have 64 weights, and `max_weights` is 50",
        ),
        ("network { hidden 2 tanh }; train { max_weights choose(50, 60) }", "candidates differ"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(lines, message):
    with pytest.raises(SpecError, match=message):
        nnspec.compile(f"predict label; inputs a, b; {lines}", data=ROWS)


def test_pictures_over_the_limit_are_refused_with_layers_to_try():
    rows = {f"p{at}": ROWS["a"] + at * ROWS["b"] for at in range(36)} | {"label": ROWS["label"]}
    with pytest.raises(SpecError, match="`max_weights` is 500") as refusal:
        nnspec.compile(
            "predict label; network { shape [6, 6] }; train { max_weights 500 }", data=rows
        )
    assert "conv" in refusal.value.diagnostics[0].help


@pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("size")), reason="needs gcc")
def test_the_c_of_many_columns_takes_little_more_than_its_weights(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {f"x{at}": random.normal(size=60) for at in range(20)} | {"y": ROWS["y"][:60]}
    )
    rows = rows.assign(**{f"c{at}": random.choice(["Low", "Mid", "é"], 60) for at in range(40)})
    text = "predict y; network { hidden 4 tanh }; encode { numbers: robust }; stop when epoch >= 1"
    with warnings.catch_warnings(action="ignore"):
        model = nnspec.compile(text, data=rows).run(engine="numpy").model
    model.export(tmp_path / "wide.c")
    subprocess.run(["gcc", "-Os", "-c", "wide.c"], cwd=tmp_path, check=True)
    sizes = subprocess.run(["size", "wide.o"], cwd=tmp_path, check=True, capture_output=True)
    assert int(sizes.stdout.split()[9]) < 4 * model.weight_count + 100 * 60
    for precision in ("double", "single"):
        (folder := tmp_path / precision).mkdir()
        printed = consumers.c(model, rows[:5].to_dict("records"), folder, precision)
        answers = [float(cells[0]) for cells in printed]
        assert_allclose(answers, model.predict(rows[:5])["predicted_y"], atol=1e-4)
