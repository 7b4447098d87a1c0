"""The step from a row's cells to its input units and target units, in symbols and in numbers."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import (
    Affine,
    Bands,
    Codebook,
    Encoding,
    Exponential,
    Field,
    Form,
    Gap,
    Hill,
    Linear,
    Lookup,
    OneHot,
    Output,
    Threshold,
    Window,
    Winner,
)
from nnspec.encoding.forms import PADDING, columns_of
from nnspec.formula.node import variable
from nnspec.table import Table
from nnspec.table.column import strings_of
from nnspec.training.raw_weights import encoded_inputs, encoded_targets, is_raw, is_raw_target
from nnspec.training.recording import StepSource
from nnspec.views.maths import to_plain_text, verbatim
from nnspec.views.trace.blocks import Block, Calculation, Givens, WorkedTable
from nnspec.views.trace.notation import Notation, bracket_sum
from nnspec.wording import brief, joined

CellValue = float | str | None
Spelling = Callable[[str], str]  # a column as a term of a formula: its name, or one row's number

MOST_NAMED = 4  # columns in a sentence
MOST_LISTED = 16  # formulas beside a model's weights


def input_formula(form: Form, unit: int, write: Notation) -> str:
    """One of a form's units, from its columns' names."""
    match form:
        case Affine(curve=None):
            return _scaled(form, unit, write, verbatim)
        case Affine():
            if (inner := _scaled(form, unit, write, verbatim)) == verbatim(form.columns[0]):
                return _curved(form, write, inner)
            return _curved(form, write, "z") + verbatim(", where ") + f"z = {inner}"
        case Gap(column):
            return _either(write, 1, 0, f"{column} is missing")
        case OneHot(column, categories, off, on):
            return _either(write, on, off, f"{column} is {(*categories, 'missing')[unit]}")
        case Lookup(column, categories, codes, neutral):
            others = write.number(neutral[unit]) + verbatim(" otherwise")
            return f"{_each(write, column, categories, [x[unit] for x in codes])}, {others}"
        case Window(column, _, alphabet):
            position, symbol = divmod(unit, len(alphabet))
            letter = f"{column}[{form.offsets[position]:+}]"
            return _either(write, 1, 0, f'{letter} is "{alphabet[symbol]}"')
    raise TypeError(form)


def target_formula(target: Output, unit: int, write: Notation, number: str | None = None) -> str:
    """One of a target's units, from its name or else from this `number`."""
    name, y = target.name, number or verbatim(target.name)
    match decoder := target.decoder:
        case Linear():
            return _standardised(write, y, decoder.offset, decoder.scale or 1)
        case Exponential(scale, offset, shift):
            return _standardised(write, f"log({_plus(write, y, shift)})", offset, scale or 1)
        case Hill():
            centre = _standardised(write, y, decoder.low, decoder.scale)
            away = f"({unit} − {bracket_sum(centre)}) / {write.factor(decoder.deviation)}"
            return f"exp(−0.5 × ({away})²)"
        case Winner(_, off, on):
            return _either(write, on, off, f"{name} is {target.classes[unit]}")
        case Threshold(off, on):
            return _either(write, on, off, f"{name} is {target.classes[1]}")
        case Bands(levels):
            return _each(write, name, target.classes, list(levels))
        case Codebook(codes):
            return _each(write, name, target.classes, [code[unit] for code in codes])
    raise TypeError(decoder)


def input_forms(encoding: Encoding) -> Iterator[tuple[Form, int]]:
    """For each input unit, its form and its place there."""
    return ((form, unit) for form in encoding.forms for unit in range(form.size))


def target_forms(encoding: Encoding) -> Iterator[tuple[Output, int]]:
    return ((target, unit) for target in encoding.targets for unit in range(len(target.units)))


def list_encodings(encoding: Encoding) -> tuple[list[tuple[str, str]], str]:
    """The first encoded units' names and formulas, in plain text, and a word on any others."""
    rows = list(islice(_equations(encoding, Notation(6, MOST_LISTED)), MOST_LISTED + 1))
    rest = "`nnspec trace --json` has the other units' formulas."
    return rows[:MOST_LISTED], rest if len(rows) > MOST_LISTED else ""


