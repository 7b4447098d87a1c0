"""Answering tables of raw rows: their made columns, and forecasts for later steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset import Lineage, add_made_columns, time_columns
from nnspec.dataset.checks import warn_of_split_series
from nnspec.dataset.coded_dates import refuse_coded_dates
from nnspec.dataset.dataset import check_date_order, lacks_past
from nnspec.dataset.derived import uncomputed
from nnspec.dataset.forecasts import MOST_STEPS, Forecaster, find_unknown_ahead
from nnspec.dataset.levels import TargetInversion, levels_of
from nnspec.dataset.periods import spell_step
from nnspec.dataset.timeline import Timeline
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding, Linear, Output, Surprises
from nnspec.engines.runner import Forward
from nnspec.model.answers import Answer, Predictor
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import (
    Answered,
    name_prediction_columns,
    prediction_columns,
)
from nnspec.plan import Data
from nnspec.table import Column, NumberColumn, Style, Table, TextColumn, Vocabulary, join
from nnspec.table.spelling import as_words
from nnspec.wording import counted, listed

Report = Callable[[Diagnostic], None]
# How many steps each row is after the last known target of its series: 1 if it needs no forecast,
# and 0 if it cannot be answered. None where no row looks back.
Ahead = Indexes | None


def make_forecaster(
    predictor: Predictor, forward: Forward, data: Data, table: Table, timeline: Timeline
) -> Forecaster:
    """Returns a forecaster that feeds back the predictor's answers for the table's targets."""
    encoding = predictor.encoding
    targets = [x.name for x in encoding.targets if x.columns[1:] == () and x.name in table]

    def answer(rows: Table) -> Mapping[str, Column]:
        pairs = zip(encoding.targets, predictor.answer(rows, forward)[0], strict=True)
        return {
            x.name: _convert_answer_to_column(x, answer, rows)
            for x, answer in pairs
            if x.name in targets
        }

    return Forecaster(data, [x.name for x in encoding.fields], targets, answer, table, timeline)


def _convert_answer_to_column(target: Output, answer: Answer, rows: Table) -> Column:
    if target.kind == "number":
        style = target.style
        return NumberColumn("", answer.value, rows.places, 0, style.is_date, None, style.is_time)
    codes = np.where(answer.value >= 0, answer.value, len(target.classes)).astype(np.int32)
    column = TextColumn("", codes, rows.places, vocabulary=Vocabulary((*target.classes, "")))
    return as_words(column)


def make_recovered_level_outputs(model: ModelParts, data: Data) -> dict[TargetInversion, Output]:
    """Returns an Output for each column recovered from a target, as a price from its change."""
    targets = {target.name: target for target in model.encoding.targets}
    inputs, outputs = [field.name for field in model.encoding.fields], {}
    for level in levels_of(data, inputs, list(targets)):
        if (target := targets[level.target]).kind == "number" and not level.is_copy:
            if interval := target.interval:
                interval = replace(interval, growth=interval.level_growth, floored=False)
            style = model.source.styles.get(level.name, Style())
            unbounded = replace(target, decoder=Linear(), interval=interval)
            outputs[level] = replace(unbounded, name=level.name, style=style)
    return outputs


def append_level_answers(
    levels: Iterable[TargetInversion], encoding: Encoding, table: Table, answers: Sequence[Answer]
) -> list[Answer]:
    """Returns the targets' answers, followed by answers for the columns recovered from them.

    Such a column, or level, may be a price that is recovered from its predicted change.
    """
    extended, targets = list(answers), [target.name for target in encoding.targets]
    for level in levels:
        made = answers[targets.index(level.target)]
        columns = (NumberColumn("", values, table.places) for values in (made.value, *made.bounds))
        value, *ends = (level.recover(table, column)[level.name].numbers() for column in columns)
        bounds = tuple(np.sort(ends, axis=0)) if ends else ()
        extended.append(made._replace(value=value, bounds=bounds))
    return extended


class RowPredictor:
    """Predicts for chunks of raw rows, which all have the same columns as the table `like`."""

    def __init__(self, model: ModelParts, like: Table) -> None:
        self.model, looks_back = model, model.source.lineage.max_lag
        self.data = data = model.prediction_data_for(like) if looks_back else model.prediction_data
        self._inputs = [field.name for field in model.encoding.fields]
        self._lineage = lineage = Lineage(data.derived)
        self._of_inputs = lineage.of(self._inputs)
        self._levels = make_recovered_level_outputs(model, data) if lineage.max_lag else {}
        self._outputs = [*model.encoding.targets, *self._levels.values()]
        self._titles = name_prediction_columns(self._outputs, like.names)
        self._fed_back = self._find_fed_back_columns() if lineage.lagging_columns else []
        targets = [x.name for x in model.encoding.targets if not x.columns[1:]]
        held = find_unknown_ahead(data, self._inputs, targets) if self._fed_back else {}
        # The columns fed back that no answer gives, each with the least lag that reads it.
        self._held = {name: lag for name, lag in held.items() if name in self._fed_back}
        origins = lineage.origins([*lineage.by_name, *time_columns(data)])
        dated_by = [data.dated_by] if data.dated_by and data.dated_by in like else []
        self.columns = list(dict.fromkeys([*model.columns, *origins, *dated_by]))

    def answer(
        self, chunks: Iterable[Table], forward: Forward, surprises: Surprises
    ) -> Iterator[Answered]:
        """Yields each chunk with its answers, as soon as no later row can change them."""
        table: Table | None = None
        for group in self._group_chunks(chunks, surprises):
            tail = [self._last_history_rows(table)] if table and self._lineage.max_lag else []
            table = join([*tail, *(spelt for _, spelt in group)])
            fields, ahead = self._add_made_columns_and_forecasts(table, forward, surprises.report)
            start = sum(map(len, tail))
            for chunk, _ in group:
                rows = slice(start, start := start + len(chunk))
                part = fields if len(chunk) == len(table) else fields.take(rows)
                steps = None if ahead is None else ahead[rows]
                yield self._answer_chunk(chunk, part, steps, forward, surprises)

    def answer_some(
        self, table: Table, rows: Indexes, forward: Forward, surprises: Surprises
    ) -> Answered:
        """Answers some rows of a table that is already read in training's styles."""
        needed = table.select(self.columns)
        fields, ahead = self._add_made_columns_and_forecasts(needed, forward, surprises.report)
        steps = None if ahead is None else ahead[rows]
        return self._answer_chunk(table.take(rows), fields.take(rows), steps, forward, surprises)

    def narrow_surprises(self, surprises: Surprises, block: Answered) -> None:
        """Leaves in `surprises` the unusual values of only these, among the rows answered."""
        surprises.forget_cells()
        self.model.spelling.read(block.chunk.select(self.columns), surprises)
        rows, is_answered = np.arange(len(block.chunk)), block.choices(0) >= 0
        self._count_unusual_values(surprises, block.chunk, block.fields, rows, rows[~is_answered])
        for fault in uncomputed(block.fields, self._of_inputs.derived, is_answered).values():
            surprises.report(fault)

    def _answer_chunk(
        self, chunk: Table, fields: Table, ahead: Ahead, forward: Forward, surprises: Surprises
    ) -> Answered:
        encoding = self.model.encoding
        answers, unusual = self.model.predictor.answer(fields, forward)
        blanks = unusual[:0] if ahead is None else np.flatnonzero(ahead == 0)
        self._count_unusual_values(surprises, chunk, fields, unusual, blanks)
        if ahead is not None:
            answers = self._add_levels_and_widen_intervals(fields, ahead, answers, surprises.report)
        starts = encoding.starts(fields)
        added = [
            column.blank(blanks)
            for titled in zip(self._outputs, self._titles, answers, strict=True)
            for column in prediction_columns(*titled, starts)
        ]
        return Answered(chunk, fields, answers[: len(encoding.targets)], added)

    def _count_unusual_values(
        self, surprises: Surprises, chunk: Table, fields: Table, unusual: Indexes, blanks: Indexes
    ) -> None:
        """Adds the rows' unusual values to `surprises`, and every gap in a row to forecast."""
        surprises.rows += len(chunk)
        is_future = np.zeros(len(chunk), bool)
        if self.model.source.is_series:
            gaps = [chunk[name].missing for name in self.model.target_columns if name in chunk]
            is_future = np.any(gaps, axis=0) if gaps else ~is_future
        is_unusual = np.zeros(len(chunk), bool)
        is_unusual[unusual] = True
        is_unusual[blanks] = is_future[blanks] = False
        if is_future.any():
            surprises.add(fields.take(np.flatnonzero(is_future)), are_forecast=True)
        if (is_unusual := is_unusual & ~is_future).any():
            surprises.add(fields.take(np.flatnonzero(is_unusual)))

    def _add_levels_and_widen_intervals(
        self, fields: Table, ahead: Indexes, answers: Sequence[Answer], report: Report
    ) -> list[Answer]:
        """Appends the levels' answers, and widens each interval for its row's steps ahead."""
        extended = append_level_answers(self._levels, self.model.encoding, fields, answers)
        for level, answer in zip(self._levels, extended[len(answers) :], strict=True):
            is_lost = np.isnan(answer.value) & (ahead > 0) & fields[level.name].missing
            if is_lost.any():
                message = f"`{level.name}` cannot be had where `{level.target}` has no value"
                span = fields.places.span(int(is_lost.argmax()))
                advice = "its formula may divide by 0 there, or lack a value that it reads"
                report(Diagnostic("not-computable", message, span, advice, "warning"))
        for number, (output, answer) in enumerate(zip(self._outputs, extended, strict=True)):
            if (interval := output.interval) and ahead.max() > 1:
                bounds = output.widen_ends(answer.value, answer.bounds, ahead)
                extended[number] = answer._replace(bounds=tuple(bounds))
                if ahead.max() > (most := 1 + len(interval.growth)):
                    message = f"a forecast of more than {counted(most, 'step')} has no interval"
                    advice = "`forecast N` in the spec calibrates the intervals of N steps"
                    report(Diagnostic("no-interval", message, None, advice, "warning"))
        return extended

    def _group_chunks(
        self, chunks: Iterable[Table], surprises: Surprises
    ) -> Iterator[list[tuple[Table, Table]]]:
        """Yields the lists of chunks that must be read together: all, if rows have a `time`.

        Each item pairs a chunk as it was given with that chunk as training would read it.
        """
        group = []
        for chunk in chunks:
            spelt = self.model.spelling.read(chunk.select(self.columns), surprises)
            group.append((chunk, spelt))
            if not self._lineage.max_lag or (not self.data.time and self._ends_with_history(spelt)):
                yield group
                group = []
        if group:
            yield group

    def _last_history_rows(self, table: Table) -> Table:
        return table.take(table.non_empty_rows[-self._lineage.max_lag :])

    def _ends_with_history(self, chunk: Table) -> bool:
        tail = self._last_history_rows(chunk)
        has_gaps = any(tail[name].missing.any() for name in self._lineage.filled)
        is_whole = len(tail) == self._lineage.max_lag and not has_gaps
        return is_whole and bool(self._mark_rows_with_known_targets(chunk)[-1])

    def _add_made_columns_and_forecasts(
        self, table: Table, forward: Forward, report: Report
    ) -> tuple[Table, Ahead]:
        if not self.data.derived:
            return table, None
        check_date_order(table, self.data)
        table, timeline, every = add_made_columns(table, self.data)
        ahead = None
        if timeline:
            if self.data.time and self._lineage.filled:  # training may have had only one year
                refuse_coded_dates(table[self.data.time.column], self.data.time, True)
            table, ahead = self._forecast_later_inputs(table, timeline, forward, report)
        for fault in uncomputed(table, self._of_inputs.derived, every).values():
            report(fault)
        return table, ahead

    def _forecast_later_inputs(
        self, table: Table, timeline: Timeline, forward: Forward, report: Report
    ) -> tuple[Table, Indexes]:
        """Returns the table with later rows' inputs forecast, and each row's steps ahead."""
        series, periods = timeline.series, timeline.periods
        last = (known := timeline.among(self._mark_rows_with_known_targets(table))).last_periods
        ahead = np.maximum(periods - last[series], 1) if self._fed_back else np.ones_like(periods)
        self._warn_of_wide_time_steps(table, timeline, report)
        for warning in warn_of_split_series(table, self.data.time):
            report(warning)
        ahead[self._mark_unanswerable_rows(table, timeline, last, ahead, report)] = 0
        # A row after a gap is forecast through it, whether or not its own target is known.
        after_gaps = np.flatnonzero((ahead == 1) & (known.rows_at(series, periods - 1) < 0))
        after_gaps = after_gaps if self._fed_back and self._lineage.filled else after_gaps[:0]
        if ahead.max() < 2 and not len(after_gaps):
            return table, ahead
        counts = np.zeros_like(last)
        np.maximum.at(counts, series, ahead)
        unfinished = np.flatnonzero(counts > 1)
        forecaster = make_forecaster(self.model.predictor, forward, self.data, table, timeline)
        owners = np.append(unfinished, series[after_gaps])
        origins = np.append(last[unfinished], periods[after_gaps] - 1)
        lengths = np.append(counts[unfinished], ahead[after_gaps])
        steps = list(forecaster.steps(owners, origins, lengths, reads_ahead=True))
        order, rows = np.arange(len(table)), np.concatenate([rows for _, rows, _ in steps])
        self._warn_of_absent_periods(int(lengths.sum()) - len(rows), report)
        order[rows] = len(table) + np.arange(len(rows))
        return join([table, *(made for _, _, made in steps if len(made))]).take(order), ahead

    def _mark_unanswerable_rows(
        self, table: Table, timeline: Timeline, last: Indexes, ahead: Indexes, report: Report
    ) -> Array:
        """Returns a mask of the rows that can get no answer, and warns of them.

        The first rows of a series get no warning.
        """
        history, periods = self._of_inputs.history, timeline.periods
        is_next = timeline.rows_at(timeline.series, last[timeline.series] + 1)
        is_early = lacks_past(table, self.data, self._fed_back)
        lacks_history = (ahead > 1) & (last[timeline.series] + 1 < history)
        lacks_history |= np.where(ahead > 1, is_early[is_next] & (is_next >= 0), is_early)
        time, is_asked = self.data.time, (periods >= history) | (periods > last[timeline.series])
        lacks_history |= (periods < history) & bool(self._fed_back)
        has_no_time = table[time.column].missing if time else periods < 0
        too_far = f"is more than {MOST_STEPS:,} steps after the last known one"
        faults: list[tuple[Array, str, str | None]] = [
            (has_no_time, f"has no `{time and time.column}`", None),
            ((periods < 0) & ~has_no_time, "is at a time when its series is closed", None),
            (lacks_history & is_asked & (periods >= 0), "has too few known rows before it", None),
            (ahead > MOST_STEPS, too_far, None),
        ]
        for name, lag in self._held.items():
            reason = f"needs later values of `{name}`, which the model's answers do not give"
            faults.append((ahead > lag, reason, f"to go further, train a model of `{name}` itself"))
        for marked, reason, advice in faults:
            if count := int(marked.sum()):
                message = f"no prediction for {counted(count, 'row')}: this one {reason}"
                span = table.places.span(int(marked.argmax()))
                report(Diagnostic("no-history", message, span, advice, "warning"))
        return np.asarray(np.any([periods < history, *(fault[0] for fault in faults)], axis=0))

    def _warn_of_wide_time_steps(self, table: Table, timeline: Timeline, report: Report) -> None:
        """Warns where no two rows are one period apart, as when a daily model is given months."""
        series, periods = timeline.series[timeline.in_order], timeline.periods[timeline.in_order]
        distances = np.diff(periods)[np.diff(series) == 0]
        if self.data.time and len(distances) > 2 and distances.min() > 1:
            apart = counted(int(distances.min()), "period")
            message = f"the rows are {apart} or more apart, so most earlier values are filled in"
            advice = f"the model's period is {spell_step(self.data.time)}"
            report(Diagnostic("other-period", message, table.span, advice, "warning"))

    def _warn_of_absent_periods(self, count: int, report: Report) -> None:
        timed = time_columns(self.data)
        made = [column for column in self._lineage.derived if column.name not in timed]
        unknown = [x for x in Lineage(made).origins(self._inputs, present=True) if x not in timed]
        if count and unknown:
            message = f"the forecasts go through {counted(count, 'period')} with no row"
            advice = f"{listed(unknown)} took the values of the row before; give each period a row"
            report(Diagnostic("absent-period", message, None, advice, "warning"))

    def _mark_rows_with_known_targets(self, table: Table) -> Array:
        """Returns a mask of the rows that have a value for each target that later rows read."""
        gaps = [table[name].missing for name in self._fed_back]
        empty = np.zeros(len(table), bool) if table.empty is None else table.empty
        return np.asarray(~np.any([empty, *gaps], axis=0))

    def _find_fed_back_columns(self) -> list[str]:
        """Lists the data's columns that the targets come from, and that later rows read."""
        if self.model.encoding.windows:
            return []
        lineage = self.model.source.lineage
        read = lineage.origins(made.source for made in self._lineage.lagging_columns)
        known = lineage.origins(self._inputs, present=True)
        targets = (name for target in self.model.encoding.targets for name in target.columns)
        sources = [name for name in lineage.origins(targets, present=True) if name in read]
        return [name for name in sources if name not in known] or sources
