"""From a plan and its training rows to a compiled task."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from nnspec.arrays import FLOAT_TYPES, Indexes
from nnspec.compiler import Compiled
from nnspec.dataset import Dataset, Material, augmenter, fit_encoding, importance
from nnspec.encoding import Encoding
from nnspec.engines import CompiledTask
from nnspec.lowering import Inherited, lower
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.training.scoring import Evaluator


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
class Setup(Evaluator):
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
) -> Setup:
    """Fits the plan's encoders to `rows`, unless `encoding` already is, and compiles its task."""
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
    seconds, examples = time.perf_counter() - began, compiled_task.examples
    return Setup(task.network, encoding, task, examples, rows, plan, compiled_task, seconds)
