"""One row's explanation: a table with bars, the largest effect first, and a map of any pixels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.diagnostics import error
from nnspec.encoding import Output
from nnspec.model.explaining.explanation import Explainer
from nnspec.model.factors import Cell
from nnspec.model.predicting.predictions import Answered
from nnspec.table import Style, Table
from nnspec.views.galleries import FILLED, Gallery
from nnspec.views.inputs import ImageInputs
from nnspec.views.plots import Axis, Mark, Note, Plot
from nnspec.views.text import Phrases, Styled, TextTable, label, style_all

MOST_BARS, BAR_WIDTH = 15, 10
_HEADINGS = ("", "", "effect", "value", "typical")
_CAPTION = "The base is the answer for the typical values."


class EffectMap(NamedTuple):
    """A row's picture, and what each of its pixels adds to one target's answer."""

    title: str
    picture: Gallery
    effects: Gallery  # of a picture's channels together, scaled to reach 1 or −1

    @staticmethod
    def plot(maps: Sequence["EffectMap"]) -> Plot:
        """Plots each picture with its effects beside it."""
        marks: list[Mark] = []
        for number, (title, picture, effects) in enumerate(maps):
            top, key = 1.1 * number, f"Effects: {effects.key}"
            marks += [*picture.draw(0, 0, top), *effects.draw(0, 1, top)]
            marks += [
                Note(x, (n + FILLED / 2, top), "above", 4) for n, x in enumerate([title, key])
            ]
        x, y = Axis("", (-0.05, 1.95), {}), Axis("", (1.1 * len(maps) - 0.15, -0.15), {})
        return Plot("images", "", "", marks, x, y, (7, 3.85 * len(maps)), has_spines=False)


def make_effect_tables_and_maps(
    explainer: Explainer, row: Answered, number: int
) -> Iterator[tuple[TextTable, EffectMap | None]]:
    """Yields, for each target, a table of each input's effect on one row's prediction.

    Where the inputs are a picture, a map of the pixels' effects comes with the table.
    """
    targets = explainer.model.encoding.targets
    choices = [int(row.choices(place)[0]) for place in range(len(targets))]
    if max(choices) < 0:
        message = f"row {number:,} has no prediction to explain"
        advice = "it lacks the earlier rows that the model reads, or its class is ambiguous"
        raise error("no-answer", message, row.chunk.places.span(0), advice)
    for place, explanation in enumerate(explainer.explanations(row)):
        if (choice := choices[place]) < 0:
            continue
        target = targets[place]
        title, total = f"Row {number:,}: {label(target.name)}", "prediction"
        if target.classes:
            title += f" is {label(target.classes[choice])}"
            total = "probability" if row.answers[place].extremes else "strength"
        lines = list(_list_column_effects(explainer, row.fields, explanation.effects[0]))
        rows = _format_effect_rows(target, float(explanation.base[0]), lines, total)
        headings = _HEADINGS if any(line.value for line in lines) else _HEADINGS[:3]
        rows = [cells[: len(headings)] for cells in rows]
        table = TextTable(headings, rows, title, _CAPTION, 2, drawn_columns=[1])
        given = explainer, row.fields, explanation.effects[0]
        yield table, _make_effect_map(title, *given) if explainer.picture else None


class _ColumnEffect(NamedTuple):
    """One column's contribution to a prediction, with the column's actual and typical values."""

    name: str
    effect: float
    value: str = ""
    typical: str = ""


def _make_effect_map(title: str, explainer: Explainer, row: Table, effects: Floats) -> EffectMap:
    first, model = np.arange(1), explainer.model
    image = ImageInputs.find(model.encoding, explainer.picture, model.source.data, row, first)
    assert image
    pixels = explainer.arrange_pixels(effects[None])
    pixels = pixels if image.is_signal else pixels.sum(axis=3, keepdims=True)
    picture = image.show(image.read(first))
    return EffectMap(title, picture, Gallery.from_signed_values(pixels, image.is_signal))


def _list_column_effects(
    explainer: Explainer, row: Table, effects: Floats
) -> Iterator[_ColumnEffect]:
    order = np.argsort(-np.abs(effects), kind="stable").tolist()
    if explainer.picture:
        pixels, names = explainer.arrange_pixels(effects[None]), explainer.picture.names
        yield _ColumnEffect("pixels that raise it", float(pixels.clip(min=0).sum()))
        yield _ColumnEffect("pixels that lower it", float(pixels.clip(max=0).sum()))
        order = [place for place in order if explainer.factors.names[place] not in names]
    shown = order if len(order) <= MOST_BARS + 1 else order[:MOST_BARS]
    styles = {field.name: field.style for field in explainer.model.encoding.fields}
    for place in shown:
        name, effect = explainer.factors.names[place], float(effects[place])
        column, typical = row[name], explainer.cells[name]
        style, is_number = styles.get(name, column.style), isinstance(typical, float)
        [cell] = column.numbers(style).tolist() if is_number else column.texts()
        value = "?" if column.missing[0] else _format_input_value(cell, style)
        usual = (
            "(none)" if typical is None or typical == "" else _format_input_value(typical, style)
        )
        yield _ColumnEffect(label(name), effect, value, usual)
    if rest := order[len(shown) :]:
        yield _ColumnEffect(f"{len(rest):,} more columns", float(effects[rest].sum()))


def _format_effect_rows(
    target: Output, base: float, lines: list[_ColumnEffect], total: str
) -> list[Phrases]:
    """Returns table rows for the base value, each column's effect and the total.

    All have the same number of decimals, so that they visibly add up.
    """
    largest = max(abs(line.effect) for line in lines) or abs(base) or 1.0
    decimals = 3 if target.classes else max(0, 3 - math.floor(math.log10(largest)))
    form = f"z,.{decimals}f" if decimals < 10 and largest < 1e15 else "z.4g"

    def format_total(name: str, value: float) -> Phrases:
        text = format(value, form) if target.style.noun == "number" else target.style.spell(value)
        return style_all([name, "", text], "bold")

    def format_effect(line: _ColumnEffect) -> Phrases:
        bar, amount = _draw_effect_bar(line.effect / largest), format(line.effect, f"+{form}")
        return [line.name, bar, amount, line.value, Styled(line.typical, "dim")]

    answer = base + sum(line.effect for line in lines)
    return [format_total("base", base), *map(format_effect, lines), format_total(total, answer)]


def _format_input_value(cell: Cell, style: Style) -> str:
    if isinstance(cell, str):
        return label(cell)
    digits = 5 if abs(cell) < 1e4 else 10
    return f"{cell:.{digits}g}" if style.noun == "number" else style.spell(cell)


def _draw_effect_bar(share: float) -> Styled:
    bar = "█" * round(abs(share) * BAR_WIDTH)
    if share < 0:
        return Styled(f"{bar:>{BAR_WIDTH}}│", "red")
    return Styled(f"{'':{BAR_WIDTH}}│{bar}", "green")
