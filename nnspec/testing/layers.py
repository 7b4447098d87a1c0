"""Checks of a layer alone: that it compiles, has the right gradients and stays finite."""

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.graph import Graph, Parameter
from nnspec.graph.builder import zeros
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Input, Weights, rewritten
from nnspec.testing.formulas import EXTREMES, NUDGE
from nnspec.testing.subject import Failed, PluginUnderTest
from nnspec.tracing.layers import arrange_inputs, first_parameters, trace_layer


class _Layer:
    """A layer's graph, in which the inputs are one more parameter, so that they have a gradient."""

    def __init__(self, subject: PluginUnderTest) -> None:
        self.plugin = subject.create()
        self.places = arrange_inputs(self.plugin, subject.source_shapes)
        self.width, steps = self.places.size, trace_layer(self.plugin, subject.source_shapes).steps
        self.start = first_parameters(self.plugin, self.places.shape, np.random.default_rng(0))
        inputs = Parameter("x", (self.width,), sum(array.size for array in self.start.values()))
        as_weights = Weights("x", self.width, parameter=inputs)
        made = rewritten(steps, lambda step: as_weights if isinstance(step, Input) else step)
        output, self.size = made[steps[-1]], steps[-1].size
        slopes = gradients(output, Input("seed", self.size))
        self.parameters: dict[str, Parameter] = {}
        outputs = {"output": output}
        for step in made.values():
            if isinstance(step, Weights):
                owner = "the inputs" if step.parameter is inputs else f"`{step.parameter.name}`"
                self.parameters[f"gradient by {owner}"] = step.parameter
                outputs[f"gradient by {owner}"] = slopes.get(step) or zeros(step.size)
        self.graph = Graph(outputs)

    def flat(self, x: Floats) -> Floats:
        """Joins the starting parameters and these inputs into one array."""
        return np.concatenate([*self.start.values(), x], axis=None)

    def results(self, flat: Floats, seed: Floats) -> dict[str, Floats]:
        """Returns the outputs, and the gradients of their sum when weighted by `seed`."""
        values = self.graph.values({"seed": seed[:, None]}, flat, dtype=flat.dtype)
        return {name: values[output][:, 0] for name, output in self.graph.outputs.items()}

    def forward(self, flat: Floats) -> Floats:
        """Returns the outputs from the plugin's own Python."""
        *parts, x = np.split(flat.copy(), np.cumsum([v.size for v in self.start.values()], 0, int))
        named = zip(self.start.items(), parts, strict=True)
        p = {name: part.reshape(first.shape) for (name, first), part in named}
        return np.asarray(self.plugin.forward(x[self.places], p), float).ravel()


def traces(subject: PluginUnderTest) -> None:
    trace_layer(subject.create(), subject.source_shapes)


def gradients_match(subject: PluginUnderTest) -> None:
    """Compares gradients with finite differences, along random directions near the start."""
    layer, random = _Layer(subject), np.random.default_rng(0)
    for size in (0.1, 1.0, 3.0):
        flat = layer.flat(size * random.normal(size=layer.width))
        flat += random.uniform(0, 0.1, len(flat))
        seed = random.normal(size=layer.size)
        results = layer.results(flat, seed)
        rounding = 1e-8 * np.abs(results["output"]).sum()
        for name, parameter in layer.parameters.items():
            places, step = slice(parameter.start, parameter.stop), np.zeros_like(flat)
            step[places] = random.normal(size=parameter.stop - parameter.start)
            rise = layer.forward(flat + NUDGE * step) - layer.forward(flat - NUDGE * step)
            given, measured = np.sum(results[name] * step[places]), seed @ rise / (2 * NUDGE)
            if not np.isclose(given, measured, rtol=1e-4, atol=1e-9 + rounding):
                mismatch = f"{given:.6g}, but finite differences give {measured:.6g}"
                raise Failed(f"along one direction the {name} is {mismatch}")


def stays_finite(subject: PluginUnderTest) -> None:
    layer = _Layer(subject)
    inputs = {f"every input is {number:g}": np.full(layer.width, number) for number in EXTREMES}
    inputs["the inputs run from -10000 to 10000"] = np.linspace(-1e4, 1e4, layer.width)
    for precision, dtype in FLOAT_TYPES.items():
        seed = np.linspace(1, 2, layer.size, dtype=dtype)
        for where, x in inputs.items():
            for name, values in layer.results(layer.flat(x).astype(dtype), seed).items():
                for value in values[~np.isfinite(values)][:1]:
                    raise Failed(f"the {name} is {value} where {where}, in {precision} precision")
