"""The worker's loop: it obeys the page, trains at the chosen speed, and sends what has changed."""

import math
import tempfile
import time
import traceback
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler.problem.split import deals_rows
from nnspec.diagnostics import SpecError, error
from nnspec.playground import data
from nnspec.playground.controls import ARGUMENTS, Controls
from nnspec.playground.document import SpecVersion
from nnspec.playground.dropping import DroppedFileRewriter, find_data_path
from nnspec.playground.folder import Folder, describe_renamed_files
from nnspec.playground.following import MENUS, describe_runaway_loss
from nnspec.playground.messages import (
    Command,
    Json,
    Message,
    format_error_as_sentence,
    make_message,
    make_notice_message,
)
from nnspec.playground.scene import Scene
from nnspec.playground.session import Session
from nnspec.registry import CheckedPlugins
from nnspec.support.resources import measure_seconds_since
from nnspec.training.live import LiveRun
from nnspec.training.rehearsal import Rehearsed
from nnspec.training.scoring import record_forward_pass
from nnspec.wording import brief, listing, visible

if TYPE_CHECKING:
    from nnspec.playground.arithmetic import LiveTrace

FRAME_SECONDS = 1 / 60
IDLE_SECONDS = 0.5  # between signs of life
USUAL_SPEED = 60  # epochs a second; 0 is as fast as it can
_DEALT_AGAIN = (
    "With another row, `split` holds out other rows, which changes the scores too. "
    "To see what one point does, hold out none."
)


