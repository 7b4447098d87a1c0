"""Checks for plugin authors, which the built-in plugins pass too.

Some look at a plugin's formula alone, and the others train a small network with it in place.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nnspec import api, tracing
from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.diagnostics import SpecError
from nnspec.formula import Formula, Untraced
from nnspec.protocols import BatchOptimiser, FoldRule, LossTraits, OptimiserTraits, Traits
from nnspec.registry import Plugin, Registry, load_registry
from nnspec.training.result import Result
from nnspec.wording import spelt_call

# Irregular, so that no probe lands on a kink.
ORDINARY = np.linspace(-6.01, 6.02, 48)
EXTREMES = np.array([0, 1e-30, -1e-30, 1, -1, 100, -100, 1e4, -1e4])

_X = np.linspace(-2, 2, 24)
_DATA = {
    "a": _X,
    "b": np.cos(5 * _X),
    "side": np.where(np.cos(5 * _X) < _X, "above", "below"),
    "count": np.round(np.exp(1 + _X / 2 + np.sin(7 * _X) / 3)),
}
_SPEC = """
predict {target}; inputs a, b
split {{ validation 25% }}
network {{ {hidden}; output {output}; init {initialiser} }}
train {{ precision double; restore last; loss {loss}; optimiser {optimiser}; {other} }}
stop when {stop}
"""
_USUAL = {
    "target": "side",
    "hidden": "hidden 3 tanh",
    "output": "sigmoid",
    "initialiser": "uniform(-1, 1)",
    "loss": "mse",
    "optimiser": "plain(rate = 0.1)",
    "other": "",
}


class Failed(Exception):
    """The plugin does not pass a check; the message says how."""


class Skipped(Exception):
    """A check does not apply to this plugin; the message says why."""


@dataclass(frozen=True)
class PluginUnderTest:
    registry: Registry
    plugin: Plugin
    settings: Mapping[str, Any]

    def create(self) -> Any:
        return self.plugin.create(self.settings)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""


def assert_plugin(
    name: str, /, *, kind: str | None = None, files: Iterable[str | Path] = (), **settings: Any
) -> None:
    """Fails the test unless the plugin, installed or in one of `files`, passes every check."""
    __tracebackhide__ = True
    registry = load_registry(files)
    failures = [
        f"{plugin.name}: {finding.check}: {finding.detail}"
        for plugin in registry.named(name, kind)
        for finding in check_plugin(registry, plugin, settings)
        if finding.status == "failed"
    ]
    if failures:
        raise AssertionError("\n".join(failures))


def check_plugin(
    registry: Registry, plugin: Plugin, settings: Mapping[str, Any] | None = None
) -> list[Finding]:
    """What each check finds. Settings that are not given take their defaults."""
    if settings is None and (needed := [each for each in plugin.parameters if each.required]):
        return [Finding("settings fit", "skipped", f"`{needed[0].name}` has no default to try")]
    subject = PluginUnderTest(registry, plugin, settings or {})
    first = _run(settings_fit, subject)
    rest = _CHECKS.get(plugin.kind, ()) if first.status == "passed" else ()
    return [first, *(_run(check, subject) for check in rest)]


def settings_fit(subject: PluginUnderTest) -> None:
    plugin = subject.plugin
    if problems := plugin.problems({**plugin.defaults, **subject.settings}):
        raise Failed("; ".join(problem.message for problem in problems))


def _run(check: Callable[[PluginUnderTest], None], subject: PluginUnderTest) -> Finding:
    name = check.__name__.replace("_", " ")
    try:
        with np.errstate(all="ignore"):
            check(subject)
    except Skipped as skip:
        return Finding(name, "skipped", str(skip))
    except Failed as failure:
        return Finding(name, "failed", str(failure))
    except SpecError as fault:
        return Finding(name, "failed", "; ".join(each.message for each in fault.diagnostics))
    except Exception as fault:  # the plugin's own
        return Finding(name, "failed", f"{type(fault).__name__}: {fault}")
    return Finding(name, "passed")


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
    traits, targets = LossTraits.of(subject.create()), np.array([0, 1], probes.dtype)
    outputs = -np.abs(probes) if traits.logarithmic else probes
    if traits.activation and not traits.logarithmic:
        function = subject.registry.named(traits.activation, "activation")[0].create({})
        outputs = function(probes)
        targets = targets if traits.nonnegative else function(targets)
    return {"x": np.tile(outputs, 2), "target": np.repeat(targets, len(probes))}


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


def _loss(result: Result) -> float:
    return float(result.scores["train"]["loss"])


def _train(subject: PluginUnderTest, epochs: int, engine: str) -> Result:
    text = _SPEC.format_map(_USUAL | {"stop": f"epoch >= {epochs}"} | _in_place(subject, epochs))
    files = [file.path for file in subject.registry.files]
    result = api.compile(text, data=_DATA, plugins=files).run(engine=engine, jobs=1)
    if result.model is None:
        raise Failed(f"training diverges at epoch {result.stopped.epoch}")
    return result


def _in_place(subject: PluginUnderTest, epochs: int) -> dict[str, str]:
    """The parts of the spec that put the plugin to work."""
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
    if kind == "stopping_rule":
        return {"stop": f"{call} or epoch >= {epochs}"}
    if kind == "loss":
        return {"loss": call, **_needed_by(LossTraits.of(plugin), subject.registry)}
    if kind in _USUAL:
        return {kind: call}
    return {"other": f"batch 4; {kind} {call}"}


def _needed_by(loss: LossTraits, registry: Registry) -> dict[str, str]:
    """A target that suits a loss with needs, whose encoder and output it then chooses."""
    if not (loss.encoders or loss.activation or loss.nonnegative):
        return {}
    kinds = [registry.named(name, "encoder")[0].definition.kind for name in loss.encoders]
    is_class = kinds[0] == "category" if kinds else loss.logarithmic
    return {"target": "side" if is_class else "count as number", "output": ""}


def _is_flat(activation: Callable[[Floats], Floats]) -> bool:
    nets = _X[None, :] * 3
    return bool(np.all(activation(nets) == activation(nets + 1e-3)))


_CHECKS: Mapping[str, tuple[Callable[[PluginUnderTest], None], ...]] = {
    "activation": (traces, slope_matches, stays_finite, engines_agree),
    "optimiser": (traces, stays_finite, descends, engines_agree),
    "stopping_rule": (traces, engines_agree),
    "loss": (traces, slope_matches, stays_finite, engines_agree),
    "schedule": (traces, stays_finite, engines_agree),
    "initialiser": (engines_agree,),
    "order": (engines_agree,),
    "pace": (engines_agree,),
}
