"""Blending a search's candidates: their held-out answers, their shares, and the merged restarts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import ceil

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Encoded
from nnspec.engines import TrainedNetwork
from nnspec.engines.allowance import Halt, check_halt, until_halted
from nnspec.engines.runner import Runner
from nnspec.graph.builder import apply, part
from nnspec.graph.operations import Input
from nnspec.network import Network
from nnspec.scores import PartScores
from nnspec.training import scoring
from nnspec.training.merging import Ingredient, Merger, read_alike
from nnspec.training.prepare import Testbed
from nnspec.training.result import Fit
from nnspec.training.scheduler import Scheduler
from nnspec.training.selection import calibrated, finished, sampled
from nnspec.training.shares import choose_shares, optimism

MOST_CELLS = 500_000  # of one candidate's held-out net inputs that choose a target's shares
LATER_STEPS = 8  # of a blend's path after its kept epoch; each holds all the candidates' weights


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The output layer's net inputs for examples that did not train it."""

    examples: Indexes
    nets: Floats  # units × examples

    @staticmethod
    def mean(parts: Sequence[HeldOut]) -> HeldOut:
        """Each example once and in order, with the mean of the restarts that held it out."""
        examples = np.unique(np.concatenate([each.examples for each in parts]))
        totals, counts = np.zeros((len(parts[0].nets), len(examples))), np.zeros(len(examples))
        for each in parts:
            places = np.searchsorted(examples, each.examples)
            totals[:, places] += each.nets
            counts[places] += 1
        return HeldOut(examples, totals / counts)


@dataclass(frozen=True, eq=False)
class Entrant:
    """A trained candidate as it waits for the others, without its encoded inputs or its kernel."""

    fit: Fit  # whose restarts are calibrated
    held_out: Mapping[int, HeldOut]  # for each restart that may be a member

    @staticmethod
    def of(fit: Fit, halt: Halt) -> Entrant:
        """A halt, before or meanwhile, has only a sample of a large table's rows answered."""
        with until_halted(halt):
            check_halt()
            return _entrant(fit, fit)
        return _entrant(fit, sampled(fit))

    def scores(self) -> tuple[PartScores, list[PartScores]]:
        """The validation scores of its restarts together, and of each. Empty if all diverged."""
        if not (own := list(self.held_out.values())):
            return {}, [{}]
        parts = [HeldOut.mean(own), *own] if len(own) > 1 else own
        found = scoring.score_nets(self.fit.setup, [(x.examples, x.nets) for x in parts])
        return found[0], found[-len(own) :]

    @property
    def optimism(self) -> float:
        """The factor by which its held-out losses are too low, as those rows chose its epochs."""
        own = [(x.rows, x.history) for x in self.fit.networks if x.restart in self.held_out]
        return optimism(own) if self.fit.setup.plan.train.restore == "best" else 1.0

    @cached_property
    def mostly_diverged(self) -> bool:
        return 2 * sum(x.stopped.diverged for x in self.fit.networks) > len(self.fit.networks)


def _entrant(fit: Fit, thinned: Fit) -> Entrant:
    setup, network = thinned.setup, thinned.setup.task.network
    healthy = [each for each in thinned.networks if not each.stopped.diverged]
    adjusted = {each.restart: each for each in calibrated(setup, healthy)}
    members = finished(list(adjusted.values()))
    chosen = [setup.examples.of_rows(each.rows.validation) for each in members]
    runner = Runner({"net": setup.graph.layers[network.output.name].net}, setup.task.dtype)
    held_out = {}
    for each, examples in zip(members, chosen, strict=True):
        forward = runner.bind(each.weights, job_examples=sum(map(len, chosen)))
        blocks = forward.blocks(setup.columns, examples)
        nets = [outputs["net"].astype(setup.task.dtype) for _, outputs in blocks]
        held_out[each.restart] = HeldOut(examples, np.hstack(nets))
    networks = (replace(x, weights=adjusted.get(x.restart, x).weights) for x in fit.networks)
    return Entrant(replace(fit, setup=_lightened(fit.setup), networks=tuple(networks)), held_out)


