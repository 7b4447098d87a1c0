"""A plan in words, with its sizes worked out and its defaults marked."""

from collections.abc import Iterator
from functools import cached_property

from nnspec.compiler import Compiled, Dimension, Fitted, Search
from nnspec.compiler.planning.weight_limit import count_model_weights
from nnspec.compiler.writer import SpecWriter
from nnspec.lowering.weights import count_absent_weights
from nnspec.network.layers import Layer, Network
from nnspec.plan import Plan, PlannedInput, PlannedLayer
from nnspec.views.text import Phrases, Styled
from nnspec.wording import counted, describe_shape, listing, visible

Line = tuple[str, str | None]  # its text, and its name among the plan's defaults
Sections = dict[str, list[Line]]


def describe_plan(compiled: Compiled) -> Iterator[Phrases]:
    """Yields a plan as styled lines: what all candidates share, then each one's differences."""
    if "recipe" in compiled.plan.defaults:
        yield ["The spec names no layer or optimiser, so it gets the tuned recipe.\n"]
    candidates = {name: _PlanText(compiled, *pair) for name, pair in compiled.candidates.items()}
    views = list(candidates.values()) or [_PlanText(compiled, compiled.plan, compiled.fitted)]
    shared = _find_shared_lines([view.sections for view in views])
    yield from _format_sections(shared, set.intersection(*(set(x.plan.defaults) for x in views)))
    for name, view in candidates.items():
        yield [Styled(f"\ncandidate {visible(name)}", "bold")]
        yield from _format_sections(view.omit_shared(shared), set(view.plan.defaults), indent="  ")


def _format_sections(sections: Sections, defaults: set[str], indent: str = "") -> Iterator[Phrases]:
    for title, lines in sections.items():
        for index, (text, setting) in enumerate(lines):
            heading = indent + ("" if index else title).ljust(len("network  "))
            mark = "  (default)" if setting in defaults else ""
            line = visible(text.replace("\n", " "))
            yield [Styled(heading, "bold"), line, Styled(mark, "dim")]


def _find_shared_lines(plans: list[Sections]) -> Sections:
    """Returns the lines common to all plans; those of `network` or `stop` only if all match."""

    def is_shared(title: str, line: Line) -> bool:
        if title in ("network", "stop"):
            return all(plan[title] == plans[0][title] for plan in plans)
        return all(line in plan[title] for plan in plans[1:])

    return {title: [x for x in lines if is_shared(title, x)] for title, lines in plans[0].items()}


