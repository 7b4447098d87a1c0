"""Keeping what every start would otherwise generate again from the package's own source.

It lies beside Python's bytecode, which is trusted as much. Where that folder is missing or
read-only, a start is only slower.
"""

import dataclasses
import marshal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType
from typing import Any

from nnspec.diagnostics import SpecError


def beside_bytecode(name: str) -> Path:
    """Gives the path of a file of this name among the bytecode, for this version of Python."""
    return Path(cache_from_source(Path(__file__).with_name(f"{name}.py"))).with_suffix(".cache")


@contextmanager
def cached_dataclass_code() -> Iterator[None]:
    """Has `dataclasses` reuse the methods that it compiled in earlier processes.

    It writes each method as text and passes that to `exec`, which is a quarter of a short run.
    This changes the whole process, so it is only for the `nnspec` command.
    """
    path = beside_bytecode("dataclasses")
    codes: dict[str, CodeType] = {}
    with suppress(OSError, EOFError, ValueError, TypeError):
        codes.update(marshal.loads(path.read_bytes()))
    known = len(codes)

    def run(source: str, *scopes: Any) -> None:
        if source not in codes:
            codes[source] = compile(source, "<string>", "exec")
        exec(codes[source], *scopes)

    vars(dataclasses)["exec"] = run
    try:
        yield
    finally:
        del vars(dataclasses)["exec"]
        if len(codes) > known:
            from nnspec.support.files import write_file  # whose import would slow `--help`

            with suppress(SpecError):
                write_file(path, marshal.dumps(codes))
