"""Choosing which of a search's candidates join a blend, and each one's share of each target."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.engines import TrainedNetwork
from nnspec.engines.runner import Runner
from nnspec.graph.builder import apply, part
from nnspec.graph.operations import Input
from nnspec.network.scores import PartScores
from nnspec.training.ensemble import TrainedPlan, usable_restarts
from nnspec.training.merging import have_same_columns, most_precise_evaluator
from nnspec.training.scoring import Evaluator

MOST_CELLS = 500_000  # of one candidate's held-out net inputs that choose a target's shares
ROUNDS = 20
HALVINGS = 4
FEWEST_TO_HALVE, PLENTY_TO_CHOOSE = 40, 5000  # held-out examples; plenty choose well at once
# A blend must beat the preferred candidate by one of these. A few rows with huge errors inflate
# the standard error, however plain the gain is.
STANDARD_ERRORS = 2.0
CLEAR_SHARE = 1 / 3  # of its loss
CHANCE_ROWS = 12  # among n rows, the luckiest blend can divide the loss by about exp(this / n)

Losses = Callable[[Floats], Floats]  # from net inputs, as units × examples, to each example's loss


class HeldOutNetInputs(NamedTuple):
    """The indexes of held-out examples, and the output layer's net inputs for each of them."""

    examples: Indexes
    nets: Floats  # units × examples


HeldOutByRestart = Mapping[int, HeldOutNetInputs]


class TargetAnswers(NamedTuple):
    """Several candidates' net inputs for one target, on held-out examples that they all share."""

    examples: Indexes
    nets: Sequence[Floats]  # of each candidate, as units × examples
    losses: Losses
    rarest_class_rows: int  # for a number, all the rows


def predict_held_out(evaluator: Evaluator, restarts: Iterable[TrainedNetwork]) -> HeldOutByRestart:
    """Returns the output net inputs of each usable restart on its validation rows."""
    members, dtype = usable_restarts(restarts), evaluator.task.dtype
    chosen = [evaluator.examples.of_rows(member.rows.validation) for member in members]
    runner = Runner({"net": evaluator.graph.layers[evaluator.network.output.name].net}, dtype)
    held_out = {}
    for member, examples in zip(members, chosen, strict=True):
        forward = runner.bind(member.weights, job_examples=sum(map(len, chosen)))
        blocks = forward.blocks(evaluator.held_out_columns, examples)
        nets = np.hstack([outputs["net"].astype(dtype) for _, outputs in blocks])
        held_out[member.restart] = HeldOutNetInputs(examples, nets)
    return held_out


def score_held_out(evaluator: Evaluator, held_out: HeldOutByRestart) -> list[PartScores]:
    """Returns the validation scores of the restarts pooled, followed by each restart's own."""
    if not (apart := list(held_out.values())):
        return [{}]
    if len(apart) == 1:
        return evaluator.score_net_inputs(apart) * 2
    return evaluator.score_net_inputs([_average_net_inputs_by_example(apart), *apart])


def _average_net_inputs_by_example(parts: Sequence[HeldOutNetInputs]) -> HeldOutNetInputs:
    """Returns each held-out example's net inputs, averaged over the restarts that held it out."""
    examples = np.unique(np.concatenate([held_out.examples for held_out in parts]))
    totals, counts = np.zeros((len(parts[0].nets), len(examples))), np.zeros(len(examples))
    for held_out in parts:
        places = np.searchsorted(examples, held_out.examples)
        totals[:, places] += held_out.nets
        counts[places] += 1
    return HeldOutNetInputs(examples, totals / counts)


