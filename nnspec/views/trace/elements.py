"""A plugin's work on whole arrays, in a layer or an optimiser, written out number by number."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.formula import Formula, Node
from nnspec.formula.infix import ATOM, SUM, Expression
from nnspec.formula.node import apply, constant, substitute, variable, walk
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.builder import zeros
from nnspec.graph.views import factors
from nnspec.tracing.optimisers import NOISE, ScopedUpdate
from nnspec.views.maths import verbatim
from nnspec.views.numbering import Weight, format_array_index
from nnspec.views.trace.blocks import Block, Calculation, Givens, WorkedTable
from nnspec.views.trace.flow import StepFlow
from nnspec.views.trace.notation import Notation

MOST_OPERATIONS, MOST_STEPS = 80, 12  # a longer calculation is shown by its answers alone

_BORDER = zeros(1)  # of a padded picture

Element = tuple[Operation, int]


class ArrayElementWorkings:
    """Writes out the arithmetic behind single elements of a graph's arrays, for one example.

    Each sum, maximum and product of matrices on the way is a step τ, with lines of its own. But a
    graph's only convolution or pool is written out in the line that reads it. `name` gives the
    symbol for an element of an input or a parameter.
    """

    def __init__(
        self,
        write: Notation,
        graph: Graph,
        inputs: Mapping[str, Array],
        weights: Floats,
        name: Callable[[Operation, int], str],
    ) -> None:
        self.write, self._name_input_element = write, name
        results = [x for x in graph.outputs.values() if isinstance(x, op.Map)]
        windowed = [x for x in graph.order if isinstance(x, op.Windowed)]
        self._in_place = windowed[0] if len(windowed) == 1 else None
        steps = (
            x
            for x in graph.order
            if _needs_own_calculation_line(x) and x not in (*results, self._in_place)
        )
        self._steps = {x: number for number, x in enumerate(steps, 1)}
        self.is_short = len(graph.order) <= MOST_OPERATIONS and len(self._steps) <= MOST_STEPS
        columns = {key: np.reshape(x, (-1, 1)).astype(float) for key, x in inputs.items()}
        self._values = graph.values(columns, weights) if self.is_short else {}
        self._written: dict[Element, str] = {}  # those that have a line, with their symbols
        self._counts = Counter[Operation]()
        self._variables: dict[Element, Node] = {}
        self._elements: dict[Node, Element] = {}
        self._expanded: dict[Element, Node] = {}

    def work_out(
        self, symbol: str, element: Element, value: float, less: Element | None = None
    ) -> Iterator[tuple[Calculation, str]]:
        """Yields (calculation, formula) for each step in computing `element` (minus `less`)."""
        if not self.is_short:
            yield self.write.line(symbol, "", value), ""
            return
        element = find_source_element(*element)
        if less:
            function, terms = (
                "",
                [
                    difference_formula(
                        self._expand_element_to_formula(element),
                        self._expand_element_to_formula(less),
                    )
                ],
            )
        elif element in self._written:
            function, terms = "", [self._get_or_add_element_variable(element)]
        else:
            function, terms = self._split_into_terms(element)
        read = self._find_elements_read_by_terms(terms)
        windows = {
            x: self._split_into_terms(at) for x, at in read.items() if at[0] is self._in_place
        }
        leaves = self._find_elements_read_by_terms(
            [*terms, *(x for _, taps in windows.values() for x in taps)]
        )
        for needed in leaves.values():
            step = needed[0]
            is_new = step in self._steps and needed not in self._written
            if is_new and self._counts[step] < self.write.limit:
                self._counts[step] += 1
                step_symbol = self._write_symbol(needed)
                yield from self.work_out(step_symbol, needed, self._read_element_value(needed))
        names = {
            node: "" if node in windows else self._write_symbol(x) for node, x in leaves.items()
        }
        values = {node.value: self._read_element_value(x) for node, x in leaves.items()}

        def in_numbers(term: Node, spelt: Mapping[Node, Expression]) -> str:
            return self.write.fill_in(Formula({"term": term}), "term", values, spelt=spelt)

        def in_symbols(term: Node, spelt: Mapping[Node, Expression]) -> str:
            return self.write.write_formula_in_symbols(term, names, spelt)

        working, formula = (
            self._write_function_of_terms(spell, function, terms, windows)
            for spell in (in_numbers, in_symbols)
        )
        if not less and element[0].sources:
            self._written.setdefault(element, symbol)
        line = self.write.line(symbol, working, value)
        yield line, formula and f"{symbol} = {formula}"

    def _find_elements_read_by_terms(self, terms: list[Node]) -> dict[Node, Element]:
        return {x: self._elements[x] for x in walk(terms) if x.operation == "variable"}

    def _write_function_of_terms(
        self,
        spell: Callable[[Node, Mapping[Node, Expression]], str],
        function: str,
        terms: list[Node],
        windows: Mapping[Node, tuple[str, list[Node]]],
    ) -> str:
        """Writes a function of some terms as text, expanding each window's result to its terms."""
        # A window goes in last, since its length is no reason to drop the formula around it.
        gaps = {x: Expression(f"\1{x.value}\1", ATOM if windows[x][0] else SUM) for x in windows}
        text = self._write_combined_terms(function, [spell(term, gaps) for term in terms])
        for node, (reduction, taps) in windows.items():
            window = self._write_combined_terms(reduction, [spell(tap, {}) for tap in taps])
            text = window and text.replace(gaps[node].text, window)
        return text

    def _write_combined_terms(self, function: str, terms: list[str]) -> str:
        if not all(terms):
            return ""
        return f"{function}({self.write.sum(terms, ', ')})" if function else self.write.sum(terms)

    def _split_into_terms(self, element: Element) -> tuple[str, list[Node]]:
        """Returns the function that combines an element's terms, and the first few terms.

        The function's name is "" for a sum.
        """
        (operation, index), most = element, self.write.limit + 1
        if isinstance(operation, op.Reduce):
            length = operation.source.size // operation.size
            piece, offset = divmod(index, operation.stride)
            places = (piece * length + np.arange(min(length, most))) * operation.stride + offset
            function = "" if operation.reduction == "sum" else operation.reduction
            return function, [
                self._expand_element_to_formula((operation.source, place))
                for place in places.tolist()
            ]
        if isinstance(operation, op.MatMul):
            (left, right), (count, rows, _, columns) = factors(operation), operation.shape
            stack, row, column = np.unravel_index(index, (count, rows, columns))
            across, down = left.places[stack, row, :most], right.places[stack, :most, column]
            return "", [
                apply(
                    "multiply",
                    self._expand_element_to_formula((left.source, a)),
                    self._expand_element_to_formula((right.source, b)),
                )
                for a, b in zip(across.tolist(), down.tolist(), strict=True)
            ]
        if isinstance(operation, op.Convolution):
            (picture, kernels), filters = operation.sources, operation.filters
            position, kernel = divmod(index, filters)
            places = operation.windows.places[position].ravel()[:most]
            weights = (
                self._expand_element_to_formula((kernels, n * filters + kernel))
                for n in range(len(places))
            )
            pixels = (
                self._expand_element_to_formula((picture, place)) for place in places.tolist()
            )
            return "", [apply("multiply", *pair) for pair in zip(weights, pixels, strict=True)]
        if isinstance(operation, op.Pooling):
            position, channel = divmod(index, operation.windows.channels)
            taps = operation.windows.places[position, :most, channel]
            function = "" if operation.reduction == "sum" else operation.reduction
            return function, [
                self._expand_element_to_formula((operation.source, place))
                for place in taps.tolist()
            ]
        if isinstance(operation, op.Map):
            return "", [self._expand_elementwise(operation, index)]
        return "", [self._expand_element_to_formula(element)]

    def _expand_element_to_formula(self, element: Element) -> Node:
        """Returns an element's formula in terms of inputs, parameters and earlier results."""
        operation, index = element = find_source_element(*element)
        if isinstance(operation, op.Constant):
            return constant(operation.values[index])
        has_symbol = operation in self._steps or element in self._written
        if isinstance(operation, op.Map) and not has_symbol:
            return self._expand_elementwise(operation, index)
        return self._get_or_add_element_variable(element)

    def _expand_elementwise(self, operation: op.Map, index: int) -> Node:
        if (operation, index) not in self._expanded:
            operands = operation.operands.items()
            terms = {
                variable(name): self._expand_element_to_formula((x, index % x.size))
                for name, x in operands
            }
            self._expanded[operation, index] = substitute(operation.node, terms)
        return self._expanded[operation, index]

    def _get_or_add_element_variable(self, element: Element) -> Node:
        node = self._variables.setdefault(element, variable(f"element{len(self._variables)}"))
        self._elements[node] = element
        return node

    def _write_symbol(self, element: Element) -> str:
        operation, index = element
        if element in self._written:
            return self._written[element]
        if operation in self._steps:
            return f"τ_{{{self._steps[operation]}}}" + f"[{index + 1}]" * (operation.size > 1)
        return self._name_input_element(operation, index)

    def _read_element_value(self, element: Element) -> float:
        return float(self._values[element[0]][element[1], 0])


