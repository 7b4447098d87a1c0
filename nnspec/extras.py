"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from nnspec.diagnostics import error


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as fault:
        message = f"{purpose} needs `{fault.name or module}`, which is not installed"
        raise error("missing-extra", message, help=f'pip install "nnspec[{extra}]"') from None
