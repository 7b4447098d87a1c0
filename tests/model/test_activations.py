"""The outputs of hidden layers: `predict --layer` and `model.activations`."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from nnspec.diagnostics import SpecError
from nnspec.model import model as model_module

BY_HAND = """
    data table { a b y; 0 0 0.5; 1 0 1.5; 2 1 2.5 }
    predict y
    network {
      hidden 2 relu as code { weights [[1, -1], [-1, 3]]; biases [0, 0.5]; dropout 50% }
      hidden 1 tanh { weights [[0.5, 1]]; biases [0] }
      output linear { weights [[1]]; biases [0] }
    }
    stop when epoch >= 0
"""
CURVE = "data sine(rows = 40); predict y; stop when epoch >= 3; train { optimiser adam(0.1) }\n"
X = {"x": [-1.0, 0.3, 2.0]}


@pytest.fixture
def trained(run_text):
    return lambda text: run_text(text, engine="numpy").model


def rebuilt(model, units):
    """The answers for `y`, from each member's inputs to a linear output layer."""
    layers = [model.network.unpack(each)["output"] for each in model.committee.members]
    nets = [x @ own["weights"][0] + own["biases"][0] for x, own in zip(units, layers, strict=True)]
    decoder = model.encoding.targets[0].decoder
    return np.mean(nets, axis=0) * decoder.scale + decoder.offset


def test_the_command_adds_each_named_layer_after_the_predictions(trained, cli, write, monkeypatch):
    trained(BY_HAND).save("m")
    write("rows.csv", "a,b,code_1\n1,0,x\n2,1,y\n0,1,z\n")
    monkeypatch.setattr(model_module, "CHUNK_CELLS", 14)
    layers = "--layer", "hidden2", "--layer", "CODE", "--layer", "code"
    header, *rows = csv.reader(io.StringIO(cli("predict", "m", "rows.csv", *layers).stdout))
    assert header == ["a", "b", "code_1", "predicted_y", "hidden2_1", "code_1_2", "code_2"]
    wanted = [[np.tanh(0.5), 1, 0], [np.tanh(2), 1, 1.5], [np.tanh(3.5), 0, 3.5]]
    assert np.array([row[4:] for row in rows], float) == approx(np.array(wanted))


def test_python_gets_a_frame_for_a_frame_and_every_hidden_layer_by_default(trained):
    model, frame = trained(BY_HAND), pd.DataFrame({"a": [2], "b": [1]}, index=[7])
    assert model.activations(frame, "code").to_dict("index") == {7: {"code_1": 1, "code_2": 1.5}}
    assert model.activations({"a": 2, "b": 1}).dtype.names == ("code_1", "code_2", "hidden2_1")


def test_each_member_of_a_committee_has_its_own_columns_for_a_plugin_layer(trained):
    lines = "network { hidden 3 tanh; layer glu(2) as gate }"
    model = trained(CURVE.replace("adam(0.1)", "adam(0.1); restarts 2; keep average") + lines)
    found = model.activations(X, "gate")
    assert found.dtype.names == tuple(f"member{m}_gate_{u}" for m in (0, 1) for u in (1, 2))
    units = np.hsplit(np.array(found.tolist()), 2)
    assert rebuilt(model, units) == approx(model.predict(X)["predicted_y"])


def test_the_layers_of_a_blend_are_named_after_its_candidates(trained):
    model = trained(
        CURVE.replace("40", "200").replace(">= 3", ">= 10")
        + """
        split { validation 50% }; search { keep blend }
        candidate smooth { network { hidden 2 tanh } }
        candidate kinked { network { hidden 4 relu } }
        """
    )
    sources = model.network.output.sources
    assert sorted(sources) == ["kinked.hidden1", "smooth.hidden1"]
    units = np.array(model.activations(X, sources).tolist())
    assert rebuilt(model, [units]) == approx(model.predict(X)["predicted_y"])


def test_history_has_no_outputs_and_a_forecast_reads_the_one_before(trained):
    model = trained("""
        data table { y; 0.5; 1; 2; 4 }
        predict y; inputs lags(y, 1)
        network {
          hidden 1 relu { weights [[2]]; biases [0] }
          output { weights [[1]]; biases [0] }
        }
        stop when epoch >= 0
    """)
    found = model.activations({"y": [0.5, None, None]})["hidden1_1"]
    assert found == approx([np.nan, 1, 2], nan_ok=True)


def test_a_wrong_name_lists_the_layers_and_writes_nothing(trained, cli, write, tmp_path):
    trained(BY_HAND).save("m")
    write("rows.csv", "a,b\n1,0\n")
    said = cli("predict", "m", "rows.csv", "--layer=hidden1", "-o", "out.csv", status=2).stderr
    assert "no layer `hidden1`" in said and "`code` and `hidden2`" in said
    assert not (tmp_path / "out.csv").exists()


def test_models_without_one_set_of_hidden_outputs_say_so(trained):
    with pytest.raises(SpecError, match="no hidden layer"):
        trained(CURVE + "network { output linear }").activations(X)
    windowed = trained("""
        data table { word sound; ab xy; ba yx }
        predict sound; encode { word: window(1) }; network { hidden 2 tanh }; stop when epoch >= 1
    """)
    with pytest.raises(SpecError, match="for each letter"):
        windowed.activations({"word": "ab"})