def blend(
    held_out: Mapping[TrainedPlan, HeldOutByRestart],
    preferred: str | None,
    note: Callable[[Diagnostic], None],
) -> list[TrainedPlan]:
    """Sets each candidate's share of the blend, and returns those with a share, largest first.

    The keys of `held_out` are the candidates, the best first. The list is empty if all diverged.
    """
    if not any(held_out.values()):
        return []
    admitted, answers = gather_answers(held_out, note)
    names = [candidate.name for candidate in admitted]
    favourite = names.index(preferred) if preferred in names else None
    optimisms = [1.0] * len(admitted)
    for index, candidate in enumerate(admitted):
        if favourite is not None and candidate.plan.train.restore == "best":
            optimisms[index] = epoch_selection_bias(usable_restarts(candidate.restarts))
    with np.errstate(all="ignore"):
        by_target = [choose_blend_shares(x.nets, x.losses, favourite, optimisms) for x in answers]
    pairs = zip(admitted, np.transpose(by_target), strict=True)
    blended = [replace(candidate, shares=shares) for candidate, shares in pairs if shares.any()]
    return sorted(blended, key=lambda candidate: -candidate.shares.sum())


def gather_answers(
    held_out: Mapping[TrainedPlan, HeldOutByRestart], note: Callable[[Diagnostic], None]
) -> tuple[list[TrainedPlan], list[TargetAnswers]]:
    """Returns the candidates that can be blended, and their answers for each target.

    At least one candidate must have a restart that did not diverge.
    """
    sound = [candidate for candidate, nets in held_out.items() if nets]
    admitted, restarts = _find_blendable_candidates(
        sorted(sound, key=_has_mostly_diverged), held_out, note
    )
    evaluator = most_precise_evaluator(admitted)
    pooled = [
        _average_net_inputs_by_example([held_out[x][restart] for restart in restarts])
        for x in admitted
    ]
    common = reduce(np.intersect1d, (examples for examples, _ in pooled))  # samples differ in size
    answers = []
    for number, target in enumerate(evaluator.encoding.targets):
        sample = common[:: math.ceil(len(common) * len(target.units) / MOST_CELLS)]
        units = slice(target.units.start, target.units.stop)
        nets = [nets[units, np.searchsorted(examples, sample)] for examples, nets in pooled]
        rarest = len(sample)
        if target.classes:
            actual = evaluator.examples.actual[sample, number]
            rarest = int(np.unique(actual, return_counts=True)[1].min())
        losses = _make_loss_function(evaluator, number, sample)
        answers.append(TargetAnswers(sample, nets, losses, rarest))
    return admitted, answers


def _has_mostly_diverged(candidate: TrainedPlan) -> bool:
    diverged = sum(network.stopped.diverged for network in candidate.restarts)
    return 2 * diverged > len(candidate.restarts)


def _find_blendable_candidates(
    candidates: Sequence[TrainedPlan],
    held_out: Mapping[TrainedPlan, HeldOutByRestart],
    note: Callable[[Diagnostic], None],
) -> tuple[list[TrainedPlan], list[int]]:
    """Returns the candidates that can be blended, and the restart numbers that they all have.

    A candidate is left out if its inputs do not match the first candidate's, or if it lacks so
    many restarts that fewer than half of the first candidate's would remain.
    """
    first, *others = candidates
    admitted, restarts = [first], set(held_out[first])
    for candidate in others:
        if not have_same_columns(first.evaluator.encoding, candidate.evaluator.encoding):
            cause = f"its windows cannot join `{first.name}`'s"
            message = f"`{candidate.name}` is left out of the blend, as {cause}"
            advice = "give the candidates windows on the same columns, with the same `alphabet`"
            note(Diagnostic("bad-candidate", message, None, advice, "warning"))
        elif 2 * len(common := restarts & set(held_out[candidate])) >= len(held_out[first]):
            admitted, restarts = [*admitted, candidate], common
    return admitted, sorted(restarts)


