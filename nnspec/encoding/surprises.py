"""Counts of what a model meets in new rows and never met in training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.forms import Field
from nnspec.table import MISSING, UNSEEN, Column, Table
from nnspec.table.missing_codes import is_customary
from nnspec.table.numerals import spell
from nnspec.wording import counted, listed

_EXAMPLES = 3
_STAND_INS = "a number was given the training median, and a category a neutral code"


@dataclass
class Surprises:
    """`add` each chunk of rows, and then ask for the notes."""

    encoding: Encoding
    unseen: Counter[str] = field(default_factory=Counter)
    far: Counter[str] = field(default_factory=Counter)
    gaps: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)  # gaps in rows to forecast
    codes: dict[str, float] = field(default_factory=dict)  # far values that seem to mean a gap
    examples: dict[str, list[str]] = field(default_factory=dict)
    firsts: dict[str, Diagnostic] = field(default_factory=dict)  # of each kind that has a line

    def report(self, fault: Diagnostic) -> None:
        """Keeps the first warning that begins so, since each chunk may give one."""
        self.firsts.setdefault(fault.message.partition(" where ")[0], fault)

    def add(self, table: Table, are_forecast: bool = False) -> None:
        """Counts what is unusual in the rows. In those that `are_forecast`, every gap is."""
        for known in self.encoding.fields:
            column = table[known.name]
            if known.kind == "number":
                values = column.numbers(known.style)
                if known.floor is not None and (is_low := values <= known.floor).any():
                    self.report(_too_low(column, known, int(is_low.argmax())))
                    values = values[~is_low]
                low, high = known.usual_range
                self._stray(known, values[(values < low) | (values > high)])
                self._miss(known, np.isnan(values), are_forecast)
            elif known.kind == "category":
                indexes = known.indexes(column)
                self._meet(known.name, column.take(np.flatnonzero(indexes == UNSEEN)).texts())
                self._miss(known, indexes == MISSING, are_forecast)
        for window in self.encoding.windows:
            text = "".join(table[window.column].texts())
            self._meet(window.column, [symbol for symbol in text if symbol not in window.alphabet])

    def add_compared(self, table: Table, labels: Mapping[str, Sequence[str]]) -> None:
        """Counts the new labels in columns that only formulas read, given those of training."""
        inputs = {known.name for known in self.encoding.fields}
        for name in labels:
            if name not in inputs and (column := table.find(name)) is not None:
                unseen = np.flatnonzero(column.lookup(labels[name]) == UNSEEN)
                self._meet(name, column.take(unseen).texts())

    def add_offsets(self, column: Column) -> None:
        """Notes any offsets from UTC in a column whose dates had none in training."""
        if (offsets := column.offsets()) is not None and np.isfinite(offsets).any():
            message = f"`{column.name}` has offsets from UTC, and training had none"
            advice = "hours and days follow the clock as written, so it must be training's clock"
            span = column.span(int(np.isfinite(offsets).argmax()))
            self.report(Diagnostic("new-offsets", message, span, advice, "note"))

    def _stray(self, known: Field, far: Array) -> None:
        self.far[known.name] += len(far)
        for end in (far.max(), far.min()) if len(far) and known.style.noun == "number" else ():
            if is_customary(float(end)):
                self.codes[known.name] = float(end)

    def _miss(self, known: Field, missing: Array, are_forecast: bool) -> None:
        if are_forecast or not known.expects_gaps:
            counts = self.unknown if are_forecast else self.gaps
            counts[known.name] += int(np.count_nonzero(missing))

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
                help="they were given a neutral code"
                if name in fields
                else "they equal no label in the spec",
                severity="warning",
            )
            for name, count in (+self.unseen).items()
        ]
        far = [_far(fields[x], count, self.codes.get(x)) for x, count in (+self.far).items()]
        gaps = [
            Diagnostic(
                "unseen-gap",
                f"`{name}` has {counted(count, 'missing value')}, "
                f"and training had {'few' if fields[name].gap_share else 'none'}",
                help=_STAND_INS,
                severity="warning",
            )
            for name, count in (+self.gaps).items()
        ]
        unknown = [
            Diagnostic(
                "unknown-ahead",
                f"`{name}` is missing in {counted(count, 'row')} to forecast",
                help=f"fill it in if it is known ahead; {_STAND_INS}",
                severity="warning",
            )
            for name, count in (+self.unknown).items()
        ]
        return [
            *self.firsts.values(),
            *_abridged(unknown, +self.unknown, "missing in rows to forecast"),
            *_abridged(gaps, +self.gaps, "missing, where training had few or none"),
            *_abridged(unseen, +self.unseen, "that training never saw"),
            *_abridged(far, +self.far, "far outside their training ranges"),
        ]


def _far(known: Field, count: int, code: float | None) -> Diagnostic:
    values = counted(count, "value")
    message = f"`{known.name}` has {values} far outside its training range, {_range(known)}"
    advice = "" if known.style.is_date else "check the column's units; "
    advice += "such predictions are extrapolations"
    if code is not None:
        message += f", and {spell(code)} looks like a code for a missing value"
        option = ReaderOption("missing", [spell(code)])
        advice = Advice("it was taken as a number; if it is a gap, ", option)
    return Diagnostic("far-value", message, help=advice, severity="warning")


def _too_low(column: Column, known: Field, row: int) -> Diagnostic:
    message = f"`{known.name}` cannot be encoded where it is {known.floor:g} or less"
    advice = f"it was taken as the least training value, {known.low:g}"
    return Diagnostic("not-computable", message, column.span(row), advice, "warning")


def _abridged(notes: list[Diagnostic], counts: Counter[str], what: str) -> list[Diagnostic]:
    """A note for each of the first few columns, and one for all the rest."""
    if len(notes) <= _EXAMPLES + 1:
        return notes
    rest = list(counts.values())[_EXAMPLES:]
    message = f"{len(rest):,} more columns have {sum(rest):,} values {what}"
    return [*notes[:_EXAMPLES], replace(notes[_EXAMPLES], message=message)]


def _range(known: Field) -> str:
    spelt = "{:g}".format if known.style.noun == "number" else known.style.spell
    return f"{spelt(known.low)} to {spelt(known.high)}"
