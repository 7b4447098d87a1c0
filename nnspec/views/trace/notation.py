"""Numbers, sums and traced formulas, written out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.formula import Formula, Node
from nnspec.formula.infix import ARITHMETIC, ATOM, BINDINGS, PRODUCT, SUM, Dialect, Expression
from nnspec.formula.node import PRIMITIVES, fold, walk
from nnspec.views.maths import verbatim
from nnspec.views.trace.blocks import Calculation, Givens

_SIGNS = str.maketrans("-*", "−×")
# Rounding does not matter here, so a sum or a product needs no brackets within its like.
_TEXTBOOK = Dialect(
    {name: text.translate(_SIGNS) for name, text in ARITHMETIC.items()}
    | {"sigmoid": "1 / (1 + exp(−{0}))", "softplus": "log(1 + exp({0}))"}
    | {"expm1": "exp({0}) − 1", "log1p": "log(1 + {0})"},
    bindings=BINDINGS
    | {"add": (SUM, SUM, SUM), "sigmoid": (PRODUCT, ATOM), "expm1": (SUM, SUM)}
    | dict.fromkeys(("multiply", "chain"), (PRODUCT, PRODUCT, PRODUCT)),
)
LONGEST_FORMULA = 400  # characters; shared parts are written out again at each use


@dataclass(frozen=True)
class Notation:
    """Writes numbers, sums and formulas as text, with limits on the digits and the terms."""

    digits: int
    limit: int  # on the rows of a batch, the units of a layer and the terms of a sum

    def number(self, value: Any) -> str:
        return f"{float(value) + 0.0:.{self.digits}g}".replace("-", "−")

    def factor(self, value: Any) -> str:
        """Writes a number, in brackets if it is negative."""
        return f"({self.number(value)})" if value < 0 else self.number(value)

    def product(self, *values: Any) -> str:
        return " × ".join(map(self.factor, values))

    def sum(self, terms: Iterable[str], between: str = " + ") -> str:
        """Returns up to `limit` terms joined as a sum, with an ellipsis for any others."""
        shown = list(islice(terms, self.limit + 1))
        return between.join(shown if len(shown) <= self.limit else [*shown[:-1], "…"])

    def products(self, left: Iterable[Any], right: Iterable[Any]) -> str:
        return self.sum(map(self.product, left, right))

    def chain_rule(self, deltas: Floats, slopes: Floats, has_more: bool = False) -> str:
        """Writes the sum of each delta × its slope. Zero terms are left out of a long sum."""
        kept = deltas * slopes != 0 if len(deltas) > self.limit else np.full(len(deltas), True)
        terms = map(self.product, deltas[kept], slopes[kept]) if kept.any() else ["0"]
        return self.sum(chain(terms, ["…"] * has_more))

    def line(self, symbol: str, working: str, value: Any) -> Calculation:
        """Returns the calculation `symbol = working = value`, omitting a trivial working."""
        answer = self.number(value)
        return Calculation(symbol, "" if working in (answer, f"({answer})") else working, answer)

    def make_givens_block(self, caption: str, letter: str, units: range, values: Floats) -> Givens:
        """Returns a block that states each unit's value, as in `o_{3} = 0.5`."""
        shown = zip(units[: self.limit], values, strict=False)
        return Givens(caption, [f"{letter}_{{{q}}} = {self.number(x)}" for q, x in shown])

    def fill_in(
        self,
        formula: Formula,
        output: str,
        values: Mapping[str, Any],
        known: Iterable[Node] = (),
        spelt: Mapping[Node, Expression] = {},
    ) -> str:
        """Returns a formula as text, with numbers in place of its variables and `known` nodes.

        Nodes that are in `spelt` keep the text given there.
        """
        root, given = formula.outputs[output], {**formula.settings, **values}
        earlier = set(known) - {root}

        def evaluate(node: Node, arguments: list[Any]) -> Any:
            if arguments:
                return PRIMITIVES[node.operation][1](*arguments)
            return given[node.value] if node.operation == "variable" else node.value

        with np.errstate(all="ignore"):
            results = fold([root], evaluate)

        def write(node: Node, terms: list[Expression]) -> Expression:
            if node in earlier or not terms:
                return spelt.get(node) or Expression(self.factor(results[node]))
            if node.operation == "where":
                return terms[1] if results[node.arguments[0]] else terms[2]
            return _write_arithmetic_operation(node, terms)

        return _blank_text_if_too_long(fold([root], write)[root].text)

    def equation(
        self,
        formula: Formula,
        output: str,
        names: Mapping[Node, str],
        symbol: str,
        always: bool = False,
    ) -> list[str]:
        """Returns a list of the one line "symbol = formula", or [] if the formula is too long.

        A formula with several cases also gives [], unless `always` is set.
        """
        root = formula.outputs[output]
        branches = any(node.operation == "where" for node in walk([root]))
        text = "" if branches and not always else self.write_formula_in_symbols(root, names)
        return [f"{symbol} = {text}"] if text else []

    def write_formula_in_symbols(
        self, root: Node, names: Mapping[Node, str], spelt: Mapping[Node, Expression] = {}
    ) -> str:
        """Returns a formula as text with its variables' names, or "" if it is too long."""

        def write(node: Node, terms: list[Expression]) -> Expression:
            if node in names and not (node is root and terms):
                return spelt.get(node) or Expression(names[node])
            if node.operation == "variable":
                kind, _, given = node.value.partition(":")  # as in `setting:rate`
                return Expression(verbatim(given) if given else kind)
            return (
                _write_arithmetic_operation(node, terms)
                if terms
                else Expression(self.factor(node.value))
            )

        return _blank_text_if_too_long(fold([root], write)[root].text)


def bracket_sum(terms: str) -> str:
    """Returns an expression in brackets if it is a sum or a difference, and else unchanged."""
    depths = accumulate((letter == "(") - (letter == ")") for letter in terms)
    outer = "".join(letter for letter, depth in zip(terms, depths, strict=True) if not depth)
    return f"({terms})" if " + " in outer or " − " in outer else terms


def _blank_text_if_too_long(text: str) -> str:
    return text if len(text) < LONGEST_FORMULA else ""


def _write_arithmetic_operation(node: Node, terms: list[Expression]) -> Expression:
    """Returns the text of one arithmetic operation on `terms`, unless a term is too long."""
    longest = max(terms, key=lambda term: len(term.text))
    if len(longest.text) >= LONGEST_FORMULA:
        return longest
    if node.operation == "multiply" and len({*node.arguments}) == 1 and longest.binding < ATOM:
        return Expression(f"({longest.text})²", PRODUCT)
    is_negated = node.arguments[0].operation == "negative" and longest.text.startswith("−")
    if node.operation == "sigmoid" and is_negated:  # its sign cancels the one in exp(−x)
        power = longest.text[1:]
        return Expression(f"1 / (1 + exp{power if power[0] == '(' else f'({power})'})", PRODUCT)
    return _TEXTBOOK.apply(node, terms)
