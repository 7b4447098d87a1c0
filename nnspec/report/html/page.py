"""A report as one page of HTML."""

import base64
import hashlib
from dataclasses import replace
from importlib.resources import files
from itertools import count

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from nnspec.report.html.drawing import BESIDE, MAIN, render_inline_svg
from nnspec.support.version import __version__
from nnspec.views.plots import GREY, Plot, VerticalLine
from nnspec.views.report import Report
from nnspec.views.text import TextTable, display_width
from nnspec.wording import visible

PHONE_CHARACTERS = 48  # that fit across a table


def render_page(report: Report) -> str:
    """Returns the report as one self-contained HTML page."""
    names = "page.html", "page.css", "slider.js"
    template, style, script = ((files(__package__) / name).read_text("utf-8") for name in names)
    slider, numbers = report.main.slider if report.main else None, count()

    def draw(plot: Plot) -> Markup:
        if plot is report.main:
            enlargement = MAIN[0] / BESIDE[0]  # a phone shows both at one width
            return Markup(render_inline_svg(replace(plot, size=MAIN), next(numbers), enlargement))
        if plot is report.curve:  # on which a cursor follows the main picture's slider
            epochs = enumerate(slider.epochs if slider else ())
            lines = [VerticalLine(x, 4, (), colour=GREY, opacity=0.45, frame=n) for n, x in epochs]
            plot = replace(plot, marks=[*plot.marks, *lines], size=BESIDE, slider=slider)
        return Markup(render_inline_svg(plot, next(numbers)))

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(template).render(
        report=report,
        name=visible(report.name.replace("\\", "/").rpartition("/")[2]),
        version=__version__,
        kind=lambda exhibit: type(exhibit).__name__,
        svg=draw,
        is_too_wide_for_phone=_is_too_wide_for_phone,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _is_too_wide_for_phone(table: TextTable) -> bool:
    """Tells whether a table's columns need more than a phone's width, once its headings wrap."""
    words = [max(heading.split(), key=len, default="") for heading in table.headings]
    columns = zip(words, *table.texts, strict=False)
    return sum(1 + max(map(display_width, column)) for column in columns) > PHONE_CHARACTERS
