"""A result as a notebook shows it: its tables, and the report's leading pictures."""

from base64 import b64encode
from dataclasses import replace
from html import escape
from importlib.util import find_spec
from weakref import WeakKeyDictionary

from nnspec.model.display import NO_MATHS, html_paragraph, html_table, model_html
from nnspec.training import Result
from nnspec.views import summary
from nnspec.views.plots import INK, WHITE, Plot
from nnspec.views.text import Paragraph, TextTable

WIDTH = 160  # characters, within which a confusion matrix is shown whole
PIXELS_PER_INCH = 88  # at which a picture is shown, so that two fit side by side on a laptop

_SIDE_BY_SIDE = "display:flex;flex-wrap:wrap;gap:1em 2em;align-items:flex-start"
# A picture keeps its own paper and ink, whatever the notebook's theme.
_CARD = f"margin:0 8px 8px 0;padding:8px;border-radius:4px;background-color:{WHITE};color:{INK}"
_PICTURES: WeakKeyDictionary[Result, str] = WeakKeyDictionary()


def render_result_as_html(result: Result) -> str:
    """Returns HTML that says how training ended, with the scores, the pictures and the model."""
    lines, warnings = list(summary.describe_ending(result)), summary.tabulate_warnings(result)
    if result not in _PICTURES:
        _PICTURES[result] = _render_pictures(result)
    if result.model is None:
        advice = [
            [f"help: {x.help}"] for x in result.diagnostics if x.code == "diverged" and x.help
        ]
        opening = _render_paragraph([*lines, ["There is no model."], *advice])
        return opening + _render_table(warnings) + _PICTURES[result]
    searches = [summary.tabulate_candidates(result.search)] if result.search else []
    tables = [replace(table, title="Candidates") for table in searches]
    tables.append(replace(summary.tabulate_scores(result), title="Scores"))
    tables += [*summary.tabulate_judged_part(result, WIDTH), summary.tabulate_expectations(result)]
    opening = _render_paragraph([*lines, *summary.write_score_notes(result)])
    opening += _render_code([*summary.format_discovered_lines(result)]) + _render_table(warnings)
    body = "".join(map(_render_table, tables))
    scores = f'<div style="{_SIDE_BY_SIDE}">{body}</div>'
    model = f'<div style="{_SIDE_BY_SIDE}">{model_html(result.model)}</div>'
    return opening + scores + _PICTURES[result] + model


def _render_pictures(result: Result) -> str:
    if find_spec("matplotlib") is None:
        return html_paragraph(['For pictures, install matplotlib: pip install "nnspec[notebook]"'])
    from nnspec.views.report import choose_leading_plots  # slow to import

    return f"<div>{''.join(map(_render_figure, choose_leading_plots(result)))}</div>"


def _render_figure(plot: Plot) -> str:
    """Returns a plot as an image with its words, in HTML that outlasts a notebook's sanitiser."""
    from nnspec.report.html.drawing import render_image

    media_type, content = render_image(plot, 2 * PIXELS_PER_INCH)
    address = f"data:{media_type};base64,{b64encode(content).decode()}"
    width, title = round(PIXELS_PER_INCH * plot.size[0]), escape(plot.title)
    style = f"{_CARD};display:inline-block;vertical-align:top;width:{width}px;max-width:95%"
    return (
        f'<div class="{NO_MATHS}" style="{style}"><strong>{title}</strong><br>'
        f'<img src="{address}" alt="{title}" width="{width}" style="max-width:100%"><br>'
        f"<small>{escape(plot.caption)}</small></div>"
    )


def _render_paragraph(lines: Paragraph) -> str:
    return html_paragraph("".join(line) for line in TextTable([], lines).texts)


def _render_code(lines: Paragraph) -> str:
    text = "\n".join("".join(line).strip() for line in TextTable([], lines).texts)
    return f'<pre class="{NO_MATHS}">{escape(text)}</pre>' if lines else ""


def _render_table(table: TextTable) -> str:
    return html_table(table.title, table.headings, table.texts) if table.rows else ""
