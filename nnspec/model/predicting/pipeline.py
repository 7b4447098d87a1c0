"""From rows as they are given to a model's answers. What depends on the model alone is kept."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import Indexes
from nnspec.encoding import Surprises
from nnspec.graph.evaluation import example_count
from nnspec.model.answers import Answer, read_answers
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.answered import Answered
from nnspec.model.predicting.literals import LiteralReader
from nnspec.model.predicting.predictions import Prediction, Titles, predictions_of, titles_for
from nnspec.model.predicting.rows import RowReader
from nnspec.table import Table
from nnspec.table.literals import NotLiteral
from nnspec.table.spelling import settled
from nnspec.wording import tidy

USUAL_CELL_BYTES = 6


class Pipeline:
    """Reads rows, works out their made columns, runs the model and names its answers."""

    def __init__(self, model: ModelParts) -> None:
        self._model = model
        self._titles = lru_cache(16)(self._choose_titles)
        self._readers: dict[tuple[str, ...], RowReader] = {}  # for the latest columns met

    def answer_literals(self, data: Any) -> tuple[list[Answer], list[Prediction]] | None:
        """Returns the answers and the added columns, if every cell is a usual literal."""
        if (read := self._literal_reader) is None:
            return None
        try:
            header, inputs = read(data)
        except NotLiteral:
            return None
        predictor = self._model.predictor
        outputs = predictor.service.begin_job(example_count(inputs))(inputs)
        if np.count_nonzero(outputs["unusual"]):
            return None
        answers, added = read_answers(outputs, predictor.decoded), []
        for titled in zip(predictor.encoding.targets, self._titles(header), answers, strict=True):
            added += predictions_of(*titled, None)
        return answers, added

    def answer_chunks(
        self, read: Callable[[], Iterable[Table]], surprises: Surprises, file: Path | None = None
    ) -> Iterator[Answered]:
        """Yields each chunk that `read` gives, with its answers. `read` may be called twice.

        Rows that lack their history get no answers. The `file` tells how many rows to expect.
        """
        model, looks_back = self._model, self._model.source.lineage.max_lag
        needed = {*model.columns, *(model.target_columns if looks_back else ())}
        chunks = settled(
            lambda: filter(len, map(model.source.laid_out, read())),
            {name: style for name, style in model.spelling.styles.items() if name in needed},
        )
        if (first := next(chunks, None)) is None:
            return
        size = file.stat().st_size if file else 0
        expected = max(len(first), size // (USUAL_CELL_BYTES * len(first.names)))
        forward = model.predictor.service.begin_job(expected)
        if (reader := self._readers.get(first.names)) is None:
            reader = RowReader(
                model, model.answering_data_for(first) if looks_back else model.answering_data
            )
            self._readers = {first.names: reader}
        data, originals = reader.data, deque[Table]()
        dated_by = [data.dated_by] if data.dated_by and data.dated_by in first else []
        names = list(dict.fromkeys([*reader.columns, *dated_by]))

        def read_as_trained() -> Iterator[Table]:
            for chunk in chain([first], chunks):
                originals.append(chunk)
                yield model.spelling.read(chunk.select(names), surprises)

        titles = titles_for(reader.outputs, first.names)
        for rows in reader.read(read_as_trained(), forward, surprises.report):
            (table, ahead), chunk = rows, originals.popleft()
            answers, unusual = model.predictor.answer(table, forward)
            blanks = unusual[:0] if ahead is None else np.flatnonzero(ahead == 0)
            self._count_surprises(surprises, chunk, table, unusual, blanks)
            answers, starts = (
                reader.finish(rows, answers, surprises.report),
                model.encoding.starts(table),
            )
            added = [
                column.blank(blanks)
                for titled in zip(reader.outputs, titles, answers, strict=True)
                for column in predictions_of(*titled, starts)
            ]
            yield Answered(chunk, table, answers[: len(model.encoding.targets)], added)

    def _count_surprises(
        self, surprises: Surprises, chunk: Table, fields: Table, unusual: Indexes, blanks: Indexes
    ) -> None:
        """Counts what is unusual in the answered rows. In a row to forecast, every gap is."""
        source, is_future = self._model.source, np.zeros(len(chunk), bool)
        if source.data.time or source.forecast or source.lineage.max_lag:
            gaps = [chunk[name].missing for name in self._model.target_columns if name in chunk]
            is_future = np.any(gaps, axis=0) if gaps else ~is_future
        is_unusual = np.zeros(len(chunk), bool)
        is_unusual[unusual] = True
        is_unusual[blanks] = is_future[blanks] = False
        if is_future.any():
            surprises.add(fields.take(np.flatnonzero(is_future)), are_forecast=True)
        if (is_unusual := is_unusual & ~is_future).any():
            surprises.add(fields.take(np.flatnonzero(is_unusual)))

    def _choose_titles(self, header: frozenset[Any]) -> list[Titles]:
        return titles_for(self._model.encoding.targets, (tidy(str(name)) for name in header))

    @cached_property
    def _literal_reader(self) -> LiteralReader | None:
        try:
            return LiteralReader(self._model)
        except NotLiteral:
            return None
