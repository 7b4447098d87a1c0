"""Which of a starting model's weights a spec's network keeps, and which start afresh."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler.common.settings import LAYER
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.continuing import MISMATCH
from nnspec.compiler.planning.layers import StatedLayer, has_random_weights
from nnspec.compiler.planning.wiring import wire
from nnspec.dataset import Dataset
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding, Output, Winner
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.lowering import EarlierModel, InheritedNetwork, wire_layers
from nnspec.network.layers import Head, Layer, Network
from nnspec.plan import LayerSource, Plan
from nnspec.wording import counted, describe_shape, joined, listed, listing

_PROBES = np.sinh(np.linspace(-3, 3, 25))[None]  # at which two activations are compared
_STATE_NONE = "state the layers that it was trained with, or state none and they are taken from it"


def inherit_network(
    context: Context, plan: Plan, dataset: Dataset, encoding: Encoding, stated: list[StatedLayer]
) -> tuple[Network, InheritedNetwork]:
    """Returns the network to train, and what it takes from the starting model."""
    model = need(context.earlier)
    if is_stated := context.settings.states(LAYER):
        network = wire(context, plan, dataset, encoding, stated)
    else:
        network = _add_activation_derivatives(_replace_heads(context, plan, encoding, model))
    members = model.committee.members
    if not _is_same_model(network, encoding, model):
        members = _Transfer(context, network, encoding, model).copy_weights(stated)
    return network, InheritedNetwork(members, None if is_stated else network)


def _replace_heads(
    context: Context, plan: Plan, encoding: Encoding, model: EarlierModel
) -> Network:
    """Returns the model's network, with a new head for each target that it does not answer."""
    *hidden, output = model.network.layers
    alone = replace(plan.layers[-1], sources=(LayerSource("input"),))
    (fresh,) = wire_layers(replace(plan, layers=(alone,)), encoding, context.registry)
    heads = (
        output.heads[model.encoding.targets.index(known)] if known else head
        for known, head in zip(map(model.find_output, plan.targets), fresh.heads, strict=True)
    )
    return replace(model.network, layers=(*hidden, replace(output, heads=tuple(heads))))


def _add_activation_derivatives(network: Network) -> Network:
    """Gives each saved activation its derivative, which only training needs."""

    def head(saved: Head) -> Head:
        if not isinstance(saved.function, Formula) or "slope" in saved.function.outputs:
            return saved
        value = saved.function.outputs["value"]
        outputs = {"value": value, "slope": derivative(Tracer(value), symbol("x")).node}
        return replace(saved, function=Formula(outputs, saved.function.settings))

    layers = (replace(layer, heads=tuple(map(head, layer.heads))) for layer in network.layers)
    return replace(network, layers=tuple(layers))


def _is_same_model(network: Network, encoding: Encoding, model: EarlierModel) -> bool:
    """Tells whether the targets and the layers are the model's, whatever the layers are called."""
    saved = model.network
    if not model.has_outputs_for(encoding.targets) or len(network.layers) != len(saved.layers):
        return False
    return all(
        (layer.plugin, layer.shape) == (other.plugin, other.shape)
        and _list_parameter_shapes(network, layer) == _list_parameter_shapes(saved, other)
        and _index_sources(network, layer) == _index_sources(saved, other)
        and _have_same_functions(layer.heads, other.heads)
        for layer, other in zip(network.layers, saved.layers, strict=True)
    )


