"""A long run from Python shows its progress where someone can see it, and takes a budget."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.report import progress, terminal
from nnspec.sklearn import SpecRegressor
from nnspec.training import Training

X = np.random.default_rng(0).normal(size=(40, 2))
Y = X.sum(axis=1) ** 2
NETWORK = "network { hidden 2 tanh }\ntrain { optimiser adam }\nstop when epoch >= 2\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def observed(monkeypatch):
    """Has every run call its observer once, however short it is."""
    result = Training.result

    def observe_first(self, observer=None):
        if observer:
            observer(self.status)
        return result(self, observer)

    monkeypatch.setattr(Training, "result", observe_first)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0)


def run(**options):
    program = nnspec.compile("predict y\n" + NETWORK, data={"x": X[:, 0], "y": Y})
    return program.run(engine="numpy", **options)


@pytest.mark.usefixtures("observed")
@pytest.mark.parametrize(
    ("stream", "quiet_seconds", "train", "is_shown"),
    [
        (Terminal, 0, run, True),
        (Terminal, 1e9, run, False),
        (io.StringIO, 0, run, False),
        (Terminal, 0, lambda: run(progress=False), False),
        (Terminal, 0, lambda: run(observer=lambda status: None), False),
        (Terminal, 0, lambda: SpecRegressor(NETWORK, engine="numpy").fit(X, Y), True),
        (
            Terminal,
            0,
            lambda: SpecRegressor(NETWORK, engine="numpy", progress=False).fit(X, Y),
            False,
        ),
    ],
)
def test_only_a_long_run_on_a_terminal_shows(monkeypatch, stream, quiet_seconds, train, is_shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys, "stderr", screen := stream())
    train()
    assert ("0:0" in screen.getvalue()) if is_shown else not screen.getvalue()


@pytest.mark.usefixtures("observed")
def test_a_notebook_has_one_line_that_is_erased(monkeypatch):
    lines = []
    line = SimpleNamespace(update=lambda bundle, raw: lines.append(bundle["text/plain"]))
    display = SimpleNamespace(display=lambda bundle, raw, display_id: line)
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1), display=display)
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    run()
    assert lines[0].startswith("0:")
    assert lines[-1] == ""


def test_an_estimators_budget_is_the_specs(monkeypatch):
    def stop_at_plan(program, **options):
        raise LookupError(program.compiled.to_spec())

    def recipe(*spec, **options):
        with pytest.raises(LookupError) as stopped:
            SpecRegressor(*spec, **options).fit(X, Y, np.arange(1.0, 41))
        return stopped.value.args[0]

    monkeypatch.setattr(nnspec.api.Program, "run", stop_at_plan)
    assert recipe(budget=np.float64(0.01)) == recipe("train { budget 0.01 }") != recipe(budget=500)


@pytest.mark.parametrize(
    ("spec", "budget"),
    [("", 0), ("", "long"), ("", np.inf), ("train { budget 2 }", 1), (NETWORK, 1)],
)
def test_a_budget_that_cannot_hold_is_refused(spec, budget):
    with pytest.raises(SpecError, match="budget"):
        SpecRegressor(spec, budget=budget).fit(X, Y)
