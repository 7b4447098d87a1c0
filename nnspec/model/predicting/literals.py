"""Answering rows straight from Python's values, where those need no table."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.dataset.derived import operand_values
from nnspec.encoding import Field, Surprises
from nnspec.encoding.raw import category_codes
from nnspec.engines.runner import Inputs
from nnspec.graph.evaluation import example_count
from nnspec.model.answers import Answer, read_answers
from nnspec.model.factors import InputSlots
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import Prediction, Titles, name_outputs, prediction_columns
from nnspec.plan import Operand
from nnspec.table import Style, table_from
from nnspec.table.literals import (
    CellCache,
    Cells,
    NeedsTableError,
    gather_cells,
    read_date,
    require_numbers,
    short_array_to_list,
)
from nnspec.wording import tidy


class PlainValuePredictor:
    """Predicts straight from Python's values, as a fast path that builds no table."""

    def __init__(self, model: ModelParts) -> None:
        """Raises `NeedsTableError` for a model whose rows are read together, as a series' are."""
        source, made = model.source, model.prediction_data.derived
        if model.encoding.windows or source.lineage.max_lag:
            raise NeedsTableError
        self._model, self._slots = model, InputSlots(model.encoding, made)
        self._expects_no_gaps = bool(source.data.time or source.forecast)  # in rows to forecast
        places = {name: place for place, name in enumerate(model.columns)}
        self._places = [places.get(name, 0) for name in self._slots.columns]
        self._numbers: list[int] = []  # the slots whose cells go in as they are
        self._readers: dict[int, Callable[[Cells], Any]] = {}  # for each of the others
        for slot, name in enumerate(self._slots.columns):
            if convert := self._choose_reader(name, self._slots.readers[slot]):
                self._readers[slot] = convert
            else:
                self._numbers.append(slot)
        categories = model.encoding.raw.category_fields
        self._makes_codes = any(source.lineage.original(x.name) is None for x in categories)
        self._titles = lru_cache(16)(self._name_output_columns)
        self._takes_arrays = not self._readers and tuple(self._slots.columns) == model.columns

    def answer(self, data: Any) -> tuple[list[Answer], list[Prediction]] | None:
        """Returns the answers and `predict`'s columns, or None if the data needs a table."""
        try:
            header, columns = gather_cells(data, self._model.columns)
            inputs = self._read_inputs(columns)
        except NeedsTableError:
            return None
        predictor = self._model.predictor
        outputs = predictor.service.begin_job(example_count(inputs))(inputs)
        if np.count_nonzero(outputs["unusual"]):
            return None
        answers, added = read_answers(outputs, predictor.decoded), []
        for titled in zip(predictor.encoding.targets, self._titles(header), answers, strict=True):
            added += prediction_columns(*titled, None)
        return answers, added

    def _name_output_columns(self, header: frozenset[Any]) -> list[Titles]:
        taken = (tidy(str(name)) for name in header.union(self._model.columns))
        return name_outputs(self._model.encoding.targets, taken)

    def _read_inputs(self, columns: list[Cells] | Array) -> Inputs:
        options = self._model.source.options
        if self._takes_arrays and isinstance(columns, np.ndarray) and columns.dtype.kind == "f":
            slots = columns
        else:
            columns = columns if isinstance(columns, list) else short_array_to_list(columns)
            cells = list(map(columns.__getitem__, self._places))
            require_numbers(list(map(cells.__getitem__, self._numbers)))
            for slot, read in self._readers.items():
                cells[slot] = read(cells[slot])
            try:
                slots = np.fromiter(chain.from_iterable(cells), float).reshape(len(cells), -1)
            except OverflowError:
                raise NeedsTableError from None
        if options.missing:
            slots = slots.copy()  # it may be the caller's array
            slots[self._numbers] = options.without_codes(slots[self._numbers])
        inputs = self._slots.inputs(slots)
        if (self._slots.formulas or self._expects_no_gaps) and self._has_bad_values(slots, inputs):
            raise NeedsTableError
        return inputs

    def _has_bad_values(self, slots: Floats, inputs: Inputs) -> bool:
        """Tells whether a number is infinite, a formula failed, or a row to forecast has a gap."""
        layout, fields = self._slots, self._model.encoding.raw.category_fields
        if not (self._expects_no_gaps or self._makes_codes) and np.isfinite(slots).all():
            return False
        gaps, first_code = np.isnan(slots), len(inputs["numbers"])
        for slot, field in enumerate(fields, first_code):
            gaps[slot] = slots[slot] == len(field.categories)
        gaps[list(layout.offsets)] = False
        if np.isinf(slots).any() or (self._expects_no_gaps and gaps.any()):
            return True
        results = ((gaps[layout.slots[x.name]], gaps[operands]) for x, operands in layout.formulas)
        return bool(gaps.any()) and any((made & ~read.any(axis=0)).any() for made, read in results)

    def _choose_reader(self, name: str, reader: Field | Operand) -> Callable[[Cells], Any] | None:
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
        style = model.spelling.styles.get(name, Style())
        if is_made or (is_offset and not style.zone):
            return lambda cells: [None] * len(cells)
        if is_label:
            return CellCache(partial(self._read_labels, name, reader))
        if style.is_time or style.sign == "%" or options.replace:
            raise NeedsTableError
        if not style.is_date:
            return None
        missing = options.vocabulary(()).missing
        return CellCache(lambda cells: [read_date(x, style, missing)[is_offset] for x in cells])

    def _read_labels(self, name: str, reader: Field | Operand, cells: list[Any]) -> Array:
        """Returns the codes of new labels, read through a table so that both paths agree."""
        model, surprises = self._model, Surprises(self._model.encoding)
        table = model.source.apply_options(table_from({name: cells}))
        column = model.spelling.read(table, surprises)[name]
        if surprises.notes():
            raise NeedsTableError
        if isinstance(reader, Operand):
            return operand_values(reader, column)
        return category_codes(reader, column)
