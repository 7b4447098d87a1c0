"""Layers for pictures and signals. Each `x` is one example, as height × width × channels."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from nnspec.graph.windows import Shape
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Count, Keywords, Positive, State, Value, WrongShape
from nnspec.wording import describe_shape

Extent = Count | tuple[Count, Count]  # one number for both ways, or down and then across


@dataclass(frozen=True)
class Conv:
    """A convolution: each filter is a unit that looks at every window of the picture in turn.

    With `padding = same`, a border of zeros keeps the picture's size at a stride of 1.
    """

    filters: Count
    size: Extent = 3
    stride: Extent = 1
    padding: Literal["valid", "same"] = "valid"

    shaped: ClassVar = True
    initialised: ClassVar = True

    def start(self, shape: Shape, random: Generator) -> State:
        height, width = _down_and_across(self.size, shape)
        fan_in = height * width * shape[2]
        return {"weights": np.zeros((self.filters, fan_in)), "biases": np.zeros(self.filters)}

    def forward(self, x: Value, p: State) -> Value:
        size, stride = _down_and_across(self.size, x.shape), _down_and_across(self.stride, x.shape)
        if self.padding == "same":
            x = np.pad(x, [*map(_same_margins, x.shape, size, stride), (0, 0)])
        windows = _slide(x, size, stride)
        patches = windows.reshape(*windows.shape[:2], -1)
        return patches @ p["weights"].T + p["biases"]


@dataclass(frozen=True)
class _Pool:
    size: Extent | Literal["all"] = 2

    shaped: ClassVar = True

    def start(self, shape: Shape, random: Generator) -> State:
        return {}

    def _tiles(self, x: Value) -> Value:
        size = _down_and_across(x.shape[:2] if self.size == "all" else self.size, x.shape)
        return _slide(x, size, size)


@dataclass(frozen=True)
class MaxPool(_Pool):
    """The largest value of each channel in each tile of the picture. A remainder is dropped."""

    def forward(self, x: Value, p: State) -> Value:
        return self._tiles(x).max(axis=(2, 3))


@dataclass(frozen=True)
class AveragePool(_Pool):
    """The mean of each channel in each tile of the picture, or in `all` of it."""

    def forward(self, x: Value, p: State) -> Value:
        return self._tiles(x).mean(axis=(2, 3))


@dataclass(frozen=True)
class BatchNorm:
    """Standardises each channel or unit over the batch, then applies a gain and a bias.

    A trained model uses running means and variances, in which each batch had the share `momentum`.
    """

    momentum: Annotated[Positive, Keywords(maximum=1)] = 0.1
    epsilon: Positive = 1e-5

    shaped: ClassVar = True
    moments: ClassVar = "means", "variances"

    def start(self, shape: Shape, random: Generator) -> State:
        ones, zeros = np.ones(shape[-1]), np.zeros(shape[-1])
        return {"gains": ones, "biases": zeros, "means": zeros, "variances": ones}

    def forward(self, x: Value, p: State) -> Value:
        factors = p["gains"] / np.sqrt(p["variances"] + self.epsilon)
        return (x - p["means"]) * factors + p["biases"]


@dataclass(frozen=True)
class Add:
    """The sum of its sources, which have one shape. It ends a residual block."""

    shaped: ClassVar = True
    stacked: ClassVar = True

    def start(self, shape: Shape, random: Generator) -> State:
        if shape[0] == 1:
            raise WrongShape("has only one source", "name those to add: `layer add from a, b`")
        return {}

    def forward(self, x: Value, p: State) -> Value:
        return sum(x[1:], x[0])


def _down_and_across(extent: Extent, shape: Shape) -> tuple[int, int]:
    """Returns a size or stride for both ways. In a signal, one number is for its length alone."""
    if len(shape) != 3:
        raise WrongShape(f"needs height × width × channels, but is given {describe_shape(shape)}")
    if isinstance(extent, int):
        return 1 if shape[0] == 1 else extent, extent
    return extent[0], extent[1]


def _same_margins(length: int, size: int, stride: int) -> tuple[int, int]:
    """Returns the zeros before and after that give one window for each stride's worth of pixels."""
    zeros = max(0, (-(-length // stride) - 1) * stride + size - length)
    return zeros // 2, zeros - zeros // 2


def _slide(x: Value, size: tuple[int, int], stride: tuple[int, int]) -> Value:
    """Returns the windows of a picture, as down × across × height × width × channels."""
    if size[0] > x.shape[0] or size[1] > x.shape[1]:
        window, picture = describe_shape(size), describe_shape(x.shape)
        advice = "use a smaller `size`, fewer pools, or `padding = same` in the convolutions"
        raise WrongShape(f"has a window of {window}, which does not fit in {picture}", advice)
    windows = sliding_window_view(x, size, axis=(0, 1))
    return windows[:: stride[0], :: stride[1]].transpose(0, 1, 3, 4, 2)


@hookimpl
def nnspec_layers() -> Definitions:
    return [Conv, MaxPool, AveragePool, BatchNorm, Add]
