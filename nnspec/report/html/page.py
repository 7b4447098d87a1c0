"""The page: the scores, the other modules' plots, and what a reader needs to repeat the run."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from itertools import chain, count

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from nnspec.compiler import plan_to_spec
from nnspec.model.display import model_facts
from nnspec.report.candidates import blend_story, shares_table
from nnspec.report.html import curves, influence, quality, regions, surface, wiring
from nnspec.report.html.canvas import Listing, PageTable, Piece, plot_style, svg
from nnspec.report.html.subject import Subject
from nnspec.report.summary import NONE_HELD_OUT, baselines_on, expectation_rows, judged_part
from nnspec.report.tables import TextTable, label, part_scores, step_scores, target_scores
from nnspec.version import __version__
from nnspec.wording import visible

LONGEST_OPEN_LISTING = 60  # lines


def sections(subject: Subject) -> dict[str, list[Piece]]:
    found = {
        "Summary": _summary(subject),
        "Fit": chain(regions.regions(subject), quality.quality(subject)),
        "Training": chain(
            surface.surface(subject), curves.training(subject.result) if subject.result else ()
        ),
        "Network": wiring.network(subject),
        "Inputs": influence.influence(subject),
        "Record": _record(subject),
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


def _summary(subject: Subject) -> Iterator[Piece]:
    part, rivals = subject.part, subject.baselines
    if subject.result:
        part = judged_part(subject.result)
        rivals = baselines_on(subject.result, part)
    caption = "The baselines were fitted to the same training rows." if rivals else ""
    if list(subject.scores) == ["train"]:
        caption = NONE_HELD_OUT
    scores = part_scores(subject.scores, {part: rivals})
    yield _sheet("Scores", scores, f"{scores.caption} {caption}".strip())
    if steps := step_scores(part, subject.scores[part], rivals):
        yield _sheet(steps.title, steps, steps.caption)
    if subject.result and subject.result.search and (story := blend_story(subject.result)):
        shares = shares_table(subject.result.search)
        yield PageTable("Blend", shares.headings, shares.texts, f"{story} {shares.caption}".strip())
    yield PageTable("Model", [], [list(map(visible, fact)) for fact in model_facts(subject.model)])
    if targets := target_scores("target", subject.scores[subject.part]):
        yield _sheet("Each target", targets, f"On {subject.where}.")
    if subject.result and subject.result.expectations:
        yield PageTable("Expectations", [], expectation_rows(subject.result))


def _record(subject: Subject) -> Iterator[Piece]:
    result = subject.result
    yield PageTable("Data", ["", "SHA-256"], list(_checksums(subject)), wide=True)
    if result is None:
        plan = json.dumps(subject.model.source.plan, indent=2, ensure_ascii=False)
        yield _listing("Resolved plan", plan)
        return
    yield _listing("Spec", result.text)
    plans = {f"Resolved plan of {label(each.name)}": each.plan for each in result.blended}
    for title, own in (plans or {"Resolved plan": result.plan}).items():
        yield _listing(title, plan_to_spec(own, result.table.names))


def _sheet(title: str, table: TextTable, caption: str) -> PageTable:
    def rows(style: str) -> list[int]:
        return [index for index, row in enumerate(table.rows) if row[0].style == style]

    return PageTable(
        title, table.headings, table.texts, caption, bold=rows("bold"), faint=rows("dim")
    )


def _listing(title: str, text: str) -> Listing:
    lines = [visible(line.expandtabs(4)) for line in text.strip("\n").splitlines()]
    return Listing(title, "\n".join(lines), folded=len(lines) > LONGEST_OPEN_LISTING)


def _checksums(subject: Subject) -> Iterator[tuple[str, str]]:
    for path, checksum in subject.digests.items():
        yield visible(path.name), checksum or "unknown: the file changed while it was being read"
    if subject.result and subject.result.plan.data.reader is None:
        digest = hashlib.sha256()
        for column in subject.table.columns:
            digest.update(json.dumps([column.name, *column.texts()]).encode())
        yield "the rows", digest.hexdigest()
