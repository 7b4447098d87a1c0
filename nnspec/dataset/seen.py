"""What a model remembers of the rows that it learnt from, so that they are never held out.

It keeps the first bits of each row's hash, which can recognise a row but cannot give it back.
Numbers that may be saved again with fewer digits are hashed coarsely, in several ways.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import chain, groupby, islice

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.dataset.repeats import MIXER, are_duplicates_expected, mix_into_hashes
from nnspec.table import Column, NumberColumn, Table, TextColumn

SPARE_BITS = 13  # beyond those that number the rows: one new row in 2**13 is a false match
LONG_GAP = 2**16 - 1  # stands for that much of a longer gap
_DROPPED_BITS = 5  # of a single-precision number, which another format may round otherwise
_SECONDS_IN_A_DAY = 86_400
_TOLD_APART = 0.95  # the share of distinct rows that must differ in their inputs
# Where the edges of the cells lie in each coarse key: apart, and on no number with few digits.
_PHASES = (0.1591549, 0.4924882, 0.8258215)
_KEY_COLUMNS = 8  # of numbers, where so many tell the rows apart
_SPARE_CELL_BITS = 10  # beyond those that number the rows
_COARSEST, _FINEST = 3, 14  # a column's middle half has 2 to this power cells
_MOST_MERGED = 0.001  # the share of distinct rows that a coarse key may confuse
_MOST_MISSED = 0.02  # the share of seemingly new rows that may be used ones
_LONG_WHOLE_NUMBER = 1e5  # which six digits may not hold for long
_SAMPLE_ROWS = 1000
_CELLS_AT_ONCE = 2**16
_COMMON_COPIES, _MOST_RARE_SHARE = 10, 0.05


class RowUse(IntEnum):
    """How a model has used a row: not at all, for validation, or for training."""

    NONE = 0
    VALIDATED = 1  # it helped to choose an epoch, a calibration or a share
    TRAINED = 2


@dataclass(frozen=True)
class RowHasher:
    """A way to hash rows: which columns to read, and the step to which some are rounded."""

    columns: tuple[str, ...]
    steps: tuple[float, ...] = ()  # of the last so many columns
    phase: float = 0.0
    is_group: bool = False  # its one column names groups of rows

    def hash_rows(self, table: Table) -> Array:
        """Hashes each row by what its cells mean, whatever format they were read from.

        Saved models depend on these very bits, so they must never change.
        """
        hashes = np.full(len(table), MIXER)
        for keys in self._keys_by_column(table):
            mix_into_hashes(hashes, keys)
        return hashes * MIXER

    def _keys_by_column(self, table: Table) -> Iterator[Array]:
        exact = len(self.columns) - len(self.steps)
        most = _CELLS_AT_ONCE // max(1, len(table)) + 1
        for is_bytes, run in groupby(map(table.__getitem__, self.columns[:exact]), _holds_bytes):
            if not is_bytes:
                yield from map(_cell_hash_keys, run)
            while cells := [column.cells for column in islice(run, most)]:
                yield from _numeric_hash_keys(np.array(cells), is_timed=False).astype(np.uint64)
        for name, step in zip(self.columns[exact:], self.steps, strict=True):
            yield _floored_hash_keys(table[name].loose_numbers() / np.float64(step) + self.phase)
        if self.is_group:  # an identifier needs all its digits
            column = table[self.columns[0]]
            yield _floored_hash_keys(column.loose_numbers().astype(np.float64))
            if column.has_long_numbers:
                yield _floored_hash_keys(column.hash_long_integers())


@dataclass(frozen=True, eq=False)
class RowHashSet:
    """A set of row hashes, cut to `bits` bits, sorted, and stored as differences to save space."""

    key: RowHasher
    use: RowUse
    bits: int
    gaps: Array

    def __len__(self) -> int:
        return int(np.count_nonzero(self.gaps != LONG_GAP))

    @staticmethod
    def of(key: RowHasher, use: RowUse, hashes: Array) -> "RowHashSet":
        hashes = np.sort(hashes)
        bits = int(np.count_nonzero(np.diff(hashes))).bit_length() + SPARE_BITS
        keys = (hashes >> np.uint64(64 - bits)).astype(np.int64)
        long_gaps, rests = np.divmod(np.diff(keys, prepend=0), LONG_GAP)
        ends = np.cumsum(long_gaps + 1)
        gaps = np.full(ends[-1], LONG_GAP, np.uint16)
        gaps[ends - 1] = rests
        return RowHashSet(key, use, bits, gaps)

    def matches(self, sorted_hashes: Array) -> tuple[Indexes, Indexes]:
        """Returns, for each stored row, where its matches in `sorted_hashes` start and end."""
        keys = np.cumsum(self.gaps, dtype=np.uint64)[self.gaps != LONG_GAP]
        lowest = keys << np.uint64(64 - self.bits)
        highest = lowest | np.uint64(2 ** (64 - self.bits) - 1)
        return sorted_hashes.searchsorted(lowest), sorted_hashes.searchsorted(highest, "right")


@dataclass(frozen=True, eq=False)
class SeenRows:
    """Hashes of the rows that trained or validated a model, or any model it started from."""

    sets: tuple[RowHashSet, ...] = ()
    is_complete: bool = False  # no model among those is from before rows were remembered
    spared: int = 0  # how many rows of its data the last run left unused, to test on

    def uses_by_hasher(self, table: Table, counts_copies: bool) -> dict[RowHasher, Array] | None:
        """Returns, for each way of hashing, how the model used each row, or None if unknown.

        With `counts_copies`, a row that was used n times accounts for only its first n copies.
        """
        keys = dict.fromkeys(rows.key for rows in self.sets if not rows.key.is_group)
        if not (self.is_complete and all(name in table for key in keys for name in key.columns)):
            return None
        return {key: self._uses(key, table, counts_copies) for key in keys}

    def uses(self, table: Table, counts_copies: bool) -> Array | None:
        """Returns whether each row was unused, validated or trained on, or None if unknown."""
        by_key = self.uses_by_hasher(table, counts_copies)
        unused = np.zeros(len(table), np.int8)
        return None if by_key is None else np.max([unused, *by_key.values()], 0)

    def group_uses(self, table: Table, group: str) -> Array:
        """Returns, for each row, how the model used rows with the same value of `group`."""
        return self._uses(RowHasher((group,), is_group=True), table, counts_copies=False)

    def _uses(self, key: RowHasher, table: Table, counts_copies: bool) -> Array:
        uses = np.zeros(len(table), np.int8)
        if sets := [rows for rows in self.sets if rows.key == key]:
            hashes = key.hash_rows(table)
            order = np.argsort(hashes, kind="stable")
            hashes = hashes[order]
            earlier = np.arange(len(table)) - hashes.searchsorted(hashes) if counts_copies else 0
            for use in (RowUse.VALIDATED, RowUse.TRAINED):
                copies = _count_matches_per_hash([rows for rows in sets if rows.use >= use], hashes)
                uses[order[earlier < copies]] = use
        return uses

    @property
    def _primary_sets(self) -> list[RowHashSet]:
        """Gives the row sets of one key for each run, so that no row is counted twice."""
        return [x for x in self.sets if not x.key.is_group and x.key.phase in (0, _PHASES[0])]

    def has_unrecognised_rows(self, by_key: dict[RowHasher, Array], uses: Array) -> bool:
        """Tells whether the table seems to hold used rows, too changed to be recognised.

        An unchanged row is found by all three coarse keys, and a new one by none. From how many
        are found by one and by two, the binomial law gives how many are found by none.
        """
        hits = np.sum([marks > 0 for key, marks in by_key.items() if key.steps], axis=0)
        once, twice = np.count_nonzero(hits == 1), np.count_nonzero(hits == 2)
        remembered, used = sum(map(len, self._primary_sets)), np.count_nonzero(uses)
        missed = min(once**2 / (3 * twice + 1), remembered - used)
        by_chance = 5 + 10 * _MOST_MERGED * len(uses)
        return bool(once > by_chance and missed > _MOST_MISSED * (len(uses) - used))

    def are_matches_by_chance(self, uses: Array) -> bool:
        """Tells whether matches with remembered rows are mere chance, as such rows are common.

        That is so if nearly all the model's rows came many times over, as a short survey's do,
        and the table does not hold them all, as one that has grown would.
        """
        runs = [np.diff(np.flatnonzero(np.r_[1, rows.gaps[1:], 1])) for rows in self._primary_sets]
        copies = np.concatenate([np.empty(0, int), *runs])
        total = sum(map(len, self._primary_sets))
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
        group: str | None = None,
    ) -> "SeenRows":
        """Returns a copy that also records a new run's training and validation rows and groups."""
        if not self.is_complete:
            return self
        known = self.uses(table, counts_copies=True)
        keys = list(dict.fromkeys(x.key for x in self.sets[::-1] if not x.key.is_group))
        hashes = _hash_rows(table, inputs, targets, [] if known is None else keys[: len(_PHASES)])
        sets = list(self.sets)
        for use, rows in ((RowUse.TRAINED, train), (RowUse.VALIDATED, validation)):
            if len(new_rows := rows if known is None else rows[known[rows] < use]):
                sets += [RowHashSet.of(key, use, keyed[new_rows]) for key, keyed in hashes.items()]
            if group and len(new_rows := rows[self.group_uses(table, group)[rows] < use]):
                key = RowHasher((group,), is_group=True)
                sets.append(RowHashSet.of(key, use, np.unique(key.hash_rows(table)[new_rows])))
        return replace(self, sets=tuple(sets), spared=spared)


