"""The plugin that is being checked, and the two ways in which a check can end early."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.diagnostics import SpecError
from nnspec.registry import Plugin, Registry
from nnspec.tracing.layers import first_parameters, trace_layer

# The numbers of inputs to offer a layer, since it may take only some. Square pictures come last.
MOST_PLAIN_WIDTH, MOST_SIDE = 1024, 64
_WIDTHS: dict[int, None] = dict.fromkeys(
    [12, 16, 9, 10, 8, 6, 5, 4, 3, 2, *range(7, MOST_PLAIN_WIDTH + 1), 1]
    + [
        channels * side**2
        for side in range(2, MOST_SIDE + 1)
        for channels in range(1, min(64, MOST_SIDE**2 // side**2) + 1)
    ]
)


class Failed(Exception):
    """The plugin does not pass a check; the message says how."""


class Skipped(Exception):
    """A check does not apply to this plugin; the message says why."""


@dataclass(frozen=True)
class PluginUnderTest:
    registry: Registry
    plugin: Plugin
    settings: Mapping[str, Any]

    def create(self) -> Any:
        return self.plugin.create(self.settings)

    @cached_property
    def width(self) -> int:
        """Finds a number of inputs for which a layer's own Python gives some output."""
        layer, random = self.create(), np.random.default_rng(0)
        for width in _WIDTHS:
            with suppress(Exception):  # the plugin's own, by which it refuses this width
                start = first_parameters(layer, (width,), random)
                if np.size(layer.forward(random.uniform(0.1, 1, width), start)):
                    return width
        first = next(iter(_WIDTHS))
        try:
            trace_layer(layer, [(first,)])
        except SpecError as fault:
            tried = f"no number of inputs up to {MOST_PLAIN_WIDTH:,} suits it, nor a square picture"
            cause = fault.diagnostics[0]
            message = f"{cause.message} (with {first} inputs; {tried})"
            raise SpecError(replace(cause, message=message)) from None
        return first
