"""How well answers match the actual values. A score that is undefined is NaN."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final, cast

import numpy as np
from numpy.typing import DTypeLike

from nnspec import scores
from nnspec.arrays import Array, Floats, Indexes
from nnspec.committee import Committee
from nnspec.encoding import Decoded, Output
from nnspec.engines.runner import Forward, Runner
from nnspec.graph import Operation, computed
from nnspec.graph.builder import elementwise, part, row
from nnspec.graph.evaluation import Columns
from nnspec.graph.operations import Constant, Input
from nnspec.scores import Number, PartScores, TargetScores

Turn = tuple[Forward, Indexes]  # a model, and the examples that it answers
Found = tuple[Indexes, dict[str, Array]]  # a block of examples, and the graph's outputs for them

COUNTS: Final = ("confusion", "support", "ambiguous", "weighted_confusion", "weighted_support")
KEPT_CELLS = 2**22  # of the classes' strengths; more are worked out again when AUC needs them


class Scorer:
    """Scores the answers of a graph, whose input `actual` has a row for each target.

    `units` are each target's output units, and `loss` is an example's loss times its `importance`.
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
        actual = Input("actual", len(targets), double=True)
        self._terms = {"loss": loss} if loss else {}  # that are added up over the examples
        self._is_constant = [isinstance(each.strengths, Constant) for each in decoded]
        answers: dict[str, Operation] = {}
        for number, (target, answer) in enumerate(zip(targets, decoded, strict=True)):
            own = part(actual, range(number, number + 1))
            terms = scores.terms(target, units[number] if units else None, answer, own)
            if target.kind == "number":
                terms |= scores.number_terms(answer, own)
            elif not brief:
                answers[f"value{number}"] = answer.value
                if answer.strengths and not self._is_constant[number]:
                    answers[f"strengths{number}"] = answer.strengths
                if answer.strengths and answer.extremes:
                    given = _chance_of(own, answer.strengths, answer.extremes)
                    terms["log_loss"] = elementwise("log_loss", lambda p: -np.log(p), given)
            self._terms |= {f"{name}{number}": term for name, term in terms.items()}
        self.runner = Runner(answers | self._terms, dtype)

    def forward(self, committee: Committee, examples: int) -> Forward:
        """Returns the committee's function, for scoring this many examples in all."""
        return self.runner.bind(committee.weights, committee.votes, job_examples=examples)

    def __call__(
        self,
        inputs: Mapping[str, Columns],
        turns: Sequence[Turn],
        weights: Floats | None = None,
    ) -> PartScores:
        """Gives each score's mean over the targets that have it, and their own under `targets`.

        `weights` has one for each of the inputs' examples, on any scale. A brief scorer may be
        given several networks' function, and then gives lists.
        """
        examples = np.concatenate([own for _, own in turns])
        if weights is not None:
            with np.errstate(all="ignore"):
                weights = weights / weights[examples].mean(dtype=np.float64)
        counters = {
            number: _ClassCounter(target, inputs["actual"][number], weights)
            for number, target in enumerate(self.targets)
            if target.classes and not self.brief
        }
        blocks = partial(self._blocks, inputs, turns)
        cells = len(examples) * sum(len(each.classes) for each in counters.values())
        kept = list(blocks()) if 0 < cells <= KEPT_CELLS else None
        sums: dict[str, Any] = dict.fromkeys(self._terms, 0.0)
        for block, found in kept or blocks():
            for name in sums:
                values = found[name][..., 0, :]
                if weights is None or name == "loss":
                    sums[name] += values.sum(axis=-1)
                else:
                    sums[name] += values @ weights[block]
            for number, counter in counters.items():
                counter.count(block, found[f"value{number}"][0], found.get(f"strengths{number}"))
        if ranked := {number: each for number, each in counters.items() if each.own_strengths}:
            for block, found in kept or blocks():
                for number, counter in ranked.items():
                    counter.rank(block, found[f"strengths{number}"])
        with np.errstate(all="ignore"):
            return self._summary(inputs, examples, weights, sums, counters)

    def _blocks(self, inputs: Mapping[str, Columns], turns: Sequence[Turn]) -> Iterator[Found]:
        for forward, examples in turns:
            yield from forward.blocks(inputs, examples)

    def _summary(
        self,
        inputs: Mapping[str, Columns],
        examples: Indexes,
        weights: Floats | None,
        sums: Mapping[str, Any],
        counters: Mapping[int, "_ClassCounter"],
    ) -> PartScores:
        each: dict[str, dict[str, Number]] = {}
        rows, own_weights = len(examples), None if weights is None else weights[examples]
        for number, target in enumerate(self.targets):
            own = each[target.name] = {}
            counter = counters.get(number)
            if target.classes:
                own["accuracy"] = scores.accuracy(sums[f"wrong{number}"], rows)
            if counter and (counter.own_strengths or self._is_constant[number]):
                own |= {"auc": counter.auc(), "average_precision": counter.average_precision()}
            means = (x for x in ("log_loss", *scores.OF_A_NUMBER) if f"{x}{number}" in sums)
            own |= {name: sums[f"{name}{number}"] / rows for name in means}
            actual = inputs["actual"][number][examples]
            if "mape" in own and scores.weighted_sum(actual == 0, own_weights):
                own["mape"] = own["mape"] * math.nan  # an error is no share of 0
            if counter:
                own |= counter.scores()
            if f"squared{number}" in sums:
                squared, absolute = sums[f"squared{number}"], sums[f"absolute{number}"]
                spread = scores.spread(target, actual, own_weights)
                count = rows * (target.decoder.units if target.classes else 1)
                own |= scores.Errors(count, squared, absolute, spread).scores()
        found: dict[str, Number] = {"rows": rows}
        if "loss" in sums:
            importance = inputs["importance"][0][examples] if "importance" in inputs else 1
            loss = sums["loss"] / np.mean(importance, dtype=np.float64)
            found["loss"] = scores.loss(loss, rows, self.averaged)
        for name in scores.OF_A_TARGET:
            key = scores.target_key(name)
            if values := [own[key] for own in each.values() if key in own]:
                found[name] = sum(values) / len(values)
        return cast(PartScores, _plain(found | {"targets": each}))


