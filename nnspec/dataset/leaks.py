"""Inputs that would make a model look better than it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset.repeats import comparison_keys, first_occurrences
from nnspec.support.resources import map_over_rows
from nnspec.table import Column, Table

_IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?id)|.*[a-z](?:Id|ID)")
_SUBJECT = re.compile(
    r"(?:account|client|customer|participant|patient|person|subject|user)"
    r"(?:[\W_]?(?:id|code|key|name|nbr|no|nr|num(?:ber)?))?",
    re.IGNORECASE,
)
_STORED_INDEX = re.compile(
    r"index|idx|level_\d|row[\W_]?(?:names?|id|num(?:ber)?)|unnamed.*|__index.*", re.IGNORECASE
)
_COUNTER = re.compile(
    r"(?:.*[\W_])?(?:index|idx|no\.?|nr\.?|key)|#|row|obs|serial"
    r"|(?:(?:case|line|obs|record|sample|serial)[\W_]?)?num(?:ber)?",
    re.IGNORECASE,
)
_ENOUGH_ROWS = 20  # to tell a pattern from chance
_ENOUGH_GROUPS = 10
_FEW_LEVELS = 20
_SAMPLE_ROWS = 256
_MOST_TERMS = 200  # inputs among which a sum is looked for


@dataclass(frozen=True)
class Objection:
    code: str
    reason: str  # the end of a sentence about the column
    groups: bool = False  # the rows should be split by this column


def find_unfit_inputs(
    table: Table, inputs: Sequence[str], names: Sequence[str], targets: Sequence[str]
) -> dict[str, Objection]:
    """Returns, for each of `names` that would leak or be useless as an input, the reason why."""
    named_columns = [table[name] for name in names]
    whys = map_over_rows(partial(find_unfit_reason, table), named_columns, len(table))
    reasons = {name: why for name, why in zip(names, whys, strict=True) if why}
    real = (name for name in inputs if name not in reasons and not is_constant(table[name]))
    is_only_input = len(list(islice(real, 2))) < 2  # which is meant to fix the target
    if not table.has_vetted_inputs:
        for name, target in _find_likely_target_copies(table, names, targets):
            if _is_copy_of_target(table[name], table[target]):
                reasons[name] = Objection("copy-of-target", f"is a copy of the target `{target}`")
            elif not is_only_input and (reason := _find_target_leak(table, name, target)):
                reasons.setdefault(name, reason)
    for name in names:
        if name not in reasons and (reason := _find_group_leak(table, table[name], targets)):
            reasons[name] = reason
    return {name: reasons[name] for name in names if name in reasons}


def find_unfit_reason(table: Table, column: Column) -> Objection | None:
    """Returns why a column is unfit as an input for any target, or None if it is fit."""
    if column.kind == "number" and _is_row_counter(table, column):
        return Objection("index-column", "looks like an index, which says nothing about new rows")
    if column.kind == "category" and distinct_label_share(column) >= 0.9:
        reason = "is text that differs in nearly every row, so it has no categories"
        return Objection("free-text", reason)
    return None


def is_constant(column: Column) -> bool:
    """Tells whether a column is empty, or has one value in every row."""
    values = comparison_keys(column)
    gaps = np.isnan(values)
    return bool(gaps.all() or (not gaps.any() and values.min() == values.max()))


def distinct_label_share(column: Column) -> float:
    """Gives the distinct labels as a share of the filled cells, or 0 for too few cells."""
    counts = column.labels().counts
    return np.count_nonzero(counts) / int(counts.sum()) if counts.sum() >= 8 else 0.0


def find_target_summands(table: Table, inputs: Sequence[str], target: str) -> list[str]:
    """Returns the numeric inputs of which the target is an exact weighted sum, or else []."""
    names = [name for name in inputs if table[name].kind == "number"]
    if table[target].kind != "number" or not 0 < len(names) <= _MOST_TERMS:
        return []
    names, matrix = _centred_sample(table, names, target)
    if len(matrix) < _ENOUGH_ROWS or len(np.unique(matrix[:, -1])) <= 2:
        return []
    return [names[index] for index in sorted(_exact_terms(matrix[:, :-1], matrix[:, -1]))]


def is_sum_a_leak(table: Table, terms: Sequence[str], others: Sequence[str]) -> bool:
    """Tells whether a target's being the sum of `terms` is a leak that makes `others` useless.

    Where the others are constant, or follow from the terms as the last dummy of a category does,
    the sum is the very thing to be learnt. A lone term is judged as a copy.
    """

    def adds_nothing(name: str) -> bool:
        if (is_flat := is_constant(table[name])) or table[name].kind != "number":
            return is_flat
        matrix = _centred_sample(table, terms, name)[1]
        return len(matrix) > 2 * len(terms) and bool(_exact_terms(matrix[:, :-1], matrix[:, -1]))

    return len(terms) > 1 and not table.has_vetted_inputs and not all(map(adds_nothing, others))


def _centred_sample(table: Table, names: Sequence[str], last: str) -> tuple[list[str], Floats]:
    """Returns the `names` that have few gaps, and a sample of those columns and `last`, centred."""
    rows = _sample_rows(np.flatnonzero(~table[last].missing), 10 * _MOST_TERMS)
    cells = {name: table[name].take(rows).loose_numbers() for name in [*names, last]}
    # A column with many gaps would leave no whole rows in which to find the others.
    names = [name for name in names if np.isnan(cells[name]).sum() < len(rows) / 10]
    matrix = np.column_stack([cells[name] for name in [*names, last]]).astype(np.float64)
    matrix = matrix[(np.abs(matrix) < 1e100).all(axis=1)]
    return names, matrix - matrix.mean(axis=0) if len(matrix) else matrix


def _exact_terms(inputs: Floats, target: Floats) -> list[int]:
    """Returns the indexes of the inputs whose weighted sum is exactly the target, or else []."""
    tolerance, sizes = _interquartile_range(target) / 1000, np.linalg.norm(inputs, axis=0)
    sizes[sizes == 0] = 1
    inputs = inputs / sizes
    if np.abs(target - inputs @ np.linalg.lstsq(inputs, target)[0]).max() > tolerance:
        return []
    unused, rest = inputs.copy(), target.copy()
    chosen: list[int] = []
    while np.abs(rest).max() > tolerance:
        lengths = np.linalg.norm(unused, axis=0)
        fresh = np.flatnonzero(lengths > 1e-6)
        if not len(fresh) or 2 * len(chosen) >= len(target):  # enough columns fit anything
            return []
        chosen.append(int(fresh[np.abs((rest @ unused)[fresh] / lengths[fresh]).argmax()]))
        axis = unused[:, chosen[-1]] / lengths[chosen[-1]]
        unused -= np.outer(axis, axis @ unused)
        rest -= axis * (axis @ rest)
    weights = np.linalg.lstsq(inputs[:, chosen], target)[0]
    largest = np.abs(weights * inputs[:, chosen]).max(axis=0)
    return [index for index, size in zip(chosen, largest, strict=True) if size > tolerance]


def _sample_rows(rows: Indexes, most: int) -> Indexes:
    return np.random.default_rng(0).choice(rows, min(most, len(rows)), replace=False)


def _is_row_counter(table: Table, column: Column) -> bool:
    name, is_unnamed = column.name, column.name in table.unnamed
    has_header = len(table.unnamed) < len(table.columns)
    is_stored = (is_unnamed and has_header) or _STORED_INDEX.fullmatch(name)
    is_identifier = _IDENTIFIER.fullmatch(name)
    if not (is_stored or is_identifier or is_unnamed or _COUNTER.fullmatch(name)):
        return False
    values = column.loose_numbers()
    if len(values) < 3 or column.style.is_date or (values % 1).any():
        return False
    if len(values) < _ENOUGH_ROWS:
        return bool((np.diff(values) > 0).all())
    distinct = len(np.unique(values))
    if is_stored:  # tables that were stacked repeat their indexes
        return distinct >= max(_ENOUGH_ROWS, len(values) / 5)
    if is_identifier:
        return distinct >= 0.9 * len(values)
    is_dense = distinct == len(values) and np.ptp(values) < 2 * len(values)
    return bool(is_dense or (np.diff(values) > 0).all())


def _find_likely_target_copies(
    table: Table, names: Sequence[str], targets: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yields each (input, target) pair in which a sample suggests that one copies the other."""
    rows = _sample_rows(np.arange(len(table)), _SAMPLE_ROWS)
    inputs = np.array([comparison_keys(table[name], rows) for name in names]).reshape(-1, len(rows))
    varies = np.fmin.reduce(inputs, axis=1) < np.fmax.reduce(inputs, axis=1)
    orders = inputs.argsort(axis=1)
    for target in targets:
        values = comparison_keys(table[target], rows)
        known = np.flatnonzero(~np.isnan(values))
        _, firsts, levels = np.unique(values[known], return_index=True, return_inverse=True)
        cells = inputs[:, known]
        if len(firsts) > _FEW_LEVELS and table[target].kind == "number":
            steps = np.diff(cells[:, firsts])
            alike = ~(steps < 0).any(axis=1) | ~(steps > 0).any(axis=1)  # monotonic
        else:
            is_fixed_by_it = ~(np.abs(cells - cells[:, firsts[levels]]) > 0).any(axis=1)
            alike = is_fixed_by_it | _are_classes_contiguous(values[orders], len(firsts))
        alike &= varies == (len(firsts) > 1)
        yield from ((names[index], target) for index in np.flatnonzero(alike).tolist())


