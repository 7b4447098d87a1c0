"""From a plan and its training rows to a compiled task."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from nnspec.arrays import FLOAT_TYPES, Indexes
from nnspec.committee import ALONE, Committee
from nnspec.compiler import Compiled
from nnspec.dataset import Dataset, Material, augmenter, fit_encoding, importance
from nnspec.encoding import Encoding, Examples, Units
from nnspec.engines import CompiledTask, Task
from nnspec.engines.backpropagation import losses, total, weighted
from nnspec.graph.evaluation import Columns
from nnspec.lowering import Inherited, lower
from nnspec.model import Scorer
from nnspec.model.answers import ModelGraph
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Table


@dataclass(frozen=True, eq=False)
class Workspace:
    """What every fold, trial and restart shares. A cluster's workers each get one copy."""

    dataset: Dataset
    registry: Registry
    folder: Path
    engine: str = "native"
    watch: bool = False
    inherited: Inherited | None = None  # from the model that training starts from

    @staticmethod
    def of(compiled: Compiled, engine: str = "native", watch: bool = False) -> "Workspace":
        shared = compiled.dataset, compiled.registry, compiled.folder
        return Workspace(*shared, engine, watch, compiled.fitted.inherited)


@dataclass(frozen=True, eq=False)
class Testbed:
    """A plan with its encoders fitted to some rows, and all that scoring its networks needs."""

    plan: Plan
    rows: Indexes
    encoding: Encoding
    task: Task
    examples: Examples  # of every row of the table
    engine: str  # that trains
    # With it, the inputs are worked out from its raw columns, and `examples` need hold none.
    table: Table | None = field(default=None, kw_only=True)
    _scorers: dict[tuple[Committee, bool], Scorer] = field(default_factory=dict, kw_only=True)

    @property
    def inputs(self) -> Units:
        """The input units, as operations on `columns`."""
        if self.table is None:
            return self.examples.encoded_inputs.units("inputs")
        return self.encoding.units

    @cached_property
    def columns(self) -> Mapping[str, Columns]:
        if self.table is None:
            return self.examples.columns
        return {**self.examples.columns, **self.encoding.raw.read(self.table, self.examples.starts)}

    @cached_property
    def graph(self) -> ModelGraph:
        """The operations from `columns` to the answers of any one network."""
        return ModelGraph(self.task.network, self.encoding.targets, self.inputs)

    def scorer(self, committee: Committee = ALONE, brief: bool = False) -> Scorer:
        """Gives the committee's scorer. Lone networks share one, and so its kernel."""
        if len(committee.members) == 1 and not committee.voting:
            committee = ALONE
        if (committee, brief) not in self._scorers:
            graph = replace(self.graph, committee=committee)
            self._scorers[committee, brief] = self.scorer_of(graph, brief)
        return self._scorers[committee, brief]

    def scorer_of(self, graph: ModelGraph, brief: bool = False) -> Scorer:
        task, examples, targets = self.task, self.examples, self.encoding.targets
        loss = weighted(
            total(losses(task, examples, graph.net, committee=graph.committee)), examples
        )
        return Scorer(targets, graph.decoded, task.dtype, graph.units, loss, task.averaged, brief)


@dataclass(frozen=True, eq=False)
class Setup(Testbed):
    """A testbed that is ready to train."""

    compiled_task: CompiledTask
    compile_seconds: float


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
    task = lower(plan, encoding, registry, workspace.inherited)
    compiled_task = CompiledTask(
        task, examples, workspace.engine, augment, workspace.watch, threads
    )
    return Setup(
        plan,
        rows,
        encoding,
        task,
        compiled_task.examples,
        compiled_task.engine,
        compiled_task,
        time.perf_counter() - began,
    )
