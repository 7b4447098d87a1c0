"""A real scheduler and two worker processes, on loopback."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time

import pytest

import nnspec
from nnspec.training import Workspace
from nnspec.training import cluster as cluster_module
from tests.engines import scoped_plugins
from tests.model.cases import LAYERS

distributed = pytest.importorskip("distributed")

# Logs each arrival of the data. On the worker that is doomed, it kills the process mid-run.
PLUGIN = '''
    import os
    from dataclasses import dataclass
    from nnspec import hookimpl

    if "WORKER" in os.environ:
        with open(os.environ["LOG"], "a") as log:
            print(os.environ["WORKER"], file=log)

    @dataclass(frozen=True)
    class Doom:
        """Never stops."""
        traced = False
        def start(self): return {}
        def update(self, scores, state):
            if os.environ.get("WORKER") == "doomed" and scores["epoch"] == 5:
                os._exit(1)
            return False, state

    @hookimpl
    def nnspec_stopping_rules(): return [Doom]
'''


class Grid:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        file = folder / "scheduler.json"
        self._start(
            "scheduler",
            "scheduler",
            "--port",
            "0",
            "--scheduler-file",
            file,
            "--dashboard-address",
            "127.0.0.1:0",
        )
        while not file.exists() or not file.read_text().rstrip().endswith("}"):
            assert self.processes["scheduler"].poll() is None
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def _start(self, name, *arguments, **environment):
        self.processes[name] = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"],
            cwd=self.folder,
            env=os.environ | environment,
            stderr=subprocess.DEVNULL,
        )

    def add_workers(self, *names):
        for name in names:
            options = ["--no-nanny", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0"]
            self._start(
                name, "worker", self.address, *options, WORKER=name, LOG=str(self.folder / "log")
            )
        self.client.wait_for_workers(len(names), timeout=120)

    def close(self):
        self.client.close()
        for process in self.processes.values():
            process.kill()
            process.wait()


@pytest.fixture
def grid(tmp_path):
    grid = Grid(tmp_path)
    yield grid
    grid.close()


def test_a_cluster(grid, compile_text, blobs, blob_spec, write, monkeypatch):
    spec = blob_spec(
        "restarts 2; keep average",
        "validation 20%; folds 2",
        "doom or epoch >= 10",
        more="search { keep blend }",
        rate="choose(0.05, 0.2)",
    )
    program = compile_text(spec, data=blobs, plugins=[write("doom.py", PLUGIN)])

    with monkeypatch.context() as patch, pytest.raises(nnspec.SpecError, match="has no workers"):
        patch.setattr(cluster_module, "WORKER_SECONDS", 0.1)
        program.run(cluster=grid.address)

    grid.add_workers("sound", "doomed")
    with (
        monkeypatch.context() as patch,
        pytest.raises(nnspec.SpecError, match=r"machine has nnspec 9\.9"),
    ):
        patch.setattr(cluster_module, "__version__", "9.9")
        program.run(cluster=grid.address)

    remote, local = program.run(cluster=grid.address), program.run()
    assert grid.processes["doomed"].poll() is not None
    assert repr(remote.to_json(weights=True) | {"seconds": 0}) == repr(
        local.to_json(weights=True) | {"seconds": 0}
    )
    assert sorted((grid.folder / "log").read_text().split()) == ["doomed", "sound"]
    [plugins] = grid.client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    assert not any(name.startswith("nnspec") for name in plugins)


def test_stepping_on_a_cluster_with_plugin_layers(grid, compile_text, blobs, blob_spec, write):
    grid.add_workers("sound")
    spec = blob_spec("clip 1; average 0.5").replace("plain", "factored")
    spec = spec.replace("tanh", 'prelu; layer zoo("norm")')
    files = [write("layers.py", LAYERS), scoped_plugins.__file__]
    program, seen = compile_text(spec, data=blobs, plugins=files), []
    for cluster in (grid.address, None):
        with program.start(cluster=cluster, engine="numpy", paused=True) as training:
            assert training.status.epoch == 0
            training.step(3)
            seen.append((training.status.epoch, training.scores(), training.result().scores))
    assert seen[0] == seen[1]

    endless = compile_text(blob_spec(stop="seconds >= 1000"), data=blobs)
    with endless.start(cluster=grid.address, engine="numpy", paused=True) as training:
        training.resume()
        while not any(grid.client.processing().values()):
            assert training.status.state == "running"
    assert training.result().interrupted
    assert not [each for each in threading.enumerate() if "_deliver" in each.name]


def test_when_the_last_worker_leaves(grid, cli, write, blobs_file, blob_spec, monkeypatch):
    """The one worker finishes the first restart, and is then killed."""
    advance = cluster_module.Cluster.advance

    def advance_and_kill(*arguments):
        advance(*arguments)
        grid.processes["sound"].kill()
        grid.processes["sound"].wait()

    grid.add_workers("sound")
    monkeypatch.setattr(cluster_module.Cluster, "advance", advance_and_kill)
    monkeypatch.setattr(cluster_module, "RETURN_SECONDS", 0.5)
    monkeypatch.setattr(cluster_module, "CENSUS_SECONDS", 0.2)
    spec = write("a.nn", blob_spec("restarts 2", more='data "blobs.csv"'))
    command = ["run", spec, "--engine", "numpy", "--checkpoint", "saved"]
    printed = cli(*command, "--cluster", grid.address, status=2).stderr
    assert printed.index("the last worker left") < printed.index("has no workers left")
    assert "resumed from" in cli(*command).stderr


def test_overlapping_clusters_leave_the_logging_as_it_was(grid, compile_text, blobs, blob_spec):
    grid.add_workers("sound")
    compiled = compile_text(blob_spec(), data=blobs).compiled
    workspace = Workspace(compiled.dataset, compiled.registry, compiled.folder)
    before = logging.getLogger("distributed").level
    with cluster_module.Cluster(grid.address, workspace):
        later = cluster_module.Cluster(grid.address, workspace)
    with later:
        assert logging.getLogger("distributed").level > logging.CRITICAL
    assert logging.getLogger("distributed").level == before


def test_an_unreachable_scheduler_is_a_clear_error(cli, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        result = cli("run", "xor.nn", "--cluster", address, status=2)
    assert f"no scheduler answers at `{address}`" in result.stderr
    assert "Traceback" not in result.stderr
