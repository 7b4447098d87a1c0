"""A trained model, from raw values to labels and the user's units."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.dataset import Dataset, Lineage, keep_needed_columns, load_dataset, read, read_chunks
from nnspec.dataset.checks import warn_of_split_series
from nnspec.dataset.declared_parts import choose_rows_to_score
from nnspec.dataset.last_periods import mark_last_periods, note_short_series
from nnspec.dataset.reading import spell_advised_options
from nnspec.diagnostics import Diagnostic, ReaderOption, SpecError, error, warn_of, without_notes
from nnspec.encoding import Encoding, Surprises
from nnspec.formula import Untraced
from nnspec.lowering.weights import absent_weights
from nnspec.model.answers import Answer
from nnspec.model.baselines import Baselines
from nnspec.model.display import model_html
from nnspec.model.explaining.activations import ActivationColumns
from nnspec.model.explaining.explanation import Explainer
from nnspec.model.explaining.importance import permutation_importance
from nnspec.model.explaining.slopes import SlopeColumns
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.ahead import copy_as_output, forecast_next_periods, restore_time_types
from nnspec.model.predicting.literals import PlainValuePredictor
from nnspec.model.predicting.pictures import PictureArrays, name_pictures
from nnspec.model.predicting.predictions import Answered, Prediction, as_frame, join_chunks
from nnspec.model.predicting.rows import RowPredictor
from nnspec.model.scoring.evaluation import Evaluation
from nnspec.model.source import Source, measure_ranges
from nnspec.model.storage.file import restore, save
from nnspec.model.typical import TypicalRow
from nnspec.model.untraced import copy_untraced_activations
from nnspec.model.weights import ModelWeights
from nnspec.network.committee import Committee
from nnspec.network.layers import Network
from nnspec.network.scores import PartScores
from nnspec.plan import Call, Plan
from nnspec.registry import Plugins, Registry, check_plugins
from nnspec.table import Table, numbered, table_from
from nnspec.table.literals import NeedsTableError
from nnspec.table.spelling import settled
from nnspec.table.table import loosely
from nnspec.wording import counted, listing

CHUNK_CELLS = 2**19  # of a file's rows and their answers together
PICTURE_CHUNK_CELLS = 2**24  # since a pixel is small, and each chunk has a cost for each column
USUAL_CELL_BYTES = 6


class Model(ModelParts):
    """A trained model, which takes raw rows and gives labels and numbers in the user's units."""

    @staticmethod
    def trained(
        plan: Plan,
        table: Table,
        train_rows: Indexes,
        encoding: Encoding,
        network: Network,
        committee: Committee,
        baselines: Baselines | None = None,
        registry: Registry | None = None,
        weight_column: str | None = None,
    ) -> Model:
        """Makes the model of a committee that a plan trained on these rows of a table."""
        functions = {layer.name: [layer.function] for layer in plan.layers}
        functions[network.output.name] = [target.function for target in plan.targets]
        plugins = {
            (layer.name, index): call
            for layer in network.layers
            for index, head in enumerate(layer.heads)
            if isinstance(head.function, Untraced) and (call := functions[layer.name][index])
        }
        source = replace(
            Source.of(plan, table, weight_column),
            typical=TypicalRow.of(encoding, plan.data.derived, table, train_rows),
            ranges=measure_ranges(encoding, plan.data.derived, table, train_rows),
            absent_weights=absent_weights(plan, network),
        )
        network = copy_untraced_activations(network)
        return Model(encoding, network, committee, baselines, source, plugins, registry)

    @cached_property
    def weights(self) -> ModelWeights:
        """Read-only arrays by layer, such as `weights["hidden1"]["weights"]`, units × sources."""
        return ModelWeights(self)

    def predict(self, data: Any) -> Any:
        """Returns the columns that `nnspec predict` adds, as a frame or else a structured array."""
        reader = None if isinstance(data, (str, PathLike)) else self._literal_reader
        if answered := reader and reader.answer(self._picture_arrays.flatten(data)):
            return as_frame(answered[1], like=data)
        return self._add_columns(data, lambda block: block.added)

    def forecast(self, data: Any, periods: int) -> Any:
        """Returns each series' next periods: their times, series, inputs and predictions."""
        surprises = Surprises(self.encoding)
        with self._fit_advice_to_reader(data):
            block = forecast_next_periods(self, self._read_whole(data), periods, surprises)
        warn_of([*block.chunk.notes, *surprises.notes()])
        columns = [*map(copy_as_output, block.chunk.columns), *block.added]
        return restore_time_types(as_frame(columns, like=data, keeps_index=False), like=data)

    def explain(self, data: Any) -> Any:
        """Returns `base` and each input's effect, which sum to each row's answer."""
        return self._add_columns(data, self.explainer)

    def explain_pixels(self, data: Any, target: str | None = None) -> Floats:
        """Returns the effects of `explain` as an array of rows × height × width × channels.

        They are those on the first target, unless another is named.
        """
        explainer, names = self.explainer, [output.name for output in self.encoding.targets]
        if target is not None and target not in names:
            message = f"the model does not predict `{target}`"
            raise error("unknown-column", message, help=f"it predicts {listing(names)}")
        place = 0 if target is None else names.index(target)
        effects = (explainer.explanations(x)[place].effects for x in self._answer_and_warn(data))
        return np.concatenate(list(map(explainer.arrange_pixels, effects)))

    def slopes(self, data: Any) -> Any:
        """Returns how fast each row's answer rises with each number that the model reads."""
        return self._add_columns(data, self._slopes)

    def activations(self, data: Any, layer: str | Iterable[str] | None = None) -> Any:
        """Returns the outputs of a layer, of several, or of all the hidden ones."""
        layers = [layer] if isinstance(layer, str) else layer
        return self._add_columns(data, ActivationColumns(self, layers))

    def importance(self, data: Any) -> dict[str, float]:
        """Returns how far the loss on labelled rows rises as each input is shuffled, most first."""
        with self._fit_advice_to_reader(data):
            rises = permutation_importance(self, self._read_labelled(data).table)
        return {name: float(by_shuffle.mean()) for name, by_shuffle in rises.items()}

    def evaluate(self, data: Any, by: str | None = None) -> PartScores:
        """Returns the scores on labelled rows, with those of the baselines under `baselines`.

        With `by`, `groups` has the same for each value of that column.
        """
        with self._fit_advice_to_reader(data):
            return self.scores(self._read_labelled(data, by), by)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model to a safetensors file, which `nnspec.load` opens."""
        save(self, Path(path))

    def export(self, path: str | PathLike[str], precision: str = "double") -> None:
        """Writes the format that the file's ending names.

        The endings are `.onnx`, `.c`, `.py`, `.js`, `.mjs`, `.html`, `.xlsx` and `.txt`.
        The first two may have the `precision` "single".
        """
        from nnspec.model.export import export

        warn_of(without_notes(export(self, Path(path), precision)))

    def answers(self, table: Table) -> list[Answer]:
        """Returns each target's answers for rows that have their made columns."""
        return self.predictor.answer(table)[0]

    def answer_raw_rows(self, data: Any) -> list[Answer]:
        """Returns each target's answers for rows in memory, and warns as `predict` does."""
        if answered := self._literal_reader and self._literal_reader.answer(data):
            return answered[0]
        [block] = self._answer_and_warn(data)
        return block.answers

    def answer_chunks(
        self, read: Callable[[], Iterable[Table]], surprises: Surprises, file: Path | None = None
    ) -> Iterator[Answered]:
        """Yields each chunk that `read` gives, with its answers. `read` may be called twice.

        Rows that lack their history get no answers. The `file` tells how many rows to expect.
        """
        needed = {*self.columns, *(self.target_columns if self.source.lineage.max_lag else ())}
        styles = {name: style for name, style in self.spelling.styles.items() if name in needed}
        chunks = settled(lambda: filter(len, map(self.source.laid_out, read())), styles)
        if (first := next(chunks, None)) is None:
            return
        size = file.stat().st_size if file else 0
        expected = max(len(first), size // (USUAL_CELL_BYTES * len(first.names)))
        forward = self.predictor.service.begin_job(expected)
        if (reader := self._row_readers.get(first.names)) is None:
            self._row_readers.clear()
            self._row_readers[first.names] = reader = RowPredictor(self, first)
        yield from reader.answer(chain([first], chunks), forward, surprises)

    def _add_columns(self, data: Any, columns_for: Callable[[Answered], list[Prediction]]) -> Any:
        blocks = self._answer_and_warn(data)
        added = ([*name_pictures(block.chunk), *columns_for(block)] for block in blocks)
        by_column = zip(*added, strict=True)
        return as_frame(list(map(join_chunks, by_column)), like=data)

    def _answer_and_warn(self, data: Any) -> Iterator[Answered]:
        surprises, notes = Surprises(self.encoding), list[Diagnostic]()
        if isinstance(data, str | PathLike):
            read = partial(self.read_file_chunks, *self._choose_reader(data), Path())
            blocks = self.answer_chunks(read, surprises, Path(data))
        else:
            # An index of names is slow to read, and only earlier rows need more than the inputs.
            levels = None if self.source.lineage.max_lag else self.columns
            table = self._make_table(data, self.columns, levels)
            blocks = self.answer_chunks(lambda: [table], surprises)
        for block in blocks:
            notes += block.chunk.notes
            yield block
        warn_of([*notes, *surprises.notes()])

    def _read_whole(self, data: Any) -> Table:
        if isinstance(data, str | PathLike):
            return read(*self._choose_reader(data), Path(), self.source.picture)
        return self._make_table(data, tuple(dict.fromkeys([*self.columns, *self.target_columns])))

    def _read_labelled(self, data: Any, by: str | None = None) -> Dataset:
        dataset = self.labelled_dataset(self._read_whole(data), by)
        warn_of(note for note in dataset.notes if note.code not in ("history-rows", "last-periods"))
        return dataset

    @contextmanager
    def _fit_advice_to_reader(self, data: Any) -> Iterator[None]:
        """Keeps an error in a file from advising an option that the file's reader lacks."""
        reader = self._choose_reader(data)[0] if isinstance(data, str | PathLike) else None
        try:
            yield
        except SpecError as fault:
            if reader is None:
                raise
            stated, line = reader.arguments, lambda *option: str(ReaderOption(*option))
            faults = (spell_advised_options(x, stated, line) for x in fault.diagnostics)
            raise SpecError(*faults) from fault

    def history_notes(self) -> list[Diagnostic]:
        """Returns a note that the first rows get no prediction, if the model looks back."""
        data = self.prediction_data
        if not (rows := self.source.lineage.max_lag and Lineage(data.derived).history):
            return []
        first = counted(rows, "row") + (" of each series" if data.time and data.time.series else "")
        message = f"no prediction for the first {first}, for want of earlier rows"
        return [Diagnostic("history-rows", message, severity="note")]

    def labelled_dataset(self, table: Table, by: str | None = None) -> Dataset:
        """Returns the table's rows that can be scored, with the made columns and `by`."""
        weights, notes, data = self.weight_column(table), [], self.source.data
        if self.source.weight_column and not weights:
            message = f"there is no column `{self.source.weight_column}`, so no row is weighted"
            notes.append(Diagnostic("no-weights", message, table.span, severity="note"))
        data = data if data.time and data.time.step else replace(data, time=None)
        by = next((x.name for x in data.derived if by and loosely(x.name) == loosely(by)), by)
        columns = [*(field.name for field in self.encoding.fields), *filter(None, [weights, by])]
        targets = [name for target in self.encoding.targets for name in target.columns]
        surprises = Surprises(self.encoding)
        table = self.spelling.read(self.source.laid_out(table), surprises)
        dataset = load_dataset(
            table,
            columns=columns,
            targets=targets,
            data=keep_needed_columns(data, [*columns, *targets]),
            registry=Registry(),
            folder=Path(),
        )
        notes += (note for note in dataset.notes if note.code != "declared-parts")
        if table.parts is not None:
            scored, said = choose_rows_to_score(table)
            dataset, notes = dataset.only(scored), notes + said
            if not len(dataset.table):
                message = f"no held-out row has a value for {listing(targets, most=5)}"
                raise error("no-rows", message, table.span)
        if last := self.source.test_last:
            dataset, said = _keep_last_periods(dataset, last)
            notes += said
        surprises.rows = len(dataset.table)
        surprises.add(dataset.table)
        if dataset.series:
            notes += warn_of_split_series(dataset.series.table, data.time)
        notes += [*dataset.uncomputed.values(), *surprises.notes()]
        return replace(dataset, notes=tuple(notes))

    def scores(self, dataset: Dataset, by: str | None = None) -> PartScores:
        """Returns the model's and its baselines' scores on the rows from `labelled_dataset`."""
        last, weights = self.source.test_last, self.weight_column(dataset.table)
        held_out = np.arange(len(dataset.table)) if last else None
        return Evaluation(self, dataset, weights, held_out, last).score_all(by)

    def weight_column(self, table: Table) -> str | None:
        """Returns the column that weighted the rows in training, if this table has it too."""
        name, lineage = self.source.weight_column, self.source.lineage
        return name if name and all(x in table for x in lineage.origins([name])) else None

    @cached_property
    def explainer(self) -> Explainer:
        """The `Explainer` that computes each input's effect for `explain`."""
        return Explainer(self)

    @cached_property
    def _picture_arrays(self) -> PictureArrays:
        return PictureArrays(self)

    @cached_property
    def _slopes(self) -> SlopeColumns:
        return SlopeColumns(self)

    @cached_property
    def _literal_reader(self) -> PlainValuePredictor | None:
        try:
            return PlainValuePredictor(
                self, lambda x: self._make_table(x, self.columns, self.columns)
            )
        except NeedsTableError:
            return None

    @cached_property
    def _row_readers(self) -> dict[tuple[str, ...], RowPredictor]:
        """A cache of the last `RowPredictor` used, keyed by its table's column names."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what is cached, since machine code cannot be pickled."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def read_file_chunks(
        self, reader: Call, registry: Registry, folder: Path, more: int = 0
    ) -> Iterator[Table]:
        """Yields a file's rows in chunks small enough to hold the answers and `more` columns.

        A file with no header need not have the target columns.
        """
        optional = [name for name in self.target_columns if name not in self.columns]
        width = len(self.columns) + sum(2 + len(x.classes) for x in self.encoding.targets)
        picture = self.source.picture
        rows = max(1, (PICTURE_CHUNK_CELLS if picture else CHUNK_CELLS) // (width + more))
        return read_chunks(reader, registry, folder, optional, rows, picture)

    def _choose_reader(self, path: str | PathLike[str]) -> tuple[Call, Registry]:
        registry = self.registry or Registry()
        return self.source.reader_for(Path(path), registry, Path(), {}), registry

    def _make_table(
        self, data: Any, names: tuple[str, ...], levels: Iterable[str] | None = None
    ) -> Table:
        """Makes a table of data in memory. An array with as many columns gets these `names`."""
        table = table_from(self._picture_arrays.stack(data), levels=levels)
        if table.picture:
            table = replace(table, notes=self._picture_arrays.check_scale(table))
        is_array = not hasattr(type(data), "columns") and not isinstance(data, Mapping)
        is_numbered = list(table.names) == numbered("column", len(names))
        if is_array and is_numbered and set(names) != set(table.names):
            table = table_from(data, names)
        return self.source.apply_options(table)

    def __repr__(self) -> str:
        targets = ", ".join(repr(target.name) for target in self.encoding.targets)
        members = counted(len(self.committee.members), f"{self.network.outline} network")
        size = f"{members}, {counted(self.weight_count, 'weight')}"
        return f"<Model of {targets} from {counted(len(self.columns), 'column')}: {size}>"

    def _repr_html_(self) -> str:
        return model_html(self)


def _keep_last_periods(dataset: Dataset, count: int) -> tuple[Dataset, list[Diagnostic]]:
    """Returns only each series' last periods, which `test last` scores, and notes that say so."""
    held = np.flatnonzero(mark_last_periods(dataset, np.arange(len(dataset.table)), count))
    message = f"only each series' last {counted(count, 'period')} count, forecast from one origin"
    notes = [Diagnostic("last-periods", message, None, "the model was tested so", "note")]
    notes += note_short_series(dataset, held, count, "such a series is not scored")
    return dataset.only(dataset.positions[held]), notes


def load(path: str | PathLike[str], plugins: Plugins = ()) -> Model:
    """Opens a saved model. Only a reader or an untraced activation needs its `plugins`."""
    return Model(**vars(restore(Path(path), check_plugins(plugins))))
