"""Whether a target is a class or a number, and the list of its classes."""

from pathlib import Path

import numpy as np

from nnspec.dataset.checks import check_categories
from nnspec.dataset.dataset import Dataset
from nnspec.dataset.fitting import encoding_of
from nnspec.dataset.reading import create
from nnspec.diagnostics import error
from nnspec.encoding.actual import characters, unknown_labels
from nnspec.plan import Call, Kind
from nnspec.protocols import EncoderTraits
from nnspec.registry import Registry
from nnspec.table import UNSEEN, Column
from nnspec.table.wording import listed

MOST_AMBIGUOUS = 20  # distinct whole numbers that may as well be classes


def target_kind(column: Column) -> Kind | None:
    """None for a few whole numbers, which may be either."""
    if column.kind == "category":
        return "category"
    values = column.numbers()
    distinct = np.unique(values[~np.isnan(values)])
    if column.style.is_date or (distinct % 1).any() or not 2 <= len(distinct) <= MOST_AMBIGUOUS:
        return "number"
    return "category" if len(distinct) == 2 else None


def target_classes(
    dataset: Dataset,
    name: str,
    encoder: Call | None,
    registry: Registry,
    folder: Path,
    by_character: bool = False,
) -> tuple[str, ...]:
    """In the order of their units. A validation or test file may add none."""
    column, own = dataset.table[name], dataset.table[name].take(dataset.own_rows)
    if by_character:
        column, own = characters(column), characters(own)
    classes = own.labels().present
    check_categories(own, len(classes))
    plugin = create("encoder", encoder, registry, folder) if encoder else None
    if settle := EncoderTraits.of(plugin).classes:
        with encoding_of(name):
            classes = tuple(settle(classes))
    if len(classes) < 2:
        message = f"`{name}` is always {listed(classes)}, so there is nothing to learn"
        raise error("one-class", message, dataset.table.span)
    if len(unknown := np.flatnonzero(column.lookup(classes) == UNSEEN)):
        raise unknown_labels(column, unknown, classes)
    return classes
