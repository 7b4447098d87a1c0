"""Kernels' reuse and cache, resuming, halting, and plugins at the edge of what compiles."""

import threading

import numpy as np
import pytest

from nnspec.engines import Halt, randomness
from nnspec.engines.native import cache, jit
from tests.by_hand import loss_at

SPEC = """
    predict kind; split {{ validation 25% }}
    network {{ hidden 5 tanh {{ dropout 10% }} }}
    train {{ {train} }}
    stop when {stop}
"""
PLUGIN = """
    import time
    from dataclasses import dataclass
    import numpy as np
    from nnspec import hookimpl

    @dataclass(frozen=True)
    class Tally:
        def start(self):
            return {"steps": 16_777_216}
        def update(self, weight, gradient, state):
            steps = state["steps"] + np.where(gradient == gradient, 1, 0)
            return steps - 16_777_216, {"steps": steps}

    @dataclass(frozen=True)
    class Normalised:
        def start(self):
            return {}
        def update(self, weight, gradient, state):
            return weight - 0.01 * gradient / abs(gradient), state

    @dataclass(frozen=True)
    class Calls:
        def start(self):
            return {"calls": 0}
        def update(self, scores, state):
            return state["calls"] + 1 >= 5, {"calls": state["calls"] + 1}

    @dataclass(frozen=True)
    class Clocked(Calls):
        def update(self, scores, state):
            assert time.time() > 0 and scores["train.gradient"] > 0 and "seconds" in scores
            return super().update(scores, state)

    @hookimpl
    def nnspec_optimisers():
        return [Tally, Normalised]

    @hookimpl
    def nnspec_stopping_rules():
        return [Calls, Clocked]
"""


@pytest.fixture
def plugins(write):
    return [write("edge.py", PLUGIN)]


def test_rates_limits_and_row_counts_are_arguments_of_one_kernel(start, table):
    first = start(SPEC.format(train="optimiser adam(0.01); batch 8", stop="epoch >= 3"), table(40))
    other = start(SPEC.format(train="optimiser adam(0.2); batch 8", stop="epoch >= 9"), table(90))
    assert first.compiled_task.listing("ir") == other.compiled_task.listing("ir")


def test_code_does_not_grow_with_the_layers(start, table):
    text = "predict kind; network { hidden %d tanh; hidden %d tanh }; stop when epoch >= 1"
    small, large = (start(text % (n, n), table()).compiled_task.listing("ir") for n in (320, 1280))
    assert len(large.splitlines()) < 1.2 * len(small.splitlines())


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("train", ["batch 4", "batch 1; restarts 16", "order alternating"])
def test_a_restored_run_goes_on_bit_for_bit(start, finish, table, engine, train):
    arguments = SPEC.format(train=train, stop="patience(20) or epoch >= 9"), table(), engine
    first, second = (start(*arguments, watch=True) for _ in range(2))
    for _ in range(4):
        first.advance(Halt())
    assert not first.done
    second.restore(first.snapshot())
    while not second.done:
        second.advance(Halt())
    (resumed,), (whole,) = second.networks(), finish(*arguments, watch=True).networks()
    np.testing.assert_array_equal(resumed.weights, whole.weights)
    np.testing.assert_array_equal(resumed.history.validation, whole.history.validation)
    assert [epoch for epoch, _ in resumed.path] == list(range(10))


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_halted_run_gives_its_best_weights_so_far(start, table, engine):
    run, halt = start(SPEC.format(train="batch 1", stop="epoch >= 1e9"), table(), engine), Halt()
    while run.epoch < 3:
        run.advance(halt)
    threading.Timer(0.02, halt.set).start()
    while not halt.is_set():
        run.advance(halt)
    (outcome,) = run.networks()
    rows, examples = run.job.rows.validation, run.compiled_task.examples
    assert outcome.stopped.reason == "interrupted"
    loss = loss_at(run.task, outcome.weights, examples.inputs[rows], examples.targets[rows])
    assert loss == pytest.approx(run.stop_state["best"][0], rel=1e-4)


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_weights_own_counter_does_not_stall(finish, table, plugins, engine):
    text = """
        predict y0; inputs x0; network { output linear }
        train { optimiser tally; batch 1 }; stop when epoch >= 2
    """
    assert (finish(text, table(), engine, plugins=plugins).networks()[0].weights == 80).all()


