"""The language's own words, each with a line of help."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Help:
    """What a statement or setting is for, an example of it, and its other forms."""

    meaning: str
    example: str
    others: str = ""

    def __str__(self) -> str:
        return f"{self.meaning}: `{self.example}`{self.others}."


STATEMENTS = {
    "data": Help(
        "Where the rows come from",
        'data "file.csv"',
        ", a named reader, generated rows such as `data moons`, or `data table { ... }`",
    ),
    "let": Help("Makes a column from others", "let ratio = debt / income"),
    "where": Help("The rows to train and score on", 'where price > 0 and city != "Test"'),
    "time": Help("What orders the rows", "time month", ", or `time month per city`"),
    "predict": Help("The target columns", "predict species", ", `predict grade as class`"),
    "inputs": Help("The columns that feed the network", "inputs a, b..f"),
    "ignore": Help("The columns that do not feed the network", "ignore id, name"),
    "forecast": Help("Scores the test rows as forecasts of up to this many steps", "forecast 6"),
    "decide": Help(
        "When a model of two classes says the positive one",
        "decide threshold(0.06)",
        ", or `decide cost(miss = 15, false_alarm = 1)`",
    ),
    "interval": Help("Adds a range that holds this share of the actual values", "interval 90%"),
    "encode": Help("How columns become units", "encode { numbers: standard }"),
    "monotone": Help(
        "The inputs with which the answer may only rise, or only fall",
        "monotone { dose, age: rising; wear: falling }",
    ),
    "split": Help("Which rows are held out", "split { validation 20%; test 20% }"),
    "network": Help("The layers", "network { hidden 4 tanh; output sigmoid }"),
    "train": Help("How the weights are found", "train { optimiser adam; batch 32 }"),
    "stop": Help("When training ends", "stop when patience(50) or epoch >= 2000"),
    "expect": Help("What the finished model must reach", "expect test.accuracy >= 85%"),
    "candidate": Help(
        "A named variant of the spec, for a search to try",
        "candidate wide { network { hidden 64 relu } }",
    ),
    "search": Help("How candidates are tried, ranked and kept", "search { trials 20 }"),
}

COLUMN_BLOCKS = ("encode", "monotone")  # whose lines start with columns
BLOCKS = (*COLUMN_BLOCKS, "split", "network", "train", "search")
LAYERS = ("hidden", "layer", "output")

_INIT = Help("How the weights start", "init glorot", "; `init biases zeros` for the biases alone")

# The settings of each block. `layer` is the block after `hidden`, `layer` or `output`.
VARIED = "encode", "network", "train", "stop"  # the statements that a search may vary
SETTINGS = {
    "split": {
        "validation": Help(
            "The rows that stop and choose",
            "validation 20%",
            ", a count, a file, `rotating`, `rotating 10%` or `none`",
        ),
        "test": Help(
            "The rows that only score",
            "test 20%",
            ', a count, a file, `from "2014-01-01"`, `last 8` or `none`',
        ),
        "by": Help(
            "How rows are dealt", "by stratified", ", `random`, `sequential` or `grouped(column)`"
        ),
        "always_train": Help("The rows that rotating validation spares", "always_train 60%"),
        "folds": Help("Cross-validates the whole procedure", "folds 10"),
        "seed": Help("Fixes the partition", "seed 1"),
    },
    "network": {
        "shape": Help(
            "The inputs' height, width and channels",
            "shape [28, 28, 3]",
            ", or `shape [1, 500, 3]` for a signal",
        ),
        "hidden": Help(
            "A hidden layer", "hidden 4 tanh", ", then perhaps `as NAME` and `from SOURCES`"
        ),
        "layer": Help(
            "A layer that a plugin defines",
            "layer layer_norm",
            ", then perhaps a function, `as NAME` and `from SOURCES`",
        ),
        "output": Help("The output layer", "output softmax", ", then perhaps `from SOURCES`"),
        "init": _INIT,
    },
    "layer": {
        "weights": Help("Starting weights, a row for each unit", "weights [[0.1, -0.2], [0, 0.2]]"),
        "biases": Help(
            "Starting biases, one for each unit", "biases [0.1, 0.2]", ", or `biases none`"
        ),
        "mask": Help("Which connections exist, a row for each unit", "mask [[1, 0], [0, 1]]"),
        "freeze": Help("What training leaves alone", "freeze weights", " or `freeze biases`"),
        "init": _INIT,
        "dropout": Help("The share of units silenced for each training example", "dropout 10%"),
        "pace": Help(
            "A multiple of the rate", "pace 2", ", `pace [1, 2]` by unit, or `pace biases 0.1`"
        ),
        "l1": Help("This layer's L1 pull, in place of the network's", "l1 0.05"),
    },
    "train": {
        "loss": Help("What training minimises", "loss mse"),
        "optimiser": Help("The update rule", "optimiser momentum(rate = 0.1, momentum = 0.9)"),
        "batch": Help("The rows in each update", "batch 32", ", or `batch full`"),
        "order": Help("The order of presentation", "order shuffled"),
        "restarts": Help("How many networks to train from different weights", "restarts 10"),
        "keep": Help(
            "What becomes of the restarts", "keep best", ", `vote`, `weighted_vote` or `average`"
        ),
        "seed": Help("Fixes the starting weights and the shuffling", "seed 1"),
        "precision": Help("The width of the numbers", "precision single", " or `double`"),
        "restore": Help("Which epoch's weights are the result", "restore best", " or `last`"),
        "schedule": Help("How the learning rate changes over training", "schedule cosine"),
        "decay": Help("Pulls the weights towards zero", "decay 1e-4"),
        "l1": Help("Moves each weight towards zero by a fixed step, and stops there", "l1 0.05"),
        "clip": Help("The largest norm of the whole gradient", "clip 1", ", or `clip none`"),
        "average": Help("Scores and saves a running mean of the weights", "average 0.99"),
        "pace": Help("A learning rate for each unit", "pace fan_in(0.5)"),
        "balance": Help("Weights the rows", "balance classes", " or `balance rows(column)`"),
        "augment": Help("Varies the training rows in each epoch, in order", "augment noise(0.1)"),
        "budget": Help("The seconds that the recipe aims to take for the whole run", "budget 60"),
        "discover": Help(
            "Whether the recipe may add `let` lines", "discover none", " or `columns`"
        ),
        "max_weights": Help("The most parameters that the model may have", "max_weights 2000"),
        "distil": Help("The mixed rows on which a model teaches a smaller one", "distil 40000"),
        "calibrate": Help("Corrects the probabilities on validation rows", "calibrate temperature"),
    },
    "search": {
        "trials": Help("The most candidates to train", "trials 20"),
        "by": Help("The score that ranks the candidates", "by validation.loss"),
        "keep": Help("What becomes of the candidates", "keep best", " or `keep blend`"),
        "prefer": Help(
            "The candidate that is kept alone unless the blend clearly beats it", "prefer linear"
        ),
        "race": Help(
            "The restarts after which a blend starts to drop candidates",
            "race 2",
            ", or `race none`",
        ),
    },
    "candidate": {name: STATEMENTS[name] for name in (*VARIED, "ignore")},
}

# What a plugin's layer takes of those, if the plugin starts its own parameters.
PLUGIN_LAYER_SETTINGS = ("dropout", "pace", "freeze", "l1")

# The fixed words that may follow a setting.
CHOICES = {
    "as": ("class", "number", "winner"),
    "by": ("stratified", "random", "sequential", "grouped"),
    "keep": ("best", "vote", "weighted_vote", "average"),
    "precision": ("single", "double"),
    "restore": ("best", "last"),
    "calibrate": ("temperature", "platt"),
    "discover": ("columns", "none"),
    "freeze": ("weights", "biases"),
    "monotone": ("rising", "falling"),
}
SEARCH_KEEPS = {
    "best": "Keeps the candidate with the best validation score.",
    "blend": "Keeps a weighted blend of the candidates, whose shares the validation rows choose.",
}

# The kind of plugin that a statement or setting names.
PLUGIN_KINDS = {
    "data": "reader",
    "validation": "reader",
    "test": "reader",
    "hidden": "activation",
    "layer": "layer",
    "output": "activation",
    "init": "initialiser",
    "loss": "loss",
    "optimiser": "optimiser",
    "order": "order",
    "schedule": "schedule",
    "pace": "pace",
    "balance": "balance",
    "augment": "augmentation",
    "stop": "stopping_rule",
}

_BRITISH = {"iz": "is", "neighbor": "neighbour", "center": "centre"}


def british(name: str) -> str:
    """Puts a name in the lower case and the spelling that the language uses."""
    name = name.lower()
    for american, ours in _BRITISH.items():
        name = name.replace(american, ours)
    return name


def homes(name: str) -> list[str | None]:
    """Lists the blocks that have this setting, the likeliest first. None stands for a statement."""
    blocks = ("train", "network", "split", "layer", "search", "candidate")
    owners: list[str | None] = [block for block in blocks if name in SETTINGS[block]]
    return [None, *owners] if name in STATEMENTS else owners


def example(name: str, block: str | None) -> str:
    """Returns an example of a block's setting, or of a statement."""
    return (SETTINGS[block] if block else STATEMENTS)[name].example


def numbered(stems: Sequence[str]) -> list[str]:
    """Names layers that have no `as`, by counting each stem: `hidden1`, `glu1`, `hidden2`."""
    return [f"{stem}{stems[: index + 1].count(stem)}" for index, stem in enumerate(stems)]
