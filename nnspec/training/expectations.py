"""Judging `expect` conditions on a finished result."""

import math

from nnspec.engines.referee import COMPARISONS
from nnspec.plan import Comparison, Condition, Junction, leaves
from nnspec.training.result import Expectation, Result


def judge(condition: Condition, result: Result) -> Expectation:
    names = [leaf.name for leaf in leaves(condition) if isinstance(leaf, Comparison)]
    found = {name: _value(name, result) for name in names}

    def holds(part: Condition) -> bool:
        if isinstance(part, Junction):
            return (all if part.operator == "and" else any)(map(holds, part.conditions))
        assert isinstance(part, Comparison)
        value = found[part.name]
        # A mean of shares may miss its exact value, such as 90%, by a rounding error.
        value = part.value if math.isclose(value, part.value, rel_tol=1e-14) else value
        return not math.isnan(value) and bool(COMPARISONS[part.operator](value, part.value))

    return Expectation(condition.text, holds(condition), found)


def _value(name: str, result: Result) -> float:
    """NaN, which meets no expectation, where the result has no such score."""
    if name == "epoch":
        return result.stopped.epoch
    if name == "seconds":
        return result.seconds["train"]
    part, _, rest = name.removeprefix("mean.").partition(".")
    target, _, score = rest.rpartition(".")
    over_restarts = name.startswith("mean.") and part in result.mean
    scores = (result.mean if over_restarts else result.scores).get(part, {})
    if target:
        scores = scores.get("targets", {}).get(target, {})
    return float(scores.get(score, math.nan))
