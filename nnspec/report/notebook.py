"""A result as a notebook shows it."""

from dataclasses import replace
from html import escape

from nnspec.model.display import html_table, model_html
from nnspec.training import Result
from nnspec.views import summary
from nnspec.views.text import Paragraph, TextTable

WIDTH = 160  # characters, within which a confusion matrix is shown whole


def render_result_as_html(result: Result) -> str:
    """Returns HTML that says how training ended, with the scores and the model side by side."""
    lines, warnings = list(summary.describe_ending(result)), summary.tabulate_warnings(result)
    if result.model is None:
        return _render_paragraph_as_html([*lines, ["There is no model."]]) + _render_table_as_html(
            warnings
        )
    searches = [summary.tabulate_candidates(result.search)] if result.search else []
    tables = [replace(table, title="Candidates") for table in searches]
    tables.append(replace(summary.tabulate_scores(result), title="Scores"))
    tables += [*summary.tabulate_judged_part(result, WIDTH), summary.tabulate_expectations(result)]
    lines += [*summary.write_score_notes(result), *summary.format_discovered_lines(result)]
    opening = _render_paragraph_as_html(lines)
    body = "".join(map(_render_table_as_html, tables)) + model_html(result.model)
    layout = "display:flex;flex-wrap:wrap;gap:1em 2em;align-items:flex-start"
    return f'{opening}{_render_table_as_html(warnings)}<div style="{layout}">{body}</div>'


def _render_paragraph_as_html(lines: Paragraph) -> str:
    text = "<br>".join(escape("".join(line)) for line in TextTable([], lines).texts)
    return f'<p class="tex2jax_ignore mathjax_ignore">{text}</p>'


def _render_table_as_html(table: TextTable) -> str:
    return html_table(table.title, table.headings, table.texts) if table.rows else ""
