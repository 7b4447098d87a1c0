"""What the tuned recipe needs to know of a spec and its table."""

from collections.abc import Sequence

import numpy as np

from nnspec.compiler import values
from nnspec.compiler.columns import Columns
from nnspec.compiler.context import Context, need
from nnspec.compiler.recipe import Facts
from nnspec.compiler.selection import Goal
from nnspec.compiler.split import declares
from nnspec.compiler.statements import stated
from nnspec.language.tree import Invocation, Number, Value


def find_facts(
    context: Context, rows: int, inputs: Sequence[str], classed: Sequence[Goal], is_typed: bool
) -> Facts:
    """`classed` are the targets that are classes."""

    def value(block: str, setting: str) -> Value | None:
        line = stated(context.spec, block, setting)
        return line.values[0] if line and line.values else None

    columns = need(context.columns)
    own = [columns.table[columns.origin(name)] for name in inputs]
    validation, restarts = value("split", "validation"), value("train", "restarts")
    held_out = value("split", "test") or value("split", "folds") or declares(context, "test")
    return Facts(
        rows=rows,
        numbers=sum(column.kind == "number" for column in own),
        categories=sum(len(c.labels().present) for c in own if c.kind == "category"),
        evenness=min((_evenness(columns, goal) for goal in classed), default=1.0),
        is_typed=is_typed,
        states_held_out_rows=bool(held_out),
        validates=not _is_nothing(validation) if validation else None,
        groups=_groups(columns, value("split", "by")),
        restarts=int(restarts.value) if isinstance(restarts, Number) else None,
        batch=_batch(value("train", "batch"), rows),
    )


def _is_nothing(part: Value) -> bool:
    return part.value == 0 if isinstance(part, Number) else values.is_word(part, "none")


def _batch(value: Value | None, rows: int) -> int | None:
    """A wrong `batch` is reported with the rest of `train`."""
    if isinstance(value, Number):
        return int(min(max(value.value, 1), rows))
    return rows if value else None


def _evenness(columns: Columns, goal: Goal) -> float:
    own = [columns.table[columns.origin(name)] for name in goal.columns]
    if len(own) == 1:
        counts = own[0].labels().counts
    else:
        counts = np.bincount(np.argmax([column.numbers() for column in own], axis=0))
    present = counts[counts > 0]
    return float(present.min() / present.mean()) if len(present) else 1.0


def _groups(columns: Columns, method: Value | None) -> int | None:
    """A wrong `by` is reported with the rest of the split."""
    if not isinstance(method, Invocation) or not method.arguments:
        return None
    column = columns.find(getattr(method.arguments[0], "text", ""))
    return None if column is None else len(column.labels().present)
