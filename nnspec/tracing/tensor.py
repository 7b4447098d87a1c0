"""A stand-in for an array of known shape, which records NumPy's work as operations of a graph.

Element-wise work only grows a formula. That becomes an operation when a sum, a product or another
shape needs its values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, partialmethod
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nnspec.arrays import Array, Indexes
from nnspec.formula import Formula, Node
from nnspec.formula.node import as_number, constant, substitute, variable, variables, walk
from nnspec.formula.tracer import ELEMENTWISE, Tracer, Untraceable, traced
from nnspec.graph import Operation, builder
from nnspec.graph.operations import Weights, unvarying
from nnspec.graph.operations import walk as walk_operations
from nnspec.graph.views import View, multiplied, reduced
from nnspec.graph.windows import Shape, Windows, find_windows

MOST_OPERATIONS = 500
MOST_NODES = 1000  # in the formula of one operation


class TooLarge(Untraceable):
    """An array with more elements than the recording allows."""


class Tape:
    """The operations of one recording. With `wide`, single numbers are in double precision."""

    def __init__(self, name: str, most_elements: int, wide: bool = False) -> None:
        self.name, self.most_elements, self.wide = name, most_elements, wide
        self._variables: dict[Operation, Node] = {}
        self._operations: dict[str, Operation] = {}
        self._made: dict[Hashable, Operation] = {}
        self._known: dict[int, dict[Node, Node]] = {}  # by size: the variable that holds a formula
        self._pictures: dict[Shape, None] = {}  # the shapes so far that have two or three axes

    def tensor(self, view: View) -> Tensor:
        return Tensor(self, self.variable(view.source), view.source.size, view.places)

    def variable(self, operation: Operation) -> Node:
        if operation not in self._variables:
            if len(self._variables) >= MOST_OPERATIONS:
                raise Untraceable(
                    f"it takes more than {MOST_OPERATIONS} operations; work on whole arrays, "
                    "not on their elements in a loop"
                )
            name = f"t{len(self._variables)}"
            self._variables[operation], self._operations[name] = variable(name), operation
        return self._variables[operation]

    def given(self, value: Any) -> Tensor:
        """Makes a constant of a number or an array."""
        if isinstance(value, Tensor):
            return value
        if (array := np.asarray(value)).dtype.kind not in "biuf":
            raise Untraceable(f"it uses a {type(value).__name__} where numbers belong")
        self.check(array.shape)
        if (array == array.flat[0]).all():
            return Tensor(self, constant(array.flat[0]), 1, np.zeros(array.shape, np.intp))
        numbers = self.tensor(View.of(builder.constant(self.name, array), *array.shape))
        return self.given(numbers != 0) if array.dtype == bool else numbers

    def check(self, shape: Sequence[int]) -> None:
        if not 0 < (size := math.prod(shape)) <= self.most_elements:
            raise (TooLarge if size else Untraceable)(
                f"it makes an array of shape {tuple(shape)}, "
                f"but each must have from 1 to {self.most_elements:,} elements"
            )
        if len(shape) in (2, 3):
            self._pictures[tuple(shape)] = None

    def find_windows(self, matrix: View, by_channel: bool = False) -> Windows | None:
        """Finds the windows that are a matrix's rows, in a shape that its source has been given."""
        shapes = (shape for shape in self._pictures if math.prod(shape) == matrix.source.size)
        return find_windows(matrix.places, sorted(shapes, key=len, reverse=True), by_channel)

    def computed(self, node: Node, size: int) -> Operation:
        """Makes the operation for a formula, which reuses what earlier ones have worked out."""
        known = self._known.setdefault(size, {})
        short = substitute(as_number(node), known)
        if short.operation == "variable" and self._operations[short.value].size == size:
            return self._operations[short.value]
        if len(walk([short])) > MOST_NODES:
            raise Untraceable(f"a formula in it has more than {MOST_NODES} operations")
        operands = {name: self._operations[name] for name in sorted(variables(short))}
        formula, double = Formula({"value": short}), self.wide and size == 1
        made = builder.apply(self.name, formula, operands, size=size, double=double)
        if variables(node):
            known[as_number(node)] = self.variable(made)
        return made

    def moved(self, source: Operation, places: Indexes) -> Node:
        """Makes a variable for these elements of the source, to be read beside other arrays."""
        key = source, places.tobytes()
        if key not in self._made:
            narrow = builder.elementwise(self.name, np.positive, source, double=False)
            self._made[key] = builder.take(narrow, places)
        return self.variable(self._made[key])


