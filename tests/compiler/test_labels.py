"""Labels in `where` and `let` that the data does not have."""

import pytest

from nnspec.diagnostics import SpecError

STATES = ["in use", "Scrapped", "bay 1", "bay 2"]
DATA = {"state": STATES * 10, "x": range(40), "y": [n * 7 % 11 + 0.5 for n in range(40)]}
REST = "\npredict y; train { optimiser adam }"


@pytest.mark.parametrize(
    "line", ["where state != @", "where not (@ == state)", "let a = state == @"]
)
@pytest.mark.parametrize("label", ['"scrapped"', '"Scraped"', '"Scrapped."'])
def test_a_misspelt_label_is_an_error_whose_fix_works(compile_text, line, label):
    with pytest.raises(SpecError) as caught:
        compile_text(line.replace("@", label) + REST, data=DATA)
    [problem] = caught.value.diagnostics
    assert (problem.code, problem.replacement) == ("unknown-label", '"Scrapped"')
    fixed = compile_text(line.replace("@", problem.replacement) + REST, data=DATA).compiled
    assert len(fixed.dataset.table) == (30 if line.startswith("where") else 40)


@pytest.mark.parametrize("label", ["lost", "bay 3"])
def test_a_label_like_no_other_may_be_absent(compile_text, label):
    [warning] = compile_text(f'where state != "{label}"' + REST, data=DATA).compiled.diagnostics
    assert (warning.code, warning.severity) == ("unknown-label", "warning")
