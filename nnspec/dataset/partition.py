"""Dividing rows: into parts, into folds, and in rotation. Row indexes always come sorted.

Where training starts from a model, only rows that are new to it test, and none that trained it
validates. A part that finds no such rows is dealt as usual, and its scores are marked as suspect.
"""

import heapq
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nnspec.arrays import Array, Indexes, Partition
from nnspec.dataset.dataset import Dataset, Origin
from nnspec.dataset.derived import Lineage
from nnspec.dataset.last_periods import mark_last_periods
from nnspec.dataset.seen import RowUse
from nnspec.diagnostics import SpecError, error
from nnspec.encoding.targets import argmax_across_columns
from nnspec.plan import Part, Plan
from nnspec.wording import counted

ENCODING_FOLDS, ENCODING_BLOCKS = 5, 20  # of a table's rows, and of a series'

Division = tuple[Indexes, Indexes]  # the rows that train, and those held out
FoldDealer = Callable[[Plan, Dataset, Indexes, int], list[Indexes]]  # gives each fold's rows
_NUMBER_STRATA = 10


def partition(plan: Plan, dataset: Dataset) -> Partition:
    """Splits the rows into training, validation and test. Shares are of the unassigned rows."""
    split = plan.split
    test = _rows_assigned_by_file(split.test, dataset, Origin.DECLARED_TEST, Origin.TEST_FILE)
    validation_origins = Origin.DECLARED_VALIDATION, Origin.VALIDATION_FILE
    validation = _rows_assigned_by_file(split.validation, dataset, *validation_origins)
    free = dataset.origins < Origin.VALIDATION_FILE
    free[test] = free[validation] = False
    train: Indexes = np.flatnonzero(free)
    total = len(train)
    if split.test and split.test.start is not None:
        train, test = _split_at_time(plan, dataset, train, split.test.start)
    if split.test and split.test.last:
        train, test = _hold_out_last_periods(dataset, train, split.test.last)
    if not total:
        raise error("bad-split", "the split leaves no rows to train on")
    test_count, validation_count = _count_rows_to_hold_out(plan, dataset, train, total)
    if test_count:
        train, test = hold_out(plan, dataset, train, test_count, RowUse.NONE)
    if split.validation and split.validation.start is not None:
        train, validation = _split_at_time(plan, dataset, train, split.validation.start)
    if split.validation and split.validation.last:
        train, validation = _hold_out_last_periods(dataset, train, split.validation.last)
    if validation_count:
        train, validation = hold_out(for_validation(plan), dataset, train, validation_count)
    validation = _pick_least_used_rows(dataset, validation, RowUse.VALIDATED)
    return Partition(train, validation, _pick_least_used_rows(dataset, test, RowUse.NONE))


def _count_rows_to_hold_out(
    plan: Plan, dataset: Dataset, rows: Indexes, total: int
) -> tuple[int, int]:
    """Returns how many test rows and how many validation rows to draw from `rows`.

    After an earlier model, the parts share the rows that it held out. Of the rows that are new
    since, they take only their usual shares, so that the rest can train.
    """
    stated = plan.split.test, plan.split.validation
    parts = [x if x and (x.share or x.count) and not x.rotating else None for x in stated]
    test, validation = (_part_size(part, total) if part else 0 for part in parts)
    if dataset.exposure is None or not test + validation:
        return test, validation
    unused, validated, _ = np.bincount(dataset.exposure.uses[rows], minlength=len(RowUse)).tolist()
    if unused in (0, len(rows)):
        return test, validation
    spared = min(unused, dataset.exposure.seen.spared)
    new = [math.ceil((part.share or 1) * (unused - spared)) if part else 0 for part in parts]
    pool = min(unused, spared + sum(new)) + (validated if validation else 0)
    fair = round(pool * test / (test + validation))
    test = min(test, max(1, min(fair, spared + new[0])))
    return test, min(validation, max(1, pool - test))


def _pick_least_used_rows(dataset: Dataset, rows: Indexes, most: RowUse) -> Indexes:
    """Returns the rows whose use by the starting model is at most `most`, or all if none is."""
    eligible = rows[dataset.exposure.uses[rows] <= most] if dataset.exposure else rows
    return eligible if len(eligible) else rows


