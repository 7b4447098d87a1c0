"""What a two-line spec achieves on tables of very different shapes."""

import numpy as np
import pytest

from nnspec.compiler.recipe import RecipeFacts, recipe
from nnspec.examples import folder

XOR = "data table { a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 0 }\npredict y"


def test_xor(run_text):
    for seed in range(5):
        assert run_text(XOR, seed=seed).scores["train"]["log_loss"] < 0.05


def test_iris_and_the_written_spec_gives_the_same(compile_text):
    program = compile_text('data "iris.csv"\npredict species', data_dir=folder())
    result = program.run()
    assert result.engine == "native"
    assert result.scores["test"]["rows"] == 30
    assert result.scores["test"]["accuracy"] >= 0.9
    written = compile_text(program.compiled.to_spec(), data_dir=folder())
    assert "recipe" not in written.plan.defaults
    assert written.run().scores == result.scores


@pytest.mark.parametrize("rows", [10, 200])
def test_identical_inputs_give_the_share_of_their_labels(run_text, rows):
    data = {"x": ["same"] * rows, "y": (["no"] * 9 + ["yes"]) * (rows // 10)}
    chance = run_text("predict y", data=data).model.predict({"x": ["same"]})["y=yes"][0]
    assert chance == pytest.approx(0.1, abs=0.015)


def test_probabilities_are_those_that_drew_the_labels(run_text):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    chances = 1 / (1 + np.exp(1 - 2 * x))
    data = {"x": x, "y": np.where(random.random(len(x)) < chances, "yes", "no")}
    said = run_text("predict y", data=data).model.predict(data)["y=yes"]
    assert np.abs(said - chances).mean() < 0.03
    assert said[chances < 0.02].mean() < 0.025


def test_smoothing_does_not_swamp_a_rare_class(run_text):
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    chances = 1 / (1 + np.exp(5 - 1.5 * x))
    data = {"x": x, "y": np.where(random.random(len(x)) < chances, "yes", "no")}
    said = run_text("predict y; train { restarts 4 }", data=data).model.predict(data)["y=yes"]
    assert said[chances > 0.1].mean() > 0.1
    assert said[chances < 0.005].mean() < 0.006


def test_a_category_of_many_values(run_text):
    random = np.random.default_rng(0)
    shops = random.integers(100, size=1000)
    sales = random.normal(size=100)[shops] + random.normal(0, 0.1, len(shops))
    result = run_text("predict sales", data={"shop": [f"s{n}" for n in shops], "sales": sales})
    assert result.scores["test"]["r2"] > 0.95


@pytest.mark.parametrize(("sites", "rotating"), [(5, False), (30, True)])
def test_validation_rotates_only_over_enough_groups(compile_text, blobs, sites, rotating):
    data = blobs | {"site": [f"s{row % sites}" for row in range(150)]}
    plan = compile_text("predict kind; split { by grouped(site) }", data=data).plan
    assert plan.split.validation.rotating is rotating


def test_long_and_wide_tables_get_fewer_bins_and_epochs():
    assert "bins(4)" in recipe(RecipeFacts(rows=200, numbers=10))
    assert "bins(32)" in recipe(RecipeFacts(rows=20_000, numbers=10))
    assert "bins(6)" in recipe(RecipeFacts(rows=1_000_000, numbers=20))
    assert "bins" not in recipe(RecipeFacts(rows=20_000, numbers=784))
    assert "epoch >= 40" in recipe(RecipeFacts(rows=50_000, categories=10))
    assert "epoch >= 40" not in recipe(RecipeFacts(rows=50_000, categories=1000))


def test_smoothing_needs_rows_to_calibrate_it_away(compile_text, blobs):
    plans = [
        compile_text(f"predict kind; {split}", data=blobs).plan
        for split in ("", "split { validation none }")
    ]
    found = [
        (plan.targets[0].loss.arguments["smoothing"] > 0, plan.train.calibrate) for plan in plans
    ]
    assert found == [(True, "temperature"), (False, None)]


def test_the_mortgage_example_beats_the_linear_model(shared, cli_json):
    result = cli_json("run", shared / "examples" / "mortgage.nn")
    assert result["scores"]["test"]["auc"] > result["baselines"]["linear"]["test"]["auc"] + 0.02


def table(rows):
    random = np.random.default_rng(0)
    return {"x": random.random(rows), "y": random.choice(["no", "yes"], rows)}


@pytest.mark.parametrize("nothing", ["0", "0.0", "0.0%", "0e0", "NONE"])
def test_no_validation_rows_means_no_smoothing_however_it_is_spelt(compile_text, nothing):
    plan = compile_text(f"predict y; split {{ validation {nothing} }}", data=table(150)).plan
    assert (plan.targets[0].loss.arguments["smoothing"], plan.train.calibrate) == (0, None)


@pytest.mark.parametrize(("batch", "epochs"), [("full", 600), (999, 600), (50, 200), (1, 40)])
def test_the_epochs_give_600_steps_of_a_stated_batch(compile_text, batch, epochs):
    plan = compile_text(f"predict y; train {{ batch {batch} }}", data=table(150)).plan
    assert plan.stop.text == f"epoch >= {epochs}"
