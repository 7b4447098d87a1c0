"""An ES module with no dependency, which works on typed arrays."""

from nnspec.model.export.javascript.module import build_program, write_module
from nnspec.model.parts import ModelParts


def write(model: ModelParts, name: str) -> bytes:
    """Returns the model as the source of an ES module."""
    return write_module(build_program(model), name).encode()
