"""What training found: each network, the model's scores, its expectations and its warnings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoding
from nnspec.encoding.targets import actual_values
from nnspec.engines import History, Task, TrainedNetwork
from nnspec.engines.epoch_loop import Stopped
from nnspec.engines.stopping import COMPARISONS
from nnspec.lowering import epoch_bound
from nnspec.model import Baselines, Committee, Model
from nnspec.model.baselines import Naive
from nnspec.model.fitting.conformal import FEWEST_MISSES
from nnspec.network import Network
from nnspec.plan import Comparison, Condition, Junction, Plan, leaves
from nnspec.protocols import EncoderTraits
from nnspec.registry import Registry
from nnspec.scores import ScoreName, ScoresByPart, judged_parts, read_score, target_key
from nnspec.table import Table
from nnspec.training.prepare import Testbed
from nnspec.training.raw_weights import encoded_inputs, encoded_targets, raw_json, raw_layers
from nnspec.wording import counted, listed


@dataclass(frozen=True)
class Expectation:
    text: str
    passed: bool
    found: Mapping[str, float]  # the value of each name in the condition


@dataclass(frozen=True, eq=False)
class Candidate:
    """One trial of a search. Its score is on validation rows, and NaN if it diverged."""

    trial: int
    choice: Mapping[str, str]  # each searched setting's value, as a spec writes it
    score: float
    mean: float  # over its restarts
    deviation: float
    stopped: Stopped
    history: History
    path: tuple[tuple[int, Floats], ...]
    plan: Plan
    name: str  # which starts the names of its layers in a blend
    shares: Mapping[str, float] = field(default_factory=dict)  # by target; empty if it has none

    @property
    def share(self) -> float:
        """Its part in the model, as the mean over the targets."""
        return math.fsum(self.shares.values()) / max(1, len(self.shares))


@dataclass(frozen=True, eq=False)
class Ranking:
    """A search's candidates, the best first."""

    score: str  # what ranks them, on the validation rows
    candidates: tuple[Candidate, ...]
    keep: str = "best"
    prefer: str | None = None
    spec: str | None = None  # gives the same model; None for a blend of several that a spec states

    @property
    def chosen(self) -> list[Candidate]:
        """Those that the model is made of, the largest share first."""
        return sorted((x for x in self.candidates if x.shares), key=lambda each: -each.share)

    @property
    def is_blend(self) -> bool:
        return len(self.chosen) > 1

    def to_json(self) -> dict[str, Any]:
        fields = ("trial", "name", "choice", "score", "mean", "deviation", "share", "shares")
        rows = [{name: getattr(each, name) for name in fields} for each in self.candidates]
        return {"score": self.score, "keep": self.keep, "candidates": rows, "spec": self.spec}