def _lightened(setup: Testbed) -> Testbed:
    """Keeps only the targets of the examples. Its weights are taken to be calibrated."""
    nothing = Encoded.of(np.empty((len(setup.examples), 0), setup.task.dtype))
    return Testbed(
        replace(setup.plan, train=replace(setup.plan.train, calibrate=None)),
        setup.rows,
        setup.encoding,
        setup.task,
        replace(setup.examples, encoded_inputs=nothing),
        setup.engine,
    )


def blend(
    scheduler: Scheduler, entrants: Mapping[str, Entrant], preferred: str | None
) -> tuple[Fit, dict[str, Floats]]:
    """Gives the blend's restarts, and the shares of each target for the candidates that have any.

    `entrants` are by name, the best first. There are no shares if they all diverged.
    """
    table = scheduler.workspace.dataset.table
    admitted, restarts = _admitted(scheduler, entrants)
    shares = _shares(admitted, restarts, preferred) if admitted else {}
    if len(shares) > 1:
        fit = _merged({name: entrants[name] for name in shares}, shares)
    else:
        fit = entrants[next(iter(shares or entrants))].fit
    return replace(fit, setup=replace(fit.setup, table=table)), shares


def _admitted(
    scheduler: Scheduler, entrants: Mapping[str, Entrant]
) -> tuple[dict[str, Entrant], set[int]]:
    """The candidates that may have a share, and the restarts that they all have.

    A member needs its restart of every candidate, so one that would cost the best candidate more
    than half of its restarts stays out.
    """
    sound = [name for name, each in entrants.items() if each.held_out]
    if not sound:
        return {}, set()
    first, *others = sorted(sound, key=lambda name: entrants[name].mostly_diverged)
    best = entrants[first]
    admitted, restarts = {first: best}, set(best.held_out)
    for name in others:
        each = entrants[name]
        if not read_alike(best.fit.setup.encoding, each.fit.setup.encoding):
            message = f"`{name}` is left out of the blend, as its windows cannot join `{first}`'s"
            advice = "give the candidates windows on the same columns, with the same `alphabet`"
            scheduler.note(Diagnostic("bad-candidate", message, None, advice, "warning"))
        elif 2 * len(common := restarts & set(each.held_out)) >= len(best.held_out):
            admitted[name], restarts = each, common
    return admitted, restarts


def _shares(
    entrants: Mapping[str, Entrant], restarts: set[int], preferred: str | None
) -> dict[str, Floats]:
    """Of the candidates that have any, the largest first."""
    names, setup = list(entrants), _most_precise(entrants.values())
    means = [HeldOut.mean([x.held_out[r] for r in sorted(restarts)]) for x in entrants.values()]
    common = reduce(np.intersect1d, (each.examples for each in means))  # samples differ in size
    favourite = names.index(preferred) if preferred in names else None
    optimisms = None if favourite is None else [each.optimism for each in entrants.values()]
    found = []
    for number, target in enumerate(setup.encoding.targets):
        examples = common[:: ceil(len(common) * len(target.units) / MOST_CELLS)]
        units = slice(target.units.start, target.units.stop)
        nets = [each.nets[units, np.searchsorted(each.examples, examples)] for each in means]
        with np.errstate(all="ignore"):
            found.append(
                choose_shares(nets, _Losses(setup, number, examples), favourite, optimisms)
            )
    shares = [pair for pair in zip(names, np.transpose(found), strict=True) if pair[1].any()]
    return dict(sorted(shares, key=lambda pair: -pair[1].sum()))


