"""Plugins that work on whole arrays, traced into the graph: layers, and optimisers with a scope."""

from nnspec.tensors.layers import first_parameters, trace_layer
from nnspec.tensors.optimisers import ScopedUpdate, scoped_update

__all__ = ["ScopedUpdate", "first_parameters", "scoped_update", "trace_layer"]
