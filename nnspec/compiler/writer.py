"""A plan as a spec that states everything, and compiles to the same plan."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import groupby
from typing import Any

from nnspec.compiler.planning.layers import default_source, uses_init
from nnspec.compiler.problem.split import deals_rows, default_split_method
from nnspec.compiler.settings.conditions import at_epoch, join
from nnspec.dataset.time_advice import write_time_line
from nnspec.language.formatter import format_spec
from nnspec.language.printer import block_text, join_statements
from nnspec.language.vocabulary import numbered
from nnspec.plan import Call, Derived, Matrix, Part, Plan, PlannedLayer, Target, Train
from nnspec.registry import Plugin
from nnspec.table.dates import format_date
from nnspec.wording import as_column, as_string, escaped, wrapped

_WIDTH = 88


def plan_to_spec(plan: Plan, names: Sequence[str] = (), plugins: Iterable[Plugin] = ()) -> str:
    """Writes the plan as a spec that states everything.

    With `names`, the data's columns in order, neighbours are written as runs: `a..f`.
    With `plugins`, arguments that are empty and have an empty default are left out.
    """
    writer = SpecWriter(plan, names, plugins)
    paragraphs = [
        list(writer.opening()),
        [*writer.decisions(), *writer.monotone()],
        _write_block("encode", writer.encodings()),
        _write_block("split", _lines(writer.split())),
        _write_block("network", [*writer.shape(), *map(writer.layer, range(len(plan.layers)))]),
        _write_block("train", _lines(writer.train())),
        [writer.stop(), *(f"expect {condition.text}" for condition in plan.expect)],
    ]
    return format_spec("\n\n".join("\n".join(lines) for lines in paragraphs if lines))


def blend_to_spec(
    plans: Mapping[str, Plan], search: list[str], names: Sequence[str], plugins: Iterable[Plugin]
) -> str:
    """Writes named candidates as one spec, which states once what they share."""
    writers = {name: SpecWriter(plan, names, plugins, sys.maxsize) for name, plan in plans.items()}
    first = max(writers.values(), key=lambda writer: len(writer.plan.input_columns))
    trains = [_lines(writer.train()) for writer in writers.values()]
    common = [line for line in trains[0] if all(line in train for train in trains)]
    texts = [*first.opening(), *first.decisions(), *first.monotone()]
    texts += [block_text("split", _lines(first.split()))]
    texts += [block_text("train", common), *(f"expect {x.text}" for x in first.plan.expect)]
    for (name, writer), train in zip(writers.items(), trains, strict=True):
        layers = writer.shape()
        for index, layer in enumerate(writer.plan.layers):
            line, settings = writer.layer_line(index), _lines(writer.layer_settings(layer))
            layers.append(block_text(line, settings) if settings else line)
        read = set(writer.plan.input_columns)
        ignored = [name for name in first.plan.input_columns if name not in read]
        blocks = [
            *([f"ignore {writer.columns(ignored)}"] if ignored else []),
            block_text("encode", list(writer.encodings())),
            block_text("network", layers, may_inline=len(layers) < 2),
            block_text("train", [line for line in train if line not in common]),
        ]
        texts.append("\n".join(_write_block(f"candidate {name}", [*blocks, writer.stop()])))
    return join_statements([*texts, block_text("search", search)])


class SpecWriter:
    """Writes a plan's parts: the text of one statement, or the settings of one block."""

    def __init__(
        self,
        plan: Plan,
        names: Sequence[str] = (),
        plugins: Iterable[Plugin] = (),
        width: int = _WIDTH,
    ) -> None:
        self.plan, self.plugins, self.width = plan, list(plugins), width
        self.positions = {name: position for position, name in enumerate(names)}
        self.predicted = {name for target in plan.targets for name in target.columns}
        made = plan.data.derived
        self.formulas = {column.name for column in made if not isinstance(column, Derived)}
        steps = [column for column in made if isinstance(column, Derived)]
        self.lets = [column for column in steps if column.operation == "copy"]
        self.derived = {column.name: column for column in steps if column.operation != "copy"}
        for column in self.lets:  # a run would take in the ones that the plan leaves out
            self.positions.pop(column.name, None)

    def opening(self) -> Iterator[str]:
        """Yields the statements on the data and its columns, from `data` to `forecast`."""
        yield from filter(None, ["\n".join(self.data())])
        yield from (*self.rows(), *map(self.predict, self.plan.targets), f"inputs {self.inputs()}")
        if self.plan.forecast:
            yield f"forecast {self.plan.forecast}"

    def stop(self) -> str:
        stop, limit = self.plan.stop, self.plan.epoch_limit
        return f"stop when {(stop if limit is None else join('or', [stop, at_epoch(limit)])).text}"

    def data(self) -> list[str]:
        data = self.plan.data
        if data.rows:
            return _write_block("data table", (" ".join(map(write_cell, row)) for row in data.rows))
        return [f"data {self.call(data.reader)}"] if data.reader else []

    def rows(self) -> Iterator[str]:
        """Yields the `let`, `where` and `time` lines."""
        data = self.plan.data
        yield from (f"let {self.column(x.name)} = {self.column(x.source)}" for x in self.lets)
        if data.where:
            yield f"where {self.column(data.where)}"
        if data.time:
            yield write_time_line(data.time)

    def predict(self, target: Target) -> str:
        word = "class" if target.kind == "category" else "number"
        return f"predict {self.columns(target.columns)} as {word if target.encoder else 'winner'}"

    def inputs(self) -> str:
        return self.columns(self.plan.input_columns)

    def decisions(self) -> Iterator[str]:
        """Yields the `decide` and `interval` lines."""
        targets = self.plan.targets
        for rule in (target.decision for target in targets if target.decision):
            costs = f"cost(miss = {_value(rule.miss)}, false_alarm = {_value(rule.false_alarm)}"
            opening = costs if rule.threshold is None else f"threshold({_value(rule.threshold)}"
            yield f"decide {opening}, positive = {as_string(rule.positive)})"
        if share := next((target.interval for target in targets if target.interval), None):
            yield f"interval {_write_percentage(share)}"

    def monotone(self) -> Iterator[str]:
        """Yields the `monotone` statement, if the plan has one."""
        if lines := self.directions():
            yield block_text("monotone", lines)

    def directions(self) -> list[str]:
        """Returns the lines of `monotone`, one for each direction that it uses."""
        names: dict[str, list[str]] = {}
        for rule in self.plan.monotone:
            names.setdefault(rule.direction, []).append(rule.column)
        return [f"{self.columns(columns)}: {direction}" for direction, columns in names.items()]

    def encodings(self) -> Iterator[str]:
        lines: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        for source in self.plan.inputs:
            together = source.columns if source.columns[1:] else ()
            encoders = ", ".join(map(self.call, source.encoders))
            lines.setdefault((encoders, together), []).extend(source.columns)
        yield from (f"{self.columns(names)}: {key[0]}" for key, names in lines.items())
        of_inputs = {name: x.encoders for x in self.plan.inputs for name in x.columns}
        for target in self.plan.targets:
            if target.encoder and (target.encoder,) != of_inputs.get(target.name):
                yield f"{self.column(target.name)}: {self.call(target.encoder)}"

    def split(self) -> dict[str, str]:
        split, is_dealt = self.plan.split, deals_rows(self.plan.split)
        is_stated = "split.repeats" not in self.plan.defaults
        has_method = is_dealt or is_stated or split.by != default_split_method(self.plan.data)
        has_seed = split.seed or (is_dealt and split.by != "sequential")
        settings = {
            "validation": self.part(split.validation),
            "test": self.part(split.test),
            "always_train": split.always_train and _write_percentage(split.always_train),
            "folds": split.folds,
            "by": has_method and self.method(),
            "seed": has_seed and str(split.seed),
        }
        return _spell_given_settings(settings)

    def method(self) -> str:
        split = self.plan.split
        if split.group:
            return f"grouped({self.column(split.group)})"
        return split.by if split.by == "sequential" else f"{split.by}(repeats = {split.repeats})"

    def part(self, part: Part | None) -> str:
        if part is None:
            return "none"
        if part.reader:
            return self.call(part.reader)
        if part.start is not None:
            is_date = self.plan.data.time and self.plan.data.time.is_date
            return f"from {as_string(format_date(part.start)) if is_date else _value(part.start)}"
        if part.last:
            return f"last {part.last}"
        if part.rotating:
            return f"rotating {_write_percentage(part.share)}" if part.share else "rotating"
        if part.share is not None:
            return _write_percentage(part.share)
        return "declared" if part.declared else str(part.count)

    def shape(self) -> list[str]:
        """Returns the `shape` line, if the inputs have one."""
        return [f"shape {_value(self.plan.input_shape)}"] if self.plan.input_shape else []

    def layer(self, index: int) -> str:
        layer, line = self.plan.layers[index], self.layer_line(index)
        settings = _lines(self.layer_settings(layer))
        if any("\n" in setting for setting in settings) or len("; ".join(settings)) > _WIDTH / 2:
            return "\n".join(_write_block(line, settings))
        return f"{line} {{ {'; '.join(settings)} }}" if settings else line

    def layer_line(self, index: int) -> str:
        layer = self.plan.layers[index]
        if layer.plugin:
            line = " ".join(
                ["layer", *map(self.call, filter(None, [layer.plugin, layer.function]))]
            )
        elif layer.function:
            line = f"hidden {layer.size or 'auto'} {self.call(layer.function)}"
        else:
            line = f"output {self._write_target_calls(t.function for t in self.plan.targets)}"
        stems = [other.plugin.name if other.plugin else "hidden" for other in self.plan.layers]
        if layer.name not in (numbered(stems)[index], "output"):
            line += f" as {layer.name}"
        previous = default_source([other.name for other in self.plan.layers], index)
        return line if layer.sources == (previous,) else f"{line} from {self.sources(layer)}"

    def sources(self, layer: PlannedLayer) -> str:
        texts = []
        for is_column, run in groupby(layer.sources, lambda source: source.kind == "column"):
            names = [source.name for source in run]
            texts.append(self.columns(names) if is_column else ", ".join(names))
        return ", ".join(texts)

    def layer_settings(self, layer: PlannedLayer) -> dict[str, str]:
        biases = _value(layer.biases) if layer.biases else None
        frozen = {"weights": layer.frozen_weights, "biases": layer.frozen_biases}
        settings = {
            "init": uses_init(layer) and self.call(layer.init),
            "init biases": layer.bias_init and self.call(layer.bias_init),
            "weights": layer.weights and _write_matrix(layer.weights),
            "biases": biases if layer.has_biases else "none",
            "mask": layer.mask and _write_matrix(layer.mask),
            "freeze": ", ".join(part for part, is_frozen in frozen.items() if is_frozen),
            "dropout": layer.dropout and _write_percentage(layer.dropout),
            "pace": layer.pace != 1 and _value(layer.pace),
            "pace biases": layer.bias_pace and _value(layer.bias_pace),
            "l1": layer.l1 is not None and _value(layer.l1),
        }
        return _spell_given_settings(settings)

    def train(self) -> dict[str, str]:
        train = self.plan.train
        is_ordered = train.batch is not None or train.order != Train(None).order
        settings = {
            "loss": self._write_target_calls(target.loss for target in self.plan.targets),
            "optimiser": train.optimiser and self.call(train.optimiser),
            "batch": train.optimiser and (train.batch or "full"),
            "order": train.optimiser and is_ordered and self.call(train.order),
            "schedule": train.schedule and self.call(train.schedule),
            "pace": train.pace and self.call(train.pace),
            "balance": train.balance and self.call(train.balance),
            "augment": ", ".join(map(self.call, train.augment)),
            "decay": train.decay and _value(train.decay),
            "l1": train.l1 and _value(train.l1),
            "clip": train.clip and _value(train.clip),
            "average": train.average and _value(train.average),
            "restarts": train.restarts,
            "keep": train.restarts > 1 and train.keep,
            "restore": train.optimiser and self.plan.split.validation and train.restore,
            "calibrate": train.calibrate,
            "max_weights": train.max_weights,
            "distil": train.distil,
            "precision": train.precision,
            "seed": str(train.seed),
        }
        return _spell_given_settings(settings)

    def call(self, call: Call) -> str:
        arguments = ", ".join(
            as_string(value)
            if name == "path" and not index and isinstance(value, str)
            else f"{name} = {self._write_argument(value)}"
            for index, (name, value) in enumerate(call.arguments.items())
            if not self._is_unset(call.name, name, value)
        )
        return f"{call.name}({arguments})" if arguments else call.name

    def column(self, name: str) -> str:
        if name in self.formulas:
            return name
        if step := self.derived.get(name):
            return step.spell(self.column(step.source))
        is_layer = any(name.lower() == layer.name.lower() for layer in self.plan.layers)
        return as_string(name) if is_layer else as_column(escaped(name))

    def columns(self, names: Sequence[str]) -> str:
        runs: list[list[str]] = []
        for name in names:
            if runs and self._extends_column_range(runs[-1], name):
                runs[-1].append(name)
            else:
                runs.append([name])
        return _wrap((text for run in runs for text in self._write_column_range(run)), self.width)

    def _is_unset(self, plugin: str, argument: str, value: Any) -> bool:
        if value not in (None, []):
            return False
        defaults = [known.defaults for known in self.plugins if known.name == plugin]
        return bool(defaults) and all(default.get(argument, ...) == value for default in defaults)

    def _extends_column_range(self, run: list[str], name: str) -> bool:
        if (run[-1] in self.predicted) != (name in self.predicted):
            return False  # a run of `inputs` holds only targets, or none
        step, first = self.derived.get(name), self.derived.get(run[0])
        if step and first:
            starts_lags = (first.operation, first.source, first.steps) == ("lag", step.source, 1)
            return starts_lags and (step.steps, step.padded) == (len(run) + 1, first.padded)
        return self.positions.get(run[-1], -2) + 1 == self.positions.get(name)

    def _write_column_range(self, run: list[str]) -> list[str]:
        if run[1:] and run[0] in self.derived:
            return [self.column(run[-1]).replace("lag", "lags", 1)]
        if len(run) > 3:
            return [f"{self.column(run[0])}..{self.column(run[-1])}"]
        return list(map(self.column, run))

    def _write_argument(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{_wrap(map(self._write_argument, value), self.width)}]"
        if isinstance(value, str) and value in self.derived:
            return self.column(value)
        is_column = isinstance(value, str) and value in self.positions
        return _value(escaped(value) if is_column else value)

    def _write_target_calls(self, calls: Iterable[Call]) -> str:
        texts = list(map(self.call, calls))
        return texts[0] if len(set(texts)) == 1 else ", ".join(texts)


