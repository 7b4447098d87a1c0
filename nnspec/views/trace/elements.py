"""A plugin's work on whole arrays, written out one number at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.formula import Formula, Node
from nnspec.formula.node import apply, constant, substitute, variable, walk
from nnspec.graph import Graph, Operation
from nnspec.graph import operations as op
from nnspec.graph.views import factors
from nnspec.views.trace.blocks import Calculation
from nnspec.views.trace.notation import Notation

MOST_OPERATIONS, MOST_STEPS = 80, 12  # a longer calculation is shown by its answers alone

Element = tuple[Operation, int]


class ElementWorkings:
    """The workings of some of a graph's results, for one example.

    Each sum, maximum and product of matrices on the way is a step τ, with lines of its own. `name`
    gives the symbol for an element of an input or a parameter.
    """

    def __init__(
        self,
        write: Notation,
        graph: Graph,
        inputs: Mapping[str, Array],
        weights: Floats,
        name: Callable[[Operation, int], str],
    ) -> None:
        self.write, self._name = write, name
        results = [each for each in graph.outputs.values() if isinstance(each, op.Map)]
        steps = (each for each in graph.order if _is_step(each) and each not in results)
        self._steps = {each: number for number, each in enumerate(steps, 1)}
        self.is_short = len(graph.order) <= MOST_OPERATIONS and len(self._steps) <= MOST_STEPS
        columns = {key: np.reshape(each, (-1, 1)).astype(float) for key, each in inputs.items()}
        self._values = graph.values(columns, weights) if self.is_short else {}
        self._written: dict[Element, str] = {}  # those that have a line, with their symbols
        self._counts = Counter[Operation]()
        self._variables: dict[Element, Node] = {}
        self._elements: dict[Node, Element] = {}
        self._expanded: dict[Element, Node] = {}

    def lines(
        self, symbol: str, element: Element, value: float, less: Element | None = None
    ) -> Iterator[tuple[Calculation, str]]:
        """The lines that lead to an element, or to it `less` another, each with its formula."""
        if not self.is_short:
            yield self.write.line(symbol, "", value), ""
            return
        element = _origin(*element)
        if less:
            function, terms = "", [change(self._node(element), self._node(less))]
        elif element in self._written:
            function, terms = "", [self._variable(element)]
        else:
            function, terms = self._terms(element)
        for needed in [self._elements[x] for x in walk(terms) if x.operation == "variable"]:
            step = needed[0]
            is_new = step in self._steps and needed not in self._written
            if is_new and self._counts[step] < self.write.limit:
                self._counts[step] += 1
                yield from self.lines(self._symbol(needed), needed, self._value(needed))
        leaves = {x: self._elements[x] for x in walk(terms) if x.operation == "variable"}
        names = {node: self._symbol(each) for node, each in leaves.items()}
        values = {node.value: self._value(each) for node, each in leaves.items()}
        numbers = [self.write.filled(Formula({"term": x}), "term", values) for x in terms]
        formula = self._joined(function, [self.write.written(x, names) for x in terms])
        if not less and element[0].sources:
            self._written.setdefault(element, symbol)
        line = self.write.line(symbol, self._joined(function, numbers), value)
        yield line, formula and f"{symbol} = {formula}"

    def _joined(self, function: str, terms: list[str]) -> str:
        if not all(terms):
            return ""
        return f"{function}({self.write.sum(terms, ', ')})" if function else self.write.sum(terms)

    def _terms(self, element: Element) -> tuple[str, list[Node]]:
        """The first terms of which an element is the sum, or else a function such as `max`."""
        (each, index), most = element, self.write.limit + 1
        if isinstance(each, op.Reduce):
            length = each.source.size // each.size
            piece, offset = divmod(index, each.stride)
            places = [(piece * length + n) * each.stride + offset for n in range(min(length, most))]
            function = "" if each.reduction == "sum" else each.reduction
            return function, [self._node((each.source, place)) for place in places]
        if isinstance(each, op.MatMul):
            (left, right), (count, rows, _, columns) = factors(each), each.shape
            stack, row, column = np.unravel_index(index, (count, rows, columns))
            across, down = left.places[stack, row, :most], right.places[stack, :most, column]
            return "", [
                apply("multiply", self._node((left.source, a)), self._node((right.source, b)))
                for a, b in zip(across.tolist(), down.tolist(), strict=True)
            ]
        return "", [self._mapped(each, index) if isinstance(each, op.Map) else self._node(element)]

    def _node(self, element: Element) -> Node:
        """A formula of the inputs, the parameters and the steps."""
        each, index = element = _origin(*element)
        if isinstance(each, op.Constant):
            return constant(each.values[index])
        if isinstance(each, op.Map) and each not in self._steps and element not in self._written:
            return self._mapped(each, index)
        return self._variable(element)

    def _mapped(self, each: op.Map, index: int) -> Node:
        if (each, index) not in self._expanded:
            operands = each.operands.items()
            own = {variable(name): self._node((x, index % x.size)) for name, x in operands}
            self._expanded[each, index] = substitute(each.node, own)
        return self._expanded[each, index]

    def _variable(self, element: Element) -> Node:
        node = self._variables.setdefault(element, variable(f"element{len(self._variables)}"))
        self._elements[node] = element
        return node

    def _symbol(self, element: Element) -> str:
        each, index = element
        if element in self._written:
            return self._written[element]
        if each in self._steps:
            return f"τ_{{{self._steps[each]}}}" + (f"[{index + 1}]" if each.size > 1 else "")
        return self._name(each, index)

    def _value(self, element: Element) -> float:
        return float(self._values[element[0]][element[1], 0])


def change(new: Node, old: Node) -> Node:
    """The new less the old, which is simply the steps if steps are added to the old."""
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


def _is_step(each: Operation) -> bool:
    """One number that serves a whole array, such as a mean, is a step too."""
    if isinstance(each, op.Map):
        return each.size == 1 and each.node.varies and bool(each.node.arguments)
    return isinstance(each, op.Reduce | op.MatMul)


def _origin(each: Operation, index: int) -> Element:
    """The same element, before it was moved."""
    match each:
        case op.Slice():
            return _origin(each.source, each.start + index)
        case op.Take():
            return _origin(each.source, int(each.places[index]))
        case op.Map() if each.node.operation == "variable":
            source = each.operands[each.node.value]
            return _origin(source, index % source.size)
        case op.Join():
            for source in each.sources:
                if index < source.size:
                    return _origin(source, index)
                index -= source.size
    return each, index
