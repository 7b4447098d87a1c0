"""Small models that between them use every encoder, decoder, committee and formula primitive."""

import csv
import io
from copy import copy
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nnspec
from nnspec.encoding.intervals import PREDICTION, Ramp
from tests.engines.test_layers import FORMULAS

HOSTILE = ["=1+1", "<script>", "*/", 'a"b\\', "??/", "<r>é</r>", "%s{0}", "A*", "a*"]
PLUGIN = """
import numpy as np
from nnspec import hookimpl
from nnspec.formula import erf, sigmoid, softplus
from nnspec.protocols import Learned

def bent(x, *, slope: Learned = 0.25, lift: Learned = 1, power: float = 2.0):
    return np.where(x > 0, x * lift, slope * np.tanh(power * x))

def everything(x, *, bend=0.7):
    inside = (x > -1) & ~(x >= 2) | (x == 5)
    smooth = np.sin(x) + np.cos(x) / 3 + erf(x) - sigmoid(-x) + np.expm1(-abs(x)) + softplus(x)
    rough = np.floor(4 * np.tanh(x)) / 9 + np.minimum(x, bend) * np.exp(-x * x)
    partial = np.where(x > 0, np.log(x) + np.sqrt(x) + x**1.5 / (1 + x * x), np.log1p(-x))
    return np.tanh(np.where(inside, smooth, rough) + np.maximum(partial, -1) / 4)

@hookimpl
def nnspec_activations():
    return [everything, bent]
"""
# A layer of each formula. Parameters' names are any text.
ZOO = FORMULAS | {
    "names": 'return x * p["name"] + p["*/ é\\n=x"] - p[""]',
    "masked": """h = np.outer(x[:3], x[:3]) + np.where(np.tri(3), 0, -np.inf); \
        return (softmax(h).T @ np.outer(x[:3], p["k"])).ravel()""",
    "folded": 'return np.hstack([p["m"] @ p["b"][:4], np.tanh(p["t"]).T @ x, x @ np.exp(p["t"])])',
    "windows": """h = np.lib.stride_tricks.sliding_window_view(x, 3); \
        return np.maximum(h @ p["stack"][:, 0], 0)[:4].reshape(2, 2, 5).max(1).ravel()""",
}
LAYERS = f"""
from dataclasses import dataclass
import numpy as np
from nnspec import hookimpl
from nnspec.formula import erf, sigmoid, softmax

@dataclass(frozen=True)
class Zoo:
    formula: str = "dense"

    def start(self, inputs, random):
        shapes = {{"w": (12, inputs), "t": (inputs, 12), "b": 12, "m": (4, 4), "k": 3, "s": ()}}
        shapes |= {{"g": inputs, "stack": (3, 4, 5), "name": inputs, "*/ é\\n=x": 1, "": ()}}
        return {{name: random.normal(size=shape) / 4 for name, shape in shapes.items()}}

    def forward(self, x, p):
{"".join(f"        if self.formula == {name!r}: {body}{chr(10)}" for name, body in ZOO.items())}
@hookimpl
def nnspec_layers():
    return [Zoo]
"""
BRIEFLY = "\nstop when epoch >= 3\n"
ACTIVATIONS = (
    "sigmoid tanh lecun_tanh linear elliott relu leaky_relu elu selu gelu silu mish softplus"
)

