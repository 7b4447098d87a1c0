"""An encoding as JSON. A model file is untrusted, so restoring checks every type and size."""

import math
from collections.abc import Iterator
from typing import Any, get_args

from nnspec.encoding import decoders
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.forms import (
    PADDING,
    Affine,
    Field,
    Form,
    Gap,
    LearntLookup,
    Lookup,
    OneHot,
    ScaledPast,
    Window,
)
from nnspec.encoding.intervals import PREDICTION, Interval, Ramp
from nnspec.encoding.own_scale import Past
from nnspec.encoding.targets import Output, place_targets
from nnspec.formula import Formula
from nnspec.plan import Call, Decision
from nnspec.support.serialise import Codec
from nnspec.table.limits import LARGEST_NUMBER, MOST_UNITS
from nnspec.table.meaning import Style

_MOST_HILL_UNITS = 1000

# The tags, and so the names of the forms and decoders, are part of the model format, as are the
# names of the records' fields.
_CODEC = Codec(
    tags={
        Encoding: "encoding",
        Field: "field",
        Output: "output",
        Call: "call",
        Decision: "decision",
        Interval: "interval",
        Past: "past",
        Ramp: "ramp",
        Style: "style",
        **{record: record.__name__.lower() for record in get_args(Form | decoders.Decoder)},
    },
    opaque=(Formula,),
)
store, restore_value = _CODEC.dump, _CODEC.load


def restore_encoding(stored: Any) -> Encoding:
    """Restores an encoding. Raises ValueError for anything that `store` could not have written."""
    return check_encoding(restore_value(stored, Encoding))


def check_encoding(encoding: Encoding) -> Encoding:
    """Returns a restored encoding, or raises ValueError if its parts do not fit together."""
    if not all(_run_consistency_checks(encoding)):
        raise ValueError("the parts of the encoding do not fit together")
    return encoding


def _run_consistency_checks(encoding: Encoding) -> Iterator[bool]:
    """Yields whether each consistency check passes. After a failure, later checks may raise."""
    kinds = {field.name: field.kind for field in encoding.fields}
    categories = {field.name: field.categories for field in encoding.fields}
    yield len(kinds) == len(encoding.fields) and bool(encoding.forms and encoding.targets)
    yield sum(window.width * len(window.alphabet) for window in encoding.windows) <= MOST_UNITS
    for form in encoding.forms:
        yield _is_valid_form(form, kinds)
        yield not isinstance(form, OneHot | Lookup) or form.categories == categories[form.column]
    yield from map(_has_valid_decoder, encoding.targets)
    for target in encoding.targets:
        yield not isinstance(target.decoder, decoders.Rescaled) or _is_valid_past(
            target.decoder.past, kinds
        )
        yield target.rarer in (0, 1) and (len(target.classes) == 2 or not target.is_sought)
        yield target.decision is None or _is_valid_decision_rule(target, target.decision)
        yield target.interval is None or _is_valid_interval(target, target.interval, encoding)
    yield encoding.targets == place_targets(list(encoding.targets))


def _is_valid_form(form: Form, kinds: dict[str, Any]) -> bool:
    match form:
        case Affine(columns=(column,), centres=(_,), weights=((_,),), offsets=(_,), curve=None):
            return kinds.get(column) == "number"  # most of a wide model is these
        case Affine(columns, centres, weights, offsets, curve):
            reads_numbers = {kinds.get(name) for name in columns} == {"number"}
            is_matrix = {len(row) for row in weights} == {len(columns)} == {len(centres)}
            is_curve = curve is None or (curve.variables == {"x"} and "value" in curve.outputs)
            return reads_numbers and is_matrix and len(weights) == len(offsets) and is_curve
        case ScaledPast(past, centres, weights):
            has_units = 0 < len(centres) - len(past.summaries) <= len(past.columns)
            return _is_valid_past(past, kinds) and has_units and len(weights) == len(centres)
        case Gap(column):
            return kinds.get(column) == "number"
        case OneHot(column):
            return kinds.get(column) == "category"
        case LearntLookup(column, categories, codes, neutral, missing, labels, _, measures):
            sizes = {len(neutral), len(missing), len(labels), *map(len, codes)}
            is_table = len(codes) == len(categories) and len(sizes) == 1 and bool(neutral)
            is_read = kinds.get(column) == "category" or (column in kinds and bool(categories))
            return is_table and is_read and {len(measure) for measure in measures} <= {1, 2}
        case Lookup(column, categories, codes, neutral):
            is_table = len(codes) == len(categories) and all(len(c) == len(neutral) for c in codes)
            return kinds.get(column) == "category" and is_table and bool(neutral)
        case Window(column, width, alphabet):
            return column in kinds and width > 0 and width % 2 == 1 and PADDING in alphabet


def _is_valid_past(past: Past, kinds: dict[str, Any]) -> bool:
    reads_numbers = {kinds.get(name) for name in past.columns} == {"number"}
    count = len(past.columns)
    is_long_enough = past.season + past.forecasts <= (past.span or count) <= count
    return reads_numbers and past.season > 0 and is_long_enough


def _is_valid_decision_rule(target: Output, rule: Decision) -> bool:
    takes_rule = isinstance(target.decoder, decoders.Winner | decoders.Threshold)
    is_known = rule.positive in target.classes and takes_rule
    return is_known and min(rule.miss, rule.false_alarm) > 0 and 0 < rule.cut < 1


def _is_valid_interval(target: Output, interval: Interval, encoding: Encoding) -> bool:
    units = range(PREDICTION, encoding.input_size)
    sizes = interval.rows, interval.below, interval.above, *interval.growth
    are_sizes_valid = min(sizes) >= 0 and min(interval.level_growth, default=0) >= 0
    are_ramps_valid = all(ramp.unit in units and ramp.start < ramp.end for ramp in interval.ramps)
    return not target.classes and 0 < interval.share < 1 and are_sizes_valid and are_ramps_valid


def _has_valid_decoder(target: Output) -> bool:
    classes = len(target.classes)
    if (target.kind == "category") != (classes > 0) or len(target.columns) not in (1, classes or 1):
        return False
    match target.decoder:
        case decoders.Winner(units, off, on):
            return units == classes > 0 and off < on
        case decoders.Threshold(off, on):
            return classes == 2 and off < on
        case decoders.Floored(least=least):
            return not classes and 0 <= least <= LARGEST_NUMBER
        case decoders.Bounded(low=low, high=high):
            return not classes and low < high
        case decoders.Linear() | decoders.Rescaled() | decoders.Exponential():
            return not classes
        case decoders.Bands(levels):
            return len(levels) == classes > 0
        case decoders.Codebook(codes):
            lengths = {len(code) for code in codes}
            have_directions = all(math.hypot(*code) for code in codes)
            return len(codes) == classes and len(lengths) == 1 and have_directions
        case decoders.Hill(units, low, high, deviation):
            return not classes and 2 <= units <= _MOST_HILL_UNITS and low < high and deviation > 0
