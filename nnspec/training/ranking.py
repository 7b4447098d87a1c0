"""The validation score that ranks a search's candidates."""

import math
from contextlib import suppress
from dataclasses import replace

from nnspec.compiler import Compiled, Search
from nnspec.compiler.search import probes
from nnspec.dataset import fit_encoding
from nnspec.diagnostics import SpecError
from nnspec.encoding import Threshold, Winner
from nnspec.network.scores import HIGHER_IS_BETTER, PartScores, read_score
from nnspec.plan import Kind, Plan

_HIGHER_IS_BETTER = (*HIGHER_IS_BETTER, "accuracy and r2")


def ranking_score_name(space: Search, compiled: Compiled) -> str:
    """Names the validation score that ranks the candidates, such as `log_loss` or `loss`."""
    if space.by:
        return space.by
    kinds = {target.kind for target in compiled.plan.targets}
    # The candidates of a blend share their loss and their targets' encoders.
    plans = [compiled.plan] if space.keep == "blend" else plans_covering_options(space)
    if kinds == {"category"} and all(_gives_probabilities(plan, compiled) for plan in plans):
        return "log_loss"
    meanings = {(x.train.balance, *((t.loss, t.encoder) for t in x.targets)) for x in plans}
    if "number" in kinds and len(meanings) == 1:
        return "loss"
    return fit_score_name(kinds)


def fit_score_name(kinds: set[Kind]) -> str:
    """Returns "accuracy", "r2" or "accuracy and r2", to suit these kinds of target."""
    return " and ".join(sorted("accuracy" if kind == "category" else "r2" for kind in kinds))


def score_by_name(scores: PartScores, name: str) -> float:
    """Returns the score of this name from one part's scores, or NaN if it is absent."""
    if scores and name == "accuracy and r2":
        fits = [target.get("accuracy", target["r2"]) for target in scores["targets"].values()]
        return math.fsum(fits) / len(fits)
    return read_score(scores, name)


def higher_is_better_score(name: str, value: float) -> float:
    """Returns the score with the sign that makes higher better."""
    return value if name in _HIGHER_IS_BETTER else -value


def plans_covering_options(space: Search) -> list[Plan]:
    """Returns a few plans, such that every option of the search is used by at least one."""
    plans = []
    for choice in probes(space.dimensions):
        with suppress(SpecError):
            plans.append(space.build(choice))
    return plans


def _gives_probabilities(plan: Plan, compiled: Compiled) -> bool:
    encoding = compiled.fitted.encoding
    if plan.targets != compiled.plan.targets:
        table, rows = compiled.dataset.table, compiled.fitted.rows.train
        bare = replace(plan, inputs=())
        encoding = fit_encoding(bare, table, rows, compiled.registry, compiled.folder)
    return all(isinstance(target.decoder, Winner | Threshold) for target in encoding.targets)
