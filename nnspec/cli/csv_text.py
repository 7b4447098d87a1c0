"""Rows and their predictions as delimited text, without a Python object for each cell."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyarrow import compute

from nnspec.arrays import Array
from nnspec.model.predicting.predictions import Prediction, round_for_printing
from nnspec.support.resources import require_spare_memory
from nnspec.table import Column, Table, arrow
from nnspec.table.column import NumeralColumn

_NOTHING, _QUOTE, _LINE_FEED = arrow.from_texts(["", '"', "\n"])


@dataclass(frozen=True)
class CsvDialect:
    """RFC 4180 with line feeds. A cell is quoted only where it must be."""

    separator: str
    is_terminal: bool  # then control characters are spelt out

    def header(self, names: Iterable[str]) -> str:
        return self.separator.join(self._spell_texts(names).to_pylist()) + "\n"

    def rows(self, table: Table, added: Sequence[Prediction]) -> memoryview:
        """Gives the table's lines with the added cells, as UTF-8."""
        pa.default_memory_pool().release_unused()  # or the peak drifts upwards in a long file
        require_spare_memory()
        cells = [*map(self._echo, table.stored_columns), *self._spell_answers(added)]
        cells[-1] = compute.binary_join_element_wise(cells[-1], _LINE_FEED, _NOTHING)
        return arrow.content_of(compute.binary_join_element_wise(*cells, self._separator))

    @property
    def _separator(self) -> pa.Scalar:
        return arrow.from_texts([self.separator])[0]

    def _echo(self, column: Column) -> pa.Array:
        """Gives a column's cells as they were spelt in the file."""
        if isinstance(column, NumeralColumn) and column.strings and not self.is_terminal:
            return self._quote(column.strings)
        text = column.as_text()
        used = self._spell_texts(text.vocabulary.spellings[index] for index in text.used.tolist())
        ranks = np.zeros(len(text.vocabulary.spellings), np.int32)
        ranks[text.used] = np.arange(len(used))
        return used.take(arrow.from_numpy(ranks[text.cells]))

    def _spell_answers(self, added: Sequence[Prediction]) -> Iterator[pa.Array]:
        for are_numbers, run in groupby(added, lambda column: column.is_number):
            if are_numbers:
                yield self._spell_numbers(np.stack([column.values for column in run], axis=1))
            else:
                yield from map(self._spell_words, run)

    def _spell_words(self, column: Prediction) -> pa.Array:
        if column.labels is None:
            return self._spell_texts(column.texts())
        return self._spell_texts(["", *column.labels]).take(arrow.from_numpy(column.values + 1))

    def _spell_numbers(self, matrix: Array) -> pa.Array:
        """Joins each row's numbers, written with the fewest digits that give each one back."""
        values = round_for_printing(matrix.ravel())
        texts = arrow.from_numpy(values, valid=~np.isnan(values)).cast(pa.string())
        if texts.null_count:
            texts = compute.coalesce(texts, _NOTHING)
        starts = np.arange(0, len(values) + 1, matrix.shape[1], dtype=np.int32)
        rows = pa.ListArray.from_arrays(arrow.from_numpy(starts), texts)
        return compute.binary_join(rows, self._separator)

    def _spell_texts(self, texts: Iterable[str]) -> pa.Array:
        if self.is_terminal:
            from nnspec.wording import visible

            texts = map(visible, texts)
        return self._quote(arrow.from_texts(texts))

    def _quote(self, strings: pa.Array) -> pa.Array:
        special, content = self.separator + '"\r\n', bytes(arrow.content_of(strings))
        if not any(byte in content for byte in special.encode()):
            return strings
        doubled = compute.replace_substring(strings, '"', '""')
        quoted = compute.binary_join_element_wise(_QUOTE, doubled, _QUOTE, _NOTHING)
        needs_quotes = compute.match_substring_regex(strings, f"[{special}]")
        return compute.if_else(needs_quotes, quoted, strings)
