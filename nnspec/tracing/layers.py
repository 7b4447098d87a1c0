"""From a layer plugin's NumPy to operations, only where the two visibly agree."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import SpecError, error
from nnspec.formula.probing import line_in
from nnspec.formula.purity import impurity
from nnspec.formula.tracer import Untraceable
from nnspec.graph import Graph, Operation, Parameter
from nnspec.graph.operations import Input, Weights, walk
from nnspec.graph.views import View
from nnspec.graph.windows import Shape
from nnspec.protocols import LayerPlugin, LayerTraits, WrongShape
from nnspec.tracing.formulas import code_of, plugin_name
from nnspec.tracing.tensor import Tape, TooLarge
from nnspec.wording import describe_shape, snake_case

MOST_PARAMETERS = 50_000_000  # of one layer
MOST_VALUES = 10_000_000  # that one example's pass through a layer works out
MOST_STEPS = 2000
SMALLER_PICTURES = "use fewer channels, smaller windows or a longer stride, or shrink the pictures"
WHAT_COMPILES = (
    "`forward` may use element-wise NumPy, `@`, `sum`, `mean`, `var`, `max`, `np.linalg.norm`, "
    "`reshape`, `.T`, slices, `np.pad`, `sliding_window_view` and `np.concatenate`"
)


class TracedLayer(NamedTuple):
    steps: tuple[Operation, ...]  # from an Input and some Weights; the last is the result
    shape: Shape  # of that result


def arrange_inputs(plugin: LayerPlugin, shapes: Sequence[Shape]) -> Indexes:
    """Returns the array `x` that a plugin sees, as places in its sources laid end to end.

    A `shaped` plugin's sources are joined along their last axis, and a `stacked` one's along a
    new first axis. Shapes that cannot be joined are an error.
    """
    traits, sizes = LayerTraits.of(plugin), list(map(math.prod, shapes))
    places = np.arange(sum(sizes))
    if not (traits.shaped or traits.stacked):
        return places
    kept = slice(None) if traits.stacked else slice(-1)
    for other in (shape for shape in shapes if shape[kept] != shapes[0][kept]):
        first, second = describe_shape(shapes[0]), describe_shape(other)
        needs = "one shape" if traits.stacked else "shapes that differ only in their channels"
        message = f"the sources of {_describe(plugin)} need {needs}, not {first} and {second}"
        advice = "with `padding = same`, a convolution keeps its picture's height and width"
        raise error("wrong-shape", message, help=advice if shapes[0][:-1] != other[:-1] else None)
    parts = list(map(np.reshape, np.split(places, np.cumsum(sizes)[:-1]), shapes))
    if not traits.stacked:
        return np.concatenate(parts, axis=-1)
    return np.stack(parts) if traits.shaped else np.stack(parts).reshape(len(parts), -1)


def trace_layer(plugin: LayerPlugin, shapes: Sequence[Shape]) -> TracedLayer:
    """Traces a plugin's `forward`, for sources of these shapes.

    The parameters lie in a flat array of their own. Any that `forward` never reads is left out.
    """
    random, places = _LimitedGenerator(np.random.PCG64(0)), arrange_inputs(plugin, shapes)
    start = first_parameters(plugin, places.shape, random)
    with _blaming(plugin, "forward"):
        steps, shape = _record_steps(plugin, places, start)
        if fault := impurity(plugin, "forward", arrays=True):
            raise fault
        # Not at the start itself, where ones and zeros would hide a difference.
        probe = {name: array + random.uniform(0, 0.1, array.shape) for name, array in start.items()}
        x = random.uniform(0.1, 1, places.size) * random.choice([-1, 1], places.size)
        flat = np.concatenate([np.empty(0), *probe.values()], axis=None)
        graph = Graph({"output": steps[-1]})
        outputs = graph.values({"x": x[:, None]}, flat)[steps[-1]][:, 0]
        if not agrees(outputs, plugin.forward(x[places], probe)):
            raise Untraceable(
                "its result depends on more than its arguments, or it changes an array in place"
            )
        _check_traits(LayerTraits.of(plugin), steps, places.shape)
    return TracedLayer(steps, shape)


def measure_layer(plugin: LayerPlugin, shapes: Sequence[Shape]) -> Shape:
    """Returns the shape that a plugin gives for these sources, without trying it on numbers."""
    random, places = _LimitedGenerator(np.random.PCG64(0)), arrange_inputs(plugin, shapes)
    start = first_parameters(plugin, places.shape, random)
    with _blaming(plugin, "forward"):
        return _record_steps(plugin, places, start).shape


def first_parameters(
    plugin: LayerPlugin,
    shape: Shape,
    random: np.random.Generator,
    shapes: Mapping[str, tuple[int, ...]] = {},
) -> dict[str, Floats]:
    """Calls `start` for an `x` of this shape, and checks the result against earlier `shapes`."""
    with _blaming(plugin, "start"):
        given = plugin.start(shape if LayerTraits.of(plugin).shaped else shape[-1], random)
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise ValueError("it must return a dict of named arrays, which may be empty")
        _check_count(sum(np.size(array) for array in given.values()))
        start: dict[str, Floats] = {
            name: np.array(array, np.float64) for name, array in given.items()
        }
        for name, array in start.items():
            if not array.size or not np.isfinite(array).all():
                raise ValueError(f"the parameter `{name}` is empty, or is not finite")
        if any(name not in start or start[name].shape != shapes[name] for name in shapes):
            raise ValueError("it must give the same names and shapes every time")
    return start


def agrees(traced: Floats, real: Any) -> bool:
    """Whether a graph gave what the plugin's own Python does, wherever that is finite."""
    traced, real = np.ravel(traced), np.ravel(real).astype(float)
    finite = np.isfinite(real)
    tolerance = 1e-8 * np.abs(real[finite]).max(initial=1e-3)
    return traced.shape == real.shape and np.allclose(traced[finite], real[finite], 0, tolerance)


