"""Resuming a checkpoint of version 1: its checksum, its digest of the data, and its defaults.

A run that was begun in version 1 finishes with the defaults that it began with, even after a
later release has written its checkpoint again.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec import plan_json
from nnspec.arrays import Array
from nnspec.compiler import Search
from nnspec.dataset import Dataset
from nnspec.diagnostics import Diagnostic
from nnspec.engines.totals import PARTS
from nnspec.plan import Call, Part, Plan
from nnspec.registry import Registry
from nnspec.table import Column, TextColumn
from nnspec.table.column import NumeralColumn

KEEPS_DEFAULTS = Diagnostic(
    "old-checkpoint",
    "an earlier nnspec began this checkpoint, so the run keeps its defaults",
    help="they let repeated rows fall on both sides of a split; a fresh run does not",
    severity="note",
)


def checksummed(arrays: Mapping[str, Array]) -> list[Any]:
    """Lists what its checksum is a digest of: the arrays, and not the whole file."""
    named = sorted(arrays.items())
    return [f"{name} {a.dtype} {a.shape}" for name, a in named] + [a for _, a in named]


def contents(dataset: Dataset, is_large: bool) -> Iterator[Any]:
    """Gives what its digest of the data covers, which followed the storage of its readers.

    They kept spellings, except for the varied numbers of a large delimited file (2 MB or more).
    """
    yield dataset.origins.astype(np.int8)
    for column in dataset.table.columns:
        yield column.name
        is_text = isinstance(column, TextColumn | NumeralColumn)
        if is_text and not (is_large and _is_varied(column)):
            yield json.dumps(column.as_text().vocabulary.spellings)
            yield column.as_text().cells.astype("<f8")
        else:
            yield column.loose_numbers().astype("<f8")


def _is_varied(column: Column) -> bool:
    first = column.take(slice(500))
    spellings = set(first.take(~first.missing).texts())
    is_whole = all(each.lstrip("-").isdecimal() for each in spellings)
    is_plain = all(re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]\d+)?([eE].+)?", s) for s in spellings)
    has_strays = (np.isnan(column.loose_numbers()) & ~column.missing).any()
    return is_plain and not has_strays and len(spellings) > (len(first) / 2 if is_whole else 20)


def with_new_options(held: Plan, registry: Registry) -> Plan:
    """Gives the readers in a plan of version 1 the options that they have gained since."""

    def reader(call: Call | None) -> Call | None:
        plugin = registry.find("reader", call.name) if call else None
        return Call(call.name, {**plugin.defaults, **call.arguments}) if call and plugin else call

    def part(own: Part | None) -> Part | None:
        return own and replace(own, reader=reader(own.reader))

    split = replace(held.split, validation=part(held.split.validation), test=part(held.split.test))
    filled = replace(held, data=replace(held.data, reader=reader(held.data.reader)), split=split)
    return plan_json.from_json(plan_json.to_json(filled))  # in which tuples are lists


def with_first_defaults(plan: Plan, held: Plan) -> Plan:
    """Takes from a plan of version 1 what the spec leaves to a default that has since changed."""
    if "split.repeats" in plan.defaults:
        plan = replace(plan, split=replace(plan.split, repeats="independent"))
    if "recipe" in plan.defaults and "train.batch" not in plan.defaults:
        plan = replace(plan, stop=held.stop)  # the epochs took no account of a stated batch
    if "recipe" in plan.defaults and "train.loss" in plan.defaults and not plan.split.validation:
        losses = {target.name: target.loss for target in held.targets}  # `validation 0.0` smoothed
        targets = (replace(each, loss=losses.get(each.name, each.loss)) for each in plan.targets)
        plan = replace(plan, targets=tuple(targets))
    return plan


def search_with_first_defaults(space: Search, held: Plan) -> Search:
    return replace(space, build=lambda choice: with_first_defaults(space.build(choice), held))


def completed(snapshot: dict[str, Array]) -> dict[str, Array]:
    """Adds what a loop's snapshot lacks.

    It divided each part's loss by the rows alone, and only a running loss has no value at epoch 0.
    """
    curves = snapshot.get("curves", np.empty((0, 4)))
    running = np.full(len(curves), np.isnan(curves[:1, 1]).any())
    return {"importance": np.ones(len(PARTS)), "running": running, **snapshot}
