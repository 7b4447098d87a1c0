"""Softmax over one example's units, forwards and backwards."""

import math
from collections.abc import Iterator

from nnspec.engines.native import elementary
from nnspec.engines.native.ir import Cell, Index, Value
from nnspec.engines.native.memory import Buffer, Lanes


def highest(lanes: Lanes, values: Buffer, size: int) -> Value:
    code = values.pointer.code
    top = Cell(code.constant(-math.inf, lanes.type))
    for unit, valid in code.tiles(size, lanes.units):
        top.value = lanes.only(valid, values.vector(unit), -math.inf).at_least(top.value)
    return lanes.across(top.value, Value.at_least)


def shares(
    lanes: Lanes, net: Buffer, scratch: Buffer, size: int
) -> Iterator[tuple[Index, int, Value, Value]]:
    """For each vector: its start, its real units, their probabilities and the logs of those."""
    code, top = net.pointer.code, highest(lanes, net, size)
    running = Cell(code.constant(0, lanes.type))
    for unit, valid in code.tiles(size, lanes.units):
        grown = lanes.only(valid, elementary.exp(net.vector(unit) - top))
        scratch.put(unit, grown)
        running.value += grown
    total = lanes.across(running.value)
    reciprocal, log_total = 1 / total, elementary.log(total)
    for unit, valid in code.tiles(size, lanes.units):
        yield unit, valid, scratch.vector(unit) * reciprocal, net.vector(unit) - top - log_total


def pass_back(lanes: Lanes, shares: Buffer, slopes: Buffer, size: int, sums: Value) -> None:
    """Turns slopes by the log probabilities, which add up to `sums`, into slopes by the nets."""
    total = lanes.across(sums)
    for unit, valid in shares.pointer.code.tiles(size, lanes.units):
        slopes.put(unit, lanes.only(valid, slopes.vector(unit) - shares.vector(unit) * total))
