"""Inputs that give the target away, and their innocent look-alikes."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
ROWS = 300
NOISE, OTHER = RANDOM.normal(size=(2, ROWS))
INDEX = RANDOM.permutation(ROWS)
CLASSES = np.array(["ant", "bee", "cat"])[INDEX * 3 // ROWS]  # sorted, before they were shuffled
PRICES = RANDOM.lognormal(12, 0.5, ROWS).round()
WHO = RANDOM.integers(60, size=ROWS)
VERDICTS = RANDOM.choice(["no", "yes"], 60)[WHO]


def with_gaps(cells):
    return np.where(np.arange(ROWS) % 9, cells, np.nan)


@pytest.mark.parametrize(
    ("name", "cells", "target", "code"),
    [
        ("Unnamed: 0", INDEX, CLASSES, "index-column"),
        ("index", 17 * INDEX, CLASSES, "index-column"),
        ("level_0", INDEX % 150, CLASSES, "index-column"),
        ("No", INDEX + 1, PRICES, "index-column"),
        ("X", INDEX + 1, CLASSES, "index-column"),
        ("order_id", np.minimum(INDEX, 290), PRICES, "index-column"),
        ("code", VERDICTS == "yes", VERDICTS, "copy-of-target"),
        ("code", with_gaps(VERDICTS == "no"), VERDICTS, "copy-of-target"),
        ("code", np.array([7, 2, 5])[INDEX * 3 // ROWS], CLASSES, "copy-of-target"),
        ("word", VERDICTS, 1 * (VERDICTS == "yes"), "copy-of-target"),
        ("word", np.char.add(CLASSES, "s"), CLASSES, "copy-of-target"),
        ("thousands", (PRICES / 1000).round(), PRICES, "copy-of-target"),
        ("cold", with_gaps(32 - 1.8 * OTHER), OTHER, "copy-of-target"),
        ("log", np.log10(PRICES), PRICES, "copy-of-target"),
        ("customer_id", WHO, VERDICTS, "group-column"),
        ("patient", [f"P{n}" for n in WHO], VERDICTS, "group-column"),
        ("shopId", WHO, OTHER[WHO] + NOISE / 5, "group-column"),
    ],
)
def test_a_leak_is_refused_with_lines_that_work(prepared, refusal, name, cells, target, code):
    data = {name: cells, "x": NOISE[::-1], "y": target}
    problem = refusal(prepared, data)
    assert (problem.code, problem.message.split("`")[1]) == (code, name)
    lines = "\n".join(problem.help.split(";")[0].split("`")[1::2]).replace(" }", "; test 20% }")
    plan = prepared(data, lines).plan
    assert [each.columns for each in plan.inputs] == [("x",)]
    assert plan.split.group == (name if code == "group-column" else None)
    assert len(prepared(data, f'inputs "{name}", x').plan.inputs) == 2


def test_a_shuffled_index_with_an_empty_header_cell(compile_text, write, refusal):
    rows = "".join(map("{},{},{}\n".format, 9 * INDEX, NOISE, CLASSES))
    write("saved.csv", ",x,y\n" + rows)
    assert "`ignore column1`" in refusal(compile_text, 'data "saved.csv"; predict y').help
    write("headless.csv", rows)  # where distinct whole numbers may be any measurement
    assert len(compile_text('data "headless.csv"; predict column3').plan.inputs) == 2


@pytest.mark.parametrize(
    ("name", "cells", "target"),
    [
        ("rank", RANDOM.permutation(ROWS), CLASSES),
        ("price index", 17 * INDEX, PRICES),
        ("manager_id", WHO, CLASSES),
        ("age", WHO, VERDICTS),
        ("size", INDEX // 50, CLASSES),
        ("rare", 1 * (INDEX < 2), np.where(INDEX < 2, "yes", "no")),
        ("forecast", OTHER + NOISE / 50, OTHER),
        ("side", OTHER, OTHER**3),
    ],
)
def test_a_look_alike_is_accepted(prepared, name, cells, target):
    assert not prepared({name: cells, "x": NOISE[::-1], "y": target}).diagnostics


def test_an_only_input_may_fix_the_target(prepared):
    assert not prepared({"celsius": OTHER, "y": 32 + 1.8 * OTHER}).diagnostics


def test_a_series_may_know_its_name(prepared):
    data = {"shop_id": WHO, "x": NOISE, "y": VERDICTS}
    assert len(prepared(data, "split { test 20%; by sequential }").plan.inputs) == 2


@pytest.mark.parametrize("terms", [2, 40])
def test_inputs_that_add_up_to_the_target_are_refused_unless_named(prepared, refusal, terms):
    parts = np.random.default_rng(1).integers(50, size=(terms, ROWS))
    total, names = parts.sum(axis=0), [f"p{n}" for n in range(terms)]
    data = {"near": total + NOISE, "gappy": with_gaps(OTHER), "kind": CLASSES, "y": total}
    data |= dict(zip(names, parts, strict=True))

    problem = refusal(prepared, data)
    assert "`p0`, `p1`" in problem.message and problem.code == "sum-of-inputs"
    assert (line := problem.help.split("`")[1]) == f"ignore {', '.join(names)}"
    assert not sums(prepared(data, line))
    assert sums(prepared(data, f"inputs kind, p0..{names[-1]}")) == ["note"]
    assert "p0," not in refusal(prepared, data, "encode { p0: standard }").help


def sums(compiled):
    return [each.severity for each in compiled.diagnostics if each.code == "sum-of-inputs"]


@pytest.mark.parametrize("idle", [{}, {"notes": [None] * ROWS}, {"site": ["a"] * ROWS}])
def test_columns_that_say_nothing_are_no_other_inputs(prepared, idle):
    assert prepared({"celsius": OTHER, **idle, "y": 32 + 1.8 * OTHER}).plan
    assert sums(prepared({"a": OTHER, "b": NOISE, **idle, "y": OTHER - NOISE})) == ["note"]


def test_an_index_does_not_make_a_copy_of_the_only_input(prepared, refusal):
    data = {"id": INDEX, "celsius": OTHER, "y": 32 + 1.8 * OTHER}
    assert prepared(data, refusal(prepared, data).help.split("`")[1]).plan


def test_a_last_dummy_and_a_term_s_source_are_no_other_inputs(prepared):
    dummies = {f"d{level}": 1 * (level == INDEX % 3) for level in range(3)}
    assert sums(prepared({**dummies, "x": OTHER, "y": OTHER + 10 * (INDEX % 3)})) == ["note"]
    data = {"x": NOISE, "z": OTHER, "y": NOISE**2 + OTHER}
    assert sums(prepared(data, "let square = x ^ 2")) == ["note"]


def test_the_starter_ignores_every_sum_that_would_be_refused(cli, write):
    a, b, c, d = np.random.default_rng(2).integers(90, size=(4, ROWS))
    total = 0.25 * a + 0.75 * b
    rows = np.column_stack([a, b, c, total - c, d, total])
    write("a.csv", "a,b,c,rest,d,y\n" + "\n".join(",".join(map(str, row)) for row in rows))
    assert "\nignore a, b, c, rest\n" in cli("init", "a.csv").stdout
    cli("check", "a.nn")


def test_as_many_inputs_as_rows_add_up_to_nothing(prepared):
    cells = np.random.default_rng(1).normal(size=(60, 30))
    compiled = prepared({f"x{n}": each for n, each in enumerate(cells)}, predict="x0")
    assert "sum-of-inputs" not in [each.code for each in compiled.diagnostics]


@pytest.mark.parametrize("copies", [1, 3])
def test_a_few_distinct_amounts_are_no_code_for_each_other(prepared, copies):
    x, y = np.tile(RANDOM.normal(size=(2, 20)), copies)
    assert len(prepared({"x": x, "z": x**2, "y": y}).plan.inputs) == 2


def test_an_amount_that_grows_with_time_is_no_copy_of_it(prepared):
    times = [f"{minutes // 60:02}:{minutes % 60:02}" for minutes in 4 * INDEX]
    assert len(prepared({"time": times, "x": NOISE, "y": INDEX / 7}).plan.inputs) == 2
