"""Training in progress: what is recorded of it, and what comes out."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, Partition
from nnspec.engines.allowance import Halt, override_allowance
from nnspec.engines.engine import AVERAGE
from nnspec.engines.stopping import StopFormula, find_met_stop_tests
from nnspec.engines.task import Task
from nnspec.formula import Untraced
from nnspec.network.scores import ScoresByPart
from nnspec.plan import Comparison, Rule
from nnspec.protocols import OptimiserTraits

SLICE_SECONDS = 0.05  # how long `advance` aims to take
UNTHINNED_EPOCHS = 512  # of a learning curve; each doubling of the epochs adds half as many points
PATH_GROWTH = 1.15  # the ratio between the epochs whose weights are watched
PLANE_PATH_GROWTH = 1.005

Snapshot = dict[str, Array]

RUNAWAY = 100  # times the first loss, at which a run that goes on is said to be diverging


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

    @property
    def runaway_growth(self) -> float | None:
        """How many times its first value the training loss has become, if it is running away.

        A loss that is still below 1 is not, since any step may multiply a tiny one.
        """
        losses = self.train[np.isfinite(self.train)]
        if len(losses) and losses[0] > 0 and losses[-1] > max(1, RUNAWAY * losses[0]):
            return float(f"{float(losses[-1]) / float(losses[0]):.2g}")
        return None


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
    """The outcome of training one restart. Selection later scores it, and may keep it."""

    restart: int
    rows: Partition
    weights: Floats
    stopped: Stopped
    make_history: Callable[[], History] = field(repr=False)  # few restarts' curves are ever read
    path: tuple[tuple[int, Floats], ...]  # with `watch`: epochs and their weights
    scores: ScoresByPart = field(default_factory=dict)  # it has none if it diverged
    kept: bool = False  # it is a member of the model
    fold: int | None = None  # that it stands for among a result's `runs`

    @cached_property
    def history(self) -> History:
        return self.make_history()

    def copy_with_scores(self, scores: ScoresByPart, kept: bool) -> "TrainedNetwork":
        """Returns a copy with new `scores` and `kept`, more quickly than `replace` would."""
        trained = self.restart, self.rows, self.weights, self.stopped, self.make_history, self.path
        return TrainedNetwork(*trained, scores, kept)

    def to_json(self) -> dict[str, Any]:
        place = {"restart": self.restart, "fold": self.fold, "kept": self.kept}
        return {**place, "stopped": self.stopped.to_json(), "scores": self.scores}


class EpochLoop(ABC):
    """Trains one network, or several together, epoch by epoch. Arrays have a row for each."""

    stop_state: Mapping[str, Floats]  # the stop condition's, such as `epoch`, for each network

    def __init__(self, stopping: StopFormula, job: Job, watch: bool) -> None:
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
    def _state_arrays(self) -> Snapshot:
        """Returns the current and kept weights, and the optimiser's and stop rules' state."""

    @abstractmethod
    def _restore(self, snapshot: Mapping[str, Array]) -> None: ...

    @property
    @abstractmethod
    def weights(self) -> Floats:
        """A copy of the current weights, or of their running average if training keeps one."""

    @property
    def done(self) -> bool:
        return all(self.stop_state["stopped"].tolist())

    @property
    def epoch(self) -> int:
        return max(0, self._furthest_epoch)

    @property
    def _furthest_epoch(self) -> int:
        """The highest epoch that any network has reached; -1 before the first stop test."""
        return int(max(self.stop_state["epoch"].tolist()))

    @property
    def latest(self) -> dict[str, float]:
        """The latest losses by name; of several networks, the lowest."""
        names = {"train": "train.loss" if self.stopping.fresh else "running train.loss"}
        names["validation"] = "validation.loss"
        losses = {name: float(self.stop_state[part].min()) for part, name in names.items()}
        return {name: loss for name, loss in losses.items() if np.isfinite(loss)}

    def clock(self) -> float:
        """Returns the seconds of training so far, during `advance`."""
        return self.seconds + time.perf_counter() - self._began

    def advance(self, halt: Halt, until: int | None = None) -> None:
        """Trains for a short run of whole epochs, up to epoch `until`. `halt` interrupts it."""
        self._began = time.perf_counter()
        watched = self._find_next_epoch_to_record() if self.watch else None
        ends = [end for end in (watched, until) if end is not None]
        most = min(ends) - self._furthest_epoch if ends else None
        if most is None or most > 0:
            with np.errstate(all="ignore"), override_allowance(halt=halt):
                self._advance(most)
        if self.watch and not halt.is_set() and (self.epoch == watched or self.done):
            self._path[self.epoch] = self.weights
        self.seconds = self.clock()

    def _find_next_epoch_to_record(self) -> int:
        """Returns the next epoch at which to record the weights. The gaps grow geometrically."""
        last = max(self._path, default=-1)
        growth = PLANE_PATH_GROWTH if self.task.free.sum() == 2 else PATH_GROWTH
        # A loop that was not watched at first is resumed beyond its path's end.
        return max(self._furthest_epoch + 1, last + 1, int(last * growth))

    def _append_thinned_loss_curves(self, curves: Floats) -> None:
        if not len(curves):
            return
        first = int(curves[0, 0].max())
        if first + len(curves) > UNTHINNED_EPOCHS:
            stride = 1 << (first // UNTHINNED_EPOCHS).bit_length()
            curves = curves[-first % stride :: stride]  # so the exact choice has little to look at
            epochs = curves[:, 0].max(axis=1)
            curves = curves[epochs % np.exp2(np.frexp(epochs // UNTHINNED_EPOCHS)[1]) == 0]
        points = np.full((len(curves), *self._curves.shape[1:]), np.nan)
        points[:, : curves.shape[1]] = curves  # which may give no rates
        self._curves = np.concatenate([self._curves, points])
        self._running = np.append(self._running, np.full(len(curves), not self.stopping.fresh))

    def snapshot(self) -> Snapshot:
        """Returns the loop's whole state as named arrays, from which any machine can resume."""
        return {
            **self._state_arrays(),
            **{f"ledger:{name}": np.array(values) for name, values in self.stop_state.items()},
            **{f"path:{epoch}": weights for epoch, weights in self._path.items()},
            "curves": self._curves.copy(),
            "running": self._running.astype(np.uint8),
            "importance": np.array([self.known[name] for name in self._mean_weight_names]),
            "seconds": np.array([self.seconds]),
            "finished": np.frombuffer(self.finished.encode(), np.uint8).copy(),
        }

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        """Sets the loop's state to that of a snapshot, so that training resumes from there."""
        self.known |= zip(self._mean_weight_names, snapshot["importance"].tolist(), strict=False)
        self._running = snapshot["running"].astype(bool)
        self._restore(snapshot)
        for name, values in self.stop_state.items():
            values[:] = snapshot[f"ledger:{name}"]
        path = select_arrays_with_prefix("path:", snapshot)
        self._path = {int(epoch): weights for epoch, weights in path.items()}
        self._curves, self.seconds = snapshot["curves"], float(snapshot["seconds"][0])
        self.finished = snapshot["finished"].tobytes().decode()

    @property
    def _mean_weight_names(self) -> list[str]:
        """The names under which the stop state holds each part's mean sample weight."""
        return [f"{part}:importance" for part in self.stopping.parts]

    def networks(self) -> list[TrainedNetwork]:
        """Returns a `TrainedNetwork` for each restart, as if training ended now."""
        arrays, restores_best, networks = self._state_arrays(), self.stopping.restores_best, []
        kept, latest = arrays["kept"], arrays.get(AVERAGE, arrays["weights"])
        names = ("train", "validation", "epoch", "kept_epoch", "stopped", "diverged")
        states = np.array([self.stop_state[name] for name in (*names, *self.stopping.verdicts)])
        recorded, per_row = sorted(self._path.items()), self._count_train_and_validation_rows()
        running = self._running if len(self._running) else np.array([not self.stopping.fresh])
        stops: dict[tuple[Any, ...], Stopped] = {}  # since a loop's restarts often end alike
        for index, state in enumerate(states.T.tolist()):
            train, validation, reached, kept_epoch, ended, diverged, *verdicts = state
            has_kept, epoch = ended or (restores_best and reached >= 0), max(0, int(reached))
            weights = (kept if has_kept else latest)[index]
            kept_epoch = int(kept_epoch) if has_kept else epoch
            ending = epoch, kept_epoch, diverged, ended, *verdicts
            stopped = stops[ending] = stops.get(ending) or self._make_stop_record(*ending)
            path = {min(at, epoch): watched[index] for at, watched in recorded}
            if path and ended and not restores_best:
                path[epoch] = weights
            points, last = self._curves[:, :, index], (epoch, train, validation)
            curves = partial(_make_history, self.task, points, running, last, per_row)
            restart, rows, steps = self.job.restarts[index], self.job.rows, tuple(path.items())
            networks.append(TrainedNetwork(restart, rows, weights, stopped, curves, steps))
        return networks

    def _count_train_and_validation_rows(self) -> tuple[float, float] | None:
        """Returns the counts of training and validation rows, if the loss is a sum over both."""
        if self.task.averaged or "validation" not in self.stopping.parts:
            return None
        return self.known["train:count"], self.known["validation:count"]

    def _make_stop_record(
        self, epoch: int, kept_epoch: int, diverged: float, ended: float, *verdicts: float
    ) -> Stopped:
        if diverged:
            return Stopped(epoch, kept_epoch, "diverged", diverged=True)
        if self.finished:
            return Stopped(epoch, kept_epoch, self.finished)
        if met := find_met_stop_tests(self.task.stop, iter(verdicts)):
            return Stopped(epoch, kept_epoch, " and ".join(test.text for test in met), met=met)
        if ended:
            reason = f"the default limit of {epoch:,} epochs"
            return Stopped(epoch, kept_epoch, reason, limited=True)
        return Stopped(epoch, kept_epoch, "interrupted", interrupted=True)


