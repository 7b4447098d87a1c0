"""Which of a model's categories a cell's spelling stands for."""

from collections.abc import Callable, Container, Sequence
from functools import lru_cache

import numpy as np

from nnspec.table.numerals import ABSENT, EXACT, plain_number, widened

MISSING, UNSEEN = -1, -2  # in place of a category's index
TRUTHS = {"false": 0.0, "true": 1.0}


@lru_cache(128)
def make_label_finder(labels: tuple[str, ...], any_case: bool) -> Callable[..., int]:
    """Returns a function from a spelling to its label's index, or else MISSING or UNSEEN.

    `1.0` stands for `1`, and `TRUE` for `true`. With `any_case`, so does `Yes` for `yes`, and `1`
    for `true`. A rule lapses if it would make two of the labels one.
    """
    are_numbers = are_numerals(labels)
    by_spelling = {label: index for index, label in enumerate(labels)}
    for index, value in enumerate(map(plain_number, labels)) if are_numbers else ():
        # The label 0.10000000149011612 is a single-precision 0.1, with all its double's digits.
        if len(labels[index]) > 10 and value % 1 and float(np.float32(value)) == value:
            by_spelling.setdefault(str(widened(np.array([value], np.float32))[0]), index)
    by_value = {_label_value(label): index for index, label in enumerate(labels)}
    by_value = by_value if len(by_value) == len(labels) else {}
    for word, number in TRUTHS.items() if any_case else ():
        if (place := by_value.get(word, by_value.get(number))) is not None:
            by_value = {word: place, number: place} | by_value
    by_folded_case = index_casefolded_labels(labels) if any_case else {}

    def find(spelling: str, missing: Container[str]) -> int:
        if spelling in by_spelling:
            return by_spelling[spelling]
        if spelling in missing or (are_numbers and spelling.lower() in ABSENT):
            return MISSING
        return by_value.get(_label_value(spelling), by_folded_case.get(spelling.casefold(), UNSEEN))

    return find


def are_numerals(labels: Sequence[str]) -> bool:
    """Tells whether every label is a number, so that `NA` among them is a missing value."""
    return not any(np.isnan(plain_number(label)) for label in labels)


def _label_value(spelling: str) -> object:
    """Returns the truth or the number that a label spells, or else the label itself."""
    if spelling.lower() in TRUTHS:
        return spelling.lower()
    value = plain_number(spelling.replace(",", "."))
    if abs(value) >= EXACT:
        return spelling.removesuffix(".0")
    return spelling if np.isnan(value) else value


def index_casefolded_labels(labels: Sequence[str]) -> dict[str, int]:
    """Maps each case-folded label to its index. The map is empty if two differ only in case."""
    indexes = {label.casefold(): index for index, label in enumerate(labels)}
    return indexes if len(indexes) == len(labels) else {}
