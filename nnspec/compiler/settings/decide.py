"""The rule after `decide`."""

from typing import NamedTuple

from nnspec.compiler.common import values
from nnspec.compiler.common.values import repeated
from nnspec.diagnostics import Span, SpecError, error
from nnspec.language.advice import unknown
from nnspec.language.tree import Invocation, Named, Value
from nnspec.plan import Decision
from nnspec.wording import listing

RULES = {"threshold": ("p", "positive"), "cost": ("miss", "false_alarm", "positive")}
_EXAMPLES = "write `decide threshold(0.06)` or `decide cost(miss = 15, false_alarm = 1)`"


class StatedDecision(NamedTuple):
    """A decision rule whose positive class is still to be looked up among the target's."""

    rule: Decision
    positive: Value | None
    span: Span


def read_decision(call: Value, what: str) -> StatedDecision:
    if not isinstance(call, Invocation):
        raise values.wrong(call, what, "a rule", _EXAMPLES)
    given = _bind_arguments(call)
    if call.name.key == "cost":
        rule = _read_costs(call, given)
    elif "p" in given:
        rule = Decision("", values.read_proper_fraction(given["p"], "a threshold"))
    else:
        raise error("missing-value", "`threshold` needs a probability", call.span, _EXAMPLES)
    return StatedDecision(rule, given.get("positive"), call.span)


def _bind_arguments(call: Invocation) -> dict[str, Value]:
    if call.name.key not in RULES:
        raise SpecError(unknown("rule", call.name.text, call.name.span, RULES))
    names, given = RULES[call.name.key], dict[str, Value]()
    for place, item in enumerate(call.arguments):
        if isinstance(item, Named) and item.name.key not in names:
            raise SpecError(unknown("argument", item.name.text, item.name.span, names))
        if not isinstance(item, Named) and place >= len(names):
            message = f"`{call.name.key}` takes only {listing(names)}"
            raise error("wrong-argument", message, item.span)
        name = item.name.key if isinstance(item, Named) else names[place]
        if name in given:
            raise SpecError(repeated(name, item, given[name]))
        given[name] = item.value if isinstance(item, Named) else item
    return given


def _read_costs(call: Invocation, given: dict[str, Value]) -> Decision:
    if lacking := [name for name in ("miss", "false_alarm") if name not in given]:
        raise error("missing-value", f"`cost` needs {listing(lacking)}", call.span, _EXAMPLES)
    miss, false_alarm = (values.positive(given[x], f"`{x}`") for x in ("miss", "false_alarm"))
    rule = Decision("", None, miss, false_alarm)
    if not 0 < rule.cut < 1:
        message = "these costs are so far apart that one class would never be said"
        raise error("wrong-value", message, call.span)
    return rule
