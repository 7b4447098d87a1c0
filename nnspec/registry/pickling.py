"""Copying a notebook's functions and classes for a process that cannot import them."""

import marshal
from io import BytesIO
from types import CodeType
from typing import Any

import cloudpickle

from nnspec.diagnostics import name_code_file


def pickle_by_value(value: object) -> bytes:
    """Pickles a value with the code that it holds, which keeps the names of its cells."""
    stream = BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the place of each piece of code, which cloudpickle drops, for a fault's message."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(_rename_file(value)),)
        return super().reducer_override(value)


def _rename_file(code: CodeType) -> CodeType:
    constants = tuple(_rename_file(x) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_filename=name_code_file(code.co_filename), co_consts=constants)
