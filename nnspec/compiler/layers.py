"""The `network` block, as the plan's layers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler import values
from nnspec.compiler.context import Context, is_stated, need
from nnspec.compiler.settings import (
    Settings,
    StatedCall,
    plugin_call,
    plugin_calls,
    plugin_named,
    repeated,
    setting_name,
)
from nnspec.compiler.sources import Inputs, name_layers, read_sources
from nnspec.diagnostics import SpecError, error
from nnspec.formula import Formula, Untraced
from nnspec.language.advice import hidden_lines, means_hidden
from nnspec.language.tree import Invocation, List, Number, Statement, Value, Word
from nnspec.language.vocabulary import LAYERS, PLUGIN_LAYER_SETTINGS, SETTINGS, example
from nnspec.plan import Call, LayerSource, Matrix, PlannedLayer
from nnspec.registry import Plugin
from nnspec.tracing import activation_formula, bounds, is_logistic
from nnspec.wording import brief

MAX_LAYERS = 100
MAX_UNITS = 1_000_000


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
    _refuse_layer_plugins(context, line)
    size = line.values[0] if line.values and _is_size(line.values[0]) else None
    if isinstance(size, Number):
        context.attempt(values.whole, size, "a layer's size", most=MAX_UNITS)
    functions = plugin_calls(context, "activation", line.values[1:] if size else line.values)
    return StatedOutput(size if isinstance(size, Number) else None, functions)


def read_layers(context: Context, lines: list[Statement], inputs: Inputs) -> list[StatedLayer]:
    others = [line for line in context.spec.block("network") if not _is_layer(line)]
    shared = Settings(context, "network", _without_bare_plugins(context, others))
    init = shared.call("init") or context.call("initialiser", "glorot")
    blank = PlannedLayer("", None, None, (), init, shared.call("init biases"))
    names = name_layers(context, lines, inputs)

    def read(index: int) -> StatedLayer:
        line = lines[index]
        is_plugged = line.keyword.key == "layer"
        settings = _plugin_settings(context, line) if is_plugged else line.block
        block = Settings(context, "layer", settings, names[index])
        layer = _with_training(replace(blank, name=names[index]), block)
        sources = context.attempt(read_sources, context, line, names, index, inputs)
        _note_defaults(context, line, block, shared)
        if is_plugged:
            layer = replace(layer, plugin=_layer_plugin(context, line))
        else:
            layer = _with_weights(layer, block)
        if line.keyword.key == "hidden":
            layer = _with_shape(context, layer, line)
        return StatedLayer(replace(layer, sources=need(sources)), line, block)

    declared = context.each(read, range(len(lines)))
    _warn_of_idle_inits(shared, declared)
    _warn_of_unread(context, declared)
    return [replace(each, layer=_without_idle_inits(context, each.layer)) for each in declared]


def _without_bare_plugins(context: Context, lines: list[Statement]) -> list[Statement]:
    """Refuses a layer plugin's name that lacks its `layer`."""
    bare = [line for line in lines if plugin_named(context, "layer", line.keyword)]
    for line in bare:
        message, advice = f"unknown setting `{line.keyword}`", f"write `layer {line.keyword}`"
        context.error("unknown-setting", message, line.keyword.span, advice)
    return [line for line in lines if line not in bare]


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


def _with_shape(context: Context, layer: PlannedLayer, line: Statement) -> PlannedLayer:
    _refuse_layer_plugins(context, line)
    if len(line.values) != 2 or not _is_size(line.values[0]):
        written = " ".join(map(str, line.values))
        advice = f"write `{hidden_lines(written, context.registry.names('activation'))}`"
        raise error("wrong-value", "`hidden` takes a size and then a function", line.span, advice)
    size, function = line.values
    if isinstance(size, Number):
        units = context.attempt(values.whole, size, "a layer's size", most=MAX_UNITS)
        layer = replace(layer, size=units)
    return replace(layer, function=plugin_call(context, "activation", function))


def _refuse_layer_plugins(context: Context, line: Statement) -> None:
    """Refuses a layer plugin where an activation belongs: `hidden 8 maxout`."""
    for value in line.values:
        plugin = plugin_named(context, "layer", value)
        if plugin and not plugin_named(context, "activation", value):
            message = f"`{plugin.name}` is a layer, not an activation"
            place = "before `output`" if line.keyword.key == "output" else "of its own"
            advice = f"give it a line {place}: `{_layer_line(plugin, value, line)}`"
            raise error("wrong-kind", message, value.span, advice)


