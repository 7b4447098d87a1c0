"""Training in progress: what is recorded of it, and what comes out."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, Partition
from nnspec.engines.allowance import Halt, allowing
from nnspec.engines.engine import AVERAGE
from nnspec.engines.stopping import Stopping, met_tests
from nnspec.formula import Untraced
from nnspec.plan import Comparison, Rule
from nnspec.protocols import OptimiserTraits
from nnspec.scores import ScoresByPart

SLICE_SECONDS = 0.05  # how long `advance` aims to take
UNTHINNED_EPOCHS = 512  # of a learning curve; each doubling of the epochs adds half as many points
PATH_GROWTH = 1.15  # the ratio between the epochs whose weights are watched
PLANE_PATH_GROWTH = 1.005

Snapshot = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Job:
    """Everything that an epoch loop starts from: its restarts, their rows and their weights."""

    seed: int
    restarts: Sequence[int]
    rows: Partition
    weights: Floats  # restarts × weights
    known: Mapping[str, float]  # the stop condition's measurements that no epoch changes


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
    """When and why a network's training ended. `reason` says it in words, for people alone."""

    epoch: int
    kept_epoch: int
    reason: str
    diverged: bool = False
    limited: bool = False  # by the default epoch limit
    interrupted: bool = False
    # The tests of the `stop` condition that ended it, if that did.
    met: tuple[Comparison | Rule, ...] = field(default=(), repr=False)

    def to_json(self) -> dict[str, Any]:
        names = ("epoch", "kept_epoch", "reason", "diverged", "limited")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """One restart, as its training left it. Selection then scores it, and may keep it."""

    restart: int
    rows: Partition
    weights: Floats
    stopped: Stopped
    history: History
    path: tuple[tuple[int, Floats], ...]  # with `watch`: epochs and their weights
    scores: ScoresByPart = field(default_factory=dict)  # it has none if it diverged
    kept: bool = False  # it is a member of the model
    fold: int | None = None  # that it stands for among a result's `runs`

    def to_json(self) -> dict[str, Any]:
        place = {"restart": self.restart, "fold": self.fold, "kept": self.kept}
        return {**place, "stopped": self.stopped.to_json(), "scores": self.scores}


class EpochLoop(ABC):
    """One or more networks that train together; arrays have a row for each."""

    def __init__(self, stopping: Stopping, job: Job, watch: bool) -> None:
        self.stopping, self.task, self.job, self.watch = stopping, stopping.task, job, watch
        self.known = dict(job.known)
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

    def networks(self) -> list[TrainedNetwork]:
        """Returns each network as it stands, with the weights that it would keep."""
        arrays, restores_best, state = self._arrays(), self.stopping.restores_best, self.stop_state
        has_kept = (state["stopped"] != 0) | (restores_best & (state["epoch"] >= 0))
        weights = np.where(
            has_kept[:, None], arrays["kept"], arrays.get(AVERAGE, arrays["weights"])
        )
        recorded, networks = sorted(self._path.items()), []
        endings = zip(
            self.job.restarts, weights, self._stops(has_kept), self._histories(), strict=True
        )
        for index, (restart, kept, stopped, history) in enumerate(endings):
            path = {min(epoch, stopped.epoch): watched[index] for epoch, watched in recorded}
            if path and state["stopped"][index] and not restores_best:
                path[stopped.epoch] = kept
            networks.append(
                TrainedNetwork(restart, self.job.rows, kept, stopped, history, tuple(path.items()))
            )
        return networks

    def _stops(self, has_kept: Array) -> Iterator[Stopped]:
        """Yields how each network stopped."""
        state = self.stop_state
        last = np.maximum(0, state["epoch"])
        kept = np.where(has_kept, state["kept_epoch"], last)
        columns = [last, kept, state["diverged"], state["stopped"]]
        columns += [state[name] for name in self.stopping.verdicts]
        for epoch, kept_epoch, diverged, ended, *verdicts in np.array(columns, int).T.tolist():
            if diverged:
                yield Stopped(epoch, kept_epoch, "diverged", diverged=True)
            elif self.finished:
                yield Stopped(epoch, kept_epoch, self.finished)
            elif met := met_tests(self.task.stop, iter(verdicts)):
                yield Stopped(epoch, kept_epoch, " and ".join([test.text for test in met]), met=met)
            elif ended:
                yield Stopped(
                    epoch, kept_epoch, f"the default limit of {epoch:,} epochs", limited=True
                )
            else:
                yield Stopped(epoch, kept_epoch, "interrupted", interrupted=True)

    def _histories(self) -> Iterator[History]:
        """Yields each network's curves, which end at its own last epoch."""
        curves, state = self._curves, self.stop_state
        last = np.maximum(0, state["epoch"])
        rate = curves[-1, 3] if len(curves) else np.full_like(last, np.nan)
        final = [last, state["train"], state["validation"], rate]
        points = np.concatenate([curves, [final]]).transpose(1, 2, 0)  # 4 × networks × points
        reached = points[0] < last[:, None]
        reached[:, -1] = True
        # Each of these has the first network's points, then the second's, and so on.
        epochs, train, validation, rates = points[:, reached]
        ends_running = self._running[-1] if len(curves) else not self.stopping.fresh
        running = np.append(self._running, ends_running)[reached.nonzero()[1]]
        per_row = not self.task.averaged and "validation" in self.stopping.parts
        if per_row:
            train = train / self.known["train:count"]
            validation = validation / self.known["validation:count"]
        stated = OptimiserTraits.of(self.task.optimiser).rate
        if stated is not None:
            rates = np.where(np.isnan(rates), stated, rates) * self._rate_factors(epochs)
        epochs = epochs.astype(np.int64)
        for span in starmap(slice, pairwise([0, *reached.sum(axis=1).cumsum().tolist()])):
            yield History(
                epochs[span], train[span], validation[span], rates[span], running[span], per_row
            )

    def _rate_factors(self, epochs: Floats) -> Any:
        """A schedule that runs as Python may branch on the epoch, so it is given one at a time."""
        if isinstance(self.task.schedule, Untraced):
            return np.vectorize(self.task.rate_factor, otypes=[float])(epochs.astype(int))
        return self.task.rate_factor(epochs)


def under(prefix: str, snapshot: Mapping[str, Array]) -> dict[str, Array]:
    return {k.removeprefix(prefix): v for k, v in snapshot.items() if k.startswith(prefix)}
