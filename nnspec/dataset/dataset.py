"""All the rows of a spec's files as one table, with its made columns, in the order of time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset.derived import Lineage, uncomputed, with_derived
from nnspec.dataset.reading import read
from nnspec.dataset.repeats import first_occurrences
from nnspec.dataset.seen import PriorRowUse
from nnspec.dataset.time_advice import first_fall, make_date_order_error
from nnspec.dataset.timeline import Lookback, Timeline, series_of
from nnspec.diagnostics import Diagnostic, error
from nnspec.plan import Call, Data, Target
from nnspec.registry import Registry
from nnspec.table import Column, Picture, Table, join
from nnspec.table.pictures import check_same_shape
from nnspec.table.spelling import labels_to_store, match_boolean_spelling, respell_as_labels
from nnspec.table.totals import refuse_subtotal_rows
from nnspec.wording import brief, counted, listed

LONG_GAP = 3  # periods, beyond which the last known value is no stand-in to learn from
RARE_SHARE = 0.05  # of the rows


class Origin(IntEnum):
    """The file or declared part that a row came from. Values 0 to 2 match `Table.parts`."""

    DATA = 0
    DECLARED_VALIDATION = 1
    DECLARED_TEST = 2
    VALIDATION_FILE = 3
    TEST_FILE = 4


@dataclass(frozen=True, eq=False)
class TimeSeriesTable:
    """The whole table and its timeline, including the rows that neither train nor score."""

    table: Table
    timeline: Timeline
    rows: Indexes  # where each of the dataset's rows is in it
    filled: Sequence[str]  # the columns behind the targets whose gaps a lag fills
    origins: Indexes | None = None  # each series' period from which all its rows are forecast

    def take(self, rows: Indexes) -> "TimeSeriesTable":
        """Returns the same table and timeline, with only some of the dataset's rows."""
        return replace(self, rows=self.rows[rows])

    def pick_latest(self, rows: Indexes, count: int) -> Indexes:
        """Returns so many of the dataset's `rows`: those that lie furthest along their series."""
        places, timeline = self.rows[rows], self.timeline
        progress = (timeline.periods[places] + 1) / (
            timeline.last_periods[timeline.series[places]] + 1
        )
        return np.sort(rows[np.argsort(-progress, kind="stable")[:count]])

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any of the `rows` comes just after a period whose target is unknown."""
        gaps = (_periods_since_known(self.table[name], self.timeline) for name in self.filled)
        return any(periods[self.rows].any() for periods in gaps)


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    origins: Indexes
    notes: tuple[Diagnostic, ...] = ()
    uncomputed: Mapping[str, Diagnostic] = field(default_factory=dict)  # by the formula's name
    series: TimeSeriesTable | None = None  # where periods are counted
    exposure: PriorRowUse | None = field(default=None, kw_only=True)  # to a model to start from
    positions: Indexes = field(kw_only=True)  # of each row among all those of the files, as read
    stratifiers: tuple[Target, ...] = ()  # whose classes deal the rows, in place of a plan's own

    def only(self, positions: Indexes) -> "Dataset":
        """Returns the dataset with only the rows at these positions in the files."""
        kept = np.flatnonzero(np.isin(self.positions, positions))
        table, origins, positions = self.table.take(kept), self.origins[kept], self.positions[kept]
        series = self.series and self.series.take(kept)
        return replace(self, table=table, origins=origins, series=series, positions=positions)

    @property
    def whole_table(self) -> Table:
        """Gives all the rows that a lag may read, including those that neither train nor score."""
        return self.series.table if self.series else self.table

    @cached_property
    def picture(self) -> Picture | None:
        """Gives the picture that the reader declares, if the spec uses all its pixels."""
        picture = self.table.picture
        return picture if picture and all(x in self.table for x in picture.columns) else None

    @cached_property
    def main_rows(self) -> Indexes:
        """Gives the indexes of the rows from the main data file, not a validation or test file."""
        return np.flatnonzero(self.origins < Origin.VALIDATION_FILE)

    @cached_property
    def first_occurrences(self) -> Indexes:
        """Gives, for each row, the index of the first row that equals it in every used column."""
        return first_occurrences(self.table)

    @cached_property
    def has_repeats(self) -> bool:
        return not np.array_equal(self.first_occurrences, np.arange(len(self.table)))


def load_dataset(
    table: Table,
    *,
    columns: Sequence[str],
    targets: Sequence[str],
    data: Data = Data(),  # noqa: B008 (frozen)
    validation: Call | None = None,
    test: Call | None = None,
    keeps_long_gaps: bool = False,
    as_known: Callable[[Table], Table] = lambda table: table,
    registry: Registry,
    folder: Path,
) -> Dataset:
    """Joins the files and keeps the usable rows. `columns` names the used non-target columns.

    `as_known` respells the validation and test files' cells to match the starting model's.
    """
    sources = {Origin.DATA: table}
    for origin, call in ((Origin.VALIDATION_FILE, validation), (Origin.TEST_FILE, test)):
        if call:
            held_out = read(call, registry, folder, like=table.picture)
            check_same_shape(held_out.picture, table.picture, held_out.span)
            sources[origin] = as_known(held_out.headed_as(table.headings))
    for source in sources.values():
        check_date_order(source, data)
    lineage = Lineage(data.derived)
    needed = [*columns, *targets, *(x for made in data.derived for x in made.sources)]
    needed += filter(None, [data.where])
    names = [x for x in dict.fromkeys([*needed, *time_columns(data)]) if x not in lineage.by_name]
    # Joined first, the files settle together how their numbers and dates are written.
    whole = join([_spell_as_training(x.select(names), table, lineage) for x in sources.values()])
    files = np.repeat(np.arange(len(sources)), [len(part) for part in sources.values()])
    origins = np.array([*sources], np.int8)[files]
    if table.parts is not None:
        origins[: len(table)] = table.parts
    whole, timeline, picked = add_made_columns(whole, data, files)
    kept, notes = _mark_usable_rows(whole, data, timeline, picked, targets, keeps_long_gaps)
    faults = uncomputed(whole, data.derived, picked)
    faults |= uncomputed(whole, [x for x in data.derived if x.name == data.where], ~picked)
    for number, source in enumerate(sources.values()):
        if not kept[files == number].any():
            if data.where and not picked[files == number].any():
                raise error("no-rows", f"no row passes `where {brief(data.where)}`", source.span)
            before = " and enough rows before it" if lineage.max_lag else ""
            raise error("no-rows", f"no row has a value for {listed(targets)}{before}", source.span)
        refuse_subtotal_rows(source, kept[files == number])
    rows = np.flatnonzero(kept)
    if data.time:
        series = series_of(whole, data.time, files)[rows]
        times = whole[data.time.column].take(rows).numbers()
        rows = rows[np.lexsort((series, times, files[rows]))]
    usable = whole if kept.all() and not data.time else whole.take(rows)
    filled = filled_target_sources(lineage, targets)
    in_time = TimeSeriesTable(whole, timeline, rows, filled) if timeline else None
    return Dataset(usable, origins[rows], (*whole.notes, *notes), faults, in_time, positions=rows)


def _spell_as_training(source: Table, training: Table, lineage: Lineage) -> Table:
    """Spells truth values, and the labels that formulas compare, as the training file does."""
    compared = lineage.compared_labels()

    def respelt(name: str, column: Column) -> Column:
        if source.places is training.places:
            return column
        labels = labels_to_store(training[name]) if name in compared else ()
        return respell_as_labels(match_boolean_spelling(column, training[name]), labels)

    return source.changed((name for name in source.names if name not in source.pixels), respelt)


def time_columns(data: Data) -> tuple[str, ...]:
    return (data.time.column, *data.time.series) if data.time else ()


def keep_needed_columns(data: Data, names: Iterable[str]) -> Data:
    """Returns `data` with only the made columns that `names`, `time` and `where` need."""
    needed = [*names, *time_columns(data), *filter(None, [data.where])]
    return replace(data, derived=tuple(Lineage(data.derived).of(needed).derived))


def check_date_order(table: Table, data: Data) -> None:
    """Refuses a table whose dates fall or repeat, where the spec takes row order as time order."""
    column = table.find(data.dated_by) if data.dated_by else None
    if column is not None and column.style.is_date and (row := first_fall(column)):
        raise make_date_order_error(table, column, row)


def add_made_columns(
    table: Table, data: Data, files: Indexes | None = None
) -> tuple[Table, Timeline | None, Array]:
    """Gives the table with all its made columns, any timeline, and which rows `where` picks."""
    lineage, timeline = Lineage(data.derived), None
    compared = [*lineage.list_numeric_sources(), *lineage.origins(time_columns(data)[:1])]
    table = table.changed(compared, lambda _, column: column.in_doubles())
    if lineage.max_lag or (data.time and data.time.step):
        table = with_derived(table, lineage.of(time_columns(data)).derived, None)
        timeline = Timeline.of(table, data.time, files, lineage.filled)
    if not data.where:
        return with_derived(table, data.derived, timeline), timeline, np.ones(len(table), bool)
    table = with_derived(table, lineage.of([data.where]).derived, timeline)
    picked = np.abs(table[data.where].numbers()) > 0
    if timeline:
        return with_derived(table, data.derived, timeline), timeline, picked
    # Nothing reads the other rows, so no formula may stumble over their cells.
    rows = np.where(picked, np.arange(len(table)), -1)
    sources = dict.fromkeys(name for made in data.derived for name in made.sources)
    blanked = table.changed(sources, lambda _, column: column.moved(rows))
    made = with_derived(blanked, data.derived, None).columns[len(table.columns) :]
    return replace(table, columns=(*table.columns, *made)), None, picked


def _mark_usable_rows(
    table: Table,
    data: Data,
    timeline: Timeline | None,
    picked: Array,
    targets: Sequence[str],
    keeps_long_gaps: bool,
) -> tuple[Array, list[Diagnostic]]:
    """Returns a mask of the rows that can train and score, and notes on the rows left out."""
    kept, notes = np.ones(len(table), bool), []

    def leave_out(code: str, marked: Array, reason: str) -> None:
        if len(rows := np.flatnonzero(kept & marked)):
            message = f"left out {counted(len(rows), 'row')} {reason}"
            notes.append(Diagnostic(code, message, table.places.span(int(rows[0])), None, "note"))
            kept[rows] = False

    if data.time:
        name = data.time.column
        leave_out("no-time", table[name].missing & picked, f"with no value for `{name}`")
        if timeline:
            is_closed = (timeline.periods < 0) & ~table[name].missing
            leave_out("closed-time", is_closed & picked, "at times when the series is closed")
    if timeline and (history := Lineage(data.derived).history):
        whole = "each series" if data.time and data.time.series else "a file"
        first = f"{history:,} rows of {whole} serve" if history > 1 else f"row of {whole} serves"
        message = f"the first {first} only as history"
        notes.append(Diagnostic("history-rows", message, table.span, severity="note"))
        kept &= timeline.periods >= history
    leave_out("where", ~picked, f"by `where {brief(data.where, 60)}`")
    if lacking := [name for name in targets if (table[name].missing & kept).any()]:
        is_lacking = np.any([table[name].missing for name in lacking], axis=0)
        which = "one of " if lacking[1:] else ""
        leave_out("no-target", is_lacking, f"with no value for {which}{listed(lacking)}")
    if timeline and (names := filled_target_sources(Lineage(data.derived), targets)):
        leave_out("history-rows", lacks_past(table, data, targets), "with too little known past")
        gaps = [_periods_since_known(table[name], timeline) for name in names]
        is_stale = np.max(gaps, axis=0) > LONG_GAP
        is_rare = np.count_nonzero(is_stale & kept) <= RARE_SHARE * np.count_nonzero(kept)
        if is_rare and not keeps_long_gaps:
            leave_out("long-gap", is_stale, f"after a gap of more than {LONG_GAP} periods")
    return kept, notes


def filled_target_sources(lineage: Lineage, targets: Sequence[str]) -> list[str]:
    return [name for name in lineage.origins(targets, present=True) if name in lineage.filled]


def lacks_past(table: Table, data: Data, targets: Sequence[str]) -> Array:
    """Returns a mask of the rows whose lagged target is missing, as no earlier value is known."""
    lineage, marked = Lineage(data.derived), np.zeros(len(table), bool)
    lagged = set(filled_target_sources(lineage, targets))
    for made in lineage.lagging_columns:
        if made.operation == "lag" and lagged.issuperset(lineage.origins([made.name])):
            marked |= table[made.name].missing
    return marked


def _periods_since_known(column: Column, timeline: Timeline) -> Indexes:
    latest = Lookback(timeline).known(column)[1].latest(timeline.series, timeline.periods - 1)
    return np.where(latest < 0, 0, timeline.periods - timeline.periods[latest] - 1)
