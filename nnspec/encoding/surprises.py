"""Counts of what a model meets in new rows and never met in training."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.forms import Field
from nnspec.table import MISSING, UNSEEN, Column, Table
from nnspec.table.missing_codes import is_common_missing_code
from nnspec.table.numerals import spell
from nnspec.wording import counted, listed

_EXAMPLES = 3
# Each kind's code in the order of the notes, and what is said of the columns that get no note.
_KINDS = {
    "unknown-ahead": "missing in rows to forecast",
    "unseen-gap": "missing, where training had few or none",
    "unseen-category": "that training never saw",
    "far-value": "far outside their training ranges",
}
_STAND_INS = "a number was given the training median, and a category a neutral code"


@dataclass
class Surprises:
    """Counts unusual values in each chunk that is added, and then writes notes on them."""

    encoding: Encoding
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and column
    codes: dict[str, float] = field(default_factory=dict)  # far values that seem to mean a gap
    examples: dict[str, list[str]] = field(default_factory=dict)
    firsts: dict[str, Diagnostic] = field(default_factory=dict)  # of each kind that has a line
    picture: Field | None = None  # stands for all the pixels, which are counted as one column
    expects_unseen: Container[str] = ()  # the columns in which a new category is nothing unusual

    def report(self, fault: Diagnostic) -> None:
        """Records a warning, unless it repeats an earlier one apart from its "where" clause."""
        self.firsts.setdefault(fault.message.partition(" where ")[0], fault)

    def add(self, table: Table, are_forecast: bool = False) -> None:
        """Counts the rows' unusual values. In rows that `are_forecast`, every gap counts."""
        pixels = [x for x in self.encoding.raw.number_fields if x.name in table.pixels]
        if pixels and self.picture is None:
            low, high = min(x.low for x in pixels), max(x.high for x in pixels)
            name = f"{pixels[0].name}..{pixels[-1].name}"
            self.picture = replace(pixels[0], name=name, low=low, high=high)
        for stored in self.encoding.fields:
            column, is_pixel = table[stored.name], stored.name in table.pixels
            known = (
                self.picture if self.picture and is_pixel and stored.kind == "number" else stored
            )
            if known.kind == "number":
                values = column.numbers(known.style)
                if known.floor is not None and (is_low := values <= known.floor).any():
                    self.report(_warn_below_lower_bound(column, known, int(is_low.argmax())))
                    values = values[~is_low]
                low, high = known.usual_range
                if known.name not in self.encoding.own_scale_columns:
                    self._count_out_of_range(known, values[(values < low) | (values > high)])
                self._count_gaps(known, np.isnan(values), are_forecast)
            elif known.kind == "category":
                indexes = known.indexes(column)
                if known.name not in self.expects_unseen:
                    self._count_unseen_labels(known.name, column.take(indexes == UNSEEN).texts())
                self._count_gaps(known, indexes == MISSING, are_forecast)
        for window in self.encoding.windows:
            text = "".join(table[window.column].texts())
            self._count_unseen_labels(window.column, [x for x in text if x not in window.alphabet])

    def count_unseen_in_formulas(self, table: Table, labels: Mapping[str, Sequence[str]]) -> None:
        """Counts the labels that training never saw, in columns that only formulas read."""
        inputs = {known.name for known in self.encoding.fields}
        for name in labels:
            if name not in inputs and (column := table.find(name)) is not None:
                unseen = np.flatnonzero(column.lookup(labels[name]) == UNSEEN)
                self._count_unseen_labels(name, column.take(unseen).texts())

    def note_new_utc_offsets(self, column: Column) -> None:
        """Notes any offsets from UTC in a column whose dates had none in training."""
        if (offsets := column.offsets()) is not None and np.isfinite(offsets).any():
            message = f"`{column.name}` has offsets from UTC, and training had none"
            advice = "hours and days follow the clock as written, so it must be training's clock"
            span = column.span(int(np.isfinite(offsets).argmax()))
            self.report(Diagnostic("new-offsets", message, span, advice, "note"))

    def _count_out_of_range(self, known: Field, far: Array) -> None:
        self.counts["far-value", known.name] += len(far)
        for end in (far.max(), far.min()) if len(far) and known.style.noun == "number" else ():
            if is_common_missing_code(float(end)):
                self.codes[known.name] = float(end)

    def _count_gaps(self, known: Field, missing: Array, are_forecast: bool) -> None:
        if are_forecast or not known.expects_gaps:
            kind = "unknown-ahead" if are_forecast else "unseen-gap"
            self.counts[kind, known.name] += int(np.count_nonzero(missing))

    def _count_unseen_labels(self, name: str, labels: list[str]) -> None:
        self.counts["unseen-category", name] += len(labels)
        self.examples[name] = [*dict.fromkeys(self.examples.get(name, []) + labels)][:_EXAMPLES]

    def notes(self) -> list[Diagnostic]:
        """Returns warnings about the unusual values counted, naming only the first few columns."""
        notes = list(self.firsts.values())
        for kind, phrase in _KINDS.items():
            counts = [(name, n) for (code, name), n in self.counts.items() if n and code == kind]
            texts = [self._message_and_advice(kind, *pair) for pair in counts[: _EXAMPLES + 1]]
            if len(rest := [count for _, count in counts[_EXAMPLES:]]) > 1:
                message = f"{len(rest):,} more columns have {sum(rest):,} values {phrase}"
                texts[-1] = message, texts[-1][1]
            notes += (Diagnostic(kind, text, None, advice, "warning") for text, advice in texts)
        return notes

    def _message_and_advice(self, kind: str, name: str, count: int) -> tuple[str, str]:
        fields = filter(None, [*self.encoding.fields, self.picture])
        known = next((field for field in fields if field.name == name), None)
        values = f"`{name}` has {counted(count, 'value')}"
        if kind == "unseen-category" or known is None:
            advice = "were given a neutral code" if known else "equal no label in the spec"
            examples = listed(self.examples[name])
            return f"{values} that training never saw, such as {examples}", f"they {advice}"
        if kind == "unknown-ahead":
            message = f"`{name}` is missing in {counted(count, 'row')} to forecast"
            return message, f"fill it in if it is known ahead; {_STAND_INS}"
        if kind == "unseen-gap":
            had = f"training had {'few' if known.gap_share else 'none'}"
            return f"`{name}` has {counted(count, 'missing value')}, and {had}", _STAND_INS
        spelt = "{:g}".format if known.style.noun == "number" else known.style.spell
        extent = f"{spelt(known.low)} to {spelt(known.high)}"
        message = f"{values} far outside its training range, {extent}"
        if known is self.picture:  # a pixel of 999 is no code for a gap
            return message, "check the pictures' scale; such predictions are extrapolations"
        if (code := self.codes.get(name)) is None:
            units = "" if known.style.is_date else "check the column's units; "
            return message, f"{units}such predictions are extrapolations"
        option = ReaderOption("missing", [spell(code)])
        message += f", and {spell(code)} looks like a code for a missing value"
        return message, Advice("it was taken as a number; if it is a gap, ", option)


def _warn_below_lower_bound(column: Column, known: Field, row: int) -> Diagnostic:
    message = f"`{known.name}` cannot be encoded where it is {known.floor:g} or less"
    advice = f"it was taken as the least training value, {known.low:g}"
    return Diagnostic("not-computable", message, column.span(row), advice, "warning")
