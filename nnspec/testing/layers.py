"""Checks of a layer alone: that it compiles, has the right gradients and stays finite."""

from dataclasses import replace

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.graph import Graph, Operation, Parameter
from nnspec.graph.builder import zeros
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Input, Weights
from nnspec.tensors import first_parameters, trace_layer
from nnspec.testing.formulas import EXTREMES, NUDGE
from nnspec.testing.subject import Failed, PluginUnderTest


class _Layer:
    """A layer's graph, in which the inputs are one more parameter, so that they have a gradient."""

    def __init__(self, subject: PluginUnderTest) -> None:
        self.plugin, self.width = subject.create(), subject.width
        steps = trace_layer(self.plugin, self.width)
        self.start = first_parameters(self.plugin, self.width, np.random.default_rng(0))
        inputs = Parameter("x", (self.width,), sum(each.size for each in self.start.values()))
        made: dict[Operation, Operation] = {}
        for each in steps:
            made[each] = replace(each, sources=tuple(made[source] for source in each.sources))
            if isinstance(each, Input):
                made[each] = Weights("x", self.width, parameter=inputs)
        output, self.size = made[steps[-1]], steps[-1].size
        found = gradients(output, Input("seed", self.size))
        self.parameters: dict[str, Parameter] = {}
        outputs = {"output": output}
        for each in made.values():
            if isinstance(each, Weights):
                owner = "the inputs" if each.parameter is inputs else f"`{each.parameter.name}`"
                self.parameters[f"gradient by {owner}"] = each.parameter
                outputs[f"gradient by {owner}"] = found.get(each) or zeros(each.size)
        self.graph = Graph(outputs)

    def flat(self, x: Floats) -> Floats:
        """The starting parameters, and then these inputs."""
        return np.concatenate([*self.start.values(), x], axis=None)

    def results(self, flat: Floats, seed: Floats) -> dict[str, Floats]:
        """The outputs, and the gradients of their sum when each is weighted by its `seed`."""
        values = self.graph.values({"seed": seed[:, None]}, flat, dtype=flat.dtype)
        return {name: values[each][:, 0] for name, each in self.graph.outputs.items()}

    def forward(self, flat: Floats) -> Floats:
        """The outputs from the plugin's own Python."""
        *parts, x = np.split(flat.copy(), np.cumsum([v.size for v in self.start.values()], 0, int))
        named = zip(self.start.items(), parts, strict=True)
        p = {name: part.reshape(first.shape) for (name, first), part in named}
        return np.asarray(self.plugin.forward(x, p), float)


def traces(subject: PluginUnderTest) -> None:
    trace_layer(subject.create(), subject.width)


def gradients_match(subject: PluginUnderTest) -> None:
    """Along random directions, from near the start, where ones and zeros hide nothing."""
    layer, random = _Layer(subject), np.random.default_rng(0)
    for size in (0.1, 1.0, 3.0):
        flat = layer.flat(size * random.normal(size=layer.width))
        flat += random.uniform(0, 0.1, len(flat))
        seed = random.normal(size=layer.size)
        results = layer.results(flat, seed)
        rounding = 1e-8 * np.abs(results["output"]).sum()
        for name, parameter in layer.parameters.items():
            own, step = slice(parameter.start, parameter.stop), np.zeros_like(flat)
            step[own] = random.normal(size=parameter.stop - parameter.start)
            rise = layer.forward(flat + NUDGE * step) - layer.forward(flat - NUDGE * step)
            given, measured = np.sum(results[name] * step[own]), seed @ rise / (2 * NUDGE)
            if not np.isclose(given, measured, rtol=1e-4, atol=1e-9 + rounding):
                found = f"{given:.6g}, but finite differences give {measured:.6g}"
                raise Failed(f"along one direction the {name} is {found}")


def stays_finite(subject: PluginUnderTest) -> None:
    layer = _Layer(subject)
    inputs = {f"every input is {each:g}": np.full(layer.width, each) for each in EXTREMES}
    inputs["the inputs run from -10000 to 10000"] = np.linspace(-1e4, 1e4, layer.width)
    for precision, dtype in FLOAT_TYPES.items():
        seed = np.linspace(1, 2, layer.size, dtype=dtype)
        for where, x in inputs.items():
            for name, values in layer.results(layer.flat(x).astype(dtype), seed).items():
                for found in values[~np.isfinite(values)][:1]:
                    raise Failed(f"the {name} is {found} where {where}, in {precision} precision")
