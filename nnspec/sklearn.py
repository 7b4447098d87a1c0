"""Specs as scikit-learn estimators."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nnspec import api
from nnspec.arrays import Array, Floats
from nnspec.compiler import Compilation
from nnspec.compiler.recipe.expansion import wants_recipe
from nnspec.compiler.settings.reading import read_settings
from nnspec.compiler.settings.supplied import bare_word, block, call, column, statement
from nnspec.diagnostics import Diagnostic, SpecError, error, warn_of
from nnspec.language.printer import spec_text
from nnspec.language.tree import Statement, Value
from nnspec.model import Answer, Model
from nnspec.registry import Plugins, check_plugins, load_registry, plugin_files
from nnspec.support.copies import PickledCopy
from nnspec.table import Table, TextColumn, Vocabulary, numbered, table_from
from nnspec.table.frames import cell_to_text
from nnspec.table.pictures import holds_pictures
from nnspec.wording import listed

__all__ = ["SpecClassifier", "SpecRegressor"]

_LEAKS = ("copy-of-target", "sum-of-inputs")


class _SpecEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        spec: str = "",
        *,
        random_state: Any = None,
        engine: str = "native",
        n_jobs: int | None = None,
        plugins: Plugins = (),
        budget: float | None = None,
        max_weights: int | None = None,
        progress: bool = True,
    ) -> None:
        self.spec = spec
        self.random_state = random_state
        self.engine = engine
        self.n_jobs = n_jobs
        self.plugins = plugins
        self.budget = budget
        self.max_weights = max_weights
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Holds a copy of any plugins given as objects, which pickle would only name."""
        state: dict[str, Any] = super().__getstate__()
        given = self.plugins if isinstance(self.plugins, list | tuple) else [self.plugins]
        has_objects = any(isinstance(item, Mapping) for item in given)
        return state | {"plugins": PickledCopy(self.plugins)} if has_objects else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_copy = isinstance(plugins := state["plugins"], PickledCopy)
        super().__setstate__(state | {"plugins": plugins.value if is_copy else plugins})

    def _validate_inputs(self, X: Any, *, reset: bool) -> Any:
        """Returns X with names. A frame keeps its text and dates; an array is numbers or pixels."""
        if holds_pictures(X):
            table = table_from(X)
            if reset:
                self.n_features_in_ = len(table.names)
                self.__dict__.pop("feature_names_in_", None)
            return table
        if not hasattr(X, "columns"):
            options = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
            series = list(validate_data(self, X, reset=reset, **options).T)
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
            labels = list(getattr(X, "column_names", X.columns))  # Arrow's `columns` are arrays
            if labels == list(getattr(self, "feature_names_in_", ())):
                return X
            series = [X[label] for label in labels]
        names = getattr(self, "feature_names_in_", numbered("x", self.n_features_in_))
        return dict(zip(names, series, strict=True))

    def _train(
        self,
        inputs: Table,
        targets: list[Array],
        sample_weight: Any,
        classes: Vocabulary | None = None,
    ) -> None:
        """Trains `model_`. With `classes`, the one target holds indexes into them."""
        check_consistent_length(range(len(inputs)), *targets)
        kind = "class" if classes else "number"
        began, plugins = time.time(), check_plugins(self.plugins)
        spec = Compilation.from_text(self.spec, "<spec>", Path(), load_registry(plugins))
        names, implied = _name_targets(spec, list(inputs.names), len(targets), kind)
        if "split" not in spec.settings:  # scikit-learn holds out its own test rows
            implied.append(block("split", {"test": "none"}))
        weights, train = {}, dict[str, object](budget=_check_budget(spec, self.budget))
        train["max_weights"] = _check_max_weights(spec, self.max_weights)
        if sample_weight is not None:
            [name] = _make_unique(["sample_weight"], [*inputs.names, *names])
            train["balance"] = _balance_rows(spec, name)
            weights = {name: _check_weights(sample_weight, len(inputs))}
        implied += [block("train", train)] if any(train.values()) else []
        added = list(table_from({**weights, **dict(zip(names, targets, strict=True))}).columns)
        if classes:
            added[-1] = TextColumn(names[0], targets[0], inputs.places, vocabulary=classes)
        data = replace(inputs, columns=(*inputs.columns, *added))
        for row_weights in weights.values():
            data = data.take(row_weights > 0)  # or rows of no weight would teach the encoders
        spec = self._complete(spec, implied, data)
        program = api.build_program(spec, self._draw_seed(), plugin_files(plugins), began)
        jobs = effective_n_jobs(self.n_jobs)
        result = program.run(engine=self.engine, jobs=jobs, progress=self.progress)
        if result.model is None:
            raise SpecError(*(fault for fault in result.diagnostics if fault.severity == "error"))
        if result.model.history_notes():
            cause, advice = _explain_earlier_rows(result.model)
            message = f"{cause}, so the estimator's `predict` will refuse it"
            warn_of([Diagnostic("wrong-call", message, None, advice, "warning")])
        self.model_, self.scores_ = result.model, result.scores
        self.diagnostics_, self.discovered_ = result.diagnostics, result.discovered
        for failed in (x for x in result.expectations if not x.passed):
            scores = ", ".join(f"{name} is {value:.6g}" for name, value in failed.found.items())
            message = f"`expect {failed.text}` failed: {scores}"
            warn_of([Diagnostic("failed-expect", message, severity="warning")])

    def _complete(self, spec: Compilation, implied: list[Statement], data: Table) -> Compilation:
        """Lays the spec over the statements that `fit` implies, and gives it the rows.

        That unnamed columns give y away is only a warning, since scikit-learn's own checks fit y
        to a column of X.
        """
        settings = spec.settings.over(read_settings(implied, spec.registry, "caller"))
        text = spec_text(replace(spec.tree, statements=tuple(settings.to_statements())))
        tolerated = () if hasattr(self, "feature_names_in_") or "inputs" in settings else _LEAKS
        return replace(spec, text=text, settings=settings, table=data, tolerated=tolerated)

    def _draw_seed(self) -> int | None:
        """Returns the seed that `random_state` stands for. None leaves it to the spec."""
        if self.random_state is None or isinstance(self.random_state, int | np.integer):
            return None if self.random_state is None else int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _answers(self, X: Any) -> list[Answer]:
        check_is_fitted(self, "model_")
        rows = self._validate_inputs(X, reset=False)
        if self.model_.history_notes():
            cause, advice = _explain_earlier_rows(self.model_)
            message = f"an estimator answers each row of X by itself, but {cause}"
            raise error("wrong-call", message, help=advice)
        return self.model_.answer_raw_rows(rows)


