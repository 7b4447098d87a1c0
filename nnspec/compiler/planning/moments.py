"""Whether training can give a layer such as `batch_norm` the means and variances of each batch."""

import numpy as np

from nnspec.compiler.context import BlockValues
from nnspec.compiler.planning.layers import StatedLayer
from nnspec.diagnostics import error
from nnspec.engines.task import Task
from nnspec.graph.operations import Input, unvarying
from nnspec.network.layers import Network
from nnspec.protocols import BatchOptimiser
from nnspec.wording import counted

MAX_BATCH_BYTES = 2 * 10**9
_USUAL_BATCH = 64


def check_batch_moments(
    task: Task, layers: list[StatedLayer], train: BlockValues, examples: int
) -> None:
    """Refuses an optimiser or a batch that does not suit the layers that normalise by batch."""
    network, batch = task.network, min(task.batch or examples, examples)
    for stated, layer in zip(layers, network.layers, strict=True):
        if layer.name not in task.by_batch:
            continue
        name, optimiser = f"`{layer.name}`", train["optimiser"].name
        lines = (train.line(x) for x in ("batch", "optimiser") if train.states(x))
        span = next(lines, stated.line).span
        if isinstance(task.optimiser, BatchOptimiser):
            cause = f"`{optimiser}` tries out whole steps on one fixed network"
            message = f"{name} changes its means with each update, but {cause}"
            advice = "use `adam`, or remove or freeze the layer"
            raise error("conflict", message, stated.line.span, advice)
        if batch * len(network.arrange_channels(layer)) == 1:
            message = f"{name} standardises each unit over the batch, which has only one example"
            raise error("conflict", message, span, "write `batch 32`, or use `layer layer_norm`")
        example_bytes = _count_example_values(network) * np.dtype(task.dtype).itemsize
        if (needed := batch * example_bytes) > MAX_BATCH_BYTES:
            memory = f"{needed / 1e9:,.1f} GB for {counted(batch, 'example')}"
            limit = f"the limit is {MAX_BATCH_BYTES / 1e9:g} GB"
            message = f"{name} needs the whole batch in memory, which takes {memory}, and {limit}"
            fitting = min(_USUAL_BATCH, MAX_BATCH_BYTES // example_bytes)
            advice = f"write `batch {fitting}`, with an optimiser that takes it, such as `adam`"
            raise error("too-large", message, span, advice)


def _count_example_values(network: Network) -> int:
    """Estimates the numbers that training holds for one example: each value and its gradient."""
    count = network.inputs
    for layer in network.layers:
        fixed = unvarying(layer.steps)
        count += layer.size  # its outputs, besides any steps
        count += sum(x.size for x in layer.steps if not (x in fixed or isinstance(x, Input)))
    return 2 * count
