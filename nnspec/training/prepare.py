"""From a plan and its training rows to a compiled task."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from nnspec.arrays import FLOAT_TYPES, Indexes, Partition
from nnspec.compiler import Compiled
from nnspec.dataset import Dataset, Material, fit_encoding, weigh_examples
from nnspec.dataset.learnt_codes import CodeCache, CodeLearner, CrossFitter
from nnspec.encoding import Encoding, Examples
from nnspec.engines import CompiledTask
from nnspec.engines.runner import Forward, Runner
from nnspec.graph import Operation
from nnspec.lowering import InheritedNetwork, lower
from nnspec.lowering.augmentation import prepare_augmentations
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Table
from nnspec.training.scoring import Evaluator

# Bounds on the plans whose kernels are kept for other folds and seeds.
MOST_PLANS, MOST_SHARING_WEIGHTS = 32, 50_000


def _bind(outputs: Mapping[str, Operation], examples: int) -> Forward:
    return Runner(outputs).bind(job_examples=examples)


class ExampleCache:
    """Lets plans with equal encodings share one table's examples, while any of them is in use."""

    def __init__(self) -> None:
        self._made, self._lock = WeakKeyDictionary[Examples, tuple[Encoding, str]](), Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a cluster's worker makes its own

    def encode(self, table: Table, encoding: Encoding, precision: str) -> Examples:
        with self._lock:
            for examples, made_by in self._made.items():
                if made_by == (encoding, precision):
                    return examples
        examples = encoding.examples(table, FLOAT_TYPES[precision], _bind)
        with self._lock:
            self._made[examples] = encoding, precision
        return examples


@dataclass(frozen=True, eq=False)
class Workspace:
    """The data, plugins and kernels that every fold, trial and restart of a run shares."""

    dataset: Dataset
    registry: Registry
    folder: Path
    engine: str = "native"
    watch: bool = False
    inherited: InheritedNetwork | None = None  # from the model that training starts from
    kernels: dict[Plan, list[Any]] = field(default_factory=dict)  # that each plan's tasks share
    codes: CodeCache = field(default_factory=CodeCache, init=False)  # of this dataset alone
    examples: ExampleCache = field(default_factory=ExampleCache, init=False)  # likewise

    @staticmethod
    def of(compiled: Compiled, engine: str = "native", watch: bool = False) -> "Workspace":
        """Returns the workspace of a compiled spec."""
        shared = compiled.dataset, compiled.registry, compiled.folder
        return Workspace(*shared, engine, watch, compiled.fitted.inherited)


@dataclass(frozen=True, eq=False)
class PreparedPlan(Evaluator):
    """A plan that is ready to train: its encoders are fitted, and its task is compiled."""

    plan: Plan
    compiled_task: CompiledTask
    compile_seconds: float
    compile_for: Callable[[Examples], CompiledTask]  # other examples, with the same kernels
    # Its examples are not the table's, so a cluster's workers cannot make them.
    is_local: bool = field(default=False, kw_only=True)

    def for_restart(self, rows: Partition) -> "PreparedPlan":
        """Returns the plan with the examples that a network trains and stops on, given its rows.

        They differ only in the units that encoders learn from the targets.
        """
        if not self.encoding.learnt:
            return self
        inputs = self.examples.encoded_inputs
        numbers = inputs.numbers.copy()
        learnt = self._fitter.for_training(rows.train, rows.validation)
        numbers[:, self.encoding.learnt_places] = learnt.T
        examples = replace(self.examples, encoded_inputs=replace(inputs, numbers=numbers))
        return replace(self, examples=examples, compiled_task=self.compile_for(examples))


def prepare(
    workspace: Workspace,
    plan: Plan,
    rows: Indexes,
    threads: int = 1,
    encoding: Encoding | None = None,
) -> PreparedPlan:
    """Fits the plan's encoders to `rows`, unless `encoding` is given, and compiles its task."""
    table, registry = workspace.dataset.table, workspace.registry
    encoding = encoding or fit_encoding(plan, table, rows, registry, workspace.folder)
    examples = workspace.examples.encode(table, encoding, plan.train.precision)
    material = Material(table, encoding, examples, rows)
    if (weights := weigh_examples(plan, material, registry)) is not None:
        examples = replace(examples, sample_weights=weights)
    began = time.perf_counter()
    task = lower(plan, encoding, registry, workspace.inherited)
    unseeded = replace(plan, train=replace(plan.train, seed=0))
    if task.network.weight_count <= MOST_SHARING_WEIGHTS and len(workspace.kernels) < MOST_PLANS:
        workspace.kernels.setdefault(unseeded, [])
    kernels, engine, watch = workspace.kernels.get(unseeded, []), workspace.engine, workspace.watch

    def compile_for(examples: Examples) -> CompiledTask:
        material = Material(table, encoding, examples, rows)
        augment = prepare_augmentations(plan, material, registry, engine == "native")
        return CompiledTask(task, examples, engine, augment, watch, threads, kernels)

    compiled = compile_for(examples), time.perf_counter() - began, compile_for
    learner = CodeLearner(plan, encoding, table, registry, workspace.folder, workspace.codes)
    fitter = CrossFitter(learner, workspace.dataset)
    return PreparedPlan(
        task.network,
        encoding,
        task,
        examples,
        rows,
        plan,
        *compiled,
        cross_fitter=fitter,
        series=workspace.dataset.series,
    )
