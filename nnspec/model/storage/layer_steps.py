"""A plugin layer's steps as a model file holds them.

They become machine code that checks no bounds, so restoring checks every size and place. It goes
through the builders that tracing uses, and so gives only forms that a trace could have.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.diagnostics import error
from nnspec.formula import Formula
from nnspec.formula.node import substitute, variable
from nnspec.graph import Graph, Operation, Parameter, builder
from nnspec.graph import operations as op
from nnspec.graph.strides import Strides, find_strides
from nnspec.graph.windows import Windows
from nnspec.network.layers import Layer, Network
from nnspec.tracing.layers import MOST_PARAMETERS, MOST_STEPS, MOST_VALUES

MOST_MODEL_VALUES = 5 * MOST_VALUES  # that one example's pass works out, in all the plugin layers
MOST_WORK = 200_000_000  # element-wise steps for one example, in those layers of all the members
WORK_PER_WEIGHT = 1000  # the further steps that each of their parameters allows


def store_steps(steps: Sequence[Operation], prefix: str) -> tuple[list[Any], dict[str, Array]]:
    """Returns a record of each step, and their arrays, each named `prefix` and a number."""
    weights = [step for step in steps if isinstance(step, op.Weights)]
    weights.sort(key=lambda step: step.parameter.start)
    numbers = {step: n for n, step in enumerate(dict.fromkeys([*weights, *steps]))}
    records, arrays = [], {}
    for step, number in numbers.items():
        sources = [numbers[source] for source in step.sources]
        kind = type(step).__name__.lower()
        records.append(
            {
                "type": kind,
                "size": step.size,
                "sources": sources,
                **_make_step_settings_record(step),
            }
        )
        if isinstance(step, op.Constant):
            arrays[f"{prefix}{number}"] = step.values
        elif isinstance(step, op.Take) and "rise" in records[-1]:
            arrays[f"{prefix}{number}"] = step.runs[0].astype(np.int32)
    return records, arrays


def _make_step_settings_record(step: Operation) -> dict[str, Any]:
    match step:
        case op.Weights():
            return {"name": step.parameter.name, "shape": list(step.parameter.shape)}
        case op.Slice():
            return {"start": step.start}
        case op.Take() if strides := find_strides(step.places):
            return {"start": strides.start, "shape": [*strides.shape], "moves": [*strides.steps]}
        case op.Take():
            return {"rise": step.runs[1]}
        case op.Map():
            names = {variable(name): variable(f"x{n}") for n, name in enumerate(step.variables)}
            return {"formula": Formula({"value": substitute(step.node, names)}).to_json()}
        case op.Reduce():
            return {"reduction": step.reduction, "stride": step.stride}
        case op.MatMul():
            return {"shape": list(step.shape), "turned": step.is_turned}
        case op.Pad():
            return {"shape": list(step.shape), "margins": list(step.margins)}
        case op.Windowed(windows=windows):
            extents = {"shape": windows.shape, "window": windows.size, "strides": windows.stride}
            way = {"reduction": step.reduction} if isinstance(step, op.Pooling) else {}
            return {name: list(extent) for name, extent in extents.items()} | way
    return {}


def check_network_is_savable(records: Iterable[Any], network: Network, members: int) -> None:
    """Raises an error if loading would refuse a network, whose layers have these records."""
    if not are_steps_within_limits(records):
        message = f"a saved model's layers may work out {MOST_MODEL_VALUES:,} values for an example"
        raise error("too-large", message, help="use fewer units or layers")
    if not is_plugin_cost_within_limits(network, members):
        message = "a saved model's layers may not take so much work or memory for an example"
        raise error("too-large", message, help="use fewer units, layers or committee members")


def are_steps_within_limits(layers: Iterable[Any]) -> bool:
    """Tells whether the steps in these records of layers are few and small enough to restore."""
    steps = [layer.get("steps", ()) for layer in layers]
    values = [sum(x["size"] for x in step if x["type"] != "weights") for step in steps]
    is_short = max(map(len, steps)) <= MOST_STEPS
    return is_short and max(values) <= MOST_VALUES and sum(values) <= MOST_MODEL_VALUES


def is_plugin_cost_within_limits(network: Network, members: int) -> bool:
    """Tells whether the plugin layers' memory and work for one example are within the limits.

    A few bytes can ask for a large product or a long formula, and each member repeats them.
    A convolution uses its weights at every position, so those that the file holds earn more work.
    """
    layers = [layer for layer in network.layers if layer.plugin]
    graphs = [_build_plugin_layer_graph(network, layer) for layer in layers]
    weights = sum(map(network.count, layers))
    work = sum(graph.work for graph in graphs) - weights
    passing = max(
        (x.cells - layer.size for x, layer in zip(graphs, layers, strict=True)), default=0
    )
    windows = (x.windows for graph in graphs for x in graph.order if isinstance(x, op.Windowed))
    places = sum(x.positions * x.depth for x in windows)  # which the members share
    held = members * (sum(layer.size for layer in layers) + passing)
    return max(held, places, members * (work - WORK_PER_WEIGHT * weights)) <= MOST_WORK


def _build_plugin_layer_graph(network: Network, layer: Layer) -> Graph:
    """Returns a plugin layer's steps, with any transfer function."""
    net = layer.steps[-1]
    return Graph({"output": network.transfer(layer, 0, net) if layer.heads else net})


