"""The `network` block, as the plan's layers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler.common import values
from nnspec.compiler.common.settings import LAYER, Setting, Settings
from nnspec.compiler.common.values import repeated
from nnspec.compiler.context import BlockValues, Context, SkipCheck, need, require_value
from nnspec.compiler.settings.calls import StatedCall, find_named_plugin
from nnspec.compiler.settings.layers import LayerLine
from nnspec.compiler.settings.supplied import bare_word
from nnspec.diagnostics import Diagnostic, SpecError, error, nearest
from nnspec.formula import Formula, Untraced
from nnspec.language.tree import Statement, String, Value, Word
from nnspec.language.vocabulary import numbered
from nnspec.plan import Call, Kind, LayerSource, PlannedLayer
from nnspec.protocols import LayerTraits
from nnspec.tracing.formulas import activation_formula, bounds, is_logistic
from nnspec.wording import listing

MAX_LAYERS = 100
_LAYER_DEFAULTS = {"dropout": 0.0, "pace": 1.0} | dict.fromkeys(
    ("l1", "biases", "init", "init biases", "weights", "mask", "pace biases")
)
Inputs = Mapping[str, Kind] | None  # each input column as it is encoded; None after an error
_RESERVED = ("output", *values.GROUPS)


@dataclass(frozen=True)
class StatedLayer:
    """A planned layer, with the spec's line and block that messages about it point at."""

    untuned: PlannedLayer  # without the settings that may yet turn out to have no effect
    setting: Setting
    block: BlockValues

    @property
    def layer(self) -> PlannedLayer:
        tuning = {name: self.block[name] for name in ("dropout", "pace", "l1")}
        return replace(self.untuned, **tuning, bias_pace=self.block["pace biases"])

    @property
    def line(self) -> Statement:
        return self.setting.line


def states_network(settings: Settings) -> bool:
    """Tells whether there is a `network` block that says more than the shape of the inputs."""
    return "network" in settings and settings.within("network").keys() != {"shape"}


def list_layers(context: Context, single_layer: bool) -> list[Setting]:
    """Lists the layers, the output last, with those that the spec leaves to the defaults."""
    layers = context.settings.all(LAYER)
    if len(layers) > MAX_LAYERS:
        message = f"the network has more than the limit of {MAX_LAYERS} layers"
        raise error("too-large", message, layers[MAX_LAYERS].span)

    def make_default(keyword: str, *functions: str) -> Setting:
        calls = [StatedCall(context.call("activation", x), bare_word(x)) for x in functions]
        line = Statement(context.place("network"), bare_word(keyword))
        return Setting(LAYER, line, "default", LayerLine(None, calls))

    if not states_network(context.settings) and not single_layer:
        layers = [context.default("network.hidden", make_default("hidden", "tanh"))]
    outputs = [layer for layer in layers if layer.line.keyword.key == "output"]
    if outputs[1:]:
        advice = "one output layer serves all the targets: `output softmax, linear`"
        raise SpecError(repeated("output", outputs[1].line, outputs[0].line, advice))
    if outputs and outputs[0] is not layers[-1]:
        raise error("misplaced", "a hidden layer follows the output", layers[-1].span, "move it up")
    return layers if outputs else [*layers, make_default("output")]