class _Transfer:
    """Copies a model's weights to the layers of the same name and shape, and reports the rest."""

    def __init__(
        self, context: Context, network: Network, encoding: Encoding, model: EarlierModel
    ) -> None:
        self.context, self.network, self.encoding, self.model = context, network, encoding, model
        self.saved_layers = {layer.name: layer for layer in model.network.layers}
        members = model.committee.members
        self.members = np.full((len(members), network.weight_count), np.nan, members.dtype)
        self.weights, self.saved = network.unpack(self.members), model.network.unpack(members)
        self.fresh: dict[str, str] = {}  # why each layer starts afresh, wholly or in part
        self.changes: list[str] = []  # to layers that go on all the same

    def copy_weights(self, stated: Sequence[StatedLayer]) -> Floats:
        """Returns each member's flat weights, with NaN for those that start afresh."""
        for declared, layer in zip(stated[:-1], self.network.layers[:-1], strict=True):
            self._copy_layer(declared, layer)
        self._copy_output(stated[-1])
        learning = [x.name for x in self.model.network.layers if self.model.network.count(x)]
        # An output's weights are of no use without the layers that they were learnt on.
        if not any(map(self._keeps_any_weights, learning[:-1] or learning)):
            reasons = "; ".join(list(self.fresh.values())[:3]) or "none has one of its names"
            message = f"no layer can keep the weights of {self.model.name}: {reasons}"
            advice = f"{_STATE_NONE}; its layers are {listing(list(self.saved_layers), most=12)}"
            advice = advice if learning[1:] else "only its output has weights, so train afresh"
            raise error(MISMATCH, message, stated[0].line.span, advice)
        self._report(stated)
        return self.members

    def _keeps_any_weights(self, name: str) -> bool:
        return any(not np.isnan(x).all() for x in self.weights.get(name, {}).values())

    def _copy_layer(self, declared: StatedLayer, layer: Layer) -> None:
        name, saved = layer.name, self.saved_layers.get(layer.name)
        shapes = _list_parameter_shapes(self.network, layer)
        if saved is None:
            self.fresh[name] = f"`{name}` is new"
            return
        ours, theirs = _describe_layer(layer), _describe_layer(saved)
        if shapes != _list_parameter_shapes(self.model.network, saved):
            why = "has sources of another size" if ours == theirs else f"is {ours}, not {theirs}"
            self.fresh[name] = f"`{name}` {why}"
            return
        cause = None
        if layer.plugin != saved.plugin or not _have_same_functions(layer.heads, saved.heads):
            cause = _contrast(ours, theirs)
        elif not self._reads_same_or_new_layers(layer, saved):
            cause = "reads other sources than"
        if cause and shapes:
            raise self._mismatch_error(declared, cause)
        if cause or layer.sources != saved.sources or self._has_other_arguments(declared):
            self._note_change(layer, saved)
        for parameter, values in self.weights[name].items():
            values[:] = self.saved[name][parameter]

    def _copy_output(self, declared: StatedLayer) -> None:
        """Copies the output units of each target, or class, that the model has too."""
        layer, saved = self.network.output, self.model.network.output
        is_as_wide = self.network.fan_in(layer) == self.model.network.fan_in(saved)
        if not (is_as_wide and self._reads_same_or_new_layers(layer, saved)):
            self.fresh[layer.name] = f"`{layer.name}` reads other units"
            return
        heads = enumerate(self.encoding.targets)
        if news := [new for head, x in heads if (new := self._copy_head(declared, head, x))]:
            self.fresh[layer.name] = f"`{layer.name}` has new units for {'; and for '.join(news)}"
        if layer.sources != saved.sources and self._keeps_any_weights(layer.name):
            self._note_change(layer, saved)

    def _copy_head(self, declared: StatedLayer, number: int, target: Output) -> str | None:
        """Copies the units of one target that the model has. Returns what the others stand for."""
        layer, saved, model = self.network.output, self.model.network.output, self.model
        if (known := model.find_namesake(target)) is None:
            return f"the target `{target.name}`"
        saved_number = model.encoding.targets.index(known)
        head, saved_head = layer.heads[number], saved.heads[saved_number]
        is_alike = _is_same_function(head, saved_head)
        new = [label for label in target.classes if label not in known.classes]
        if not (new or is_alike):
            cause = _contrast(_describe_head(head), _describe_head(saved_head))
            raise self._mismatch_error(declared, cause)
        units = saved_units = np.arange(head.size)
        if new:
            if not (is_alike and all(isinstance(x.decoder, Winner) for x in (target, known))):
                return listed(target.classes, 5)
            _, units, saved_units = np.intersect1d(target.classes, known.classes, True, True)
        ours, theirs = self.weights[layer.name], self.saved[saved.name]
        for name in ("weights", "biases"):
            ours[name][:, target.start + units] = theirs[name][:, known.start + saved_units]
        learned = zip(layer.learned(number), saved.learned(saved_number), strict=True)
        for name, saved_name in learned:
            ours[name][:, units] = theirs[saved_name][:, saved_units]
        others = ", and keeps those of the other classes" if len(units) else ""
        return f"{listed(new, 5)}{others}" if new else None

    def _reads_same_or_new_layers(self, layer: Layer, saved: Layer) -> bool:
        """Tells whether each source is the saved layer's, or a layer that has been put between."""
        return len(layer.sources) == len(saved.sources) and all(
            source == other or (isinstance(source, str) and source not in self.saved_layers)
            for source, other in zip(layer.sources, saved.sources, strict=True)
        )

    def _has_other_arguments(self, declared: StatedLayer) -> bool:
        recorded = self.model.recorded_layers.get(declared.layer.name)
        return recorded is not None and recorded.plugin != declared.layer.plugin

    def _note_change(self, layer: Layer, saved: Layer) -> None:
        change = "has other settings" if layer.sources == saved.sources else "reads other sources"
        kept = ", and keeps its weights" if self.network.count(layer) else ""
        self.changes.append(f"`{layer.name}` {change}{kept}")

    def _mismatch_error(self, declared: StatedLayer, cause: str) -> SpecError:
        name, advice = declared.layer.name, _STATE_NONE
        if name != self.network.output.name:
            advice += "; to start it afresh, give it another name with `as`"
        return error(MISMATCH, f"`{name}` {cause} in {self.model.name}", declared.line.span, advice)

    def _report(self, stated: Sequence[StatedLayer]) -> None:
        context, span = self.context, self.context.place("network", "predict")
        if self.fresh:
            verb = "starts" if len(self.fresh) == 1 else "start"
            message = f"{listing(list(self.fresh), most=20)} {verb} afresh"
            context.note("fresh-layers", message, span, "; ".join(self.fresh.values()))
        if dropped := [name for name in self.saved_layers if name not in self.weights]:
            self.changes.append(f"it has no {listing(dropped, 'or', most=20)}")
        if self.changes:
            message = f"the network is not that of {self.model.name}: {'; '.join(self.changes)}"
            context.note("changed-layers", message, span)
        for declared in stated:
            layer = declared.layer
            if layer.name in self.fresh and layer.frozen_weights and has_random_weights(layer):
                message = f"`{layer.name}` starts afresh but is frozen, so it will learn nothing"
                advice = f"remove `freeze weights`, or state it as it is in {self.model.name}"
                context.warn("frozen-afresh", message, declared.line.span, advice)


