"""Finding rows that sum up others. They would pass for examples, and outweigh them."""

import re
from itertools import islice, product

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import Span, SpecError, error
from nnspec.table.column import Column, NumberColumn, TextColumn
from nnspec.table.numerals import MARKS, written_number
from nnspec.table.table import Table
from nnspec.wording import as_column, as_string, counted, escaped, shown

_LABEL = re.compile(r"(?:grand |sub)?totals?:?|sum|summe|gesamt|average|mean", re.IGNORECASE)
_SUMS = ("total", "sum", "gesamt", "ergebnis", "totaal", "итог", "合计", "合計", "小计", "小計")
_MEANS = ("average", "mean", "mittelwert", "moyenne")
_WORDS = "|".join(_SUMS + _MEANS)
_STATISTICS = r"count|median|min(imum)?|max(imum)?|st\.?d\.? ?(dev|ev)?"
_LONGEST_LABEL = 200  # bytes
_SUMMARY = (
    rf"(?i)(^|\W)(sub|zwischen|gesamt)?({_WORDS})(s|e|me|o)?($|\W)"
    rf"|^\s*({_STATISTICS})\W*$"
)
_BLANK = "^(\\s|\u200b|\ufeff)*$"
_MOST_SUMMARIES, _FEWEST_UNLABELLED = 12, 3  # rows that are checked; that have to bear a gap out
_FIRST_ROWS = 20_000  # among which subtotals with no label are looked for
_LAST_ROWS = 12  # that are looked at before a whole column is
_FEWEST_TERMS = 5  # that add up to something by more than chance
_MOST_TRIED = 40  # columns


def refuse_totals_row(table: Table) -> None:
    """Refuses a last row that is labelled as a total, or whose numbers are the columns' sums."""
    if len(table) < 3:
        return
    last = (column.excerpt(slice(-1, None)) for column in table.columns)
    label = next((column for column in last if not column.missing[0]), None)
    if isinstance(label, TextColumn):
        [text] = label.texts()
        if _LABEL.fullmatch(text) and table[label.name].texts().count(text) == 1:
            raise total_row_error(f"{shown(text)},", label.span(0))
    if (column := _find_column_with_total(table)) is not None:
        raise total_row_error(f"which holds the sum of {shown(column.name)},", column.span(-1))


