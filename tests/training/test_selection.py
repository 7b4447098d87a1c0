"""Restarts, committees, rotating validation and calibration."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from nnspec.engines.allowance import allowance
from nnspec.engines.runner import Forward, Runner
from nnspec.training import selection
from tests.by_hand import input_units, outputs_of


def member_outputs(result):
    """Members × rows × classes."""
    model = result.model
    inputs = input_units(model.encoding, result.table)
    return np.array([outputs_of(model.network, each, inputs) for each in model.committee.members])


def classes_of(blobs):
    return np.searchsorted(["a", "b", "c"], blobs["kind"])


@pytest.mark.parametrize(("split", "judge"), [("validation 20%", "validation"), ("", "train")])
def test_the_best_restart_has_the_lowest_loss(run_text, blobs, blob_spec, split, judge):
    result = run_text(blob_spec("restarts 6", split), data=blobs)
    losses = [run.scores[judge]["loss"] for run in result.runs]
    assert len(set(losses)) == 6
    assert [run.restart for run in result.runs if run.kept] == [np.argmin(losses)]
    assert result.scores[judge]["loss"] == min(losses)


def test_a_tie_goes_to_the_first_restart(run_text, blobs):
    spec = "predict kind; network { output { init zeros } }; train { restarts 3 }"
    spec += "; stop when epoch >= 0"
    assert run_text(spec, data=blobs, engine="numpy").kept.restart == 0


def test_mean_and_deviation_are_over_the_restarts(run_text, blobs, blob_spec):
    result = run_text(blob_spec("restarts 6"), data=blobs)
    losses = [run.scores["test"]["loss"] for run in result.runs]
    assert result.mean["test"]["loss"] == pytest.approx(np.mean(losses))
    assert result.deviation["test"]["loss"] == pytest.approx(np.std(losses, ddof=1))


@pytest.mark.parametrize("keep", ["average", "vote", "weighted_vote"])
def test_a_committee_decides_as_defined(run_text, blobs, blob_spec, keep):
    result = run_text(blob_spec(f"restarts 6; keep {keep}", stop="epoch >= 1"), data=blobs)
    outputs = member_outputs(result)
    says = np.ones(6)
    if keep == "weighted_vote":
        says = np.array([run.scores["validation"]["accuracy"] for run in result.runs])
    ballots = outputs if keep == "average" else outputs == outputs.max(axis=2, keepdims=True)
    chosen = np.tensordot(says, ballots, 1).argmax(axis=1)
    assert (chosen != outputs[0].argmax(axis=1)).any()
    assert list(result.model.predict(blobs)["predicted_kind"]) == ["abc"[i] for i in chosen]
    right = (chosen == classes_of(blobs))[result.rows["test"]]
    assert result.scores["test"]["accuracy"] == right.mean()


def test_test_rows_have_no_say(run_text, blobs, blob_spec):
    spec = blob_spec(
        "restarts 4; keep weighted_vote; calibrate temperature",
        "validation 20%; test 20%; by random",
    )
    first = run_text(spec, data=blobs)
    spoilt = {name: column.copy() for name, column in blobs.items()}
    spoilt["x"][first.rows["test"]] += 1000
    spoilt["kind"][first.rows["test"]] = "a"
    second = run_text(spec, data=spoilt)
    assert np.array_equal(first.model.predict(blobs), second.model.predict(blobs))
    assert first.scores["test"] != second.scores["test"]


def test_rotating_validation_scores_each_row_once(run_text, blobs, blob_spec):
    result = run_text(blob_spec("restarts 5; keep average", "validation rotating"), data=blobs)
    assert [run.scores["train"]["rows"] for run in result.runs] == [120] * 5
    assert result.scores["validation"]["rows"] == result.scores["train"]["rows"] == 150
    pooled = result.scores["validation"]["loss"]
    assert pooled == pytest.approx(result.mean["validation"]["loss"])
    assert pooled > result.scores["train"]["loss"]


def test_calibration_finds_the_best_temperature(run_text, blobs, blob_spec):
    def validation_loss(result, temperature=1.0):
        rows = result.rows["validation"]
        chances = member_outputs(result)[0, rows] ** (1 / temperature)
        return log_loss(classes_of(blobs)[rows], chances / chances.sum(axis=1, keepdims=True))

    timid = "loss cross_entropy(smoothing = 0.6)"
    plain = run_text(blob_spec(timid), data=blobs)
    calibrated = run_text(blob_spec(f"{timid}; calibrate temperature"), data=blobs)
    least = min(validation_loss(plain, t) for t in np.geomspace(0.1, 2, 30))
    assert validation_loss(calibrated) == pytest.approx(least, abs=0.02)
    assert validation_loss(calibrated) < validation_loss(plain) - 0.03


def test_diverged_restarts_are_left_out_and_counted(run_text):
    data = {"x": np.linspace(-1, 1, 20), "y": np.linspace(-1, 1, 20) ** 2}
    result = run_text(
        """
        predict y
        network { hidden 2 relu; init uniform(-3, 3) }
        train { optimiser plain(rate = 0.4); batch full; restarts 12; keep average }
        stop when epoch >= 100
        """,
        data=data,
        engine="numpy",
    )
    assert 0 < result.diverged < 12
    assert len(result.model.committee.members) == 12 - result.diverged
    assert np.isfinite([result.scores["train"]["loss"], result.mean["train"]["loss"]]).all()
    assert f"left out {result.diverged} of 12 restarts" in result.diagnostics[-1].message


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_the_result_does_not_depend_on_jobs(run_text, blobs, blob_spec, engine):
    spec = blob_spec("restarts 3; keep average", "validation 20%; folds 2", "epoch >= 3")
    found = [run_text(spec, data=blobs, jobs=jobs, engine=engine) for jobs in (1, 5)]
    one, many = ({**each.to_json(weights=True), "seconds": None} for each in found)
    assert repr(one) == repr(many)


def test_the_seed_changes_the_weights_and_not_the_rows(run_text, blobs, blob_spec):
    one, other = (run_text(blob_spec(), data=blobs, seed=seed) for seed in (1, 2))
    assert np.array_equal(one.rows["test"], other.rows["test"])
    assert one.scores["test"]["loss"] != other.scores["test"]["loss"]


@pytest.mark.parametrize(
    ("condition", "passed"),
    [
        ("test.accuracy >= 50%", True),
        ("test.accuracy > 99%", False),
        ("test.accuracy > 99% or epoch == 20", True),
        ("epoch == 20 and train.kind.accuracy < 10%", False),
        ("mean.test.auc > 0.6 and mean.validation.loss < 1 and seconds < 1e6", True),
    ],
)
def test_expectations(run_text, blobs, blob_spec, condition, passed):
    result = run_text(blob_spec("restarts 3", more=f"expect {condition}"), data=blobs)
    assert result.passed is passed


def test_an_expected_mean_is_not_the_best_restart(run_text, blobs, blob_spec):
    result = run_text(blob_spec("restarts 3", more="expect mean.test.loss < 9"), data=blobs)
    assert result.expectations[0].found == {"mean.test.loss": result.mean["test"]["loss"]}
    assert result.mean["test"]["loss"] != result.scores["test"]["loss"]


def test_a_cancel_during_scoring_has_a_sample_scored(compile_text, blob_spec, blobs, monkeypatch):
    program = compile_text(blob_spec("restarts 2", split="", stop="epoch >= 1"), data=blobs)
    asked = []

    def one_at_a_time(forward, inputs, examples):
        for block in examples[:, None]:
            asked.append(len(examples))
            yield block, forward(inputs, block)
            training.cancel()

    monkeypatch.setattr(selection, "MOST_WORK", 1)
    with program.start(jobs=1, paused=True) as training:
        training.step()  # starting the second restart takes blocks too
        monkeypatch.setattr(Forward, "blocks", one_at_a_time)
        result = training.result()
    assert asked.count(150) == 2  # the second block was not scored
    assert result.interrupted and result.scores["train"]["rows"] == selection.FEWEST_ROWS
    assert [each.stopped.epoch for each in result.runs] == [1, 1]


@pytest.mark.parametrize("jobs", [1, 3])
def test_scoring_has_as_many_threads_as_jobs(compile_text, blobs, blob_spec, monkeypatch, jobs):
    bind, seen = Runner.bind, set()

    def noting(runner, *weights, job_examples):
        if "wrong0" in runner.graph.outputs:
            seen.add(allowance().count_threads())
        return bind(runner, *weights, job_examples=job_examples)

    monkeypatch.setattr(Runner, "bind", noting)
    monkeypatch.setattr("nnspec.training.procedure.visible_cores", lambda: 8)
    spec = blob_spec("restarts 3; keep average", "validation rotating")
    assert compile_text(spec, data=blobs).run(jobs=jobs).baselines
    assert seen == {jobs}


def test_scoring_a_paused_network_again_builds_no_graph(
    compile_text, blobs, blob_spec, monkeypatch
):
    program = compile_text(blob_spec("restarts 3", "validation rotating"), data=blobs)
    with program.start(paused=True) as training:
        scores = training.scores()
        with monkeypatch.context() as patch:
            patch.delattr(Runner, "__init__")
            assert training.scores() == scores
