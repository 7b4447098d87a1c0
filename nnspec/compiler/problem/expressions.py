"""The expression of a `let` or a `where`, as made columns. No Python is ever evaluated."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import or_
from typing import Literal, cast

import numpy as np

from nnspec.compiler.common import values
from nnspec.compiler.common.columns import DERIVATIONS, Columns, read_source_argument
from nnspec.compiler.common.functions import (
    COMPARISONS,
    CONSTANTS,
    FUNCTIONS,
    OPERATORS,
    OTHER_FUNCTIONS,
    UtcOffset,
)
from nnspec.compiler.context import Context
from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.formula import Formula
from nnspec.formula.formula import MOST_NODES
from nnspec.formula.node import as_number, substitute, variable, walk
from nnspec.formula.tracer import Tracer, symbol, traced, where
from nnspec.language.advice import unknown
from nnspec.language.tree import (
    Arithmetic,
    Bracketed,
    ColumnRange,
    Compare,
    Connective,
    Expression,
    Invocation,
    Number,
    Prefixed,
    String,
    Syntax,
    Word,
)
from nnspec.plan import Calculated, Crossed, Derived, Kind, Noun, Operand
from nnspec.table import Column
from nnspec.table.dates import parse_time
from nnspec.table.limits import LARGEST_NUMBER
from nnspec.table.numerals import EXACT
from nnspec.table.stamps import parse_possible_dates
from nnspec.wording import as_column, as_string, brief, counted, escaped, listed

Holds = Noun | Literal["category"]
MOST_TERMS = 50_000  # in all of a spec's expressions, where most are counted twice
TERM_LENGTH = 20  # characters; a longer term counts as several
MOST_CROSSED = 20  # columns
FEW_VALUES, MOSTLY_DISTINCT = 20, 0.9  # numbers past both this count and this share do not repeat
MILLISECONDS = 86_400_000  # of a day
_HOLDING = {"number": "a number", "date": "a date", "time": "a time", "category": "a category"}


@dataclass(frozen=True, eq=False)
class Term:
    """A subexpression of a `let` or `where`: its text, its traced value and where it is missing."""

    text: str  # as a spec writes it
    value: Tracer
    gap: Tracer | None = None  # true where it has no value
    holds: Holds = "number"
    column: str | None = None  # if it is just that
    offset: UtcOffset | None = None  # of a date that may have one

    @property
    def is_true(self) -> Tracer:
        truth = self.value if self.value.node.is_boolean else self.value != 0
        return cast(Tracer, truth if self.gap is None else truth & ~self.gap)


def _negate(term: Term) -> Term:
    text = f"({term.text})" if term.text[0] == "-" else term.text  # or it would subtract
    return Term(f"not {text}", cast(Tracer, np.logical_not(term.value)), term.gap)


def _join_missing_masks(*gaps: Tracer | None) -> Tracer | None:
    known = {gap.node: gap for gap in gaps if gap is not None}
    return reduce(or_, known.values()) if known else None


class ExpressionCompiler:
    """Compiles `let` and `where` expressions into made columns, one or several for each."""

    def __init__(self, context: Context, columns: Columns) -> None:
        self.context, self.columns = context, columns
        self._operands: dict[Operand, int] = {}
        self._terms_so_far = 0
        self._made_offsets: dict[str, UtcOffset] = {}  # by the names of made dates

    def columns_of(self, expression: Expression) -> list[str]:
        """Adds the columns that a `let` expression gives, and returns their names."""
        if isinstance(expression, Invocation) and expression.name.key == "cross":
            return [self._add_cross(expression)]
        return [self._add_column(term, expression) for term in self._read_terms(expression)]

    def _add_cross(self, call: Invocation) -> str:
        """Adds the column of a `cross`, with any cross among its arguments taken apart."""
        parts: list[str] = []
        for argument in cast(Sequence[Expression], call.arguments):
            for name in self._columns_named(argument) or self.columns_of(argument):
                inner = self.columns.lineage.find_cross(name)
                parts += inner.sources if inner else [name]
        example = OTHER_FUNCTIONS["cross"][0]
        _check_argument_count(call, range(2, MOST_CROSSED + 1), example, len(parts))
        terms = list(map(self._read_column, parts))
        for term in (term for at, term in enumerate(terms) if term.column in parts[:at]):
            message = f"`{brief(term.text)}` is crossed with itself"
            raise error("repeated", message, call.span, "name it once")
        are_numbers = tuple(self._is_crossed_by_value(term, call) for term in terms)
        name = f"cross({', '.join(term.text for term in terms)})"
        self.columns.places.setdefault(name, call.span)
        return self.columns.add(call, Crossed(name, tuple(parts), are_numbers))

    def _is_crossed_by_value(self, term: Term, call: Invocation) -> bool:
        """Tells whether a part of a cross is a number, and refuses one that does not repeat."""
        name, text = cast(str, term.column), brief(term.text)
        if term.holds in ("date", "time"):
            message = f"`{text}` is {_HOLDING[term.holds]}, and `cross` takes values that repeat"
            part = f"weekday({text})" if term.holds == "date" else f"floor(24 * {text})"
            raise error("wrong-kind", message, call.span, f"cross a part of it, such as `{part}`")
        if (original := self.columns.lineage.original(name)) is None:
            return True
        if (earlier := self.context.earlier) and original in {*earlier.labels, *earlier.styles}:
            return original in earlier.styles
        column = self.columns.raw[original]
        if term.holds == "category" or column.has_long_numbers:
            return False
        if not has_repeating_values(column):
            message = f"`{text}` differs in nearly every row, and `cross` takes values that repeat"
            advice = f"cross it in ranges, as `floor({text} / 10)` makes them"
            raise error("wrong-kind", message, call.span, advice)
        return True

    def condition(self, expression: Expression) -> str:
        """Adds the column that is true where a `where` holds, and returns its name."""
        terms = self._read_numbers(expression)
        if len(terms) > 1 or not self._is_condition(terms[0]):
            advice = f"compare it with something, as in `{brief(terms[0].text)} > 0`"
            raise error("wrong-kind", "this is not one condition", expression.span, advice)
        return self._add_column(terms[0], expression)

    def _is_condition(self, term: Term) -> bool:
        if term.column is None:
            return term.value.node.is_boolean
        origin = self._source_column(term.column)
        return origin is None or set(origin.labels().present) <= {"0", "1"}

    def _add_column(self, term: Term, place: Syntax) -> str:
        if term.column is not None:
            return term.column
        value = Tracer(as_number(term.value.node))
        if term.holds == "date":  # so that it equals the same moment where a file spells it
            value = _to_milliseconds(value)
        gap = _join_missing_masks(term.gap, ~(abs(value) <= LARGEST_NUMBER))
        outputs = {"gap": traced(gap), "value": value}  # the gaps come in the order of the text
        if term.offset:
            outputs |= {"offset": term.offset.hours, "no_offset": term.offset.gap}
            self._made_offsets[term.text] = term.offset
        nodes = walk(output.node for output in outputs.values())
        numbers = dict.fromkeys(int(x.value[1:]) for x in nodes if x.operation == "variable")
        if not numbers:
            message = f"`{brief(term.text)}` reads no column, so it is the same in every row"
            raise error("wrong-value", message, place.span, "write the value where it is used")
        if len(nodes) > MOST_NODES:
            message = f"this takes more operations than the limit of {MOST_NODES:,}"
            raise error("too-large", message, place.span, "make its parts with `let`")
        names = {
            variable(f"{mark}{old}"): variable(f"{stem}{new}")
            for new, old in enumerate(numbers)
            for mark, stem in (("=", "x"), ("?", "gap"))
        }
        outputs = {"value": value} | outputs
        formula = Formula({name: substitute(x.node, names) for name, x in outputs.items()})
        every = list(self._operands)
        operands = tuple(every[number] for number in numbers)
        self.columns.places.setdefault(term.text, place.span)
        made = Calculated(term.text, operands, formula.to_json(), cast(Noun, term.holds))
        return self.columns.add(place, made)

    def _read_terms(self, node: Expression) -> list[Term]:
        match node:
            case Number():
                return [Term(node.text, traced(node.value))]
            case Word() | String():
                return self._read_name(node)
            case ColumnRange():
                return list(map(self._read_column, self.columns.select(node)))
            case Bracketed(inner=inner):
                terms = self._read_terms(inner)
                return [x if x.column else replace(x, text=f"({x.text})") for x in terms]
            case Prefixed(operator="not", operand=operand):
                return list(map(_negate, self._read_numbers(operand)))
            case Prefixed(operand=operand):
                return [Term(f"- {x.text}", -x.value, x.gap) for x in self._read_numbers(operand)]
            case Arithmetic():
                return self._read_arithmetic(node)
            case Compare():
                return self._read_comparison(node)
            case Connective(operator=operator, tests=tests):
                rows = self._zip_terms(node, map(self._read_numbers, tests))
                return [_join_logical_terms(operator, row) for row in rows]
        assert isinstance(node, Invocation)
        return self._read_call(node)

    def _zip_terms(self, node: Syntax, parts: Iterable[list[Term]]) -> list[tuple[Term, ...]]:
        """Zips the parts' lists of terms, repeating any list of one term to match the others."""
        lists = list(parts)
        sizes = {len(terms) for terms in lists} - {1}
        if len(sizes) > 1:
            message = f"this pairs {min(sizes)} columns with {max(sizes)}"
            raise error("wrong-size", message, node.span, "give each side as many, or one")
        count = max(sizes, default=1)
        size = sum(1 + len(terms[0].text) // TERM_LENGTH for terms in lists)
        self._check_term_limit(node, count * size)
        return [tuple(terms[at % len(terms)] for terms in lists) for at in range(count)]

    def _check_term_limit(self, node: Syntax, terms: int) -> None:
        """Adds `terms` to the count of subexpressions, and raises an error past the size limit."""
        self._terms_so_far += terms
        if self._terms_so_far > MOST_TERMS:
            message = f"the expressions have more terms than the limit of about {MOST_TERMS // 2:,}"
            raise error("too-large", message, node.span)

    def _read_numbers(self, node: Expression, *others: Holds) -> list[Term]:
        """Compiles an expression to terms, which must be numbers or of a type in `others`."""
        terms = list(map(self._as_number, self._read_terms(node)))
        self._check_term_limit(node, len(terms))
        for term in terms:
            if term.holds not in ("number", *others):
                advice = {
                    "category": f'compare it with a label, as in `{brief(term.text)} == "yes"`',
                    "date": "subtract another date to count the days, or use `year` or `month`",
                }.get(term.holds)
                message = f"`{brief(term.text)}` is {_HOLDING[term.holds]}, and this takes a number"
                raise error("wrong-kind", message, node.span, advice)
        return terms

    def _as_number(self, term: Term) -> Term:
        """Converts a true/false or time term to a number, and returns any other unchanged."""
        if term.holds == "category":
            labels = {label.lower() for label in self._labelled_column(term).labels().present}
            if labels <= {"true", "false"}:
                return self._build_label_test(term, "true")
        return replace(term, holds="number") if term.holds == "time" else term

    def _read_name(self, name: Word | String) -> list[Term]:
        if names := self._columns_named(name):
            self.columns.refuse_crosses(names, name, "use the columns that it is made from")
            return list(map(self._read_column, names))
        if isinstance(name, Word) and name.key in CONSTANTS:
            return [Term(name.key, traced(CONSTANTS[name.key]))]
        if isinstance(name, String) and (term := _read_datetime(name)):
            return [term]
        if values.group_of(name):
            self.columns.require_column(name)
        fault, parts = self.columns.explain_unknown(name), name.text.split("-")
        if parts[1:] and self._columns_named(replace(name, text=parts[0])):
            fix = " - ".join(parts)
            fault = replace(fault, help=f"to subtract, add spaces: `{fix}`", replacement=fix)
        raise SpecError(fault)

    def _columns_named(self, name: Expression) -> list[str]:
        if not isinstance(name, Word | String) or values.group_of(name):
            return []
        column = self.columns.find(name.text)
        return [column.name] if column is not None else self.columns.columns_of_let(name.text)

    def _read_column(self, name: str) -> Term:
        made = self.columns.derived.get(name)
        is_plain = made is None or (isinstance(made, Derived) and made.operation == "copy")
        text = as_column(escaped(name)) if is_plain else name
        if isinstance(made, Derived) and not is_plain:
            text = made.spell(self._read_column(made.source).text)
        value, gap = self._make_value_and_mask(Operand(name))
        holds = self._find_value_type(name)
        offset = self._find_utc_offset(name) if holds == "date" else None
        return Term(text, value, gap, holds, name, offset)

    def _find_utc_offset(self, name: str) -> UtcOffset | None:
        hours, gap = self._make_value_and_mask(Operand(name, part="offset"))
        while isinstance(made := self.columns.derived.get(name), Derived):
            name = made.source
        if made:
            source = self._made_offsets.get(name)
            return source and replace(source, hours=hours, gap=gap)
        column = self.columns.raw[name]
        offsets = column.offsets()
        seen = np.unique([] if offsets is None else offsets[~np.isnan(column.loose_numbers())])
        return UtcOffset(hours, gap, name, frozenset(seen if np.isfinite(seen).all() else ()))

    def _make_value_and_mask(self, operand: Operand) -> tuple[Tracer, Tracer]:
        number = self._operands.setdefault(operand, len(self._operands))
        return symbol(f"={number}"), symbol(f"?{number}") == 1

    def _find_value_type(self, name: str) -> Holds:
        while isinstance(made := self.columns.derived.get(name), Derived):
            if made.operation == "change":
                return "number"
            name = made.source
        if made:
            return made.noun if isinstance(made, Calculated) else "category"
        column = self.columns.raw[name]
        return column.style.noun if column.kind == "number" else "category"

    def _source_column(self, name: str) -> Column | None:
        """Returns the data's column behind a lag, change or copy, or None if a formula makes it."""
        while isinstance(made := self.columns.derived.get(name), Derived):
            name = made.source
        return None if made else self.columns.raw[name]

    def _labelled_column(self, term: Term) -> Column:
        return cast(Column, self._source_column(cast(str, term.column)))

    def _build_label_test(self, term: Term, label: str) -> Term:
        value, gap = self._make_value_and_mask(Operand(cast(str, term.column), label))
        return Term(term.text, value == 1, gap)

    def _read_arithmetic(self, node: Arithmetic) -> list[Term]:
        first, *others = node.operands
        if node.operators == ("^",) and isinstance(first, Number) and first.text[0] == "-":
            unsigned = replace(node, operands=(replace(first, text=first.text[1:]), *others))
            return self._read_terms(Prefixed(node.span, "-", unsigned))
        dates: tuple[Holds, ...] = ("date",) if node.operators[0] in "+-" else ()
        operands = (self._read_numbers(operand, *dates) for operand in node.operands)
        return [_apply_operators(node, terms) for terms in self._zip_terms(node, operands)]

    def _read_comparison(self, node: Compare) -> list[Term]:
        left, right = node.left, node.right
        if node.operator in ("==", "!=") and (terms := self._compare_long_integers(node)):
            return terms
        # Of two strings, the second is the label.
        for one, other in ((left, right), (right, left)):
            if self._columns_named(one) or _is_lag_of_column(one):
                terms = self._read_terms(one)
                labels = [self._find_label(term, other) for term in terms]
                if None not in labels:
                    pairs = zip(terms, cast(list[str], labels), strict=True)
                    return [self._compare_label(term, label, node, other) for term, label in pairs]
        sides = (self._read_numbers(side, "date") for side in (left, right))
        return [_compare_terms(node, *pair) for pair in self._zip_terms(node, sides)]

    def _compare_long_integers(self, node: Compare) -> list[Term]:
        """Returns terms that compare very long whole numbers digit by digit, or [] for others."""

        def long_terms(side: Expression) -> list[Term]:
            is_column = self._columns_named(side) or _is_lag_of_column(side)
            terms = self._read_terms(side) if is_column else []
            origins = [self._source_column(term.column or "") for term in terms]
            return terms if all(x is not None and x.has_long_numbers for x in origins) else []

        def compare(one: Term, other: Term) -> Term:
            operands = (Operand(x.column or "", part="digits") for x in (one, other))
            (ours, _), (theirs, _) = map(self._make_value_and_mask, operands)
            is_same = (one.value == other.value) & (ours == theirs)
            value = is_same if node.operator == "==" else ~is_same
            text = f"{one.text} {node.operator} {other.text}"
            return Term(text, value, _join_missing_masks(one.gap, other.gap))

        left, right = long_terms(node.left), long_terms(node.right)
        if left and right:
            return [compare(*pair) for pair in self._zip_terms(node, (left, right))]
        other = node.right if left else node.left
        is_long = isinstance(other, Number) and abs(other.value) >= EXACT
        if is_long and str(other).lstrip("-").isdigit():
            return [self._compare_label(term, str(other), node, other) for term in left or right]
        return []

    def _find_label(self, term: Term, other: Expression) -> str | None:
        """Returns `other` as a label of the term's column, or None if it is not a label."""
        if term.column is None or (origin := self._source_column(term.column)) is None:
            return None
        if term.holds != "category":
            if not isinstance(other, String) or self._columns_named(other) or _read_datetime(other):
                return None
            return (
                other.text if _column_has_label(origin, other.text) else None
            )  # as `n/a` among numbers
        if isinstance(other, Number) and origin.holds_truths and other.value in (0, 1):
            return "true" if other.value else "false"
        is_truth = isinstance(other, Word) and other.key in ("true", "false")
        if isinstance(other, String | Number) or (is_truth and not self._columns_named(other)):
            return cast(Word, other).text
        if isinstance(other, Word) and not self._columns_named(other):
            fault = self.columns.explain_unknown(other)
            fix = as_string(other.text)
            raise SpecError(replace(fault, help=f"quote a label: `{fix}`", replacement=fix))
        return None

    def _compare_label(self, term: Term, label: str, node: Compare, written: Expression) -> Term:
        if node.operator not in ("==", "!="):
            message = f"`{term.text}` holds categories, which have no order"
            raise error("wrong-kind", message, node.span, "compare with `==` or `!=`")
        if label.strip() in ("", "?"):
            advice = f"write `missing({term.text})`"
            raise error("wrong-value", "a missing value is no label", written.span, advice)
        if not _column_has_label(column := self._labelled_column(term), label):
            self.context.report(_explain_label(term.column or "", column, label, written.span))
        match = self._build_label_test(term, label)
        value = match.value if node.operator == "==" else ~match.value
        return Term(f"{term.text} {node.operator} {as_string(label)}", value, match.gap)

    def _read_call(self, call: Invocation) -> list[Term]:
        name, arguments = call.name.key, cast(Sequence[Expression], call.arguments)
        if name in DERIVATIONS:
            sources = self.columns_of(read_source_argument(call))
            labelled = {source for source in sources if self._find_value_type(source) == "category"}
            kinds: dict[str, Kind] = {x: "category" if x in labelled else "number" for x in sources}
            return list(map(self._read_column, self.columns.derive(call, kinds)))
        if name == "cross":
            message = "`cross` makes categories, which no formula can take"
            raise error("wrong-kind", message, call.span, "give it a `let` of its own")
        if name == "missing":
            _check_argument_count(call, range(1, 2), OTHER_FUNCTIONS[name][0], len(arguments))
            return list(map(self._build_missing_test, self._read_terms(arguments[0])))
        if name == "if":
            _check_argument_count(call, range(3, 4), OTHER_FUNCTIONS[name][0], len(arguments))
            branches = [self._read_numbers(arguments[0])]
            branches += [self._read_numbers(branch, "date") for branch in arguments[1:]]
            return [_apply_if(call, *terms) for terms in self._zip_terms(call, branches)]
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, *OTHER_FUNCTIONS, *DERIVATIONS]
            raise SpecError(unknown("function", call.name.text, call.name.span, known))
        function = FUNCTIONS[name]
        given = [self._read_numbers(argument, function.takes) for argument in arguments]
        rows = [tuple(chain(*given))] if function.gathers else self._zip_terms(call, given)
        results = []
        for terms in rows:
            _check_argument_count(call, function.arguments, function.example, len(terms))
            if function.takes == "date" and terms[0].holds != "date":
                message = f"`{name}` takes a date, and `{brief(terms[0].text)}` is none"
                raise error("wrong-kind", message, arguments[0].span)
            value, fails = function(*(term.value for term in terms))
            texts = [term.text for term in terms]
            if function.gathers:  # `mean(lags(x, 100))` keeps its short name
                texts = list(map(self._spell_argument, arguments, given))
            gap = _join_missing_masks(*(term.gap for term in terms), fails)
            results.append(Term(f"{name}({', '.join(texts)})", value, gap, function.gives))
        return results

    def _spell_argument(self, argument: Expression, terms: list[Term]) -> str:
        made = self.columns.derived.get(terms[-1].column or "")
        is_lags = isinstance(argument, Invocation) and argument.name.key == "lags"
        if is_lags and isinstance(made, Derived) and made.steps == len(terms):
            return made.spell(self._read_column(made.source).text).replace("lag", "lags", 1)
        return ", ".join(term.text for term in terms)

    def _build_missing_test(self, term: Term) -> Term:
        gap = term.gap
        if term.holds == "category":  # any label will do
            gap = self._build_label_test(term, self._labelled_column(term).labels().names[0]).gap
        return Term(f"missing({term.text})", traced(0) == 1 if gap is None else gap)


