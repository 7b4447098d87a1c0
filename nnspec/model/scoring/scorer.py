"""How well answers match the actual values. A score that is undefined is NaN.

Examples stream past in blocks, and leave only totals. Totals add up, as over a forecast's steps.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Decoded, Output
from nnspec.engines.runner import Forward, Inputs, Outputs, Runner
from nnspec.graph import Operation, computed
from nnspec.graph.builder import elementwise, part, row
from nnspec.graph.operations import Constant, Input
from nnspec.model.scoring.classes import ClassCounter, confusion_scores
from nnspec.network import scores
from nnspec.network.committee import Committee
from nnspec.network.scores import Number, PartScores

Turn = tuple[Forward, Indexes]  # a predictor's function, and the examples that it answers
Totals = dict[tuple[str, int], Array]  # by a term's name and its target; an item for each group

KEPT_CELLS = 2**22  # of the classes' strengths; more are worked out again when AUC needs them


class Truth:
    """The actual target values of the examples to be scored, arranged in one or more groups.

    `actual` is targets × examples. `weights`, on any scale, has one for each of those examples.
    """

    def __init__(
        self,
        targets: Sequence[Output],
        actual: Sequence[Floats] | Floats,
        groups: Sequence[Indexes],
        weights: Floats | None = None,
    ) -> None:
        self.examples, self.sizes = np.concatenate(groups), np.array(list(map(len, groups)))
        self.edges = np.append(0, np.cumsum(self.sizes))
        self.spans = [slice(*ends) for ends in pairwise(self.edges.tolist())]
        self.actual = [values[self.examples] for values in actual]
        by_group = [None if weights is None else scores.scaled(weights[x]) for x in groups]
        self.weights = None if weights is None else np.concatenate(cast(list[Floats], by_group))
        self.spreads, self.has_zeros = np.zeros((2, len(targets), len(groups)))
        for number, (target, values) in enumerate(zip(targets, self.actual, strict=True)):
            for group, (span, amounts) in enumerate(zip(self.spans, by_group, strict=True)):
                self.spreads[number, group] = scores.spread(target, values[span], amounts)
                self.has_zeros[number, group] = scores.weighted_sum(values[span] == 0, amounts)
        self.mase_factors: dict[int, Floats] = {}  # by target: what each error counts in `mase`
        self.series_count = 1

    def set_mase_scales(self, target: int, series: Indexes, scales: Floats) -> None:
        """Stores the factors for a target's `mase`, from each example's series and its scale.

        `mase` is the mean, over the series whose scale is not NaN, of mean error over scale.
        """
        factors = np.ones(len(series)) if self.weights is None else self.weights.copy()
        for span in self.spans:
            divisors = np.bincount(series[span], factors[span], len(scales)) * scales
            shares = 1 / np.where(divisors > 0, divisors, np.inf)
            factors[span] *= shares[series[span]] / (np.count_nonzero(shares) or np.nan)
        self.mase_factors[target], self.series_count = factors, len(np.unique(series))


class Scorer:
    """Scores the answers of a graph, whose input `actual` has a row for each target.

    `units` are each target's output units. An example's `loss` is weighted like its other scores,
    unless it has already been multiplied by the input `sample_weights`.
    `brief` leaves out all of a class's scores but its accuracy and its errors.
    """

    def __init__(
        self,
        targets: Sequence[Output],
        decoded: Sequence[Decoded],
        dtype: DTypeLike,
        units: Sequence[Operation] = (),
        loss: Operation | None = None,
        averaged: bool = True,
        brief: bool = False,
    ) -> None:
        self.targets, self.averaged, self.brief = targets, averaged, brief
        every_actual = Input("actual", len(targets), double=True)
        self._terms = {("loss", 0): loss} if loss else {}  # that are added up over the examples
        self._has_strengths = [answer.strengths is not None for answer in decoded]
        outputs: dict[str, Operation] = {}
        for number, (target, answer) in enumerate(zip(targets, decoded, strict=True)):
            actual = part(every_actual, range(number, number + 1))
            terms = scores.terms(target, units[number] if units else None, answer, actual)
            if target.kind == "number":
                terms |= scores.number_terms(answer, actual)
            elif not brief:
                outputs[f"value{number}"] = answer.value
                if answer.strengths and not isinstance(answer.strengths, Constant):
                    outputs[f"strengths{number}"] = answer.strengths
                if answer.strengths and answer.extremes:
                    chance = _build_true_class_probability(
                        actual, answer.strengths, answer.extremes
                    )
                    terms["log_loss"] = elementwise("log_loss", lambda p: -np.log(p), chance)
            self._terms |= {(name, number): term for name, term in terms.items()}
        outputs |= {f"{name}{number}": term for (name, number), term in self._terms.items()}
        self.runner = Runner(outputs, dtype)
        self._weighted = {("loss", 0)} if "sample_weights" in self.runner.graph.inputs else set()

    def forward(self, committee: Committee, examples: int) -> Forward:
        """Binds the committee's weights, and returns the function from inputs to score terms."""
        return self.runner.bind(committee.weights, committee.votes, job_examples=examples)

    def __call__(self, truth: Truth, inputs: Inputs, turns: Sequence[Turn]) -> PartScores:
        """Returns the scores of a single group of examples; lists, if several networks ran."""
        totals = self.compute_totals(truth, inputs, turns)
        for key in self._weighted:
            with np.errstate(all="ignore"):
                totals[key] /= np.mean(inputs["sample_weights"][0][truth.examples], dtype=float)
        return self.summarise(truth, totals)[0]

    def compute_totals(self, truth: Truth, inputs: Inputs, turns: Sequence[Turn]) -> Totals:
        """Returns each group's score totals. `turns` pairs forward functions with examples."""
        weights = truth.weights
        counters = {
            (number, group): ClassCounter(
                target, truth.actual[number][span], None if weights is None else weights[span]
            )
            for number, target in enumerate(self.targets)
            if target.classes and not self.brief
            for group, span in enumerate(truth.spans)
        }
        counted = dict.fromkeys(number for number, _ in counters)
        ranked = [number for number in counted if f"strengths{number}" in self.runner.graph.outputs]
        pieces = partial(_run_forward_in_blocks, truth, inputs, turns)
        cells = len(truth.examples) * sum(len(self.targets[number].classes) for number in ranked)
        kept = list(pieces()) if 0 < cells <= KEPT_CELLS else None
        totals: Totals = {}
        for number in range(len(self.targets)):
            totals["rows", number], totals["passes", number] = truth.sizes, np.sign(truth.sizes)
            totals["spread", number] = truth.spreads[number]
            totals["zeros", number] = truth.has_zeros[number]
        for block, cuts, outputs in kept or pieces():
            self._add_to_totals(totals, truth, block, cuts, outputs)
            for number in counted:
                predicted, strengths = outputs[f"value{number}"], outputs.get(f"strengths{number}")
                for group, in_group, in_block in _slice_block_by_group(truth, block, cuts):
                    some = None if strengths is None else strengths[:, in_block]
                    counters[number, group].count(in_group, predicted[0, in_block], some)
        for block, cuts, outputs in (kept or pieces()) if ranked else ():
            for group, in_group, in_block in _slice_block_by_group(truth, block, cuts):
                for number in ranked:
                    some = outputs[f"strengths{number}"][:, in_block]
                    counters[number, group].rank(in_group, some)
        for number in counted:
            by_group = [counters[number, group] for group in range(len(truth.spans))]
            totals["counts", number] = np.array([counter.counts for counter in by_group])
            totals["weighted", number] = np.array([counter.weighted for counter in by_group])
            if self._has_strengths[number]:
                with np.errstate(all="ignore"):
                    ranks = np.zeros((len(by_group), 2))
                    for group in np.flatnonzero(truth.sizes).tolist():
                        ranks[group] = by_group[group].auc(), by_group[group].average_precision()
                totals["auc", number], totals["average_precision", number] = ranks.T
        return totals

    def _add_to_totals(
        self, totals: Totals, truth: Truth, block: slice, cuts: Indexes, outputs: Outputs
    ) -> None:
        """Adds each term of a block's examples to the total of their group."""
        groups = np.flatnonzero(np.diff(cuts))
        terms = {key: outputs[f"{key[0]}{key[1]}"][..., 0, :] for key in self._terms}
        with np.errstate(all="ignore"):
            scaled = {n: terms["absolute", n] * x[block] for n, x in truth.mase_factors.items()}
            for key in terms.keys() - self._weighted if truth.weights is not None else ():
                terms[key] = terms[key] * truth.weights[block]  # type: ignore[index]
            for key, values in (terms | {("mase", n): x for n, x in scaled.items()}).items():
                if key not in totals:
                    totals[key] = np.zeros((*values.shape[:-1], len(truth.spans)))
                totals[key][..., groups] += np.add.reduceat(values, cuts[groups], axis=-1)

    def summarise(self, truth: Truth, totals: Totals) -> list[PartScores]:
        """Returns each group's scores, from the totals of one or more passes through its examples.

        A score is the mean over the targets that have it, and their own are under `targets`.
        """
        with np.errstate(all="ignore"):
            numbers = range(len(self.targets))
            by_target = [self._target_scores(number, truth, totals) for number in numbers]
            overall: dict[str, Any] = {"rows": truth.sizes}
            if ("loss", 0) in totals:
                overall["loss"] = scores.loss(totals["loss", 0], truth.sizes, self.averaged)
            for name in scores.OF_A_TARGET:
                key = scores.target_key(name)
                if values := [np.asarray(target[key]) for target in by_target if key in target]:
                    overall[name] = sum(values) / len(values)
        names = (target.name for target in self.targets)
        overall["targets"] = dict(zip(names, by_target, strict=True))
        return unstack(overall, len(truth.spans))

    def _target_scores(self, number: int, truth: Truth, totals: Totals) -> dict[str, Number]:
        """Returns one target's scores, each as an array or a list with an item for each group."""
        sums = {name: total for (name, owner), total in totals.items() if owner == number}
        target, rows, passes = self.targets[number], sums["rows"], sums["passes"]
        result = {"accuracy": scores.accuracy(sums["wrong"], rows)} if target.classes else {}
        result |= {x: sums[x] / passes for x in ("auc", "average_precision") if x in sums}
        means = ("log_loss", "mape", "smape", *scores.OF_AN_INTERVAL)
        result |= {name: sums[name] / rows for name in means if name in sums}
        if "mape" in result:  # an error is no share of 0
            result["mape"] = np.where(sums["zeros"], np.nan, result["mape"])
        if "counts" in sums:
            groups: list[Any] = [
                confusion_scores(target, counts, None if truth.weights is None else weighted)
                for counts, weighted in zip(sums["counts"], sums["weighted"], strict=True)
            ]
            result |= {name: [group[name] for group in groups] for name in groups[0]}
        if "squared" in sums:
            count = rows * (target.decoder.units if target.classes else 1)
            result |= scores.error_scores(count, sums["squared"], sums["absolute"], sums["spread"])
        if "mase" in sums:
            result |= {"mase": sums["mase"] / passes, "series": truth.series_count}
        return result


