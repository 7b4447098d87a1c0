"""Finds out by trial whether code that does not compile still works element by element.

The same elements are given in other company, order, number and shape, which must change no result.
"""

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from traceback import walk_stack, walk_tb
from types import CodeType
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Span, locate_code
from nnspec.formula.tracer import ELEMENTWISE, Untraceable

# Runs the code on arrays of one shape, each of which is asked for by name, and gives its results.
Trial = Callable[[Callable[[str], Any]], Sequence[Any]]

_COUNT = 24
_ALL = np.arange(_COUNT)
_LAYOUTS = (
    _ALL,
    _ALL * 7 % _COUNT,
    _ALL[1:13],
    _ALL.reshape(4, 6),
    _ALL[::-1].reshape(8, 3),
    *_ALL[:4, None],
    np.resize(_ALL, 2400),
)
# The second set of sizes passes the thresholds of clipping.
_SIZES = (np.linspace(0.05, 2, _COUNT), np.geomspace(1e-6, 1e6, _COUNT))
_REPEATS = 8
# Functions that do not compile, but are never what joins the elements.
_HARMLESS = "around copy empty_like i0 interp isclose nan_to_num ndim piecewise polyval select sinc"
_REDUCING = "@ argsort cumsum dot max mean median min norm softmax sort std sum svd var"


def line_across_elements(trial: Trial, code: CodeType, refused: Span) -> Span | None:
    """Finds the line at which the code works across its elements, or None if there is none.

    `refused` is where tracing stopped, which may be an earlier line that is element-wise.
    """
    for sizes in _SIZES:
        if layouts := _find_differing_layouts(trial, sizes):
            watched = (_watch_for_line(trial, sizes, layout, code) for layout in layouts)
            return next(filter(None, watched), None) or _find_reducing_line(code) or refused
    return None


def line_in(code: CodeType, fault: BaseException | None = None) -> Span:
    """Finds the last line of the code's file that a fault passed, or else the code's first."""
    if isinstance(fault, Untraceable) and fault.place and fault.place[0] == code.co_filename:
        return locate_code(code.co_filename, fault.place[1])
    frames = walk_tb(fault.__traceback__ if fault else None)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    return locate_code(code.co_filename, lines[-1] if lines else code.co_firstlineno)


class SteadyRandom:
    """Stands for a generator. All its draws are alike, so that noise looks like no dependence."""

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * np.full(size or (), 0.25)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self.normal(low, high - low, size)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        draw = getattr(np.random.default_rng(0), name)
        return lambda *given, **named: np.full_like(draw(*given, **named), 0.25)


def _find_differing_layouts(trial: Trial, sizes: Floats) -> tuple[Indexes, ...]:
    """Finds layouts whose results show that elements depend on each other."""
    outcomes = [(layout, _run_trial(trial, sizes, layout)) for layout in _LAYOUTS]
    tried = [(layout, results) for layout, results in outcomes if results is not None]
    for layout, results in tried:
        if not all(result.shape == layout.shape for result in results):
            return (layout,)
        first, expected = tried[0]
        if _agree(first, expected, layout, results):
            continue
        if _repeats(trial, sizes, first, expected) and _repeats(trial, sizes, layout, results):
            return first, layout
        return (first,) if _spreads_nan(trial, first) else ()
    return ()


def _agree(first: Indexes, expected: list[Floats], layout: Indexes, results: list[Floats]) -> bool:
    """Whether the elements that two layouts share have the same results."""
    places = np.full(_COUNT, -1)
    places[first.ravel()] = np.arange(first.size)
    shared = places[layout] >= 0
    return all(
        np.allclose(old.take(places[layout][shared]), new[shared], 1e-6, 1e-10, equal_nan=True)
        for old, new in zip(expected, results, strict=False)
    )


def _repeats(trial: Trial, sizes: Floats, layout: Indexes, results: list[Floats]) -> bool:
    stored = [result.tobytes() for result in results]
    again = (_run_trial(trial, sizes, layout) or () for _ in range(_REPEATS))
    return all([result.tobytes() for result in rerun] == stored for rerun in again)


def _spreads_nan(trial: Trial, layout: Indexes) -> bool:
    """Tells whether a NaN passes from one element to another, which noise alone never causes."""
    clean = _run_trial(trial, _SIZES[0], layout) or ()
    spoilt = _run_trial(trial, np.where(_ALL == 0, np.nan, _SIZES[0]), layout) or ()
    return any(
        np.isnan(after[layout != 0]).any() and not np.isnan(before).any()
        for before, after in zip(clean, spoilt, strict=False)
    )


def _run_trial(trial: Trial, sizes: Floats, layout: Indexes) -> list[Floats] | None:
    """Returns the results in the shape of the layout, or None if the code fails."""
    with suppress(Exception), np.errstate(all="ignore"):
        results = [np.array(result, float) for result in trial(_make_reader(sizes, layout))]
        results = [result if result.ndim else np.full(layout.shape, result) for result in results]
        return [x.reshape(layout.shape) if x.size == layout.size else x for x in results]
    return None


def _make_reader(sizes: Floats, layout: Indexes) -> Callable[[str], Floats]:
    """Gives each name the sizes in an order and with signs of its own."""

    def read(name: str) -> Floats:
        order, signs = _shuffle(name)
        values = np.where(np.isnan(sizes), np.nan, signs * np.nan_to_num(sizes[order], nan=1))
        return np.asarray(values[layout])

    return read


@cache
def _shuffle(name: str) -> tuple[Indexes, Indexes]:
    random = np.random.default_rng(list(name.encode()))
    return random.permutation(_COUNT), random.choice([-1, 1], _COUNT)


def _watch_for_line(trial: Trial, sizes: Floats, layout: Indexes, code: CodeType) -> Span | None:
    """Finds the first line that does more to an array than element-wise mathematics."""
    lines: list[int] = []

    def note() -> None:
        frames = walk_stack(sys._getframe())
        lines.extend(n for frame, n in frames if frame.f_code.co_filename == code.co_filename)

    def plain(values: Any) -> Iterator[Any]:
        return (np.asarray(value) if isinstance(value, Watched) else value for value in values)

    def watched(result: Any) -> Any:
        return result.view(Watched) if isinstance(result, np.ndarray) else result

    class Watched(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
            if method != "__call__" or ufunc.signature:
                note()
            options.pop("out", None)
            return watched(getattr(ufunc, method)(*plain(inputs), **options))

        def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
            if function.__name__ not in (*ELEMENTWISE, *_HARMLESS.split()):
                note()
            return watched(super().__array_function__(function, types, (*plain(inputs),), options))

        def __getitem__(self, key: Any) -> Any:
            if getattr(key, "dtype", None) != np.bool_:
                note()
            return super().__getitem__(key)

    read = _make_reader(sizes, layout)
    with suppress(Exception), np.errstate(all="ignore"):
        trial(lambda name: watched(read(name)))
    return locate_code(code.co_filename, lines[0]) if lines else None


def _find_reducing_line(code: CodeType) -> Span | None:
    """Finds the first line that names a reduction, for arrays that `np.asarray` has hidden."""
    for step in dis.get_instructions(code):
        is_call = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "BINARY_OP")
        name = step.argval if isinstance(step.argval, str) else step.argrepr
        if is_call and name in _REDUCING.split() and step.positions and step.positions.lineno:
            return locate_code(code.co_filename, step.positions.lineno)
    return None
