"""A comparison of specs: their scores side by side, their learning curves and their settings."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler import Compilation
from nnspec.language.printer import spec_text
from nnspec.language.tree import Statement
from nnspec.network.scores import read_score
from nnspec.training.comparison import ComparisonResult, EntryResult
from nnspec.training.result import RunSummary
from nnspec.views import plots
from nnspec.views.curves import EPOCHS, MOST_POINTS, PART_NAMES, downsample_curve, make_loss_axis
from nnspec.views.plots import Band, Curve, Dots, Exhibit, Mark, Plot, xy
from nnspec.views.report import Report
from nnspec.views.scores import main_score_name
from nnspec.views.summary import LEGEND_LINE, NONE_HELD_OUT, wrap_for_legend
from nnspec.views.text import (
    PERCENTAGES,
    CodeListing,
    Phrases,
    Styled,
    TextTable,
    format_score,
    format_score_name,
)
from nnspec.wording import brief, counted, visible

_OF_THE_METHOD = ("let", "inputs", "ignore", "encode", "network", "train", "stop", "decide")


def report_on_comparison(comparison: ComparisonResult) -> Report:
    """Builds the report that compares several specs: their scores, curves and texts."""
    specs = comparison.lineup.specs
    shared = (f"Note: {visible(x.message.replace('`', ''))}." for x in comparison.lineup.shared)
    caption, title = " ".join([*list_caveats(comparison), *shared]), "On the same rows and seeds"
    tables = [replace(x, title=title, caption=caption) for x in tabulate_spec_scores(comparison)]
    for table in tabulate_spec_differences(comparison):
        tables.append(replace(table, headings=[], title="Where the specs differ"))
    sections: dict[str, Sequence[Exhibit]] = {
        "Scores": [replace(table, is_wide=True) for table in tables],
        "Curves": [
            x for part in ("train", "validation") for x in _plot_compared_losses(comparison, part)
        ],
        "Specs": [CodeListing(visible(spec.name), spec.text) for spec in specs],
    }
    return Report(", ".join(Path(spec.name).name for spec in specs), sections)


def describe_comparison(comparison: ComparisonResult) -> Phrases:
    """Writes the comparison's first line: the specs' names and the seeds."""
    names, seeds = ", ".join(visible(x.name) for x in comparison.lineup.specs), comparison.seeds
    which = f"seeds {seeds[0]} to {seeds[-1]}" if seeds[1:] else f"seed {seeds[0]}"
    return [Styled(names, "bold"), Styled(f"  the same rows, and {which}", "dim")]


def tabulate_spec_scores(comparison: ComparisonResult) -> Iterator[TextTable]:
    """Yields a table of the specs' mean scores for each part of the data that is reported."""
    records = comparison.records
    for part in comparison.judged_parts:
        names = _choose_score_names(comparison, part)
        rows = [_format_score_row(record, part, names) for record in records]
        headings = [part, *map(format_score_name, names), "epochs", "seconds"]
        if any(record.diverged for record in records):
            headings.append("diverged")
            for row, record in zip(rows, records, strict=True):
                count = f"{record.diverged} of {len(record.runs)}"
                row.append(Styled(count, "red" if record.diverged else "dim"))
        yield TextTable(headings, rows)


def _choose_score_names(comparison: ComparisonResult, part: str) -> list[str]:
    runs = (run for record in comparison.records for run in record.finished)
    if not (scores := [run.scores[part] for run in runs if part in run.scores]):
        return []
    first = main_score_name(scores[0])
    # Without held-out rows, what counts is how far each has brought the loss down.
    by_loss = part == "train" and comparison.lineup.has_common_loss
    others = ("loss",) if by_loss else ("log_loss", "r2")
    known = (name for name in others if any(not math.isnan(read_score(x, name)) for x in scores))
    return list(dict.fromkeys([first, next(known, first)]))


def _format_score_row(record: EntryResult, part: str, names: list[str]) -> list[str | Styled]:
    def format_spread(score: str, mean: float, deviation: float) -> str:
        is_fixed = len(record.finished) == 1 or (score == "epoch" and not deviation)
        if math.isnan(mean) or is_fixed:
            return format_score(score, mean)
        # A deviation needs fewer digits than a score.
        is_free = score not in (*PERCENTAGES, "epoch", "auc", "r2", "log_loss") and deviation < 100
        width = f"{deviation:.2g}" if is_free else format_score(score, deviation)
        return f"{format_score(score, mean)} ± {width}"

    means, deviations = record.mean.get(part, {}), record.deviation.get(part, {})
    cells = [format_spread(x, read_score(means, x), read_score(deviations, x)) for x in names]
    is_blend = record.entry.compiled.search is not None  # whose networks have their own epochs
    cells.append("-" if is_blend else format_spread("epoch", *record.epochs))
    # The median passes over the first run's wait for its machine code.
    seconds = f"{median(run.seconds for run in record.finished):.3f}" if record.finished else "-"
    return [visible(record.name), *cells, seconds]


