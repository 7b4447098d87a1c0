"""The `network` block, as the plan's layers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler import values
from nnspec.compiler.context import Context, is_stated, need
from nnspec.compiler.settings import Settings, StatedCall, plugin_call, plugin_calls, repeated
from nnspec.diagnostics import Diagnostic, SpecError, error, nearest
from nnspec.formula import Formula, Untraced
from nnspec.language.advice import hidden_lines
from nnspec.language.tree import List, Number, Statement, String, Value, Word
from nnspec.language.vocabulary import LAYERS
from nnspec.plan import Call, LayerSource, Matrix, PlannedLayer
from nnspec.tracing import activation_formula, bounds, is_logistic
from nnspec.wording import listing

MAX_LAYERS = 100
MAX_UNITS = 1_000_000
_RESERVED = ("input", "all", "output", "numbers", "categories")


@dataclass(frozen=True)
class StatedLayer:
    """A layer, with the line and the block that a message about it can point at."""

    layer: PlannedLayer
    line: Statement
    block: Settings


@dataclass(frozen=True)
class StatedOutput:
    """The `output` line, whose gaps the targets fill."""

    size: Number | None
    functions: list[StatedCall]  # one for all the targets, or one for each


def network_lines(context: Context, single_layer: bool) -> list[Statement]:
    """The layers' lines, the output last, with those that the spec leaves to the defaults."""
    span = context.place("network")
    lines = [line for line in context.spec.block("network") if _is_layer(line)]
    if len(lines) > MAX_LAYERS:
        message = f"the network has more than the limit of {MAX_LAYERS} layers"
        raise error("too-large", message, lines[MAX_LAYERS].span)
    if not context.spec.first("network") and not single_layer:
        phrase = (Word(span, "auto"), Word(span, "tanh"))
        lines = [context.default("network.hidden", Statement(span, Word(span, "hidden"), phrase))]
    outputs = [line for line in lines if line.keyword.key == "output"]
    if outputs[1:]:
        advice = "one output layer serves all the targets: `output softmax, linear`"
        raise SpecError(repeated("output", outputs[1], outputs[0], advice))
    if outputs and outputs[0] is not lines[-1]:
        raise error("misplaced", "a hidden layer follows the output", lines[-1].span, "move it up")
    return lines if outputs else [*lines, Statement(span, Word(span, "output"))]


def read_output(context: Context, line: Statement) -> StatedOutput:
    size = line.values[0] if line.values and _is_size(line.values[0]) else None
    if isinstance(size, Number):
        context.attempt(values.whole, size, "a layer's size", most=MAX_UNITS)
    functions = plugin_calls(context, "activation", line.values[1:] if size else line.values)
    return StatedOutput(size if isinstance(size, Number) else None, functions)


def read_layers(
    context: Context, lines: list[Statement], inputs: list[str] | None
) -> list[StatedLayer]:
    others = [line for line in context.spec.block("network") if not _is_layer(line)]
    shared = Settings(context, "network", others)
    init = shared.call("init") or context.call("initialiser", "glorot")
    blank = PlannedLayer("", None, None, (), init, shared.call("init biases"))
    names = _names(context, lines, inputs or [])

    def read(index: int) -> StatedLayer:
        line, block = lines[index], Settings(context, "layer", lines[index].block, names[index])
        layer = _with_settings(replace(blank, name=names[index]), block)
        sources = context.attempt(_sources, context, line, names, index, inputs)
        _note_defaults(context, line, block, shared)
        if line.keyword.key == "hidden":
            layer = _with_shape(context, layer, line)
        return StatedLayer(replace(layer, sources=need(sources)), line, block)

    declared = context.each(read, range(len(lines)))
    _warn_of_idle_inits(shared, declared)
    _warn_of_unread(context, declared)
    return [replace(each, layer=_without_idle_inits(context, each.layer)) for each in declared]


def _note_defaults(context: Context, line: Statement, own: Settings, shared: Settings) -> None:
    if not is_stated(line):
        context.default(f"network.{line.keyword}", None)
    for name in ("init", "init biases"):
        if not (own.states(name) or shared.states(name)):
            context.default(f"{own.owner}.{name}", None)


def _is_layer(line: Statement) -> bool:
    return line.keyword.key in LAYERS


