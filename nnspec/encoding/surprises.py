"""Counts of what a model meets in new rows and never met in training."""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.forms import Field
from nnspec.table import MISSING, UNSEEN, Column, Table
from nnspec.table.missing_codes import is_common_missing_code
from nnspec.table.numerals import spell
from nnspec.wording import brief, counted, listed

_EXAMPLES = 3
# Each kind's code in the order of the notes, and what is said of the columns that get no note.
_KINDS = {
    "unknown-ahead": "missing in rows to forecast",
    "unseen-gap": "missing, where training had few or none",
    "unseen-category": "that training never saw",
    "far-value": "far outside their training ranges",
}
_STAND_INS = "a number was given the training median, and a category a neutral code"


class MadeInput(NamedTuple):
    """How an input is made from the data's own columns."""

    origins: Sequence[str]  # those that it reads, if they are all in its own row; else none
    formula: str | None  # as it is written, unless the input only copies or lags a column
    lagged: str | None = None  # the column whose earlier cells it repeats


@dataclass
class Surprises:
    """Counts unusual values in each chunk that is added, and then writes notes on them.

    One cause gives one note. A made column is passed over where a column that it reads is unusual,
    and what is found in lags is said once, of the column that they repeat.
    """

    encoding: Encoding
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and column
    codes: dict[str, float] = field(default_factory=dict)  # far values that seem to mean a gap
    examples: dict[str, list[str]] = field(default_factory=dict)
    firsts: dict[str, Diagnostic] = field(default_factory=dict)  # of each kind that has a line
    picture: Field | None = None  # stands for all the pixels, which are counted as one column
    expects_unseen: Container[str] = ()  # the columns in which a new category is nothing unusual
    made: Mapping[str, MadeInput] = field(default_factory=dict)
    rows: int = 0  # that were answered, whether or not they were added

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
        counted_rows: dict[str, Array] = {}  # of the data's own columns, which come first
        blamed: dict[str, Array] = {}  # the gaps of those that only made columns read
        kind = "unknown-ahead" if are_forecast else "unseen-gap"
        for stored in sorted(self.encoding.fields, key=lambda x: x.name in self.made):
            column, is_pixel = table[stored.name], stored.name in table.pixels
            known = (
                self.picture if self.picture and is_pixel and stored.kind == "number" else stored
            )
            if known.kind == "string":
                continue
            origins = self.made[known.name].origins if known.name in self.made else ()
            explained = [counted_rows[name] for name in origins if name in counted_rows]
            is_open = ~np.any([np.zeros(len(table), bool), *explained], axis=0)
            count = self._count_numbers if known.kind == "number" else self._count_labels
            is_odd, is_gap = count(known, column, is_open)
            is_gap &= are_forecast or not known.expects_gaps
            if origins and all(name in table for name in origins):
                # Where none of these has a gap, the formula failed, and that has its own warning.
                for name in (x for x in origins if x not in self._inputs):
                    gaps = table[name].missing
                    blamed[name] = blamed.get(name, np.False_) | (gaps & is_gap)
            else:
                self.counts[kind, known.name] += int(np.count_nonzero(is_gap))
                if self.made and (is_odd := is_odd | is_gap).any():
                    counted_rows[known.name] = is_odd
        self.counts.update({(kind, name): int(gaps.sum()) for name, gaps in blamed.items()})
        for window in self.encoding.windows:
            text = "".join(table[window.column].texts())
            self._count_unseen_labels(window.column, [x for x in text if x not in window.alphabet])

    def count_unseen_in_formulas(self, table: Table, labels: Mapping[str, Sequence[str]]) -> None:
        """Counts the labels that training never saw, in columns that only formulas read."""
        for name in labels:
            if name not in self._inputs and (column := table.find(name)) is not None:
                unseen = np.flatnonzero(column.lookup(labels[name]) == UNSEEN)
                self._count_unseen_labels(name, column.take(unseen).texts())

    def note_new_utc_offsets(self, column: Column) -> None:
        """Notes any offsets from UTC in a column whose dates had none in training."""
        if (offsets := column.offsets()) is not None and np.isfinite(offsets).any():
            message = f"`{column.name}` has offsets from UTC, and training had none"
            advice = "hours and days follow the clock as written, so it must be training's clock"
            span = column.span(int(np.isfinite(offsets).argmax()))
            self.report(Diagnostic("new-offsets", message, span, advice, "note"))

    def forget_cells(self) -> None:
        """Forgets what was found in single cells, and keeps the notes on the rows as a whole."""
        self.firsts = {key: x for key, x in self.firsts.items() if x.code != "not-computable"}
        self.counts, self.codes, self.examples, self.rows = Counter(), {}, {}, 0

    @cached_property
    def _inputs(self) -> dict[str, Field]:
        return {known.name: known for known in self.encoding.fields}

    def _find_cause(self, name: str) -> str:
        """Returns the column that an input is a lag of, or else its own name."""
        return (self.made[name].lagged if name in self.made else None) or name

    def _count_numbers(self, known: Field, column: Column, is_open: Array) -> tuple[Array, Array]:
        """Counts the far numbers of the rows that `is_open` marks. Marks those, and the gaps."""
        values, (low, high) = column.numbers(known.style), known.usual_range
        is_far = is_odd = ((values < low) | (values > high)) & is_open
        if known.floor is not None and (is_low := is_odd & (values <= known.floor)).any():
            name = self._find_cause(known.name)
            span = column.span(int(is_low.argmax())) if name == known.name else None
            self.report(_warn_below_lower_bound(name, known, span))
            is_far = is_odd & ~is_low
        if known.name in self.encoding.own_scale_columns:
            return is_odd & ~is_far, np.isnan(values)
        self._count_out_of_range(known, values[is_far])
        return is_odd, np.isnan(values)

    def _count_labels(self, known: Field, column: Column, is_open: Array) -> tuple[Array, Array]:
        """Counts the new labels of the rows that `is_open` marks. Marks those, and the gaps."""
        indexes = known.indexes(column)
        is_new = (indexes == UNSEEN) & is_open & (known.name not in self.expects_unseen)
        self._count_unseen_labels(known.name, column.take(is_new).texts())
        return is_new, indexes == MISSING

    def _count_out_of_range(self, known: Field, far: Array) -> None:
        self.counts["far-value", known.name] += len(far)
        for end in (far.max(), far.min()) if len(far) and known.style.noun == "number" else ():
            if is_common_missing_code(float(end)):
                self.codes[known.name] = float(end)

    def _count_unseen_labels(self, name: str, labels: list[str]) -> None:
        self.counts["unseen-category", name] += len(labels)
        self.examples[name] = [*dict.fromkeys(self.examples.get(name, []) + labels)][:_EXAMPLES]

    def notes(self) -> list[Diagnostic]:
        """Returns warnings about the unusual values counted, naming only the first few columns."""
        notes = list(self.firsts.values())
        for kind, phrase in _KINDS.items():
            counts = [(name, n) for (code, name), n in self.counts.items() if n and code == kind]
            if kind == "unseen-gap":
                counts = [(name, n) for name, n in counts if n > self._count_usual_gaps(name)]
            # Of one column's lags the first speaks, since the padding of later ones repeats cells.
            speakers: dict[str, tuple[str, int]] = {}
            for name, count in counts:
                speakers.setdefault(self._find_cause(name), (name, count))
            counts = list(speakers.values())
            texts = [self._message_and_advice(kind, *pair) for pair in counts[: _EXAMPLES + 1]]
            if len(rest := [count for _, count in counts[_EXAMPLES:]]) > 1:
                message = f"{len(rest):,} more columns have {sum(rest):,} values {phrase}"
                texts[-1] = message, texts[-1][1]
            notes += (Diagnostic(kind, text, None, advice, "warning") for text, advice in texts)
        return notes

    def _count_usual_gaps(self, name: str) -> float:
        """Returns the most gaps that are no surprise: twice training's share, and some chance."""
        expected = self.rows * self._find_gap_share(name)
        return 2 * expected + 3 * math.sqrt(expected)

    def _find_gap_share(self, name: str) -> float:
        """Returns a column's share of gaps in training, or the least of the inputs made from it."""
        readers = (x for x, made in self.made.items() if name in made.origins)
        names = [name] if name in self._inputs else readers
        return min((self._inputs[x].gap_share for x in names), default=0.0)

    def _message_and_advice(self, kind: str, name: str, count: int) -> tuple[str, str]:
        fields = filter(None, [*self.encoding.fields, self.picture])
        known = next((field for field in fields if field.name == name), None)
        cause = self._find_cause(name)
        values = f"`{cause}` has {counted(count, 'value')}"
        if kind == "unknown-ahead":
            message = f"`{cause}` is missing in {counted(count, 'row')} to forecast"
            return message, f"fill it in if it is known ahead; {_STAND_INS}"
        if kind == "unseen-gap":
            few = "few" if known else "few or none"
            had = f"training had {few if self._find_gap_share(name) else 'none'}"
            return f"`{cause}` has {counted(count, 'missing value')}, and {had}", _STAND_INS
        if kind == "unseen-category" or known is None:
            advice = "were given a neutral code" if known else "equal no label in the spec"
            examples = listed(self.examples[name])
            return f"{values} that training never saw, such as {examples}", f"they {advice}"
        spelt = "{:g}".format if known.style.noun == "number" else known.style.spell
        extent = f"{spelt(known.low)} to {spelt(known.high)}"
        message = f"{values} far outside its training range, {extent}"
        if known is self.picture:  # a pixel of 999 is no code for a gap
            return message, "check the pictures' scale; such predictions are extrapolations"
        if name in self.made and (formula := self.made[name].formula):
            making = (
                ""
                if name != cause or formula == name
                else f"it is made as `{brief(formula, 80)}`; "
            )
            return message, f"{making}such predictions are extrapolations"
        if (code := self.codes.get(name)) is None:
            units = "" if known.style.is_date else "check the column's units; "
            return message, f"{units}such predictions are extrapolations"
        option = ReaderOption("missing", [spell(code)])
        message += f", and {spell(code)} looks like a code for a missing value"
        return message, Advice("it was taken as a number; if it is a gap, ", option)


def _warn_below_lower_bound(name: str, known: Field, span: Span | None) -> Diagnostic:
    message = f"`{name}` cannot be encoded where it is {known.floor:g} or less"
    advice = f"it was taken as the least training value, {known.low:g}"
    return Diagnostic("not-computable", message, span, advice, "warning")
