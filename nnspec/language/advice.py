"""What to say about a name that the language does not know, or a line that is out of place."""

import re
from collections.abc import Collection
from dataclasses import replace

from nnspec.diagnostics import Diagnostic, Span, nearest
from nnspec.language.tree import Word
from nnspec.language.vocabulary import (
    CHOICES,
    COLUMN_BLOCKS,
    SETTINGS,
    STATEMENTS,
    british,
    example,
    homes,
)
from nnspec.wording import listing

# Our name, and its names in MATLAB, FANN, Weka, R, scikit-learn, PyTorch and Keras.
_OTHER_NAMES = {
    "sigmoid": "logsig logistic expit fann_sigmoid",
    "tanh": "tansig sigmoid_symmetric fann_sigmoid_symmetric",
    "linear": "purelin identity fann_linear none",
    "relu": "poslin rectifier",
    "leaky_relu": "lrelu",
    "silu": "swish",
    "hardlim": "step threshold heaviside",
    "elliott": "elliotsig softsign elliot_symmetric",
    "conv": "conv1d conv2d convolution convolution1d convolution2d convolution2dlayer",
    "max_pool": "maxpool maxpool1d maxpool2d max_pool1d max_pool2d maxpooling maxpooling1d "
    "maxpooling2d max_pooling maxpooling2dlayer pool pooling",
    "average_pool": "avgpool avgpool1d avgpool2d avg_pool avg_pool1d avg_pool2d averagepool "
    "averagepooling1d averagepooling2d average_pooling mean_pool",
    "batch_norm": "batchnorm batchnorm1d batchnorm2d batchnormalization batch_normalization bn",
    "add": "residual sum",
    "shape": "input_shape reshape image_size",
    "filters": "out_channels channels",
    "size": "kernel kernel_size pool_size",
    "stride": "strides",
    "plain": "sgd gd traingd backprop backpropagation gradient_descent delta_rule learnwh",
    "smoothed_momentum": "traingdm",
    "adaptive": "traingda traingdx vlbp",
    "rprop": "trainrp irprop",
    "perceptron": "learnp",
    "conjugate_gradient": "traincgp traincgf traincgb cg",
    "scaled_conjugate_gradient": "trainscg scg",
    "lbfgs": "trainbfg bfgs",
    "levenberg_marquardt": "trainlm lm",
    "bayesian": "trainbr",
    "cross_entropy": "crossentropy log_loss logloss ce bce nll categorical_crossentropy "
    "binary_crossentropy sparse_categorical_crossentropy",
    "mse": "mean_squared_error squared_error l2 error",
    "mae": "mean_absolute_error absolute_error l1",
    "glorot": "xavier xavier_uniform glorot_uniform",
    "he": "kaiming kaiming_normal he_normal",
    "nguyen_widrow": "initnw",
    "standard": "zscore mapstd standardise standardize standard_scaler",
    "minmax": "mapminmax normalise normalize",
    "decorrelate": "pca whiten processpca",
    "onehot": "dummy dummies",
    "patience": "max_fail early_stopping n_iter_no_change",
    "rate": "lr learning_rate learning_rate_init learningrate eta",
    "momentum": "mc",
    "optimiser": "solver algorithm trainfcn",
    "batch": "batch_size batchsize minibatch",
    "decay": "weight_decay alpha l2",
    "l1": "lasso l1_penalty",
    "clip": "clipnorm global_clipnorm clip_norm clip_grad_norm max_grad_norm max_norm",
    "average": "ema ema_decay ema_momentum polyak",
    "seed": "random_state",
    "restarts": "rep n_init",
    "folds": "cv kfold",
    "separator": "sep delimiter",
    "skip": "skiprows",
    "missing": "na_values",
    "accuracy": "acc",
    "validation": "val valid dev validation_split validation_fraction valratio",
    "test": "testing test_size test_split testratio holdout",
    "train": "training fit compile",
    "epoch": "epochs iterations iteration",
    "seconds": "time",
    "predict": "target targets label labels class classify y",
    "inputs": "input features x",
    "ignore": "drop exclude",
    "let": "mutate derive compute assign",
    "where": "filter subset query",
    "forecast": "horizon",
    "data": "dataset load file read",
    "network": "model net architecture sequential",
    "loss": "cost criterion loss_function performfcn",
}

_STRICT = 0.8  # other tools have so many names that a loose likeness to one means nothing

