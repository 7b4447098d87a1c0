"""Scoring one network's restarts and committees on the rows of the table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, Indexes, Partition
from nnspec.dataset import TimeSeriesTable
from nnspec.dataset.learnt_codes import CrossFitter
from nnspec.dataset.partition import Division
from nnspec.encoding import Encoded, Encoding, Examples, Units
from nnspec.engines import Step, Task, TrainedNetwork
from nnspec.engines.backpropagation import (
    apply_sample_weight,
    build_loss_operations,
    sum_loss_terms,
)
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.graph.builder import join, take
from nnspec.graph.evaluation import Columns
from nnspec.graph.operations import Input
from nnspec.model import Scorer
from nnspec.model.answers import ModelGraph
from nnspec.model.scoring.scorer import Truth, unstack
from nnspec.network.committee import ALONE, Committee
from nnspec.network.layers import Network
from nnspec.network.scores import PartScores, ScoresByPart
from nnspec.table import Table

# Bounds on the networks that go through NumPy together.
NETWORKS_AT_ONCE = 256
CELLS_AT_ONCE = 2**22  # of their weights, or of any one score of their examples


def rows_by_part(rows: Partition, test_part: str | None) -> dict[str, Indexes]:
    """Returns the non-empty train, validation and (if `test_part` names it) test rows, by name."""
    parts = {"train": rows.train, "validation": rows.validation, test_part: rows.test}
    return {name: part for name, part in parts.items() if name and len(part)}


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Scores any weights of one network on any of the table's rows."""

    network: Network
    encoding: Encoding
    task: Task  # gives the loss and the precision, on which a blend's candidates can all be scored
    examples: Examples  # of every row of the table
    train_rows: Indexes  # to which the encoding was fitted
    # With it, the inputs are worked out from its raw columns, and `examples` need hold none.
    table: Table | None = field(default=None, kw_only=True)
    cross_fitter: CrossFitter | None = field(default=None, kw_only=True)
    series: TimeSeriesTable | None = field(default=None, kw_only=True)  # of the rows, if any
    splits: Mapping[int, Partition] = field(default_factory=dict, kw_only=True)  # by restart
    _scorers: dict[tuple[bytes, bool, bool], Scorer] = field(default_factory=dict, init=False)

    @property
    def inputs(self) -> Units:
        """The graph operations that compute the network's input units from `columns`."""
        if self.table is None:
            return self.examples.encoded_inputs.units("inputs")
        units, places = self.encoding.units, self.encoding.learnt_places
        if not len(places):
            return units
        order = np.arange(units.numbers.size)
        order[places] = units.numbers.size + np.arange(len(places))
        numbers = join("numbers", [units.numbers, Input("learnt", len(places))])
        return replace(units, numbers=take(numbers, order))

    @cached_property
    def columns(self) -> Mapping[str, Columns]:
        """The values of the graph's inputs, by name, for every example."""
        if self.table is None:
            return self.examples.columns
        raw = self.encoding.raw.read(self.table, self.examples.starts)
        learnt = {"learnt": self._fitter.encode([])} if self.encoding.learnt else {}
        return {**self.examples.columns, **raw, **learnt}

    @cached_property
    def held_out_columns(self) -> Mapping[str, Columns]:
        """`columns`, with each validation row encoded by the restart that held it out."""
        turns = dict.fromkeys(self.splits.values())
        return self._encode_out_of_fold([(rows.train, rows.validation) for rows in turns])

    def _restart_columns(self, restart: int) -> Mapping[str, Columns]:
        """Returns `columns` as a model of this restart alone would encode them."""
        if not (self.encoding.learnt and self.splits):
            return self.columns
        return self._encode_out_of_fold(
            [(self.splits[restart].train, np.arange(len(self.examples)))]
        )

    def _encode_out_of_fold(self, divisions: Sequence[Division]) -> Mapping[str, Columns]:
        """Returns the inputs, with each division's held-out target means learnt from its others."""
        if not (self.encoding.learnt and divisions):
            return self.columns
        learnt = self._fitter.encode(divisions)
        if self.table is not None:
            return {**self.columns, "learnt": learnt}
        numbers = list(self.examples.columns["inputs.numbers"])
        for place, values in zip(self.encoding.learnt_places, learnt, strict=True):
            numbers[place] = values.astype(self.examples.dtype)
        return {**self.columns, "inputs.numbers": numbers}

    @cached_property
    def _fitter(self) -> CrossFitter:
        assert self.cross_fitter
        return self.cross_fitter.for_encoding(self.encoding)

    def for_lone_member(self, restart: int) -> "Evaluator":
        """Returns an evaluator whose tables are learnt from one restart's training rows."""
        rows = self.splits[restart].train if self.encoding.learnt else self.train_rows
        if len(rows) == len(self.train_rows) or self._fitter.is_inherited:
            return self
        encoding, table = self._fitter.learner.relearn(rows), self._fitter.dataset.table
        return replace(self.without_encoded_inputs(table), encoding=encoding)

    @cached_property
    def graph(self) -> ModelGraph:
        """The operations from `columns` to the answers of any one network."""
        return ModelGraph(self.network, self.encoding.targets, self.inputs)

    def without_encoded_inputs(self, table: Table) -> "Evaluator":
        """Returns an evaluator that takes little memory, since it reads the table's raw columns."""
        nothing = Encoded.of(np.empty((len(self.examples), 0), self.task.dtype))
        targets = replace(self.examples, encoded_inputs=nothing)
        kept = self.network, self.encoding, self.task, targets, self.train_rows
        return Evaluator(
            *kept,
            table=table,
            cross_fitter=self.cross_fitter,
            series=self.series,
            splits=self.splits,
        )

    def score(self, committee: Committee, parts: Mapping[str, Indexes]) -> ScoresByPart:
        """Scores the committee's joint answers on the rows of each part."""
        scorer = self._scorer(committee)
        chosen = {part: self.examples.of_rows(rows) for part, rows in parts.items()}
        forward = scorer.forward(committee, sum(map(len, chosen.values())))
        columns = {x: self.held_out_columns if x == "validation" else self.columns for x in parts}
        return {
            part: scorer(self._actual_values(examples), columns[part], [(forward, examples)])
            for part, examples in chosen.items()
        }

    def score_out_of_fold(self, members: Sequence[TrainedNetwork], keep: str) -> PartScores:
        """Scores each validation row once, by the joint answer of the members that held it out."""
        by_rows = defaultdict[bytes, list[TrainedNetwork]](list)
        for member in members:
            by_rows[member.rows.validation.tobytes()].append(member)
        groups = list(by_rows.values())
        keep = keep if len(groups) < len(members) else "best"  # lone members take no vote
        chosen = [self.examples.of_rows(group[0].rows.validation) for group in groups]
        truth, turns = self._actual_values(np.concatenate(chosen)), []
        for group, examples in zip(groups, chosen, strict=True):
            committee = Committee.of([member.weights for member in group], keep)
            scorer = self._scorer(committee)
            turns.append((scorer.forward(committee, len(truth.examples)), examples))
        return scorer(truth, self.held_out_columns, turns)

    def score_restarts(
        self, restarts: Sequence[TrainedNetwork], test_part: str | None, brief: bool
    ) -> dict[TrainedNetwork, ScoresByPart]:
        """Returns the scores of each restart alone, on its own split of the rows.

        `brief` limits class scores to accuracy and errors, unless a target has a sought class.
        """
        brief &= not any(target.is_sought for target in self.encoding.targets)
        scorer = self._scorer(brief=brief)
        alike = defaultdict[Partition, list[TrainedNetwork]](list)
        for network in restarts:
            alike[network.rows].append(network)
        chosen = {
            rows: {x: self.examples.of_rows(y) for x, y in rows_by_part(rows, test_part).items()}
            for rows in alike
        }
        work = sum(len(alike[rows]) * sum(map(len, chosen[rows].values())) for rows in alike)

        def score(weights: Floats, truth: Truth, columns: Mapping[str, Columns]) -> PartScores:
            networks = len(weights) if weights.ndim > 1 else 1
            forward = scorer.runner.bind(weights, job_examples=work / networks)
            return scorer(truth, columns, [(forward, truth.examples)])

        def score_each(
            weights: Floats, examples: Indexes, columns: Mapping[str, Columns]
        ) -> list[PartScores]:
            truth = self._actual_values(examples)
            if not brief:
                return [score(row, truth, columns) for row in weights]
            most = CELLS_AT_ONCE // max(weights.shape[1], len(examples))
            size = max(1, min(NETWORKS_AT_ONCE, most))
            groups = np.split(weights, range(size, len(weights), size))
            stacked = (unstack(score(group, truth, columns), len(group)) for group in groups)
            return [scores for group in stacked for scores in group]

        scores: dict[TrainedNetwork, ScoresByPart] = {}
        for rows, networks in alike.items():
            weights = np.array([network.weights for network in networks])
            columns = self._restart_columns(networks[0].restart)
            by_part = {k: score_each(weights, part, columns) for k, part in chosen[rows].items()}
            scores |= zip(networks, unstack(by_part, len(networks)), strict=True)
        return scores

    def score_net_inputs(self, parts: Sequence[tuple[Indexes, Floats]]) -> list[PartScores]:
        """Returns the scores of each pair of examples and output net inputs (units × examples)."""
        net = Input("net", self.encoding.output_size, double=True)
        scorer = self._make_scorer(ModelGraph(self.network, self.encoding.targets, net))
        forward = scorer.runner.bind(job_examples=sum(len(examples) for examples, _ in parts))

        def score(examples: Indexes, nets: Floats) -> PartScores:
            columns = self.examples.transposed_at(examples) | {"net": nets}
            places = np.arange(len(examples))
            weights = columns["sample_weights"][0] if self.task.weight_column else None
            truth = Truth(self.encoding.targets, columns["actual"], [places], weights)
            return scorer(truth, columns, [(forward, places)])

        return [score(examples, nets) for examples, nets in parts]

    @property
    def row_weights(self) -> Floats | None:
        """Each example's weight in the scores, if a column weights the rows."""
        return self.examples.sample_weights if self.task.weight_column else None

    def _actual_values(self, examples: Indexes) -> Truth:
        return Truth(self.encoding.targets, self.examples.actual.T, [examples], self.row_weights)

    def _scorer(self, committee: Committee = ALONE, brief: bool = False) -> Scorer:
        """Returns the committee's cached scorer, which those with the same votes share."""
        if len(committee.members) == 1 and not committee.voting:
            committee = ALONE
        if (key := (committee.votes.tobytes(), committee.voting, brief)) not in self._scorers:
            self._scorers[key] = self._make_scorer(replace(self.graph, committee=committee), brief)
        return self._scorers[key]

    def _make_scorer(self, graph: ModelGraph, brief: bool = False) -> Scorer:
        task, examples, targets = self.task, self.examples, self.encoding.targets
        terms = build_loss_operations(
            task, examples, graph.net, committee=graph.committee, outputs=graph.units
        )
        loss = apply_sample_weight(sum_loss_terms(terms), examples)
        return Scorer(targets, graph.decoded, task.dtype, graph.units, loss, task.averaged, brief)


def record_forward_pass(evaluator: Evaluator, rows: Indexes, weights: Floats) -> Step:
    """Makes one forward pass, and records it as a step of epoch 0 that changes nothing."""
    examples, chosen = evaluator.examples, evaluator.examples.of_rows(rows)
    task = replace(evaluator.task, by_batch=frozenset())  # as a model, it uses its running moments
    engine = NumpyEngine(task, examples, weights, observed=True)
    engine.loss_and_gradient(chosen)
    layers, (inputs, targets) = engine.signals(len(chosen)), examples.write_out(chosen)
    loss = evaluator.score(Committee.of([weights]), {"train": rows})["train"]["loss"]
    return Step(0, chosen, inputs, targets, layers, loss, 0.0, weights, weights, {}, {})
