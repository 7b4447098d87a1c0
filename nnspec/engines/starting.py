"""A network's first weights."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.random import Generator

from nnspec.arrays import Floats, Indexes, batches
from nnspec.encoding import Encoded
from nnspec.engines.task import LayerInitialisers, Task
from nnspec.graph import computed
from nnspec.network.layers import Layer
from nnspec.protocols import LayerShape
from nnspec.tracing.formulas import bounds
from nnspec.tracing.layers import first_parameters


def first_weights(task: Task, randoms: list[Generator], inputs: Encoded, rows: Indexes) -> Floats:
    """Draws flat weights from each generator, as the rows of one array."""
    network = task.network
    flat = np.zeros((len(randoms), network.weight_count), task.dtype)
    parts = network.unpack(flat).values()
    for layer, start, arrays in zip(network.layers, task.starts, parts, strict=True):
        if isinstance(start, LayerInitialisers):
            assert isinstance(layer, Layer)
            source_range = cache(partial(_source_range, task, layer, inputs, rows))
            function = partial(_apply_first_transfer, layer)
            shape = LayerShape(layer.size, network.fan_in(layer), source_range, function)
            _draw_dense_layer(start, shape, randoms, arrays)
            for number, head in enumerate(layer.heads):
                for name, value in zip(layer.learned(number), head.starts, strict=True):
                    arrays[name][:] = value
            continue
        shapes = layer.shapes(network.fan_in(layer))
        for index, random in enumerate(randoms):
            drawn = first_parameters(start, network.fan_in(layer), random, shapes)
            for name in arrays:
                arrays[name][index] = drawn[name]
    return flat


def _draw_dense_layer(
    start: LayerInitialisers, shape: LayerShape, randoms: list[Generator], arrays: dict[str, Floats]
) -> None:
    weights, biases = arrays["weights"], arrays["biases"]
    for index, random in enumerate(randoms):
        weights[index], biases[index] = start.init.draw(random, shape)
        if start.bias_init:
            biases[index] = start.bias_init.draw(random, shape)[1]
    if start.weights is not None:
        weights[:] = start.weights
    if start.biases is not None:
        biases[:] = start.biases
    if start.mask is not None:
        weights[:, start.mask == 0] = 0


def _apply_first_transfer(layer: Layer, net: Floats) -> Floats:
    nets = np.atleast_2d(net)
    head = replace(layer.heads[0], size=nets.shape[1])
    return computed(partial(head.transfer, layer.name), nets).reshape(np.shape(net))


def _source_range(
    task: Task, layer: Layer, inputs: Encoded, rows: Indexes
) -> tuple[Floats, Floats]:
    """Returns the least and the greatest value of each of the layer's sources."""
    # Inputs range as the training rows do, and units as their function does, or over ±1.
    size = max(16, 2**21 // (inputs.numbers.shape[1] + len(inputs.codes)))
    ends = np.vstack([inputs[block].unit_extremes() for block in batches(rows, size)])
    low, high = np.empty((2, task.network.fan_in(layer)))
    functions = {earlier.name: earlier.heads[0].function for earlier in task.network.dense}
    for source, columns in task.network.source_spans(layer):
        if isinstance(source, str):
            known = bounds(functions[source]) if source in functions else (-1, 1)
            low[columns], high[columns] = np.nan_to_num(known, neginf=-1, posinf=1)
        else:
            low[columns], high[columns] = ends.min(axis=0)[source], ends.max(axis=0)[source]
    low.flags.writeable = high.flags.writeable = False  # the restarts share them
    return low, high
