"""A fitted target, and its true values: the index of each row's class, or its number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, Self

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Advice, ReaderOption, SpecError, error, nearest
from nnspec.encoding.decoders import Bands, Bounded, Decoded, Decoder, Rescaled
from nnspec.encoding.examples import Units
from nnspec.encoding.forms import RawValues
from nnspec.encoding.intervals import Interval
from nnspec.encoding.own_scale import from_own_scale, measures_input, split_measures, to_own_scale
from nnspec.graph import Operation
from nnspec.plan import Decision
from nnspec.table import MISSING, UNSEEN, Column, Style, Table, TextColumn, Vocabulary
from nnspec.table.column import code_cells, texts_of_lengths
from nnspec.wording import listed

RARE_SHARE = 0.25  # below it, accuracy says little about one of two classes
FEWEST_TO_BE_RARE = 50  # rows; a truth table has no rare class


@dataclass(frozen=True)
class Output:
    """A fitted target: its columns, its classes, its decoder and its place among output units."""

    name: str
    columns: tuple[str, ...]  # several for `as winner`
    kind: Literal["number", "category"]
    classes: tuple[str, ...]
    decoder: Decoder
    start: int = 0  # its first output unit
    style: Style = Style()  # noqa: RUF009 (frozen)
    string_labels: bool = False  # the classes were given as strings, even if they look like numbers
    rarer: int = 1  # of two classes
    is_lopsided: bool = False  # that class is rare
    decision: Decision | None = None
    interval: Interval | None = None  # once the model is trained

    @property
    def units(self) -> range:
        return range(self.start, self.start + self.decoder.units)

    @property
    def positive(self) -> int | None:
        """Gives the index of the positive class, or None unless there are exactly two classes."""
        if len(self.classes) != 2:
            return None
        return self.classes.index(self.decision.positive) if self.decision else self.rarer

    def build_measures(self, raw: RawValues | None = None) -> Operation | None:
        """Builds the measures of the series' past, if the target is on its series' own scale.

        They are worked out from the `raw` columns, or else read from where `Examples` has them.
        """
        if not isinstance(self.decoder, Rescaled):
            return None
        past = self.decoder.past
        return past.build_measures(raw.numbers(past.columns)) if raw else measures_input(self.start)

    def encode(self, actual: Operation, measures: Operation | None = None) -> Operation:
        """Builds the output units that stand for an actual value."""
        measures = measures or self.build_measures()
        return self.decoder.encode(to_own_scale(actual, measures) if measures else actual)

    def decode(self, units: Operation, measures: Operation | None = None) -> Decoded:
        """Builds the answer that some output units stand for, in the user's own units."""
        decoded = self.decoder.decode(self.name, units)
        if not isinstance(self.decoder, Rescaled):
            return decoded
        given = decoded.value, measures or measures_input(self.start), self.decoder.floored
        return Decoded(from_own_scale(f"{self.name}_value", *given))

    def build_interval(
        self, value: Operation, inputs: Units, measures: Operation | None
    ) -> tuple[Operation, Operation]:
        """Builds the low and the high end of the interval round the answer `value`."""
        assert self.interval
        _, size, _, depth = split_measures(measures) if measures else [None] * 4
        low, high = self.interval.bounds(self.name, value, inputs, size, depth)
        if isinstance(self.decoder, Bounded):
            low = self.decoder.confine(f"{self.name}_bounded_low", low)
            high = self.decoder.confine(f"{self.name}_bounded_high", high)
        return low, high

    def widen_ends(self, value: Floats, ends: Sequence[Floats], steps: Indexes) -> list[Floats]:
        """Returns an interval's one-step `ends`, widened for forecasts that are `steps` ahead."""
        assert self.interval
        wider = self.interval.widen(value, ends, steps)
        if isinstance(self.decoder, Bounded):
            return [np.clip(end, self.decoder.low, self.decoder.high) for end in wider]
        return wider

    def widen_interval(self, steps: int) -> Self:
        """Returns a copy whose prediction interval is widened for a forecast `steps` ahead."""
        if (interval := self.interval) is None:
            return self
        factor = float(interval.factors(steps))
        wider = replace(interval, below=interval.below * factor, above=interval.above * factor)
        return replace(self, interval=wider)

    @property
    def is_sought(self) -> bool:
        """Tells whether finding the positive class matters more than accuracy does."""
        return self.is_lopsided or self.decision is not None

    @property
    def may_be_ambiguous(self) -> bool:
        return isinstance(self.decoder, Bands) and self.decoder.margin is not None


