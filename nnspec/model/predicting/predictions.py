"""Answers as the columns that `predict` adds to a table, from which explanations start."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import error
from nnspec.encoding import Encoding, Output
from nnspec.model.answers import Answer
from nnspec.table import Style, Table

AMBIGUOUS_LABEL = "ambiguous"
_DIGITS = 12  # of a double: enough for any weight, and few enough to hide how a batch was summed
_FEW_COLUMNS = 3  # NumPy copies so few more quickly one by one than row by row
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@dataclass(frozen=True)
class Titles:
    """The names of the columns that `predict` adds for one target."""

    predicted: str
    confidence: str
    classes: tuple[str, ...]
    strengths: str  # all of `classes`, where a format holds them as one
    bounds: tuple[str, ...]  # the low and the high, if it has an interval


def _reserve_unique_column_name(wish: str, theirs: Container[str], ours: set[str]) -> str:
    """Returns a column name that is not yet in use, and adds it to `ours`.

    The name is `wish`, with a number if that is in `ours` or in the lower-case `theirs`.
    """
    titles = (f"{wish}_{number}" if number > 1 else wish for number in count(1))
    ours.add(title := next(x for x in titles if x.casefold() not in theirs and x not in ours))
    return title


def name_prediction_columns(targets: Sequence[Output], taken: Iterable[str]) -> list[Titles]:
    """Names each target's columns. A name that is taken, in any letter case, gets a number."""
    fresh = partial(
        _reserve_unique_column_name, theirs={name.casefold() for name in taken}, ours=set()
    )
    return [
        Titles(
            fresh(f"predicted_{target.name}"),
            fresh(f"confidence_{target.name}"),
            tuple(fresh(f"{target.name}={label}") for label in target.classes),
            fresh(f"strengths_{target.name}"),
            tuple(fresh(f"{end}_{target.name}") for end in ("low", "high") if target.interval),
        )
        for target in targets
    ]


class Prediction(NamedTuple):
    """One column that `predict` or an explanation adds to the rows."""

    title: str
    values: Array  # numbers, or indexes into `labels`; no answer is NaN, or the index -1
    labels: tuple[str, ...] | None = None
    style: Style = Style()
    are_strings: bool = False  # the labels stay text, whatever they look like
    no_label: str | None = None  # what Python gets where there is no answer

    @property
    def is_number(self) -> bool:
        """Whether the column holds plain numbers, rather than labels, dates or times."""
        return self.labels is None and self.style.noun == "number"

    def blank(self, rows: Indexes) -> Prediction:
        """Returns a copy of the column with the answers in these rows marked as missing."""
        if not len(rows):
            return self
        values = self.values.copy()
        values[rows] = np.nan if self.labels is None else -1
        return self._replace(values=values)

    def texts(self) -> list[str]:
        """Returns each cell as it is printed."""
        if self.labels is not None:
            return list(np.array([*self.labels, ""], object)[self.values].tolist())
        return list(map(self.style.spell, self._rounded_values()))

    def to_json(self) -> list[str | float | None]:
        """Returns each cell as a number or a string, or None where there is no answer."""
        if self.is_number:
            return [value if math.isfinite(value) else None for value in self._rounded_values()]
        known = np.isfinite(self.values) if self.labels is None else self.values >= 0
        return [text if has else None for text, has in zip(self.texts(), known, strict=True)]

    def typed(self, series: Callable[[Array], Any]) -> Any:
        """Returns the column as numbers, dates or labels, wrapped by the `series` function.

        Labels become integers or booleans if all read as such, unless they were given as text.
        """
        if self.style.is_date:
            return series(np.array(self.texts(), "datetime64[s]"))
        if self.style.is_time:
            with np.errstate(invalid="ignore"):
                seconds = np.rint(self.values * 86400)
                return series(seconds.astype("timedelta64[s]"))
        if self.labels is None:
            return series(self.values)
        no_label = (self.no_label,) if _has_unanswered_rows(self.values) else ()
        return series(_cast_labels(self.labels, self.are_strings, no_label))[self.values]

    def split(self) -> list[Prediction]:
        """Returns just this column, where `NumberColumns.split` returns several."""
        return [self]

    def _rounded_values(self) -> list[float]:
        return list((round_for_printing(self.values) if self.is_number else self.values).tolist())


class NumberColumns(NamedTuple):
    """Adjacent columns of numbers in one array, such as the strengths of a target's classes."""

    titles: tuple[str, ...]
    values: Floats  # rows × columns

    def split(self) -> list[Prediction]:
        """Returns each of the columns by itself."""
        return list(map(Prediction, self.titles, self.values.T))


