"""What the compiler needs to know of a transfer function, found by trying it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler.context import Context
from nnspec.formula import Formula, Untraced
from nnspec.plan import Call
from nnspec.tracing import activation_formula, bounds, is_logistic


@dataclass(frozen=True)
class Function:
    formula: Formula | Untraced | None  # None is softmax

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return bounds(self.formula)

    @property
    def gives_probabilities(self) -> bool:
        return self.formula is None or is_logistic(self.formula)

    @property
    def is_like_tanh(self) -> bool:
        low, high = self.bounds
        return -np.inf < low <= -1 and 1 <= high < np.inf

    @property
    def is_flat(self) -> bool:
        return self.formula is not None and not self._slopes.any()

    @property
    def is_linear(self) -> bool:
        return self.formula is not None and not self.is_flat and np.ptp(self._slopes) == 0

    @cached_property
    def _slopes(self) -> Floats:
        assert self.formula is not None
        sizes = np.geomspace(1e-3, 1e3, 41)
        return np.atleast_1d(self.formula.evaluate("slope", x=np.concatenate([-sizes, sizes])))


def function_of(context: Context, call: Call) -> Function:
    return Function(activation_formula(context.create("activation", call)))