def _is_lag_of_column(node: Expression) -> bool:
    """Tells whether the node calls `lag` or `lags` on a plain column, which may hold labels."""
    if not isinstance(node, Invocation) or node.name.key not in ("lag", "lags"):
        return False
    return all(isinstance(argument, Word | String | Number) for argument in node.arguments)


def _column_has_label(column: Column, label: str) -> bool:
    return bool((column.lookup([label]) == 0).any())


def _explain_label(name: str, column: Column, label: str, span: Span) -> Diagnostic:
    """Returns an error for a label that looks misspelt, or a warning for any other unseen one."""
    present = column.labels().present
    message = f"`{name}` is never `{brief(label)}` in the data"
    digits = re.findall(r"\d", label)  # `site 5` does not misspell `site 4`
    if near := nearest(label.strip(), (x for x in present if re.findall(r"\d", x) == digits)):
        advice = f"the nearest is `{near}`; if you mean another, remove the comparison"
        return Diagnostic("unknown-label", message, span, advice, replacement=as_string(near))
    return Diagnostic("unknown-label", message, span, f"it has {listed(present)}", "warning")


def _check_argument_count(call: Invocation, allowed: range, example: str, given: int) -> None:
    if given not in allowed:
        least = counted(allowed.start, "value")
        wanted = least if len(allowed) == 1 else f"from {least} to {allowed[-1]:,}"
        message = f"`{call.name.key}` takes {wanted}, not {given}"
        raise error("wrong-argument", message, call.span, f"for example, `{example}`")