_EVERY_NAME = [*STATEMENTS, *(name for settings in SETTINGS.values() for name in settings)]
_FUNCTIONS = ("tanh", "sigmoid", "relu", "linear", "softmax", "hardlim")
_NUMBER = re.compile(r"(?<![\w.])\d*\.?\d+(?:e-?\d+)?%?")
_LONGEST = 80  # of the user's own text that a help repeats

# The shapes of values. Advice repeats the user's own values only where their shape fits.
_WHOLE, _COUNT = r"\d+", r"[1-9]\d*(?:e\d)?"
_AMOUNT = r"\d*\.?\d+(?:e-?\d+)?"
_POSITIVE = rf"(?=[\d.]*[1-9]){_AMOUNT}"
_SHARE = r"0?\.\d+|\d\d?(?:\.\d+)?%"
_PLUGIN = r"(?!(?:true|false|none|random)$)[^\W\d]\w*(?:\(.*\))?"
_PART = rf'{_SHARE}|{_WHOLE}|none|declared|from .+|last \d+|".+"|\w+\(.*\)'
_ROWS = r"\[ *\[.*\]"
_SHAPES = {
    "weights mask": _ROWS,
    "shape": r"\[ *\d+(?: *, *\d+){1,2} *\]",
    "biases": r"\[[^\[]+\]|none",
    "dropout average interval": _SHARE,
    "l1 decay": _AMOUNT,
    "clip": rf"{_POSITIVE}|none",
    "budget": _POSITIVE,
    "batch": rf"{_COUNT}|full",
    "restarts trials forecast max_weights distil": _COUNT,
    "race": rf"{_COUNT}|none",
    "seed": _WHOLE,
    "folds": rf"(?!1$){_COUNT}",
    "validation": rf"{_PART}|rotating.*",
    "test": _PART,
    "loss": rf"{_PLUGIN}(?:, *{_PLUGIN})*",
    "optimiser order schedule balance augment prefer": _PLUGIN,
    "init": rf"(?:biases +)?{_PLUGIN}",
    "decide": r"(?:threshold|cost)\(.+\)",
    "stop": r"when .+",
    "expect": r".+[<>=].+",
    "time": r"\D.*",
    "encode monotone split network train search candidate": r".*\{.*\}",
    **{name: "|".join(words) for name, words in CHOICES.items()},
}
_SHAPE_OF = {name: shape for names, shape in _SHAPES.items() for name in names.split()}
_SHAPE_IN = {  # where blocks give one name to unlike settings
    ("split", "by"): r"(?:stratified|random|sequential)(?:\(.+\))?|grouped\(.+\)",
    ("search", "by"): r"validation\.\w+",
    ("search", "keep"): "best|blend",
    ("train", "pace"): _PLUGIN,
    ("layer", "pace"): rf"(?:biases +)?{_AMOUNT}|\[.+\]",
}
_TRANSLATED = {  # our plugins that other tools name otherwise, by the setting that takes them
    "optimiser": "plain smoothed_momentum adaptive rprop lbfgs levenberg_marquardt bayesian",
    "loss": "cross_entropy mse mae",
    "init": "glorot he nguyen_widrow",
    "layer": "conv max_pool average_pool batch_norm add",
}

