"""What a model keeps of its spec: how its data is read, and a record of the plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset import Lineage, choose_reader_call
from nnspec.dataset.learnt_codes import find_recodings
from nnspec.dataset.seen import SeenRows
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.encoding import Encoding, Field, Output, Surprises
from nnspec.encoding.forms import as_category_field
from nnspec.encoding.raw import category_codes
from nnspec.encoding.surprises import MadeInput
from nnspec.model.typical import TypicalRow
from nnspec.plan import Call, Data, MadeColumn, Plan, plan_json
from nnspec.registry import Registry
from nnspec.table import Picture, Style, Table
from nnspec.table.grid import mark_matching_rows
from nnspec.table.labels import are_numerals
from nnspec.table.numerals import spell
from nnspec.table.options import GridOptions
from nnspec.table.spelling import (
    as_trained,
    as_words,
    labels_to_store,
    respell_as_labels,
    style_to_store,
)

_FILE_ARGUMENTS = ("path", "file", "labels")
_CELL_OPTIONS = ("missing", "replace", "decimal", "dates", "periods")


@dataclass(frozen=True)
class Source:
    """A model's record of its training data: the reader, the made columns and the plan."""

    reader: Call | None = None  # whose options other files take too
    data: Data = Data()  # noqa: RUF009 (frozen); without its reader and its rows
    plan: Mapping[str, Any] = field(default_factory=dict)  # a record, which answers never read
    styles: Mapping[str, Style] = field(default_factory=dict)  # of numbers that made columns read
    subheaders: tuple[Mapping[str, str], ...] = ()  # that stood under the training file's header
    weight_column: str | None = None  # that weights the rows in the scores
    forecast: int | None = None  # the most steps ahead at which rows are scored
    typical: TypicalRow = field(default_factory=TypicalRow)
    absent_weights: int = 0  # of each member, which a mask or `biases none` fixes at 0
    seen: SeenRows = SeenRows()  # noqa: RUF009 (frozen)
    # All that training had in each column that a formula compares with a label, or a cross reads.
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    headings: Mapping[str, str] = field(default_factory=dict)  # of the columns that were renamed
    picture: Picture | None = None  # that each training row held
    test_last: int | None = None  # the periods of each series that are scored, from one origin
    # The least, the median and the greatest in each column of numbers that only formulas read.
    ranges: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # The training rows that had each of an input's categories, and last those that had a gap.
    label_counts: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @staticmethod
    def of(plan: Plan, table: Table, weight_column: str | None) -> Source:
        """Records a plan's data, without the rows typed in the spec or the folders of its files."""
        record = _make_plan_record(plan)
        reader = record["data"]["reader"]
        data = replace(plan.data, reader=None, rows=None)
        lineage = Lineage(data.derived)
        times = [lineage.original(data.time.column)] if data.time else []
        numbers = [*lineage.list_numeric_sources(), *filter(None, times)]
        labels = {name: labels_to_store(table[name]) for name in lineage.compared_labels() if name}
        return Source(
            Call(**reader) if reader else None,
            data,
            record,
            {name: style_to_store(table[name]) for name in numbers},
            table.subheaders,
            weight_column,
            plan.forecast,
            labels={name: known for name, known in labels.items() if known},
            headings=table.headings,
            picture=table.picture if not table.pixels.isdisjoint(table.names) else None,
            test_last=plan.split.test.last if plan.split.test else None,
        )

    @cached_property
    def lineage(self) -> Lineage:
        """The `Lineage` that traces each made column back to the data's original columns."""
        return Lineage(self.data.derived)

    @property
    def is_series(self) -> bool:
        """Whether the rows follow each other in time, so that one with no target is a forecast."""
        return bool(self.data.time or self.forecast or self.lineage.max_lag)

    def blended(self, parts: Iterable[tuple[str, Mapping[str, float], Plan]]) -> Source:
        """Returns a copy whose `plan` records a blend: each candidate's name, shares and plan."""
        recorded = ((name, dict(shares), _make_plan_record(plan)) for name, shares, plan in parts)
        blend = [{"name": name, "shares": shares, "plan": plan} for name, shares, plan in recorded]
        return replace(self, plan={"blend": blend})

    def recorded_plan(self) -> Plan | None:
        """Reads the plan that trained the model or, for a blend, that of its largest share."""
        match self.plan:
            case {"blend": [{"plan": record}, *_]}:
                return plan_json.from_json(record)
        return plan_json.from_json(self.plan) if self.plan else None

    @cached_property
    def options(self) -> GridOptions:
        """The reader's options that apply to any rows, such as `missing` and `dates`."""
        if self.reader is None:
            return GridOptions("")
        csv = Registry().find("reader", "csv")
        assert csv is not None
        # A plugin's reader may have settings of the same names that take other values.
        given = {
            name: value
            for name, value in self.reader.arguments.items()
            if name in _CELL_OPTIONS and not csv.problems({"path": "-", name: value})
        }
        options: GridOptions = csv.create({"path": "-", **given})
        return options

    def apply_options(self, table: Table) -> Table:
        """Applies the reader's `options` to rows that came from no file."""
        applied = replace(table, columns=tuple(map(self.options.applied, table.columns)))
        return self.options.stack_periods(applied)

    def laid_out(self, table: Table) -> Table:
        """Returns the table with training's column names, and without its subheader rows."""
        table = table.name_pixels_as(self.picture).headed_as(self.headings)
        for cells in self.subheaders:
            shared = [(table[name], cell) for name, cell in cells.items() if name in table]
            if any(cell for _, cell in shared):
                is_subheader = mark_matching_rows(*zip(*shared, strict=True))
                if is_subheader.any():
                    message = "skipped a line of units or headings, as in training"
                    span = table.places.span(int(is_subheader.argmax()))
                    note = Diagnostic("subheader", message, span, severity="note")
                    table = replace(table.take(~is_subheader), notes=(*table.notes, note))
        return table

    def reader_for(
        self, path: Path, registry: Registry, folder: Path, options: Mapping[str, Any]
    ) -> Call:
        """Returns the reader call for a file: training's options, overridden by `options`."""
        call = choose_reader_call(str(path), registry, folder, like=self.reader)
        call = Call(call.name, {**call.arguments, **options})
        plugin = registry.find("reader", call.name)
        assert plugin is not None
        if problems := plugin.problems(call.arguments):
            faults = (Diagnostic("reader-option", x.message, help=x.help) for x in problems)
            raise SpecError(*faults)
        return call


