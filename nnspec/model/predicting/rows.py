"""From a file's raw rows to the columns that a model reads, with forecasts for later steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset import Lineage, time_columns, with_made_columns
from nnspec.dataset.coded_dates import refuse_coded_dates
from nnspec.dataset.dataset import check_order, lacks_past
from nnspec.dataset.derived import uncomputed
from nnspec.dataset.forecasts import MOST_STEPS, Forecaster, held_columns
from nnspec.dataset.levels import Level, levels_of
from nnspec.dataset.periods import spell_step
from nnspec.dataset.timeline import Timeline
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding, Output
from nnspec.engines.runner import Forward
from nnspec.model.answers import Answer, Predictor
from nnspec.model.parts import ModelParts
from nnspec.plan import Data
from nnspec.table import Column, NumberColumn, Style, Table, TextColumn, Vocabulary, join
from nnspec.wording import counted, listed

Report = Callable[[Diagnostic], None]


class Rows(NamedTuple):
    """Rows that have the columns which the encoding reads."""

    fields: Table
    # How many steps each row is after the last known target of its series: 1 if it needs no
    # forecast, and 0 if it cannot be answered. None where no row looks back.
    ahead: Indexes | None


def make_forecaster(
    predictor: Predictor, forward: Forward, data: Data, table: Table, timeline: Timeline
) -> Forecaster:
    """Returns a forecaster that feeds back the predictor's answers for the table's targets."""
    encoding = predictor.encoding
    targets = [x.name for x in encoding.targets if x.columns[1:] == () and x.name in table]

    def answer(rows: Table) -> Mapping[str, Column]:
        pairs = zip(encoding.targets, predictor.answer(rows, forward)[0], strict=True)
        return {x.name: _as_column(x, answer, rows) for x, answer in pairs if x.name in targets}

    return Forecaster(data, [x.name for x in encoding.fields], targets, answer, table, timeline)


def _as_column(target: Output, answer: Answer, rows: Table) -> Column:
    if target.kind == "number":
        style = target.style
        return NumberColumn("", answer.value, rows.places, 0, style.is_date, None, style.is_time)
    codes = np.where(answer.value >= 0, answer.value, len(target.classes)).astype(np.int32)
    return TextColumn("", codes, rows.places, vocabulary=Vocabulary((*target.classes, "")))


def shown_levels(model: ModelParts, data: Data) -> dict[Level, Output]:
    """Finds the levels that `predict` gives beside the targets, each as an output of its own."""
    targets = {target.name: target for target in model.encoding.targets}
    inputs, outputs = [field.name for field in model.encoding.fields], {}
    for level in levels_of(data, inputs, list(targets)):
        if (target := targets[level.target]).kind == "number" and not level.is_copy:
            interval = target.interval and replace(
                target.interval, growth=target.interval.level_growth, floored=False
            )
            style = model.source.styles.get(level.name, Style())
            outputs[level] = replace(target, name=level.name, style=style, interval=interval)
    return outputs


def with_levels(
    levels: Iterable[Level], encoding: Encoding, table: Table, answers: Sequence[Answer]
) -> list[Answer]:
    """Adds an answer for each level, whose interval has the ends that its target's lead to."""
    extended, targets = list(answers), [target.name for target in encoding.targets]
    for level in levels:
        made = answers[targets.index(level.target)]
        value, *ends = (
            level.recover(table, NumberColumn("", values, table.places))[level.name].numbers()
            for values in (made.value, *made.bounds)
        )
        bounds = tuple(np.sort(ends, axis=0)) if ends else ()
        extended.append(replace(made, value=value, bounds=bounds))
    return extended