def _is_size(value: Value) -> bool:
    return isinstance(value, Number) or values.is_word(value, "auto")


def _names(context: Context, lines: list[Statement], inputs: list[str]) -> list[str]:
    names = [str(line.alias or f"hidden{number}") for number, line in enumerate(lines[:-1], 1)]
    folded = [name.lower() for name in names]
    for index, line in enumerate(lines):
        alias, others = line.alias, folded[:index] + folded[index + 1 :]
        if alias and line is lines[-1]:
            message = "the output layer cannot be renamed"
            context.error("wrong-name", message, alias.span, f"remove `as {alias}`")
        elif alias and alias.key in _RESERVED:
            message = f"`{alias}` is a keyword"
            context.error("wrong-name", message, alias.span, "choose another name")
        elif alias and alias.text in inputs and any(each.sources for each in lines):
            message = f"`{alias}` is an input column too, so `from` would be ambiguous"
            context.error("ambiguous-column", message, alias.span, "choose another name")
        elif alias and alias.key in others and not _is_renamed_later(alias, lines[index + 1 :]):
            message = f"two layers are named `{alias}`"
            context.error("repeated", message, alias.span, "choose another name")
    return [*names, "output"]


def _is_renamed_later(alias: Word, later: list[Statement]) -> bool:
    return any(line.alias and line.alias.key == alias.key for line in later)


def _with_shape(context: Context, layer: PlannedLayer, line: Statement) -> PlannedLayer:
    if len(line.values) != 2 or not _is_size(line.values[0]):
        written = " ".join(map(str, line.values))
        advice = f"write `{hidden_lines(written, context.registry.names('activation'))}`"
        raise error("wrong-value", "`hidden` takes a size and then a function", line.span, advice)
    size, function = line.values
    if isinstance(size, Number):
        units = context.attempt(values.whole, size, "a layer's size", most=MAX_UNITS)
        layer = replace(layer, size=units)
    return replace(layer, function=plugin_call(context, "activation", function))


def _with_settings(layer: PlannedLayer, block: Settings) -> PlannedLayer:
    biases = block.read("biases", _biases, None)
    return replace(
        layer,
        init=block.call("init") or layer.init,
        bias_init=block.call("init biases") or (None if "init" in block else layer.bias_init),
        weights=block.read("weights", values.matrix, None),
        biases=biases,
        has_biases=biases is not None or "biases" not in block,
        mask=block.read("mask", _mask, None),
        frozen_weights="freeze weights" in block,
        frozen_biases="freeze biases" in block,
        dropout=block.read("dropout", values.share, 0.0),
        pace=block.read("pace", _pace, None) or 1.0,
        bias_pace=block.read("pace biases", values.positive, None),
    )


def _biases(value: Value, what: str) -> tuple[float, ...] | None:
    return None if values.is_word(value, "none") else values.vector(value, what)


def _pace(value: Value, what: str) -> float | tuple[float, ...]:
    if isinstance(value, List):
        return tuple(values.positive(item, f"each item of {what}") for item in value.items)
    return values.positive(value, what)


def _mask(value: Value, what: str) -> Matrix:
    rows = values.matrix(value, what)
    if any(entry not in (0, 1) for row in rows for entry in row):
        advice = "1 keeps a connection and 0 removes it"
        raise error("wrong-value", "a mask holds only 0 and 1", value.span, advice)
    return rows


def usual_source(names: list[str], index: int) -> LayerSource:
    """What a layer reads where it has no `from`."""
    return LayerSource("layer", names[index - 1]) if index else LayerSource("input")


def _sources(
    context: Context, line: Statement, names: list[str], index: int, inputs: list[str] | None
) -> tuple[LayerSource, ...]:
    if not line.sources:
        return (usual_source(names, index),)
    found: dict[LayerSource, None] = {}
    each = context.each(lambda value: _source(context, value, names, index, inputs), line.sources)
    for value, sources in zip(line.sources, each, strict=True):
        for source in sources:
            overlaps = source.kind == "column" and LayerSource("input") in found
            overlaps |= source.kind == "input" and any(other.kind == "column" for other in found)
            if source in found or overlaps:
                message = f"this layer already reads `{source.name}`, or a part of it"
                raise error("repeated", message, value.span, "name each source once")
            found[source] = None
    return tuple(found)


