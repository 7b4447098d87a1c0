"""A network's weights in the data's own units, with the encoders' scaling multiplied into them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Affine, Encoding, Form, Linear, Lookup, OneHot, Output
from nnspec.encoding.forms import columns_of
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.network.layers import Layer, Network


@dataclass(frozen=True, eq=False)
class RawLayer:
    """A dense layer's weights and biases, with the inputs' and targets' scaling folded in."""

    sources: list[str]
    weights: Floats  # units × sources
    biases: Floats
    targets: dict[int, str]  # by unit: those whose net input is now the target, in its own units


def is_unscaled(form: Form) -> bool:
    """Tells whether the form passes its column's number to the network unscaled."""
    return form == Affine.scaling(columns_of(form)[0], 0, 1)


def is_raw_target(target: Output) -> bool:
    return target.decoder == Linear()


def encoded_inputs(encoding: Encoding) -> list[str]:
    """Lists the input columns that are scaled or otherwise encoded before the network."""
    forms = (form for form in encoding.forms if not is_unscaled(form))
    return list(dict.fromkeys(name for form in forms for name in columns_of(form)))


def encoded_targets(encoding: Encoding) -> list[str]:
    """Lists the number targets that are scaled or otherwise decoded from the output units."""
    return [x.name for x in encoding.targets if x.kind == "number" and not is_raw_target(x)]


def unscaled_layers(encoding: Encoding, network: Network, flat: Floats) -> dict[str, RawLayer]:
    """Returns, by name, each dense layer that reads scaled inputs or gives scaled targets."""
    layers, values = {}, network.unpack(flat.astype(np.float64))
    for layer in network.dense:
        arrays, targets = (
            values[layer.name],
            _find_linearly_scaled_targets(encoding, network, layer),
        )
        parts = list(_unscale_weights_by_source(encoding, network, layer, arrays["weights"]))
        if not targets and not any(part.is_changed for part in parts):
            continue
        weights = np.hstack([part.weights for part in parts])
        biases = arrays["biases"] + sum(part.shift for part in parts)
        for unit, (_, decoder) in targets.items():
            weights[unit] *= decoder.scale
            biases[unit] = biases[unit] * decoder.scale + decoder.offset
        sources = [name for part in parts for name in part.names]
        names = {unit: name for unit, (name, _) in targets.items()}
        layers[layer.name] = RawLayer(sources, weights, biases, names)
    return layers


def convert_weights_to_json(
    encoding: Encoding, network: Network, members: Sequence[Floats]
) -> dict[str, Any]:
    """Returns weights as JSON: `layers` of the first member, and `members` if there are several."""
    layers = [list(_convert_layers_to_json(encoding, network, flat)) for flat in members]
    encoded = {"inputs": encoded_inputs(encoding), "targets": encoded_targets(encoding)}
    first = {"encoded": encoded, "layers": layers[0] if layers else []}
    return first | {"members": layers} if len(layers) > 1 else first


def _convert_layers_to_json(
    encoding: Encoding, network: Network, flat: Floats
) -> Iterator[dict[str, Any]]:
    """Yields each layer's JSON. A plugin's arrays go under `parameters`, so no key can clash."""
    dense, raw = {layer.name for layer in network.dense}, unscaled_layers(encoding, network, flat)
    for name, arrays in network.unpack(flat).items():
        lists = {key: array.tolist() for key, array in arrays.items()}
        usual = {key: lists.pop(key) for key in ("weights", "biases") if name in dense}
        rest = {"parameters": lists} if lists or not usual else {}
        yield {"name": name, **usual, **unscaled_json(raw.get(name)), **rest}


def unscaled_json(layer: RawLayer | None) -> dict[str, Any]:
    """Returns `{"raw": ...}` with a layer's unscaled weights, or `{}` for None."""
    if layer is None:
        return {}
    arrays = {"weights": layer.weights.tolist(), "biases": layer.biases.tolist()}
    return {"raw": {"sources": layer.sources, **arrays, "targets": list(layer.targets.values())}}


@dataclass(frozen=True, eq=False)
class _UnscaledSourceWeights:
    """The weights from some of a layer's sources, and what unscaling them adds to its biases."""

    names: list[str]
    weights: Floats
    shift: Floats | float = 0.0
    is_changed: bool = False


def _unscale_weights_by_source(
    encoding: Encoding, network: Network, layer: Layer, weights: Floats
) -> Iterator[_UnscaledSourceWeights]:
    starts = np.array([units.start for units in encoding.form_units])
    for source, span in network.source_spans(layer):
        block = weights[:, span]
        if isinstance(source, str):
            yield _UnscaledSourceWeights(
                [f"{source}[{unit + 1}]" for unit in range(block.shape[1])], block
            )
            continue
        first, last = np.searchsorted(starts, [source.start, source.stop - 1], side="right") - 1
        for number in range(first, last + 1):
            form, units = encoding.forms[number], encoding.form_units[number]
            shared = np.arange(max(units.start, source.start), min(units.stop, source.stop))
            yield _unscale_weights(form, shared - units.start, block[:, shared - source.start])


def _unscale_weights(form: Form, units: Indexes, weights: Floats) -> _UnscaledSourceWeights:
    """Converts the weights from these encoded units into weights from the raw columns."""
    if isinstance(form, Affine) and not form.curve:
        raw = weights @ np.array(form.weights)[units]
        shift = weights @ np.array(form.offsets)[units] - raw @ np.array(form.centres)
        return _UnscaledSourceWeights(list(form.columns), raw, shift, not is_unscaled(form))
    names: list[str] = np.array(form.names, object)[units].tolist()
    if isinstance(form, OneHot) and (form.off, form.on) != (0, 1):
        return _UnscaledSourceWeights(
            names, weights * (form.on - form.off), form.off * weights.sum(axis=1), True
        )
    if isinstance(form, Affine | Lookup):  # no weight can stand for a curve or a code
        names = [f"{name} (encoded)" for name in names]
    return _UnscaledSourceWeights(names, weights)


def _find_linearly_scaled_targets(
    encoding: Encoding, network: Network, layer: Layer
) -> dict[int, tuple[str, Linear]]:
    """Returns, by output unit, each target that is a linear rescaling of that unit's net input."""
    if layer is not network.output:
        return {}
    return {
        target.start: (target.name, target.decoder)
        for target, head in zip(encoding.targets, layer.heads, strict=True)
        if type(target.decoder) is Linear and not is_raw_target(target)
        if isinstance(head.function, Formula) and head.function.outputs["value"] is variable("x")
    }
