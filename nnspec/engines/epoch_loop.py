"""Training in progress: what is recorded of it, and what comes out."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding.examples import Examples
from nnspec.engines.allowance import Halt, allowing
from nnspec.engines.engine import AVERAGE
from nnspec.engines.stopping import Stopping
from nnspec.formula import Untraced
from nnspec.protocols import OptimiserTraits

SLICE_SECONDS = 0.05  # how long `advance` aims to take
UNTHINNED_EPOCHS = 512  # of a learning curve; each doubling of the epochs adds half as many points
PATH_GROWTH = 1.15  # the ratio between the epochs whose weights are watched
PLANE_PATH_GROWTH = 1.005

Snapshot = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Job:
    """Which networks a loop trains, and on which of the table's rows."""

    seed: int
    restarts: tuple[int, ...]
    train: Indexes
    validation: Indexes | None

    def examples(self, examples: Examples) -> dict[str, Indexes]:
        parts = {"train": self.train, "validation": self.validation}
        return {k: examples.of_rows(v) for k, v in parts.items() if v is not None}


@dataclass(frozen=True, eq=False)
class History:
    """Learning curves. A value that was not measured is NaN."""

    epoch: Indexes
    train: Floats
    validation: Floats
    rate: Floats
    running: Array  # where `train` is the running loss: that of each batch before its update
    per_row: bool  # whether a summed loss has been divided by its rows, so that the parts compare

    @property
    def losses(self) -> dict[str, Floats]:
        """The curves that were measured, by their names."""
        curves = {
            "train": np.where(self.running, np.nan, self.train),
            "running": np.where(self.running, self.train, np.nan),
            "validation": self.validation,
        }
        return {name: values for name, values in curves.items() if np.isfinite(values).any()}

    @property
    def measure(self) -> str:
        return "loss per row" if self.per_row else "loss"


@dataclass(frozen=True)
class Stopped:
    epoch: int
    kept_epoch: int
    reason: str
    diverged: bool = False
    limited: bool = False  # by the default epoch limit


@dataclass(frozen=True, eq=False)
class Outcome:
    weights: Floats
    stopped: Stopped
    history: History
    path: tuple[tuple[int, Floats], ...]


