"""Starting, stepping, reading and cancelling training through `Program.start`."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnspec
from nnspec.api import Interrupted
from nnspec.training import finishing, prepare
from nnspec.training.scheduler import Scheduler

ENGINES = pytest.mark.parametrize("engine", ["native", "numpy"])
ENDLESS = "seconds >= 1000"


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


def whole(result):
    """All but the times."""
    curves = [(vars(run.history), run.path) for run in result.runs]
    with np.printoptions(floatmode="unique", threshold=10**6):
        return repr((result.to_json(weights=True) | {"seconds": None}, curves))


def model_weights(result):
    layers = result.to_json(weights=True)["layers"]
    return {layer["name"]: {key: layer[key] for key in ("weights", "biases")} for layer in layers}


@ENGINES
def test_a_step_gives_the_weights_and_scores_of_that_epoch(compile_text, blobs, blob_spec, engine):
    with compile_text(blob_spec(), data=blobs).start(engine=engine, paused=True) as training:
        for epochs, epoch in ((0, 0), (1, 1), (7, 8)):
            if epochs:
                training.step(epochs)
            spec = blob_spec("restore last", stop=f"epoch >= {epoch}")
            stopped, status = compile_text(spec, data=blobs).run(engine=engine), training.status
            assert (status.state, status.epoch, status.finished) == ("paused", epoch, 0)
            np.testing.assert_equal(training.weights, model_weights(stopped))
            scores = training.scores()
            assert scores == {part: stopped.scores[part] for part in ("train", "validation")}
            assert status.scores["validation.loss"] == pytest.approx(scores["validation"]["loss"])


@ENGINES
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"stop": "patience(2) or epoch >= 30"}, {}),
        ({"train": "restarts 2; keep average; calibrate temperature"}, {"watch": True}),
        (
            {"split": "validation 20%; folds 2", "rate": "choose(0.1, 1)", "stop": "epoch >= 6"},
            {"jobs": 3},
        ),
        ({"split": "", "stop": "cross_validated(2, 6)"}, {"jobs": 2}),
    ],
)
def test_stepping_to_the_end_gives_the_result_of_run(
    compile_text, blobs, blob_spec, engine, changes, options
):
    program = compile_text(blob_spec(**changes), data=blobs)
    with program.start(engine=engine, paused=True, **options) as training:
        while training.status.state == "paused":
            training.step()
        result = training.result()
    assert (training.status.state, training.status.epoch) == ("finished", result.stopped.epoch)
    assert whole(result) == whole(program.run(engine=engine, **options))
    np.testing.assert_equal(training.weights, model_weights(result))
    assert training.scores()["train"] == result.scores["train"]


@ENGINES
@pytest.mark.parametrize(
    "train", ["batch 1; restarts 16", "optimiser lbfgs", "optimiser plain(0.01); schedule cosine"]
)
def test_long_steps_and_pauses_change_nothing(compile_text, engine, train):
    if engine == "numpy":  # sixteen are there to share vectors, and NumPy trains them one by one
        train = train.replace("restarts 16", "restarts 3")
    text = f"""
        data table {{ a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 0 }}; predict y
        network {{ hidden 2 tanh }}; train {{ {train} }}
        stop when train.mse < 0.01 or epoch >= {1500 if engine == "native" else 60}
    """
    program = compile_text(text)
    with program.start(engine=engine, paused=True) as training:
        for epochs in (3, 20, 601):
            training.step(epochs)
        training.resume()
        training.pause()
        assert whole(training.result()) == whole(program.run(engine=engine))


@pytest.mark.parametrize("jobs", [1, 2, 7])
def test_networks_come_into_view_in_one_order(compile_text, blobs, blob_spec, jobs):
    spec = blob_spec("restarts 2", "validation 20%; folds 2", "epoch >= 3", rate="choose(0.1, 1)")
    seen = []
    with compile_text(spec, data=blobs).start(engine="numpy", jobs=jobs, paused=True) as training:
        while (status := training.status).state == "paused":
            seen.append((status.network, status.epoch, status.finished))
            training.step(2)
    names = [
        f"{stage}/trial{trial}[{trial}]/restart{restart}"
        for stage in ("final", "fold0", "fold1")
        for trial in (0, 1)
        for restart in (0, 1)
    ]
    assert seen == [(name, epoch, done) for done, name in enumerate(names) for epoch in (0, 2)]
    assert status.finished == status.networks == 12


def test_a_pause_waits_for_networks_that_are_yet_to_begin(
    compile_text, blobs, blob_spec, monkeypatch
):
    prepared = []

    def late(scheduler, plan, rows, prepare=Scheduler.prepare):
        """Holds the second candidate back until the first one stands at its starting weights."""
        while scheduler.cores.position == (0, 1) and not scheduler.pacer.status([]).scores:
            time.sleep(0.05)
        prepared.append(setup := prepare(scheduler, plan, rows))
        return setup

    monkeypatch.setattr(Scheduler, "prepare", late)
    program = compile_text(blob_spec(rate="choose(0.1, 1)"), data=blobs)
    with program.start(engine="numpy", jobs=2, paused=True) as training:
        assert (len(prepared), training.status.state) == (2, "paused")


@ENGINES
def test_cancelling_keeps_the_best_weights_and_the_checkpoint(
    compile_text, blobs, blob_spec, tmp_path, engine
):
    program = compile_text(blob_spec(rate=3), data=blobs)
    options = {"engine": engine, "checkpoint": tmp_path / "saved"}
    with program.start(paused=True, **options) as training:
        losses = [training.scores()["validation"]["loss"]]
        for _ in range(12):
            training.step()
            losses.append(training.scores()["validation"]["loss"])
        training.cancel()
        result = training.result()
    assert result.interrupted and training.status.state == "cancelled"
    assert result.scores["validation"]["loss"] == min(losses) < losses[-1]
    with program.start(paused=True, **options) as training:
        assert training.status.epoch == 12
        resumed = training.result()
    assert resumed.scores == program.run(engine=engine).scores


@ENGINES
def test_other_threads_read_whole_epochs(compile_text, blobs, blob_spec, engine):
    program = compile_text(blob_spec("restore last", stop="epoch >= 40"), data=blobs)

    def read(training):
        return {training.weights["output"]["weights"].tobytes(), training.scores()["train"]["loss"]}

    def read_until_the_end(training):
        seen = read(training)
        while training.status.state in ("running", "paused"):
            seen |= read(training)
        return seen

    with program.start(engine=engine, paused=True) as training:
        epochs = read(training)
        for _ in range(40):
            training.step()
            epochs |= read(training)
    with ThreadPoolExecutor(2) as pool, program.start(engine=engine, paused=True) as training:
        readers = [pool.submit(read_until_the_end, training) for _ in range(2)]
        for _ in range(4):
            training.step(10)
        assert all(reader.result() <= epochs for reader in readers)


def test_weights_are_copies(compile_text, blobs, blob_spec):
    with compile_text(blob_spec(), data=blobs).start(paused=True) as training:
        training.weights["hidden1"]["weights"][:] = 0
        assert training.weights["hidden1"]["weights"].all()
        assert training.weights["output"]["weights"].shape == (3, 4)


def test_a_pause_from_another_thread_ends_a_step(compile_text, blobs, blob_spec):
    program = compile_text(blob_spec("restarts 3", stop=ENDLESS), data=blobs)
    with ThreadPoolExecutor(1) as pool, program.start(jobs=2, paused=True) as training:
        stepping = pool.submit(training.step, 10**12)
        while not training.status.epoch:
            assert not stepping.done()
        training.pause()
        stepping.result()
        epoch = training.status.epoch
        training.step(2)
        assert (training.status.state, training.status.epoch) == ("paused", epoch + 2)


@pytest.mark.parametrize("paused", [False, True])
def test_leaving_the_block_cancels(compile_text, blobs, blob_spec, paused):
    spec = blob_spec("restarts 2", "validation 20%; folds 2", ENDLESS, rate="choose(0.1, 1)")
    with compile_text(spec, data=blobs).start(jobs=4, paused=paused) as training:
        assert list(training.weights) == ["hidden1", "output"]
    training.step()
    assert training.status.state == "cancelled" and training.result().model is not None


def test_ctrl_c_while_waiting_raises_with_the_result(compile_text, blobs, blob_spec):
    def press_once(status):
        if status.state == "running":
            raise KeyboardInterrupt

    training = compile_text(blob_spec(stop=ENDLESS), data=blobs).start()
    with pytest.raises(Interrupted) as caught:
        training.result(press_once)
    assert caught.value.result is training.result()


def test_a_diverged_network_can_still_be_read(compile_text, blobs):
    spec = "predict x; network { output linear }; train { optimiser plain(1e9); restarts 1 }"
    with compile_text(spec, data=blobs).start(paused=True) as training:
        training.step(100)
        assert training.result().model is None
        assert list(training.weights) == ["output"]
        assert not training.scores()["train"]["loss"] < 1e6


def test_a_failure_is_raised_to_the_caller(compile_text, blobs, blob_spec, monkeypatch):
    program = compile_text(blob_spec(split="folds 2"), data=blobs)
    with program.start(jobs=3, paused=True) as training:
        monkeypatch.setattr(finishing, "select_ensemble", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            training.step(20)
        assert training.status.state == "failed"
    monkeypatch.setattr(prepare, "lower", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        program.start(paused=True)


@pytest.mark.parametrize("epochs", [0, -1, 1.5, "2", None])
def test_a_wrong_step_is_refused(compile_text, blobs, blob_spec, epochs):
    training = compile_text(blob_spec(), data=blobs).start(paused=True)
    with training, pytest.raises(nnspec.SpecError, match="`epochs` must be a whole number"):
        training.step(epochs)


def test_training_starts_from_the_compilers_rows_and_encoders(compile_text, blobs, blob_spec):
    program = compile_text(blob_spec(rate="choose(0.1, 1)"), data=blobs)
    result, fitted = program.run(), program.compiled.fitted
    assert result.rows["train"] is fitted.rows.train
    assert result.model.encoding.forms[0] is fitted.encoding.forms[0]
