"""`nnspec trace`."""

from pathlib import Path

import click

from nnspec.cli.shared import (
    FILE,
    console,
    data_dir_option,
    engine_option,
    json_option,
    plugin_option,
    print_json,
    seed_option,
    show_diagnostics,
)


@click.command()
@click.argument("spec", type=FILE)
@click.option(
    "--steps",
    type=click.IntRange(1, 10**6),
    default=1,
    show_default=True,
    metavar="N",
    help="How many updates to show.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["terminal", "markdown", "latex", "json"], case_sensitive=False),
    default="terminal",
    show_default=True,
    help="What to write on standard output.",
)
@click.option("--worksheet", is_flag=True, help="Leave the answers blank.")
@click.option(
    "--digits",
    type=click.IntRange(1, 17),
    default=4,
    show_default=True,
    metavar="N",
    help="Significant digits to show.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 10**6),
    show_default="10, or 3 for a larger network",
    metavar="N",
    help="The most rows of a batch, units of a layer and terms of a sum to show.",
)
@json_option
@seed_option
@engine_option
@plugin_option
@data_dir_option
def command(
    spec: Path,
    steps: int,
    form: str,
    worksheet: bool,
    digits: int,
    limit: int | None,
    as_json: bool,
    seed: int | None,
    engine: str,
    plugins: tuple[Path, ...],
    data_dir: Path | None,
) -> None:
    """Show the first updates as textbook tables, with every number."""
    from nnspec.api import compile_file
    from nnspec.report.trace.document import blanked, latex, markdown, terminal
    from nnspec.report.trace.walkthrough import trace_json, walkthrough
    from nnspec.training.recording import Recording

    if (as_json or form == "json") and (worksheet or form in ("markdown", "latex")):
        raise click.UsageError("JSON holds only the numbers, so it is no worksheet or document")
    program = compile_file(spec, plugins=plugins, data_dir=data_dir, seed=seed)
    show_diagnostics(program.diagnostics)
    recording = Recording(program.compiled, steps, engine)
    blocks = walkthrough(recording, digits, limit)
    blocks = map(blanked, blocks) if worksheet else blocks
    if as_json or form == "json":
        print_json(trace_json(recording))
    elif form == "terminal":
        screen = console()
        for text in terminal(blocks):
            screen.print(text, soft_wrap=True)
    else:
        for line in (markdown if form == "markdown" else latex)(blocks):
            click.echo(line.encode())
    show_diagnostics(recording.notes)