# Other tools' settings that are said in another way here: the reason, the block, the line, the
# shape of its number, and the number that it shows where the user gave none of that shape.
_HABITS = {
    "rate lr learning learning_rate learning_rate_init eta": (
        "the rate belongs to the optimiser",
        "train",
        "optimiser plain(rate = {})",
        _POSITIVE,
        "0.1",
    ),
    "momentum mc": (
        "momentum belongs to the optimiser",
        "train",
        "optimiser momentum(rate = 0.1, momentum = {})",
        _SHARE,
        "0.9",
    ),
    "epochs epoch iterations max_iter max_epochs": (
        "",
        None,
        "stop when epoch >= {}",
        _COUNT,
        "100",
    ),
    "seconds timeout max_time": ("", None, "stop when seconds >= {}", _POSITIVE, "60"),
    "patience max_fail early_stopping": (
        "it watches the rows of `split { validation 20% }`",
        None,
        "stop when patience({})",
        _COUNT,
        "10",
    ),
    "goal desired_error": ("", None, "stop when train.mse < {}", _POSITIVE, "0.001"),
    "shuffle": ("", "train", "order shuffled", "", ""),
    "metrics evaluate": (
        "every run prints its scores, and `expect` checks one",
        None,
        "expect test.accuracy >= 90%",
        "",
        "",
    ),
    "normalise standardise scale scaler": ("", None, "encode {{ numbers: standard }}", "", ""),
    "table": ("", None, "data table {{ ... }}", "", ""),
}
_HABIT_OF = {name: habit for names, habit in _HABITS.items() for name in names.split()}
# Other tools' layers that are said in another way here, by their names without `_`, `1d` or `2d`.
_LAYER_HABITS = {
    "flatten": "`hidden` and `output` see their sources as one flat vector, so remove this line",
    "globalaveragepooling globalaveragepool globalavgpool adaptiveavgpool": (
        "write `layer average_pool(all)`"
    ),
    "globalmaxpooling globalmaxpool adaptivemaxpool": "write `layer max_pool(all)`",
    "concat concatenate cat": "a layer joins its sources itself: name them after its `from`",
    "zeropadding zeropad pad": "a convolution pads for itself: `layer conv(8, padding = same)`",
}
_LAYER_HABIT_OF = {name: text for names, text in _LAYER_HABITS.items() for name in names.split()}
_ARGUMENT_HABITS = {  # of layers: for an argument that a layer lacks, or whose value is wrong
    "activation": "a function follows the brackets: `layer conv(8) relu`",
    "in_channels num_features": "a layer takes that from its source, so remove it",
    "input_shape": "the inputs' shape has a line of its own: `shape [28, 28, 3]`",
    "bias use_bias": "to do without biases, end the line with `{ biases none }`",
    "conv.padding": "`padding = same` adds the zeros that keep the picture's size, such as 1 on "
    "each side for a `size` of 3; `valid` adds none",
    "max_pool.stride max_pool.strides average_pool.stride average_pool.strides": (
        "a pool's tiles do not overlap, so its stride is its `size`"
    ),
    "batch_norm.momentum": "it counts its channels for itself, so `layer batch_norm` is enough",
}
_ARGUMENT_HABIT_OF = {x: text for names, text in _ARGUMENT_HABITS.items() for x in names.split()}
_LAYER_NAMES = re.compile(r"hidden.+|dense|layers|neurons|units|nodes")
_SHARED = {
    "candidate": "close the one before it with `}`",
    "inputs": "all the candidates share it; a layer's `from` can read just some of the columns",
}
_INPUT_LAYER = (
    "the input layer takes its size from the data: remove this line; to choose the columns, "
    "name them outside any block: `inputs a, b`"
)


def unknown(what: str, name: str, span: Span, known: Collection[str]) -> Diagnostic:
    """Reports an unknown word or plugin, with our name for it if it is another tool's."""
    code, message = f"unknown-{what.replace(' ', '-')}", f"unknown {what} `{name}`"
    if ours := translation(name, known):
        return Diagnostic(code, message, span, f"here it is called `{ours}`", replacement=ours)
    if near := nearest(name, known) or translation(name, known, misspelt=True):
        return Diagnostic(code, message, span, f"the nearest name is `{near}`", replacement=near)
    return Diagnostic(code, message, span, f"use {listing(known, 'or')}" if known else None)


def advise_on_layer(name: str) -> str | None:
    """Says what to write for another tool's layer, if it is no layer of its own here."""
    return _LAYER_HABIT_OF.get(re.sub(r"_|[12]d$", "", name.lower()))


def advise_on_layer_argument(layer: str, argument: str) -> str | None:
    """Says what to write for an argument of a layer that is used as another tool would have it."""
    name = argument.lower()
    return _ARGUMENT_HABIT_OF.get(f"{layer}.{name}") or _ARGUMENT_HABIT_OF.get(name)


def advise_on_lone_function(function: str) -> str:
    """Says where an activation belongs that has been given a line of its own."""
    return f"a function ends its layer's line: `hidden 4 {function}` or `layer conv(8) {function}`"


def translation(name: str, known: Collection[str], misspelt: bool = False) -> str | None:
    """Finds the known name that another tool calls `name`."""
    ours = {
        british(other): term
        for term in reversed(list(known))
        for other in _OTHER_NAMES.get(term, "").split()
    }
    return ours.get(nearest(name, ours, _STRICT) or "" if misspelt else british(name))


