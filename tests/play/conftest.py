"""The live page's server, started as a user starts it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

PLUGINS = """
import time
from dataclasses import dataclass

import numpy as np
from nnspec import hookimpl


def wobble(x):
    return np.tanh(x) + 0.1 * x


@dataclass(frozen=True)
class Halving:
    rate: float = 0.2

    def start(self):
        return {}

    def update(self, weight, gradient, state):
        return weight - self.rate * gradient / 2, {}


@dataclass(frozen=True)
class Endless:
    def draw(self, random, shape):
        time.sleep(3600)


@hookimpl
def nnspec_activations():
    return [wobble]


@hookimpl
def nnspec_optimisers():
    return [Halving]


@hookimpl
def nnspec_initialisers():
    return [Endless]
"""


@contextmanager
def playing(folder, *arguments):
    """The process, with the `address` that it printed and the `folder` that it was started in."""
    command = [sys.executable, "-P", "-m", "nnspec", "play", "--no-browser", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        try:
            process.address, process.folder = process.stdout.readline().strip(), Path(folder)
            yield process
        finally:
            process.terminate()


@pytest.fixture
def play():
    return playing


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("play") / "lesson"
    folder.mkdir()
    (folder / "mine.py").write_text(PLUGINS)
    with playing(folder, "--plugin", "mine.py") as process:
        yield process
