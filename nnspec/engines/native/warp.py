"""The loop that resamples one example's picture under an affine map."""

from nnspec.engines.native.ir import BOOL, Type, Value
from nnspec.engines.native.memory import Buffer, Lanes
from nnspec.graph import operations as op


def emit_warp(
    warp: op.Warp, picture: Buffer, maps: Buffer, places: Buffer, result: Buffer, lanes: Lanes
) -> None:
    """Emits a Warp. `places` holds its `coordinates`, as rows of `warp.size`."""
    code, (height, width, channels) = result.pointer.code, warp.shape
    terms = [maps.each(term).spread(lanes.type.width) for term in range(6)]
    pitch = width * channels
    for unit, valid in code.tile_loop(warp.size, lanes.units):
        x, y, channel = (
            lanes.only(valid, places.vector(row * warp.size + unit)) for row in range(3)
        )
        left, across = _split(terms[0] * x + (terms[1] * y + terms[2]), width)
        top, down = _split(terms[3] * x + (terms[4] * y + terms[5]), height)
        corner = (top * pitch + (left * channels + channel)).to("i32")
        rows = []
        for row in range(min(2, height)):
            columns = (picture.moved(row * pitch + x * channels) for x in range(min(2, width)))
            rows.append(_interpolate([_gather(column, corner) for column in columns], across))
        result.put(unit, lanes.only(valid, _interpolate(rows, down)))


def _split(position: Value, length: int) -> tuple[Value, Value]:
    """Returns the first of the two pixels round a position, and the share of the second."""
    within = (position > 0).choose(position, 0).at_most(length - 1)  # NaN becomes 0 too
    first = within.at_most(max(0, length - 2)).to("i32").to(position.type.kind)
    return first, within - first


def _interpolate(values: list[Value], share: Value) -> Value:
    """Mixes two values, in the form that is exact for a share of 0 or 1. A lone value stays."""
    return values[0] * (1 - share) + values[1] * share if values[1:] else values[0]


def _gather(buffer: Buffer, indexes: Value) -> Value:
    """Loads each lane's own element. LLVM uses single loads where a gather would be slower."""
    code, width = indexes.code, indexes.type.width
    if buffer.copies > 1:
        indexes = indexes * buffer.copies + code.literal(range(buffer.copies), "i32")
    if width == 1:
        return buffer.gather(indexes)
    type = Type(buffer.kind, width)
    addresses = code.emit(
        Type("ptr", width), f"getelementptr inbounds {buffer.kind}, {buffer.address(0)}, {indexes}"
    )
    every_lane, name = code.constant(1, BOOL).spread(width), f"@llvm.masked.gather.{type.suffix}"
    return code.call(type, f"{name}.v{width}p0", addresses, every_lane, code.constant(0, type))