def _to_milliseconds(days: Tracer) -> Tracer:
    return cast(Tracer, np.floor(days * MILLISECONDS + 0.5) / MILLISECONDS)


def _subtract_utc_offsets(one: Term, other: Term) -> tuple[Tracer, Tracer | None]:
    """Returns the difference of two dates' UTC offsets in days, and where it is unknown."""
    return one.offset.ahead_of(other.offset) if one.offset and other.offset else (traced(0), None)


def _apply_operators(node: Arithmetic, terms: Sequence[Term]) -> Term:
    """Returns the term for a chain of arithmetic. Subtracting two dates gives days."""
    value, gaps, pieces = terms[0].value, [terms[0].gap], [terms[0].text]
    unpaired = [("+", terms[0])] if terms[0].holds == "date" else []
    for operator, term in zip(node.operators, terms[1:], strict=True):
        value, fails = OPERATORS[operator](value, term.value)
        gaps += [term.gap, fails]
        pieces += [operator, term.text]
        if term.holds == "date" and unpaired and unpaired[-1][0] != operator:
            shift, fails = _subtract_utc_offsets(unpaired.pop()[1], term)
            value = value - shift if operator == "-" else value + shift
            gaps.append(fails)
        elif term.holds == "date":
            unpaired.append((operator, term))
    if [operator for operator, _ in unpaired] not in ([], ["+"]):
        advice = "add days to a date, or subtract one date from another"
        raise error("wrong-kind", "this is neither a date nor a number", node.span, advice)
    result = Term(" ".join(pieces), value, _join_missing_masks(*gaps))
    return replace(result, holds="date", offset=unpaired[0][1].offset) if unpaired else result


