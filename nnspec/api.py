"""nnspec from Python: `run`, `compile` and `load`."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnspec.compiler import Compilation, Compiled, Memo
from nnspec.diagnostics import Diagnostic, SpecError, error, nearest, warn_of, without_notes
from nnspec.language.source import MAX_CHARACTERS
from nnspec.lowering import EarlierModel
from nnspec.model import Model, load
from nnspec.plan import Plan
from nnspec.registry import (
    CheckedPlugins,
    Plugins,
    Registry,
    check_plugins,
    load_registry,
    plugin_files,
)
from nnspec.report.progress import show_progress
from nnspec.support import examples
from nnspec.support.files import check_destination, check_safetensors_name, digests
from nnspec.table import Table, table_from
from nnspec.table.text import read_lines
from nnspec.training import Interrupted, Observer, Result, Training, Workspace
from nnspec.training.checkpoint import holds_progress

if TYPE_CHECKING:
    from nnspec.report.worked_trace import Trace

__all__ = ["Interrupted", "Program", "compile", "compile_file", "load", "read_spec", "run"]

ENGINES = ("native", "numpy")
MOST_SEED = 2**63 - 1
MOST_SPARE_BYTES = 2**26  # of a caller's numbers that are copied without asking which a spec reads

File = str | PathLike[str]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A spec that has been checked against its data, ready to train."""

    checked: Compiled  # before the recipe discovers any columns
    diagnostics: tuple[Diagnostic, ...]  # warnings and notes
    files: tuple[Path, ...]  # the spec, its data, its plugins and any model to start from
    digests: Mapping[Path, str | None]  # of the files, as they were read
    seconds: float  # that reading and checking took

    @cached_property
    def compiled(self) -> Compiled:
        """The spec with any columns that the recipe discovers, which takes a moment's training."""
        if self.checked.recipe is None:
            return self.checked
        from nnspec.training.discovery import discover_columns  # slow to import

        return discover_columns(self.checked)

    @property
    def plan(self) -> Plan:
        return self.compiled.plan

    @property
    def registry(self) -> Registry:
        return self.checked.registry

    def run(
        self,
        *,
        engine: str = "native",
        jobs: int | None = None,
        cluster: str | None = None,
        checkpoint: File | None = None,
        watch: bool = False,
        observer: Observer | None = None,
        progress: bool = True,
    ) -> Result:
        """Trains, with the options of `nnspec run`.

        `watch` records weights along the way, for a report. `observer` is called with the progress
        ten times a second. Without one, a long run shows its `progress` on a terminal or in a
        notebook. Divergence and a failed `expect` show in `Result.passed`.
        """
        showing = show_progress() if progress and observer is None else nullcontext(observer)
        with showing as observe, self._start(engine, jobs, cluster, checkpoint, watch) as training:
            result = training.result(observe)
        if result.interrupted:
            raise Interrupted(result)
        return result

    def start(
        self,
        *,
        engine: str = "native",
        jobs: int | None = None,
        cluster: str | None = None,
        checkpoint: File | None = None,
        watch: bool = False,
        paused: bool = False,
    ) -> Training:
        """Starts what `run` does in the background, and gives a handle to step, read or cancel it.

        With `paused`, it returns once the first network stands at its starting weights.
        """
        return self._start(engine, jobs, cluster, checkpoint, watch, paused=paused, readable=True)

    def trace(
        self,
        steps: int = 1,
        *,
        digits: int = 4,
        limit: int | None = None,
        worksheet: bool = False,
        engine: str = "native",
    ) -> "Trace":
        """Works out the first updates with every number, with the options of `nnspec trace`."""
        from nnspec.report.worked_trace import Trace  # these are slow to import
        from nnspec.training.recording import Recording

        _check_engine(engine)
        count, digits = (
            check_whole("steps", steps, 1, 10**6),
            check_whole("digits", digits, 1, 17),
        )
        limit = None if limit is None else check_whole("limit", limit, 1, 10**6)
        return Trace(Recording(self.compiled, count, engine), digits, limit, worksheet)

    def _start(
        self,
        engine: str,
        jobs: int | None,
        cluster: str | None,
        checkpoint: File | None,
        watch: bool,
        *,
        paused: bool = False,
        readable: bool = False,
    ) -> Training:
        _check_engine(engine)
        jobs = None if jobs is None else check_whole("jobs", jobs, 1, 4096)
        began, path = time.perf_counter(), None if checkpoint is None else Path(checkpoint)
        if path:
            check_destination(path, self.files)
            check_safetensors_name(path, "a checkpoint")
        # A checkpoint has the columns that its run discovered.
        compiled = self.checked if path and holds_progress(path) else self.compiled
        return Training(
            compiled,
            Workspace.of(compiled, engine, watch),
            lambda result: self._complete_result(result, time.perf_counter() - began),
            jobs=jobs,
            cluster=cluster,
            checkpoint=path,
            paused=paused,
            readable=readable,
        )

    def _complete_result(self, result: Result, seconds: float) -> Result:
        """Adds what is known from reading and checking the spec, and the display in a notebook."""
        known = {diagnostic.message for diagnostic in self.diagnostics}
        news = (diagnostic for diagnostic in result.diagnostics if diagnostic.message not in known)
        return replace(
            result,
            digests=self.digests,
            display=_notebook_html,
            diagnostics=(*self.diagnostics, *news),
            seconds={"read": self.seconds, **result.seconds, "total": self.seconds + seconds},
        )

    def __repr__(self) -> str:
        return f"<Program {self.checked.name!r} on {len(self.checked.dataset.table):,} rows>"


