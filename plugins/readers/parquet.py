"""Apache Parquet: one file, or a folder of them with its partitions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import numpy as np

from nnspec.diagnostics import Diagnostic, Span, error
from nnspec.support.files import files_in, first_bytes
from nnspec.support.resources import require_spare_memory
from nnspec.table import Column, Places, Table, join
from nnspec.table.frames import column_from, is_date_dictionary, with_saved_index
from nnspec.table.options import CellOptions
from nnspec.table.table import check_column_names
from nnspec.table.text import check_cell_count, open_seekable
from nnspec.wording import listed

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Parquet(CellOptions):
    """An Apache Parquet file, or a folder of them. A row's number stands for its line.

    Folders with names such as `year=2024` give their files a column.
    """

    suffixes: ClassVar = (".parquet", ".pq")
    folders: ClassVar = True

    def read(self) -> Table:
        return join(list(self._tables(None)))

    def chunks(self, rows: int) -> Iterator[Table]:
        return self._tables(rows)

    def _tables(self, rows: int | None) -> Iterator[Table]:
        """Yields so many rows at a time, with their text to copy out; or each file whole."""
        require_spare_memory()
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        (files, notes), names, cells = self._files(), None, 0
        for path in files:
            done = 0
            try:
                with open_seekable(path) as file:
                    # In nanoseconds, the default, a year after 2262 would wrap round.
                    stored = ParquetFile(file, coerce_int96_timestamp_unit="us")
                    check_column_names(stored.schema_arrow.names, Span(str(path)))
                    cells += stored.metadata.num_rows * stored.metadata.num_columns
                    check_cell_count(0 if rows else cells, self.path)
                    for batch in filter(len, stored.iter_batches(rows) if rows else _whole(stored)):
                        table = self._table(batch, path, done, is_copied=bool(rows))
                        total = stored.metadata.num_rows
                        table = with_saved_index(table, batch.schema, total, done)
                        names = names or table.names
                        yield replace(_in_order(table, names), notes=notes)
                        done, notes = done + len(batch), ()
            except MemoryError:
                raise
            except pa.ArrowNotImplementedError as fault:
                message = f"the file holds a type that Arrow cannot read: {str(fault).lower()}"
                advice = "in polars, cast each `Int128` column to `Int64` or `String`"
                raise error("not-a-table", message, Span(str(path)), advice) from fault
            except pa.ArrowException as fault:
                message = "the file is not Parquet, or is damaged"
                raise error("not-a-table", message, Span(str(path))) from fault
        if names is None:
            raise error("no-rows", "the file has no rows", Span(self.path))

    def _files(self) -> tuple[list[Path], tuple[Diagnostic, ...]]:
        """Gives the files to read, and a note on any others in the folder."""
        if not Path(self.path).is_dir():
            return [Path(self.path)], ()
        files, others = [], []
        for file in files_in(Path(self.path)):
            *folders, name = file.relative_to(self.path).parts
            if name[0] == "_" or any(x[0] == "_" and "=" not in x for x in folders):
                continue  # Spark's and Hive's own records
            if file.suffix.lower() in self.suffixes or first_bytes(file, 5) == b"PAR1\x15":
                files.append(file)
            else:
                others.append(file.name)
        if not files:
            message = f"`{self.path}` is a folder, and holds no Parquet file or picture"
            advice = f"name one of its files: {listed(others)}" if others else None
            raise error("not-a-table", message, help=advice)
        message = f"only the folder's Parquet files are read, and not {listed(others)}"
        note = Diagnostic("other-files", message, Span(self.path), severity="note")
        return files, (note,) if others else ()

    def _table(self, batch: Any, path: Path, rows_above: int, is_copied: bool) -> Table:
        from nnspec.plugins.readers.stored_text import verbatim_column

        places = Places.within(str(path), np.arange(len(batch)) + rows_above + 1)
        categorical, columns, verbatim = _pandas_categories(batch.schema), [], []
        for field, values in zip(batch.schema, batch.columns, strict=True):
            cells = _in_pandas_order(values) if field.name in categorical else values
            column = column_from(field.name.strip(), cells, places, field)
            columns.append(self.applied(column))
            if is_copied and (text := verbatim_column(field, values, column)) is not None:
                verbatim.append(text)
        columns += self._partitions(path, batch.schema.names, places)
        return Table(tuple(columns), places, verbatim=tuple(verbatim))

    def _partitions(self, path: Path, stored: list[str], places: Places) -> Iterator[Column]:
        """Yields the columns that a file's folders name, unless it holds them itself."""
        pairs = (folder.partition("=") for folder in path.relative_to(self.path).parts[:-1])
        for name, text in {unquote(x): unquote(y) for x, equals, y in pairs if equals}.items():
            if name not in stored:
                codes = np.zeros(len(places.lines), np.int32)
                yield self.text_column(name, codes, ["" if text == _NO_PARTITION else text], places)


def _whole(stored: Any) -> Any:
    """Gives the file as one batch, so that each column's categories have one order."""
    return stored.read(use_threads=False).combine_chunks().to_batches()


def _pandas_categories(schema: Any) -> set[str]:
    """Names the columns that pandas saved as categories, even those of numbers."""
    with suppress(ValueError, LookupError, TypeError):
        columns = schema.pandas_metadata["columns"]
        return {x["field_name"] for x in columns if x["pandas_type"] == "categorical"}
    return set()


def _in_pandas_order(values: Any) -> Any:
    """Gives the values with an ordered dictionary: the file's own, or else a sorted one."""
    import pyarrow as pa
    from pyarrow import compute

    if pa.types.is_dictionary(values.type):
        is_ordered = values.type.ordered or not is_date_dictionary(values.dictionary)
        return pa.DictionaryArray.from_arrays(values.indices, values.dictionary, ordered=is_ordered)
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    categories = values.unique().drop_null().sort()
    indexes = compute.index_in(values, categories)
    return pa.DictionaryArray.from_arrays(indexes, categories, ordered=True)


def _in_order(table: Table, names: tuple[str, ...]) -> Table:
    """Puts the columns in the first file's order, and refuses any that differ."""
    if differing := sorted(set(names) ^ set(table.names)):
        message = f"the folder's files are not one table: only some have {listed(differing)}"
        raise error("not-a-table", message, table.span, "name one of the files")
    return table if table.names == names else table.select(names)
