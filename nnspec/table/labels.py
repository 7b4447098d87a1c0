"""A column's categories, and which of a model's categories a cell's spelling stands for."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from nnspec.arrays import Indexes
from nnspec.table.numerals import ABSENT, EXACT, plain_number

MISSING, UNSEEN = -1, -2  # in place of a category's index
TRUTHS = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True, eq=False)
class Labels:
    """A column's categories, as declared or else sorted, and each row's index or MISSING."""

    names: tuple[str, ...]
    indexes: Indexes
    counts: Indexes  # of the rows in each category

    @property
    def present(self) -> tuple[str, ...]:
        return tuple(compress(self.names, self.counts))


class LabelMatcher:
    """Finds the category that a spelling stands for, such as `1` for `1.0` or `true` for `TRUE`.

    With `any_case`, `Yes` stands for `yes`, and `1` and `0` for `true` and `false`. A rule lapses
    if it would make two of the categories one.
    """

    def __init__(self, categories: Sequence[str], any_case: bool) -> None:
        self._are_numbers = not any(np.isnan(plain_number(name)) for name in categories)
        self._by_spelling = {name: index for index, name in enumerate(categories)}
        for index, name in enumerate(categories) if self._are_numbers else ():
            self._by_spelling.setdefault(_shorten_single_precision(name), index)
        by_value = {_label_value(name): index for index, name in enumerate(categories)}
        self._by_value = by_value = by_value if len(by_value) == len(categories) else {}
        for word, number in TRUTHS.items() if any_case else ():
            if (place := by_value.get(word, by_value.get(number))) is not None:
                self._by_value = {word: place, number: place} | self._by_value
        self._by_folded_case = index_casefolded_labels(categories) if any_case else {}

    def find(self, spelling: str, missing: Container[str]) -> int:
        """Returns the index of the spelling's category, or else MISSING or UNSEEN."""
        if spelling in self._by_spelling:
            return self._by_spelling[spelling]
        if spelling in missing or (self._are_numbers and spelling.lower() in ABSENT):
            return MISSING
        in_other_case = self._by_folded_case.get(spelling.casefold(), UNSEEN)
        return self._by_value.get(_label_value(spelling), in_other_case)


label_matcher = lru_cache(128)(LabelMatcher)  # every call of a model asks for the same ones


def _label_value(spelling: str) -> object:
    """Returns the truth or the number that a label spells, or else the label itself."""
    if spelling.lower() in TRUTHS:
        return spelling.lower()
    value = plain_number(spelling.replace(",", "."))
    if abs(value) >= EXACT:
        return spelling.removesuffix(".0")
    return spelling if np.isnan(value) else value


def _shorten_single_precision(numeral: str) -> str:
    """Returns 0.1 for 0.10000000149011612, its value in single precision; others are unchanged."""
    is_long = len(numeral) > 10 and (value := plain_number(numeral)) % 1
    is_single = is_long and float(np.float32(value)) == value
    return str(float(str(np.float32(value)))) if is_single else numeral


def index_casefolded_labels(labels: Sequence[str]) -> dict[str, int]:
    """Maps each case-folded label to its index. The map is empty if two differ only in case."""
    indexes = {label.casefold(): index for index, label in enumerate(labels)}
    return indexes if len(indexes) == len(labels) else {}
