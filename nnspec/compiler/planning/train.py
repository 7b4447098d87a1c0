"""The `train` block, and whether it suits the split, the targets and the layers."""

import inspect

from nnspec.compiler.context import BlockValues, Context, SkipCheck
from nnspec.compiler.planning.layers import (
    StatedLayer,
    has_random_biases,
    has_random_weights,
    probe_activation,
)
from nnspec.compiler.settings.conditions import StatedCondition, find_fold_rule
from nnspec.lowering import epoch_bound
from nnspec.plan import Call, Split, Target, Train
from nnspec.protocols import (
    BalanceTraits,
    BatchOptimiser,
    Optimiser,
    OptimiserTraits,
    Order,
    OrderTraits,
    keep_rows,
    shuffle_rows,
)

_OF_UPDATES = ("l1", "clip", "average")  # which act on each update of a rule
_TRAINING_ONLY = ("batch", "order", "schedule", "decay", "pace", "augment", "restore", *_OF_UPDATES)


class ChosenOptimiser:
    """The plan's optimiser and its traits. Its name is empty if nothing is trained."""

    def __init__(self, context: Context, call: Call | None) -> None:
        plugin = context.create("optimiser", call)
        self.name, self.traits = call.name if call else "", OptimiserTraits.of(plugin)
        self.takes_whole_steps = isinstance(plugin, BatchOptimiser)
        self.needs_full_batch = self.takes_whole_steps or self.traits.full_batch
        is_rule = isinstance(plugin, Optimiser)
        self.draws = is_rule and "random" in inspect.signature(plugin.update).parameters
        # Whether its update is a fixed formula of one weight.
        self.is_formula = not (self.takes_whole_steps or self.traits.scope or self.draws)

    @property
    def no_rate_reason(self) -> str | None:
        """The reason why `schedule` and `pace` have no effect, or None if they have one."""
        if not self.name:
            return "where nothing is trained"
        return f"on `{self.name}`, which has no `rate`" if self.traits.rate is None else None


def complete_train_block(block: BlockValues) -> ChosenOptimiser:
    """Fills in the `train` block's defaults, checks it, and returns its optimiser."""
    context, stop = block.context, block.context.settings.get("stop")
    trains = stop is None or epoch_bound(stop.condition) != 0
    is_default = trains and "optimiser" not in block
    call = block.take("optimiser", context.call("optimiser", "adam") if is_default else None)
    if call and not trains and block.states("optimiser"):
        message = "`stop` ends training before the first epoch, so the optimiser never runs"
        context.warn("untrained", message, block.line("optimiser").span)
    optimiser = ChosenOptimiser(context, call)
    traits = optimiser.traits
    defaults = {
        "batch": None if optimiser.needs_full_batch else 1 if traits.ignores_slope else 32,
        "order": context.call("order", "shuffled"),
        "restarts": 1,
        "keep": "best",
        "seed": 0,
        "precision": "double" if traits.second_order else "single",
        "restore": traits.restore,
        "decay": 0.0,
        "l1": 0.0,
        **dict.fromkeys(("clip", "average", "calibrate", "schedule", "pace", "balance")),
        "augment": (),
    }
    for name, default in defaults.items():
        block.take(name, default)
    if "max_weights" in block:
        block.take("max_weights")
        if "distil" in block:
            block.take("distil")
    else:
        block.idle("distil", "without `max_weights`", "add `max_weights 2000`, or remove it")
    # A budget sizes the recipe, so it is no part of the plan, nor one of its defaults.
    if (seconds := context.settings.get("train.budget")) and "recipe" not in context.defaults:
        reason = "in a spec that names a layer, an optimiser or a candidate"
        advice = f"it sizes the recipe; limit a network with `stop when seconds >= {seconds:g}`"
        block.idle("budget", reason, advice)
    if context.settings.get("train.discover") == "columns" and "recipe" not in context.defaults:
        block.idle("discover", "outside the recipe", "paste the `let` lines that it discovers")
    if "optimiser" not in block.wrong:
        _check_optimiser(block, optimiser)
    _reset_keep_without_restarts(block)
    if block.wrong - {"loss"}:
        raise SkipCheck
    return optimiser


def _reset_keep_without_restarts(block: BlockValues) -> None:
    if block["restarts"] == 1 and "restarts" not in block.wrong:
        block.idle("keep", "without restarts", "add `restarts 10`, or remove it")
        block.values["keep"] = "best"


def _check_optimiser(block: BlockValues, optimiser: ChosenOptimiser) -> None:
    context, train = block.context, Train(**block.values)
    if train.optimiser is None:
        for name in _TRAINING_ONLY:
            block.idle(name, "where nothing is trained")
        return
    if optimiser.needs_full_batch and train.batch is not None:
        message = f"`{optimiser.name}` needs the full batch"
        block.report_error("batch", message, "write `batch full`, or remove this")
    if optimiser.takes_whole_steps:
        block.idle("order", f"on `{optimiser.name}`, which takes all the rows at once")
        if train.augment:
            message = f"`{optimiser.name}` compares errors on the same rows, so they cannot vary"
            block.report_error("augment", message, "remove `augment`, or use `adam`")
    elif train.batch is None and _is_permutation_order(context.create("order", train.order)):
        block.idle("order", "on the full batch", "remove it, or write `batch 1`")
    if optimiser.no_rate_reason:
        block.idle("schedule", optimiser.no_rate_reason)
        block.idle("pace", optimiser.no_rate_reason)
    if optimiser.traits.least_squares and train.decay:
        message = f"`{optimiser.name}` minimises the squared error alone, and takes no `decay`"
        block.report_error("decay", message, "`bayesian` finds its own decay")
    for name in _OF_UPDATES:
        if getattr(train, name):
            _check_update_setting(block, name, optimiser)