def place_targets(targets: list[Output]) -> tuple[Output, ...]:
    starts = accumulate((target.decoder.units for target in targets), initial=0)
    return tuple(replace(t, start=start) for t, start in zip(targets, starts, strict=False))


def set_decision_and_rarer_class(target: Output, decision: Decision | None, table: Table) -> Output:
    """Returns the target with its decision rule and its rarer class set, if it has two classes.

    The rarer class only says what the scores are about, and must be the same in every fold.
    """
    if len(target.classes) != 2:
        return target
    counts = count_classes(table, target.columns, target.classes)
    is_lopsided = bool(counts.min() < RARE_SHARE * counts.sum() and len(table) >= FEWEST_TO_BE_RARE)
    return replace(target, rarer=rarer_class(counts), is_lopsided=is_lopsided, decision=decision)


def count_classes(table: Table, columns: Sequence[str], classes: Sequence[str]) -> Indexes:
    if len(columns) > 1:
        indexes = np.argmax([table[name].numbers() for name in columns], axis=0)
    else:
        indexes = table[columns[0]].lookup(classes)
    return np.bincount(indexes[indexes >= 0], minlength=len(classes))


def rarer_class(counts: Sequence[float] | Indexes) -> int:
    """Returns the index of the rarer of two classes. A tie goes to the second."""
    return int(counts[1] <= counts[0])


def actual_values(table: Table, target: Output, starts: Indexes | None) -> Floats:
    if len(target.columns) > 1:
        return argmax_across_columns(table, target.columns)
    column = table[target.columns[0]]
    if starts is not None:
        column = split_characters(column, np.diff(starts))
    if target.kind == "number":
        values = column.numbers(target.style)
    else:
        indexes = column.lookup(target.classes)
        if (indexes == UNSEEN).any():
            raise make_unknown_label_error(
                column, np.flatnonzero(indexes == UNSEEN), target.classes
            )
        values = np.where(indexes == MISSING, np.nan, indexes)
    if np.isnan(values).any():
        span = column.span(int(np.isnan(values).argmax()))
        raise error("no-target", f"this row has no `{column.name}`", span)
    return values


def check_bounds(column: Column, decoder: Decoder) -> None:
    """Refuses a target's value that lies beyond its decoder's bounds, if that has any."""
    if not isinstance(decoder, Bounded):
        return
    values, low, high = column.numbers(), decoder.low, decoder.high
    if len(rows := np.flatnonzero((values < low) | (values > high))):
        finding = f"it is {values[rows[0]]:.15g} here"
        message = f"`{column.name}` is `bounded` from {low:.15g} to {high:.15g}, but {finding}"
        advice = "correct the row, leave it out with `where`, or give `bounded` wider bounds"
        raise error("out-of-range", message, column.span(int(rows[0])), advice)


def split_characters(column: Column, lengths: Indexes | None = None) -> TextColumn:
    """Splits a column of strings into a row for each character, none of which is missing."""
    strings = texts_of_lengths(column, lengths)
    text = "".join(strings)
    symbols = sorted(set(text))
    codes, _ = code_cells([*symbols, *text])
    rows = np.repeat(np.arange(len(strings)), [len(string) for string in strings])
    words = Vocabulary(tuple(symbols), declared=True, missing=frozenset())
    places = column.places.take(rows)
    return TextColumn(column.name, codes[len(symbols) :], places, column.position, words)


def make_unknown_label_error(column: Column, rows: Indexes, classes: Sequence[str]) -> SpecError:
    labels = list(dict.fromkeys(column.take(rows).texts()))
    pairs = [(label, near) for label in labels[:5] if (near := nearest(label, classes))]
    option = ReaderOption("replace", [list(pair) for pair in pairs])
    advice = f"the classes are {listed(classes, 10)}"
    if pairs:
        advice = Advice(f"if they stand for {listed([near for _, near in pairs])}, ", option)
    message = f"`{column.name}` has {listed(labels)} here, which training never saw"
    return error("unknown-label", message, column.span(int(rows[0])), advice)


def argmax_across_columns(table: Table, names: Sequence[str]) -> Floats:
    codes = np.column_stack([table[name].numbers() for name in names])
    highest = codes.max(axis=1, keepdims=True)
    if len(unclear := np.flatnonzero((codes == highest).sum(axis=1) != 1)):
        message = f"no one column of `{names[0]}..{names[-1]}` is the highest in this row"
        advice = "`as winner` needs a 1-of-n code; to predict each column by itself, leave it out"
        raise error("no-winner", message, table.places.span(int(unclear[0])), advice)
    return np.asarray(codes.argmax(axis=1), np.float64)
