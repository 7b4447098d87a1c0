"""Backpropagation in NumPy, as the textbooks write it. A delta is -d loss / d net."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.engines.task import Task
from nnspec.network import Activity, Head, Network

Activities = Mapping[str, Activity]
BLOCK_VALUES = 1 << 21  # bounds the memory of a pass, and the wait for Ctrl-C


def blocks(examples: Indexes, width: int) -> Iterator[Indexes]:
    size = max(16, min(BLOCK_VALUES // width, 1 << 14))
    return (examples[start : start + size] for start in range(0, len(examples), size))


def row_width(network: Network) -> int:
    return network.inputs + sum(network.sizes.values())


def through(head: Head, net: Floats, output: Floats, error: Floats) -> Floats:
    """delta = f'(net) × error; under softmax, each unit's net input moves every output."""
    if head.function is None:
        return _through_softmax(output, output * error)
    delta: Floats = head.function.evaluate("slope", x=net) * error
    return delta


def _through_softmax(output: Floats, by_logs: Floats) -> Floats:
    delta: Floats = by_logs - output * by_logs.sum(axis=1, keepdims=True)
    return delta


def output_deltas(task: Task, last: Activity, targets: Floats) -> tuple[Floats, Floats]:
    """Each example's loss, and the deltas of the output layer."""
    losses, deltas = np.zeros(len(targets)), np.empty_like(last.net)
    for criterion, head, units in task.heads():
        net, output = last.net[:, units], last.output[:, units]
        loss = criterion.loss(x=criterion.argument(net, output), target=targets[:, units])
        error = -criterion.share * np.broadcast_to(loss["slope"], net.shape)
        losses += criterion.share * loss["error"].sum(axis=1)
        if criterion.reads == "log_probability":
            deltas[:, units] = _through_softmax(output, error)
        elif criterion.reads == "net" or task.ignores_slope:
            deltas[:, units] = error
        else:
            deltas[:, units] = through(head, net, output, error)
    return losses, deltas


def backward(
    network: Network,
    weights: Floats,
    activities: Activities,
    output_delta: Floats,
    kept: Mapping[str, Floats],
) -> dict[str, Floats]:
    """Every layer's deltas. `kept` holds the multipliers of the layers with dropout."""
    errors: dict[str, Any] = dict.fromkeys(network.sizes, 0.0)
    deltas = {network.output.name: output_delta}
    for layer, (matrix, _) in zip(network.layers[::-1], network.unpack(weights)[::-1], strict=True):
        if layer is not network.output:
            net, output = activities[layer.name].net, activities[layer.name].output
            error = errors[layer.name]
            if layer.name in kept:
                output, error = layer.transfer(net), error * kept[layer.name]
            deltas[layer.name] = through(layer.heads[0], net, output, error + np.zeros_like(net))
        for source, columns in network.source_spans(layer):
            if isinstance(source, str):
                errors[source] = errors[source] + deltas[layer.name] @ matrix[:, columns]
    return deltas


def gradient(network: Network, activities: Activities, deltas: Mapping[str, Floats]) -> Floats:
    """d loss / d weight = -delta × the input that the weight carries, summed over the examples."""
    flat = np.empty(network.weight_count, deltas[network.output.name].dtype)
    for name, (weights, biases) in zip(network.sizes, network.unpack(flat), strict=True):
        np.matmul(-deltas[name].T, activities[name].incoming, out=weights)
        biases[:] = -deltas[name].sum(axis=0)
    return flat


def jacobians(task: Task, weights: Floats, activities: Activities) -> Iterator[Floats]:
    """For each output unit in turn, d output / d weight with a row for each example."""
    network, last = task.network, activities[task.network.output.name]
    for head, units in network.output.spans():
        for unit in range(head.size):
            seed, error = np.zeros_like(last.net), np.zeros_like(last.net[:, units])
            error[:, unit] = 1
            seed[:, units] = through(head, last.net[:, units], last.output[:, units], error)
            deltas = backward(network, weights, activities, seed, {})
            columns = []
            for name in network.sizes:
                products = deltas[name][:, :, None] * activities[name].incoming[:, None, :]
                columns += [products.reshape(len(seed), -1), deltas[name]]
            yield np.hstack(columns)
