"""Convolution, pooling and batch normalisation beside the rest of training."""

import re
from pathlib import Path

import numpy as np
import pytest

from nnspec.api import Interrupted
from nnspec.engines.objective import TrainingObjective
from nnspec.graph.operations import Convolution
from tests.training.test_checkpoint import comparable, halting  # noqa: F401

DOCS = Path(__file__).parents[2] / "docs"
PIXELS = np.random.default_rng(0).normal(size=(13, 4, 4))
DATA = {"p": PIXELS, "y": PIXELS[:, 0].sum(axis=1)}
RESIDUAL = """
    layer conv(2, padding = same) tanh as a
    layer conv(2, padding = same) as b
    layer add tanh from a, b
    layer max_pool(2)
    layer average_pool([2, 1])
"""


def find_block(page, words):
    blocks = re.findall(r"(?ms)^```\w+\n(.*?)^```", (DOCS / page).read_text("utf-8"))
    return next(block for block in blocks if words in block)


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_the_jacobian_of_shared_weights_matches_finite_differences(run_text, monkeypatch, engine):
    normal_equations, seen = TrainingObjective.normal_equations, []

    def checked(objective, weights):
        curvature, pull = normal_equations(objective, weights)
        direction = np.random.default_rng(1).normal(size=len(weights))
        low, high = (objective.squared_error(weights + x * direction) for x in (-1e-6, 1e-6))
        seen.append((-2 * pull @ direction, (high - low) / 2e-6))
        return curvature, pull

    monkeypatch.setattr(TrainingObjective, "normal_equations", checked)
    text = f"predict y; network {{ {RESIDUAL} }}; train {{ optimiser levenberg_marquardt }}"
    run_text(f"{text}; stop when epoch >= 1", data=DATA, engine=engine)
    assert seen[0][0] == pytest.approx(seen[0][1], rel=1e-6)


def test_batch_norm_resumes_exactly_and_alike_on_both_engines(compile_text, tmp_path, halting):  # noqa: F811
    text = """
        predict y; split { validation 3 }
        network { layer conv(2) { biases none }; layer batch_norm relu { dropout 20% } }
        train { batch 4; clip 0.5; l1 0.01; decay 0.01; average 0.8; restarts 2; keep average
                precision double }
        stop when epoch >= 4
    """
    program, options = compile_text(text, data=DATA), {"jobs": 1, "watch": True}
    whole = program.run(**options)
    halting.calls, halting.after = 0, 3
    with pytest.raises(Interrupted):
        program.run(checkpoint=tmp_path / "saved", **options)
    assert comparable(program.run(checkpoint=tmp_path / "saved", **options)) == comparable(whole)
    reference = program.run(engine="numpy", jobs=1).model.committee.members
    np.testing.assert_allclose(whole.model.committee.members, reference, rtol=1e-9)


def test_the_manual_s_attention_block_compiles_to_convolutions(compile_text, write):
    plugin = write("attention.py", find_block("plugins.md", "class Attention"))
    text = (
        "predict y; network { layer conv(3, size = 1); layer attention(2) }; stop when epoch >= 0"
    )
    layer = compile_text(text, data=DATA, plugins=[plugin]).compiled.fitted.network.layers[1]
    assert layer.shape == (4, 4, 3)
    assert sum(isinstance(step, Convolution) for step in layer.steps) == 3


def test_an_output_that_feeds_another_adds_both_terms_to_its_delta(cli_json, write):
    spec = write("carry.nn", find_block("language.md", "as second from input, first"))
    first, second, _ = cli_json("trace", spec, "--engine", "numpy")["steps"][0]["layers"]
    carry, total = np.array([[0, 0, 0, 1], [0, 1, 1, 0]])
    a, b = (np.ravel(layer["outputs"]) for layer in (first, second))
    later = (total - b) * b * (1 - b)
    both = carry - a + second["weights"][0][2] * later
    np.testing.assert_allclose(np.ravel(second["deltas"]), later)
    np.testing.assert_allclose(np.ravel(first["deltas"]), both * a * (1 - a))
