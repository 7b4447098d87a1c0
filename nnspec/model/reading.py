"""Reads a file for a model, with the reader options of its training data."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nnspec.dataset import read_chunks, reader_call
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.model.model import Model
from nnspec.plan import Call
from nnspec.registry import Registry
from nnspec.table import Table


def chunks_of(
    model: Model, path: Path, registry: Registry, folder: Path, options: Mapping[str, Any]
) -> Iterator[Table]:
    """`options` are the reader's, and replace those that the model remembers."""
    call = reader_call(str(path), registry, folder, like=model.source.reader)
    call = Call(call.name, {**call.arguments, **options})
    plugin = registry.find("reader", call.name)
    assert plugin is not None
    if problems := plugin.problems(call.arguments):
        raise SpecError(*(Diagnostic("reader-option", p.message, help=p.help) for p in problems))
    optional = [name for name in model.target_columns if name not in model.columns]
    return read_chunks(call, registry, folder, optional)
