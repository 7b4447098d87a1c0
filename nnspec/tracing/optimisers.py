"""Optimisers that take whole arrays or draw random numbers, in their own Python and as a graph."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import SpecError
from nnspec.formula.probing import line_in
from nnspec.formula.purity import impurity
from nnspec.formula.trace import with_settings
from nnspec.formula.tracer import Untraceable
from nnspec.graph import Graph
from nnspec.graph.operations import Input
from nnspec.graph.views import View
from nnspec.protocols import Optimiser, OptimiserTraits, Traits
from nnspec.tracing.formulas import STATE, code_of, plugin_fault, plugin_name, recall, start_state
from nnspec.tracing.layers import agrees
from nnspec.tracing.tensor import Tape

NOISE = "noise"  # starts the name of each input of uniform draws; their stream's number follows
MOST_ELEMENTS = 100_000_000  # in any array of an update
_SETTLING_STEPS = 8  # within which the shapes of a state must stop changing

# From a stream's number and a shape, to numbers between 0 and 1.
Uniform = Callable[[int, tuple[int, ...]], Any]


class Draws:
    """The argument `random`. Its usual methods are formulas of uniform draws, so they compile.

    Without a `size`, a draw has the `usual` shape. Any other method is that of the `rest`.
    """

    def __init__(
        self, uniform: Uniform, usual: tuple[int, ...], rest: Callable[[], np.random.Generator]
    ) -> None:
        self._uniform, self._usual, self._rest, self._streams = uniform, usual, rest, 0

    def random(self, size: Any = None) -> Any:
        self._streams += 1
        shape = self._usual if size is None else tuple(np.atleast_1d(size).tolist())
        return self._uniform(self._streams - 1, shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(self._size(size, low, high))

    def standard_normal(self, size: Any = None) -> Any:
        """Draws normal numbers by Box and Muller's method."""
        return np.sqrt(-2 * np.log(self.random(size))) * np.cos(2 * np.pi * self.random(size))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * self.standard_normal(self._size(size, loc, scale))

    def _size(self, size: Any, *settings: Any) -> Any:
        return np.broadcast_shapes(self._usual, *map(np.shape, settings)) if size is None else size

    @cached_property
    def _generator(self) -> np.random.Generator:
        return self._rest()

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._generator, name)
        if not self._usual or "size" not in (names := list(inspect.signature(method).parameters)):
            return method

        def for_each_weight(*inputs: Any, **options: Any) -> Any:
            is_sized = len(inputs) > names.index("size")
            return method(*inputs, **(options if is_sized else {"size": self._usual} | options))

        return for_each_weight


@dataclass(frozen=True, eq=False)
class Group:
    """The weights that one call of `update` is given."""

    name: str
    places: Indexes  # among the flat weights, in the shape that `update` sees
    pace: float | Floats  # one for them all, or one each
    state: Mapping[str, Floats]  # as it starts, in the shapes that it settles into

    def key(self, part: str) -> str:
        """Names a part of its state, among those of all the groups."""
        return f"{STATE}{part}:{self.name}"


@dataclass(frozen=True, eq=False)
class ScopedUpdate:
    """The NumPy engine calls `step` on real arrays, and a kernel runs the `graph` of the same."""

    optimiser: Optimiser
    groups: tuple[Group, ...]
    refusal: str = ""  # why there is no graph, if there is none

    @cached_property
    def traits(self) -> OptimiserTraits:
        return OptimiserTraits.of(self.optimiser)

    @property
    def rate(self) -> float | None:
        return self.traits.rate

    @property
    def ignores_slope(self) -> bool:
        return self.traits.ignores_slope

    @property
    def start(self) -> dict[str, Floats]:
        return {group.key(part): x for group in self.groups for part, x in group.state.items()}

    @cached_property
    def _takes(self) -> Mapping[str, object]:
        return inspect.signature(self.optimiser.update).parameters

    def step(
        self,
        group: Group,
        values: Mapping[str, Any],
        uniform: Uniform,
        rest: Callable[[], np.random.Generator],
    ) -> dict[str, Any]:
        """Returns the new `weight` and state, from the old and `gradient`, `loss` and `rate`."""
        optimiser, shape = self.optimiser, group.places.shape
        values = {name: _copy_value(value) for name, value in values.items()}
        if self.rate is not None:
            optimiser = with_settings(optimiser, {"rate": values["rate"] * group.pace})
        draws = Draws(uniform, () if self.traits.scope else shape, rest)
        extras = {"loss": values["loss"], "random": draws}
        weight, state = optimiser.update(
            values["weight"],
            values["gradient"],
            {part: values[group.key(part)] for part in group.state},
            **{name: value for name, value in extras.items() if name in self._takes},
        )
        if (state or {}).keys() != group.state.keys():
            raise ValueError("`update` must return a state with the same names as `start`")
        if np.shape(weight) != shape:
            raise ValueError(f"`update` was given weights of shape {shape}, not {np.shape(weight)}")
        return {"weight": weight, **{group.key(part): state[part] for part in group.state}}

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns what goes wrong in the plugin into an error at its line."""
        try:
            with np.errstate(all="ignore"):
                yield
        except SpecError:
            raise
        except Exception as fault:
            place = line_in(code_of(self.optimiser), fault)
            raise plugin_fault(self.optimiser, fault, place) from fault

    def graph(self, group: Group, order: Indexes) -> Graph:
        """Traces `step`. Each array shaped like the weights is stored in the places of `order`."""
        tape = Tape(group.name, MOST_ELEMENTS, wide=True)

        def read(name: str, shape: tuple[int, ...], wide: bool = True) -> Any:
            places = lying(shape, order)
            source = Input(name, places.size, double=wide and places.size == 1)
            return tape.tensor(View(source, places))

        def uniform(stream: int, shape: tuple[int, ...]) -> Any:
            return tape.tensor(View.of(Input(f"{NOISE}{stream}", int(np.prod(shape))), *shape))

        def refuse() -> np.random.Generator:
            raise Untraceable("only `normal`, `standard_normal`, `uniform` and `random` compile")

        shapes = {group.key(part): array.shape for part, array in group.state.items()}
        values = {name: read(name, shape) for name, shape in shapes.items()}
        values |= {name: read(name, order.shape, wide=False) for name in ("weight", "gradient")}
        values |= {name: read(name, ()) for name in ("loss", "rate")}
        if np.ndim(group.pace):  # in the weights' order, which it would otherwise upset
            group = replace(group, pace=values["weight"].beside(group.pace))
        with np.errstate(all="ignore"):
            results = self.step(group, values, uniform, refuse)
        shapes["weight"], outputs = order.shape, {}
        for name, shape in shapes.items():
            result = tape.given(results[name])
            whole = result.arranged(np.broadcast_to(result.places, shape))
            outputs[name] = whole.flat(lying(shape, order))
        return Graph(outputs)


def lying(shape: tuple[int, ...], order: Indexes) -> Indexes:
    """Gives each element's place: that in `order` if the shapes match, or else row by row."""
    return order if shape == order.shape else np.arange(int(np.prod(shape))).reshape(shape)


