"""The parts that data itself declares, such as the folders `train` and `test`."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.plan import Split
from nnspec.table import Table
from nnspec.table.table import TEST, VALIDATION
from nnspec.wording import counted

HELD_OUT_PARTS = {"validation": VALIDATION, "test": TEST}


def note_replaced_parts(table: Table, split: Split) -> Iterator[Diagnostic]:
    """Yields a note for each declared part that the split does not hold out as it is."""
    for name, part in (("validation", split.validation), ("test", split.test)):
        count = 0 if table.parts is None else int(np.sum(table.parts == HELD_OUT_PARTS[name]))
        if count and not (part and part.declared):
            finding = f"the data declares {counted(count, f'{name} row')}"
            message = f"{finding}, but `split` states `{name}`, so that part is pooled"
            message += " with the training part"
            advice = f"to hold it out, write `{name} declared`"
            yield Diagnostic("replaced-part", message, table.span, advice, "note")


def choose_rows_to_score(table: Table) -> tuple[Indexes, list[Diagnostic]]:
    """Returns the declared test rows, or else the validation rows, or else all, with any note."""
    if table.parts is None:
        return np.arange(len(table)), []
    for name in ("test", "validation"):
        if len(rows := np.flatnonzero(table.parts == HELD_OUT_PARTS[name])):
            message = f"the data declares its parts, so only its {name} part is scored"
            message += f": {len(rows):,} of {counted(len(table), 'row')}"
            return rows, [Diagnostic("scored-part", message, table.span, severity="note")]
    message = "the data declares all these rows to be for training, so the scores may flatter"
    return np.arange(len(table)), [Diagnostic("scored-part", message, table.span, None, "warning")]
