"""Fixtures for every test."""

import gc
import json
import os
import shutil
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

import nnspec
from nnspec.cli import main

SHARED = Path(__file__).resolve().parents[2] / "shared"
LEAN_CHROMIUM = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    # This list replaces Playwright's own, from which the second and third lines are taken.
    "--disable-features=InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "PaintHolding,AvoidUnnecessaryBeforeUnloadCheckSync,HttpsUpgrades,MediaRouter,"
    "OptimizationHints,NetworkTimeServiceQuerying,PreconnectToSearch,AimEnabled,LensOverlay,"
    "SpareRendererForSitePerProcess",
]

# Set before NumPy loads. Idle threads spin, on cores that the other workers need.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        base = tmp_path_factory.getbasetemp()
        shared_by_workers = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("NNSPEC_CACHE", str(shared_by_workers / "kernels"))
        yield


def pytest_collection_finish():
    """Spares the collector the libraries and the tests themselves, which it would scan in vain."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference values that lies beside the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the data and reference values in ../shared")
    return SHARED


@pytest.fixture(scope="module")
def browser():
    """Chromium, without the emulated graphics card and the toolbars that each window would load."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=LEAN_CHROMIUM)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file in the test's folder, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def compile_text(tmp_path):
    """Compiles a spec's text, with the options of `nnspec.compile`, in the test's folder."""

    def compile_text(text, **options):
        return nnspec.compile(textwrap.dedent(text), **{"data_dir": tmp_path, **options})

    return compile_text


@pytest.fixture
def run_text(compile_text):
    """Trains a spec's text, and returns the result. Small networks cost least on one thread."""

    def run_text(text, *, engine="native", jobs=1, **options):
        return compile_text(text, **options).run(engine=engine, jobs=jobs)

    return run_text


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Calls `nnspec` in this process and the test's folder, and checks its exit status.

    The result has `stdout` and `stderr`. With `status=None` any status will do.
    """
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, status=0, input=None, env=None):
        environment = {"COLUMNS": "100", **(env or {})}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input, environment, catch_exceptions=False
        )
        assert status in (None, result.exit_code), f"status {result.exit_code}\n{result.output}"
        return result

    return cli


@pytest.fixture
def cli_json(cli):
    """Calls `nnspec` with `--json`, and returns what it printed."""
    return lambda *arguments, **options: json.loads(cli(*arguments, "--json", **options).stdout)
