"""What cells mean to a model, found by putting them through its own reader and columns."""

import math
from collections.abc import Sequence

import numpy as np

from nnspec.diagnostics import SpecError
from nnspec.model.export.steps import Kind, ProgramColumn
from nnspec.table import MISSING, UNSEEN, Places, Style, TextColumn
from nnspec.table.numerals import ABSENT, plain_number
from nnspec.table.options import GridOptions
from nnspec.wording import tidy

_CASELESS = ("true", "false", *sorted(ABSENT))


class Spellings:
    """Describes raw columns, with the reader's `missing` and `replace` worked into them."""

    def __init__(self, options: GridOptions) -> None:
        self.options = options
        self.missing = [tidy(text) for text in self.options.missing]
        self.named = ["", "?", *self.missing, *(tidy(old) for old, _ in self.options.replace)]

    def number(self, name: str, style: Style) -> ProgramColumn:
        texts: dict[str, float] = {}
        values: dict[float, float] = {}
        for text in self.named:
            texts[text] = meant = _read(text, style, self.options)
            written = _read(text, style, GridOptions("", decimal=self.options.decimal))
            value = written if math.isfinite(written) else plain_number(text)
            if math.isfinite(value) and value != meant and not math.isinf(meant):
                values[value] = meant
        return ProgramColumn(
            name,
            _kind(style),
            spellings=texts,
            swaps=values,
            doubts_points=_read("2.400", style, self.options) != 2.4,
        )

    def category(self, name: str, labels: tuple[str, ...]) -> ProgramColumn:
        blank = ProgramColumn(name, "category", labels)

        def codes(texts: Sequence[str]) -> list[int]:
            special = {MISSING: blank.missing, UNSEEN: blank.unseen}
            found = _column(texts, self.options).lookup(labels).tolist()
            return [special.get(index, index) for index in found]

        numbers = [plain_number(text.replace(",", ".")) for text in (*labels, *self.missing)]
        probes: dict[float | str, str] = {x: f"{x:.17e}" for x in numbers if not math.isnan(x)}
        probes |= {word: word.title().swapcase() for word in _CASELESS}
        alike = zip(probes, codes([*probes.values()]), strict=True)
        return ProgramColumn(
            name,
            "category",
            labels,
            dict(zip(self.named, codes(self.named), strict=True)),
            alike={key: code for key, code in alike if code != blank.unseen},
        )


def _kind(style: Style) -> Kind:
    if style.is_date or style.is_time:
        return "date" if style.is_date else "time"
    return "share" if style.sign == "%" else "number"


def _column(texts: Sequence[str], options: GridOptions) -> TextColumn:
    rows = np.arange(len(texts))
    return options.text_column("", rows, texts, Places.within("", rows))


def _read(text: str, style: Style, options: GridOptions) -> float:
    """The cell's number; NaN if it is missing, and infinity if it is refused."""
    try:
        return float(_column([text], options).numbers(style)[0])
    except SpecError:
        return math.inf
