import numpy as np
import pytest


def arrange(order, classes, errors=None, seed=0):
    return order.arrange(np.random.default_rng(seed), np.array(classes), lambda: np.array(errors))


def test_alternating_takes_equal_classes_in_turn(make):
    classes = np.repeat([0, 1, 2], 20)
    first, second = (arrange(make("order", "alternating"), classes, seed=seed) for seed in (0, 1))
    assert sorted(first) == list(range(60))
    assert np.all(np.diff(classes[first]) != 0)
    assert list(first) != list(second)


def test_alternating_spreads_a_rare_class_over_the_epoch(make):
    classes = np.repeat([0, 1], [90, 10])
    places = np.flatnonzero(classes[arrange(make("order", "alternating"), classes)])
    assert set(np.diff(places)) == {10}


@pytest.mark.parametrize(("strength", "share"), [(0.5, 0.55), (1, 1), (0.1, 0.19)])
def test_emphasis_draws_by_error(make, strength, share):
    errors = np.repeat([3.0, 0.0], [1000, 9000])
    drawn = arrange(make("order", "emphasis", strength=strength), np.zeros(10_000), errors)
    assert len(drawn) == 10_000
    assert np.mean(drawn < 1000) == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize("error", [0.0, np.nan, np.inf])
def test_emphasis_draws_evenly_when_errors_say_nothing(make, error):
    drawn = arrange(make("order", "emphasis"), np.zeros(1000), np.full(1000, error))
    assert np.mean(drawn < 500) == pytest.approx(0.5, abs=0.05)


def test_fixed_and_shuffled(make):
    assert list(arrange(make("order", "fixed"), [0] * 9)) == list(range(9))
    shuffled = list(arrange(make("order", "shuffled"), [0] * 9))
    assert shuffled != sorted(shuffled) == list(range(9))


@pytest.mark.parametrize(
    ("name", "settings", "progress", "epoch", "multiples"),
    [
        ("cosine_cycles", {}, np.array([0, 2**0.5 - 1, 1, 3, 7, 15]) / 15, 0, [0, 1, 0, 0, 0, 0]),
        ("one_cycle", {"warmup": 0.2}, [0, 0.1, 0.2, 0.6, 1], 0, [0.04, 0.52, 1, 0.5, 0]),
        ("inverse", {}, 0, [0, 1, 3], [1, 1 / 2, 1 / 4]),
    ],
)
def test_schedules_pass_through_their_landmarks(make, name, settings, progress, epoch, multiples):
    schedule = make("schedule", name, **settings)
    assert schedule(np.array(progress), np.array(epoch)) == pytest.approx(multiples, abs=1e-12)


def test_pace_by_fan_in_and_depth(make):
    assert make("pace", "fan_in")(16, 2) == 4
    assert make("pace", "fan_in", power=-0.5, lower=3)(16, 2) == 9 / 4


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_each_unit_can_have_its_own_pace(run_text, engine):
    """From zero weights, a linear unit's first change is rate × pace × target × input."""
    text = """
        data table { x y z; 2 3 5 }
        predict y, z as number
        network { output linear { weights [[0], [0]]; biases [0, 0]; pace [1, 0.5] } }
        train { loss sse; optimiser plain(0.1) }
        stop when epoch >= 1
    """
    (layer,) = run_text(text, engine=engine).to_json(weights=True)["layers"]
    np.testing.assert_allclose(layer["weights"], [[0.6], [0.5]])
    np.testing.assert_allclose(layer["biases"], [0.3, 0.25])
