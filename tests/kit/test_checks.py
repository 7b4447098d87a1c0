import pytest

from nnspec.registry import load_registry
from nnspec.testing import assert_plugin, check_plugin

REGISTRY = load_registry()

FAULTY = """
    import time
    from dataclasses import dataclass

    import numpy as np

    from nnspec import hookimpl

    def branching(x):
        return x if x > 0 else 0

    def wrong_slope(x):
        return np.tanh(x)

    wrong_slope.derivative = lambda x: 1 - np.tanh(x)

    def overflowing(x):
        return np.log(1 + np.exp(x))

    def in_python(x):
        return np.tanh(np.asarray(x))

    in_python.derivative = lambda x: 1 - np.tanh(x) ** 2
    in_python.traced = False

    def sized(x, *, size: float):
        return np.tanh(size * x)

    @dataclass(frozen=True)
    class Uphill:
        def start(self):
            return {}

        def update(self, weight, gradient, state):
            return weight + 0.1 * gradient, {}

    @dataclass(frozen=True)
    class Dividing(Uphill):
        def update(self, weight, gradient, state):
            return weight - 0.01 * gradient / np.abs(gradient), {}

    @dataclass(frozen=True)
    class Clock(Uphill):
        def update(self, scores, state):
            return time.time() < 0, {}

    @dataclass(frozen=True)
    class Crashing:
        def draw(self, random, layer):
            return 1 / 0

    @hookimpl
    def nnspec_activations():
        return [branching, wrong_slope, overflowing, in_python, sized]

    @hookimpl
    def nnspec_optimisers():
        return [Uphill, Dividing]

    @hookimpl
    def nnspec_stopping_rules():
        return [Clock]

    @hookimpl
    def nnspec_initialisers():
        return [Crashing]
"""


@pytest.mark.parametrize(
    "plugin", list(REGISTRY), ids=lambda plugin: f"{plugin.kind}-{plugin.name}"
)
def test_the_built_ins_pass(plugin):
    assert [each for each in check_plugin(REGISTRY, plugin) if each.status == "failed"] == []


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("branching", "traces: .*np.where"),
        ("wrong_slope", "slope matches: at x = .* finite differences give"),
        ("overflowing", "stays finite: the value is inf at x = 100, in single precision"),
        ("uphill", "descends: the loss goes from"),
        ("dividing", "stays finite: the weight is nan at gradient = 0"),
        ("clock", "traces: .*time.time"),
        ("crashing", "engines agree: .*ZeroDivisionError"),
    ],
)
def test_each_fault_is_found(write, name, failure):
    with pytest.raises(AssertionError, match=failure):
        assert_plugin(name, files=[write("faulty.py", FAULTY)])


def test_settings_are_checked_and_used(write):
    files = [write("faulty.py", FAULTY)]
    assert_plugin("sized", files=files, size=2)
    with pytest.raises(AssertionError, match="`sized` needs `size`"):
        assert_plugin("sized", files=files)
    with pytest.raises(AssertionError, match="must be a number"):
        assert_plugin("sized", files=files, size="big")


def test_the_command_reports_each_check(cli, cli_json, write):
    path = write("faulty.py", FAULTY)
    [row] = cli_json("plugins", "check", "in_python", "--plugin", path)
    assert {each["check"]: each["status"] for each in row["checks"]} == {
        "settings fit": "passed",
        "traces": "skipped",
        "slope matches": "passed",
        "stays finite": "passed",
        "engines agree": "skipped",
    }
    assert "failed   descends" in cli("plugins", "check", path, "uphill", status=1).stdout
