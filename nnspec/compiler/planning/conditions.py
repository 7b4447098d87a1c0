"""The default of `stop`, and whether the scores that conditions name will exist."""

from collections.abc import Mapping, Set

from nnspec.compiler.context import Context, need
from nnspec.compiler.settings.conditions import StatedCondition, at_epoch, is_bounded, list_scores
from nnspec.diagnostics import Span
from nnspec.language.tree import (
    Invocation,
    Statement,
)
from nnspec.plan import Condition, Data, Kind, Rule, Split
from nnspec.scores import (
    OF_A_CLASS,
    OF_A_NUMBER,
    OF_AN_INTERVAL,
    OF_THE_MODEL,
)

PATIENCE = 50


def complete_stop(
    context: Context, stated: StatedCondition | None, split: Split, limit: int
) -> tuple[Condition, int | None]:
    """Returns the stop condition, and the default limit on epochs if it might never hold."""
    if not context.settings.states("stop"):
        context.default("stop", None)
    patience = Rule(context.call("stopping_rule", "patience", n=PATIENCE), f"patience({PATIENCE})")
    stop = stated.condition if stated else patience if split.validation else at_epoch(limit)
    return stop, None if is_bounded(context, stop) else context.default("epoch_limit", limit)


def choose_epoch_limit(rows: int, in_whole_steps: bool) -> int:
    """Returns the default limit on epochs, which is higher for small tables with few updates."""
    return 10_000 if rows <= 1_000 and not in_whole_steps else 1_000


def check_scored_rows(
    context: Context, stated: StatedCondition, split: Split, restarts: int
) -> None:
    """Checks that the split has the rows, and training the restarts, that a condition reads."""
    present = {"validation": split.validation, "test": split.test, "folds": split.folds}
    for subject, score, span in list_scores(context, stated):
        if not present.get(score.part, True):
            wanted = "folds 10" if score.part == "folds" else f"{score.part} 20%"
            rows = "folds" if score.part == "folds" else f"{score.part} rows"
            message = f"`{subject}` needs {rows}, and there are none"
            context.error("missing-part", message, span, f"add `split {{ {wanted} }}`")
        elif score.mean and score.part == "folds":
            advice = f"`folds.{score.score}` already is a mean"
            context.error("wrong-condition", "`mean` is over restarts, not folds", span, advice)
        elif (
            score.score == "mase" and score.part == "validation" and need(split.validation).rotating
        ):
            message = "rotating validation rows have no `mase`"
            context.error("wrong-condition", message, span, "write `test.mase`")
        elif score.mean and score.score in OF_THE_MODEL:
            what = "an interval" if score.score in OF_AN_INTERVAL else f"`{score.score}`"
            message = f"{what} belongs to the whole model, not to each restart"
            context.error("wrong-condition", message, span, "remove `mean.`")
        elif score.mean and restarts == 1:
            advice = "add `train { restarts 10 }`, or remove `mean.`"
            context.error(
                "missing-part", "`mean` needs restarts, and there is one run", span, advice
            )


def check_score_kinds(
    context: Context, stated: StatedCondition, targets: Mapping[str, Kind]
) -> None:
    for subject, score, span in list_scores(context, stated):
        kinds = {kind for name, kind in targets.items() if score.target in (None, name)}
        check_kind(context, subject, score.score, kinds, span)


def check_mase_series(context: Context, stated: StatedCondition, data: Data) -> None:
    for subject, score, span in list_scores(context, stated):
        if score.score == "mase" and not (data.time and data.time.series and data.time.step):
            advice = "write `time COLUMN per SERIES`, with `lags` or `forecast`; or use `mae`"
            context.error("missing-value", f"`{subject}` needs several series", span, advice)


def check_kind(context: Context, subject: str, score: str, kinds: Set[Kind], span: Span) -> None:
    """Checks that a score can be worked out for targets of these kinds."""
    if score in OF_A_CLASS and "category" not in kinds:
        advice = "score a number with `rmse`, `mae` or `r2`, or predict it `as class`"
        context.error("wrong-kind", f"`{subject}` needs a class to predict", span, advice)
    elif score in OF_A_NUMBER and "number" not in kinds:
        advice = "score a class with `accuracy`, `auc` or `log_loss`"
        context.error("wrong-kind", f"`{subject}` needs a number to predict", span, advice)
    elif score == "cost" and not _has_costs(context.settings.line("decide")):
        advice = "state them, as in `decide cost(miss = 15, false_alarm = 1)`"
        context.error("missing-value", f"`{subject}` needs the costs of mistakes", span, advice)
    elif score in OF_AN_INTERVAL and "interval" not in context.settings:
        context.error("missing-value", f"`{subject}` needs an interval", span, "add `interval 90%`")


def _has_costs(decide: Statement | None) -> bool:
    rule = decide.values[0] if decide else None
    return isinstance(rule, Invocation) and rule.name.key == "cost"