@dataclass(frozen=True, eq=False)
class RowReader:
    """Gives rows their made columns. `data` has those of the inputs and the targets fed back."""

    model: ModelParts
    data: Data

    @cached_property
    def outputs(self) -> list[Output]:
        """The targets, and then their levels."""
        return [*self.model.encoding.targets, *self._levels.values()]

    @cached_property
    def columns(self) -> list[str]:
        """The data's columns that it reads."""
        made = [*self._lineage.by_name, *time_columns(self.data)]
        return list(dict.fromkeys([*self.model.columns, *self._lineage.origins(made)]))

    def read(self, chunks: Iterable[Table], forward: Forward, report: Report) -> Iterator[Rows]:
        """Yields each chunk's rows. It reads on until later rows can change nothing in them.

        `forward` is the model's function, whose answers stand in for targets that are not known.
        """
        tail: list[Table] = []
        for group in self._groups(chunks):
            table = join([*tail, *group])
            fields, ahead = self._make_columns(table, forward, report)
            start = sum(map(len, tail))
            for chunk in group:
                rows = slice(start, start := start + len(chunk))
                part = fields if len(chunk) == len(table) else fields.take(rows)
                yield Rows(part, None if ahead is None else ahead[rows])
            tail = [self._tail(table)] if self._lineage.max_lag else []

    def finish(self, rows: Rows, answers: Sequence[Answer], report: Report) -> list[Answer]:
        """Returns answers for all the `outputs`, with each interval as wide as its step asks."""
        extended = with_levels(self._levels, self.model.encoding, rows.fields, answers)
        for level, answer in zip(self._levels, extended[len(answers) :], strict=True):
            is_lost = np.isnan(answer.value) & (rows.ahead is not None and rows.ahead > 0)
            if (is_lost := is_lost & rows.fields[level.name].missing).any():
                message = f"`{level.name}` cannot be had where `{level.target}` has no value"
                span = rows.fields.places.span(int(is_lost.argmax()))
                advice = "its formula may divide by 0 there, or lack a value that it reads"
                report(Diagnostic("not-computable", message, span, advice, "warning"))
        if (ahead := rows.ahead) is None or ahead.max() < 2:
            return extended
        for number, (output, answer) in enumerate(zip(self.outputs, extended, strict=True)):
            if interval := output.interval:
                bounds = interval.widened(answer.value, answer.bounds, ahead)
                extended[number] = replace(answer, bounds=tuple(bounds))
                if ahead.max() > (most := 1 + len(interval.growth)):
                    message = f"a forecast of more than {counted(most, 'step')} has no interval"
                    advice = "`forecast N` in the spec calibrates the intervals of N steps"
                    report(Diagnostic("no-interval", message, None, advice, "warning"))
        return extended

    def _groups(self, chunks: Iterable[Table]) -> Iterator[list[Table]]:
        """Groups the chunks that must be read together: all of them, if rows have a `time`."""
        group: list[Table] = []
        for chunk in chunks:
            group.append(chunk)
            if not self._lineage.max_lag or (not self.data.time and self._ends_whole(chunk)):
                yield group
                group = []
        if group:
            yield group

    def _tail(self, table: Table) -> Table:
        """Takes the rows that those after the table look back at."""
        return table.take(table.filled_rows[-self._lineage.max_lag :])

    def _ends_whole(self, chunk: Table) -> bool:
        tail = self._tail(chunk)
        has_gaps = any(tail[name].missing.any() for name in self._lineage.filled)
        return (
            bool(self._is_known(chunk)[-1]) and len(tail) == self._lineage.max_lag and not has_gaps
        )

    def _make_columns(self, table: Table, forward: Forward, report: Report) -> Rows:
        if not self.data.derived:
            return Rows(table, None)
        check_order(table, self.data)
        table, timeline, every = with_made_columns(table, self.data)
        ahead = None
        if timeline:
            if self.data.time and self._lineage.filled:  # training may have had only one year
                refuse_coded_dates(table[self.data.time.column], self.data.time, True)
            table, ahead = self._forecast(table, timeline, forward, report)
        for fault in uncomputed(table, self._of_inputs.derived, every).values():
            report(fault)
        return Rows(table, ahead)

    def _forecast(
        self, table: Table, timeline: Timeline, forward: Forward, report: Report
    ) -> tuple[Table, Indexes]:
        """Forecasts the rows after each series' last known one, each from those before it."""
        series, periods = timeline.series, timeline.periods
        last = timeline.among(self._is_known(table)).last_periods
        ahead = np.maximum(periods - last[series], 1) if self._fed_back else np.ones_like(periods)
        self._report_spacing(table, timeline, report)
        ahead[self._unanswerable(table, timeline, last, ahead, report)] = 0
        if ahead.max() < 2:
            return table, ahead
        counts = np.zeros_like(last)
        np.maximum.at(counts, series, ahead)
        unfinished = np.flatnonzero(counts > 1)
        forecaster = make_forecaster(self.model.predictor, forward, self.data, table, timeline)
        steps = list(
            forecaster.steps(unfinished, last[unfinished], counts[unfinished], reads_ahead=True)
        )
        order, rows = np.arange(len(table)), np.concatenate([rows for _, rows, _ in steps])
        self._report_absent(int(counts[unfinished].sum()) - len(rows), report)
        order[rows] = len(table) + np.arange(len(rows))
        return join([table, *(made for _, _, made in steps if len(made))]).take(order), ahead

    def _unanswerable(
        self, table: Table, timeline: Timeline, last: Indexes, ahead: Indexes, report: Report
    ) -> Array:
        """Marks the rows that get no answer, and reports all but the first rows of a series."""
        history, periods = self._of_inputs.max_lag, timeline.periods
        is_next = timeline.rows_at(timeline.series, last[timeline.series] + 1)
        is_early = lacks_past(table, self.data, self._fed_back)
        lacks_history = (ahead > 1) & (last[timeline.series] + 1 < history)
        lacks_history |= np.where(ahead > 1, is_early[is_next] & (is_next >= 0), is_early)
        time, is_asked = self.data.time, (periods >= history) | (periods > last[timeline.series])
        lacks_history |= (periods < history) & bool(self._fed_back)
        has_no_time = table[time.column].missing if time else periods < 0
        faults: list[tuple[Array, str, str | None]] = [
            (has_no_time, f"has no `{time and time.column}`", None),
            ((periods < 0) & ~has_no_time, "is at a time when its series is closed", None),
            (lacks_history & is_asked & (periods >= 0), "has too few known rows before it", None),
            (
                ahead > MOST_STEPS,
                f"is more than {MOST_STEPS:,} steps after the last known one",
                None,
            ),
        ]
        for name, lag in self._unsettled.items():
            reason = f"needs later values of `{name}`, which the model's answers do not give"
            faults.append((ahead > lag, reason, f"to go further, train a model of `{name}` itself"))
        for marked, reason, advice in faults:
            if count := int(marked.sum()):
                message = f"no prediction for {counted(count, 'row')}: this one {reason}"
                span = table.places.span(int(marked.argmax()))
                report(Diagnostic("no-history", message, span, advice, "warning"))
        return np.asarray(np.any([periods < history, *(fault[0] for fault in faults)], axis=0))

    def _report_spacing(self, table: Table, timeline: Timeline, report: Report) -> None:
        """Warns where no two rows are one period apart, as when a daily model is given months."""
        series, periods = timeline.series[timeline.in_order], timeline.periods[timeline.in_order]
        distances = np.diff(periods)[np.diff(series) == 0]
        if self.data.time and len(distances) > 2 and distances.min() > 1:
            apart = counted(int(distances.min()), "period")
            message = f"the rows are {apart} or more apart, so most earlier values are filled in"
            advice = f"the model's period is {spell_step(self.data.time)}"
            report(Diagnostic("other-period", message, table.span, advice, "warning"))

    def _report_absent(self, count: int, report: Report) -> None:
        """Warns where a forecast went through periods with no row, and so lacked their inputs."""
        timed = time_columns(self.data)
        made = [column for column in self._lineage.derived if column.name not in timed]
        unknown = [x for x in Lineage(made).origins(self._inputs, present=True) if x not in timed]
        if count and unknown:
            message = f"the forecasts go through {counted(count, 'period')} with no row"
            advice = f"{listed(unknown)} took the values of the row before; give each period a row"
            report(Diagnostic("absent-period", message, None, advice, "warning"))

    def _is_known(self, table: Table) -> Array:
        """Marks the rows that have every target which later rows read."""
        gaps = [table[name].missing for name in self._fed_back]
        empty = np.zeros(len(table), bool) if table.empty is None else table.empty
        return np.asarray(~np.any([empty, *gaps], axis=0))

    @cached_property
    def _fed_back(self) -> list[str]:
        """The data's columns that the targets are, or are made from, and that later rows read."""
        if self.model.encoding.windows:
            return []
        lineage = self.model.source.lineage
        read = lineage.origins(made.source for made in self._lineage.lookbacks)
        known = lineage.origins(self._inputs, present=True)
        targets = (name for target in self.model.encoding.targets for name in target.columns)
        sources = [name for name in lineage.origins(targets, present=True) if name in read]
        return [name for name in sources if name not in known] or sources

    @cached_property
    def _unsettled(self) -> dict[str, int]:
        """The columns fed back that no answer gives, each with the least lag that reads it."""
        targets = [x.name for x in self.model.encoding.targets if not x.columns[1:]]
        held = held_columns(self.data, self._inputs, targets)
        return {name: lag for name, lag in held.items() if name in self._fed_back}

    @cached_property
    def _levels(self) -> dict[Level, Output]:
        return shown_levels(self.model, self.data) if self._lineage.max_lag else {}

    @cached_property
    def _inputs(self) -> list[str]:
        return [field.name for field in self.model.encoding.fields]

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.data.derived)

    @cached_property
    def _of_inputs(self) -> Lineage:
        return self._lineage.of(self._inputs)
