"""A score means one thing, to `stop` on either engine and to the finished model."""

import math

import numpy as np
import pytest
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

from nnspec.encoding import Encoded, Examples
from nnspec.engines.backpropagation import build_loss_operations
from nnspec.graph import Graph
from nnspec.model.baselines import actual_values_at
from nnspec.network.committee import Committee
from nnspec.network.scores import EACH_EPOCH

ENGINES = pytest.mark.parametrize("engine", ["native", "numpy"])


def weighted_rows(count=80):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, count))
    return {
        "a": a,
        "b": b,
        "w": random.integers(4, size=count) * np.linspace(1, 9, count),
        "y": 5 + 2 * a + b**2,
        "kind": np.array(list("pqr"))[np.digitize(a + random.normal(size=count), [0.3, 1.2])],
        "flag": np.where(b + random.normal(size=count) > 0.5, "yes", "no"),
    }


def at_values(scores):
    """A condition that holds only where every score is very near its value."""
    tests = []
    for name, value in scores.items():
        margin = 1e-9 * max(1, abs(value))
        if value in (0, 1):
            tests.append(f"{name} == {value}")
        else:
            tests.append(f"{name} > {value - margin:.12f} and {name} < {value + margin:.12f}")
    return " and ".join(tests)


@ENGINES
@pytest.mark.parametrize(
    ("targets", "output", "train"),
    [
        ("predict y", "output linear", "loss sse"),
        ("predict y", "output linear", "loss huber; balance rows(w)"),
        ("predict y; encode { y: hill(5) }", "output sigmoid", "loss sse; balance rows(w)"),
        ("predict kind", "output softmax", "loss cross_entropy(smoothing = 0.1); balance classes"),
        ("predict kind; encode { kind: local }", "output sigmoid", "loss mse"),
        ("predict flag", "output 1 sigmoid", "loss cross_entropy; balance rows(w)"),
        ("predict kind, y", "", "balance rows(w)"),
    ],
)
def test_every_stop_score_is_the_final_score(run_text, engine, targets, output, train):
    text = f"""
        {targets}; inputs a, b; split {{ validation 25%; test none }}
        network {{ hidden 3 tanh; {output} }}
        train {{ {train}; optimiser adam(0.05); precision double; restore last }}
        stop when epoch >= """
    final = run_text(text + "2", data=weighted_rows(), engine="numpy").scores
    scores = {f"{p}.{x}": own[x] for p, own in final.items() for x in EACH_EPOCH if x in own}
    assert len(scores) >= 12
    result = run_text(f"{text}3 or {at_values(scores)}", data=weighted_rows(), engine=engine)
    assert result.stopped.epoch == 2


SATURATED = """
    predict y as class; inputs x; encode {{ x: raw }}
    network {{ output {output} }}
    train {{ loss cross_entropy; optimiser plain(rate = 1e-30); {train} }}
    stop when epoch >= 1 {stop}
"""
OPPOSITE = {"x": [-1.0, 1.0], "y": [1, 0]}


@ENGINES
@pytest.mark.parametrize(
    ("output", "loss"),
    [
        ("1 sigmoid { weights [[100]]; biases [0] }", 100),
        ("softmax { weights [[-500], [500]]; biases [0, 0] }", 1000),
    ],
)
def test_the_loss_of_saturated_outputs(run_text, engine, output, loss):
    text = SATURATED.format(output=output, train="", stop="or " + at_values({"train.loss": loss}))
    result = run_text(text, data=OPPOSITE, engine=engine)
    assert (result.stopped.epoch, result.scores["train"]["loss"]) == (0, pytest.approx(loss))


@pytest.mark.parametrize("output", ["1 sigmoid", "softmax"])
def test_a_committees_loss_is_that_of_its_mean_probability(run_text, output):
    task = run_text(SATURATED.format(output=output, train="", stop=""), data=OPPOSITE).task
    network = task.network
    second = np.array([[0.0, 1.0]])[:, -network.output.size :]
    examples = Examples(Encoded.of(np.zeros((1, network.inputs))), Encoded.of(second), second)
    net = network.forward(examples.encoded_inputs.units("inputs"))[network.output.name].net

    def loss(*nets):
        members = np.zeros((3, network.weight_count))
        members[:, -1] = nets  # the last bias
        committee = Committee(members, np.array([1.0, 3.0, 0.0]))
        [total] = build_loss_operations(task, examples, net, committee=committee)
        return Graph({"loss": total})(examples.columns, None, members, committee.votes)["loss"]

    assert loss(0, math.log(4), 7) == pytest.approx(-math.log((0.5 + 3 * 0.8) / 4))
    assert loss(-900, -2000, 7) == pytest.approx(900 + math.log(4))


@ENGINES
@pytest.mark.parametrize(("bias", "r2"), [(0.1, 1), (0.5, 0)])
def test_r2_where_the_target_is_constant(run_text, engine, bias, r2):
    """The mean of six times 0.1 rounds, which must not count as a spread."""
    data = {"x": np.arange(12.0) ** 2, "y": [0.3, 0.7, 0.2, 0.9, 0.4, 0.8] + [0.1] * 6}
    text = f"""
        predict y; split {{ validation 50%; by sequential }}
        network {{ output linear {{ weights [[0]]; biases [{bias}] }} }}
        stop when epoch >= 1 or validation.r2 == {r2}
    """
    result = run_text(text, data=data, engine=engine)
    assert (result.stopped.epoch, result.scores["validation"]["r2"]) == (0, r2)


