"""Series over time: their history, and the forecasts of their last periods."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import TimeSeriesTable, time_columns
from nnspec.dataset.last_periods import find_origins
from nnspec.encoding import Output, Surprises
from nnspec.model import Model
from nnspec.model.baselines import TITLES
from nnspec.model.predicting.predictions import name_prediction_columns
from nnspec.model.predicting.rows import make_recovered_level_outputs
from nnspec.model.scoring.forecasts import mase_scales, naive_forecasts
from nnspec.views import plots
from nnspec.views.plots import BLUE, INK, ORANGE, Axis, Curve, Mark, Plot, xy
from nnspec.views.subject import Subject
from nnspec.views.text import format_score, label
from nnspec.wording import counted

MOST_SERIES = 1000  # that are forecast, to choose among
MOST_ONE_STEP_PERIODS = 100
FEWEST_PAST_PERIODS, PAST_PER_STEP = 48, 3
MOST_MARKED_POINTS = 30
_BASELINE_LOOKS = {"last_season": (ORANGE, plots.DASHED), "last_row": (plots.GREY, plots.DOTTED)}


@dataclass(frozen=True, eq=False)
class SeriesForecasts:
    """One column's answers for the `rows` of some series, which are in order of series and time."""

    series: TimeSeriesTable
    output: Output
    answers: Floats  # the prediction and then any interval's ends, by row
    baselines: Mapping[str, Floats]

    @property
    def owners(self) -> Indexes:
        return self.series.timeline.series[self.series.rows]

    @property
    def values(self) -> Floats:
        """The column's actual values, in every row of the table."""
        return self.series.table[self.output.name].loose_numbers()

    def average_by_series(self, amounts: Floats) -> Floats:
        """Returns each series' mean of the rows' amounts, or NaN if it has none."""
        is_known, size = ~np.isnan(amounts), len(self.series.timeline.last_periods)
        owners = self.owners[is_known]
        totals = np.bincount(owners, amounts[is_known], size)
        return np.asarray(totals / np.bincount(owners, minlength=size))


def plot_series(subject: Subject) -> Iterator[Plot]:
    """Yields a plot of a lone series, or else of the typical, the largest and the worst of many."""
    model, series = subject.model, subject.series
    outputs = _list_plotted_outputs(subject) if series and not model.encoding.windows else []
    if not (series and outputs):
        return
    steps = model.source.test_last or model.source.forecast
    judged = series.take(subject.rows[subject.part])
    total = len(np.unique(series.timeline.series[judged.rows]))
    shown = _choose_rows(judged, outputs[0], steps)
    answers, is_held_out = _predict_rows(model, shown), len(judged.rows) < len(series.rows)
    for output in outputs:
        [titles] = name_prediction_columns([output], ())
        if titles.predicted not in answers:
            continue
        values = series.table[output.name].loose_numbers()
        naive = {name: x[0] for name, x in next(naive_forecasts(model, shown, [values])).items()}
        own = np.array([answers[title] for title in (titles.predicted, *titles.bounds)])
        forecasts = SeriesForecasts(shown, output, own, naive)
        scales = mase_scales(model, series, (judged if is_held_out else shown).rows, [values])[0]
        errors = forecasts.average_by_series(np.abs(own[0] - values[shown.rows])) / scales
        for role, owner in _choose_series(forecasts, errors).items():
            yield _plot_one_series(subject, forecasts, owner, role, errors[owner], total)


def _list_plotted_outputs(subject: Subject) -> list[Output]:
    """Lists the numeric targets, with any level in place of the target that is made from it."""
    levels = make_recovered_level_outputs(subject.model, subject.model.source.data)
    by_target = {level.target: output for level, output in levels.items()}
    numbers = (x for _, x in subject.targets if x.kind == "number" and x.style.noun == "number")
    return list({x.name: x for x in (by_target.get(x.name, x) for x in numbers)}.values())


def _choose_rows(judged: TimeSeriesTable, output: Output, steps: int | None) -> TimeSeriesTable:
    """Returns the last rows of a sample of series that has the largest, with any origins."""
    timeline, rows = judged.timeline, judged.rows
    rows = rows[np.lexsort((timeline.periods[rows], timeline.series[rows]))]
    present, starts, owners = np.unique(timeline.series[rows], True, True)
    origins = find_origins(judged, steps or MOST_ONE_STEP_PERIODS)
    origins[present] = np.maximum(origins[present], timeline.periods[rows[starts]] - 1)
    is_last = timeline.periods[rows] > origins[present][owners]
    rows, owners = rows[is_last], owners[is_last]
    sizes = np.nan_to_num(np.abs(judged.table[output.name].loose_numbers()[rows]))
    by_size = np.argsort(np.bincount(owners, sizes) / np.bincount(owners), kind="stable")
    sample = by_size[plots.spaced_indexes(len(present), MOST_SERIES)]
    return replace(judged, rows=rows[np.isin(owners, sample)], origins=origins if steps else None)


