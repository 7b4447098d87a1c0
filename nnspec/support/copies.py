"""Holders of a user's code that `pickle` can carry to a process which cannot import it."""

import pickle
from collections.abc import Callable
from typing import Any


class PickledCopy:
    """A copy of a value and its code, which later changes leave alone and any process can open."""

    def __init__(self, value: object) -> None:
        from nnspec.support.pickling import pickle_by_value  # whose library a browser lacks

        self.__setstate__(pickle_by_value(value))

    def __call__(self, /, **arguments: Any) -> Any:
        return self.value(**arguments)

    def __getstate__(self) -> bytes:
        return self._pickled

    def __setstate__(self, pickled: bytes) -> None:
        self._pickled, self.value = pickled, pickle.loads(pickled)


class PortableFunction:
    """A function that is called as it is, and that `pickle` copies by value."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, /, **arguments: Any) -> Any:
        return self._function(**arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return PortableFunction, (PickledCopy(self._function),)
