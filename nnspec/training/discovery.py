"""Discovering columns for the recipe, from what two quick networks get wrong.

Only rows that never validate take part, so the validation rows can judge what is found.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from nnspec.arrays import Indexes, Partition
from nnspec.compiler import Compiled
from nnspec.compiler.context import need
from nnspec.compiler.problem.expressions import has_repeating_values
from nnspec.compiler.recipe.designs import MANY_CATEGORIES
from nnspec.compiler.recipe.discovered import make_recipe_with
from nnspec.compiler.recipe.portfolio import find_allowed_seconds
from nnspec.compiler.recipe.screening import FOLDS, Residuals, Screen
from nnspec.compiler.settings.conditions import at_epoch
from nnspec.dataset import Lineage, for_validation, hold_out, pieces, rotation
from nnspec.dataset.partition import Division, split_off_always_trained
from nnspec.diagnostics import SpecError
from nnspec.engines.runner import Runner
from nnspec.graph.operations import Input
from nnspec.model.answers import ModelGraph
from nnspec.plan import LayerSource, Plan
from nnspec.support.resources import limit_blas_threads
from nnspec.training.blending import predict_held_out
from nnspec.training.ensemble import rotates
from nnspec.training.prepare import Workspace
from nnspec.training.scheduler import Scheduler

FEWEST_ROWS, MOST_ROWS = 100, 15_000  # that discover
SHARE = 0.6  # of the training rows
STEPS, FEWEST_EPOCHS = 800, 12  # of a quick network
CELLS_PER_SECOND, MOST_CELLS = 1e7, 3e7  # to screen, which takes about a tenth of a short run
LEAST_SECONDS_FOR_LAYERS = 8  # of the recipe, for a quick network to have hidden layers


def discover_columns(compiled: Compiled) -> Compiled:
    """Returns the spec with any columns that the recipe discovers."""
    facts = compiled.recipe and compiled.recipe.facts
    if not (facts and facts.may_discover and compiled.with_recipe):
        return compiled
    plan, dataset = compiled.plan, compiled.dataset
    rows, share = _choose_rows(compiled)
    if len(rows) < FEWEST_ROWS or pieces(plan, dataset, rows) < 2 * FOLDS:
        return compiled
    seconds, divisions = find_allowed_seconds(facts), rotation(plan, dataset, rows, FOLDS)
    scouts = _plan_scouts(plan, len(rows), seconds >= LEAST_SECONDS_FOR_LAYERS)
    with np.errstate(all="ignore"), ExitStack() as stack:
        limit_blas_threads(stack)
        residuals = [x for scout in scouts for x in _find_residuals(compiled, scout, divisions)]
        if facts.categories >= MANY_CATEGORIES and residuals:
            # A network overfits rare values, and its errors then hide what their means would tell.
            residuals = [need(residuals[0].baseline), *residuals]
        screen = _make_screen(compiled, np.concatenate([held for _, held in divisions]))
        discoveries = screen.find(residuals, min(seconds * CELLS_PER_SECOND, MOST_CELLS))
    labelled = {name for x in plan.inputs if x.kind == "category" for name in x.columns}
    recipe = make_recipe_with(discoveries, facts, share, dataset.table, labelled, compiled.columns)
    if recipe is None:
        return compiled
    try:
        found = compiled.with_recipe(recipe)
    except SpecError:  # as where a product overflows; the user wrote nothing wrong
        return compiled
    return replace(found, diagnostics=compiled.diagnostics)


def _choose_rows(compiled: Compiled) -> tuple[Indexes, float | None]:
    """Returns the rows that discover, and their share if rotating validation must spare them."""
    plan, dataset, rows = compiled.plan, compiled.dataset, compiled.fitted.rows.train
    share = None
    if plan.split.validation is None or pieces(plan, dataset, rows) < 4 * FOLDS:
        return rows[:0], share
    if rotates(plan):
        share = plan.split.always_train or min(SHARE, math.ceil(10 * MOST_ROWS / len(rows)) / 10)
        rows, _ = split_off_always_trained(plan, dataset, rows, share)
    if len(rows) > MOST_ROWS:
        _, rows = hold_out(for_validation(plan), dataset, rows, MOST_ROWS)
    return rows, share


def _plan_scouts(plan: Plan, rows: int, has_time: bool) -> Iterator[Plan]:
    """Yields brief versions of the first candidate: as it is, and with no hidden layer.

    The first shows what networks find hard to learn, and the second every interaction.
    """
    batch = min(plan.train.batch or rows, max(16, rows // 8))
    stop = at_epoch(max(FEWEST_EPOCHS, math.ceil(STEPS * batch / rows)))
    train = replace(plan.train, batch=batch, restarts=FOLDS, restore="best", balance=None)
    brief = replace(plan, train=train, stop=stop, epoch_limit=None, monotone=())
    if has_time:
        yield brief
    yield replace(brief, layers=(replace(plan.layers[-1], sources=(LayerSource("input"),)),))


def _find_residuals(
    compiled: Compiled, scout: Plan, divisions: list[Division]
) -> Iterator[Residuals]:
    """Trains a network for each division, and yields their residuals unless one diverged."""
    scheduler, rows = Scheduler(compiled, Workspace.of(compiled)), compiled.fitted.rows
    setup = scheduler.prepare(scout, rows.train)
    parts = {fold: Partition(*division, rows.test[:0]) for fold, division in enumerate(divisions)}
    networks = scheduler.train("discovery", setup, parts)
    if any(network.stopped.diverged for network in networks):
        return
    held_out, nets = zip(*predict_held_out(setup, networks).values(), strict=True)
    net = Input("net", setup.encoding.output_size, double=True)
    units = ModelGraph(setup.network, setup.encoding.targets, net).units
    predicted = Runner({str(number): x for number, x in enumerate(units)})({"net": np.hstack(nets)})
    actual = setup.examples.encoded_targets[np.concatenate(held_out)].expand_one_hot().numbers
    is_class = np.array([bool(x.classes) for x in setup.encoding.targets for _ in x.units])
    folds = np.repeat(np.arange(FOLDS), list(map(len, held_out)))
    yield Residuals.of(actual.T, np.vstack([*predicted.values()]), is_class, folds)


def _make_screen(compiled: Compiled, rows: Indexes) -> Screen:
    """Gathers the values in these rows of each input that no `monotone` line depends on."""
    plan, table = compiled.plan, compiled.dataset.table
    origins = Lineage(plan.data.derived).origins
    bound = set(origins(x.column for x in plan.monotone))
    kinds = {name: source.kind for source in plan.inputs for name in source.columns}
    numbers, dates, categories = {}, {}, {}
    for name in (x for x in kinds if bound.isdisjoint(origins([x]))):
        column = table[name].take(rows)
        if column.kind == "number" and column.style.is_date:
            dates[name] = column.to_utc_days()
            continue
        if kinds[name] == "number":
            numbers[name] = column.numbers()
        if column.kind == "category":
            categories[name] = np.unique(column.labels().indexes, return_inverse=True)[1]
        elif has_repeating_values(table[name]):
            categories[name] = np.unique(column.numbers(), return_inverse=True)[1]
    return Screen(numbers, dates, categories)
