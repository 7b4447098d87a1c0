"""Puts the pieces on one page."""

import base64
import hashlib
from importlib.resources import files
from itertools import chain, count

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from nnspec.report.html import curves, influence, quality, record, regions, surface, wiring
from nnspec.report.html.canvas import Piece, plot_style, svg
from nnspec.report.html.subject import Subject
from nnspec.version import __version__
from nnspec.wording import visible


def sections(subject: Subject) -> dict[str, list[Piece]]:
    found = {
        "Summary": record.scores(subject),
        "Fit": chain(regions.regions(subject), quality.quality(subject)),
        "Training": chain(
            surface.surface(subject), curves.training(subject.result) if subject.result else ()
        ),
        "Network": wiring.network(subject),
        "Inputs": influence.influence(subject),
        "Record": record.record(subject),
    }
    return {title: own for title, pieces in found.items() if (own := list(pieces))}


def page(subject: Subject) -> str:
    template, style, script = (
        (files(__package__) / name).read_text("utf-8")
        for name in ("page.html", "page.css", "slider.js")
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    numbers, result = count(), subject.result
    with plot_style(), np.errstate(all="ignore"):
        return environment.from_string(template).render(
            name=visible(subject.name.replace("\\", "/").rpartition("/")[2]),
            version=__version__,
            engine=result and result.engine,
            interrupted=result and result.interrupted,
            sections=sections(subject),
            kind=lambda piece: type(piece).__name__,
            svg=lambda plot: Markup(svg(plot, next(numbers))),
            style=Markup(style),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
