"""The check of a reader that makes its own rows."""

from pathlib import Path

import numpy as np

from nnspec.dataset import files_of, read
from nnspec.dataset.repeats import comparable
from nnspec.plan import Call
from nnspec.testing.subject import Failed, PluginUnderTest, Skipped


def repeats_its_rows(subject: PluginUnderTest) -> None:
    """A checkpoint, and a spec that is run again, count on the same rows."""
    plugin, registry = subject.plugin, subject.registry
    call = Call(plugin.name, {**plugin.defaults, **subject.settings})
    if files_of("reader", call, registry, Path()):
        raise Skipped("its rows are a file's")
    first, second = (read(call, registry, Path()) for _ in range(2))
    if first.names != second.names or not all(
        np.array_equal(comparable(first[name]), comparable(second[name]), equal_nan=True)
        for name in first.names
    ):
        raise Failed("it gives other rows each time; draw them from a `seed` setting")
