"""Whole specs, on both engines, against the values that record_pytorch.py stored."""

import json
from pathlib import Path

import numpy as np
import pytest

from nnspec.tracing.formulas import trace_activation

RECORD = json.loads(Path(__file__).with_name("pytorch.json").read_text())


@pytest.mark.parametrize(("name", "curve"), RECORD["activations"].items())
def test_values_and_slopes(make, name, curve):
    results = trace_activation(make("activation", name))(x=np.array(RECORD["points"], float))
    for key, expected in curve.items():
        assert np.broadcast_to(results[key], len(expected)) == pytest.approx(expected, 1e-14, 1e-13)


def start_from(monkeypatch, layer, recorded):
    """Has a built-in layer start from these values, which a spec cannot state."""
    own = layer.start

    def start(self, inputs, random):
        shapes = {name: each.shape for name, each in own(self, inputs, random).items()}
        return {name: np.reshape(recorded[name], shape) for name, shape in shapes.items()}

    monkeypatch.setattr(layer, "start", start)


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("run", RECORD["runs"], ids=lambda run: run["title"])
def test_fifty_steps(run_text, make, monkeypatch, run, engine):
    inputs, targets = np.array(RECORD["inputs"]), np.array(RECORD["targets"])
    data = dict(zip("abc", inputs.T, strict=True))
    if run["categories"]:
        data = {name: np.array(list("pqrs"))[x] for name, x in RECORD["categories"].items()}
    for name, start in run["starts"].items():
        start_from(monkeypatch, type(make("layer", name)), start)
    if "poisson" in run["train"]:
        targets = np.floor(np.abs(4 * targets))
    if run["output"] == "softmax":
        data |= {"y": np.array(["first", "second"])[targets.argmax(axis=1)]}
    else:
        data |= {"y": targets[:, 0], "z": targets[:, 1]}
    spec = f"""
        predict {"y, z" if "z" in data else "y"}
        network {{ {"; ".join(run["network"])} }}
        train {{
          {run["train"]}
          {"batch full" if run["batch"] == len(inputs) else f"batch {run['batch']}; order fixed"}
        }}
        stop when epoch >= {run["epochs"]}
    """
    result = run_text(spec, data=data, engine=engine)
    assert result.engine == engine
    assert result.model.committee.members[0] == pytest.approx(run["weights"], abs=1e-9, rel=0)
