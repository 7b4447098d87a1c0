"""The language's manual page is true."""

import re
from pathlib import Path

import pytest

from nnspec.language.formatter import format_spec
from nnspec.language.vocabulary import SETTINGS, STATEMENTS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/language.md").read_text("utf-8")
SPECS = re.findall(r"(?ms)^```nn\n(.*?)^```", PAGE)


@pytest.mark.parametrize("spec", SPECS, ids=range(len(SPECS)))
def test_each_spec_is_formatted(spec):
    assert format_spec(spec) == spec or "data table { " in spec


def test_every_statement_and_setting_is_described():
    words = set(STATEMENTS).union(*SETTINGS.values())
    assert {word for word in words if not re.search(rf"[` ]{word}\b[^`\n]*`", PAGE)} == set()
