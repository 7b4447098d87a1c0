"""The filled cells of a workbook's sheets, at a cost in proportion to their number."""

import posixpath
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from io import BytesIO, StringIO
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile, is_zipfile

from nnspec.diagnostics import SpecError
from nnspec.table.frames import cell_to_text
from nnspec.wording import tidy

Place = tuple[int, int]  # a row and a column, from 0
Choice = Callable[[list[str]], list[str]]  # the sheets wanted among these; none for the visible

WORKBOOK_SIGNATURES = (b"PK", b"\xd0\xcf\x11\xe0")  # the first bytes of the new and the old kind
_TAG = re.compile(rb"<((?:\w+:)?(?:row|c))(?=[\s/>])([^<>]*)>")
_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{0,3})(\d{1,7})["']""")
_HAS_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>]")
# In a packed sheet: a cell's column, row and other attributes, its formula's, and the saved value.
_FORMULA = re.compile(
    rb'c r="([A-Z])(\d+)"([^<>]*)>\s*<(?:\w+:)?f(?=[\s/>])([^<>]*?)(?:/>|>([^<]*)<[^<>]*>)'
    rb"(?:\s*<(?:\w+:)?v(?:\s[^<>/]*)?>([^<]*))?"
)
_SPILL = re.compile(rb"""\sref\s*=\s*["'][A-Z]+\d+:([A-Z]{1,3})(\d{1,7})["']""")
_ASKS_FOR_WORKING = re.compile(rb"""fullCalcOnLoad\s*=\s*["'](?:1|true)""")
_AGGREGATE = re.compile(
    r"(?:SUBTOTAL\(\d+,|(?:SUM|AVERAGE|MEDIAN|MIN|MAX|COUNTA?)\()"
    r"(?:\w*\[[^@#\[\]]+\]|\$?([A-Z]+)\$?(\d+):\$?\1\$?(\d+))\)"
)
_PACKED_COLUMNS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_DAMAGE = (BadZipFile, LookupError, RuntimeError, SyntaxError, ValueError)  # bad XML is syntax
# The filled rows and columns that each merge covers, by its first cell.
Blocks = dict[tuple[int, int], tuple[Sequence[int], Sequence[int]]]


class Unreadable(Exception):
    """A damaged workbook, or one in a format that is not read."""


class UncalculatedFormula(str):
    """The text of a spreadsheet formula whose value was never calculated and saved."""


class _Formula(NamedTuple):
    place: Place
    text: str
    value: bytes | None
    last: Place  # of the cells that its values fill


@dataclass(frozen=True)
class Sheet:
    name: str
    merges: list[tuple[Place, Place]]  # the first and last cell of each
    rows: dict[int, dict[int, Any]] = field(default_factory=dict)
    totals: list[Place] = field(default_factory=list)  # formulas that sum up the cells above

    def fill(self, cells: Iterable[tuple[Place, Any]]) -> None:
        for (row, column), value in cells:
            if not isinstance(value, str) or tidy(value):
                self.rows.setdefault(row, {})[column] = value

    @property
    def columns(self) -> list[int]:
        return sorted({column for cells in self.rows.values() for column in cells})


def read_sheets(content: bytes, choose: Choice) -> list[Sheet]:
    """Reads the chosen sheets. An error cell, or a formula never worked out, gives its text."""
    return list((_read_xlsx if is_zipfile(BytesIO(content)) else _read_xls)(content, choose))


