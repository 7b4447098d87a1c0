"""`decide` and `interval`: what a model makes of its probabilities, and how it shows doubt."""

from dataclasses import replace

from nnspec.compiler.common import values
from nnspec.compiler.context import BlockValues, Context, need
from nnspec.compiler.planning.layers import probe_activation
from nnspec.dataset import Dataset
from nnspec.diagnostics import Span, error, nearest
from nnspec.encoding import Sample, Threshold, Winner
from nnspec.encoding.targets import count_classes, rarer_class
from nnspec.language.tree import Number, Statement, String, Value, Word
from nnspec.plan import Split, Target, Train
from nnspec.protocols import BalanceTraits
from nnspec.wording import as_string, listing

NEARLY_EVEN = 0.45  # from this share, the rarer class may not be the one that is meant


def add_decisions_and_intervals(
    context: Context, dataset: Dataset, targets: list[Target], split: Split | None
) -> list[Target]:
    """Gives each target its decision rule or its interval. `split` is None if it is wrong."""
    # A starting model's rule is for its own classes.
    has_new_classes = context.earlier and not context.earlier.has_outputs_for(targets)
    is_void = has_new_classes and not context.settings.states("decide")
    if not is_void and (line := context.settings.line("decide")):
        targets = context.attempt(_add_decision_rule, context, line, dataset, targets) or targets
    if line := context.settings.line("interval"):
        targets = _add_intervals(context, line, targets, split)
    return targets


def check_train_for_decide(block: BlockValues) -> None:
    """Checks that `keep` and `balance` do not spoil the probabilities that `decide` needs."""
    context, train = block.context, Train(**block.values)
    if "decide" not in context.settings:
        return
    if train.keep.endswith("vote"):
        message = f"`decide` needs probabilities, and `keep {train.keep}` gives shares of votes"
        block.report_error("keep", message, "write `keep average`")
    balance = context.create("balance", train.balance)
    if BalanceTraits.of(balance).needs_classes and train.calibrate != "platt":
        message = "this raises the rarer class's probability, so `decide` says it too often"
        advice = "remove it, or undo its shift with `calibrate platt` and validation rows"
        context.warn("shifted-probabilities", message, block.line("balance").span, advice)


def _add_decision_rule(
    context: Context, line: Statement, dataset: Dataset, targets: list[Target]
) -> list[Target]:
    rule, label, span = context.value("decide")
    target = _find_decided_target(line, targets, label)
    _check_gives_probabilities(context, line, target)
    if label is None:
        positive = _pick_positive_class(context, span, dataset, target)
    elif not (positive := _match_class(label, target) or ""):
        near = nearest(label.text, target.classes)
        message = f"`{target.name}` has no class `{label.text}`"
        advice = f"the nearest is `{near}`" if near else f"it has {listing(target.classes)}"
        raise error("unknown-label", message, label.span, advice)
    decided = replace(target, decision=replace(rule, positive=positive))
    return [decided if other is target else other for other in targets]


def _find_decided_target(line: Statement, targets: list[Target], label: Value | None) -> Target:
    """Returns the two-class target that `decide` applies to; `label` picks among several."""
    pairs = [target for target in targets if len(target.classes) == 2]
    if not pairs:
        first = targets[0]
        has = f"has {len(first.classes):,}" if first.classes else "is a number"
        advice = "remove it" if first.classes else "for a number, `interval 90%` shows the doubt"
        message = f"`decide` needs a target of two classes, and `{first.name}` {has}"
        raise error("wrong-kind", message, line.span, advice)
    named = [target for target in pairs if label and _match_class(label, target)] or pairs
    if len(named) > 1:
        message = f"`decide` could apply to {listing([target.name for target in named], 'or')}"
        advice = "name a class that only one of them has with `positive`, or give each its own spec"
        raise error("ambiguous-target", message, line.span, advice)
    return named[0]


def _check_gives_probabilities(context: Context, line: Statement, target: Target) -> None:
    if target.encoder:
        encoder = context.create("encoder", target.encoder)
        decoder = encoder.encode_target(Sample(target.name, categories=target.classes))
        if not isinstance(decoder, Winner | Threshold):
            message = f"`decide` needs probabilities, and `{target.encoder.name}` gives none"
            advice = "encode the target with `onehot` or `binary`"
            raise error("conflict", message, line.span, advice)
    if probe_activation(context, target.function).has_zero_slope:
        message = f"`decide` needs probabilities, and `{target.function.name}` gives none"
        raise error("conflict", message, line.span, "write `output softmax` or `output sigmoid`")


def _match_class(label: Value, target: Target) -> str | None:
    if not isinstance(label, Word | String | Number):
        raise values.wrong(label, "`positive`", "a class", 'for example, `positive = "yes"`')
    alike = [name for name in target.classes if name.casefold() == label.text.casefold()]
    return label.text if label.text in alike else next(iter(alike), None)


def _pick_positive_class(context: Context, span: Span, dataset: Dataset, target: Target) -> str:
    """Returns the starting model's positive class if there is one, and else the rarer class."""
    known = context.earlier.find_output(target) if context.earlier else None
    if known and known.positive is not None:
        return known.classes[known.positive]
    table = dataset.table.select(target.columns).take(dataset.main_rows)
    counts = count_classes(table, target.columns, target.classes)
    label, share = target.classes[rarer_class(counts)], counts.min() / max(1, counts.sum())
    advice = f"say which is meant, as in `positive = {as_string(label)}`"
    if counts[0] == counts[1]:
        message = f"neither class of `{target.name}` is the rarer, so neither is the positive one"
        raise error("missing-value", message, span, advice)
    if share >= NEARLY_EVEN:
        message = f"`{label}` is taken as the positive class, but it is barely the rarer"
        context.warn("even-classes", message, span, advice)
    return label


def _add_intervals(
    context: Context, line: Statement, targets: list[Target], split: Split | None
) -> list[Target]:
    share = context.value("interval")
    if all(target.kind != "number" for target in targets):
        message = f"`interval` needs a number to predict, and `{targets[0].name}` is a class"
        advice, columns = "a class's doubt is in its probabilities", need(context.columns)
        stated = need(columns.targets)[0]
        if stated.alias != "winner" and columns[stated.name].kind == "number":
            advice += f"; if it is an amount, write `predict {stated.value} as number`"
        else:
            advice += ", so remove `interval`"
        raise error("wrong-kind", message, line.span, advice)
    if split and split.validation is None:
        is_stated = context.settings.states("split.validation")
        cause = "there are none" if is_stated else "so small a table gets none"
        message = f"`interval` is calibrated on validation rows, and {cause}"
        raise error("missing-part", message, line.span, "write `split { validation 30% }`")
    return [replace(x, interval=share) if x.kind == "number" else x for x in targets]
