import pytest

from nnspec.registry import load_registry
from nnspec.testing import assert_plugin, check_plugin

REGISTRY = load_registry()

FAULTY = """
    import time
    from dataclasses import dataclass

    import numpy as np

    from nnspec import hookimpl
    from nnspec.protocols import Learned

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

    def leaning(x, *, slope: Learned = 0.25):
        return np.where(x > 0, x, slope * x)

    def rooted(x, *, gain: Learned = 0):
        return x + np.sqrt(gain) * np.tanh(x)

    @dataclass(frozen=True)
    class Trusting(Uphill):
        floor: float = 0.1
        scope = "tensor"

        def update(self, weight, gradient, state):
            trust = (np.linalg.norm(weight) + 0.1) / (np.linalg.norm(gradient) + self.floor)
            return weight - 0.02 * trust * gradient, {}

    @dataclass(frozen=True)
    class Unscoped(Trusting):
        scope = None

    @dataclass(frozen=True)
    class Sorting(Uphill):
        scope = "network"

        def update(self, weight, gradient, state):
            return weight - 0.1 * gradient + 0 * np.sort(gradient), {}

    @dataclass(frozen=True)
    class Noisy(Uphill):
        def update(self, weight, gradient, state, random):
            return weight - 0.2 * gradient + random.normal(0, 1e-4), {}

    @dataclass(frozen=True)
    class Pairs:
        def start(self, inputs, random):
            return {"mix": random.normal(size=(3, 4)), "unread": np.ones(2), "gain": 1.0}

        def forward(self, x, p):
            return p["gain"] * (p["mix"] @ x.reshape(4, 4)).max(axis=0)

    @dataclass(frozen=True)
    class Standardising:
        def start(self, inputs, random):
            return {}

        def forward(self, x, p):
            return (x - x.mean()) / np.sqrt(x.var())

    @dataclass(frozen=True)
    class Ranking(Standardising):
        def forward(self, x, p):
            return np.sort(x)

    @dataclass(frozen=True)
    class Jagged(Standardising):
        def forward(self, x, p):
            return np.floor(x * 1e9) / 1e9

    @dataclass(frozen=True)
    class Counting:
        reduction, encoder, activation = "mean", "raw", "softplus"

        def error(self, output, target, units):
            return output - target * np.log(output)

    @hookimpl
    def nnspec_activations():
        return [branching, wrong_slope, overflowing, in_python, sized, leaning, rooted]

    @hookimpl
    def nnspec_layers():
        return [Pairs, Standardising, Ranking, Jagged]

    @hookimpl
    def nnspec_losses():
        return [Counting]

    @hookimpl
    def nnspec_optimisers():
        return [Uphill, Dividing, Trusting, Unscoped, Sorting, Noisy]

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
        ("rooted", "stays finite: the slope by `gain` is inf"),
        ("unscoped", r'^unscoped: traces: faulty.py:\d+: .*scope = "tensor".*$'),
        ("sorting", "traces: .*`sort`"),
        ("standardising", "stays finite: the output is nan where every input is 0"),
        ("ranking", r"^ranking: traces: faulty.py:\d+: .*`sort`.*$"),
        ("jagged", "gradients match: .* gradient by the inputs is 0, but"),
        ("counting", "^counting: stays finite: the error is .* at x = 0,.*$"),
        ("clock", "traces: .*time.time"),
        ("crashing", "engines agree: .*ZeroDivisionError"),
    ],
)
def test_each_fault_is_found(write, name, failure):
    with pytest.raises(AssertionError, match=failure):
        assert_plugin(name, files=[write("faulty.py", FAULTY)])


@pytest.mark.parametrize("name", ["leaning", "trusting", "noisy", "pairs"])
def test_a_sound_plugin_passes_every_check(write, name):
    registry = load_registry([write("faulty.py", FAULTY)])
    findings = check_plugin(registry, *registry.named(name))
    assert [each for each in findings if each.status != "passed"] == []


def test_a_norm_that_may_be_zero_is_found(write):
    with pytest.raises(AssertionError, match="stays finite: the weight is nan at gradient = 0"):
        assert_plugin("trusting", files=[write("faulty.py", FAULTY)], floor=0)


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
