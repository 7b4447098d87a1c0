"""Checks of a plugin's formula alone: that it compiles, has the right slopes and stays finite."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.formula import Formula, Untraced
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.protocols import BatchOptimiser, FoldRule, LossTraits, Traits
from nnspec.testing.subject import Failed, PluginUnderTest, Skipped
from nnspec.tracing import formulas as tracing
from nnspec.tracing.optimisers import ScopedUpdate, scoped_update

# Irregular, so that no probe lands on a kink.
ORDINARY = np.linspace(-6.01, 6.02, 48)
EXTREMES = np.array([0, 1e-30, -1e-30, 1, -1, 100, -100, 1e4, -1e4])

NUDGE = 1e-6


def formula_of(subject: PluginUnderTest) -> Formula | Untraced | ScopedUpdate:
    plugin = subject.create()
    if isinstance(plugin, BatchOptimiser | FoldRule):
        raise Skipped("it is called between epochs")
    match subject.plugin.kind:
        case "activation":
            return _with_learned_slopes(plugin)
        case "optimiser":
            return _trace_update(plugin)
        case "stopping_rule":
            return tracing.trace_rule(plugin)
        case "schedule":
            return tracing.trace_schedule(plugin)
    return tracing.trace_loss(plugin, units=2)


def _with_learned_slopes(function: partial[Any]) -> Formula | Untraced:
    if (formula := tracing.activation_formula(function)) is None:
        raise Skipped("it works on a whole layer")
    if isinstance(formula, Untraced):
        return formula
    value = Tracer(formula.outputs["value"])
    slopes = {
        f"slope by `{name}`": derivative(value, symbol(f"setting:{name}")).node
        for name in tracing.learned_settings(function)
    }
    return Formula({**formula.outputs, **slopes}, formula.settings)


def _trace_update(optimiser: Any) -> Formula | Untraced | ScopedUpdate:
    """Traces an optimiser. One for whole arrays gets a wide matrix, a tall one and a vector."""
    if not tracing.takes_arrays(optimiser):
        return tracing.trace_optimiser(optimiser)
    places = np.arange(30)
    parameters = {"wide": places[:12].reshape(3, 4), "tall": places[12:24].reshape(4, 3)}
    return scoped_update(optimiser, parameters | {"biases": places[24:]}, np.ones(30))


def traces(subject: PluginUnderTest) -> None:
    formula = formula_of(subject)
    if not Traits.of(subject.create()).traced:
        raise Skipped("it sets `traced = False`")
    if isinstance(formula, Formula):
        return
    if reason := formula.reason if isinstance(formula, Untraced) else formula.refusal:
        raise Failed(f"{reason}; or set `traced = False` to run it in Python")


def slope_matches(subject: PluginUnderTest) -> None:
    formula, plugin = formula_of(subject), subject.create()
    assert not isinstance(formula, ScopedUpdate)
    value = "value" if subject.plugin.kind == "activation" else "error"
    inputs = _arguments(subject, ORDINARY)
    x, results = inputs["x"], formula(**inputs)
    ends = {"slope": [formula.evaluate(value, **inputs | {"x": x + d}) for d in (NUDGE, -NUDGE)]}
    for name in tracing.learned_settings(plugin) if isinstance(plugin, partial) else ():
        settings = ({name: plugin.keywords[name] + d} for d in (NUDGE, -NUDGE))
        ends[f"slope by `{name}`"] = [plugin(x.copy(), **nudged) for nudged in settings]
    for name, (above, below) in ends.items():
        measured, given, _ = np.broadcast_arrays((above - below) / (2 * NUDGE), results[name], x)
        for at in np.flatnonzero(~np.isclose(given, measured, rtol=1e-4, atol=1e-6))[:1]:
            mismatch = f"{given[at]:.6g}, but finite differences give {measured[at]:.6g}"
            raise Failed(f"at x = {x[at]:.6g} the {name} is {mismatch}")


def stays_finite(subject: PluginUnderTest) -> None:
    for precision, dtype in FLOAT_TYPES.items():
        for inputs, results in _try_extremes(subject, EXTREMES.astype(dtype)):
            for name, values in results.items():
                for at in np.flatnonzero(~np.isfinite(values))[:1]:
                    place = ", ".join(f"{key} = {probes[at]:.6g}" for key, probes in inputs.items())
                    value = np.ravel(values)[at]
                    raise Failed(f"the {name} is {value} at {place}, in {precision} precision")


def _try_extremes(
    subject: PluginUnderTest, probes: Floats
) -> Iterator[tuple[Mapping[str, Floats], Mapping[str, Any]]]:
    formula = formula_of(subject)
    if isinstance(formula, ScopedUpdate):
        yield from _step_whole_arrays(formula, probes)
        return
    if subject.plugin.kind != "optimiser":
        inputs = _arguments(subject, probes)
        yield inputs, formula(**inputs)
        return
    weight, state = np.ones_like(probes), tracing.start_state(subject.create())
    state[tracing.CURVATURE] = np.roll(abs(probes), 3)  # so that a gradient meets no curvature
    for gradient in (probes, probes, -probes, np.zeros_like(probes)):
        state = dict(formula(weight=weight, gradient=gradient, loss=1.0, **state))
        weight = state.pop("weight")
        yield {"gradient": gradient}, {"weight": weight}


def _step_whole_arrays(
    update: ScopedUpdate, probes: Floats
) -> Iterator[tuple[Mapping[str, Floats], Mapping[str, Any]]]:
    """Steps from weights of 1 and from biases of 0, at first with no gradient."""
    random = np.random.default_rng(0)
    for group in update.groups:
        shape, dtype = group.places.shape, probes.dtype
        values: dict[str, Any] = {"loss": 1.0, "rate": update.rate}
        values |= {group.key(part): array.astype(dtype) for part, array in group.state.items()}
        values["weight"] = np.full(shape, group.name != "biases", dtype)
        for factor in (0, 1, 1, -1, 0):
            gradient = values["gradient"] = np.resize(factor * probes, shape)
            with update.blamed():
                values |= update.step(group, values, lambda _, n: random.random(n), lambda: random)
            yield {"gradient": gradient.ravel()}, {"weight": np.ravel(values["weight"])}


def _arguments(subject: PluginUnderTest, probes: Floats) -> dict[str, Floats]:
    if subject.plugin.kind == "activation":
        return {"x": probes}
    if subject.plugin.kind == "schedule":
        return {"progress": np.linspace(0, 1, 11), "epoch": np.linspace(0, 1e5, 11)}
    traits, targets = LossTraits.of(subject.create()), np.array([0, 1], probes.dtype)
    outputs = -np.abs(probes) if traits.logarithmic else probes
    if traits.activation and not traits.logarithmic:
        function = subject.registry.named(traits.activation, "activation")[0].create({})
        outputs = function(probes)
        targets = targets if traits.nonnegative else function(targets)
    return {"x": np.tile(outputs, 2), "target": np.repeat(targets, len(probes))}
