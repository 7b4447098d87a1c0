"""exp, log and their kin as branch-free polynomials.

A library's would take one call for each lane. All of them keep NaN and infinity, so that
divergence is seen. Results too small for a normal number are zero.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nnspec.engines.native.ir import Operand, Value


class _FloatFormat(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int
    erf_terms: int

    @property
    def rounding_constant(self) -> float:
        """The constant whose addition rounds a float, leaving the integer in its low bits."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {
    "float": _FloatFormat("i32", 23, 127, exp_terms=8, log_terms=5, sin_terms=7, erf_terms=8),
    "double": _FloatFormat("i64", 52, 1023, exp_terms=14, log_terms=11, sin_terms=12, erf_terms=18),
}
# Constants in pieces that are short enough for their whole multiples to be exact.
_LOG_2 = {
    "float": (0.693145751953125, 1.4286068203094173e-06),
    "double": (0.6931471805598903, 5.497923018708371e-14),
}
_PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)


def fused_multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    operands = a.code.broadcast_operands(a, b, c)
    return a.code.emit("multiply_add", operands[0].type, *operands)


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates a polynomial by Estrin's scheme, whose depth is the logarithm of the degree."""
    terms: list[Operand] = list(coefficients)
    while len(terms) > 1:
        pairs = [
            fused_multiply_add(x, high, low)
            for low, high in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x
    assert isinstance(terms[0], Value)
    return terms[0]


def _reduce_exp_argument(
    x: Value, lowest: float, highest: float, sign: int = 1
) -> tuple[Value, Value, Value]:
    """Returns (small r, tiny rest, 2ⁿ / 2) such that exp(sign × x) = 2ⁿ exp(r + rest).

    x is first clamped so that n lies between `lowest` and `highest`.
    """
    form, (high, low) = _FORMATS[x.type.kind], _LOG_2[x.type.kind]
    least, most = sorted(sign * power * math.log(2) for power in (lowest, highest))
    x = x.at_least(least).at_most(most)
    shifted = fused_multiply_add(x, sign / math.log(2), form.rounding_constant + form.bias - 1)
    n = shifted - (form.rounding_constant + form.bias - 1)
    half_power = (
        shifted.reinterpret_bits_as(form.integer) << form.fraction_bits
    ).reinterpret_bits_as(x.type.kind)
    return fused_multiply_add(n, -high, x if sign > 0 else -x), n * -low, half_power


def exp(x: Value) -> Value:
    form = _FORMATS[x.type.kind]
    r, rest, half_power = _reduce_exp_argument(x, 1 - form.bias, form.bias + 2)
    series = [2 / math.factorial(k) for k in range(form.exp_terms)]
    return _evaluate_polynomial(r + rest, series) * half_power


def sigmoid(x: Value) -> Value:
    """Returns 1 / (1 + exp(-x)) by Padé's exp(r) = P(r) / P(-r), which needs only one division."""
    form = _FORMATS[x.type.kind]
    r, rest, half_power = _reduce_exp_argument(x, 1 - form.bias, form.bias + 2, sign=-1)
    degree = form.exp_terms // 2 - 1
    terms = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    below = _evaluate_polynomial(r, [term * (-1) ** k for k, term in enumerate(terms)])
    return below / fused_multiply_add(
        _evaluate_polynomial(r, terms), half_power * fused_multiply_add(rest, 2.0, 2.0), below
    )


def _clamped_expm1(x: Value, highest: float) -> Value:
    form = _FORMATS[x.type.kind]
    r, rest, half_power = _reduce_exp_argument(x, -form.fraction_bits - 4, highest)
    r += rest
    series = _evaluate_polynomial(r, [1 / math.factorial(k) for k in range(2, form.exp_terms)])
    return 2 * fused_multiply_add(
        half_power, fused_multiply_add(r * r, series, r), half_power - 0.5
    )


def expm1(x: Value) -> Value:
    return _clamped_expm1(x, _FORMATS[x.type.kind].bias + 1.25)


def tanh(x: Value) -> Value:
    grown = _clamped_expm1(2 * x, _FORMATS[x.type.kind].fraction_bits + 4)
    return grown / (grown + 2)


def log(x: Value) -> Value:
    """Returns log x: with x = m 2ⁿ and m near 1, log m is 2 artanh((m - 1) / (m + 1))."""
    code, kind = x.code, x.type.kind
    form, (high, low) = _FORMATS[kind], _LOG_2[kind]
    one, root = (
        code.constant(v, x.type).reinterpret_bits_as(form.integer) for v in (1.0, math.sqrt(0.5))
    )
    bits = x.reinterpret_bits_as(form.integer) + (one - root)
    n = (bits >> form.fraction_bits).to("i32").to(kind) - form.bias
    m = ((bits & (1 << form.fraction_bits) - 1) + root).reinterpret_bits_as(kind)
    s = (m - 1) / (m + 1)
    series = _evaluate_polynomial(s * s, [2 / (2 * k + 1) for k in range(1, form.log_terms)])
    result = fused_multiply_add(
        n, high, fused_multiply_add(s, 2.0, fused_multiply_add(s * (s * s), series, n * low))
    )
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + (abs(lost) < 1).choose(lost, 0.0)


def softplus(x: Value) -> Value:
    return x.at_least(0.0) + log1p(exp(-abs(x)))


def _emit_phase_shifted_sine(x: Value, half_turns: float) -> Value:
    """Returns sin(x + half_turns π), reduced in double precision to within a quarter turn."""
    kind, wide, rounder = x.type.kind, x.to("double"), _FORMATS["double"].rounding_constant
    shifted = fused_multiply_add(wide, 1 / math.pi, half_turns) + rounder
    n = shifted - rounder - half_turns
    for piece in _PI:
        wide = fused_multiply_add(n, -piece, wide)
    odd = shifted.reinterpret_bits_as("i64") << 63
    r = (
        (wide.reinterpret_bits_as("i64") ^ odd)
        .reinterpret_bits_as("double")
        .to(kind)
        .at_least(-1.6)
        .at_most(1.6)
    )
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, _FORMATS[kind].sin_terms)]
    return fused_multiply_add(r * (r * r), _evaluate_polynomial(r * r, terms), r)


