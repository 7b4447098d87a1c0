"""The kernels' own exp, log and their kin, against the C library's in higher precision."""

import math

import numpy as np
import pytest

from nnspec.formula.node import BOOLEAN, PRIMITIVES
from tests.engines.cases import SPECIAL, natively

ORACLES = {
    "exp": (np.exp, 3),
    "expm1": (np.expm1, 3),
    "log": (np.log, 3),
    "log1p": (np.log1p, 3),
    "tanh": (np.tanh, 4),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "erf": (lambda x: np.array([math.erf(value) for value in x]), 4),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4),
    "softplus": (lambda x: np.logaddexp(0, x), 5),
    "floor": (np.floor, 0),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ORACLES)
def test_error_in_units_of_the_last_place(name, dtype):
    oracle, allowed = ORACLES[name]
    random = np.random.default_rng(0)
    sizes = np.concatenate([10 ** random.uniform(-12, 1.9, 4000), random.uniform(0, 8, 4000)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = oracle(x.astype(np.longdouble))
    known = np.isfinite(exact)
    errors = abs(natively(name, x) - exact)[known] / np.spacing(abs(exact[known]).astype(dtype))
    assert errors.max() <= allowed


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", sorted(PRIMITIVES.keys() - BOOLEAN - {"where"}))
def test_special_values_are_numpys(name, dtype):
    count, meaning = PRIMITIVES[name]
    arguments = [grid.ravel() for grid in np.meshgrid(*[np.array(SPECIAL, dtype)] * count)]
    with np.errstate(all="ignore"):
        expected = meaning(*arguments)
    tiny = 4 * np.finfo(dtype).tiny
    np.testing.assert_allclose(natively(name, *arguments), expected, rtol=1e-6, atol=tiny)
