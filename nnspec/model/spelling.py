"""Reading new rows' cells as a model's training rows were read."""

from dataclasses import replace

from nnspec.encoding import Encoding, Field, Output, Surprises
from nnspec.model.source import Source
from nnspec.table import Table
from nnspec.table.spelling import as_trained, in_labels_of


class Spelling:
    """How training wrote the numbers, dates and labels of each of the data's own columns."""

    def __init__(self, encoding: Encoding, source: Source) -> None:
        self._source, original = source, source.lineage.original
        columns: list[Output | Field] = [*encoding.targets, *encoding.fields]
        numbers = [x for x in columns if x.kind == "number"]
        self.styles = dict(source.styles)  # of each column that holds numbers
        self.styles |= {name: x.style for x in numbers if (name := original(x.name))}
        self._largest = {original(x.name): max(-x.low, x.high) for x in encoding.raw.number_fields}
        labelled = (field.name for field in encoding.fields if field.kind != "number")
        self._keep_text = {*map(original, labelled), *source.lineage.compared_labels()}
        targets = () if encoding.windows else encoding.targets
        self._labels = {x.name: x.classes for x in targets if x.classes and not x.style.exact_case}
        self._labels |= source.labels

    def read(self, table: Table, surprises: Surprises | None = None) -> Table:
        """Returns the table with the model's columns read as in training."""
        columns = {column.name: column for column in table.columns}
        for name, labels in self._labels.items():
            if (column := table.find(name)) is not None:
                columns[column.name] = in_labels_of(column, labels)
        for name, style in self.styles.items():
            if (column := table.find(name)) is None:
                continue
            if style.binary_singles and name in self._source.styles:
                column = column.in_doubles(as_written=False)
            if name not in self._keep_text:
                columns[column.name] = as_trained(column, style, self._largest.get(name, 1.0))
            elif style.is_date:
                columns[column.name] = column.stating(style)
            if surprises and style.is_date and not style.zone:
                surprises.add_offsets(columns[column.name])
        table = replace(table, columns=tuple(columns.values()))
        if surprises:
            surprises.add_compared(table, self._source.labels)
        return table
