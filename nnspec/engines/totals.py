"""The totals that either engine measures, and a stop condition's scores as formulas over them.

A total is named `PART:WHAT` or, for one target, `PART:WHAT:NUMBER`. Totals are weighted by the
examples' importance as it stands, so the formulas divide by its mean over the part: `importance`
for the loss, and `weight` for the other scores, which is 1 where they are not weighted.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnspec import scores
from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import error
from nnspec.encoding.examples import Examples
from nnspec.engines import backpropagation
from nnspec.engines.machine import Halt
from nnspec.engines.task import Criterion, Task
from nnspec.formula.tracer import symbol

PARTS = ("train", "validation")
FIXED = ("count", "importance", "weight", "spread")  # whatever the network's weights
TALLIED = ("squared", "absolute", "wrong")


def score_formula(task: Task, name: str) -> Any:
    """Raises KeyError for a score that this task does not have."""
    part, _, rest = name.partition(".")
    target, _, score = rest.rpartition(".")
    if part in PARTS and not target and score in ("loss", "gradient"):
        total = symbol(f"{part}:{score}")
        return as_loss(task, part, total) if score == "loss" else total
    each = [
        _target_scores(task, part, number)
        for number, criterion in enumerate(task.criteria)
        if part in PARTS and target in ("", criterion.name)
    ]
    terms = [own[score] for own in each if score in own]
    if not terms:
        raise KeyError(name)
    return sum(terms[1:], terms[0]) / len(terms)


def score_names(task: Task, parts: tuple[str, ...]) -> Iterator[str]:
    has_classes = any(criterion.kind == "category" for criterion in task.criteria)
    for part in parts:
        yield from (f"{part}.{x}" for x in scores.EACH_EPOCH if has_classes or x != "accuracy")
        for number, criterion in enumerate(task.criteria):
            yield from (f"{part}.{criterion.name}.{x}" for x in _target_scores(task, part, number))


def as_loss(task: Task, part: str, total: Any) -> Any:
    return scores.loss(total / symbol(f"{part}:importance"), symbol(f"{part}:count"), task.averaged)


def _target_scores(task: Task, part: str, number: int) -> dict[str, Any]:
    def total(what: str) -> Any:
        return symbol(f"{part}:{what}:{number}") / symbol(f"{part}:weight")

    criterion, rows = task.criteria[number], symbol(f"{part}:count")
    is_class = criterion.kind == "category"
    count = rows * (criterion.decoder.units if is_class else 1)
    errors = scores.Errors(count, total("squared"), total("absolute"), total("spread"))
    found = {"loss": as_loss(task, part, symbol(f"{part}:loss:{number}")), **errors.scores()}
    return found | {"accuracy": scores.accuracy(total("wrong"), rows)} if is_class else found


def _wanted(
    criterion: Criterion, examples: Examples, rows: Indexes, units: slice, n: int
) -> Floats:
    """What errors are measured from: a class's code, or a number in its own units."""
    if criterion.kind == "category":
        return examples.targets[rows, units].astype(np.float64)
    return examples.actual[rows, n, None]


def _weighting(task: Task, examples: Examples, rows: Indexes) -> tuple[Floats | None, ...]:
    """The rows' weights in the loss, and in the other scores."""
    if examples.importance is None:
        return None, None
    importance = examples.importance[rows].astype(np.float64)
    return importance, importance if task.weight_column else None


def fixed_totals(task: Task, examples: Examples, part: str, rows: Indexes) -> dict[str, float]:
    importance, row_weights = _weighting(task, examples, rows)
    if importance is not None and not importance.any():
        message = f"`balance` gives every {part} row of one of the networks the weight 0"
        raise error("bad-balance", message, help="leave the rows of weight 0 out of the data")
    totals = {f"{part}:count": float(len(rows))}
    for name, values in (("importance", importance), ("weight", row_weights)):
        totals[f"{part}:{name}"] = 1.0 if values is None else float(values.mean())
    for number, (criterion, _, units) in enumerate(task.heads()):
        wanted = _wanted(criterion, examples, rows, units, number)
        totals[f"{part}:spread:{number}"] = scores.spread(wanted, row_weights)
    return totals


def measure(
    task: Task, weights: Floats, examples: Examples, part: str, rows: Indexes, halt: Halt
) -> dict[str, float]:
    """The totals of a fresh pass."""
    names = ("loss", *TALLIED)
    sums = np.zeros((len(task.criteria), len(names)))
    for block in backpropagation.blocks(rows, backpropagation.row_width(task.network)):
        halt.check()
        last = task.network.forward(weights, examples.inputs[block])[task.network.output.name]
        importance, row_weights = _weighting(task, examples, block)
        for number, (criterion, _, units) in enumerate(task.heads()):
            output = last.output[:, units]
            x = criterion.argument(last.net[:, units], output)
            answers = criterion.decoder.decode(output)
            got = output if criterion.kind == "category" else answers[:, None]
            wanted = _wanted(criterion, examples, block, units, number)
            sums[number] += (
                criterion.total_loss(x, examples.targets[block, units], importance),
                *scores.error_sums(got, wanted, row_weights),
                scores.weighted_sum(answers != examples.actual[block, number], row_weights),
            )
    totals = {
        f"{part}:{what}:{number}": total
        for number, row in enumerate(sums.tolist())
        for what, total in zip(names, row, strict=True)
    }
    return {f"{part}:loss": float(sums[:, 0].sum()), **totals}
