"""`calibrate platt`: a temperature, and an offset for each class."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from nnspec.diagnostics import SpecError
from nnspec.formula import softmax
from nnspec.model.fitting.temperature import fit_platt, fit_temperature
from nnspec.plan import plan_json


def drawn(rows, count, spread=2.0):
    """True logits, and classes that follow them."""
    random = np.random.default_rng(0)
    logits = spread * random.normal(size=(rows, count))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def calibrated(nets, classes, weights=None):
    temperature, offsets = fit_platt(nets, classes, weights)
    return softmax(nets / temperature + offsets)


@pytest.mark.parametrize(("rows", "count", "scale"), [(300, 2, 0.3), (40, 3, 1), (25, 12, 40)])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_finds_scipys_optimum(rows, count, scale, weighted):
    logits, classes = drawn(rows, count)
    nets = scale * (logits + np.linspace(0, 2, count))
    weights = np.arange(rows) % 3 * 1e3 if weighted else np.ones(rows)
    amounts = weights * weights.sum() / (weights**2).sum()
    sizes, share = np.bincount(classes[weights > 0], minlength=count)[classes, None], 2 / count
    own = (sizes + share) / (sizes + 2 * share)
    targets = np.where(np.eye(count)[classes], own, (1 - own) / (count - 1))

    def logs(point):
        return special.log_softmax(nets * np.exp(point[0]) + point[1:], axis=1)

    def loss(point):
        penalty = point[0] ** 2 / 2 + count / 8 * point[1:] @ point[1:]
        return penalty - amounts @ (targets * logs(point)).sum(axis=1)

    best = optimize.minimize(loss, np.zeros(count + 1)).x
    found = calibrated(nets, classes, weights if weighted else None)
    assert_allclose(found, np.exp(logs(best)), atol=2e-3)


def test_it_recovers_a_rare_class_where_a_temperature_cannot():
    logits, _ = drawn(20_000, 1)
    truth = softmax(np.c_[0 * logits, logits - 5.5])
    classes = np.random.default_rng(1).random(len(truth)) < truth[:, 1]
    nets, high = np.c_[0 * logits, logits / 2 - 4.5], truth[:, 1] > 0.3
    wanted, found = truth[high, 1].mean(), calibrated(nets, classes)
    assert found[high, 1].mean() == pytest.approx(wanted, rel=0.15)
    peer = LogisticRegression(C=1e9, tol=1e-8).fit(nets[:, 1:], classes)
    assert_allclose(found, peer.predict_proba(nets[:, 1:]), atol=0.02)
    assert softmax(nets / fit_temperature(nets, classes))[high, 1].mean() < wanted / 2


@pytest.mark.parametrize("size", [1, 1e4])
def test_separable_rows_get_platts_targets(size):
    nets, classes = size * np.repeat([[1.0, -1], [-1, 1]], 98, axis=0), np.repeat([0, 1], 98)
    assert calibrated(nets, classes)[0, 0] == pytest.approx(0.99, abs=0.002 if size == 1 else 0.009)


def test_one_class_alone_gets_no_offsets():
    nets, classes = drawn(30, 2)[0], np.zeros(30)
    temperature, offsets = fit_platt(nets, classes)
    assert (temperature, offsets.tolist()) == (fit_temperature(nets, classes), [0, 0])
    assert fit_platt(nets, classes, np.zeros(30))[0] == 1


def test_hundreds_of_classes_with_few_rows_stay_as_they_were():
    logits, classes = drawn(400, 300, spread=6)
    assert len(set(classes)) < 250
    temperature, offsets = fit_platt(logits, classes)
    assert temperature == pytest.approx(1, abs=0.1)
    assert np.abs(offsets).max() < 0.1


def test_it_restores_the_share_of_a_class_that_balance_inflated(run_text):
    x = drawn(1500, 1, spread=1)[0][:, 0]
    data = {"x": x, "y": np.random.default_rng(1).random(1500) < special.expit(2 * x - 4)}

    def expected_share(line):
        spec = f"""
            predict y
            split {{ validation 50% }}
            network {{ output softmax }}
            train {{ optimiser adam(0.1); batch 250; balance classes; {line} }}
            stop when epoch >= 10
        """
        chances = run_text(spec, data=data, engine="numpy").model.predict({"x": x})
        return chances[chances.dtype.names[-1]].mean()

    assert expected_share("calibrate platt") == pytest.approx(data["y"].mean(), rel=0.15)
    assert expected_share("calibrate temperature") > 2 * data["y"].mean()


@pytest.mark.parametrize(("stored", "line"), [(True, "calibrate temperature"), (False, "")])
def test_an_older_plan_has_calibrate_as_true_or_false(stored, line, compile_text):
    spec = f"predict y; split {{ validation 20% }}; network {{ output softmax }}; train {{{line}}}"
    data = {"x": np.sin(range(20)), "y": [*"ab"] * 10}
    record = plan_json.to_json(compile_text(spec, data=data).plan)
    older = record | {"train": record["train"] | {"calibrate": stored}}
    assert plan_json.from_json(older) == plan_json.from_json(record)


@pytest.mark.parametrize("method", ["temperature", "platt"])
def test_a_softmax_whose_units_are_not_classes_is_refused(method, compile_text):
    spec = f"""predict y; encode {{ y: hill(5) }}; network {{ output softmax }}
        split {{ validation 20% }}; train {{ calibrate {method} }}"""
    with pytest.raises(SpecError, match=r":2:.*`calibrate` needs a unit for each class"):
        compile_text(spec, data={"x": np.sin(range(30)), "y": np.arange(30) + 0.5})
