"""The labels of a `cross`, each of which names one combination of its parts' values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.plan import Crossed
from nnspec.table import MISSING, UNSEEN, Column, TextColumn, Vocabulary
from nnspec.table.numerals import plain_number, spell

JOINER, GAP = " × ", "?"
_SPECIAL, _ESCAPED = re.compile(r"[\\×]|^\?$"), re.compile(r"\\(.)")


@dataclass(frozen=True, eq=False)
class CrossedColumn(TextColumn):
    """A column of combinations. Other spellings were matched part by part, so none is here."""

    def lookup(self, categories: Sequence[str], any_case: bool = False) -> Indexes:
        places = {label: place for place, label in enumerate(categories)} | {"": MISSING}
        indexes = [places.get(label, UNSEEN) for label in self.vocabulary.spellings]
        return np.array(indexes, np.int32).take(self.cells)


def cross_columns(made: Crossed, parts: Sequence[Column]) -> CrossedColumn:
    """Returns a category for each combination. It is missing only where all its parts are."""
    codes, names = np.zeros(len(parts[0]), np.int64), [""]
    for place, (part, is_number) in enumerate(zip(parts, made.are_numbers, strict=True)):
        indexes, labels = _label_numbers(part) if is_number else _label_texts(part)
        keys = codes.astype(np.int64) * len(labels) + indexes
        pairs, codes = np.unique(keys, return_inverse=True)
        earlier, later = (side.tolist() for side in np.divmod(pairs, max(1, len(labels))))
        joiner = JOINER if place else ""
        names = [names[x] + joiner + labels[y] for x, y in zip(earlier, later, strict=True)]
    nothing = JOINER.join([GAP] * len(parts))
    words = Vocabulary(tuple("" if name == nothing else name for name in names), declared=True)
    return CrossedColumn(made.name, codes.astype(np.int32), parts[0].places, vocabulary=words)


def _label_numbers(column: Column) -> tuple[Indexes, list[str]]:
    values, indexes = np.unique(column.numbers(), return_inverse=True)
    return indexes, [spell(value) or GAP for value in values.tolist()]


def _label_texts(column: Column) -> tuple[Indexes, list[str]]:
    text = column.as_text()
    words, (used, cells) = text.vocabulary, np.unique(text.cells, return_inverse=True)
    spelt = [
        GAP if words.blank[at] else _SPECIAL.sub(r"\\\g<0>", words.spellings[at])
        for at in used.tolist()
    ]
    ranks = {label: rank for rank, label in enumerate(sorted(set(spelt)))}
    return np.array([ranks[label] for label in spelt], np.intp)[cells], list(ranks)


def split_combination(label: str) -> list[str | None]:
    """Returns the labels of a combination's parts, with None for a missing one."""
    parts = label.split(JOINER)
    return [None if part == GAP else _ESCAPED.sub(r"\1", part) for part in parts]


class Combinations:
    """The categories of a cross as a table of their parts, which finds them from rows' parts.

    A part is its number or, for a label, its code among `labels`. A missing number is infinite.
    """

    def __init__(self, made: Crossed, categories: Sequence[str]) -> None:
        """Takes the categories apart. One of another number of parts is found by no row."""
        count = len(made.sources)
        numbered = enumerate(map(split_combination, categories))
        split = {code: parts for code, parts in numbered if len(parts) == count}
        split[len(categories)] = [None] * count  # the code of a missing category
        self.labels: list[tuple[str, ...]] = []  # of each part; none for a number
        values = []
        for cells, is_number in zip(
            zip(*split.values(), strict=True), made.are_numbers, strict=True
        ):
            known = () if is_number else tuple(sorted({x for x in cells if x is not None}))
            meanings: dict[str | None, float] = {x: at for at, x in enumerate([*known, None])}
            if is_number:
                meanings = {x: np.inf if x is None else plain_number(x) for x in set(cells)}
            self.labels.append(known)
            values.append([meanings[cell] for cell in cells])
        self.parts: Floats = np.array(values, np.float64)  # parts × combinations
        self.codes, self.unseen = np.array(list(split)), len(categories) + 1
        self._order = np.argsort(keys := _join_as_keys(self.parts))
        self._keys = keys[self._order]

    def find(self, parts: Sequence[Floats]) -> Indexes:
        """Returns each row's code among the categories. A missing number is given as NaN."""
        given = np.array(parts, np.float64)
        keys = _join_as_keys(np.where(np.isnan(given), np.inf, given))
        places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self.codes[self._order[places]], self.unseen)


def _join_as_keys(parts: Floats) -> Array:
    """Returns each row's parts as one string of bytes, which can be sorted and searched."""
    unsigned = np.ascontiguousarray(parts.T + 0.0)  # so that -0 is 0
    return unsigned.view(f"S{8 * len(parts)}")[:, 0]
