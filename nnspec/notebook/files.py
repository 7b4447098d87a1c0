"""How rows reach a widget's page: as a frame from Python, or as a file that is dropped on it."""

import tempfile
from pathlib import Path
from typing import Any

from nnspec.diagnostics import SpecError, error
from nnspec.language.editing import SpecEditor
from nnspec.playground.document import accept_dropped_file
from nnspec.playground.folder import Folder, check_dropped_file
from nnspec.playground.messages import Command, Json, format_error_as_sentence
from nnspec.table import Column, NumberColumn, Table, TextColumn, table_from
from nnspec.wording import as_string

FRAME_FILE = "data.parquet"


def store_frame(data: Any, folder: Folder) -> str:
    """Keeps data from Python as a dropped file is kept, and returns the name that a spec reads."""
    import pyarrow as pa
    from pyarrow import parquet

    table = table_from(data)  # which says what is wrong with anything that is no table
    if table.picture:
        advice = "give each pixel a column, and state `network { shape [28, 28] }`"
        raise error("wrong-call", "the live page takes no array of pictures", help=advice)
    with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
        file = Path(scratch, FRAME_FILE)
        try:
            parquet.write_table(_declare_categories(pa.table(data), table), file)
        except (TypeError, ValueError, OverflowError, pa.ArrowException):  # as for mixed cells
            parquet.write_table(pa.table({x.name: _list_cells(x) for x in table.columns}), file)
        return folder.copy_to_temporary_folder(file, FRAME_FILE)


def _declare_categories(stored: Any, table: Table) -> Any:
    """Gives Arrow's table the order of each column's categories, which its conversion may lose."""
    for at, name in enumerate(stored.column_names):
        if (column := table.find(name)) is not None and _is_declared(column):
            stored = stored.set_column(at, name, _list_cells(column))
    return stored


def _is_declared(column: Column) -> bool:
    return isinstance(column, TextColumn) and column.vocabulary.declared


def _list_cells(column: Column) -> Any:
    import pyarrow as pa

    if _is_declared(column):
        labels = column.labels()
        indexes = pa.array(labels.indexes, mask=labels.indexes < 0)
        return pa.DictionaryArray.from_arrays(indexes, list(labels.names), ordered=True)
    is_plain = isinstance(column, NumberColumn) and column.style.noun == "number"
    return column.cells if is_plain else list(column.texts())


def point_spec_at(text: str, name: str) -> str:
    """Returns the spec with a `data` line that reads this file, in place of any that it has."""
    line = f"data {as_string(name)}"
    try:
        editor = SpecEditor(text)
    except SpecError:  # which the page will show
        return f"{line}\n{text}"
    if (statement := editor.spec.first("data")) is None:
        return f"{line}\n{text}"
    editor.replace(statement, line)
    return editor.text


class Uploads:
    """The files that one page is sending, chunk by chunk."""

    def __init__(self, folder: Folder, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch

    def receive(self, details: Command, chunk: bytes | memoryview) -> Json:
        """Adds a chunk to its file. The reply has a `fault`, or after the last one an `answer`."""
        try:
            name = check_dropped_file(details["name"], details["size"])
            file = self._scratch / str(int(details["upload"])) / name
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("ab") as stream:
                stream.write(chunk)
            if len(chunk) and file.stat().st_size < details["size"]:
                return {}
            try:
                return {"answer": accept_dropped_file(file, self._folder)}
            finally:
                file.unlink()
        except SpecError as fault:
            return {"fault": format_error_as_sentence(fault)}
        except OSError as fault:
            return {"fault": f"The file could not be received: {fault}"}