def difference_formula(new: Node, old: Node) -> Node:
    """Returns the formula `new − old`, simplified to `step` where `new` is `old + step`."""
    first, steps = new, []
    while first is not old and first.operation in ("add", "subtract"):
        steps.append((first.operation, first.arguments[1]))
        first = first.arguments[0]
    if first is not old or not steps:
        return apply("subtract", new, old)
    operation, total = steps.pop()
    total = total if operation == "add" else apply("negative", total)
    for operation, step in reversed(steps):
        total = apply(operation, total, step)
    return total


def _needs_own_calculation_line(operation: Operation) -> bool:
    """Tells whether an operation is a reduction, a matrix product or a computed scalar."""
    if isinstance(operation, op.Map):
        return operation.size == 1 and operation.node.varies and bool(operation.node.arguments)
    return isinstance(operation, op.Reduce | op.MatMul | op.Windowed)


def find_source_element(operation: Operation, index: int) -> Element:
    """Follows an element back through slices, joins and borders, to where it was computed."""
    match operation:
        case op.Slice():
            return find_source_element(operation.source, operation.start + index)
        case op.Take():
            return find_source_element(operation.source, int(operation.places[index]))
        case op.Map() if operation.node.operation == "variable":
            source = operation.operands[operation.node.value]
            return find_source_element(source, index % source.size)
        case op.Pad(shape=shape, margins=(top, _, left, _)):
            row, column, channel = np.unravel_index(index, operation.padded_shape)
            if not (0 <= row - top < shape[0] and 0 <= column - left < shape[1]):
                return _BORDER, 0
            within = np.ravel_multi_index((row - top, column - left, channel), shape)
            return find_source_element(operation.source, int(within))
        case op.Join():
            for source in operation.sources:
                if index < source.size:
                    return find_source_element(source, index)
                index -= source.size
    return operation, index


