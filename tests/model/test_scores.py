import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from nnspec.encoding import Bands, Linear, Output, Threshold, Winner
from nnspec.formula import softmax
from nnspec.graph.builder import part
from nnspec.graph.operations import Input
from nnspec.model import Scorer
from nnspec.model.scoring import scorer as scores
from nnspec.model.scoring.scorer import Truth
from nnspec.network.committee import ALONE

LABELS = ("a", "b", "c", "d")


def scored(targets, outputs, actual, weights=None, **options):
    every = Input("outputs", outputs.shape[1], double=True)
    units = [part(every, target.units) for target in targets]
    decoded = [each.decoder.decode("y", own) for each, own in zip(targets, units, strict=True)]
    scorer = Scorer(targets, decoded, np.float64, units, **options)
    turn = scorer.forward(ALONE, 0), np.arange(len(actual))
    truth = Truth(targets, actual.T, [turn[1]], weights)
    return scorer(truth, {"outputs": outputs.T, "actual": actual.T}, [turn])


def classes(count, decoder=None, start=0):
    return Output("kind", ("kind",), "category", LABELS[:count], decoder or Winner(count), start)


@pytest.mark.parametrize("count", [2, 4])
def test_class_scores_match_scikit_learn(count):
    random = np.random.default_rng(count)
    actual = random.integers(count, size=300)
    chances = softmax(
        np.round(random.normal(size=(300, count))) + np.eye(count)[actual]
    )  # with ties
    said = chances.argmax(axis=1)
    found = scored([classes(count)], chances, actual[:, None] * 1.0)
    ranked = chances[:, 1] if count == 2 else chances
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(actual, said))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(actual, ranked, multi_class="ovr"))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(actual, chances))
    assert found["mse"] == pytest.approx(metrics.mean_squared_error(np.eye(count)[actual], chances))
    own = found["targets"]["kind"]
    assert own["confusion"] == metrics.confusion_matrix(actual, said).tolist()
    assert own["precision"] == pytest.approx(metrics.precision_score(actual, said, average=None))
    assert own["recall"] == pytest.approx(metrics.recall_score(actual, said, average=None))


@pytest.mark.parametrize("off", [0.0, -1.0])
def test_one_unit_gives_the_chance_of_the_second_class(off):
    chance, actual = np.array([0.9, 0.2, 0.6, 0.4]), np.array([1.0, 0, 0, 1])
    outputs = (off + chance * (1 - off))[:, None]
    found = scored([classes(2, Threshold(off, 1))], outputs, actual[:, None])
    assert found["log_loss"] == pytest.approx(metrics.log_loss(actual, chance))
    assert (found["accuracy"], found["auc"]) == (0.5, 0.75)


def test_number_scores_match_scikit_learn_in_the_users_units():
    random = np.random.default_rng(0)
    outputs = random.normal(size=(50, 1))
    said = outputs[:, 0] * 1e5 + 5e5
    actual = said + random.normal(size=50) * 3e4
    price = Output("price", ("price",), "number", (), Linear(1e5, 5e5))
    found = scored([price], outputs, actual[:, None])
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(actual, said))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(actual, said))
    assert found["r2"] == pytest.approx(metrics.r2_score(actual, said))
    assert found["sse"] == pytest.approx(np.square(actual - said).sum() / 2)


def test_each_mean_is_over_the_targets_that_have_the_score():
    targets = [Output("n", ("n",), "number", (), Linear()), classes(2, Threshold(), start=1)]
    found = scored(targets, np.array([[1, 0.5], [4, 1.0]]), np.array([[2.0, 0], [3, 1]]))
    assert (found["accuracy"], found["mae"]) == (0.5, (1 + 0.25) / 2)
    assert "auc" not in scored(targets, np.ones((2, 2)), np.eye(2), brief=True)


def test_what_the_rows_cannot_show_is_not_a_number():
    own = scored([classes(3)], np.array([[0.8, 0.1, 0.1]] * 2), np.zeros((2, 1)))["targets"]["kind"]
    assert math.isnan(own["auc"])
    assert np.isnan([own["precision"][1], own["recall"][2]]).all()


def test_an_ambiguous_answer_is_wrong_and_in_no_cell():
    target = classes(2, Bands((0, 1), margin=0.2))
    own = scored([target], np.array([[0.1], [0.6], [0.9]]), np.array([[0.0], [1], [1]]))["targets"]
    assert own["kind"]["accuracy"] == pytest.approx(2 / 3)
    assert (own["kind"]["confusion"], own["kind"]["ambiguous"]) == ([[1, 0], [0, 1]], 1)
    assert own["kind"]["recall"] == [1, 0.5]


@pytest.mark.parametrize("weighted", [False, True])
def test_auc_is_the_same_when_the_strengths_come_in_blocks(monkeypatch, weighted):
    monkeypatch.setattr(scores, "KEPT_CELLS", 0)
    monkeypatch.setattr("nnspec.engines.runner._BLOCK_CELLS", 0)
    random = np.random.default_rng(0)
    actual, weights = random.integers(4, size=900), random.integers(4, size=900) * 1.0
    weights = weights if weighted else None
    chances = softmax(np.round(random.normal(size=(900, 4))) + np.eye(4)[actual])
    theirs = metrics.roc_auc_score(actual, chances, multi_class="ovr", sample_weight=weights)
    found = scored([classes(4)], chances, actual[:, None] * 1.0, weights)
    assert found["auc"] == pytest.approx(theirs, rel=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("count", "positive"), [(2, 0), (2, 1), (4, None)])
def test_the_scores_of_finding_match_scikit_learn(monkeypatch, count, positive, weighted):
    monkeypatch.setattr("nnspec.engines.runner._BLOCK_CELLS", 0)
    random = np.random.default_rng(count)
    actual = random.integers(count, size=700)
    weights = random.integers(4, size=700) * 1.0 if weighted else None
    chances = softmax(np.round(random.normal(size=(700, count))) + np.eye(count)[actual])
    target = replace(classes(count), rarer=positive or 0)
    found = scored([target], chances, actual[:, None] * 1.0, weights)
    sought = list(range(count)) if positive is None else [positive]
    options = {"average": "macro", "sample_weight": weights}
    theirs = metrics.precision_recall_fscore_support(
        actual, chances.argmax(axis=1), labels=sought, **options
    )
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(theirs[:3])
    wanted = np.eye(count)[actual][:, sought]
    average = metrics.average_precision_score(wanted, chances[:, sought], **options)
    assert found["average_precision"] == pytest.approx(average)


def test_a_positive_class_that_is_never_said_or_never_there():
    unsaid = scored([classes(2)], np.array([[0.8, 0.2]] * 2), np.array([[0.0], [1]]))
    assert math.isnan(unsaid["precision"]) and (unsaid["recall"], unsaid["f1"]) == (0, 0)
    absent = scored([classes(2)], np.array([[0.2, 0.8]] * 2), np.zeros((2, 1)))
    assert np.isnan([absent["recall"], absent["average_precision"]]).all()


def test_mape_matches_scikit_learn_and_has_no_value_with_a_zero():
    target, said = Output("n", ("n",), "number", (), Linear()), np.array([[1.0], [5], [-3]])
    actual, weights = np.array([[2.0], [4], [-1]]), np.array([1.0, 3, 2])
    theirs = metrics.mean_absolute_percentage_error(actual, said, sample_weight=weights)
    assert scored([target], said, actual, weights)["mape"] == pytest.approx(theirs)
    assert math.isnan(scored([target], said, actual - 2)["mape"])
    assert scored([target], said, actual - 2, np.array([0.0, 1, 0]))["mape"] == pytest.approx(1.5)
