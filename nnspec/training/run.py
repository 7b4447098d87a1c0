"""The handle on training, through which it is started, stepped, read and cancelled.

The procedure runs on threads of its own. One more thread supervises them: it writes the
checkpoint, holds BLAS to one thread, and gives everything back at the end.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from nnspec.arrays import Floats
from nnspec.compiler import Compiled
from nnspec.diagnostics import Diagnostic, SpecError, error, warn_of, without_notes
from nnspec.engines.allowance import override_allowance
from nnspec.network.committee import Committee
from nnspec.network.scores import ScoresByPart
from nnspec.support.extras import require
from nnspec.support.resources import Background, available_cores, limit_blas_threads, visible_cores
from nnspec.training.checkpoint import Checkpoint
from nnspec.training.diagnosis import with_diagnostics
from nnspec.training.prepare import Workspace
from nnspec.training.procedure import count_networks, train_with_folds
from nnspec.training.result import Result
from nnspec.training.scheduler import Scheduler, TrainingStatus, WeightsSnapshot
from nnspec.training.scoring import rows_by_part

TICK_SECONDS = 0.1
LARGE_EPOCH = 10**7  # weights × rows, over all the networks

Observer = Callable[[TrainingStatus], None]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended training early. `result` has the best weights so far."""

    holder = "sys.last_value.result"  # where a user of IPython finds the result

    def __init__(self, result: Result) -> None:
        super().__init__("training was interrupted; `.result` has the best weights so far")
        self.result = result

    def _render_traceback_(self) -> list[str]:
        """Gives what IPython shows in place of a traceback."""
        return [f"Training was interrupted. `{self.holder}` has the best weights so far."]