ColumnGroup = Prediction | NumberColumns


class Answered(NamedTuple):
    """A chunk of rows, with the model's answers for them."""

    chunk: Table  # as it was read
    fields: Table  # the same rows, with the columns that the encoding reads
    answers: list[Answer]
    added: list[Prediction]  # the columns of `predict`

    def row(self, index: int) -> Answered:
        """Returns the same record for just the row at `index`."""
        rows = slice(index, index + 1)
        answers = []
        for answer in self.answers:
            strengths = None if answer.strengths is None else answer.strengths[rows]
            answers.append(Answer(answer.value[rows], strengths, extremes=answer.extremes))
        added = [column._replace(values=column.values[rows]) for column in self.added]
        return Answered(self.chunk.take(rows), self.fields.take(rows), answers, added)

    @property
    def is_blank(self) -> Array:
        """A mask of the rows that have no answer, such as those that lack earlier rows."""
        first = self.added[0]
        return np.asarray(np.isnan(first.values) if first.labels is None else first.values < 0)

    def choices(self, number: int) -> Indexes:
        """Returns each row's predicted class of a target, 0 for a number, or -1 for no answer."""
        answer = self.answers[number]
        chosen = 0 if answer.strengths is None else answer.value
        return np.where(self.is_blank | np.isnan(answer.value), -1, chosen).astype(np.intp)

    def levels(self, number: int) -> Floats:
        """Returns each row's predicted number, or its predicted class's strength, for a target."""
        answer, choices = self.answers[number], self.choices(number)
        every = answer.value[:, None] if answer.strengths is None else answer.strengths
        return np.where(choices < 0, np.nan, every[np.arange(len(choices)), choices])

    def titled(self, columns: Iterable[tuple[str, Floats]]) -> list[Prediction]:
        """Returns (title, values) pairs as output columns, numbering any title that is taken."""
        theirs, ours = {name.casefold() for name in self.chunk.names}, {x.title for x in self.added}
        claim = partial(_reserve_unique_column_name, theirs=theirs, ours=ours)
        return [Prediction(claim(wish), values + 0.0) for wish, values in columns]  # never -0


def make_title_prefixes(word: str, targets: Sequence[Output]) -> list[str]:
    """Returns a title prefix for each target: `word`, or `word_TARGET` if there are several."""
    return [f"{word}_{target.name}" if len(targets) > 1 else word for target in targets]


def refuse_windowed_model(encoding: Encoding, what: str) -> None:
    """Raises an error if the model has a `window`. `what` names the result that was asked for."""
    if encoding.windows:
        message = f"a model with a `window` answers for each letter, so a row has no {what}"
        advice = "`model.importance` and `nnspec report` show which places of the window matter"
        raise error("by-letter", message, help=advice)


def round_for_printing(values: Array) -> Array:
    """Rounds numbers for printing, to drop the digits that the order of a sum decides."""
    with np.errstate(all="ignore"):
        places = _DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        is_near = (places >= 0) & (places < len(_EXACT_POWERS))
        scales = _EXACT_POWERS[np.where(is_near, places, 0).astype(np.intp)]
        result: Array = np.rint(values * scales) / scales
    is_far = ~is_near & np.isfinite(places)
    result[is_far] = [float(f"{value:.{_DIGITS}g}") for value in values[is_far].tolist()]
    return result


def prediction_columns(
    target: Output, titles: Titles, answer: Answer, starts: Indexes | None
) -> list[Prediction]:
    """Returns a target's added columns. With a window, `starts` are those of each row's letters."""
    if starts is None:
        return _split_groups(group_prediction_columns(target, titles, answer))
    by_letter = _split_groups(group_prediction_columns(target, titles, answer, ambiguous="?"))
    return _join_letter_answers_by_row(by_letter, list(pairwise(starts.tolist())))


def group_prediction_columns(
    target: Output, titles: Titles, answer: Answer, ambiguous: str = AMBIGUOUS_LABEL
) -> list[ColumnGroup]:
    """Returns a target's added columns for each example, with its classes' strengths as a group."""
    if target.kind == "number":
        columns: list[ColumnGroup] = [
            Prediction(titles.predicted, answer.value, None, target.style)
        ]
        for title, values in zip(titles.bounds, answer.bounds, strict=True):
            columns.append(Prediction(title, values, None, target.style))
        return columns
    assert answer.strengths is not None and answer.confidence is not None
    labels, values = target.classes, answer.value
    if _has_unanswered_rows(values):
        if (values < 0).any():
            labels += (ambiguous,)
        values = np.nan_to_num(values % len(labels), nan=-1)
    indexes = values.astype(np.intp, copy=False)
    return [
        Prediction(titles.predicted, indexes, labels, are_strings=target.string_labels),
        Prediction(titles.confidence, answer.confidence),
        NumberColumns(titles.classes, answer.strengths),
    ]


