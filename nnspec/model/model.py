"""A trained model, from raw values to labels and the user's units."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import Indexes
from nnspec.committee import Committee
from nnspec.dataset import (
    Dataset,
    Lineage,
    load_dataset,
    read,
    read_chunks,
    time_columns,
    with_needed,
)
from nnspec.diagnostics import Diagnostic, warn_of
from nnspec.encoding import Encoding, Surprises
from nnspec.encoding.examples import examples_of
from nnspec.formula import Untraced
from nnspec.lowering.weights import absent_weights
from nnspec.model.answers import Answer, Predictor
from nnspec.model.baselines import Baselines, example_weights, labelled_inputs
from nnspec.model.display import model_html
from nnspec.model.explaining.activations import Activations
from nnspec.model.explaining.explanation import Explainer
from nnspec.model.explaining.importance import permutation_importance
from nnspec.model.explaining.slopes import Slopes
from nnspec.model.forecasting import (
    forecast_scores,
    has_scaled_errors,
    naive_answers,
    with_scaled_errors,
)
from nnspec.model.parts import ModelParts
from nnspec.model.plain_rows import PlainRows
from nnspec.model.predicting.answered import Answered
from nnspec.model.predicting.predictions import (
    Prediction,
    as_frame,
    joined,
    predictions_of,
    titles_for,
)
from nnspec.model.predicting.rows import RowReader
from nnspec.model.scoring.groups import groups_of
from nnspec.model.scoring.scorer import Scorer
from nnspec.model.source import Source
from nnspec.model.storage.file import restore, save
from nnspec.model.typical import TypicalRow
from nnspec.network import Network
from nnspec.plan import Call, Plan
from nnspec.registry import Registry, plugin_files
from nnspec.scores import PartScores
from nnspec.table import Style, Table, numbered, table_from
from nnspec.table.frames import with_lists
from nnspec.table.spelling import as_trained, in_labels_of, settled
from nnspec.table.table import loosely
from nnspec.wording import counted

USUAL_CELL_BYTES = 6
CHUNK_CELLS = 2**19  # of a file's rows and their answers together


class Model(ModelParts):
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
        functions = {layer.name: [layer.function] for layer in plan.layers}
        functions[network.output.name] = [target.function for target in plan.targets]
        plugins = {
            (layer.name, index): call
            for layer in network.dense
            for index, head in enumerate(layer.heads)
            if isinstance(head.function, Untraced) and (call := functions[layer.name][index])
        }
        source = replace(
            Source.of(plan, table, weight_column),
            typical=TypicalRow.of(encoding, plan.data.derived, table, train_rows),
            absent_weights=absent_weights(plan, network),
        )
        return Model(encoding, network, committee, baselines, source, plugins, registry)

    def predict(self, data: Any) -> Any:
        """The columns that `nnspec predict` adds: a frame for a frame, else a structured array."""
        data = with_lists(data)
        if self._plain_rows and (answers := self._plain_rows.predict(data)) is not None:
            return answers
        return self._added(data, lambda block: block.added)

    def explain(self, data: Any) -> Any:
        """`base` and each input's effect, which sum to each row's answer. Shaped like `predict`."""
        return self._added(data, self.explainer)

    def slopes(self, data: Any) -> Any:
        """How fast each row's answer rises with each number that the model reads."""
        return self._added(data, Slopes(self))

    def activations(self, data: Any, layer: str | Iterable[str] | None = None) -> Any:
        """The outputs of a layer, of several, or of all the hidden ones. Shaped like `predict`."""
        return self._added(data, Activations(self, [layer] if isinstance(layer, str) else layer))

    def importance(self, data: Any) -> dict[str, float]:
        """How far the loss on labelled rows rises when each input is shuffled, the most first."""
        rises = permutation_importance(self, self._labelled(data).table)
        return {name: float(each.mean()) for name, each in rises.items()}

    def evaluate(self, data: Any, by: str | None = None) -> PartScores:
        """The scores on labelled rows, with those of the baselines under `baselines`.

        With `by`, `groups` has the same for each value of that column.
        """
        return self.scores(self._labelled(data, by), by)

    def _added(self, data: Any, columns_for: Callable[[Answered], list[Prediction]]) -> Any:
        surprises, notes, blocks = Surprises(self.encoding), list[Diagnostic](), []
        file = Path(data) if isinstance(data, str | PathLike) else None
        for block in self.answered(self._chunks(data, self.columns), surprises, file):
            notes += block.chunk.notes
            blocks.append(columns_for(block))
        warn_of([*notes, *surprises.notes()])
        return as_frame(joined(blocks), like=data)

    def _labelled(self, data: Any, by: str | None = None) -> Dataset:
        if isinstance(data, str | PathLike):
            whole = read(*self._reader(data), Path())
        else:
            whole = self._table(data, tuple(dict.fromkeys([*self.columns, *self.target_columns])))
        dataset = self.labelled(whole, by)
        warn_of(note for note in dataset.notes if note.code != "history-rows")
        return dataset

    def save(self, path: str | PathLike[str]) -> None:
        save(self, Path(path))

    def export(self, path: str | PathLike[str], precision: str = "double") -> None:
        """By the file's ending: `.onnx`, `.c`, `.py`, `.xlsx` or `.txt`.

        The first two may have the `precision` "single".
        """
        from nnspec.model.export import export

        warn_of(export(self, Path(path), precision))

    def answers(self, table: Table, surprises: Surprises | None = None) -> list[Answer]:
        """Each target's answers for rows that have their derived columns."""
        answers, unusual = self._predictor(table)
        if surprises:
            surprises.add(table.take(unusual))
        return answers

    def stream(
        self, read: Callable[[], Iterable[Table]], surprises: Surprises, file: Path | None = None
    ) -> Iterator[tuple[Table, list[Prediction]]]:
        """Each chunk that `read` gives, with its added columns."""
        return ((block.chunk, block.added) for block in self.answered(read, surprises, file))

    def answered(
        self, read: Callable[[], Iterable[Table]], surprises: Surprises, file: Path | None = None
    ) -> Iterator[Answered]:
        """Each chunk that `read` gives, with its fields and answers. It may be called twice.

        Rows that lack their history get no answers. The `file` tells how many rows to expect.
        """
        looks_back = self.source.lineage.history
        needed = {*self.columns, *(self.target_columns if looks_back else ())}
        chunks = settled(
            lambda: filter(len, map(self.source.laid_out, read())),
            {name: style for name, (style, _) in self._spellings.items() if name in needed},
        )
        if (first := next(chunks, None)) is None:
            return
        size = file.stat().st_size if file else 0
        expected = max(len(first), size // (USUAL_CELL_BYTES * len(first.names)))
        forward = self._predictor.forward(expected)  # one for the whole job
        data = self.answering_data_for(first) if looks_back else self.answering_data
        lineage = Lineage(data.derived)
        names = [*self.columns, *lineage.origins([*lineage.by_name, *time_columns(data)])]
        names += [data.dated_by] if data.dated_by and data.dated_by in first else []
        originals = deque[Table]()

        def inputs() -> Iterator[Table]:
            for chunk in chain([first], chunks):
                originals.append(chunk)
                yield self.as_trained(chunk.select([*dict.fromkeys(names)]), surprises)

        def answer(table: Table) -> list[Answer]:
            return self._predictor(table, forward)[0]

        reader = RowReader(self, data, answer, surprises.report)
        for rows in reader(inputs()):
            (table, ahead), chunk = rows, originals.popleft()
            answers, unusual = self._predictor(table, forward)
            blanks = unusual[:0] if ahead is None else np.flatnonzero(ahead == 0)
            if len(future := np.setdiff1d(self._future_rows(chunk), blanks)):
                surprises.add(table.take(future), are_forecast=True)
            if len(unusual):
                surprises.add(table.take(np.setdiff1d(unusual, np.append(blanks, future))))
            answers, starts = reader.finish(rows, answers), self.encoding.starts(table)
            titles = titles_for(reader.outputs, chunk.names)
            added = [
                column.blank(blanks)
                for each in zip(reader.outputs, titles, answers, strict=True)
                for column in predictions_of(*each, starts)
            ]
            yield Answered(chunk, table, answers[: len(self.encoding.targets)], added)

    def _future_rows(self, chunk: Table) -> Indexes:
        """Finds the rows to forecast: for a model of a series, those whose target is empty."""
        source = self.source
        if not (source.data.time or source.forecast or source.lineage.history):
            return np.empty(0, np.intp)
        if not (given := [chunk[name].missing for name in self.target_columns if name in chunk]):
            return np.arange(len(chunk))
        return np.flatnonzero(np.any(given, axis=0))

    def as_trained(self, table: Table, surprises: Surprises | None = None) -> Table:
        """The table with the model's columns read as its training rows were."""
        columns = {column.name: column for column in table.columns}
        for name, labels in self._labels.items():
            if (column := table.find(name)) is not None:
                columns[column.name] = in_labels_of(column, labels)
        for name, (style, largest) in self._spellings.items():
            if (column := table.find(name)) is None:
                continue
            if style.binary_singles and name in self.source.styles:
                column = column.in_doubles(as_written=False)
            if name not in self._read_as_labels:
                columns[column.name] = as_trained(column, style, largest)
            elif style.is_date:
                columns[column.name] = column.stating(style)
            if surprises and style.is_date and not style.zone:
                surprises.add_offsets(columns[column.name])
        table = replace(table, columns=tuple(columns.values()))
        if surprises:
            surprises.add_compared(table, self.source.labels)
        return table

    def history_notes(self) -> list[Diagnostic]:
        data = self.answering_data
        if not (rows := Lineage(data.derived).history):
            return []
        first = counted(rows, "row") + (" of each series" if data.time and data.time.series else "")
        message = f"no prediction for the first {first}, for want of earlier rows"
        return [Diagnostic("history-rows", message, severity="note")]

    def labelled(self, table: Table, by: str | None = None) -> Dataset:
        """The rows that can be scored, with their made columns and `by`, and notes on them."""
        weights, notes, data = self.weight_column(table), [], self.source.data
        if self.source.weight_column and not weights:
            message = f"there is no column `{self.source.weight_column}`, so no row is weighted"
            notes.append(Diagnostic("no-weights", message, table.span, severity="note"))
        data = data if data.time and data.time.step else replace(data, time=None)
        by = next((x.name for x in data.derived if by and loosely(x.name) == loosely(by)), by)
        columns = [*(each.name for each in self.encoding.fields), *filter(None, [weights, by])]
        targets = [name for target in self.encoding.targets for name in target.columns]
        surprises = Surprises(self.encoding)
        dataset = load_dataset(
            self.as_trained(self.source.laid_out(table), surprises),
            columns=columns,
            targets=targets,
            data=with_needed(data, [*columns, *targets]),
            registry=Registry(),
            folder=Path(),
        )
        surprises.add(dataset.table)
        notes += [*dataset.notes, *dataset.uncomputed.values(), *surprises.notes()]
        return replace(dataset, notes=tuple(notes))

    def scores(self, dataset: Dataset, by: str | None = None) -> PartScores:
        """The scores on rows that `labelled` gave."""
        if by is None:
            return self._part_scores(dataset, {"all": np.arange(len(dataset.table))})["all"]
        groups = self._part_scores(dataset, groups_of(dataset.table[by]))
        return self.scores(dataset) | {"by": by, "groups": groups}

    def _part_scores(self, dataset: Dataset, parts: Mapping[str, Indexes]) -> dict[str, PartScores]:
        table, encoding, column = dataset.table, self.encoding, self.weight_column(dataset.table)
        if self.source.forecast and dataset.series:
            return forecast_scores(self, dataset.series, parts, column, self.source.forecast)
        inputs, scorer = labelled_inputs(encoding, table), self.scorer
        forward = scorer.forward(self.committee, inputs["actual"].shape[1])
        starts = encoding.starts(table)
        weights = example_weights(encoding, table, np.arange(len(table)), column)
        naive = naive_answers(self, dataset.series)
        rivals = self.baselines.scores(table, parts, column, naive=naive) if self.baselines else {}
        scores = {
            part: scorer(inputs, [(forward, examples_of(rows, starts))], weights)
            | {"baselines": {name: own[part] for name, own in rivals.items()}}
            for part, rows in parts.items()
        }
        if not (dataset.series and has_scaled_errors(self)):
            return scores
        scaled = forecast_scores(self, dataset.series, parts, column, steps=1)
        return {part: with_scaled_errors(own, scaled[part]) for part, own in scores.items()}

    @cached_property
    def scorer(self) -> Scorer:
        graph = self.graph
        return Scorer(graph.targets, graph.decoded, self.committee.members.dtype, graph.units)

    def weight_column(self, table: Table) -> str | None:
        """The column that weighted the rows in training, if this table has it too."""
        name = self.source.weight_column
        return (
            name if name and all(x in table for x in self.source.lineage.origins([name])) else None
        )

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.encoding, self.graph)

    @cached_property
    def _plain_rows(self) -> PlainRows | None:
        return PlainRows.of(self._predictor, self.source, self.columns)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, since machine code cannot be pickled."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _spellings(self) -> dict[str, tuple[Style, float]]:
        """For each column of the data that holds numbers: its style and its largest magnitude."""
        original, inputs = self.source.lineage.original, self.encoding.fields
        found: dict[str | None, tuple[Style, float]] = {}
        found |= {name: (style, 1.0) for name, style in self.source.styles.items()}
        for target in self.encoding.targets:
            if target.kind == "number":
                found[original(target.name)] = target.style, 1.0
        for each in inputs:
            if each.kind == "number":
                found[original(each.name)] = each.style, max(-each.low, each.high)
        return {name: each for name, each in found.items() if name}

    @cached_property
    def _read_as_labels(self) -> set[str | None]:
        """The data's columns that must keep their spellings, even if they are numbers too."""
        lineage = self.source.lineage
        inputs = (field.name for field in self.encoding.fields if field.kind != "number")
        return {*map(lineage.original, inputs), *lineage.compared_labels()}

    @cached_property
    def _labels(self) -> dict[str, tuple[str, ...]]:
        """The labels of the targets, and of the columns that formulas compare with one."""
        targets = () if self.encoding.windows else self.encoding.targets
        classes = {x.name: x.classes for x in targets if x.classes and not x.style.exact_case}
        return classes | dict(self.source.labels)

    def _chunks(self, data: Any, names: tuple[str, ...]) -> Callable[[], Iterable[Table]]:
        if isinstance(data, str | PathLike):
            return partial(self.file_chunks, *self._reader(data), Path())
        # An index of row names is slow to read, and only earlier rows need more than the inputs.
        table = self._table(data, names, None if self.source.lineage.history else names)
        return lambda: [table]

    def file_chunks(
        self, reader: Call, registry: Registry, folder: Path, more: int = 0
    ) -> Iterator[Table]:
        """A file's rows, few enough at a time to take their answers and so many `more` columns.

        One with no header need not have the targets.
        """
        optional = [name for name in self.target_columns if name not in self.columns]
        width = len(self.columns) + sum(2 + len(each.classes) for each in self.encoding.targets)
        return read_chunks(
            reader, registry, folder, optional, max(1, CHUNK_CELLS // (width + more))
        )

    def _reader(self, path: str | PathLike[str]) -> tuple[Call, Registry]:
        registry = self.registry or Registry()
        return self.source.reader_for(Path(path), registry, Path(), {}), registry

    def _table(
        self, data: Any, names: tuple[str, ...], levels: Iterable[str] | None = None
    ) -> Table:
        """An array with just these columns has them in this order."""
        table = table_from(data, levels=levels)
        is_array = not hasattr(type(data), "columns") and not isinstance(data, Mapping)
        is_numbered = list(table.names) == numbered("column", len(names))
        if is_array and is_numbered and set(names) != set(table.names):
            table = table_from(data, names)
        return replace(table, columns=tuple(map(self.source.options.applied, table.columns)))

    def __repr__(self) -> str:
        sizes = "-".join(map(str, [self.network.inputs, *self.network.sizes.values()]))
        targets = ", ".join(repr(target.name) for target in self.encoding.targets)
        members = counted(len(self.committee.members), f"{sizes} network")
        size = f"{members}, {counted(self.weight_count, 'weight')}"
        return f"<Model of {targets} from {counted(len(self.columns), 'column')}: {size}>"

    def _repr_html_(self) -> str:
        return model_html(self)


def load(path: str | PathLike[str], plugins: Iterable[str | Path] = ()) -> Model:
    """A saved model. `plugins` are files, which only a reader or an untraced activation needs."""
    return Model(**vars(restore(Path(path), plugin_files(plugins))))
