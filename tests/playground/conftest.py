"""The live page's server, started as a user starts it, and the page in Chromium."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from nnspec.playground.folder import Folder
from tests.playground.desk import Desk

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
def playing(folder, *arguments, browses=False):
    """The process, with the `address` that it printed and the `folder` that it was started in."""
    command = [sys.executable, "-P", "-m", "nnspec", "play", *arguments]
    command += [] if browses else ["--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(Path(folder).parent)}  # for unsaved specs
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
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


@pytest.fixture
def page(browser, server):
    """The page with SPEC typed in and at rest. It must log no error and ask nothing of others."""
    from tests.playground.using import PATIENCE, SPEC, expect, press

    page, complaints = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.set_default_timeout(PATIENCE)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda x: x.url.startswith(server.address) or complaints.append(x.url))
    page.goto(server.address)
    expect(page.locator("#spec")).not_to_have_value("")
    page.fill("#spec", SPEC)
    page.get_by_label("Speed").select_option("60")
    press(page, "Reset")
    expect(page.locator("#scores")).to_contain_text("train40")
    expect(page.locator("#epoch")).to_have_text("0")
    yield page
    page.close()
    assert complaints == []


@pytest.fixture
def folder(tmp_path):
    for name in ("root", "tray"):
        (tmp_path / name).mkdir()
    return Folder(tmp_path / "root", tmp_path / "root", tmp_path / "tray")


@pytest.fixture
def desk(folder):
    return Desk(folder)
