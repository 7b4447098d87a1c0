"""The decision after each epoch, as one formula that both engines run.

It maps the state (the epoch, the best loss, the rules' states...) and the epoch's measurements to
the next state. The state starts at epoch -1, so that the first decision judges the starting
weights. The measurements are those of `totals`, and:

- `running`, the sum of the errors met while training;
- `ceiling`, a training loss so high that training has diverged;
- `broken`, which is NaN if any weight is not finite, and 0 otherwise;
- `seconds`, and `ruleN` for the verdict of each rule that runs in Python.
"""

import math
import operator
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np

from nnspec.diagnostics import error, nearest
from nnspec.engines import totals
from nnspec.engines.task import Task, TracedStopRule
from nnspec.formula import Formula, Untraced
from nnspec.formula.node import substitute, variable
from nnspec.formula.tracer import Tracer, symbol, traced, where
from nnspec.network.scores import ScoreName
from nnspec.plan import Comparison, Condition, Junction, Rule

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_JUNCTIONS = {"and": np.logical_and, "or": np.logical_or}


class StopFormula:
    """A task's stop condition, divergence test and choice of weights to keep, as one formula."""

    def __init__(self, task: Task, validates: bool, watch: bool) -> None:
        self.task = task
        self.parts = totals.PARTS[: 1 + validates]
        self.restores_best = task.restores_best and validates
        self.python_rules: dict[str, TracedStopRule] = {}
        self.start = {"epoch": -1.0, "best": math.inf, "kept_epoch": 0.0}
        self._epoch = symbol("epoch") + 1
        self._outputs: dict[str, Any] = {"epoch": self._epoch}
        self._settings: dict[str, float] = {}
        self.verdicts: list[str] = []  # the state that says whether each test of `stop` held
        met = self._trace_stop_condition(task.stop)
        # A fresh pass over the training rows costs time, so by default the running loss stands in.
        read = self._build_stop_formula().variables  # `met` reads only what the verdicts do
        self.fresh = watch or not task.update
        self.fresh |= any(name.startswith("train:") for name in read)
        self._trace_stop_decision(met)
        self.start = dict.fromkeys(self._outputs, 0.0) | self.start
        self.formula = self._build_stop_formula()

    @cached_property
    def score_names(self) -> tuple[str, ...]:
        return ("epoch", "seconds", *totals.list_score_names(self.task, self.parts))

    def measured(self, part: str) -> tuple[str, ...]:
        """Names the totals that must be measured each epoch on `part`, such as `train`."""
        return totals.list_weight_dependent_totals(self.formula, part)

    def score(self, name: str) -> Any:
        """Returns a score as a formula over the totals, or raises KeyError if there is none."""
        if name in ("epoch", "seconds"):
            return self._epoch if name == "epoch" else symbol(name)
        if ScoreName.named(name).part not in self.parts:
            raise KeyError(name)
        return totals.build_score_formula(self.task, name)

    def _build_stop_formula(self) -> Formula:
        nodes = {name: traced(value).node for name, value in self._outputs.items()}
        return Formula(nodes, self._settings)

    def _add_formula_setting(self, name: str, value: float) -> Tracer:
        self._settings[name] = value
        return symbol(name)

    def _trace_stop_decision(self, met: Any) -> None:
        running = totals.loss_from_total(self.task, "train", symbol("running"))
        train = self.score("train.loss") if self.fresh else running
        validation = self.score("validation.loss") if len(self.parts) > 1 else math.nan
        # Written as what must hold, since every comparison with NaN is false.
        healthy = (symbol("broken") == 0) & (abs(train) <= symbol("ceiling"))
        limit = self._add_formula_setting("limit", self.task.epoch_limit or math.inf)
        stopped = met | (self._epoch >= limit) | ~healthy
        improved = healthy & (validation < symbol("best"))
        keep = improved | (self._epoch == 0) if self.restores_best else stopped
        self._outputs |= {
            "best": where(improved, validation, symbol("best")),
            "kept_epoch": where(keep, self._epoch, symbol("kept_epoch")),
            "keep": keep,
            "stopped": stopped,
            "diverged": ~healthy,
            "train": train if self.fresh else where(self._epoch == 0, math.nan, train),
            "validation": validation,
        }

    def _trace_stop_condition(self, condition: Condition) -> Any:
        if isinstance(condition, Junction):
            tests = map(self._trace_stop_condition, condition.conditions)
            return reduce(_JUNCTIONS[condition.operator], tests)
        number = len(self.verdicts)
        self.verdicts.append(f"met{number}")
        if isinstance(condition, Comparison):
            bound = self._add_formula_setting(f"bound{number}", condition.value)
            score = self._require_score(condition.name, condition)
            met = COMPARISONS[condition.operator](score, bound)
        else:
            met = self._trace_stop_rule(condition, f"rule{number}")
        self._outputs[self.verdicts[number]] = met
        return met

    def _require_score(self, name: str, reader: Comparison | Rule) -> Any:
        try:
            return self.score(name)
        except KeyError:
            close = nearest(name, self.score_names)
            advice = f"the nearest score is `{close}`" if close else None
            if name.startswith("validation.") and len(self.parts) == 1:
                advice = "hold some rows out: `split { validation 20% }`"
            message = f"`{reader.text}` reads the score `{name}`, which this spec does not have"
            raise error("unknown-score", message, help=advice) from None

    def _trace_stop_rule(self, leaf: Rule, label: str) -> Any:
        rule = next(traced_rule for owner, traced_rule in self.task.rules if owner is leaf)
        if isinstance(rule.formula, Untraced):
            self.python_rules[label] = rule
            return symbol(label) != 0
        values = {name: symbol(f"{label}:{name}") for name in rule.start}
        settings = rule.formula.settings.items()
        values |= {
            name: self._add_formula_setting(f"{label}:{name}", value) for name, value in settings
        }
        values |= {x: self._require_score(x, leaf) for x in rule.formula.variables - values.keys()}
        replacements = {variable(name): traced(value).node for name, value in values.items()}
        results = {k: Tracer(substitute(x, replacements)) for k, x in rule.formula.outputs.items()}
        called = self._epoch >= (0 if rule.from_start else 1)
        for name, value in rule.start.items():
            self.start[f"{label}:{name}"] = float(value)
            self._outputs[f"{label}:{name}"] = where(called, results[name], values[name])
        return np.logical_and(called, results["stop"])


def find_met_stop_tests(
    condition: Condition, verdicts: Iterator[float]
) -> tuple[Comparison | Rule, ...]:
    """Returns the tests that made the condition true, given every test's verdict in order."""
    if not isinstance(condition, Junction):
        return (condition,) if next(verdicts) else ()
    parts = [find_met_stop_tests(part, verdicts) for part in condition.conditions]
    if condition.operator == "or":
        return next(filter(None, parts), ())
    return sum(parts, ()) if all(parts) else ()