def _chance_of(actual: Operation, strengths: Operation, extremes: tuple[float, float]) -> Operation:
    """The probability given to the actual class. Constant ones are worked out only once."""
    chances = partial(scores.probabilities, extremes)
    if isinstance(strengths, Constant):
        return row("own", computed(chances, strengths.values[None])[0], actual)
    return scores.of_class(chances(strengths), actual)


def _plain(tree: Any) -> Any:
    """With Python's numbers and lists in place of NumPy's."""
    if isinstance(tree, dict):
        return {name: _plain(value) for name, value in tree.items()}
    return tree.tolist() if isinstance(tree, np.ndarray | np.generic) else tree


class _ClassCounter:
    """One class target's confusion matrix and ranking, without holding every strength.

    `count` sees every block of examples, and then `rank` does.
    """

    def __init__(self, target: Output, actual: Floats, weights: Floats | None) -> None:
        self.target, self.classes = target, target.classes
        self.actual, self.weights = actual, weights
        count = len(self.classes)
        # A row for each actual class. The first column is for the ambiguous answers.
        self.rows = np.zeros((count, count + 1), np.int64)
        self.sums = None if weights is None else np.zeros(self.rows.shape)
        self.own_strengths: list[tuple[Indexes, Floats]] = []
        self._positives: list[tuple[Floats, Floats]] = []
        self._wins = np.zeros(count)
        # For each of a class's examples, how many of all give that class at least its strength.
        self._rivals: dict[int, Floats] = {}

    def count(self, block: Indexes, predicted: Floats, strengths: Floats | None) -> None:
        actual = self.actual[block].astype(np.intp)
        cells = actual * self.rows.shape[1] + predicted.astype(np.intp) + 1
        np.add.at(self.rows.ravel(), cells, 1)
        if self.sums is not None and self.weights is not None:
            np.add.at(self.sums.ravel(), cells, self.weights[block])
        if strengths is not None:
            self.own_strengths.append((block, strengths[actual, np.arange(len(block))]))

    def rank(self, block: Indexes, strengths: Floats) -> None:
        """Adds how many of these each example outranks in its own class. A tie counts a half."""
        self._positives = self._positives or self._by_class()
        for index in np.union1d(self._judged(), self._sought()).tolist():
            own, amounts = self._positives[index]
            if self.weights is None:
                ranked, below = np.sort(strengths[index]), np.arange(len(block) + 1.0)
            else:
                order = np.argsort(strengths[index])
                ranked = strengths[index][order]
                below = np.append(0, np.cumsum(self.weights[block][order]))
            beaten, met = (below[np.searchsorted(ranked, own, side)] for side in ("left", "right"))
            self._wins[index] += (beaten + met) @ amounts / 2
            self._rivals[index] = self._rivals.get(index, 0) + (below[-1] - beaten)

    def auc(self) -> float:
        """The area under the ROC curve; for more classes, the mean of each one against the rest."""
        support, judged = self._support(), self._judged()
        if np.count_nonzero(support) < 2:
            return math.nan
        if not self.own_strengths:  # they are the same for every example
            return 0.5
        positive = support[judged]
        wins = self._wins[judged] - positive**2 / 2  # without those within the class
        return float(np.mean(np.clip(wins / (positive * (support.sum() - positive)), 0, 1)))

    def average_precision(self) -> float:
        """The mean, over a class's examples, of the precision with each as the threshold."""
        support, sought = self._support(), self._sought()
        if not (len(sought) and support[sought].all()):
            return math.nan
        if not self.own_strengths:
            return float(np.mean(support[sought] / support.sum()))

        def of_class(index: int) -> float:
            own, amounts = self._positives[index]
            hits = np.cumsum(amounts[::-1])[::-1][np.searchsorted(own, own)]
            precisions = np.minimum(hits / self._rivals[index], 1)
            return float(np.average(precisions[amounts > 0], weights=amounts[amounts > 0]))

        return float(np.mean([of_class(index) for index in sought.tolist()]))

    def scores(self) -> TargetScores:
        """`confusion` has a row for each actual class, and leaves out the `ambiguous` rows."""
        rows, sums = self.rows, self.sums
        counts = {"confusion": rows[:, 1:], "support": rows.sum(1), "ambiguous": rows[:, 0].sum()}
        if sums is not None:
            counts |= {"weighted_confusion": sums[:, 1:], "weighted_support": sums.sum(axis=1)}
        found: TargetScores = {"classes": list(self.classes)}
        if (positive := self.target.positive) is not None:
            found |= {"positive": self.classes[positive], "sought": self.target.is_sought}
        return found | with_shares(counts) | self._overall()

    def _overall(self) -> TargetScores:
        """The positive class's scores; for more classes, the means of those that are present."""
        sought, support = self._sought(), self._support()
        confusion = (self.rows if self.sums is None else self.sums)[:, 1:]
        hits, said = confusion.diagonal()[sought], confusion.sum(axis=0)[sought]
        missed, false_alarms, rule = support[sought] - hits, said - hits, self.target.decision
        each = {
            # Among several, a class that is never said must count against the mean.
            "precision": hits / said if len(self.classes) == 2 else np.nan_to_num(hits / said),
            "recall": hits / support[sought],
            "f1": 2 * hits / (said + support[sought]),
        }
        if rule and rule.threshold is None:
            each["cost"] = (rule.miss * missed + rule.false_alarm * false_alarms) / support.sum()
        means = {scores.target_key(name): x.sum() / len(x) for name, x in each.items()}
        return cast(TargetScores, means)

    def _sought(self) -> Indexes:
        positive = self.target.positive
        return self._judged() if positive is None else np.array([positive])

    def _support(self) -> Array:
        return np.asarray((self.rows if self.sums is None else self.sums).sum(axis=1), float)

    def _judged(self) -> Indexes:
        present = np.flatnonzero(self._support())
        return present[1:] if len(self.classes) == 2 else present

    def _by_class(self) -> list[tuple[Floats, Floats]]:
        """The strengths that each class's examples give it, in order, and their weights."""
        examples, own = map(np.concatenate, zip(*self.own_strengths, strict=True))
        order = np.argsort(own)
        order = order[np.argsort(self.actual[examples[order]].astype(np.int16), kind="stable")]
        amounts = np.ones(len(order)) if self.weights is None else self.weights[examples[order]]
        ends = np.cumsum(self.rows.sum(axis=1))[:-1]
        return list(zip(np.split(own[order], ends), np.split(amounts, ends), strict=True))


def with_shares(counts: Mapping[str, Array]) -> TargetScores:
    """The counts as lists, with each class's precision and recall."""
    confusion = counts.get("weighted_confusion", counts["confusion"])
    with np.errstate(invalid="ignore"):
        precision = confusion.diagonal() / confusion.sum(axis=0)
        recall = confusion.diagonal() / counts.get("weighted_support", counts["support"])
    found = {**counts, "precision": precision, "recall": recall}
    return cast(TargetScores, {name: values.tolist() for name, values in found.items()})