def _are_classes_contiguous(classes: Floats, count: int) -> Array:
    return np.asarray((np.abs(np.diff(classes)) > 0).sum(axis=-1) < count)


def _is_copy_of_target(column: Column, target: Column) -> bool:
    if column.kind != target.kind:
        return False
    if column.kind == "number":
        return np.array_equal(column.loose_numbers(), target.loose_numbers(), equal_nan=True)
    labels = column.labels(), target.labels()
    ours, theirs = (np.array([*map(str.casefold, x.names), ""], object)[x.indexes] for x in labels)
    return np.array_equal(ours, theirs)


def _find_target_leak(table: Table, input_name: str, target_name: str) -> Objection | None:
    column, target = table[input_name], table[target_name]
    ours, theirs = _drop_incomplete_pairs(column, target)
    if len(ours) < max(_ENOUGH_ROWS, len(column) / 2):
        return None
    levels, classes, counts = np.unique(theirs, return_inverse=True, return_counts=True)
    if len(ours) - counts.max() < 5:  # so rare a class may match a column by chance
        return None
    most = len(ours) / 2 if target.kind == "category" else min(len(ours) / 2, _FEW_LEVELS)
    has_classes = len(levels) <= most
    is_recoded = has_classes and _is_one_to_one(ours, classes, len(levels))
    # Where each amount is one row many times over, every input matches it.
    is_class = target.kind == "category"
    if is_recoded and (is_class or len(np.unique(first_occurrences(table))) > len(levels)):
        return Objection("copy-of-target", f"is the target `{target.name}` in another code")
    are_alike = column.kind == target.kind == "number" and column.style.noun == target.style.noun
    if are_alike and _is_rescaled(ours, theirs):  # an amount that grows with time is no copy of it
        return Objection("copy-of-target", f"is the target `{target.name}` on another scale")
    counts_rows = ours.min() in (0, 1) and (np.diff(np.sort(ours)) == 1).all()
    is_shuffled = (np.diff(ours) < 0).any()
    may_be_index = has_classes and counts_rows and is_shuffled
    if may_be_index and _are_classes_contiguous(theirs[ours.argsort()], len(levels)):
        return Objection("index-column", f"numbers the rows in the order of `{target.name}`")
    return None


