"""The trace of plugin layers, learned settings and every kind of update."""

import json
import math
import re

import numpy as np
import pytest

from tests.engines.test_layers import FORMULAS, PLUGIN, START
from tests.trace.test_trace import spec, worked_lines

OPTIMISERS = """
@dataclass(frozen=True)
class Trusting:
    rate: float = 0.05
    scope = "tensor"

    def start(self):
        return {"mean": 0.0, "rows": 1.0, "count": 0}

    def update(self, weight, gradient, state, loss):
        mean, count = 0.9 * state["mean"] + gradient, state["count"] + 1
        rows = (state["rows"] + np.abs(gradient).max(axis=-1, keepdims=True)) / 2
        trust = (np.linalg.norm(weight) + loss) / (np.linalg.norm(mean) + count)
        state = {"mean": mean, "rows": rows, "count": count}
        return weight - self.rate * trust * mean / rows, state

@dataclass(frozen=True)
class Whole:
    rate: float = 0.1
    scope = "network"

    def start(self):
        return {}

    def update(self, weight, gradient, state):
        return weight - self.rate * gradient / np.linalg.norm(gradient), {}

@dataclass(frozen=True)
class Noisy:
    rate: float = 0.1

    def start(self):
        return {}

    def update(self, weight, gradient, state, random):
        return weight - self.rate * gradient + 0.01 * random.normal(), {}

@dataclass(frozen=True)
class Sorting(Whole):
    def update(self, weight, gradient, state):
        return weight - self.rate * gradient / np.sort(np.abs(gradient))[-1], {}

@hookimpl
def nnspec_optimisers():
    return [Trusting, Whole, Noisy, Sorting]
"""
SMALL = 'return np.tanh(p["g"] * x + p["s"]) / (1 + (x * x).sum())'
BETWEEN = "hidden 3 bent; layer own; output bent"


@pytest.fixture
def traced(cli, write):
    """Prints the trace of a network whose layer `own` has this body."""

    def traced(body, network, train, *options, predict="size", start=START):
        plugins = write("own.py", PLUGIN.format(body=body, start=start) + OPTIMISERS)
        path = write("spec.nn", spec(network, train, predict))
        return cli("trace", path, "--plugin", plugins, *options).stdout

    return traced


def true_lines(traced, *arguments, engine="numpy", steps=2, **options):
    """Checks every working against its answer, and gives the answers by their symbols."""
    flags = ("--digits", 17, "--limit", 99, "--format", "markdown")
    printed = traced(*arguments, *flags, "--steps", steps, "--engine", engine, **options)
    lines = worked_lines(printed)
    for symbol, working, value in lines:
        if working:
            found = eval(working, vars(math).copy())
            assert found == pytest.approx(float(value), rel=1e-9, abs=1e-12), (symbol, working)
    return {symbol: (working, float(value)) for symbol, working, value in lines}


def is_worked(lines, start):
    own = [working or x == 0 for symbol, (working, x) in lines.items() if symbol.startswith(start)]
    return bool(own) and all(own)


@pytest.mark.parametrize("name", FORMULAS)
def test_each_line_of_a_layer_is_true(traced, name):
    lines = true_lines(traced, FORMULAS[name], BETWEEN, "batch 2; optimiser plain", steps=1)
    assert is_worked(lines, "δ")
    assert is_worked(lines, "Δ")
    assert name == "the same" or is_worked(lines, "back")
    assert "o6" in lines


SHAPES = [
    ("layer own; output linear from all", "optimiser adam; clip 0.05; decay 0.1"),
    ("hidden 3 softmax; layer own; layer own from all; output bent from all", "optimiser momentum"),
    (
        "hidden 4 bent { dropout 30% }; layer own { dropout 30% }; hidden 2 relu { dropout 50% }",
        "batch 3; optimiser plain; augment noise(0.1); clip 0.1; decay 0.2; average 0.8",
    ),
    (BETWEEN, "batch 2; optimiser rmsprop(0.05); l1 9; schedule cosine; pace fan_in; average 0.5"),
    (BETWEEN, "batch 3; optimiser trusting; clip 0.2; decay 0.1; l1 4; schedule cosine"),
    ("hidden 2 bent { mask [[1, 0], [1, 1]]; pace [1, 3] }; layer own", "optimiser whole"),
    (BETWEEN, "batch 2; optimiser noisy; l1 4; average 0.9"),
]


@pytest.mark.parametrize(
    ("network", "train", "engine"),
    [(*each, "numpy") for each in SHAPES] + [(*SHAPES[n], "native") for n in (2, 4)],
)
def test_each_line_of_an_update_is_true(traced, network, train, engine):
    lines = true_lines(traced, SMALL, network, train, engine=engine)
    assert is_worked(lines, "Δ")
    assert is_worked(lines, "average") == ("average" in train)
    assert ("c" in lines and lines["c"][1] < 1) == ("clip" in train)
    if "l1" in train:
        pulled = [x for working, x in lines.values() if working.startswith(("max(0,", "min(0,"))]
        assert 0 < pulled.count(0) < len(pulled)


