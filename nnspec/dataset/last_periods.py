"""The last periods of each series, which are held out and forecast from one origin."""

from collections.abc import Iterator

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset.dataset import Dataset, TimeSeriesTable
from nnspec.dataset.timeline import MOST_PERIODS
from nnspec.diagnostics import Diagnostic, error
from nnspec.wording import counted


def find_origins(series: TimeSeriesTable, count: int) -> Indexes:
    """Returns, for each series, the period that lies `count` before the last of its `rows`."""
    timeline = series.timeline
    lasts = np.full(len(timeline.last_periods), -1)
    np.maximum.at(lasts, timeline.series[series.rows], timeline.periods[series.rows])
    return np.asarray(lasts - count)


def mark_last_periods(dataset: Dataset, rows: Indexes, count: int) -> Array:
    """Marks those of the `rows` that lie in the last `count` periods of their series.

    A series has none if the periods before them are too few to forecast from.
    """
    if dataset.series is None:
        advice = "add `time COLUMN` and `forecast N`"
        raise error("bad-split", "`last` counts periods, and these rows have none", help=advice)
    series = dataset.series.take(rows)
    owners, periods = series.timeline.series[series.rows], series.timeline.periods[series.rows]
    origins = find_origins(series, count)
    firsts = np.full(len(origins), MOST_PERIODS)
    np.minimum.at(firsts, owners, periods)
    is_long_enough = origins >= np.maximum(firsts - 1, 0)
    if not is_long_enough.any():
        message = f"no series has enough rows before its last {counted(count, 'period')}"
        raise error("bad-split", message, help="hold out fewer, or look back less far")
    return np.asarray(is_long_enough[owners] & (periods > origins[owners]))


def note_short_series(
    dataset: Dataset, held: Indexes, count: int, outcome: str
) -> Iterator[Diagnostic]:
    """Yields a note on the series that have none of the `held` rows, if there are any."""
    assert dataset.series
    table, timeline = dataset.series.table, dataset.series.timeline
    in_other_files = dataset.series.rows[
        np.setdiff1d(np.arange(len(dataset.table)), dataset.main_rows)
    ]
    is_short = timeline.last_periods >= 0
    is_short[timeline.series[np.append(dataset.series.rows[held], in_other_files)]] = False
    if short := int(is_short.sum()):
        subject = f"{short:,} of the series {'has' if short == 1 else 'have'}"
        message = f"{subject} too few rows before the last {counted(count, 'period')}"
        span = table.places.span(int(is_short[timeline.series].argmax()))
        yield Diagnostic("short-series", message, span, outcome, "note")
