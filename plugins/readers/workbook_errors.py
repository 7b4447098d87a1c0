"""The cells of an `.xlsx` sheet that hold an error, or a formula that was never worked out.

The workbook library reports both as empty, which would pass for a missing value.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

_SUSPECT = re.compile(rb"""t=["']e["']|</(?:\w+:)?f>\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</)""")


def failed_cells(content: IO[bytes], sheet: str) -> Iterator[tuple[int, int, str]]:
    """Each one's row and column, from 0, and its text."""
    if not is_zipfile(content):
        return
    with ZipFile(content) as book:
        xml = book.read(_member(book, sheet)) if "xl/workbook.xml" in book.namelist() else b""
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
