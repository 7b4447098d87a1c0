"""What a trace is made of. Symbols, formulas and workings are written as `views.maths` says."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Givens:
    """A captioned list of given values, such as inputs, which a worksheet leaves filled in."""

    caption: str
    equations: list[str]


@dataclass(frozen=True)
class Calculation:
    """One line of a worked table: a symbol, its working and its value."""

    symbol: str
    working: str  # the formula with its numbers filled in; empty if there is none to show
    value: str  # empty on a worksheet


@dataclass(frozen=True)
class WorkedTable:
    """A captioned table: general formulas, and then calculations that apply them to numbers."""

    caption: str
    formulas: list[str]
    lines: list[Calculation]


@dataclass(frozen=True)
class Grid:
    """One channel of a picture, a feature map or a kernel, with its values in their places."""

    caption: str
    rows: list[list[str]]
    is_given: bool = False  # so that a worksheet leaves it filled in


Block = Heading | Prose | Givens | WorkedTable | Grid


def blank_out_answers(block: Block) -> Block:
    """Returns the block with its workings and values blanked out, for a student's worksheet."""
    if isinstance(block, Grid) and not block.is_given:
        return replace(block, rows=[[""] * len(row) for row in block.rows])
    if not isinstance(block, WorkedTable):
        return block
    return replace(block, lines=[Calculation(line.symbol, "", "") for line in block.lines])