def _source(
    context: Context, value: Value, names: list[str], index: int, inputs: list[str] | None
) -> list[LayerSource]:
    if values.is_word(value, "input", "all"):
        earlier = names[:index] if values.is_word(value, "all") else []
        return [LayerSource("input"), *(LayerSource("layer", name) for name in earlier)]
    named = [name for name in names if values.is_word(value, name.lower())]
    if named and named[0] in names[:index]:
        return [LayerSource("layer", named[0])]
    columns = need(context.columns)
    if isinstance(value, Word | String) and value.text not in columns.table:
        raise SpecError(_unknown_source(value, bool(named), [*names[:index], *need(inputs)]))
    chosen = columns.select(value)
    if outside := sorted(set(chosen) - set(need(inputs))):
        raise error("not-an-input", f"`{outside[0]}` is not an input", value.span)
    return [LayerSource("column", name) for name in chosen]


def _unknown_source(value: Word | String, is_later: bool, known: list[str]) -> Diagnostic:
    if is_later:
        message = f"`{value}` is not an earlier layer"
        advice = "a layer reads only those declared above it"
        return Diagnostic("cycle", message, value.span, advice)
    near = nearest(value.text, ["input", "all", *known])
    choices = listing(["input", "all", *known], "or", most=8)
    advice = f"the nearest name is `{near}`" if near else f"use {choices}"
    message = f"there is no layer or input column `{value.text}`"
    fix = near if near and near.isidentifier() else None
    return Diagnostic("unknown-source", message, value.span, advice, replacement=fix)


def draws_weights(layer: PlannedLayer) -> bool:
    return layer.weights is None


def draws_biases(layer: PlannedLayer) -> bool:
    return layer.has_biases and layer.biases is None


def uses_init(layer: PlannedLayer) -> bool:
    return draws_weights(layer) or (draws_biases(layer) and layer.bias_init is None)


def _warn_of_idle_inits(shared: Settings, declared: list[StatedLayer]) -> None:
    for each in declared:
        if not uses_init(each.layer):
            each.block.idle("init", "where the weights are set by hand")
        if not draws_biases(each.layer):
            each.block.idle("init biases", "where the biases are set by hand, or absent")
    heirs = [each for each in declared if "init" not in each.block]
    if not any(uses_init(each.layer) for each in heirs):
        shared.idle("init", "where every layer has its own weights or `init`")
    if not any(draws_biases(each.layer) and "init biases" not in each.block for each in heirs):
        shared.idle("init biases", "where every layer has its own biases or `init`")


def _without_idle_inits(context: Context, layer: PlannedLayer) -> PlannedLayer:
    init = layer.init if uses_init(layer) else context.call("initialiser", "glorot")
    return replace(layer, init=init, bias_init=layer.bias_init if draws_biases(layer) else None)


def _warn_of_unread(context: Context, declared: list[StatedLayer]) -> None:
    read = {source for each in declared for source in each.layer.sources}
    for each in declared[:-1]:
        if LayerSource("layer", each.layer.name) not in read:
            advice = "name it after a later layer's `from`, or remove it"
            context.idle(each.line, each.layer.name, "where no layer reads it", advice)


@dataclass(frozen=True)
class ActivationShape:
    """What the compiler needs to know of an activation, found by trying it."""

    formula: Formula | Untraced | None  # of one unit

    @property
    def normalises(self) -> bool:
        return self.formula is None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return bounds(self.formula)

    @property
    def gives_probabilities(self) -> bool:
        return self.normalises or is_logistic(self.formula)

    @property
    def is_like_tanh(self) -> bool:
        low, high = self.bounds
        return -np.inf < low <= -1 and 1 <= high < np.inf

    @property
    def is_flat(self) -> bool:
        return not self.normalises and not self._slopes.any()

    @property
    def is_linear(self) -> bool:
        return not self.normalises and not self.is_flat and np.ptp(self._slopes) == 0

    @cached_property
    def _slopes(self) -> Floats:
        assert self.formula is not None
        sizes = np.geomspace(1e-3, 1e3, 41)
        return np.atleast_1d(self.formula.evaluate("slope", x=np.concatenate([-sizes, sizes])))


def shape_of(context: Context, call: Call) -> ActivationShape:
    return ActivationShape(activation_formula(context.create("activation", call)))
