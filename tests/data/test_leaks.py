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
def test_the_result_names_the_inputs_that_add_up_to_the_target(run_text, terms):
    parts = np.random.default_rng(1).integers(50, size=(terms, ROWS))
    total, names = parts.sum(axis=0), [f"p{n}" for n in range(terms)]
    data = {"near": total + NOISE, "gappy": with_gaps(OTHER), "kind": CLASSES, "y": total}
    data |= dict(zip(names, parts, strict=True))

    def findings(text):
        plain = "train { optimiser adam }; stop when epoch >= 1"
        result = run_text(f"predict y; {text}; {plain}", data=data, engine="numpy")
        return [each for each in result.diagnostics if each.code == "sum-of-inputs"]

    [warning] = findings("")
    assert "`p0`, `p1`" in warning.message and warning.severity == "warning"
    assert (line := warning.help.split("`")[1]) == f"ignore {', '.join(names)}"
    assert not findings(line)
    assert [each.severity for each in findings(f"inputs kind, p0..{names[-1]}")] == ["note"]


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