def for_validation(plan: Plan) -> Plan:
    """Returns the plan to draw validation rows with, which lets `together_in_test` rows part."""
    if plan.split.repeats != "together_in_test":
        return plan
    return replace(plan, split=replace(plan.split, repeats="independent"))


def hold_out(
    plan: Plan, dataset: Dataset, rows: Indexes, size: int | Part, most: RowUse = RowUse.VALIDATED
) -> Division:
    """Splits rows into (training, held-out), holding out those a starting model used least."""
    count = _part_size(size, len(rows)) if isinstance(size, Part) else size
    if len(held := _pick_least_used_rows(dataset, rows, most)) == len(rows):
        return _draw_held_out_rows(plan, dataset, rows, count)
    with suppress(SpecError):  # they are too few to divide, so all of them are held out
        _, held = _draw_held_out_rows(plan, dataset, held, count)
    return _remove_rows(rows, held), held


def _remove_rows(rows: Indexes, held: Indexes) -> Indexes:
    is_kept = np.ones(rows[-1] + 1, bool)
    is_kept[held] = False
    return rows[is_kept[rows]]


def _draw_held_out_rows(plan: Plan, dataset: Dataset, rows: Indexes, count: int) -> Division:
    if count >= len(rows):
        message = f"holding out {count:,} of {counted(len(rows), 'row')} leaves none to train on"
        raise error("bad-split", message, help="make `validation` and `test` smaller, or `none`")
    random = _make_split_rng(plan, rows)
    if plan.split.by == "sequential":
        [cut] = _snap_to_time_changes(plan, dataset, rows, [len(rows) - count])
        held = np.arange(len(rows)) >= cut
    elif plan.split.by == "grouped":
        held = _draw_groups(_assign_group_ids(plan, dataset, rows, 2), count, random)
    elif (repeats := _group_duplicate_rows(plan, dataset, rows, 2)) is not None:
        held = _draw_groups_by_stratum(repeats, _assign_strata(plan, dataset, rows), count, random)
    else:
        held = _draw_stratified(_assign_strata(plan, dataset, rows), count, random)
    return rows.compress(~held), rows.compress(held)  # much quicker than indexing by a random mask


def rotation(plan: Plan, dataset: Dataset, rows: Indexes, count: int) -> list[Division]:
    """Returns `count` (training, held-out) pairs, in which the rows take turns to be held out."""
    turns = _fold_new_rows_or_all(_deal_rotating_folds, plan, dataset, rows, count)
    return [(_remove_rows(rows, held), held) for held in turns]


def split_off_always_trained(plan: Plan, dataset: Dataset, rows: Indexes, share: float) -> Division:
    """Splits training rows into the `share` that never validates, and those that take turns."""
    return hold_out(for_validation(plan), dataset, rows, Part(share=1 - share))


def _fold_new_rows_or_all(
    deal: FoldDealer, plan: Plan, dataset: Dataset, rows: Indexes, count: int
) -> list[Indexes]:
    """Calls `deal` on the rows that no starting model has used, or on all if they are too few."""
    with suppress(SpecError):
        return deal(plan, dataset, _pick_least_used_rows(dataset, rows, RowUse.NONE), count)
    return deal(plan, dataset, rows, count)


def _deal_rotating_folds(plan: Plan, dataset: Dataset, rows: Indexes, count: int) -> list[Indexes]:
    _check_fold_count(rows, count)
    random = _make_split_rng(plan, rows)
    if plan.split.by == "sequential":
        turns: Indexes = np.arange(len(rows)) * count // len(rows)
        if plan.data.time:  # not every turn may be taken, and the latest rows are most like new
            turns = count - 1 - turns
    elif plan.split.by == "grouped":
        groups = _assign_group_ids(plan, dataset, rows, count)
        turns = _assign_groups_to_folds(groups, np.zeros_like(groups), count, random)
    elif (repeats := _group_duplicate_rows(plan, dataset, rows, count)) is not None:
        turns = _assign_groups_to_folds(repeats, _assign_strata(plan, dataset, rows), count, random)
    else:
        turns = np.empty(len(rows), np.intp)
        order = _shuffle_within_strata(_assign_strata(plan, dataset, rows), random)
        turns[order] = np.arange(len(rows)) % count
    return [rows[turns == turn] for turn in range(count)]


