import re
from pathlib import Path

import pytest

from nnspec.language.parser import parse
from nnspec.language.printer import spec_text

ROOT = Path(__file__).parents[2]
MANUAL = re.findall(r"(?ms)^```nn\n(.*?)^```", (ROOT / "docs/language.md").read_text("utf-8"))
SHIPPED = [path.read_text("utf-8") for path in sorted((ROOT / "specs").rglob("*.nn"))]
CANDIDATES = """data table {
  "a b"  candidate
  1      "x;y"
}

predict "a b", candidate as class
split { validation rotating 10%; by grouped(site) }

candidate deep {
  encode { a..c, d: robust, bins(8) }
  network {
    hidden choose(2, 4) tanh as first from a, b { init biases zeros; freeze weights, biases }
    output 3 softmax, linear from all
  }
  train {}
  stop when (epoch >= 1 or patience(2)) and seconds > 1 or (epoch > 9 or epoch > 8)
}

search { keep blend }
"""


def test_a_printed_tree_parses_to_itself():
    for text in [*MANUAL, *SHIPPED, CANDIDATES]:
        assert parse(spec_text(parse(text))) == parse(text)


@pytest.mark.parametrize("text", [CANDIDATES, "predict y\nnetwork { output { init zeros } }\n"])
def test_a_tree_is_printed_as_one_would_type_it(text):
    assert spec_text(parse(text)) == text
