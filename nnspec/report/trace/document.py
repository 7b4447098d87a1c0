"""What a trace is made of, whatever its format.

Mathematics is Unicode text with subscripts written `w_{36}`. Users' text occurs only in headings,
prose and captions.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Givens:
    """Values that a reader needs and cannot work out, so a worksheet keeps them."""

    caption: str
    equations: list[str]


@dataclass(frozen=True)
class Line:
    symbol: str
    working: str  # the formula with its numbers filled in; empty if there is none to show
    value: str  # empty on a worksheet


@dataclass(frozen=True)
class WorkedTable:
    caption: str
    formulas: list[str]
    lines: list[Line]


Block = Heading | Prose | Givens | WorkedTable


def blanked(block: Block) -> Block:
    """The block on a worksheet. Workings go too, since they hold the earlier answers."""
    if not isinstance(block, WorkedTable):
        return block
    return WorkedTable(
        block.caption, block.formulas, [Line(line.symbol, "", "") for line in block.lines]
    )