def list_sheets(content: bytes) -> dict[str, bool]:
    """Tells whether each sheet is hidden, by its name. A file that is no workbook has none."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if not is_zipfile(BytesIO(content)):
        with suppress(Unreadable):
            return {sheet.name: bool(sheet.visibility) for sheet in _open_xls(content).sheets()}
        return {}
    try:
        sheets = CalamineWorkbook.from_filelike(BytesIO(content)).sheets_metadata
    except CalamineError:
        return {}
    return {sheet.name: sheet.visible != SheetVisibleEnum.Visible for sheet in sheets}


def _open_xls(content: bytes) -> Any:
    import xlrd

    try:
        return xlrd.open_workbook(
            file_contents=content, logfile=StringIO(), formatting_info=True, ragged_rows=True
        )
    except Exception as fault:  # xlrd meets damage with errors of every kind
        raise Unreadable("it is damaged, or in another format") from fault


def _read_xls(content: bytes, choose: Choice) -> Iterator[Sheet]:
    book = _open_xls(content)
    visible = [stored.name for stored in book.sheets() if not stored.visibility]
    for stored in map(book.sheet_by_name, choose(book.sheet_names()) or visible):
        merges = [((row, at), (end - 1, stop - 1)) for row, end, at, stop in stored.merged_cells]
        sheet = Sheet(stored.name, merges)
        sheet.fill(
            ((row, column), _xls_value(cell, book))
            for row in range(stored.nrows)
            for column, cell in enumerate(stored.row(row))
        )
        yield sheet


def _xls_value(cell: Any, book: Any) -> Any:
    import xlrd

    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code.get(cell.value, "#ERROR")
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype != xlrd.XL_CELL_DATE:
        return cell.value
    pattern = book.format_map[book.xf_list[cell.xf_index].format_key].format_str or ""
    try:
        if re.search(r"(?i)\[[hms]+\]", pattern):
            return timedelta(milliseconds=round(cell.value * 86_400_000))
        moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
    except (OverflowError, ValueError):
        return cell.value
    return moment.time() if 0 <= cell.value < 1 else moment


def _read_xlsx(content: bytes, choose: Choice) -> Iterator[Sheet]:
    """Yields the chosen sheets. Cells are packed first, since calamine fills the gaps between."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with ZipFile(BytesIO(content)) as original, ZipFile(copy := BytesIO(), "w") as packed:
            members = _sheet_xml_paths(original, choose)
            is_stale = bool(_ASKS_FOR_WORKING.search(original.read("xl/workbook.xml")))
            places, formulas = {}, {}
            for member in dict.fromkeys(original.namelist()):
                xml = original.read(member)
                if member in members.values():
                    xml, places[member] = _remove_cell_gaps(xml)
                    formulas[member] = list(_find_formulas(xml, places[member]))
                packed.writestr(member, xml)
        copy.seek(0)
        book = CalamineWorkbook.from_filelike(copy)
        for name, member in members.items():
            stored = book.get_sheet_by_name(name, load_merged_cells=True)
            sheet = Sheet(name, stored.merged_cell_ranges)
            lines: Any = stored.to_python(False, preserve_errors=True)
            sheet.fill(
                (places[member][line * len(_PACKED_COLUMNS) + at], getattr(cell, "value", cell))
                for line, cells in enumerate(lines)
                for at, cell in enumerate(cells)
                if cell != ""
            )
            sheet.fill(list(_find_uncalculated_cells(sheet, formulas[member], is_stale)))
            sheet.totals.extend(formula.place for formula in formulas[member] if _is_total(formula))
            yield sheet
    except SpecError:
        raise
    except (CalamineError, *_DAMAGE) as fault:
        raise Unreadable(str(fault).lower()) from fault


def _sheet_xml_paths(book: ZipFile, choose: Choice) -> dict[str, str]:
    """Maps each chosen sheet's name to the path of its XML in the workbook's zip archive."""
    if "xl/workbook.xml" not in book.namelist():
        raise Unreadable("save it as `.xlsx`")
    from xml.etree import ElementTree  # slow to import, and every start loads this module

    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = {
        sheet.attrib["name"]: {key.rpartition("}")[2]: value for key, value in sheet.items()}
        for sheet in ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    }
    visible = [name for name in sheets if sheets[name].get("state", "visible") == "visible"]
    chosen = choose(list(sheets)) or visible
    return {name: posixpath.join("xl", targets[sheets[name]["id"]]).lstrip("/") for name in chosen}


def _remove_cell_gaps(xml: bytes) -> tuple[bytes, list[Place]]:
    """Returns a sheet's XML with no gaps between its cells, and each cell's original position."""
    places: list[Place] = []
    row = column = -1

    def move(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        name, rest = tag.groups()
        reference = _REFERENCE.search(rest)  # without one, a row or a cell follows the last
        if name.endswith(b"row"):
            row, column = int(reference[2]) - 1 if reference else row + 1, -1
            return tag[0]
        column = _column_index(reference[1]) if reference else column + 1
        if rest.endswith(b"/"):
            return b""
        line, at = divmod(len(places), len(_PACKED_COLUMNS))
        places.append((int(reference[2]) - 1 if reference else row, column))
        rest = rest.replace(reference[0], b"") if reference else rest
        return b'<%s r="%c%d"%s>' % (name, _PACKED_COLUMNS[at], line + 1, rest)

    return _TAG.sub(move, xml), places


@cache
def _column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**at for at, letter in enumerate(letters.upper()[::-1])) - 1


def _find_formulas(xml: bytes, places: list[Place]) -> Iterator[_Formula]:
    """Yields the formulas in a sheet's XML, after `_remove_cell_gaps` has moved its cells."""
    from html import unescape

    for match in _FORMULA.finditer(xml) if _HAS_FORMULA.search(xml) else ():
        letter, line, of_cell, of_formula, text, value = match.groups()
        place = places[(int(line) - 1) * len(_PACKED_COLUMNS) + _PACKED_COLUMNS.index(letter)]
        spill = _SPILL.search(of_formula) if b"array" in of_formula else None
        last = (int(spill[2]) - 1, _column_index(spill[1])) if spill else place
        is_saved = value or re.search(rb"""\st\s*=\s*["']str""", of_cell)
        saved = (value or b"") if is_saved else None
        yield _Formula(place, unescape((text or b"").decode()), saved, last)


