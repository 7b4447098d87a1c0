"""Resolves a plan against its fitted encoding and its plugins."""

from nnspec.lowering.earlier import EarlierModel, Inherited
from nnspec.lowering.lower import epoch_bound, lower
from nnspec.lowering.wiring import build_network, wire_layers

__all__ = ["EarlierModel", "Inherited", "build_network", "epoch_bound", "lower", "wire_layers"]