def _layer_line(plugin: Plugin, value: Value, line: Statement) -> str:
    """The line for this plugin, with any size that stands loose in the user's line."""
    sizes = [each for each in line.values if isinstance(each, Number)]
    if sizes and "units" in plugin.schema["properties"] and isinstance(value, Word):
        return f"layer {plugin.name}(units = {brief(sizes[0])})"
    return f"layer {brief(value, 60)}"


def _layer_plugin(context: Context, line: Statement) -> Call:
    if not line.values:
        advice = f"for example, `{example('layer', 'network')}`"
        raise error("missing-value", "`layer` needs a plugin's name", line.span, advice)
    for value in line.values:
        if plugin := plugin_named(context, "layer", value):
            _check_alone(context, plugin, value, line)
            return plugin_call(context, "layer", value)
    first, written = line.values[0], " ".join(map(str, line.values))
    advice = f"write `{hidden_lines(written, context.registry.names('activation'))}`"
    if function := plugin_named(context, "activation", first):
        message = f"`{function.name}` is an activation, not a layer"
        if function.parameters and isinstance(first, Invocation):  # its numbers are no sizes
            advice = f"write `hidden 4 {brief(first)}`"
        raise error("wrong-kind", message, first.span, advice)
    name = first.name if isinstance(first, Invocation) else first
    if values.is_word(name, *SETTINGS["layer"]):
        advice = f"write `hidden 4 tanh {{ {example(str(name).lower(), 'layer')} }}`"
        raise error("wrong-kind", f"`{name}` is a setting, not a layer", first.span, advice)
    if means_hidden(written):
        message = "`layer` names a plugin, and a plain layer is `hidden`"
        raise error("wrong-value", message, line.span, advice)
    return plugin_call(context, "layer", first)  # which says what is wrong with the name


def _check_alone(context: Context, plugin: Plugin, value: Value, line: Statement) -> None:
    for extra in (each for each in line.values if each is not value):
        message = f"`layer` takes one plugin, but `{brief(extra)}` stands beside it"
        advice = f"its arguments stand in brackets: `{plugin.signature}`"
        if plugin_named(context, "layer", extra):
            advice = f"give each a line of its own: `layer {brief(value)}; layer {brief(extra)}`"
        elif plugin_named(context, "activation", extra):
            advice = f"a function belongs to a `hidden` line: `hidden 4 {brief(extra)}`"
        elif isinstance(extra, Number) or not plugin.parameters:
            advice = f"write `{_layer_line(plugin, value, line)}`"
        raise error("extra-value", message, extra.span, advice)


def _plugin_settings(context: Context, line: Statement) -> list[Statement]:
    """The settings that a plugin's layer takes. Each of the others is an error."""
    kept = []
    for setting in line.block:
        name = setting_name(setting)
        if name == "freeze" and any(values.is_word(each, "biases") for each in setting.values):
            name = "freeze biases"
        elif name == "pace" and any(isinstance(each, List) for each in setting.values):
            name = "pace [...]"
        if name in PLUGIN_LAYER_SETTINGS:
            kept.append(setting)
            continue
        advice = "it takes `dropout`, one `pace`, `freeze weights` and `l1`"
        plugin = plugin_named(context, "layer", line.values[0]) if line.values else None
        if plugin and name in plugin.schema["properties"]:
            advice = f"its arguments stand in brackets: `{plugin.signature}`"
        message = f"a plugin's layer takes no `{name if ' ' in name else setting.keyword}`"
        context.error("misplaced", message, setting.span, advice)
    return kept


def _with_training(layer: PlannedLayer, block: Settings) -> PlannedLayer:
    """The layer with the settings that every kind of layer takes."""
    return replace(
        layer,
        frozen_weights="freeze weights" in block,
        dropout=block.read("dropout", values.share, 0.0),
        pace=block.read("pace", _pace, None) or 1.0,
        l1=block.read("l1", values.not_negative, None),
    )


def _with_weights(layer: PlannedLayer, block: Settings) -> PlannedLayer:
    """The layer with the settings of its weights and biases."""
    biases = block.read("biases", _biases, None)
    return replace(
        layer,
        init=block.call("init") or layer.init,
        bias_init=block.call("init biases") or (None if "init" in block else layer.bias_init),
        weights=block.read("weights", values.matrix, None),
        biases=biases,
        has_biases=biases is not None or "biases" not in block,
        mask=block.read("mask", _mask, None),
        frozen_biases="freeze biases" in block,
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


def draws_weights(layer: PlannedLayer) -> bool:
    return layer.plugin is None and layer.weights is None


def draws_biases(layer: PlannedLayer) -> bool:
    return layer.plugin is None and layer.has_biases and layer.biases is None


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
