"""What the rows settle: each target's kind and classes, and the fitted encoders."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import Indexes
from nnspec.dataset.checks import check_category_count, make_floor_error, make_huge_number_error
from nnspec.dataset.dataset import Dataset
from nnspec.dataset.derived import Lineage
from nnspec.dataset.learnt_codes import CodeLearner, list_measures
from nnspec.dataset.reading import create_plugin
from nnspec.diagnostics import error, plugin_refusal
from nnspec.encoding import Encoding, LearningEncoder, Output, Sample, Winner
from nnspec.encoding.forms import Field, Form, Gap, LearntLookup, Lookup, OneHot, Window
from nnspec.encoding.targets import (
    check_bounds,
    make_unknown_label_error,
    place_targets,
    set_decision_and_rarer_class,
    split_characters,
)
from nnspec.plan import Call, Kind, Plan, PlannedInput, Target
from nnspec.protocols import EncoderTraits
from nnspec.registry import Registry
from nnspec.support.resources import map_over_rows
from nnspec.table import MISSING, UNSEEN, Column, NumberColumn, Table, TextColumn
from nnspec.table.limits import LARGEST_NUMBER, MOST_UNITS
from nnspec.table.numerals import spell
from nnspec.table.spelling import style_to_store
from nnspec.wording import as_column, listed

MOST_AMBIGUOUS = 20  # distinct whole numbers that may as well be classes
_SHORT_COLUMN = 4096  # rows; up to here, the calls for a column cost more than the work in them
_CELLS_AT_ONCE = 2**20

Sampled = tuple[Sample, Field]  # a category's field is finished once its encoders are fitted
Samples = dict[Hashable, Sampled]


def target_kind(column: Column) -> Kind | None:
    """Returns "category" or "number" for a target, or None if a few whole numbers leave doubt."""
    if column.kind == "category":
        return "category"
    values = column.numbers()
    if len(np.unique(values[:1000])) > MOST_AMBIGUOUS + 1:  # one may be a gap
        return "number"
    distinct = np.unique(values[~np.isnan(values)])
    if column.style.is_date or (distinct % 1).any() or not 2 <= len(distinct) <= MOST_AMBIGUOUS:
        return "number"
    return "category" if len(distinct) == 2 else None


def target_classes(
    dataset: Dataset,
    name: str,
    encoder: Call | None,
    registry: Registry,
    folder: Path,
    by_character: bool = False,
) -> tuple[str, ...]:
    """Lists a target's classes in their units' order, and refuses others in held-out files."""
    column, rows = dataset.table[name], dataset.main_rows
    training = column if len(rows) == len(column) else column.take(rows)
    if by_character:
        column, training = split_characters(column), split_characters(training)
    classes = training.labels().present
    check_category_count(training, len(classes))
    plugin = create_plugin("encoder", encoder, registry, folder) if encoder else None
    if settle := EncoderTraits.of(plugin).classes:
        with _report_encoder_errors(name):
            classes = tuple(settle(classes))
    if len(classes) < 2:
        message = f"`{name}` is always {listed(classes)}, so there is nothing to learn"
        raise error("one-class", message, dataset.table.span)
    if len(unknown := np.flatnonzero(column.lookup(classes) == UNSEEN)):
        raise make_unknown_label_error(column, unknown, classes)
    return classes


def fit_encoding(
    plan: Plan, table: Table, train_rows: Indexes, registry: Registry, folder: Path
) -> Encoding:
    """Fits the plan's encoders to its training rows and no others."""
    return Fitter(table, train_rows, registry, folder).encoding(plan)


