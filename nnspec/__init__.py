"""nnspec: a compiler for feed-forward neural networks."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from nnspec.support.version import __version__ as __version__

if TYPE_CHECKING:
    from nnspec.api import compile as compile
    from nnspec.api import load as load
    from nnspec.api import run as run
    from nnspec.diagnostics import SpecError as SpecError
    from nnspec.diagnostics import SpecWarning as SpecWarning
    from nnspec.hookspecs import hookimpl as hookimpl
    from nnspec.notebook.magic import load_ipython_extension as load_ipython_extension
    from nnspec.notebook.playing import play as play

# Imported on first use, so that `nnspec --help` loads no NumPy.
_HOMES = {
    "compile": "api",
    "load": "api",
    "play": "notebook.playing",
    "run": "api",
    "SpecError": "diagnostics",
    "SpecWarning": "diagnostics",
    "hookimpl": "hookspecs",
    "load_ipython_extension": "notebook.magic",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnspec' has no attribute {name!r}")
    return getattr(import_module(f"nnspec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


class _CheckoutFinder:
    """Finds the three folders that a wheel holds inside this package, and a checkout beside it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in ("nnspec.grammar", "nnspec.plugins", "nnspec.specs"):
            return None
        return PathFinder.find_spec(name, [str(Path(__file__).parents[1])])


if not Path(__file__).with_name("grammar").is_dir():
    sys.meta_path.append(_CheckoutFinder())