def belongs(name: str, block: str | None) -> bool:
    """Whether a line may start so, in a block or (None) outside any."""
    return block in COLUMN_BLOCKS or block in homes(_key(name))


def meant(name: str, block: str | None) -> str:
    """Guesses the statement or setting that a line's first word stands for."""
    key = _key(name).rpartition(".")[2]  # MATLAB's `net.trainParam.lr`
    known = SETTINGS.get(block or "", STATEMENTS)
    if homes(key) or key in _HABIT_OF:
        return key
    if _LAYER_NAMES.fullmatch(key):
        return "hidden"
    return (
        translation(key, [*known, *_EVERY_NAME])
        or nearest(key, known)
        or nearest(key, [*_EVERY_NAME, *_HABIT_OF], _STRICT)
        or translation(key, _EVERY_NAME, misspelt=True)
        or key
    )


def unknown_setting(keyword: Word, rest: str, block: str | None) -> Diagnostic:
    """Reports a line's first word. `rest` is the text that follows it."""
    what = "statement" if block in (None, "candidate") else "setting"
    known = SETTINGS[block] if block else STATEMENTS
    name, key, span = meant(keyword.text, block), _key(keyword.text), keyword.span
    fault = Diagnostic(f"unknown-{what}", f"unknown {what} `{keyword}`", span)
    if homes(key):
        place = {None: "outside a block", "candidate": "in a candidate"}.get(block, "in this block")
        fault = Diagnostic("misplaced", f"`{keyword.text.split()[0]}` cannot stand {place}", span)
    if advice := _advise(key, name, as_values(rest), block):
        return replace(fault, help=advice)
    if name not in known:
        return replace(fault, help=f"use {listing(known, 'or')}")
    is_misspelt = nearest(key, [name]) and not translation(key, [name])
    advice = "the nearest name is" if is_misspelt else "here it is called"
    return replace(fault, help=f"{advice} `{name}`", replacement=name)


def _advise(key: str, name: str, rest: str, block: str | None) -> str | None:
    """Gives the line to write, with the user's values, or None if only the word is wrong."""
    numbers = _NUMBER.findall(rest)
    if key in ("and", "or"):
        return f"a condition goes on only if the line before ends in `{key}`"
    if block == "candidate" and homes(name) == [None]:
        return _SHARED.get(name, f"all the candidates share it: move `{name}` outside their blocks")
    if block == "network" and not homes(key) and (advice := _advise_in_network(key, rest)):
        return advice
    if name == "inputs" and (block == "network" or _NUMBER.match(rest)):
        return _INPUT_LAYER
    if name == "train" and block == "split":
        return _advise_other_parts(numbers)
    is_column = rest and block != "network" and not (numbers or _find_function(rest))
    if key in ("output", "outputs") and is_column:
        return f"name the target{', outside any block' if block else ''}: `predict {rest}`"
    if name in ("activation", "transfer", "transferfcn"):
        return f"the function follows the layer's size: `hidden 4 {_find_function(rest) or 'tanh'}`"
    if name == "weights" and not _fits(name, "layer", rest):
        most = rest if re.fullmatch(_COUNT, rest) else "500"
        return f"to limit their number, {_say_where(f'expect weights <= {most}', None, block)}"
    if name == "time" and _NUMBER.match(rest):
        name = "seconds"
    if name == "stop" and block not in homes(name) and not _fits(name, None, rest):
        name = "epochs"
    if name in _HABIT_OF:
        reason, home, line, shape, usual = _HABIT_OF[name]
        fitting = (number for number in numbers if re.fullmatch(shape, number))
        advice = _say_where(line.format(*fitting, usual), home, block)
        return f"{reason}: {advice}" if reason else advice
    is_wrong_hidden = name == "hidden" and (numbers or block != "network") and not _is_layer(rest)
    if is_wrong_hidden or (name == "layer" and means_hidden(rest)):
        return _say_where(hidden_lines(rest), "network", block)
    if block == "network" and not homes(name) and rest.startswith("("):
        return f"a plugin's layer starts with its keyword: `layer {key}{rest}`"
    if not homes(name) or block in homes(name):
        return None
    if homes(name)[0] not in (None, "split"):  # only files and columns take quotes
        rest = rest.replace('"', "")
    rest = translation(rest, _TRANSLATED.get(name, "").split()) or rest
    for home in homes(name):
        if _fits(name, home, rest):
            return _say_where(f"{name} {rest}", home, block)
    return _say_where(example(name, homes(name)[0]), homes(name)[0], block)