def unstack(tree: Any, count: int) -> list[Any]:
    """Splits nested dicts into `count` of them, each with one item of every list.

    An array is split along its last axis, and any other leaf is repeated.
    """
    if isinstance(tree, dict):
        columns = [unstack(value, count) for value in tree.values()]
        return [dict(zip(tree, values, strict=True)) for values in zip(*columns, strict=True)]
    items = tree.T.tolist() if isinstance(tree, np.ndarray) else tree
    return items if isinstance(items, list) else [items] * count


def _run_forward_in_blocks(
    truth: Truth, inputs: Inputs, turns: Sequence[Turn]
) -> Iterator[tuple[slice, Indexes, Outputs]]:
    """Yields each block of the truth's examples, the groups' edges within it, and its outputs."""
    start = 0
    for forward, examples in turns:
        for block, outputs in forward.blocks(inputs, examples):
            cuts = np.minimum(np.maximum(truth.edges - start, 0), len(block))
            yield slice(start, start := start + len(block)), cuts, outputs


def _slice_block_by_group(
    truth: Truth, block: slice, cuts: Indexes
) -> Iterator[tuple[int, slice, slice]]:
    """Yields (group, slice of the group, slice of the block) for each group in the block."""
    for group in np.flatnonzero(np.diff(cuts)).tolist():
        first, last, shift = cuts[group], cuts[group + 1], block.start - truth.edges[group]
        yield group, slice(first + shift, last + shift), slice(first, last)


def _build_true_class_probability(
    actual: Operation, strengths: Operation, extremes: tuple[float, float]
) -> Operation:
    """Builds the operation that gives the probability assigned to an example's actual class."""
    chances = partial(scores.probabilities, extremes)
    if isinstance(strengths, Constant):
        return row("own", computed(chances, strengths.values[None])[0], actual)
    return scores.of_class(chances(strengths), actual)
