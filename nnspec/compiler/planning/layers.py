"""The `network` block, as the plan's layers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler.common.settings import LAYER, Setting
from nnspec.compiler.common.values import repeated
from nnspec.compiler.context import Block, Context, Skip, need_value
from nnspec.compiler.planning.sources import Inputs, name_layers, read_sources
from nnspec.compiler.settings.calls import StatedCall
from nnspec.compiler.settings.layers import LayerShape
from nnspec.compiler.settings.supplied import bare_word
from nnspec.diagnostics import SpecError, error
from nnspec.formula import Formula, Untraced
from nnspec.language.tree import Statement
from nnspec.plan import Call, LayerSource, PlannedLayer
from nnspec.tracing import activation_formula, bounds, is_logistic

MAX_LAYERS = 100
_LAYER_DEFAULTS = {"dropout": 0.0, "pace": 1.0} | dict.fromkeys(
    ("l1", "biases", "init", "init biases", "weights", "mask", "pace biases")
)


@dataclass(frozen=True)
class StatedLayer:
    """A layer, with the setting and the block that a message about it can point at."""

    untuned: PlannedLayer  # without the settings that may yet turn out to have no effect
    setting: Setting
    block: Block

    @property
    def layer(self) -> PlannedLayer:
        tuning = {name: self.block[name] for name in ("dropout", "pace", "l1")}
        return replace(self.untuned, **tuning, bias_pace=self.block["pace biases"])

    @property
    def line(self) -> Statement:
        return self.setting.line


def list_layers(context: Context, single_layer: bool) -> list[Setting]:
    """Lists the layers, the output last, with those that the spec leaves to the defaults."""
    layers = context.settings.all(LAYER)
    if len(layers) > MAX_LAYERS:
        message = f"the network has more than the limit of {MAX_LAYERS} layers"
        raise error("too-large", message, layers[MAX_LAYERS].span)

    def make_default(keyword: str, *functions: str) -> Setting:
        calls = [StatedCall(context.call("activation", x), bare_word(x)) for x in functions]
        line = Statement(context.place("network"), bare_word(keyword))
        return Setting(LAYER, line, "default", LayerShape(None, calls))

    if "network" not in context.settings and not single_layer:
        layers = [context.default("network.hidden", make_default("hidden", "tanh"))]
    outputs = [layer for layer in layers if layer.line.keyword.key == "output"]
    if outputs[1:]:
        advice = "one output layer serves all the targets: `output softmax, linear`"
        raise SpecError(repeated("output", outputs[1].line, outputs[0].line, advice))
    if outputs and outputs[0] is not layers[-1]:
        raise error("misplaced", "a hidden layer follows the output", layers[-1].span, "move it up")
    return layers if outputs else [*layers, make_default("output")]


def settle_layers(context: Context, settings: list[Setting], inputs: Inputs) -> list[StatedLayer]:
    """Gives each layer its name, its sources and its settings, the network's `init` among them."""
    shared, glorot = (
        Block(context, context.settings, "network"),
        context.call("initialiser", "glorot"),
    )
    shared.take("init", glorot)
    shared.take("init biases")
    names = name_layers(context, [setting.line for setting in settings], inputs)

    def settle(index: int) -> StatedLayer:
        setting, name = settings[index], names[index]
        block, keyword = Block(context, setting.block, "layer", name), setting.line.keyword.key
        for key, default in _LAYER_DEFAULTS.items():
            block.take(key, default)
        sources = read_sources(context, setting.line, names, index, inputs)
        shape: LayerShape = need_value(setting)
        if block.wrong or shared.wrong or setting.block.errors:
            raise Skip
        layer = PlannedLayer(
            name=name,
            size=int(shape.size.value) if shape.size and keyword == "hidden" else None,
            function=shape.calls[0].call if keyword == "hidden" else None,
            plugin=shape.calls[0].call if keyword == "layer" else None,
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
        bias_init = layer.bias_init if draws_biases(layer) else None
        return StatedLayer(replace(layer, init=init, bias_init=bias_init), setting, block)

    layers = context.each(settle, range(len(settings)))
    _warn_of_idle_inits(shared, layers)
    _warn_of_unread(context, layers)
    for stated in layers:
        if stated.setting.origin == "recipe":
            context.default(f"network.{stated.line.keyword}", None)
        for key in ("init", "init biases"):
            if not (stated.block.states(key) or shared.states(key)):
                context.default(f"{stated.block.owner}.{key}", None)
    return layers


def draws_weights(layer: PlannedLayer) -> bool:
    return layer.plugin is None and layer.weights is None


def draws_biases(layer: PlannedLayer) -> bool:
    return layer.plugin is None and layer.has_biases and layer.biases is None


def uses_init(layer: PlannedLayer) -> bool:
    return draws_weights(layer) or (draws_biases(layer) and layer.bias_init is None)


def _warn_of_idle_inits(shared: Block, declared: list[StatedLayer]) -> None:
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
