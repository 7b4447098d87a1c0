"""Numbers, sums and traced formulas, written out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from nnspec.formula import Formula, Node
from nnspec.formula.node import PRIMITIVES, fold, walk
from nnspec.report.trace.document import Line

_SUM, _PRODUCT, _ATOM = range(3)
_OPERATORS = {
    "add": ("+", _SUM),
    "subtract": ("−", _SUM),
    "multiply": ("×", _PRODUCT),
    "chain": ("×", _PRODUCT),
    "divide": ("/", _PRODUCT),
}
_FUNCTIONS = {
    "sigmoid": ("1 / (1 + exp(−{tight}))", _PRODUCT),
    "softplus": ("log(1 + exp({0}))", _ATOM),
    "expm1": ("exp({0}) − 1", _SUM),
    "log1p": ("log(1 + {0})", _ATOM),
    "negative": ("−{tight}", _SUM),
    "absolute": ("abs({0})", _ATOM),
    "minimum": ("min({0}, {1})", _ATOM),
    "maximum": ("max({0}, {1})", _ATOM),
    "power": ("pow({0}, {1})", _ATOM),
}
LONGEST_FORMULA = 400  # characters; shared parts are written out again at each use

Term = tuple[str, int]  # text, and how tightly it binds


@dataclass(frozen=True)
class Notation:
    digits: int
    limit: int  # on the rows of a batch, the units of a layer and the terms of a sum

    def number(self, value: Any) -> str:
        return f"{float(value) + 0.0:.{self.digits}g}".replace("-", "−")

    def factor(self, value: Any) -> str:
        return f"({self.number(value)})" if value < 0 else self.number(value)

    def product(self, *values: Any) -> str:
        return " × ".join(map(self.factor, values))

    def sum(self, terms: Iterable[str]) -> str:
        shown = list(islice(terms, self.limit + 1))
        return " + ".join(shown if len(shown) <= self.limit else [*shown[:-1], "…"])

    def products(self, left: Iterable[Any], right: Iterable[Any]) -> str:
        return self.sum(map(self.product, left, right))

    def line(self, symbol: str, working: str, value: Any) -> Line:
        answer = self.number(value)
        return Line(symbol, "" if working in (answer, f"({answer})") else working, answer)

    def filled(
        self, formula: Formula, output: str, values: Mapping[str, Any], known: Iterable[Node] = ()
    ) -> str:
        """The branch that these values take, with numbers for its variables and `known` parts."""
        root, given = formula.outputs[output], {**formula.settings, **values}
        earlier = set(known) - {root}

        def evaluate(node: Node, arguments: list[Any]) -> Any:
            if arguments:
                return PRIMITIVES[node.operation][1](*arguments)
            return given[node.value] if node.operation == "variable" else node.value

        with np.errstate(all="ignore"):
            results = fold([root], evaluate)

        def write(node: Node, terms: list[Term]) -> Term:
            if node in earlier or not terms:
                return self.factor(results[node]), _ATOM
            if node.operation == "where":
                return terms[1] if results[node.arguments[0]] else terms[2]
            return _applied(node.operation, terms)

        return _within_reason(fold([root], write)[root][0])

    def symbolic(
        self, formula: Formula, output: str, names: Mapping[Node, str], symbol: str
    ) -> list[str]:
        """The equation for `symbol`, unless the formula branches."""
        root = formula.outputs[output]

        def write(node: Node, terms: list[Term]) -> Term:
            if node in names and not (node is root and terms):
                return names[node], _ATOM
            if node.operation == "variable":
                return node.value.rpartition(":")[2], _ATOM
            return _applied(node.operation, terms) if terms else (self.factor(node.value), _ATOM)

        if any(node.operation == "where" for node in walk([root])):
            return []
        text = _within_reason(fold([root], write)[root][0])
        return [f"{symbol} = {text}"] if text else []


def bracketed(terms: str) -> str:
    return f"({terms})" if " + " in terms or " − " in terms else terms


def _within_reason(text: str) -> str:
    return text if len(text) < LONGEST_FORMULA else ""


def _applied(operation: str, terms: list[Term]) -> Term:
    def operand(index: int, binding: int) -> str:
        text, own = terms[index]
        return text if own >= binding else f"({text})"

    texts = [text for text, _ in terms]
    if max(map(len, texts)) >= LONGEST_FORMULA:
        return max(texts, key=len), _ATOM
    if operation in _OPERATORS:
        sign, binding = _OPERATORS[operation]
        right = operand(1, binding + (sign in "−/"))
        return f"{operand(0, binding)} {sign} {right}", binding
    if operation in _FUNCTIONS:
        template, binding = _FUNCTIONS[operation]
        return template.format(*texts, tight=operand(0, _ATOM)), binding
    return f"{operation}({', '.join(texts)})", _ATOM
