"""What the page is told of a model besides its module: the inputs' ranges, and how to word answers.

Every number here is a rounded summary of a column, so that the page holds no row of the data.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnspec.dataset import Lineage, time_columns
from nnspec.dataset.crosses import split_combination
from nnspec.dataset.learnt_codes import find_recodings
from nnspec.dataset.open_times import Cycle
from nnspec.encoding import Field
from nnspec.encoding.decoders import Bounded
from nnspec.encoding.forms import NumberAsCategory
from nnspec.graph.windows import Shape
from nnspec.model.export.rarity import RareValues
from nnspec.model.export.rounding import round_range, round_value
from nnspec.model.export.steps import CellLeaf, ExportProgram, ProgramColumn, ProgramTarget
from nnspec.model.parts import ModelParts
from nnspec.model.typical import binary_values, dummy_prefix
from nnspec.table import Style
from nnspec.table.numerals import plain_number

Record = dict[str, Any]
_LAST_MINUTE = 1 - 1 / 1440
_WIDE_RATIO = 100  # of a range's ends, from which a skewed column gets a logarithmic axis
_BYTE = 255
_CLOCKS = {"utc": "UTC", "gmt": "UTC", "british": "British time", "local": "the data's local time"}


def describe_form(model: ModelParts, program: ExportProgram, rare: RareValues) -> Record:
    """Returns the page's inputs, answers and any forecast, as plain data."""
    form = _FormDescriber(model, program, rare)
    count = len(model.encoding.targets)
    targets = [*program.targets[count:], *program.targets[:count]]  # a price before its change
    return {
        "inputs": list(form.describe_inputs()),
        "made": list(form.describe_made_inputs()),
        "answers": [_describe_answer(target, model.committee.voting) for target in targets],
        "forecast": form.describe_forecast() if program.history else None,
    }


def _describe_style(style: Style) -> Record:
    mark = style.decimal or "."
    return {"kind": style.noun, "sign": style.sign or "", "isWhole": style.whole, "mark": mark}


def _describe_answer(target: ProgramTarget, is_vote: bool) -> Record:
    output, titles = target.output, target.titles
    answer: Record = {"name": output.name, "title": titles.predicted}
    if output.kind == "category":
        answer |= {"kind": "class", "classes": output.classes, "strengths": titles.classes}
        answer |= {"extremes": target.extremes, "isVote": is_vote, "positive": output.positive}
        return answer | {"cut": output.decision.cut if output.decision else None}
    answer |= _describe_style(output.style) | {"interval": None}
    if interval := output.interval:
        decoder = output.decoder
        answer["interval"] = {
            "titles": titles.bounds,
            "share": interval.share,
            "factors": [1, *interval.growth],
            "isFloored": interval.floored,
            "limits": (decoder.low, decoder.high) if isinstance(decoder, Bounded) else None,
        }
    return answer


