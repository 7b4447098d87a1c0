"""The plugin that is being checked, and the two ways in which a check can end early."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from nnspec.diagnostics import SpecError
from nnspec.graph.windows import Shape
from nnspec.protocols import LayerTraits
from nnspec.registry import Plugin, Registry
from nnspec.tracing.layers import arrange_inputs, first_parameters, trace_layer
from nnspec.wording import describe_shape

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

# The shapes to offer a `shaped` layer: pictures, signals, and then what other layers may give.
_SHAPES: list[Shape] = [
    *((side, side, channels) for side in (6, 8, 12, 16, 28, 32) for channels in (2, 1, 3, 4, 8)),
    *((1, length, channels) for length in (12, 16, 64) for channels in (2, 1, 3, 4, 8)),
    *((length, channels) for length in (6, 8) for channels in (4, 8, 3)),
    (12,),
]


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
    def source_shapes(self) -> list[Shape]:
        """Finds shapes for a layer's sources, from which its own Python gives some output."""
        layer, random = self.create(), np.random.default_rng(0)
        traits = LayerTraits.of(layer)
        shapes: list[Shape] = _SHAPES if traits.shaped else [(width,) for width in _WIDTHS]
        counts = (2, 3) if traits.stacked else (1,)
        for shape, count in product(shapes, counts):
            with suppress(Exception):  # the plugin's own, by which it refuses these inputs
                given = arrange_inputs(layer, [shape] * count).shape
                start = first_parameters(layer, given, random)
                if np.size(layer.forward(random.uniform(0.1, 1, given), start)):
                    return [shape] * count
        first = shapes[:1] * counts[0]
        try:
            trace_layer(layer, first)
        except SpecError as fault:
            tried = f"no number of inputs up to {MOST_PLAIN_WIDTH:,} suits it, nor a square picture"
            tried = "no small picture or signal suits it" if traits.shaped else tried
            cause = fault.diagnostics[0]
            message = f"{cause.message} (with {describe_shape(first[0])} inputs; {tried})"
            raise SpecError(replace(cause, message=message)) from None
        return first
