"""The worker's spec: its text, the compiler's messages on it, and the run that is in view."""

from collections.abc import Callable, Hashable
from contextlib import suppress

from nnspec.compiler import Compiled, Memo, compile_spec
from nnspec.compiler.context import stamps
from nnspec.dataset import path_of
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.language.editing import SpecEditor
from nnspec.playground import data
from nnspec.playground.controls import Controls
from nnspec.playground.document import SpecVersion
from nnspec.playground.folder import Folder
from nnspec.playground.following import ViewSelection, note_what_the_page_omits
from nnspec.playground.messages import Json
from nnspec.playground.scene import Scene
from nnspec.playground.settings import describe_run_settings
from nnspec.registry import CheckedPlugins, load_registry
from nnspec.training.live import LiveRun
from nnspec.training.rehearsal import Rehearsed
from nnspec.wording import visible


class Session:
    """The spec that the page shows, and its run. If the text has an error, the last run stays."""

    def __init__(self, folder: Folder, plugins: CheckedPlugins, rehearsed: Rehearsed) -> None:
        self.folder, self.memo, self._rehearsed = folder, Memo(), rehearsed
        self.registry = load_registry(plugins, folder.locate)
        self.version = SpecVersion("", "")
        self.diagnostics: list[Diagnostic] = []
        self.scene: Scene | None = None
        self.following = ViewSelection(rehearsed)
        self._set_aside: dict[str, float] = {}  # controls' values that the optimiser cannot take
        self._stamps: Hashable = None  # of the run's files, as they were when it was compiled

    @property
    def run(self) -> LiveRun | None:
        return self.scene.run if self.scene else None

    @property
    def is_spec_valid_and_shown(self) -> bool:
        """Whether the spec's current text has no errors and is the text of the run shown."""
        if self.run is None or any(x.severity == "error" for x in self.diagnostics):
            return False
        return self.run.compiled.text == self.version.text

    @property
    def is_outdated(self) -> bool:
        """Whether a new run is needed: there is none, or the spec or its files have changed."""
        run = self.run if self.is_spec_valid_and_shown else None
        return run is None or stamps(run.compiled.files) != self._stamps

    def forget_choices(self) -> None:
        """Forgets what was chosen for the last spec, since another has been opened."""
        self.following, self._set_aside = ViewSelection(self._rehearsed), {}

    def check(self) -> Compiled | None:
        """Compiles the text, and keeps the compiler's messages. Returns None if it has an error."""
        text, name = self.version
        try:
            compiled = compile_spec(text, name, self.folder.home, self.registry, memo=self.memo)
        except SpecError as fault:
            self.diagnostics = list(fault.diagnostics)
            return None
        self.diagnostics, self._stamps = list(compiled.diagnostics), stamps(compiled.files)
        return compiled

    def errors(self, text: str) -> list[Diagnostic]:
        """Compiles the given text, and returns its errors without changing the session."""
        try:
            compile_spec(text, self.version.name, self.folder.home, self.registry, memo=self.memo)
        except SpecError as fault:
            return [x for x in fault.diagnostics if x.severity == "error"]
        return []

    def start(self, compiled: Compiled) -> None:
        """Builds the run and its pictures, and continues the earlier run's training if it can."""
        try:
            run = self.following.start(compiled, self.run)
            self.scene = Scene(run, self.following.shown["target"], self.scene)
        except SpecError as fault:
            self.diagnostics = list(fault.diagnostics)
        else:
            notes = [*run.setup.compiled_task.notes, *note_what_the_page_omits(run)]
            self.diagnostics += [note for note in notes if note not in self.diagnostics]

    def rewrite(self, change: Callable[[Controls], None]) -> list[str]:
        """Applies a change to the spec's text, and returns remarks on its side effects."""
        try:
            editor = SpecEditor(self.version.text)
        except SpecError:
            message = "the spec has a syntax error"
            raise error("wrong-call", message, help="mend that first") from None
        change(controls := Controls(editor, self.registry, self.run, self.errors, self._set_aside))
        self.version = self.version._replace(text=editor.text)
        return controls.remarks

    def editor_state_json(self) -> Json:
        """Returns the compiler's messages, the controls' values and their menus, as JSON."""
        registry, values = self.registry, None
        with suppress(SpecError):
            editor = SpecEditor(self.version.text)
            controls = Controls(editor, registry, self.run, self.errors, self._set_aside)
            values = controls.values() | {
                "data": data.name_data(editor, registry),
                "unset": controls.has_free_weights,
                "onlyFullBatch": controls.needs_full_batch,
                "locked": bool(editor.spec.first("candidate")),
            }
        return {
            "diagnostics": list(map(self._diagnostic_to_json, self.diagnostics)),
            "controls": values,
            "menus": {
                "activation": registry.names("activation"),
                "optimiser": registry.names("optimiser"),
                "generated": data.list_generated_sets(registry),
                "examples": data.list_examples(),
            },
        }

    def pack(self) -> Json:
        assert self.scene
        return self.scene.pack() | {
            "following": self.following.menus_json(),
            "settings": describe_run_settings(self.scene.run),
            "takesPoints": self.can_add_points,
        }

    @property
    def can_add_points(self) -> bool:
        """Whether clicking on the picture can add a complete row to the spec's data."""
        regions = self.scene and self.scene.regions
        if not (
            self.run and regions and regions.space.has_two_inputs == bool(regions.target.classes)
        ):
            return False
        plan = self.run.plan
        is_own = plan.data.reader is None or path_of(plan.data.reader) is None
        is_plain = not plan.data.derived and len(plan.targets) == 1 == len(regions.target.columns)
        return is_own and is_plain and not any(x.style.is_date for x in regions.space.fields)

    def _diagnostic_to_json(self, diagnostic: Diagnostic) -> Json:
        span, use = diagnostic.span, diagnostic.used_at
        place = next((x for x in (use, span) if x and x.file == self.version.name and x.line), None)
        other = str(span) if span and span.file != self.version.name else ""
        advice = diagnostic.help or ""
        if diagnostic.code == "missing-file":  # the rest quotes the spec, which is in view
            advice = advice.partition("\n")[0]
        texts = {"message": diagnostic.message, "help": advice, "place": other}
        tray = str(self.folder.tray / "_")[:-1]
        return {
            **{key: visible(x.replace(tray, "").replace("\n", " ")) for key, x in texts.items()},
            "severity": diagnostic.severity,
            "span": place and [place.line, place.column, place.length],
        }
