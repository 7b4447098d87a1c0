"""What to say about a name that the language does not know."""

from collections.abc import Collection, Iterable

from nnspec.diagnostics import Diagnostic, Span, nearest
from nnspec.language.vocabulary import SETTINGS, STATEMENTS, example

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
    "mse": "mean_squared_error squared_error l2",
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
    "seed": "random_state",
    "restarts": "rep n_init",
    "folds": "cv kfold",
    "separator": "sep delimiter",
    "skip": "skiprows",
    "missing": "na_values",
    "accuracy": "acc",
    "validation": "val valid dev",
    "epoch": "epochs iterations iteration",
    "seconds": "time",
    "predict": "target label",
    "inputs": "features",
    "ignore": "drop exclude",
    "data": "dataset load",
    "network": "model layers",
    "hidden": "dense layer",
}

# Settings of other tools that are said in another way here.
_ELSEWHERE = {
    "the rate belongs to the optimiser: `optimiser adam(rate = 0.01)`": (
        "rate lr learning_rate learning_rate_init eta"
    ),
    "momentum belongs to the optimiser: `optimiser momentum(rate = 0.1, momentum = 0.9)`": (
        "momentum mc"
    ),
    "write `stop when epoch >= 100`, outside any block": "epochs epoch max_iter max_epochs",
    "write `stop when patience(10)`, outside any block": "patience max_fail early_stopping",
    "write `stop when train.mse < 0.001`, outside any block": "goal desired_error",
    "the function follows the layer's size: `hidden 4 tanh`": "activation transfer",
}


def listing(names: Iterable[str], conjunction: str = "and", most: int = 24) -> str:
    """`a`, `b` and `c`."""
    every = list(names)
    shown = [f"`{name}`" for name in every[:most]]
    if len(every) > most:
        shown.append(f"{len(every) - most:,} more")
    return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def unknown(what: str, name: str, span: Span, known: Collection[str]) -> Diagnostic:
    """The error for a word of the language or a plugin's name, with ours for another tool's."""
    code, message = f"unknown-{what.replace(' ', '-')}", f"unknown {what} `{name}`"
    if ours := _translation(name, known):
        return Diagnostic(code, message, span, f"here it is called `{ours}`", replacement=ours)
    if near := nearest(name, known):
        return Diagnostic(code, message, span, f"the nearest name is `{near}`", replacement=near)
    theirs = [other for ours in known for other in _OTHER_NAMES.get(ours, "").split()]
    if ours := _translation(nearest(name, theirs) or "", known):
        return Diagnostic(code, message, span, f"the nearest name is `{ours}`", replacement=ours)
    return Diagnostic(code, message, span, f"use {listing(known, 'or')}" if known else None)


def unknown_setting(name: str, span: Span, block: str | None) -> Diagnostic:
    """The error for a line's first word, in a block or (None) outside any."""
    what, known = ("setting", SETTINGS[block]) if block else ("statement", STATEMENTS)
    if home := _home(name.lower(), block):
        place = "in this block" if block else "outside a block"
        return Diagnostic("misplaced", f"`{name}` cannot stand {place}", span, home)
    plain = unknown(what, name, span, known)
    habits = {word: advice for advice, words in _ELSEWHERE.items() for word in words.split()}
    habit = nearest(name, [*known, *habits])
    if habit in habits and not _translation(name, known):
        return Diagnostic(plain.code, plain.message, span, habits[habit])
    return plain


def _translation(name: str, known: Collection[str]) -> str | None:
    return next(
        (ours for ours in known if name.lower() in _OTHER_NAMES.get(ours, "").split()), None
    )


def _home(name: str, block: str | None) -> str | None:
    if block and name in STATEMENTS:
        return "it is a statement of its own: close the block before it"
    for home, settings in SETTINGS.items():
        if name in settings:
            opening = "hidden 4 tanh" if home == "layer" else home
            return f"write `{opening} {{ {example(name, home)} }}`"
    return None
