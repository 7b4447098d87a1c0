"""Backpropagation through random acyclic networks, against finite differences of their loss."""

import numpy as np
import pytest

from nnspec.registry import load_registry
from nnspec.training.recording import Recording
from tests.by_hand import loss_at

FUNCTIONS = [name for name in load_registry().names("activation") if name != "hardlim"]
ENDINGS = [
    ("cross_entropy", "softmax"),
    ("cross_entropy", "sigmoid"),
    *((loss, None) for loss in ("sse", "mse", "mae", "cautious_mae", "huber(delta = 0.4)")),
]
PAIRS = [(function, *ending) for function in FUNCTIONS for ending in ENDINGS]


def random_network(random, function, output):
    lines, earlier = [], ["a", "b", "c"]
    for name in ("first", "second", "third"):
        sources = [earlier[-1], *(each for each in earlier[:-1] if random.random() < 0.5)]
        lines.append(
            f"hidden {random.integers(2, 4)} {function} as {name} from {', '.join(sources)}"
        )
        earlier.append(name)
    return "; ".join([*lines, f"output {output} from third, first, input", "init uniform(-1, 1)"])


@pytest.mark.parametrize(
    ("function", "loss", "output", "engine"),
    # A stride of 7 through 6 endings gives the native engine a changing mixture.
    [(*pair, "numpy") for pair in PAIRS] + [(*pair, "native") for pair in PAIRS[::7]],
)
def test_the_gradient_matches_finite_differences(compile_text, function, loss, output, engine):
    random = np.random.default_rng(PAIRS.index((function, loss, output)))
    data = dict(zip("abc", random.normal(size=(3, 6)), strict=True)) | {"y": list("pqrqpp")}
    spec = f"""
        predict y
        network {{ {random_network(random, function, output or function)} }}
        train {{ loss {loss}; optimiser plain(rate = 1); batch full; precision double }}
        stop when epoch >= 1
    """
    recording = Recording(compile_text(spec, data=data).compiled, 1, engine)
    task, [step] = recording.task, recording.steps()

    def loss(weights):
        return loss_at(task, weights, step.inputs, step.targets)

    gradient = step.before - step.after
    for direction in random.normal(size=(4, len(gradient))):
        rise = loss(step.before + 1e-6 * direction) - loss(step.before - 1e-6 * direction)
        assert gradient @ direction == pytest.approx(rise / 2e-6, rel=1e-6, abs=1e-7)
