"""Stores an encoding compactly, with tensors for runs of like columns and for learnt tables."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Array
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.forms import Affine, Field, Form, LearntLookup, Matrix
from nnspec.encoding.stored import check_encoding, restore_value, store
from nnspec.support.runs import SHORTEST_RUN
from nnspec.table.limits import MOST_UNITS

_LONGEST_CYCLE = 4  # numbers, as the channels of a picture take turns
_NUMBERS = {
    "fields": ("fill", "low", "high", "gap_share"),
    "forms": ("centres", "weights", "offsets"),
}
_MALFORMED = "its runs of columns are malformed or too long"


def pack_encoding(encoding: Encoding) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns an encoding's record and tensors, for saving.

    Runs of similar columns are stored once, with their numbers in the tensors. A learnt table is
    a tensor too, and only its field lists the categories.
    """
    record, tensors = store(replace(encoding, fields=(), forms=())), {}
    for part, numbers in _NUMBERS.items():
        room = MOST_UNITS
        for likeness, group in groupby(getattr(encoding, part), _make_column_run_key):
            run = list(group)
            if likeness is None or not SHORTEST_RUN <= len(run) <= room:
                for item in run:
                    if isinstance(item, LearntLookup):
                        codes = narrow_dtype_losslessly(item.table[:-2], np.float32)
                        tensors[f"forms.{len(record[part])}.codes"] = codes
                        item = replace(item, categories=(), codes=())
                    record[part].append(store(item))
                continue
            room -= len(run)
            for name in numbers:
                values = np.array([getattr(item, name) for item in run], np.float64).ravel()
                tensors[f"{part}.{len(record[part])}.{name}"] = _compress_repeating_numbers(values)
            names = [x.name if isinstance(x, Field) else x.columns[0] for x in run]
            record[part].append({"type": "run", "first": store(run[0]), "columns": names})
    return record, tensors


def _make_column_run_key(item: Field | Form) -> Hashable:
    """Returns a key that is equal for fields or forms that can be stored as one run.

    It is None for an item that must be stored alone.
    """
    if isinstance(item, Field) and item.kind == "number":
        return item.style, item.floor, item.categories, item.commonest
    if isinstance(item, Affine) and len(item.columns) == item.size == 1:
        return item.curve, item.label
    return None


def _compress_repeating_numbers(values: Array) -> Array:
    """Compresses numbers for storage, keeping one repetition of any short repeating pattern.

    The result has the narrowest type that holds the numbers exactly.
    """
    bits, cycles = values.view(np.uint64), range(1, _LONGEST_CYCLE + 1)
    values = values[: next((n for n in cycles if (bits[n:] == bits[:-n]).all()), len(values))]
    return narrow_dtype_losslessly(values, np.float16, np.float32)


def narrow_dtype_losslessly(values: Array, *dtypes: DTypeLike) -> Array:
    """Casts the numbers to the first of `dtypes` that holds them exactly, if any does."""
    with np.errstate(over="ignore", under="ignore"):
        narrower = (values.astype(dtype) for dtype in dtypes)
        return next((x for x in narrower if (x == values).all()), values)


def unpack_encoding(record: Any, tensors: dict[str, Array]) -> Encoding:
    """Restores and checks an encoding that `pack_encoding` stored, removing its `tensors`."""
    if not all(isinstance(record.get(part), list) for part in _NUMBERS):
        raise ValueError("it has a malformed encoding")
    rest = restore_value(record | {"fields": [], "forms": []}, Encoding)
    fields = tuple(
        _restore_fields_or_forms(record, "fields", Field, _repeat_field_for_columns, tensors)
    )
    stored = _restore_fields_or_forms(record, "forms", Form, _repeat_form_for_columns, tensors)
    categories = {field.name: field.categories for field in fields}
    forms = tuple(
        replace(x, categories=categories.get(x.column, ())) if isinstance(x, LearntLookup) else x
        for x in stored
    )
    return check_encoding(Encoding(fields, forms, rest.targets))


def _restore_fields_or_forms(
    record: Any, part: str, kind: Any, repeat: Callable[..., Any], tensors: dict[str, Array]
) -> Iterator[Any]:
    room = MOST_UNITS
    for place, item in enumerate(record[part]):
        match item:
            case {"type": "run", "first": stored, "columns": list(names)} if len(item) == 3:
                first, room = restore_value(stored, kind), room - len(names)
                if room < 0 or {*map(type, names)} != {str} or _make_column_run_key(first) is None:
                    raise ValueError(_MALFORMED)
                arrays = (tensors.pop(f"{part}.{place}.{name}", None) for name in _NUMBERS[part])
                yield from repeat(
                    first, names, *(_expand_repeating_numbers(x, len(names)) for x in arrays)
                )
            case {"type": "learntlookup"}:
                codes = _restore_codes(tensors.pop(f"{part}.{place}.codes", None))
                yield replace(restore_value(item, kind), codes=codes)
            case _:
                yield restore_value(item, kind)


def _restore_codes(codes: Array | None) -> Matrix:
    if codes is None or codes.ndim != 2 or codes.dtype.kind != "f" or not codes.shape[1]:
        raise ValueError("a learnt table is malformed")
    if not np.isfinite(codes).all():
        raise ValueError("a learnt table is not finite")
    return tuple(map(tuple, codes.tolist()))


def _expand_repeating_numbers(values: Array | None, count: int) -> list[float]:
    is_vector = values is not None and values.ndim == 1 and values.dtype.kind == "f"
    if values is None or not (is_vector and 0 < len(values) <= count and np.isfinite(values).all()):
        raise ValueError(_MALFORMED)
    numbers: list[float] = values.tolist()
    return (numbers * -(-count // len(numbers)))[:count]


def _repeat_field_for_columns(
    first: Field, names: Sequence[str], *numbers: list[float]
) -> list[Field]:
    shared = first.commonest, first.floor
    return [
        Field(name, first.kind, first.categories, fill, low, high, first.style, gaps, *shared)
        for name, fill, low, high, gaps in zip(names, *numbers, strict=True)
    ]


def _repeat_form_for_columns(
    first: Affine, names: Sequence[str], *numbers: list[float]
) -> list[Affine]:
    return [
        Affine((name,), (centre,), ((weight,),), (offset,), first.curve, first.label)
        for name, centre, weight, offset in zip(names, *numbers, strict=True)
    ]
