"""The trace and the weights, from Python."""

import json
import pickle
from copy import deepcopy

import numpy as np
import pytest

import nnspec
from nnspec.api import compile_file

X = np.random.default_rng(0).normal(size=(2, 30))
ROWS = {"<b>$a": X[0], "b": X[1], "y": X[0] * X[1]}
RAW = "predict y; encode { numbers, y: raw }; stop when epoch >= 2\n"
COMMITTEE = "network { hidden 3 tanh }; train { restarts 2; keep average }"
BLEND = """
split { validation 30% }; search { keep blend }
candidate high { network { hidden 3 tanh; output 1 linear { biases [3] } } }
candidate low { network { hidden 2 tanh; output 1 linear { biases [-3] } } }
"""


def test_the_trace_is_the_commands(cli, cli_json):
    trace, flags = compile_file("mazur.nn").trace(2, engine="numpy"), ("--engine", "numpy")
    command = "trace", "mazur.nn", "--steps", 2, *flags
    assert json.loads(json.dumps(trace.to_json())) == cli_json(*command)
    assert str(trace).split() == cli(*command).stdout.split()
    assert trace.to_markdown().split() == cli(*command, "--format", "markdown").stdout.split()
    assert trace.to_latex().split() == cli(*command, "--format", "latex").stdout.split()
    first, second = (step["layers"]["output"] for step in trace.steps)
    # As Matt Mazur's worked example has them.
    published = [[0.35891648, 0.408666186], [0.511301270, 0.561370121]]
    np.testing.assert_allclose(first["new_weights"], published, rtol=1e-8)
    assert (second["weights"] == first["new_weights"]).all()


def test_a_trace_in_a_notebook_takes_its_options_and_keeps_names_as_text():
    program = nnspec.compile(RAW + COMMITTEE, data=ROWS)
    trace = program.trace(digits=9, limit=2, engine="numpy")
    shown, loss = trace._repr_html_(), f"{trace.steps[0]['loss']:.9g}"
    assert loss in shown and "&lt;b&gt;$a" in shown and "<b>$a" not in shown
    assert "Only the first 2" in shown and "--limit" not in shown
    assert "the first of 2 restarts" in shown and len(trace.diagnostics) == 1
    assert loss not in program.trace(digits=9, worksheet=True, engine="numpy")._repr_html_()


@pytest.mark.parametrize(
    "options", [{"steps": 0}, {"steps": None}, {"digits": 18}, {"limit": 1.5}, {"engine": "gpu"}]
)
def test_a_traces_wrong_option_is_refused(options):
    with pytest.raises(nnspec.SpecError, match=f"`{next(iter(options))}` must be"):
        nnspec.compile(RAW + COMMITTEE, data=ROWS).trace(**options)


def answer_by_hand(weights):
    """Follows the layers by their sources' names, with the orientation that is stated."""
    values = dict(ROWS)
    for name, layer in weights.items():
        x = np.array([values[source] for source in layer.sources])
        nets = layer["weights"] @ x + layer["biases"][:, None]
        values |= {f"{name}[{unit}]": np.tanh(net) for unit, net in enumerate(nets, 1)}
    return nets[0]


@pytest.mark.parametrize(("spec", "words"), [(COMMITTEE, "committee of 2"), (BLEND, "a blend")])
def test_the_weights_give_the_models_answers(run_text, spec, words):
    model = run_text(RAW + spec, data=ROWS, engine="numpy").model
    weights = model.weights
    mean = np.mean([answer_by_hand(member) for member in weights.members], axis=0)
    np.testing.assert_allclose(mean, model.predict(ROWS)["predicted_y"], atol=1e-5)
    assert (answer_by_hand(weights) == answer_by_hand(weights.members[0])).all()
    for shown in (repr(weights), weights._repr_html_()):
        assert words in shown and f"{weights['output']['biases'][0]:.4g}" in shown
    assert "<b>" not in weights._repr_html_()
    assert repr(pickle.loads(pickle.dumps(model)).weights) == repr(weights)


def test_the_weights_cannot_be_changed(run_text):
    weights = run_text(RAW + COMMITTEE, data=ROWS, engine="numpy").model.weights
    with pytest.raises(ValueError, match="read-only"):
        weights["output"]["weights"][0] = 0
    with pytest.raises(TypeError):
        weights["output"]["biases"] = np.zeros(1)
    with pytest.raises(KeyError, match="only 'hidden1', 'output'"):
        weights["hidden"]


def test_large_layers_and_plugins_are_shown_in_part(run_text):
    spec = RAW + "network { hidden 40 prelu; layer layer_norm }"
    weights = run_text(spec, data=ROWS, engine="numpy").model.weights
    assert weights["hidden1"]["weights"].shape == (40, 2)
    assert all(
        f"{name}: {key} (" in repr(weights) or key == "biases"
        for name in weights
        for key in weights[name]
    )
    assert "hidden1[12]" in repr(weights["hidden1"]) and "hidden1[13]" not in repr(weights)


def test_a_trace_can_be_copied():
    trace = compile_file("mazur.nn").trace(2)
    for copy in (pickle.loads(pickle.dumps(trace)), deepcopy(trace)):
        assert (copy.to_json(), repr(copy)) == (trace.to_json(), repr(trace))
        assert copy.steps[1]["loss"] == trace.steps[1]["loss"]


def test_output_units_are_named_by_their_classes(run_text):
    rows = {"x": [0, 1, 2], "y": ["a", "b", "c"]}
    spec = "predict y; network { hidden 2 tanh }; stop when epoch >= 0"
    assert "y=c" in repr(run_text(spec, data=rows, engine="numpy").model.weights["output"])
