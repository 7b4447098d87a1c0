"""What a trace is made of, and how it is written as terminal text, Markdown or LaTeX.

Mathematics is Unicode text with subscripts written `w_{36}`. Users' text occurs in headings, prose
and captions, and in mathematics only through `verbatim`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from rich.text import Text

from nnspec.wording import visible

_SUBSCRIPT = re.compile(r"_\{([^}]*)\}")
_QUOTE = "\0"  # which `visible` takes out of any name


def verbatim(name: str) -> str:
    """A name or some words, as a part of mathematics."""
    return f"{_QUOTE}{visible(name)}{_QUOTE}"


def _writer(symbols: Callable[[str], str], names: Callable[[str], str]) -> Callable[[str], str]:
    """What writes mathematics, from what writes its `verbatim` names and what writes the rest."""
    return lambda text: "".join(
        (names if place % 2 else symbols)(part) for place, part in enumerate(text.split(_QUOTE))
    )


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Givens:
    """Values that a reader needs and cannot work out, so a worksheet keeps them."""

    caption: str
    equations: list[str]


@dataclass(frozen=True)
class Line:
    symbol: str
    working: str  # the formula with its numbers filled in; empty if there is none to show
    value: str  # empty on a worksheet


@dataclass(frozen=True)
class WorkedTable:
    caption: str
    formulas: list[str]
    lines: list[Line]


Block = Heading | Prose | Givens | WorkedTable


def blanked(block: Block) -> Block:
    """The block on a worksheet. Workings go too, since they hold the earlier answers."""
    if not isinstance(block, WorkedTable):
        return block
    return replace(block, lines=[Line(line.symbol, "", "") for line in block.lines])


def plain(maths: str) -> str:
    """Mathematics as plain text."""

    def symbols(text: str) -> str:
        parts = _SUBSCRIPT.sub(lambda own: own[1] if own[1][0].isdigit() else f"_{own[1]}", text)
        return visible(parts)

    return _writer(symbols, str)(maths)


def terminal(blocks: Iterable[Block]) -> Iterator[Text]:
    for block in blocks:
        match block:
            case Heading(level, text):
                yield Text(visible(text), "bold" if level == 3 else "bold underline")
            case Prose(text):
                yield Text(visible(text))
            case Givens(caption, equations):
                yield Text.assemble((f"{visible(caption)}: ", "cyan"), plain(", ".join(equations)))
            case WorkedTable(caption, formulas, lines):
                yield Text(visible(caption), "cyan")
                yield from (Text(f"  {plain(formula)}", "dim") for formula in formulas)
                width = max((len(plain(line.symbol)) for line in lines), default=0)
                for line in lines:
                    working = f"{plain(line.working)} = " if line.working else ""
                    start = f"    {plain(line.symbol):{width}} = {working}"
                    yield Text.assemble(start, (line.value or "_" * 12, "bold"))
        yield Text()


def subscripted(text: str) -> list[str]:
    """Mathematics in pieces, of which every second one is a subscript."""
    pieces = [""]
    for place, part in enumerate(text.split(_QUOTE)):
        first, *rest = [part] if place % 2 else _SUBSCRIPT.split(part)
        pieces[-1:] = [pieces[-1] + first, *rest]
    return pieces


def markdown(blocks: Iterable[Block]) -> Iterator[str]:
    def words(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&~$!:@]", r"\\\g<0>", visible(text))

    def symbols(text: str) -> str:
        parts = map(words, _SUBSCRIPT.split(text))
        return "".join(f"<sub>{part}</sub>" if n % 2 else part for n, part in enumerate(parts))

    maths = _writer(symbols, words)
    for block in blocks:
        match block:
            case Heading(level, text):
                yield f"{'#' * level} {words(text)}"
            case Prose(text):
                yield words(text)
            case Givens(caption, equations):
                yield f"**{words(caption)}:** {maths(', '.join(equations))}"
            case WorkedTable(caption, formulas, lines):
                yield from (f"**{words(caption)}**", "")
                yield from (f"{maths(formula)}\n" for formula in formulas)
                yield from ("| Quantity | Working | Value |", "|---|---|--:|") if lines else ()
                yield from (f"| {' | '.join(_cells(line, maths))} |" for line in lines)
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
    "τ": r"\tau ",
    "²": "^2",
}


def latex(blocks: Iterable[Block]) -> Iterator[str]:
    """A whole document, which needs only the standard packages."""
    yield _PREAMBLE
    for block in blocks:
        match block:
            case Heading(level, text):
                yield f"\\{'sub' * (level - 1)}section*{{{_latex_words(text)}}}"
            case Prose(text):
                yield _latex_words(text)
            case Givens(caption, equations):
                listed = ", ".join(map(_latex_maths, equations))
                yield f"\\textbf{{{_latex_words(caption)}:}} {listed}"
            case WorkedTable(caption, formulas, lines):
                heading = [f"\\textbf{{{_latex_words(caption)}}}", *map(_latex_maths, formulas)]
                yield " \\\\*\n".join(heading) + "\\nopagebreak"
                if lines:
                    yield r"\begin{longtable}{|p{2.6cm}|p{10.5cm}|p{2.6cm}|} \hline"
                    yield from (" & ".join(_cells(x, _latex_maths)) + r" \\ \hline" for x in lines)
                    yield r"\end{longtable}"
        yield ""
    yield r"\end{document}"


def _latex_words(text: str) -> str:
    return visible(text).translate(str.maketrans(_LATEX_TEXT))


def _latex_maths(text: str) -> str:
    maths = _writer(_latex_symbols, lambda name: f"\\textrm{{{_latex_words(name)}}}")
    return f"${maths(text)}$" if text else ""


def _latex_symbols(text: str) -> str:
    def name(found: re.Match[str]) -> str:
        return f"\\mathrm{{{_latex_words(found[0])}}}"

    text = re.sub(r"(?<=\d)e\+?(−?)0?(\d+)", r"·10^{\1\2}", text)
    text = re.sub(r"(?<![{a-zA-Z])[a-zA-Z](?:[a-zA-Z0-9]|_(?!\{))+", name, text)
    return text.translate(str.maketrans(_LATEX_MATHS))


def _cells(line: Line, maths: Callable[[str], str]) -> list[str]:
    return [maths(part) for part in (line.symbol, line.working, line.value)]
