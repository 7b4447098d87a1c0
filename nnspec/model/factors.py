"""Rows held as slots, in which the made columns can be worked out again with no table.

Explanations change the slots of factors: the columns that can each change while the others stay.
An input is a factor, unless `let` makes it from a column that another input reads too. With
`speed` and its square as inputs, the one factor is `speed`, and the square follows it. A cross
is never a factor: its parts are.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset import Lineage
from nnspec.dataset.crosses import Combinations
from nnspec.dataset.derived import calculate_offsets, evaluate_formula, formula_of, operand_values
from nnspec.encoding import Encoding, Field
from nnspec.encoding.raw import category_codes
from nnspec.graph.revision import Changes
from nnspec.plan import Calculated, Crossed, Derived, MadeColumn, Operand
from nnspec.table import Column, NumberColumn, Places, Style, Table, TextColumn, Vocabulary
from nnspec.table.literals import MOST_ROWS, CellCache

Cell = float | str  # a number or a label
_ONE_ROW = Places.within("", np.arange(1))


class InputSlots:
    """Computes a graph's inputs from "slots": arrays that each hold one value for every row.

    The slots are the graph's numbers, its category codes, and then the operands of `made` columns.
    """

    def __init__(self, encoding: Encoding, made: Sequence[MadeColumn]) -> None:
        self._encoding, raw, self.made = encoding, encoding.raw, made
        self._by_name = (lineage := Lineage(made)).by_name
        formulas = [column for column in made if isinstance(column, Calculated)]
        letters = [f"{window.column}[{at:+}]" for window in raw.windows for at in window.offsets]
        self._fields = [*raw.number_fields, *raw.category_fields]
        self._numbers, self._inputs = len(raw.number_fields), len(self._fields) + len(letters)
        crosses = {
            slot: _read_cross(cross, field)
            for slot, field in enumerate(self._fields)
            if (cross := lineage.find_cross(field.name))
        }
        operands: list[Field | Operand] = [x for column in formulas for x in column.operands]
        operands += (part for _, parts in crosses.values() for part in parts)
        self._operands = list(dict.fromkeys(operands))
        self.readers: list[Field | Operand] = [*self._fields, *self._operands]  # with no window
        places = {operand: self._inputs + place for place, operand in enumerate(self._operands)}
        # Each formula's column, with the slots of its operands.
        self.formulas = [(column, [places[x] for x in column.operands]) for column in formulas]
        self._crosses = [(at, x, [places[y] for y in parts]) for at, (x, parts) in crosses.items()]
        self._coders = {
            slot: CellCache(partial(_numbers_to_codes, self._fields[slot]))
            for slot in range(self._numbers, len(self._fields))
        }
        read = [*(x.name for x in self._fields), *letters, *map(_column_of, self._operands)]
        self.columns = list(
            map(self._find_source_column_name, read)
        )  # the factor or formula in each slot
        self.slots: dict[str, list[int]] = {}
        for slot, name in enumerate(self.columns):
            self.slots.setdefault(name, []).append(slot)
        inputs = [field.name for field in encoding.fields if field.kind != "string"]
        self.names = lineage.origins([*inputs, *letters])  # the columns that are not made
        # The slots of the dates' offsets from UTC, each with a name for its cell.
        offset_slots = (at for x, at in places.items() if getattr(x, "part", None) == "offset")
        self.offsets = {slot: f"offset({self.columns[slot]})" for slot in offset_slots}

    def _find_source_column_name(self, name: str) -> str:
        while isinstance(made := self._by_name.get(name), Derived):
            name = made.source
        return name

    def read(self, table: Table) -> list[Array]:
        """Returns the slots' arrays, from rows that already have their made columns."""
        inputs = self._encoding.raw.read(table, starts := self._encoding.starts(table))
        operands = [_read_operand(x, table[_column_of(x)]) for x in self._operands]
        operands = operands if starts is None else [np.repeat(x, np.diff(starts)) for x in operands]
        numbers = (np.asarray(cells, np.float64) for cells in inputs["numbers"])
        return [*numbers, *inputs["codes"], *operands]

    def read_cells(self, cells: Mapping[str, Cell | None]) -> Floats:
        """Returns one row's slot values, given a cell for each column. None is an unseen label."""
        slots = np.zeros(len(self.columns))
        for slot, reader in enumerate(self.readers):
            if (name := self.columns[slot]) in self._by_name:
                continue
            if slot in self.offsets:
                hours = cells.get(self.offsets[slot])
                slots[slot] = hours if isinstance(hours, float) else np.nan
            else:
                slots[slot] = _convert_cell_to_slot_value(reader, cells[name])
        return slots

    def inputs(self, slots: Any) -> dict[str, Any]:
        """Works out the made columns' slots, and returns the graph's inputs."""
        for made, operands in self.formulas:
            self._update_made_slots(slots, made, [slots[slot] for slot in operands])
        for cross, combinations, parts in self._crosses:
            slots[cross] = combinations.find([slots[slot] for slot in parts])
        return {"numbers": slots[: self._numbers], "codes": slots[self._numbers : self._inputs]}

    def mark_gaps(self, slots: Floats) -> Array:
        """Marks the slots' missing numbers and labels. A date with no offset from UTC is no gap."""
        gaps: Array = np.isnan(slots)
        for slot in self._coders:
            gaps[slot] = slots[slot] == len(self._fields[slot].categories)
        gaps[list(self.offsets)] = False
        return gaps

    def shuffle(
        self, slots: Sequence[Array], names: Iterable[str], rows: Indexes, donors: Indexes
    ) -> Changes:
        """Returns the inputs that change if `rows` take the named columns from rows `donors`."""
        changed = {slot: slots[slot][donors] for name in names for slot in self.slots[name]}
        for made, operands in self.formulas:
            if not changed.keys().isdisjoint(operands):
                values = [changed.get(slot, slots[slot][rows]) for slot in operands]
                self._update_made_slots(changed, made, values)
        for cross, combinations, parts in self._crosses:
            if not changed.keys().isdisjoint(parts):
                changed[cross] = combinations.find([changed.get(x, slots[x][rows]) for x in parts])
        first, last = self._numbers, self._inputs
        codes = {slot - first: values for slot, values in changed.items() if first <= slot < last}
        return {"numbers": {slot: x for slot, x in changed.items() if slot < first}, "codes": codes}

    def _update_made_slots(self, slots: Any, made: Calculated, operands: list[Floats]) -> None:
        formula = formula_of(made)
        values = evaluate_formula(formula, operands)
        for slot in self.slots[made.name]:
            if slot in self.offsets:
                slots[slot] = calculate_offsets(formula, operands)
            elif slot not in self._coders:
                slots[slot] = values
            elif len(values) <= MOST_ROWS:
                slots[slot] = np.array(self._coders[slot](values.tolist()))
            else:
                slots[slot] = _numbers_to_codes(self._fields[slot], values)


