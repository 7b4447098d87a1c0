"""The page's scores, and what a reader needs to repeat the run."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from nnspec.compiler import plan_to_spec
from nnspec.model.display import model_facts
from nnspec.report.candidates import blend_story, settings_of, shares_table
from nnspec.report.html.canvas import Listing, PageTable, Piece
from nnspec.report.html.subject import Subject
from nnspec.report.summary import NONE_HELD_OUT, baselines_on, expectation_rows
from nnspec.report.tables import TextTable, part_scores, step_scores, target_scores
from nnspec.training import Result
from nnspec.wording import visible

LONGEST_OPEN_LISTING = 60  # lines
MOST_OPEN_FACTS = 30


def summary(subject: Subject) -> Iterator[Piece]:
    part, rivals = subject.part, subject.baselines
    if subject.result:
        part = subject.result.judged_part
        rivals = baselines_on(subject.result, part)
    caption = "The baselines were fitted to the same training rows." if rivals else ""
    if list(subject.scores) == ["train"]:
        caption = NONE_HELD_OUT
    scores = part_scores(subject.scores, {part: rivals})
    yield _sheet("Scores", scores, f"{scores.caption} {caption}".strip())
    for steps in step_scores(part, subject.scores[part], rivals):
        yield _sheet(steps.title, steps, steps.caption)
    if subject.result and subject.result.search and (story := blend_story(subject.result)):
        shares = shares_table(subject.result.search)
        yield PageTable("Blend", shares.headings, shares.texts, f"{story} {shares.caption}".strip())
    facts = [list(map(visible, fact)) for fact in model_facts(subject.model)]
    yield PageTable("Model", [], facts, folded=len(facts) > MOST_OPEN_FACTS)
    if targets := target_scores("target", subject.scores[subject.part]):
        yield _sheet("Each target", targets, f"On {subject.where}.")
    if subject.result and subject.result.expectations:
        yield PageTable("Expectations", [], expectation_rows(subject.result))


def divergence(result: Result) -> PageTable:
    """What stands in place of the scores when there is no model."""
    fault = next(each for each in result.diagnostics if each.code == "diverged")
    rows = [
        ["result", visible(fault.message)],
        ["to try", visible(fault.help or "").replace("`", "")],
    ]
    return PageTable("Diverged", [], rows)


def record(result: Result) -> Iterator[Piece]:
    rows = list(_checksums(result.digests))
    if result.plan.data.reader is None:
        digest = hashlib.sha256()
        for column in result.table.columns:
            digest.update(json.dumps([column.name, *column.texts()]).encode())
        rows.append(("the rows", digest.hexdigest()))
    yield PageTable("Data", ["", "SHA-256"], rows, wide=True)
    yield listing("Spec", result.text)
    plans = [(f"Resolved plan of {settings_of(each)}", each.plan) for each in result.blended]
    for title, own in plans or [("Resolved plan", result.plan)]:
        yield listing(title, plan_to_spec(own, result.table.names))


def model_record(subject: Subject) -> Iterator[Piece]:
    yield PageTable("Data", ["", "SHA-256"], list(_checksums(subject.digests)), wide=True)
    plan = json.dumps(subject.model.source.plan, indent=2, ensure_ascii=False)
    yield listing("Resolved plan", plan)


def _sheet(title: str, table: TextTable, caption: str) -> PageTable:
    def rows(style: str) -> list[int]:
        return [index for index, row in enumerate(table.rows) if row[0].style == style]

    return PageTable(
        title, table.headings, table.texts, caption, bold=rows("bold"), faint=rows("dim")
    )


def listing(title: str, text: str) -> Listing:
    lines = [visible(line.expandtabs(4)) for line in text.strip("\n").splitlines()]
    return Listing(title, "\n".join(lines), folded=len(lines) > LONGEST_OPEN_LISTING)


def _checksums(digests: Mapping[Path, str | None]) -> Iterator[tuple[str, str]]:
    for path, checksum in digests.items():
        yield visible(path.name), checksum or "unknown: the file changed while it was being read"
