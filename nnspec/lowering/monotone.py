"""The signs that a network's weights must keep, so that its answers follow `monotone`.

Each unit that a monotone input reaches has a direction: 1 if it moves with the answer, and -1 if
against it. A weight between two such units has the sign of their directions' product, so every
path moves the answer the same way. A hidden layer's units take the two directions in turn, which
makes half of its rectifiers convex in the answer and half concave.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nnspec.arrays import Floats
from nnspec.diagnostics import Span, SpecError, error
from nnspec.encoding import (
    Affine,
    Encoding,
    Exponential,
    Linear,
    Output,
    Rescaled,
    Threshold,
    Winner,
)
from nnspec.encoding.forms import Gap, columns_of
from nnspec.formula import Formula
from nnspec.formula.monotony import never_falls
from nnspec.network.layers import Head, Layer, Network
from nnspec.plan import LayerSource, Plan, PlannedLayer
from nnspec.wording import as_column, listed

NOT_MONOTONE = "not-monotone"
_DIRECTIONS = {"rising": 1, "falling": -1}


@dataclass(frozen=True)
class SignFinder:
    """Decides which sign each weight needs, or refuses a model that signs cannot make monotone."""

    plan: Plan
    encoding: Encoding
    network: Network
    inherited: Floats | None = None  # members × weights, with NaN for those that start afresh
    places: Mapping[LayerSource, Span] = field(default_factory=dict)  # for errors to point at

    def find_signs(self) -> Floats:
        """Returns 1 for each weight that must not be negative, -1 for the opposite, and else 0."""
        network, inputs = self.network, self._direct_inputs()
        flat, directions = np.zeros(network.weight_count), dict[str, Floats]()
        signs = network.unpack(flat)
        for planned, layer in zip(self.plan.layers, network.layers, strict=True):
            parts = (directions[x] if isinstance(x, str) else inputs[x] for x in layer.sources)
            sources, directions[layer.name] = np.concatenate(list(parts)), np.zeros(layer.size)
            if not sources.any():
                continue
            self._check_layer(layer)
            reaching = sources * np.array(planned.mask or np.ones((layer.size, 1)))
            given = self._find_given_weights(planned)
            directions[layer.name] = self._direct_units(layer, reaching * given)
            signs[layer.name]["weights"][:] = directions[layer.name][:, None] * reaching
            if planned.weights or planned.frozen_weights:
                self._check_fixed_weights(planned, signs[layer.name]["weights"] * given)
            directions[layer.name] *= reaching.any(axis=1)
        return flat

    def _direct_inputs(self) -> Floats:
        """Returns each input unit's direction, which is 0 unless it reads a monotone column."""
        wanted = {x.column: _DIRECTIONS[x.direction] for x in self.plan.monotone}
        directions = np.zeros(self.encoding.input_size)
        for form, units in zip(self.encoding.forms, self.encoding.form_units, strict=True):
            if isinstance(form, Gap):  # a missing number is neither more nor less
                continue
            for name in filter(wanted.__contains__, columns_of(form)):
                if not isinstance(form, Affine) or form.columns[1:]:
                    cause = f"the encoder of `{name}` does not read it as one number"
                    advice = f"give it a line of its own in `encode`: `{as_column(name)}: standard`"
                    raise self._refuse(LayerSource("column", name), cause, advice)
                if form.curve and not never_falls(form.curve.bound("value")):
                    cause = f"the encoder of `{name}` may not keep its order for every number"
                    advice = (
                        "use `standard`, `robust` or `bins`; `let` can make a logarithm's column"
                    )
                    raise self._refuse(LayerSource("column", name), cause, advice)
                directions[units] = wanted[name] * np.sign(form.weights).ravel()
        return directions

    def _check_layer(self, layer: Layer) -> None:
        """Refuses a layer on a monotone input's path, unless its outputs follow its net inputs."""
        source = LayerSource("layer", layer.name)
        if layer.plugin:
            cause = f"a monotone input reaches `{layer.plugin}`, which is no plain layer"
            advice = "remove it, or let it read only the other inputs, with `from`"
            raise self._refuse(source, cause, advice)
        is_output = layer is self.network.output
        for head in layer.heads:
            if not (_keeps_order(head) or (is_output and head.function is None)):
                cause = f"`{head.name}` may fall where its net input rises"
                advice = "leave it out" if is_output else "use `relu`, `elu`, `softplus` or `tanh`"
                raise self._refuse(source, cause, advice)

    def _find_given_weights(self, layer: PlannedLayer) -> Floats:
        """Returns the layer's first weights, as members × units × sources; 0 if they are drawn."""
        stated = np.array([layer.weights or [[0.0]]])
        if self.inherited is None:
            return stated
        inherited = self.network.unpack(self.inherited)[layer.name]["weights"]
        return np.where(np.isnan(inherited), stated, inherited)

    def _direct_units(self, layer: Layer, leanings: Floats) -> Floats:
        """Returns the units' directions. A hidden one takes that of its given weights, if any."""
        if layer is self.network.output:
            return np.concatenate(list(map(self._direct_target, self.encoding.targets)))
        leaning = np.sign(leanings.sum(axis=(0, 2)))
        return np.where(leaning == 0, np.resize([1.0, -1.0], layer.size), leaning)

    def _direct_target(self, target: Output) -> Floats:
        match target.decoder:
            case Linear(scale) | Exponential(scale) | Rescaled(scale=scale):
                return np.array([-1.0 if scale < 0 else 1.0])
            case Threshold():
                return np.ones(1)
            case Winner(2):
                return np.array([-1.0, 1.0])
        cause = f"the code of `{target.name}` does not rise with its output units"
        advice = "remove its line from `encode`"
        if target.classes and len(target.classes) != 2:
            cause = f"`{target.name}` has the classes {listed(target.classes)}, and not just two"
            advice = "predict a number, or a `let` of two classes, in a spec of its own"
        raise self._refuse(LayerSource("input"), cause, advice)

    def _check_fixed_weights(self, layer: PlannedLayer, agreements: Floats) -> None:
        if len(wrong := np.argwhere(agreements < 0)):
            _, unit, source = wrong[0] + 1
            cause = f"weight {source} of unit {unit} of `{layer.name}` has the wrong sign"
            advice = "change its sign, or make it 0" if layer.weights else "do not freeze the layer"
            raise self._refuse(LayerSource("layer", layer.name), cause, advice)

    def _refuse(self, culprit: LayerSource, cause: str, advice: str) -> SpecError:
        message = f"`monotone` cannot hold, since {cause}"
        advice += "" if self.inherited is None else "; if the starting model has it, train afresh"
        return error(NOT_MONOTONE, message, self.places.get(culprit), advice)


def _keeps_order(head: Head) -> bool:
    """Tells whether a transfer function never falls, whatever training does."""
    function = head.function
    return (
        isinstance(function, Formula) and not head.learned and never_falls(function.bound("value"))
    )