SPECS = {
    "made": """
        let ratio = a / (count - 1) + if(b > 0, log(b + 1), sqrt(abs(c))) ^ 1.5 + round(e, 1)
        let "is */ red" = colour == "red" or not colour == "violet" and missing(a)
        let age = year(when) - 2020 + (when - "2020-06-01") / 365 * (weekday(when) > 5)
        let tone = colour
        let cost = size / 1000
        let part = mod(count, 2)
        where count > 1
        predict cost, yes
        inputs ratio, "is */ red", age, tone, part, when, count
        encode { when: calendar; count: log; cost: log(shift = 1); part: onehot }
        decide threshold(0.3, positive = "y")
        interval 80%
        split { validation 40% }
        network { hidden 3 tanh }
    """,
    "timed": """
        let moment = "2021-03-01" + index * 5 / 24
        let level = mean(lags(b, 2)) - change(c * c) + (lag(flag, 1) == "up")
        time moment
        predict size
        inputs level, moment, lag(level, 1)
        encode { moment: calendar }
        network { hidden 3 tanh }
    """,
    "encoders": """
        predict grade, yes
        predict size
        inputs a, b, c, d, e, "int", when, colour, "*/ =x", flag, rank
        encode {
          a: robust, bins(4)
          b: minmax(-1, 1)
          c, d: decorrelate
          e: raw
          colour: onehot(-1, 1)
          flag: binary
          rank: ordinal(order = [low, mid, high])
          yes: binary
        }
        network {
          hidden 4 tanh as first
          hidden 2 relu from a, colour
          output softmax, sigmoid, linear from all
        }
        train { restarts 2; keep average }
    """,
    "activations": """
        predict size
        inputs a, b
        network {
    """
    + "".join(f"hidden 2 {name} from input\n" for name in [*ACTIVATIONS.split(), "softmax"])
    + """
          hidden 6 everything(bend = 0.4) from input
          output linear from all
          init normal(1.5)
        }
    """,
    "perceptron": """
        predict yes
        inputs a, b
        network { output 1 hardlim }
        train { optimiser perceptron }
    """,
    "vote": """
        predict grade, rank
        predict size
        inputs a, b, colour
        encode { rank: local(margin = 0.06) }
        network { hidden 3 tanh; output softmax, sigmoid, linear; init normal(0.7) }
        train { restarts 4; keep vote }
    """,
    "weighted_vote": """
        predict grade
        inputs a, b
        encode { grade: onehot(0.1, 0.9) }
        network { hidden 3 tanh; output sigmoid; init normal(1.5) }
        train { restarts 3; keep weighted_vote; precision double }
    """,
    "decoders": """
        predict grade, rank, flag
        predict size, e, when as number
        inputs a, b
        encode {
          grade: codebook("codes.csv")
          rank: ordinal(order = [low, mid, high])
          flag: local(margin = 0.05)
          size: hill(units = 6, deviation = 1)
          e: hill(units = 5, deviation = 1, decode = neighbours)
        }
        network { hidden 4 tanh; init normal(1) }
    """,
    "winner": """
        predict b..d as winner
        let pair = cross(colour, count)
        inputs a, count, pair, "int", rank
        encode { rank: only([high, low], missing = true)
          count: onehot; pair: target_mean(1); "int": standard, target_mean }
        network { hidden 2 tanh }
    """,
    "lags": """
        time index
        predict change(size)
        inputs lags(change(size), 2), lags(colour, 2), lags(a, 1), b, lags(count, 1), change(count)
        encode { change(count): onehot }
        interval 50%
        split { validation 30% }
        network { hidden 3 tanh }
    """,
    "own_scale": """
        time index
        predict size
        inputs lags(size, 4), b
        encode { lags(size, 4), size: own_scale(season = 2, base = forecast) }
        interval 50%
        split { validation 30% }
        network { hidden 3 tanh }
    """,
    "window": """
        predict sounds
        inputs word, a
        encode { word: window(5) }
        network { hidden 4 tanh; init normal(1) }
    """,
    "zoo": """
        predict size
        inputs a, b, c, colour
        network {
          hidden 7 bent as first
    """
    + "".join(f'layer zoo("{name}") from first\n' for name in ZOO)
    + """
          output bent from all
        }
        train { precision double }
    """,
    "layers": """
        time index
        predict grade
        predict size, e
        inputs a, b, "*/ =x", lags(c, 1)
        network {
          layer zoo("attention") as take
          layer zoo("norm") from a, b
          layer zoo("radial") from input, take
          hidden 3 bent(power = 3) from all
          output softmax, bent, bent(0.5)
        }
        train { restarts 2; keep average; calibrate temperature }
    """,
    "built_ins": """
        predict count as number
        inputs a, b, c, word
        encode { word: onehot }
        network {
          layer embedding(2) from word
          layer periodic(2, frequencies = 2) as waves from a, b
          layer scale from input, waves
          hidden 4 prelu
          layer layer_norm
          layer radial_basis(3)
          layer maxout(2, pieces = 3)
          layer glu(2) from all
        }
        train { loss poisson; optimiser adam(0.05); restarts 2; keep average }
    """,
    "blend": """
        predict grade, yes
        predict size, e
        inputs a, b, c, d, "int", colour, rank, "*/ =x"
        split { validation rotating }
        train { restarts 2; keep average; calibrate temperature; optimiser adam(0.03) }
        candidate linear {
          encode { c, d: decorrelate; colour: onehot(-1, 1) }
          network { output { init zeros } }
        }
        candidate binned {
          encode { a: robust, bins(3); rank: ordinal(order = [low, mid, high, top]) }
          network { hidden 3 bent { dropout 0.1 }; output from all }
        }
        candidate waves {
          network { layer periodic(2, frequencies = 2) as p from b, a; layer scale from input, p }
        }
        search { keep blend }
    """,
    "decisions": """
        predict yes
        predict size, spare, when as number
        inputs a, b, c, word
        encode { yes: binary; word: onehot; spare: positive; size: bounded(2e5, 1.3e6) }
        decide cost(miss = 3, false_alarm = 2, positive = "n")
        interval 80%
        split { validation rotating }
        network { hidden 3 tanh }
        train { restarts 3; keep average; optimiser adam(0.1) }
    """,
    "quantile": """
        predict size
        inputs a, b
        network { hidden 2 prelu }
        train { loss quantile(0.9) }
    """,
    "positive": """
        predict size, count, spare as number
        inputs b, c
        encode { size, count, spare: positive }
        network { output linear { weights [[3, 0.2], [2, -1], [-2, 1]] } }
        train { restarts 2; keep average }
    """,
}


