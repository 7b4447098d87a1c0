"""A container's CPU quota."""

import builtins
import io
import os
import subprocess
import sys

import pytest

from nnspec.support.resources import available_cores, visible_cores

QUOTA_FILE = "/sys/fs/cgroup/cpu.max"


@pytest.fixture
def container(monkeypatch):
    """Makes the process see some cores, with a quota in hundredths of a core."""
    exists, opened = os.path.exists, builtins.open

    def container(cores, quota):
        def open_file(path, *rest, **options):
            is_quota = path == QUOTA_FILE
            return io.StringIO(f"{quota} 100") if is_quota else opened(path, *rest, **options)

        monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
        monkeypatch.setattr(os.path, "exists", lambda path: path == QUOTA_FILE or exists(path))
        monkeypatch.setattr(builtins, "open", open_file)

    return container


@pytest.mark.parametrize(("quota", "cores"), [("max", 32), (300, 3), (50, 1)])
def test_the_quota_limits_the_cores(container, quota, cores):
    container(32, quota)
    assert (visible_cores(), available_cores()) == (32, cores)


def test_a_budget_is_sized_for_the_quota(container, compile_text):
    def recipe(cores, quota):
        container(cores, quota)
        text = "data moons(rows = 600); predict label; train { budget 2 }"
        return compile_text(text).compiled.recipe

    assert recipe(32, 200) == recipe(2, "max") != recipe(32, "max")


def test_a_small_run_does_not_wait_for_the_library_that_reads_the_quota():
    code = "import nnspec, sys; nnspec.run('xor.nn'); sys.exit('joblib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
