"""The edits that were made on a page before its cell was run again, kept for the new page."""

import shutil
from typing import NamedTuple

from nnspec.playground.document import OpenSpecsWithHistory
from nnspec.playground.folder import Folder, find_quoted_strings


class _OpenedPage(NamedTuple):
    cell: str | None  # the notebook's identifier of the cell that made it
    first_text: str
    document: OpenSpecsWithHistory


_opened: list[_OpenedPage] = []


def carry_over_edits(document: OpenSpecsWithHistory) -> list[str]:
    """Puts the unsaved specs of a new page's forerunners behind its Undo, and returns them.

    A forerunner is a page that the same cell made, or that opened with the same text.
    """
    page, edits = _OpenedPage(_identify_running_cell(), document.draft.text, document), list[str]()
    for cell, first_text, earlier in _opened:
        if first_text == page.first_text or (cell and cell == page.cell):
            for text, _ in reversed(earlier.unsaved_specs):
                if text not in (first_text, page.first_text, *edits):
                    edits.append(text)
                    _copy_dropped_files(text, earlier.folder, document.folder)
    _opened.append(page)
    document.draft.text, *later = *edits, page.first_text
    for text in later:
        document.edit(text, "cell")
    return edits


def _identify_running_cell() -> str | None:
    from IPython.core.getipython import get_ipython

    request = getattr(get_ipython(), "parent_header", None) or {}
    cell: str | None = request.get("metadata", {}).get("cellId")
    return cell


def _copy_dropped_files(text: str, earlier: Folder, folder: Folder) -> None:
    names = find_quoted_strings(text)
    for file in earlier.tray.glob("*"):
        if file.name in names and folder.find(file.name) is None:
            shutil.copyfile(file, folder.tray / file.name)
