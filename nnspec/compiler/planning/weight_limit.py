"""`max_weights`: whether a plan's model keeps to it, or else can teach a student that does."""

from collections.abc import Sequence

from nnspec.compiler.context import BlockValues, Context
from nnspec.compiler.planning.students import StudentDesigner
from nnspec.dataset import Fitter
from nnspec.diagnostics import Span, SpecError, error
from nnspec.encoding import Encoding
from nnspec.lowering.weights import absent_weights
from nnspec.network.layers import Network
from nnspec.plan import Plan
from nnspec.table import Table
from nnspec.wording import counted

DISTIL_ADVICE = "add `distil 40000` to `train`, and it will teach a small network"


def count_model_weights(plan: Plan, network: Network) -> int:
    """Counts the parameters of all the restarts that a plan keeps."""
    members = 1 if plan.train.keep == "best" else plan.train.restarts
    return members * (network.weight_count - absent_weights(plan, network))


def make_excess_error(
    subject: str, count: int, limit: int, span: Span | None, advice: str
) -> SpecError:
    """Returns the error of a model, named by `subject`, that has more weights than its limit."""
    message = f"{subject} {counted(count, 'weight')}, and `max_weights` is {limit:,}"
    return error("too-many-weights", message, span, advice)


def check_weight_limit(
    block: BlockValues,
    plan: Plan,
    encoding: Encoding,
    network: Network,
    fitter: Fitter,
    table: Table,
) -> None:
    """Refuses a model that is over the limit, unless `distil` can make one that is not."""
    context, limit, count = (
        block.context,
        plan.train.max_weights,
        count_model_weights(plan, network),
    )
    if limit is None:
        return
    span, obstacle = block.line("max_weights").span, _find_obstacle(context, plan, encoding)
    if plan.train.distil and obstacle and block.states("distil"):
        message = f"`distil` cannot teach a student {obstacle}"
        raise error("conflict", message, block.line("distil").span, "remove it")
    if plan.train.distil and not obstacle:
        shared = plan.train.precision, context.registry, table
        designer = StudentDesigner([plan], *shared, fitter.train_rows)
        plain = fitter.encoding(designer.outline(designer.inputs))
        if limit < min(designer.count_least_weights(plain), count):
            raise designer.make_shortfall_error(plain, span)
    elif count > limit:
        advice = f"use smaller layers or fewer restarts, or {DISTIL_ADVICE}"
        if context.earlier:
            advice = "its size is that of the starting model, so train afresh"
        elif obstacle:
            example = "layer conv(4) relu; layer max_pool(4)" if plan.input_shape else "hidden 8"
            advice = f"no student is taught {obstacle}, so state small layers: "
            advice += f"`network {{ {example} }}`"
        raise make_excess_error("the model has", count, limit, span, advice)


def _find_obstacle(context: Context, plan: Plan, encoding: Encoding) -> str | None:
    """Returns the end of a sentence on why no student can be taught, or None if one can."""
    if context.earlier:
        return "in training from a model"
    if plan.input_shape:
        return "on pictures or signals"
    return "on the letters of a `window`" if encoding.windows else None


def check_candidates_limit(
    context: Context, candidates: Sequence[tuple[Plan, Network]], is_blend: bool
) -> None:
    """Refuses candidates whose limits differ, or whose blend could pass the limit."""
    if len({(plan.train.max_weights, plan.train.distil) for plan, _ in candidates}) > 1:
        message = "the candidates differ in `max_weights` or in `distil`"
        advice = "they are for the whole model, so give each one number, outside any `candidate`"
        context.error("unsearchable", message, context.place("train", "candidate"), advice)
    elif is_blend and candidates and not (train := candidates[0][0].train).distil:
        count = sum(count_model_weights(*candidate) for candidate in candidates)
        if train.max_weights and count > train.max_weights:
            span, advice = (
                context.place("train.max_weights"),
                f"write `keep best`, or {DISTIL_ADVICE}",
            )
            fault = make_excess_error("the blend may have", count, train.max_weights, span, advice)
            context.report(*fault.diagnostics)
