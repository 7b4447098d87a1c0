"""The recipe for pictures and signals."""

import math
from dataclasses import replace

import numpy as np
import pytest

import nnspec
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.recipe.portfolio import make_recipe
from nnspec.table import Picture, table_from

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ONE = "search { trials 1 }"


def pictures(shape, rows=60, labels="ab"):
    random, count = np.random.default_rng(0), math.prod(shape)
    pixels = {f"x{at}": x for at, x in enumerate(random.integers(0, 256, (count, rows)), 1)}
    return pixels | {"y": [*labels] * (rows // len(labels)) if labels else random.normal(size=rows)}


def compile_for(shape, text="", data=None):
    spec = f"predict y; network {{ shape {list(shape)} }}; {text}"
    return nnspec.compile(spec, data=data or pictures(shape))


def recipe_text(shape, **facts):
    """Returns each candidate's text by name, and the shared text, with no table to read."""
    picture = Picture(shape, tuple(map(str, range(math.prod(shape)))))
    record = make_recipe(RecipeFacts(picture=picture, outputs=3, **facts)).to_json()
    return dict(record["candidates"]), record["shared"]


@pytest.mark.parametrize("shape", [(17, 6, 3), (1, 70, 2), (20, 1, 1)])
def test_any_shape_shrinks_to_a_few_positions(shape):
    network = compile_for(shape, ONE).compiled.fitted.network
    assert [layer.plugin for layer in network.layers].count("conv") >= 3
    assert max(network.layers[-3].shape[:2]) <= 4


def test_a_large_picture_is_crossed_in_strides():
    candidates, _ = recipe_text((240, 320, 3), rows=200)
    assert "stride = [7, 7]" in candidates["moved"]


@pytest.mark.parametrize("rows", [50, 2000, 100_000])
def test_only_classes_are_moved_and_only_validation_may_flip(rows):
    numbers, _ = recipe_text((32, 32, 3), rows=rows, has_classes=False, has_amounts=True)
    assert not any("augment" in text for text in numbers.values())
    (lone,) = recipe_text((32, 32, 3), rows=rows, validates=False)[0].values()
    assert "shift" in lone
    assert "flip" not in lone
    (signal,) = recipe_text((1, 500, 1), rows=rows, validates=False)[0].values()
    assert "augment" not in signal


def test_a_budget_buys_epochs_and_then_candidates():
    short, usual, long = (recipe_text((32, 32, 1), rows=50_000, budget=x) for x in (150, 250, 3000))
    epochs = [int(candidates["moved"].split()[-1]) for candidates, _ in (short, usual)]
    assert epochs[0] < epochs[1]
    assert list(usual[0]) == ["moved"]
    assert list(long[0]) == ["moved", "still", "anywhere", "mirrored"]
    assert "test 10%" in usual[1]


def test_the_specs_own_lines_lie_over_it():
    text = f"{ONE}; train {{ augment none; batch 2 }}; split {{ test none }}; stop when epoch >= 3"
    plan = compile_for((8, 8), text).plan
    assert (plan.train.augment, plan.train.batch, plan.split.test) == ((), 2, None)
    assert "batch_norm1" not in [layer.name for layer in plan.layers]


def test_other_columns_go_round_the_convolutions():
    data = {"age": np.cos(np.arange(60))} | pictures((6, 6)) | {"shop": [*"pqr"] * 20}
    table = table_from(data)
    picture = Picture((6, 6, 1), tuple(f"x{at}" for at in range(1, 37)))
    program = nnspec.compile(f"predict y; {ONE}", data=replace(table, picture=picture))
    sources = [source.name for source in program.plan.layers[-2].sources]
    assert sources == ["picture_features", "age", "shop"]


def test_pixels_with_gaps_get_the_recipe_for_tables():
    data = pictures((6, 6))
    data["x5"] = np.where(np.arange(60) % 9, data["x5"], np.nan)
    assert "conv1" not in compile_for((6, 6), ONE, data).compiled.fitted.network.sizes


def test_the_printed_spec_gives_the_same_model():
    data = pictures((6, 6), rows=24)
    program = compile_for((6, 6), "search { trials 2 }; stop when epoch >= 1", data)
    again = nnspec.compile(program.compiled.to_spec(), data=data)
    first, second = (x.run(engine="numpy").model.committee.members for x in (program, again))
    assert (first == second).all()
