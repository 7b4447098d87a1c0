"""Formulas: traced from NumPy code, differentiated, evaluated and stored."""

from nnspec.formula.formula import Formula, Untraced
from nnspec.formula.node import Node
from nnspec.formula.softmax import softmax
from nnspec.formula.tracer import erf, sigmoid, softplus

__all__ = ["Formula", "Node", "Untraced", "erf", "sigmoid", "softmax", "softplus"]
