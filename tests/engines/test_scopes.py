"""Optimisers with a scope or with random numbers, and what goes with any update."""

from pathlib import Path

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.engines import Halt
from tests.engines import scoped_plugins

PLUGINS = [Path(scoped_plugins.__file__)]
PLAIN = "hidden 10 tanh; output linear"
MASK = "[[1, 0, 1], [0, 1, 1], [1, 1, 0]]"
UNEVEN = f"""
    hidden 3 tanh as a from x0..x2 {{ mask {MASK}; pace [1, 2, 3]; l1 0.5 }}
    hidden 19 tanh as b from a, town {{ freeze biases; pace 0.5 }}
    hidden 2 tanh as c {{ freeze weights }}
    output linear from b, c, x1
"""


def spec(network, train, epochs=2):
    return f"""
        predict y1; inputs x0..x2, town
        network {{ {network} }}
        train {{ precision double; {train} }}; stop when epoch >= {epochs}
    """


@pytest.mark.parametrize(
    ("network", "train"),
    [
        (PLAIN, "optimiser lars; batch 1"),
        (UNEVEN, "optimiser lars; batch 7; decay 0.1; clip 0.3; schedule cosine"),
        (PLAIN, "optimiser factored; batch full; average 0.5"),
        (UNEVEN, "optimiser together; batch 1; l1 0.1"),
        (UNEVEN, "optimiser langevin; batch 7"),
        (UNEVEN, "optimiser adam; batch 1; clip 0.3; average 0.9; l1 0.2"),
        (PLAIN, "optimiser plain; batch 1; average 0.9"),
        (PLAIN, "optimiser plain; batch 7; l1 0.05"),
    ],
)
def test_a_kernel_does_what_the_plugins_own_python_does(finish, table, network, train):
    native, reference = (
        finish(spec(network, train), table(), engine, plugins=PLUGINS)
        for engine in ("native", "numpy")
    )
    assert native.compiled_task.engine == "native"
    found, expected = native.snapshot(), reference.snapshot()
    scoped = [name for name in expected if name.startswith("state:") and name.count(":") == 2]
    for name in ("weights", "kept", *scoped):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-10, err_msg=name)


@pytest.mark.parametrize("optimiser", ["factored", "langevin"])
def test_restarts_that_share_vectors_keep_their_own_norms_and_noise(finish, table, optimiser):
    text = spec("hidden 3 tanh", f"optimiser {optimiser}; batch 1; restarts 32; clip 1", epochs=1)
    native = finish(text, table(), restarts=(0, 1), plugins=PLUGINS)
    for restart, found in enumerate(native.weights):
        reference = finish(text, table(), "numpy", restarts=(restart,), plugins=PLUGINS)
        np.testing.assert_allclose(found, reference.weights[0], atol=1e-10)


def first_step(start, table, network, train):
    """A run, its first weights, their gradient, and the weights after one step."""
    run = start(spec(network, f"batch full; {train}", 1), table(), "numpy", plugins=PLUGINS)
    before = run.engine.weights.copy()
    gradient = run.engine.loss_and_gradient(np.arange(40))[1]
    while not run.done:
        run.advance(Halt())
    return run, before, gradient, run.engine.weights


def test_each_matrix_and_vector_is_given_whole_with_units_as_rows(start, table):
    run, *flats = first_step(start, table, PLAIN, "optimiser factored")
    loss = run.networks()[0].history.train[-1]
    before, gradient, after = (run.task.network.unpack(x)["hidden1"]["weights"] for x in flats)
    assert before.shape == (10, 14)
    state = {"rows": 1.0, "last": np.zeros((10, 14)), "older": 0.0}
    expected = scoped_plugins.Factored().update(before, gradient, state, loss)[0]
    np.testing.assert_allclose(after, expected, atol=1e-14)


def test_frozen_and_masked_weights_take_no_part_in_a_norm(start, table):
    network = f"hidden 3 tanh from x0..x2 {{ mask {MASK} }}; hidden 2 tanh {{ freeze weights }}"
    run, before, gradient, after = first_step(start, table, network, "optimiser together")
    free = run.task.free
    assert gradient[~free].all()
    expected = scoped_plugins.Together().update(before[free], gradient[free], {"mean": 0.0})[0]
    np.testing.assert_allclose(after[free], expected, atol=1e-14)
    assert np.array_equal(after[~free], before[~free])

    _, before, gradient, after = first_step(start, table, network, "optimiser plain(1); clip 0.01")
    assert np.linalg.norm(after - before) == pytest.approx(0.01, rel=1e-12)


@pytest.mark.parametrize(("optimiser", "variance"), [("langevin", 1 + 1 / 3), ("laplace", 2)])
def test_each_weight_has_its_own_noise_and_a_seed_repeats_it(start, table, optimiser, variance):
    train = f"optimiser {optimiser}(rate = 0, heat = 1)"
    runs = [first_step(start, table, "hidden 500 tanh", train) for _ in range(2)]
    (_, before, _, after), again = runs
    assert np.array_equal(after, again[3])
    assert np.mean(after - before) == pytest.approx(0, abs=0.06)
    assert np.var(after - before) == pytest.approx(variance, rel=0.08)


def test_a_scoped_update_that_does_not_compile_runs_as_python(run_text, table):
    result = run_text(spec(PLAIN, "optimiser spectral"), data=table(), plugins=PLUGINS)
    assert result.engine == "numpy"
    assert any("`svd`" in each.message and "line" in each.message for each in result.diagnostics)


def test_an_update_must_keep_the_shape(compile_text, table):
    with pytest.raises(SpecError, match=r"shape \(10, 14\), not \(140,\)"):
        compile_text(spec(PLAIN, "optimiser flattening"), data=table(), plugins=PLUGINS)


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_the_running_mean_is_what_is_scored_and_kept(finish, table, engine):
    text = spec(PLAIN, "optimiser adam(0.3); batch full; average 0.5; restore last", epochs=3)
    run = finish(text + "split { validation 25% }", table(), engine)
    snapshot, (outcome,) = run.snapshot(), run.networks()
    assert np.array_equal(outcome.weights, snapshot["average"][0])
    assert not np.allclose(outcome.weights, snapshot["weights"][0], atol=0.01)
    total = run.compiled_task.measurer.totals(("loss",), outcome.weights, np.arange(30, 40))
    assert outcome.history.validation[-1] == pytest.approx(total["loss"] / 10)