def _predict_rows(model: Model, shown: TimeSeriesTable) -> dict[str, Floats]:
    """Returns the columns of `predict` for the rows, given only what is known at their origins."""
    timeline, lineage = shown.timeline, model.source.lineage
    rows = np.flatnonzero(np.isin(timeline.series, timeline.series[shown.rows]))
    table = shown.table.select([x for x in shown.table.names if x not in lineage.by_name])
    table = table.take(rows)
    if shown.origins is not None:
        read = [*(field.name for field in model.encoding.fields), *time_columns(model.source.data)]
        unknown = set(table.names) - set(lineage.origins(read, present=True))
        is_past = timeline.periods[rows] <= shown.origins[timeline.series[rows]]
        visible = np.where(is_past, np.arange(len(rows)), -1)
        table = table.changed(unknown, lambda _, column: column.moved(visible))
    [answered] = model.answer_chunks(lambda: [table], Surprises(model.encoding))
    places = np.searchsorted(rows, shown.rows)
    return {x.title: x.values[places] for x in answered.added if x.labels is None}


def _choose_series(forecasts: SeriesForecasts, errors: Floats) -> dict[str, int]:
    """Returns the series to plot, each by its role, such as "the worst"."""
    present = np.unique(forecasts.owners)
    if len(present) == 1:
        return {"": int(present[0])}
    sizes = forecasts.average_by_series(np.abs(forecasts.values[forecasts.series.rows]))
    ranked = [int(x) for x in np.argsort(errors, kind="stable") if not np.isnan(errors[x])]
    picks = {"a typical series": ranked[(len(ranked) - 1) // 2]} if ranked else {}
    picks["the largest series"] = int(np.nan_to_num(sizes, nan=-1).argmax())
    picks |= {"the worst series": ranked[-1]} if ranked else {}
    roles: dict[int, list[str]] = {}
    for role, owner in picks.items():
        roles.setdefault(owner, []).append(role)
    return {" and ".join(x).replace(" series and", " and"): owner for owner, x in roles.items()}


def _plot_one_series(
    subject: Subject, forecasts: SeriesForecasts, owner: int, role: str, error: float, total: int
) -> Plot:
    series, output, time = forecasts.series, forecasts.output, subject.model.source.data.time
    timeline, is_own = series.timeline, forecasts.owners == owner
    rows = series.rows[is_own]
    first, last = timeline.periods[rows[[0, -1]]]
    steps = int(last - (first - 1 if series.origins is None else series.origins[owner]))
    past = max(FEWEST_PAST_PERIODS, 0 if series.origins is None else PAST_PER_STEP * steps)
    history = timeline.in_order[timeline.series[timeline.in_order] == owner]
    periods = timeline.periods[history]
    history = history[(first - past <= periods) & (periods <= last)]
    times = series.table[time.column].numbers() if time else timeline.periods + 1.0
    x, (predicted, *ends) = times[rows], forecasts.answers[:, is_own]
    marker = "o" if len(rows) <= MOST_MARKED_POINTS else ""
    marks: list[Mark] = [
        Curve(xy(x, predicted), 1.8, marker=marker, name="forecast", colour=BLUE),
        Curve(xy(times[history], forecasts.values[history]), 1.1, name="actual", colour=INK),
    ]
    for name, (colour, dashes) in _BASELINE_LOOKS.items():
        if name in forecasts.baselines:
            points = xy(x, forecasts.baselines[name][is_own])
            marks.append(Curve(points, 1.2, dashes, name=TITLES[name], colour=colour))
    if ends and output.interval:
        name = f"{100 * output.interval.share:g}% interval"
        if len(rows) == 1:  # a band of one period would have no width
            marks.append(plots.Curves([xy(x, np.ravel(ends))], 6, name=name, opacity=0.2))
        else:
            marks.append(plots.Band(x, ends[0], ends[1], name=name, opacity=0.2))
    before = history[timeline.periods[history] < first]
    if series.origins is not None and len(before):
        marks.append(plots.VerticalLine(float(times[before[-1]]), colour=plots.SLATE))
    keys = [series.table[name].take(rows[:1]).texts()[0] for name in (time.series if time else ())]
    title = subject.add_target_to_title(f"Forecast of {role}" if role else "Forecast", output)
    caption = _write_caption(subject, forecasts, ", ".join(map(label, keys)), steps, error)
    if role:
        count = len(np.unique(forecasts.owners))
        among = f"{count:,} of the {total:,}" if count < total else f"the {total:,}"
        caption += f" It was chosen among {among} series, by size or by that error."
    is_whole = not (times[history] % 1).any()
    scale: Literal["date", "whole", "linear"] = "whole" if is_whole else "linear"
    scale = "date" if time and time.is_date else scale
    across = Axis(label(time.column) if time else "period", scale=scale)
    return Plot("series", title, caption, marks, across, Axis(label(output.name), has_grid=True))


def _write_caption(
    subject: Subject, forecasts: SeriesForecasts, keys: str, steps: int, error: float
) -> str:
    how = "forecast from the vertical line"
    how = "each forecast one step ahead" if forecasts.series.origins is None else how
    rows = subject.rows_caption.removesuffix(", one step ahead")
    caption = (
        f"{f'{keys}: the' if keys else 'The'} last {counted(steps, 'period')} of {rows}, {how}."
    )
    return caption if np.isnan(error) else f"{caption} Their MASE is {format_score('mase', error)}."
