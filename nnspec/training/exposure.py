"""The rows that a run's model has learnt from, and the scores that an earlier model may spoil."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from nnspec.dataset import Dataset, Partition
from nnspec.dataset.seen import NO_ROWS, Exposure, Use
from nnspec.diagnostics import Diagnostic
from nnspec.model import Model
from nnspec.training.result import Result
from nnspec.wording import listing

T = TypeVar("T")


def remember_rows(model: Model, dataset: Dataset, rows: Partition, group: str | None) -> Model:
    """Gives the model a memory of these rows and their groups, and of all that it started with."""
    seen = dataset.exposure.seen if dataset.exposure else NO_ROWS
    columns = model.columns, model.target_columns
    spared = max(0, len(dataset.own_rows) - len(rows.train) - len(rows.validation))
    seen = seen.joined(dataset.table, *columns, rows.train, rows.validation, spared, group)
    return replace(model, source=replace(model.source, seen=seen))


def mark_suspect_parts(
    result: Result, exposure: Exposure, note: Callable[[Diagnostic], None]
) -> Result:
    """Renames each part that holds rows which the earlier model may have used, and says why."""
    held_out = {
        "validation": ([network.rows.validation for network in result.restarts], Use.VALIDATED),
        "test": ([network.rows.test for network in result.restarts], Use.NONE),
        "folds": ([network.rows.test for network in result.folds], Use.NONE),
    }
    names = {
        part: f"suspect_{part}"
        for part, (turns, most) in held_out.items()
        if part in result.scores and any((exposure.uses[rows] > most).any() for rows in turns)
    }
    if not names:
        return result

    def rename(by_part: Mapping[str, T]) -> dict[str, T]:
        return {names.get(part, part): value for part, value in by_part.items()}

    marked = replace(
        result,
        rows=rename(result.rows),
        scores=rename(result.scores),
        mean=rename(result.mean),
        deviation=rename(result.deviation),
        baselines={name: rename(scores) for name, scores in result.baselines.items()},
        runs=tuple(replace(network, scores=rename(network.scores)) for network in result.runs),
    )
    cause = exposure.doubt or "has already used too many of these rows"
    message = f"the starting model {cause}, so {listing(names.values())} may flatter it"
    if "validation" in names and any(target.interval for target in result.plan.targets):
        message += ", and the interval may be too narrow"
    advice = (
        "no `expect` reads such scores; `nnspec evaluate` scores rows that you know to be new, "
        "or train afresh"
    )
    note(Diagnostic("suspect-scores", message, help=advice, severity="warning"))
    return marked