def _check_traits(traits: LayerTraits, steps: Sequence[Operation], shape: Shape) -> None:
    """Raises ValueError unless `forward` reads the parameters that the plugin's traits name."""
    read = {x.parameter.name: x.parameter.shape for x in steps if isinstance(x, Weights)}
    if any(read.get(name) != shape[-1:] for name in traits.moments or ()):
        raise ValueError("it must read both its `moments`, each with a value for every channel")
    weights = read.get("weights", ())
    if traits.initialised and not (len(weights) == 2 and read.get("biases") == weights[:1]):
        raise ValueError(
            "being `initialised`, it must read `weights` (units × fan-in) and `biases`"
        )


def _record_steps(plugin: LayerPlugin, places: Indexes, start: Mapping[str, Floats]) -> TracedLayer:
    inputs = places.size
    most_elements = max(MOST_VALUES, inputs, *(array.size for array in start.values()))
    tape, parameters, place = Tape("step", most_elements), {}, 0
    for name, values in start.items():
        weights = Weights(name, values.size, parameter=Parameter(name, values.shape, place))
        parameters[name] = tape.tensor(View.of(weights, *values.shape))
        place += values.size
    x = View(Input("x", inputs), places).flat()
    output = plugin.forward(tape.tensor(View.of(x, *places.shape)), parameters)
    if output is None or isinstance(output, tuple | list):
        raise ValueError("it must return one vector; `np.concatenate` joins several")
    if (output := tape.given(output)).ndim != 1 and not LayerTraits.of(plugin).shaped:
        advice = "`.reshape(-1)` makes one"
        raise ValueError(f"it must return a vector, not an array of shape {output.shape}; {advice}")
    steps = walk([output.flat()])
    if not any(isinstance(step, Input) for step in steps):
        raise ValueError("its result does not depend on its inputs")
    if len(steps) > MOST_STEPS:
        raise Untraceable(f"it takes more than {MOST_STEPS} operations; work on whole arrays")
    count = sum(step.size for step in steps if not isinstance(step, Weights))
    if count > MOST_VALUES:
        raise _TooMany(
            f"works out {count:,} values for each example, and the limit is {MOST_VALUES:,}"
        )
    return TracedLayer(tuple(steps), output.shape or (1,))


class _TooMany(Exception):
    """More parameters or values than a layer may have."""


def _check_count(count: int) -> None:
    if count > MOST_PARAMETERS:
        raise _TooMany(f"has {count:,} parameters or more, and the limit is {MOST_PARAMETERS:,}")


class _LimitedGenerator(np.random.Generator):
    """Refuses a draw that is too large for a layer, before it fills the memory."""

    def __getattribute__(self, name: str) -> Any:
        method = super().__getattribute__(name)
        if name not in ("normal", "standard_normal", "uniform", "random"):
            return method

        def checked(*inputs: Any, **options: Any) -> Any:
            by_place = inputs[2:] if name in ("normal", "uniform") else inputs
            if (size := options.get("size", by_place[0] if by_place else None)) is not None:
                _check_count(math.prod(np.atleast_1d(size).tolist()))
            return method(*inputs, **options)

        return checked


def _describe(plugin: LayerPlugin) -> str:
    return f"the layer `{snake_case(plugin_name(plugin))}`"


@contextmanager
def _refusing_huge_arrays() -> Iterator[None]:
    """Recognises NumPy's errors for a size that it cannot even ask the memory for."""
    try:
        yield
    except (ValueError, OverflowError) as fault:
        if not re.search("array is too big|Maximum allowed|too large to convert to C", str(fault)):
            raise
        raise MemoryError from fault


@contextmanager
def _blaming(plugin: LayerPlugin, method: str) -> Iterator[None]:
    """Turns what goes wrong in a method into an error at the line of the plugin that it was on."""
    layer, code = _describe(plugin), code_of(getattr(plugin, method))
    try:
        with np.errstate(all="ignore"), _refusing_huge_arrays():
            yield
    except SpecError:
        raise
    except (_TooMany, TooLarge, MemoryError) as fault:
        cause = "needs more memory than there is" if isinstance(fault, MemoryError) else fault
        cause = f"is too large: {fault}" if isinstance(fault, TooLarge) else cause
        # A picture's size is the spec's doing, and not the plugin's.
        is_shaped = LayerTraits.of(plugin).shaped
        place = None if is_shaped else line_in(code, fault)
        advice = SMALLER_PICTURES if is_shaped else "use fewer units or inputs"
        raise error("too-large", f"{layer} {cause}", place, advice) from fault
    except Untraceable as fault:
        place = line_in(code, fault)
        message = f"{layer} does not compile: {fault}"
        raise error("untraced-formula", message, place, WHAT_COMPILES) from fault
    except WrongShape as fault:
        raise error("wrong-shape", f"{layer} {fault}", help=fault.advice) from fault
    except Exception as fault:
        kind = "" if isinstance(fault, ValueError) else f"{type(fault).__name__}: "
        message = f"`{method}` of {layer} failed: {kind}{str(fault).strip()}"
        raise error("plugin-failed", message, line_in(code, fault)) from fault
