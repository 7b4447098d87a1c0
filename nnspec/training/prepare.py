"""From a plan and its training rows to a compiled task."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from nnspec.arrays import FLOAT_TYPES, Indexes
from nnspec.committee import ALONE, Committee
from nnspec.dataset import Dataset, Material, augmenter, fit_encoding, importance
from nnspec.encoding import Encoding, Examples
from nnspec.engines import CompiledTask, Task
from nnspec.engines.backpropagation import losses, total, weighted
from nnspec.lowering import lower
from nnspec.model import Scorer
from nnspec.model.answers import AnswerGraph
from nnspec.plan import Plan
from nnspec.registry import Registry


@dataclass(frozen=True, eq=False)
class Workspace:
    """What every fold, trial and restart shares. A cluster's workers each get one copy."""

    dataset: Dataset
    registry: Registry
    folder: Path
    engine: str = "native"
    watch: bool = False


@dataclass(frozen=True, eq=False)
class Setup:
    """A plan with its encoders fitted to some rows, ready to train on them."""

    plan: Plan
    rows: Indexes
    encoding: Encoding
    compiled_task: CompiledTask
    compile_seconds: float
    threads: int  # that scoring may use
    _scorers: dict[tuple[Committee, bool], Scorer] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.compiled_task.task

    @property
    def examples(self) -> Examples:
        """Of every row of the table."""
        return self.compiled_task.examples

    def scorer(self, committee: Committee = ALONE, brief: bool = False) -> Scorer:
        """Gives the committee's scorer. Lone networks share one, and so its kernel."""
        if len(committee.members) == 1 and not committee.voting:
            committee = ALONE
        if (committee, brief) not in self._scorers:
            task, examples, targets = self.task, self.examples, self.encoding.targets
            inputs = examples.encoded_inputs.units("inputs")
            graph = AnswerGraph(task.network, committee, targets, inputs)
            loss = weighted(total(losses(task, examples, graph.net, committee=committee)), examples)
            self._scorers[committee, brief] = Scorer(
                targets, graph.decoded, task.dtype, graph.units, loss, task.averaged, brief
            )
        return self._scorers[committee, brief]


def prepare(
    workspace: Workspace,
    plan: Plan,
    rows: Indexes,
    threads: int = 1,
    encoding: Encoding | None = None,
) -> Setup:
    """Only `rows` teach the encoders anything. `encoding` may already be fitted to them."""
    table, registry = workspace.dataset.table, workspace.registry
    encoding = encoding or fit_encoding(plan, table, rows, registry, workspace.folder)
    examples = encoding.examples(table, FLOAT_TYPES[plan.train.precision])
    material = Material(table, encoding, examples, rows)
    examples = replace(examples, importance=importance(plan, material, registry))
    augment = augmenter(plan, material, registry)
    began = time.perf_counter()
    task = lower(plan, encoding, registry)
    compiled_task = CompiledTask(
        task, examples, workspace.engine, augment, workspace.watch, threads
    )
    return Setup(plan, rows, encoding, compiled_task, time.perf_counter() - began, threads)
