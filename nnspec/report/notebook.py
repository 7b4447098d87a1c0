"""A result as a notebook shows it."""

from html import escape

from nnspec.model.display import html_table, model_html
from nnspec.report import tables
from nnspec.report.summary import cells, expectation_rows, judged_part, score_rows, target_rows
from nnspec.training import Result

WIDTH = 160  # characters, within which a confusion matrix is shown whole


def result_html(result: Result) -> str:
    stopped = result.stopped
    ending = f"Stopped at epoch {stopped.epoch:,}: {stopped.reason}."
    if result.model is None:
        return f"<p>Diverged at epoch {stopped.epoch:,}, so there is no model.</p>"
    part, rivals = judged_part(result)
    scores = result.scores[part]
    if list(result.scores) == ["train"]:
        ending += " No rows were held out, so these are training scores."
    blocks = [html_table("Scores", *score_rows(result.scores, {part: rivals}))]
    if len(scores["targets"]) > 1:
        blocks.append(html_table(f"Each target ({part})", *target_rows(scores)))
    blocks += [
        html_table(str(t.title), *cells(t)) for t in tables.class_scores(part, scores, WIDTH)
    ]
    if result.expectations:
        blocks.append(html_table("Expectations", [], expectation_rows(result)))
    body = "".join([*blocks, model_html(result.model)])
    layout = "display:flex;flex-wrap:wrap;gap:1em 2em;align-items:flex-start"
    return f'<p>{escape(ending)}</p><div style="{layout}">{body}</div>'
