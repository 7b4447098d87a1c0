"""The commands on specs, apart from `run` and `compare`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, Literal

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, Status, console, print_json, say, show_diagnostics
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.wording import counted

if TYPE_CHECKING:
    from nnspec.compiler import Compiled

_FORMATS = ["terminal", "markdown", "latex", "json"]  # of a trace


@click.command()
@click.argument("specs", metavar="SPEC...", type=FILE, nargs=-1, required=True)
@shared.plugin_option
@shared.data_dir_option
@shared.json_option
def check(specs: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Check specs against their data, without training."""
    from nnspec.api import compile_file

    every: list[Diagnostic] = []
    for spec in specs:
        try:
            diagnostics = compile_file(spec, **options).diagnostics
        except SpecError as fault:
            diagnostics = fault.diagnostics
        every += diagnostics
        if not as_json:
            show_diagnostics(diagnostics)
            say(f"{spec}: {_summarise(diagnostics)}")
    if as_json:
        print_json([diagnostic.to_json() for diagnostic in every])
    if any(diagnostic.severity == "error" for diagnostic in every):
        raise click.exceptions.Exit(Status.WRONG)


def _summarise(diagnostics: tuple[Diagnostic, ...]) -> str:
    severities = [diagnostic.severity for diagnostic in diagnostics]
    errors, warnings = severities.count("error"), severities.count("warning")
    verdict = counted(errors, "error") if errors else "ok"
    return f"{verdict}, {counted(warnings, 'warning')}" if warnings else verdict


@click.command()
@click.argument("spec", type=FILE)
@click.option("--spec", "as_spec", is_flag=True, help="Print it as a spec that states everything.")
@click.option("--ir", is_flag=True, help="Print the LLVM IR that is generated for it.")
@click.option("--assembly", is_flag=True, help="Print its machine code.")
@shared.json_option
@shared.seed_option
@shared.plugin_option
@shared.data_dir_option
def plan(
    spec: Path, as_spec: bool, ir: bool, assembly: bool, as_json: bool, **options: Any
) -> None:
    """Show what a spec compiles to, with every default that it took."""
    from nnspec.api import compile_file
    from nnspec.plan.plan_json import to_json
    from nnspec.report.console import print_lines
    from nnspec.views.plan import describe_plan

    if as_spec + ir + assembly + as_json > 1:
        raise click.UsageError("give only one of --spec, --ir, --assembly and --json")
    program = compile_file(spec, **options)
    compiled = program.compiled
    show_diagnostics(program.diagnostics)
    show_diagnostics(_note_unshown_search(compiled, as_spec, ir or assembly))
    if as_spec:
        click.echo(compiled.to_spec().encode(), nl=False)
    elif ir or assembly:
        click.echo(_list_code(compiled, "ir" if ir else "assembly"))
    elif as_json:
        candidates = {name: plan for name, (plan, _) in compiled.candidates.items()}
        print_json(to_json(compiled.plan, candidates))
    else:
        print_lines(describe_plan(compiled), console())


def _note_unshown_search(compiled: Compiled, as_spec: bool, is_code: bool) -> Iterator[Diagnostic]:
    """Yields a note on the part of a search that the plan does not show."""
    from nnspec.training.search import describe_first_candidate

    if compiled.search is None or (as_spec and compiled.searches_by_recipe):
        return
    if as_spec:
        message = "the defaults of a search differ between candidates, so they stay unwritten"
        advice = "`nnspec run` writes out the winner" if compiled.search.keep == "best" else None
        yield Diagnostic("search", message, None, advice, "note")
    elif is_code or not compiled.candidates:
        message = f"this is {describe_first_candidate(compiled.search)}"
        yield Diagnostic("search", message, severity="note")
    elif compiled.search.dimensions[1:]:
        message = "each candidate is shown with its first choices"
        yield Diagnostic("search", message, severity="note")


def _list_code(compiled: Compiled, form: Literal["ir", "assembly"]) -> str:
    from nnspec.training.prepare import Workspace, prepare
    from nnspec.training.restarts import with_epoch_limits

    workspace = Workspace.of(compiled)
    plan, fitted = with_epoch_limits(compiled.plan, compiled.registry), compiled.fitted
    setup = prepare(workspace, plan, fitted.rows.train, encoding=fitted.encoding)
    return setup.compiled_task.listing(form)


@click.command()
@click.argument("spec", type=FILE)
@shared.count_option("--steps", 10**6, "How many updates to show.", default=1, show_default=True)
@shared.choice_option("--format", _FORMATS, "What to write on standard output.", show_default=True)
@click.option("--worksheet", is_flag=True, help="Leave the answers blank.")
@shared.count_option("--digits", 17, "Significant digits to show.", default=4, show_default=True)
@shared.count_option(
    "--limit",
    10**6,
    "The most rows of a batch, units of a layer and terms of a sum to show.",
    show_default="10, or 3 for a larger network",
)
@shared.json_option
@shared.seed_option
@shared.engine_option
@shared.plugin_option
@shared.data_dir_option
def trace(
    spec: Path,
    steps: int,
    format: str,
    worksheet: bool,
    digits: int,
    limit: int | None,
    as_json: bool,
    engine: str,
    **options: Any,
) -> None:
    """Show the first updates as textbook tables, with every number."""
    from nnspec.api import compile_file
    from nnspec.report.console import print_lines
    from nnspec.report.trace import render_latex, render_markdown, render_terminal
    from nnspec.training.recording import Recording
    from nnspec.views.trace.blocks import blank_out_answers
    from nnspec.views.trace.walkthrough import trace_json, write_walkthrough

    as_json = as_json or format == "json"
    if as_json and (worksheet or format in ("markdown", "latex")):
        raise click.UsageError("JSON holds only the numbers, so it is no worksheet or document")
    program = compile_file(spec, **options)
    show_diagnostics(program.diagnostics)
    recording = Recording(program.compiled, steps, engine)
    blocks = write_walkthrough(recording, digits, limit)
    blocks = map(blank_out_answers, blocks) if worksheet else blocks
    if as_json:
        print_json(trace_json(recording))
    elif format == "terminal":
        print_lines(render_terminal(blocks), console())
    else:
        for line in (render_markdown if format == "markdown" else render_latex)(blocks):
            click.echo(line.encode())
    show_diagnostics(recording.notes)


