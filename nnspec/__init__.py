"""nnspec: a compiler for feed-forward neural networks."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# A wheel holds grammar/, plugins/ and specs/ inside this package; a checkout holds them beside it.
_package = Path(__file__).parent
if not (_package / "grammar").is_dir():
    __path__.append(str(_package.parent))

if TYPE_CHECKING:
    from nnspec.api import compile as compile
    from nnspec.api import load as load
    from nnspec.api import run as run
    from nnspec.diagnostics import SpecError as SpecError
    from nnspec.hookspecs import hookimpl as hookimpl

# Imported on first use, so that `nnspec --help` loads no NumPy.
_HOMES = {
    "compile": "api",
    "load": "api",
    "run": "api",
    "SpecError": "diagnostics",
    "hookimpl": "hookspecs",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnspec' has no attribute {name!r}")
    return getattr(import_module(f"nnspec.{_HOMES[name]}"), name)
