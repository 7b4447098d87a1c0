"""Plugin layers and learned settings in the result and the report."""

import numpy as np
import pytest

import nnspec
from nnspec.report.html import regions, surface, wiring
from nnspec.report.html.canvas import plot_style
from nnspec.report.html.page import page
from nnspec.report.html.subject import Subject

PLUGINS = """
from dataclasses import dataclass
import numpy as np
from nnspec import hookimpl

@dataclass(frozen=True)
class Odd:
    def start(self, inputs, random):
        return {"<img>$\\\\nope$": 1.5, "name": np.full((1, 1, 1), 0.25)}

    def forward(self, x, p):
        return np.tanh(x * p["<img>$\\\\nope$"] + p["name"].ravel())

@dataclass(frozen=True)
class Waves:
    def start(self, inputs, random):
        return {}

    def forward(self, x, p):
        return np.cos(x[:, None] * np.linspace(0, 3, 1000)).ravel()

@hookimpl
def nnspec_layers():
    return [Odd, Waves]
"""
ODD = "<img>$\\nope$"
ROWS = "data table { a b y; 0 0 0.5; 0 1 1; 1 0 2; 1 1 0 }; predict y"
FROZEN = "{ freeze weights; freeze biases }"


def spec(network, rows=ROWS):
    return f"{rows}; network {{ {network} }}; stop when epoch >= 2"


@pytest.fixture
def subject(write):
    def subject(network, rows=ROWS, data=None):
        program = nnspec.compile(spec(network, rows), data=data, plugins=[write("own.py", PLUGINS)])
        return Subject.of_result(program.run(engine="numpy", watch=True))

    with plot_style():
        yield subject


def values_of(subject):
    return subject.model.network.unpack(subject.model.committee.members[0])


def test_a_small_network_has_a_table_of_every_parameter(subject):
    shown = subject("layer periodic(1, frequencies = 1); hidden 2 prelu; layer odd")
    pieces, values = {each.title: each for each in wiring.network(shown)}, values_of(shown)
    axes = pieces["Diagram"].figure.axes[0]
    assert [each.get_text() for each in axes.get_xticklabels()][1:4] == [
        *("periodic1\nperiodic", "hidden1\nprelu", "odd1\nodd")
    ]
    assert len(axes.patches) == 2
    second = [f"{each:.4g}" for each in values["periodic1"]["weights"][0, 1]]
    assert pieces["weights of periodic1"].rows[1] == ["weights[1,2]", *second]
    hidden = pieces["Weights of hidden1"]
    assert (hidden.header[-1], hidden.rows[1][-1]) == (
        "slope",
        f"{values['hidden1']['slope'][1]:.4g}",
    )
    assert pieces["Parameters of odd1"].rows == [[ODD, f"{values['odd1'][ODD]:.4g}"]]


def test_a_wide_layer_with_no_parameters_has_a_whole_page(subject):
    text = page(subject("layer waves; layer odd"))
    assert all(x in text for x in ("Fitted surface", "2000 waves", "&lt;img&gt;$\\nope$"))
    assert "<img>" not in text
    assert "dashed line" not in text


def test_a_large_network_plots_each_parameter_and_pictures_those_of_pixels(subject):
    pixels = np.random.default_rng(0).normal(size=(30, 6, 6))
    for axis in (1, 2) * 3:
        pixels += np.roll(pixels, 1, axis)
    data = {f"p{n}": own for n, own in enumerate(pixels.reshape(30, -1).T)}
    network = "layer radial_basis(3); layer periodic; hidden 4 prelu"
    shown = subject(network, "predict y", data | {"y": np.arange(30) / 7})
    axes = {each.title: each.figure.axes[0] for each in wiring.network(shown)}
    values = values_of(shown)
    assert [x.get_text() for x in axes["centres of radial_basis1, as images"].texts] == [
        *("centres[1]", "centres[2]", "centres[3]")
    ]
    drawn = axes["weights of periodic1"].images[0].get_array()
    assert np.array_equal(drawn, values["periodic1"]["weights"].reshape(-1, 3))
    assert np.array_equal(axes["slope of hidden1"].lines[0].get_ydata(), values["hidden1"]["slope"])


def test_the_boundaries_are_those_of_the_first_dense_layer(subject):
    shown = subject("layer odd; hidden 3 tanh")
    own, hidden, _ = values_of(shown).values()
    inputs = shown.model.encoding.inputs(shown.table).numbers
    nets = np.tanh(inputs * own[ODD] + own["name"].item()) @ hidden["weights"].T + hidden["biases"]
    found = regions._stage(shown.model, shown.model.committee, shown.table).nets
    assert found == pytest.approx(nets, abs=1e-5)


def test_the_error_surface_names_a_plugins_parameters(subject):
    [plot] = surface.surface(subject(f"layer odd; output linear {FROZEN}").result)
    axes = plot.figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == (f"{ODD} of odd1", "name[1,1,1] of odd1")


def test_the_error_surface_names_a_learned_setting(subject):
    network = f"hidden 1 prelu {{ biases none; mask [[0, 1]] }}; output linear {FROZEN}"
    [plot] = surface.surface(subject(network).result)
    axes = plot.figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("b → hidden1", "slope of hidden1")


def test_the_result_prints_every_parameter(cli, cli_json, write):
    text = spec("hidden 1 prelu; layer odd { freeze weights }; layer waves")
    command = "run", write("spec.nn", text), "--plugin", write("own.py", PLUGINS), "--weights"
    command += ("--engine", "numpy")
    hidden, odd, waves, _ = cli_json(*command)["layers"]
    assert odd == {"name": "odd1", "parameters": {ODD: 1.5, "name": [[[0.25]]]}}
    assert waves == {"name": "waves1", "parameters": {}}
    printed = " ".join(cli(*command).stdout.split())
    assert f"slope [{hidden['parameters']['slope'][0]:.6g}] hidden1, in the" in printed
    assert f"odd1 {ODD} 1.5 name [[[0.25]]] waves1 no parameters" in printed