@ENGINES
def test_a_tie_is_no_new_best_epoch(run_text, engine):
    text = """
        predict y; inputs a, b; split { validation 25% }
        network { hidden 2 tanh; init uniform(0.5, 1) }
        train { optimiser plain(rate = 1e-30) }; stop when epoch >= 4
    """
    result = run_text(text, data=weighted_rows(), engine=engine)
    assert np.ptp(result.kept.history.validation) == 0
    assert (result.stopped.epoch, result.stopped.kept_epoch) == (4, 0)


BALANCED = """
    predict {target}; inputs a, b; split {{ test 40%; {split} }}; network {{ hidden 3 tanh }}
    train {{ balance {balance}; optimiser adam(0.05); precision double }}; stop when epoch >= 8
"""


def answered(run_text, target, balance, split=""):
    """The result, and for its test rows the actual values, the answers and the column `w`."""
    data = weighted_rows()
    text = BALANCED.format(target=target, balance=balance, split=split)
    result = run_text(text, data=data, engine="numpy")
    rows, model = result.rows["test"], result.model
    [answer] = model.answers(result.table.take(rows))
    return (
        result,
        actual_values_at(model.encoding, result.table, rows)[:, 0],
        answer,
        data["w"][rows],
    )


def test_row_weights_weight_a_numbers_scores(run_text):
    result, actual, answer, weights = answered(run_text, "y", "rows(w)")
    scores, scale = result.scores["test"], result.model.encoding.targets[0].decoder.scale
    for name, outside in (
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ):
        assert scores[name] == pytest.approx(outside(actual, answer.value, sample_weight=weights))
    assert scores["loss"] == pytest.approx(scores["mse"] / scale**2)
    assert scores["sse"] == pytest.approx(scores["mse"] * len(actual) / 2)


def test_row_weights_weight_a_classs_scores_but_not_its_counts(run_text):
    result, actual, answer, weights = answered(run_text, "kind", "rows(w)")
    own, said, chances = result.scores["test"]["targets"]["kind"], answer.value, answer.strengths
    by = {"sample_weight": weights}
    each = {"average": None, "zero_division": np.nan, **by}
    assert own["accuracy"] == pytest.approx(metrics.accuracy_score(actual, said, **by))
    assert own["auc"] == pytest.approx(
        metrics.roc_auc_score(actual, chances, multi_class="ovr", **by)
    )
    assert own["log_loss"] == pytest.approx(metrics.log_loss(actual, chances, **by))
    assert result.scores["test"]["loss"] == pytest.approx(own["log_loss"])
    np.testing.assert_allclose(own["recall"], metrics.recall_score(actual, said, **each))
    np.testing.assert_allclose(own["precision"], metrics.precision_score(actual, said, **each))
    assert own["confusion"] == metrics.confusion_matrix(actual, said).tolist()


def test_the_folds_recall_is_weighted(run_text):
    result = answered(run_text, "kind", "rows(w)", "folds 2")[0]
    own = result.scores["folds"]["targets"]["kind"]
    sums = np.sum(
        [run.scores["folds"]["targets"]["kind"]["weighted_confusion"] for run in result.folds], 0
    )
    assert own["recall"] == pytest.approx(sums.diagonal() / sums.sum(axis=1))


def test_balanced_classes_weight_the_loss_alone(run_text):
    result, actual, answer, _ = answered(run_text, "kind", "classes")
    trained = actual_values_at(result.model.encoding, result.table, result.rows["train"])[:, 0]
    by_class = dict(zip(trained, compute_sample_weight("balanced", trained), strict=True))
    weights, scores = [by_class[each] for each in actual], result.scores["test"]
    assert scores["loss"] == pytest.approx(
        metrics.log_loss(actual, answer.strengths, sample_weight=weights)
    )
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(actual, answer.strengths))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(actual, answer.value))


@ENGINES
def test_all_correct_is_met_however_the_weights_round(run_text, engine):
    data = {"x": [-2.0, -1, 1, 2, 3], "y": list("aabba"), "w": [0.1, 0.7, 0.3, 1.9, 0]}
    text = """
        predict y; network { output softmax }
        train { balance rows(w); optimiser plain(1) }; stop when all_correct or epoch >= 50
    """
    result = run_text(text, data=data, engine=engine)
    assert (result.stopped.reason, result.scores["train"]["accuracy"]) == ("all_correct", 1)


def test_parts_whose_weights_are_all_0(cli, write, run_text):
    rows = "".join(f"{np.sin(n)},{np.cos(n)},{int(n < 15)}\n" for n in range(20))
    write("rows.csv", "x,y,w\n" + rows)
    text = """
        data "rows.csv"; predict y; split { %s 25%%; by sequential }
        train { optimiser adam; balance rows(w) }; stop when epoch >= 2
    """
    refusal = cli("run", write("a.nn", text % "validation"), status=None)
    assert refusal.exit_code and "every validation row" in refusal.stderr
    assert math.isnan(run_text(text % "test").scores["test"]["rmse"])
    assert "weighted by `w`" in cli("run", write("b.nn", text % "test")).stdout
