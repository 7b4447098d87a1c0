import math
import re
from pathlib import Path

import numpy as np
import pytest

SPECS = Path(__file__).parents[2] / "specs"
ROWS = """data table {
  a  b  kind  size
  0.5  -1  x  1.5
  -0.3  2  y  0.2
  1.2  0.4  z  -0.7
  0.9  0.1  x  0.9
}
"""


def spec(network="hidden 2 tanh", train="", predict="kind", stop="epoch >= 3"):
    return (
        f"{ROWS}predict {predict}\ninputs a, b\nnetwork {{ {network} }}\n"
        f"train {{ precision double\n {train} }}\nstop when {stop}\n"
    )


def worked_lines(markdown):
    """Each table row's symbol, working and value."""
    text = re.sub(r"</?sub>|\\", "", markdown).replace("−", "-").replace("×", "*")
    text = text.replace("²", "**2")
    rows = re.findall(r"^\| (.*) \| (.*) \| (.*) \|$", text, re.MULTILINE)
    return [row for row in rows if row[0] != "Quantity"]


CASES = [
    spec("hidden 2 sigmoid; output sigmoid", "loss sse; optimiser plain; batch 1"),
    spec(train="optimiser momentum; batch 2; decay 0.1; balance classes; pace fan_in"),
    spec(train="loss cross_entropy(smoothing = 0.2); optimiser adamw; schedule cosine"),
    spec("hidden 3 softmax; output softmax", "loss mse; optimiser nesterov"),
    spec("hidden 4 tanh { dropout 40% }; output sigmoid", "optimiser rmsprop; batch 2"),
    spec("hidden 2 gelu; hidden 2 mish from all; output softmax from all", "optimiser adagrad"),
    spec("hidden 2 selu { mask [[1, 0], [0, 1]]; biases none }", 'optimiser rprop("irprop+")'),
    spec(
        "hidden 2 elliott { freeze weights }",
        "loss huber(delta = 0.3); optimiser quickprop",
        "size",
    ),
    spec("hidden 2 softplus", "optimiser delta_bar_delta", "kind, size"),
    spec("hidden 2 leaky_relu", "optimiser levenberg_marquardt", "size"),
    spec("output hardlim", "loss sse; optimiser perceptron; batch 1"),
    spec("hidden 2 lecun_tanh", "loss sse(tolerance = 0.3); optimiser smoothed_momentum", "size"),
]


@pytest.mark.parametrize(
    ("text", "engine"),
    [(text, "numpy") for text in CASES] + [(text, "native") for text in CASES[1:7]],
    ids=lambda value: value[-90:-25] if len(value) > 9 else value,
)
def test_every_working_comes_to_the_engines_answer(cli, write, text, engine):
    options = ("--steps", 3, "--digits", 17, "--format", "markdown", "--engine", engine)
    lines = worked_lines(cli("trace", write("spec.nn", text), *options).stdout)
    worked = [line for line in lines if line[1]]
    assert len(worked) > len(lines) / 2 > 10
    for symbol, working, value in worked:
        assert eval(working, vars(math).copy()) == pytest.approx(float(value), abs=1e-11), symbol


def test_the_terminal_reads_like_the_lecture(cli):
    printed = " ".join(cli("trace", SPECS / "banana.nn").stdout.split())
    assert "net3 = 0.1 × 0.6 + (−0.2) × 0.1 + 0.1 = 0.14" in printed
    assert "δ6 = (1 − 0.5335) × 0.5335 × (1 − 0.5335) = 0.1161" in printed
    assert "δ3 = 0.5349 × (1 − 0.5349) × ((−0.4) × 0.1161 + 0.2 × (−0.1467)) = −0.01885" in printed
    assert "w37 = 0.2 + (−0.007845) = 0.1922" in printed


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex"])
def test_a_worksheet_keeps_the_givens_and_no_answer(cli, form):
    answers, sheet = (
        cli("trace", SPECS / "banana.nn", "--steps", 2, "--format", form, *flag).stdout
        for flag in ([], ["--worksheet"])
    )
    numbers = set(re.findall(r"\d\.\d{2,}", answers))
    assert len(numbers) > 50
    assert not numbers & set(re.findall(r"\d\.\d{2,}", sheet))
    assert "0.4" in sheet
    assert sheet.count("\n") == answers.count("\n")


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_it_shows_the_updates_that_run_makes(cli_json, write, engine):
    network, train = "hidden 5 relu { dropout 20% }", "batch 3; augment noise(0.1); seed 4"
    path = write("spec.nn", spec(network, train))
    last = cli_json("trace", path, "--steps", 99, "--engine", engine)["steps"][-1]
    trained = cli_json("run", path, "--weights", "--engine", engine)["layers"]
    assert last["epoch"] == 3
    for traced, layer in zip(last["layers"], trained, strict=True):
        assert np.array(traced["new_weights"]) == pytest.approx(
            np.array(layer["weights"]), abs=1e-12
        )


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("xor.nn", "the first of 16 restarts"),
        ("valley.nn", "one candidate of the search"),
        ("han_kamber.nn", "training ends after step 1"),
    ],
)
def test_it_says_what_it_leaves_out(cli, name, note):
    assert note in cli("trace", SPECS / name, "--steps", 2, "--engine", "numpy").stderr


def test_a_spec_that_trains_nothing_shows_its_forward_pass(cli):
    printed = cli("trace", SPECS / "xor_by_hand.nn", "--engine", "numpy").stdout
    assert "net5 = 1 × 1 + 1 × 0 + (−1.5) = −0.5" in printed
    assert "δ" not in printed


def test_a_large_network_is_cut_to_the_limit(cli, write):
    path = write("spec.nn", spec("hidden 300 tanh"))
    printed = cli("trace", path, "--limit", 2, "--engine", "numpy").stdout
    assert "+ … +" in printed
    assert "The batch has 2 more" in printed
    assert printed.count("\n") < 250


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        ("terminal", "[red]<b>|$x_1%\\def"),
        ("markdown", r"\[red\]\<b\>\|\$x\_1%\\def"),
        ("latex", r"[red]\textless{}b\textgreater{}\textbar{}\$x\_1\%\textbackslash{}def"),
    ],
)
def test_a_column_name_stays_text(cli, write, form, shown):
    name = '"[red]<b>|$x_1%\\def"'
    text = spec().replace("  a  b", f"  {name}  b").replace("inputs a", f"inputs {name}")
    assert (
        shown in cli("trace", write("spec.nn", text), "--format", form, "--engine", "numpy").stdout
    )


def test_json_is_no_worksheet(cli):
    assert "no worksheet" in cli("trace", "xor.nn", "--json", "--worksheet", status=2).stderr


OWN_OPTIMISERS = """
    from dataclasses import dataclass
    from nnspec import hookimpl
    from nnspec.plugins import descent

    @dataclass(frozen=True)
    class Heavy(descent.Momentum):
        pass

    @dataclass(frozen=True)
    class Plain(descent.Nesterov):
        pass

    @hookimpl
    def nnspec_optimisers():
        return [Heavy, Plain]
"""


@pytest.mark.parametrize(
    ("optimiser", "rule"),
    [("perceptron", "= η"), ("momentum", "+ μ"), ("heavy", "+ μ"), ("plain", "change'")],
)
def test_a_rule_is_written_by_its_formula_not_its_name(cli, write, optimiser, rule):
    text = spec("output sigmoid", f"optimiser {optimiser}")
    plugins = write("own.py", OWN_OPTIMISERS)
    assert rule in cli("trace", write("spec.nn", text), "--plugin", plugins).stdout