def rows_of(count, seed):
    random = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        a, b, c, d, e = np.round(random.normal(size=5), 4).tolist()
        word = "".join(random.choice(list("abé*ß"), random.integers(1, 6)))
        row = {
            "a": "" if index % 7 == 3 else 100 + 20 * a,
            "b": b,
            "c": c,
            "d": round(c + d / 3 + 1e-5, 5),
            "e": e,
            "int": round(a * b, 3),
            "when": date(2020, 1, 1) + timedelta(int(random.integers(900))),
            "colour": "" if index % 9 == 4 else random.choice(["red", "dark  green", "Red x"]),
            "*/ =x": HOSTILE[index % len(HOSTILE)],
            "flag": random.choice(["up", "down"]),
            "rank": ["low", "mid", "high"][np.digitize(b, [-0.5, 0.5])],
            "count": random.integers(1, 4),
            "grade": HOSTILE[np.digitize(a + b, [-1, -0.3, 0.3, 1, 1.5])],
            "yes": "y" if a > b else "n",
            "size": round(5e5 + 1e5 * (a + b * b), 2),
            "spare": max(c, 0),
            "index": index,
            "word": word,
            "sounds": word.translate(str.maketrans("abé*ß", "xy-y€")),
        }
        rows.append({name: str(value) for name, value in row.items()})
    return rows


def csv_text(rows):
    stream = io.StringIO()
    csv.writer(stream).writerows(
        [rows[0], *(row.values() for row in rows)] if isinstance(rows[0], dict) else rows
    )
    return stream.getvalue()


def new_rows():
    """With a category and a letter never seen, gaps where training had none, and a far value."""
    rows = rows_of(14, seed=1)
    rows[5] |= {"colour": "violet", "flag": "sideways", "count": "9", "word": "azb"}
    rows[6] |= {"b": "", "c": "?", "rank": "", "flag": "?", "when": "", "count": ""}
    rows[8] |= {"a": "90000", "e": "-400"}
    return rows


def trained(name):
    """A copy has answered no rows yet, so it has not moved to machine code in an earlier test."""
    return copy(_train(name))


@cache
def _train(name):
    codes = [
        [label, *np.eye(4)[index % 5 % 4] + 0.2 * (index % 5 > 3)]
        for index, label in enumerate(HOSTILE[:6])
    ]
    with TemporaryDirectory() as folder:
        for file, text in {
            "rows.csv": csv_text(rows_of(60, 0)),
            "codes.csv": csv_text(codes),
            "mine.py": PLUGIN,
            "layers.py": LAYERS,
        }.items():
            Path(folder, file).write_text(text, "utf-8")
        text = f'data "rows.csv"\n{SPECS[name]}{BRIEFLY}'
        plugins = [Path(folder, "mine.py"), Path(folder, "layers.py")]
        program = nnspec.compile(text, data_dir=folder, plugins=plugins)
        return with_ramps(program.run(engine="numpy").model)


def with_ramps(model):
    """So few rows shape no interval, so any there is gets a ramp on each kind of value."""
    encoding = model.encoding

    def shaped(target):
        if not target.interval:
            return target
        coded = [Ramp(int(unit), 0.0, 1.0, 0.5) for unit in encoding.units.coded[::2]]
        twice = Ramp(2, -1.0, 1.0, 0.7), Ramp(2, 0.0, 2.0, -0.3)
        ramps = (*twice, *coded, Ramp(PREDICTION, 0.0, 1e6, 0.4))
        return replace(target, interval=replace(target.interval, ramps=ramps))

    return replace(model, encoding=replace(encoding, targets=tuple(map(shaped, encoding.targets))))
