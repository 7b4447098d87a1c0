"""Mathematics as Unicode text, with subscripts written `w_{36}`.

Users' text enters it only through `verbatim`, so that no renderer takes a name for symbols.
"""

import re
from collections.abc import Callable

from nnspec.wording import visible

SUBSCRIPT = re.compile(r"_\{([^}]*)\}")
_QUOTE = "\0"  # which `visible` takes out of any name


def verbatim(name: str) -> str:
    """Marks a name or words within a formula, so that renderers do not take them for symbols."""
    return f"{_QUOTE}{visible(name)}{_QUOTE}"


def translate_maths_markup(
    maths: str, symbols: Callable[[str], str], names: Callable[[str], str]
) -> str:
    """Rewrites the `verbatim` parts of mathematics with `names`, and the rest with `symbols`."""
    return "".join((names if n % 2 else symbols)(x) for n, x in enumerate(maths.split(_QUOTE)))


def maths_to_plain_text(maths: str) -> str:
    """Writes mathematics without subscripts, as in `w36`."""

    def flatten(symbols: str) -> str:
        return visible(SUBSCRIPT.sub(lambda x: x[1] if x[1][0].isdigit() else f"_{x[1]}", symbols))

    return translate_maths_markup(maths, flatten, str)


def split_subscripts(text: str) -> list[str]:
    """Splits a formula into alternating text and subscripts: `w_{36}` gives "w", "36" and ""."""
    pieces = [""]
    for place, part in enumerate(text.split(_QUOTE)):
        first, *rest = [part] if place % 2 else SUBSCRIPT.split(part)
        pieces[-1:] = [pieces[-1] + first, *rest]
    return pieces