class StyleReader:
    """Reads new rows' numbers, dates and labels in the styles that the training data had."""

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
        known = {original(x.name): x.categories for x in encoding.fields}
        known |= {original(x.name): x.classes for x in targets} | dict(source.labels)
        self._worded = [name for name, x in known.items() if name and x and not are_numerals(x)]
        compared = source.lineage.compared_labels()  # a cross reports its own unseen values
        self._compared = {name: x for name, x in source.labels.items() if compared.get(name)}
        # Training on a learnt table meets new values too, and the parts warn for themselves.
        self._expects_unseen = {
            *find_recodings(encoding, source.lineage),
            *encoding.selected_columns,
        }
        made = (x.name for x in encoding.fields if x.name in source.lineage.by_name)
        self._made = {name: _describe_made_input(name, source.lineage) for name in made}

    def read(self, table: Table, surprises: Surprises | None = None) -> Table:
        """Returns the table with the model's columns read as in training."""
        self._check_pixel_count(table)
        columns = {column.name: column for column in table.columns}
        for name, labels in self._labels.items():
            if (column := table.find(name)) is not None:
                columns[column.name] = respell_as_labels(column, labels)
        for name in self._worded:
            if (column := table.find(name)) is not None and name not in self.styles:
                columns[column.name] = as_words(columns[column.name])
        for name, style in self.styles.items():
            if name in table.pixels or (column := table.find(name)) is None:
                continue
            if style.binary_singles and name in self._source.styles:
                column = column.in_doubles(as_written=False)
            if name not in self._keep_text:
                columns[column.name] = as_trained(column, style, self._largest.get(name, 1.0))
            elif style.is_date:
                columns[column.name] = column.stating(style)
            if surprises and style.is_date and not style.zone:
                surprises.note_new_utc_offsets(columns[column.name])
        picture = table.picture or self._source.picture
        table = replace(table, columns=tuple(columns.values()), picture=picture)
        if surprises:
            surprises.expects_unseen, surprises.made = self._expects_unseen, self._made
            surprises.count_unseen_in_formulas(table, self._compared)
        return table

    def _check_pixel_count(self, table: Table) -> None:
        """Refuses pictures with more pixels than a model reads, if it knows no shape for them."""
        reader, picture = self._source.reader, table.picture
        # An earlier format kept no shape for `idx`, whose spec may have left some pixels out.
        if not picture or self._source.picture or (reader and reader.name == "idx"):
            return
        if 0 < (count := len(picture.names & self.styles.keys())) < len(picture.names):
            message = (
                f"each picture has {len(picture.names):,} values, and the model reads {count:,}"
            )
            advice = "give the pictures the size and the colour of those that it learnt from"
            raise error("picture-size", message, table.span, advice)


