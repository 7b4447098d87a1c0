"""A chunk of rows with a model's answers, from which explanations start."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import error
from nnspec.encoding import Encoding, Output
from nnspec.model.answers import Answer
from nnspec.model.predicting.predictions import Prediction, free_title
from nnspec.table import Table


class Answered(NamedTuple):
    """A chunk of rows, with the model's answers for them."""

    chunk: Table  # as it was read
    fields: Table  # the same rows, with the columns that the encoding reads
    answers: list[Answer]
    added: list[Prediction]  # the columns of `predict`

    def row(self, index: int) -> "Answered":
        """Returns one of its rows, with that row's answers."""
        rows = slice(index, index + 1)
        answers = [
            Answer(
                x.value[rows], None if x.strengths is None else x.strengths[rows], None, x.extremes
            )
            for x in self.answers
        ]
        added = [column._replace(values=column.values[rows]) for column in self.added]
        return Answered(self.chunk.take(rows), self.fields.take(rows), answers, added)

    @property
    def is_blank(self) -> Array:
        """Marks the rows that have no answer, such as those that lack their history."""
        first = self.added[0]
        return np.asarray(np.isnan(first.values) if first.labels is None else first.values < 0)

    def choices(self, number: int) -> Indexes:
        """Returns each row's predicted class of a target, 0 for a number, or -1 for no answer."""
        answer = self.answers[number]
        chosen = 0 if answer.strengths is None else answer.value
        return np.where(self.is_blank | np.isnan(answer.value), -1, chosen).astype(np.intp)

    def levels(self, number: int) -> Floats:
        """Returns what is explained in each row: the number, or the predicted class's strength."""
        answer, choices = self.answers[number], self.choices(number)
        every = answer.value[:, None] if answer.strengths is None else answer.strengths
        return np.where(choices < 0, np.nan, every[np.arange(len(choices)), choices])

    def titled(self, columns: Iterable[tuple[str, Floats]]) -> list[Prediction]:
        """Makes more columns. A name that is taken gets a number, as those of `predict` do."""
        theirs, ours = {name.casefold() for name in self.chunk.names}, {x.title for x in self.added}
        # Adding 0 leaves no -0.
        return [
            Prediction(free_title(wish, theirs, ours), values + 0.0) for wish, values in columns
        ]


def stems(word: str, targets: Sequence[Output]) -> list[str]:
    """Returns how the titles of each target's columns begin, with its name if there are several."""
    return [f"{word}_{target.name}" if len(targets) > 1 else word for target in targets]


def refuse_windows(encoding: Encoding, what: str) -> None:
    """Raises an error for a model with a `window`, whose rows have no `what`."""
    if encoding.windows:
        message = f"a model with a `window` answers for each letter, so a row has no {what}"
        advice = "`model.importance` and `nnspec report` show which places of the window matter"
        raise error("by-letter", message, help=advice)