def _write_block(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{", *lines, "}"]


def _spell_given_settings(settings: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value}


def _lines(settings: dict[str, str]) -> list[str]:
    return [f"{name} {value}" for name, value in settings.items()]


def _wrap(items: Iterable[str], width: int = _WIDTH) -> str:
    return wrapped(items, width=width + 1).removesuffix(",")


def _value(value: Any) -> str:
    match value:
        case None | bool():
            return str(value).lower()
        case str():
            is_constant = value.lower() in ("none", "true", "false")
            return as_string(value) if is_constant else as_column(value)
        case tuple():
            return f"[{_wrap(map(_value, value))}]"
    return repr(value).removesuffix(".0")


def _write_matrix(rows: Matrix) -> str:
    text = f"[{', '.join(map(_value, rows))}]"
    return text if len(text) <= _WIDTH else "[\n" + ",\n".join(map(_value, rows)) + "\n]"


def _write_percentage(share: float) -> str:
    return f"{Decimal(repr(share)).scaleb(2):f}%"


def write_cell(cell: str | None) -> str:
    """Spells a cell as `data table` writes it."""
    if cell is None:
        return "?"
    is_plain = cell not in ("", "?") and not any(c.isspace() or c in ',;#}"“”„' for c in cell)
    return cell if is_plain else as_string(cell)