class Fitter:
    """Fits encoders to one set of training rows. Plans share the fits that they have in common."""

    def __init__(self, table: Table, train_rows: Indexes, registry: Registry, folder: Path) -> None:
        self._table, self._registry, self._folder = table, registry, folder
        self.train_rows, self._places = train_rows, table.places.take(train_rows)
        self._inputs: dict[PlannedInput, tuple[list[Field], list[Form]]] = {}
        self._targets: dict[Hashable, Output] = {}
        self._encoders: dict[Call, Any] = {}
        self._learnt: dict[Hashable, LearntLookup] = {}
        self._traits: dict[Call, EncoderTraits] = {}
        self._latest: dict[Hashable, Encoding] = {}  # kept with all that it has worked out

    def encoding(self, plan: Plan, samples: Samples | None = None) -> Encoding:
        """Fits and returns the plan's encoding. `samples` caches columns' rows between calls."""
        key = plan.inputs, tuple(map(_identify_target, plan.targets))
        if (encoding := self._latest.get(key)) is None:
            encoding = self._fit_encoding(plan, samples)
            self._latest = {key: encoding}
        return encoding

    def _fit_encoding(self, plan: Plan, samples: Samples | None) -> Encoding:
        shared, lineage = samples, Lineage(plan.data.derived)
        if 0 < len(self.train_rows) <= _SHORT_COLUMN:
            shared = {} if samples is None else samples
            self._sample_together([x for x in plan.inputs if x not in self._inputs], shared)

        def fit(source: PlannedInput) -> tuple[list[Field], list[Form]]:
            return self._fit_input_once(source, lineage, {} if shared is None else shared)

        inputs = map_over_rows(fit, plan.inputs, len(self.train_rows))
        fields = _pool_pixel_ranges([field for part, _ in inputs for field in part], self._table)
        forms = tuple(form for _, part in inputs for form in part)
        targets = place_targets([self._fit_target_once(x, plan) for x in plan.targets])
        encoding = self._learn_codes_once(plan, Encoding(fields, forms, targets))
        if (size := encoding.input_size) > MOST_UNITS:
            message = f"the inputs need {size:,} units, and the limit is {MOST_UNITS:,}"
            raise error("too-many-units", message, help="`ignore` the columns with most categories")
        return encoding

    def _sample_together(self, inputs: Sequence[PlannedInput], samples: Samples) -> None:
        """Samples like columns of plain numbers as matrices. Any other is left for its own turn."""
        alike: defaultdict[Hashable, dict[str, NumberColumn]] = defaultdict(dict)
        for name in (name for x in inputs if x.kind == "number" for name in x.columns):
            column = self._table.find(name)
            if isinstance(column, NumberColumn) and (self, name, "number") not in samples:
                alike[column.cells.dtype, column.is_date, column.decimal, column.is_time][name] = (
                    column
                )
        step = _CELLS_AT_ONCE // len(self._table) + 1
        for columns in (list(group.values()) for group in alike.values()):
            for start in range(0, len(columns) if columns[0].style.noun == "number" else 0, step):
                for sampled in _sample_block(columns[start : start + step], self.train_rows):
                    samples[self, sampled[0].name, "number"] = sampled

    def _learn_codes_once(self, plan: Plan, encoding: Encoding) -> Encoding:
        """Fills in the tables of the encoders that read the targets, which are fitted by now."""
        if not encoding.learnt:
            return encoding
        if encoding.windows:
            message = f"`{encoding.learnt[0].encoder.name}` needs one target for each row"
            raise error("conflict", message, help="leave it out, or the `window`")
        learner = CodeLearner(plan, encoding, self._table, self._registry, self._folder)
        measures = tuple(list_measures(encoding.targets))

        def learn(form: LearntLookup) -> LearntLookup:
            if (key := (form, measures, plan.train.balance)) not in self._learnt:
                self._learnt[key] = learner.fill(replace(form, measures=measures), self.train_rows)
            return self._learnt[key]

        forms = (learn(x) if isinstance(x, LearntLookup) else x for x in encoding.forms)
        return replace(encoding, forms=tuple(forms))

    def _fit_input_once(
        self, source: PlannedInput, lineage: Lineage, samples: Samples
    ) -> tuple[list[Field], list[Form]]:
        if source not in self._inputs:
            with _report_encoder_errors(
                lineage.find_lagged(source.columns[0]) or source.columns[0]
            ):
                encoders = list(map(self._create_encoder, source.encoders))
                by_character = any(self._find_traits(call).by_character for call in source.encoders)
                way = "string" if by_character else source.kind
                sampled = [self._sample_column_once(name, way, samples) for name in source.columns]
                floor = self._check_lower_bound(source.columns, source.encoders, lineage)
                if floor is not None:
                    sampled = [(x, replace(field, floor=floor)) for x, field in sampled]
                called = dict(zip(source.encoders, encoders, strict=True))
                fields, _ = self._inputs[source] = _fit_input(sampled, called, self._table.pixels)
            is_learnt = all(isinstance(encoder, LearningEncoder) for encoder in encoders)
            for (sample, _), field in zip(sampled, fields, strict=True):
                count = len(sample.categories or field.categories)
                check_category_count(self._table[field.name], count, is_learnt or way == "number")
        return self._inputs[source]

    def _check_lower_bound(
        self, names: Sequence[str], calls: Sequence[Call], lineage: Lineage
    ) -> float | None:
        """Returns the encoders' lower bound, if any, and refuses a number at or below it."""
        floors = {self._find_traits(call).floor: call.name for call in calls}
        floor = max((bound for bound in floors if bound is not None), default=None)
        if floor is None:
            return None
        for name in names:
            column = self._table[name]
            if len(rows := np.flatnonzero(column.numbers() <= floor)):
                is_lagged = name in lineage.filled
                raise make_floor_error(column, int(rows[0]), floors[floor], floor, is_lagged)
        return floor

    def _training_cells(self, name: str) -> Column:
        return self._table[name].take(self.train_rows, self._places)

    def _sample_column_once(self, name: str, way: str, samples: Samples) -> Sampled:
        if (key := (self, name, way)) not in samples:
            samples[key] = _sample_column(self._training_cells(name), way)
        return samples[key]

    def _list_past(self, target: Target, plan: Plan) -> tuple[str, ...]:
        """Lists the inputs that are lags of a target, if its encoder reads them."""
        if not (target.encoder and self._find_traits(target.encoder).reads_past):
            return ()
        lags = Lineage(plan.data.derived).list_lags(target.name, plan.input_columns)
        if not lags:
            message = f"`{target.encoder.name}` needs inputs that are lags of `{target.name}`"
            advice = f"add `lags({as_column(target.name)}, 12)` to `inputs`"
            raise error("unencodable", message, help=advice)
        return tuple(lags)

    def _fit_target_once(self, target: Target, plan: Plan) -> Output:
        past = self._list_past(target, plan)
        key = _identify_target(target), past
        if key not in self._targets:
            column = self._training_cells(target.columns[0])
            with _report_encoder_errors(target.name):
                encoder = target.encoder and self._create_encoder(target.encoder)
                calls = [target.encoder] if target.encoder else []
                self._check_lower_bound(target.columns, calls, Lineage(plan.data.derived))
                earlier = [_sample_numbers(self._training_cells(name)) for name in past]
                self._targets[key] = _fit_target(target, column, encoder, earlier)
            self._targets[key] = set_decision_and_rarer_class(
                self._targets[key], target.decision, self._table
            )
        return self._targets[key]

    def _create_encoder(self, call: Call) -> Any:
        if call not in self._encoders:
            self._encoders[call] = create_plugin("encoder", call, self._registry, self._folder)
        return self._encoders[call]

    def _find_traits(self, call: Call) -> EncoderTraits:
        if (traits := self._traits.get(call)) is None:
            traits = self._traits[call] = EncoderTraits.of(self._create_encoder(call))
        return traits