class Training:
    """Training in progress, as `Program.start` gives it. Any thread may use it.

    Leaving a `with` block cancels it, and waits for its threads to end.
    """

    def __init__(
        self,
        compiled: Compiled,
        workspace: Workspace,
        label: Callable[[Result], Result],
        *,
        jobs: int | None,
        cluster: str | None,
        checkpoint: Path | None,
        paused: bool,
        readable: bool,
    ) -> None:
        """Starts training. `label` completes its result; `weights` needs it to be `readable`."""
        saved = Checkpoint(checkpoint, compiled, workspace.engine) if checkpoint else None
        compiled = saved.compiled if saved else compiled
        workspace, networks = replace(workspace, dataset=compiled.dataset), count_networks(compiled)
        self._connections, remote = ExitStack(), None
        if cluster is not None:
            require("distributed", "cluster", "training on a cluster")
            from nnspec.training.cluster import Cluster

            remote = self._connections.enter_context(Cluster(cluster, workspace))
        self._scheduler = Scheduler(
            compiled,
            workspace,
            jobs=jobs or (remote.threads if remote else _default_jobs(compiled, networks)),
            networks=networks,
            checkpoint=saved,
            cluster=remote,
            paused=paused,
            readable=readable,
        )
        self._pacer, self._abandoned = self._scheduler.pacer, False
        self._warned = {diagnostic.message for diagnostic in compiled.diagnostics}
        self._supervisor = Background(lambda: label(self._supervise_training()))
        if paused:
            with ExitStack() as on_failure:
                on_failure.push(self)
                self.pause()
                on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._pacer.cancel()
        try:
            self._supervisor.wait()
        finally:
            self._cancel_without_result()

    def pause(self) -> None:
        """Pauses every network at the end of its epoch, and returns once all have paused."""
        self._pacer.pause()
        self._raise_if_failed()

    def step(self, epochs: int = 1) -> None:
        """Trains the first running network for `epochs` more, or until it stops, then pauses."""
        if not hasattr(epochs, "__index__") or epochs < 1:
            raise error("wrong-call", "`epochs` must be a whole number, and at least 1")
        self._pacer.step(int(epochs))
        self._raise_if_failed()

    def resume(self) -> None:
        """Lets training go on, and returns at once."""
        self._pacer.resume()

    def cancel(self) -> None:
        """Ends training early, and returns at once. `result` then has the best weights so far."""
        self._pacer.cancel()

    def result(self, observer: Observer | None = None) -> Result:
        """Lets training go on to its end, and waits. `observer` gets the status meanwhile.

        The warnings of training are raised as Python warnings, once each. Ctrl-C cancels training
        and raises Interrupted. A second one abandons the result.
        """
        try:
            try:
                self.resume()
                result = self._await_result(observer)
            except KeyboardInterrupt:
                self.cancel()
                if (result := self._await_result(observer)).interrupted:
                    raise Interrupted(result) from None
        finally:
            self._cancel_without_result()
        unwarned = [x for x in without_notes(result.diagnostics) if x.message not in self._warned]
        self._warned.update(diagnostic.message for diagnostic in unwarned)
        warn_of(unwarned)
        return result

    @property
    def status(self) -> TrainingStatus:
        """How far training has come, or how it ended."""
        status = self._pacer.status(self._scheduler.notes)
        if not self._pacer.has_ended:
            return status
        if self._supervisor.failure():
            return replace(status, state="failed")
        result = self._supervisor.result()
        if result.interrupted:
            return replace(status, state="cancelled", epoch=result.stopped.epoch)
        return replace(status, state="finished", epoch=result.stopped.epoch, share=1.0)

    @property
    def weights(self) -> dict[str, dict[str, Floats]]:
        """Copies of each layer's `weights` and `biases`: the latest or, once done, the model's."""
        shown = self._result_or_latest_weights()
        if isinstance(shown, WeightsSnapshot):
            return shown.setup.network.unpack(shown.weights.copy())
        assert shown.model
        return shown.network.unpack(shown.model.committee.members[0].copy())

    def scores(self) -> ScoresByPart:
        """Returns training and validation scores of the latest weights or, once done, the model."""
        shown = self._result_or_latest_weights()
        if isinstance(shown, WeightsSnapshot):
            committee, parts = Committee.of([shown.weights]), rows_by_part(shown.rows, None)
            with override_allowance(may_compile=self._scheduler.workspace.engine == "native"):
                return shown.setup.score(committee, parts)
        return {part: x for part, x in shown.scores.items() if part in ("train", "validation")}

    def __repr__(self) -> str:
        status = self.status
        done = f"{status.finished:,} of {status.networks:,} networks done"
        return f"<Training of {self._scheduler.compiled.name!r}: {status.state}, {done}>"

    def _result_or_latest_weights(self) -> WeightsSnapshot | Result:
        latest = self._pacer.latest_weights()
        if self._pacer.has_ended and (result := self._supervisor.result()).model:
            return result
        assert latest
        return latest

    def _raise_if_failed(self) -> None:
        if self._pacer.has_ended:
            self._supervisor.result()

    def _await_result(self, observer: Observer | None) -> Result:
        while not self._supervisor.wait(TICK_SECONDS):
            if observer:
                observer(self.status)
        return self._supervisor.result()

    def _cancel_without_result(self) -> None:
        """Cancels training, and waits only for the supervisor to write the checkpoint and end."""
        self._abandoned = True
        self._pacer.cancel()
        self._supervisor.wait()

    def _supervise_training(self) -> Result:
        """Runs the procedure on another thread, writes checkpoints meanwhile, and cleans up."""
        scheduler, checkpoint = self._scheduler, self._scheduler.checkpoint
        with ExitStack() as stack:
            stack.callback(self._pacer.cancel)
            stack.callback(self._pacer.end)
            stack.enter_context(self._connections)
            if checkpoint:
                stack.callback(self._try_write_checkpoint, checkpoint.write)
            limit_blas_threads(stack)
            procedure = Background(lambda: train_with_folds(scheduler))
            while not procedure.wait(TICK_SECONDS):
                if self._abandoned:
                    raise error("abandoned", "training was abandoned, so it has no result")
                limit_blas_threads(stack)
                if checkpoint:
                    self._try_write_checkpoint(checkpoint.write_when_due)
        result = procedure.result()
        if recipe := scheduler.compiled.recipe:
            from nnspec.compiler.recipe.discovered import write_discovered_lines  # slow to import

            inputs = {field.name for field in result.encoding.fields}
            result = replace(result, discovered=write_discovered_lines(recipe, inputs))
        return with_diagnostics(result, scheduler.notes, scheduler.workspace.registry)

    def _try_write_checkpoint(self, write: Callable[[], None]) -> None:
        """Writes the checkpoint, and only warns if that fails, so that the work is not lost."""
        try:
            write()
        except (SpecError, OSError, MemoryError) as fault:
            cause = fault.diagnostics[0].message if isinstance(fault, SpecError) else repr(fault)
            message = f"the checkpoint was not brought up to date: {cause}"
            advice = "training is not affected, but resuming would repeat some of it"
            self._scheduler.note(Diagnostic("checkpoint", message, help=advice, severity="warning"))


def _default_jobs(compiled: Compiled, networks: int) -> int:
    """Returns how many cores to train on. Only a large run checks for a CPU quota."""
    work = networks * compiled.fitted.network.weight_count * len(compiled.dataset.table)
    return available_cores() if work >= LARGE_EPOCH else visible_cores()