def restore_steps(
    records: Sequence[Any], prefix: str, tensors: dict[str, Array]
) -> tuple[Operation, ...]:
    """Rebuilds a plugin layer's operations, taking their arrays out of `tensors`.

    The records must fit the schema and the limits. An unsound one raises ValueError.
    """
    steps: list[Operation] = []
    parameters: dict[str, Parameter] = {}
    for number, record in enumerate(records):
        if any(source >= number for source in record["sources"]):
            raise ValueError("a layer's step reads one that does not come before it")
        sources = [steps[int(source)] for source in record["sources"]]
        has_array = record["type"] in ("constant", "take") and "moves" not in record
        array = tensors.pop(f"{prefix}{number}", None) if has_array else None
        if record["type"] == "weights":
            step = None if sources else _restore_weights_step(record, parameters)
        else:
            step = _restore_step(record, sources, array)
        if step is None or step.size != record["size"]:
            raise ValueError(f"a layer's `{record['type']}` step is malformed")
        steps.append(step)
    return tuple(op.walk(steps[-1:]))


def _restore_weights_step(
    record: Mapping[str, Any], earlier: dict[str, Parameter]
) -> Operation | None:
    if not record.keys() >= {"name", "shape"} or record["name"] in earlier:
        return None
    name, start = record["name"], max((other.stop for other in earlier.values()), default=0)
    earlier[name] = parameter = Parameter(name, tuple(map(int, record["shape"])), start)
    is_sound = parameter.stop <= MOST_PARAMETERS
    return op.Weights(name, math.prod(parameter.shape), parameter=parameter) if is_sound else None


def _restore_step(record: Any, sources: list[Operation], array: Array | None) -> Operation | None:
    """Returns the operation that a record describes, or None if it does not fit its sources."""
    size = int(record["size"])
    match record, sources:
        case {"type": "input"}, []:
            return op.Input("x", size)
        case {"type": "constant"}, [] if array is not None and array.dtype == np.float64:
            return builder.constant("step", array)
        case {"type": "slice", "start": start}, [source] if start + size <= source.size:
            return builder.part(source, range(int(start), int(start) + size))
        case {"type": "take", "rise": rise}, [source] if array is not None:
            return _restore_take_step(source, size, array, int(rise))
        case {"type": "take", "start": start, "shape": shape, "moves": moves}, [source]:
            if len(shape) == len(moves) and math.prod(map(int, shape)) == size:
                strides = Strides(int(start), tuple(map(int, shape)), tuple(map(int, moves)))
                return _build_take_if_in_bounds(source, strides.places)
        case {"type": "join"}, [_, *_]:
            return builder.join("step", sources)
        case {"type": "map", "formula": stored}, _ if all(x.size in (1, size) for x in sources):
            return _restore_map_step(Formula.from_json(stored), sources, size)
        case {"type": "reduce", "reduction": reduction, "stride": stride}, [source]:
            if source.size > size and source.size % size == size % stride == 0:
                return op.Reduce("step", size, (source,), reduction=reduction, stride=int(stride))
        case {"type": "matmul", "shape": [_, _, _, _] as stored, "turned": turned}, [left, right]:
            count, rows, depth, columns = map(int, stored)
            if (left.size, right.size) == (count * rows * depth, count * depth * columns):
                shape, size = (count, rows, depth, columns), count * rows * columns
                return op.MatMul("step", size, (left, right), shape=shape, is_turned=turned)
        case {"type": "pad", "shape": [h, w, c], "margins": [top, bottom, left, right]}, [source]:
            margins = int(top), int(bottom), int(left), int(right)
            if source.size == h * w * c:
                return builder.pad(source, (int(h), int(w), int(c)), margins)
        case {"type": "convolution"}, [picture, kernels]:
            windows = _restore_windows(record, picture)
            if (
                windows
                and kernels.size % windows.depth == 0
                and _are_kernels_shared_weights(kernels, picture)
            ):
                return builder.convolve("step", picture, kernels, windows)
        case {"type": "pooling", "reduction": reduction}, [picture]:
            if windows := _restore_windows(record, picture):
                return builder.pool("step", reduction, picture, windows)
    return None


def _are_kernels_shared_weights(kernels: Operation, picture: Operation) -> bool:
    """Tells whether a convolution's kernels are shared weights, and its picture is per example."""
    fixed = op.unvarying(op.walk([kernels, picture]))
    return kernels in fixed and picture not in fixed and any(map(op.learns, op.walk([kernels])))


def _restore_windows(record: Any, picture: Operation) -> Windows | None:
    """Returns a record's windows, or None unless they fit the picture and the limit on values."""
    match [list(map(int, record.get(key, ()))) for key in ("shape", "window", "strides")]:
        case [height, width, channels], [tall, wide], [down, across]:
            windows = Windows((height, width, channels), (tall, wide), (down, across))
            is_inside = max(tall, down) <= height and max(wide, across) <= width
            fits = is_inside and windows.picture_size == picture.size
            if fits and windows.positions * windows.depth <= MOST_PARAMETERS:
                return windows
    return None


def _restore_take_step(source: Operation, size: int, firsts: Array, rise: int) -> Operation | None:
    if firsts.dtype != np.int32 or firsts.ndim != 1 or not 0 < len(firsts) <= size:
        return None
    places = firsts[:, None].astype(np.intp) + rise * np.arange(size // len(firsts))
    return _build_take_if_in_bounds(source, places)


def _build_take_if_in_bounds(source: Operation, places: Indexes) -> Operation | None:
    is_inside = places.min() >= 0 and places.max() < source.size
    return builder.take(source, places.ravel()) if is_inside else None


def _restore_map_step(formula: Formula, sources: list[Operation], size: int) -> Operation | None:
    operands = {f"x{n}": source for n, source in enumerate(sources)}
    is_plain = formula.outputs.keys() == {"value"} and not formula.settings
    if not is_plain or formula.outputs["value"].is_boolean or formula.variables != operands.keys():
        return None
    return builder.apply("step", formula, operands, size=size)
