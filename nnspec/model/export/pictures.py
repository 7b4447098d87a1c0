"""Recognises an export's steps on pictures, and writes them out for a format that lacks them."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.formula import Node
from nnspec.formula.node import apply, constant, fold, variable
from nnspec.graph import Operation, builder
from nnspec.graph import operations as op
from nnspec.graph.views import View, reduced
from nnspec.model.export.steps import (
    ChannelJoin,
    FixedConvolution,
    MeanPooling,
    Normalisation,
    wrap_constant_in_map,
)


def embed_convolution_kernels(step: op.Convolution, precision: np.dtype[np.floating]) -> Operation:
    """Returns a convolution that holds its constant kernels itself.

    A padding step just before it is merged into it.
    """
    picture, kernels = step.sources
    assert isinstance(kernels, op.Constant)
    shape, margins = step.windows.shape, (0, 0, 0, 0)
    if isinstance(picture, op.Pad) and picture.padded_shape == shape:
        shape, margins, picture = picture.shape, picture.margins, picture.source
    matrix = kernels.values.reshape(-1, step.filters)
    return FixedConvolution(
        step.name,
        step.size,
        (picture,),
        windows=step.windows,
        shape=shape,
        margins=margins,
        kernels=narrow_dtype_if_exact(matrix, precision),
        biases=np.zeros(step.filters, precision),
    )


def narrow_dtype_if_exact(values: Floats, precision: np.dtype[np.floating]) -> Floats:
    """Returns the values in `precision` if that changes none of them, and else as they are."""
    with np.errstate(over="ignore"):
        narrow = values.astype(precision)
    return narrow if np.array_equal(narrow, values) else values


def merge_map_into_previous_step(step: op.Map) -> Operation:
    """Merges a Map into the step before it, if it adds biases or turns a sum into a mean."""
    for name, source in step.operands.items():
        if source.size != step.size:
            continue
        x, others = variable(name), {k: v for k, v in step.operands.items() if k != name}
        if type(source) is op.Pooling and source.reduction == "sum":
            taps = source.windows.taps
            if step.node in (
                apply("divide", x, constant(taps)),
                apply("multiply", x, constant(1 / taps)),
            ):
                return MeanPooling(
                    step.name, step.size, source.sources, windows=source.windows, reduction="sum"
                )
        if isinstance(source, FixedConvolution) and len(others) == 1 and not source.biases.any():
            [(other, biases)] = others.items()
            is_sum = step.node.operation == "add" and {*step.node.arguments} == {x, variable(other)}
            if is_sum and isinstance(biases, op.Constant) and source.filters % biases.size == 0:
                each = np.resize(biases.values, source.filters)
                each = narrow_dtype_if_exact(each, source.kernels.dtype)
                return replace(source, name=step.name, biases=each)
    return step


def recognise_normalisation(step: Operation, means: Floats, variances: Floats) -> Operation:
    """Returns a layer's last step as a Normalisation with these means and variances.

    A step that does not just scale and shift each channel is returned unchanged.
    """
    if not isinstance(step, op.Map) or step.size % len(means) or (variances < 0).any():
        return step
    varying = [name for name, x in step.operands.items() if not isinstance(x, op.Constant)]
    if len(varying) != 1 or (source := step.operands[varying[0]]).size != step.size:
        return step
    is_by_channel = all(len(means) % x.size == 0 for x in step.sources if x is not source)
    if not is_by_channel or _find_polynomial_degree(step.node, variable(varying[0])) != 1:
        return step
    formula = {field.name: getattr(step, field.name) for field in fields(op.Map)}
    return Normalisation(**formula, means=means, variances=variances)


def _find_polynomial_degree(formula: Node, x: Node) -> float:
    """Returns a formula's degree as a polynomial in `x`, which is infinite if it is not one."""

    def visit(node: Node, degrees: list[float]) -> float:
        if not any(degrees):
            return float(node is x)
        if node.operation in ("add", "subtract", "negative"):
            return max(degrees)
        is_product = node.operation == "multiply" or (node.operation == "divide" and not degrees[1])
        return sum(degrees) if is_product else np.inf

    return fold([formula], visit)[formula]


def recognise_channel_join(step: op.Take) -> Operation:
    """Recognises a Take that sets the channels of several pictures side by side."""
    join, breaks = step.source, np.flatnonzero(np.diff(step.places) != 1)
    if type(join) is not op.Join or join.size != step.size or not breaks.size:
        return step
    positions = join.sources[0].size // (int(breaks[0]) + 1)
    if not positions or any(part.size % positions for part in join.sources):
        return step
    if not np.array_equal(_interleave_channel_indexes(join.sources, positions), step.places):
        return step
    return ChannelJoin(step.name, step.size, join.sources, positions=positions)


def _interleave_channel_indexes(parts: Sequence[Operation], positions: int) -> Indexes:
    ends = np.cumsum([part.size for part in parts])
    places = np.split(np.arange(ends[-1]), ends[:-1])
    return np.hstack([part.reshape(positions, -1) for part in places]).ravel()


def expand_picture_step(step: Operation) -> Operation:
    """Rewrites a step on pictures as the plain steps that pick, multiply and add its elements."""
    name = step.name
    match step:
        case op.Pad():
            return _expand_padding_step(name, step.source, step.shape, step.margins)
        case ChannelJoin():
            joined = builder.join(name, step.sources)
            return builder.take(joined, _interleave_channel_indexes(step.sources, step.positions))
        case FixedConvolution(windows=windows):
            picture = _expand_padding_step(name, step.source, step.shape, step.margins)
            patches = builder.take(picture, windows.places.ravel())
            factors = patches, builder.constant(f"{name}_kernels", step.kernels)
            shape = 1, windows.positions, windows.depth, step.filters
            sums = op.MatMul(f"{name}_sums", step.size, factors, shape=shape)
            biases = builder.constant(f"{name}_biases", step.biases)
            return builder.elementwise(name, np.add, sums, biases) if step.biases.any() else sums
        case op.Pooling(windows=windows):
            taps = View(step.source, windows.places.swapaxes(1, 2).reshape(step.size, -1))
            if not isinstance(step, MeanPooling):
                return reduced(name, step.reduction, taps)
            totals = reduced(f"{name}_sums", "sum", taps)
            return builder.elementwise(name, np.divide, totals, windows.taps)
    return step


def _expand_padding_step(
    name: str, picture: Operation, shape: tuple[int, int, int], margins: tuple[int, int, int, int]
) -> Operation:
    if not any(margins):
        return picture
    zero = wrap_constant_in_map(builder.constant(f"{name}_border", [0]))
    places = np.arange(picture.size).reshape(shape)
    places = np.pad(places, [margins[:2], margins[2:], (0, 0)], constant_values=picture.size)
    return builder.take(builder.join(name, [picture, zero]), places.ravel())