def plan_layers(context: Context, settings: list[Setting], inputs: Inputs) -> list[StatedLayer]:
    """Gives each layer its name, its sources and its settings, the network's `init` among them."""
    shared = BlockValues(context, context.settings, "network")
    glorot = context.call("initialiser", "glorot")
    shared.take("init", glorot)
    shared.take("init biases")
    names = _name_layers(context, [setting.line for setting in settings], inputs)

    def settle(index: int) -> StatedLayer:
        setting, name = settings[index], names[index]
        block = BlockValues(context, setting.block, "layer", name)
        for key, default in _LAYER_DEFAULTS.items():
            block.take(key, default)
        sources = _read_sources(context, setting.line, names, index, inputs)
        shape, keyword = require_value(setting), setting.line.keyword.key
        if block.wrong or shared.wrong or setting.block.errors:
            raise SkipCheck
        calls = [stated.call for stated in shape.calls]
        plugin = calls.pop(0) if keyword == "layer" else None
        layer = PlannedLayer(
            name=name,
            size=int(shape.size.value) if shape.size and keyword == "hidden" else None,
            function=calls[0] if calls and keyword != "output" else None,
            plugin=plugin,
            initialised=LayerTraits.of(plugin and context.create("layer", plugin)).initialised,
            sources=sources,
            init=glorot,
            bias_init=block["init biases"] or (None if "init" in block else shared["init biases"]),
            weights=block["weights"],
            biases=block["biases"],
            has_biases=block["biases"] is not None or "biases" not in block,
            mask=block["mask"],
            frozen_weights="freeze weights" in block,
            frozen_biases="freeze biases" in block,
        )
        init = (block["init"] or shared["init"]) if uses_init(layer) else glorot
        bias_init = layer.bias_init if has_random_biases(layer) else None
        return StatedLayer(replace(layer, init=init, bias_init=bias_init), setting, block)

    layers = context.attempt_all(settle, range(len(settings)))
    _warn_of_unused_inits(shared, layers)
    read = {source for stated in layers for source in stated.layer.sources}
    for stated in layers:
        if stated is not layers[-1] and LayerSource("layer", stated.layer.name) not in read:
            advice = "name it after a later layer's `from`, or remove it"
            context.idle(stated.line, stated.layer.name, "where no layer reads it", advice)
        if stated.setting.origin == "recipe":
            context.default(f"network.{stated.line.keyword}", None)
        for key in ("init", "init biases"):
            if not (stated.block.states(key) or shared.states(key)):
                context.default(f"{stated.block.owner}.{key}", None)
    return layers


def has_random_weights(layer: PlannedLayer) -> bool:
    return layer.has_matrix and layer.weights is None


def has_random_biases(layer: PlannedLayer) -> bool:
    return layer.has_matrix and layer.has_biases and layer.biases is None


def uses_init(layer: PlannedLayer) -> bool:
    return has_random_weights(layer) or (has_random_biases(layer) and layer.bias_init is None)


def _warn_of_unused_inits(shared: BlockValues, declared: list[StatedLayer]) -> None:
    for stated in declared:
        if not uses_init(stated.layer):
            stated.block.idle("init", "where the weights are set by hand")
        if not has_random_biases(stated.layer):
            stated.block.idle("init biases", "where the biases are set by hand, or absent")
    heirs = [stated for stated in declared if "init" not in stated.block]
    if not any(uses_init(stated.layer) for stated in heirs):
        shared.idle("init", "where every layer has its own weights or `init`")
    if not any(has_random_biases(x.layer) and "init biases" not in x.block for x in heirs):
        shared.idle("init biases", "where every layer has its own biases or `init`")


@dataclass(frozen=True)
class ProbedActivation:
    """An activation function's properties, such as its bounds and whether it is linear."""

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
    def has_zero_slope(self) -> bool:
        return not self.normalises and not self._slopes.any()

    @property
    def is_linear(self) -> bool:
        return not self.normalises and not self.has_zero_slope and np.ptp(self._slopes) == 0

    @cached_property
    def _slopes(self) -> Floats:
        assert self.formula is not None
        sizes = np.geomspace(1e-3, 1e3, 41)
        return np.atleast_1d(self.formula.evaluate("slope", x=np.concatenate([-sizes, sizes])))


def probe_activation(context: Context, call: Call) -> ProbedActivation:
    return ProbedActivation(activation_formula(context.create("activation", call)))