def _contrast(ours: str, theirs: str) -> str:
    return "has other settings than" if ours == theirs else f"is {ours}, but {theirs}"


def _describe_head(head: Head) -> str:
    return counted(head.size, f"`{head.name}` unit")


def _describe_layer(layer: Layer) -> str:
    if not layer.plugin:
        return joined(list(map(_describe_head, layer.heads)), "and")
    function = "".join(f" with `{head.name}`" for head in layer.heads)
    return f"a `{layer.plugin}`{function} that gives {describe_shape(layer.shape)}"


def _index_sources(network: Network, layer: Layer) -> list[int | range]:
    names = list(network.sizes)
    return [names.index(source) if isinstance(source, str) else source for source in layer.sources]


def _list_parameter_shapes(network: Network, layer: Layer) -> list[tuple[str, tuple[int, ...]]]:
    return list(layer.parameter_shapes(network.fan_in(layer)).items())


def _have_same_functions(heads: Sequence[Head], others: Sequence[Head]) -> bool:
    return len(heads) == len(others) and all(map(_is_same_function, heads, others))


def _is_same_function(head: Head, other: Head) -> bool:
    if (head.name, head.learned) != (other.name, other.learned):
        return False
    if head.function is None or other.function is None or head.learned:
        return True
    with np.errstate(all="ignore"):
        ours, theirs = (f.evaluate("value", x=_PROBES) for f in (head.function, other.function))
    return bool(np.allclose(ours, theirs, equal_nan=True))
