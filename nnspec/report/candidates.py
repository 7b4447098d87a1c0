"""A search's candidates and their shares, as the terminal, the page and the notebook tell them."""

import textwrap

from nnspec.compiler.search import settings_text
from nnspec.report.tables import Styled, TextTable, figure, heading, label
from nnspec.training import Result
from nnspec.training.result import Candidate, Ranking
from nnspec.wording import brief, visible

MOST_CANDIDATES = 20
MOST_TARGETS = 4  # that have a column of shares each
LINE = 56  # characters of a legend


def figure_name(ranking: Ranking) -> str:
    """The score that the ranking's values are written as."""
    return ranking.score.rpartition(" ")[2]


def score_heading(ranking: Ranking) -> str:
    return " ".join(["validation", *map(heading, ranking.score.split())])


def settings_of(candidate: Candidate, wrapped: bool = False) -> str:
    """Names a candidate by what sets it apart. It is `wrapped` into lines for a legend."""
    text = brief(visible(settings_text(candidate.choice) or candidate.name), 3 * LINE)
    return textwrap.fill(text, LINE) if wrapped else text


def shares_table(ranking: Ranking) -> TextTable:
    """The candidates of `keep blend`, those with a share first."""
    candidates = sorted(ranking.candidates, key=lambda each: -each.share)
    labels = dict.fromkeys(name for each in candidates for name in each.choice)
    settings = [name for name in labels if name != "candidate"]
    targets = list(candidates[0].shares) if 1 < len(candidates[0].shares) <= MOST_TARGETS else []

    def row(each: Candidate) -> list[Styled]:
        shares = [each.shares.get(name, 0.0) for name in targets] or [each.share]
        cells = [label(each.name), *(label(each.choice.get(name, "")) for name in settings)]
        cells += [f"{share:.0%}" if share else "-" for share in shares]
        score = "diverged" if each.stopped.diverged else figure(figure_name(ranking), each.score)
        return [Styled(cell, "" if each.share else "dim") for cell in (*cells, score)]

    columns = [f"share of {label(name)}" for name in targets] or ["share"]
    headings = ["candidate", *map(label, settings), *columns, score_heading(ranking)]
    rest = len(candidates) - MOST_CANDIDATES
    caption = f"and {rest:,} more, in --json" if rest > 0 else ""
    rows = list(map(row, candidates[:MOST_CANDIDATES]))
    return TextTable(headings, rows, caption=caption, left=1 + len(settings))


def blend_story(result: Result) -> str:
    """What came of `keep blend`, in a sentence. Empty for any other run."""
    if not (result.model and result.search and result.search.keep == "blend"):
        return ""
    if not result.blended:
        [only] = result.search.chosen
        is_preferred = only.choice.get("candidate", "") == result.search.prefer
        better = "clearly better" if is_preferred else "better"
        return f"Kept {label(only.name)} alone, as no blend was {better}."
    members = len(result.model.committee.members)
    each = f", with {members:,} networks of each" if members > 1 else ""
    return f"The model blends the candidates in these shares{each}."
