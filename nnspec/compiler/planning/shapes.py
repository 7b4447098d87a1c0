"""The shape of the inputs: whether it fits them, and advice where a layer cannot take a shape."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nnspec.compiler.context import Context, need
from nnspec.compiler.problem.picture import SHAPE
from nnspec.dataset import Dataset
from nnspec.diagnostics import error
from nnspec.encoding import Encoding
from nnspec.graph.windows import Shape
from nnspec.network.layers import LayerSource, Network
from nnspec.table import Picture
from nnspec.wording import as_column, counted, describe_shape, listing

_USUAL_CHANNELS = (1, 3)


class Misfit(NamedTuple):
    """Why a picture's columns do not become one input unit each, in order, and what to do."""

    cause: str
    advice: str


def write_shape(shape: Shape) -> str:
    """Returns a shape as a spec's list."""
    return str(list(shape))


def plan_input_shape(context: Context, dataset: Dataset, inputs: Sequence[str]) -> Shape:
    """Returns the stated `shape`, checked against the input columns, or else its default."""
    picture = dataset.picture
    picture = picture if picture and set(picture.columns) <= set(inputs) else None
    shape: Shape | None = context.value(SHAPE)
    if shape is None:
        earlier = context.earlier and context.earlier.network
        default = context.begun or earlier
        shape = default.input_shape if default else ()
        shape = shape or (picture.shape if picture and not context.begun else ())
        return context.default(SHAPE, shape) if shape else ()
    span, stated = context.settings[SHAPE].line.values[0].span, describe_shape(shape)
    declared = need(context.columns).raw.picture
    if picture and picture == declared and picture.shape != shape:
        message = f"the shape is {stated}, but the pictures are {describe_shape(picture.shape)}"
        advice = "remove this line, since the data gives the height, the width and the channels"
        raise error("wrong-shape", message, span, advice)
    if context.earlier and (known := context.earlier.network.input_shape) not in ((), shape):
        message = f"the shape is {stated}, but {context.earlier.name} takes {describe_shape(known)}"
        raise error("other-model", message, span, "remove this line, or train afresh")
    if not picture or len(picture.columns) != math.prod(shape):
        has = counted(len(inputs), "input column")
        message = f"a shape of {stated} has {math.prod(shape):,} values, but the data has {has}"
        advice = _advise_on_count(inputs, math.prod(shape), dataset)
        raise error("wrong-shape", message, span, advice)
    if reordering := _advise_channels_last(shape):
        message = f"this shape has a height of {shape[0]} and {shape[2]} channels"
        context.warn("channels-first", message, span, reordering)
    return shape


def fit_input_shape(context: Context, shape: Shape, dataset: Dataset, encoding: Encoding) -> Shape:
    """Returns the shape if the encoded inputs keep it. If not, a stated one is an error."""
    misfit = _find_misfit(dataset.picture, encoding) if shape and dataset.picture else None
    # The recipe may try networks that take no picture, with encoders to suit.
    is_recipe = "recipe" in context.defaults and not context.settings.states("encode")
    if misfit and context.settings.states(SHAPE) and not is_recipe:
        needs = f"needs {math.prod(shape):,} input units, one for each column and in order"
        message = f"a shape of {describe_shape(shape)} {needs}, but {misfit.cause}"
        raise error("wrong-shape", message, context.place(SHAPE), misfit.advice)
    return () if misfit else shape


def advise_on_sources(
    network: Network, sources: Sequence[LayerSource], dataset: Dataset, encoding: Encoding
) -> str | None:
    """Says how to give a picture to a layer that has failed on these sources, if they lack one."""
    flat = next((source for source in sources if not network.shape_of(source)[1:]), None)
    if flat is None:
        return _advise_channels_last(network.input_shape)
    layers = {layer.name: layer for layer in network.layers}
    while isinstance(flat, str):  # a layer such as `batch_norm` only passes on what it is given
        layer = layers[flat]
        if len(layer.sources) > 1 or layer.shape != network.shape_of(layer.sources[0]):
            return f"`{flat}` gives a flat vector, so put this layer before it"
        flat = layer.sources[0]
    if not (picture := dataset.picture):
        line = f"shape {write_shape(_guess_shape(len(flat), dataset))}"
        return f"give the inputs' height, width and channels in `network`, as in `{line}`"
    if misfit := _find_misfit(picture, encoding):
        return f"the inputs are no longer a picture, since {misfit.cause}; {misfit.advice}"
    return f"have the first layer read the picture alone: `from {_write_run(picture.columns)}`"


def _find_misfit(picture: Picture, encoding: Encoding) -> Misfit | None:
    units, run = encoding.input_units, _write_run(picture.columns)
    categories = {field.name for field in encoding.fields if field.kind != "number"}
    channels = f"(channels = {picture.shape[2]})" if picture.shape[2] > 1 else ""
    alike = f"write `encode {{ {run}: pixels{channels} }}`"
    for name in picture.columns:
        count = len(units.get(name, ()))
        if name not in units:
            return Misfit(f"`{name}` is not an input", f"write `inputs {run}`")
        if name in categories and count != 1:
            cause = f"`{name}` is coded as categories, in {counted(count, 'unit')}"
            return Misfit(cause, "give each pixel as a number, and encode it as one")
        if count != 1:
            if sum(span == units[name] for span in units.values()) > 1:
                return Misfit(f"the encoder of `{name}` mixes it with other columns", alike)
            return Misfit(f"the encoder of `{name}` makes {counted(count, 'unit')}", alike)
    for first, second in pairwise(picture.columns):
        if units[first].stop != units[second].start:
            cause = f"the unit of `{second}` does not follow that of `{first}`"
            return Misfit(cause, "list the pixels together and in order in `inputs`")
    return None


def _advise_on_count(inputs: Sequence[str], count: int, dataset: Dataset) -> str:
    if len(inputs) < count:
        example = f"`shape {write_shape(_guess_shape(len(inputs), dataset))}`"
        return f"height × width × channels must equal the number of inputs, as in {example}"
    stems = [name.rstrip("0123456789") for name in inputs]
    pixels = [
        name for name, stem in zip(inputs, stems, strict=True) if stem == stems[len(stems) // 2]
    ]
    if len(pixels) != count:
        example = f"`shape {write_shape(_guess_shape(len(inputs), dataset))}`"
        return f"name the picture's columns in `inputs`, or give a shape that fits, as in {example}"
    others = listing(sorted(set(inputs) - set(pixels)), most=3)
    beside = f"give the first layer `from {_write_run(pixels)}`"
    return f"to leave out {others}, write `inputs {_write_run(pixels)}`; or else {beside}"


def _advise_channels_last(shape: Shape) -> str | None:
    """Returns advice on a shape that seems to put its channels first, as PyTorch's do."""
    if not shape or shape[0] not in _USUAL_CHANNELS or shape[2] <= 4:
        return None
    if shape[0] == 1 and shape[1] != shape[2]:  # a signal with many channels
        return None
    order = ", with each pixel's channels in neighbouring columns" if shape[0] > 1 else ""
    return f"channels come last: write `shape {write_shape((*shape[1:], shape[0]))}`{order}"


def _guess_shape(count: int, dataset: Dataset) -> Shape:
    """Returns the shape of a square picture of so many values, or of a signal, as lags are."""
    for channels in () if dataset.series else _USUAL_CHANNELS:
        if (side := math.isqrt(count // channels)) ** 2 * channels == count:
            return side, side, channels
    return 1, count, 1


def _write_run(names: Sequence[str]) -> str:
    return "..".join(map(as_column, dict.fromkeys([names[0], names[-1]])))
