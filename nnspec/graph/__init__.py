"""The graph of a model: its operations, how they are built, their gradients, and their meaning."""

from nnspec.graph.evaluation import Graph, computed
from nnspec.graph.operations import Operation, Parameter

__all__ = ["Graph", "Operation", "Parameter", "computed"]
