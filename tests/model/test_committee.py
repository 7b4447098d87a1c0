import numpy as np
import pytest

from nnspec.encoding import Bands, Encoded, Examples, Linear, Output, Units, Winner
from nnspec.formula import Formula, softmax
from nnspec.formula.node import variable
from nnspec.graph import Graph
from nnspec.graph.operations import Input
from nnspec.model import calibrate
from nnspec.model.answers import ModelGraph, answer_outputs, read_answers
from nnspec.model.fitting.temperature import fit_temperature
from nnspec.network.committee import Committee
from nnspec.network.layers import Head, Layer, Network
from tests.by_hand import outputs_of

KIND = Output("kind", ("kind",), "category", ("a", "b", "c"), Winner(3))
# Two members lean to `c`, and one is sure of `b`.
OUTPUTS = [np.array([row]) for row in ([0.2, 0.35, 0.45], [0.2, 0.35, 0.45], [0.0, 1.0, 0.0])]


def together(keep, outputs, accuracies=None, target=KIND):
    """Each example is a one-hot input, so a member's weights are its outputs."""
    count, units = outputs[0].shape
    members = [np.append(each.T, np.zeros(units)) for each in outputs]
    committee, linear = Committee.of(members, keep, accuracies), Formula({"value": variable("x")})
    network = Network(count, (Layer("output", (range(count),), (Head(units, "", linear),)),))
    decoded = ModelGraph(network, [target], Units.of(Input("x", count)), committee).decoded
    graph = Graph(answer_outputs(decoded))
    found = graph({"x": np.eye(count)}, None, committee.weights, committee.votes)
    return read_answers(found, decoded)[0]


@pytest.mark.parametrize(
    ("keep", "winner", "strengths"),
    [
        ("average", 1, [0.4 / 3, 1.7 / 3, 0.3]),
        ("vote", 2, [0, 1 / 3, 2 / 3]),
        ("weighted_vote", 1, [0, 0.6, 0.4]),
    ],
)
def test_each_way_of_keeping_has_its_own_answer(keep, winner, strengths):
    answer = together(keep, OUTPUTS, [0.3, 0.3, 0.9])
    assert answer.value == [winner]
    assert answer.strengths[0] == pytest.approx(strengths)
    assert answer.confidence == pytest.approx(np.diff(sorted(strengths))[-1])


def test_a_tied_vote_goes_to_the_first_class():
    assert together("vote", OUTPUTS[1:]).value == [1]


def test_members_that_are_all_always_wrong_vote_equally():
    assert together("weighted_vote", OUTPUTS, [0, 0, 0]).value == [2]


def test_an_ambiguous_member_abstains():
    target = Output("kind", ("kind",), "category", ("a", "b"), Bands((0, 1), margin=0.1))
    outputs = [np.array([[0.5], [0.5]]), np.array([[0.4], [0.4]]), np.array([[0.95], [0.6]])]
    assert together("vote", outputs, target=target).value.tolist() == [1, -1]


def test_a_vote_averages_a_number():
    target = Output("n", ("n",), "number", (), Linear(10, 1))
    answer = together("weighted_vote", [np.array([[1.0]]), np.array([[4.0]])], [1, 0.5], target)
    assert answer.value == pytest.approx([21])


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_calibration_recovers_the_true_probabilities(temperature):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(20_000, 3)) * 2
    actual = (inputs + random.gumbel(size=inputs.shape)).argmax(axis=1)[:, None] * 1.0
    network = Network(3, (Layer("output", (range(3),), (Head(3, "softmax", None),)),))
    weights = np.append(np.eye(3) * temperature, np.zeros(3))
    examples = Examples(Encoded.of(inputs), Encoded.of(actual), actual)
    [scaled] = calibrate(network, [weights], examples, [np.arange(len(inputs))])
    assert outputs_of(network, scaled, inputs) == pytest.approx(softmax(inputs), abs=0.015)
    assert weights[0] == temperature


def test_a_few_right_rows_do_not_make_a_model_certain():
    nets = np.array([[1.0, -1]] * 8)
    assert softmax(nets / fit_temperature(nets, np.zeros(8)))[0, 0] == pytest.approx(0.9, abs=1e-4)


def test_a_temperature_counts_a_row_by_its_weight():
    random = np.random.default_rng(0)
    nets, times = 4 * random.normal(size=(3000, 3)), random.choice([0, 1, 5], 3000)
    classes = np.where(times == 5, nets.argmax(axis=1), random.integers(3, size=3000))
    repeated = fit_temperature(np.repeat(nets, times, axis=0), np.repeat(classes, times))
    assert fit_temperature(nets, classes, times * 1.0) == pytest.approx(repeated, rel=0.01)