def _identify_target(target: Target) -> Hashable:
    """Returns the parts of a target on which its fit depends."""
    return target.columns, target.kind, target.classes, target.encoder, target.decision


def _pool_pixel_ranges(fields: Sequence[Field], table: Table) -> tuple[Field, ...]:
    """Gives every pixel the range of them all or, if they are bytes, that of a byte."""
    pixels = [field for field in fields if field.name in table.pixels and field.kind == "number"]
    if not pixels:
        return tuple(fields)
    low, high = min(field.low for field in pixels), max(field.high for field in pixels)
    if table[pixels[0].name].cells.dtype == np.uint8 and high > 1:
        low, high = 0.0, 255.0
    pooled = {
        x.name: Field(x.name, x.kind, (), x.fill, low, high, x.style, x.gap_share, None, x.floor)
        for x in pixels
        if x.low != low or x.high != high
    }
    return tuple(pooled.get(field.name, field) for field in fields)


def _report_encoder_errors(name: str) -> AbstractContextManager[None]:
    return plugin_refusal("unencodable", f"`{name}` cannot be encoded")


def _sample_column(column: Column, way: str) -> Sampled:
    if way == "number":
        sample = _sample_numbers(column)
        learnt = sample.median, sample.low, sample.high, style_to_store(column), _gap_share(sample)
        return sample, Field(sample.name, "number", (), *learnt)
    symbols = (split_characters(column) if way == "string" else column).labels()
    sample = Sample(column.name, categories=symbols.present, gaps=symbols.indexes == MISSING)
    labels = column.labels() if way == "string" else symbols
    commonest = labels.names[labels.counts.argmax()] if labels.present else None
    return sample, Field(sample.name, "category", gap_share=_gap_share(sample), commonest=commonest)