def _compare_terms(node: Compare, left: Term, right: Term) -> Term:
    _check_same_type(node.span, left, right)
    (shift, fails), values = _subtract_utc_offsets(left, right), (left.value, right.value)
    if shift.node.varies:
        distance = left.value - right.value
        values = where(shift == 0, distance, _to_milliseconds(distance - shift)), traced(0)
    text = f"{left.text} {node.operator} {right.text}"
    gap = _join_missing_masks(left.gap, right.gap, fails)
    return Term(text, COMPARISONS[node.operator](*values), gap)


def _check_same_type(span: Span, one: Term, other: Term) -> None:
    if one.holds != other.holds:
        kinds = (f"`{brief(x.text)}` is {_HOLDING[x.holds]}" for x in (one, other))
        advice = 'a date stands in quotes: `"2014-01-31"`'
        raise error("wrong-kind", ", but ".join(kinds), span, advice)


def _join_logical_terms(operator: str, terms: Sequence[Term]) -> Term:
    """Joins terms by `and` or `or`. The result is missing only if no known term decides it."""
    settling = (term.is_true if operator == "or" else _negate(term).is_true for term in terms)
    settled, gap = reduce(or_, settling), _join_missing_masks(*(term.gap for term in terms))
    value = settled if operator == "or" else ~settled
    text = f" {operator} ".join(term.text for term in terms)
    return Term(text, value, None if gap is None else gap & ~settled)


