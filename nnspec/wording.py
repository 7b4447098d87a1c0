"""Quoting, listing and counting users' names and values, in messages and in generated text."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_BARE = re.compile(r"[^\W\d]\w*(?:[-.]\w+)*")
_KEYWORDS = {"numbers", "categories", "input", "all", "as", "from", "and", "or", "not"}


def tidy(text: str) -> str:
    """Removes the differences that nobody can see: outer spaces, and how an accent is stored."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
        text = text.replace("\u00a0", " ").replace("\u200b", "").replace("\ufeff", "")
    return text.strip()


def escaped(text: str) -> str:
    """Spells out the characters that would act on a terminal. A spec may name a column so."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def visible(text: str) -> str:
    """Makes text safe to show: tabs and hard spaces become spaces, and the rest is `escaped`."""
    return escaped(text.replace("\t", "  ").replace("\xa0", " "))


def brief(value: object, most: int = 40) -> str:
    """Returns the value's text, cut short if it is long."""
    text = str(value)
    return text if len(text) <= most else text[: most - 3] + "..."


def as_string(text: str) -> str:
    """Quotes text as a spec's string."""
    return '"' + text.replace('"', '""') + '"'


def as_column(name: str) -> str:
    """Names a column as a spec does, in quotes unless it is one plain word."""
    is_bare = _BARE.fullmatch(name) and re.sub("[-.]", "_", name).isidentifier()
    return name if is_bare and name.lower() not in _KEYWORDS else as_string(name)


def spelt(value: Any, *, quoted: bool = False) -> str:
    """Writes a JSON value as a spec does. Users' text needs `quoted`, since it may be `none`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(spelt(item, quoted=quoted) for item in value)}]"
    if isinstance(value, str):
        return value if value.isidentifier() and not quoted else as_string(value)
    return "none" if value is None else json.dumps(value, default=repr).removesuffix(".0")


def spelt_call(name: str, arguments: Mapping[str, Any]) -> str:
    settings = ", ".join(f"{key} = {spelt(value)}" for key, value in arguments.items())
    return f"{name}({settings})" if settings else name


def shown(text: str) -> str:
    """Puts a cell in backticks, cut short if it is long."""
    return f"`{brief(text, 60)}`"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Lists a sample of a table's cells or columns: `a`, `b` and 7 more."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + rest


def listing(names: Iterable[str], conjunction: str = "and", most: int = 24) -> str:
    """Lists names in full, as a phrase: `a`, `b` and `c`."""
    every = [f"`{name}`" for name in names]
    rest = [f"{len(every) - most:,} more"] if len(every) > most else []
    return joined([*every[:most], *rest], conjunction)


def joined(phrases: Sequence[str], conjunction: str) -> str:
    """Puts commas between the phrases, and the conjunction before the last."""
    return f" {conjunction} ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def snake_case(name: str) -> str:
    """Returns a class's name as a spec writes it: `max_pool` for `MaxPool`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def describe_shape(shape: Iterable[int], separator: str = " × ") -> str:
    return separator.join(map(str, shape))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def wrapped(items: Iterable[str], indent: str = "", width: int = 100) -> str:
    """Puts a comma after each item, on as few indented lines as will hold them."""
    lines = [indent]
    for item in items:
        if len(lines[-1]) + len(item) >= width and lines[-1] != indent:
            lines.append(indent)
        lines[-1] += f"{item}, "
    return "\n".join(line.rstrip() for line in lines)
