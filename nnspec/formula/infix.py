"""A formula as an expression with infix arithmetic, for the exports and the trace."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nnspec.formula.node import Node, fold, walk

COMPARISON, SUM, PRODUCT, ATOM = range(4)
DEEPEST, LONGEST = 16, 1000  # well within what compilers and spreadsheets take

# How tightly an operator binds, and then how tightly each of its arguments must.
BINDINGS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("add", "subtract"), (SUM, SUM, PRODUCT)),
    **dict.fromkeys(("multiply", "chain", "divide"), (PRODUCT, PRODUCT, ATOM)),
    **dict.fromkeys(("less", "less_equal", "equal"), (COMPARISON, SUM, SUM)),
    "negative": (SUM, ATOM),
}
# A dialect replaces what it spells otherwise. Any other primitive is a call of its own name.
ARITHMETIC = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "chain": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "and": "({0} and {1})",
    "or": "({0} or {1})",
    "not": "(not {0})",
    "absolute": "abs({0})",
    "minimum": "min({0}, {1})",
    "maximum": "max({0}, {1})",
    "power": "pow({0}, {1})",
}


@dataclass(frozen=True)
class Expression:
    text: str
    binding: int = ATOM
    depth: int = 0

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


@dataclass(frozen=True)
class Dialect:
    templates: Mapping[str, str]
    literal: Callable[[float], str] = repr
    bindings: Mapping[str, tuple[int, ...]] = field(default_factory=BINDINGS.copy)

    def write(self, formula: Node, values: Mapping[str, str], keep: Callable[[str], str]) -> str:
        """Writes the formula. `keep` stores a part that is repeated or long, and gives its name."""
        uses: Counter[Node] = Counter()
        for node in walk([formula]):
            for position, argument in enumerate(node.arguments):
                uses[argument] += self._template(node).count(f"{{{position}}}")

        def visit(node: Node, arguments: list[Expression]) -> Expression:
            if not arguments:
                is_variable = node.operation == "variable"
                text = values[node.value] if is_variable else self.literal(node.value)
                return Expression(text, SUM if text.startswith("-") else ATOM)
            written = self.apply(node, arguments)
            unwieldy = written.depth >= DEEPEST or len(written.text) > LONGEST
            if node is not formula and (uses[node] > 1 or unwieldy):
                return Expression(keep(written.text))
            return written

        return fold([formula], visit)[formula].text

    def apply(self, node: Node, arguments: list[Expression]) -> Expression:
        """Writes one primitive, with brackets round the arguments that need them."""
        own, *needs = self.bindings.get(node.operation, (ATOM, *[COMPARISON] * len(arguments)))
        texts = [argument.within(need) for argument, need in zip(arguments, needs, strict=True)]
        depth = 1 + max(argument.depth for argument in arguments)
        return Expression(self._template(node).format(*texts), own, depth)

    def _template(self, node: Node) -> str:
        places = ", ".join(f"{{{position}}}" for position in range(len(node.arguments)))
        return self.templates.get(node.operation, f"{node.operation}({places})")
