"""Checks of a plugin's formula alone: that it traces, has the right slope, and stays finite."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnspec import tracing
from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.formula import Formula, Untraced
from nnspec.protocols import BatchOptimiser, FoldRule, LossTraits, Traits
from nnspec.testing.subject import Failed, PluginUnderTest, Skipped

# Irregular, so that no probe lands on a kink.
ORDINARY = np.linspace(-6.01, 6.02, 48)
EXTREMES = np.array([0, 1e-30, -1e-30, 1, -1, 100, -100, 1e4, -1e4])


def formula_of(subject: PluginUnderTest) -> Formula | Untraced:
    plugin = subject.create()
    if subject.plugin.kind == "activation" and tracing.activation_formula(plugin) is None:
        raise Skipped("it works on a whole layer")
    if isinstance(plugin, BatchOptimiser | FoldRule):
        raise Skipped("it is called between epochs")
    match subject.plugin.kind:
        case "activation":
            return tracing.trace_activation(plugin)
        case "optimiser":
            return tracing.trace_optimiser(plugin)
        case "stopping_rule":
            return tracing.trace_rule(plugin)
        case "schedule":
            return tracing.trace_schedule(plugin)
    return tracing.trace_loss(plugin, units=2)


def traces(subject: PluginUnderTest) -> None:
    formula = formula_of(subject)
    if not Traits.of(subject.create()).traced:
        raise Skipped("it sets `traced = False`")
    if isinstance(formula, Untraced):
        raise Failed(f"{formula.reason}; or set `traced = False` to run it in Python")


def slope_matches(subject: PluginUnderTest) -> None:
    formula, nudge = formula_of(subject), 1e-6
    value = "value" if subject.plugin.kind == "activation" else "error"
    inputs = _arguments(subject, ORDINARY)
    x = inputs.pop("x")
    above, below = (formula.evaluate(value, x=x + step, **inputs) for step in (nudge, -nudge))
    measured, given, x = np.broadcast_arrays(
        (above - below) / (2 * nudge), formula.evaluate("slope", x=x, **inputs), x
    )
    for at in np.flatnonzero(~np.isclose(given, measured, rtol=1e-4, atol=1e-6))[:1]:
        found = f"{given[at]:.6g}, but finite differences give {measured[at]:.6g}"
        raise Failed(f"at x = {x[at]:.6g} the slope is {found}")


def stays_finite(subject: PluginUnderTest) -> None:
    for precision, dtype in FLOAT_TYPES.items():
        for inputs, results in _at_extremes(subject, EXTREMES.astype(dtype)):
            for name, values in results.items():
                for at in np.flatnonzero(~np.isfinite(values))[:1]:
                    place = ", ".join(f"{key} = {probes[at]:.6g}" for key, probes in inputs.items())
                    found = np.ravel(values)[at]
                    raise Failed(f"the {name} is {found} at {place}, in {precision} precision")


def _at_extremes(
    subject: PluginUnderTest, probes: Floats
) -> Iterator[tuple[Mapping[str, Floats], Mapping[str, Any]]]:
    formula = formula_of(subject)
    if subject.plugin.kind != "optimiser":
        inputs = _arguments(subject, probes)
        yield inputs, formula(**inputs)
        return
    weight, state = np.ones_like(probes), tracing.start_state(subject.create())
    for gradient in (probes, probes, -probes, np.zeros_like(probes)):
        state = dict(formula(weight=weight, gradient=gradient, loss=1.0, **state))
        weight = state.pop("weight")
        yield {"gradient": gradient}, {"weight": weight}


def _arguments(subject: PluginUnderTest, probes: Floats) -> dict[str, Floats]:
    if subject.plugin.kind == "activation":
        return {"x": probes}
    if subject.plugin.kind == "schedule":
        return {"progress": np.linspace(0, 1, 11), "epoch": np.linspace(0, 1e5, 11)}
    outputs = -np.abs(probes) if LossTraits.of(subject.create()).logarithmic else probes
    return {"x": np.tile(outputs, 2), "target": np.repeat([0, 1], len(probes)).astype(probes.dtype)}