def run(
    spec: File,
    *,
    data: object = None,
    data_dir: File | None = None,
    plugins: Plugins = (),
    seed: int | None = None,
    from_model: Model | File | None = None,
    **options: Any,
) -> Result:
    """Compiles a spec's file and trains it. The other options are those of `Program.run`."""
    given = {"data": data, "plugins": plugins, "seed": seed, "from_model": from_model}
    return compile_file(spec, data_dir=data_dir, **given).run(**options)


def compile(
    text: str,
    *,
    data: object = None,
    data_dir: File | None = None,
    plugins: Plugins = (),
    seed: int | None = None,
    from_model: Model | File | None = None,
    name: str = "<spec>",
) -> Program:
    """Checks a spec's text. Errors raise SpecError, and each warning is a SpecWarning.

    `data`, a frame, an array or a dict of columns, takes the place of the `data` statement. Files
    are looked for in `data_dir`, which is the current folder by default. With `from_model`, a
    model or its file, training starts from that model's weights and keeps its encoders.
    `plugins` are Python files, or objects by their kind, such as `{"activations": [bent]}`.
    """
    if not isinstance(text, str) or names_spec_file(text):
        advice = "pass a file to `nnspec.run` or `nnspec.api.compile_file`"
        raise error("wrong-call", "`compile` takes the text of a spec", help=advice)
    began, plugins = time.time(), check_plugins(plugins)
    earlier = None if from_model is None else _load_starting_model(from_model, plugins)
    table = data if data is None or isinstance(data, Table) else table_from(data)
    spec = Compilation.from_text(text, name, Path(data_dir or ""), load_registry(plugins))
    models = [Path(from_model)] if isinstance(from_model, str | PathLike) else []
    spec = _copy_borrowed_columns(replace(spec, table=table, earlier=earlier))
    del table  # which may be all that holds the originals
    return build_program(spec, seed, [*plugin_files(plugins), *models], began)


def _copy_borrowed_columns(spec: Compilation) -> Compilation:
    """Gives a spec its own copy of the caller's numbers, so that no later edit reaches a run."""
    if spec.table is None:
        return spec
    columns = spec.table.borrowed_columns
    leaves_some_out = "inputs" in spec.settings or "ignore" in spec.settings
    if leaves_some_out and sum(x.cells.nbytes for x in columns) > MOST_SPARE_BYTES:
        dataset = replace(spec, memo=Memo()).posed.problem.dataset
        columns = [x for x in columns if dataset is None or x.name in dataset.table]
    return replace(spec, table=spec.table.with_own_cells(columns))


def names_spec_file(text: str) -> bool:
    """Tells whether a text is the name of a spec's file, and not a spec."""
    return text.endswith(".nn") and len(text.split()) == 1


