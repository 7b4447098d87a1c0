"""The filled cells of a workbook's sheets, at a cost in proportion to their number."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from io import BytesIO, StringIO
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile, is_zipfile

from nnspec.diagnostics import SpecError
from nnspec.wording import tidy

Place = tuple[int, int]  # a row and a column, from 0
Choice = Callable[[list[str]], list[str]]  # the sheets wanted among these; none for the visible

_TAG = re.compile(rb"<((?:\w+:)?(?:row|c))(?=[\s/>])([^<>]*)>")
_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{0,3})(\d{1,7})["']""")
_UNWORKED = re.compile(rb"</(?:\w+:)?f>\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</)")
_PACKED_COLUMNS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_DAMAGE = (BadZipFile, ElementTree.ParseError, LookupError, RuntimeError, ValueError)


class Unreadable(Exception):
    """A damaged workbook, or one in a format that is not read."""


@dataclass(frozen=True)
class Sheet:
    name: str
    merges: list[tuple[Place, Place]]  # the first and last cell of each
    rows: dict[int, dict[int, Any]] = field(default_factory=dict)

    def fill(self, cells: Iterable[tuple[Place, Any]]) -> None:
        for (row, column), value in cells:
            if not isinstance(value, str) or tidy(value):
                self.rows.setdefault(row, {})[column] = value

    @property
    def columns(self) -> list[int]:
        return sorted({column for cells in self.rows.values() for column in cells})


def read_sheets(content: bytes, choose: Choice) -> list[Sheet]:
    """An error cell gives its text, and so does a formula that was never worked out."""
    return list((_xlsx if is_zipfile(BytesIO(content)) else _xls)(content, choose))


def _xls(content: bytes, choose: Choice) -> Iterator[Sheet]:
    import xlrd

    try:
        book = xlrd.open_workbook(
            file_contents=content, logfile=StringIO(), formatting_info=True, ragged_rows=True
        )
    except Exception as fault:  # xlrd meets damage with errors of every kind
        raise Unreadable("it is damaged, or in another format") from fault
    visible = [each.name for each in book.sheets() if not each.visibility]
    for stored in map(book.sheet_by_name, choose(book.sheet_names()) or visible):
        merges = [
            ((top, left), (end - 1, stop - 1)) for top, end, left, stop in stored.merged_cells
        ]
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


def _xlsx(content: bytes, choose: Choice) -> Iterator[Sheet]:
    """The library fills the whole rectangle round a sheet's cells, so it is given them packed."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with ZipFile(BytesIO(content)) as original, ZipFile(copy := BytesIO(), "w") as packed:
            members = _members(original, choose)
            places, unworked = {}, {}
            for member in dict.fromkeys(original.namelist()):
                xml = original.read(member)
                if member in members.values():
                    xml, places[member] = _packed(xml)
                    unworked[member] = _unworked(xml)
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
            sheet.fill((places[member][index], text) for index, text in unworked[member])
            yield sheet
    except SpecError:
        raise
    except (CalamineError, *_DAMAGE) as fault:
        raise Unreadable(str(fault).lower()) from fault


def _members(book: ZipFile, choose: Choice) -> dict[str, str]:
    """The member of the archive that holds each chosen sheet."""
    if "xl/workbook.xml" not in book.namelist():
        raise Unreadable("save it as `.xlsx`")
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = {
        sheet.attrib["name"]: {key.rpartition("}")[2]: value for key, value in sheet.items()}
        for sheet in ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    }
    visible = [name for name in sheets if sheets[name].get("state", "visible") == "visible"]
    return {
        name: posixpath.join("xl", targets[sheets[name]["id"]]).lstrip("/")
        for name in choose(list(sheets)) or visible
    }


def _packed(xml: bytes) -> tuple[bytes, list[Place]]:
    """The sheet with its cells moved to A1, B1... Z1, A2..., and the place that each came from."""
    places: list[Place] = []
    row = column = -1

    def move(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        name, rest = tag.groups()
        found = _REFERENCE.search(rest)  # without one, a row or a cell follows the last
        if name.endswith(b"row"):
            row, column = int(found[2]) - 1 if found else row + 1, -1
            return tag[0]
        column = _column_index(found[1]) if found else column + 1
        if rest.endswith(b"/"):
            return b""
        line, at = divmod(len(places), len(_PACKED_COLUMNS))
        places.append((int(found[2]) - 1 if found else row, column))
        rest = rest.replace(found[0], b"") if found else rest
        return b'<%s r="%c%d"%s>' % (name, _PACKED_COLUMNS[at], line + 1, rest)

    return _TAG.sub(move, xml), places


@cache
def _column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**at for at, letter in enumerate(letters.upper()[::-1])) - 1


def _unworked(xml: bytes) -> list[tuple[int, str]]:
    """The formulas with no saved value, which the library would report as empty cells."""
    cells = ElementTree.fromstring(xml).iterfind(".//{*}c") if _UNWORKED.search(xml) else ()
    return [
        (index, f"={cell.findtext('{*}f')}")
        for index, cell in enumerate(cells)
        if cell.findtext("{*}f") and not cell.findtext("{*}v") and cell.get("t") != "str"
    ]
