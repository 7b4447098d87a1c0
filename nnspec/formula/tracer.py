"""A stand-in for an array that records element-wise arithmetic, and refuses everything else."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from nnspec.formula.node import ONE, PRIMITIVES, Node, apply, constant, variable

LARGEST_UNROLLED_POWER = 16


class Untraceable(Exception):
    """The message says what the formula did, and what to write instead."""

    def __init__(self, message: str, node: Node | None = None) -> None:
        super().__init__(message)
        self.node = node  # the value that Python wanted to look at
        self.place: tuple[str, int] | None = None  # a file and a line, where no traceback has them


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: ELEMENTWISE[name](traced(other), self)
    return lambda *arguments: ELEMENTWISE[name](*map(traced, arguments))


class Tracer:
    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    clip = _operator("clip")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise Untraceable(f"`{ufunc.__name__}` is not used element by element")
        return _call(ufunc.__name__, inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if options:
            raise Untraceable(f"`{function.__name__}` has named arguments; give them by position")
        return _call(function.__name__, inputs)

    def __bool__(self) -> NoReturn:
        raise Untraceable(
            "it branches on a value (`if`, `and`, `or`, `max`, `min`); "
            "use `np.where`, `&`, `|`, `np.maximum` or `np.minimum`",
            self.node,
        )

    def _as_python_number(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Untraceable(
            "it needs a value as a plain number or array (`float`, `math.exp`, `np.asarray`); "
            "apply NumPy's element-wise functions, such as `np.exp`, to the value itself",
            self.node,
        )

    __float__ = __int__ = __index__ = __round__ = __array__ = _as_python_number


def symbol(name: str) -> Tracer:
    return Tracer(variable(name))


def traced(value: Any) -> Tracer:
    if isinstance(value, Tracer):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real | np.bool_):
        return Tracer(constant(float(value)))
    raise Untraceable(f"it uses a {type(value).__name__} where a number belongs")


def primitive(operation: str) -> Callable[..., Any]:
    """Makes a primitive into a function of arrays or of tracers."""

    def function(*arguments: Any) -> Any:
        if called := getattr(arguments[0], "called", None):  # a traced array
            return called(operation, *arguments)
        if not any(isinstance(argument, Tracer) for argument in arguments):
            return PRIMITIVES[operation][1](*arguments)
        return Tracer(apply(operation, *(traced(argument).node for argument in arguments)))

    function.__name__ = operation
    return function


erf, sigmoid, softplus = primitive("erf"), primitive("sigmoid"), primitive("softplus")
where = primitive("where")


def _call(name: str, inputs: Any) -> Any:
    if name not in ELEMENTWISE:
        raise Untraceable(f"`{name}` is not one of the element-wise functions that compile")
    return ELEMENTWISE[name](*(None if value is None else traced(value) for value in inputs))


def _divide(top: Tracer, bottom: Tracer) -> Any:
    """Divides, but turns 1 / (1 + exp(-x)) into a sigmoid, whose slope cannot overflow."""
    terms = [term for term in bottom.node.arguments if term is not ONE]
    if bottom.node.operation == "add" and len(terms) == 1 and terms[0].operation == "exp":
        return top * sigmoid(-Tracer(terms[0].arguments[0]))
    return primitive("divide")(top, bottom)


def _negative(x: Tracer) -> Any:
    node = x.node
    return Tracer(node.arguments[0] if node.operation == "negative" else apply("negative", node))


def _power(base: Tracer, exponent: Tracer) -> Any:
    if exponent.node.equals(0.5):
        return np.sqrt(base)
    count = exponent.node.value if exponent.node.operation == "constant" else math.inf
    if abs(count) > LARGEST_UNROLLED_POWER or not count.is_integer():
        return primitive("power")(base, exponent)
    if count <= 0:
        return 1 / base**-count if count else traced(1)
    half = base ** (count // 2)
    return half * half * base if count % 2 else half * half


def _bitwise(operation: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Tracer) -> Any:
        if not all(x.node.is_boolean or x.node.equals(0) or x.node.equals(1) for x in arguments):
            raise Untraceable("`&`, `|` and `~` compile on comparisons only; write `(x > 0) & ...`")
        return operation(*arguments)

    return function


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    raised = x if low is None else np.maximum(x, low)
    return raised if high is None else np.minimum(raised, high)


def _rint(x: Any) -> Any:
    below = np.floor(x)
    return below + ((x - below > 0.5) | (x - below == 0.5) & (below % 2 == 1))


def _arcsinh(x: Any) -> Any:
    size = abs(x)
    near = np.log1p(size + x * x / (1 + np.sqrt(1 + x * x)))
    result = where(size > 1e9, np.log(size) + math.log(2), near)
    return where(x > 0, result, -result)


_and, _or, _not = primitive("and"), primitive("or"), primitive("not")

# NumPy's (and SciPy's) names for what compiles, in terms of the primitives.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: primitive(name) for name in PRIMITIVES},
    "divide": _divide,
    "negative": _negative,
    "power": _power,
    "float_power": _power,
    "clip": _clip,
    "rint": _rint,
    "round": _rint,
    "arcsinh": _arcsinh,
    "expit": sigmoid,
    "fabs": abs,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "heaviside": lambda x, tie: where(x > 0, 1, where(x < 0, 0, where(x == 0, tie, x))),
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: where(x < 0, np.ceil(x), np.floor(x)),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "fmax": lambda a, b: where((a >= b) | np.isnan(b), a, b),
    "fmin": lambda a, b: where((a <= b) | np.isnan(b), a, b),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda x: np.exp(x * math.log(2)),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": lambda a, b: np.maximum(a, b) + softplus(-abs(a - b)),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "not_equal": lambda a, b: _not(a == b),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logical_and": _and,
    "logical_or": _or,
    "logical_not": _not,
    "logical_xor": lambda a, b: _not(a) != _not(b),
    "bitwise_and": _bitwise(_and),
    "bitwise_or": _bitwise(_or),
    "bitwise_xor": _bitwise(np.not_equal),
    "invert": _bitwise(_not),
    "zeros_like": lambda x: traced(0),
    "ones_like": lambda x: traced(1),
    "full_like": lambda x, value: value,
}
