"""The step from a row's cells to its input units and target units, in symbols and in numbers."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding, Field, Output
from nnspec.encoding.decoders import (
    Bands,
    Codebook,
    Exponential,
    Hill,
    Linear,
    Rescaled,
    Threshold,
    Winner,
)
from nnspec.encoding.forms import (
    PADDING,
    Affine,
    Form,
    Gap,
    LearntLookup,
    Lookup,
    OneHot,
    ScaledPast,
    Window,
    columns_of,
)
from nnspec.encoding.own_scale import FARTHEST
from nnspec.formula.node import variable
from nnspec.model.raw_weights import encoded_inputs, encoded_targets, is_raw_target, is_unscaled
from nnspec.table.column import texts_of_lengths
from nnspec.training.recording import TraceContext
from nnspec.views.maths import maths_to_plain_text, verbatim
from nnspec.views.trace.blocks import Block, Calculation, Givens, WorkedTable
from nnspec.views.trace.notation import Notation, bracket_sum
from nnspec.wording import brief, joined

CellValue = float | str | None
Spelling = Callable[[str], str]  # a column as a term of a formula: its name, or one row's number

MOST_NAMED = 4  # columns in a sentence
MOST_TERMS = 10_000  # of a formula in JSON
MOST_LISTED = 16  # formulas beside a model's weights


def _write_input_formula(form: Form, unit: int, write: Notation) -> str:
    """Returns the formula by which one input unit is encoded from its columns."""
    match form:
        case Affine(curve=None):
            return _write_linear_scaling(form, unit, write, verbatim)
        case Affine():
            if (inner := _write_linear_scaling(form, unit, write, verbatim)) == verbatim(
                form.columns[0]
            ):
                return _write_nonlinearity(form, write, inner)
            return _write_nonlinearity(form, write, "z") + verbatim(", where ") + f"z = {inner}"
        case ScaledPast(past, centres, weights) if past.forecasts:
            own = verbatim(f"{form.names[unit]} on its own scale")
            scaled = weights[unit] and _write_scaling(write, own, centres[unit], 1 / weights[unit])
            return scaled + verbatim(f", within ±{FARTHEST:g}") if scaled else "0"
        case ScaledPast(_, centres, weights):
            is_value = unit < len(form.shown)
            term = f"({form.shown[unit]} − level)" if is_value else "mean change"
            own = verbatim(f"{term} / size")
            weight = weights[unit]
            return _write_scaling(write, own, centres[unit], 1 / weight) if weight else "0"
        case Gap(column):
            return _write_if_else(write, 1, 0, f"{column} is missing")
        case OneHot(column, categories, off, on):
            return _write_if_else(write, on, off, f"{column} is {(*categories, 'missing')[unit]}")
        case LearntLookup(column):
            return verbatim(f"the {form.labels[unit]} of the value of {column}, in other rows")
        case Lookup(column, categories, codes, neutral):
            others = write.number(neutral[unit]) + verbatim(" otherwise")
            cases = _write_label_codes(write, column, categories, [x[unit] for x in codes])
            return f"{cases}, {others}"
        case Window(column, _, alphabet):
            position, symbol = divmod(unit, len(alphabet))
            letter = f"{column}[{form.offsets[position]:+}]"
            return _write_if_else(write, 1, 0, f'{letter} is "{alphabet[symbol]}"')
    raise TypeError(form)


def _write_target_formula(target: Output, unit: int, write: Notation, number: str = "") -> str:
    """Returns the formula that encodes one target unit, with `number` filled in if given."""
    name, y = target.name, number or verbatim(target.name)
    match decoder := target.decoder:
        case Linear():
            return _write_scaling(write, y, decoder.offset, decoder.scale or 1)
        case Rescaled(_, scale):
            return _write_scaling(
                write, f"({y} − {verbatim('level')}) / {verbatim('size')}", 0, scale
            )
        case Exponential(scale, offset, shift):
            return _write_scaling(
                write, f"log({_write_term_plus_number(write, y, shift)})", offset, scale or 1
            )
        case Hill():
            centre = _write_scaling(write, y, decoder.low, decoder.scale)
            away = f"({unit} − {bracket_sum(centre)}) / {write.factor(decoder.deviation)}"
            return f"exp(−0.5 × ({away})²)"
        case Winner(_, off, on):
            return _write_if_else(write, on, off, f"{name} is {target.classes[unit]}")
        case Threshold(off, on):
            return _write_if_else(write, on, off, f"{name} is {target.classes[1]}")
        case Bands(levels):
            return _write_label_codes(write, name, target.classes, list(levels))
        case Codebook(codes):
            return _write_label_codes(write, name, target.classes, [code[unit] for code in codes])
    raise TypeError(decoder)


def _list_input_units(encoding: Encoding) -> Iterator[tuple[Form, int]]:
    """Yields (encoder's form, index within that form) for each input unit."""
    return ((form, unit) for form in encoding.forms for unit in range(form.size))


def _list_target_units(encoding: Encoding) -> Iterator[tuple[Output, int]]:
    """Yields (target, index within that target) for each output unit."""
    return ((target, unit) for target in encoding.targets for unit in range(len(target.units)))


def list_encoding_formulas(encoding: Encoding) -> tuple[list[tuple[str, str]], str]:
    """Returns (name, formula) for the first encoded units, and a note if there are more."""
    rows = list(
        islice(_write_encoding_equations(encoding, Notation(6, MOST_LISTED)), MOST_LISTED + 1)
    )
    rest = "`nnspec trace --json` has the other units' formulas."
    return rows[:MOST_LISTED], rest if len(rows) > MOST_LISTED else ""


def _write_encoding_equations(encoding: Encoding, write: Notation) -> Iterator[tuple[str, str]]:
    for name, (form, unit) in zip(encoding.unit_names, _list_input_units(encoding), strict=True):
        if not is_unscaled(form):
            yield name, maths_to_plain_text(_write_input_formula(form, unit, write))
    for target, unit in _list_target_units(encoding):
        if target.kind == "number" and not is_raw_target(target):
            name = f"{target.name}[{unit + 1}]" if len(target.units) > 1 else target.name
            yield name, maths_to_plain_text(_write_target_formula(target, unit, write))


def describe_encoding(encoding: Encoding, inputs: bool = True, targets: bool = True) -> str:
    """Returns a sentence that names the encoded `inputs` and `targets`, or "" if there are none."""

    def name_some(names: list[str]) -> str:
        rest = [f"{len(names) - MOST_NAMED:,} more"] if len(names) > MOST_NAMED else []
        return joined([*map(brief, names[:MOST_NAMED]), *rest], "and")

    sides = (
        ("act on", encoded_inputs(encoding) * inputs),
        ("give", encoded_targets(encoding) * targets),
    )
    facts = [f"{verb} encoded values of {name_some(names)}" for verb, names in sides if names]
    return f"The weights {', and '.join(facts)}." if facts else ""


def _write_if_else(write: Notation, on: float, off: float, condition: str) -> str:
    return write.number(on) + verbatim(f" if {condition}, else ") + write.number(off)


def _write_label_codes(
    write: Notation, name: str, labels: tuple[str, ...], codes: list[float]
) -> str:
    pairs = zip(codes, labels, strict=True)
    return write.sum((write.number(x) + verbatim(f" if {name} is {y}") for x, y in pairs), ", ")


def _write_term_plus_number(write: Notation, term: str, number: float) -> str:
    return f"{term} {'+' if number > 0 else '−'} {write.number(abs(number))}" if number else term


def _write_scaling(write: Notation, term: str, centre: float, spread: float) -> str:
    centred = _write_term_plus_number(write, term, -centre)
    if spread == 1:
        return centred
    return f"{f'({centred})' if centre else centred} / {write.factor(spread)}"


def _write_linear_scaling(form: Affine, unit: int, write: Notation, spell: Spelling) -> str:
    """Returns the text of a unit's linear scaling of its columns, before any nonlinear curve."""
    rows = zip(form.columns, form.centres, form.weights[unit], strict=True)
    terms = write.sum(_write_scaling(write, spell(x), c, 1 / w) for x, c, w in rows if w)
    offset = form.offsets[unit]
    return _write_term_plus_number(write, terms, offset) if terms else write.number(offset)


def _write_nonlinearity(form: Affine, write: Notation, x: str) -> str:
    assert form.curve
    return (
        write.write_formula_in_symbols(form.curve.bound("value"), {variable("x"): x}) or f"f({x})"
    )


def encoding_formulas_json(encoding: Encoding) -> dict[str, list[str]]:
    """Returns the formula of every input unit and target unit, with all its digits."""
    write = Notation(17, MOST_TERMS)
    inputs = (_write_input_formula(*unit, write) for unit in _list_input_units(encoding))
    targets = (_write_target_formula(*unit, write) for unit in _list_target_units(encoding))
    return {
        "inputs": [*map(maths_to_plain_text, inputs)],
        "targets": [*map(maths_to_plain_text, targets)],
    }


def example_cells_json(recording: TraceContext, examples: Indexes) -> dict[str, Any]:
    """Returns the examples' raw cells and encoded, unaugmented values, as data for JSON."""
    cells: dict[str, list[CellValue]] = {}
    for field in recording.encoding.fields:
        cells |= _read_input_cells(recording, field, examples)
    inputs, targets = recording.examples.write_out(examples)
    return {
        "cells": {"inputs": cells, "targets": _read_target_cells(recording, examples)},
        "encoded": {"inputs": inputs.tolist(), "targets": targets.tolist()},
    }


def _read_input_cells(
    recording: TraceContext, field: Field, examples: Indexes
) -> dict[str, list[CellValue]]:
    """Returns the examples' raw values of one input column, or of each window position."""
    starts = recording.examples.starts
    rows = examples if starts is None else np.searchsorted(starts, examples, side="right") - 1
    column = recording.table[field.name].take(rows)
    if field.kind == "number":
        numbers = column.numbers(field.style).tolist()
        return {field.name: [None if math.isnan(number) else number for number in numbers]}
    if field.kind == "category":
        texts = zip(column.texts(), column.missing, strict=True)
        return {field.name: [None if is_missing else text for text, is_missing in texts]}
    assert starts is not None
    places = list(zip(texts_of_lengths(column), (examples - starts[rows]).tolist(), strict=True))
    return {
        f"{field.name}[{at:+}]": [x[n + at] if 0 <= n + at < len(x) else PADDING for x, n in places]
        for window in recording.encoding.windows
        if window.column == field.name
        for at in window.offsets
    }


def _read_target_cells(recording: TraceContext, examples: Indexes) -> dict[str, list[CellValue]]:
    actual = recording.examples.actual[examples].T.tolist()
    return {
        target.name: [target.classes[int(x)] for x in values] if target.classes else values
        for target, values in zip(recording.encoding.targets, actual, strict=True)
    }


@dataclass(frozen=True)
class EncodingWorkings:
    """Writes out how one example's cells become input units and target units."""

    recording: TraceContext
    write: Notation
    example: Indexes  # just one

    def write_out(self, inputs: Floats, targets: Floats, outputs: range) -> Iterator[Block]:
        """Yields tables that show how the row's cells were encoded, and any augmentation."""
        encoded = self.recording.examples.write_out(self.example)
        sides = (  # each has a letter for its units as given, and one for before an augmentation
            ("Inputs", "ox", range(1, len(inputs) + 1), inputs, self._tabulate_input_encoding),
            ("Targets", "dy", outputs, targets, self._tabulate_target_encoding),
        )
        for (noun, letters, units, given, tabulate), [values] in zip(sides, encoded, strict=True):
            is_augmented = not np.array_equal(given, values)
            symbols = [f"{letters[is_augmented]}_{{{q}}}" for q in units[: self.write.limit]]
            tables = list(tabulate(symbols, values))
            yield from tables or [
                self.write.make_givens_block(noun, letters[is_augmented], units, values)
            ]
            if is_augmented:
                yield self.write.make_givens_block(
                    f"{noun} after augmentation", letters[0], units, given
                )

    def _tabulate_input_encoding(self, symbols: list[str], values: Floats) -> Iterator[Block]:
        recording, write = self.recording, self.write
        forms = list(islice(_list_input_units(recording.encoding), write.limit))
        if all(is_unscaled(form) for form, _ in forms):
            return
        read = dict.fromkeys(name for form, _ in forms for name in columns_of(form))
        fields = [field for field in recording.encoding.fields if field.name in read]
        equations, numbers = [], {}
        for field in fields:
            for name, [cell] in _read_input_cells(recording, field, self.example).items():
                numbers[name] = cell if isinstance(cell, float) else field.fill
                equations.append(self._write_raw_cell_value(name, cell, field))
        yield Givens("Input cells", equations[: write.limit])
        formulas, lines = [], []
        for (form, unit), symbol, value in zip(forms, symbols, values, strict=False):
            if isinstance(form, Affine):
                for formula, line in self._work_out_input_scaling(
                    form, unit, symbol, value, numbers
                ):
                    formulas.append(f"{line.symbol} = {formula}")
                    lines.append(line)
            else:
                formulas.append(f"{symbol} = {_write_input_formula(form, unit, write)}")
                lines.append(write.line(symbol, "", value))
        yield WorkedTable("Encoded inputs", formulas, lines)

    def _work_out_input_scaling(
        self, form: Affine, unit: int, symbol: str, value: float, numbers: Mapping[str, float]
    ) -> Iterator[tuple[str, Calculation]]:
        """Yields (formula, calculation) for each step in scaling one numeric input unit."""
        write = self.write
        formula = _write_linear_scaling(form, unit, write, verbatim)
        working = _write_linear_scaling(form, unit, write, lambda name: write.factor(numbers[name]))
        if form.curve:
            centred = np.subtract([numbers[name] for name in form.columns], form.centres)
            z = float(centred @ form.weights[unit] + form.offsets[unit])
            if formula != verbatim(form.columns[0]):
                yield formula, write.line(f"z{symbol[1:]}", working, z)
                formula = f"z{symbol[1:]}"
            formula = _write_nonlinearity(form, write, formula)
            working = write.fill_in(form.curve, "value", {"x": z})
        yield formula, write.line(symbol, working, value)

    def _tabulate_target_encoding(self, symbols: list[str], values: Floats) -> Iterator[Block]:
        wanted = list(islice(_list_target_units(self.recording.encoding), self.write.limit))
        if all(is_raw_target(target) for target, _ in wanted):
            return
        write, cells = self.write, _read_target_cells(self.recording, self.example)
        shown = dict.fromkeys(target.name for target, _ in wanted)
        yield Givens(
            "Target cells", [self._write_raw_cell_value(name, cells[name][0]) for name in shown]
        )
        formulas, lines = [], []
        for (target, unit), symbol, value in zip(wanted, symbols, values, strict=False):
            formulas.append(f"{symbol} = {_write_target_formula(target, unit, write)}")
            number = "" if target.classes else write.factor(cells[target.name][0])
            working = number and _write_target_formula(target, unit, write, number)
            lines.append(write.line(symbol, working, value))
        yield WorkedTable("Encoded targets", formulas, lines)

    def _write_raw_cell_value(self, name: str, cell: CellValue, field: Field | None = None) -> str:
        if isinstance(cell, str):
            is_letter = field and field.kind == "string"
            return verbatim(f'{name} is "{cell}"' if is_letter else f"{name} is {cell}")
        if cell is None and field and field.kind == "number":
            name, cell, field = f"{name} (missing, so its median)", field.fill, None
        if cell is None:
            return verbatim(f"{name} is missing")
        if field and field.style.is_date:
            name = f"{name} ({field.style.spell(cell)}, in days)"
        return f"{verbatim(name)} = {self.write.number(cell)}"
