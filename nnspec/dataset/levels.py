"""From the forecast of a made target back to the column that it was made from, its level."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnspec.dataset.dataset import time_columns
from nnspec.dataset.derived import Lineage, derive_columns
from nnspec.formula import Formula, Node
from nnspec.formula.node import ONE, apply, as_number, fold, substitute, variable, variables, walk
from nnspec.formula.tracer import Tracer
from nnspec.plan import Calculated, Data, Derived, MadeColumn, Operand
from nnspec.table import Column, NumberColumn, Style, Table
from nnspec.table.limits import LARGEST_NUMBER

# By an operation and the place of its unknown argument: that, from the result and the other.
_INVERSES: dict[tuple[str, int], Callable[..., Any]] = {
    ("add", 0): lambda result, other: result - other,
    ("add", 1): lambda result, other: result - other,
    ("subtract", 0): lambda result, other: result + other,
    ("subtract", 1): lambda result, other: other - result,
    ("multiply", 0): lambda result, other: result / other,
    ("multiply", 1): lambda result, other: result / other,
    ("divide", 0): lambda result, other: result * other,
    ("divide", 1): lambda result, other: other / result,
    ("power", 0): lambda result, other: np.maximum(result, 0) ** (1 / other),
    ("power", 1): lambda result, other: np.log(result) / np.log(other),
    ("negative", 0): np.negative,
    ("sqrt", 0): lambda result: np.maximum(result, 0) ** 2,
    ("exp", 0): np.log,
    ("log", 0): np.exp,
    ("log1p", 0): np.expm1,
}


@dataclass(frozen=True)
class TargetInversion:
    """The steps that turn a forecast of a made target, like `change(sales)`, back into `sales`."""

    target: str
    name: str  # the last of the settled columns that the user has named
    # Each makes the column of its name from the one before, beginning with the target.
    inverses: tuple[MadeColumn, ...]
    helpers: tuple[MadeColumn, ...]  # made columns that those read and the spec lacks

    @property
    def settled(self) -> list[str]:
        return [made.name for made in self.inverses]

    @property
    def is_copy(self) -> bool:
        """Tells whether the recovered column is just the target under another name."""
        return all(isinstance(made, Derived) for made in self.inverses)

    @property
    def operands(self) -> list[str]:
        """The other columns that are needed to recover the original column from the target."""
        solved = {self.target, *self.settled}
        return [name for made in self.inverses for name in made.sources if name not in solved]

    def recover(self, table: Table, forecast: Column) -> dict[str, Column]:
        """Returns, by name, the columns that the target is made from, solved from its forecast."""
        given = {self.target: replace(forecast, name=self.target)}
        made = derive_columns(table, self.inverses, None, given)
        return {name: _copy_date_style(made[name], table[name].style) for name in self.settled}


def _copy_date_style(column: Column, style: Style) -> Column:
    if isinstance(column, NumberColumn):
        return replace(column, is_date=style.is_date, is_time=style.is_time)
    return column


def levels_of(data: Data, inputs: Sequence[str], targets: Sequence[str]) -> list[TargetInversion]:
    """Returns an inversion of each made target that can be solved for a column that a lag reads."""
    lineage = Lineage(data.derived).of([*inputs, *targets])
    sources = [made.source for made in lineage.lagging_columns]
    looked_back = {*lineage.of(sources).by_name, *lineage.origins(sources)}
    known = {*lineage.origins([*inputs, *time_columns(data)], present=True), *targets}
    levels = []
    for target in targets:
        steps = list(_invert_made_column(lineage, target, known, looked_back))
        if any(made.name in looked_back for made, _ in steps):
            inverses, helpers = zip(*steps, strict=True)
            name = _pick_recovered_name(lineage, inverses)
            levels.append(TargetInversion(target, name, inverses, tuple(filter(None, helpers))))
            known |= set(levels[-1].settled)
    return levels


def _pick_recovered_name(lineage: Lineage, inverses: Sequence[MadeColumn]) -> str:
    """Returns the last recovered column's name, preferring one that the file or a `let` names."""
    pairs = ((inverse.name, lineage.by_name.get(inverse.name)) for inverse in reversed(inverses))
    named = (name for name, made in pairs if not made or getattr(made, "operation", "") == "copy")
    return next(named, inverses[-1].name)