def _find_uncalculated_cells(
    sheet: Sheet, formulas: list[_Formula], is_stale: bool
) -> Iterator[tuple[Place, UncalculatedFormula]]:
    """Yields the cells of the formulas that have no saved value.

    Some programs save 0 in its place, and mark the workbook as one to work out when it is opened.
    There, a 0 is real only if another formula in its column has some other value.
    """
    worked = {formula.place[1] for formula in formulas if formula.value not in (None, b"0")}
    for (top, left), text, value, (bottom, right) in formulas:
        if value is None or (is_stale and left not in worked):
            yield (top, left), UncalculatedFormula(f"={text}")
            for row in range(top, bottom + 1) if (top, left) != (bottom, right) else ():
                spilt = (at for at in sheet.rows.get(row, ()) if left <= at <= right)
                yield from (((row, at), UncalculatedFormula(f"={text}")) for at in spilt)


def _is_total(formula: _Formula) -> bool:
    """Tells whether the formula sums up a column of an Excel table, or the cells above it."""
    if not (aggregate := _AGGREGATE.fullmatch(formula.text)):
        return False
    if not aggregate[1]:
        return formula.text.startswith("SUBTOTAL")
    row, column = formula.place
    letters, first, last = aggregate.groups()
    return _column_index(letters.encode()) == column and int(first) < int(last) <= row


def spread_merges(sheet: Sheet, skip: int, header: bool | None) -> None:
    """Copies each merged cell's value over its range, except into empty rows and columns."""
    rows, columns = sorted(row for row in sheet.rows if row >= skip), sheet.columns
    blocks: Blocks = {
        (top, left): (_values_between(rows, top, bottom), _values_between(columns, left, right))
        for (top, left), (bottom, right) in sheet.merges
        if top >= skip and left in sheet.rows.get(top, ())
    }
    has_header = blocks and header is not False
    heading = _find_header_row(sheet, rows, len(columns), blocks) if has_header else -1
    while heading >= 0 and (lower := _find_subheading_row(sheet, rows, heading, blocks)):
        _join_headings(sheet, heading, lower, blocks)
        heading = lower
    lone = {row for row, cells in sheet.rows.items() if len(cells) == 1}
    for (top, left), (down, across) in blocks.items():
        if top > heading:
            value = sheet.rows[top][left]
            is_title = top in lone and isinstance(value, str) and len(across) > 1
            for row in () if is_title else down:
                sheet.rows[row].update(dict.fromkeys(across, value))


def _values_between(ordered: list[int], first: int, last: int) -> list[int]:
    return ordered[bisect_left(ordered, first) : bisect_right(ordered, last)]


def _merged_range(blocks: Blocks, row: int, column: int) -> tuple[Sequence[int], Sequence[int]]:
    return blocks.get((row, column), ([row], [column]))


def _find_header_row(sheet: Sheet, rows: list[int], width: int, blocks: Blocks) -> int:
    """Returns the first all-text row that spans most columns, or -1 if data comes before it."""
    for row in rows:
        cells = sheet.rows[row]
        covered = sum(len(_merged_range(blocks, row, column)[1]) for column in cells)
        if all(isinstance(cell, str) for cell in cells.values()):
            if len(cells) > 1 and 2 * covered > width:
                return row
        elif 2 * len(cells) > width:
            break
    return -1


def _find_subheading_row(sheet: Sheet, rows: list[int], heading: int, blocks: Blocks) -> int | None:
    """Returns the next row if it names the columns under merged headings, or else None."""
    following = rows[bisect_right(rows, heading) :][:2]
    spans = [_merged_range(blocks, heading, column) for column in sheet.rows[heading]]
    groups = [across for _, across in spans if len(across) > 1]
    if len(following) < 2 or not groups:
        return None
    lower, below = (sheet.rows[row] for row in following)
    if any(len({lower[at] for at in group if at in lower}) < 2 for group in groups):
        return None
    is_enclosed = any(following[0] in down for down, _ in spans)
    is_text = all(isinstance(cell, str) for cell in lower.values())
    is_over_values = any(not isinstance(below.get(column, ""), str) for column in lower)
    return following[0] if is_enclosed or (is_text and is_over_values) else None


def _join_headings(sheet: Sheet, upper: int, lower: int, blocks: Blocks) -> None:
    """Names the columns by the lower row, with the upper heading before any repeated name."""
    names = sheet.rows[lower]
    uses = Counter(names.values())
    for left, heading in sheet.rows.pop(upper).items():
        down, across = _merged_range(blocks, upper, left)
        if left not in names:
            names[left], blocks[lower, left] = heading, (down, [left])
        for column in across:
            if column in names and uses[names[column]] > 1:
                names[column] = f"{heading} {cell_to_text(names[column])}"
