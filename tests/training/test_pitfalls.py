"""Faults in training that users of other tools meet."""

import re
from dataclasses import replace

import numpy as np
import pytest

import nnspec
from nnspec.api import compile_file
from nnspec.training import prepare

LINE = {"x": np.linspace(0, 1, 50), "y": 500_000 + 100_000 * np.linspace(0, 1, 50)}


def test_xor_with_two_hidden_units_is_solved_on_every_seed(monkeypatch):
    program = compile_file("xor.nn")
    # The seed is given when a loop starts, so one compiled task serves them all.
    compile_task, tasks = prepare.CompiledTask, []

    def compile_once(*given):
        if not tasks:
            tasks.append(compile_task(*given))
        return tasks[0]

    monkeypatch.setattr(prepare, "CompiledTask", compile_once)
    plan, compiled = program.plan, program.compiled
    losses = set()
    for seed in range(100):
        seeded = replace(compiled, plan=replace(plan, train=replace(plan.train, seed=seed)))
        result = replace(program, checked=seeded).run(jobs=1)
        assert result.scores["train"]["accuracy"] == 1, seed
        losses.add(result.scores["train"]["loss"])
    assert len(losses) == 100


def test_a_plateau_is_not_called_convergence(cli, write):
    spec = """
        data table { a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 0 }
        predict y
        network { output 1 sigmoid }
        train { loss sse; optimiser plain(rate = 0.5) }
        stop when train.mse < 0.001
    """
    printed = cli("run", write("flat.nn", spec)).stdout
    assert "the default limit of" in printed
    assert "converge" not in printed and "train.mse < 0.001" not in printed


def test_a_large_target_is_fitted_and_scored_in_its_own_units(run_text):
    result = run_text("predict y; train { restarts 2 }; stop when epoch >= 20", data=LINE)
    test = result.scores["test"]
    errors = (result.model.predict(LINE)["predicted_y"] - LINE["y"])[result.rows["test"]]
    assert test["r2"] > 0.99
    assert test["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


def test_raw_targets_that_a_sigmoid_cannot_reach_are_refused(compile_text):
    spec = "predict y; encode { y: raw }; network { hidden 2 tanh; output sigmoid }"
    with pytest.raises(nnspec.SpecError, match="sigmoid"):
        compile_text(spec, data=LINE)


@pytest.mark.parametrize("optimiser", ["plain", "adam"])
def test_divergence_is_named_and_saves_no_model(cli, write, tmp_path, optimiser):
    spec = f"""
        data table {{ x y; 1 2.5; 2 4.5; 3 6.5; 4 9.5 }}
        predict y
        network {{ hidden 1 tanh; output linear }}
        train {{ optimiser {optimiser}(rate = 1e6) }}
        stop when epoch >= 100
    """
    result = cli("run", write("wild.nn", spec), "--save", "model.safetensors", status=1)
    assert re.search(r"Diverged at epoch [12]\.", result.stdout)
    assert f"lower the rate, as in `optimiser {optimiser}(rate = 0.01)`" in result.stderr
    assert not (tmp_path / "model.safetensors").exists()


def test_the_best_epoch_is_kept_when_the_limit_comes_before_patience(run_text, blobs, blob_spec):
    def run(stop, settings=""):
        return run_text(blob_spec(settings, stop=stop, rate=0.5), data=blobs)

    best = run("patience(5) or epoch >= 1000").stopped.kept_epoch
    limited = run(f"patience(5) or epoch >= {best + 3}")
    exact = run(f"epoch >= {best}", "restore last")
    assert (limited.stopped.reason, limited.stopped.kept_epoch) == (f"epoch >= {best + 3}", best)
    np.testing.assert_allclose(limited.model.committee.members, exact.model.committee.members, 1e-5)


def test_a_goal_that_is_never_reached_keeps_the_model(run_text, blobs, blob_spec):
    result = run_text(blob_spec(stop="train.mse < 1e-9 or epoch >= 30"), data=blobs)
    assert (result.stopped.reason, result.stopped.epoch) == ("epoch >= 30", 30)
    assert result.passed and result.scores["train"]["accuracy"] > 0.6


@pytest.mark.parametrize(("balance", "chance"), [("", 0.1), ("balance classes", 0.5)])
def test_identical_inputs_give_the_share_of_their_labels(run_text, balance, chance):
    rows = "; ".join(["1 no"] * 9 + ["1 yes"])
    result = run_text(f"""
        data table {{ x y; {rows} }}
        predict y
        network {{ output softmax }}
        train {{ optimiser plain(rate = 1); batch full; {balance} }}
        stop when epoch >= 300
    """)
    assert result.model.predict({"x": [1]})["y=yes"][0] == pytest.approx(chance, abs=1e-4)


def test_more_weights_than_rows_is_a_warning_but_not_for_a_truth_table(compile_text):
    [warning] = compile_text(
        "predict y; network { hidden 30 tanh }; stop when epoch >= 1", data=LINE
    ).diagnostics
    assert warning.severity == "warning"
    assert "91" in warning.message and "50" in warning.message
    assert [each.code for each in nnspec.run("xor.nn").diagnostics] == ["example"]
