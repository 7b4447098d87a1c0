"""What a user should be told about how training went."""

from collections.abc import Iterator

from nnspec.diagnostics import Diagnostic
from nnspec.plan import Plan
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
    for noun, runs in (("restarts", result.restarts), ("folds", result.folds)):
        if count := sum(run.stopped.diverged for run in runs):
            message = f"left out {count} of {len(runs)} {noun} that diverged"
            yield Diagnostic("diverged", message, help=advice, severity="warning")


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
