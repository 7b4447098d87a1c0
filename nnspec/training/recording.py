"""The first updates that `run` would make, kept for a trace."""

from collections.abc import Iterator

import numpy as np

from nnspec.compiler import Compiled
from nnspec.dataset import partition
from nnspec.diagnostics import Diagnostic
from nnspec.engines import Signals, Step
from nnspec.engines.run import examples_of
from nnspec.registry import BUILT_IN
from nnspec.training.prepare import Workspace, prepare
from nnspec.training.restarts import at_limits, groups


class Recording:
    """Follows the first restart; of a search, the first candidate. `notes` grow as it goes."""

    def __init__(self, compiled: Compiled, count: int, engine: str) -> None:
        self.name, self.count, self._registry = compiled.name, count, compiled.registry
        self.plan = plan = at_limits(compiled.plan, compiled.registry)
        workspace = Workspace(compiled.dataset, compiled.registry, compiled.folder, engine)
        rows = partition(plan, compiled.dataset)
        self._group = groups(compiled.dataset, plan, rows)[0]
        setup = prepare(workspace, plan, rows.train)
        self._trainer, self._examples = setup.trainer, setup.examples
        self.task, self.encoding, self.engine = setup.task, setup.encoding, setup.trainer.engine
        self.notes = list(setup.trainer.notes)
        if compiled.search:
            self._note("this is one candidate of the search")
        if plan.train.restarts > 1:
            self._note(f"this is the first of {plan.train.restarts} restarts")

    def steps(self) -> Iterator[Step]:
        """If nothing is trained, there is one forward pass, as a step of epoch 0."""
        done, group = 0, self._group
        for step in self._trainer.steps(
            self.count, self.plan.train.seed, group.train, group.validation
        ):
            done += 1
            yield step
        if not done:
            yield self._forward_pass()
        elif done < self.count:
            self._note(f"training ends after step {done}")

    def describe(self, example: int) -> str:
        if (starts := self._examples.starts) is None:
            return f"Row {example + 1}"
        row = int(np.searchsorted(starts, example, side="right"))
        return f"Row {row}, character {example - starts[row - 1] + 1}"

    def row_weight(self, step: Step, row: int) -> float:
        """What multiplies the error of one of the batch's rows in its loss."""
        importance = self._examples.importance
        weight = 1.0 if importance is None else float(importance[step.rows[row]])
        return weight / len(step.rows) if self.task.averaged else weight

    def is_built_in(self, kind: str, name: str) -> bool:
        plugin = self._registry.find(kind, name)
        return plugin is not None and plugin.origin == BUILT_IN

    def _forward_pass(self) -> Step:
        group, network = self._group, self.task.network
        run = self._trainer.start(self.plan.train.seed, [0], group.train, group.validation)
        weights, rows = run.outcomes()[0].weights, examples_of(group.train, self._examples.starts)
        inputs, targets = self._examples.inputs[rows], self._examples.targets[rows]
        layers = {
            name: Signals(each.net, each.output, np.zeros_like(each.net))
            for name, each in network.forward(weights, inputs).items()
        }
        importance = self._examples.importance
        own = None if importance is None else importance[rows]
        loss = self.task.loss([layers[network.output.name].net], targets, own)
        return Step(0, rows, inputs, targets, layers, loss, 0.0, weights, weights, {}, {})

    def _note(self, message: str) -> None:
        self.notes.append(Diagnostic("trace", message, severity="note"))
