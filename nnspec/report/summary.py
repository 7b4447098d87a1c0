"""A result in brief: what the terminal and the page share, and all that a notebook shows."""

from html import escape

from nnspec.model.display import html_table, model_html
from nnspec.report import tables
from nnspec.report.candidates import blend_story, shares_table
from nnspec.scores import PartScores
from nnspec.training import Result
from nnspec.wording import visible

NONE_HELD_OUT = "No rows were held out, so these are training scores."
NOTEBOOK_WIDTH = 160  # characters, within which a confusion matrix is shown whole


def baselines_on(result: Result, part: str) -> dict[str, PartScores]:
    return {name: parts[part] for name, parts in result.baselines.items() if part in parts}


def expectation_rows(result: Result) -> list[list[str]]:
    return [
        [
            "passed" if each.passed else "FAILED",
            visible(each.text),
            ", ".join(tables.figure(name.rpartition(".")[2], v) for name, v in each.found.items()),
        ]
        for each in result.expectations
    ]


def warning_rows(result: Result) -> list[list[str]]:
    """Lists each warning of the compiler and of training: its message, and then its help."""
    return [
        [visible(diagnostic.message), visible(diagnostic.help or "")]
        for diagnostic in result.diagnostics
        if diagnostic.severity == "warning"
    ]


def result_html(result: Result) -> str:
    """The result as a notebook shows it."""
    stopped, warned = result.stopped, warning_rows(result)
    warnings = html_table("Warnings", [], warned) if warned else ""
    if result.model is None:
        return f"<p>Diverged at epoch {stopped.epoch:,}, so there is no model.</p>{warnings}"
    ending = f"Stopped at epoch {stopped.epoch:,}: {stopped.reason}."
    story = blend_story(result)
    ending = story if result.blended else f"{story} {ending}".strip()
    if list(result.scores) == ["train"]:
        ending += f" {NONE_HELD_OUT}"
    part = result.judged_part
    scores = result.scores[part]
    titled = [
        ("Candidates", shares_table(result.search) if story and result.search else None),
        ("Scores", tables.part_scores(result.scores, {part: baselines_on(result, part)})),
        (f"Each target ({part})", tables.target_scores("target", scores)),
        *((table.title, table) for table in tables.class_scores(part, scores, NOTEBOOK_WIDTH)),
    ]
    blocks = [html_table(title, table.headings, table.texts) for title, table in titled if table]
    if result.expectations:
        blocks.append(html_table("Expectations", [], expectation_rows(result)))
    body = "".join([*blocks, model_html(result.model)])
    layout = "display:flex;flex-wrap:wrap;gap:1em 2em;align-items:flex-start"
    return f'<p>{escape(ending)}</p>{warnings}<div style="{layout}">{body}</div>'