def _apply_if(call: Invocation, test: Term, first: Term, second: Term) -> Term:
    _check_same_type(call.span, first, second)
    branches = (first, test.is_true), (second, _negate(test).is_true)
    gaps = [None if term.gap is None else term.gap & is_taken for term, is_taken in branches]
    value = where(test.is_true, first.value, second.value)
    text = f"if({test.text}, {first.text}, {second.text})"
    offset = first.offset or second.offset
    if offset:
        one, other = (x.offset or UtcOffset(traced(0), traced(0) == 0) for x in (first, second))
        is_bare = test.is_true & one.gap | ~test.is_true & other.gap
        offset = replace(offset, hours=where(test.is_true, one.hours, other.hours), gap=is_bare)
    return Term(text, value, _join_missing_masks(test.gap, *gaps), first.holds, offset=offset)


def _read_datetime(string: String) -> Term | None:
    if (days := read_date(string)) is not None:
        hours = parse_possible_dates(string.text)[1]
        offset = None if math.isnan(hours) else UtcOffset(traced(hours), traced(0) == 1)
        return Term(str(string), traced(days), holds="date", offset=offset)
    days = parse_time(string.text)
    return None if math.isnan(days) else Term(str(string), traced(days))


def read_date(string: String) -> float | None:
    """Returns the number of the date that a spec's string spells, if it spells one."""
    readings, offset = parse_possible_dates(string.text)
    if readings and math.isinf(offset):
        message = f"{string} has a zone whose name does not settle its offset"
        raise error("ambiguous-zone", message, string.span, "write the offset, such as `-06:00`")
    if len(readings) > 1:
        message = f"{string} could be more than one date"
        raise error("ambiguous-date", message, string.span, 'put the year first: `"2014-01-31"`')
    return next(iter(readings), None)


def has_repeating_values(column: Column) -> bool:
    """Tells whether a column's numbers repeat enough to be crossed."""
    values = column.loose_numbers()[~column.missing]
    return len(np.unique(values)) <= max(FEW_VALUES, MOSTLY_DISTINCT * len(values))
