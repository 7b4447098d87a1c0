"""A diagnostic as the terminal shows it: cause, place, excerpt, caret and fix."""

from rich.cells import cell_len
from rich.text import Text

from nnspec.diagnostics import Diagnostic, Span
from nnspec.wording import visible

_COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_MARGIN = "bold blue"
_EXCERPT_WIDTH = 100


def render(diagnostic: Diagnostic) -> Text:
    """Lays out a diagnostic in colour, with its excerpt and its help."""
    colour = _COLOURS[diagnostic.severity]
    places = {"--> ": diagnostic.span, "::: ": diagnostic.used_at}
    gutter = " " * len(str(max(span.line if span else 0 for span in places.values())))
    heading = f"{diagnostic.severity}[{diagnostic.code}]"
    lines = [Text.assemble((heading, colour), (f": {visible(diagnostic.message)}", "bold"))]
    for arrow, span in places.items():
        if span:
            lines.append(Text.assemble((gutter + arrow, _MARGIN), visible(str(span))))
        if span and span.excerpt:
            lines += _render_source_excerpt(span, gutter, colour)
    if diagnostic.help:
        advice = f"\n{gutter}         ".join(map(visible, diagnostic.help.split("\n")))
        lines.append(Text.assemble((f"{gutter} = ", _MARGIN), ("help: ", "bold"), advice))
    return Text("\n").join(lines)


def _render_source_excerpt(span: Span, gutter: str, colour: str) -> list[Text]:
    start = max(span.column - 1, 0)
    first = 0 if start < _EXCERPT_WIDTH - 20 else start - _EXCERPT_WIDTH // 2
    last = first + _EXCERPT_WIDTH
    before = ("..." if first else "") + visible(span.excerpt[first:start])
    after = visible(span.excerpt[start:last]) + ("..." if len(span.excerpt) > last else "")
    excerpt = Text.assemble((f"{span.line:>{len(gutter)}} | ", _MARGIN), (before + after).rstrip())
    lines = [Text(f"{gutter} |", _MARGIN), excerpt]
    if span.column:
        marked = visible(span.excerpt[start : min(start + span.length, last)])
        carets = " " * cell_len(before) + "^" * max(1, cell_len(marked))
        lines.append(Text.assemble((f"{gutter} | ", _MARGIN), (carets, colour)))
    return lines
