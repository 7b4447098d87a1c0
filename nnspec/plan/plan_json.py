"""The plan as JSON, which follows its type annotations and keeps to a published schema."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from nnspec.diagnostics import error
from nnspec.plan import Plan
from nnspec.support.serialise import Codec


def to_json(plan: Plan, candidates: Mapping[str, Plan] | None = None) -> dict[str, Any]:
    """Writes the plan as JSON, and the plans of any named `candidates` under that key."""
    named = {"candidates": Codec().dump(candidates)} if candidates else {}
    return {**Codec().dump(plan), **named}


def from_json(data: object) -> Plan:
    """Reads the plan that `data` holds, once it has passed the published schema."""
    record = _migrate(data)
    _check_schema(record)
    try:
        plan: Plan = Codec().load({x: record[x] for x in record if x != "candidates"}, Plan)
    except ValueError as fault:
        raise error("invalid-plan", f"the plan cannot be read: {fault}") from fault
    return plan


def _migrate(data: Any) -> Any:
    """Rewrites the earlier forms of `calibrate`, `weekdays` and `augment` in a stored plan."""
    match data:
        case {"train": {"calibrate": bool(calibrates)} as train}:
            data = {**data, "train": {**train, "calibrate": "temperature" if calibrates else None}}
    match data:
        case {"data": {"time": {"weekdays": list()} as time} as source}:
            data = {**data, "data": {**source, "time": with_open_times(time)}}
    match data:
        case {"train": {"augment": None | dict() as call} as train}:
            data = {**data, "train": {**train, "augment": [call] if call else []}}
    return data


def with_open_times(time: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the `weekdays` of a stored `time` into its open times."""
    days = time["weekdays"]
    edges = [day for day in range(8) if (day in days) != (day - 1 in days)]
    others = {key: value for key, value in time.items() if key != "weekdays"}
    others["open_times"] = [{"edges": edges, "series": []}] if days else []
    return others | {"holidays": 0, "keeps_weeks": False, "is_local": False}


def _check_schema(data: object) -> None:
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
