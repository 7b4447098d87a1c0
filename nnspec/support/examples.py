"""The specs that come with nnspec."""

from importlib import import_module
from pathlib import Path


def folder() -> Path:
    return Path(next(iter(import_module("nnspec.specs").__path__)))


def bundled() -> dict[str, Path]:
    """Each example by its file's name; those in folders of their own come last."""
    paths = sorted(folder().rglob("*.nn"), key=lambda path: (len(path.parts), path))
    return {path.name: path for path in paths}
