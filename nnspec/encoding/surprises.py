"""Counts of what a model meets in new rows and never met in training."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from nnspec.diagnostics import Diagnostic
from nnspec.encoding.encoding import Encoding, Field
from nnspec.table import UNSEEN, Column, Table
from nnspec.table.wording import counted, listed

_EXAMPLES = 3


@dataclass
class Surprises:
    """`add` each chunk of rows, and then ask for the notes."""

    encoding: Encoding
    unseen: Counter[str] = field(default_factory=Counter)
    far: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, table: Table) -> None:
        for known in self.encoding.fields:
            column = table[known.name]
            if known.kind == "number":
                self.far[known.name] += _far(known, column)
            elif known.kind == "category":
                rows = np.flatnonzero(column.lookup(known.categories) == UNSEEN)
                self._meet(known.name, column.take(rows).texts())
        for window in self.encoding.windows:
            text = "".join(table[window.column].texts())
            self._meet(window.column, [symbol for symbol in text if symbol not in window.alphabet])

    def _meet(self, name: str, labels: list[str]) -> None:
        self.unseen[name] += len(labels)
        self.examples[name] = [*dict.fromkeys(self.examples.get(name, []) + labels)][:_EXAMPLES]

    def notes(self) -> list[Diagnostic]:
        fields = {known.name: known for known in self.encoding.fields}
        unseen = [
            Diagnostic(
                "unseen-category",
                f"`{name}` has {counted(count, 'value')} that training never saw, "
                f"such as {listed(self.examples[name])}",
                help="they were given a neutral code",
                severity="warning",
            )
            for name, count in (+self.unseen).items()
        ]
        far = [
            Diagnostic(
                "far-value",
                f"`{name}` has {counted(count, 'value')} far outside its training range, "
                f"{fields[name].low:g} to {fields[name].high:g}",
                help="check the column's units; such predictions are extrapolations",
                severity="warning",
            )
            for name, count in (+self.far).items()
        ]
        return [
            *_abridged(unseen, +self.unseen, "that training never saw"),
            *_abridged(far, +self.far, "far outside their training ranges"),
        ]


def _abridged(notes: list[Diagnostic], counts: Counter[str], what: str) -> list[Diagnostic]:
    """A note for each of the first few columns, and one for all the rest."""
    if len(notes) <= _EXAMPLES + 1:
        return notes
    rest = list(counts.values())[_EXAMPLES:]
    message = f"{len(rest):,} more columns have {sum(rest):,} values {what}"
    return [*notes[:_EXAMPLES], replace(notes[_EXAMPLES], message=message)]


def _far(known: Field, column: Column) -> int:
    """How many values lie further outside the training range than that range is wide."""
    values, width = column.numbers(known.style), known.high - known.low
    return int(np.count_nonzero((values < known.low - width) | (values > known.high + width)))
