"""The plan as JSON, and the schema of that form. Both follow the plan's type annotations."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from importlib.resources import files
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from nnspec.diagnostics import error
from nnspec.plan import Plan

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_hints = cache(get_type_hints)


def to_json(plan: Plan) -> dict[str, Any]:
    return dict(_plain(plan))


def from_json(data: object) -> Plan:
    """The plan that `data` holds, once it has passed the published schema."""
    validate(data)
    plan: Plan = _build(Plan, data)
    return plan


def validate(data: object) -> None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    try:
        fault = best_match(Draft202012Validator(published_schema()).iter_errors(data))
    except RecursionError:
        raise error("invalid-plan", "the plan is nested too deeply") from None
    if fault:
        raise error("invalid-plan", f"the plan breaks its schema at `{fault.json_path}`")


@cache
def published_schema() -> dict[str, Any]:
    return dict(json.loads((files("nnspec.grammar") / "plan.schema.json").read_bytes()))


def derive_schema() -> dict[str, Any]:
    """What `grammar/plan.schema.json` must hold."""
    definitions: dict[str, Any] = {}
    root = _schema(Plan, definitions)
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "An nnspec plan", **root, "$defs": definitions}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value


def _build(hint: Any, data: Any) -> Any:
    if data is None:
        return None
    if _is_union(hint):
        return _build(next(option for option in get_args(hint) if _fits(option, data)), data)
    if get_origin(hint) is tuple:
        return tuple(_build(get_args(hint)[0], item) for item in data)
    if isinstance(hint, type) and is_dataclass(hint):
        return hint(**{name: _build(_hints(hint)[name], item) for name, item in data.items()})
    return hint(data) if hint in (int, float) else data


def _fits(hint: Any, data: Any) -> bool:
    """The records of a union differ in the names of their fields."""
    if isinstance(hint, type) and is_dataclass(hint):
        return bool(data.keys() <= _hints(hint).keys())
    return hint is not NoneType and (get_origin(hint) is tuple) == isinstance(data, list)


def _is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, UnionType)


def _schema(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if _is_union(hint):
        return {"anyOf": [_schema(option, definitions) for option in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _schema(arguments[0], definitions)}
    if origin is Mapping:
        return {"type": "object"}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if hint.__name__ not in definitions:
        definitions[hint.__name__] = {}  # conditions refer to themselves
        definitions[hint.__name__] = _record_schema(hint, definitions)
    return {"$ref": f"#/$defs/{hint.__name__}"}


def _record_schema(record: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: _schema(hint, definitions) for name, hint in _hints(record).items()},
        "required": [
            field.name
            for field in fields(record)
            if field.default is MISSING and field.default_factory is MISSING
        ],
        "additionalProperties": False,
    }
