"""`shape`: which input columns are a picture's pixels, where no reader says so."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nnspec.compiler.common.settings import LAYER, Settings
from nnspec.compiler.common.values import group_of
from nnspec.compiler.context import Context, need
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.compiler.settings.reading import resolve_settings
from nnspec.diagnostics import SpecError
from nnspec.table import Picture

SHAPE = "network.shape"


def declare_picture(context: Context, roles: ColumnRoles, candidate: Settings) -> None:
    """Marks the columns that a candidate's `shape` describes as the table's picture.

    They are all the inputs, or else those after a layer's `from`. If none are as many as the shape
    needs, nothing is marked, and the planner reports it.
    """
    columns, scratch = need(context.columns), context.fork(candidate)
    scratch.settings = resolve_settings(scratch, candidate.only("network", "train"))
    inputs = roles.without_weight_column(scratch.settings.get("train.balance")).inputs
    declared, shape = columns.table.picture, scratch.settings.get(SHAPE)
    if not shape or (declared and set(declared.columns) <= set(inputs)):
        return
    for names in (inputs, *_list_layer_columns(scratch, inputs)):
        if len(names) == math.prod(shape):
            table, picture = columns.table, Picture(shape, tuple(names))
            marked = partial(replace, table, picture=picture)
            columns.table = context.memo.cached("picture", (table, picture), marked)
            return


def _list_layer_columns(context: Context, inputs: list[str]) -> Iterator[list[str]]:
    """Yields, for each layer, the inputs that it names after `from`."""
    columns = need(context.columns)
    for layer in context.settings.all(LAYER):
        names: list[str] = []
        for value in layer.line.sources:
            with suppress(SpecError):  # a layer's name, or a fault that the planner reports
                kinds = group_of(value)
                alike = [name for name in inputs if columns[name].kind in kinds]
                names += alike if kinds else columns.select(value)
        yield list(filter(set(inputs).__contains__, names))