class SpecClassifier(ClassifierMixin, _SpecEstimator):  # type: ignore[misc]
    """A network that learns classes. `spec` is a spec's text, and by default the tuned recipe.

    X and y take the place of its `data`. An array's columns are `x1`, `x2`..., and the target is
    `y` unless the spec has a `predict`. After `fit`, `model_` can be saved and exported, and
    `scores_` and `diagnostics_` are those of the run. `sample_weight` weights the rows as
    `balance rows` does. `budget` gives the recipe about so many seconds, `max_weights` limits the
    model's parameters, and a long `fit` shows its `progress` on a terminal or in a notebook.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        inputs = table_from(self._validate_inputs(X, reset=True))
        y = column_or_1d(_require_y(y), warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_, indexes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, so there is nothing to learn")
        self._labels = _spell_classes(self.classes_)
        classes = _make_vocabulary(self._labels, are_strings=isinstance(self.classes_[0], str))
        self._train(inputs, [indexes], sample_weight, classes)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Returns each class's probability. A code with none, as `ordinal`, gives its choice 1."""
        [answer] = self._answers(X)
        return self._order_probabilities(answer)

    def predict(self, X: Any) -> Array:
        """Returns the model's class, or the likeliest where that is ambiguous or not in y."""
        [answer] = self._answers(X)
        known = self.model_.encoding.targets[0].classes
        places = np.array([*_find_indexes(known, self._labels), -1])[answer.value.astype(np.intp)]
        if places.min() < 0:
            places = np.where(places < 0, self._order_probabilities(answer).argmax(axis=1), places)
        return np.asarray(self.classes_[places])

    def _order_probabilities(self, answer: Answer) -> Floats:
        """Returns probabilities in the order of `classes_`. A class with no weight gets 0."""
        assert answer.strengths is not None
        chances = answer.probabilities
        if chances is None:
            chances = np.eye(answer.strengths.shape[1])[answer.strengths.argmax(axis=1)]
        known = self.model_.encoding.targets[0].classes
        return np.pad(chances, [(0, 0), (0, 1)])[:, _find_indexes(self._labels, known)]


