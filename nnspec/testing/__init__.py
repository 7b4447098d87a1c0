"""Checks for plugin authors, which the built-in plugins pass too.

Some look at a plugin's formula alone, and the others train a small network with it in place.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.hookspecs import HOOKS
from nnspec.registry import Plugin, Registry, check_plugins, load_registry
from nnspec.support.serialise import Schema
from nnspec.testing import layers
from nnspec.testing.formulas import slope_matches, stays_finite, traces
from nnspec.testing.runs import descends, engines_agree, repeats_its_rows
from nnspec.testing.subject import Failed, PluginUnderTest, Skipped
from nnspec.wording import listed, snake_case

__all__ = ["Finding", "assert_plugin", "check_plugin"]

_COUNT = 4


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""


def assert_plugin(
    name: str | Callable[..., Any],
    /,
    *,
    kind: str | None = None,
    files: Iterable[str | Path] = (),
    **settings: Any,
) -> None:
    """Fails the test unless a plugin passes every check.

    Give the name of one that is installed or in `files`, or a function or class with its `kind`.
    """
    __tracebackhide__ = True
    sources = check_plugins(files)
    if not isinstance(name, str):
        if kind not in HOOKS:
            kinds = listed(list(HOOKS), len(HOOKS))
            advice = f'add one, as in `kind="activation"`; the kinds are {kinds}'
            raise error("wrong-call", "a function or a class needs its `kind`", help=advice)
        sources += check_plugins({HOOKS[kind].removeprefix("nnspec_"): [name]})
        name = snake_case(name.__name__)
    registry = load_registry(sources)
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
    """Runs the checks for its kind. Settings that are not given take their defaults.

    A layer's counts that have no default, such as its filters, are given a small number.
    """
    required = [x for x in plugin.parameters if x.required and x.name not in (settings or {})]
    counts = (x for x in required if plugin.kind == "layer" and x.schema.get("type") == "integer")
    guessed = {x.name: _choose_count(x.schema) for x in counts}
    needed = [setting for setting in required if setting.name not in guessed]
    if settings is None and needed:
        return [Finding("settings fit", "skipped", f"`{needed[0].name}` has no default to try")]
    subject = PluginUnderTest(registry, plugin, {**guessed, **(settings or {})})
    findings = [_run(settings_fit, subject)]
    for check in _CHECKS.get(plugin.kind, ()) if findings[0].status == "passed" else ():
        finding = _run(check, subject)
        is_repeat = finding.status == "failed" and finding.detail in [x.detail for x in findings]
        findings.append(Finding(finding.check, "skipped", "as above") if is_repeat else finding)
    return findings


def settings_fit(subject: PluginUnderTest) -> None:
    plugin = subject.plugin
    if problems := plugin.problems({**plugin.defaults, **subject.settings}):
        raise Failed("; ".join(problem.message for problem in problems))


def _choose_count(schema: Schema) -> int:
    return int(max(schema.get("minimum", 1), min(schema.get("maximum", _COUNT), _COUNT)))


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
        return Finding(name, "failed", "; ".join(map(_describe_error, fault.diagnostics)))
    except Exception as fault:  # the plugin's own
        return Finding(name, "failed", f"{type(fault).__name__}: {fault}")
    return Finding(name, "passed")


def _describe_error(diagnostic: Diagnostic) -> str:
    """Puts an error on one line, without a place or advice in the checks' own spec."""
    span = diagnostic.span
    if span is None or not span.file.endswith(".py"):
        return diagnostic.message
    place = f"{Path(span.file).name}:{span.line}" if span.line else Path(span.file).name
    return "; ".join(filter(None, [f"{place}: {diagnostic.message}", diagnostic.help]))


_CHECKS: Mapping[str, tuple[Callable[[PluginUnderTest], None], ...]] = {
    "activation": (traces, slope_matches, stays_finite, engines_agree),
    "layer": (layers.traces, layers.gradients_match, layers.stays_finite, descends, engines_agree),
    "optimiser": (traces, stays_finite, descends, engines_agree),
    "stopping_rule": (traces, engines_agree),
    "loss": (traces, slope_matches, stays_finite, descends, engines_agree),
    "schedule": (traces, stays_finite, engines_agree),
    "initialiser": (engines_agree,),
    "order": (engines_agree,),
    "pace": (engines_agree,),
    "reader": (repeats_its_rows,),
}
