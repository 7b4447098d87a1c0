"""A setting's JSON Schema in words, and its values as Python and JSON hold them."""

from collections.abc import Mapping
from typing import Any

from nnspec.diagnostics import spelt
from nnspec.serialise import Schema

_NOUNS = {
    "boolean": ("`true` or `false`", "truth values"),
    "integer": ("a whole number", "whole numbers"),
    "number": ("a number", "numbers"),
    "string": ("text", "texts"),
    "null": ("`none`", "`none`"),
    "array": ("a list", "lists"),
}
_BOUNDS = {
    "exclusiveMinimum": "above",
    "minimum": "at least",
    "exclusiveMaximum": "below",
    "maximum": "at most",
}


def alternatives(schema: Schema) -> list[Schema]:
    """The branches of a union, or the schema alone."""
    return list(schema.get("anyOf", [schema]))


def describe(schema: Schema, plural: bool = False) -> str:
    """What the schema accepts: `a number, at least 0 and below 1`."""
    if "anyOf" in schema:
        return " or ".join(describe(branch, plural) for branch in schema["anyOf"])
    if "enum" in schema:
        *others, last = (f"`{spelt(choice)}`" for choice in schema["enum"])
        return f"{', '.join(others)} or {last}" if others else last
    if "type" not in schema:
        return "values" if plural else "any value"
    noun = _NOUNS[schema["type"]][plural]
    if schema["type"] == "array":
        size = f"{schema['minItems']} " if "minItems" in schema else ""
        if size and "maxItems" not in schema:
            size += "or more "
        return f"{noun} of {size}{describe(schema.get('items', {}), plural=True)}"
    bounds = [f"{words} {schema[key]}" for key, words in _BOUNDS.items() if key in schema]
    return f"{noun}, {' and '.join(bounds)}" if bounds else noun


def spelt_call(name: str, arguments: Mapping[str, Any]) -> str:
    settings = ", ".join(f"{key} = {spelt(value)}" for key, value in arguments.items())
    return f"{name}({settings})" if settings else name


def as_json(value: Any) -> Any:
    return [as_json(item) for item in value] if isinstance(value, list | tuple) else value


def as_python(value: Any, schema: Schema) -> Any:
    """Lists become tuples, and a number takes its setting's type: `rate = 2` is a float."""
    branches = alternatives(schema)
    if isinstance(value, list | tuple):
        items: Schema = next((branch["items"] for branch in branches if "items" in branch), {})
        return tuple(as_python(item, items) for item in value)
    types = {branch.get("type") for branch in branches} & {"number", "integer"}
    if type(value) in (int, float) and len(types) == 1:
        return float(value) if "number" in types else int(value)
    return value
