"""The records of shown text (tables, paragraphs and listings), and how scores are written."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnspec.network.scores import PartScores, TargetScores, read_score
from nnspec.wording import brief, visible

PERCENTAGES = ("accuracy", "precision", "recall", "coverage", "mape", "smape")
LONGEST_LABEL = 28
LONGEST_OPEN_LISTING = 60  # lines
_HEADINGS = {name: name.upper() for name in ("auc", "f1", "mape", "mase", "rmse", "mae")}
_HEADINGS |= {"average_precision": "average precision", "log_loss": "log loss", "r2": "R²"}
_HEADINGS |= {"smape": "sMAPE"}


class Styled(NamedTuple):
    """A piece of text with its style: "bold", "dim", or a colour such as "green"."""

    text: str
    style: str = ""


Phrases = Sequence[str | Styled]  # the cells of a table's row, or the parts of a line
Paragraph = Sequence[Phrases]  # its lines


@dataclass(frozen=True)
class TextTable:
    """A table whose first column names its rows. A row may omit its last cells."""

    headings: Sequence[str]
    rows: Sequence[Phrases]
    title: str = ""
    caption: str = ""
    left_columns: int = 1  # so many are aligned left, and the others right
    drawn_columns: Sequence[int] = field(default=(), kw_only=True)  # of bars, which never wrap
    # The rest apply to a page. Shades are of the first figures: up to 1 if right, −1 if wrong.
    shades: Sequence[Sequence[float]] = ()
    is_folded: bool = False
    is_wide: bool = False

    @property
    def cells(self) -> list[list[Styled]]:
        """The rows, each with a styled cell under every heading."""
        padded = ([*row, *[""] * (len(self.headings) - len(row))] for row in self.rows)
        return [[Styled(x) if isinstance(x, str) else x for x in row] for row in padded]

    @property
    def texts(self) -> list[list[str]]:
        """The text of each row's cells, without their styles."""
        return [[cell.text for cell in row] for row in self.cells]


@dataclass(frozen=True)
class CodeListing:
    """The titled source text of a spec or a plan, which a report shows as code."""

    title: str
    source: str

    @property
    def text(self) -> str:
        """The source, with tabs expanded and invisible characters escaped."""
        lines = self.source.strip("\n").splitlines()
        return "\n".join(visible(line.expandtabs(4)) for line in lines)

    @property
    def is_folded(self) -> bool:
        return self.text.count("\n") >= LONGEST_OPEN_LISTING


def style_all(texts: Sequence[str], style: str) -> list[Styled]:
    """Returns the texts as `Styled` cells that all have one style."""
    return [Styled(text, style) for text in texts]


def label(text: str, kept_end: int = 0) -> str:
    """Returns a user's text with control characters escaped, cut short if it is long.

    The cut comes before its last `kept_end` characters.
    """
    text = visible(text)
    cut = max(len(text) - kept_end, 0)
    return brief(text[:cut], LONGEST_LABEL - kept_end) + text[cut:]


def display_width(text: str) -> int:
    """Counts the columns that some text takes on a terminal, where a wide character takes two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def format_score_name(score: str) -> str:
    """Writes a score's name as a table's heading has it, such as "R²" for `r2`."""
    return _HEADINGS.get(score, score)


def format_score(score: str, value: float | None) -> str:
    """Returns a value as text, with digits to suit the score: a dash for NaN, "" for None."""
    if value is None or math.isnan(value):
        return "" if value is None else "-"
    if score in PERCENTAGES:
        # Rounding must not make a model with errors look perfect.
        return f"{value if value >= 1 else min(value, 0.999):.1%}"
    if score in ("rows", "epoch", "weights") or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if score in ("auc", "average_precision", "f1", "r2", "log_loss", "mase") and abs(value) < 10:
        return f"{value:z.3f}"
    return f"{value:z#.4g}" if value else "0"


def format_score_if_present(scores: PartScores | TargetScores, name: str) -> str:
    """Returns the score called `name` as text, or "" if `scores` does not have it."""
    return format_score(name, read_score(scores, name)) if name in scores else ""
