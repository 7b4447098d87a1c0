"""Codes that encoders learn from the targets, and the rows that each row's codes may come from."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.dataset.dataset import Dataset
from nnspec.dataset.derived import Lineage
from nnspec.dataset.partition import Division, divide_for_encoding
from nnspec.dataset.reading import create_plugin
from nnspec.dataset.seen import RowUse
from nnspec.dataset.synthetic import column_weights
from nnspec.diagnostics import plugin_refusal
from nnspec.encoding import Encoding, Field, Output, TargetSample
from nnspec.encoding.forms import LearntLookup, Measure
from nnspec.encoding.raw import category_codes
from nnspec.encoding.targets import actual_values
from nnspec.plan import Derived, Plan
from nnspec.protocols import BalanceTraits
from nnspec.registry import Registry
from nnspec.table import Table
from nnspec.table.limits import MOST_LEARNT_CODES

MOST_CACHED_BYTES = 2**28


def list_measures(targets: Sequence[Output]) -> Iterator[Measure]:
    """Yields what codes are learnt from: each number, and each class but the first of two."""
    for target in targets:
        if not target.classes:
            yield (target.name,)
        for label in target.classes[1:] if len(target.classes) == 2 else target.classes:
            yield target.name, label


def find_recodings(encoding: Encoding, lineage: Lineage) -> set[str]:
    """Finds the made columns that only cross or copy other inputs, to have their codes learnt."""
    inputs = {field.name for field in encoding.fields}
    made = (lineage.by_name.get(form.column) for form in encoding.learnt)
    copies = (x for x in made if isinstance(x, Derived) and x.operation == "copy")
    sources = {x.name: (lineage.find_cross(x.name) or x).sources for x in copies}
    return {name for name, parts in sources.items() if inputs.issuperset(parts)}


@dataclass(eq=False)
class CodeCache:
    """Arrays that the candidates of one dataset would each work out alike.

    Candidates ask in the same order, so once it is full it keeps what it has.
    """

    _arrays: dict[Hashable, Array] = field(default_factory=dict)
    _bytes: int = 0

    def get(self, key: Hashable, compute: Callable[[], Array]) -> Array:
        if (array := self._arrays.get(key)) is None:
            array = compute()
            if self._bytes + array.nbytes <= MOST_CACHED_BYTES:
                self._arrays[key], self._bytes = array, self._bytes + array.nbytes
        return array


@dataclass(frozen=True, eq=False)
class CodeLearner:
    """Learns the tables of an encoding's `LearntLookup` forms from any of a table's rows."""

    plan: Plan
    encoding: Encoding
    table: Table
    registry: Registry
    folder: Path
    cache: CodeCache = field(default_factory=CodeCache)

    def relearn(self, rows: Indexes) -> Encoding:
        """Returns the encoding with its tables learnt from these rows."""
        forms = (
            self.fill(x, rows) if isinstance(x, LearntLookup) else x for x in self.encoding.forms
        )
        return replace(self.encoding, forms=tuple(forms))

    def fill(self, form: LearntLookup, rows: Indexes) -> LearntLookup:
        """Returns the form with its table learnt from these rows."""
        labels, table = self.learn(form, rows)
        *codes, missing, neutral = map(tuple, table.tolist())
        return replace(form, codes=(*codes,), neutral=neutral, missing=missing, labels=labels)

    def learn(self, form: LearntLookup, rows: Indexes) -> tuple[tuple[str, ...], Floats]:
        """Returns the names of a form's units, and its table as these rows would make it.

        The table is in single precision, which halves a model's file.
        """
        indexes, size = self.indexes[form.column], len(form.categories) + 2
        rows = rows[(self._weights[rows] > 0) & (indexes[rows] < size - 1)]
        weights = self._weights[rows]
        weights /= weights.mean() if len(rows) else 1
        encoder = create_plugin("encoder", form.encoder, self.registry, self.folder)
        with plugin_refusal("unencodable", f"`{form.column}` cannot be encoded"):
            if size * len(form.measures) > MOST_LEARNT_CODES:
                count = f"{size - 2:,} values and {len(form.measures):,} classes or targets"
                raise ValueError(f"{count} pass the limit of {MOST_LEARNT_CODES:,} codes")
            targets = {"=".join(x): self._measure(x, rows) for x in form.measures}
            sample = TargetSample(indexes[rows].astype(np.intp), size, targets, weights)
            units = encoder.learn_codes(sample)
            with np.errstate(over="ignore"):
                table = np.column_stack(list(units.values())).astype(np.float32)
            if table.shape != (size, len(units)) or not np.isfinite(table).all():
                raise ValueError(f"each unit of `{form.encoder.name}` needs {size} finite numbers")
            if form.labels not in ((), tuple(units)):
                raise ValueError(f"`{form.encoder.name}` gives other units for other rows")
        return tuple(units), table

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Gives what reads each learnt column as categories."""
        names = {form.column for form in self.encoding.learnt}
        return {x.name: x for x in self.encoding.raw.category_fields if x.name in names}

    @cached_property
    def indexes(self) -> dict[str, Indexes]:
        """Gives each row's place in the tables, by column."""
        return {
            name: self.cache.get(known, partial(category_codes, known, self.table[name]))
            for name, known in self.fields.items()
        }

    @cached_property
    def _weights(self) -> Floats:
        call = self.plan.train.balance
        column = BalanceTraits.of(call and self.registry.create("balance", call)).weight_column
        weights = column_weights(self.table[column]) if column else np.ones(len(self.table))
        return np.asarray(weights, np.float64)

    @cached_property
    def _actual(self) -> dict[str, tuple[Output, Floats]]:
        return {x.name: (x, actual_values(self.table, x, None)) for x in self.encoding.targets}

    def _measure(self, measure: Measure, rows: Indexes) -> Floats:
        """Returns a measure's values, which are 0 if only a starting model had such a target."""
        name, *label = measure
        target, values = self._actual.get(name, (None, np.empty(0)))
        if target and label and label[0] in target.classes:
            return np.asarray(values[rows] == target.classes.index(label[0]), np.float64)
        return values[rows] if target and not (label or target.classes) else np.zeros(len(rows))


