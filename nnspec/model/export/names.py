"""Identifiers made from users' names, which are safe in every generated language."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

LONGEST = 48
_C_WORDS = """
    alignas alignof asm auto bool case catch char const constexpr default delete do double enum
    errno explicit export extern false float friend goto i386 inline int linux long mutable
    math_errhandling namespace new nullptr operator private protected public register restrict
    short signed sizeof static static_assert stderr stdin stdout struct switch template this
    thread_local throw true typedef typeof typeof_unqual union unix unsigned using virtual void
    volatile
"""
KEYWORDS = frozenset([*keyword.kwlist, *_C_WORDS.split()])


class UniqueNames:
    """Makes unique identifiers for generated code, which avoid keywords and `taken` names."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys([*KEYWORDS, *taken], 1)

    def reserve(self, wish: str) -> str:
        """Reserves and returns an identifier made from `wish`, numbered if already in use."""
        stem = name = to_identifier(wish)
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name


def to_identifier(text: str) -> str:
    """Returns the text as lower-case ASCII words joined by `_`, starting with a letter."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    word = "_".join(re.findall("[a-z0-9]+", plain.lower()))[:LONGEST]
    return word if word[:1].isalpha() else f"x{word}"