def refuse_subtotal_rows(table: Table, is_used: Array) -> None:
    """Raises an error if the used rows mix ordinary rows with subtotals or a total of them."""
    texts = [column for column in table.columns if not isinstance(column, NumberColumn)]
    for are_labelled, column in product((True, False), texts[:_MOST_TRIED]):
        if _has_subtotal_rows(table, column, are_labelled):
            is_marked = _rows_with_total_labels(column) if are_labelled else _blank_rows(column)
            rows = np.flatnonzero(is_marked & is_used)
            is_rare = are_labelled or np.count_nonzero(is_marked[:_FIRST_ROWS]) <= len(column) / 2
            if is_rare and len(rows) and (is_used & ~is_marked).any():
                raise _summary_rows_error(column, rows, are_labelled)
    # The rows of a footer have gaps, and the total above them may have any label.
    if np.count_nonzero(is_used) > 1 and not all(map(_has_last_cell, table.columns[:_MOST_TRIED])):
        for end in range(len(table) - 1, max(3, len(table) - _LAST_ROWS // 2), -1):
            summed = _find_column_with_total(table.take(slice(end))) if is_used[end - 1] else None
            if summed is not None:
                message = f"this row holds the sum of {shown(summed.name)}, like a summary"
                advice = "remove it and the rows under it; if it is a real row, move it up"
                raise error("total-row", message, summed.span(-1), advice)


def _has_subtotal_rows(table: Table, column: Column, are_labelled: bool) -> bool:
    """Tells whether the rows labelled like `North Total`, or else left blank, are subtotals."""
    if are_labelled and not column.mentions(_SUMS + _MEANS):  # a lone `Max` is likelier a name
        return False
    head = column.take(slice(_FIRST_ROWS))
    is_marked = _rows_with_total_labels(head) if are_labelled else _blank_rows(head)
    if are_labelled and np.count_nonzero(is_marked) <= _MOST_SUMMARIES and len(head) < len(column):
        is_marked = _rows_with_total_labels(column)
    is_enough = int(is_marked.sum()) >= (1 if are_labelled else _FEWEST_UNLABELLED)
    return is_enough and not is_marked.all() and _are_subtotal_rows(table, is_marked, are_labelled)


def _rows_with_total_labels(column: Column) -> Array:
    return column.matching(_SUMMARY, f"(?i){_WORDS}|{_STATISTICS}", _LONGEST_LABEL)


def _blank_rows(column: Column) -> Array:
    if isinstance(column, TextColumn):
        return column.spelt("")
    return column.matching(_BLANK, "", _LONGEST_LABEL)


def _are_subtotal_rows(table: Table, is_marked: Array, are_labelled: bool) -> bool:
    """Tells whether the marked rows hold sums or means of the others, beyond chance.

    The marks may be for the table's first rows only.
    """
    rows, plain = np.flatnonzero(is_marked)[:_MOST_SUMMARIES], np.flatnonzero(~is_marked)
    cuts = np.array(sorted({0, *plain.searchsorted(np.flatnonzero(is_marked)), len(plain)}))
    places = cuts.searchsorted(plain.searchsorted(rows))
    # Each row may sum up the run above it, the run below it, or all the rows.
    runs = [
        [slice(cuts[max(0, at - 1)], cuts[at]), slice(cuts[at], cuts[min(at + 1, len(cuts) - 1)])]
        + [slice(None)] * are_labelled
        for at in places.tolist()
    ]
    numeric = (column for column in table.columns if column.holds_plain_numbers)
    sums, means = [], []
    for column in islice(numeric, _MOST_TRIED):
        values = column.loose_numbers()[: len(is_marked)].astype(np.float64)
        terms = values[plain]
        if not np.isnan(values[rows]).all():
            pairs = list(zip(values[rows].tolist(), runs, strict=True))
            sums.append(
                [max(_count_terms_summing_to(x, terms[run]) for run in near) for x, near in pairs]
            )
            means.append([any(_is_mean(x, terms[run]) for run in slices) for x, slices in pairs])
    if not sums:
        return False
    sizes = np.array(sums)
    is_last = is_marked[rows[0] :].sum() + _LAST_ROWS > len(is_marked) - rows[0]
    enough = max(len(rows) * (0.5 if are_labelled else 0.75), 0 if are_labelled else 3)
    if are_labelled and is_last:  # a total among an average, a count and the like
        enough = 1
    are_sums = (np.count_nonzero(sizes, axis=1) >= enough) & (sizes.sum(axis=1) >= _FEWEST_TERMS)
    mean_rows = np.count_nonzero(2 * np.sum(means, axis=0) > len(means))
    are_means = mean_rows >= max(enough, len(rows) / 2)
    return bool(are_sums.any() or (are_labelled and are_means and (is_last or len(rows) > 2)))


def _count_terms_summing_to(value: float, terms: Floats) -> int:
    """Returns the number of non-zero terms if two or more sum to about `value`, and else 0."""
    terms = terms[np.abs(terms) > 0]
    return len(terms) if len(terms) > 1 and value and _is_near(value, terms.sum()) else 0


def _is_mean(value: float, terms: Floats) -> bool:
    terms = terms[~np.isnan(terms)]
    return len(terms) > 2 and bool(abs(value - terms.mean()) < 0.01 * terms.std())


def _summary_rows_error(column: Column, rows: Indexes, are_labelled: bool) -> SpecError:
    name, labels = as_column(escaped(column.name)), list(dict.fromkeys(column.take(rows).texts()))
    kind = f"such as {shown(labels[0])}" if are_labelled else f"with no {shown(column.name)}"
    message = f"the data has {counted(len(rows), 'summary row')} among the others, {kind}"
    tests = [f"{name} != {as_string(x)}" if x else f"not missing({name})" for x in labels]
    advice = "remove such rows"
    if len(tests) <= _MOST_SUMMARIES:
        advice += f", or leave them out of training with `where {' and '.join(tests)}`"
    return error("total-row", message, column.span(int(rows[0])), advice)


def _find_column_with_total(table: Table) -> Column | None:
    """Returns a column whose last cell is its sum, if the last row is mostly totals; else None."""
    filled = islice(filter(_has_last_cell, table.columns), _MOST_TRIED)
    columns = filter(_last_is_largest_in_tail, filled)
    return next((x for x in columns if _last_is_sum(x) and _last_row_is_totals(table, x)), None)


def total_row_error(evidence: str, span: Span) -> SpecError:
    message = f"the last row, {evidence} looks like a summary of the others"
    return error("total-row", message, span, "remove it; if it is a real row, move it up")


def _has_last_cell(column: Column) -> bool:
    if isinstance(column, NumberColumn):
        return not np.isnan(column.cells[-1])
    return column.excerpt(slice(-1, None)).texts() != [""]


def _last_is_largest_in_tail(column: Column) -> bool:
    tail = column.excerpt(slice(-_LAST_ROWS, None))
    if not isinstance(tail, TextColumn):
        return _last_is_largest(tail.loose_numbers())
    texts = tail.texts()
    readings = (np.array([written_number(text, mark)[0] for text in texts]) for mark in MARKS)
    return any(map(_last_is_largest, readings))


def _last_is_largest(values: Floats) -> bool:
    return bool(abs(values[-1]) > np.fmax.reduce(np.abs(values[:-1]), initial=0))


def _last_is_sum(column: Column) -> bool:
    values = column.loose_numbers()
    if column.style.is_date or not _last_is_largest(values):
        return False
    return _is_near(values[-1], float(np.nansum(values[:-1])))


def _last_row_is_totals(table: Table, summed: Column) -> bool:
    """Tells whether most numbers in the last row are totals, and `summed` adds up enough rows."""
    numeric = [x.loose_numbers() for x in table.columns if x.kind == "number"]
    filled = [values for values in numeric if not np.isnan(values[-1])]
    has_gaps = any(column.missing[-1] for column in table.columns)
    terms = int(np.count_nonzero(np.nan_to_num(summed.loose_numbers()[:-1])))
    are_most_summed = 2 * sum(map(_last_is_aggregate, filled)) > len(filled)
    return terms >= (3 if has_gaps else _FEWEST_TERMS) and are_most_summed


def _last_is_aggregate(values: Floats) -> bool:
    above = values[:-1][~np.isnan(values[:-1])]
    summaries = (above.sum(), above.mean(), len(above)) if len(above) else ()
    return any(_is_near(values[-1], summary) for summary in summaries)


def _is_near(shown_value: float, exact: float) -> bool:
    """Tells whether two numbers agree to 0.2%, which allows for a spreadsheet's rounding."""
    return bool(abs(shown_value - exact) <= 2e-3 * abs(exact))
