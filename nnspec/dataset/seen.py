"""What a model remembers of the rows that it learnt from, so that they are never held out.

It keeps the first bits of each row's hash, which can recognise a row but cannot give it back.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset.repeats import repeats_are_natural
from nnspec.table import Column, Table, TextColumn

SPARE_BITS = 13  # beyond those that number the rows: one new row in 2**13 is a false match
LONG_GAP = 2**16 - 1  # stands for that much of a longer gap
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_DROPPED_BITS = 5  # of a single-precision number, which another format may round otherwise
_SECONDS_IN_A_DAY = 86_400
_TOLD_APART = 0.95  # the share of distinct rows that must differ in their inputs
_COMMON_COPIES, _MOST_RARE_SHARE = 10, 0.05


class Use(IntEnum):
    """What a row has done for a model."""

    NONE = 0
    VALIDATED = 1  # it helped to choose an epoch, a calibration or a share
    TRAINED = 2


@dataclass(frozen=True, eq=False)
class RowSet:
    """Rows of one use, as the gaps between their sorted keys. A key is a hash's first `bits`."""

    columns: tuple[str, ...]
    use: Use
    bits: int
    gaps: Array

    @staticmethod
    def of(columns: Sequence[str], use: Use, hashes: Array) -> "RowSet":
        hashes = np.sort(hashes)
        bits = int(np.count_nonzero(np.diff(hashes))).bit_length() + SPARE_BITS
        keys = (hashes >> np.uint64(64 - bits)).astype(np.int64)
        long_gaps, rests = np.divmod(np.diff(keys, prepend=0), LONG_GAP)
        ends = np.cumsum(long_gaps + 1)
        gaps = np.full(ends[-1], LONG_GAP, np.uint16)
        gaps[ends - 1] = rests
        return RowSet(tuple(columns), use, bits, gaps)

    def matches(self, sorted_hashes: Array) -> tuple[Indexes, Indexes]:
        """Finds, for each of its rows, the start and the end of the hashes that have its key."""
        keys = np.cumsum(self.gaps, dtype=np.uint64)[self.gaps != LONG_GAP]
        lowest = keys << np.uint64(64 - self.bits)
        highest = lowest | np.uint64(2 ** (64 - self.bits) - 1)
        return sorted_hashes.searchsorted(lowest), sorted_hashes.searchsorted(highest, "right")


@dataclass(frozen=True, eq=False)
class SeenRows:
    """The rows of the run that made a model, and of every run that it descends from."""

    sets: tuple[RowSet, ...] = ()
    is_complete: bool = False  # no model among those is from before rows were remembered
    spared: int = 0  # how many rows of its data the last run left unused, to test on

    def uses(self, table: Table, counts_copies: bool) -> Array | None:
        """Gives the `Use` of each of the table's rows, or None if that cannot be told.

        With `counts_copies`, a row that was used n times accounts for only its first n copies.
        """
        layouts = dict.fromkeys(rows.columns for rows in self.sets)
        if not (self.is_complete and all(name in table for names in layouts for name in names)):
            return None
        uses = np.zeros(len(table), np.int8)
        for columns in layouts:
            hashes = row_hashes(table, columns)
            order = np.argsort(hashes, kind="stable")
            hashes = hashes[order]
            earlier = np.arange(len(table)) - hashes.searchsorted(hashes) if counts_copies else 0
            sets = [rows for rows in self.sets if rows.columns == columns]
            for use in (Use.VALIDATED, Use.TRAINED):
                copies = _copies([rows for rows in sets if rows.use >= use], hashes)
                matched = order[earlier < copies]
                uses[matched] = np.maximum(uses[matched], use)
        return uses

    def are_commonplace(self, uses: Array) -> bool:
        """Tells whether a table's matches mean nothing, because every sample has such rows.

        That is so if nearly all the model's rows came many times over, as a short survey's do,
        and the table does not hold them all, as one that has grown would.
        """
        runs = [np.diff(np.flatnonzero(np.r_[1, rows.gaps[1:], 1])) for rows in self.sets]
        copies = np.concatenate([np.empty(0, int), *runs])
        total = sum(int(np.count_nonzero(rows.gaps != LONG_GAP)) for rows in self.sets)
        rare = copies[copies < _COMMON_COPIES].sum()
        return bool(np.count_nonzero(uses) < total and rare <= _MOST_RARE_SHARE * total)

    def joined(
        self,
        table: Table,
        inputs: Sequence[str],
        targets: Sequence[str],
        train: Indexes,
        validation: Indexes,
        spared: int,
    ) -> "SeenRows":
        """Adds the rows of a run, other than those that it knows already."""
        if not self.is_complete:
            return self
        known, sets = self.uses(table, counts_copies=True), list(self.sets)
        if known is not None and sets:
            columns, hashes = sets[-1].columns, row_hashes(table, sets[-1].columns)
        else:
            columns, hashes = _identify_rows(table, inputs, targets)
        for use, rows in ((Use.TRAINED, train), (Use.VALIDATED, validation)):
            if len(new_rows := rows if known is None else rows[known[rows] < use]):
                sets.append(RowSet.of(columns, use, hashes[new_rows]))
        return replace(self, sets=tuple(sets), spared=spared)