class _FormDescriber:
    def __init__(self, model: ModelParts, program: ExportProgram, rare: RareValues) -> None:
        self.rare = rare
        self.model, self.program, self.data = model, program, model.prediction_data
        self.lineage = Lineage(self.data.derived)
        self.columns = {x.name: x for x in program.columns if not x.date}
        self.fields: dict[str | None, list[Field]] = {}  # by the column whose cells they have
        for field in model.encoding.fields:
            self.fields.setdefault(self.lineage.original(field.name), []).append(field)
        self.backs: dict[str, set[int]] = {name: set() for name in self.columns}
        for step in program.steps:
            if isinstance(step, CellLeaf):
                self.backs[step.column.date or step.column.name].add(step.back)
        self.typical = model.source.typical.typical_cells(model.encoding)
        self.known_values: dict[str, set[float]] = {}  # of the numbers that are looked up
        self.starts: dict[str, str | float | None] = {}  # which together make known combinations
        self.crossed: set[str | None] = set()
        recodings = find_recodings(model.encoding, self.lineage)
        for field in model.encoding.raw.category_fields:
            if field.name not in recodings:
                self._note_known_values(field)

    def _note_known_values(self, field: Field) -> None:
        """Notes what a cross or a number's table knows, and starts it at its commonest entry."""
        cross, counts = self.lineage.find_cross(field.name), self.model.source.label_counts
        parts = [self.lineage.original(x) for x in (cross.sources if cross else [field.name])]
        are_numbers = cross.are_numbers if cross else [isinstance(field, NumberAsCategory)]
        self.crossed.update(parts if cross else ())
        if not (cross or any(are_numbers)):
            return
        rare, entries = self.rare.labels.get(field.name, ()), []
        tallied = zip(counts.get(field.name, ()), field.categories, strict=False)
        for _, label in sorted(tallied, key=lambda pair: -pair[0]):
            texts = split_combination(label) if cross else [label]
            if label not in rare and len(texts) == len(parts):
                cells = zip(parts, texts, are_numbers, strict=True)
                entries.append({k: plain_number(x) if x and n else x for k, x, n in cells if k})
        for name, cell in (pair for entry in entries for pair in entry.items()):
            if isinstance(cell, float):
                self.known_values.setdefault(name, set()).add(cell)
        fitting = (x for x in entries if all(self.starts.get(k, x[k]) == x[k] for k in x))
        self.starts |= next(fitting, {})

    def describe_made_inputs(self) -> Iterator[Record]:
        """Yields how to word each check that no input's own range or menu makes already."""
        fields = {field.name: field for field in self.model.encoding.fields}
        recodings = find_recodings(self.model.encoding, self.lineage)
        for check in self.program.checks:
            field, is_own = fields[check.field], check.name in self.columns
            if not is_own or (check.kind == "unseen" and field.kind == "number"):
                record = {"name": check.name, "kind": check.kind, "isOwn": is_own}
                record |= {"style": _describe_style(field.style)}
                record |= {"hasRare": check.field in self.rare.labels}
                yield record | {"isExtra": check.field in recodings}

    def describe_inputs(self) -> Iterator[Record]:
        """Yields an input for each column's earlier values, and then for each in the row itself."""
        for name in sorted(self.backs, key=lambda x: x not in self.model.target_columns):
            if depth := max(self.backs[name], default=0):
                past = {"depth": depth, "fewest": min(depth, self.lineage.history)}
                yield self._describe_column(self.columns[name]) | past
        present = [name for name, backs in self.backs.items() if 0 in backs]
        picture = None if self.program.picture else self.model.source.picture
        if picture and (pixels := [name for name in present if name in picture.names]):
            record = self._describe_picture("picture", picture.shape, pixels)
            yield record | {"pixels": picture.columns, "column": pixels[0]}
            present = [name for name in present if name not in picture.names]
        for title, names in self.model.source.typical.named_dummy_groups(present).items():
            if names[1:]:
                yield self._describe_dummies(title, names)
            else:
                yield from self._describe_present_column(self.columns[title])

    def _describe_present_column(self, column: ProgramColumn) -> Iterator[Record]:
        """Yields a column's input in the row itself, and one for its time of day if it has one."""
        name, record = column.name, self._describe_column(column)
        times = self.lineage.origins(time_columns(self.data)[:1]) if self.program.history else []
        when = " of the next period" if name in times else ""
        when = " in the next period" if max(self.backs[name]) else when
        has_clock = column.kind == "date" and not column.style.whole
        zone = f" ({_CLOCKS[column.zone]})" if has_clock and column.zone in _CLOCKS else ""
        yield record | {"title": name + when + zone}
        if has_clock and name not in times:
            clock = {"name": name, "title": f"Time of day of {name}{zone}", "kind": "time"}
            yield clock | {"low": 0, "high": _LAST_MINUTE, "isTimeOfDay": True}

    def _describe_column(self, column: ProgramColumn) -> Record:
        if column.pixels:
            return self._describe_picture(column.name, column.shape, column.pixels)
        name, fields = column.name, self.fields.get(column.name, [])
        if column.kind == "string":
            return {"name": name, "kind": "string"}
        blank = column.spellings[""]  # which the reader may have been told to replace
        record: Record = {
            "name": name,
            "mayBeUnknown": blank == column.missing if column.is_text else math.isnan(blank),
            "expectsGaps": any(field.expects_gaps for field in fields)
            and self.rare.gaps.isdisjoint(field.name for field in fields),
        }
        if column.is_text:
            record |= self._describe_labels(column, fields)
        else:
            record |= _describe_style(column.style) | self._describe_range(column, fields)
        if name in self.known_values and not column.is_text:
            record["values"] = sorted(self.known_values[name])
        if name in self.starts:
            return record | {"start": self.starts[name]}
        is_rarely_known = any(field.gap_share > 1 / 2 for field in fields)
        return record | {"start": None} if is_rarely_known and record["mayBeUnknown"] else record

    def _describe_labels(self, column: ProgramColumn, fields: Sequence[Field]) -> Record:
        """Returns a category's starting label, and whether its module lists only some labels."""
        starts = [self.typical.get(column.name), *(x.commonest for x in fields), *column.labels[:1]]
        start = next((label for label in starts if label in column.labels), "")
        names, encoding = {field.name for field in fields}, self.model.encoding
        is_compared = not fields and column.name not in self.crossed
        is_partial = is_compared or not names.isdisjoint(encoding.selected_columns)
        rare = {label for name in names for label in self.rare.labels.get(name, ())}
        record = {"kind": "category", "start": start, "expectsOthers": is_partial}
        has_rare = column.name in self.lineage.origins(self.rare.labels)
        return record | {"rare": len(rare), "hasRare": has_rare}

    def _find_range(self, name: str) -> Sequence[float] | None:
        """Returns the least, the typical and the greatest training value of a column of numbers."""
        numbers = [field for field in self.fields.get(name, []) if field.kind == "number"]
        if not numbers:
            return self.model.source.ranges.get(name)
        middle = self.typical[numbers[0].name]
        assert isinstance(middle, float)
        return min(x.low for x in numbers), middle, max(x.high for x in numbers)

    def _describe_range(self, column: ProgramColumn, fields: Sequence[Field]) -> Record:
        """Returns a column's training range and starting value, if the model has kept them."""
        name, time = column.name, self.data.time
        if (known := self._find_range(name)) is None:
            start = self.typical.get(name)
            return {"low": None, "high": None, "start": start if isinstance(start, float) else None}
        low, middle, high = known
        least, most = round_range(low, high, column.style)
        if not (column.style.whole and middle.is_integer()):  # which may be a code, such as a zip
            middle = min(max(round_value(middle, high - low, column.style, round), least), most)
        is_skewed = middle < low + (high - low) / 10 or any(x.floor == 0 for x in fields)
        is_wide = column.style.noun == "number" and 0 < _WIDE_RATIO * least <= most
        record: Record = {"low": least, "high": most, "start": middle}
        record["isLogarithmic"] = is_skewed and is_wide
        own_scale = self.model.encoding.own_scale_columns
        record["isUnbounded"] = any(field.name in own_scale for field in fields)
        if time and time.step and self.lineage.original(time.column) == name:
            cycle = Cycle(time.step if time.is_date else 1)
            after = cycle.moved(
                np.array(high), np.array(cycle.stride if time.is_date else time.step)
            )
            record |= {"start": float(after), "isUnbounded": True}
        return record

    def _describe_dummies(self, title: str, names: Sequence[str]) -> Record:
        """Describes the flags that stand for one category, as a single input."""
        values = [binary_values(self.fields[name][0]) or (0.0, 1.0) for name in names]
        prefix = dummy_prefix(names)
        labels = [name.removeprefix(prefix) or name for name in names]
        on = (n for n, name in enumerate(names) if self.typical[name] == values[n][1])
        pairs = list(zip(names, values, strict=True))
        flags = [(name, *pair) for name, pair in pairs]
        record = {"name": title, "kind": "dummies", "labels": labels, "flags": flags}
        start, counts = next(on, len(names)), self.model.source.label_counts
        if all(name in counts for name in names):
            places = ((self.fields[x][0].labels or pair).index(pair[1]) for x, pair in pairs)
            rows = [counts[name][place] for name, place in zip(names, places, strict=True)]
            start = int(np.argmax([*rows, sum(counts[names[0]][:-1]) - sum(rows)]))
        return record | {"start": start}

    def _describe_picture(self, name: str, shape: Shape, pixels: Sequence[str]) -> Record:
        """Describes a picture, with the values that black and white had in training."""
        lows, middles, highs = np.transpose([self._find_range(x) or (0, 0, 0) for x in pixels])
        low, high = float(lows.min()), float(highs.max())
        reader = self.model.source.reader
        if (reader and reader.name == "images") or (low >= 0 and _BYTE / 2 < high <= _BYTE):
            low, high = 0, _BYTE
        shade = (float(np.median(middles)) - low) / (high - low or 1)
        shades = {"black": low, "white": high, "isDark": shade < 1 / 2, "shade": round(shade, 1)}
        return {"name": name, "kind": "picture", "shape": shape, **shades}

    def describe_forecast(self) -> Record:
        """Returns how many periods the page forecasts, and how each leads to the next.

        It stops at one unless it can feed every answer back, and knows the next period's time.
        """
        source, time = self.model.source, self.data.time
        lagged = {name for name, backs in self.backs.items() if max(backs, default=0)}
        feeds = {
            name: target.titles.predicted
            for target in self.program.targets
            for name in source.lineage.origins([target.output.name], present=True)
            if name in lagged and source.lineage.original(target.output.name) == name
        }
        targets = (name for x in self.model.encoding.targets for name in x.columns)
        needed = lagged.intersection(source.lineage.origins(targets, present=True))
        goes_on = bool(feeds) and needed <= feeds.keys() and not self.program.strings
        goes_on &= all(target.output.kind == "number" for target in self.program.targets)
        clock, obstacle = None, "" if goes_on else "it cannot take its answer as the latest value"
        if time and (
            read := self.columns.keys() & self.lineage.origins(time_columns(self.data)[:1])
        ):
            clock = self._describe_clock()
            if clock is None or read != {clock["name"]}:
                obstacle = obstacle or "it cannot tell when the later ones fall"
        steps = source.forecast or source.test_last or 1
        record = {"feeds": list(feeds.items()), "clock": clock}
        return record | {"steps": 1 if obstacle else steps, "obstacle": obstacle * (steps > 1)}

    def _describe_clock(self) -> Record | None:
        """Returns the time column and its step, if a period is always so many days or months."""
        time = self.data.time
        assert time
        name = self.lineage.original(time.column)
        if not time.step or 0 not in self.backs.get(name or "", ()):
            return None
        if any(times.edges for times in time.open_times):
            return None
        if not time.is_date:
            return {"name": name, "step": time.step, "isMonths": False}
        cycle = Cycle(time.step)
        clock = {"name": name, "step": cycle.stride, "isMonths": cycle.is_year}
        return None if cycle.parts_of_month else clock