def measure_ranges(
    encoding: Encoding, derived: Sequence[MadeColumn], table: Table, rows: Indexes
) -> dict[str, tuple[float, ...]]:
    """Returns a source's `ranges`, from these training rows. An input's field has its own."""
    lineage = Lineage(derived).of(field.name for field in encoding.fields)
    inputs = {lineage.original(field.name) for field in encoding.raw.number_fields}
    names = (name for name in lineage.list_numeric_sources() if name not in inputs)
    numbers = {name: table[name].loose_numbers()[rows] for name in names}
    return {
        name: tuple(np.nanquantile(values.astype(float), [0, 0.5, 1], method="lower").tolist())
        for name, values in numbers.items()
        if not np.isnan(values).all()
    }


def count_labels(
    encoding: Encoding, typical: TypicalRow, table: Table, rows: Indexes
) -> dict[str, tuple[int, ...]]:
    """Returns a source's `label_counts`. A dummy's two numbers count as its categories."""
    dummies = {name for group in typical.dummies for name in group}
    flags = (x for x in encoding.raw.number_fields if x.name in dummies and not x.categories)
    fields = [
        as_category_field(replace(x, categories=(spell(x.low), spell(x.high)))) for x in flags
    ]
    counts = {}
    for known in (*encoding.raw.category_fields, *fields):
        codes = category_codes(known, table[known.name])[rows]
        *seen, _ = np.bincount(codes, minlength=len(known.categories) + 2).tolist()
        counts[known.name] = tuple(seen)
    return counts


def _describe_made_input(name: str, lineage: Lineage) -> MadeInput:
    origins = () if lineage.of([name]).max_lag else lineage.origins([name])
    made = None if lineage.original(name) else lineage.find_uncopied(name)
    return MadeInput(origins, made.name if made else None, lineage.find_lagged(name))


def _make_plan_record(plan: Plan) -> Any:
    return _strip_folders_from_paths(
        plan_json.to_json(replace(plan, data=replace(plan.data, rows=None)))
    )


def _strip_folders_from_paths(record: Any) -> Any:
    if isinstance(record, list):
        return [_strip_folders_from_paths(item) for item in record]
    if not isinstance(record, dict):
        return record
    if record.keys() == {"name", "arguments"}:
        arguments = {key: _strip_folder(key, value) for key, value in record["arguments"].items()}
        return {**record, "arguments": arguments}
    return {key: _strip_folders_from_paths(item) for key, item in record.items()}


def _strip_folder(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    path = PureWindowsPath(value)  # which takes either kind of slash
    return path.name if key in _FILE_ARGUMENTS or (path.root and path.name) else value
