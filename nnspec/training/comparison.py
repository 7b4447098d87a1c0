"""Training each entry of a comparison once for each seed, and summing up its runs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nnspec.compiler.comparison import Entry, Lineup
from nnspec.diagnostics import Diagnostic
from nnspec.engines import Halt
from nnspec.network.scores import ScoresByPart, parts_to_judge_by
from nnspec.plan import Comparison, leaves
from nnspec.support.resources import Background, Cores, available_cores, limit_blas_threads
from nnspec.training import averaging
from nnspec.training.averaging import summarise_scores
from nnspec.training.diagnosis import with_diagnostics
from nnspec.training.discovery import discover_columns
from nnspec.training.prepare import Workspace
from nnspec.training.procedure import count_networks, train_with_folds
from nnspec.training.result import RunSummary
from nnspec.training.run import TICK_SECONDS, Observer
from nnspec.training.scheduler import Scheduler, TrainingStatus
from nnspec.wording import listing


@dataclass(frozen=True, eq=False)
class EntryResult:
    """The runs of one compared spec or candidate, in the order of their seeds."""

    name: str
    entry: Entry
    runs: Sequence[RunSummary]

    @cached_property
    def finished(self) -> list[RunSummary]:
        """The runs that did not diverge, over which the means and the deviations are taken."""
        return [run for run in self.runs if run.scores]

    @property
    def diverged(self) -> int:
        """The number of runs that diverged."""
        return len(self.runs) - len(self.finished)

    @cached_property
    def mean(self) -> ScoresByPart:
        return summarise_scores(averaging.mean, [run.scores for run in self.finished])

    @cached_property
    def deviation(self) -> ScoresByPart:
        return summarise_scores(averaging.deviation, [run.scores for run in self.finished])

    @property
    def epochs(self) -> tuple[float, float]:
        """The mean and the deviation of the epochs at which the finished runs stopped."""
        epochs = [float(run.stopped.epoch) for run in self.finished]
        return averaging.mean(epochs), averaging.deviation(epochs)

    def to_json(self) -> dict[str, Any]:
        """Returns the entry as `nnspec compare --json` prints it."""
        runs = [
            {**run.scores, "epoch": float(run.stopped.epoch), "seconds": run.seconds}
            for run in self.finished
        ]
        return {
            "name": self.name,
            "spec": self.entry.spec.name,
            "choice": self.entry.choice,
            "mean": summarise_scores(averaging.mean, runs),
            "deviation": summarise_scores(averaging.deviation, runs),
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
class ComparisonResult:
    """The result of `nnspec compare`: each spec's runs, on the same rows and seeds."""

    lineup: Lineup
    records: Sequence[EntryResult]  # in the order of the specs, and never by score
    interrupted: bool
    overlapped: bool  # runs trained side by side, and so may have slowed one another

    @property
    def seeds(self) -> list[int]:
        return [run.seed for run in self.records[0].runs]

    @property
    def judged_parts(self) -> list[str]:
        """The names of the parts of the data, such as `test`, whose scores are reported."""
        split = self.records[0].entry.plan.split
        parts = {"validation": split.validation, "test": split.test, "folds": split.folds}
        return parts_to_judge_by([name for name, part in parts.items() if part])

    @property
    def judged_part(self) -> str:
        """The name of the part of the data, such as `test`, whose scores are reported."""
        return self.judged_parts[0]

    @property
    def diagnostics(self) -> Iterator[Diagnostic]:
        """The runs' warnings. One that applies to only some of the compared specs names them."""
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
) -> ComparisonResult:
    """Trains every compared spec with every seed. Ctrl-C keeps only the completed seeds."""
    entries = {name: _with_discovered_columns(entry) for name, entry in lineup.entries.items()}
    halt, jobs = Halt(), jobs or available_cores()
    networks = {name: count_networks(entry.compiled) for name, entry in entries.items()}
    workspaces = {name: Workspace.of(x.compiled, engine, watch) for name, x in entries.items()}
    keys = [(name, seed) for seed in seeds for name in entries]
    # Runs that stop on the clock must not take time from one another.
    tests = (test for entry in entries.values() for test in leaves(entry.plan.stop))
    is_timed = any(isinstance(test, Comparison) and test.name == "seconds" for test in tests)
    at_once = 1 if is_timed else max(1, min(jobs // max(networks.values()), len(keys)))
    active: dict[tuple[str, int], Scheduler] = {}
    done: dict[tuple[str, int], RunSummary] = {}

    def train(key: tuple[str, int]) -> None:
        if halt.is_set():
            return
        name, seed = key
        compiled = entries[name].with_seed(seed)
        scheduler = active[key] = Scheduler(
            compiled, workspaces[name], jobs=jobs // at_once, networks=networks[name], halt=halt
        )
        result = train_with_folds(scheduler, scores_only=True)
        del active[key]
        if not result.interrupted:
            done[key] = with_diagnostics(result, scheduler.notes, compiled.registry).summary()

    def status() -> TrainingStatus:
        """Returns the status of the earliest active run, with the whole comparison's counts."""
        finished = sum(networks[name] for name, _ in done.copy())
        runs = [(name, run.pacer.status(())) for (name, _), run in active.copy().items()]
        total = sum(networks.values()) * len(seeds)
        share = (finished + sum((run.share or 0) * networks[name] for name, run in runs)) / total
        finished += sum(run.finished for _, run in runs)
        if not runs:
            return TrainingStatus("running", total, finished, share, (), None, None, {})
        name, front = runs[0]
        return replace(front, networks=total, finished=finished, share=share, candidate=name)

    interrupted = False
    with ExitStack() as stack:
        limit_blas_threads(stack)
        work = Background(lambda: Cores(at_once, on_failure=halt.set).map(train, keys))
        try:
            while not work.wait(TICK_SECONDS):
                if observer:
                    observer(status())
        except KeyboardInterrupt:
            interrupted = True
        finally:
            halt.set()
        work.result()
    whole = [seed for seed in seeds if all((name, seed) in done for name in entries)]
    if not whole:
        raise KeyboardInterrupt
    runs = {name: [done[name, seed] for seed in whole] for name in entries}
    records = [EntryResult(name, entry, runs[name]) for name, entry in entries.items()]
    return ComparisonResult(lineup, records, interrupted, at_once > 1)


def _with_discovered_columns(entry: Entry) -> Entry:
    """Lets a recipe discover columns, unless that would change the rows that it is judged on."""
    has_test = entry.plan.split.test is not None
    return replace(entry, compiled=discover_columns(entry.compiled)) if has_test else entry
