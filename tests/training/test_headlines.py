"""What a result says of the model as a whole: its size, and that the recipe is off."""

import json
import re

import numpy as np
import pytest

import nnspec

X = np.random.default_rng(0).uniform(-1, 1, (80, 2))
DATA = {"a": X[:, 0], "b": X[:, 1], "y": X[:, 0] + np.sin(4 * X[:, 1])}
BRIEF = "stop when epoch >= 30\n"
TEAM = "train { optimiser levenberg_marquardt; restarts 3; keep %s }\n"
BLEND = """
    candidate one { network { hidden 4 tanh from a } }
    candidate other { network { hidden 4 tanh from b } }
    search { keep blend }
"""


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        ("network { hidden 2 tanh }" + "\n" + TEAM % "best", 9),
        ("network { hidden 2 tanh }" + "\n" + TEAM % "average", 27),
        (
            "network { hidden 2 tanh { mask [[1, 0], [0, 1]]; biases none } }\n" + TEAM % "average",
            15,
        ),
        ("network { hidden 2 tanh { freeze biases; init biases zeros } }", 9),
        (BLEND + TEAM % "average", 3 * (8 + 8 + 9)),
    ],
)
def test_every_output_gives_one_count_of_weights(cli, write, tmp_path, lines, count):
    write(
        "a.csv",
        "a,b,y\n" + "\n".join(f"{a},{b},{y}" for a, b, y in zip(*DATA.values(), strict=True)),
    )
    write("a.nn", f'data "a.csv"\npredict y\n{lines}\n{BRIEF}expect weights == {count}')
    options = "--engine", "numpy", "--save", "m.safetensors"
    texts = [cli("run", "a.nn", *options).stdout, repr(model := nnspec.load("m.safetensors"))]
    texts += [] if BLEND in lines else [cli("plan", "a.nn").stdout]
    for text in texts:
        assert re.findall(r"([\d,]+) weights", text) == [str(count)]
    assert f"<th>weights</th><td>{count}</td>" in model._repr_html_()
    assert json.loads(cli("run", "a.nn", *options, "--json").stdout)["weight_count"] == count


def notes(run_text, lines):
    result = run_text(f"predict y\n{lines}\nstop when epoch >= 1", data=DATA, engine="numpy")
    return [each.message for each in result.diagnostics if each.code == "recipe-off"]


@pytest.mark.parametrize(
    ("lines", "effect"),
    [
        ("network { output sigmoid }", "no layer is hidden"),
        ("network { output { l1 0.1 } }; train { batch 8 }", "no layer is hidden"),
        ("network { layer layer_norm }", "no `hidden` layer"),
        ("train { optimiser adam(rate = 0.01) }", "one hidden layer of 1 `tanh` unit"),
    ],
)
def test_a_line_that_turns_the_recipe_off_is_told_of(run_text, lines, effect):
    [message] = notes(run_text, lines)
    assert "turns the tuned recipe off" in message and message.endswith(effect)


@pytest.mark.parametrize(
    "lines",
    [
        "train { budget 0.1 }",
        "network { hidden 64 relu; output sigmoid }",
        "network { output sigmoid }; train { optimiser plain }",
        "network { output linear { weights [[1, 2]] } }",
        "train { optimiser perceptron }",
        "candidate a { network { output } }; candidate b { network { output tanh } }",
    ],
)
def test_a_spec_that_means_what_it_says_is_left_alone(run_text, lines):
    assert not notes(run_text, lines)
