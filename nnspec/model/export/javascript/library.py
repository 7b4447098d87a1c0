"""The JavaScript that exports are put together from, as separate declarations.

The `.js` files are modules, so that they can be linted. An export drops their `import` lines and
copies the declarations that it uses, so no two files may declare the same name.
"""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from nnspec.model.export.helpers import find_used_words
from nnspec.table import dates, numerals, stamps
from nnspec.table.labels import TRUTHS

_DECLARATION = re.compile(
    r"^(?P<comment>(?://.*\n)*)(?:export )?"
    r"(?P<code>(?:async function|function\*?|class|const) (?P<name>\w+).*(?:\n+[ })\]].*)*)",
    re.MULTILINE,
)


def to_literal(value: Any) -> str:
    """Writes plain data as a JavaScript literal in ASCII, which is also safe within a page."""
    return json.dumps(value, separators=(", ", ": ")).replace("<", r"\u003c")


def read_declarations(package: str) -> dict[str, str]:
    """Returns each top-level declaration of a package's `.js` files, with its comment, by name."""
    paths = sorted((x for x in files(package).iterdir() if x.name.endswith(".js")), key=str)
    found = (x for path in paths for x in _DECLARATION.finditer(path.read_text("utf-8")))
    return {x["name"]: x["comment"] + x["code"] for x in found}


@cache
def load_library() -> dict[str, str]:
    """Returns the declarations that read cells and work on arrays."""
    tables = {name: f"const {name} = {code};" for name, code in _write_reading_tables().items()}
    return tables | read_declarations("nnspec.model.export.javascript")


def select_declarations(code: str, declarations: Mapping[str, str]) -> list[str]:
    """Returns the declarations that the code needs, in their own order."""
    bare = {name: re.sub(r"(?m)^\s*//.*", "", text) for name, text in declarations.items()}
    used = find_used_words(code, bare)
    return [text for name, text in declarations.items() if name in used]


def _write_reading_tables() -> dict[str, str]:
    """Writes the very patterns and words by which `predict` reads numbers and dates."""

    def write_pattern(pattern: str) -> str:
        return f"new RegExp({to_literal('^(?:' + pattern.replace('(?P<', '(?<') + ')$')})"

    def write_patterns(*forms: stamps.Form) -> str:
        lines = (f"  {write_pattern(x)},\n" for form in forms for x in stamps.FORMS[form])
        return f"[\n{''.join(lines)}]"

    def write_map(entries: Mapping[str, Any]) -> str:
        return f"new Map(Object.entries({to_literal(entries)}))"

    orders = (f"  {order}: {write_pattern(x)},\n" for order, x in stamps.BY_ORDER.items())
    return {
        "ABSENT": f"new Set({to_literal(sorted(numerals.ABSENT))})",
        "TRUTHS": write_map(TRUTHS),
        "TYPOGRAPHY": write_map({chr(old): chr(new) for old, new in numerals.TYPOGRAPHY.items()}),
        "PLAIN": write_pattern(numerals.PLAIN.pattern),
        "DRESSED": write_pattern(numerals.DRESSED.pattern),
        "GROUPED": write_pattern(numerals.GROUPED.pattern),
        "CLOCK": write_pattern(dates.CLOCK.pattern),
        "STAMP": write_pattern(stamps.STAMP.pattern),
        "ZONE_NAME": write_pattern(stamps.ZONE_NAME.pattern),
        "ZONES": write_map(stamps.ZONES),
        "MONTHS": write_map(stamps.month_numbers()),
        "MONTHS_IN": write_map(stamps.MONTHS_IN),
        "CLEAR_DATES": write_patterns(stamps.Form.DATE),
        "ORDERED_DATES": f"{{\n{''.join(orders)}}}",
        "PERIODS": write_patterns(stamps.Form.PERIOD),
        "SHORT_PERIODS": write_patterns(stamps.Form.SHORT_PERIOD),
    }
