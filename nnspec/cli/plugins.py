"""`nnspec plugins`: list, check and scaffold."""

from __future__ import annotations

import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import Status, console, print_json, say, show_diagnostics
from nnspec.diagnostics import error

if TYPE_CHECKING:
    from nnspec.registry import Plugin, Registry

Files = tuple[Path, ...]
_NEW_KINDS = ["activation", "layer", "loss", "optimiser", "stopping_rule"]
_JSON_FIELDS = ("kind", "name", "summary", "origin", "signature", "schema")


@click.group(invoke_without_command=True)
@shared.plugin_option
@shared.json_option
@click.pass_context
def command(context: click.Context, plugins: Files, as_json: bool) -> None:
    """List the plugins, check them, or start a new one."""
    if context.invoked_subcommand is None:
        context.invoke(list_plugins, names=(), plugins=(), as_json=False)


@command.command("list")
@click.argument("names", nargs=-1)
@shared.plugin_option
@shared.json_option
def list_plugins(names: tuple[str, ...], plugins: Files, as_json: bool) -> None:
    """List every plugin, or describe those with these NAMES or of these kinds."""
    from nnspec.cli.plugin_text import render_catalogue, render_manual

    registry = _load_plugins(plugins)
    chosen = _choose_plugins(registry, names) or list(registry)
    if as_json or _get_outer_options()["as_json"]:
        print_json([{field: getattr(plugin, field) for field in _JSON_FIELDS} for plugin in chosen])
    else:
        console().print(render_manual(chosen) if names else render_catalogue(chosen))


@command.command()
@click.argument("names", nargs=-1)
@shared.plugin_option
@shared.json_option
def check(names: tuple[str, ...], plugins: Files, as_json: bool) -> None:
    """Check that plugins compile, have the right slopes and train.

    NAMES are plugins, kinds or Python files. Without them, it checks the plugins of the named
    files, else the installed ones, else the built-ins.
    """
    from nnspec.cli.plugin_text import render_findings
    from nnspec.registry import BUILT_IN
    from nnspec.testing import check_plugin

    registry = _load_plugins(plugins + tuple(Path(name) for name in names if name.endswith(".py")))
    chosen = (
        _choose_plugins(registry, tuple(name for name in names if not name.endswith(".py")))
        or [plugin for plugin in registry if plugin.origin in [f.path for f in registry.files]]
        or [plugin for plugin in registry if plugin.origin != BUILT_IN]
        or list(registry)
    )
    as_json, rows = as_json or _get_outer_options()["as_json"], []
    failed = not names and any(note.severity == "warning" for note in registry.diagnostics)
    for plugin in chosen:
        findings = check_plugin(registry, plugin)
        failed |= any(finding.status == "failed" for finding in findings)
        rows.append({"kind": plugin.kind, "name": plugin.name, "checks": [*map(asdict, findings)]})
        if not as_json:
            console().print(render_findings(plugin, findings))
    if as_json:
        print_json(rows)
    if failed:
        raise click.exceptions.Exit(Status.FAILED)


@command.command()
@click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
@shared.choice_option("--kind", _NEW_KINDS, "What the plugin is.", show_default=True)
def new(folder: Path, kind: str) -> None:
    """Write an installable package with one plugin and its test, in the folder NAME."""
    from nnspec.cli.scaffold import package_files, plugin_name
    from nnspec.support.files import write_file

    name = plugin_name(folder.name, kind, _load_plugins(()))
    files = {folder / file: text for file, text in package_files(name, kind).items()}
    if folder.exists() and any(folder.iterdir()):
        raise error("destination", f"the folder `{folder}` is not empty", help="use another name")
    folder.mkdir(exist_ok=True)
    for path, text in files.items():
        write_file(path, text)
        say(f"wrote {path}")
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    place = join([str(folder.absolute())])
    click.echo("\nNext:")
    for step in (f"pytest {place}", f"pip install -e {place}", f"nnspec plugins check {name}"):
        say(f"  {step}")


def _get_outer_options() -> dict[str, Any]:
    """Gives the options that came before the subcommand."""
    parent = click.get_current_context().parent
    assert parent
    return parent.params


def _load_plugins(files: Files) -> Registry:
    from nnspec.registry import load_registry

    registry = load_registry(_get_outer_options()["plugins"] + files)
    show_diagnostics(registry.diagnostics)
    return registry


def _choose_plugins(registry: Registry, names: tuple[str, ...]) -> list[Plugin]:
    by_kind = {name: [plugin for plugin in registry if plugin.kind == name] for name in names}
    return [plugin for name in names for plugin in by_kind[name] or registry.named(name)]
