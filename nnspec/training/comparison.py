"""Training each entry of a comparison once for each seed, and summing up its runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import Any

from nnspec.compiler.comparison import Entry, Lineup
from nnspec.diagnostics import Diagnostic
from nnspec.plan import Comparison as Test
from nnspec.plan import leaves
from nnspec.resources import Background, Cores, available_cores
from nnspec.scores import ScoresByPart, judged_parts
from nnspec.training import averaging
from nnspec.training.averaging import summarise
from nnspec.training.prepare import Workspace
from nnspec.training.procedure import count_networks
from nnspec.training.result import RunSummary
from nnspec.training.run import TICK_SECONDS, Observer, Training
from nnspec.training.scheduler import TrainingStatus
from nnspec.wording import listing

SeedRun = RunSummary


@dataclass(frozen=True, eq=False)
class Record:
    """One entry's runs, in the order of their seeds."""

    name: str
    entry: Entry
    runs: Sequence[RunSummary]

    @cached_property
    def finished(self) -> list[RunSummary]:
        """The runs that did not diverge. The means and the deviations are theirs."""
        return [run for run in self.runs if run.scores]

    @property
    def diverged(self) -> int:
        return len(self.runs) - len(self.finished)

    @cached_property
    def mean(self) -> ScoresByPart:
        return summarise(averaging.mean, [run.scores for run in self.finished])

    @cached_property
    def deviation(self) -> ScoresByPart:
        return summarise(averaging.deviation, [run.scores for run in self.finished])

    @property
    def epochs(self) -> tuple[float, float]:
        """The mean and the deviation of the epochs at which the finished runs stopped."""
        epochs = [float(run.stopped.epoch) for run in self.finished]
        return averaging.mean(epochs), averaging.deviation(epochs)

    def to_json(self) -> dict[str, Any]:
        seconds = [run.seconds for run in self.finished]
        mean = {**self.mean, "epoch": self.epochs[0], "seconds": averaging.mean(seconds)}
        spread = {
            **self.deviation,
            "epoch": self.epochs[1],
            "seconds": averaging.deviation(seconds),
        }
        return {
            "name": self.name,
            "spec": self.entry.spec.name,
            "choice": self.entry.choice,
            "mean": mean if self.finished else {},
            "deviation": spread if self.finished else {},
            "diverged": self.diverged,
            "runs": [
                {"seed": run.seed, "stopped": run.stopped.to_json(), "scores": run.scores}
                for run in self.runs
            ],
            "curves": [
                {"seed": run.seed, "epoch": run.history.epoch.tolist()}
                | {part: losses.tolist() for part, losses in run.history.losses.items()}
                for run in self.runs
            ],
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every entry's runs, on the same rows and seeds."""

    lineup: Lineup
    records: Sequence[Record]  # in the order of the specs, and never by score
    interrupted: bool
    overlapped: bool  # runs trained side by side, and so may have slowed one another

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in self.records[0].runs]

    @property
    def judged_parts(self) -> list[str]:
        """The parts whose scores say most about new rows, whether or not any run has scores."""
        split = self.records[0].entry.plan.split
        parts = {"validation": split.validation, "test": split.test, "folds": split.folds}
        return judged_parts([name for name, part in parts.items() if part])

    @property
    def judged_part(self) -> str:
        """The one part whose scores to quote."""
        return self.judged_parts[0]

    @property
    def diagnostics(self) -> Iterator[Diagnostic]:
        """The runs' warnings. One that only some entries have names them."""
        known, owners = set(self.lineup.diagnostics), dict[Diagnostic, dict[str, None]]()
        for record in self.records:
            for diagnostic in (x for run in record.runs for x in run.diagnostics if x not in known):
                if diagnostic.severity != "error":  # a run that diverged is counted in the table
                    owners.setdefault(diagnostic, {})[record.name] = None
        for diagnostic, names in owners.items():
            where = f"in {listing(names, most=5)}, " if len(names) < len(self.records) else ""
            yield replace(diagnostic, message=where + diagnostic.message)


def compare(
    lineup: Lineup,
    seeds: Sequence[int],
    *,
    engine: str = "native",
    jobs: int | None = None,
    watch: bool = False,
    observer: Observer | None = None,
) -> Comparison:
    """Trains every entry with every seed. After Ctrl-C, only the seeds that all finished count."""
    runs = _Runs(lineup, seeds, engine, jobs or available_cores(), watch)
    work, interrupted = Background(runs.train_all), False
    try:
        while not work.wait(TICK_SECONDS):
            if observer:
                observer(runs.status)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        runs.cancel()
    work.result()
    whole = [seed for seed in seeds if all((name, seed) in runs.done for name in lineup.entries)]
    if not whole:
        raise KeyboardInterrupt
    records = [
        Record(name, entry, [runs.done[name, seed] for seed in whole])
        for name, entry in lineup.entries.items()
    ]
    return Comparison(lineup, records, interrupted, runs.at_once > 1)


class _Runs:
    """Takes one seed after another, with as many runs at once as the cores have room for."""

    def __init__(
        self, lineup: Lineup, seeds: Sequence[int], engine: str, jobs: int, watch: bool
    ) -> None:
        self.done: dict[tuple[str, int], SeedRun] = {}
        self._entries, self._seeds, self._engine, self._watch = lineup.entries, seeds, engine, watch
        self._networks = {
            name: count_networks(each.compiled) for name, each in lineup.entries.items()
        }
        # Runs that stop on the clock must not take time from one another.
        tests = (x for each in lineup.entries.values() for x in leaves(each.plan.stop))
        is_timed = any(isinstance(each, Test) and each.name == "seconds" for each in tests)
        at_once = min(jobs // max(self._networks.values()), len(self._entries) * len(seeds))
        self.at_once = 1 if is_timed else max(1, at_once)
        self._jobs = jobs // self.at_once
        self._active: dict[tuple[str, int], Training] = {}
        self._lock, self._is_cancelled = Lock(), False

    def train_all(self) -> None:
        keys = [(name, seed) for seed in self._seeds for name in self._entries]
        Cores(self.at_once, on_failure=self.cancel).map(self._train, keys)

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            for training in self._active.values():
                training.cancel()

    @property
    def status(self) -> TrainingStatus:
        """That of the earliest run in progress, with the counts of the whole comparison."""
        with self._lock:
            own = [(name, training.status) for (name, _), training in self._active.items()]
            finished = sum(self._networks[name] for name, _ in self.done)
        total = sum(self._networks.values()) * len(self._seeds)
        begun = sum((each.share or 0) * each.networks for _, each in own)
        name, front = own[0] if own else (None, None)
        return TrainingStatus(
            state="running",
            networks=total,
            finished=finished + sum(each.finished for _, each in own),
            share=(finished + begun) / total,
            diagnostics=(),
            network=front.network if front else None,
            epoch=front.epoch if front else None,
            scores=front.scores if front else {},
            candidate=name,
        )

    def _train(self, key: tuple[str, int]) -> None:
        name, seed = key
        compiled = self._entries[name].with_seed(seed)
        with self._lock:
            if self._is_cancelled:
                return
            training = self._active[key] = Training(
                compiled,
                Workspace.of(compiled, self._engine, self._watch),
                lambda result: result,
                jobs=self._jobs,
                cluster=None,
                checkpoint=None,
                paused=False,
                readable=False,
            )
        with training:
            result = training.result()
        with self._lock:
            del self._active[key]
            if not result.interrupted:
                self.done[key] = result.summary()