def _advise_in_network(key: str, rest: str) -> str | None:
    """Gives advice on a line of `network` that starts with a function or another tool's layer."""
    if not rest and (function := _find_function(key)) and function != "softmax":
        return advise_on_lone_function(function)
    if layer := translation(key, _TRANSLATED["layer"].split()):
        return f"write `layer {layer}{rest if rest.startswith('(') else ''}`"
    if key == "input" and _fits("shape", "network", rest):
        return f"write `shape {rest}`"
    return advise_on_layer(key)


def _fits(name: str, home: str | None, values: str) -> bool:
    """Tells whether these values have a shape that the setting takes in this block."""
    shape = _SHAPE_IN.get((home or "", name)) or _SHAPE_OF.get(name, ".+")
    return bool(re.fullmatch(shape, values, re.IGNORECASE))


def _say_where(line: str, home: str | None, block: str | None) -> str:
    """Says what to write in `block`, or outside it, for a line that belongs in `home`."""
    if home == "layer" and block != "layer":
        line, home = f"hidden {_count_units(line)} tanh {{ {line} }}", "network"
    if home == block:
        return f"write `{line}`"
    line = f"{home} {{ {line} }}" if home else line
    if block == "candidate" and line.split()[0] in SETTINGS[block]:
        return f"write `{line}`"
    is_plainly_outside = home and block != "candidate"
    return f"write `{line}`" if is_plainly_outside else f"write `{line}`, outside any block"


def _count_units(line: str) -> int:
    """Counts the units of the layer that a setting's list or matrix describes. It is 4 without."""
    if rows := re.findall(r"\[[^\[\]]*\]", line):
        return len(rows) if line.count("[") > 1 else rows[0].count(",") + 1
    return 4


def _advise_other_parts(numbers: list[str]) -> str:
    """Says how to get the share of training rows that `split { train 70% }` asks for."""
    stated = numbers[0] if numbers else ""
    share = float(stated.removesuffix("%") or 0)
    percent = share if stated.endswith("%") or share >= 1 else 100 * share
    left = 100 - percent if 0 < percent <= 100 else 30
    parts = [f"validation {left / 2:g}%; test {left / 2:g}%", f"validation none; test {left:g}%"]
    lines = listing((f"split {{ {part} }}" for part in parts), "or")
    return f"training takes the rows that the other parts leave: state only those, as in {lines}"


def as_values(text: str) -> str:
    """Rewrites what follows a setting's name in another tool as our values, or drops it if long."""
    text = re.sub(r"['‘`](.*?)['’`]", r'"\1"', text.lstrip("=: \t")[: _LONGEST + 1])
    return text if len(text) <= _LONGEST and "\n" not in text else ""


def _is_layer(rest: str) -> bool:
    return bool(re.match(r"([1-9]\d*|auto) +(?!neuron|unit|node)[a-z]", rest, re.IGNORECASE))


def means_hidden(rest: str) -> bool:
    """Whether what follows `layer` describes a plain layer, by its size or its function."""
    sized = re.match(r"\W*(\d|(auto|dense|hidden|units|size)\b)", rest, re.IGNORECASE)
    return bool(sized or _find_function(rest.partition("(")[0]))


def hidden_lines(rest: str, functions: Collection[str] = _FUNCTIONS) -> str:
    """Writes `hidden` lines for the sizes and the function that this text names, in any order."""
    rest = rest[:_LONGEST]
    sizes = re.findall(r"(?<![\w.])(?:[1-9]\d*|auto)\b(?!\.\d)", re.split(r",\s*\w+\s*=", rest)[0])
    function = _find_function(rest, functions) or "tanh"
    if function == "softmax":
        return "output softmax"
    return "; ".join(f"hidden {size} {function}" for size in sizes[:5] or ["4"])


def _find_function(rest: str, functions: Collection[str] = _FUNCTIONS) -> str | None:
    words = re.findall(r"\w+", rest.lower())
    names = (word if word in functions else translation(word, functions) for word in words)
    return next(filter(None, names), None)


def _key(name: str) -> str:
    """Returns a line's first word in our spelling. A typed table is one token, so it is split."""
    return british(name.split(maxsplit=1)[0]) if name.strip() else ""
