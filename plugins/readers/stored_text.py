"""The text of Arrow's cells, for those types whose numbers do not give it back."""

from functools import partial
from itertools import repeat

import numpy as np
import pyarrow as pa
from pyarrow import compute

from nnspec.table import Column, TextColumn, Vocabulary, arrow
from nnspec.table.column import NumeralColumn, code_cells
from nnspec.table.dates import format_date, format_duration
from nnspec.table.frames import period_frequency

# Arrow pads a fraction with zeros, and writes an offset with no colon.
_RESPELLINGS = (
    (r"\.0+($|[Z+-])", r"\1"),
    (r"(\.(?:\d{3})+?)(?:000)+($|[Z+-])", r"\1\2"),
    (r"([+-]\d\d)(\d\d)$", r"\1:\2"),
    (r"Z$", "+00:00"),
    (r" 00:00:00$", ""),
)


def verbatim_column(field: pa.Field, values: pa.Array, column: Column) -> Column | None:
    """Gives the column spelt in full, if it holds stamps, times, periods or decimals."""
    kinds = pa.types.is_timestamp, pa.types.is_time, pa.types.is_duration, pa.types.is_decimal
    if not (period_frequency(values, field) or any(is_kind(field.type) for is_kind in kinds)):
        return None
    spell = partial(_spell_values, field, values, column)  # which only the command line needs
    return NumeralColumn(column.name, column.cells, column.places, spell=spell)


def _spell_values(field: pa.Field, values: pa.Array, column: Column) -> TextColumn:
    if frequency := period_frequency(values, field):
        ordinals = values.cast(pa.int64()).to_pylist()
        starts = column.loose_numbers().tolist()
        return _column(column, list(map(_spell_period, ordinals, starts, repeat(frequency))))
    if pa.types.is_duration(field.type):
        counts = values.cast(pa.int64()).to_pylist()
        return _column(column, [_spell_duration(count, field.type.unit) for count in counts])
    coded = values.dictionary_encode(null_encoding="encode")
    texts = coded.dictionary.cast(pa.string())
    for pattern, replacement in () if pa.types.is_decimal(field.type) else _RESPELLINGS:
        texts = compute.replace_substring_regex(texts, pattern, replacement)
    words = Vocabulary(tuple(text or "" for text in texts.to_pylist()))
    return TextColumn(column.name, arrow.to_numpy(coded.indices, np.int32), column.places, 0, words)


def _column(column: Column, texts: list[str]) -> TextColumn:
    codes, spellings = code_cells(texts)
    return TextColumn(column.name, codes, column.places, 0, Vocabulary(tuple(spellings)))


def _spell_period(ordinal: int | None, start: float, frequency: str) -> str:
    """Gives a period as pandas writes it."""
    unit = frequency.lstrip("0123456789").partition("-")[0]
    if ordinal is None:
        return ""
    if unit in ("Y", "A"):
        return str(1970 + ordinal)
    if unit == "Q":
        return f"{1970 + ordinal // 4}Q{1 + ordinal % 4}"
    if unit == "W":
        return f"{format_date(start)}/{format_date(start + 6)}"
    return format_date(start)[:7] if unit == "M" else format_date(start)


def _spell_duration(count: int | None, unit: str) -> str:
    if count is None:
        return ""
    digits = {"s": 0, "ms": 3, "us": 6, "ns": 9}[unit]
    seconds, fraction = divmod(abs(count), 10**digits)
    text = format_duration(seconds / 86400) + f".{fraction:0{digits}}".rstrip("0").rstrip(".")
    return f"-{text}" if count < 0 else text
