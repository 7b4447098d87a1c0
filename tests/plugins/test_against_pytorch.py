"""Whole specs, on both engines, against the values that record_pytorch.py stored."""

import json
from pathlib import Path

import numpy as np
import pytest

from nnspec.tracing import trace_activation

RECORD = json.loads(Path(__file__).with_name("pytorch.json").read_text())


@pytest.mark.parametrize(("name", "curve"), RECORD["activations"].items())
def test_values_and_slopes(make, name, curve):
    results = trace_activation(make("activation", name))(x=np.array(RECORD["points"], float))
    for key, expected in curve.items():
        assert np.broadcast_to(results[key], len(expected)) == pytest.approx(expected, 1e-14, 1e-13)


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("run", RECORD["runs"], ids=lambda run: run["train"])
def test_fifty_steps(run_text, run, engine):
    inputs, targets = np.array(RECORD["inputs"]), np.array(RECORD["targets"])
    data = dict(zip("abc", inputs.T, strict=True))
    if "poisson" in run["train"]:
        targets = np.floor(np.abs(4 * targets))
    if run["output"] == "softmax":
        data |= {"y": np.array(["first", "second"])[targets.argmax(axis=1)]}
    else:
        data |= {"y": targets[:, 0], "z": targets[:, 1]}
    hidden, hidden_biases, output, output_biases = RECORD["start"]
    spec = f"""
        predict {", ".join(list(data)[3:])}
        network {{
          hidden 3 tanh {{ weights {hidden}; biases {hidden_biases} }}
          output {run["output"]} {{ weights {output}; biases {output_biases} }}
        }}
        train {{
          {run["train"]}
          {"batch full" if run["batch"] == len(inputs) else f"batch {run['batch']}; order fixed"}
        }}
        stop when epoch >= {run["epochs"]}
    """
    result = run_text(spec, data=data, engine=engine)
    assert result.engine == engine
    assert result.model.committee.members[0] == pytest.approx(run["weights"], abs=1e-9, rel=0)
