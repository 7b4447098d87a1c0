"""A trace as terminal text, HTML, Markdown or LaTeX."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import escape

from nnspec.model.display import NO_MATHS
from nnspec.views.maths import (
    SUBSCRIPT,
    maths_to_plain_text,
    split_subscripts,
    translate_maths_markup,
)
from nnspec.views.text import Phrases, Styled
from nnspec.views.trace.blocks import Block, Calculation, Givens, Grid, Heading, Prose, WorkedTable
from nnspec.wording import visible


def render_terminal(blocks: Iterable[Block]) -> Iterator[Phrases]:
    """Yields the trace's lines, styled for a terminal."""
    for block in blocks:
        match block:
            case Heading(level, text):
                yield [Styled(visible(text), "bold" if level == 3 else "bold underline")]
            case Prose(text):
                yield [visible(text)]
            case Givens(caption, equations):
                yield [
                    Styled(f"{visible(caption)}: ", "cyan"),
                    maths_to_plain_text(", ".join(equations)),
                ]
            case WorkedTable(caption, formulas, lines):
                yield [Styled(visible(caption), "cyan")]
                yield from (
                    [Styled(f"  {maths_to_plain_text(formula)}", "dim")] for formula in formulas
                )
                width = max((len(maths_to_plain_text(line.symbol)) for line in lines), default=0)
                for line in lines:
                    working = f"{maths_to_plain_text(line.working)} = " if line.working else ""
                    start = f"    {maths_to_plain_text(line.symbol):{width}} = {working}"
                    yield [start, Styled(line.value or "_" * 12, "bold")]
            case Grid(caption, rows):
                yield [Styled(visible(caption), "cyan")]
                cells = [[maths_to_plain_text(cell) or "_" * 8 for cell in row] for row in rows]
                width = max(len(cell) for row in cells for cell in row)
                yield from (["  ", *(f"  {cell:>{width}}" for cell in row)] for row in cells)
        yield []


def render_html(blocks: Iterable[Block]) -> Iterator[str]:
    """Yields the elements of a piece of HTML, for a notebook. It takes the notebook's colours."""

    def words(text: str) -> str:
        return escape(visible(text))

    def maths(text: str) -> str:
        pieces = enumerate(map(escape, split_subscripts(text)))
        return "".join(f"<sub>{piece}</sub>" if n % 2 else piece for n, piece in pieces)

    def table(rows: Iterable[list[str]], side: str) -> str:
        cell = f'<td style="text-align:{side}">{{}}</td>'.format
        body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
        return f'<table style="margin-left:1em">{body}</table>' if body else ""

    yield f'<div class="{NO_MATHS}">'
    for block in blocks:
        match block:
            case Heading(level, text):
                yield f"<h{level + 1}>{words(text)}</h{level + 1}>"
            case Prose(text):
                yield f"<p>{words(text)}</p>"
            case Givens(caption, equations):
                yield f"<p><b>{words(caption)}:</b> {maths(', '.join(equations))}</p>"
            case WorkedTable(caption, formulas, lines):
                yield f"<p>{'<br>'.join([f'<b>{words(caption)}</b>', *map(maths, formulas)])}</p>"
                rows = (_format_calculation(line, maths) for line in lines)
                yield table(
                    ([x, how and f"= {how}", f"= <b>{y or '_' * 12}</b>"] for x, how, y in rows),
                    "left",
                )
            case Grid(caption, cells):
                yield f"<p><b>{words(caption)}</b></p>"
                yield table(([maths(x) or "_" * 8 for x in row] for row in cells), "right")
    yield "</div>"