@click.command()
@click.argument("specs", metavar="SPEC...", type=FILE, nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a spec would change.")
def fmt(specs: tuple[Path, ...], check: bool) -> None:
    """Format specs in place. Comments stay, and so does the meaning."""
    status = Status.DONE
    for spec in specs:
        try:
            status = max(status, _format(spec, check))
        except SpecError as fault:
            show_diagnostics(fault.diagnostics)
            status = Status.WRONG
    raise click.exceptions.Exit(status)


def _format(spec: Path, check: bool) -> Status:
    from nnspec.api import read_spec
    from nnspec.language.formatter import format_spec
    from nnspec.support.files import check_destination, write_file
    from nnspec.table.text import GUESSED_ENCODING, detect_encoding

    text = read_spec(spec)
    tidy = format_spec(text, str(spec))
    if tidy == text:
        return Status.DONE
    if not check:
        check_destination(spec)
        # Windows-1252 is only a guess, so the text keeps its bytes, whatever they mean.
        is_guessed = detect_encoding(str(spec)) == GUESSED_ENCODING
        write_file(spec, tidy.encode(GUESSED_ENCODING) if is_guessed else tidy)
    say(f"{'would format' if check else 'formatted'} {spec}")
    return Status.FAILED if check else Status.DONE


@click.command()
@click.argument("data", type=FILE)
@click.option("-o", "--output", type=FILE, help="Where to write it; `-` only prints it.")
@click.option("--predict", "target", metavar="COLUMN", help="The target, in place of a guess.")
@shared.force_option
@shared.plugin_option
def init(
    data: Path, output: Path | None, target: str | None, force: bool, plugins: tuple[Path, ...]
) -> None:
    """Write a commented starter spec for DATA, named after it, and print it."""
    from nnspec.dataset.starter import write_starter_spec
    from nnspec.registry import load_registry
    from nnspec.support.files import check_destination, write_file

    name = data.absolute().name.removesuffix(".gz").removesuffix(".zip")
    output = output or Path(Path(name).stem + ".nn")
    writes = str(output) != "-"
    if writes:
        # The shell has already made the file, empty, in `nnspec init x.csv > x.nn`.
        is_empty = output.is_file() and not output.stat().st_size
        check_destination(output, [data], replace=force or is_empty)
    folder = output.parent
    text = write_starter_spec(_relate_path(folder, data), folder, load_registry(plugins), target)
    if writes:
        write_file(output, text)
    click.echo(text, nl=False)
    if writes:
        click.echo(err=True)
        say(f"Wrote {output}. Next: nnspec run {output}", stderr=True)


def _relate_path(folder: Path, data: Path) -> str:
    """Gives the data's path from the spec's folder, with the slashes that every system takes."""
    if data.is_absolute() or data.resolve().anchor != folder.resolve().anchor:
        return data.absolute().as_posix()
    path = os.path.relpath(data.parent.resolve() / data.name, folder.resolve())
    return path.replace(os.sep, "/")


@click.command()
@shared.plugin_option
@shared.data_dir_option
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # editors pass it
def lsp(plugins: tuple[Path, ...], data_dir: Path | None) -> None:
    """Serve an editor: diagnostics, completion, help, fixes and formatting."""
    from nnspec.support.extras import require

    require("pygls", "editor", "the language server")
    from nnspec.editor.analysis import Analyser
    from nnspec.editor.server import create_server
    from nnspec.registry import load_registry

    create_server(Analyser(load_registry(plugins), data_dir)).start_io()


@click.command()
@click.argument("spec", type=FILE, required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Listen here.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--publish", type=FILE, metavar="FOLDER", help="Write the page as static files.")
@shared.plugin_option
def play(
    spec: Path | None, port: int, no_browser: bool, publish: Path | None, plugins: tuple[Path, ...]
) -> None:
    """Watch a network learn on a live page, and step through its arithmetic.

    SPEC is a file, or the name of a bundled example such as xor.nn. The page reads no file outside
    the current folder. Ctrl-C ends the command.

    A page that is published trains in each visitor's browser. It holds the spec, its data and the
    plugin files, and any web server can serve it.
    """
    if publish is not None:
        if port or no_browser:
            raise click.UsageError("`--publish` starts no server, so it takes no option of one")
        _publish(spec, plugins, publish)
        return
    from nnspec.playground.launch import launch, write_redirect_page

    with ExitStack() as stack:
        server = stack.enter_context(launch(spec, port, plugins, partial(say, stderr=True)))
        click.echo(server.address)
        say("the page is at that address until you press Ctrl-C", stderr=True)
        if not no_browser:
            url = stack.enter_context(write_redirect_page(server.address))
            Thread(target=click.launch, args=[url], daemon=True).start()
        server.run()


def _publish(spec: Path | None, plugins: tuple[Path, ...], folder: Path) -> None:
    from nnspec.playground.publishing.command import publish
    from nnspec.playground.publishing.lesson import gather_lesson

    lesson = gather_lesson(spec, plugins)
    show_diagnostics(lesson.compiled.diagnostics)
    publish(lesson, folder, partial(say, stderr=True))
