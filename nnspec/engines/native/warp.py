"""The loop that resamples one example's picture under an affine map.

A vector of pixels finds its places at once. Each lane then loads neighbouring values together,
which is quicker than a processor's gathers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nnspec.engines.native.ir import Value
from nnspec.engines.native.memory import Buffer, Lanes
from nnspec.graph import operations as op

Load = Callable[[Buffer], Sequence[Value]]  # from a row's start, to the left and right pixels


def emit_warp(
    warp: op.Warp, picture: Buffer, maps: Buffer, places: Buffer, result: Buffer, lanes: Lanes
) -> None:
    """Emits a Warp. `places` holds its `coordinates`."""
    code, (height, width, channels) = result.pointer.code, warp.shape
    a, b, c, d, e, f = (maps.each(term).spread(lanes.type.width) for term in range(6))
    pixels, pitch = height * width, width * channels
    steps = range(0, min(2, width) * channels, channels)

    def blend(load: Load, across: Value, down: Value) -> Value:
        rows = (load(picture.offset_by(row * pitch))[:width] for row in range(min(2, height)))
        return _interpolate([_interpolate(row, across) for row in rows], down)

    for first, valid in code.tile_loop(pixels, lanes.units):
        x, y = places.vector(first), places.vector(pixels + first)
        left, across = _split_into_pixel_and_fraction(a * x + (b * y + c), width)
        top, down = _split_into_pixel_and_fraction(d * x + (e * y + f), height)
        corners = (top * pitch + left * channels).to("i32")
        if lanes.units == 1:
            for channel in code.range(0, channels):
                load = partial(
                    _gather_from_each_copy_corner, corners + code.index(channel).to("i32"), steps
                )
                result.put(first * channels + channel, blend(load, across, down))
        elif channels == 1:
            result.put(first, blend(partial(_load_adjacent_pixel_pairs, corners), across, down))
        else:
            for lane in range(valid):  # in order, since each pixel's padding covers the next
                for channel, count in code.tile_loop(channels, lanes.units):
                    load = partial(
                        _load_channel_runs, corners.lane(lane).to("i64") + channel, steps, count
                    )
                    values = blend(load, across.lane(lane), down.lane(lane))
                    result.put((first + lane) * channels + channel, values)
    result.put(warp.size, code.constant(0, lanes.type))


def _split_into_pixel_and_fraction(position: Value, length: int) -> tuple[Value, Value]:
    """Splits a fractional position into the pixel before it and the weight of the next pixel."""
    within = (position > 0).choose(position, 0).at_most(length - 1)  # NaN becomes 0 too
    first = within.at_most(max(0, length - 2)).to("i32").to(position.type.kind)
    return first, within - first


def _interpolate(values: Sequence[Value], share: Value) -> Value:
    """Interpolates linearly between two values, exactly at a `share` of 0 or 1.

    A single value is returned unchanged.
    """
    return values[0] * (1 - share) + values[1] * share if values[1:] else values[0]


def _gather_from_each_copy_corner(corners: Value, steps: range, row: Buffer) -> list[Value]:
    """Loads the elements at these offsets from a corner pixel, which differs for each copy."""
    flat = replace(row, copies=1, start=row.start * row.copies)
    indexes = corners * row.copies + corners.code.make_constant_vector(range(row.copies), "i32")
    return [flat.offset_by(step * row.copies).gather(indexes) for step in steps]


def _load_adjacent_pixel_pairs(corners: Value, row: Buffer) -> list[Value]:
    """Loads the element at each lane's corner, and the next one."""
    lanes = corners.type.width
    pairs = [row.load(corners.lane(lane).to("i64"), 2) for lane in range(lanes)]
    while pairs[1:]:
        both = range(2 * pairs[0].type.width)
        pairs = [x.shuffle(both, y) for x, y in zip(pairs[::2], pairs[1::2], strict=True)]
    return [pairs[0].shuffle(range(side, 2 * lanes, 2)) for side in (0, 1)]


def _load_channel_runs(corner: Value, steps: range, count: int, row: Buffer) -> list[Value]:
    """Loads `count` channels at each step from one corner, in the narrowest vector for them."""
    return [row.load(corner + step, 1 << (count - 1).bit_length()) for step in steps]