def _equations(encoding: Encoding, write: Notation) -> Iterator[tuple[str, str]]:
    for name, (form, unit) in zip(encoding.unit_names, input_forms(encoding), strict=True):
        if not is_raw(form):
            yield name, to_plain_text(input_formula(form, unit, write))
    for target, unit in target_forms(encoding):
        if target.kind == "number" and not is_raw_target(target):
            name = f"{target.name}[{unit + 1}]" if len(target.units) > 1 else target.name
            yield name, to_plain_text(target_formula(target, unit, write))


def describe_encoding(encoding: Encoding) -> str:
    """Says which columns the weights meet in encoded form. Empty if there are none."""

    def some(names: list[str]) -> str:
        rest = [f"{len(names) - MOST_NAMED:,} more"] if len(names) > MOST_NAMED else []
        return joined([*map(brief, names[:MOST_NAMED]), *rest], "and")

    sides = ("act on", encoded_inputs(encoding)), ("give", encoded_targets(encoding))
    facts = [f"{verb} encoded values of {some(names)}" for verb, names in sides if names]
    return f"The weights {', and '.join(facts)}." if facts else ""


def _either(write: Notation, on: float, off: float, condition: str) -> str:
    return write.number(on) + verbatim(f" if {condition}, else ") + write.number(off)


def _each(write: Notation, name: str, labels: tuple[str, ...], codes: list[float]) -> str:
    pairs = zip(codes, labels, strict=True)
    return write.sum((write.number(x) + verbatim(f" if {name} is {y}") for x, y in pairs), ", ")


def _plus(write: Notation, term: str, number: float) -> str:
    return f"{term} {'+' if number > 0 else '−'} {write.number(abs(number))}" if number else term


def _standardised(write: Notation, term: str, centre: float, spread: float) -> str:
    centred = _plus(write, term, -centre)
    if spread == 1:
        return centred
    return f"{f'({centred})' if centre else centred} / {write.factor(spread)}"


def _scaled(form: Affine, unit: int, write: Notation, spell: Spelling) -> str:
    """An Affine form's unit before any curve."""
    rows = zip(form.columns, form.centres, form.weights[unit], strict=True)
    terms = write.sum(_standardised(write, spell(x), c, 1 / w) for x, c, w in rows if w)
    return _plus(write, terms, form.offsets[unit]) if terms else write.number(form.offsets[unit])


def _curved(form: Affine, write: Notation, x: str) -> str:
    assert form.curve
    return write.written(form.curve.bound("value"), {variable("x"): x}) or f"f({x})"


def input_cells(
    encoding: Encoding, table: Table, field: Field, examples: Indexes, starts: Indexes | None
) -> dict[str, list[CellValue]]:
    """What some examples hold of one field, or for a window, of each of its positions."""
    rows = examples if starts is None else np.searchsorted(starts, examples, side="right") - 1
    column = table[field.name].take(rows)
    if field.kind == "number":
        return {
            field.name: [None if math.isnan(x) else x for x in column.numbers(field.style).tolist()]
        }
    if field.kind == "category":
        texts = zip(column.texts(), column.missing, strict=True)
        return {field.name: [None if is_missing else text for text, is_missing in texts]}
    assert starts is not None
    letters = list(zip(strings_of(column), (examples - starts[rows]).tolist(), strict=True))
    return {
        f"{field.name}[{at:+}]": [
            x[n + at] if 0 <= n + at < len(x) else PADDING for x, n in letters
        ]
        for window in encoding.windows
        if window.column == field.name
        for at in window.offsets
    }


def target_cells(target: Output, actual: Floats) -> list[CellValue]:
    return [target.classes[int(x)] if target.classes else x for x in actual.tolist()]


