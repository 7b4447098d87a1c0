"""The published schema of a plan follows the plan's type annotations.

After a change to the plan, run this file and write what it prints to `grammar/plan.schema.json`.
"""

import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints

from nnspec.plan import Plan
from nnspec.plan.plan_json import published_schema
from nnspec.support.serialise import schema_of

PUBLISHED_NAMES = {"PlannedInput": "Input", "PlannedLayer": "Layer", "LayerSource": "Source"}


def describe_type(annotation, records):
    """Returns the schema of a type, and adds the dataclasses within it to `records`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return {"anyOf": [describe_type(part, records) for part in parts]}
    if origin is tuple and Ellipsis in parts:
        return {"type": "array", "items": describe_type(parts[0], records)}
    if origin is Mapping:
        return {"type": "object"}
    if not is_dataclass(annotation):
        return schema_of(annotation)
    name = PUBLISHED_NAMES.get(annotation.__name__, annotation.__name__)
    if name not in records:
        records[name] = {}  # a record may hold one of its own kind
        records[name] = describe_record(annotation, records)
    return {"$ref": f"#/$defs/{name}"}


def describe_record(record, records):
    hints = get_type_hints(record)
    return {
        "type": "object",
        "properties": {name: describe_type(hint, records) for name, hint in hints.items()},
        "required": [x.name for x in fields(record) if x.default is x.default_factory is MISSING],
        "additionalProperties": False,
    }


def derive_schema():
    records = {}
    plan = describe_type(Plan, records)
    records["Plan"]["properties"]["candidates"] = {"type": "object", "additionalProperties": plan}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An nnspec plan",
        **plan,
        "$defs": records,
    }


def test_the_published_schema_is_current():
    assert published_schema() == derive_schema()


if __name__ == "__main__":
    print(json.dumps(derive_schema(), indent=2))
