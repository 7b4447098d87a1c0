"""A network's weights in the data's own units, with the encoders' scaling multiplied into them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Affine, Encoding, Form, Linear, Lookup, OneHot, Output
from nnspec.encoding.forms import columns_of
from nnspec.formula import Formula
from nnspec.formula.node import variable
from nnspec.network import Layer, Network


@dataclass(frozen=True, eq=False)
class RawLayer:
    """A dense layer that gives the same net inputs from raw numbers, or the targets themselves."""

    sources: list[str]
    weights: Floats  # units × sources
    biases: Floats
    targets: dict[int, str]  # by unit: those whose net input is now the target, in its own units


def is_raw(form: Form) -> bool:
    """Whether its one unit is the column's number as it is."""
    return form == Affine.scaling(columns_of(form)[0], 0, 1)


def is_raw_target(target: Output) -> bool:
    return target.decoder == Linear()


def encoded_inputs(encoding: Encoding) -> list[str]:
    """The input columns whose units are not just their numbers."""
    forms = (form for form in encoding.forms if not is_raw(form))
    return list(dict.fromkeys(name for form in forms for name in columns_of(form)))


def encoded_targets(encoding: Encoding) -> list[str]:
    """The numbers among the targets that the output units do not give as they are."""
    return [x.name for x in encoding.targets if x.kind == "number" and not is_raw_target(x)]


def raw_layers(encoding: Encoding, network: Network, flat: Floats) -> dict[str, RawLayer]:
    """By name, each dense layer that reads scaled inputs or gives scaled targets."""
    found, values = {}, network.unpack(flat.astype(np.float64))
    for layer in network.dense:
        own, targets = values[layer.name], _scaled_targets(encoding, network, layer)
        parts = list(_parts(encoding, network, layer, own["weights"]))
        if not targets and not any(part.is_changed for part in parts):
            continue
        weights = np.hstack([part.weights for part in parts])
        biases = own["biases"] + sum(part.shift for part in parts)
        for unit, (_, decoder) in targets.items():
            weights[unit] *= decoder.scale
            biases[unit] = biases[unit] * decoder.scale + decoder.offset
        sources = [name for part in parts for name in part.names]
        names = {unit: name for unit, (name, _) in targets.items()}
        found[layer.name] = RawLayer(sources, weights, biases, names)
    return found


def raw_json(layer: RawLayer | None) -> dict[str, Any]:
    """What a layer's JSON gains, which is nothing where no scaling touches it."""
    if layer is None:
        return {}
    arrays = {"weights": layer.weights.tolist(), "biases": layer.biases.tolist()}
    return {"raw": {"sources": layer.sources, **arrays, "targets": list(layer.targets.values())}}


@dataclass(frozen=True, eq=False)
class _Part:
    """The weights from some of a layer's sources, and what unscaling them adds to its biases."""

    names: list[str]
    weights: Floats
    shift: Floats | float = 0.0
    is_changed: bool = False


def _parts(encoding: Encoding, network: Network, layer: Layer, weights: Floats) -> Iterator[_Part]:
    starts = np.array([units.start for units in encoding.form_units])
    for source, span in network.source_spans(layer):
        own = weights[:, span]
        if isinstance(source, str):
            yield _Part([f"{source}[{unit + 1}]" for unit in range(own.shape[1])], own)
            continue
        first, last = np.searchsorted(starts, [source.start, source.stop - 1], side="right") - 1
        for form, units in zip(
            encoding.forms[first : last + 1], encoding.form_units[first : last + 1], strict=True
        ):
            shared = np.arange(max(units.start, source.start), min(units.stop, source.stop))
            yield _unscaled(form, shared - units.start, own[:, shared - source.start])


def _unscaled(form: Form, units: Indexes, weights: Floats) -> _Part:
    """`weights` lead from these of the form's units."""
    if isinstance(form, Affine) and not form.curve:
        raw = weights @ np.array(form.weights)[units]
        shift = weights @ np.array(form.offsets)[units] - raw @ np.array(form.centres)
        return _Part(list(form.columns), raw, shift, not is_raw(form))
    names: list[str] = np.array(form.names, object)[units].tolist()
    if isinstance(form, OneHot) and (form.off, form.on) != (0, 1):
        return _Part(names, weights * (form.on - form.off), form.off * weights.sum(axis=1), True)
    if isinstance(form, Affine | Lookup):  # no weight can stand for a curve or a code
        names = [f"{name} (encoded)" for name in names]
    return _Part(names, weights)


def _scaled_targets(
    encoding: Encoding, network: Network, layer: Layer
) -> dict[int, tuple[str, Linear]]:
    """By unit, the targets that are just a net input, scaled."""
    if layer is not network.output:
        return {}
    return {
        target.start: (target.name, target.decoder)
        for target, head in zip(encoding.targets, layer.heads, strict=True)
        if type(target.decoder) is Linear and not is_raw_target(target)
        if isinstance(head.function, Formula) and head.function.outputs["value"] is variable("x")
    }
