"""`nnspec examples`."""

import re
from pathlib import Path

import click

from nnspec.cli.shared import console, force_option, json_option, print_json, say
from nnspec.diagnostics import error, nearest
from nnspec.support import examples


def _complete_name(_: object, __: object, start: str) -> list[str]:
    return [name for name in examples.bundled() if name.startswith(start)]


@click.command()
@click.argument("names", nargs=-1, shell_complete=_complete_name)
@click.option("--all", "everything", is_flag=True, help="Copy every example.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help="Copy into this folder, not the current one.",
)
@force_option
@json_option
def command(
    names: tuple[str, ...], everything: bool, output: Path | None, force: bool, as_json: bool
) -> None:
    """List the bundled examples, or copy some with their data."""
    if everything or names or output:
        specs = map(_find, names) if names and not everything else examples.bundled().values()
        copies = _copy(list(specs), output or Path(), force)
        if as_json:
            print_json(list(map(str, copies)))
        else:
            for copy in copies:
                say(str(copy))
    elif as_json:
        print_json([{"name": k, "summary": _summarise(v)} for k, v in examples.bundled().items()])
    else:
        _list()


def _list() -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for name, path in examples.bundled().items():
        table.add_row(Text(name), Text(_summarise(path)))
    console().print(table)
    click.echo("\n`nnspec run NAME` runs one, and `nnspec examples NAME` copies it here.", err=True)


def _summarise(path: Path) -> str:
    """Gives the first sentence of the opening comment."""
    from nnspec.language.source import SpecText

    comment = SpecText(path.read_text("utf-8"), path.name).opening_comment().replace("\n", " ")
    return re.split(r"(?<=[^A-Z]\.) ", comment)[0]


def _find(name: str) -> Path:
    known = examples.bundled()
    if path := known.get(name.removesuffix(".nn") + ".nn"):
        return path
    near = nearest(name, known)
    advice = f"the nearest name is `{near}`" if near else "`nnspec examples` lists them"
    raise error("unknown-example", f"there is no example `{name}`", help=advice)


def _copy(specs: list[Path], folder: Path, force: bool) -> list[Path]:
    """Copies the specs and their files, all or none. A file that is already the same is left."""
    from nnspec.support.files import check_destination, write_file

    sources = dict.fromkeys(file for spec in specs for file in (spec, *_find_companions(spec)))
    contents = {folder / source.name: source.read_bytes() for source in sources}
    folder.mkdir(parents=True, exist_ok=True)
    changed = [p for p, content in contents.items() if not p.is_file() or p.read_bytes() != content]
    for path in changed:
        check_destination(path, replace=force)
    for path in changed:
        write_file(path, contents[path])
    return list(contents)


def _find_companions(spec: Path) -> list[Path]:
    """Finds the files beside a spec that it names: its data, and any script that makes it."""
    words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", spec.read_text("utf-8"))}
    files = sorted(spec.parent.iterdir())
    return [x for x in files if x.name in words and x.is_file() and x.suffix != ".nn"]
