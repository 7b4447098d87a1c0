"""A run's settings as short labels, by which the page tells pinned runs apart."""

from collections.abc import Iterable
from itertools import groupby
from zlib import crc32

from nnspec.compiler.writer import SpecWriter
from nnspec.dataset import path_of
from nnspec.plan import Plan
from nnspec.playground.messages import Json
from nnspec.training.live import LiveRun
from nnspec.views.text import label
from nnspec.wording import counted, describe_shape, spelt

MOST_STEPS = 3  # of a setting that changed in mid-run


def describe_run_settings(run: LiveRun) -> Json:
    """Returns a label for each setting, and a checksum of the spec for what the labels omit."""
    labels = _label_data(run) | _label_network(run)
    stages = [_label_training(plan) for plan in (*run.earlier_plans, run.plan)]
    for key in dict.fromkeys(key for stage in stages for key in stage):
        name = "" if key == "optimiser" else key.removeprefix("argument ")
        labels[key] = f"{name} {_join_steps(stage.get(key, '0') for stage in stages)}".strip()
    labels["restart"] = f"restart {run.restart}"
    if run.has_two_weights:
        across, up = run.first_weights[run.setup.task.free]
        labels["start"] = f"from {across:.3g}, {up:.3g}"
    shown = {key: text if "→" in text else label(text) for key, text in labels.items()}
    return {"labels": shown, "checksum": crc32(run.compiled.text.encode(errors="replace"))}


def _label_data(run: LiveRun) -> dict[str, str]:
    plan, reader, split = run.plan, run.plan.data.reader, SpecWriter(run.plan).split()
    if reader is None or path_of(reader):
        source = {"data": str(path_of(reader)) if reader else "typed rows"}
        arguments = {"rows": len(run.source.table)}
    else:
        source, arguments = {"data": reader.name}, dict(reader.arguments)
    return {
        **source,
        **{f"argument data {key}": f"{key} {spelt(x)}" for key, x in arguments.items()},
        **{f"split {key}": f"{key} {text}" for key, text in split.items()},
        "inputs": counted(len(plan.input_columns), "input"),
        "targets": f"predict {', '.join(target.name for target in plan.targets)}",
    }


def _label_network(run: LiveRun) -> dict[str, str]:
    network, writer = run.setup.task.network, SpecWriter(run.plan)
    hidden, plugins = network.dense[:-1], [layer for layer in network.layers if layer.plugin]
    dropouts = [spelt(layer.dropout) for layer in run.plan.layers if layer.dropout]
    inits = (writer.call(layer.init) for layer in run.plan.layers if not layer.weights)
    sizes = "-".join(str(layer.size) for layer in hidden)
    return {
        "layers": f"hidden {sizes}" if hidden else "no hidden layer",
        "plugins": " ".join(describe_shape(x.shape).replace(" ", "") for x in plugins),
        "activation": _join_distinct(layer.heads[0].name for layer in hidden),
        "dropout": f"dropout {_join_distinct(dropouts)}" if dropouts else "",
        "argument init": _join_distinct(inits),
    }


def _label_training(plan: Plan) -> dict[str, str]:
    lines, call = SpecWriter(plan).train(), plan.train.optimiser
    lines.pop("optimiser", None)
    lines.pop("order", None)  # which comes and goes with the batch
    arguments = call.arguments.items() if call else ()
    return {
        "optimiser": call.name if call else "",
        **{f"argument {key}": spelt(value) for key, value in arguments},
        **lines,
    }


def _join_distinct(texts: Iterable[str]) -> str:
    return "/".join(dict.fromkeys(texts))


def _join_steps(values: Iterable[str]) -> str:
    """Returns the values that a setting took in turn, such as "0.1 → 0.3"."""
    steps = [value for value, _ in groupby(values)]
    return " → ".join(steps if len(steps) <= MOST_STEPS else [steps[0], "…", steps[-1]])
