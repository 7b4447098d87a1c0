"""The cells of a sheet that hold an error, or a formula that was never worked out.

The workbook library reports both as empty, which would pass for a missing value.
"""

import posixpath
import re
from collections.abc import Iterator
from io import StringIO
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

_SUSPECT = re.compile(rb"""t=["']e["']|</(?:\w+:)?f>\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</)""")


class Unreadable(Exception):
    """A workbook whose errors cannot be told from its empty cells."""


def failed_cells(content: IO[bytes], sheet: str) -> Iterator[tuple[int, int, str]]:
    """Each one's row and column, from 0, and its text."""
    return (_in_xlsx if is_zipfile(content) else _in_xls)(content, sheet)


def _in_xls(content: IO[bytes], name: str) -> Iterator[tuple[int, int, str]]:
    import xlrd

    content.seek(0)
    try:
        sheet = xlrd.open_workbook(file_contents=content.read(), logfile=StringIO()).sheet_by_name(
            name
        )
    except Exception as fault:  # xlrd meets damage with errors of every kind
        raise Unreadable("its cells are damaged") from fault
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row)):
            if cell.ctype == xlrd.XL_CELL_ERROR:
                yield row, column, xlrd.error_text_from_code.get(cell.value, "#ERROR")


def _in_xlsx(content: IO[bytes], sheet: str) -> Iterator[tuple[int, int, str]]:
    with ZipFile(content) as book:
        if "xl/workbook.xml" not in book.namelist():
            raise Unreadable("save it as `.xlsx`")
        xml = book.read(_member(book, sheet))
    for cell in ElementTree.fromstring(xml).iterfind(".//{*}c") if _SUSPECT.search(xml) else ():
        place = re.fullmatch(r"([A-Z]{1,3})(\d{1,7})", cell.get("r", ""))
        value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
        is_unworked = formula and not value and cell.get("t") != "str"
        if place and (cell.get("t") == "e" or is_unworked):
            column = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(place[1][::-1]))
            yield int(place[2]) - 1, column - 1, value or f"={formula}"


def _member(book: ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[name]
    identity = {key.rpartition("}")[2]: value for key, value in attributes.items()}["id"]
    return posixpath.join("xl", targets[identity]).lstrip("/")