class GroupWorkings:
    """Writes out one call of the optimiser's `update`, on one group of weights."""

    def __init__(self, flow: StepFlow, write: Notation, update: ScopedUpdate, number: int) -> None:
        self.flow, self.write, self.group = flow, write, update.groups[number]
        group, step = self.group, flow.step
        self.places = places = group.places.ravel()
        self.parts = {group.key(part): part for part in group.state}
        self.shared_state_is_shown = False
        order = np.arange(len(places)).reshape(group.places.shape)
        self.graph = graph = None if update.refusal else update.graph(group, order)
        self.draws = {
            name: flow.replay.draws[number](int(name.removeprefix(NOISE)), (operation.size,))
            for name, operation in (graph.inputs if graph else {}).items()
            if name.startswith(NOISE)
        }
        inputs = {"weight": flow.weights[places], "gradient": flow.gradient[places], **self.draws}
        inputs |= {"loss": step.loss, "rate": flow.rate, **step.state_before}
        read = {name: inputs[name] for name in graph.inputs} if graph else {}
        name = self._name_input_element
        self.elements = graph and ArrayElementWorkings(write, graph, read, flow.weights, name)

    def write_out(self, weights: list[Weight], optimiser: str) -> Iterator[Block]:
        """Yields the worked changes of the given weights in this group, and any random draws."""
        flow, write, name = self.flow, self.write, self.group.name
        indexes = np.flatnonzero(np.isin(self.places, [x.place for x in weights])).tolist()
        if not indexes:
            return
        if self.draws and self.elements and self.elements.is_short:
            equations = [
                f"{self._write_symbol(key, index)} = {write.number(draws[index])}"
                for key, draws in self.draws.items()
                for index in self._choose_indexes_to_show(len(draws), indexes)
            ]
            yield Givens(f"Uniform draws for {name}", equations)
        pairs: list[tuple[Calculation, str]] = []
        for key in self.parts:
            after = np.ravel(flow.step.state_after[key])
            if len(after) == len(self.places) or not self.shared_state_is_shown:
                for index in self._choose_indexes_to_show(len(after), indexes):
                    symbol = self._write_symbol(key, index, "'")
                    pairs += self._work_out_element(symbol, key, index, after[index])
        self.shared_state_is_shown = True
        for index, place in zip(indexes, self.places[indexes], strict=True):
            symbol = f"Δ{self._write_symbol('weight', index)}"
            pairs += self._work_out_element(symbol, "weight", index, flow.weight_change(place))
        formulas = _keep_one_formula_per_kind([formula for _, formula in pairs if formula])
        yield WorkedTable(f"Changes in {name} ({optimiser})", formulas, [line for line, _ in pairs])

    def _choose_indexes_to_show(self, size: int, indexes: list[int]) -> list[int]:
        """Returns which elements of an array to show: `indexes` if per weight, else the first."""
        return indexes if size == len(self.places) else list(range(min(size, self.write.limit)))

    def _work_out_element(
        self, symbol: str, key: str, index: int, value: float
    ) -> Iterator[tuple[Calculation, str]]:
        old = self.graph.inputs.get("weight") if self.graph and key == "weight" else None
        if not (self.graph and self.elements) or (key == "weight" and not old):
            return iter([(self.write.line(symbol, "", value), "")])
        less = (old, index) if old else None
        return self.elements.work_out(symbol, (self.graph.outputs[key], index), value, less)

    def _name_input_element(self, operation: Operation, index: int) -> str:
        return self._write_symbol(operation.name, index)

    def _write_symbol(self, key: str, index: int, prime: str = "") -> str:
        """Writes the symbol for an element of one of the arrays that `update` reads."""
        if key in ("loss", "rate"):
            return "E" if key == "loss" else "η"
        if key in self.draws:
            name, shape = f"u_{{{int(key.removeprefix(NOISE)) + 1}}}", self.draws[key].shape
        elif key in self.parts:
            name, shape = verbatim(self.parts[key]) + prime, self.group.state[self.parts[key]].shape
        else:
            name, shape = "g", self.places.shape
        if np.prod(shape) != len(self.places):
            return name + format_array_index(shape, index)
        weight = self.flow.numbering.weight(int(self.places[index])).symbol
        return weight if key == "weight" else f"{name}({weight})"


def _keep_one_formula_per_kind(formulas: list[str]) -> list[str]:
    kinds: dict[str, str] = {}
    for formula in formulas:
        kinds.setdefault("Δ" if formula[0] == "Δ" else re.split(r"[(\[ ]", formula)[0], formula)
    return list(kinds.values())