def folds(plan: Plan, dataset: Dataset, rows: Indexes, count: int) -> list[Division]:
    """Divides the rows into folds. Those in time order train only on earlier rows."""
    if plan.split.by != "sequential":
        return rotation(plan, dataset, rows, count)
    blocks = _fold_new_rows_or_all(_assign_time_folds, plan, dataset, rows, count)
    return [(rows[rows < held[0]], held) for held in blocks]


def _assign_time_folds(plan: Plan, dataset: Dataset, rows: Indexes, count: int) -> list[Indexes]:
    _check_fold_count(rows[1:], count)
    ends = np.cumsum([len(block) for block in np.array_split(rows, count + 1)])
    return np.split(rows, _snap_to_time_changes(plan, dataset, rows, ends[:-1].tolist()))[1:]


def divide_for_encoding(plan: Plan, dataset: Dataset, rows: Indexes) -> list[Division]:
    """Pairs each fold of the training rows with the others whose targets may encode it.

    The folds are blind to the targets, and keep groups whole. A series has only earlier rows.
    """
    groups = _group_duplicate_rows(for_validation(plan), dataset, rows, 1)
    if plan.split.group:
        groups = _assign_group_ids(plan, dataset, rows, 1)
    groups = np.arange(len(rows)) if groups is None else groups
    turns = _make_split_rng(plan, rows).permutation(groups.max() + 1)[groups] % ENCODING_FOLDS
    divisions = [(rows[turns != turn], rows[turns == turn]) for turn in range(ENCODING_FOLDS)]
    time = plan.data.time
    if not (time or plan.split.by == "sequential" or Lineage(plan.data.derived).max_lag):
        return divisions
    times = dataset.table[time.column].numbers() if time else np.arange(len(dataset.table))
    starts = np.sort(times[rows])[np.arange(ENCODING_BLOCKS) * len(rows) // ENCODING_BLOCKS]
    return [
        (others[times[others] < start], held[(start <= times[held]) & (times[held] < end)])
        for others, held in (divisions if plan.split.group else [(rows, rows)])
        for start, end in pairwise([*np.unique(starts), np.inf])
    ]


def pieces(plan: Plan, dataset: Dataset, rows: Indexes) -> int:
    """Counts the most parts into which these rows can be split, keeping groups together."""
    if plan.split.group:
        return len(dataset.table[plan.split.group].take(rows).labels().present)
    repeats = _group_duplicate_rows(plan, dataset, rows, 1)
    return len(rows) if repeats is None else int(repeats.max()) + 1


def _split_at_time(plan: Plan, dataset: Dataset, rows: Indexes, start: float) -> Division:
    assert plan.data.time is not None
    column = dataset.table[plan.data.time.column]
    times = column.numbers()[rows]
    held = times >= start
    if held.all() or not held.any():
        first, last, cut = map(column.style.spell, (float(times.min()), float(times.max()), start))
        side = "before" if held.all() else "from"
        message = f"no row is left {side} {cut}: those to divide run from {first} to {last}"
        raise error("bad-split", message, help="give a time between them")
    return rows[~held], rows[held]


def _hold_out_last_periods(dataset: Dataset, rows: Indexes, count: int) -> Division:
    held = mark_last_periods(dataset, rows, count)
    if held.all():
        message = f"holding out the last {counted(count, 'period')} leaves no rows to train on"
        raise error("bad-split", message, help="hold out fewer, or look back less far")
    return rows[~held], rows[held]


def _snap_to_time_changes(
    plan: Plan, dataset: Dataset, rows: Indexes, wanted: list[int]
) -> list[int]:
    """Moves each cut to the nearest row at which the time changes, if the spec has a `time`."""
    if not plan.data.time:
        return wanted
    name = plan.data.time.column
    changes = np.flatnonzero(np.diff(dataset.table[name].numbers()[rows])) + 1
    cuts = [int(changes[np.abs(changes - x).argmin()]) for x in wanted] if len(changes) else []
    if len(set(cuts)) < len(wanted):
        message = f"`{name}` has too few different values to divide the rows by"
        raise error("bad-split", message, help="hold out fewer parts, or write `by random`")
    return cuts


def _rows_assigned_by_file(
    part: Part | None, dataset: Dataset, declared: Origin, file: Origin
) -> Indexes:
    if part and (part.declared or part.reader):
        return np.flatnonzero(dataset.origins == (declared if part.declared else file))
    return np.empty(0, np.intp)


def _part_size(part: Part, total: int) -> int:
    return part.count or max(1, int((part.share or 0) * total + 0.5))


def _make_split_rng(plan: Plan, rows: Indexes) -> np.random.Generator:
    # Seeded by the rows too, so that a division within a division is independent of it.
    return np.random.default_rng([plan.split.seed, len(rows), int(rows.sum(dtype=np.int64))])


def _check_fold_count(rows: Indexes, count: int) -> None:
    if count > len(rows):
        message = f"{count:,} folds need as many rows to hold out, and there are {len(rows):,}"
        raise error("bad-split", message, help="use fewer folds")


def _assign_strata(plan: Plan, dataset: Dataset, rows: Indexes) -> Indexes:
    """Returns each row's stratum: its target's class, or else the quantile bin of its number."""
    target = min(dataset.stratifiers or plan.targets, key=lambda target: target.kind != "category")
    if plan.split.by == "random":
        return np.zeros(len(rows), np.intp)
    if len(target.columns) > 1:
        return argmax_across_columns(dataset.table, target.columns)[rows].astype(np.intp)
    column = dataset.table[target.columns[0]]
    if target.kind == "category":
        # Strings that are scored by character are no classes, and fall in one stratum.
        strata = np.maximum(column.lookup(target.classes)[rows], -1) + 1
        return np.asarray(strata, np.intp)
    values = column.numbers()[rows]
    count = max(1, min(_NUMBER_STRATA, len(rows) // 10))
    strata = np.zeros(len(rows), np.uint8)
    for edge in np.sort(values)[np.arange(1, count) * len(rows) // count]:
        strata += values > edge
    return strata


def _shuffle_within_strata(strata: Indexes, random: np.random.Generator) -> Indexes:
    return _sorted_by_stratum(random.permutation(len(strata)), strata)


def _sorted_by_stratum(rows: Indexes, strata: Indexes) -> Indexes:
    narrow = strata.astype(np.min_scalar_type(strata.max()))  # these sort in linear time
    return rows[np.argsort(narrow[rows], kind="stable")]


def _draw_stratified(strata: Indexes, count: int, random: np.random.Generator) -> Array:
    quotas, order = _quotas(np.bincount(strata), count, random), random.permutation(len(strata))
    end = count + count // 8 + 1  # only as much of the shuffle is sorted as fills every quota
    while ((sizes := np.bincount(strata[order[:end]], minlength=len(quotas))) < quotas).any():
        end *= 2
    queue, held = _sorted_by_stratum(order[:end], strata), np.zeros(len(strata), bool)
    for start, quota in zip(np.cumsum(sizes) - sizes, quotas, strict=True):
        held[queue[start : start + quota]] = True
    return held


def _quotas(sizes: Indexes, count: int, random: np.random.Generator) -> Indexes:
    """Shares `count` among the strata by largest remainder, emptying a stratum only if it must."""
    shares, lots = sizes * float(count) / sizes.sum(), random.random(len(sizes))
    quotas: Indexes = shares.astype(np.intp)
    while short := count - quotas.sum():
        spare = sizes - quotas
        able = np.flatnonzero(spare > (spare.max() > 1))
        quotas[able[np.lexsort((lots[able], (quotas - shares)[able]))[:short]]] += 1
    return quotas


def _group_duplicate_rows(
    plan: Plan, dataset: Dataset, rows: Indexes, needed: int
) -> Indexes | None:
    """Returns a group number per row, shared by duplicates; None if none need stay together."""
    if plan.split.repeats == "independent" or not dataset.has_repeats:
        return None
    is_first = np.zeros(len(dataset.table), bool)
    is_first[firsts := dataset.first_occurrences[rows]] = True
    if (distinct := int(is_first.sum())) == len(rows):
        return None
    if distinct < needed:
        have = counted(distinct, "distinct row")
        message = f"there are {have} to divide, and {needed} are needed"
        advice = f"hold out fewer parts, or write `by {plan.split.by}(repeats = independent)`"
        raise error("bad-split", message, help=advice)
    return np.asarray(np.cumsum(is_first)[firsts] - 1)


def _group_sizes_and_strata(groups: Indexes, strata: Indexes) -> tuple[Indexes, Indexes]:
    sizes = np.bincount(groups)
    group_strata = np.empty(len(sizes), np.intp)
    group_strata[groups] = strata
    return sizes, group_strata


def _draw_groups_by_stratum(
    groups: Indexes, strata: Indexes, count: int, random: np.random.Generator
) -> Array:
    """Returns a mask of about `count` rows to hold out, drawn as whole groups from each stratum."""
    sizes, group_strata = _group_sizes_and_strata(groups, strata)
    ends = np.cumsum(np.bincount(group_strata))[:-1]
    queues = np.split(_shuffle_within_strata(group_strata, random), ends)
    held, owed = np.zeros(len(sizes), bool), 0
    for queue, quota in zip(queues, _quotas(np.bincount(strata), count, random), strict=True):
        owed += quota  # what one stratum cannot make up passes to the next
        taken = queue[_pick_groups_for_quota(sizes[queue], owed)][: len(queue) - 1]
        held[taken] = True
        owed -= sizes[taken].sum()
    if not held.any():
        held[np.lexsort((sizes, np.bincount(group_strata)[group_strata] == 1))[0]] = True
    return np.asarray(held[groups])


def _pick_groups_for_quota(sizes: Indexes, room: int) -> Array:
    """Returns a mask of groups, picked greedily in order, whose `sizes` total about `room`."""
    taken = np.zeros(len(sizes), bool)
    while len(fitting := np.flatnonzero(~taken & (sizes <= room))):
        fitting = fitting[np.cumsum(sizes[fitting]) <= room]
        taken[fitting] = True
        room -= sizes[fitting].sum()
    taken[np.flatnonzero(~taken & (sizes < 2 * room))[:1]] = True
    return taken


def _assign_group_ids(plan: Plan, dataset: Dataset, rows: Indexes, needed: int) -> Indexes:
    assert plan.split.group is not None
    column = dataset.table[plan.split.group].take(rows)
    if column.missing.any():
        span = column.span(int(column.missing.argmax()))
        raise error("bad-split", f"this row has no `{column.name}` to be grouped by", span)
    groups = np.unique(column.labels().indexes, return_inverse=True)[1]
    if (distinct := int(groups.max()) + 1) < needed:
        have = counted(distinct, "group")
        message = f"`{column.name}` has {have} to divide, and {needed} are needed"
        raise error("bad-split", message, help="hold out fewer parts, or use fewer folds")
    return groups


def _draw_groups(groups: Indexes, count: int, random: np.random.Generator) -> Array:
    """Returns a mask of about `count` rows, drawn as whole groups."""
    order = random.permutation(int(groups.max()) + 1)
    totals = np.cumsum(np.bincount(groups)[order])[:-1]
    return np.isin(groups, order[: np.abs(totals - count).argmin() + 1])


def _assign_groups_to_folds(
    groups: Indexes, strata: Indexes, count: int, random: np.random.Generator
) -> Indexes:
    """Returns each row's fold, giving each group, largest first, to the fold with fewest rows."""
    sizes, group_strata = _group_sizes_and_strata(groups, strata)
    order = _shuffle_within_strata(group_strata * sizes.max() + sizes.max() - sizes, random)
    loads, turns = [(0, turn) for turn in range(count)], np.empty(len(sizes), np.intp)
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, turn = loads[0]
        heapq.heapreplace(loads, (load + size, turn))
        turns[group] = turn
    return turns[groups]
