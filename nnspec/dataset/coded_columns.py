"""Finds where codes for a missing value reach a target or an input, and what a spec can do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.dataset.derived import Lineage
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption
from nnspec.plan import Derived
from nnspec.support.resources import map_over_rows
from nnspec.table import Column, Table
from nnspec.table.missing_codes import input_missing_codes, missing_codes
from nnspec.table.numerals import mark_equal_to_any, spell
from nnspec.wording import as_column, counted, escaped, listed


class MissingCodeColumn(NamedTuple):
    """A column with missing-value codes such as -999, and a target or input made from it."""

    name: str
    codes: list[float]
    cells: Column  # its own, or those of a `lag` or a `let` that repeats them
    reached: str
    is_target: bool


def coded_columns(
    table: Table, lineage: Lineage, targets: Mapping[str, str], inputs: Sequence[str]
) -> list[MissingCodeColumn]:
    """Finds used columns with codes such as -999. `targets` maps each target to its source."""
    coded, inputs = [], [name for name in inputs if name not in table.pixels]
    for name, origin in targets.items():
        if origin not in table.pixels and (codes := missing_codes(table[origin])):
            coded.append(MissingCodeColumn(origin, codes, table[origin], name, True))
    reported, derived = {column.name for column in coded}, lineage.of(inputs).derived
    names = dict.fromkeys([*inputs, *(x for made in derived for x in made.sources)])
    exempt = {None, *reported, *table.pixels}
    judged = [name for name in names if lineage.original(name) not in exempt]
    found = map_over_rows(input_missing_codes, [table[name] for name in judged], len(table))
    # For each column, the columns with codes that it is or is made from.
    behind: dict[str, dict[str, list[float]]] = {name: {} for name in names}
    behind |= {name: {name: codes} for name, codes in zip(judged, found, strict=True) if codes}
    for made in (made for made in derived if lineage.original(made.name) is None):
        behind[made.name] = dict(pair for name in made.sources for pair in behind[name].items())
    return coded + [
        MissingCodeColumn(lineage.original(source) or source, codes, table[source], name, False)
        for name in inputs
        for source, codes in behind[name].items()
        if source == name or _has_outliers_at_codes(table[name], table[source], codes)
    ]


def _has_outliers_at_codes(made: Column, source: Column, codes: Sequence[float]) -> bool:
    values, is_code = made.loose_numbers(), mark_equal_to_any(source.loose_numbers(), codes)
    usual, coded = values[~is_code], values[is_code]
    low, high = np.fmin.reduce(usual), np.fmax.reduce(usual)
    margin = (high - low) / 2
    return bool(margin > 0 and ((coded < low - margin) | (coded > high + margin)).any())


def report_missing_codes(
    coded: Sequence[MissingCodeColumn], lineage: Lineage, has_option: bool, is_asked: bool
) -> Diagnostic:
    """Reports columns with missing-value codes. `has_option` says if the reader has `missing`."""
    first, names = coded[0], list(dict.fromkeys(column.name for column in coded))
    values = first.cells.loose_numbers()
    is_code = mark_equal_to_any(values, first.codes)
    low, high = np.nanmin(values[~is_code]), np.nanmax(values[~is_code])
    codes, rows = " or ".join(map(spell, first.codes)), counted(int(is_code.sum()), "row")
    message = f"`{first.name}` is {codes} in {rows}, and from {low:g} to {high:g} in the others"
    if others := names[1:]:
        message += f"; {listed(others)} {'have' if others[1:] else 'has'} such a value too"
    remedy: str | ReaderOption = ReaderOption("missing", list_missing_codes(coded))
    if not has_option:
        remedy = f"empty its cells, or leave its rows out with `{write_where_line(coded)}`"
    line = write_encode_line(coded, lineage)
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


def write_encode_line(coded: Iterable[MissingCodeColumn], lineage: Lineage) -> str:
    """Returns the `encode` statement that accepts the missing-value codes as real values."""

    def written(name: str) -> str:
        made = lineage.by_name.get(name)
        if not isinstance(made, Derived) or made.operation == "copy":
            return as_column(escaped(name))
        return made.spell(written(made.source))

    lines = (f"{written(x.reached)}: {'standard' if x.is_target else 'robust'}" for x in coded)
    return f"encode {{ {'; '.join(dict.fromkeys(lines))} }}"
