"""The scores that a stop condition can name, as formulas over totals that either engine measures.

A total is named `PART:WHAT` or, for one target, `PART:WHAT:NUMBER`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding.examples import Examples
from nnspec.engines import backpropagation
from nnspec.engines.machine import Halt
from nnspec.engines.task import Criterion, Task
from nnspec.formula.tracer import symbol

PARTS = ("train", "validation")
SCORES = ("loss", "sse", "mse", "rmse", "mae", "r2", "accuracy", "gradient")


def score_formula(task: Task, name: str) -> Any:
    """Raises KeyError for a score that this task does not have."""
    part, _, rest = name.partition(".")
    target, _, score = rest.rpartition(".")
    if part not in PARTS or score not in SCORES or (score == "gradient" and target):
        raise KeyError(name)
    if score == "gradient":
        return symbol(f"{part}:gradient")
    terms = [
        _target_score(task, part, score, number)
        for number, criterion in enumerate(task.criteria)
        if target in ("", criterion.name) and (score != "accuracy" or criterion.kind == "category")
    ]
    if not terms:
        raise KeyError(name)
    if score == "loss" and not target:
        return as_loss(task, part, symbol(f"{part}:loss"))
    return sum(terms[1:], terms[0]) / len(terms)


def score_names(task: Task, parts: tuple[str, ...]) -> Iterator[str]:
    classes = [criterion.name for criterion in task.criteria if criterion.kind == "category"]
    for part in parts:
        yield from (f"{part}.{score}" for score in SCORES if classes or score != "accuracy")
        for criterion in task.criteria:
            scores = SCORES[: -1 if criterion.name in classes else -2]
            yield from (f"{part}.{criterion.name}.{score}" for score in scores)


def as_loss(task: Task, part: str, total: Any) -> Any:
    return total / symbol(f"{part}:count") if task.averaged else total


def _target_score(task: Task, part: str, score: str, number: int) -> Any:
    def total(what: str) -> Any:
        return symbol(f"{part}:{what}:{number}")

    criterion, count = task.criteria[number], symbol(f"{part}:count")
    values = count * (criterion.decoder.units if criterion.kind == "category" else 1)
    return {
        "loss": lambda: as_loss(task, part, total("loss")),
        "sse": lambda: total("squared") / 2,
        "mse": lambda: total("squared") / values,
        "rmse": lambda: np.sqrt(total("squared") / values),
        "mae": lambda: total("absolute") / values,
        "r2": lambda: 1 - total("squared") / total("spread"),
        "accuracy": lambda: total("correct") / count,
    }[score]()


def _wanted(
    criterion: Criterion, examples: Examples, rows: Indexes, units: slice, n: int
) -> Floats:
    """What errors are measured from: a class's code, or a number in its own units."""
    if criterion.kind == "category":
        return examples.targets[rows, units].astype(np.float64)
    return examples.actual[rows, n, None]


def fixed_totals(task: Task, examples: Examples, part: str, rows: Indexes) -> dict[str, float]:
    """The totals that do not depend on the weights."""
    totals = {f"{part}:count": float(len(rows))}
    for number, (criterion, _, units) in enumerate(task.heads()):
        wanted = _wanted(criterion, examples, rows, units, number)
        totals[f"{part}:spread:{number}"] = float(wanted.var(axis=0).sum() * len(rows))
    return totals


def measure(
    task: Task, weights: Floats, examples: Examples, part: str, rows: Indexes, halt: Halt
) -> dict[str, float]:
    """The totals of a fresh pass."""
    sums = np.zeros((len(task.criteria), 4))
    for block in backpropagation.blocks(rows, backpropagation.row_width(task.network)):
        halt.check()
        last = task.network.forward(weights, examples.inputs[block])[task.network.output.name]
        importance = 1.0 if examples.importance is None else examples.importance[block, None]
        for number, (criterion, _, units) in enumerate(task.heads()):
            output = last.output[:, units]
            x = backpropagation.loss_argument(criterion, last.net[:, units], output)
            losses = criterion.scored.evaluate("error", x=x, target=examples.targets[block, units])
            answers = criterion.decoder.decode(output)
            got = output if criterion.kind == "category" else answers[:, None]
            errors = got - _wanted(criterion, examples, block, units, number)
            sums[number] += (
                criterion.share * (losses * importance).sum(dtype=np.float64),
                np.square(errors).sum(),
                np.abs(errors).sum(),
                np.count_nonzero(answers == examples.actual[block, number]),
            )
    totals = {
        f"{part}:{what}:{number}": total
        for number, row in enumerate(sums.tolist())
        for what, total in zip(("loss", "squared", "absolute", "correct"), row, strict=True)
    }
    return {f"{part}:loss": float(sums[:, 0].sum()), **totals}