def sin(x: Value) -> Value:
    return _emit_phase_shifted_sine(x, 0.0)


def cos(x: Value) -> Value:
    return _emit_phase_shifted_sine(x, 0.5)


@cache
def _fit_erfc_polynomial(terms: int) -> list[float]:
    """Returns the coefficients of erfc(x) exp(x²) on 1..6, in powers of 9.6 / (x + 2) - 2.2."""
    nodes = np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    values = [math.erfc(x) * math.exp(x * x) for x in 9.6 / (nodes + 2.2) - 2]
    return [float(c) for c in np.linalg.solve(np.vander(nodes, increasing=True), values)]


def erf(x: Value) -> Value:
    terms, size = _FORMATS[x.type.kind].erf_terms, abs(x).at_most(6.0)
    series = [(-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(terms + 2)]
    near = x * _evaluate_polynomial(x * x, [term * 2 / math.sqrt(math.pi) for term in series])
    far = 1 - exp(-size * size) * _evaluate_polynomial(
        9.6 / (size + 2) - 2.2, _fit_erfc_polynomial(terms)
    )
    return (size < 1).choose(near, far.with_sign_of(x))


def floor(x: Value) -> Value:
    """Rounds down without LLVM's own floor, which is a library call before SSE4."""
    whole = 2.0 ** _FORMATS[x.type.kind].fraction_bits
    nearest = (abs(x) + whole - whole).with_sign_of(x)
    return (abs(x) < whole).choose((nearest > x).choose(nearest - 1, nearest), x)


def power(base: Value, exponent: Value) -> Value:
    kind, x, y = base.type.kind, base.to("double"), exponent.to("double")
    size = (y.equals(0) | abs(x).equals(1)).choose(1.0, exp(y * log(abs(x))))
    odd = ~floor(y * 0.5).equals(y * 0.5)
    fractional = x.equals(-math.inf).choose(size, math.nan)
    negative = floor(y).equals(y).choose(odd.choose(-size, size), fractional)
    return (x < 0).choose(negative, size).to(kind)
