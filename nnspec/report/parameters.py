"""A parameter of any shape, as the terminal, the trace and the page name it and lay it out."""

import math

import numpy as np

from nnspec.arrays import Floats
from nnspec.network import Layer


def learned_by(layer: Layer) -> dict[str, tuple[str, range]]:
    """For each parameter that holds a learned setting: that setting, and the units that have it."""
    return {
        name: (setting, range(span.start, span.stop))
        for number, (head, span) in enumerate(layer.spans())
        for setting, name in zip(head.learned, layer.learned(number), strict=True)
    }


def indexed(name: str, shape: tuple[int, ...], index: int) -> str:
    """An element of an array, counted from 1 along each axis."""
    if not shape:
        return name
    return f"{name}[{','.join(str(each + 1) for each in np.unravel_index(index, shape))}]"


def rows_and_columns(shape: tuple[int, ...]) -> tuple[int, int]:
    """Of any array as a matrix, whose rows run along its last axis."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def nested(values: Floats, indent: int) -> str:
    """In brackets as a spec writes numbers, with a line for each row."""
    if not values.ndim:
        return f"{values:.6g}"
    if values.ndim == 1:
        return f"[{', '.join(f'{each:.6g}' for each in values)}]"
    between = ",\n" + " " * (indent + 1)
    return f"[{between.join(nested(each, indent + 1) for each in values)}]"
