"""A blend's candidates race, so that only those that earn a share train all their restarts."""

from dataclasses import replace

import numpy as np
import pytest

import nnspec
from nnspec.views.summary import tabulate_candidates

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# `left` and `right` each see half of the answer, `whole` and `again` all of it, and `blind` none.
INPUTS = {"left": "a", "right": "b", "blind": "c", "whole": "a, b", "again": "b, a"}


def table(rows=200, rare=0.5):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, rows))
    size = a + b + noise
    kind = np.where(size > np.quantile(size, 1 - rare), "y", "n")
    return {"a": a, "b": b, "c": c, "size": size, "kind": kind}


def spec(names=("left", "right", "blind"), search="race 1", target="size"):
    candidates = (f"candidate {x} {{ network {{ output from {INPUTS[x]} }} }}" for x in names)
    return f"""
        predict {target}; inputs a, b, c; split {{ validation rotating; test none }}
        train {{ optimiser adam(0.1); batch 500; restarts 4; keep average }}
        stop when epoch >= 20
        {"; ".join(candidates)}
        search {{ keep blend; {search} }}
    """


def run(text, data=None, jobs=1, **options):
    return nnspec.compile(text, data=data or table()).run(engine="numpy", jobs=jobs, **options)


def dropped(result):
    return {x.name: x.dropped_after for x in result.search.candidates if x.dropped_after}


def members(result):
    return result.model.committee.members


@pytest.fixture(scope="module")
def raced():
    return run(spec())


def test_the_survivors_give_the_model_that_they_would_without_a_race(raced):
    assert dropped(raced) == {"blind": 1}
    assert np.array_equal(members(raced), members(run(spec(["left", "right"], "race none"))))
    assert "dropped after 1 restart" in str(tabulate_candidates(raced.search).rows[-1])
    assert raced.to_json()["search"]["candidates"][-1]["dropped_after"] == 1


def test_all_the_restarts_are_calibrated_together_and_once():
    texts = (spec(["left", "right"], x, "kind") for x in ("race 1", "race none"))
    first, second = (run(x.replace("batch 500", "calibrate platt")) for x in texts)
    assert np.array_equal(members(first), members(second))


def test_the_preferred_candidate_is_never_dropped():
    assert not dropped(run(spec(search="race 1; prefer blind")))


def test_the_cores_have_no_say(raced):
    assert np.array_equal(members(run(spec(), jobs=4)), members(raced))


@pytest.mark.parametrize(
    ("names", "rows", "target", "restarts"),
    [
        (["whole", "again"], 4000, "size", 2),
        (["whole", "again"], 1000, "size", 4),  # too few rows to be sure
        (["whole", "again"], 4000, "kind", 4),  # too few of the rare class
        (["left", "right"], 4000, "size", 4),  # the blend gains
        (["whole", "blind"], 4000, "size", 4),  # one leads by far
    ],
)
def test_a_tie_on_enough_rows_ends_the_race(names, rows, target, restarts):
    assert len(members(run(spec(names, "race 2", target), table(rows, rare=0.02)))) == restarts


@pytest.mark.parametrize("loops", [1, 3, 4, 6])
def test_cancelling_gives_a_model_and_a_checkpoint_the_rest(raced, tmp_path, loops):
    program, options = nnspec.compile(spec(), data=table()), {"checkpoint": tmp_path / "saved"}
    with program.start(engine="numpy", jobs=1, paused=True, **options) as training:
        for epochs in [20] * loops + [2]:
            training.step(epochs)
        training.cancel()
        assert training.result().interrupted and training.result().model
    with program.start(engine="numpy", **options) as training:
        assert np.array_equal(members(training.result()), members(raced))
        assert training.status.finished == training.status.networks == 4 + 4 + 1
    with pytest.raises(nnspec.SpecError, match="another search"):
        run(spec(search="race 2"), **options)


def test_a_race_is_written_out():
    search = nnspec.compile(spec(), data=table()).compiled.search
    assert "race 1" in search.settings() and replace(search, race=None).settings() == ["keep blend"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("keep blend", "keep best", "without a blend"), ("race 1", "race 4", "`restarts` is larger")],
)
def test_a_race_that_can_drop_nothing_gets_a_warning(old, new, reason):
    program = nnspec.compile(spec().replace(old, new), data=table())
    assert any(reason in x.message for x in program.diagnostics)
    assert program.compiled.search.race is None