def add_inversion_lags(data: Data, levels: Sequence[TargetInversion]) -> Data:
    """Returns `data` with the extra lag columns that recovering these levels needs."""
    helpers = {made.name: made for level in levels for made in level.helpers}
    lacking = helpers.keys() - Lineage(data.derived).by_name.keys()
    return replace(data, derived=(*data.derived, *(helpers[name] for name in sorted(lacking))))


def _invert_made_column(
    lineage: Lineage, name: str, known: Collection[str], looked_back: Collection[str]
) -> Iterator[tuple[MadeColumn, MadeColumn | None]]:
    """Yields each step that undoes the making of a column, with any lag that the step needs."""
    while isinstance(made := lineage.by_name.get(name), Derived | Calculated):
        sources = (source for source in made.sources if source not in known)
        origins = {x: set(lineage.origins([x], present=True)).difference(known) for x in sources}
        unknown = [source for source, unknowns in origins.items() if unknowns]
        if unknown[1:]:  # the others keep their last known values
            unknown = [source for source in unknown if not origins[source].isdisjoint(looked_back)]
        if len(unknown) != 1:
            return
        [name] = unknown
        if isinstance(made, Calculated):
            if (inverse := _solve_for(made, name)) is None:
                return
            yield inverse, None
        elif made.operation == "change":
            before = Derived(f"lag({name}, 1)", "lag", name, 1, made.fill)
            yield _make_sum_column(name, made.name, before.name), before
        else:
            yield Derived(name, "copy", made.name, 0), None


def _make_sum_column(name: str, first: str, second: str) -> Calculated:
    value = apply("add", variable("x0"), variable("x1"))
    gap = apply("maximum", variable("gap0"), variable("gap1"))
    formula = Formula({"value": value, "gap": gap}).to_json()
    return Calculated(name, (Operand(first), Operand(second)), formula)


def _solve_for(made: Calculated, unknown: str) -> Calculated | None:
    """Returns the made column's formula solved for `unknown`, or None if it cannot be inverted."""
    places = [at for at, operand in enumerate(made.operands) if operand.column == unknown]
    # A date that is solved for has no offset, and so takes the clock of the others.
    bare = {variable(f"gap{at}"): ONE for at in places if made.operands[at].part == "offset"}
    places = [at for at in places if made.operands[at].part != "offset"]
    if len(places) != 1 or made.operands[places[0]] != Operand(unknown):
        return None
    formula, x = Formula.from_json(made.formula), variable(f"x{places[0]}")
    value, gap = (substitute(formula.outputs[name], bare) for name in ("value", "gap"))
    node, result = _remove_domain_guards(value, gap), Tracer(x)
    while node is not x:
        holders = [at for at, term in enumerate(node.arguments) if x.value in variables(term)]
        if len(holders) != 1 or (node.operation, holders[0]) not in _INVERSES:
            return None
        others = [argument for at, argument in enumerate(node.arguments) if at != holders[0]]
        is_base = (node.operation, holders[0]) == ("power", 0)
        if is_base and (others[0].varies or others[0].value >= 1):
            return None  # a negative number may have the same power
        result = _INVERSES[node.operation, holders[0]](result, *map(Tracer, others))
        node = node.arguments[holders[0]]
    fails = (Tracer(substitute(gap, {x: result.node})) != 0) | ~(abs(result) <= LARGEST_NUMBER)
    inverse = Formula({"value": result.node, "gap": as_number(fails.node)})
    operands = (Operand(made.name) if x.column == unknown else x for x in made.operands)
    return Calculated(unknown, tuple(operands), inverse.to_json())


def _remove_domain_guards(value: Node, gap: Node) -> Node:
    """Returns `value` without the `where` nodes that shield functions from invalid arguments."""
    failures = set(walk([gap]))

    def visit(node: Node, arguments: list[Node]) -> Node:
        if node.operation == "where" and node.arguments[0] in failures and arguments[1].equals(1):
            return arguments[2]
        return apply(node.operation, *arguments) if arguments else node

    return fold([value], visit)[value]
