"""Plugin layers and learned settings in the result and the report."""

import numpy as np
import pytest

import nnspec
from nnspec.report.html.page import render_page
from nnspec.views.plots import Band, Curves
from nnspec.views.regions import plot_input_space
from nnspec.views.report import report_on_result
from nnspec.views.subject import Subject
from nnspec.views.surface import plot_error_surface
from nnspec.views.weights import plot_and_tabulate_weights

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

    return subject


def values_of(subject):
    return subject.model.network.unpack(subject.model.committee.members[0])


def test_a_small_network_has_a_table_of_every_parameter(subject):
    shown = subject("layer periodic(1, frequencies = 1); hidden 2 prelu; layer odd")
    pieces, values = (
        {each.title: each for each in plot_and_tabulate_weights(shown)},
        values_of(shown),
    )
    diagram = pieces["Diagram"]
    assert list(diagram.x.ticks.values())[1:4] == [
        *("periodic1\nperiodic", "hidden1\nprelu", "odd1\nodd")
    ]
    assert sum(isinstance(mark, Band) for mark in diagram.marks) == 2
    second = [f"{each:.4g}" for each in values["periodic1"]["weights"][0, 1]]
    assert pieces["weights of periodic1"].rows[1] == ["weights[1,2]", *second]
    hidden = pieces["Weights of hidden1"]
    assert (hidden.headings[-1], hidden.rows[1][-1]) == (
        "slope",
        f"{values['hidden1']['slope'][1]:.4g}",
    )
    assert pieces["Parameters of odd1"].rows == [[ODD, f"{values['odd1'][ODD]:.4g}"]]


def test_a_deep_narrow_network_is_drawn(subject):
    shown = plot_and_tabulate_weights(subject("hidden 2 tanh; " * 23))
    assert [exhibit.title for exhibit in shown if "own units" not in exhibit.title] == [
        *("Diagram", "Encoding"),
        *(f"Weights of hidden{n}" for n in range(1, 24)),
        "Weights of output",
    ]


def test_the_diagram_joins_the_units_that_each_weight_joins(subject):
    diagram, *_ = plot_and_tabulate_weights(
        subject("output linear { weights [[2, -1]]; freeze weights }")
    )
    positive, negative = (mark for mark in diagram.marks if isinstance(mark, Curves))
    assert np.array(positive.lines).tolist() == [[[0, -0.25], [1, -0.5]]]
    assert np.array(negative.lines).tolist() == [[[0, -0.75], [1, -0.5]]]
    assert positive.width > negative.width


def test_a_wide_layer_with_no_parameters_has_a_whole_page(subject):
    text = render_page(report_on_result(subject("layer waves; layer odd").result))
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
    marks = {each.title: each.marks for each in plot_and_tabulate_weights(shown)}
    values = values_of(shown)
    assert [note.text for note in marks["centres of radial_basis1, as images"][:-1]] == [
        *("centres[1]", "centres[2]", "centres[3]")
    ]
    drawn = marks["weights of periodic1"][0].values
    assert np.array_equal(drawn, values["periodic1"]["weights"].reshape(-1, 3))
    assert np.array_equal(marks["slope of hidden1"][0].points[:, 1], values["hidden1"]["slope"])


def test_the_boundaries_are_those_of_the_first_dense_layer(subject):
    shown = subject("layer odd; hidden 3 tanh")
    own, hidden, _ = values_of(shown).values()
    [plot] = plot_input_space(shown)
    [dashes] = (mark for mark in plot.without_slider.marks if isinstance(mark, Curves))
    inputs = 2 * np.vstack(dashes.lines) - 1
    nets = np.tanh(inputs * own[ODD] + own["name"].item()) @ hidden["weights"].T + hidden["biases"]
    assert np.abs(nets).min(axis=1).max() < 0.002 < 0.1 < np.abs(nets).max()


def test_the_error_surface_names_a_plugins_parameters(subject):
    [plot] = plot_error_surface(subject(f"layer odd; output linear {FROZEN}").result)
    assert (plot.x.title, plot.y.title) == (f"{ODD} of odd1", "name[1,1,1] of odd1")


def test_the_error_surface_names_a_learned_setting(subject):
    network = f"hidden 1 prelu {{ biases none; mask [[0, 1]] }}; output linear {FROZEN}"
    [plot] = plot_error_surface(subject(network).result)
    assert (plot.x.title, plot.y.title) == ("b → hidden1", "slope of hidden1")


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
