"""Answers as the columns that `predict` adds to a table."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Output
from nnspec.model.answers import Answer
from nnspec.table import Style

AMBIGUOUS_LABEL = "ambiguous"
DIGITS = 12  # enough for any weight, and few enough to hide how a batch was summed


@dataclass(frozen=True)
class Titles:
    """The names of one target's columns."""

    predicted: str
    confidence: str
    classes: tuple[str, ...]
    strengths: str  # all of `classes`, where a format holds them as one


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
        )
        for target in targets
    ]


@dataclass(frozen=True, eq=False)
class Prediction:
    """One added column, which is NaN where a row has no answer."""

    title: str
    values: Floats  # numbers, or indexes into `labels`
    labels: tuple[str, ...] | None = None
    style: Style = Style()  # noqa: RUF009 (frozen)
    are_strings: bool = False  # the labels stay text, whatever they look like

    def blank(self, rows: int) -> Prediction:
        """Without answers for the first rows."""
        return replace(
            self, values=np.where(np.arange(len(self.values)) < rows, np.nan, self.values)
        )

    def texts(self) -> list[str]:
        if self.labels is not None:
            return list(self._pick(self.labels, "").tolist())
        spell = f"{{:.{DIGITS}g}}".format if self.style.noun == "number" else self.style.spell
        return [spell(value) if value == value else "" for value in self.values.tolist()]

    def to_json(self) -> list[str | float | None]:
        is_number = self.labels is None and self.style.noun == "number"
        pairs = zip(self.texts(), np.isfinite(self.values), strict=True)
        return [(float(text) if is_number else text) if known else None for text, known in pairs]

    def typed(self) -> Array:
        """Labels that are all whole numbers or truth values become so, unless given as text."""
        if self.style.is_date:
            return np.array(self.texts(), "datetime64[s]")
        if self.style.is_time:
            with np.errstate(invalid="ignore"):
                return np.rint(self.values * 86400).astype("timedelta64[s]")
        if self.labels is None:
            return self.values
        labels = self.labels if self.are_strings else _typed_labels(self.labels)
        picked = self._pick(labels, None)
        is_plain = isinstance(labels[0], int) and not np.isnan(self.values).any()
        return picked.astype(type(labels[0])) if is_plain else picked

    def _pick(self, labels: Sequence[Any], nothing: Any) -> Array:
        indexes = np.nan_to_num(self.values, nan=len(labels)).astype(np.intp)
        return np.array([*labels, nothing], object)[indexes]


def predictions_of(
    target: Output, titles: Titles, answer: Answer, starts: Indexes | None
) -> list[Prediction]:
    if target.kind == "number":
        columns = [Prediction(titles.predicted, answer.value, style=target.style)]
    else:
        assert answer.strengths is not None
        unsure = AMBIGUOUS_LABEL if starts is None else "?"
        labels = target.classes + (unsure,) * bool((answer.value < 0).any())
        columns = [
            Prediction(
                titles.predicted,
                answer.value % len(labels),
                labels,
                are_strings=target.string_labels,
            ),
            Prediction(titles.confidence, answer.confidence),
            *map(Prediction, titles.classes, answer.strengths.T),
        ]
    return columns if starts is None else _by_string(columns, list(pairwise(starts.tolist())))


def _by_string(columns: list[Prediction], spans: list[tuple[int, int]]) -> list[Prediction]:
    """A string of answers for each row, and the confidence of its least sure letter."""
    predicted, letters = columns[0], columns[0].texts()
    between = " " if predicted.labels is None else ""
    strings = tuple(between.join(letters[start:stop]) for start, stop in spans)
    found: list[Prediction] = [_Strings(predicted.title, np.arange(len(spans)) * 1.0, strings)]
    for confidence in columns[1:2]:
        least = [min(confidence.values[start:stop], default=np.nan) for start, stop in spans]
        found.append(Prediction(confidence.title, np.array(least)))
    return found


class _Strings(Prediction):
    def typed(self) -> Array:
        return np.array(self.texts(), object)


def _typed_labels(labels: Sequence[str]) -> Sequence[Any]:
    if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in labels):
        return [int(label) for label in labels]
    if sorted(label.lower() for label in labels) == ["false", "true"]:
        return [label.lower() == "true" for label in labels]
    return labels


def joined(blocks: Sequence[Sequence[Prediction]]) -> dict[str, Array]:
    """Each added column's typed values, over all the chunks."""
    by_column = zip(*blocks, strict=True)
    return {own[0].title: np.concatenate([each.typed() for each in own]) for own in by_column}


def as_frame(arrays: dict[str, Array], like: Any) -> Any:
    """A frame of the same library as `like`, or else a structured array."""
    library = {kind.__module__.partition(".")[0] for kind in type(like).__mro__}
    if "pandas" in library:
        import pandas

        return pandas.DataFrame(arrays, index=like.index)
    if "polars" in library:
        return type(like)(
            {k: v.tolist() if v.dtype.kind in "OMm" else v for k, v in arrays.items()}
        )
    table = np.empty(len(next(iter(arrays.values()))), [(k, v.dtype) for k, v in arrays.items()])
    for title, values in arrays.items():
        table[title] = values
    return table
