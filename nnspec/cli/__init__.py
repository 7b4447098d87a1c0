"""The `nnspec` command. It finds its subcommands, and explains their failures."""

import os
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise, takewhile
from pkgutil import resolve_name
from typing import Any

import click

from nnspec.cli import streams
from nnspec.cli.shared import OWES_JSON, Status, print_json, say, show_diagnostics
from nnspec.diagnostics import Diagnostic, Span, SpecError, SpecWarning, nearest
from nnspec.support.version import __version__
from nnspec.wording import visible

COMMANDS = {
    "run": "run:command",
    "compare": "compare:command",
    "grade": "grade:command",
    "play": "specs:play",
    "check": "specs:check",
    "plan": "specs:plan",
    "trace": "specs:trace",
    "predict": "predict:predict",
    "explain": "predict:explain",
    "evaluate": "applying:evaluate",
    "report": "applying:report",
    "export": "applying:export",
    "init": "specs:init",
    "examples": "examples:command",
    "plugins": "plugins:command",
    "fmt": "specs:fmt",
    "lsp": "specs:lsp",
}


class Commands(click.Group):
    """Imports a command only when it is wanted, and turns every failure into an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = resolve_name(f"{__name__}.{COMMANDS[cmd_name]}")
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        meant = "run " + args[0] if args[0].endswith(".nn") else nearest(args[0], COMMANDS)
        if meant and args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **options: Any) -> Any:
        # The commands print each diagnostic themselves.
        with streams.prepare(), warnings.catch_warnings(action="ignore", category=SpecWarning):
            return super().main(*args, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[OWES_JSON] = _asks_for_json(args)
        with _handle_failures(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _handle_failures(ctx):
            return super().invoke(ctx)


def _asks_for_json(args: list[str]) -> bool:
    """Looks for a request for JSON in the raw words, since a wrong call is never fully parsed."""
    words = [word.lower() for word in takewhile(lambda word: word != "--", args)]
    return "--json" in words or "--format=json" in words or ("--format", "json") in pairwise(words)


@contextmanager
def _handle_failures(ctx: click.Context) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            streams.flush_output()
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
        raise
    except click.UsageError as failure:
        _print_failure_json(ctx, [Diagnostic("wrong-call", failure.format_message())])
        raise click.UsageError(visible(failure.format_message()), failure.ctx) from None
    except (Exception, KeyboardInterrupt) as failure:
        status, diagnostics = _diagnose(failure)
        show_diagnostics(diagnostics)
        _print_failure_json(ctx, diagnostics)
        ctx.exit(status)


def _print_failure_json(ctx: click.Context, diagnostics: Sequence[Diagnostic]) -> None:
    """Prints what went wrong as JSON, if a program is waiting for some."""
    if ctx.meta[OWES_JSON]:
        entries = [diagnostic.to_json() for diagnostic in diagnostics]
        with suppress(OSError):
            print_json(entries if ctx.invoked_subcommand == "check" else {"diagnostics": entries})
        with suppress(OSError):
            streams.flush_output()


def _diagnose(failure: BaseException) -> tuple[Status, Sequence[Diagnostic]]:
    from nnspec.support.resources import has_spare_memory

    match failure:
        case KeyboardInterrupt() | click.Abort():
            return Status.INTERRUPTED, [Diagnostic("interrupted", "Ctrl-C ended the command")]
        case OSError() if streams.is_closed_pipe(failure):
            return Status.CLOSED_PIPE, []
        case SpecError():
            return Status.WRONG, failure.diagnostics
        case OSError():
            span = Span(str(failure.filename)) if failure.filename else None
            cause = (failure.strerror or str(failure)).lower()
            return Status.WRONG, [Diagnostic("file", cause, span)]
        # Short of memory, a library may fail to load or a thread to start, with any error.
        case _ if isinstance(failure, MemoryError) or not has_spare_memory():
            advice = "allow more, or use fewer rows, a smaller network or a lower `--jobs`"
            return Status.WRONG, [Diagnostic("memory", "there is not enough memory", help=advice)]
        case _:
            for line in "".join(traceback.format_exception(failure)).splitlines():
                say(line, stderr=True)
            message = f"nnspec {__version__}, or a plugin named above, has a bug"
            advice = "report it with the lines above, the command and the spec"
            return Status.BUG, [Diagnostic("internal", message, help=advice)]


@click.group(
    "nnspec",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with: nnspec run xor.nn",
)
@click.version_option(__version__, message="%(prog)s %(version)s", prog_name="nnspec")
def main() -> None:
    """A compiler for feed-forward neural networks."""
    # Cores go to whole runs, so BLAS need not start threads of its own when NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own pool reserves a gigabyte of addresses at a time, which a limit may not allow.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
