"""Plugins, and what their checks found, for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType, group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from nnspec.hookspecs import HOOKS
from nnspec.registry import BUILT_IN, Plugin
from nnspec.testing import Finding
from nnspec.wording import visible

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim"}


@group()
def render_catalogue(plugins: Sequence[Plugin]) -> Iterator[RenderableType]:
    """Renders each plugin's call and summary, under its kind."""
    for kind, members in groupby(plugins, lambda plugin: plugin.kind):
        yield Text(HOOKS[kind].removeprefix("nnspec_").replace("_", " ").capitalize(), "bold")
        for plugin in members:
            origin = "" if plugin.origin == BUILT_IN else f"  from {plugin.origin}"
            line = Text.assemble((visible(plugin.signature), "cyan"), visible(origin))
            yield Padding.indent(line, 2)
            yield Padding.indent(Text(visible(plugin.summary)), 6)
        yield ""


@group()
def render_manual(plugins: Sequence[Plugin]) -> Iterator[RenderableType]:
    """Renders each plugin's whole description, and what its settings take."""
    for plugin in plugins:
        yield _render_heading(plugin)
        for paragraph in plugin.description.split("\n\n"):
            yield Padding.indent(Text(visible(" ".join(paragraph.split()))), 2)
        settings = Table.grid(padding=(0, 2))
        for setting in plugin.parameters:
            settings.add_row(Text(visible(str(setting)), "cyan"), Text(visible(setting.expected)))
        yield Padding.indent(settings, 4)
        yield ""


@group()
def render_findings(plugin: Plugin, findings: Sequence[Finding]) -> Iterator[RenderableType]:
    yield _render_heading(plugin)
    for finding in findings:
        detail = f": {visible(finding.detail)}" if finding.detail else ""
        status = (f"{finding.status:9}", _STYLES[finding.status])
        yield Padding.indent(Text.assemble(status, finding.check, detail), 2)


def _render_heading(plugin: Plugin) -> Text:
    place = f"  {plugin.kind.replace('_', ' ')}, {visible(plugin.origin)}"
    return Text.assemble((plugin.name, "bold"), (place, "dim"))
