"""The core goes by what a plugin declares and does, never by its name."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.protocols import Traits

PLUGINS = """
    from dataclasses import dataclass
    import numpy as np
    from nnspec import hookimpl
    from nnspec.plugins import category_encoders, orders, synthetic

    class Reversed:
        def arrange(self, random, classes, errors):
            return np.arange(len(classes))[::-1]

    @dataclass(frozen=True)
    class Shuffled(Reversed):
        pass

    @dataclass(frozen=True)
    class Fixed(Reversed):
        pass

    @dataclass(frozen=True)
    class Alternating(Reversed):
        pass

    @dataclass(frozen=True)
    class Backwards(Reversed, orders.Shuffled):
        pass

    @dataclass(frozen=True)
    class AsGiven(orders.Fixed):
        pass

    @dataclass(frozen=True)
    class Turns(orders.Alternating):
        pass

    @dataclass(frozen=True)
    class Classes:
        def weights(self, material):
            return np.ones(len(material.rows))

    @dataclass(frozen=True)
    class Even(synthetic.Classes):
        pass

    @dataclass(frozen=True)
    class Dummies(category_encoders.Onehot):
        pass

    @dataclass(frozen=True)
    class Switch(category_encoders.Binary):
        pass

    def squares(x):
        return x * x / (x * x).sum(axis=-1, keepdims=True)

    squares.normalises = True

    @hookimpl
    def nnspec_activations():
        return [squares]

    @hookimpl
    def nnspec_orders():
        return [Shuffled, Fixed, Alternating, Backwards, AsGiven, Turns]

    @hookimpl
    def nnspec_balances():
        return [Classes, Even]

    @hookimpl
    def nnspec_encoders():
        return [Dummies, Switch]
"""
X = np.sin(np.arange(12.0))
DATA = {"x": X, "y": X**2, "kind": list("aab" * 4)}


@pytest.fixture
def plugins(write):
    return [write("own.py", PLUGINS)]


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("order", ["shuffled", "fixed", "alternating", "backwards"])
def test_an_order_is_obeyed_whatever_its_name_or_base(run_text, plugins, engine, order):
    def weights(order, data):
        text = f"""
            predict y; inputs x; network {{ output linear }}
            train {{ order {order}; batch 1; optimiser plain; precision double }}
            stop when epoch >= 2
        """
        return run_text(text, data=data, engine=engine, plugins=plugins).model.committee.members

    turned = {name: values[::-1] for name, values in DATA.items()}
    np.testing.assert_allclose(weights(order, DATA), weights("as_given", turned))


@pytest.mark.parametrize(
    ("own", "built_in", "function", "loss"),
    [
        ("dummies", "onehot", "softmax", "cross_entropy"),
        ("switch", "binary", "sigmoid", "cross_entropy"),
        ("dummies(off = -1)", "onehot(off = -1)", "linear", "mse"),
        ("switch(on = 2)", "binary(on = 2)", "linear", "mse"),
    ],
)
def test_an_encoders_subclass_gets_its_defaults(
    compile_text, plugins, own, built_in, function, loss
):
    for encoder in (own, built_in):
        text = f"predict kind; inputs x; encode {{ kind: {encoder} }}; stop when epoch >= 1"
        [target] = compile_text(text, data=DATA, plugins=plugins).compiled.plan.targets
        assert (target.function.name, target.loss.name) == (function, loss)


def test_a_plugin_says_whether_it_needs_classes(compile_text, plugins):
    text = "predict y; inputs x; train { %s; batch 2 }; stop when epoch >= 1"
    compile_text(text % "order alternating; balance classes", data=DATA, plugins=plugins)
    for setting in ("order turns", "balance even"):
        with pytest.raises(SpecError, match=f"`{setting}` needs a class"):
            compile_text(text % setting, data=DATA, plugins=plugins)


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("optimiser", ["levenberg_marquardt", "bayesian", "lbfgs"])
def test_the_result_names_the_engine_that_ran(run_text, optimiser, engine):
    text = f"predict y; inputs x; train {{ optimiser {optimiser} }}; stop when epoch >= 2"
    assert run_text(text, data=DATA, engine=engine).engine == engine


def test_another_way_to_normalise_is_refused_not_taken_for_softmax(compile_text, plugins):
    with pytest.raises(SpecError, match="`squares` normalises its units, but not as a softmax"):
        compile_text("predict kind; network { output squares }", data=DATA, plugins=plugins)


def test_the_manual_gives_every_trait_with_its_default():
    manual = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text("utf-8")
    for kind in Traits.__subclasses__():
        for trait in fields(kind):
            assert f"| `{trait.name}` | `{trait.default!r}` |".replace("'", '"') in manual
