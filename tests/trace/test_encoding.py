"""The step from cells to units, and the weights in the data's own units."""

import math
import re

import numpy as np
import pytest

from tests.trace.test_trace import worked_lines

ROWS = """data table {
  a    b   c      d  e   when          kind  y     v   w
  0.5  1   red    3  2   "2020-01-01"  p     1.5   3   1
  ?    20  blue   5  -1  "2020-03-01"  q     0.2   10  2
  1.2  4   red    4  7   "2020-05-01"  r     -0.7  30  4
  0.9  7   green  9  0   "2020-05-11"  p     0.9   2   3
}
"""
TRAIN = "network { hidden 2 tanh }\ntrain { precision double; order fixed }\nstop when epoch >= 1\n"
NUMPY = ("--engine", "numpy")


def traced(cli, write, text):
    options = ("--digits", 17, "--limit", 40, "--format", "markdown", *NUMPY)
    return cli("trace", write("spec.nn", text), *options).stdout


def stated(formula, cells):
    """What a formula of the trace's JSON comes to for one row."""
    formula = formula.replace("−", "-").replace("×", "*").replace("²", "**2")
    if cases := re.findall(r"([-\d.e]+) if (\w+) is (\w+)", formula):
        found = (x for x, name, label in cases if str(cells[name] or "missing") == label)
        return float(next(found, re.findall(r"[-\d.]+(?:e-\d+)?", formula)[-1]))
    names = vars(math) | {"where": np.where, "a": 0.9}  # the median of `a`
    names |= {name: cell for name, cell in cells.items() if cell is not None}
    formula, _, inner = formula.partition(", where z = ")
    return eval(formula, names | {"z": inner and eval(inner, names)})


@pytest.mark.parametrize(
    "encoders",
    [
        "b: log(1); d: robust; e: minmax(-1, 1); when: standard; v: log(2); w: hill(3)",
        "b: bins(2); d, e: decorrelate; c: ordinal; kind: local; v, y: minmax(0.1, 0.9); w: raw",
    ],
)
def test_each_formula_and_working_gives_the_engines_unit(cli, cli_json, write, encoders):
    text = f"{ROWS}predict kind, y, v, w\nencode {{ {encoders} }}\n{TRAIN}"
    first_row = traced(cli, write, text).partition("Row 2")[2].partition("Net inputs")[0]
    worked = [line for line in worked_lines(first_row) if line[1]]
    assert {symbol[0] for symbol, _, _ in worked} == {"o", "z", "d"}
    for symbol, working, value in worked:
        assert eval(working, vars(math).copy()) == pytest.approx(float(value), abs=1e-11), symbol
    found = cli_json("trace", "spec.nn", *NUMPY)
    [step] = found["steps"]
    assert step["cells"]["inputs"]["a"] == [0.5, None, 1.2, 0.9]
    for side in ("inputs", "targets"):
        for row, units in enumerate(step[side]):
            cells = {name: own[row] for name, own in step["cells"][side].items()}
            results = [stated(each, cells) for each in found["encoding"][side]]
            assert results == pytest.approx(units, abs=1e-11)


def test_xors_cells_are_standardised_in_view_and_a_worksheet_asks_for_that(cli):
    printed = " ".join(cli("trace", "xor.nn", *NUMPY).stdout.split())
    assert "The weights act on encoded values of a and b." in printed
    assert "Input cells: a = 0, b = 0" in printed and "o1 = (0 − 0.5) / 0.5 = −1" in printed
    assert "w13 = 0.2739, w23 = −0.4604, b3 = 0.6265" in printed
    assert "net3 = 0.5478 × a + (−0.9209) × b + 0.813" in printed
    sheet = " ".join(cli("trace", "xor.nn", "--worksheet", *NUMPY).stdout.split())
    assert "Input cells: a = 0, b = 0" in sheet
    assert "o2 = (b − 0.5) / 0.5 o1 = ____" in sheet


def test_raw_inputs_are_only_given(cli):
    printed = cli("trace", "banana.nn", *NUMPY).stdout
    assert "Inputs: o1 = 0.6, o2 = 0.1" in printed
    assert "encoded values" not in printed and "own units" not in printed


def test_an_augmentation_comes_after_the_encoding(cli, cli_json, write):
    text = f"{ROWS}predict y\ninputs b\n{TRAIN}".replace("fixed", "fixed; augment noise(0.5)")
    printed = traced(cli, write, text)
    [step] = cli_json("trace", "spec.nn", *NUMPY)["steps"]
    [before], [after] = step["encoded"]["inputs"][0], step["inputs"][0]
    assert before == pytest.approx((1 - 8) / np.std([1, 20, 4, 7])) != after
    assert next(float(x[2]) for x in worked_lines(printed) if x[0] == "x1") == before
    assert f"augmentation:** o<sub>1</sub> = {after:.17g}".replace("-", "−") in printed


def test_a_windows_cells_are_its_letters(cli, cli_json, write):
    text = "data table { word sound; ab xy; ba yx }\npredict sound\n"
    text += f"encode {{ word: window(3) }}\n{TRAIN}"
    assert 'word\\[-1\\] is "a", word\\[+0\\] is "b", word\\[+1\\] is " "' in traced(
        cli, write, text
    )
    [step] = cli_json("trace", "spec.nn", *NUMPY)["steps"]
    assert step["cells"]["inputs"]["word[+1]"] == ["b", " ", "a", " "]
    assert step["cells"]["targets"] == {"sound": ["x", "y", "y", "x"]}


def test_weights_in_the_datas_own_units_give_the_models_answers(cli, cli_json, write, run_text):
    text = f"{ROWS}predict y\ninputs b, c, d, e\n"
    text += "encode { b: minmax(-1, 1); d, e: decorrelate; c: onehot(-1, 1) }\n"
    text += TRAIN.replace("tanh", "tanh; output linear from all")
    found = cli_json("run", write("spec.nn", text), "--weights", *NUMPY)
    assert found["encoded"] == {"inputs": ["b", "c", "d", "e"], "targets": ["y"]}
    values = {"b": 13.0, "d": -2.0, "e": 5.0, "c=blue": 0, "c=green": 1, "c=red": 0}

    def net(layer):
        return np.dot(layer["weights"], [values[x] for x in layer["sources"]]) + layer["biases"]

    hidden, output = (layer["raw"] for layer in found["layers"])
    values["hidden1[1]"], values["hidden1[2]"] = np.tanh(net(hidden))
    model = run_text(text, engine="numpy").model
    with pytest.warns(UserWarning, match="range"):
        [[answer]] = model.predict({"b": 13.0, "c": "green", "d": -2.0, "e": 5.0})
    assert (output["targets"], net(output)[0]) == (["y"], pytest.approx(answer))
    printed = " ".join(cli("run", "spec.nn", "--weights", *NUMPY).stdout.split())
    assert "encoded values of b, c, d and e, and give encoded values of y" in printed
    assert f"gives y) weights [[{output['weights'][0][0]:.6g}," in printed


def test_a_curve_or_a_squashed_output_is_left_encoded(cli_json, write):
    text = f"{ROWS}predict y\ninputs b, d\nencode {{ b: robust; y: minmax }}\n"
    text += TRAIN.replace("tanh", "tanh; output sigmoid")
    hidden, output = cli_json("run", write("spec.nn", text), "--weights", *NUMPY)["layers"]
    assert hidden["raw"]["sources"] == ["b (encoded)", "d"]
    assert hidden["raw"]["weights"][0][0] == hidden["weights"][0][0]
    assert "raw" not in output