def test_spare_lanes_never_spoil_real_ones(finish, table, plugins):
    """This optimiser makes NaN of the zero gradient that a vector's unused lanes have."""
    text = """
        predict y0; inputs x0..x2; network { hidden 5 tanh }
        train { optimiser normalised; batch 1 }; stop when epoch >= 2
    """
    assert not finish(text, table(), plugins=plugins).networks()[0].stopped.diverged


@pytest.mark.parametrize(("rule", "notes"), [("calls", 0), ("clocked", 1)])
def test_a_rule_is_called_after_each_epoch(finish, table, plugins, rule, notes):
    run = finish(SPEC.format(train="batch 4", stop=rule), table(), plugins=plugins)
    assert (run.epoch, run.compiled_task.engine, len(run.compiled_task.notes)) == (
        5,
        "native",
        notes,
    )


def test_seconds_end_a_run(finish, table):
    (outcome,) = finish(SPEC.format(train="batch 4", stop="seconds > 0.02"), table()).networks()
    assert outcome.stopped.reason == "seconds > 0.02"


def test_a_clock_too_coarse_to_see_a_call_does_no_harm(finish, table, monkeypatch):
    monkeypatch.setattr("time.perf_counter", lambda: 1.0)
    assert (
        finish("predict kind; network { hidden 2 tanh }; stop when epoch >= 3", table()).epoch == 3
    )


def test_a_long_curve_is_thinned_but_keeps_its_start(finish, table):
    (outcome,) = finish(SPEC.format(train="batch 4", stop="epoch >= 4001"), table()).networks()
    epochs = outcome.history.epoch.tolist()
    assert (epochs[:512], epochs[-3:]) == (list(range(512)), [3992, 4000, 4001])


def test_a_kernel_leaves_the_callers_denormals_alone(finish, table):
    finish(SPEC.format(train="batch 4", stop="epoch >= 1"), table())
    assert np.float32(1e-38) * np.float32(0.01) > 0


def test_the_numpy_engine_serves_where_code_cannot_run(finish, table, monkeypatch):
    def refuse():
        raise OSError("no executable memory")

    monkeypatch.setattr(jit, "host", refuse)
    compiled_task = finish(SPEC.format(train="batch 4", stop="epoch >= 1"), table()).compiled_task
    assert (compiled_task.engine, compiled_task.notes[0].code) == ("numpy", "no-native-engine")


def test_shuffles_are_even():
    keys = randomness.draw(randomness.words(7), randomness.words(range(4800)))
    orders = [randomness.draw_permutation(4, key) for key in keys[:, None]]
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert np.square(counts - 200).sum() / 200 < 49.7  # chi-squared, 23 degrees, p = 0.001


class TestCache:
    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.setenv("NNSPEC_CACHE", str(tmp_path / "kernels"))
        return tmp_path / "kernels"

    def test_a_kernel_is_built_once(self):
        assert [
            cache.load_or_build_kernel("key", lambda code=code: code) for code in (b"a", b"b")
        ] == [b"a", b"a"]

    def test_a_damaged_kernel_is_rebuilt(self, folder):
        cache.load_or_build_kernel("key", lambda: b"code")
        (path,) = folder.iterdir()
        path.write_bytes(path.read_bytes()[:-1])
        assert cache.load_or_build_kernel("key", lambda: b"again") == b"again"

    def test_a_folder_that_cannot_be_made_only_costs_time(self, folder):
        folder.write_text("a file in the way")
        assert cache.load_or_build_kernel("key", lambda: b"code") == b"code"

    def test_it_is_bounded(self, folder, monkeypatch):
        monkeypatch.setattr(cache, "MOST_KERNELS", 4)
        for number in range(20):
            cache.load_or_build_kernel(str(number), lambda: b"code")
        assert 2 <= len(list(folder.iterdir())) <= 4


@pytest.mark.parametrize(
    "train", ["momentum(0.1, 0.9); batch 1", "adam(0.1); batch 4; average 0.9"]
)
def test_a_loop_in_a_spent_loops_memory_trains_as_a_new_one(finish, table, train):
    text = f"""
        predict y0; inputs x0..x2; split {{ validation 25% }}
        network {{ hidden 3 tanh {{ pace 0.5 }} }}
        train {{ optimiser {train} }}; stop when patience(2) or epoch >= 9
    """
    spent, fresh = (finish(text, table(), restarts=(restart,)) for restart in (0, 1))
    second = spent.compiled_task.start(fresh.job, spent)
    assert second.engine is spent.engine
    while not second.done:
        second.advance(Halt())
    np.testing.assert_equal(second.snapshot() | {"seconds": 0}, fresh.snapshot() | {"seconds": 0})
