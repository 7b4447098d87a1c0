"""Resolves a plan against its fitted encoding and its plugins."""

from nnspec.lowering.earlier import EarlierModel, InheritedNetwork
from nnspec.lowering.lower import epoch_bound, lower
from nnspec.lowering.wiring import wire_layers

__all__ = ["EarlierModel", "InheritedNetwork", "epoch_bound", "lower", "wire_layers"]
