"""Code that is not element-wise where it must be is refused at its line; other code still runs."""

import textwrap

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.plan import Call
from nnspec.registry import load_registry
from nnspec.tracing.formulas import takes_arrays

MARK = "# here"
DATA = {"x": np.sin(np.arange(12.0)), "y": np.cos(np.arange(12.0))}
PLUGIN = """\
import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg, scipy.special

from nnspec import hookimpl

NOISE = np.random.default_rng(0)

{definition}

@hookimpl
def {hook}():
    return [{name}]
"""
OPTIMISER = """\
@dataclass(frozen=True)
class Own:
    {trait}

    def start(self):
        return {{"steps": 0, "mean": 0.0}}

    def update(self, w, g, state{extra}):
        steps, mean = state["steps"] + 1, 0.9 * state["mean"] + g
{lines}
        return w - 0.01 * g, {{"steps": steps, "mean": mean}}
"""


@pytest.fixture
def optimiser(write):
    def optimiser(lines, trait="", extra=""):
        text = OPTIMISER.format(lines=textwrap.indent(lines, " " * 8), trait=trait, extra=extra)
        return write("own.py", PLUGIN.format(definition=text, hook="nnspec_optimisers", name="Own"))

    return optimiser


@pytest.fixture
def refusal(compile_text):
    """The one error of a spec, once it is seen to point at the plugin's marked line."""

    def refusal(statement, path, code="not-element-wise"):
        with pytest.raises(SpecError) as raised:
            compile_text(f"predict y; {statement}; stop when epoch >= 1", data=DATA, plugins=[path])
        [found] = raised.value.diagnostics
        assert (found.code, found.span.file) == (code, str(path))
        assert MARK in path.read_text().splitlines()[found.span.line - 1]
        return found

    return refusal


@pytest.mark.parametrize(
    "lines",
    [
        "g = g * np.linalg.norm(w) / (np.linalg.norm(g) + 1e-9)  # here",
        "g = g - g.mean()  # here",
        "g = g / (1 + g @ g)  # here",
        "g = g / np.max(np.abs(g))  # here",
        "g = g + 0.1 * g[::-1]  # here",
        "g = np.sort(g)  # here",
        "g = g / g.size  # here",
        "g = g * np.linspace(1, 2, len(g))  # here",
        "g = g / scipy.linalg.norm(g)  # here",
        "g = g * g.argsort()  # here",
        "g = np.sinc(0 * g) * g\ng = g / np.sum(g * g)  # here",
        "g = np.asarray(g)\ng = g / np.sqrt((g * g).sum())  # here",
        "g = g / (1 + np.std(state['mean']))  # here",
        "g = g * min(1, 1000 / np.linalg.norm(g))  # here",
        "if steps > 500:\n    g = g / np.linalg.norm(g)  # here",
        "if g.ndim == 2:\n    g = g @ g.T @ g  # here",
        "u, _, v = np.linalg.svd(g, full_matrices=False)  # here\ng = u @ v",
        "g = g / np.linalg.norm(g) + NOISE.normal(size=g.shape)  # here",
    ],
)
def test_an_update_across_weights_needs_a_scope(optimiser, refusal, lines):
    found = refusal("train { optimiser own }", optimiser(lines))
    assert 'scope = "tensor"' in found.help and 'scope = "network"' in found.help


def test_asking_to_run_as_python_does_not_excuse_it(optimiser, refusal):
    refusal("train { optimiser own }", optimiser("g = g - g.mean()  # here", "traced = False"))


@pytest.mark.parametrize(
    "lines",
    [
        "g = g * scipy.special.gamma(1 + np.abs(np.tanh(g)))",
        "g = np.array([math.tanh(each) for each in g])",
        "g = g + 0.01 * NOISE.normal(size=g.shape)",
        "g = g * (NOISE.random(len(g)) < 0.99)",
        "g = g * (NOISE.random() < 0.9)",
        "g = g.copy()\ng[g > 1] = 1",
        "g = g if steps < 10 else mean",
        "assert not np.isinf(g).any()",
    ],
)
def test_an_elementwise_update_that_does_not_compile_still_runs(optimiser, run_text, lines):
    text = "predict y; train { optimiser own }; stop when epoch >= 2"
    result = run_text(text, data=DATA, plugins=[optimiser(lines)])
    assert (result.engine, result.stopped.epoch) == ("numpy", 2)


def test_seeded_noise_is_no_dependence_and_hides_none(optimiser):
    def check(lines):
        registry = load_registry([optimiser(lines, extra=", random")])
        assert takes_arrays(registry.create("optimiser", Call("own")))

    check("g = g * (random.random(g.shape) < 0.5) + random.normal(0, np.abs(w))")
    with pytest.raises(SpecError, match="has no `scope`"):
        check("g = g + random.normal(0, np.std(g), size=g.shape)")


@pytest.mark.parametrize("scope", ['"layer"', '"Tensor"', "True", '["tensor"]'])
def test_an_unknown_scope_is_refused(optimiser, compile_text, scope):
    path = optimiser("", f"scope = {scope}")
    with pytest.raises(SpecError, match=r'`scope` of `Own` cannot be(.|\n)*scope = "network"'):
        compile_text("predict y; train { optimiser own }", data=DATA, plugins=[path])


@pytest.mark.parametrize("trait", ["", "own.derivative = lambda x: np.ones_like(x)"])
@pytest.mark.parametrize(
    "formula",
    [
        "(x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)",
        "x / np.linalg.norm(x, axis=1, keepdims=True)",
        "scipy.special.softmax(x, axis=-1)",
        "np.maximum(x[..., ::2], x[..., 1::2])",
    ],
)
def test_an_activation_across_units_is_sent_to_layers(write, refusal, formula, trait):
    text = f"def own(x):\n    x = 2 * x\n    return {formula}  {MARK}\n{trait}"
    path = write("own.py", PLUGIN.format(definition=text, hook="nnspec_activations", name="own"))
    found = refusal("network { hidden 4 own }", path)
    assert "nnspec_layers" in found.help and "derivative" not in found.help


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ("(output - target) ** 2 / np.var(target)", "not-element-wise"),
        ("np.mean((output - target) ** 2)", "not-element-wise"),
        ("scipy.special.huber(1, output - target)", "untraced-formula"),
    ],
)
def test_a_loss_is_refused_at_its_line(write, refusal, formula, code):
    text = f"""
        @dataclass(frozen=True)
        class Own:
            reduction = "mean"

            def error(self, output, target, units):
                return {formula}  {MARK}
    """
    source = PLUGIN.format(definition=textwrap.dedent(text), hook="nnspec_losses", name="Own")
    found = refusal("train { loss own }", write("own.py", source), code)
    assert ("nnspec_layers" in found.help) == (code == "not-element-wise")