@dataclass(frozen=True, eq=False)
class Fit:
    """The restarts of one plan on one partition of the rows, and then what is made of them."""

    plan: Plan  # as it was asked for; the setup's has a number of epochs for `cross_validated`
    setup: Testbed
    networks: tuple[TrainedNetwork, ...]
    ranking: Ranking | None = None  # of the search that it won
    committee: Committee | None = None  # None until selection, or if every restart diverged
    rows: Mapping[str, Indexes] = field(default_factory=dict)  # but for rotating validation rows
    scores: ScoresByPart = field(default_factory=dict)  # of the committee, on those rows
    baselines: Baselines | None = None

    @property
    def kept(self) -> TrainedNetwork:
        return _first_kept(self.networks)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    name: str  # of the spec
    text: str
    plan: Plan  # after a search, the winner's; in a blend, that of the largest share
    task: Task  # of the model's network
    encoding: Encoding  # that training used
    table: Table  # every row of the spec's files
    rows: Mapping[str, Indexes]  # the rows of `train`, and of `validation` and `test` if any
    row_positions: Indexes  # of each of the table's rows, among those of the data as it was read
    model: Model | None  # None if every restart diverged
    engine: str
    scores: ScoresByPart
    runs: tuple[TrainedNetwork, ...]  # the restarts, then the folds
    seconds: Mapping[str, float] = field(default_factory=dict)
    mean: ScoresByPart = field(default_factory=dict)  # over the restarts that did not diverge
    deviation: ScoresByPart = field(default_factory=dict)  # likewise; for `folds`, over the folds
    baselines: Mapping[str, ScoresByPart] = field(default_factory=dict)  # by the baseline's name
    naive: Naive = field(default_factory=dict)  # the answers of those that repeat earlier rows
    expectations: tuple[Expectation, ...] = ()
    search: Ranking | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    interrupted: bool = False
    digests: Mapping[Path, str | None] = field(default_factory=dict)  # of its files, as read
    display: Callable[[Result], str] | None = None  # writes it as HTML, for a notebook

    @property
    def positions(self) -> dict[str, Indexes]:
        """Each part's rows, counted from 0 in the data as it was given."""
        return {part: self.row_positions[rows] for part, rows in self.rows.items()}

    @property
    def judged_parts(self) -> list[str]:
        """The parts whose scores say most about new rows: one, or both `test` and `folds`."""
        return judged_parts(self.scores)

    @property
    def judged_part(self) -> str:
        """The one part whose scores to quote."""
        return self.judged_parts[0]

    @property
    def pictured_part(self) -> str:
        """The judged part among those with `rows`, which `folds` lacks as it has other models."""
        return judged_parts(self.rows)[0]

    @property
    def restarts(self) -> tuple[TrainedNetwork, ...]:
        return tuple(each for each in self.runs if each.fold is None)

    @property
    def folds(self) -> tuple[TrainedNetwork, ...]:
        return tuple(each for each in self.runs if each.fold is not None)

    @property
    def kept(self) -> TrainedNetwork:
        """The network that became the model, or the first member of a committee."""
        return _first_kept(self.runs)

    @property
    def stopped(self) -> Stopped:
        return self.kept.stopped

    @property
    def blended(self) -> list[Candidate]:
        """The candidates of the model, the largest share first, if it is made of several."""
        return self.search.chosen if self.search and self.search.is_blend else []

    @property
    def diverged(self) -> int:
        """How many restarts were left out."""
        return sum(each.stopped.diverged for each in self.restarts)

    @property
    def weight_count(self) -> int:
        return self.model.weight_count if self.model else 0

    @property
    def passed(self) -> bool:
        return self.model is not None and all(each.passed for each in self.expectations)

    def to_json(self, *, weights: bool = False) -> dict[str, Any]:
        optional = {
            "mean": self.mean,
            "deviation": self.deviation,
            "search": self.search and self.search.to_json(),
        }
        return {
            "engine": self.engine,
            "passed": self.passed,
            "interrupted": self.interrupted,
            "stopped": self.stopped.to_json(),
            "scores": self.scores,
            **{name: value for name, value in optional.items() if value},
            "baselines": self.baselines,
            "expectations": [asdict(each) for each in self.expectations],
            "diverged": self.diverged,
            "weight_count": self.weight_count,
            "runs": [each.to_json() for each in self.runs],
            **(self._weights() if weights else {}),
            "diagnostics": [each.to_json() for each in self.diagnostics],
            "seconds": self.seconds,
        }

    def __repr__(self) -> str:
        if self.model is None:
            return f"<Result of {self.name!r}: diverged at epoch {self.stopped.epoch}>"
        score = "accuracy" if "accuracy" in self.scores["train"] else "r2"
        score = "auc" if all(each.is_sought for each in self.model.encoding.targets) else score
        values = {part: read_score(scores, score) for part, scores in self.scores.items()}
        scores = ", ".join(f"{part}.{score} {value:.4g}" for part, value in values.items())
        return f"<Result of {self.name!r}: {scores}>"

    def _repr_html_(self) -> str | None:
        return self.display(self) if self.display else None

    def _weights(self) -> dict[str, Any]:
        """`layers` are those of a committee's first member, and `members` has everyone's."""
        members = [
            list(_layers_json(self.encoding, self.task.network, flat))
            for flat in (self.model.committee.members if self.model else ())
        ]
        inputs, targets = encoded_inputs(self.encoding), encoded_targets(self.encoding)
        first = {
            "encoded": {"inputs": inputs, "targets": targets},
            "layers": members[0] if members else [],
        }
        return first | {"members": members} if len(members) > 1 else first


