"""Users' names and values, as messages and suggested lines quote them."""

import re
import unicodedata
from collections.abc import Sequence

_BARE = re.compile(r"[^\W\d]\w*(?:[-.]\w+)*")
_INVISIBLE = str.maketrans("\u00a0", " ", "\u200b\ufeff")
_KEYWORDS = {"numbers", "categories", "input", "all", "as", "from", "and", "or"}


def tidy(text: str) -> str:
    """Without the differences that nobody can see: outer spaces, and how an accent is stored."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return text.strip()


def as_string(text: str) -> str:
    """As a spec writes a string."""
    return '"' + text.replace('"', '""') + '"'


def as_column(name: str) -> str:
    """As a spec names a column."""
    is_bare = _BARE.fullmatch(name) and re.sub("[-.]", "_", name).isidentifier()
    return name if is_bare and name.lower() not in _KEYWORDS else as_string(name)


def shown(text: str) -> str:
    """A cell in backticks, cut short if it is long."""
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
