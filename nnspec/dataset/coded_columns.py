"""Finds where codes for a missing value reach a target or an input, and what a spec can do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset.derived import Lineage
from nnspec.dataset.timeline import series_of
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption
from nnspec.plan import Derived, Time
from nnspec.support.resources import map_over_rows
from nnspec.table import Column, Table
from nnspec.table.missing_codes import find_codes_within_series, input_missing_codes, missing_codes
from nnspec.table.numerals import mark_equal_to_any, spell
from nnspec.wording import as_column, counted, escaped, listed


class MissingCodeColumn(NamedTuple):
    """A column with missing-value codes such as -999, and a target or input made from it."""

    name: str
    codes: list[float]
    cells: Column
    series: Indexes | None  # of each of the cells, if there are several
    reached: str
    is_target: bool


def coded_columns(
    table: Table,
    lineage: Lineage,
    targets: Mapping[str, str],
    inputs: Sequence[str],
    time: Time | None = None,
    whole: Table | None = None,
) -> list[MissingCodeColumn]:
    """Finds used columns with codes such as -999. `targets` maps each target to its source.

    A lag repeats cells, so its column is judged in its place, in the `whole` table that it reads.
    """
    inputs = [name for name in inputs if name not in table.pixels]
    derived = lineage.of(inputs).derived
    names = dict.fromkeys([*inputs, *(x for made in derived for x in made.sources)])
    lagged = set(map(lineage.find_lagged, names))
    lagged |= {lineage.original(name) for name in lagged if name}
    predicted = {origin: name for name, origin in targets.items() if origin not in table.pixels}
    originals = {name: lineage.original(name) for name in names}
    used = dict.fromkeys([*predicted, *originals.values()])
    judged = [name for name in used if name is not None and name not in table.pixels]
    own = table, _number_series(table, time)
    read = (whole, _number_series(whole, time)) if whole and lagged != {None} else own

    def judge(name: str) -> MissingCodeColumn:
        (rows, series), is_target = read if name in lagged else own, name in predicted
        rule = missing_codes if is_target else input_missing_codes
        codes = find_codes_within_series(rows[name], series, rule)
        reached = predicted.get(name, name)
        return MissingCodeColumn(name, codes, rows[name], series, reached, is_target)

    found = {x.name: x for x in map_over_rows(judge, judged, len(table)) if x.codes}
    # For each column, the columns that it is or is made from, and that hold codes in these rows.
    behind: dict[str, dict[str, MissingCodeColumn]] = {name: {} for name in names}
    for name, original in (originals | {name: name for name in predicted}).items():
        coded = found.get(original or "")
        if coded and mark_equal_to_any(table[name].loose_numbers(), coded.codes).any():
            behind[name] = {name: coded}
    of_targets = {x.name: x for held in behind.values() for x in held.values() if x.is_target}
    for made in (made for made in derived if lineage.original(made.name) is None):
        behind[made.name] = dict(pair for name in made.sources for pair in behind[name].items())

    def trace(name: str) -> Iterator[MissingCodeColumn]:
        """Yields the columns whose codes an input repeats, or is thrown far out by."""
        for coded in {x.name: x for x in behind[name].values() if not x.is_target}.values():
            sources = [table[x] for x, held in behind[name].items() if held is coded]
            if originals[name]:  # a column that is an input itself stands for its lags
                yield coded._replace(reached=coded.name if coded.name in inputs else name)
            elif _has_outliers_at_codes(table[lineage.find_lagged(name) or name], sources, coded):
                yield coded._replace(reached=name)

    return [*of_targets.values(), *(coded for name in inputs for coded in trace(name))]


def _number_series(table: Table, time: Time | None) -> Indexes | None:
    return series_of(table, time, np.zeros(len(table), np.intp)) if time and time.series else None


def _has_outliers_at_codes(made: Column, sources: Sequence[Column], of: MissingCodeColumn) -> bool:
    marks = [mark_equal_to_any(source.loose_numbers(), of.codes) for source in sources]
    values, is_code = made.loose_numbers(), np.any(marks, axis=0)
    usual, coded = values[~is_code], values[is_code]
    low, high = np.fmin.reduce(usual, initial=np.inf), np.fmax.reduce(usual, initial=-np.inf)
    margin = (high - low) / 2
    return bool(margin > 0 and ((coded < low - margin) | (coded > high + margin)).any())


def report_missing_codes(
    coded: Sequence[MissingCodeColumn],
    lineage: Lineage,
    has_option: bool,
    is_asked: bool,
    encoders: Mapping[str, str],
) -> Diagnostic:
    """Reports columns with missing-value codes. `has_option` says if the reader has `missing`.

    The advice keeps the `encoders` of the targets that have one.
    """
    first, names = coded[0], list(dict.fromkeys(column.name for column in coded))
    values = first.cells.loose_numbers()
    is_code = mark_equal_to_any(values, first.codes)
    is_usual, rest = ~is_code & ~np.isnan(values), "the others"
    if first.series is not None:
        is_own = is_usual & (first.series == first.series[is_code.argmax()])
        is_usual, rest = (is_own, "the rest of this series") if is_own.any() else (is_usual, rest)
    low, high = values[is_usual].min(), values[is_usual].max()
    codes, rows = " or ".join(map(spell, first.codes)), counted(int(is_code.sum()), "row")
    message = f"`{first.name}` is {codes} in {rows}, and from {low:g} to {high:g} in {rest}"
    if others := names[1:]:
        message += f"; {listed(others)} {'have' if others[1:] else 'has'} such a value too"
    remedy: str | ReaderOption = ReaderOption("missing", list_missing_codes(coded))
    if not has_option and set(names) & set(lineage.filled):
        remedy = "empty its cells"  # a lag would still read a row that `where` leaves out
    elif not has_option:
        remedy = f"empty its cells, or leave its rows out with `{write_where_line(coded)}`"
    line = write_encode_line(coded, lineage, encoders)
    otherwise = f"; if it is a slip, correct it; if it is real, write `{line}`"
    advice = Advice("if that stands for a missing value, ", remedy, "" if is_asked else otherwise)
    span = first.cells.span(int(is_code.argmax()))
    return Diagnostic("missing-code", message, span, advice, "note" if is_asked else "error")


def list_missing_codes(coded: Iterable[MissingCodeColumn]) -> list[float]:
    return list(dict.fromkeys(code for column in coded for code in column.codes))


def write_where_line(coded: Iterable[MissingCodeColumn]) -> str:
    """Returns the `where` statement that leaves out the rows with a missing-value code."""
    tests = (f"{as_column(escaped(x.name))} != {spell(code)}" for x in coded for code in x.codes)
    return "where " + " and ".join(dict.fromkeys(tests))


def write_encode_line(
    coded: Iterable[MissingCodeColumn], lineage: Lineage, encoders: Mapping[str, str]
) -> str:
    """Returns the `encode` statement that accepts the missing-value codes as real values."""

    def written(name: str) -> str:
        made = lineage.by_name.get(name)
        if not isinstance(made, Derived) or made.operation == "copy":
            return as_column(escaped(name))
        return made.spell(written(made.source))

    lines = (
        f"{written(x.reached)}: {encoders.get(x.reached, 'standard') if x.is_target else 'robust'}"
        for x in coded
    )
    return f"encode {{ {'; '.join(dict.fromkeys(lines))} }}"
