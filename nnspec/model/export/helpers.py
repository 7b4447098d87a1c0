"""Chooses the helper functions that a generated program needs, so that it holds no others."""

import re
from collections.abc import Mapping


def find_used_words(code: str, helpers: Mapping[str, str]) -> set[str]:
    """Returns the words of the code, and of every helper that it names, directly or not."""
    used, waiting = set[str](), [code]
    while waiting:
        new = set(re.findall(r"\w+", waiting.pop())) - used
        used |= new
        waiting += (helpers[word] for word in new if word in helpers)
    return used
