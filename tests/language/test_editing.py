"""Changing parts of a spec's text."""

import re

import pytest

from nnspec.language.editing import SpecEditor
from nnspec.support import examples


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("train { batch 1 }", "train { batch 8 }"),
        ("TRAIN {\n\tBatch   1  # why\n}", "TRAIN {\n\tBatch 8  # why\n}"),
        ("train { seed 1 }", "train { seed 1; batch 8 }"),
        ("train {\n  seed 1  # why\n}", "train {\n  seed 1  # why\n  batch 8\n}"),
        ("train { seed 1\n}", "train { seed 1; batch 8\n}"),
        ("train {}", "train { batch 8 }"),
        ("train {  # why\n}", "train {  # why\n  batch 8\n}"),
        ("predict y  # why", "predict y  # why\n\ntrain { batch 8 }\n"),
        ("predict y\ndata table { y; 1 }", "predict y\ntrain { batch 8 }\ndata table { y; 1 }"),
        ("train {\n  batch choose(1,  # one\n    2)\n}", "train {\n  # one\n  batch 8\n}"),
        ("train {\r\n  batch 1\r\n}", "train {\n  batch 8\n}"),
    ],
)
def test_a_setting_is_put_where_a_person_would_type_it(before, after):
    editor = SpecEditor(before)
    editor.put("train", "batch", "8")
    assert editor.text == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("train { decay 1; seed 1 }", "train { seed 1 }"),
        ("train { seed 1; decay 1 }", "train { seed 1 }"),
        ("train {\n  decay 1\n  seed 1\n}", "train {\n  seed 1\n}"),
        ("train {\n  decay 1  # why\n  seed 1\n}", "train {\n  # why\n  seed 1\n}"),
    ],
)
def test_a_removed_line_leaves_no_gap_but_its_comment(before, after):
    editor = SpecEditor(before)
    editor.remove(editor.lines("train", "decay")[0])
    assert editor.text == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("plain", "plain(rate = 2)"),
        ("plain()", "plain(rate = 2)"),
        ("plain(0.5)", "plain(2)"),
        ("momentum(RATE=1e-3 ,momentum = 0.5)", "momentum(RATE=2 ,momentum = 0.5)"),
        ("momentum(momentum = 0.5,)", "momentum(momentum = 0.5, rate = 2,)"),
        ("plain(rate = choose(1, 3))", "plain(rate = 2)"),
    ],
)
def test_an_argument_is_found_by_its_name_or_its_place(before, after):
    editor = SpecEditor(f"train {{ optimiser {before} }}")
    editor.put_argument(editor.lines("train", "optimiser")[0].values[0], "rate", "2", 0)
    assert editor.text == f"train {{ optimiser {after} }}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("data table { x; 1 }", "data table { x; 1; 2 }"),
        ("data table {\n  x\n  1  # why\n}", "data table {\n  x\n  1  # why\n  2\n}"),
    ],
)
def test_a_row_is_added_to_a_table(before, after):
    editor = SpecEditor(before)
    editor.add_within(editor.spec.first("data"), "2")
    assert editor.text == after


def test_removing_every_statement_of_every_example_leaves_just_its_comments():
    for path in examples.bundled().values():
        editor = SpecEditor(text := path.read_text("utf-8"))
        while editor.spec.statements:
            editor.remove(editor.spec.statements[-1])
        comments = re.findall("#.*", text)
        assert sorted(filter(None, map(str.strip, editor.text.split("\n")))) == sorted(comments)
