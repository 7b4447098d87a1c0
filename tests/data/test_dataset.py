import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnspec import SpecError
from nnspec.dataset import (
    Material,
    add_made_columns,
    fit_encoding,
    folds,
    rotation,
    weigh_examples,
)
from nnspec.plan import Data, Derived
from nnspec.table import table_from


def classes(*counts):
    labels = np.repeat([*"abc"][: len(counts)], counts)
    return {"x": np.sqrt(np.arange(len(labels))), "y": labels}


def csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def check(compile_text, write):
    def check(text="", **columns):
        write("data.csv", csv(**columns))
        plain = "network { hidden auto tanh }; stop when epoch >= 1"
        return compile_text(f'data "data.csv"\npredict y\n{text}\n{plain}').compiled

    return check


PLAIN = {"x": [n * 0.37 % 1 for n in range(24)], "y": ["yes", "no"] * 12}


def test_rows_without_a_target_are_left_out_with_a_note(check):
    compiled = check(x=PLAIN["x"][:10], y=["a", "", "b", "?", *"ababab"])
    assert len(compiled.fitted.rows.train) == 8
    [note] = [each for each in compiled.diagnostics if each.code == "no-target"]
    assert (note.message, note.span.line) == ("left out 2 rows with no value for `y`", 3)


@pytest.mark.parametrize(
    ("name", "cells", "code"),
    [
        ("id", range(24), "index-column"),
        ("rownames", range(1, 49, 2), "index-column"),
        ("PassengerId", [7 * n % 24 for n in range(24)], "index-column"),
        ("name", [f"person {n}" for n in range(24)], "free-text"),
        ("answer", ["YES", "NO"] * 12, "copy-of-target"),
    ],
)
def test_a_misleading_input_is_refused_until_it_is_named(name, cells, code, check, refusal):
    columns = {name: cells, **PLAIN}
    problem = refusal(check, **columns)
    assert (problem.code, f"`ignore {name}`" in problem.help) == (code, True)
    assert len(check(f"ignore {name}", **columns).plan.inputs) == 1
    assert len(check(f"inputs {name}, x", **columns).plan.inputs) == 2


def test_an_unnamed_index_is_refused_but_a_rising_measurement_is_not(check, refusal):
    assert "ignore column1" in refusal(check, **{"": range(24)}, **PLAIN).help
    assert check(year=range(24), paid=range(24), **PLAIN).plan


def test_a_file_that_marks_its_outputs_may_have_an_input_like_one(compile_text, write):
    write("a.fann", "3 1 1\n0\n0\n1\n1\n0\n0\n")
    assert compile_text('data "a.fann"\npredict y1').plan.inputs[0].columns == ("x1",)


def test_a_table_typed_in_the_spec_skips_those_checks(compile_text):
    program = compile_text("data table { id k copy y; 1 5 a a; 2 5 b b; 3 5 a a }\npredict y")
    assert not [each for each in program.diagnostics if each.code == "constant-column"]


def test_a_stray_label_is_reported_with_its_line(check):
    compiled = check(x=PLAIN["x"], y=[*PLAIN["y"][:22], "Yes", "no"])
    [warning] = [each for each in compiled.diagnostics if each.code == "stray-label"]
    assert warning.span.line == 24
    assert compiled.plan.targets[0].classes == ("Yes", "no", "yes")


def test_text_that_makes_categories_of_numbers_gets_a_note(check, compile_text):
    columns = {"age": [21, 26, 31, "50plus"] * 6, **PLAIN}
    [note] = check(**columns).diagnostics
    assert (note.code, note.span.line) == ("text-among-numbers", 5)
    plan = compile_text(f"{note.help.split('`')[1]}\npredict y").plan
    assert plan.inputs[0].kind == "number"
    assert not check("encode { age: onehot }", **columns).diagnostics


def test_unknown_test_labels_come_with_the_line_to_paste(check, write, refusal, compile_text):
    write("test.csv", "x,y\n0.5,yes.\n0.6,no.\n")
    problem = refusal(check, 'split { test "test.csv" }', **PLAIN)
    assert problem.message == "`y` has `yes.`, `no.` here, which training never saw"
    line = problem.help.split("`")[-2]
    assert line == 'data csv("data.csv", replace = [["yes.", "yes"], ["no.", "no"]])'
    fixed = compile_text(f'{line}\npredict y\nsplit {{ test "test.csv" }}').compiled
    assert fixed.fitted.rows.test.tolist() == [24, 25]


def test_limits(prepared, refusal):
    many = {"x": [f"c{n}" for n in range(10_001)], "y": np.arange(10_001) / 2}
    assert refusal(prepared, many, "inputs x").code == "too-many-categories"
    assert refusal(prepared, {"x": [1, 1e200], "y": [0.5, 1]}).code == "huge-number"
    assert refusal(prepared, classes(5)).code == "one-class"


