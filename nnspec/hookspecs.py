"""The hooks through which plugins, the built-ins included, offer their definitions.

Each hook returns a list of functions or dataclasses. `nnspec.protocols` says what they provide.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import pluggy

hookspec = pluggy.HookspecMarker("nnspec")
hookimpl = pluggy.HookimplMarker("nnspec")

Definitions = Sequence[Callable[..., Any]]


class Hooks(Protocol):
    @hookspec
    def nnspec_activations(self) -> Definitions:
        """Transfer functions, for `hidden` and `output`."""

    @hookspec
    def nnspec_layers(self) -> Definitions:
        """Layers with their own formula and parameters, for `layer`."""

    @hookspec
    def nnspec_optimisers(self) -> Definitions:
        """Rules that change the weights, for `optimiser`."""

    @hookspec
    def nnspec_stopping_rules(self) -> Definitions:
        """Rules that end training, for `stop when`."""

    @hookspec
    def nnspec_losses(self) -> Definitions:
        """Errors to minimise, for `loss`."""

    @hookspec
    def nnspec_encoders(self) -> Definitions:
        """Ways to turn a column into units, for `encode`."""

    @hookspec
    def nnspec_initialisers(self) -> Definitions:
        """Starting weights, for `init`."""

    @hookspec
    def nnspec_schedules(self) -> Definitions:
        """Multiples of the rate over time, for `schedule`."""

    @hookspec
    def nnspec_readers(self) -> Definitions:
        """File formats, for `data`."""

    @hookspec
    def nnspec_orders(self) -> Definitions:
        """Orders of presentation, for `order`."""

    @hookspec
    def nnspec_paces(self) -> Definitions:
        """Multiples of the rate by a unit's place in the network, for `pace`."""

    @hookspec
    def nnspec_balances(self) -> Definitions:
        """Weights for the training rows, for `balance`."""

    @hookspec
    def nnspec_augmentations(self) -> Definitions:
        """Synthetic training rows, for `augment`."""


# The hook that supplies each kind of plugin.
HOOKS = {
    "activation": "nnspec_activations",
    "layer": "nnspec_layers",
    "optimiser": "nnspec_optimisers",
    "stopping_rule": "nnspec_stopping_rules",
    "loss": "nnspec_losses",
    "encoder": "nnspec_encoders",
    "initialiser": "nnspec_initialisers",
    "schedule": "nnspec_schedules",
    "reader": "nnspec_readers",
    "order": "nnspec_orders",
    "pace": "nnspec_paces",
    "balance": "nnspec_balances",
    "augmentation": "nnspec_augmentations",
}