NO_ROWS = SeenRows(is_complete=True)


@dataclass(frozen=True, eq=False)
class PriorRowUse:
    """How the model that training starts from has used each of a dataset's rows."""

    seen: SeenRows
    uses: Array  # of each row; where that cannot be told, every row counts as trained
    doubt: str | None = None  # why that cannot be told, as the end of a sentence about the model

    @staticmethod
    def of(
        seen: SeenRows, table: Table, inputs: Sequence[str], is_series: bool, group: str | None
    ) -> "PriorRowUse":
        """Finds how the model used each row. A `group`'s rows all take their highest `RowUse`."""
        repeats = not is_series and are_duplicates_expected(table[name] for name in inputs)
        by_key = seen.uses_by_hasher(table, counts_copies=is_series or repeats)
        uses = np.max([np.zeros(len(table), np.int8), *(by_key or {}).values()], axis=0)
        if by_key is None or seen.has_unrecognised_rows(by_key, uses):
            doubt = "has used rows that seem to be here with their numbers rounded or changed"
            if by_key is None:
                doubt = "keeps no record by which its rows can be told from these"
            return PriorRowUse(seen, np.full(len(table), RowUse.TRAINED, np.int8), doubt)
        if repeats and seen.are_matches_by_chance(uses):
            uses[:] = RowUse.NONE
        if group:
            groups = table[group].labels().indexes + 1
            furthest = np.zeros(groups.max() + 1, np.int8)
            np.maximum.at(furthest, groups, np.maximum(uses, seen.group_uses(table, group)))
            uses = furthest[groups]
        return PriorRowUse(seen, uses)


