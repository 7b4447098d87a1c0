"""The plan as JSON, and the schema of that form. Both follow the plan's type annotations."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from nnspec import plan as planned
from nnspec.diagnostics import error
from nnspec.plan import Plan
from nnspec.serialise import Codec, Schema, record_schema, schema_of

# Each record's name in the published schema.
_RECORDS: dict[type, str] = {
    Plan: "Plan",
    planned.Data: "Data",
    planned.Call: "Call",
    planned.Derived: "Derived",
    planned.Operand: "Operand",
    planned.Calculated: "Calculated",
    planned.Time: "Time",
    planned.OpenTimes: "OpenTimes",
    planned.PlannedInput: "Input",
    planned.Target: "Target",
    planned.Decision: "Decision",
    planned.Split: "Split",
    planned.Part: "Part",
    planned.PlannedLayer: "Layer",
    planned.LayerSource: "Source",
    planned.Train: "Train",
    planned.Comparison: "Comparison",
    planned.Rule: "Rule",
    planned.Junction: "Junction",
}
_FLAGS = ("keeps_weeks", "is_local")  # of a time


def to_json(plan: Plan, candidates: Mapping[str, Plan] | None = None) -> dict[str, Any]:
    """With named `candidates`, their plans follow under that key."""
    named = {"candidates": Codec().dump(candidates)} if candidates else {}
    return {**Codec().dump(plan), **named}


def from_json(data: object) -> Plan:
    """The plan that `data` holds, once it has passed the published schema."""
    record = _migrated(data)
    validate(record)
    try:
        plan: Plan = Codec().load({x: record[x] for x in record if x != "candidates"}, Plan)
    except ValueError as fault:
        raise error("invalid-plan", f"the plan cannot be read: {fault}") from fault
    return plan


def _migrated(data: Any) -> Any:
    """Rewrites what stored plans may have: `calibrate` as true or false, and `weekdays`."""
    match data:
        case {"train": {"calibrate": bool(calibrates)} as train}:
            data = {**data, "train": {**train, "calibrate": "temperature" if calibrates else None}}
    match data:
        case {"data": {"time": {"weekdays": list()} as time} as source}:
            data = {**data, "data": {**source, "time": with_open_times(time)}}
    return data


def with_open_times(time: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the `weekdays` of a stored `time` into its open times."""
    days = time["weekdays"]
    edges = [day for day in range(8) if (day in days) != (day - 1 in days)]
    others = {key: value for key, value in time.items() if key != "weekdays"}
    open_times = [{"edges": edges, "series": []}] if days else []
    return others | {"open_times": open_times, "holidays": 0, **dict.fromkeys(_FLAGS, False)}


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


def derive_schema() -> Schema:
    """What `grammar/plan.schema.json` must hold."""
    records = {name: record_schema(record, _RECORDS) for record, name in _RECORDS.items()}
    candidates = {"type": "object", "additionalProperties": schema_of(Plan, _RECORDS)}
    records["Plan"]["properties"]["candidates"] = candidates
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An nnspec plan",
        **schema_of(Plan, _RECORDS),
        "$defs": records,
    }
