"""Discovered columns in the recipe: their `let` lines, and the candidates that read them."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import cast

import numpy as np

from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.recipe.designs import LINEAR, MEANS
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.recipe.portfolio import PLAIN, Recipe, make_recipe
from nnspec.compiler.recipe.screening import CROSS, Discovery, cross_indexes
from nnspec.compiler.settings.supplied import (
    bare_word,
    block,
    call,
    column,
    encode,
    percentage,
    statement,
)
from nnspec.language.printer import statement_text
from nnspec.language.tree import (
    Arithmetic,
    Compare,
    Expression,
    Invocation,
    Number,
    String,
    Value,
    Word,
)
from nnspec.table import Table
from nnspec.table.table import loosely

FORMULA = "formula"  # the linear candidate's twin, which reads the discovered columns too
CROSS_ENCODER = "target_mean"
MOST_CODES, CLASSES_AS_LARGE_AS_A_LABEL = 100_000, 8
LONGEST_PART = 24  # characters, of a column's name within a discovered one's
_JOINING_WORDS = {"==": "is", "-": "minus", "/": "per", "*": "times", "+": "plus", CROSS: "by"}
_ZERO = Number(NOWHERE, "0")


def make_recipe_with(
    discoveries: Sequence[Discovery],
    facts: RecipeFacts,
    always_train: float | None,
    table: Table,
    labelled: Container[str],
    taken: Iterable[str],
) -> Recipe | None:
    """Returns the recipe with these columns, or None if it can afford none of them.

    `always_train` is the share of the rows that chose them, which must then never validate.
    The `labelled` inputs are encoded as categories. No new column gets a name that is `taken`.
    """
    sizes = _count_codes_within_limit(discoveries, table, facts.outputs)
    if not (named := _name_discoveries(list(sizes), taken)):
        return None
    crosses = [name for name, found in named.items() if found.operator == CROSS]
    numbers = facts.numbers + len(named) - len(crosses)
    categories = facts.categories + len(crosses) * (facts.outputs + 1)  # the means, and a count
    singles = (table[x.parts[0]] for x in sizes if x.operator == CROSS and not x.parts[1:])
    copied = [x for x in singles if x.name in labelled]
    recoded = max(facts.unencoded_categories, sum(len(x.labels().present) for x in copied))
    facts = replace(facts, numbers=numbers, categories=categories, unencoded_categories=recoded)
    facts = replace(facts, has_discoveries=True, discovered_codes=sum(sizes.values()))
    recipe = make_recipe(facts)
    lets = (
        statement("let", column(name), expression=_build_expression(found, table))
        for name, found in named.items()
    )
    discovered = (
        *lets,
        encode({column(name): [call(CROSS_ENCODER)] for name in crosses}),
        block("split", {"always_train": always_train and percentage(always_train)}),
    )
    ignore = statement("ignore", *map(column, named))
    plain = PLAIN, LINEAR.name  # a straight line must stay straight beyond the rows
    candidates = {k: (ignore, *x) if k in plain else x for k, x in recipe.candidates.items()}
    shares = dict(recipe.time_shares)
    if facts.has_amounts and LINEAR.name in candidates:
        candidates[FORMULA], shares[FORMULA] = recipe.candidates[LINEAR.name], shares[LINEAR.name]
    if copied and MEANS.name in candidates:  # it has their means, and needs no unit for each value
        own = statement("ignore", *(column(x.name) for x in copied))
        candidates[MEANS.name] = (own, *candidates[MEANS.name])
    return replace(recipe, candidates=candidates, time_shares=shares, discovered=discovered)


def write_discovered_lines(recipe: Recipe, inputs: Container[str]) -> tuple[str, ...]:
    """Writes the lines that make and encode the recipe's own columns among these inputs."""
    lets = (x for x in recipe.discovered if x.keyword.key == "let")
    encodings = (line for x in recipe.discovered for line in x.encodings)
    lines = [statement_text(let) for let in lets if _is_among(let.values[0], inputs)]
    crosses = tuple(line.columns[0] for line in encodings if _is_among(line.columns[0], inputs))
    block = f"encode {{ {', '.join(map(str, crosses))}: {CROSS_ENCODER} }}"
    return (*lines, block) if crosses else tuple(lines)


def _is_among(name: Value, inputs: Container[str]) -> bool:
    return isinstance(name, Word | String) and name.text in inputs


def _count_codes_within_limit(
    discoveries: Sequence[Discovery], table: Table, outputs: int
) -> dict[Discovery, int]:
    """Counts each one's codes, and leaves out the crosses that would make the model too large."""
    sizes: dict[Discovery, int] = {}
    for found in discoveries:
        codes = 0
        if found.operator == CROSS:
            cells = cross_indexes([table[name].labels().indexes + 1 for name in found.parts])
            codes = len(np.unique(cells)) * (1 + outputs // CLASSES_AS_LARGE_AS_A_LABEL)
        if sum(sizes.values()) + codes <= MOST_CODES:
            sizes[found] = codes
    return sizes


def _name_discoveries(
    discoveries: Sequence[Discovery], taken: Iterable[str]
) -> dict[str, Discovery]:
    """Gives each a name that says how it is made, such as `rooms_per_bedrooms`."""
    used, named = set(map(loosely, taken)), {}
    for found in discoveries:
        parts = [re.sub(r"[\W_]+", "_", x)[:LONGEST_PART].strip("_") or "x" for x in found.parts]
        stem = f"_{_JOINING_WORDS[found.operator]}_".join(parts) if parts[1:] else f"by_{parts[0]}"
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if loosely(name) not in used)
        used.add(loosely(name))
        named[name] = found
    return named


def _build_expression(found: Discovery, table: Table) -> Expression:
    first, *others = parts = tuple(map(column, found.parts))
    if found.operator == CROSS:
        return call(CROSS, *parts) if others else first
    if found.operator == "==" and not isinstance(others[0], String):  # that would be a label
        return Compare(NOWHERE, first, "==", others[0])
    result = cast(Value, Arithmetic(NOWHERE, parts, (found.operator.replace("==", "-"),)))
    if found.operator == "==":
        return Compare(NOWHERE, result, "==", _ZERO)
    if found.operator == "/" and (table[found.parts[1]].numbers() == 0).any():
        is_zero = cast(Value, Compare(NOWHERE, others[0], "==", _ZERO))
        return Invocation(NOWHERE, bare_word("if"), (is_zero, _ZERO, result))
    return result