class EpochLoop(ABC):
    """One or more networks that train together; arrays have a row for each."""

    def __init__(
        self, stopping: Stopping, job: Job, watch: bool, known: Mapping[str, float]
    ) -> None:
        self.stopping, self.task, self.job, self.watch = stopping, stopping.task, job, watch
        self.known = dict(known)  # the stop condition's measurements that no epoch changes
        self.seconds = 0.0
        self.finished = ""  # the optimiser's own reason for stopping
        self._began = 0.0
        self._curves = np.empty((0, 4, len(job.restarts)))  # epoch, train, validation, rate
        # For each point of the curves, since a loop may be resumed with or without `watch`.
        self._running = np.empty(0, bool)
        self._path: dict[int, Floats] = {}

    @abstractmethod
    def _advance(self, most: int | None) -> None: ...

    @abstractmethod
    def _arrays(self) -> Snapshot:
        """`weights`, `kept`, and the state of the optimiser and the rules."""

    @abstractmethod
    def _restore(self, snapshot: Mapping[str, Array]) -> None: ...

    @property
    @abstractmethod
    def stop_state(self) -> Mapping[str, Floats]: ...

    @property
    @abstractmethod
    def weights(self) -> Floats:
        """A copy of the weights as they stand, or of their running mean if that is kept."""

    @property
    def done(self) -> bool:
        return bool(self.stop_state["stopped"].all())

    @property
    def epoch(self) -> int:
        return max(0, int(self.stop_state["epoch"].max()))

    @property
    def latest(self) -> dict[str, float]:
        names = {"train": "train.loss" if self.stopping.fresh else "running train.loss"}
        names["validation"] = "validation.loss"
        losses = {name: float(self.stop_state[part].min()) for part, name in names.items()}
        return {name: loss for name, loss in losses.items() if np.isfinite(loss)}

    def clock(self) -> float:
        return self.seconds + time.perf_counter() - self._began

    def advance(self, halt: Halt, until: int | None = None) -> None:
        """Trains for a short while, but not beyond the epoch `until`.

        It returns between epochs unless it is halted.
        """
        self._began = time.perf_counter()
        watched = self._next_watched() if self.watch else None
        reached = int(self.stop_state["epoch"].max())
        most = min((end - reached for end in (watched, until) if end is not None), default=None)
        if most is None or most > 0:
            with np.errstate(all="ignore"), allowing(halt=halt):
                self._advance(most)
        if self.watch and not halt.is_set() and (self.epoch == watched or self.done):
            self._path[self.epoch] = self.weights
        self.seconds = self.clock()

    def _next_watched(self) -> int:
        """Two free weights trace a path that can be drawn, so they are watched more closely."""
        last = max(self._path, default=-1)
        growth = PLANE_PATH_GROWTH if self.task.free.sum() == 2 else PATH_GROWTH
        # A loop that was not watched at first is resumed beyond its path's end.
        return max(int(self.stop_state["epoch"].max()) + 1, last + 1, int(last * growth))

    def _record(self, curves: Floats) -> None:
        """Adds successive epochs to the curves, more thinly as training goes on."""
        if not len(curves):
            return
        first = int(curves[0, 0].max())
        stride = 1 << (first // UNTHINNED_EPOCHS).bit_length()
        few = curves[-first % stride :: stride]  # so that the exact choice has little to look at
        epochs = few[:, 0].max(axis=1)
        few = few[epochs % np.exp2(np.frexp(epochs // UNTHINNED_EPOCHS)[1]) == 0]
        rates = np.full_like(few[:, : 4 - few.shape[1]], np.nan)  # where they were not given
        self._curves = np.concatenate([self._curves, np.hstack([few, rates])])
        self._running = np.append(self._running, np.full(len(few), not self.stopping.fresh))

    def snapshot(self) -> Snapshot:
        """Everything needed to go on exactly, in a form that does not depend on the machine."""
        return {
            **self._arrays(),
            **{f"ledger:{name}": np.array(values) for name, values in self.stop_state.items()},
            **{f"path:{epoch}": weights for epoch, weights in self._path.items()},
            "curves": self._curves.copy(),
            "running": self._running.astype(np.uint8),
            "importance": np.array([self.known[name] for name in self._importances]),
            "seconds": np.array([self.seconds]),
            "finished": np.frombuffer(self.finished.encode(), np.uint8).copy(),
        }

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        self.known |= zip(self._importances, snapshot["importance"].tolist(), strict=False)
        self._running = snapshot["running"].astype(bool)
        self._restore(snapshot)
        for name, values in self.stop_state.items():
            values[:] = snapshot[f"ledger:{name}"]
        self._path = {int(epoch): weights for epoch, weights in under("path:", snapshot).items()}
        self._curves, self.seconds = snapshot["curves"], float(snapshot["seconds"][0])
        self.finished = snapshot["finished"].tobytes().decode()

    @property
    def _importances(self) -> list[str]:
        """What divides each part's loss, and must last for the best so far to compare."""
        return [f"{part}:importance" for part in self.stopping.parts]

    def outcomes(self) -> list[Outcome]:
        arrays, restores_best, outcomes = self._arrays(), self.stopping.restores_best, []
        columns = {name: values.tolist() for name, values in self.stop_state.items()}
        latest = arrays.get(AVERAGE, arrays["weights"])
        for index, history in enumerate(self._histories()):
            state = {name: values[index] for name, values in columns.items()}
            has_kept = state["stopped"] or (restores_best and state["epoch"] >= 0)
            weights = (arrays["kept"] if has_kept else latest)[index]
            stopped = self._stopped(state, has_kept)
            path = {min(at, stopped.epoch): own[index] for at, own in sorted(self._path.items())}
            if state["stopped"] and path and not restores_best:
                path[stopped.epoch] = weights
            outcomes.append(Outcome(weights, stopped, history, tuple(path.items())))
        return outcomes

    def _stopped(self, state: Mapping[str, float], has_kept: bool) -> Stopped:
        epoch, diverged = max(0, int(state["epoch"])), bool(state["diverged"])
        reason = "diverged" if diverged else self.finished or self.stopping.reason(state)
        limited = bool(state["stopped"]) and not reason
        if limited:
            reason = f"the default limit of {epoch:,} epochs"
        kept_epoch = int(state["kept_epoch"]) if has_kept else epoch
        return Stopped(epoch, kept_epoch, reason or "interrupted", diverged, limited)

    def _histories(self) -> Iterator[History]:
        """Gives each network's curves, which end at its own last epoch."""
        curves, state = self._curves, self.stop_state
        last = np.maximum(0, state["epoch"])
        rate = curves[-1, 3] if len(curves) else np.full_like(last, np.nan)
        final = [last, state["train"], state["validation"], rate]
        # Each of these is networks × points.
        epochs, train, validation, rates = np.concatenate([curves, [final]]).transpose(1, 2, 0)
        reached = epochs < last[:, None]
        reached[:, -1] = True
        ends_running = self._running[-1] if len(curves) else not self.stopping.fresh
        running = np.append(self._running, ends_running)
        per_row = not self.task.averaged and self.job.validation is not None
        if per_row:
            train = train / self.known["train:count"]
            validation = validation / self.known["validation:count"]
        stated = OptimiserTraits.of(self.task.optimiser).rate
        if stated is not None:
            rates = np.where(np.isnan(rates), stated, rates) * self._rate_factors(epochs)
        for n, own in enumerate(reached):
            epoch = epochs[n][own].astype(np.int64)
            yield History(
                epoch, train[n][own], validation[n][own], rates[n][own], running[own], per_row
            )

    def _rate_factors(self, epochs: Floats) -> Any:
        """A schedule that runs as Python may branch on the epoch, so it is given one at a time."""
        if isinstance(self.task.schedule, Untraced):
            return np.vectorize(self.task.rate_factor, otypes=[float])(epochs.astype(int))
        return self.task.rate_factor(epochs)


def under(prefix: str, snapshot: Mapping[str, Array]) -> dict[str, Array]:
    return {k.removeprefix(prefix): v for k, v in snapshot.items() if k.startswith(prefix)}