def test_a_layer_that_no_weight_needs_still_has_its_deltas(traced):
    lines = true_lines(traced, "return x", "layer own; hidden 2 tanh", "optimiser plain")
    assert lines["δ3"][1] != 0


def test_each_target_has_its_own_learned_settings(traced):
    lines = true_lines(traced, SMALL, BETWEEN, "loss mse; optimiser adam", predict="kind, size")
    assert all(lines[f"Δlift[{q}]"][0] for q in range(9, 13))


@pytest.mark.parametrize("optimiser", ["sorting", "lbfgs"])
def test_an_optimiser_with_no_formula_shows_its_gradients_and_changes(traced, optimiser):
    lines = true_lines(traced, SMALL, BETWEEN, f"optimiser {optimiser}")
    assert lines["g(s)"][0]
    assert lines["Δs"][1] != 0


def test_json_has_the_slopes_of_the_layers_own_numpy(traced):
    train = "loss sse; batch full; optimiser plain(0.5); clip 0.01; average 0.75"
    printed = traced(SMALL, "hidden 3 bent; layer own", train, "--json", "--engine", "numpy")
    (step,) = json.loads(printed)["steps"]
    first, own, last = step["layers"]
    x, p = np.array(own["inputs"]), own["parameters"]
    g, s = np.array(p["g"]["values"]), p["s"]["values"]

    def outputs(x, g, s):
        return np.tanh(g * x + s) / (1 + (x * x).sum(axis=1, keepdims=True))

    def loss(outputs):
        return np.sum((outputs @ np.transpose(last["weights"]) - step["targets"]) ** 2) / 2

    def slopes(function, at):
        """By a complex step, which is exact to rounding."""
        moves = np.eye(np.size(at)).reshape(-1, *np.shape(at))
        return np.reshape([function(at + 1e-20j * x).imag * 1e20 for x in moves], np.shape(at))

    close = np.testing.assert_allclose
    close(x, first["outputs"])
    close(own["outputs"], outputs(x, g, s))
    close(own["deltas"], -slopes(loss, outputs(x, g, s)))
    close(own["passed_back"], -slopes(lambda x: loss(outputs(x, g, s)), x))
    close(p["g"]["gradients"], step["clipping"] * slopes(lambda g: loss(outputs(x, g, s)), g))
    close(p["s"]["changes"], -0.5 * step["clipping"] * slopes(lambda s: loss(outputs(x, g, s)), s))
    close(p["s"]["averages"], s + 0.25 * p["s"]["changes"])
    close(step["clipping"] * step["gradient_norm"], 0.01)
    close(
        first["parameters"]["lift"]["changes"],
        np.multiply(-0.5, first["parameters"]["lift"]["gradients"]),
    )


def test_a_layer_is_shown_with_its_formula_even_on_a_worksheet(traced):
    printed = traced(SMALL, BETWEEN, "", "--worksheet", "--engine", "numpy")
    assert "own1 is own, from units 3 to 5 to units 6 to 8." in printed
    assert "τ1 = o3 × o3 + o4 × o4 + o5 × o5\n" in printed
    assert "o7 = tanh(g[2] × o4 + s) / τ2\n" in printed
    assert "slope[3] = 0.25, lift[3] = 1" in printed
    assert re.search(r"back3 += _+\n", printed)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ('return np.sin(np.outer(np.arange(2000.0), x * p["g"])).ravel()', "o7 = sin(τ1[2])"),
        ('for _ in range(20): x = np.sin(x - x.mean() * p["s"])\n        return x', "too long"),
        (
            'for _ in range(9): x = np.sin(x) * x\n        return p["g"] * x.sum()',
            "Its other formulas are too long",
        ),
        ('return x / (1 + np.exp(p["s"] * x))', "o7 = o4 × 1 / (1 + exp(s × o4))\n"),
    ],
)
def test_a_layers_formulas_stay_short(traced, body, shown):
    printed = traced(body, BETWEEN, "batch 1", "--engine", "numpy", "--limit", 3)
    assert shown in printed
    assert printed.count("\n") < 400


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        ("terminal", "[red]<b>|$x_{1}%\\def\\x00[2] = "),
        ("markdown", r"\[red\]\<b\>\|\$x\_{1}%\\def\\x00\[2\]"),
        ("latex", r"\textrm{[red]\textless{}b\textgreater{}\textbar{}\$x\_\{1\}\%\textbackslash{}"),
    ],
)
def test_a_parameters_name_stays_text(traced, form, shown):
    name = repr("[red]<b>|$x_{1}%\\def\0")
    body, start = f"return x * p[{name}]", f"{{{name}: np.ones(inputs)}}"
    printed = traced(
        body, BETWEEN, "optimiser trusting", "--format", form, "--engine", "numpy", start=start
    )
    assert shown in printed
    assert "\0" not in printed
