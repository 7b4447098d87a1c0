"""Which checks each kind of plugin gets, and running them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nnspec.diagnostics import SpecError
from nnspec.registry import Plugin, Registry, load_registry
from nnspec.testing.formulas import slope_matches, stays_finite, traces
from nnspec.testing.subject import Failed, PluginUnderTest, Skipped
from nnspec.testing.trials import descends, engines_agree

Check = Callable[[PluginUnderTest], None]

_CHECKS: Mapping[str, tuple[Check, ...]] = {
    "activation": (traces, slope_matches, stays_finite, engines_agree),
    "optimiser": (traces, stays_finite, descends, engines_agree),
    "stopping_rule": (traces, engines_agree),
    "loss": (traces, slope_matches, stays_finite, engines_agree),
    "schedule": (traces, stays_finite, engines_agree),
    "initialiser": (engines_agree,),
    "order": (engines_agree,),
    "pace": (engines_agree,),
}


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


def _run(check: Check, subject: PluginUnderTest) -> Finding:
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
