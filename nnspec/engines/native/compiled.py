"""A run whose epoch loop, scores and stopping are all inside the kernel."""

import time
from collections.abc import Mapping

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding.decoders import Linear, Threshold, Winner
from nnspec.engines import randomness
from nnspec.engines.machine import Halt
from nnspec.engines.native.epochs import CURVES
from nnspec.engines.native.machine import NativeMachine
from nnspec.engines.referee import Referee
from nnspec.engines.run import SLICE_SECONDS, Job, Run, Snapshot
from nnspec.engines.totals import TALLIED
from nnspec.protocols import BatchOptimiser

MOST_EPOCHS = 1 << 16  # in one call


def can_compile(referee: Referee) -> bool:
    """Whether nothing needs Python between epochs."""
    task = referee.task
    simple = all(isinstance(c.decoder, Winner | Threshold | Linear) for c in task.criteria)
    totals = (name.split(":")[1:] for name in referee.measured)
    return (
        isinstance(task.order, str)
        and not isinstance(task.optimiser, BatchOptimiser)
        and not referee.python_rules
        and all(total == ["loss"] or (simple and total[0] in TALLIED) for total in totals)
    )


class CompiledRun(Run):
    def __init__(
        self,
        referee: Referee,
        job: Job,
        watch: bool,
        machine: NativeMachine,
        weights: Floats,
        known: Mapping[str, float],
    ) -> None:
        super().__init__(referee, job, watch, known)
        self.machine, self._count = machine, len(job.restarts)
        networks = machine.layout.lanes.networks
        machine.write("weights", weights)
        machine.write("kept", weights)
        parts: list[Indexes] = (
            [job.train] if job.validation is None else [job.train, job.validation]
        )
        machine.arrays["rows"] = np.concatenate(parts).astype(np.int32)
        machine.arrays["order"] = np.resize(job.train.astype(np.int32), len(job.train) * networks)
        places = {"train:rows": len(job.train), "validation:first": len(job.train)}
        places["validation:rows"] = len(parts[-1])
        for name, value in {**referee.start, **known, **places}.items():
            machine.register(name)[:] = value
        machine.register("key")[: self._count] = [
            randomness.run_key(job.seed, n) for n in job.restarts
        ]
        machine.register("stopped")[self._count :] = 1
        self._ledger = {name: machine.register(name)[: self._count] for name in referee.start}
        work = len(job.train) * (self.task.network.weight_count + 200)
        self._budget = max(1, min(MOST_EPOCHS, 20_000_000 // work))

    @property
    def ledger(self) -> Mapping[str, Floats]:
        return self._ledger

    def _advance(self, halt: Halt, most: int | None) -> None:
        budget, began = min(self._budget, most or MOST_EPOCHS), time.perf_counter()
        curves = np.empty((budget, len(CURVES), self.machine.layout.lanes.networks))
        self.machine.arrays["curves"] = curves
        timed = "seconds" in self.referee.formula.variables
        self.machine.call(halt, self.clock if timed else None, budget=budget)
        done = int(self.machine.register("done")[0])
        pace = done / (time.perf_counter() - began)
        self._budget = int(max(1, min(MOST_EPOCHS, 8 * self._budget, pace * SLICE_SECONDS)))
        self._record(curves[:done, :, : self._count])

    def _arrays(self) -> Snapshot:
        arrays = {name: self.machine.read(name) for name in ("weights", "kept")}
        return {k: rows[: self._count] for k, rows in (arrays | self.machine.read_state()).items()}

    def _restore(self, snapshot: Mapping[str, Array]) -> None:
        self.machine.write("weights", snapshot["weights"])
        self.machine.write("kept", snapshot["kept"])
        self.machine.write_state(snapshot)
        for name, value in self.known.items():
            self.machine.register(name)[:] = value
