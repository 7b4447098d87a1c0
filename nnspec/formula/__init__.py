"""Formulas: traced from NumPy code, differentiated, evaluated and stored."""

from nnspec.formula.formula import Formula, Untraced
from nnspec.formula.node import Node

__all__ = ["Formula", "Node", "Untraced"]