def test_sorted_classes_are_held_out_evenly(prepared):
    rows = prepared(classes(50, 50, 50), "split { validation 20%; test 20% }").fitted.rows
    assert np.bincount(rows.test // 50).tolist() == [10, 10, 10]
    assert np.bincount(rows.validation // 50).tolist() == [10, 10, 10]
    assert sorted([*rows.train, *rows.validation, *rows.test]) == [*range(150)]


@pytest.mark.parametrize("share", ["20%", "60%", "18"])
def test_a_lone_row_trains(share, prepared):
    for seed in range(5):
        fitted = prepared(classes(10, 10, 1), f"split {{ test {share}; seed {seed} }}").fitted
        assert 20 in fitted.rows.train
    assert fitted.encoding.output_size == 3


def test_ways_to_split(prepared):
    data = {**classes(30, 30), "g": np.arange(60) % 10}

    def held(settings):
        return prepared(
            data, f"ignore g\nsplit {{ test 20%; {settings} }}"
        ).fitted.rows.test.tolist()

    assert held("by sequential") == [*range(48, 60)]
    assert held("seed 1") == held("seed 1") != held("seed 2")
    assert {sum(row < 30 for row in held(f"by random; seed {n}")) for n in range(6)} != {6}
    grouped = held("by grouped(g)")
    assert (len(grouped), len({row % 10 for row in grouped})) == (12, 2)


@pytest.mark.parametrize("by", ["stratified", "random", "sequential", "grouped(g)"])
def test_a_rotation_holds_out_each_row_once(by, prepared):
    compiled = prepared(
        {**classes(20, 10), "g": np.arange(30) % 10}, f"split {{ by {by}; folds 5 }}"
    )
    turns = rotation(compiled.plan, compiled.dataset, np.arange(30), 5)
    assert sorted(np.concatenate([held for _, held in turns])) == [*range(30)]
    for rest, held in turns:
        assert (len(held), sorted([*rest, *held])) == (6, [*range(30)])
        assert by != "stratified" or (held < 20).sum() == 4
        assert by != "grouped(g)" or not set(rest % 10) & set(held % 10)


def test_folds_in_time_order_never_train_on_the_future(prepared):
    compiled = prepared(classes(6, 6), "split { by sequential; folds 3 }")
    found = folds(compiled.plan, compiled.dataset, np.arange(12), 3)
    assert [(rest.max(), held.min()) for rest, held in found] == [(2, 3), (5, 6), (8, 9)]


@pytest.mark.parametrize("split", ["folds 7", "test 6", "test 50%; validation 3"])
def test_an_impossible_split_is_refused_before_training(split, prepared, refusal):
    assert "row" in refusal(prepared, classes(3, 3), f"split {{ {split} }}").message


def test_held_out_rows_teach_the_encoders_nothing(prepared, registry):
    data = {"x": [0, 1, 2, 1000], "c": [*"abaz"], "y": [0.5, 1, 1.5, 99]}
    compiled = prepared(data, "split { by sequential; test 1 }")
    scaling, onehot = compiled.fitted.encoding.forms
    assert (scaling.centres, onehot.categories) == ((1,), ("a", "b"))
    assert compiled.fitted.encoding.targets[0].decoder.offset == 1
    fold = fit_encoding(
        compiled.plan, compiled.dataset.table, np.arange(2), registry, compiled.folder
    )
    assert fold.forms[0].centres == (0.5,)


def test_lags_never_hold_the_current_value_and_split_in_time_order(prepared, meaning):
    text = "inputs lags(change(p), 2)\nsplit { test 1 }"
    compiled = prepared({"p": [1, 2, 4, 8, 16, 32]}, text, predict="change(p) as number")
    found = meaning(compiled.dataset.table)
    assert found["change(p)"] == [4, 8, 16]
    assert (found["lag(change(p), 1)"], found["lag(change(p), 2)"]) == ([2, 4, 8], [1, 2, 4])
    assert compiled.fitted.rows.test.tolist() == [2]


def test_earlier_rows_pass_on_their_gaps_and_their_labels(meaning):
    table = table_from({"p": [1, 2, 4, None, 16, 32, 64], "c": [*"abcabca"]})
    derived = [
        Derived("d", "change", "p"),
        Derived("e", "lag", "d", 2),
        Derived("f", "lag", "c", 1),
    ]
    whole = meaning(add_made_columns(table, Data(derived=tuple(derived)))[0])
    assert (whole["e"], whole["f"]) == ([None] * 3 + [1, 2, None, None], [None, *"abcabc"])


def material(compiled):
    table, fitted = compiled.dataset.table, compiled.fitted
    return Material(table, fitted.encoding, fitted.encoding.examples(table), fitted.rows.train)


def test_balance(prepared, registry, refusal):
    compiled = prepared(classes(3, 2), "split { by sequential; test 1 }\ntrain { balance classes }")
    assert_allclose(
        weigh_examples(compiled.plan, material(compiled), registry), [2 / 3] * 3 + [2, 2]
    )
    compiled = prepared({**classes(1, 1), "w": [1, 3]}, "train { balance rows(w) }")
    assert_allclose(weigh_examples(compiled.plan, material(compiled), registry), [0.5, 1.5])


def test_a_copy_is_found_among_many_targets(compile_text):
    columns = {f"y{n}": [0.0] * 100 + [n + 0.5, 1.5] for n in range(30)}
    data = {"x": [n / 7 for n in range(102)], "leak": columns["y17"], **columns}
    with pytest.raises(SpecError, match="`leak` is a copy of the target `y17`"):
        compile_text("predict y0..y29 as number", data=data)
