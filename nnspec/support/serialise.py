"""Dataclasses to and from JSON, and JSON Schemas, all by following type annotations."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

Schema = dict[str, Any]

_SCALARS = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}
_hints = cache(get_type_hints)


@dataclass(frozen=True)
class Codec:
    """Writes values as JSON, and reads them back with every type checked.

    A record with a tag is written with it as `type`, and must come back with all its fields. One
    without is known by the names of its fields, and may leave out those that have defaults.
    """

    tags: Mapping[type, str] = field(default_factory=dict)
    opaque: tuple[Any, ...] = ()  # classes with their own `to_json` and `from_json`

    def dump(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if type(value) in self.opaque:
            return value.to_json()
        if is_dataclass(value):
            tag = {"type": self.tags[type(value)]} if self.tags else {}
            return tag | {part.name: self.dump(getattr(value, part.name)) for part in fields(value)}
        if isinstance(value, Mapping):
            return {key: self.dump(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return [item if type(item) is str else self.dump(item) for item in value]
        return value

    def load(self, data: Any, annotation: Any) -> Any:
        """Rebuilds what `dump` made of a value of this type, or raises ValueError."""
        options = _list_options(annotation)
        is_plain = type(data) in _SCALARS and type(data) in options
        if is_plain and (type(data) not in (int, float) or abs(data) <= sys.float_info.max):
            return data  # most of a wide model is these, so they come first
        kind = next((option for option in options if self._fits(data, option)), None)
        if kind is None:
            raise ValueError(f"it has a malformed {self.tags.get(options[0], 'value')}")
        if kind in self.opaque:
            return kind.from_json(data)
        if get_origin(kind) is tuple:
            return tuple(self.load(item, get_args(kind)[0]) for item in data)
        if isinstance(kind, type) and is_dataclass(kind):
            given = {name: hint for name, hint in _hints(kind).items() if name in data}
            return kind(**{name: self.load(data[name], hint) for name, hint in given.items()})
        return kind(data) if kind in (int, float) else data

    def _fits(self, data: Any, kind: Any) -> bool:
        """Whether the data has the type's outer shape."""
        origin = get_origin(kind)
        if origin is Literal:
            return data in get_args(kind)
        if origin is tuple:
            return isinstance(data, list)
        if kind in (int, float):
            is_finite = type(data) in (int, float) and abs(data) <= sys.float_info.max
            return is_finite and (kind is float or data % 1 == 0)
        if kind in _SCALARS:
            return type(data) is kind
        if not isinstance(data, dict):
            return False
        if origin is Mapping or kind in self.opaque:
            return True
        if self.tags:
            return data.keys() == {"type", *_hints(kind)} and data["type"] == self.tags[kind]
        required = {x.name for x in fields(kind) if x.default is x.default_factory is MISSING}
        return required <= data.keys() <= _hints(kind).keys()


def schema_of(annotation: Any) -> Schema:
    """Returns the JSON Schema of a type. One that JSON has no word for accepts anything."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        extras = [extra for extra in parts[1:] if isinstance(extra, Mapping)]
        return schema_of(parts[0]) | {key: extra[key] for extra in extras for key in extra}
    if origin is Literal:
        return {"enum": list(parts)}
    if _is_union(annotation):
        return {"anyOf": [schema_of(part) for part in parts]}
    if origin is tuple and parts and Ellipsis not in parts:
        items = [schema_of(part) for part in parts]
        size = {"minItems": len(parts), "maxItems": len(parts)}
        if all(item == items[0] for item in items):
            return {"type": "array", "items": items[0], **size}
        return {"type": "array", "prefixItems": items, **size}
    if (origin or annotation) in (tuple, list, Sequence):
        return {"type": "array", "items": schema_of(parts[0]) if parts else {}}
    return {"type": _SCALARS[annotation]} if annotation in _SCALARS else {}


@cache
def _list_options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if _is_union(annotation) else (annotation,)


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)