def _hash_rows(
    table: Table, inputs: Sequence[str], targets: Sequence[str], earlier: list[RowHasher]
) -> dict[RowHasher, Array]:
    """Returns row hashes by key, with numbers rounded as far as still tells the rows apart.

    The `earlier` keys come first, since the copies of a row add up only under one key.
    """
    if earlier and not earlier[0].steps:
        return {earlier[0]: earlier[0].hash_rows(table)}
    columns, exact = _pick_identifying_columns(table, inputs, targets)
    enough = (1 - _MOST_MERGED) * _count_distinct(exact)
    for keys in chain(filter(None, [earlier]), _make_rounding_hashers(table, columns)):
        hashes = {}
        for key in keys:
            hashes[key] = key.hash_rows(table)
            if _count_distinct(hashes[key]) < enough:
                break
        else:
            return hashes
    return {RowHasher(columns): exact}


def _make_rounding_hashers(table: Table, columns: Sequence[str]) -> Iterator[list[RowHasher]]:
    """Yields sets of row keys that round the numeric columns, from the coarsest to the finest."""
    roundable = [x for x in columns if not (x in table.pixels and table[x].cells.dtype == np.uint8)]
    sample = table.select(roundable).take(slice(None, None, -(-len(table) // _SAMPLE_ROWS)))
    spreads, variety = {}, {}
    for column in sample.columns:
        if column.kind == "number" and column.style.noun == "number":
            values = np.unique(column.loose_numbers()).astype(np.float64)
            values = values[~np.isnan(values)]
            if len(values) > 1 and ((values % 1).any() or abs(values).max() >= _LONG_WHOLE_NUMBER):
                spread = values[3 * len(values) // 4] - values[len(values) // 4]
                spreads[column.name], variety[column.name] = float(spread), len(values)
    spared = tuple(name for name in columns if name not in spreads)
    ranked = sorted(spreads, key=lambda name: -variety[name])
    count = len(_PHASES)
    # Keys with no column in common outlast any change to one column.
    shares = [ranked[at::count] if len(ranked) >= 4 * count else ranked for at in range(count)]
    few = [share[:_KEY_COLUMNS] for share in shares]
    for chosen in ([few] if ranked else []) + [[ranked] * count] * (few[0] != ranked):
        bits = math.ceil((math.log2(len(table)) + _SPARE_CELL_BITS) / len(chosen[-1]))
        for level in range(min(max(bits, _COARSEST), _FINEST), _FINEST + 1, 3):
            yield [
                RowHasher((*spared, *names), tuple(spreads[x] / 2**level for x in names), phase)
                for names, phase in zip(chosen, _PHASES, strict=True)
            ]


def _pick_identifying_columns(
    table: Table, inputs: Sequence[str], targets: Sequence[str]
) -> tuple[tuple[str, ...], Array]:
    """Picks the columns that tell the rows apart, and gives the rows' hashes by them.

    Where the inputs alone will do, a row stays known when its label is corrected, and nobody who
    knows its inputs can find its label by trial.
    """
    hashes, others = RowHasher((*inputs,)).hash_rows(table), [x for x in targets if x not in inputs]
    if (distinct := _count_distinct(hashes)) >= _TOLD_APART * len(table):
        return tuple(inputs), hashes
    whole = RowHasher((*inputs, *others)).hash_rows(table)
    if distinct >= _TOLD_APART * _count_distinct(whole):
        return tuple(inputs), hashes
    return (*inputs, *others), whole


def _count_distinct(hashes: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(hashes)))) + 1


def _holds_bytes(column: Column) -> bool:
    is_bytes = type(column) is NumberColumn and column.cells.dtype.type is np.uint8
    return is_bytes and column.style.noun == "number"


def _cell_hash_keys(column: Column) -> Array:
    """Returns an integer per cell, from its number to six digits, time, or case-folded text."""
    is_timed = column.style.noun != "number"
    if not isinstance(column, TextColumn):
        return _numeric_hash_keys(column.loose_numbers(), is_timed)
    words = column.vocabulary
    keys = _numeric_hash_keys(words.reading.values, is_timed).astype(np.uint64)
    labels = column.used[(np.isnan(words.reading.values) & ~words.absent)[column.used]]
    texts = (words.spellings[label].casefold().encode(errors="replace") for label in labels)
    keys[labels] = [2**32 + zlib.crc32(text) for text in texts]
    return np.asarray(keys[column.cells])


def _numeric_hash_keys(values: Array, is_timed: bool) -> Array:
    if is_timed:
        return _floored_hash_keys(values * _SECONDS_IN_A_DAY + 0.5)
    with np.errstate(over="ignore"):
        singles = np.add(values, 0, dtype=np.float32)  # in which -0.0 has become 0.0
    singles[np.isnan(singles)] = np.inf  # NaN has many bit patterns
    return np.asarray((singles.view(np.uint32) + 2 ** (_DROPPED_BITS - 1)) >> _DROPPED_BITS)


def _floored_hash_keys(values: Array) -> Array:
    return np.where(np.isnan(values), np.inf, np.floor(values) + 0.0).view(np.uint64)


def _count_matches_per_hash(sets: Sequence[RowHashSet], sorted_hashes: Array) -> Indexes:
    starts, ends = np.hstack([np.empty((2, 0), np.intp), *(x.matches(sorted_hashes) for x in sets)])
    size = len(sorted_hashes) + 1
    return np.cumsum(np.bincount(starts, minlength=size) - np.bincount(ends, minlength=size))[:-1]
