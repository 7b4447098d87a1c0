"""The report's contents as one page of HTML."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from itertools import count

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from nnspec.report.html.canvas import GREY, Plot, frame, plot_style, svg
from nnspec.report.html.contents import Contents, of_result, of_subject
from nnspec.report.html.subject import Subject
from nnspec.report.summary import warning_rows
from nnspec.training import Result
from nnspec.version import __version__
from nnspec.wording import visible


def page(about: Subject | Result) -> str:
    with plot_style():
        return laid_out(of_result(about) if isinstance(about, Result) else of_subject(about))


def laid_out(contents: Contents) -> str:
    """Draws the plots too, so it is called within `plot_style`."""
    style, script, numbers = _text("page.css"), _text("slider.js"), count()
    main, result = contents.main, contents.result
    _add_cursor(contents)

    def drawn(plot: Plot) -> Markup:
        slider = plot.slider or (main.slider if main and plot is contents.curve else None)
        return Markup(svg(plot, next(numbers), slider.start if slider else None))

    return _template().render(
        name=visible(contents.name.replace("\\", "/").rpartition("/")[2]),
        version=__version__,
        engine=result and result.engine,
        interrupted=result and result.interrupted,
        warnings=warning_rows(result) if result else [],
        contents=contents,
        kind=lambda piece: type(piece).__name__,
        svg=drawn,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _text(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(_text("page.html"))


def _add_cursor(contents: Contents) -> None:
    """Marks on the curve the epoch that the main picture's slider is at."""
    if contents.curve and contents.main and contents.main.slider:
        axes = contents.curve.figure.axes[0]
        axes.set_xlim(axes.get_xlim())
        for position, epoch in enumerate(contents.main.slider.epochs):
            frame(axes.axvline(epoch, color=GREY, alpha=0.45, linewidth=4, zorder=1), position)
