"""Answers as the columns that `predict` adds to a table."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Array, Indexes
from nnspec.encoding import Output
from nnspec.model.answers import Answer
from nnspec.table import Style

AMBIGUOUS_LABEL = "ambiguous"
_DIGITS = 12  # of a double: enough for any weight, and few enough to hide how a batch was summed
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@dataclass(frozen=True)
class Titles:
    """The names of one target's columns."""

    predicted: str
    confidence: str
    classes: tuple[str, ...]
    strengths: str  # all of `classes`, where a format holds them as one
    bounds: tuple[str, ...]  # the low and the high, if it has an interval


def titles_for(targets: Sequence[Output], taken: Iterable[str]) -> list[Titles]:
    """A name that is taken, in any letter case, gets a number."""
    theirs, ours = {name.casefold() for name in taken}, set()

    def fresh(wish: str) -> str:
        names = (f"{wish}_{number}" if number > 1 else wish for number in count(1))
        name = next(name for name in names if name.casefold() not in theirs and name not in ours)
        ours.add(name)
        return name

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


@dataclass(frozen=True, eq=False)
class Prediction:
    """One added column."""

    title: str
    values: Array  # numbers, or indexes into `labels`; no answer is NaN, or the index -1
    labels: tuple[str, ...] | None = None
    style: Style = Style()  # noqa: RUF009 (frozen)
    are_strings: bool = False  # the labels stay text, whatever they look like
    no_label: str | None = None  # what Python gets where there is no answer

    @property
    def is_number(self) -> bool:
        return self.labels is None and self.style.noun == "number"

    def blank(self, rows: Indexes) -> Prediction:
        """Without answers for these rows."""
        if not len(rows):
            return self
        values = self.values.copy()
        values[rows] = np.nan if self.labels is None else -1
        return replace(self, values=values)

    def texts(self) -> list[str]:
        if self.labels is not None:
            return list(np.array([*self.labels, ""], object)[self.values].tolist())
        return list(map(self.style.spell, self._doubles()))

    def to_json(self) -> list[str | float | None]:
        if self.is_number:
            return [value if math.isfinite(value) else None for value in self._doubles()]
        known = np.isfinite(self.values) if self.labels is None else self.values >= 0
        return [text if has else None for text, has in zip(self.texts(), known, strict=True)]

    def typed(self, series: Callable[[Array], Any]) -> Any:
        """The column as the array or series that `series` makes of an array.

        Labels that are all whole numbers or truth values become so, unless given as text.
        """
        if self.style.is_date:
            return series(np.array(self.texts(), "datetime64[s]"))
        if self.style.is_time:
            with np.errstate(invalid="ignore"):
                seconds = np.rint(self.values * 86400)
                return series(seconds.astype("timedelta64[s]"))
        if self.labels is None:
            return series(self.values)
        labels = self.labels if self.are_strings else _typed_labels(self.labels)
        if self.values.min() < 0:
            return series(np.array([*labels, self.no_label], object))[self.values]
        return series(np.array(labels, object if isinstance(labels[0], str) else None))[self.values]

    def _doubles(self) -> list[float]:
        return list((rounded(self.values) if self.is_number else self.values).tolist())


def rounded(values: Array) -> Array:
    """The numbers to be printed, without the digits that the order of a sum decides."""
    with np.errstate(all="ignore"):
        places = _DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        is_near = (places >= 0) & (places < len(_EXACT_POWERS))
        scales = _EXACT_POWERS[np.where(is_near, places, 0).astype(np.intp)]
        found: Array = np.rint(values * scales) / scales
    is_far = ~is_near & np.isfinite(places)
    found[is_far] = [float(f"{value:.{_DIGITS}g}") for value in values[is_far].tolist()]
    return found


def predictions_of(
    target: Output, titles: Titles, answer: Answer, starts: Indexes | None
) -> list[Prediction]:
    if target.kind == "number":
        numbers = [
            (titles.predicted, answer.value),
            *zip(titles.bounds, answer.bounds, strict=True),
        ]
        columns = [Prediction(title, values, style=target.style) for title, values in numbers]
    else:
        assert answer.strengths is not None and answer.confidence is not None
        labels, values = target.classes, answer.value
        if not values.min(initial=0) >= 0:  # some are ambiguous, or NaN
            if (values < 0).any():
                labels += (AMBIGUOUS_LABEL if starts is None else "?",)
            values = np.nan_to_num(values % len(labels), nan=-1)
        indexes = values.astype(np.intp, copy=False)
        columns = [
            Prediction(titles.predicted, indexes, labels, are_strings=target.string_labels),
            Prediction(titles.confidence, answer.confidence),
            *map(Prediction, titles.classes, answer.strengths.T),
        ]
    return columns if starts is None else _by_string(columns, list(pairwise(starts.tolist())))


def _by_string(columns: list[Prediction], spans: list[tuple[int, int]]) -> list[Prediction]:
    """A string of answers for each row, and the confidence of its least sure letter."""
    predicted, letters = columns[0], columns[0].texts()
    between = " " if predicted.labels is None else ""
    strings = tuple(between.join(letters[start:stop]) for start, stop in spans)
    rows = np.arange(len(spans))
    found = [Prediction(predicted.title, rows, strings, are_strings=True, no_label="")]
    for confidence in columns[1:2]:
        least = [min(confidence.values[start:stop], default=np.nan) for start, stop in spans]
        found.append(Prediction(confidence.title, np.array(least)))
    return found


def _typed_labels(labels: Sequence[str]) -> Sequence[Any]:
    if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in labels):
        return [int(label) for label in labels]
    if sorted(label.lower() for label in set(labels)) == ["false", "true"]:
        return [label.lower() == "true" for label in labels]
    return labels


def joined(blocks: Sequence[Sequence[Prediction]]) -> list[Prediction]:
    """Each added column, over all the chunks."""
    if len(blocks) == 1:
        return list(blocks[0])
    return [_join(parts) for parts in zip(*blocks, strict=True)]


def _join(parts: Sequence[Prediction]) -> Prediction:
    if parts[0].labels is None:
        return replace(parts[0], values=np.concatenate([part.values for part in parts]))
    labels: list[str] = []
    indexes = []
    for part in parts:  # each chunk may have labels of its own
        indexes.append(np.where(part.values < 0, -1, part.values + len(labels)))
        labels += part.labels or ()
    return replace(parts[0], values=np.concatenate(indexes), labels=tuple(labels))


def as_frame(columns: Sequence[Prediction], like: Any) -> Any:
    """A frame of the same library as `like`, or else a structured array."""
    library = {kind.__module__.partition(".")[0] for kind in type(like).__mro__}
    if "pandas" in library:
        import pandas

        def for_pandas(values: Array) -> Any:
            return pandas.Series(values).array if values.dtype == object else values

        arrays = {each.title: each.typed(for_pandas) for each in columns}
        return pandas.DataFrame(arrays, index=like.index, copy=False)
    if "polars" in library:
        import polars

        def for_polars(values: Array) -> Any:
            return polars.Series(values.tolist() if values.dtype.kind in "OMm" else values)

        return type(like)({each.title: each.typed(for_polars) for each in columns})
    arrays = {each.title: each.typed(np.asarray) for each in columns}
    table = np.zeros(len(columns[0].values), [(k, v.dtype) for k, v in arrays.items()])
    for title, values in arrays.items():
        table[title] = values
    return table