def render_markdown(blocks: Iterable[Block]) -> Iterator[str]:
    """Yields the lines of a Markdown document."""

    def escape_words(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&~$!:@]", r"\\\g<0>", visible(text))

    def symbols(text: str) -> str:
        parts = map(escape_words, SUBSCRIPT.split(text))
        return "".join(f"<sub>{part}</sub>" if n % 2 else part for n, part in enumerate(parts))

    maths = partial(translate_maths_markup, symbols=symbols, names=escape_words)
    for block in blocks:
        match block:
            case Heading(level, text):
                yield f"{'#' * level} {escape_words(text)}"
            case Prose(text):
                yield escape_words(text)
            case Givens(caption, equations):
                yield f"**{escape_words(caption)}:** {maths(', '.join(equations))}"
            case WorkedTable(caption, formulas, lines):
                yield from (f"**{escape_words(caption)}**", "")
                yield from (f"{maths(formula)}\n" for formula in formulas)
                yield from ("| Quantity | Working | Value |", "|---|---|--:|") if lines else ()
                yield from (f"| {' | '.join(_format_calculation(line, maths))} |" for line in lines)
            case Grid(caption, rows):
                yield from (f"**{escape_words(caption)}**", "")
                yield from ("|" + " |" * len(rows[0]), "|" + "--:|" * len(rows[0]))
                yield from (f"|{'|'.join(maths(cell) or ' ' for cell in row)}|" for row in rows)
        yield ""


_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\renewcommand{\arraystretch}{1.4}
\begin{document}
"""
_LATEX_TEXT = {
    **{character: "\\" + character for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "-": "-{}",
}
_LATEX_MATHS = {
    "−": "-",
    "×": r"\times ",
    "·": r"\cdot ",
    "…": r"\dots ",
    "←": r"\leftarrow ",
    "∂": r"\partial ",
    "Σ": r"\sum ",
    "Δ": r"\Delta ",
    "δ": r"\delta ",
    "η": r"\eta ",
    "μ": r"\mu ",
    "σ": r"\sigma ",
    "τ": r"\tau ",
    "²": "^2",
}


def render_latex(blocks: Iterable[Block]) -> Iterator[str]:
    """Yields the lines of a whole LaTeX document, which needs only the standard packages."""
    yield _PREAMBLE
    for block in blocks:
        match block:
            case Heading(level, text):
                yield f"\\{'sub' * (level - 1)}section*{{{_escape_latex(text)}}}"
            case Prose(text):
                yield _escape_latex(text)
            case Givens(caption, equations):
                listed = ", ".join(map(_maths_to_latex, equations))
                yield f"\\textbf{{{_escape_latex(caption)}:}} {listed}"
            case WorkedTable(caption, formulas, lines):
                heading = [f"\\textbf{{{_escape_latex(caption)}}}", *map(_maths_to_latex, formulas)]
                yield " \\\\*\n".join(heading) + "\\nopagebreak"
                if lines:
                    yield r"\begin{longtable}{|p{2.6cm}|p{10.5cm}|p{2.6cm}|} \hline"
                    for line in lines:
                        yield " & ".join(_format_calculation(line, _maths_to_latex)) + r" \\ \hline"
                    yield r"\end{longtable}"
            case Grid(caption, rows):
                yield f"\\textbf{{{_escape_latex(caption)}}} \\\\*"
                yield f"\\begin{{tabular}}{{|{'r|' * len(rows[0])}}} \\hline"
                for row in rows:
                    cells = (_maths_to_latex(cell) or r"\hspace{1.2cm}" for cell in row)
                    yield " & ".join(cells) + r" \\ \hline"
                yield r"\end{tabular}"
        yield ""
    yield r"\end{document}"


def _escape_latex(text: str) -> str:
    return visible(text).translate(str.maketrans(_LATEX_TEXT))


def _maths_to_latex(text: str) -> str:
    maths = translate_maths_markup(
        text, _symbols_to_latex, lambda name: f"\\textrm{{{_escape_latex(name)}}}"
    )
    return f"${maths}$" if text else ""


def _symbols_to_latex(text: str) -> str:
    def name(word: re.Match[str]) -> str:
        return f"\\mathrm{{{_escape_latex(word[0])}}}"

    text = re.sub(r"(?<=\d)e\+?(−?)0?(\d+)", r"·10^{\1\2}", text)
    text = re.sub(r"(?<![{a-zA-Z])[a-zA-Z](?:[a-zA-Z0-9]|_(?!\{))+", name, text)
    return text.translate(str.maketrans(_LATEX_MATHS))


def _format_calculation(line: Calculation, maths: Callable[[str], str]) -> list[str]:
    return [maths(part) for part in (line.symbol, line.working, line.value)]
