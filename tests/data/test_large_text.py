"""Columns with many different spellings are read by short cuts, which must change no result."""

import sys
from itertools import product

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.table import table_from, totals
from nnspec.table.arrow_text import StoredStrings
from nnspec.table.numerals import MARKS, parse_formatted_numbers, written_number
from nnspec.table.stamps import ParsedDates

ROWS = 3000
SPEC = 'data "rows.csv"\npredict y\nignore note\nnetwork { hidden 2 tanh }\n'


def spellings(shape, count=400):
    """Fills each `#` with any digit, and each `_` with a low one."""
    random = np.random.default_rng(0)
    choices = {"#": "0123456789", "_": "0112"}
    columns = [random.choice(list(choices.get(char, char)), count) for char in shape]
    return ["".join(chars) for chars in zip(*columns, strict=True)]


@pytest.mark.parametrize("mark", MARKS)
def test_many_numbers_are_read_as_each_is_alone(mark):
    shapes = ["$#,###.##", "#.###,# €", "(##.#)", "−#'###", "##.##%", "#,###", "#e###", "#.#e-#"]
    shapes += ["-#.##", "A##", "#" * 17, "#,##,###", ".###", "##/##/##", "# ###.#", "1e0###"]
    texts = [text for shape in shapes for text in spellings(shape)]
    values, signs = parse_formatted_numbers(texts, mark)
    alone = [written_number(text, mark) for text in texts]
    assert list(map(repr, values.tolist())) == [repr(value) for value, _ in alone]
    assert signs.tolist() == [sign for _, sign in alone]


@pytest.mark.parametrize(
    "shape",
    [
        "20##-0#-_# _#:##:##",
        "19##-0#-_#T_#:_#:_#.###+0#:00",
        "20##-0#-_#T_#:_#Z",
        "0#/_#/20## _#:_#:_# PM",
        "#/#/## #:_# am",
        "_#.0#.20##  _#:_#:_#,##",
        "Mon, _# März 20## _#:_# CET",
    ],
)
def test_many_stamps_are_read_as_each_is_alone(shape):
    texts = spellings(shape, 150)
    together, alone = ParsedDates.of(texts), [ParsedDates.of([text]) for text in texts]
    assert np.isfinite(together.days).any()
    for name in ("days", "forms", "has_short_year"):
        expected = np.concatenate([getattr(stamps, name) for stamps in alone])
        np.testing.assert_array_equal(getattr(together, name), expected)
    if together.offsets is not None:
        offsets = [np.nan if stamps.offsets is None else stamps.offsets[0] for stamps in alone]
        np.testing.assert_array_equal(together.offsets, offsets)


@pytest.fixture
def compile_rows(tmp_path):
    random = np.random.default_rng(1)
    rows = [[f"order {n} was late", *random.uniform(1, 9, 2).round(2)] for n in range(ROWS)]

    def compile_rows(change=lambda rows: None, more="", separator=";"):
        change(rows)
        lines = (separator.join(map(str, row)) for row in [["note", "x", "y"], *rows])
        (tmp_path / "rows.csv").write_text("\n".join(lines))
        return nnspec.compile(SPEC + more, data_dir=tmp_path)

    return compile_rows


@pytest.mark.parametrize("more", ["", "where x > 2", "let z = 2 * x"])
def test_the_spellings_of_ignored_text_are_never_listed(compile_rows, monkeypatch, more):
    monkeypatch.delattr(StoredStrings, "materialised")
    assert compile_rows(more=more).plan.inputs


@pytest.mark.parametrize("label", ["North Total", " ИТОГ ", "合计", ""])
@pytest.mark.parametrize("has_arrow", [True, False])
def test_subtotals_are_found_by_their_labels_in_ignored_text(
    compile_rows, label, has_arrow, monkeypatch
):
    if not has_arrow:
        monkeypatch.setitem(sys.modules, "pyarrow", None)

    def add_subtotals(rows):
        for end in (2400, 1800, 1200, 600):
            rows.insert(end, [label, *np.sum([row[1:] for row in rows[end - 600 : end]], axis=0)])

    with pytest.raises(SpecError, match="4 summary rows"):
        compile_rows(add_subtotals)


def test_arrow_and_python_find_the_same_labels_of_summaries(with_and_without_arrow):
    edges = ["", "x", "é", "_", "7", "²", "-", ": ", "\u2003", "\n", "日", "x " * 100]
    words = ["TOTAL", "Zwischensumme", "ИТОГ", "合计", "St.Dev", "maximum", "summer"]
    column = table_from({"a": list(map("".join, product(edges, words, edges)))})["a"]
    fast, plain = with_and_without_arrow(lambda: totals._rows_with_total_labels(column).tolist())
    assert fast == plain
    assert 100 < sum(plain) < len(plain) / 2


def test_a_repeated_header_and_an_empty_row_are_found_beside_ignored_text(compile_rows):
    def add_rows(rows):
        rows[2000:2000] = [["note", "x", "y"], [" ", "", ""]]

    assert [note.code for note in compile_rows(add_rows).diagnostics] == ["repeated-header"]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("distinct", [7, ROWS])
def test_a_frames_many_strings_are_read_as_a_lists_are(library, distinct):
    cells = [None if n % 50 == 3 else f" Cafe\u0301 {n % distinct}" for n in range(ROWS)]
    module = pytest.importorskip(library)
    frame = (module.table if library == "pyarrow" else module.DataFrame)({"text": cells})
    ours, expected = table_from(frame)["text"], table_from({"text": cells})["text"]
    assert ours.texts() == expected.texts()
    assert (ours.kind, ours.vocabulary.are_strings) == ("category", True)
