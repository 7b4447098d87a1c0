"""What to say about a name that the language does not know."""

from collections.abc import Collection

from nnspec.diagnostics import Diagnostic, Span, nearest
from nnspec.language.vocabulary import british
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
    "data": "dataset load file read",
    "network": "model net architecture sequential",
    "loss": "cost criterion loss_function performfcn",
}

STRICT = 0.8  # other tools have so many names that a loose likeness to one means nothing


def unknown(what: str, name: str, span: Span, known: Collection[str]) -> Diagnostic:
    """The error for a word of the language or a plugin's name, with ours for another tool's."""
    code, message = f"unknown-{what.replace(' ', '-')}", f"unknown {what} `{name}`"
    if ours := translation(name, known):
        return Diagnostic(code, message, span, f"here it is called `{ours}`", replacement=ours)
    if near := nearest(name, known) or translation(name, known, misspelt=True):
        return Diagnostic(code, message, span, f"the nearest name is `{near}`", replacement=near)
    return Diagnostic(code, message, span, f"use {listing(known, 'or')}" if known else None)


def translation(name: str, known: Collection[str], misspelt: bool = False) -> str | None:
    """The known name that another tool calls `name`."""
    ours = {
        british(other): each
        for each in reversed(list(known))
        for other in _OTHER_NAMES.get(each, "").split()
    }
    return ours.get(nearest(name, ours, STRICT) or "" if misspelt else british(name))