def _name_layers(context: Context, lines: list[Statement], inputs: Inputs) -> list[str]:
    usual = numbered([_layer_name_prefix(context, line) for line in lines[:-1]])
    names = [str(line.alias or name) for line, name in zip(lines[:-1], usual, strict=True)]
    folded = [name.lower() for name in names]
    for index, line in enumerate(lines):
        alias, others = line.alias, folded[:index] + folded[index + 1 :]
        later = [other.alias.key for other in lines[index + 1 :] if other.alias]
        if alias and line is lines[-1]:
            message = "the output layer cannot be renamed"
            context.error("wrong-name", message, alias.span, f"remove `as {alias}`")
        elif alias and alias.key in _RESERVED:
            message = f"`{alias}` is a keyword"
            context.error("wrong-name", message, alias.span, "choose another name")
        elif alias and alias.text in (inputs or ()) and any(other.sources for other in lines):
            message = f"`{alias}` is an input column too, so `from` would be ambiguous"
            context.error("ambiguous-column", message, alias.span, "choose another name")
        elif alias and alias.key in others and alias.key not in later:
            message = f"two layers are named `{alias}`"
            context.error("repeated", message, alias.span, "choose another name")
    return [*names, "output"]


def _layer_name_prefix(context: Context, line: Statement) -> str:
    """Returns an unnamed layer's name without its number: `hidden`, or its plugin's name."""
    if line.keyword.key == "hidden":
        return "hidden"
    plugins = (find_named_plugin(context, "layer", value) for value in line.values)
    return next((plugin.name for plugin in plugins if plugin), "layer")


def default_source(names: list[str], index: int) -> LayerSource:
    """Returns the source that feeds a layer that has no `from`."""
    return LayerSource("layer", names[index - 1]) if index else LayerSource("input")


def _read_sources(
    context: Context, line: Statement, names: list[str], index: int, inputs: Inputs
) -> tuple[LayerSource, ...]:
    if not line.sources:
        return (default_source(names, index),)
    chosen: dict[LayerSource, None] = {}
    select = partial(_select_sources, context, names, index, inputs)
    selections = context.attempt_all(select, line.sources)
    for value, sources in zip(line.sources, selections, strict=True):
        for source in sources:
            overlaps = source.kind == "column" and LayerSource("input") in chosen
            overlaps |= source.kind == "input" and any(other.kind == "column" for other in chosen)
            if source in chosen or overlaps:
                message = f"this layer already reads `{source.name}`, or a part of it"
                raise error("repeated", message, value.span, "name each source once")
            chosen[source] = None
    if not chosen:
        message = f"no input holds {line.sources[0]}, so this layer would read nothing"
        raise error("no-inputs", message, line.sources[0].span, "remove the layer, or its `from`")
    return tuple(chosen)


def _select_sources(
    context: Context, names: list[str], index: int, inputs: Inputs, value: Value
) -> list[LayerSource]:
    if values.is_word(value, "input", "all"):
        earlier = names[:index] if values.is_word(value, "all") else []
        return [LayerSource("input"), *(LayerSource("layer", name) for name in earlier)]
    if kinds := values.group_of(value):
        alike = [name for name, kind in need(inputs).items() if kind in kinds]
        if not alike:
            context.idle(value, str(value), "where there are no such inputs")
        return [LayerSource("column", name) for name in alike]
    named = [name for name in names if values.is_word(value, name.lower())]
    if named and named[0] in names[:index]:
        return [LayerSource("layer", named[0])]
    columns = need(context.columns)
    if isinstance(value, Word | String) and columns.find(value.text) is None:
        raise SpecError(_unknown_source_error(value, bool(named), [*names[:index], *need(inputs)]))
    chosen = columns.select(value)
    if outside := sorted(set(chosen) - set(need(inputs))):
        raise error("not-an-input", f"`{outside[0]}` is not an input", value.span)
    return [LayerSource("column", name) for name in chosen]


def _unknown_source_error(value: Word | String, is_later: bool, known: list[str]) -> Diagnostic:
    if is_later:
        message = f"`{value}` is not an earlier layer"
        advice = "a layer reads only those declared above it"
        return Diagnostic("cycle", message, value.span, advice)
    near = nearest(value.text, [*values.GROUPS, *known])
    choices = listing(["input", "all", *known], "or", most=8)
    advice = f"the nearest name is `{near}`" if near else f"use {choices}"
    message = f"there is no layer or input column `{value.text}`"
    fix = near if near and near.isidentifier() else None
    return Diagnostic("unknown-source", message, value.span, advice, replacement=fix)