def _make_loss_function(evaluator: Evaluator, number: int, examples: Indexes) -> Losses:
    """Returns a function from one target's net inputs to each example's loss."""
    task, sample_weights = evaluator.task, evaluator.examples.sample_weights
    criterion = task.criteria[number]
    net = Input("net", len(criterion.target.units), double=True)
    actual = part(Input("actual", len(task.criteria), double=True), range(number, number + 1))
    argument = criterion.argument(task.network, number, net)
    operands = {"x": argument, "target": criterion.target.encode(actual)}
    runner = Runner({"errors": apply("error", criterion.scored, operands, "error")})
    arrays = {"actual": evaluator.examples.actual, **evaluator.examples.measures}
    given = {name: values[examples].T for name, values in arrays.items()}
    weights = 1.0 if sample_weights is None else sample_weights[examples]
    return lambda nets: runner({"net": nets, **given})["errors"].sum(axis=0) * weights


def choose_blend_shares(
    nets: Sequence[Floats],
    losses: Losses,
    preferred: int | None = None,
    optimisms: Sequence[float] | None = None,
) -> Floats:
    """Returns one target's shares, by bagged forward selection (Caruana et al., 2004).

    `nets` has each candidate's net inputs on held-out examples. The `preferred` candidate is kept
    alone unless the blend is clearly better, once each one's `optimism` is allowed for.
    """
    examples = nets[0].shape[-1]
    bags = draw_half_samples(examples) if examples < PLENTY_TO_CHOOSE else [np.arange(examples)]
    shares: Floats = np.mean([select_shares_greedily(nets, losses, bag) for bag in bags], axis=0)
    if preferred is None:
        return shares
    blended = sum(share * net for share, net in zip(shares, nets, strict=True) if share)
    factors = np.asarray(optimisms or np.ones(len(nets)))
    before = losses(nets[preferred]) * factors[preferred]
    after = losses(np.asarray(blended)) * (shares @ factors)
    return shares if _is_significant_gain(before, after) else np.eye(len(nets))[preferred]


def draw_half_samples(examples: int) -> list[Indexes]:
    """Returns several random halves of the example indexes, or all of them if they are very few."""
    if examples < FEWEST_TO_HALVE:
        return [np.arange(examples)]
    random = np.random.default_rng(0)
    return [x for _ in range(HALVINGS) for x in np.array_split(random.permutation(examples), 2)]


def select_shares_greedily(
    nets: Sequence[Floats], losses: Losses, bag: Indexes, rounds: int = ROUNDS
) -> Floats:
    """Returns shares by greedy selection: each round adds the candidate that cuts the loss most.

    The round with the least loss on `bag` wins. Ties go to the earlier candidate and round.
    """
    alone, counts, total = np.eye(len(nets)), np.zeros(len(nets)), np.zeros(nets[0].shape)
    shares, least = alone[0], math.inf
    for size in range(1, rounds + 1):
        tried = np.array([losses((total + net) / size)[bag].mean() for net in nets])
        best = int(np.where(np.isnan(tried), math.inf, tried).argmin())
        counts, total = counts + alone[best], total + nets[best]
        if tried[best] < least:
            shares, least = counts / size, tried[best]
    return np.asarray(shares)


def _is_significant_gain(before: Floats, after: Floats) -> bool:
    """Tells whether the examples' losses fall by more than chance would give."""
    gains = before - after
    if not np.isfinite(gains).all():
        return True
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else math.inf
    share = max(CLEAR_SHARE, 1 - math.exp(-CHANCE_ROWS / len(gains)))
    return bool(gains.mean() > min(STANDARD_ERRORS * error, share * abs(before.mean())))


def epoch_selection_bias(restarts: Sequence[TrainedNetwork]) -> float:
    """Returns the factor by which choosing the best epoch understates the validation loss.

    It is the loss at epochs chosen on other restarts' rows, over the loss at each one's own best.
    """
    curves = [network.history for network in restarts]
    epochs = max((curve.epoch for curve in curves), key=len)
    losses = np.array([np.interp(epochs, curve.epoch, curve.validation) for curve in curves])
    others = np.array([[other.rows is not one.rows for other in restarts] for one in restarts])
    least = losses.min(axis=1).sum()
    if not (others.any() and np.isfinite(losses).all() and least > 0):
        return 1.0
    chosen = (others @ losses).argmin(axis=1)
    return float(losses[np.arange(len(curves)), chosen].sum() / least)
