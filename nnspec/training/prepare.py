"""From a plan and its training rows to a compiled task."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnspec.arrays import FLOAT_TYPES, Indexes
from nnspec.compiler import Compiled
from nnspec.dataset import Dataset, Material, fit_encoding, weigh_examples
from nnspec.encoding import Encoding
from nnspec.engines import CompiledTask
from nnspec.lowering import InheritedNetwork, lower
from nnspec.lowering.augmentation import prepare_augmentations
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.training.scoring import Evaluator

# Bounds on the plans whose kernels are kept for other folds and seeds.
MOST_PLANS, MOST_SHARING_WEIGHTS = 32, 50_000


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
    examples = encoding.examples(table, FLOAT_TYPES[plan.train.precision])
    material = Material(table, encoding, examples, rows)
    examples = replace(examples, sample_weights=weigh_examples(plan, material, registry))
    material, may_compile = replace(material, examples=examples), workspace.engine == "native"
    augment = prepare_augmentations(plan, material, registry, may_compile)
    began = time.perf_counter()
    task = lower(plan, encoding, registry, workspace.inherited)
    unseeded = replace(plan, train=replace(plan.train, seed=0))
    if task.network.weight_count <= MOST_SHARING_WEIGHTS and len(workspace.kernels) < MOST_PLANS:
        workspace.kernels.setdefault(unseeded, [])
    kernels = workspace.kernels.get(unseeded)
    engine, watch = workspace.engine, workspace.watch
    compiled_task = CompiledTask(task, examples, engine, augment, watch, threads, kernels)
    seconds = time.perf_counter() - began
    return PreparedPlan(task.network, encoding, task, examples, rows, plan, compiled_task, seconds)