class WorkerLoop:
    """Obeys the page's commands and trains between them, in the worker's process."""

    def __init__(
        self,
        folder: Folder,
        plugins: CheckedPlugins,
        send: Callable[[Message], None],
        log: str = "The terminal",
        rehearsed: Rehearsed | None = None,
    ) -> None:
        """`log` tells the user where standard error goes."""
        self._log = log
        self.session, self._send = Session(folder, plugins, rehearsed or {}), send
        self.is_playing, self.speed = False, float(USUAL_SPEED)
        self._edition = 0
        self._is_stale = False  # the text has changed since it was compiled
        self._is_held = False  # it was stopped, and is not compiled until someone asks
        self._is_sliding = False  # the last command moved a slider
        self._needs_scene = self._needs_frame = False
        self._arithmetic: LiveTrace | None = None
        self._forward_rows = 0  # that have been shown since training ended
        self._dragged: dict[int, float] = {}
        self._epoch_due = self._frame_due = 0.0
        self._epoch_seconds = FRAME_SECONDS

    def serve(self, commands: "SimpleQueue[Command]") -> None:
        while True:
            with suppress(Empty):
                self.obey(commands.get(timeout=self.seconds_until_work))
                for _ in range(commands.qsize()):  # a burst of changes is compiled only once
                    self.obey(commands.get())
            self.work()

    def obey(self, command: Command) -> None:
        if command["do"] == "confirm":  # that all the commands before it have been obeyed
            self._send(make_message("confirmed", None))
            return
        with self._show_errors_on_page(is_command=True):
            self._dragged, self._needs_frame = {}, True
            if not self._try_spec_editing_command(command):
                self._is_held &= command["do"] in ("speed", "pause")
                self._compile_current_spec()
                self._handle_run_command(command)
                self._is_stale |= command["do"] in ("play", "reset") and self.session.is_outdated

    def work(self) -> None:
        """Compiles a changed spec, trains for a moment, and sends a frame if one is due."""
        with self._show_errors_on_page(is_command=False):
            self._compile_current_spec()
            if self._is_training and self.session.run:
                self._train_due_epochs(self.session.run)
            if scene := self.session.scene:
                self.is_playing &= not scene.run.done  # or the next change would start training
                if not self.is_playing and scene.widen_surface():
                    self._needs_scene = self._needs_frame = True
            if self._needs_frame and self.session.scene and time.perf_counter() >= self._frame_due:
                self._send_frame_to_page(self.session.scene)
        with self._show_errors_on_page(is_command=False):
            self._send(make_message("state", self._training_state_json()))

    def _try_spec_editing_command(self, command: Command) -> bool:
        """Carries out a command if it changes the spec, and returns whether it did."""
        session, folder = self.session, self.session.folder
        was_sliding, self._is_sliding = self._is_sliding, False
        match command:
            case {"do": "open", "text": text, "name": name, "edition": edition, "held": held}:
                session.version, self._edition = SpecVersion(text, name), edition
                self._is_stale, self._is_held = True, held
                if command.get("new"):
                    session.forget_choices()
            case {"do": "control", "name": str(name), "value": str() | int() | float() as value}:
                layer, self._is_sliding = command.get("layer", 0), name in ARGUMENTS
                if not (was_sliding and self._is_sliding):
                    self._compile_current_spec()  # its run supplies what the text leaves unstated
                session.following.pin_menu_choice("candidate")
                move = partial(Controls.set_control, name=name, value=value, layer=layer)
                self._rewrite_spec_and_report(move, "control", gesture=f"{name}{layer}")
            case {"do": "data", "name": str(name)} if name in data.list_examples():
                text, copies = folder.load_example(name)
                session.version = SpecVersion(text, name)
                session.forget_choices()
                self._send_rewritten_spec("example")
                self._send_remarks(describe_renamed_files(copies, "The example's"))
                self.is_playing = False  # so that a worked example can be followed from its start
            case {"do": "data", "name": str(name)}:
                self._rewrite_spec_and_report(
                    partial(data.use_generated_data, name=name, folder=folder), "data"
                )
            case {"do": "files", "files": dict(files), "withSpec": bool(has_spec)}:
                names = {dropped: str(name) for dropped, name in files.items()}
                self._use_dropped_files(names, has_spec)
            case {"do": "unset"}:
                self._rewrite_spec_and_report(Controls.unset_free_weights, "weights")
            case {"do": "follow", "name": str(menu), "index": int(index)} if menu in MENUS:
                session.following.choose(menu, index)
                self._is_stale = True
            case _:
                return False
        return True

    def _handle_run_command(self, command: Command) -> None:
        match command, self.session.scene:
            case {"do": "speed", "value": int() | float() as speed}, _ if 0 <= speed < math.inf:
                self.speed, self._epoch_due = speed, 0.0
            case {"do": "close"}, _:
                self._show_trace(None)
            case {"do": "pause"}, _:
                self.is_playing = False
            case {"do": "play" | "reset" as button}, Scene(run=run):
                self._show_trace(None)
                if button == "reset" or run.done:
                    self._is_stale |= bool(run.changes)  # new settings may keep another network
                    run.reset()
                self.is_playing, self._epoch_due = button == "play" and not run.done, 0.0
            case {"do": "epoch"}, Scene(run=run):
                self._show_trace(None)
                self.is_playing = False
                if run.done:
                    self._raise_if_run_diverged(run)
                    self._send_remarks(["Training has ended. Press Reset, or change `stop`."])
                else:
                    run.advance(run.epoch + 1)
            case {"do": "row" | "batch" as stride}, Scene() as scene:
                self.is_playing = False
                self._trace_next_row(scene, to_update=stride == "batch")
            case {"do": "drag", "place": int(place), "value": value}, Scene(run=run):
                self._raise_if_run_diverged(run)
                self._dragged = self._map_weights_by_index([place], [value])
            case {"do": "weights", "places": list(places), "values": list(values)}, Scene(run=run):
                if not command.get("afresh"):
                    self._raise_if_run_diverged(run)
                start = run.first_weights if command.get("afresh") else self._weights_in_view(run)
                changed = self._map_weights_by_index(places, values)
                set_weights = partial(Controls.write_starting_weights, start=start, changed=changed)
                self._rewrite_spec_and_report(set_weights, "weights", gesture="weights")
                run.reset()  # even if the spec already had these weights
                for menu in MENUS:  # the layers that are not stated must keep their weights
                    self.session.following.pin_menu_choice(menu)
                self.is_playing |= bool(command.get("afresh"))
            case {"do": "point", "at": [x, y], "class": int(label)}, Scene() as scene:
                self._add_clicked_data_point(scene, float(x), float(y), label)
            case {"do": "model", "spec": spec}, Scene(run=run):
                self.is_playing = False  # so that the scores in view stay those of the file
                self._send(make_message("download", self._pack_model(run, spec)))
            case {"do": "model"}, None:
                for fault in (x for x in self.session.diagnostics if x.severity == "error"):
                    raise SpecError(
                        replace(fault, message=f"its spec has an error: {fault.message}")
                    )

    def _use_dropped_files(self, files: dict[str, str], has_spec: bool) -> None:
        """Makes the spec read the dropped files, or else writes new data lines for the first."""
        session = self.session
        earlier, remarks = session.version.text, []
        drop = DroppedFileRewriter(session)
        text, spare = drop.rewrite_for_files(earlier, files)
        if len(spare) < len(files) or has_spec:
            session.version, remarks = session.version._replace(text=text), drop.remarks
            self._send_rewritten_spec("files" if find_data_path(earlier) or has_spec else "data")
        elif spare:
            starter = drop.make_starter_spec(files[spare.pop(0)])
            remarks = session.rewrite(partial(data.use_starter_spec, starter=starter))
            self._send_rewritten_spec("data")
        unread = [f"The spec does not read {listing(spare)}."] if spare else []
        self._send_remarks([*describe_renamed_files(files, "Your"), *remarks, *unread])

    def _rewrite_spec_and_report(
        self, change: Callable[[Controls], None], cause: str, gesture: str | None = None
    ) -> None:
        remarks = self.session.rewrite(change)
        self._send_rewritten_spec(cause, gesture)
        self._send_remarks(remarks)

    def _send_remarks(self, sentences: list[str]) -> None:
        if sentences:
            self._send(make_notice_message(visible(" ".join(sentences))))

    def _send_rewritten_spec(self, cause: str, gesture: str | None = None) -> None:
        self._is_stale, self._is_held = True, False
        details = {"edition": self._edition, "cause": cause, "gesture": gesture}
        self._send(make_message("rewrite", self.session.version._asdict() | details))

    def _compile_current_spec(self) -> None:
        session = self.session
        if not self._is_stale:
            return
        self._is_stale = self._is_held
        compiled = None if self._is_held else session.check()
        if compiled:
            self._send(
                make_message("check", session.editor_state_json())
            )  # sooner than the kernel is ready
            earlier = session.scene
            session.start(compiled)
            if session.scene is not earlier:
                self._show_trace(None)
                self._needs_scene = self._needs_frame = True
                self._epoch_due = self._frame_due = 0.0
                self._epoch_seconds = FRAME_SECONDS
        self._send(make_message("check", session.editor_state_json()))

    @property
    def _is_training(self) -> bool:
        run = self.session.run
        return self.is_playing and run is not None and not run.done and not self._dragged

    @property
    def seconds_until_work(self) -> float:
        """How long the loop may wait for a command before `work` is due."""
        now = time.perf_counter()
        times = [self._epoch_due] if self._is_training else []
        times += [self._frame_due] if self._needs_frame and self.session.scene else []
        return max(0, min([now + IDLE_SECONDS, *times]) - now)

    def _train_due_epochs(self, run: LiveRun) -> None:
        """Trains the epochs that are due, but no more than fit between two frames."""
        began, first = time.perf_counter(), run.epoch
        if began < self._epoch_due:
            return
        count = max(1, int(FRAME_SECONDS / 2 / self._epoch_seconds))
        if self.speed:
            # Time that a slow frame took is made up, but not that of a pause.
            self._epoch_due = max(self._epoch_due or began, began - 4 * FRAME_SECONDS)
            count = min(count, 1 + int((began - self._epoch_due) * self.speed))
        run.advance(last := first + count)
        # A run that records its path trains only one epoch at a call.
        while run.epoch < last and not run.done and time.perf_counter() < began + FRAME_SECONDS / 2:
            run.advance(last)
        self._epoch_seconds = measure_seconds_since(began) / max(1, run.epoch - first)
        self._epoch_due += (run.epoch - first) / self.speed if self.speed else 0
        self._needs_frame = True

    def _send_frame_to_page(self, scene: Scene) -> None:
        began, weights = time.perf_counter(), self._weights_in_view(scene.run).copy()
        weights[list(self._dragged)] = list(self._dragged.values())
        self._needs_frame = False
        frame = make_message("frame", scene.pack_frame(weights, self._is_training))
        if self._needs_scene:  # only now, or a Stop would leave it among the last run's pictures
            self._needs_scene, packing = False, time.perf_counter()
            self._send(make_message("scene", self.session.pack()))
            began += time.perf_counter() - packing
        self._send(frame)
        # Drawing leaves half of the time to training, or less if the chosen speed needs little.
        left = min(0.5, 0.1 + 2 * self.speed * self._epoch_seconds) if self.speed else 0.5
        seconds = (time.perf_counter() - began) / (1 - left)
        self._frame_due = began + max(0.9 * FRAME_SECONDS, seconds)  # in step with the epochs

    def _weights_in_view(self, run: LiveRun) -> Floats:
        return self._arithmetic.weights if self._arithmetic else run.weights

    def _trace_next_row(self, scene: Scene, to_update: bool) -> None:
        """Shows the next row's arithmetic, and updates the weights at the batch's last row.

        Once training has ended, only each row's forward pass is shown.
        """
        from nnspec.playground.arithmetic import (
            LiveTrace,  # slow to import, so a page starts without it
        )

        arithmetic, run = self._arithmetic, scene.run
        if arithmetic and not arithmetic.is_at_last_row:
            arithmetic.row += 1
        elif step := run.preview_step():
            arithmetic = LiveTrace(scene, step)
        else:
            rows = run.rows.train[[self._forward_rows % len(run.rows.train)]]
            self._forward_rows += 1
            run.step()  # in which an optimiser may find that it has finished
            arithmetic = LiveTrace(scene, record_forward_pass(run.setup, rows, run.weights))
        arithmetic.row = len(arithmetic.step.rows) - 1 if to_update else arithmetic.row
        if arithmetic.is_at_last_row and not run.done:
            run.step()
        self._show_trace(arithmetic)

    def _show_trace(self, arithmetic: "LiveTrace | None") -> None:
        self._arithmetic, scene, content = arithmetic, self.session.scene, None
        if arithmetic and scene:
            content = arithmetic.pack() | scene.batch_row_json(arithmetic.step, arithmetic.row)
        self._send(make_message("arithmetic", content))

    def _map_weights_by_index(self, places: list[int], values: list[float]) -> dict[int, float]:
        self._require_valid_spec()
        count = len(self.session.run.first_weights) if self.session.run else 0
        if not all(isinstance(value, int | float) for value in values):
            raise error("wrong-call", "that weight is not a number", help="press Reset first")
        return {at: float(x) for at, x in zip(places, values, strict=False) if at in range(count)}

    def _raise_if_run_diverged(self, run: LiveRun) -> None:
        if run.has_diverged:
            raise error("wrong-call", "training has diverged", help="press Reset first")

    def _add_clicked_data_point(self, scene: Scene, x: float, y: float, label: int) -> None:
        self._require_valid_spec()
        regions, session = scene.regions, self.session
        if not (regions and session.can_add_points):
            raise error("wrong-call", "points cannot be added to this data")
        cells = regions.row_from_click(x, y, label)
        add_point = partial(data.add_point, cells=cells, folder=session.folder, memo=session.memo)
        self._rewrite_spec_and_report(add_point, "point")
        if deals_rows(scene.run.plan.split):
            self._send_remarks([_DEALT_AGAIN])

    def _require_valid_spec(self) -> None:
        if not self.session.is_spec_valid_and_shown:
            raise error("wrong-call", "the spec has an error", help="mend that first")

    def _pack_model(self, run: LiveRun, spec: str) -> Json:
        if (model := run.result(self._weights_in_view(run)).model) is None:
            raise error("no-model", "training diverged, so there is no model")
        with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
            model.save(path := Path(scratch, "model.safetensors"))
            name = Path(spec).with_suffix(path.suffix).name
            return {"name": name, "bytes": b64encode(path.read_bytes()).decode()}

    def _training_state_json(self) -> Json:
        run, sentences, is_fault = self.session.run, [], False
        if self._is_held:
            sentences.append("Stopped. Change the spec, or press Play to try it again.")
        elif run and not self.session.is_spec_valid_and_shown:
            sentences.append("The pictures are those of the last spec that had no error.")
        elif run and run.done:
            sentences, is_fault = self.session.following.describe_ending(run)
            kept = run.network().stopped.kept_epoch
            if kept != run.epoch and not (run.has_diverged or self._arithmetic):
                sentences.append(f"Showing epoch {kept:,}, the best on validation.")
        elif run and not self.is_playing and (warning := describe_runaway_loss(run)):
            sentences, is_fault = [warning], True
        if run and run.changes and not run.has_diverged:
            sentences.append(f"Changed in epoch {run.changes[-1]:,}; Reset for the spec's own run.")
        return {
            "playing": self.is_playing and run is not None and not run.done,
            "speed": self.speed,
            "status": " ".join(sentences),
            "fault": is_fault,
        }

    @contextmanager
    def _show_errors_on_page(self, is_command: bool) -> Iterator[None]:
        """Catches any error in the block and shows it on the page, so that the worker survives."""
        try:
            with np.errstate(all="ignore"):
                yield
        except BrokenPipeError:
            raise
        except SpecError as fault:
            self.is_playing &= is_command
            self._send(make_notice_message(format_error_as_sentence(fault), is_fault=True))
        except Exception as fault:
            self.is_playing = self._needs_frame = False
            traceback.print_exc()
            cause = brief(visible(f"{type(fault).__name__}: {fault}"), 200)
            self._send(
                make_notice_message(f"That failed with {cause}. {self._log} has more.", True)
            )
