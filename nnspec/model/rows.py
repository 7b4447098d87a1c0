"""From a file's raw rows to the columns that a model reads, with forecasts for later steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset import Lineage, with_made_columns
from nnspec.dataset.dataset import check_order
from nnspec.dataset.derived import uncomputed
from nnspec.dataset.forecasts import MOST_STEPS, Forecaster
from nnspec.dataset.timeline import Timeline
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding, Output
from nnspec.model.answers import Answer
from nnspec.plan import Data
from nnspec.table import Column, NumberColumn, Table, TextColumn, Vocabulary, join
from nnspec.wording import counted

Answering = Callable[[Table], Sequence[Answer]]


class Rows(NamedTuple):
    fields: Table
    # How many steps each row is after the last known target of its series: 1 if it needs no
    # forecast, and 0 if it cannot be answered. None where no row looks back.
    ahead: Indexes | None


def forecaster(
    encoding: Encoding, data: Data, answer: Answering, table: Table, timeline: Timeline
) -> Forecaster:
    """Feeds back the answers for the targets that the table has."""
    targets = [each for each in encoding.targets if each.columns[1:] == () and each.name in table]

    def columns(rows: Table) -> Mapping[str, Column]:
        answers = dict(zip(encoding.targets, answer(rows), strict=True))
        return {each.name: _as_column(each, answers[each], rows) for each in targets}

    inputs = [each.name for each in encoding.fields]
    return Forecaster(data, inputs, [each.name for each in targets], columns, table, timeline)


def _as_column(target: Output, answer: Answer, rows: Table) -> Column:
    if target.kind == "number":
        style = target.style
        return NumberColumn("", answer.value, rows.places, 0, style.is_date, None, style.is_time)
    codes = np.where(answer.value >= 0, answer.value, len(target.classes)).astype(np.int32)
    return TextColumn("", codes, rows.places, vocabulary=Vocabulary((*target.classes, "")))


@dataclass(frozen=True, eq=False)
class RowReader:
    """Gives rows their made columns. `data` has those of the inputs and the targets fed back."""

    encoding: Encoding
    data: Data
    answer: Answering
    report: Callable[[Diagnostic], None]

    def __call__(self, chunks: Iterable[Table]) -> Iterator[Rows]:
        """Gives one for each chunk. It reads on until later rows can change nothing in it."""
        tail: list[Table] = []
        for group in self._groups(chunks):
            table = join([*tail, *group])
            fields, ahead = self._rows(table)
            start = sum(map(len, tail))
            for chunk in group:
                own = slice(start, start := start + len(chunk))
                is_whole = len(chunk) == len(table)
                part = fields if is_whole else fields.take(own)
                yield Rows(part, None if ahead is None else ahead[own])
            tail = [table.take(table.filled_rows[-self._history :])] if self._history else []

    def widened(self, answers: Sequence[Answer], ahead: Indexes) -> list[Answer]:
        """The answers, with each interval as wide as its row's steps ahead ask."""
        found = list(answers)
        for number, target in enumerate(self.encoding.targets):
            if (interval := target.interval) and ahead.max() > 1:
                bounds = interval.widened(found[number].value, found[number].bounds, ahead)
                found[number] = replace(found[number], bounds=tuple(bounds))
                if ahead.max() > (most := 1 + len(interval.growth)):
                    message = f"a forecast of more than {counted(most, 'step')} has no interval"
                    advice = "`forecast N` in the spec calibrates the intervals of N steps"
                    self.report(Diagnostic("no-interval", message, None, advice, "warning"))
        return found

    def _groups(self, chunks: Iterable[Table]) -> Iterator[list[Table]]:
        """Rows with a `time` may come in any order. Others end a group where a target is known."""
        group: list[Table] = []
        for chunk in chunks:
            group.append(chunk)
            if not self._history or (not self.data.time and self._is_known(chunk)[-1]):
                yield group
                group = []
        if group:
            yield group

    def _rows(self, table: Table) -> Rows:
        if not self.data.derived:
            return Rows(table, None)
        check_order(table, self.data)
        table, timeline, every = with_made_columns(table, self.data)
        ahead = None
        if timeline:
            table, ahead = self._continued(table, timeline)
        needed = self._lineage.of(each.name for each in self.encoding.fields).derived
        for fault in uncomputed(table, needed, every).values():
            self.report(fault)
        return Rows(table, ahead)

    def _continued(self, table: Table, timeline: Timeline) -> tuple[Table, Indexes]:
        series, periods = timeline.series, timeline.periods
        last = np.full(series.max() + 1, -1)
        np.maximum.at(last, series, np.where(self._is_known(table), periods, -1))
        ahead = np.maximum(periods - last[series], 1) if self._fed_back else np.ones_like(periods)
        lacks_past = (ahead > 1) & (last[series] + 1 < self._history)
        is_far = ahead > MOST_STEPS
        for marked, reason in (
            (periods < 0, f"has no `{self.data.time and self.data.time.column}`"),
            (lacks_past & (periods >= self._history), "has too few known rows before it"),
            (is_far, f"is more than {MOST_STEPS:,} steps after the last known one"),
        ):
            if marked.any():
                message = (
                    f"no prediction for {counted(int(marked.sum()), 'row')}: this one {reason}"
                )
                span = table.places.span(int(marked.argmax()))
                self.report(Diagnostic("no-history", message, span, severity="warning"))
        ahead[(periods < self._history) | lacks_past | is_far] = 0
        if ahead.max() < 2:
            return table, ahead
        unfinished = np.unique(series[ahead > 1])
        steps = np.unique(ahead[np.isin(series, unfinished) & (ahead > 0)]).tolist()
        own = forecaster(self.encoding, self.data, self.answer, table, timeline)
        found = list(own.steps(unfinished, last[unfinished], steps, reads_ahead=True))
        order, rows = np.arange(len(table)), np.concatenate([rows for _, rows, _ in found])
        order[rows] = len(table) + np.arange(len(rows))
        return join([table, *(each for _, _, each in found)]).take(order), ahead

    def _is_known(self, table: Table) -> Array:
        """Marks the rows that have every target which later rows read."""
        gaps = [table[name].missing for name in self._fed_back]
        empty = np.zeros(len(table), bool) if table.empty is None else table.empty
        return np.asarray(~np.any([empty, *gaps], axis=0))

    @cached_property
    def _fed_back(self) -> list[str]:
        """The data's columns that the targets are, or are made from, and that inputs read."""
        if self.encoding.windows:
            return []
        read = self._lineage.origins(each.name for each in self.encoding.fields)
        targets = (name for each in self.encoding.targets for name in each.columns)
        return [name for name in self._lineage.origins(targets, present=True) if name in read]

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.data.derived)

    @cached_property
    def _history(self) -> int:
        return self._lineage.history
