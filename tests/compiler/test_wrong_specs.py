"""Wrong specs and their exact messages. To rewrite the messages after a change, run this file:

    python tests/compiler/test_wrong_specs.py

In `wrong/*.txt` a case is `=== its name`, a spec, a line `---` and what the compiler says.
"""

import re
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest

from nnspec.compiler import compile_spec
from nnspec.diagnostics import SpecError
from nnspec.registry import load_registry
from nnspec.report.diagnostics import render

HERE = Path(__file__).resolve().parent
FILES = sorted((HERE / "wrong").glob("*.txt"))
registry = cache(load_registry)


def cases(file):
    for case in re.split(r"(?m)^=== ", file.read_text("utf-8"))[1:]:
        name, _, rest = case.partition("\n")
        spec, _, said = rest.partition("\n---\n")
        yield name, spec.rstrip("\n"), said.strip()


def findings(spec):
    with chdir(HERE / "data"):
        try:
            return compile_spec(spec, "spec.nn", Path(), registry()).diagnostics
        except SpecError as fault:
            return fault.diagnostics


def shown(diagnostics):
    return "\n".join(render(each).plain for each in diagnostics)


@pytest.mark.parametrize(
    ("file", "spec", "said"),
    [
        pytest.param(file, spec, said, id=f"{file.stem}: {name}")
        for file in FILES
        for name, spec, said in cases(file)
    ],
)
def test_message(file, spec, said):
    found = findings(spec)
    assert shown(found) == said
    severities = {each.severity for each in found}
    assert severities
    assert ("error" in severities) == (file.stem != "warnings")


if __name__ == "__main__":
    for file in FILES:
        texts = [
            f"=== {name}\n{spec}\n---\n{shown(findings(spec))}\n" for name, spec, _ in cases(file)
        ]
        file.write_text("\n".join(texts), "utf-8")
