"""Resuming a checkpoint of version 1: its checksum, digest of the data, defaults and recipe.

A run that was begun in version 1 finishes with the defaults that it began with, even after a
later release has written its checkpoint again.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.compiler import Compiled, Recipe
from nnspec.compiler.common.values import setting_name
from nnspec.compiler.writer import SpecWriter
from nnspec.dataset import Dataset, partition
from nnspec.diagnostics import Diagnostic
from nnspec.engines.totals import PARTS
from nnspec.language.parser import parse
from nnspec.plan import Call, Part, Plan, plan_json
from nnspec.registry import Registry
from nnspec.table import Column, TextColumn
from nnspec.table.column import NumeralColumn
from nnspec.training.ranking import fit_score_name

KEEPS_DEFAULTS = Diagnostic(
    "old-checkpoint",
    "an earlier nnspec began this checkpoint, so the run keeps its defaults",
    help="they let repeated rows fall on both sides of a split; a fresh run does not",
    severity="note",
)
# How a plan of its recipe is told from one written by hand, and which settings that recipe chose.
_RECIPE_SHAPE = [(64, "mish"), (64, "mish"), (None, None)]
_RECIPE_LAYER = ("init", "init biases", "pace", "pace biases")
_RECIPE_TRAIN = ("loss", "optimiser", "pace", "schedule", "batch", "restarts", "keep", "calibrate")


def checksum_items(arrays: Mapping[str, Array]) -> list[Any]:
    """Returns the items that version 1 hashed for its checksum: each array and its header."""
    named = sorted(arrays.items())
    return [f"{name} {a.dtype} {a.shape}" for name, a in named] + [a for _, a in named]


def data_digest_items(dataset: Dataset, is_large: bool) -> Iterator[Any]:
    """Yields the column names and values that version 1 hashed to identify the data.

    Cells were hashed as text, except varied numbers in a delimited file of 2 MB or more.
    """
    yield dataset.origins.astype(np.int8)
    for column in dataset.table.columns:
        yield column.name
        is_text = isinstance(column, TextColumn | NumeralColumn)
        if is_text and not (is_large and _was_read_as_numbers(column)):
            yield json.dumps(column.as_text().vocabulary.spellings)
            yield column.as_text().cells.astype("<f8")
        else:
            yield column.loose_numbers().astype("<f8")


def _was_read_as_numbers(column: Column) -> bool:
    first = column.take(slice(500))
    spellings = set(first.take(~first.missing).texts())
    is_whole = all(spelling.lstrip("-").isdecimal() for spelling in spellings)
    is_plain = all(re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]\d+)?([eE].+)?", s) for s in spellings)
    has_strays = (np.isnan(column.loose_numbers()) & ~column.missing).any()
    return is_plain and not has_strays and len(spellings) > (len(first) / 2 if is_whole else 20)


def with_reader_defaults(stored: Plan, registry: Registry) -> Plan:
    """Returns a stored plan with defaults for the options that its readers have since gained."""

    def reader(call: Call | None) -> Call | None:
        plugin = registry.find("reader", call.name) if call else None
        return Call(call.name, {**plugin.defaults, **call.arguments}) if call and plugin else call

    def part(old: Part | None) -> Part | None:
        return old and replace(old, reader=reader(old.reader))

    split, data = stored.split, replace(stored.data, reader=reader(stored.data.reader))
    split = replace(split, validation=part(split.validation), test=part(split.test))
    filled = replace(stored, data=data, split=split)
    return plan_json.from_json(plan_json.to_json(filled))  # in which tuples are lists


def reconstruct_recipe(stored: Plan, compiled: Compiled) -> Recipe | None:
    """Reconstructs the recipe from the plan of an old checkpoint, which did not store it."""
    defaults, writer = compiled.plan.defaults, SpecWriter(stored)
    spec = parse(compiled.text, compiled.name)
    if "budget" in map(setting_name, spec.block("train")):
        return compiled.recipe  # another spec began it, as there was no such setting
    if spec.first("stop"):
        return None  # a spec with a `stop` had none
    shape = [(layer.size, layer.function and layer.function.name) for layer in stored.layers]
    if shape != _RECIPE_SHAPE:
        return compiled.recipe  # another spec began it
    open_to_it = (x for x in stored.inputs if f"encode.{x.columns[0]}" in defaults)
    numbers = [x.encoders for x in open_to_it if x.kind == "number"]
    encoders = f"numbers: {', '.join(map(writer.call, numbers[0]))}" if numbers else ""
    lines = [*map(writer.layer_line, range(len(stored.layers) - 1)), "output from all"]
    layers = (
        f"{line} {_format_settings_block(writer.layer_settings(layer), _RECIPE_LAYER)}"
        for line, layer in zip(lines, stored.layers, strict=True)
    )
    losses = [writer.call(x.loss) for x in stored.targets if x.loss.name == "cross_entropy"]
    train = writer.train() | {"loss": next(iter(losses), "cross_entropy")}
    train |= {"keep": "average", "calibrate": "temperature"}  # which a first choice may not show
    statements = f"""
        encode {{ {encoders} }}
        split {_format_settings_block(writer.split(), ["validation", "test"])}
        network {{ {"; ".join(layers)} }}
        train {_format_settings_block(train, _RECIPE_TRAIN)}
        stop when {stored.stop.text}
    """
    return Recipe.from_json({"shared": statements, "candidates": [("lone", "")], "time_shares": {}})


def _format_settings_block(settings: Mapping[str, str], names: Sequence[str]) -> str:
    return f"{{ {'; '.join(f'{name} {settings[name]}' for name in names if name in settings)} }}"


def with_version1_defaults(compiled: Compiled, stored: Plan) -> Compiled:
    """Returns the compiled spec with version 1's split of the rows and its ranking score."""
    plan, rows = _with_duplicate_rows_ungrouped(compiled.plan), compiled.fitted.rows
    if plan.split != compiled.plan.split:
        rows = partition(plan, compiled.dataset)
    if space := compiled.search:
        by, build = space.by or name_ranking_score(stored), space.build
        space = replace(
            space, by=by, build=lambda choice: _with_duplicate_rows_ungrouped(build(choice))
        )
    return replace(compiled, plan=plan, search=space, fitted=replace(compiled.fitted, rows=rows))


def _with_duplicate_rows_ungrouped(plan: Plan) -> Plan:
    """Returns the plan with repeated rows split independently, unless the spec says otherwise."""
    if "split.repeats" in plan.defaults:
        return replace(plan, split=replace(plan.split, repeats="independent"))
    return plan


def name_ranking_score(plan: Plan) -> str:
    """Names the score by which version 1 ranked a search's candidates."""
    return fit_score_name({target.kind for target in plan.targets})


def upgrade_loop_snapshot(snapshot: dict[str, Array]) -> dict[str, Array]:
    """Returns a version 1 snapshot of an epoch loop, with `importance` and `running` added.

    Version 1 did not weight its losses, and a NaN at epoch 0 shows that a loss is a running one.
    """
    curves = snapshot.get("curves", np.empty((0, 4)))
    running = np.full(len(curves), np.isnan(curves[:1, 1]).any())
    return {"importance": np.ones(len(PARTS)), "running": running, **snapshot}
