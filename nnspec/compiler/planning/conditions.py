"""The default of `stop`, and whether the scores that conditions name will exist."""

from collections.abc import Iterator, Set

from nnspec.compiler.common.settings import NoValue
from nnspec.compiler.context import Context, need
from nnspec.compiler.settings.conditions import at_epoch, is_bounded, list_scores
from nnspec.diagnostics import Span
from nnspec.language.tree import Invocation
from nnspec.network.scores import OF_A_CLASS, OF_A_NUMBER, OF_AN_INTERVAL, OF_THE_MODEL, ScoreName
from nnspec.plan import Condition, Data, Kind, Rule, Split

PATIENCE = 50


def complete_stop(
    context: Context, split: Split, in_whole_steps: bool
) -> tuple[Condition, int | None]:
    """Returns the stated or default stop condition, and an epoch limit if it may never be met."""
    has_few_updates = need(context.columns).count_rows() <= 1_000 and not in_whole_steps
    stated, limit = context.settings.get("stop"), 10_000 if has_few_updates else 1_000
    if not context.settings.states("stop"):
        context.default("stop", None)
    patience = Rule(context.call("stopping_rule", "patience", n=PATIENCE), f"patience({PATIENCE})")
    stop = stated.condition if stated else patience if split.validation else at_epoch(limit)
    return stop, None if is_bounded(context, stop) else context.default("epoch_limit", limit)


def _list_stated_scores(context: Context) -> Iterator[tuple[str, ScoreName, Span]]:
    for setting in (*context.settings.all("stop"), *context.settings.all("expect")):
        if setting.value is not NoValue.WRONG:
            yield from list_scores(context, setting.value)


def check_scored_rows(context: Context, split: Split, restarts: int) -> None:
    """Checks that the rows and restarts needed for `stop`, `expect` and `search` scores exist."""
    present = {"validation": split.validation, "test": split.test, "folds": split.folds}
    rotates = split.validation and split.validation.rotating
    for subject, score, span in _list_stated_scores(context):
        if not present.get(score.part, True):
            wanted = "folds 10" if score.part == "folds" else f"{score.part} 20%"
            rows = "folds" if score.part == "folds" else f"{score.part} rows"
            message = f"`{subject}` needs {rows}, and there are none"
            context.error("missing-part", message, span, f"add `split {{ {wanted} }}`")
        elif score.mean and score.part == "folds":
            advice = f"`folds.{score.score}` already is a mean"
            context.error("wrong-condition", "`mean` is over restarts, not folds", span, advice)
        elif score.score == "mase" and score.part == "validation" and rotates:
            message = "rotating validation rows have no `mase`"
            context.error("wrong-condition", message, span, "write `test.mase`")
        elif score.mean and score.score in OF_THE_MODEL:
            what = "an interval" if score.score in OF_AN_INTERVAL else f"`{score.score}`"
            message = f"{what} belongs to the whole model, not to each restart"
            context.error("wrong-condition", message, span, "remove `mean.`")
        elif score.mean and restarts == 1:
            message = "`mean` needs restarts, and there is one run"
            advice = "add `train { restarts 10 }`, or remove `mean.`"
            context.error("missing-part", message, span, advice)
    if context.ranks and split.validation is None:
        message = "a search ranks its candidates on validation rows, and there are none"
        span = context.place("search", "split", "stop")
        context.error("missing-part", message, span, "add `split { validation 20% }`")


def check_score_kinds(context: Context, targets: dict[str, Kind] | None, data: Data | None) -> None:
    """Checks that each score of the conditions can be worked out for these targets and data."""
    for subject, score, span in _list_stated_scores(context):
        kinds = {kind for name, kind in need(targets).items() if score.target in (None, name)}
        check_kind(context, subject, score.score, kinds, span)
        time = need(data).time
        if score.score == "mase" and not (time and time.step):
            advice = "write `time COLUMN`, with `lags` or `forecast`; or use `mae`"
            context.error("missing-value", f"`{subject}` needs rows in time", span, advice)


def check_kind(context: Context, subject: str, score: str, kinds: Set[Kind], span: Span) -> None:
    """Checks that a score can be worked out for targets of these kinds."""
    rule = decide.values[0] if (decide := context.settings.line("decide")) else None
    if score in OF_A_CLASS and "category" not in kinds:
        advice = "score a number with `rmse`, `mae` or `r2`, or predict it `as class`"
        context.error("wrong-kind", f"`{subject}` needs a class to predict", span, advice)
    elif score in OF_A_NUMBER and "number" not in kinds:
        advice = "score a class with `accuracy`, `auc` or `log_loss`"
        context.error("wrong-kind", f"`{subject}` needs a number to predict", span, advice)
    elif score == "cost" and not (isinstance(rule, Invocation) and rule.name.key == "cost"):
        advice = "state them, as in `decide cost(miss = 15, false_alarm = 1)`"
        context.error("missing-value", f"`{subject}` needs the costs of mistakes", span, advice)
    elif score in OF_AN_INTERVAL and "interval" not in context.settings:
        context.error("missing-value", f"`{subject}` needs an interval", span, "add `interval 90%`")
