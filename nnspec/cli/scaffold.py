"""The files of a new plugin package."""

import keyword
import re

from nnspec.diagnostics import error
from nnspec.hookspecs import HOOKS
from nnspec.registry import Registry

_PROJECT = """\
[build-system]
requires = ["setuptools>=64"]
build-backend = "setuptools.build_meta"

[project]
name = "{distribution}"
version = "0.1.0"
description = "A plugin for nnspec."
requires-python = ">=3.11"
dependencies = ["nnspec"]

[project.entry-points.nnspec]
{name} = "{module}"

[tool.setuptools]
py-modules = ["{module}"]
"""

_MODULE = '''\
"""A plugin for nnspec. Its formula, in plain NumPy, compiles to machine code."""

{imports}import numpy as np

from nnspec import hookimpl


{definition}

@hookimpl
def {hook}():
    return [{identifier}]
'''

_TEST = """\
from pathlib import Path

from nnspec.testing import assert_plugin


def test_{name}():
    source = Path(__file__).with_name("{module}.py")
    assert_plugin("{name}", kind="{kind}", files=[source])
"""

DEFINITIONS = {
    "activation": '''\
def {identifier}(x, *, bend: float = 0.5):
    """A straight line with a smooth bend at zero."""
    return x + bend * (np.sqrt(x * x + 1) - 1)
''',
    "layer": '''\
@dataclass(frozen=True)
class {identifier}:
    """Units that compare the direction of their inputs with that of their weights."""

    units: int = 8

    def start(self, inputs, random):
        """The parameters as they start. Training changes them all."""
        weights = random.normal(size=(self.units, inputs))
        return {{"weights": weights, "gains": np.ones(self.units)}}

    def forward(self, x, p):
        """From one example's inputs to its outputs. The gradients are derived."""
        lengths = np.linalg.norm(p["weights"], axis=1) * np.sqrt(x @ x + 1)
        return p["gains"] * (p["weights"] @ x) / lengths
''',
    "loss": '''\
@dataclass(frozen=True)
class {identifier}:
    """The squared error, with more weight where the output is too low."""

    shortfall: float = 3.0
    reduction = "mean"
    # What it needs of its target. For counts: `encoder = "relative"` and `activation = "exp"`.
    encoder = ("standard", "minmax", "raw")
    judges = True

    def error(self, output, target, units):
        """The error of one output. Its slope is derived."""
        miss = target - output
        return np.where(miss > 0, self.shortfall, 1.0) * miss * miss
''',
    "optimiser": '''\
@dataclass(frozen=True)
class {identifier}:
    """Momentum on a clipped gradient."""

    rate: float = 0.1
    momentum: float = 0.5
    limit: float = 1.0

    def start(self):
        return {{"change": 0.0}}

    def update(self, weight, gradient, state):
        clipped = np.clip(gradient, -self.limit, self.limit)
        change = self.momentum * state["change"] - self.rate * clipped
        return weight + change, {{"change": change}}
''',
    "stopping_rule": '''\
@dataclass(frozen=True)
class {identifier}:
    """Stop when an epoch changes the training loss by less than `change`."""

    change: float = 0.001

    def start(self):
        return {{"previous": np.inf}}

    def update(self, scores, state):
        loss = scores["train.loss"]
        return np.abs(state["previous"] - loss) < self.change, {{"previous": loss}}
''',
}


def plugin_name(wanted: str, kind: str, registry: Registry) -> str:
    """Returns the name that specs will use, or refuses one that is unfit or taken."""
    name = wanted.lower().replace("-", "_").removeprefix("nnspec_")
    reserved = keyword.iskeyword(name) or name in ("np", "hookimpl", "none", "true", "false")
    # A class's name must turn back into this one, so each word starts with two letters.
    if reserved or not re.fullmatch(r"[a-z]{2}[a-z0-9]*(_[a-z]{2}[a-z0-9]*)*", name):
        advice = "use words of two or more letters, joined by `_`: `bent_line`"
        raise error("plugin-name", f"`{wanted}` cannot name a plugin", help=advice)
    if rival := registry.find(kind, name):
        message = f"there is already a plugin named `{name}` ({rival.origin})"
        raise error("plugin-name", message, help="choose another name")
    return name


def package_files(name: str, kind: str) -> dict[str, str]:
    """Returns each file's text, by its name."""
    module, is_class = f"nnspec_{name}", kind != "activation"
    identifier = "".join(map(str.capitalize, name.split("_"))) if is_class else name
    words = {
        "name": name,
        "kind": kind,
        "module": module,
        "distribution": module.replace("_", "-"),
        "hook": HOOKS[kind],
        "identifier": identifier,
        "imports": "from dataclasses import dataclass\n\n" if is_class else "",
        "definition": DEFINITIONS[kind].format(identifier=identifier),
    }
    templates = {"pyproject.toml": _PROJECT, f"{module}.py": _MODULE, f"test_{name}.py": _TEST}
    return {file: template.format_map(words) for file, template in templates.items()}
