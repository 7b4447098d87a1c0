"""Checks that put the plugin to work: a reader makes its rows, and others train a small network."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nnspec import api
from nnspec.arrays import Floats
from nnspec.dataset import locate_call_files, read
from nnspec.dataset.repeats import comparison_keys
from nnspec.diagnostics import SpecWarning
from nnspec.graph.windows import Shape
from nnspec.plan import Call
from nnspec.protocols import FoldRule, LossTraits, OptimiserTraits
from nnspec.registry import Registry
from nnspec.table import numbered
from nnspec.testing.subject import Failed, PluginUnderTest, Skipped
from nnspec.training.result import Result
from nnspec.wording import spelt_call

_X = np.linspace(-2, 2, 24)
_DATA = {
    "a": _X,
    "b": np.cos(5 * _X),
    "side": np.where(np.cos(5 * _X) < _X, "above", "below"),
    "count": np.round(np.exp(1 + _X / 2 + np.sin(7 * _X) / 3)),
}
_SPEC = """
predict {target}; inputs {inputs}
split {{ validation 25% }}
network {{ {hidden}; output {output}; init {initialiser} }}
train {{ precision double; restore last; loss {loss}; optimiser {optimiser}; {other} }}
stop when {stop}
"""
_PATIENT = "adam(rate = 0.01, epsilon = 0.001)"  # for gradients of any size
_USUAL = {
    "target": "side",
    "inputs": "a, b",
    "hidden": "hidden 3 tanh",
    "output": "sigmoid",
    "initialiser": "uniform(-1, 1)",
    "loss": "mse",
    "optimiser": "plain(rate = 0.1)",
    "other": "",
}


def engines_agree(subject: PluginUnderTest) -> None:
    # Training is chaotic, so rounding grows; but a rule needs time to fire.
    epochs = 30 if subject.plugin.kind == "stopping_rule" else 3
    native, reference = (_train(subject, epochs, engine) for engine in ("native", "numpy"))
    if native.engine != "native":
        raise Skipped("it runs on the NumPy engine only")
    if native.stopped.epoch != reference.stopped.epoch:
        ends = f"{native.stopped.epoch} natively, but {reference.stopped.epoch} in NumPy"
        raise Failed(f"training ends at epoch {ends}")
    if not np.isclose(_loss(native), _loss(reference), rtol=1e-7, atol=1e-12):
        raise Failed(f"the loss is {_loss(native)} natively, but {_loss(reference)} in NumPy")


def descends(subject: PluginUnderTest) -> None:
    before, after = (_loss(_train(subject, epochs, "numpy")) for epochs in (1, 60))
    if not (after < before or after == 0):
        raise Failed(f"the loss goes from {before:.6g} to {after:.6g} between epochs 1 and 60")


def repeats_its_rows(subject: PluginUnderTest) -> None:
    """Checks that a reader gives the same rows twice, on which checkpoints and reruns count."""
    plugin, registry = subject.plugin, subject.registry
    call = Call(plugin.name, {**plugin.defaults, **subject.settings})
    if locate_call_files("reader", call, registry, Path()):
        raise Skipped("its rows are a file's")
    first, second = (read(call, registry, Path()) for _ in range(2))
    if first.names != second.names or not all(
        np.array_equal(comparison_keys(first[name]), comparison_keys(second[name]), equal_nan=True)
        for name in first.names
    ):
        raise Failed("it gives other rows each time; draw them from a `seed` setting")


def _loss(result: Result) -> float:
    return float(result.scores["train"]["loss"])


def _train(subject: PluginUnderTest, epochs: int, engine: str) -> Result:
    parts = _USUAL | {"stop": f"epoch >= {epochs}"} | _write_spec_parts(subject, epochs)
    text = _SPEC.format_map(parts)
    data = _DATA if parts["inputs"] == _USUAL["inputs"] else _DATA | _draw_pixels(subject)
    files = [file.path for file in subject.registry.files]
    with warnings.catch_warnings(action="ignore", category=SpecWarning):  # the spec is ours
        result = api.compile(text, data=data, plugins=files).run(engine=engine, jobs=1)
    if result.model is None:
        raise Failed(f"training diverges at epoch {result.stopped.epoch}")
    return result


def _write_spec_parts(subject: PluginUnderTest, epochs: int) -> dict[str, str]:
    """Writes the parts of the spec that put the plugin to work."""
    kind, plugin = subject.plugin.kind, subject.create()
    call = spelt_call(subject.plugin.name, subject.settings)
    if isinstance(plugin, FoldRule):
        raise Skipped("it only counts epochs")
    if OptimiserTraits.of(plugin).ignores_slope:
        return {"optimiser": call, "hidden": "", "output": "1 hardlim", "loss": "sse"}
    if kind == "activation" and _is_flat(plugin):
        raise Skipped("it has no slope to train through")
    if kind == "activation":
        return {"hidden": f"hidden 3 {call}"}
    if kind == "layer":
        return {"optimiser": _PATIENT, **_write_layer_parts(subject.source_shapes, call)}
    if kind == "stopping_rule":
        return {"stop": f"{call} or epoch >= {epochs}"}
    if kind == "loss":
        needs = _choose_target(LossTraits.of(plugin), subject.registry)
        return {"loss": call, "optimiser": _PATIENT, **needs}
    if kind in _USUAL:
        return {kind: call}
    return {"other": f"batch 4; {kind} {call}"}


def _write_layer_parts(shapes: list[Shape], call: str) -> dict[str, str]:
    """Writes the layer's line after those of its sources, which learn only through it."""
    names = [f"source{number}" for number in range(len(shapes))]
    match shapes[0]:
        case (units,):
            source, opening, parts = f"hidden {units} tanh", [], {}
        case (height, width, channels):
            source, opening = f"layer conv({channels}, size = 1) tanh", [f"shape {[height, width]}"]
            parts = {"inputs": f"p1..p{height * width}"}
        case _:
            raise Skipped("no built-in layer gives the shape that it takes")
    lines = [*opening, *(f"{source} as {name} from input" for name in names)]
    return parts | {"hidden": "; ".join([*lines, f"layer {call} from {', '.join(names)}"])}


def _draw_pixels(subject: PluginUnderTest) -> dict[str, Floats]:
    """Makes the columns of grey pictures for a shaped layer, whose brightness tells the class."""
    random, count = np.random.default_rng(0), math.prod(subject.source_shapes[0][:2])
    pixels = _X - np.cos(5 * _X) + random.normal(size=(count, len(_X)))
    return dict(zip(numbered("p", count), pixels, strict=True))


def _choose_target(loss: LossTraits, registry: Registry) -> dict[str, str]:
    """Chooses a target that suits the loss, and leaves the encoder and the output to the loss."""
    if not (loss.encoders or loss.activation or loss.nonnegative):
        return {}
    kinds = [registry.named(str(name), "encoder")[0].definition.kind for name in loss.encoders]
    is_class = kinds[0] == "category" if kinds else loss.logarithmic
    return {"target": "side" if is_class else "count as number", "output": ""}


def _is_flat(activation: Callable[[Floats], Floats]) -> bool:
    nets = _X[None, :] * 3
    return bool(np.all(activation(nets) == activation(nets + 1e-3)))
