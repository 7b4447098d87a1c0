"""The tuned recipe, for a spec that names no layer, no optimiser and no `stop`.

It is a spec like any other, and the user's own settings replace its lines. It follows
RealMLP-TD-S (Holzmüller et al., 2024) with narrower layers, binned inputs and a committee.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnspec.compiler.context import RECIPE, Context, need
from nnspec.compiler.data import FEW_ROWS, SplitNeeds, declares, read_split
from nnspec.compiler.inputs import StatedTarget
from nnspec.compiler.overlay import overlay
from nnspec.compiler.settings import Settings, setting_name
from nnspec.compiler.train import MAX_RESTARTS, read_batch
from nnspec.compiler.values import Columns
from nnspec.language.parser import parse
from nnspec.language.tree import Spec
from nnspec.language.vocabulary import LAYERS
from nnspec.plan import Data

FEWEST_TO_VALIDATE = 20
SOME_ROWS = 10_000
MANY_ROWS = 100_000  # from here on, longer training gains more than a larger committee

WIDTH = 64
STEPS = 600  # that even the smallest table gets
ROWS_PER_BIN_UNIT = 8
MOST_NUMBER_UNITS = 600
MOST_CELLS = 150_000_000  # of the encoded table, at four bytes each
MOST_WORK = 5e11  # weights × rows × epochs × members, which takes about a minute on one core


@dataclass(frozen=True)
class RecipeFacts:
    """What the recipe adapts to."""

    rows: int = 1000  # with a target, in the spec's `data`
    numbers: int = 1  # input columns
    categories: int = 0  # of all the other input columns together
    evenness: float = 1.0  # the rarest class's rows over the mean class's
    is_typed: bool = False  # in the spec, as a truth table is
    states_held_out_rows: bool = False  # `test` or `folds`, or a file that declares its parts
    validates: bool | None = None  # where the spec states `validation`
    groups: int | None = None  # where it splits by them
    restarts: int | None = None  # where it states them
    batch: int | None = None  # likewise; `full` is all the rows


def recipe(facts: RecipeFacts) -> str:
    members, bins = facts.restarts or _members(facts), _bins(facts)
    validation = _validation(facts, members)
    test = "20%" if facts.rows >= FEW_ROWS and not facts.states_held_out_rows else "none"
    # Smoothing biases the probabilities. Calibration undoes that, but not for a rare class.
    smoothing = round(min(0.05, facts.evenness / 10), 2) if validation != "none" else 0
    batch = facts.batch or min(max(facts.rows // 8, 16), 128 if facts.rows < MANY_ROWS else 256)
    layer = f"hidden {WIDTH} mish {{ pace biases 0.1 }}"
    return f"""
        encode {{ numbers: robust{f", bins({bins})" if bins else ""} }}
        split {{ validation {validation}; test {test} }}
        network {{
          {layer}
          {layer}
          output from all {{ init zeros; pace 0.5; pace biases 0.1 }}
          init he
          init biases normal(1)
        }}
        train {{
          loss cross_entropy(smoothing = {smoothing})
          optimiser adam(rate = 0.2, beta2 = 0.95)
          pace fan_in(-0.5)
          schedule cosine_cycles
          batch {batch}
          restarts {members}
          keep average
          calibrate temperature
        }}
        stop when epoch >= {_epochs(facts, batch)}
    """


def _members(facts: RecipeFacts) -> int:
    """The committee's size. With fewer rows, networks differ more and their average gains more."""
    return 10 if facts.rows < SOME_ROWS else 5 if facts.rows < MANY_ROWS else 2


def _validation(facts: RecipeFacts, members: int) -> str:
    """The value of `validation`. A tiny table has none, as each row may be alone of its kind."""
    is_tiny = facts.rows < (FEW_ROWS if facts.is_typed else FEWEST_TO_VALIDATE)
    if not (facts.validates or (facts.validates is None and not is_tiny)):
        return "none"
    if facts.rows >= MANY_ROWS:
        return "5%"
    has_turns = facts.groups is None or facts.groups >= 2 * members
    return "rotating" if 4 <= members <= 10 and has_turns else "20%"


def _bins(facts: RecipeFacts) -> int:
    """The bins for each number: finer with more rows, but only as many as fit a large table."""
    units = min(MOST_NUMBER_UNITS, MOST_CELLS // facts.rows - facts.categories)
    columns = max(facts.numbers, 1)
    bins = min(max(4, facts.rows // (ROWS_PER_BIN_UNIT * columns)), 32, units // columns - 1)
    return bins if bins >= 2 else 0


def _epochs(facts: RecipeFacts, batch: int) -> int:
    """The epochs to train: a small table needs enough steps, and a large one fewer passes."""
    inputs = facts.numbers * (1 + _bins(facts)) + facts.categories
    affordable = MOST_WORK / ((inputs + WIDTH) * WIDTH * facts.rows * _members(facts))
    wanted = max(40, STEPS // math.ceil(facts.rows / batch))
    return max(4, min(wanted, int(affordable)))


def find_facts(
    context: Context, data: Data, rows: int, inputs: Sequence[str], classed: Sequence[StatedTarget]
) -> RecipeFacts:
    """Gathers the facts from the spec and its table. `classed` are the targets that are classes."""
    columns = need(context.columns)
    own = [columns[name] for name in inputs]
    # The blocks are read again once the recipe has filled them in, and are checked then.
    scratch = Context(context.spec, context.registry, context.folder, context.memo)
    scratch.columns = Columns(columns.table)
    split_block, train_block = (
        Settings(scratch, name, context.spec.block(name)) for name in ("split", "train")
    )
    split = read_split(scratch, split_block, data, SplitNeeds(rows, validation=False, folds=False))
    batch = train_block.read("batch", read_batch, None) or rows
    return RecipeFacts(
        rows=rows,
        numbers=sum(column.kind == "number" for column in own),
        categories=sum(len(c.labels().present) for c in own if c.kind == "category"),
        evenness=min((_evenness(columns, target) for target in classed), default=1.0),
        is_typed=data.rows is not None,
        states_held_out_rows=bool(
            "test" in split_block or split.folds or declares(context, "test")
        ),
        validates=split.validation is not None if "validation" in split_block else None,
        groups=len(scratch.columns[split.group].labels().present) if split.group else None,
        restarts=train_block.whole("restarts", 0, most=MAX_RESTARTS) or None,
        batch=min(batch, rows) if "batch" in train_block else None,
    )


def _evenness(columns: Columns, target: StatedTarget) -> float:
    own = [columns[name] for name in target.columns]
    if len(own) == 1:
        counts = own[0].labels().counts
    else:
        counts = np.bincount(np.argmax([column.numbers() for column in own], axis=0))
    present = counts[counts > 0]
    return float(present.min() / present.mean()) if len(present) else 1.0


def wants_recipe(spec: Spec) -> bool:
    has_layer = any(setting_name(line) in LAYERS for line in spec.block("network"))
    has_optimiser = "optimiser" in map(setting_name, spec.block("train"))
    return not (has_layer or has_optimiser or spec.first("stop") or spec.first("candidate"))


def with_recipe(spec: Spec, recipe: str) -> Spec:
    """The spec, and each line of the recipe that it does not replace."""
    return replace(spec, statements=overlay(spec.statements, parse(recipe, RECIPE).statements))