class _Losses:
    """Each example's validation loss on one target, as a function of its net inputs."""

    def __init__(self, setup: Testbed, number: int, examples: Indexes) -> None:
        criterion, importance = setup.task.criteria[number], setup.examples.importance
        net = Input("net", len(criterion.target.units), double=True)
        actual = Input("actual", len(setup.task.criteria), double=True)
        x = criterion.argument(setup.task.network, number, net)
        wanted = criterion.target.decoder.encode(part(actual, range(number, number + 1)))
        errors = apply("error", criterion.scored, {"x": x, "target": wanted}, "error")
        self._runner, self._actual = Runner({"errors": errors}), setup.examples.actual[examples].T
        self._importance = 1.0 if importance is None else importance[examples]

    def __call__(self, nets: Floats) -> Floats:
        errors = self._runner({"net": nets, "actual": self._actual})["errors"]
        return np.asarray(errors.sum(axis=0) * self._importance)


def _most_precise(entrants: Iterable[Entrant]) -> Testbed:
    return max((each.fit.setup for each in entrants), key=lambda x: x.examples.dtype.itemsize)


def _merged(entrants: Mapping[str, Entrant], shares: Mapping[str, Floats]) -> Fit:
    """The first entrant's plan and learning curves stand for the blend."""
    setups = [each.fit.setup for each in entrants.values()]
    ingredients = [
        Ingredient(name, setup.encoding, setup.task.network, shares[name])
        for name, setup in zip(entrants, setups, strict=True)
    ]
    merger, widest = Merger(ingredients), _most_precise(entrants.values())
    layers = [
        replace(layer, name=each.renamed(layer.name))
        for each, setup in zip(ingredients, setups, strict=True)
        for layer in setup.plan.layers[:-1]
    ]
    has_biases = any(setup.plan.layers[-1].has_biases for setup in setups)
    output = replace(setups[0].plan.layers[-1], mask=None, has_biases=has_biases)
    plan = replace(setups[0].plan, layers=(*layers, output))
    setup = _rewired(replace(widest, plan=plan, encoding=merger.encoding), merger.network)
    fit = next(iter(entrants.values())).fit
    return replace(fit, setup=setup, networks=tuple(_restarts(list(entrants.values()), merger)))


def _rewired(setup: Testbed, network: Network) -> Testbed:
    """With a task that can score this network, and that says nothing of how to train it."""
    task = replace(
        setup.task,
        network=network,
        pace=np.ones(network.weight_count, setup.task.dtype),
        starts=(),
        dropout={},
        penalties={},
        average=None,
        optimiser=None,
    )
    return replace(setup, task=task)


def _restarts(entrants: Sequence[Entrant], merger: Merger) -> Iterable[TrainedNetwork]:
    """Merges each restart that all the entrants offer. One diverged if it did so in any of them."""
    trained = [{each.restart: each for each in own.fit.networks} for own in entrants]
    for restart, first in trained[0].items():
        parts = [own[restart] for own in trained if restart in own]
        failed = [each.stopped for each in parts if each.stopped.diverged]
        if failed:
            nothing = np.full(merger.network.weight_count, np.nan)
            yield replace(first, weights=nothing, stopped=failed[0], path=())
        elif all(restart in each.held_out for each in entrants):
            weights = merger.weights([each.weights for each in parts])
            yield replace(first, weights=weights, path=_path(parts, merger))


def _path(parts: Sequence[TrainedNetwork], merger: Merger) -> tuple[tuple[int, Floats], ...]:
    """At each recorded epoch of the first, every part is as far towards its kept or last epoch."""
    if not all(each.path for each in parts):
        return ()
    kept, last = parts[0].stopped.kept_epoch, parts[0].stopped.epoch

    def at(part: TrainedNetwork, epoch: int) -> Floats:
        own = 0, part.stopped.kept_epoch, part.stopped.epoch
        wanted = np.interp(epoch, (0, kept, last), own)
        return min(part.path, key=lambda step: abs(step[0] - wanted))[1]

    epochs = [epoch for epoch, _ in parts[0].path if epoch < kept]
    later = [epoch for epoch, _ in parts[0].path if epoch > kept]
    epochs += later[:: -(len(later) // LATER_STEPS + 1)][::-1]
    return tuple((x, merger.weights([at(each, x) for each in parts])) for x in epochs)
