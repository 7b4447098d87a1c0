"""Answering rows straight from Python's values, where those need no table."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset.derived import mark_failed_rows, operand_values
from nnspec.diagnostics import SpecError, warn_of
from nnspec.encoding import Field, Output, Surprises
from nnspec.encoding.raw import category_codes
from nnspec.engines.runner import Forward, Outputs
from nnspec.model.answers import Answer, read_answers
from nnspec.model.factors import InputSlots
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import (
    ColumnGroup,
    Titles,
    group_prediction_columns,
    name_prediction_columns,
)
from nnspec.model.predicting.rows import RowPredictor
from nnspec.plan import Operand
from nnspec.table import Style, Table, literals, table_from
from nnspec.table.literals import CellCache, Cells, NeedsTableError
from nnspec.wording import tidy


class PlainValuePredictor:
    """Predicts straight from Python's values, without the fixed cost of making a table."""

    def __init__(self, model: ModelParts, make_table: Callable[[Any], Table]) -> None:
        """Prepares each column's reader, or raises `NeedsTableError` if the model needs tables."""
        source, made = model.source, model.prediction_data.derived
        numeric = model.spelling.styles.keys() & model.columns
        # A table skips a line of units, which shows here only as text in place of a number.
        hides_units = not all(any(map(cells.get, numeric)) for cells in source.subheaders)
        if model.encoding.windows or source.lineage.max_lag or hides_units:
            raise NeedsTableError
        self._model, self._slots = model, InputSlots(model.encoding, made)
        self._make_table, self._is_series = make_table, source.is_series
        places = {name: place for place, name in enumerate(model.columns)}
        self._places = [places.get(name, 0) for name in self._slots.columns]
        self._numbers: list[int] = []  # the slots whose cells go in as they are
        self._readers: dict[int, Callable[[Cells], Any]] = {}  # for each of the others
        for slot, name in enumerate(self._slots.columns):
            if convert := self._choose_cell_converter(name, self._slots.readers[slot]):
                self._readers[slot] = convert
            else:
                self._numbers.append(slot)
        categories = model.encoding.raw.category_fields
        self._makes_codes = any(source.lineage.original(x.name) is None for x in categories)
        self._titled_targets = lru_cache(16)(self._name_output_columns)
        self._takes_arrays = not self._readers and tuple(self._slots.columns) == model.columns

    def answer(self, data: Any) -> tuple[list[Answer], list[ColumnGroup]] | None:
        """Returns the answers and `predict`'s columns, or None if the data needs a table."""
        try:
            header, columns = literals.gather_cells(data, self._model.columns)
            slots = self._read_input_slots(columns)
        except (NeedsTableError, SpecError, OverflowError):  # the last is from a huge integer
            return None
        predictor = self._model.predictor
        outputs = predictor.service.begin_job(slots.shape[1])(self._slots.inputs(slots))
        if len(rows := self._find_suspect_rows(slots, outputs["unusual"][0])):
            self._report_faults_through_table(data, rows, outputs)
        answers, added = read_answers(outputs, predictor.decoded), []
        for number, (target, titles) in enumerate(self._titled_targets(header)):
            added += group_prediction_columns(target, titles, answers[number])
        return answers, added

    def _report_faults_through_table(self, data: Any, rows: Indexes, outputs: Outputs) -> None:
        """Reports the warnings or the error that these rows would get if read as a table.

        The graph is not run on them again.
        """
        table, surprises = self._make_table(data).take(rows), Surprises(self._model.encoding)
        surprises.rows = len(outputs["unusual"][0]) - len(rows)
        recall = Forward(lambda *_: {k: v[:, rows] for k, v in outputs.items()}, len(rows), False)
        list(RowPredictor(self._model, table).answer([table], recall, surprises))
        warn_of(surprises.notes())

    def _name_output_columns(self, header: frozenset[Any]) -> list[tuple[Output, Titles]]:
        taken = (tidy(str(name)) for name in header.union(self._model.columns))
        targets = self._model.encoding.targets
        return list(zip(targets, name_prediction_columns(targets, taken), strict=True))

    def _read_input_slots(self, columns: list[Cells] | Array) -> Floats:
        options = self._model.source.options
        if self._takes_arrays and literals.is_read_in_place(columns):
            slots = columns
        else:
            columns = (
                columns if isinstance(columns, list) else literals.short_array_to_list(columns)
            )
            cells = [columns[place] for place in self._places]
            literals.require_numbers([cells[slot] for slot in self._numbers])
            for slot, read in self._readers.items():
                cells[slot] = read(cells[slot])
            slots = np.fromiter(chain.from_iterable(cells), float).reshape(len(cells), -1)
        if options.missing:
            slots = slots.astype(
                np.result_type(slots, np.float32)
            )  # a copy: it may be the caller's array
            slots[self._numbers] = options.without_codes(slots[self._numbers])
        return slots

    def _find_suspect_rows(self, slots: Floats, grades: Floats) -> Indexes:
        """Returns the rows that may need a warning or an error.

        They are graded as unusual, or have an infinity or a gap that may be reported.
        """
        formulas = self._slots.formulas
        if self._is_series or self._makes_codes or (formulas and not np.isfinite(slots).all()):
            gaps = self._slots.mark_gaps(slots)
            grades = grades + (np.isinf(slots) | (self._is_series & gaps)).any(axis=0)
            for made, operands in formulas if gaps.any() else ():
                grades += mark_failed_rows(gaps[self._slots.slots[made.name][0]], gaps[operands])
        return grades.nonzero()[0]

    def _choose_cell_converter(
        self, name: str, reader: Field | Operand
    ) -> Callable[[Cells], Any] | None:
        """Returns a function from a column's cells to numbers, or None if they are numbers."""
        model, options = self._model, self._model.source.options
        if isinstance(reader, Field):
            is_label, is_offset = reader.kind == "category", False
        else:
            is_label = reader.label is not None or reader.part == "digits"
            is_offset = reader.part == "offset"
        is_made = name in model.source.lineage.by_name
        if is_made and is_label and isinstance(reader, Operand):
            raise NeedsTableError
        style = model.spelling.styles.get(name) or Style()
        if is_made or (is_offset and not style.zone):
            return lambda cells: [None] * len(cells)
        read_column = partial(self._convert_cells_through_table, name, reader)
        if is_label:
            return CellCache(read_column)
        if style.is_time or style.sign == "%" or options.replace:
            raise NeedsTableError
        if not style.is_date:
            return None
        read, missing = literals.read_date, options.vocabulary(()).missing
        read_few = CellCache(lambda cells: [read(x, style, missing)[is_offset] for x in cells])
        return lambda cells: (read_few if len(cells) <= literals.MOST_ROWS else read_column)(cells)

    def _convert_cells_through_table(
        self, name: str, reader: Field | Operand, cells: Cells
    ) -> Array:
        """Returns the numbers for new labels, or for a long column of dates, as a table would."""
        model, surprises = self._model, Surprises(self._model.encoding)
        table = model.source.apply_options(table_from({name: cells}))
        column = model.spelling.read(table, surprises)[name]
        if surprises.notes():
            raise NeedsTableError
        if isinstance(reader, Operand):
            return operand_values(reader, column)
        is_label = reader.kind == "category"
        return category_codes(reader, column) if is_label else column.numbers(reader.style)