def _make_history(
    task: Task,
    points: Floats,
    running: Array,
    last: tuple[int, float, float],
    row_counts: tuple[float, float] | None,
) -> History:
    """Returns one network's learning curves, ending with the epoch and losses in `last`."""
    earlier = np.flatnonzero(points[:, 0] < last[0])
    last_rate = points[-1, 3] if len(points) else np.nan
    epochs, train, validation, rates = np.vstack([points[earlier], [*last, last_rate]]).T
    if row_counts:
        train, validation = train / row_counts[0], validation / row_counts[1]
    if (stated := OptimiserTraits.of(task.optimiser).rate) is not None:
        if isinstance(task.schedule, Untraced):  # it may branch, so it gets one epoch at a time
            factors = np.vectorize(task.rate_factor, otypes=[float])(epochs.astype(int))
        else:
            factors = task.rate_factor(epochs)
        rates = np.where(np.isnan(rates), stated, rates) * factors
    running = running[np.append(earlier, -1)]
    return History(epochs.astype(np.int64), train, validation, rates, running, bool(row_counts))


def select_arrays_with_prefix(prefix: str, snapshot: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the snapshot's arrays whose names start with `prefix`, by the rest of the name."""
    return {k.removeprefix(prefix): v for k, v in snapshot.items() if k.startswith(prefix)}
