"""An epoch loop whose epochs, scores and stopping are all inside the kernel."""

import time
from collections.abc import Mapping

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.engines import randomness
from nnspec.engines.epoch_loop import SLICE_SECONDS, EpochLoop, Job, Snapshot
from nnspec.engines.native.engine import NativeEngine
from nnspec.engines.native.epochs import CURVES
from nnspec.engines.stopping import StopFormula
from nnspec.support.resources import measure_seconds_since

MOST_EPOCHS = 1 << 16  # in one call


class KernelLoop(EpochLoop):
    """Trains its restarts in one kernel, and returns to Python about twenty times a second."""

    def __init__(self, stopping: StopFormula, job: Job, watch: bool, engine: NativeEngine) -> None:
        super().__init__(stopping, job, watch)
        self.engine, self._count, arrays = engine, len(job.restarts), engine.arrays
        train, validation = job.rows.train.astype(np.int32), job.rows.validation.astype(np.int32)
        engine.begin(job.weights)
        rows, order = np.concatenate([train, validation]), np.concatenate([train] * engine.networks)
        arrays.update({"rows": rows, "order": order})
        places = {"train:rows": len(train), "validation:first": len(train)}
        places["validation:rows"] = len(validation)
        arrays.set(**stopping.start, **job.known, **places)
        if self.task.order == "shuffled" or self.task.dropout:  # nothing else draws from the keys
            keys = [randomness.derive_restart_key(job.seed, restart) for restart in job.restarts]
            arrays.register("key")[: self._count] = keys
        arrays.register("stopped")[self._count :] = 1
        self.stop_state = {name: arrays.register(name)[: self._count] for name in stopping.start}
        work = len(train) * (self.task.network.weight_count + 200)
        self._budget = max(1, min(MOST_EPOCHS, 20_000_000 // work))

    @property
    def weights(self) -> Floats:
        return self.engine.read(self.engine.epochs.scored)[: self._count]

    def _advance(self, most: int | None) -> None:
        budget, began = min(self._budget, most or MOST_EPOCHS), time.perf_counter()
        curves = np.empty((budget, len(CURVES), self.engine.networks))
        self.engine.arrays.update({"curves": curves})
        timed = "seconds" in self.stopping.formula.variables
        self.engine.call(self.clock if timed else None, budget=budget)
        done = int(self.engine.arrays.register("done")[0])
        pace = done / measure_seconds_since(began)
        self._budget = int(max(1, min(MOST_EPOCHS, 8 * self._budget, pace * SLICE_SECONDS)))
        self._append_thinned_loss_curves(curves[:done, :, : self._count])

    def _state_arrays(self) -> Snapshot:
        arrays = {name: self.engine.read(name) for name in ("weights", "kept")}
        return {k: rows[: self._count] for k, rows in (arrays | self.engine.read_state()).items()}

    def _restore(self, snapshot: Mapping[str, Array]) -> None:
        self.engine.write("weights", snapshot["weights"])
        self.engine.write("kept", snapshot["kept"])
        self.engine.write_state(snapshot)
        self.engine.arrays.set(**self.known)
