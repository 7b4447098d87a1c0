from pathlib import Path

import pytest

from nnspec.api import compile_file

SPECS = Path(__file__).parents[2] / "specs"


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.nn")), ids=lambda path: path.name)
def test_an_example_meets_its_expectations(path):
    result = compile_file(path).run()
    assert result.expectations, "an example needs an `expect`"
    assert result.passed, result.expectations
    assert result.engine == "native"


def test_momentum_and_an_adaptive_rate_get_further_along_the_valley():
    candidates = compile_file(SPECS / "valley.nn").run().search.candidates
    names = [next(iter(each.choice.values())).partition("(")[0] for each in candidates]
    assert sorted(names[:2]) == ["adaptive", "momentum"]
    assert names[2] == "plain"
