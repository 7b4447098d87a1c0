"""An encoding as JSON. A model file is untrusted, so restoring checks every type and size."""

import math
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from nnspec.encoding.decoders import Bands, Codebook, Hill, Linear, Threshold, Winner
from nnspec.encoding.encoding import Encoding, Output, side_by_side
from nnspec.encoding.forms import PADDING, Affine, Form, Gap, Lookup, OneHot, Window
from nnspec.formula import Formula
from nnspec.table.limits import MOST_UNITS

_MOST_HILL_UNITS = 1000
_hints = cache(get_type_hints)


def store(value: Any) -> Any:
    """A dataclass is its fields and its `type`, so a class's name is part of the model format."""
    if isinstance(value, Formula):
        return value.to_json()
    if is_dataclass(value):
        stored = {each.name: store(getattr(value, each.name)) for each in fields(value)}
        return {"type": type(value).__name__.lower(), **stored}
    return [store(item) for item in value] if isinstance(value, tuple) else value


def restore(stored: Any) -> Encoding:
    encoding: Encoding = restore_value(stored, Encoding)
    if not all(_soundness(encoding)):
        raise ValueError("the parts of the encoding do not fit together")
    return encoding


def restore_value(value: Any, annotation: Any) -> Any:
    """Rebuilds what `store` made of a value of this type, or raises ValueError."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        if value is None and NoneType in parts:
            return None
        named = [p for p in parts if isinstance(value, dict) and _name(p) == value.get("type")]
        return restore_value(value, (named or parts)[0])
    if origin is tuple and isinstance(value, list):
        return tuple(restore_value(item, parts[0]) for item in value)
    if origin is Literal and value in parts:
        return value
    if annotation is Formula:
        return Formula.from_json(value)
    if annotation is float and type(value) in (int, float) and abs(value) < 1e308:
        return float(value)
    if annotation in (str, int, bool) and type(value) is annotation:
        return value
    if isinstance(value, dict) and hasattr(annotation, "__dataclass_fields__"):
        hints = _hints(annotation)
        if value.keys() == {"type", *hints} and value["type"] == _name(annotation):
            return annotation(**{name: restore_value(value[name], hints[name]) for name in hints})
    raise ValueError(f"the encoding has a malformed {_name(annotation)}")


def _name(annotation: Any) -> str:
    return str(getattr(annotation, "__name__", "value")).lower()


def _soundness(encoding: Encoding) -> Iterator[bool]:
    """Each check may rely on those before it."""
    kinds = {field.name: field.kind for field in encoding.fields}
    categories = {field.name: field.categories for field in encoding.fields}
    yield len(kinds) == len(encoding.fields) and bool(encoding.forms and encoding.targets)
    yield sum(window.width * len(window.alphabet) for window in encoding.windows) <= MOST_UNITS
    for form in encoding.forms:
        yield _is_sound(form, kinds)
        yield not isinstance(form, OneHot | Lookup) or form.categories == categories[form.column]
    yield from map(_fits_decoder, encoding.targets)
    yield encoding.targets == side_by_side(list(encoding.targets))


def _is_sound(form: Form, kinds: dict[str, Any]) -> bool:
    match form:
        case Affine(columns, centres, weights, offsets, curve):
            return (
                {kinds.get(name) for name in columns} == {"number"}
                and {len(row) for row in weights} == {len(columns)} == {len(centres)}
                and len(weights) == len(offsets)
                and (curve is None or (curve.variables == {"x"} and "value" in curve.outputs))
            )
        case Gap(column):
            return kinds.get(column) == "number"
        case OneHot(column):
            return kinds.get(column) == "category"
        case Lookup(column, categories, codes, neutral):
            is_table = len(codes) == len(categories) and all(len(c) == len(neutral) for c in codes)
            return kinds.get(column) == "category" and is_table and bool(neutral)
        case Window(column, width, alphabet):
            return column in kinds and width > 0 and width % 2 == 1 and PADDING in alphabet


def _fits_decoder(target: Output) -> bool:
    classes = len(target.classes)
    if (target.kind == "category") != (classes > 0) or len(target.columns) not in (1, classes or 1):
        return False
    match target.decoder:
        case Winner(units, off, on):
            return units == classes > 0 and off < on
        case Threshold(off, on):
            return classes == 2 and off < on
        case Linear():
            return not classes
        case Bands(levels):
            return len(levels) == classes > 0
        case Codebook(codes):
            lengths = {len(code) for code in codes}
            return (
                len(codes) == classes and len(lengths) == 1 and all(math.hypot(*c) for c in codes)
            )
        case Hill(units, low, high, deviation):
            return not classes and 2 <= units <= _MOST_HILL_UNITS and low < high and deviation > 0