def _first_kept(networks: Sequence[TrainedNetwork]) -> TrainedNetwork:
    return next((each for each in networks if each.kept), networks[0])


def _layers_json(encoding: Encoding, network: Network, flat: Floats) -> Iterator[dict[str, Any]]:
    """What plugins name goes under `parameters`, where it can clash with no other key."""
    dense, raw = {layer.name for layer in network.dense}, raw_layers(encoding, network, flat)
    for name, arrays in network.unpack(flat).items():
        own = {key: array.tolist() for key, array in arrays.items()}
        usual = {key: own.pop(key) for key in ("weights", "biases") if name in dense}
        rest = {"parameters": own} if own or not usual else {}
        yield {"name": name, **usual, **raw_json(raw.get(name)), **rest}


def weights_by_layer(network: Network, flat: Floats) -> dict[str, dict[str, Floats]]:
    """Copies each layer's parameters out of the flat array."""
    return network.unpack(flat.copy())


def concluded(result: Result, notes: Iterable[Diagnostic], registry: Registry) -> Result:
    """Judges the `expect` conditions, and adds the notes and warnings on how training went."""
    judged = result.plan.expect if result.model and not result.interrupted else ()
    return replace(
        result,
        expectations=tuple(_judge(condition, result) for condition in judged),
        diagnostics=(*sorted(set(notes), key=str), *_warnings(result, registry)),
    )


def _judge(condition: Condition, result: Result) -> Expectation:
    names = [leaf.name for leaf in leaves(condition) if isinstance(leaf, Comparison)]
    found = {name: _value(name, result) for name in names}

    def holds(part: Condition) -> bool:
        if isinstance(part, Junction):
            return (all if part.operator == "and" else any)(map(holds, part.conditions))
        assert isinstance(part, Comparison)
        value = found[part.name]
        # A mean of shares may miss its exact value, such as 90%, by a rounding error.
        value = part.value if math.isclose(value, part.value, rel_tol=1e-14) else value
        return not math.isnan(value) and bool(COMPARISONS[part.operator](value, part.value))

    return Expectation(condition.text, holds(condition), found)


def _value(name: str, result: Result) -> float:
    """NaN, which meets no expectation, where the result has no such score."""
    if name == "epoch":
        return result.stopped.epoch
    if name == "seconds":
        return result.seconds["train"]
    if name == "weights":
        return result.weight_count
    part, score, target, is_mean = ScoreName.named(name)
    over_restarts = is_mean and part in result.mean
    scores = (result.mean if over_restarts else result.scores).get(part, {})
    if target:
        return float(read_score(scores.get("targets", {}).get(target, {}), target_key(score)))
    return float(read_score(scores, score))


def _warnings(result: Result, registry: Registry) -> Iterator[Diagnostic]:
    advice = _cure_for_divergence(result, registry)
    if result.model is None:
        who = "every restart" if len(result.restarts) > 1 else "training"
        who = "every candidate" if result.search else who
        when = f"at epoch {result.stopped.epoch}"
        when = f" {when}" if who == "training" else f", the first {when}"
        yield Diagnostic("diverged", f"{who} diverged{when}, so there is no model", help=advice)
        return
    stop = result.plan.stop
    if result.stopped.epoch == 0 and result.stopped.met and epoch_bound(stop) != 0:
        message = f"`{result.stopped.reason}` held before the first epoch, so nothing was trained"
        hint = "`stop when` says when to end, not how long to go on"
        yield Diagnostic("untrained", message, help=hint, severity="warning")
    for noun, networks in (("restarts", result.restarts), ("folds", result.folds)):
        if count := sum(each.stopped.diverged for each in networks):
            message = f"left out {count} of {len(networks)} {noun} that diverged"
            yield Diagnostic("diverged", message, help=advice, severity="warning")
    yield from _recipe_off(result)
    yield from _untested_classes(result, result.model.encoding)
    yield from _rough_intervals(result.model.encoding)