class _PlanText:
    """Describes one plan as titled sections of lines, each tagged with the setting it shows."""

    def __init__(self, compiled: Compiled, plan: Plan, fitted: Fitted) -> None:
        self.compiled, self.plan, self.fitted = compiled, plan, fitted
        self.writer = SpecWriter(plan, compiled.columns, compiled.registry)

    def omit_shared(self, shared: Sections) -> Sections:
        """Returns this plan's sections without the `shared` lines, in a condensed form."""
        sections = self.sections.items()
        rest = {title: [x for x in lines if x not in shared[title]] for title, lines in sections}
        rest["network"] = rest["network"] and list(self.describe_network(is_brief=True))
        rest["train"] = rest["train"] and [("; ".join(text for text, _ in rest["train"]), None)]
        return rest

    @cached_property
    def sections(self) -> Sections:
        search = self.compiled.search
        sections: dict[str, Iterator[Line]] = {
            "data": self.describe_data(),
            "inputs": self.describe_inputs(),
            "predict": self.describe_targets(),
            "decide": self.quote_statement("decide"),
            "interval": self.quote_statement("interval"),
            "monotone": ((line, None) for line in self.writer.directions()),
            "split": self.describe_split(),
            "network": self.describe_network(),
            "train": ((f"{k} {v}", f"train.{k}") for k, v in self.writer.train().items()),
            "stop": self.describe_stopping(),
            "expect": ((condition.text, None) for condition in self.plan.expect),
            "search": ((text, None) for text in (_describe_search(search) if search else ())),
        }
        return {title: list(lines) for title, lines in sections.items()}

    def describe_data(self) -> Iterator[Line]:
        reader, rows = self.plan.data.reader, counted(len(self.compiled.dataset.main_rows), "row")
        source = f"from {self.writer.call(reader)}" if reader else "typed in the spec"
        if reader and reader.arguments.get("path"):
            source = f"{reader.arguments['path']} ({reader.name})"
        yield f"{rows}, {source}", None
        yield from ((line, None) for line in self.writer.rows())
        if self.plan.forecast:
            yield f"forecast {self.plan.forecast}", None

    def describe_inputs(self) -> Iterator[Line]:
        groups: dict[tuple[str, bool], list[PlannedInput]] = {}
        defaults = set(self.plan.defaults)
        for planned in self.plan.inputs:
            encoders = ", ".join(map(self.writer.call, planned.encoders))
            is_default = f"encode.{planned.columns[0]}" in defaults
            groups.setdefault((encoders, is_default), []).append(planned)
        for (encoders, _), members in groups.items():
            columns = [name for member in members for name in member.columns]
            names = self.writer.columns(columns)
            spans = map(self.fitted.encoding.input_units.__getitem__, columns)
            units = len(set().union(*set(spans)))  # columns that are encoded together share theirs
            yield f"{names}: {encoders}; {counted(units, 'unit')}", f"encode.{columns[0]}"

    def describe_targets(self) -> Iterator[Line]:
        for target, fitted in zip(self.plan.targets, self.fitted.encoding.targets, strict=True):
            kind = listing(target.classes, "or", most=8) if target.classes else "a number"
            yield f"{target.name} is {kind}", "predict.as"
            code = self.writer.call(target.encoder) if target.encoder else "winner"
            units = counted(len(fitted.units), "unit")
            yield f"{target.name}: {code}; {units}", f"encode.{target.name}"

    def quote_statement(self, keyword: str) -> Iterator[Line]:
        """Yields the text after the keyword in each `decide` or `interval` statement."""
        lines = (line.partition(" ") for line in self.writer.decisions())
        return ((rest, None) for first, _, rest in lines if first == keyword)

    def describe_split(self) -> Iterator[Line]:
        rows = self.fitted.rows
        sizes = {"validation": len(rows.validation), "test": len(rows.test)}
        yield f"train {counted(len(rows.train), 'row')}", None
        for name, value in self.writer.split().items():
            size = f"; {counted(sizes[name], 'row')}" if sizes.get(name) else ""
            yield f"{name} {value}{size}", f"split.{name}"

    def describe_network(self, is_brief: bool = False) -> Iterator[Line]:
        network = self.fitted.network
        is_plain = all(list(x) == ["weights", "biases"] for x in network.parameters.values())
        noun = "weights and biases" if is_plain else "parameters"
        is_plain &= not any(layer.axes for layer in network.layers)
        members = 1 if self.plan.train.keep == "best" else self.plan.train.restarts
        count = count_model_weights(self.plan, network)
        sizes = f"{members:,} networks of {network.outline}" if members > 1 else network.outline
        yield f"{sizes}; {count:,} {noun}", None
        yield from ((line, "network.shape") for line in self.writer.shape())
        for index, layer in enumerate(self.plan.layers):
            keyword = "layer" if layer.plugin else "hidden" if layer.function else "output"
            wired, line = network.layers[index], self.writer.layer_line(index)
            stated = self.writer.layer_settings(layer).items()
            settings = {name: "as stated" if len(f"{name} {x}") > 80 else x for name, x in stated}
            if is_brief:
                told = (x for x in settings if f"{layer.name}.{x}" not in self.plan.defaults)
                block = "; ".join(f"{name} {settings[name]}" for name in told)
                yield f"{line} {{ {block} }}" if block else line, None
                continue
            sized = line if is_plain else f"{line}; {describe_layer(network, wired, layer)}"
            yield sized, f"network.{keyword}"
            for name, shown in settings.items():
                yield f"  {name} {shown}", f"{layer.name}.{name}"

    def describe_stopping(self) -> Iterator[Line]:
        yield f"when {self.plan.stop.text}", "stop"
        if self.plan.epoch_limit is not None:
            yield f"at epoch {self.plan.epoch_limit} at the latest", "epoch_limit"


def describe_layer(network: Network, layer: Layer, planned: PlannedLayer) -> str:
    """Says what a layer takes and gives, and its parameters: their number, or else each shape."""
    stored = network.parameters[layer.name].items()
    parameters = {name: x for name, x in stored if planned.has_biases or name != "biases"}
    if any(other.axes for other in network.layers):
        sources = " and ".join(map(describe_shape, network.source_shapes(layer.sources)))
        present = network.count(layer) - count_absent_weights(planned, network)
        count = counted(present, "parameter") if present else "no parameters"
        return f"{sources} to {describe_shape(layer.shape)}; {count}"
    shapes = (f"{name} {describe_shape(x.shape) or 1}" for name, x in parameters.items())
    sizes = f"{counted(network.fan_in(layer), 'input')} to {counted(layer.size, 'unit')}"
    return f"{sizes}; {', '.join(shapes) or 'no parameters'}"


def _describe_search(search: Search) -> Iterator[str]:
    yield from dict.fromkeys(map(_describe_search_dimension, search.dimensions))  # each only once
    yield from search.settings()


def _describe_search_dimension(dimension: Dimension) -> str:
    if dimension.options:
        return f"{dimension.label}: {', '.join(dimension.options)}"
    scale = ", on a log scale" if dimension.log else ""
    whole = ", whole numbers" if dimension.whole else ""
    return f"{dimension.label}: {dimension.low:g} to {dimension.high:g}{scale}{whole}"