def scoped_update(
    optimiser: Optimiser, places: Mapping[str, Indexes], pace: Floats
) -> ScopedUpdate:
    """Groups the parameters, whose `places` are given by name, and leaves out the frozen ones."""
    update, free = ScopedUpdate(optimiser, ()), pace != 0
    if update.traits.scope == "network":
        places = {"network": np.flatnonzero(free)}
    with update.blamed():
        groups = [_make_group(update, name, x, pace) for name, x in places.items() if free[x].any()]
    update = replace(update, groups=tuple(groups))
    try:
        _check_traces(update)
    except Exception as fault:
        place = line_in(code_of(optimiser), fault)
        reason = f"`{plugin_name(optimiser)}` does not compile: on line {place.line}, {fault}"
        return replace(update, refusal=reason)
    return update


def _make_group(update: ScopedUpdate, name: str, places: Indexes, paces: Floats) -> Group:
    """Makes a group, and tries `update` on it until the shapes of its state settle."""
    factors = paces[places].astype(float)
    pace = float(factors.max()) if (factors[factors != 0] == factors.max()).all() else factors
    optimiser = update.optimiser
    if update.rate is not None:
        optimiser = with_settings(optimiser, {"rate": update.rate * pace})
    start = {k.removeprefix(STATE): np.array(x, float) for k, x in start_state(optimiser).items()}
    group = Group(name, places, pace, start)
    try:
        return _settle_shapes(update, group)
    except Exception:  # it may treat as an array what starts as a number
        return _settle_shapes(update, _grow(group, dict.fromkeys(start, places.shape)))


def _settle_shapes(update: ScopedUpdate, group: Group) -> Group:
    for _ in range(_SETTLING_STEPS):
        results = _try_step(update, group)[1]
        grown = _grow(group, {part: np.shape(results[group.key(part)]) for part in group.state})
        if all(array.shape == group.state[part].shape for part, array in grown.state.items()):
            return group
        group = grown
    raise ValueError("the shapes of its state keep changing")


def _grow(group: Group, shapes: Mapping[str, tuple[int, ...]]) -> Group:
    state = {part: array + np.zeros(shapes[part]) for part, array in group.state.items()}
    return replace(group, state=state)


def _try_step(update: ScopedUpdate, group: Group) -> tuple[dict[str, Any], dict[str, Any]]:
    """Takes a step from made-up values, and returns those and the results."""
    random, shape = np.random.default_rng(0), group.places.shape
    values: dict[str, Any] = {name: random.normal(size=shape) for name in ("weight", "gradient")}
    values |= {"loss": 0.7, "rate": update.rate or 1.0}
    values |= {group.key(part): array for part, array in group.state.items()}

    def uniform(stream: int, shape: tuple[int, ...]) -> Any:
        return values.setdefault(f"{NOISE}{stream}", random.uniform(0.01, 0.99, shape))

    return values, update.step(group, values, uniform, lambda: random)


def _copy_value(value: Any) -> Any:
    """Copies an array, so that a plugin may change it. A single number becomes Python's."""
    if isinstance(value, np.ndarray):
        return value.copy() if value.ndim else value.item()
    return value


def _check_traces(update: ScopedUpdate) -> None:
    if not Traits.of(update.optimiser).traced:
        raise Untraceable("it sets `traced = False`")
    for shape, group in {group.places.shape: group for group in update.groups}.items():
        question = _check_trace, shape, np.ndim(group.pace)
        recall(update.optimiser, question, partial(_check_trace, update, group))


def _check_trace(update: ScopedUpdate, group: Group) -> None:
    """Checks that the group's graph gives what the plugin's own Python does."""
    graph = update.graph(group, np.arange(group.places.size).reshape(group.places.shape))
    if fault := impurity(update.optimiser, "update", arrays=True):
        raise fault
    with np.errstate(all="ignore"):
        values, real = _try_step(update, group)
    traced = graph.values({name: np.reshape(x, (-1, 1)) for name, x in values.items()})
    for name, output in graph.outputs.items():
        if not agrees(traced[output], np.broadcast_to(real[name], np.shape(values[name]))):
            raise Untraceable("its result depends on more than its arguments' values")