def build_program(spec: Compilation, seed: object, files: Iterable[Path], began: float) -> Program:
    """Compiles settings, and warns as `compile` does. The other `files` were read since `began`."""
    checked_seed = None if seed is None else check_whole("seed", seed, 0, MOST_SEED)
    compiled = replace(spec, seed=checked_seed).compiled
    read = (*compiled.files, *files)
    warn_of(without_notes(compiled.diagnostics))
    return Program(compiled, compiled.diagnostics, read, digests(read, began), time.time() - began)


def _load_starting_model(given: Model | File, plugins: CheckedPlugins) -> EarlierModel:
    if isinstance(given, Model):
        name, model = "the model", given
    elif isinstance(given, str | PathLike):
        name, model = f"`{given}`", load(given, plugins)
    else:
        raise error("wrong-call", "`from_model` must be a model, or the name of a saved one")
    source, parts = model.source, (model.encoding, model.network, model.committee, model.plugins)
    data = replace(source.data, reader=source.reader)
    record = source.forecast, source.recorded_plan(), source.seen, source.styles
    columns = source.labels, source.headings, source.picture, source.label_counts
    return EarlierModel(name, *parts, data, *record, *columns)


def compile_file(spec: File, *, data_dir: File | None = None, **options: Any) -> Program:
    """Compiles a spec's file or, if no file here has the name, the bundled example."""
    path, notes = find_spec(spec)
    moment = time.time()
    text, digest = read_spec(path), digests([path], moment)
    try:
        program = compile(text, data_dir=data_dir or path.parent, name=str(spec), **options)
    except SpecError as fault:
        raise SpecError(*notes, *fault.diagnostics) from None
    return replace(
        program,
        diagnostics=(*notes, *program.diagnostics),
        files=(path, *program.files),
        digests={**digest, **program.digests},
    )


def find_spec(spec: File) -> tuple[Path, list[Diagnostic]]:
    """Finds the file of this name or else, with a note that says so, the bundled example."""
    if _looks_like_spec_text(spec):
        advice = "pass a spec's text to `nnspec.compile`"
        raise error("wrong-call", "this takes the name of a spec's file", help=advice)
    if not Path(spec).exists() and (example := examples.bundled().get(str(spec))):
        message = f"there is no `{spec}` here, so this is the bundled example"
        advice = f"`nnspec examples {spec}` copies it here"
        return example, [Diagnostic("example", message, help=advice, severity="note")]
    return Path(spec), []


def _looks_like_spec_text(spec: File) -> bool:
    has_statements = isinstance(spec, str) and re.search(r"[;{]|\b(predict|data) ", spec)
    is_name = str(spec).endswith(".nn") or os.path.exists(spec)  # noqa: PTH110 (takes any length)
    return "\n" in str(spec) or bool(has_statements and not is_name)


def read_spec(path: Path) -> str:
    """Reads a spec's text, and cuts it off just past the limit on its length."""
    if not path.exists():
        neighbours = (other.name for other in path.parent.glob("*.nn"))
        near = nearest(path.name, [*neighbours, *examples.bundled()])
        advice = f"the nearest name is `{near}`" if near else "`nnspec examples` lists some specs"
        raise error("missing-file", f"there is no spec `{path}`", help=advice)
    if not path.is_file():
        raise error("not-a-spec", f"`{path}` is {'a folder' if path.is_dir() else 'not a file'}")
    lines, size = [], 0
    try:
        for line in read_lines(str(path)):
            lines.append(line)
            if (size := size + len(line)) > MAX_CHARACTERS:
                break
    except SpecError as fault:  # its advice is on the options of a reader
        unreadable, advice = fault.diagnostics[0], "a spec is plain text; save it as UTF-8"
        raise error("not-a-spec", unreadable.message, unreadable.span, advice) from None
    return "".join(lines)


def _notebook_html(result: Result) -> str:
    from nnspec.report.notebook import render_result_as_html  # slow to import, and seldom needed

    return render_result_as_html(result)


def _check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise error("wrong-call", f"`engine` must be `native` or `numpy`, not `{engine}`")


def check_whole(name: str, value: Any, least: int, most: int) -> int:
    """Returns a caller's option as an int, or raises SpecError if it is not one in this range."""
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise error("wrong-call", f"`{name}` must be a whole number from {least} to {most:,}")
    return int(value)