class SpecRegressor(RegressorMixin, _SpecEstimator):  # type: ignore[misc]
    """A network that learns numbers; see `SpecClassifier`. Several targets are `y1`, `y2`..."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        inputs = table_from(self._validate_inputs(X, reset=True))
        y = check_array(_require_y(y), ensure_2d=False, dtype=np.float64, input_name="y")
        self._flat = y.ndim == 1
        self._train(inputs, list(y.reshape(len(y), -1).T), sample_weight)
        return self

    def predict(self, X: Any) -> Floats:
        values = np.column_stack([answer.value for answer in self._answers(X)])
        return values[:, 0] if self._flat else values


def _explain_earlier_rows(model: Model) -> tuple[str, str]:
    """Returns why a model needs earlier rows, and how to get its answers without the estimator."""
    if steps := model.source.forecast:
        targets = listed([target.name for target in model.encoding.targets])
        advice = f"call `model_.forecast(rows, {steps})`, where the rows have X and also {targets}"
        return "a spec with `forecast` reads earlier rows", advice
    advice = "call `model_.predict`, which leaves the first rows blank, with any y that it reads"
    return "the spec reads earlier rows", advice


def _require_y(y: Any) -> Any:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    return y


def _spell_classes(classes: Array) -> list[str]:
    """Spells the classes, or numbers them where spelling would merge two or make one missing."""
    spelt = [cell_to_text(value) for value in classes.tolist()]
    distinct = len(set(spelt) - {"", "?"}) == len(spelt)
    return spelt if distinct else numbered("class", len(spelt))


def _make_vocabulary(labels: list[str], are_strings: bool) -> Vocabulary:
    """Has the classes read as any column is, unless one such as `NA` would then be missing."""
    is_lossy = set(table_from({"y": labels})["y"].labels().present) != set(labels)
    return Vocabulary(tuple(labels), declared=is_lossy, are_strings=are_strings, shows_marks=False)


def _find_indexes(labels: Iterable[str], among: Iterable[str]) -> list[int]:
    """Returns each label's index among the others, or -1."""
    indexes = {label: index for index, label in enumerate(among)}
    return [indexes.get(label, -1) for label in labels]


def _name_targets(
    spec: Compilation, inputs: list[str], count: int, kind: str
) -> tuple[list[str], list[Statement]]:
    """Returns the names of y's columns, and a `predict` for them unless the spec has one."""
    stated = [value for setting in spec.settings.all("predict") for value in setting.line.values]
    if not stated:
        names = _make_unique(["y"] if count == 1 else numbered("y", count), inputs)
        return names, [statement("predict", *map(column, names), alias=bare_word(kind))]
    names = [getattr(value, "text", "") for value in stated]
    if len(names) != count or "" in names or {*names} & {*inputs}:
        message = "`predict` must name each column of y, and none of X"
        raise error("wrong-call", message, help="leave `predict` out of the spec")
    return names, []


def _make_unique(names: list[str], taken: list[str]) -> list[str]:
    while {*names} & {name.lower() for name in taken}:
        names = [f"{name}_" for name in names]
    return names


def _check_weights(sample_weight: Any, rows: int) -> Floats:
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights: Floats = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {rows:,} rows")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, nor may every weight be zero")
    return weights


def _check_budget(spec: Compilation, budget: Any) -> float | None:
    if budget is None:
        return None
    if not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        raise error("wrong-call", "`budget` must be a number of seconds above 0, or None")
    if "train.budget" in spec.settings:
        message = "the spec and the estimator both have a `budget`"
        raise error("wrong-call", message, help="leave one of them out")
    if not wants_recipe(spec.settings):
        message = "`budget` sizes the recipe, but the spec states a network or an optimiser"
        raise error("wrong-call", message, help="write `stop when seconds >= N` in the spec")
    return float(budget)


def _check_max_weights(spec: Compilation, limit: Any) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, Integral) or int(limit) < 1:
        raise error("wrong-call", "`max_weights` must be a whole number above 0, or None")
    if "train.max_weights" in spec.settings:
        message = "the spec and the estimator both have a `max_weights`"
        raise error("wrong-call", message, help="leave one of them out")
    return int(limit)


def _balance_rows(spec: Compilation, name: str) -> Value:
    """Builds the `balance` that weights the rows by this column."""
    candidates = (candidate.block for candidate in spec.settings.all("candidate"))
    if any("train.balance" in settings for settings in (spec.settings, *candidates)):
        message = "the spec's `balance` and `sample_weight` would both weight the rows"
        raise error("wrong-call", message, help="leave one of them out")
    return call("rows", column(name))
