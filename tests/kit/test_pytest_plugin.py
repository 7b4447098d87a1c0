import subprocess
import sys
from pathlib import Path

import pytest

PASSING = (Path(__file__).parents[2] / "specs/perceptron_and.nn").read_text()


@pytest.fixture
def grade(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    write("right.nn", PASSING)
    write("unmet.nn", PASSING.replace("== 100%", "< 50%"))
    write("wrong.nn", PASSING.replace("hardlim", "hardlin"))

    def grade(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "nnspec.pytest_plugin", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return grade


def test_a_failed_expect_or_a_diagnostic_fails_the_test(grade):
    printed = grade("--nnspec")
    assert "2 failed, 1 passed" in printed
    assert "expected train.accuracy < 50%, but train.accuracy is 1" in printed
    assert "`hardlin`" in printed
    assert "Traceback" not in printed


def test_specs_are_collected_only_on_request(grade):
    assert "1 test collected" in grade("--collect-only", "right.nn")
    assert "no tests collected" in grade("--collect-only")