NO_ROWS = SeenRows(is_complete=True)


@dataclass(frozen=True, eq=False)
class Exposure:
    """What the model that training starts from has had of a dataset's rows."""

    seen: SeenRows
    uses: Array  # of each row; where that cannot be told, every row counts as trained
    is_known: bool = True

    @staticmethod
    def of(
        seen: SeenRows, table: Table, inputs: Sequence[str], is_series: bool, group: str | None
    ) -> "Exposure":
        """Looks the rows up. A `group` of rows counts as used as far as any of them was."""
        repeats = not is_series and repeats_are_natural(table[name] for name in inputs)
        uses = seen.uses(table, counts_copies=is_series or repeats)
        if uses is None:
            return Exposure(seen, np.full(len(table), Use.TRAINED, np.int8), is_known=False)
        if repeats and seen.are_commonplace(uses):
            uses[:] = Use.NONE
        if group:
            groups = table[group].labels().indexes + 1
            furthest = np.zeros(groups.max() + 1, np.int8)
            np.maximum.at(furthest, groups, uses)
            uses = furthest[groups]
        return Exposure(seen, uses)


def _identify_rows(
    table: Table, inputs: Sequence[str], targets: Sequence[str]
) -> tuple[tuple[str, ...], Array]:
    """Picks the columns that tell the rows apart, and gives the rows' hashes by them.

    Where the inputs alone will do, a row stays known when its label is corrected, and nobody who
    knows its inputs can find its label by trial.
    """
    hashes, others = row_hashes(table, inputs), [name for name in targets if name not in inputs]
    if (distinct := _count_distinct(hashes)) >= _TOLD_APART * len(table):
        return tuple(inputs), hashes
    whole = row_hashes(table, [*inputs, *others])
    if distinct >= _TOLD_APART * _count_distinct(whole):
        return tuple(inputs), hashes
    return (*inputs, *others), whole


def _count_distinct(hashes: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(hashes)))) + 1


def row_hashes(table: Table, columns: Sequence[str]) -> Array:
    """Hashes each row by what these columns mean, whatever format they were read from.

    Saved models depend on these very bits, so they must never change.
    """
    hashes = np.full(len(table), _MIXER)
    for name in columns:
        hashes ^= _cell_keys(table[name])
        hashes *= _MIXER
        hashes ^= hashes >> np.uint64(32)
    return hashes * _MIXER


def _cell_keys(column: Column) -> Array:
    """Gives numbers to about six digits, dates and times to the second, and text without case."""
    is_timed = column.style.noun != "number"
    if not isinstance(column, TextColumn):
        return _number_keys(column.loose_numbers(), is_timed)
    words = column.vocabulary
    keys = _number_keys(words.reading.values, is_timed).astype(np.uint64)
    labels = column.used[(np.isnan(words.reading.values) & ~words.absent)[column.used]]
    texts = (words.spellings[label].casefold().encode(errors="replace") for label in labels)
    keys[labels] = [2**32 + zlib.crc32(text) for text in texts]
    return np.asarray(keys[column.cells])


def _number_keys(values: Array, is_timed: bool) -> Array:
    if is_timed:
        seconds = np.floor(values * _SECONDS_IN_A_DAY + 0.5)
        return np.where(np.isnan(seconds), np.inf, seconds).view(np.uint64)
    with np.errstate(over="ignore"):
        singles = np.add(values, 0, dtype=np.float32)  # in which -0.0 has become 0.0
    singles[np.isnan(singles)] = np.inf  # NaN has many bit patterns
    return np.asarray((singles.view(np.uint32) + 2 ** (_DROPPED_BITS - 1)) >> _DROPPED_BITS)


def _copies(sets: Sequence[RowSet], sorted_hashes: Array) -> Indexes:
    """Counts, for each hash, the rows of these sets that match it."""
    starts, ends = np.hstack([np.empty((2, 0), np.intp), *(x.matches(sorted_hashes) for x in sets)])
    size = len(sorted_hashes) + 1
    return np.cumsum(np.bincount(starts, minlength=size) - np.bincount(ends, minlength=size))[:-1]
