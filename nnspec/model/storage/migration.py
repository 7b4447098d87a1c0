"""Bringing the record of an earlier format up to today's, one version at a time."""

from collections.abc import Mapping
from typing import Any

from nnspec.arrays import Array
from nnspec.encoding.targets import RARE_SHARE, rarer_class
from nnspec.plan.plan_json import with_open_times

Tensors = Mapping[str, Array]


def migrate(version: int, record: Any, tensors: Tensors) -> Any:
    """Returns the record in today's format, or raises ValueError if it fits no version."""
    try:
        for step in _STEPS[int(version) - 1 :]:
            record = step(record, tensors)
    except (KeyError, TypeError, IndexError, AttributeError):
        raise ValueError("its encoding is malformed") from None
    return record


def _from_version_1(record: Any, _: Tensors) -> Any:
    """Upgrades a record to version 2, inferring what it can of the styles and the gaps."""
    unknown, encoding = {"is_time": False, "sign": None, "whole": False}, record["encoding"]
    forms, gap_types = encoding["forms"], ("gap", "lookup")
    with_gaps = {x["column"] for x in forms if x["type"] in gap_types or x.get("missing_unit")}
    for column in encoding["fields"]:
        column |= {"style": column["style"] | unknown, "has_gaps": column["name"] in with_gaps}
    for column in encoding["targets"]:
        column |= {"style": column["style"] | unknown, "string_labels": False}
    return record | {"styles": {}, "subheaders": [], "weight_column": None}


def _from_version_2(record: Any, tensors: Tensors) -> Any:
    """Upgrades a record to version 3, taking the rarer class from the trivial baseline."""
    for column in record["encoding"]["fields"]:
        column |= {"commonest": None, "floor": None}
    if record["baselines"]:
        del record["baselines"]["in_time_order"]  # the made columns show it
    trivial, start = tensors.get("baselines.trivial"), 0
    for column in record["encoding"]["targets"]:
        column |= {"rarer": 1, "is_lopsided": False, "decision": None, "interval": None}
        if len(column["classes"]) == 2 and trivial is not None:
            shares = [float(trivial[start]), float(trivial[start + 1])]
            column |= {"rarer": rarer_class(shares), "is_lopsided": min(shares) < RARE_SHARE}
        start += len(column["classes"]) or 1
    return record | dict.fromkeys(("where", "time", "dated_by", "forecast"))


def _from_version_3(record: Any, _: Tensors) -> Any:
    """Upgrades a record to version 4, with defaults that keep the model's answers the same."""
    encoding, record["labels"] = record["encoding"], {}
    columns = (*encoding["fields"], *encoding["targets"])
    for style in (*(column["style"] for column in columns), *record["styles"].values()):
        style |= {"zone": None, "first_year": None, "short_periods": False, "exact_case": True}
        style["binary_singles"] = True
        if style["is_date"]:
            style |= {"zone": "utc", "first_year": 1969}
    for field in encoding["fields"]:
        field["gap_share"] = float(field.pop("has_gaps") is True)
    for target in encoding["targets"]:
        target["interval"] = target["interval"] and target["interval"] | {"level_growth": []}
    for made in (made for made in record["derived"] if "operation" in made):
        made |= {"fill": "none", "absent": None}
    record["time"] = record["time"] and with_open_times(record["time"])
    record["seen"] = {"is_complete": False, "spared": 0, "sets": []}
    return record | {"headings": {}, "typical": {}, "dummies": [], "absent_weights": 0}


_STEPS = (_from_version_1, _from_version_2, _from_version_3)