def _drop_incomplete_pairs(column: Column, target: Column) -> tuple[Floats, Floats]:
    ours, theirs = comparison_keys(column), comparison_keys(target)
    known = ~np.isnan(ours) & ~np.isnan(theirs)
    return ours[known], theirs[known]


def _is_one_to_one(values: Floats, classes: Array, count: int) -> bool:
    codes = np.empty(count)
    codes[classes] = values
    return len(np.unique(codes)) == count and np.array_equal(codes[classes], values)


def _is_rescaled(ours: Floats, theirs: Floats) -> bool:
    """Tells whether two arrays are linearly related, as they are or after a logarithm of one."""
    pairs = [(ours, theirs)]
    with np.errstate(all="ignore"):  # a pair with a value that is not finite does not fit
        for log in (np.log, np.log1p):
            pairs += [(ours, log(theirs)), (log(ours), theirs)]
        for x, y in pairs:
            x, y = x - x.mean(), y - y.mean()
            if np.abs(y - x * (x @ y) / (x @ x)).max() < _interquartile_range(y) / 100:
                return True
    return False


def _interquartile_range(values: Floats) -> float:
    """Returns the interquartile range of the distinct values, so that repeats do not shrink it."""
    return float(np.ptp(np.quantile(np.unique(values), [0.25, 0.75])))


def _find_group_leak(table: Table, column: Column, targets: Sequence[str]) -> Objection | None:
    if not (_IDENTIFIER.fullmatch(column.name) or _SUBJECT.fullmatch(column.name)):
        return None
    for target in targets:
        ours, theirs = _drop_incomplete_pairs(column, table[target])
        _, groups, sizes = np.unique(ours, return_inverse=True, return_counts=True)
        if min(len(sizes), len(ours) - len(sizes)) < _ENOUGH_GROUPS:
            continue
        is_class = table[target].kind == "category"
        within = _within_group_variance(groups, theirs, is_class)
        if 2 * within < _within_group_variance(np.zeros_like(groups), theirs, is_class):
            reason = f"names groups of rows that share their `{target}`, which a model can memorise"
            return Objection("group-column", reason, groups=not column.missing.any())
    return None


def _within_group_variance(groups: Array, values: Floats, is_class: bool) -> float:
    """Returns the pooled variance within groups; for classes, that of their one-hot code."""
    sizes = np.bincount(groups)
    if is_class:
        width = int(values.max()) + 1
        keys = groups.astype(np.int64) * width + values.astype(np.int64)
        pairs, counts = np.unique(keys, return_counts=True)
        squares = len(values) - (np.square(counts, dtype=float) / sizes[pairs // width]).sum()
    else:
        squares = np.square(values - (np.bincount(groups, values) / sizes)[groups]).sum()
    return float(squares / (len(values) - len(sizes)))
