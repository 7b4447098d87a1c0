"""The `nnspec` command. Each subcommand is a module here that defines `command`."""

import os
import sys
import traceback
from importlib import import_module
from typing import Any

import click

from nnspec import __version__
from nnspec.cli.shared import Status, show_diagnostics
from nnspec.diagnostics import Diagnostic, Span, SpecError, nearest

COMMANDS = (
    *("run", "check", "plan", "trace"),
    *("predict", "evaluate", "report", "export"),
    *("init", "examples", "plugins", "fmt", "lsp"),
)


class Commands(click.Group):
    """Imports a command only when it is wanted, and turns every failure into an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        meant = "run " + args[0] if args[0].endswith(".nn") else nearest(args[0], COMMANDS)
        if meant and args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # so that a closed pipe or a full disk is met here
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as failure:
            ctx.exit(_explain(failure))


def _explain(failure: BaseException) -> Status:
    match failure:
        case KeyboardInterrupt() | click.Abort():
            click.echo("interrupted", err=True)
            return Status.INTERRUPTED
        case BrokenPipeError():
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return Status.CLOSED_PIPE
        case SpecError():
            show_diagnostics(failure.diagnostics)
        case OSError():
            span = Span(str(failure.filename)) if failure.filename else None
            show_diagnostics([Diagnostic("file", (failure.strerror or str(failure)).lower(), span)])
        case MemoryError():
            advice = "use a smaller network, fewer restarts or a lower `--jobs`"
            show_diagnostics([Diagnostic("memory", "there is not enough memory", help=advice)])
        case _:
            traceback.print_exception(failure)
            message = f"nnspec {__version__}, or a plugin named above, has a bug"
            advice = "report it with the lines above, the command and the spec"
            show_diagnostics([Diagnostic("internal", message, help=advice)])
            return Status.BUG
    return Status.WRONG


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