def _check_update_setting(block: BlockValues, name: str, optimiser: ChosenOptimiser) -> None:
    advice = "remove it, or use `adam`"
    if optimiser.takes_whole_steps:
        message = f"`{optimiser.name}` works out whole steps of its own, so it takes no `{name}`"
        block.report_error(name, message, advice)
    elif name == "l1" and optimiser.no_rate_reason:
        message = f"`l1` moves in proportion to the `rate`, and `{optimiser.name}` has none"
        block.report_error(name, message, advice)


def _is_permutation_order(order: Order) -> bool:
    return order.arrange in (shuffle_rows, keep_rows) or OrderTraits.of(order).permutes


def adapt_train_to_split(block: BlockValues, stop: StatedCondition | None, split: Split) -> None:
    """Turns off the settings that need validation rows, if there are none."""
    if split.validation is None:
        advice = "add `split { validation 20% }`, or remove it"
        block.idle("restore", "without validation rows", advice)
        block.idle("calibrate", "without validation rows", advice)
        block.values |= {"restore": "last", "calibrate": None}
    elif stop and "restore" not in block and find_fold_rule(block.context, stop.condition):
        block.values["restore"] = "last"


def adapt_train_to_targets(block: BlockValues, targets: list[Target]) -> None:
    """Refuses or turns off the settings that need classes, where the targets have none."""
    context, train = block.context, Train(**block.values)
    if all(target.kind == "number" for target in targets):
        needs_classes = {
            "keep": train.keep.endswith("vote"),
            "order": OrderTraits.of(context.create("order", train.order)).needs_classes,
            "balance": BalanceTraits.of(context.create("balance", train.balance)).needs_classes,
        }
        for name in (name for name, needs in needs_classes.items() if needs and name in block):
            message = f"`{name} {block.line(name).values[0]}` needs a class to predict"
            advice = "`keep average` combines numbers" if name == "keep" else "remove it"
            block.report_error(name, message, advice, "wrong-kind")
    if not any(probe_activation(context, target.function).normalises for target in targets):
        block.idle("calibrate", "without a softmax output")
        block.values["calibrate"] = None


def adapt_train_to_layers(
    block: BlockValues, optimiser: ChosenOptimiser, layers: list[StatedLayer]
) -> None:
    """Checks each layer's settings against the optimiser, and `restarts` against the layers."""
    for stated in layers:
        _check_layer(stated, optimiser, is_output=stated is layers[-1])
    is_random = optimiser.draws or _restarts_differ(block.context, Train(**block.values), layers)
    if block["restarts"] > 1 and not is_random:
        block.idle("restarts", "where every weight is set by hand and nothing is random")
        _reset_keep_without_restarts(block)
    if "precision" not in block and any(stated.layer.weights for stated in layers):
        block.values["precision"] = "double"


def _restarts_differ(context: Context, train: Train, layers: list[StatedLayer]) -> bool:
    order = context.create("order", train.order)
    shuffles = order.arrange is not keep_rows and (train.batch or not _is_permutation_order(order))
    planned = (stated.layer for stated in layers)
    drawn = (has_random_weights(x) or has_random_biases(x) or x.dropout for x in planned)
    plugged = (stated.layer.plugin for stated in layers)  # its `start` may draw
    return bool(shuffles or train.augment or any(drawn) or any(plugged))


def _check_layer(declared: StatedLayer, optimiser: ChosenOptimiser, is_output: bool) -> None:
    layer, block = declared.layer, declared.block
    learns_biases = layer.has_matrix and layer.has_biases and not layer.frozen_biases
    if layer.dropout and is_output:
        message = "dropout on the output layer would silence the predictions"
        block.report_error("dropout", message, "move it to a hidden layer")
    elif layer.dropout and optimiser.takes_whole_steps:
        message = f"`{optimiser.name}` compares errors of one network, so it takes no dropout"
        block.report_error("dropout", message, "remove it, or use `adam`")
    if not layer.has_biases:
        block.idle("freeze biases", "with `biases none`")
    if not optimiser.name:
        block.idle("dropout", "where nothing is trained")
        block.idle("l1", "where nothing is trained")
    elif layer.frozen_weights:
        block.idle("l1", "where the weights are frozen")
    elif layer.l1:
        _check_update_setting(block, "l1", optimiser)
    if optimiser.no_rate_reason:
        block.idle("pace", optimiser.no_rate_reason)
        block.idle("pace biases", optimiser.no_rate_reason)
    else:
        if layer.frozen_weights and (not learns_biases or layer.bias_pace is not None):
            block.idle("pace", "on a frozen layer")
        if not learns_biases:
            block.idle("pace biases", "where the biases are frozen or absent")
