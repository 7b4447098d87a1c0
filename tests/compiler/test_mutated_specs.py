"""Specs with random slips get a plan or diagnostics, never another exception."""

import random
import re

import pytest

from nnspec.diagnostics import SpecError
from nnspec.language.formatter import format_spec
from nnspec.report.diagnostics import render

SOUND = [
    """data csv("fruit.csv", missing = ["-"])  # fruit
    predict species as class; predict price
    ignore grade
    encode { length..width: minmax(-1, 1); colour: binary; species: onehot(off = 0.1, on = 0.9) }
    split { validation 20%; test 5; by grouped(grade); folds 2; seed 1 }
    network {
      hidden 2 tanh as first from length, ripe { mask [[1, 0], [1, 1]]; freeze biases }
      hidden auto elu(alpha = 2) from input, first { dropout 10%; pace 2; init biases zeros }
      layer maxout(2) as top from numbers, first { l1 0.1; freeze weights }
      output softmax, linear from all
      init uniform(-1, 1)
    }
    train {
      loss cross_entropy, mse; optimiser momentum(0.1, momentum = 0.9); batch 4; order emphasis
      restarts 2; keep vote; restore last; schedule cosine; decay 1e-4; balance classes
      clip 1; average 0.5; l1 0.01
    }
    stop when (patience(5) and train.price.mse < 1) or epoch >= 20
    expect mean.test.accuracy >= 85%""",
    """data table { a b y  # truth
      0 0 "no"; 0 1 yes; 1 0 yes; 1 1 no }
    predict y
    network { output 1 hardlim { weights [[1, 2]]; biases [0] } }
    train { optimiser perceptron; order fixed; precision single }
    stop when all_correct""",
    """data "fruit.csv"
    predict change(price); inputs lags(change(price), 3), numbers
    train { decay between(0, 0.1); restarts choose(1, 5); augment noise(0.1) }
    search { trials 3 }""",
]
PIECE = r'"[^"\n]*"|[\w.%-]+|\s+|.'
ODDITIES = ["0", "-1", "1e300", "1e-320", "99999999999999999999", "100%", '""', "[]", "none",
            "all", "\0", "\x1b[2J", "é", "“", "\u2028", "\x0c", "#", "()", "true",
            "[[]]"]  # fmt: skip
WORDS = [piece for text in SOUND for piece in re.findall(PIECE, text) if piece.strip()] + ODDITIES
VALUES = [word for word in WORDS if word not in "{}()[],;:="]


def mutated(chance):
    pieces = re.findall(PIECE, chance.choice(SOUND))
    for _ in range(chance.choice([1, 1, 2, 3])):
        at = chance.choice([index for index, piece in enumerate(pieces) if piece.strip()])
        roll = chance.random()
        if roll < 0.7 and pieces[at] in VALUES:
            pieces[at] = chance.choice(ODDITIES if roll < 0.25 else VALUES)
        else:
            pieces[at : at + 1] = chance.choice([[], [pieces[at], " ", chance.choice(WORDS)]])
    lines = "".join(pieces).split("\n")
    if chance.random() < 0.3:
        lines.pop(chance.randrange(1, len(lines)))
    return "\n".join(lines)


def check(text, compile_it):
    try:
        tidy = format_spec(text)
        assert format_spec(tidy) == tidy
        assert tidy.count("#") == text.count("#")
        result = compile_it(text)
    except SpecError as fault:
        assert any(each.severity == "error" for each in fault.diagnostics)
        assert all(render(each).plain.replace("\n", "").isprintable() for each in fault.diagnostics)
        return False
    assert compile_it(result.to_spec()).plan.layers == result.plan.layers
    return True


@pytest.mark.parametrize("text", SOUND, ids=range(len(SOUND)))
def test_the_unchanged_specs_are_sound(text, compiled):
    assert check(text, compiled)


@pytest.mark.parametrize("seed", range(200))
def test_a_mutated_spec(seed, compiled):
    check(mutated(random.Random(seed)), compiled)