class Tensor(NDArrayOperatorsMixin):
    """The array `flat[places]`, where `node` gives each of the `length` elements of `flat`."""

    dtype = np.dtype(float)

    def __init__(self, tape: Tape, node: Node, length: int, places: Any) -> None:
        self.tape, self.node, self.length, self.places = tape, node, length, np.asarray(places)
        self.shape, self.size, self.ndim = self.places.shape, self.places.size, self.places.ndim
        tape.check(self.shape)

    def view(self) -> View:
        return View(self.tape.computed(self.node, self.length), self.places)

    def flat(self, order: Indexes | None = None) -> Operation:
        """Returns the elements row by row, or each in its own place of `order`."""
        source, places = self.view()
        return builder.take(source, places.ravel() if order is None else _lay_out(places, order))

    def beside(self, values: Any) -> Tensor:
        """Makes a constant of the same shape, whose elements lie in the same order."""
        laid = builder.constant(self.tape.name, _lay_out(values, self.places))
        return self.tape.tensor(View(laid, self.places))

    def arranged(self, places: Any) -> Tensor:
        return Tensor(self.tape, self.node, self.length, places)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `a += b` binds the name to the result, so nothing has to change in place.
        is_plain = options.pop("out", inputs)[0] is inputs[0] and not options
        if method != "__call__" or not is_plain:
            called = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
            raise Untraceable(f"it uses `{called}` in a way that does not compile")
        return self.called(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return self.called(function.__name__, *inputs, **options)

    def called(self, name: str, *inputs: Any, **options: Any) -> Any:
        """Records a call of NumPy's function of this name."""
        if name in FUNCTIONS:
            return FUNCTIONS[name](self.tape, *inputs, **options)
        if name not in ELEMENTWISE:
            raise Untraceable(f"`{name}` is not one of the functions that compile")
        if name == "clip":
            names = ("a_min", "min"), ("a_max", "max")
            limits = [options.pop(old, options.pop(new, None)) for old, new in names]
            inputs = (*inputs, *limits[len(inputs) - 1 :])
        if options.keys() - {"dtype"}:
            raise Untraceable(f"`{name}` has named arguments; give them by position")
        return _elementwise(self.tape, ELEMENTWISE[name], inputs)

    def _method(self, name: str, *inputs: Any, **options: Any) -> Any:
        return self.called(name, self, *inputs, **options)

    def _reshaping(self, name: str, *inputs: Any, **options: Any) -> Tensor:
        return self.arranged(getattr(self.places, name)(*inputs, **options))

    sum, mean, var, std, max, min, dot, clip = map(
        partial(partialmethod, _method), ("sum", "mean", "var", "std", "max", "min", "dot", "clip")
    )
    reshape, ravel, flatten, transpose, swapaxes, squeeze, repeat, copy = map(
        partial(partialmethod, _reshaping),
        ("reshape", "ravel", "flatten", "transpose", "swapaxes", "squeeze", "repeat", "copy"),
    )

    @property
    def T(self) -> Tensor:
        return self.arranged(self.places.T)

    def astype(self, dtype: Any) -> Tensor:
        if np.dtype(dtype).kind != "f":
            raise Untraceable("`astype` compiles for floats only; use `np.floor` or a comparison")
        return Tensor(self.tape, as_number(self.node), self.length, self.places)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.arranged, self.places)

    def __getitem__(self, key: Any) -> Tensor:
        if any(isinstance(index, Tensor) for index in (key if isinstance(key, tuple) else [key])):
            raise Untraceable("it picks elements by their values; use `np.where`")
        return self.arranged(self.places[key])

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Untraceable("it assigns to part of an array; use `np.where` or `np.concatenate`")

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            raise Untraceable(f"`{name}` is not one of the functions that compile")
        raise AttributeError(f"an array has no attribute `{name}`")

    def __bool__(self) -> bool:
        return bool(Tracer(self.node))

    def _as_python_number(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Untraceable(
            "it needs a value as a plain number or array (`float`, `math.exp`, `np.array`); "
            "apply NumPy's functions, such as `np.exp` and `np.stack`, to the value itself"
        )

    __float__ = __int__ = __index__ = __round__ = __array__ = _as_python_number


def _lay_out(values: Array, order: Indexes) -> Array:
    """Makes a vector in which each of the values stands where `order` says."""
    laid = np.empty(order.size, values.dtype)
    laid[order] = values
    return laid


def _elementwise(tape: Tape, function: Callable[..., Any], inputs: Sequence[Any]) -> Tensor:
    """Applies a function. The result keeps the order of the first input that is not broadcast."""
    tensors = [None if tensor is None else tape.given(tensor) for tensor in inputs]
    present = [tensor for tensor in tensors if tensor is not None]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in present))
    tape.check(shape)
    size = math.prod(shape)
    if all(tensor.length == 1 for tensor in present):
        size, order = 1, np.zeros(shape, np.intp)
    else:
        whole = (x.places.reshape(shape) for x in present if x.length == size == x.size)
        whole = (places for places in whole if np.bincount(places.ravel()).max() == 1)
        order = next(whole, np.arange(size).reshape(shape))

    def operand(tensor: Tensor) -> Tracer:
        places = np.broadcast_to(tensor.places, shape)
        if not tensor.node.varies or (tensor.length == size and np.array_equal(places, order)):
            return Tracer(tensor.node)
        wanted = places.ravel()[:1] if tensor.length == 1 else _lay_out(places, order)
        node = tape.moved(tensor.view().source, wanted)
        return Tracer(node) != 0 if tensor.node.is_boolean else Tracer(node)

    result = function(*(None if tensor is None else operand(tensor) for tensor in tensors))
    return Tensor(tape, traced(result).node, size, order)


