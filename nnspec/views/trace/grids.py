"""Pictures, feature maps and kernels as grids of numbers, and the words that introduce them."""

from collections.abc import Callable, Iterator
from typing import Any

from nnspec.arrays import Array, Floats
from nnspec.graph.operations import Convolution, Pooling
from nnspec.graph.windows import Windows
from nnspec.views.numbering import NumberedLayer
from nnspec.views.trace.blocks import Grid, Prose
from nnspec.views.trace.notation import Notation
from nnspec.wording import counted, describe_shape


def write_channel_grids(
    write: Notation,
    caption: str,
    picture: Array,
    spell: Callable[[Any], str] | None = None,
    is_given: bool = False,
) -> Iterator[Grid]:
    """Yields a grid for each of a picture's first channels, unless it is too large to show."""
    if picture.ndim != 3 or not 1 < max(picture.shape[:2]) <= write.limit:
        return
    channels = picture.shape[2]
    for channel in range(min(channels, write.limit)):
        rows = [list(map(spell or write.number, row)) for row in picture[..., channel]]
        yield Grid(caption + f", channel {channel + 1}" * (channels > 1), rows, is_given)


def write_kernels(
    write: Notation, layer: NumberedLayer, weights: Floats, is_given: bool
) -> Iterator[Grid]:
    """Yields a grid for each channel of a layer's first kernels, if it is a convolution."""
    kernels = () if layer.kernels is None else weights[layer.kernels[: write.limit]]
    for number, kernel in enumerate(kernels, 1):
        caption = f"{'Starting' if is_given else 'New'} kernel {number} of {layer.name}"
        yield from write_channel_grids(write, caption, kernel, is_given=is_given)


def describe_convolution_or_pool(layer: NumberedLayer) -> Iterator[Prose]:
    """Yields a description of what a convolution or a pool does, forwards and backwards."""
    if (step := layer.window_operation) is None:
        return
    windows = step.windows
    size, strides = describe_shape(windows.size), _describe_strides(windows)
    where = f"Its {size} window takes {counted(windows.positions, 'position')}"
    where += f", at a stride of {strides}." if strides else "."
    if isinstance(step, Convolution):
        yield Prose(
            f"{where} At each, a unit multiplies the window by a kernel and adds up the products, "
            "and each kernel gives one feature map. All the positions share the kernel, so a "
            "weight's gradient is a sum over them, of each delta times the input that it met."
        )
    elif isinstance(step, Pooling) and step.reduction == "max":
        yield Prose(f"{where} The largest value wins, and only the winner gets the delta back.")
    else:
        yield Prose(f"{where} All its values are added up, and each gets the delta's share back.")


def _describe_strides(windows: Windows) -> str:
    """Gives the stride of each way in which the window moves. Any other's is not known."""
    if min(windows.grid) > 1 and len(set(windows.stride)) == 1:
        return str(windows.stride[0])
    ways = zip(windows.stride, ("down", "across"), windows.grid, strict=True)
    return " and ".join(f"{stride} {way}" for stride, way, positions in ways if positions > 1)