def _sample_block(columns: Sequence[NumberColumn], rows: Indexes) -> list[Sampled]:
    """Samples columns of one type and style, except those with a gap or a number out of range."""
    cells = np.array([column.cells for column in columns]).take(rows, axis=1)
    if cells.dtype not in (np.uint8, np.float32):
        cells = cells.astype(np.float64, copy=False)
    is_plain = np.abs(cells).max(axis=1).astype(np.float64) <= LARGEST_NUMBER
    cells = cells[is_plain]
    samples = Sample.of_rows([column.name for column in compress(columns, is_plain)], cells)
    are_whole = (cells == (cells if cells.dtype == np.uint8 else np.rint(cells))).all(axis=1)
    styles = [replace(columns[0].style, whole=whole) for whole in (False, True)]
    return [
        (x, Field(x.name, "number", (), x.median, x.low, x.high, styles[is_whole]))
        for x, is_whole in zip(samples, are_whole.tolist(), strict=True)
    ]


def _fit_input(
    sampled: list[Sampled], encoders: Mapping[Call, Any], pixels: frozenset[str]
) -> tuple[list[Field], list[Form]]:
    """Fits the encoders. A number's gaps get a unit too, unless that would break up a picture."""
    samples = [sample for sample, _ in sampled]
    ordinary = {k: x for k, x in encoders.items() if not isinstance(x, LearningEncoder)}
    by_call = {call: list(encoder.encode_input(*samples)) for call, encoder in ordinary.items()}
    forms: list[Form] = [form for part in by_call.values() for form in part]
    fields = [x if x.kind == "number" else _add_form_categories(x, forms, y) for y, x in sampled]
    if len(ordinary) < len(encoders):
        [sample], [field] = samples, fields
        if field.kind == "number":
            field = replace(field, categories=tuple(map(spell, np.unique(sample.numbers).tolist())))
        for call in encoders.keys() - ordinary.keys():  # its table waits for the targets
            by_call[call] = [LearntLookup(field.name, field.categories, (), (), (), (), call, ())]
        fields, forms = [field], [form for call in encoders for form in by_call[call]]
    with_gaps = (x.name for x in fields if x.kind == "number" and x.gap_share)
    return fields, forms + [Gap(name) for name in with_gaps if name not in pixels]


def _add_form_categories(field: Field, forms: list[Form], sample: Sample) -> Field:
    if not forms:
        return replace(field, categories=sample.categories)
    if all(isinstance(form, Window) for form in forms):
        return Field(field.name, "string")
    orders = {form.categories for form in forms if isinstance(form, OneHot | Lookup)}
    if len(orders) != 1:
        raise ValueError("its encoders must share one `order`")
    return replace(field, categories=orders.pop())


def _gap_share(sample: Sample) -> float:
    return float(sample.gaps.mean()) if sample.has_gaps else 0.0


def _fit_target(target: Target, column: Column, encoder: Any, earlier: Sequence[Sample]) -> Output:
    named = (target.name, target.columns, target.kind, target.classes)
    if encoder is None:
        return Output(*named, Winner(len(target.columns)))
    if target.kind == "number":
        if target.encoder and EncoderTraits.of(encoder).nonnegative:
            _refuse_negatives(column, target.encoder.name)
        decoder = encoder.encode_target(_sample_numbers(column), *earlier)
        check_bounds(column, decoder)
        return Output(*named, decoder, style=style_to_store(column))
    decoder = encoder.encode_target(Sample(target.name, categories=target.classes))
    are_strings = isinstance(column, TextColumn) and column.vocabulary.are_strings
    return Output(*named, decoder, string_labels=are_strings)


def _refuse_negatives(column: Column, encoder: str) -> None:
    values = column.numbers()
    if len(rows := np.flatnonzero(values < 0)):
        finding = f"`{column.name}` is {values[rows[0]]:g} here"
        message = f"`{encoder}` takes no negative target, but {finding}"
        advice = "correct the row, or encode the target with `standard`"
        raise error("out-of-range", message, column.span(int(rows[0])), advice)


def _sample_numbers(column: Column) -> Sample:
    values, noun = column.compact_numbers(), column.style.noun
    gaps = np.isnan(values)
    if gaps.all():  # what training never saw filled is a constant, and so has no say
        return Sample(column.name, np.zeros(len(values)), gaps=~gaps, noun=noun)
    if gaps.any():
        sample = Sample(column.name, values[~gaps], gaps=gaps, noun=noun)
    else:  # the marks then take no memory
        sample = Sample(column.name, values, gaps=np.broadcast_to(False, len(gaps)), noun=noun)
    if max(-sample.low, sample.high) > LARGEST_NUMBER:
        raise make_huge_number_error(column)
    return sample
