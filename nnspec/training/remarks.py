"""What a user should be told about how training went."""

from collections.abc import Iterator

from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding
from nnspec.encoding.actual import actual_values
from nnspec.lowering import epoch_bound
from nnspec.plan import Plan
from nnspec.table.wording import listed
from nnspec.training.result import Result


def remarks(result: Result) -> Iterator[Diagnostic]:
    advice = _remedy(result.plan)
    if result.model is None:
        who = "every restart" if len(result.restarts) > 1 else "training"
        who = "every candidate" if result.search else who
        when = f"at epoch {result.stopped.epoch}"
        when = f" {when}" if who == "training" else f", the first {when}"
        yield Diagnostic("diverged", f"{who} diverged{when}, so there is no model", help=advice)
        return
    if result.stopped.epoch == 0 and not result.interrupted and epoch_bound(result.plan.stop) != 0:
        message = f"`{result.stopped.reason}` held before the first epoch, so nothing was trained"
        hint = "`stop when` says when to end, not how long to go on"
        yield Diagnostic("untrained", message, help=hint, severity="warning")
    for noun, runs in (("restarts", result.restarts), ("folds", result.folds)):
        if count := sum(run.stopped.diverged for run in runs):
            message = f"left out {count} of {len(runs)} {noun} that diverged"
            yield Diagnostic("diverged", message, help=advice, severity="warning")
    yield from _untested_classes(result, result.model.encoding)


def _untested_classes(result: Result, encoding: Encoding) -> Iterator[Diagnostic]:
    if "test" not in result.rows:
        return
    table = result.table.take(result.rows["test"])
    for target in (each for each in encoding.targets if each.kind == "category"):
        tested = set(actual_values(table, target, encoding.starts(table)).tolist())
        if untested := [name for index, name in enumerate(target.classes) if index not in tested]:
            which = "that class was" if len(untested) == 1 else "those classes were"
            message = f"no test row has `{target.name}` {listed(untested)}, so {which} not tested"
            advice = "hold out more rows, or score every row with `split { folds 5 }`"
            yield Diagnostic("untested-class", message, help=advice, severity="warning")


def _remedy(plan: Plan) -> str:
    optimiser = plan.train.optimiser
    rate = optimiser.arguments.get("rate") if optimiser else None
    cures = ["start from smaller weights, or try another optimiser"]
    if optimiser and rate:
        lower = min(rate / 10, 0.01) if rate > 1 else rate / 10
        cures = [f"lower the rate, as in `optimiser {optimiser.name}(rate = {lower:.3g})`"]
    if any(encoder.name == "raw" for each in plan.inputs for encoder in each.encoders):
        cures.append("scale the inputs with `encode { numbers: standard }`")
    if plan.train.batch != 1 and any(target.loss.name == "sse" for target in plan.targets):
        cures.append("use `loss mse`, which does not grow with the batch")
    return "; or ".join(cures)
