"""The totals that either engine measures, and a stop condition's scores as formulas over them.

A total is named `PART:WHAT` or, for one target, `PART:WHAT:NUMBER`. Totals are weighted by the
examples' sample weight as it stands, so the formulas divide by its mean over the part: `importance`
for the loss, and `weight` for the other scores, which is 1 where they are not weighted.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from nnspec.arrays import Indexes
from nnspec.diagnostics import error
from nnspec.encoding import Examples
from nnspec.engines.backpropagation import (
    apply_sample_weight,
    build_loss_operations,
    sum_loss_terms,
)
from nnspec.engines.task import Task
from nnspec.formula import Formula
from nnspec.formula.tracer import symbol
from nnspec.graph import Operation
from nnspec.graph.builder import part as part_of
from nnspec.graph.operations import Input
from nnspec.network import scores
from nnspec.network.scores import ScoreName

PARTS = ("train", "validation")
FIXED = ("count", "importance", "weight", "spread")  # whatever the network's weights


def build_score_formula(task: Task, name: str) -> Any:
    """Returns a score as a formula over totals, or raises KeyError if the task lacks it."""
    part, score, target, is_mean = ScoreName.named(name)
    if is_mean:  # over the restarts, which no one network can know
        raise KeyError(name)
    if part in PARTS and not target and score in ("loss", "gradient"):
        total = symbol(f"{part}:{score}")
        return loss_from_total(task, part, total) if score == "loss" else total
    targets = [criterion.target.name for criterion in task.criteria] if part in PARTS else []
    numbers = [number for number, other in enumerate(targets) if target in (None, other)]
    by_target = [_build_target_score_formulas(task, part, number) for number in numbers]
    terms = [formulas[score] for formulas in by_target if score in formulas]
    if not terms:
        raise KeyError(name)
    return sum(terms[1:], terms[0]) / len(terms)


def list_score_names(task: Task, parts: tuple[str, ...]) -> Iterator[str]:
    has_classes = any(criterion.target.kind == "category" for criterion in task.criteria)
    for part in parts:
        yield from (f"{part}.{x}" for x in scores.EACH_EPOCH if has_classes or x != "accuracy")
        for number, criterion in enumerate(task.criteria):
            prefix = f"{part}.{criterion.target.name}"
            yield from (
                f"{prefix}.{score}" for score in _build_target_score_formulas(task, part, number)
            )


def loss_from_total(task: Task, part: str, total: Any) -> Any:
    return scores.loss(total / symbol(f"{part}:importance"), symbol(f"{part}:count"), task.averaged)


def _build_target_score_formulas(task: Task, part: str, number: int) -> dict[str, Any]:
    def total(what: str) -> Any:
        return symbol(f"{part}:{what}:{number}") / symbol(f"{part}:weight")

    criterion, rows = task.criteria[number], symbol(f"{part}:count")
    is_class = criterion.target.kind == "category"
    count = rows * (criterion.target.decoder.units if is_class else 1)
    errors = scores.error_scores(count, total("squared"), total("absolute"), total("spread"))
    named = {"loss": loss_from_total(task, part, symbol(f"{part}:loss:{number}")), **errors}
    return named | {"accuracy": scores.accuracy(total("wrong"), rows)} if is_class else named


def list_weight_dependent_totals(formula: Formula, part: str) -> tuple[str, ...]:
    """Names the formula's totals for `part`, such as `train`, that change with the weights."""
    names = (x.removeprefix(f"{part}:") for x in formula.variables if x.startswith(f"{part}:"))
    return tuple(sorted(name for name in names if name.partition(":")[0] not in FIXED))


def fixed_totals(
    task: Task, examples: Examples, part: str, rows: Indexes, wanted: frozenset[str] | None
) -> dict[str, float]:
    """Returns the totals that stay the same in every epoch, such as the count of rows.

    A target's spread is included only if it is `wanted`.
    """
    all_weights = examples.sample_weights
    sample_weights = None if all_weights is None else all_weights[rows].astype(float)
    if sample_weights is not None and not sample_weights.any():
        message = f"`balance` gives every {part} row of one of the networks the weight 0"
        raise error("bad-balance", message, help="leave the rows of weight 0 out of the data")
    row_weights = sample_weights if task.weight_column else None
    totals = {f"{part}:count": float(len(rows))}
    for name, values in (("importance", sample_weights), ("weight", row_weights)):
        totals[f"{part}:{name}"] = 1.0 if values is None else float(values.mean())
    for number, criterion in enumerate(task.criteria):
        name = f"{part}:spread:{number}"
        if wanted is None or name in wanted:
            actual = examples.actual[rows, number]
            totals[name] = scores.spread(criterion.target, actual, row_weights)
    return totals


def build_example_terms(
    task: Task, examples: Examples, names: Iterable[str]
) -> dict[str, Operation]:
    """Returns, for each named total, the operation that gives one example's contribution."""
    network = task.network
    net, output, _ = network.forward(examples.encoded_inputs.units("inputs"))[network.output.name]
    actual = Input("actual", len(task.criteria), double=True)
    apart = cache(lambda: build_loss_operations(task, examples, net, apart=True))

    @cache
    def of_target(number: int) -> dict[str, Operation]:
        target = task.criteria[number].target
        units, wanted = part_of(output, target.units), part_of(actual, range(number, number + 1))
        named = scores.terms(target, units, target.decode(units), wanted)
        return {
            k: apply_sample_weight(v, examples) if task.weight_column else v
            for k, v in named.items()
        }

    def term(name: str) -> Operation:
        what, _, number = name.partition(":")
        if what == "error":  # what training makes of an example, whatever its sample weight
            return sum_loss_terms(build_loss_operations(task, examples, net, training=True))
        if what != "loss":
            return of_target(int(number))[what]
        loss = (
            apart()[int(number)]
            if number
            else sum_loss_terms(build_loss_operations(task, examples, net))
        )
        return apply_sample_weight(loss, examples)

    return {name: term(name) for name in names}
