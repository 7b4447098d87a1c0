import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture(scope="session")
def blobs():
    """Three classes that overlap, so that networks disagree."""
    random = np.random.default_rng(0)
    classes = np.arange(150) % 3
    x, y = random.normal(np.array([[0, 1.5, 0], [0, 0, 1.5]])[:, classes])
    return {"x": x, "y": y, "kind": np.array(["a", "b", "c"])[classes]}


@pytest.fixture
def blobs_file(write, blobs):
    rows = (f"{x:.4f},{y:.4f},{kind}\n" for x, y, kind in zip(*blobs.values(), strict=True))
    return write("blobs.csv", "x,y,kind\n" + "".join(rows))


@pytest.fixture(scope="session")
def blob_spec():
    """Specs of one shape, which share their kernels."""

    def blob_spec(
        train="", split="validation 20%; test 20%", stop="epoch >= 20", more="", rate=0.1
    ):
        return f"""
            predict kind
            split {{ {split} }}
            network {{ hidden 4 tanh }}
            train {{ optimiser plain(rate = {rate}); batch 8; {train} }}
            stop when {stop}
            {more}
        """

    return blob_spec


@pytest.fixture
def start(tmp_path):
    """Starts `python -m ...` in the test's folder, and kills it when the test ends."""
    processes = []

    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", *map(str, arguments)]
        processes.append(subprocess.Popen(command, cwd=tmp_path, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
