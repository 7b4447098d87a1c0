"""Training survives its checkpoint, and leaves the process as it found it."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nnspec
from nnspec.training import checkpoint
from nnspec.training import run as handle


@pytest.fixture
def around_training(monkeypatch):
    """Has training call `step(scheduler)` once the networks are trained, but before it returns."""
    train_with_folds = handle.train_with_folds

    def around_training(step):
        def stepping(scheduler, *others):
            result = train_with_folds(scheduler, *others)
            step(scheduler)
            return result

        monkeypatch.setattr(handle, "train_with_folds", stepping)

    return around_training


def test_a_last_checkpoint_that_fails_loses_no_model(cli, around_training, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    around_training(lambda _: shutil.rmtree(folder))
    printed = cli("run", "xor.nn", "--checkpoint", folder / "saved", "--save", "model").stderr
    assert printed.count("warning[checkpoint]") == 1
    assert nnspec.load(tmp_path / "model").columns == ("a", "b")


def test_a_checkpoint_that_fails_in_mid_run_is_told_at_once(around_training, monkeypatch, tmp_path):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    def observe(status):
        if any(each.code == "checkpoint" for each in status.diagnostics):
            told.set()

    told, whole = Event(), nnspec.run("xor.nn")
    monkeypatch.setattr(checkpoint, "PERIOD_SECONDS", 0)
    monkeypatch.setattr("os.fsync", full_disk)
    around_training(lambda _: told.wait(60))
    result = nnspec.run("xor.nn", checkpoint=tmp_path / "saved", observer=observe)
    [warning] = [each for each in result.diagnostics if each.code == "checkpoint"]
    assert told.is_set() and "no space left" in warning.message
    assert result.scores == whole.scores and not list(tmp_path.iterdir())


@pytest.fixture
def two_blas_threads():
    """Gives a run some threads to take away, since the other tests have only one."""
    with ThreadPoolExecutor(1) as passing:  # a thread keeps the setting to itself while it lives
        limits = passing.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as passing:
        passing.submit(limits.restore_original_limits).result()


@pytest.mark.usefixtures("two_blas_threads")
def test_a_second_ctrl_c_abandons_the_result_but_not_the_checkpoint(around_training, tmp_path):
    def press(_):
        if trained.is_set():
            raise KeyboardInterrupt

    trained, released, before = Event(), Event(), blas_threads()
    around_training(lambda _: (trained.set(), released.wait(60)))
    with pytest.raises(KeyboardInterrupt) as caught:
        nnspec.run("xor.nn", checkpoint=tmp_path / "saved", observer=press)
    released.set()
    assert not hasattr(caught.value, "result") and blas_threads() == before
    resumed = nnspec.run("xor.nn", checkpoint=tmp_path / "saved")
    assert "resumed" in [each.code for each in resumed.diagnostics]


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.usefixtures("two_blas_threads")
def test_overlapping_runs_give_blas_its_threads_back(around_training):
    """The first run to begin is also the first to end."""
    if max(blas_threads(), default=1) == 1:
        pytest.skip("needs a BLAS with several threads")
    inside, released = [Event(), Event()], [Event(), Event()]

    def pause(scheduler):
        inside[scheduler.cores.spare].set()
        released[scheduler.cores.spare].wait(60)

    around_training(pause)
    before, runs = blas_threads(), []
    with ThreadPoolExecutor(2) as pool:
        for spare in (0, 1):
            runs.append(pool.submit(nnspec.run, "xor_by_hand.nn", jobs=1 + spare))
            assert inside[spare].wait(60)
        during = blas_threads()
        for release, run in zip(released, runs, strict=True):
            release.set()
            run.result()
    assert (during, blas_threads()) == ({1}, before)


def test_a_search_is_quiet_and_leaves_optuna_as_it_was(run_text, blobs, blob_spec, caplog):
    pytest.importorskip("optuna")
    spec = blob_spec(stop="epoch >= 1", more="search { trials 2 }", rate="between(0.01, 1)")
    logger = logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, "optuna"):
        run_text(spec, data=blobs)
        level = logger.level
    logger.removeHandler(caplog.handler)
    assert level == logging.INFO and not caplog.records
