"""What merged cells mean: one value for each cell in a table's rows, and a heading above them."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence

from nnspec.table.frames import spell_cell
from nnspec.table.sheets import Sheet

# The filled rows and columns that each merge covers, by its first cell.
Blocks = dict[tuple[int, int], tuple[Sequence[int], Sequence[int]]]


def spread_merges(sheet: Sheet, skip: int, header: bool | None) -> None:
    """Copies each merged value to the rest of its cells. No empty row or column gains one."""
    rows, columns = sorted(row for row in sheet.rows if row >= skip), sheet.columns
    blocks: Blocks = {
        (top, left): (_between(rows, top, bottom), _between(columns, left, right))
        for (top, left), (bottom, right) in sheet.merges
        if top >= skip and left in sheet.rows.get(top, ())
    }
    heading = (
        _header_row(sheet, rows, len(columns), blocks) if blocks and header is not False else -1
    )
    while heading >= 0 and (lower := _subheading(sheet, rows, heading, blocks)):
        _join_headings(sheet, heading, lower, blocks)
        heading = lower
    lone = {row for row, cells in sheet.rows.items() if len(cells) == 1}
    for (top, left), (down, across) in blocks.items():
        if top > heading:
            value = sheet.rows[top][left]
            is_title = top in lone and isinstance(value, str) and len(across) > 1
            for row in () if is_title else down:
                sheet.rows[row].update(dict.fromkeys(across, value))


def _between(ordered: list[int], first: int, last: int) -> list[int]:
    return ordered[bisect_left(ordered, first) : bisect_right(ordered, last)]


def _covered(blocks: Blocks, row: int, column: int) -> tuple[Sequence[int], Sequence[int]]:
    return blocks.get((row, column), ([row], [column]))


def _header_row(sheet: Sheet, rows: list[int], width: int, blocks: Blocks) -> int:
    """The first row of several texts that covers most columns; -1 if values come first."""
    for row in rows:
        cells = sheet.rows[row]
        covered = sum(len(_covered(blocks, row, column)[1]) for column in cells)
        if all(isinstance(cell, str) for cell in cells.values()):
            if len(cells) > 1 and 2 * covered > width:
                return row
        elif 2 * len(cells) > width:
            break
    return -1


def _subheading(sheet: Sheet, rows: list[int], heading: int, blocks: Blocks) -> int | None:
    """The next row, if it names the columns that the headings of this one are merged over."""
    following = rows[bisect_right(rows, heading) :][:2]
    spans = [_covered(blocks, heading, column) for column in sheet.rows[heading]]
    groups = [across for _, across in spans if len(across) > 1]
    if len(following) < 2 or not groups:
        return None
    lower, below = (sheet.rows[row] for row in following)
    if any(len({lower[at] for at in group if at in lower}) < 2 for group in groups):
        return None
    is_enclosed = any(following[0] in down for down, _ in spans)
    is_text_over_values = all(isinstance(cell, str) for cell in lower.values()) and any(
        not isinstance(below.get(column, ""), str) for column in lower
    )
    return following[0] if is_enclosed or is_text_over_values else None


def _join_headings(sheet: Sheet, upper: int, lower: int, blocks: Blocks) -> None:
    """The lower row names the columns. A name that it repeats takes the upper one before it."""
    names = sheet.rows[lower]
    uses = Counter(names.values())
    for left, heading in sheet.rows.pop(upper).items():
        down, across = _covered(blocks, upper, left)
        if left not in names:
            names[left], blocks[lower, left] = heading, (down, [left])
        for column in across:
            if column in names and uses[names[column]] > 1:
                names[column] = f"{heading} {spell_cell(names[column])}"
