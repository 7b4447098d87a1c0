"""Transfer functions. Their derivatives are derived; at a kink, the slope is that on the left."""

import math

import numpy as np

from nnspec import formula
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Learned, Positive, Value

# These make zero mean and unit variance a fixed point (Klambauer et al., 2017).
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def sigmoid(x: Value) -> Value:
    """The logistic function 1 / (1 + exp(-x)), from 0 to 1."""
    return formula.sigmoid(x)


def tanh(x: Value) -> Value:
    """The hyperbolic tangent, from -1 to 1."""
    return np.tanh(x)


def lecun_tanh(x: Value) -> Value:
    """1.7159 tanh(2x / 3), which passes through (1, 1) and (-1, -1)."""
    return 1.7159 * np.tanh(2 / 3 * x)


def linear(x: Value) -> Value:
    """The net input itself."""
    return x


def exp(x: Value) -> Value:
    """The exponential, for an output above 0. From 30 on it follows its tangent, to stay finite."""
    return np.exp(np.minimum(x, 30)) * (1 + np.maximum(x - 30, 0))


def hardlim(x: Value) -> Value:
    """1 from zero upwards, else 0. It has no slope, so only `perceptron` trains it."""
    return np.where(x >= 0, 1.0, 0.0)


def elliott(x: Value) -> Value:
    """x / (1 + |x|), a cheap curve from -1 to 1."""
    return x / (1 + np.abs(x))


def relu(x: Value) -> Value:
    """The rectifier max(0, x)."""
    return np.where(x <= 0, 0.0, x)


def leaky_relu(x: Value, *, slope: float = 0.01) -> Value:
    """A rectifier that keeps a small slope below zero."""
    return np.where(x > 0, x, slope * x)


def prelu(x: Value, *, slope: Learned = 0.25) -> Value:
    """`leaky_relu`, where each unit learns its own slope."""
    return leaky_relu(x, slope=slope)


def elu(x: Value, *, alpha: Positive = 1.0) -> Value:
    """x above zero, else alpha (exp(x) - 1)."""
    return np.where(x > 0, x, alpha * np.expm1(x))


def selu(x: Value) -> Value:
    """`elu`, scaled so that layers keep their inputs' mean and variance."""
    return SELU_SCALE * elu(x, alpha=SELU_ALPHA)


def gelu(x: Value) -> Value:
    """x times the normal distribution function of x."""
    return 0.5 * x * (1 + formula.erf(x * math.sqrt(0.5)))


def silu(x: Value) -> Value:
    """x sigmoid(x), also called swish."""
    return x * sigmoid(x)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), a smooth rectifier."""
    return formula.softplus(x)


def mish(x: Value) -> Value:
    """x tanh(softplus(x))."""
    # The same with one exponential in place of two and a logarithm. From 20 on, the factor is 1.
    growth = np.exp(np.minimum(x, 20))
    excess = growth * (growth + 2)
    return x * (excess / (excess + 2))


@hookimpl
def nnspec_activations() -> Definitions:
    classic = (sigmoid, tanh, lecun_tanh, linear, exp, hardlim, elliott)
    rectifiers = (relu, leaky_relu, prelu, elu, selu, gelu, silu, mish, softplus)
    return [*classic, *rectifiers, formula.softmax]
