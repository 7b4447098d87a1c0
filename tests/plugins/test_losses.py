"""Counts, quantiles, and what a loss needs of its target."""

import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import nnspec
from nnspec import SpecError
from nnspec.tracing.formulas import trace_activation, trace_loss

SMALL = "network { hidden 4 tanh }; stop when epoch >= 2"
OWN = """
    from dataclasses import dataclass
    from nnspec import hookimpl

    @dataclass(frozen=True)
    class Own:
        reduction = "mean"
        {traits}

        def error(self, output, target, units):
            return (output - target) ** 2

    @hookimpl
    def nnspec_losses():
        return [Own]
"""


def counts(mean, rows=1000, seed=0):
    """A table, and each row's true mean."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows)).clip(-2.5, 2.5)
    rates = mean * np.exp(0.8 * a + 0.5 * np.sin(2 * b) - 0.38)
    return {"a": a, "b": b, "y": random.poisson(rates)}, rates


def predicted(model, data):
    answers = model.predict({name: data[name] for name in "ab"})
    return answers[answers.dtype.names[0]]


def choices(program):
    return [
        (each.kind, each.encoder.name, each.function.name) for each in program.compiled.plan.targets
    ]


@pytest.mark.parametrize("mean", [0.1, 5000])
def test_the_recipe_learns_rare_and_large_counts(run_text, mean):
    (data, _), (fresh, rates) = counts(mean), counts(mean, 5000, seed=1)
    text = "predict y; split { test none }; train { loss poisson; restarts 4 }"
    text += "; stop when epoch >= 40"
    model = run_text(text, data=data, jobs=1).model
    answers = predicted(model, fresh)
    assert answers.min() > 0
    assert predicted(model, data).mean() == pytest.approx(data["y"].mean(), rel=0.1)
    missed = mean_poisson_deviance(rates, answers)
    assert missed < (0.3 if mean < 1 else 0.03) * mean_poisson_deviance(rates, 0 * rates + mean)


def test_a_quantile_covers_its_share(run_text):
    (data, _), (fresh, _) = counts(200), counts(200, 5000, seed=1)
    text = """
        predict y; network { hidden 8 tanh }; stop when epoch >= 300
        train { loss quantile(0.9); optimiser adam(0.02); schedule cosine }
    """
    model = run_text(text, data=data, jobs=1).model
    assert np.mean(fresh["y"] <= predicted(model, fresh)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_poisson_is_finite_for_any_net_input(make, dtype):
    output = trace_activation(make("activation", "exp"))(x=dtype([-1e4, -90, 0, 90, 1e4]))
    for target in (0, 1, 1e6):
        found = trace_loss(make("loss", "poisson"), 1)(x=output["value"], target=dtype([target]))
        assert np.isfinite([found["error"], found["slope"] * output["slope"]]).all()


@pytest.mark.parametrize(
    ("loss", "measure", "scale", "rival", "best"),
    [
        (
            "poisson",
            lambda y, answers: mean_poisson_deviance(y, answers) / 2,
            np.mean,
            PoissonRegressor(alpha=0),
            np.mean,
        ),
        (
            "quantile(0.9)",
            lambda y, answers: mean_pinball_loss(y, answers, alpha=0.9),
            np.std,
            QuantileRegressor(quantile=0.9, alpha=0),
            lambda y: np.quantile(y, 0.9),
        ),
    ],
)
def test_scores_and_baselines_match_scikit_learn(
    run_text, tmp_path, loss, measure, scale, rival, best
):
    data, _ = counts(20, 600)
    y, inputs = data["y"], np.column_stack([data["a"], data["b"]])
    text = f"predict y; split {{ test none }}; train {{ loss {loss}; restarts 3; keep average }}"
    result = run_text(f"{text}; {SMALL}", data=data)
    found = {name: parts["train"]["loss"] for name, parts in result.baselines.items()}
    ours = measure(y, predicted(result.model, data)) / scale(y)
    assert result.scores["train"]["loss"] == pytest.approx(ours, rel=1e-5)
    assert found["trivial"] == pytest.approx(measure(y, 0 * y + best(y)) / scale(y), rel=1e-4)
    linear = measure(y, rival.fit(inputs, y).predict(inputs)) / scale(y)
    assert found["linear"] == pytest.approx(linear, rel=2e-3)

    result.model.save(tmp_path / "model.safetensors")
    again = nnspec.load(tmp_path / "model.safetensors").evaluate(data)["baselines"]["linear"]
    assert again["rmse"] == pytest.approx(result.baselines["linear"]["train"]["rmse"])


@pytest.mark.parametrize(
    ("loss", "score"), [("quantile(0.9)", "loss"), ("choose(quantile(0.9), mse)", "r2")]
)
def test_a_search_ranks_by_a_loss_that_all_its_candidates_share(run_text, loss, score):
    random = np.random.default_rng(0)
    data = {"a": random.normal(size=300), "y": random.normal(size=300)}
    # The untrained network answers nearer the mean, and so has the better R².
    text = f"""
        predict y; split {{ validation 30% }}; network {{ output {{ init zeros }} }}
        stop when epoch >= 20
        train {{ loss {loss}; optimiser adam(rate = choose(0.000001, 0.05)) }}
    """
    result = run_text(text, data=data)
    assert result.search.score == score
    assert result.search.candidates[0].score == result.scores["validation"][score]
    if score == "loss":
        assert result.plan.train.optimiser.arguments["rate"] == 0.05


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("predict y; train { loss poisson }", [("number", "relative", "exp")]),
        ("predict flag; train { loss poisson }", [("number", "relative", "exp")]),
        ("predict y; train { loss quantile(0.1) }", [("number", "standard", "linear")]),
        (
            "predict y; encode { y: raw }; network { output softplus }; train { loss poisson }",
            [("number", "raw", "softplus")],
        ),
        (
            "predict y; network { output sigmoid }; train { loss quantile }",
            [("number", "minmax", "sigmoid")],
        ),
        (
            "predict flag, y, b; train { loss cross_entropy, poisson, mse }",
            [
                ("category", "onehot", "softmax"),
                ("number", "relative", "exp"),
                ("number", "standard", "linear"),
            ],
        ),
    ],
)
def test_a_loss_settles_what_the_spec_leaves_open(compile_text, spec, expected):
    data = counts(1, 60)[0] | {"flag": np.arange(60) % 2}
    program = compile_text(f"{spec}; inputs a", data=data)
    assert choices(program) == expected
    assert choices(compile_text(program.compiled.to_spec(), data=data)) == expected


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ("encoder = 'raw'", ("number", "raw", "linear")),
        ("activation = 'softplus'", ("number", "minmax", "softplus")),
        ("encoder, activation = 'minmax', 'sigmoid'", ("number", "minmax", "sigmoid")),
        ("encoder = 'rwa'", "needs the encoder `rwa`"),
        ("encoder = 'bins'", "needs the encoder `bins`"),
        ("encoder = 3", "needs the encoder `3`"),
        ("reduction = 'average'", "`reduction` of `Own` cannot be"),
        ("activation = abs", "needs the activation"),
    ],
)
def test_any_loss_may_have_needs(compile_text, write, traits, expected):
    options = {"data": counts(50, 60)[0], "plugins": [write("own.py", OWN.format(traits=traits))]}
    if isinstance(expected, tuple):
        assert choices(compile_text("predict y; train { loss own }", **options)) == [expected]
    else:
        with pytest.raises(SpecError, match=expected):
            compile_text("predict y; train { loss own }", **options)
