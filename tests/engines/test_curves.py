"""What a learning curve holds and is called, also after a snapshot is restored."""

import json
from pathlib import Path

import numpy as np
import pytest

from nnspec.engines import Halt
from nnspec.training.checkpoint_version1 import upgrade_loop_snapshot
from tests.by_hand import outputs_of

ENGINES = pytest.mark.parametrize("engine", ["native", "numpy"])
SPEC = """
    predict y0; inputs x0..x2; split {{ validation 25% }}; network {{ hidden 2 tanh }}
    train {{ optimiser plain(0.02); batch 4; precision double; restore last; {train} }}
    stop when epoch >= 6
"""


def finished(run):
    while not run.done:
        run.advance(Halt())
    return run.networks()[0]


@pytest.mark.parametrize(
    ("options", "name", "other"),
    [([], "running", "train"), (["--report", "r.html"], "train", "running")],
)
def test_the_terminal_names_the_training_curve(cli, write, options, name, other):
    write("wave.csv", "x,y\n" + "".join(f"{np.sin(n)},{np.sin(n) ** 3}\n" for n in range(40)))
    text = """
        data "wave.csv"; predict y; split { validation 20% }; train { loss sse }
        network { hidden 2 tanh }; stop when epoch >= 30
    """
    printed = cli("run", write("wave.nn", text), *options).stdout
    drawn = "".join(line for line in printed.splitlines() if "┤" in line or "│" in line)
    assert name in drawn and "validation" in drawn and other not in drawn
    assert "loss per row by epoch" in printed


@ENGINES
def test_a_summed_loss_is_drawn_for_one_row(finish, table, engine):
    run = finish(SPEC.format(train="loss sse"), table(), engine, watch=True)
    [outcome], examples = run.networks(), run.compiled_task.examples
    misses = outputs_of(run.task.network, outcome.weights, examples.inputs) - examples.targets
    halves = np.square(misses) / 2
    assert outcome.history.train[-1] == pytest.approx(halves[:30].mean())
    assert outcome.history.validation[-1] == pytest.approx(halves[30:].mean())


def test_a_summed_loss_stays_a_sum_with_no_validation_curve_beside_it(run_text, table):
    text = SPEC.format(train="loss sse").replace("split { validation 25% };", "")
    text = text.replace("restore last;", "").replace("epoch >= 6", "epoch >= 6 or train.loss < 0")
    result = run_text(text, data=table(), engine="numpy")
    assert result.kept.history.train[-1] == pytest.approx(result.scores["train"]["loss"])


@ENGINES
@pytest.mark.parametrize(
    ("watched", "fresh", "running"),
    [(True, [0, 1, 2, 3], [4, 5, 6]), (False, [4, 5, 6], [1, 2, 3])],
)
def test_each_point_keeps_its_name_when_a_run_is_resumed_otherwise(
    start, table, engine, watched, fresh, running
):
    text = SPEC.format(train="")
    first, second = (start(text, table(), engine, watch=x) for x in (watched, not watched))
    while first.epoch < 3:
        first._advance(1)
    second.restore(upgrade_loop_snapshot(first.snapshot()))
    losses = finished(second).history.losses
    assert np.flatnonzero(np.isfinite(losses["train"])).tolist() == fresh
    assert np.flatnonzero(np.isfinite(losses["running"])).tolist() == running


@ENGINES
def test_a_snapshot_of_version_1_ends_as_it_did_then(start, table, engine):
    """Version 1 took it after epoch 3, and scaled a weighted validation loss otherwise."""
    record = json.loads((Path(__file__).parent / "snapshot_1.json").read_text())
    data = table() | {"w": np.arange(40.0)}
    first, second = (start(record["spec"], data, engine) for _ in range(2))
    first.restore(
        upgrade_loop_snapshot({k: np.array(*typed) for k, typed in record["snapshot"].items()})
    )
    second.restore(upgrade_loop_snapshot(first.snapshot()))
    outcome = finished(second)
    assert (outcome.stopped.epoch, outcome.stopped.kept_epoch) == (
        record["epoch"],
        record["kept_epoch"],
    )
    assert outcome.weights == pytest.approx(record["weights"])
    assert outcome.history.validation == pytest.approx(record["validation"])
    assert list(outcome.history.losses) == ["running", "validation"]


def test_the_rates_follow_a_schedule_that_branches(run_text, write):
    plugin = """
        from nnspec import hookimpl

        def halved(progress, epoch):
            "Half the rate, after two epochs."
            return 0.5 if epoch >= 2 else 1.0

        @hookimpl
        def nnspec_schedules(): return [halved]
    """
    text = """
        data table { a y; 0 0; 1 1.5; 2 3 }; predict y; network { output linear }
        train { optimiser plain(0.1); schedule halved }; stop when epoch >= 3
    """
    result = run_text(text, plugins=[write("halved.py", plugin)])
    assert result.kept.history.rate.tolist() == [0.1, 0.1, 0.05, 0.05]