@dataclass(frozen=True)
class EncodedRow:
    """One example on its way to the network."""

    recording: StepSource
    write: Notation
    example: int

    def blocks(self, inputs: Floats, targets: Floats, outputs: range) -> Iterator[Block]:
        """`inputs` and `targets` are what the network was given, after any augmentation."""
        encoding, limit = self.recording.encoding, self.write.limit
        [own_inputs], [own_targets] = self.recording.examples.written_out(np.array([self.example]))
        forms = list(islice(input_forms(encoding), limit))
        wanted = list(islice(target_forms(encoding), limit))
        units = range(1, len(inputs) + 1)
        work = None if all(is_raw(x) for x, _ in forms) else partial(self._inputs, forms)
        yield from self._side("Inputs", ("o", "x"), units, own_inputs, inputs, work)
        work = None if all(is_raw_target(x) for x, _ in wanted) else partial(self._targets, wanted)
        yield from self._side("Targets", ("d", "y"), outputs, own_targets, targets, work)

    def _side(
        self,
        noun: str,
        letters: tuple[str, str],  # for the units as given, and before an augmentation
        units: range,
        encoded: Floats,
        given: Floats,
        work: Callable[[list[str], Floats], Iterator[Block]] | None,  # None if they are raw
    ) -> Iterator[Block]:
        is_augmented = not np.array_equal(given, encoded)
        letter = letters[is_augmented]
        if work:
            yield from work([f"{letter}_{{{q}}}" for q in units[: self.write.limit]], encoded)
        else:
            yield self.write.givens(noun, letter, units, encoded)
        if is_augmented:
            yield self.write.givens(f"{noun} after augmentation", letters[0], units, given)

    def _inputs(
        self, forms: list[tuple[Form, int]], symbols: list[str], values: Floats
    ) -> Iterator[Block]:
        recording, write = self.recording, self.write
        read = dict.fromkeys(name for form, _ in forms for name in columns_of(form))
        fields = [field for field in recording.encoding.fields if field.name in read]
        place = np.array([self.example]), recording.examples.starts
        equations, numbers = [], {}
        for field in fields:
            found = input_cells(recording.encoding, recording.table, field, *place)
            for name, [cell] in found.items():
                numbers[name] = cell if isinstance(cell, float) else field.fill
                equations.append(self._cell(name, cell, field))
        yield Givens("Input cells", equations[: write.limit])
        formulas, lines = [], []
        for (form, unit), symbol, value in zip(forms, symbols, values, strict=False):
            if isinstance(form, Affine):
                for formula, line in self._worked(form, unit, symbol, value, numbers):
                    formulas.append(f"{line.symbol} = {formula}")
                    lines.append(line)
            else:
                formulas.append(f"{symbol} = {input_formula(form, unit, write)}")
                lines.append(write.line(symbol, "", value))
        yield WorkedTable("Encoded inputs", formulas, lines)

    def _worked(
        self, form: Affine, unit: int, symbol: str, value: float, numbers: Mapping[str, float]
    ) -> Iterator[tuple[str, Calculation]]:
        """The lines of a unit, each after its formula. What enters a curve has its own, as z."""
        write = self.write
        formula = _scaled(form, unit, write, verbatim)
        working = _scaled(form, unit, write, lambda name: write.factor(numbers[name]))
        if form.curve:
            centred = np.subtract([numbers[name] for name in form.columns], form.centres)
            z = float(centred @ form.weights[unit] + form.offsets[unit])
            if formula != verbatim(form.columns[0]):
                yield formula, write.line(f"z{symbol[1:]}", working, z)
                formula = f"z{symbol[1:]}"
            formula = _curved(form, write, formula)
            working = write.filled(form.curve, "value", {"x": z})
        yield formula, write.line(symbol, working, value)

    def _targets(
        self, wanted: list[tuple[Output, int]], symbols: list[str], values: Floats
    ) -> Iterator[Block]:
        write, actual = self.write, self.recording.examples.actual[[self.example]].T
        targets = zip(self.recording.encoding.targets, actual, strict=True)
        cells = {target.name: target_cells(target, own)[0] for target, own in targets}
        shown = dict.fromkeys(target.name for target, _ in wanted)
        yield Givens("Target cells", [self._cell(name, cells[name]) for name in shown])
        formulas, lines = [], []
        for (target, unit), symbol, value in zip(wanted, symbols, values, strict=False):
            formulas.append(f"{symbol} = {target_formula(target, unit, write)}")
            number = "" if target.classes else write.factor(cells[target.name])
            working = number and target_formula(target, unit, write, number)
            lines.append(write.line(symbol, working, value))
        yield WorkedTable("Encoded targets", formulas, lines)

    def _cell(self, name: str, cell: CellValue, field: Field | None = None) -> str:
        if isinstance(cell, str):
            is_letter = field and field.kind == "string"
            return verbatim(f'{name} is "{cell}"' if is_letter else f"{name} is {cell}")
        if cell is None and field and field.kind == "number":
            return (
                verbatim(f"{name} (missing, so its median)") + f" = {self.write.number(field.fill)}"
            )
        if cell is None:
            return verbatim(f"{name} is missing")
        if field and field.style.is_date:
            name = f"{name} ({field.style.spell(cell)}, in days)"
        return f"{verbatim(name)} = {self.write.number(cell)}"
