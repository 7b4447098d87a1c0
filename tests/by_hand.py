"""Networks and codes on plain arrays of examples × units, for comparing with."""

import numpy as np

from nnspec.encoding import Encoded, Examples
from nnspec.engines.totals import build_example_terms
from nnspec.formula import softmax
from nnspec.graph import Graph, computed


def outputs_of(network, weights, inputs):
    """The forward pass, written without the graph."""
    done = {}
    for layer in network.layers:
        matrix, biases = network.unpack(weights)[layer.name].values()
        parts = [done[each] if isinstance(each, str) else inputs[:, each] for each in layer.sources]
        net = np.hstack(parts).astype(float) @ matrix.T + biases
        heads = [
            head.function.evaluate("value", x=net[:, own])
            if head.function
            else softmax(net[:, own])
            for head, own in layer.spans()
        ]
        done[layer.name] = np.hstack(heads)
    return done[network.output.name]


def loss_at(task, weights, inputs, targets):
    examples = Examples(Encoded.of(inputs), Encoded.of(targets), np.empty((len(inputs), 0)))
    losses = Graph(build_example_terms(task, examples, ["loss"]))(examples.columns, None, weights)[
        "loss"
    ]
    return losses.mean() if task.averaged else losses.sum()


def input_units(encoding, table):
    return encoding.inputs(table).expand_one_hot().numbers


def encoded(decoder, actual):
    return computed(decoder.encode, actual[:, None])


def decoded(decoder, outputs):
    return computed(lambda units: decoder.decode("y", units).value, outputs)[:, 0]