def _reduce(
    reduction: Literal["sum", "max"],
    tape: Tape,
    a: Tensor,
    axis: Any = None,
    *,
    keepdims: bool = False,
) -> Tensor:
    shape = np.max(a.places, axis, keepdims=keepdims).shape  # NumPy checks the axes
    axes = np.arange(a.ndim) if axis is None else np.atleast_1d(axis)
    rows = np.moveaxis(a.places, tuple(axes), range(-len(axes), 0)).reshape(math.prod(shape), -1)
    order = np.argsort(rows.min(axis=1), kind="stable")  # as they lie, so that none need move
    groups = View(a.view().source, rows[order])
    # A picture's windows have more axes than it has, whether they are slid or made by reshaping.
    rising = View(groups.source, np.sort(groups.places))
    if a.ndim > 3 and (windows := tape.find_windows(rising, by_channel=True)):
        result = builder.pool(tape.name, reduction, groups.source, windows)
    else:
        result = reduced(tape.name, reduction, groups)
    return tape.tensor(View(result, np.argsort(order).reshape(shape)))


def _mean(tape: Tape, a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = a.sum(axis, keepdims=keepdims)
    return total / (a.size // total.size)


def _var(tape: Tape, a: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    total = np.square(a - a.mean(axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return total / (a.size // total.size - ddof)


def _root(square: Any) -> Any:
    """Takes a square root whose slope at zero is zero, as that of a norm is taken to be."""
    return np.where(square == 0, 0.0, np.sqrt(square))


def _norm(tape: Tape, x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if is_of_vectors else "fro"):
        x.view()  # so that a costly formula is worked out once, for the norm and for what follows
        return _root(np.square(x).sum(axis, keepdims=keepdims))
    if not is_of_vectors or ord not in (1, np.inf):
        raise Untraceable(f"`norm` with `ord={ord!r}` does not compile for this shape")
    return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)


def _matmul(tape: Tape, a: Any, b: Any) -> Tensor:
    left, right = tape.given(a), tape.given(b)
    if not (left.ndim and right.ndim) or left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"`@` cannot multiply the shapes {left.shape} and {right.shape}")
    depth, stack = left.shape[-1], np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = stack + left.shape[-2:-1] + right.shape[1:][-1:]
    tape.check(shape)
    if right.ndim <= 2:  # a stack times one matrix is one taller matrix times it
        first, second = left.places.reshape(1, -1, depth), right.places.reshape(1, depth, -1)
    else:
        first, second = (
            np.broadcast_to(matrix, stack + matrix.shape[-2:]).reshape(-1, *matrix.shape[-2:])
            for matrix in (np.atleast_2d(left.places), right.places)
        )
    views = View(left.view().source, first), View(right.view().source, second)
    product, places = _multiply_by_shared_matrix(tape, *views) or multiplied(tape.name, *views)
    return tape.tensor(View(product, places.reshape(shape)))


def _multiply_by_shared_matrix(tape: Tape, left: View, right: View) -> View | None:
    """Makes a Convolution if many rows meet one matrix of weights, and else returns None."""
    (count, rows, depth), columns = left.places.shape, right.places.shape[-1]
    fixed = unvarying(walk_operations([left.source, right.source]))
    learns = any(isinstance(step, Weights) for step in walk_operations([right.source]))
    if count > 1 or rows == 1 or left.source in fixed or not (learns and right.source in fixed):
        return None
    order = np.argsort(left.places[0, 0], kind="stable")
    patches = View(left.source, left.places[0][:, order])
    picture, windows = left.source, tape.find_windows(patches)
    if columns == 1 and not (windows and windows.taps > 1):
        return None  # a vector of weights is quicker as a dot product
    if not windows:
        picture, windows = patches.flat(), Windows((1, rows, depth))
    kernels = View(right.source, right.places[0][order]).flat()
    return View.of(builder.convolve(tape.name, picture, kernels, windows), 1, rows, columns)


def _dot(tape: Tape, a: Any, b: Any) -> Any:
    if np.ndim(b) > 2:
        raise Untraceable("`dot` compiles for vectors and matrices; use `@`")
    return a @ b if np.ndim(a) and np.ndim(b) else a * b


def _arrange(name: str, tape: Tape, array: Tensor, *inputs: Any, **options: Any) -> Any:
    """Records a NumPy function that only moves elements, by applying it to their places."""
    function = getattr(np, name, None) or getattr(np.lib.stride_tricks, name)
    moved = function(array.places, *inputs, **options)
    return list(map(array.arranged, moved)) if isinstance(moved, list) else array.arranged(moved)


def _join(name: str, tape: Tape, arrays: Sequence[Any], *inputs: Any, **options: Any) -> Tensor:
    tensors = [tape.given(part) for part in arrays]
    whole = builder.join(tape.name, [part.flat() for part in tensors])
    starts = np.cumsum([0, *(part.size for part in tensors)])
    places = [
        start + np.arange(part.size).reshape(part.shape)
        for start, part in zip(starts, tensors, strict=False)
    ]
    return tape.tensor(View(whole, getattr(np, name)(places, *inputs, **options)))


def _pad(
    tape: Tape, array: Tensor, pad_width: Any, mode: str = "constant", constant_values: float = 0
) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Untraceable(f"`pad` with `mode={mode!r}` does not compile")
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    tape.check((widths.sum(axis=1) + array.shape).tolist())
    numbers = np.arange(array.size).reshape(array.shape)
    spare = {"constant_values": array.size} if mode == "constant" else {}
    places = np.pad(numbers, widths, mode, **spare)  # type: ignore[call-overload]
    if spare and constant_values == 0 and array.ndim == 3 and not widths[2].any():
        top, bottom, left, right = widths[:2].ravel().tolist()
        height, width, channels = array.shape
        padded = builder.pad(array.flat(), (height, width, channels), (top, bottom, left, right))
    else:
        whole = builder.join(tape.name, [array.flat(), tape.given([constant_values]).flat()])
        padded = builder.take(whole if spare else array.flat(), places.ravel())
    return tape.tensor(View.of(padded, *places.shape))


_ARRANGING = (
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "copy"),
    *("atleast_1d", "atleast_2d", "broadcast_to", "repeat", "tile", "roll", "flip", "take"),
    *("split", "array_split", "diagonal", "sliding_window_view"),
)
_JOINING = ("concatenate", "stack", "hstack", "vstack", "column_stack")

# NumPy's names for what compiles beyond its element-wise functions. Each is given the tape first.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_arrange, name) for name in _ARRANGING},
    **{name: partial(_join, name) for name in _JOINING},
    "sum": partial(_reduce, "sum"),
    "max": partial(_reduce, "max"),
    "amax": partial(_reduce, "max"),
    "min": lambda tape, a, *inputs, **options: -(-a).max(*inputs, **options),
    "amin": lambda tape, a, *inputs, **options: a.min(*inputs, **options),
    "mean": _mean,
    "var": _var,
    "std": lambda *inputs, **options: _root(_var(*inputs, **options)),
    "norm": _norm,
    "matmul": _matmul,
    "dot": _dot,
    "pad": _pad,
    "outer": lambda tape, a, b: np.reshape(a, (-1, 1)) @ np.reshape(b, (1, -1)),
    "shape": lambda tape, a: a.shape,
    "ndim": lambda tape, a: a.ndim,
    "size": lambda tape, a, axis=None: np.size(a.places, axis),
}
