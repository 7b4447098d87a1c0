"""A comparison as tables of text, which the terminal and the page each render."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nnspec.compiler.comparison import ComparedSpec
from nnspec.language.printer import spec_text
from nnspec.language.tree import Statement
from nnspec.report import tables
from nnspec.report.summary import NONE_HELD_OUT
from nnspec.report.tables import Styled, TextTable, figure, heading, headline
from nnspec.scores import read_score
from nnspec.training.comparison import Comparison, Record
from nnspec.wording import counted, visible

_NARROWEST_NAME = 16
_OF_THE_METHOD = ("let", "inputs", "ignore", "encode", "network", "train", "stop", "decide")


def show_comparison(comparison: Comparison, console: Console) -> None:
    names = ", ".join(visible(spec.name) for spec in comparison.lineup.specs)
    seeds = comparison.seeds
    each = f"seeds {seeds[0]} to {seeds[-1]}" if seeds[1:] else f"seed {seeds[0]}"
    console.print(Text.assemble((names, "bold"), (f"  the same rows, and {each}", "dim")))
    for table in score_tables(comparison):
        _show_unbroken(table, console)
    if notes := list(footnotes(comparison)):
        tables.show(Text("\n".join(notes), "dim"), console)
    if settings := differences(comparison):
        tables.show(settings, console)


def _show_unbroken(table: TextTable, console: Console) -> None:
    """Breaks no figure across lines, and breaks the names only to fit a terminal."""
    columns = zip(table.headings, *table.texts, strict=True)
    room, *others = (max(map(cell_len, each)) for each in columns)
    taken, usual = sum(others) + 2 * len(table.headings), console.width
    if console.is_terminal:
        room = min(room, max(_NARROWEST_NAME, usual - taken))
    rows = [
        [Styled(textwrap.fill(name.text, room, subsequent_indent="  ")), *cells]
        for name, *cells in table.rows
    ]
    console.width = max(usual, room + taken)
    tables.show(replace(table, rows=rows), console)
    console.width = usual


def score_tables(comparison: Comparison) -> Iterator[TextTable]:
    """A row for each entry, with the mean and the deviation of its runs."""
    records = comparison.records
    for part in comparison.judged_parts:
        names = _score_names(comparison, part)
        rows = [_row(record, part, names) for record in records]
        headings = [part, *map(heading, names), "epochs", "seconds"]
        if any(record.diverged for record in records):
            headings.append("diverged")
            for row, record in zip(rows, records, strict=True):
                count = f"{record.diverged} of {len(record.runs)}"
                row.append(Styled(count, "red" if record.diverged else "dim"))
        yield TextTable(headings, rows)


def _score_names(comparison: Comparison, part: str) -> list[str]:
    runs = (run for record in comparison.records for run in record.finished)
    if not (found := [run.scores[part] for run in runs if part in run.scores]):
        return []
    first = headline(found[0])
    # Without held-out rows, what counts is how far each has brought the loss down.
    by_loss = part == "train" and comparison.lineup.share_their_loss
    others = ("loss",) if by_loss else ("log_loss", "r2")
    known = (x for x in others if any(not math.isnan(read_score(own, x)) for own in found))
    return list(dict.fromkeys([first, next(known, first)]))


def _row(record: Record, part: str, names: list[str]) -> list[Styled]:
    mean, deviation = record.mean.get(part, {}), record.deviation.get(part, {})

    def spread(score: str, centre: float, width: float) -> str:
        if math.isnan(centre):
            return "-"
        is_fixed = len(record.finished) == 1 or (score == "epoch" and not width)
        return figure(score, centre) + ("" if is_fixed else f" ± {_deviation(score, width)}")

    cells = [spread(x, read_score(mean, x), read_score(deviation, x)) for x in names]
    is_blend = record.entry.compiled.search is not None  # whose networks have their own epochs
    cells.append("-" if is_blend else spread("epoch", *record.epochs))
    # The median passes over the first run's wait for its machine code.
    cells.append(
        f"{median(run.seconds for run in record.finished):.3f}" if record.finished else "-"
    )
    return [Styled(cell) for cell in (visible(record.name), *cells)]


def _deviation(score: str, value: float) -> str:
    """A spread needs fewer digits than a score."""
    is_free = score not in (*tables.PERCENTAGES, "epoch", "auc", "r2", "log_loss")
    return f"{value:.2g}" if is_free and value < 100 else figure(score, value)


def footnotes(comparison: Comparison) -> Iterator[str]:
    count, part = len(comparison.seeds), comparison.judged_part
    if comparison.interrupted:
        yield f"Interrupted: this has the {counted(count, 'seed')} that every entry finished."
    if count > 1:
        yield f"Scores and epochs are the mean ± the standard deviation over {count} seeds."
    if comparison.overlapped:
        yield "Runs shared the cores; for exact seconds, add --jobs 1."
    if any(record.diverged for record in comparison.records):
        yield "Runs that diverged are left out, which flatters their entries."
    if part == "train":
        yield NONE_HELD_OUT
    elif part == "validation":
        yield "Validation rows may choose an epoch or a restart, so their scores can flatter."


def differences(comparison: Comparison) -> TextTable | None:
    """What each spec states of its method, and some other does not."""
    specs = comparison.lineup.specs
    if len(specs) < 2:
        return None
    rows = []
    for spec in specs:
        own = (_unshared(each, specs) for each in spec.tree.statements)
        texts = [_one_line(spec, each) for each in own if each]
        texts += ["the recipe"] if spec.compiled.recipe else []
        rows.append([Styled(visible(spec.name)), Styled(visible("; ".join(texts)) or "-")])
    return TextTable(["spec", "its own settings"], rows, left=2)


def _unshared(statement: Statement, specs: Sequence[ComparedSpec]) -> Statement | None:
    keyword = statement.keyword.key
    if keyword not in _OF_THE_METHOD or all(statement in x.tree.statements for x in specs):
        return None
    if keyword != "train":
        return statement
    lines = (x for x in statement.block if not all(x in y.tree.block(keyword) for y in specs))
    return replace(statement, block=own) if (own := tuple(lines)) else None


def _one_line(spec: ComparedSpec, statement: Statement) -> str:
    text = spec_text(replace(spec.tree, statements=(statement,))).strip()
    return re.sub(r"\s*\n\s*", "; ", re.sub(r"(?<=[{,])\s+|\s+(?=})", " ", text))