@dataclass(frozen=True, eq=False)
class CrossFitter:
    """Works out the learnt units of every row, for a network that has not seen all the targets."""

    learner: CodeLearner
    dataset: Dataset

    @property
    def is_inherited(self) -> bool:
        """Whether the tables are a starting model's, which they stay."""
        return self.dataset.exposure is not None

    def for_encoding(self, encoding: Encoding) -> "CrossFitter":
        return replace(self, learner=replace(self.learner, encoding=encoding))

    def for_training(self, train: Indexes, validation: Indexes) -> Floats:
        """Encodes a network's training rows out of fold, and its validation rows by all those."""
        divisions = divide_for_encoding(self.learner.plan, self.dataset, train)
        return self.encode([*divisions, (train, validation)])

    def encode(self, divisions: Sequence[Division]) -> Floats:
        """Returns the learnt units × rows. A division's second rows are encoded by its first.

        Any other row is encoded by the model's table, as is one that a starting model never saw.
        """
        learner, blocks = self.learner, []
        predicted = {target.name for target in learner.encoding.targets}
        divisions = [(self._keep_learnt_rows(a), self._keep_learnt_rows(b)) for a, b in divisions]
        held = np.concatenate([np.empty(0, np.intp), *(rows for _, rows in divisions)])
        circumstances = _hash_divisions(divisions), learner.plan.train.balance
        for form in learner.encoding.learnt:
            units = form.table.T.astype(np.float32).take(learner.indexes[form.column], axis=1)
            if len(held) and any(measure[0] in predicted for measure in form.measures):
                key = learner.fields[form.column], form.encoder, form.measures, circumstances
                relearnt = learner.cache.get(key, partial(self._encode_held, form, divisions))
                for unit, values in zip(units, relearnt, strict=True):
                    unit[held] = values
            blocks.append(units)
        return np.vstack(blocks)

    def _encode_held(self, form: LearntLookup, divisions: Sequence[Division]) -> Floats:
        """Returns a form's units × the second rows of each division in turn."""
        indexes = self.learner.indexes[form.column]
        tables = ((self.learner.learn(form, taught)[1], held) for taught, held in divisions)
        return np.hstack([table.T.take(indexes[held], axis=1) for table, held in tables])

    def _keep_learnt_rows(self, rows: Indexes) -> Indexes:
        """Keeps the rows whose targets a starting model's codes hold, or all if there is none."""
        exposure = self.dataset.exposure
        return rows[exposure.uses[rows] == RowUse.TRAINED] if exposure else rows


def _hash_divisions(divisions: Sequence[Division]) -> bytes:
    digest = hashlib.sha256()
    for rows in chain.from_iterable(divisions):
        digest.update(np.append(rows, -1).astype(np.int32).tobytes())
    return digest.digest()
