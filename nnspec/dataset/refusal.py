"""A plugin refuses its data by raising ValueError, whose text becomes a diagnostic."""

from collections.abc import Iterator
from contextlib import contextmanager

from nnspec.diagnostics import SpecError, error


@contextmanager
def plugin_refusal(code: str, opening: str) -> Iterator[None]:
    try:
        yield
    except SpecError:
        raise
    except ValueError as fault:
        raise error(code, f"{opening}: {fault}") from fault
