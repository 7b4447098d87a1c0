"""What each operation means, in NumPy.

A value is an array of units × examples, so that a layer is `weights @ source + biases`, as in the
textbooks. Weights with a leading axis of members give values with that axis too.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Array, Floats, Indexes
from nnspec.formula import Untraced
from nnspec.formula.node import walk
from nnspec.graph import operations as op
from nnspec.graph.operations import Connection, Operation, Parameter

# Units × examples: one array, or a list of columns that need not share their memory or their type.
Columns = Array | Sequence[Array]
Values = dict[Operation, Array]

_CACHED_CELLS = 2**17  # in one value of a block of examples
_MOST_CELLS = 2**22  # in all of them
_FEWEST_EXAMPLES = 16  # in a block, unless their values would be more than
_CRAMMED_CELLS = 2**25
_TERMS_IN_A_STEP = 30  # a matrix product adds about this many in the time of an element-wise step
NO_WEIGHTS = np.empty(0)

# glibc hands freed memory back to the system until it has seen a large array freed. Each block's
# values would then need fresh pages, which take as long as the arithmetic.
np.empty(8 * _CACHED_CELLS)


class Graph:
    """Named outputs, and the operations that they need."""

    def __init__(self, outputs: Mapping[str, Operation]) -> None:
        self.outputs = dict(outputs)
        self.order = op.walk(self.outputs.values())

    @cached_property
    def inputs(self) -> dict[str, op.Input]:
        return {step.name: step for step in self.order if isinstance(step, op.Input)}

    @cached_property
    def block_size(self) -> int:
        """How many examples to evaluate at a time, for one network."""
        sizes = [_count_cells(x) if isinstance(x, op.Windowed) else x.size for x in self.order]
        most = min(_CACHED_CELLS // max(1, *sizes), _MOST_CELLS // max(1, sum(sizes)))
        return max(self._smallest_block(1), most)

    @cached_property
    def cells(self) -> int:
        """How many numbers NumPy works out for one example, with the parts of each formula."""
        return sum(_count_cells(step) for step in self.order if not isinstance(step, op.Weights))

    @cached_property
    def work(self) -> float:
        """NumPy's time for one example, in element-wise steps."""
        return sum(map(work_of, self.order))

    @cached_property
    def _last_read_by(self) -> dict[Operation, list[Operation]]:
        """For each operation, those of its sources that no later one reads, nor any caller."""
        unread, spent = set(self.order) - set(self.outputs.values()), {}
        for operation in reversed(self.order):
            spent[operation] = list(unread.intersection(operation.sources))
            unread.difference_update(operation.sources)
        return spent

    def _smallest_block(self, members: int) -> int:
        return max(1, min(_FEWEST_EXAMPLES, _CRAMMED_CELLS // max(1, members * self.cells)))

    def values(
        self,
        inputs: Mapping[str, Array],
        weights: Floats = NO_WEIGHTS,
        votes: Floats | None = None,
        dtype: DTypeLike = np.float64,
        outputs_only: bool = False,
    ) -> Values:
        """Returns each operation's value, given those of the Input and Dropout ones by name.

        With `outputs_only`, the others are freed once read, and their memory serves again.
        """
        values: Values = {}
        with np.errstate(all="ignore"):
            for step in self.order:
                sources = [values[source] for source in step.sources]
                for source in self._last_read_by[step] if outputs_only else ():
                    del values[source]
                if isinstance(step, op.Input | op.Dropout):
                    values[step] = inputs[step.name]
                    continue
                precision = np.float64 if step.double else dtype
                widest = np.float64 if any(source.double for source in step.sources) else precision
                value = evaluate_operation(step, sources, weights, votes, widest)
                is_exact = isinstance(step, op.Constant)  # it takes its reader's precision
                values[step] = value if is_exact else value.astype(precision, copy=False)
        return values

    def blocks(
        self,
        inputs: Mapping[str, Columns],
        rows: Indexes | None = None,
        weights: Floats = NO_WEIGHTS,
        votes: Floats | None = None,
    ) -> Iterator[tuple[slice, dict[str, Array]]]:
        """Yields the outputs for these examples, or for all, a block at a time."""
        count = example_count(inputs) if rows is None else len(rows)
        members = len(weights) if weights.ndim > 1 else 1
        step = max(self._smallest_block(members), self.block_size // members)
        for start in range(0, max(1, count), step):
            block = slice(start, min(start + step, count))
            chosen = block if rows is None else rows[block]
            given = {name: _take_examples(inputs[name], chosen) for name in self.inputs}
            values = self.values(given, weights, votes, outputs_only=True)
            outputs = {name: values[output] for name, output in self.outputs.items()}
            yield block, {k: _with_examples(v, block.stop - start) for k, v in outputs.items()}

    def __call__(
        self,
        inputs: Mapping[str, Columns],
        rows: Indexes | None = None,
        weights: Floats = NO_WEIGHTS,
        votes: Floats | None = None,
        after_block: Callable[[], None] = lambda: None,
    ) -> dict[str, Array]:
        """Returns the outputs of all the blocks together."""
        blocks = []
        for _, outputs in self.blocks(inputs, rows, weights, votes):
            after_block()
            blocks.append(outputs)
        return {name: np.concatenate([x[name] for x in blocks], -1) for name in self.outputs}


def computed(build: Callable[[Operation], Operation], array: Array) -> Floats:
    """Applies the operations that `build` makes to an array of examples × units."""
    graph = Graph({"result": build(op.Input("array", array.shape[1], double=True))})
    return graph({"array": array.T})["result"].T


def example_count(inputs: Mapping[str, Columns]) -> int:
    for columns in inputs.values():
        if len(columns):
            return len(columns[0])
    raise ValueError("the inputs have no units, so their examples cannot be counted")


def one_hot(indexes: Array, size: int) -> Array:
    """Writes out the units that a `one_hot` source stands for."""
    units = np.zeros((size + 1, indexes.shape[1]), bool)  # -1 lands in the spare one
    np.put_along_axis(units, indexes.astype(np.intp), True, axis=0)
    return units[:size]


def work_of(operation: Operation) -> float:
    """Returns NumPy's time for one example of an operation, in element-wise steps."""
    return _count_cells(operation) + count_multiplications(operation) / _TERMS_IN_A_STEP


def _count_cells(step: Operation) -> int:
    if isinstance(step, op.Windowed):  # NumPy copies out each window
        return step.size + step.windows.positions * step.windows.depth
    if not isinstance(step, op.Map) or isinstance(step.formula, Untraced):
        return step.size
    return step.size * max(1, sum(bool(node.arguments) for node in walk([step.node])))


def count_multiplications(step: Operation) -> int:
    """Counts the multiplications of a matrix product, for one example."""
    if isinstance(step, op.Dense):
        return step.size * sum(source.size for source in step.sources)
    if isinstance(step, op.Convolution | op.TransposedConvolution):
        return step.windows.positions * step.sources[1].size
    if isinstance(step, op.KernelGradient):
        return step.windows.positions * step.size
    return step.size * step.shape[2] if isinstance(step, op.MatMul) else 0


def _take_examples(columns: Columns, rows: slice | Indexes) -> Array:
    if isinstance(columns, np.ndarray):
        return np.ascontiguousarray(columns[:, rows], np.float64)
    return np.array([column[rows] for column in columns], np.float64)


def _with_examples(value: Array, count: int) -> Array:
    return value if value.shape[-1] == count else np.repeat(value, count, axis=-1)


def evaluate_operation(
    step: Operation, sources: list[Array], weights: Floats, votes: Floats | None, dtype: DTypeLike
) -> Any:
    """Returns an operation's value, given those of its sources."""
    match step:
        case op.Constant():
            return step.values[:, None]
        case op.Weights():
            return weights[..., step.parameter.start : step.parameter.stop, None]
        case op.Slice():
            return sources[0][..., step.start : step.start + step.size, :]
        case op.Take():
            return sources[0][..., step.places, :]
        case op.Join():
            return _join(sources)
        case op.Row():
            return step.table[sources[0][..., 0, :].astype(np.intp)].swapaxes(-1, -2)
        case op.Map():
            return _apply_map(step, [source.astype(dtype, copy=False) for source in sources])
        case op.Reduce():
            *members, _, examples = sources[0].shape
            shape = step.size // step.stride, step.source.size // step.size, step.stride * examples
            reduced = _REDUCTIONS[step.reduction](sources[0].reshape(*members, *shape), axis=-2)
            return reduced.reshape(*members, step.size, examples)
        case op.MatMul():
            return _multiply_stacks(step, *(source.astype(dtype, copy=False) for source in sources))
        case op.Dense():
            pairs = zip(step.connections, sources, strict=True)
            products = [multiply_weights(x, weights, source, dtype) for x, source in pairs]
            return sum(products, _array(step.biases, weights)[..., None].astype(dtype))
        case op.Transposed():
            matrix = _array(step.connection.matrix, weights)[..., step.connection.selection]
            return matrix.swapaxes(-1, -2) @ sources[0]
        case op.Pad():
            return _pad(step, sources[0])
        case op.Warp():
            return _warp(step, *(x.astype(dtype, copy=False) for x in sources))
        case op.Windowed():
            return _apply_to_windows(step, *(x.astype(dtype, copy=False) for x in sources))
        case op.BatchMean():
            return sources[0].mean(axis=-1, keepdims=True, dtype=np.float64)
        case op.Tally():
            assert votes is not None
            total = np.full(sources[0].shape[1:], step.start)
            for x, vote in zip(sources[0], votes.tolist(), strict=True):
                total = step.formula.evaluate("value", total=total, x=x, vote=vote)
            return total
    raise NotImplementedError(f"NumPy cannot evaluate {step}")


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.add.reduce,
    "max": np.maximum.reduce,
    "argmax": np.argmax,
    "second": lambda pieces, axis: np.sort(pieces, axis).take(-2, axis),
}


def _array(values: Parameter | Floats, weights: Floats) -> Floats:
    return values.view(weights) if isinstance(values, Parameter) else values


def multiply_weights(
    connection: Connection, weights: Floats, source: Array, dtype: DTypeLike
) -> Any:
    """Returns what one source of a Dense adds to its net inputs."""
    matrix = _array(connection.matrix, weights)
    if not connection.one_hot:
        return matrix[..., connection.selection] @ source.astype(dtype, copy=False)
    places = source.astype(np.intp)
    return sum(matrix[..., connection.columns[code]] * (code >= 0) for code in places)


def _multiply_stacks(product: op.MatMul, left: Array, right: Array) -> Array:
    def stack(value: Array, *shape: int) -> Array:
        examples_first = value.swapaxes(-1, -2)
        return examples_first.reshape(*examples_first.shape[:-1], *shape)

    count, rows, depth, columns = product.shape
    if product.is_turned:
        first = stack(left, count, depth, rows).swapaxes(-1, -2)
    else:
        first = stack(left, count, rows, depth)
    products: Array = first @ stack(right, count, depth, columns)
    return products.reshape(*products.shape[:-3], product.size).swapaxes(-1, -2)


def _unflatten(value: Array, *shape: int) -> Array:
    """Splits a value's axis of units into several."""
    return value.reshape(*value.shape[:-2], *shape, value.shape[-1])


def _pad(step: op.Pad, value: Array) -> Array:
    picture, (top, bottom, left, right) = _unflatten(value, *step.shape), step.margins
    if min(step.margins) < 0:
        picture = picture[..., -top : step.shape[0] + bottom, -left : step.shape[1] + right, :, :]
    else:
        members = [(0, 0)] * (value.ndim - 2)
        picture = np.pad(picture, [*members, (top, bottom), (left, right), (0, 0), (0, 0)])
    return picture.reshape(*value.shape[:-2], step.size, value.shape[-1])


def _warp(step: op.Warp, picture: Array, maps: Array) -> Array:
    (height, width, channels), (a, b, c, d, e, f) = step.shape, maps
    (x, y), channel = step.coordinates[..., None, None], np.arange(channels)[:, None]
    x, y = np.clip(a * x + b * y + c, 0, width - 1), np.clip(d * x + e * y + f, 0, height - 1)
    left, top = x.astype(np.intp), y.astype(np.intp)
    pixels, example = _unflatten(picture, *step.shape), np.arange(picture.shape[-1])

    def read_row(row: Indexes) -> Array:
        first = pixels[row, left, channel, example]
        second = pixels[row, np.minimum(left + 1, width - 1), channel, example]
        return np.asarray(first + (second - first) * (x - left))

    upper, lower = read_row(top), read_row(np.minimum(top + 1, height - 1))
    return np.reshape(upper + (lower - upper) * (y - top), (step.size, -1))


def _apply_to_windows(step: op.Windowed, first: Array, second: Array = NO_WEIGHTS) -> Array:
    """Returns the value of a convolution, a pooling or one of their gradients."""
    windows = step.windows
    positions, taps, channels = windows.positions, windows.taps, windows.channels
    match step:
        case op.Convolution():
            kernels = _unflatten(second, 1, windows.depth, -1)[..., 0]
            result = kernels.swapaxes(-1, -2) @ first[..., windows.places.reshape(positions, -1), :]
        case op.TransposedConvolution():
            kernels = _unflatten(second, 1, -1, windows.depth)[..., 0]
            shares = kernels.swapaxes(-1, -2) @ _unflatten(first, positions, -1)
            return windows.scatter(_unflatten(shares, taps, channels))
        case op.KernelGradient():
            patches = first.swapaxes(-1, -2)[..., windows.places.reshape(positions, -1).T]
            gradient = np.moveaxis(_unflatten(second, positions, -1), -1, -3)
            result = np.moveaxis(patches @ np.ascontiguousarray(gradient), -3, -1)
        case op.Pooling():
            result = _REDUCTIONS[step.reduction](first[..., windows.places, :], axis=-3)
        case _:
            gets = np.ones((taps, 1, 1), bool)
            if second.size:
                gets = _unflatten(second, positions, 1, channels) == np.arange(taps)[:, None, None]
            return windows.scatter(np.where(gets, _unflatten(first, positions, 1, channels), 0))
    return np.asarray(result.reshape(*result.shape[:-3], step.size, result.shape[-1]))


def _join(parts: list[Array]) -> Array:
    """Concatenates the parts. Constants lack the axis of examples, and data that of members."""
    *members, _, examples = np.broadcast_shapes(*(part[..., :1, :].shape for part in parts))
    whole = [np.broadcast_to(part, (*members, part.shape[-2], examples)) for part in parts]
    return np.concatenate(whole, axis=-2)


def _apply_map(map: op.Map, sources: list[Array]) -> Array:
    if isinstance(map.formula, Untraced):  # a plugin's own Python is given examples × units
        rows = sources[0].swapaxes(-1, -2)
        values = map.formula.evaluate(map.output, x=rows.reshape(-1, map.size))
        turned = np.broadcast_to(values, (rows.size // map.size, map.size)).reshape(rows.shape)
        return turned.swapaxes(-1, -2)
    value = map.formula.evaluate(map.output, **dict(zip(map.variables, sources, strict=True)))
    is_whole = isinstance(value, np.ndarray) and value.shape[-2] == map.size
    if is_whole and all(x.ndim <= value.ndim and x.shape[-1] <= value.shape[-1] for x in sources):
        return np.asarray(value)
    shape = np.broadcast_shapes((map.size, 1), *(source.shape for source in sources))
    return np.broadcast_to(value, shape)
