"""One network, trained by hand."""

import numpy as np
import pytest

from nnspec.training.live import LiveRun

SPEC = """
    data moons(rows = 20); predict label; split {{ validation 25% }}
    network {{ hidden 3 tanh }}
    train {{ optimiser {optimiser}; {train} }}
    stop when epoch >= {epochs}
"""


@pytest.fixture
def program(compile_text):
    def program(optimiser="momentum(rate = 0.1)", train="batch 4", epochs=6):
        return compile_text(SPEC.format(optimiser=optimiser, train=train, epochs=epochs))

    return program


def live(program, earlier=None, restart=0):
    run = LiveRun(program.compiled, program.plan, restart)
    if earlier:
        run.continue_from(earlier)
    return run


def advanced(run, until=10**6):
    while run.epoch < until and not run.done:
        run.advance(until)
    return run


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimiser": "adam", "train": "batch 4; augment noise(0.1)"},
        {"optimiser": "lbfgs", "train": ""},
    ],
)
def test_epochs_and_single_updates_in_any_mix_give_the_whole_run(program, settings):
    whole, run = program(**settings).run().kept, live(program(**settings))
    for move in "srsssse":
        run.preview_step()
        run.step() if move == "s" else run.advance(run.epoch + 1)
    advanced(run)
    np.testing.assert_allclose(run.weights, whole.weights, rtol=1e-4, atol=1e-6)
    history = run.network().history
    assert history.epoch.tolist() == list(range(7))
    np.testing.assert_allclose(history.validation, whole.history.validation, rtol=1e-4)


def test_a_later_restart_is_that_of_the_whole_run(program):
    several = program(train="batch 4; restarts 2")
    run = advanced(live(several, restart=1))
    np.testing.assert_allclose(run.weights, several.run().restarts[1].weights, rtol=1e-5)


@pytest.mark.parametrize("updates", [0, 2])
def test_a_rate_changed_in_mid_run_acts_from_the_next_update_and_keeps_the_momentum(
    program, updates
):
    def stepped():
        run = advanced(live(program()), 2)
        for _ in range(updates):
            run.step()
        return run

    slow, quick = stepped().step(), (run := live(program("momentum(rate = 0.3)"), stepped())).step()
    assert (run.changes, quick.epoch, quick.rows.tolist()) == ([2], 3, slow.rows.tolist())
    carried = 0.9 * slow.state_before["state:change"]
    pulls = [step.after - step.before - carried for step in (slow, quick)]
    np.testing.assert_allclose(pulls[1], 3 * pulls[0], atol=1e-6)
    assert np.abs(carried).max() > 1e-3


@pytest.mark.parametrize(
    ("call", "key"), [("adaptive(rate = {})", "rate"), ("rprop(step = {})", "state:step")]
)
def test_a_setting_that_is_only_a_start_starts_again(program, call, key):
    earlier = advanced(live(program(call.format(0.1), "")), 2)
    step = live(program(call.format(1e-4), ""), earlier).step()
    assert step.epoch == 3
    assert np.max(step.state_after[key]) < 0.001 < np.min(earlier.step().state_after[key])


def test_only_a_change_that_can_go_on_does(program):
    ended, halfway = advanced(live(program())), advanced(live(program()), 3)
    assert live(program(train="batch 5"), halfway).epoch == 0
    assert live(program("momentum(rate = 0.2)"), ended).epoch == 0
    assert (same := live(program(), ended)).done and same.changes == []
    longer = advanced(live(program(epochs=9), ended))
    np.testing.assert_allclose(longer.weights, program(epochs=9).run().kept.weights, rtol=1e-5)


def test_the_model_is_finished_as_a_whole_run_finishes_it(compile_text):
    rows = {"t": np.arange(80), "y": np.sin(np.arange(80) / 3) + np.arange(80) % 7 / 9}
    text = """
        time t; predict y; inputs lags(y, 2); forecast 3; interval 80%
        split { validation 30%; test 10% }; network { output }; stop when epoch >= 3
    """
    program, later = (
        compile_text(text, data=rows),
        {**rows, "y": np.r_[rows["y"][:-3], [np.nan] * 3]},
    )
    run, whole = advanced(live(program)), program.run()
    assert run.scores(run.weights)["test"]["rmse"] == pytest.approx(
        whole.scores["test"]["rmse"], 1e-4
    )
    models = run.result(run.weights).model, whole.model
    found, wanted = (each.predict(later) for each in models)
    np.testing.assert_allclose(found["high_y"][-3:], wanted["high_y"][-3:], rtol=1e-5)


def test_a_run_goes_on_only_while_its_file_holds_the_same_rows(compile_text, write):
    def on(last, earlier=None):
        write("rows.csv", f"x,y\n1,0.5\n2,1.5\n3,{last}")
        return live(compile_text('data "rows.csv"; predict y; network { output }'), earlier)

    earlier = advanced(on(2.5), 2)
    assert (on("2.50", earlier).epoch, on(9.125, earlier).epoch) == (2, 0)
