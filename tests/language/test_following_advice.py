"""Advice on a line that is out of place, checked by following it."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from nnspec.compiler import compile_spec
from nnspec.compiler.context import Memo
from nnspec.diagnostics import SpecError
from nnspec.language.vocabulary import SETTINGS
from nnspec.registry import load_registry
from nnspec.table import table_from

X = np.linspace(0, 1, 60)
TABLE = table_from({"a": X, "b": np.cos(40 * X), "y": [*"pqq"] * 20})
REGISTRY, MEMO = load_registry(), Memo()

# What a spec has unless its line states it. Without a network, it would compile the whole recipe.
AROUND = {"network": "network { hidden 2 tanh }\n", "split": "split { validation 20%; test 20% }\n"}

# Each place, with `@` where a line stands in it.
PLACES = {
    None: "@",
    "train": "train { @ }",
    "split": "split { @ }",
    "network": "network { @ }",
    "layer": "network { hidden 3 tanh { @ } }",
    "search": "search { @ }",
    "candidate": "candidate one { @ }",
}
EXAMPLES = [
    "shape [1, 2]" if key == "shape" else x.example  # which fits the table
    for name, block in SETTINGS.items()
    if name != "candidate"
    for key, x in block.items()
    if key != "prefer"
]
SLIPS = """
    weights 500; weights 1e4; weights 0.5; weights random; weights; weights a; weights = 20
    biases 0; biases true; biases none; biases 0.1; biases; mask a; mask 0.5; mask; freeze
    freeze hidden1; freeze all; freeze 2; dropout 0.5; dropout 20; dropout true; dropout; init 0.1
    init xavier; init "he"; pace 0.1; l1 true; l1 1e-3; loss 0.01; loss "mse"; loss crossentropy
    loss; optimiser sgd; optimizer "adam"; optimiser 0.1; optimiser adam 0.01; solver lbfgs
    batch 0.1; batch all; batch_size = 16; batch full; order 2; order random; restarts true
    restarts 0; keep 3; keep blend; keep vote; keep a; seed random; seed -1; random_state = 42
    precision 32; precision 90%; precision float32; restore true; schedule 0.1; decay true
    weight_decay 1e-4; clip true; average 5; average; balance true; balance; augment true
    budget 60s; budget 5 minutes; calibrate true; calibrate; validation 0.2; validation true
    validation_split = 0.2; test 1.5; test_size = 0.25; by a; by random; by validation.accuracy
    by accuracy; folds 1; folds 0.2; cv = 5; trials 0; trials many; hidden; hidden 8; hidden 0
    hidden 8 8; hidden 0.5; hidden 16 relu; layers 3; layer 8; layer; output 2; output softmax
    output y; epochs 100; epochs 0.5; epochs 10%; epochs 1e3; epochs; rate 0.01; rate 0; lr = 1e-3
    rate fast; momentum 0.9; momentum 9; momentum true; patience 5; patience 0.1; patience 0
    goal 0.01; shuffle true; metrics accuracy; normalise true; activation relu; stop 100
    stop when epoch >= 5; stop early; expect 90%; expect test.auc > 0.5; decide 0.3
    decide threshold(0.3); ignore b; inputs a; inputs 2; where a > 0.1; let c = a * b; time 60
    time a; seconds 60; forecast 0.5; encode onehot; split 0.2; train 70%; search 20; network 8
"""
LINES = [*EXAMPLES, *(line.strip() for line in re.split(r"[;\n]", SLIPS) if line.strip())]


@cache
def errors(text):
    try:
        whole = f"predict y\n{text}\n" + "".join(x for key, x in AROUND.items() if key not in text)
        compile_spec(whole, "spec.nn", Path(), REGISTRY, TABLE, memo=MEMO)
    except SpecError as fault:
        return fault.diagnostics
    return ()


def followed(place, advice):
    """The spec that has the advised line where the advice puts it, or None if it gives none."""
    if not (line := re.search(r"write `([^`]*)`(, outside any block)?", advice)):
        return None
    is_block = line[1].split()[0] in ("train", "split", "network", "search", "encode")
    if line[2] or (is_block and place != "candidate"):
        return line[1]
    return PLACES[place].replace("@", line[1])


@pytest.mark.parametrize("place", PLACES)
def test_the_advised_line_compiles(place):
    failures, count = [], 0
    for line in LINES[list(PLACES).index(place) % 3 :: 3]:
        for fault in errors(PLACES[place].replace("@", line)):
            is_advised = fault.code in ("misplaced", "unknown-setting", "unknown-statement")
            if is_advised and (mended := followed(place, fault.help)):
                count += 1
                failures += [f"{line} -> {mended}: {x.message}" for x in errors(mended)[:1]]
    assert failures == [], "\n".join(failures)
    assert count > 20


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train { weights 750 }", "write `expect weights <= 750`, outside any block"),
        ("pace 3", "write `network { hidden 4 tanh { pace 3 } }`"),
        ("biases [1, 2, 3]", "write `network { hidden 3 tanh { biases [1, 2, 3] } }`"),
        ("keep blend", "write `search { keep blend }`"),
        ('solver = "sgd"', "write `train { optimiser plain }`"),
        ("candidate one { folds 4 }", "write `split { folds 4 }`, outside any block"),
    ],
)
def test_the_advice_keeps_the_users_values_where_they_fit(line, advice):
    assert errors(line)[0].help.endswith(advice)