def list_caveats(comparison: ComparisonResult) -> Iterator[str]:
    """Yields notes that qualify the comparison's scores, such as that some runs diverged."""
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


def tabulate_spec_differences(comparison: ComparisonResult) -> Iterator[TextTable]:
    """Yields a table of the settings in which the specs differ, if there are several specs."""
    specs, rows = comparison.lineup.specs, []
    for spec in specs:
        statements = (_drop_settings_all_specs_share(x, specs) for x in spec.tree.statements)
        texts = [
            _format_statement_on_one_line(spec, statement) for statement in statements if statement
        ]
        texts += ["the recipe"] if spec.compiled.recipe else []
        rows.append([visible(spec.name), visible("; ".join(texts)) or "-"])
    if len(specs) > 1:
        yield TextTable(["spec", "its own settings"], rows, left_columns=2)


def _drop_settings_all_specs_share(
    statement: Statement, specs: Sequence[Compilation]
) -> Statement | None:
    keyword = statement.keyword.key
    if keyword not in _OF_THE_METHOD or all(statement in x.tree.statements for x in specs):
        return None
    if keyword != "train":
        return statement
    lines = tuple(x for x in statement.block if not all(x in y.tree.block(keyword) for y in specs))
    return replace(statement, block=lines) if lines else None


def _format_statement_on_one_line(spec: Compilation, statement: Statement) -> str:
    text = spec_text(replace(spec.tree, statements=(statement,))).strip()
    return re.sub(r"\s*\n\s*", "; ", re.sub(r"(?<=[{,])\s+|\s+(?=})", " ", text))


def _plot_compared_losses(comparison: ComparisonResult, part: str) -> Iterator[Plot]:
    """Yields plots of the compared specs' loss by epoch, on one part of the rows."""

    def list_curves(runs: Sequence[RunSummary]) -> list[Floats]:
        curves = (downsample_curve(run.history, getattr(run.history, part)) for run in runs)
        return [points for points in curves if len(points)]

    records = [record for record in comparison.records if list_curves(record.runs)]
    for start in range(0, len(records), len(plots.PALETTE)):
        some, marks, bands, extents = records[start:][: len(plots.PALETTE)], list[Mark](), [], []
        for index, record in enumerate(some):
            style, colour = plots.get_series_line_style(index), plots.get_series_colour(index)
            medians = xy([], [])
            if finished := list_curves(record.finished):
                epochs, low, middle, high = summarise_loss_curves(finished)
                medians = xy(epochs, middle)
                bands.append(Band(epochs, low, high, colour=colour, opacity=0.18))
                extents += [xy(epochs, low), xy(epochs, high)]
            lost = f" ({record.diverged} of {len(record.runs)} diverged)" * bool(record.diverged)
            name = wrap_for_legend(brief(visible(record.name), 3 * LEGEND_LINE) + lost)
            marks += [Curve(medians, name=name, **style), Dots(medians[-1:], 3, colour=colour)]
            for points in list_curves([run for run in record.runs if not run.scores]):
                marks += [Curve(points, 0.8, **style), Dots(points[-1:], 6, "x", colour)]
                extents.append(points)
        y = make_loss_axis(f"{PART_NAMES[part]} {some[0].runs[0].history.measure}", extents)
        title = f"{PART_NAMES[part].title()} loss"
        caption = " ".join(_write_loss_plot_caption(comparison, some))
        yield Plot("training", title, caption, marks + bands, EPOCHS, y, (plots.WIDEST, 4.4))


def summarise_loss_curves(curves: Sequence[Floats]) -> Floats:
    """Returns four rows: the epochs, and the lowest, median and highest loss at each.

    A run that has stopped keeps its last loss, or the later epochs would show only the slow runs.
    """
    epochs = np.unique(np.concatenate([points[:, 0] for points in curves]))
    epochs = epochs[plots.spaced_indexes(len(epochs), MOST_POINTS)]
    losses = [np.interp(epochs, *points.T) for points in curves]
    return np.vstack([epochs, np.quantile(losses, [0, 0.5, 1], axis=0)])


def _write_loss_plot_caption(
    comparison: ComparisonResult, records: Sequence[EntryResult]
) -> Iterator[str]:
    if (count := len(comparison.seeds)) > 1:
        yield f"Each line is the median of {count} seeds, in a band from the lowest to the highest."
        yield "A run that has stopped keeps its last loss."
    if any(record.diverged for record in records):
        yield "A run that diverged has a thin line of its own."
    if any(record.entry.plan.train.restarts > 1 for record in records):
        yield "A run of several networks has the curve of the first one that it kept."
    if not comparison.lineup.has_common_loss:
        yield "The losses are not all measured alike, so compare only their shapes."
