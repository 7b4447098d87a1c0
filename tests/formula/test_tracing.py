"""Tracing gives the plugin's own numbers and true slopes, or refuses with the reason."""

import math
import random
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.formula import Formula, Untraced
from nnspec.formula.tracer import ELEMENTWISE
from nnspec.tracing.formulas import bounds, trace_activation, trace_optimiser, trace_rule

X = np.array([-2.3, -0.6, 0.2, 0.7, 1.9])
GENERATOR = np.random.default_rng(0)
LIMITS = {"floor": 0.1}
calls = 0


def traced(function, **settings):
    formula = trace_activation(partial(function, **settings))
    assert isinstance(formula, Formula), formula.reason
    return formula


def refusal(function):
    function.derivative = lambda x: 1.0
    formula = trace_activation(partial(function))
    assert isinstance(formula, Untraced)
    return formula.reason


UFUNCS = [getattr(np, name) for name in ELEMENTWISE if isinstance(vars(np).get(name), np.ufunc)]


@pytest.mark.parametrize(
    "ufunc", [u for u in UFUNCS if "bitwise" not in u.__name__ and u is not np.invert], ids=str
)
def test_each_function_has_numpys_value_and_the_measured_slope(ufunc):
    def function(x):
        return ufunc(x * 0.4 + 0.03) if ufunc.nin == 1 else ufunc(x * x + 0.1, 0.9 - x)

    with np.errstate(all="ignore"):
        value, above, below = (np.asarray(function(X + h), float) for h in (0, 1e-6, -1e-6))
    results, known = traced(function)(x=X), np.isfinite(value)
    np.testing.assert_allclose(results["value"], value, rtol=1e-12)
    slope = np.broadcast_to(results["slope"], X.shape)
    np.testing.assert_allclose(slope[known], (above - below)[known] / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), [0, 0, 0.25, 0, 0]),
        (lambda x: 3 / (2 + np.exp(-x)), [0, 0, 1 / 3, 0, 0]),
        (lambda x: np.maximum(x, 0), [0, 0, 0, 1, 1]),
        (lambda x: np.maximum(0, x), [0, 0, 0, 1, 1]),
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), [0, 0, 0.5, 1, 1]),
        (lambda x: np.where(x > 0, x, np.exp(x) - 1), [0, 0, 1, 1, 1]),
    ],
)
def test_slopes_at_kinks_and_extremes_in_single_precision(function, slopes):
    x = np.float32([-np.inf, -100, 0, 100, np.inf])
    np.testing.assert_allclose(traced(function)(x=x)["slope"], slopes, atol=1e-7)
    assert np.isnan(traced(function)(x=np.float32([np.nan]))["value"]).all()


def counting(x):
    global calls
    calls += 1
    return x * calls


def importing(x):
    import os

    return x * os.getpid()


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: x if x > 0 else 0 * x, "np.where"),
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x: math.exp(x), "np.exp"),
        (lambda x: np.sinc(x), "np.sinc"),
        (lambda x: np.add(x, 1, dtype=float), "element by element"),
        (lambda x: x + 0 * x.ndim, "ndim"),
        (lambda x: x + np.random.normal(), "np.random.normal"),
        (lambda x: x * (random.random() < 2), "random.random"),
        (lambda x: x * (GENERATOR.random() < 2), "GENERATOR"),
        (lambda x: x * (time.time() > 0), "time.time"),
        (lambda x: x * LIMITS.get("floor"), "LIMITS"),
        (lambda x, seen=[]: x * len(seen), "default"),
        (lambda x: x * (calls + 1), "calls"),
        (lambda x: counting(x), "calls"),
        (importing, "imports"),
        (lambda x: x * ((x > 0) + (x > 1)), "more than its arguments"),
    ],
)
def test_what_is_not_a_pure_formula_is_never_frozen(function, said):
    assert said in refusal(function)


def test_an_untraced_activation_needs_its_derivative():
    with pytest.raises(SpecError, match=r"\.derivative"):
        trace_activation(partial(lambda x: math.erf(x)))


def test_a_stated_derivative_is_the_slope():
    def offset(x, *, extra=0.1):
        return np.tanh(x)

    offset.derivative = lambda x, *, extra: 1 - np.tanh(x) ** 2 + extra
    assert traced(offset, extra=0.5)(x=np.zeros(1))["slope"] == 1.5


def test_float_settings_are_variables_unless_python_branches_on_them():
    def bent(x, *, slope=0.5, knee=1.0, power=2):
        return slope * (x**power if knee > 0 else x)

    formula = traced(bent, slope=3.0)
    assert formula.settings == {"setting:slope": 3.0}
    assert formula.outputs == traced(bent, slope=4.0).outputs
    assert traced(bent, knee=-1.0)(x=X)["slope"] == 0.5


def test_a_rate_that_python_has_baked_in_cannot_be_scheduled_natively():
    @dataclass(frozen=True)
    class Guarded:
        rate: float = 0.1

        def start(self):
            return {}

        def update(self, weight, gradient, state):
            return weight - min(self.rate, 1.0) * gradient, state

    assert isinstance(trace_optimiser(Guarded()), Formula)
    assert isinstance(trace_optimiser(Guarded(), paced=True), Untraced)


def test_a_rule_that_reads_the_clock_through_a_method_runs_in_python():
    @dataclass(frozen=True)
    class Deadline:
        def start(self):
            return {}

        def late(self):
            return time.time() < 0

        def update(self, scores, state):
            return self.late(), state

    assert "time.time" in trace_rule(Deadline()).reason


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.tanh(x), (-1, 1)),
        (lambda x: x / (1 + abs(x)), (-1, 1)),
        (lambda x: np.maximum(x, 0), (0, math.inf)),
        (lambda x: np.arcsinh(x), (-math.inf, math.inf)),
        (lambda x: np.exp(-x * x), (0, 1)),
    ],
)
def test_bounds(function, expected):
    assert bounds(traced(function)) == expected


def test_a_formula_survives_json_and_refuses_a_forged_one():
    formula = traced(lambda x, *, a=2.0: np.where(x > -math.inf, np.sin(a * x), -0.0))
    assert Formula.from_json(formula.to_json()) == formula
    for nodes in ([["system", 0]], [["add", 0, 0]], [["variable", "x"], ["exp", 0, 0]], 3):
        with pytest.raises(ValueError, match=r"malformed|wrong number"):
            Formula.from_json({"nodes": nodes, "outputs": {}, "settings": {}})
