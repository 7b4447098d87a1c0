"""From a plugin's Python to a formula, only where the two provably and visibly agree."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from nnspec.formula.formula import MOST_NODES, Formula
from nnspec.formula.node import variables, walk
from nnspec.formula.purity import impurity
from nnspec.formula.tracer import Tracer, Untraceable, symbol, traced
from nnspec.protocols import Traits

# Takes the plugin and a source of named values; gives named results.
Body = Callable[[Any, Callable[[str], Any]], Mapping[str, Any]]

PROBES = (0.3, 2.0, -0.7, 1.0, 7.0, -3.0, 0.01, 5.0, 0.0, -1.0, 1.6)


def trace(plugin: Any, body: Body, *methods: str, varying: Collection[str] = ()) -> Formula:
    """Traces a formula, or raises Untraceable. Float settings stay variables where they can.

    The `varying` settings change during training, so they must stay variables.
    """
    if not Traits.of(plugin).traced:
        raise Untraceable("it sets `traced = False`")
    if fault := impurity(plugin, *methods):
        raise Untraceable(f"{fault}; keep to NumPy's element-wise functions and constants")
    settings = {
        name: float(value)
        for name, value in settings_of(plugin).items()
        if isinstance(value, float) or name in varying
    }
    while True:
        try:
            formula = _record(plugin, body, settings)
            break
        except Untraceable as refusal:
            needed = variables(refusal.node) if refusal.node else frozenset()
            constants = {name for name in settings if f"setting:{name}" in needed} - {*varying}
            if not needed or len(constants) < len(needed):
                raise
            settings = {name: value for name, value in settings.items() if name not in constants}
    if formula != _record(plugin, body, settings) or not _agrees(formula, plugin, body):
        raise Untraceable("its result depends on more than its arguments' values")
    return formula


def settings_of(plugin: Any) -> dict[str, Any]:
    if isinstance(plugin, partial):
        return {**(getattr(plugin.func, "__kwdefaults__", None) or {}), **plugin.keywords}
    return {field.name: getattr(plugin, field.name) for field in fields(plugin)}


def with_settings(plugin: Any, settings: Mapping[str, Any]) -> Any:
    """Copies a plugin with other settings, and skips its own checks of their values."""
    if isinstance(plugin, partial):
        return partial(plugin, **settings)
    changed = copy.copy(plugin)
    for name, value in settings.items():
        object.__setattr__(changed, name, value)
    return changed


def _record(plugin: Any, body: Body, settings: Mapping[str, float]) -> Formula:
    symbolic = with_settings(plugin, {name: symbol(f"setting:{name}") for name in settings})
    try:
        with np.errstate(all="ignore"):
            outputs = {name: traced(value).node for name, value in body(symbolic, symbol).items()}
    except Untraceable:
        raise
    except Exception as fault:
        said = str(fault).replace(f"'{Tracer.__name__}' object", "a traced value")
        raise Untraceable(f"{said}; keep to NumPy's element-wise functions") from fault
    if len(walk(outputs.values())) > MOST_NODES // 10:
        raise Untraceable(f"it has more than {MOST_NODES // 10} operations")
    return Formula(outputs, {f"setting:{name}": value for name, value in settings.items()})


def _agrees(formula: Formula, plugin: Any, body: Body) -> bool:
    columns: dict[str, Any] = {}

    def probe(name: str) -> Any:
        return columns.setdefault(name, np.roll(PROBES, 3 * len(columns))).copy()

    try:
        with np.errstate(all="ignore"):
            real = {name: np.asarray(value, float) for name, value in body(plugin, probe).items()}
    except Exception:
        return False
    results = formula(**{name: probe(name) for name in sorted(formula.variables)})
    return all(
        np.all(np.isclose(results[name], value, 1e-9, 1e-12) | ~np.isfinite(value))
        for name, value in real.items()
    )
