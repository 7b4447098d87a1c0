"""What the recipe for series adapts to: their lengths, their season and their sizes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.encode import EncodeBlock
from nnspec.compiler.planning.targets import LossRequirements
from nnspec.compiler.problem.time import add_time_step
from nnspec.dataset import add_made_columns
from nnspec.dataset.open_times import Cycle
from nnspec.dataset.timeline import Timeline
from nnspec.plan import Time

EARLY_SHARE = 0.75  # of each series; its later values, which may be held out, choose nothing
MOST_ROWS, LONGEST_SEASON = 50_000, 400  # in the search for a season
LEAST_CORRELATION = 0.1
NEARLY_BEST = 0.7  # of the highest correlation, at which a shorter season is preferred
WEEKS = 52


@dataclass(frozen=True, eq=False)
class SeriesFacts:
    """One target's series: how long each is, and its early values in the order of time."""

    time: Time | None
    lengths: Indexes  # of each series that has a value
    values: Floats
    owners: Indexes  # the series of each value, counted from 0

    @cached_property
    def season(self) -> int:
        """Gives the periods in a day, a week or a year, or else in a cycle that the values show."""
        time = self.time
        if not (time and time.is_date and time.step) or any(x.edges for x in time.open_times):
            return find_season(self.values[:MOST_ROWS], self.owners[:MOST_ROWS])
        if time.step < 1 and abs(1 / time.step - round(1 / time.step)) < 1e-6 / time.step:
            return round(1 / time.step)
        cycle = Cycle(time.step)
        return WEEKS if time.step == 7 else max(1, cycle.slots, 12 * cycle.parts_of_month)

    @property
    def has_days(self) -> bool:
        """Whether the times are dates, and the period is a day or less."""
        return bool(self.time and self.time.is_date and need(self.time.step) <= 1)

    @property
    def usual_longest(self) -> int:
        """Gives the length that only a tenth of the series exceed."""
        return int(np.quantile(self.lengths, 0.9))

    @property
    def size_ratio(self) -> float:
        """Gives the largest series' mean absolute value over the smallest's, if that is not 0."""
        sizes = np.bincount(self.owners, np.abs(self.values)) / np.bincount(self.owners)
        return float(sizes.max() / sizes[sizes > 0].min()) if sizes.any() else 1.0

    def find_zero_share(self, run: int = 1) -> float:
        """Returns the share of the runs of so many values that hold nothing but zeros."""
        counts = np.append(0, np.cumsum(self.values != 0))
        return float(np.mean(counts[run:] == counts[:-run])) if len(counts) > run else 0.0


def gather_series_facts(context: Context, target: str, *lags: str) -> SeriesFacts:
    """Gathers the facts of a target that is a number. It needs a `forecast`, or one of its lags."""
    columns = need(context.columns)
    data = add_time_step(context, columns.raw, columns.data_for_columns([target, *lags]), [target])

    def gather() -> SeriesFacts:
        table, timeline, picked = add_made_columns(columns.raw, data)
        timeline, values = timeline or Timeline.of(table, data.time), table[target].numbers()
        rows = timeline.among(picked & np.isfinite(values)).in_order
        _, firsts, owners, lengths = np.unique(timeline.series[rows], True, True, True)
        is_early = np.arange(len(rows)) - firsts[owners] < EARLY_SHARE * lengths[owners]
        return SeriesFacts(data.time, lengths, values[rows[is_early]], owners[is_early])

    key = columns.raw, data.derived, data.where, data.time, target
    facts: SeriesFacts = context.memo.cached(f"series {target}", key, gather)
    return need(facts if len(facts.lengths) else None)


def find_season(values: Floats, owners: Indexes) -> int:
    """Returns the distance at which the series' changes repeat, or 1 if they do not."""
    is_change = np.diff(owners) == 0
    changes, owners = np.diff(values)[is_change], owners[1:][is_change]
    if not len(changes):
        return 1
    counts = np.maximum(np.bincount(owners), 1)
    changes = changes - (np.bincount(owners, changes) / counts)[owners]
    spreads = np.sqrt(np.bincount(owners, changes**2) / counts)[owners]
    is_varied = spreads > 1e-9 * np.abs(values[1:][is_change])
    changes = np.divide(changes, spreads, np.zeros_like(changes), where=is_varied)
    correlations = [1.0]
    for lag in range(1, min(LONGEST_SEASON, counts.max() // 2) + 2):
        products = (changes[lag:] * changes[:-lag])[owners[lag:] == owners[:-lag]]
        correlations.append(float(products.sum() / len(changes)))
    least = max(LEAST_CORRELATION, 3 / np.sqrt(len(changes)))  # three standard errors
    peaks = {
        lag: height
        for lag, height in list(enumerate(correlations))[2:-1]
        if height >= max(least, correlations[lag - 1], correlations[lag + 1])
        and height - min(correlations[lag // 2 : lag]) > least
    }
    return next((x for x in peaks if peaks[x] >= NEARLY_BEST * max(peaks.values())), 1)


def may_choose_encoders(context: Context, encode: EncodeBlock, target: str) -> bool:
    """Tells whether the spec leaves the encoders of a target, and of numbers, to the defaults."""
    losses = (LossRequirements(context, x) for x in context.settings.get("train.loss", ()))
    is_bound = any(x.encoder or x.function or x.traits.nonnegative for x in losses)
    return leaves_numbers_open(context, encode) and not (is_bound or target in encode.targets)


def leaves_numbers_open(context: Context, encode: EncodeBlock) -> bool:
    """Tells whether the spec neither encodes `numbers` nor augments them, which is done singly."""
    return "number" not in encode.groups and "train.augment" not in context.settings


def find_target_loss(context: Context, target: str) -> LossRequirements:
    """Finds what the loss that the spec states for a target, if any, requires of it."""
    losses = context.settings.get("train.loss", ())
    names = [x.name for x in need(need(context.columns).targets)]
    loss = losses[min(names.index(target), len(losses) - 1)] if losses else None
    return LossRequirements(context, loss)