def _has_unanswered_rows(indexes: Array) -> bool:
    """Tells whether any index of a label is negative or NaN."""
    # `argmin` also finds a NaN, and takes far less time to start than `min`.
    return len(indexes) > 0 and not indexes.item(indexes.argmin()) >= 0


def _join_letter_answers_by_row(
    columns: list[Prediction], spans: list[tuple[int, int]]
) -> list[Prediction]:
    """Joins a window's answers into one string for each row, with its lowest confidence."""
    predicted, letters = columns[0], columns[0].texts()
    between = " " if predicted.labels is None else ""
    strings = tuple(between.join(letters[start:stop]) for start, stop in spans)
    rows = np.arange(len(spans))
    by_row = [Prediction(predicted.title, rows, strings, are_strings=True, no_label="")]
    for confidence in columns[1:2]:
        least = [min(confidence.values[start:stop], default=np.nan) for start, stop in spans]
        by_row.append(Prediction(confidence.title, np.array(least)))
    return by_row


@lru_cache(16)
def _cast_labels(labels: tuple[str, ...], are_strings: bool, more: tuple[str | None, ...]) -> Array:
    """Returns the labels as whole numbers, truth values or text, followed by `more`."""
    typed: Sequence[Any] = labels
    if not are_strings and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in labels):
        typed = [int(label) for label in labels]
    elif not are_strings and sorted(label.lower() for label in set(labels)) == ["false", "true"]:
        typed = [label.lower() == "true" for label in labels]
    return np.array([*typed, *more], object if more or typed is labels else None)


def join_chunks(parts: Sequence[Prediction]) -> Prediction:
    """Concatenates the chunks of one output column."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].labels is None:
        return parts[0]._replace(values=np.concatenate([part.values for part in parts]))
    labels: list[str] = []
    indexes = []
    for part in parts:  # each chunk may have labels of its own
        indexes.append(np.where(part.values < 0, -1, part.values + len(labels)))
        labels += part.labels or ()
    return parts[0]._replace(values=np.concatenate(indexes), labels=tuple(labels))


def as_frame(groups: Sequence[ColumnGroup], like: Any, keeps_index: bool = True) -> Any:
    """Returns the columns as a frame of the same library as `like`, or as a structured array."""
    library = _base_class_packages(type(like))  # type: ignore[arg-type]
    if "pandas" in library:
        import pandas

        def for_pandas(values: Array) -> Any:
            return pandas.Series(values).array if values.dtype == object else values

        arrays = {column.title: column.typed(for_pandas) for column in _split_groups(groups)}
        return pandas.DataFrame(arrays, index=like.index if keeps_index else None, copy=False)
    if "polars" in library:
        import polars

        def for_polars(values: Array) -> Any:
            return polars.Series(values.tolist() if values.dtype.kind in "OMm" else values)

        return type(like)({x.title: x.typed(for_polars) for x in _split_groups(groups)})
    return _make_structured_array(groups)


def _split_groups(groups: Iterable[ColumnGroup]) -> list[Prediction]:
    return [column for group in groups for column in group.split()]


def _make_structured_array(groups: Sequence[ColumnGroup]) -> Array:
    """Copies the columns into a new structured array."""
    arrays, fields = [], []
    titles: tuple[str, ...]
    for group in groups:
        if isinstance(group, Prediction):
            titles, values = (group.title,), group.typed(np.asarray)
        else:
            titles, values = group
        arrays.append((titles, values))
        fields.append((titles, values.dtype))
    table = np.empty(len(values), dtype := _make_structured_dtype(*fields))
    for titles, values in arrays:
        if values.ndim == 1:
            table[titles[0]] = values
        elif len(titles) <= _FEW_COLUMNS:
            for place, title in enumerate(titles):
                table[title] = values[:, place]
        else:  # through one view of the group's fields, which lie side by side in each row
            start, strides = dtype.fields[titles[0]][1], (dtype.itemsize, values.itemsize)
            np.ndarray(values.shape, values.dtype, table, start, strides)[...] = values
    return table


@lru_cache(16)
def _base_class_packages(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


@lru_cache(16)
def _make_structured_dtype(*groups: tuple[tuple[str, ...], np.dtype[Any]]) -> Any:
    return np.dtype([(title, dtype) for titles, dtype in groups for title in titles])