class IndependentInputs(InputSlots):
    """Computes a graph's inputs from the columns (`names`) that can each vary independently."""

    def __init__(self, encoding: Encoding, derived: Sequence[MadeColumn]) -> None:
        inputs = [field.name for field in encoding.fields]
        super().__init__(encoding, _find_dependent_made_columns(inputs, derived))


def _read_cross(cross: Crossed, field: Field) -> tuple[Combinations, list[Field | Operand]]:
    """Returns the combinations that an input knows, and what reads each of their parts."""
    combinations, exact = Combinations(cross, field.categories), Style(exact_case=True)
    parts = zip(cross.sources, cross.are_numbers, combinations.labels, strict=True)
    return combinations, [
        Operand(name) if is_number else Field(name, "category", labels, style=exact)
        for name, is_number, labels in parts
    ]


def _column_of(reader: Field | Operand) -> str:
    return reader.name if isinstance(reader, Field) else reader.column


def _read_operand(reader: Field | Operand, column: Column) -> Array:
    if isinstance(reader, Field):
        return category_codes(reader, column)
    return operand_values(reader, column)


def _find_dependent_made_columns(
    inputs: Sequence[str], derived: Sequence[MadeColumn]
) -> list[MadeColumn]:
    """Returns the crosses, and the made columns that share a source with another input.

    A lag is never one.
    """
    made_in_row = [made for made in derived if not (isinstance(made, Derived) and made.steps)]
    find_cross = Lineage(derived).find_cross
    behind: dict[str, set[str]] = {}

    def origins(name: str) -> set[str]:
        return behind.get(name, {name})

    for made in made_in_row:
        behind[made.name] = set().union(*map(origins, made.sources))
    factors, shared = set(inputs), []
    readers = Counter(origin for name in factors for origin in origins(name))
    for made in reversed(made_in_row):
        is_shared = made.name in factors and any(readers[x] > 1 for x in origins(made.name))
        if is_shared or (made.name in factors and find_cross(made.name)):
            sources = set(made.sources) - factors
            readers.subtract(origins(made.name))
            readers.update(origin for name in sources for origin in origins(name))
            factors ^= {made.name, *sources}
            shared.append(made)
    return shared[::-1]


def _convert_cell_to_slot_value(reader: Field | Operand, cell: Cell | None) -> float:
    if isinstance(reader, Field) and reader.kind == "category":
        if isinstance(cell, float):
            return float(_numbers_to_codes(reader, [cell])[0])
        known = reader.categories
        return known.index(cell) if cell in known else len(known) + 1
    column: Column
    if isinstance(cell, str):
        column = TextColumn("", np.zeros(1, np.int32), _ONE_ROW, vocabulary=Vocabulary((cell,)))
    else:
        column = NumberColumn("", np.array([cell], float), _ONE_ROW)
    if isinstance(reader, Operand) and (reader.label is not None or reader.part):
        return float(operand_values(reader, column)[0])
    return float(column.loose_numbers()[0])


def _numbers_to_codes(field: Field, values: Sequence[float] | Floats) -> Array:
    """Returns the codes of numbers that the field reads as categories."""
    numbers = np.asarray(values, np.float64)
    places = Places.within("", np.arange(len(numbers)))
    column = NumberColumn(field.name, numbers, places, is_date=field.style.is_date)
    return category_codes(field, column)