def _recipe_off(result: Result) -> Iterator[Diagnostic]:
    """Tells of a line that turned the recipe off, and so left the hidden layers to a plain default.

    A spec means what it says if it names a hidden layer, or both its layers and how they are set.
    """
    plan, defaults = result.plan, result.plan.defaults
    has_candidates = result.search and "candidate" in result.search.candidates[0].choice
    if "recipe" in defaults or has_candidates or result.task.inherited is not None:
        return
    names_optimiser = "train.optimiser" not in defaults and plan.train.optimiser
    is_stated = names_optimiser or any(x.function or x.weights for x in plan.layers)
    if names_optimiser and "network.hidden" in defaults:
        units = counted(result.task.network.layers[0].size, "`tanh` unit")
        line, effect = "optimiser", f"the network has one hidden layer of {units}"
        cure = "choose the layers, as in `network { hidden 64 relu }`"
    elif not is_stated:
        line = "layer" if plan.layers[1:] else "output"
        effect = "the network has no `hidden` layer" if plan.layers[1:] else "no layer is hidden"
        cure = "add `hidden 64 relu` before the output; if none is wanted, name an `optimiser`"
    else:
        return
    message = f"the `{line}` line turns the tuned recipe off, and {effect}"
    advice = f"remove it to get the recipe, or {cure}"
    yield Diagnostic("recipe-off", message, help=advice, severity="note")


def _rough_intervals(encoding: Encoding) -> Iterator[Diagnostic]:
    """Says where too few rows calibrated an interval for it to keep its promise."""
    intervals = (target.interval for target in encoding.targets if target.interval)
    for share, rows in dict.fromkeys((each.share, each.rows) for each in intervals):
        if rows * (1 - share) >= FEWEST_MISSES - 1e-9:
            continue
        if (most := rows / (rows + 1)) < share:
            effect = f"can be expected to hold only {most:.1%} of new values"
        else:
            off = 200 * math.sqrt(share * (1 - share) / rows)
            effect = f"may hold {off:.2g} points more or less than {100 * share:g}% of new values"
        message = f"the interval rests on {counted(rows, 'held-out row')}, so it {effect}"
        advice = (
            f"it needs about {FEWEST_MISSES / (1 - share):,.0f}: "
            "hold out more validation rows, or ask for a smaller share"
        )
        yield Diagnostic("rough-interval", message, help=advice, severity="warning")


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


def _cure_for_divergence(result: Result, registry: Registry) -> str:
    plan, optimiser = result.plan, result.plan.train.optimiser
    rate = optimiser.arguments.get("rate") if optimiser else None
    cures = ["start from smaller weights, or try another optimiser"]
    if optimiser and rate:
        lower = min(rate / 10, 0.01) if rate > 1 else rate / 10
        cures = [f"lower the rate, as in `optimiser {optimiser.name}(rate = {lower:.3g})`"]
    encoders = [registry.find("encoder", call.name) for own in plan.inputs for call in own.encoders]
    if any(plugin and EncoderTraits.of(plugin.definition).unscaled for plugin in encoders):
        cures.append("scale the inputs with `encode { numbers: standard }`")
    if plan.train.batch != 1 and not result.task.averaged:
        cures.append("use `loss mse`, which does not grow with the batch")
    return "; or ".join(cures)
