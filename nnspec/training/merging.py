"""Several networks as one, whose output net inputs are a weighted sum of theirs.

Their layers stand side by side on the union of their input forms, under one output layer.
"""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding, Field, Form, Gap, Lookup, OneHot, Window
from nnspec.encoding.forms import LearntLookup, columns_of
from nnspec.encoding.stored import store
from nnspec.engines import TrainedNetwork
from nnspec.formula import Formula
from nnspec.formula.node import ONE, variable
from nnspec.network.layers import Head, Layer, LayerSource, Network
from nnspec.plan import Plan
from nnspec.training.ensemble import TrainedPlan, usable_restarts
from nnspec.training.scoring import Evaluator

LATER_STEPS = 8  # of a blend's path after its kept epoch; each holds all the candidates' weights

_IDENTITY = Formula({"value": variable("x"), "slope": ONE})


def merge(candidates: Sequence[TrainedPlan]) -> tuple[Evaluator, Sequence[TrainedNetwork]]:
    """Merges the candidates into one network, and returns its evaluator and merged restarts.

    A merged restart has the first candidate's rows and curves, and diverged if any candidate did.
    """
    leader, *others = candidates
    if not others:
        return leader.evaluator, leader.restarts
    merger, restarts = NetworkMerger(candidates), []
    numbered = [{network.restart: network for network in x.restarts} for x in candidates]
    usable = {network for x in candidates for network in usable_restarts(x.restarts)}
    for first in leader.restarts:
        parts = [networks[first.restart] for networks in numbered if first.restart in networks]
        if failures := [part.stopped for part in parts if part.stopped.diverged]:
            nothing = np.full(merger.network.weight_count, np.nan)
            restarts.append(replace(first, weights=nothing, stopped=failures[0], path=()))
        elif len(parts) == len(candidates) and usable.issuperset(parts):
            weights = merger.weights([part.weights for part in parts])
            path = _merge_weight_histories(parts, merger)
            restarts.append(replace(first, weights=weights, path=path))
    evaluator = most_precise_evaluator(candidates)
    evaluator = replace(evaluator, network=merger.network, encoding=merger.encoding)
    return evaluator, restarts


def merge_plans(candidates: Sequence[TrainedPlan]) -> Plan:
    """Returns a plan with the merged network's layers, from which a model reads their settings."""
    plan = candidates[0].plan
    if len(candidates) == 1:
        return plan
    layers = [(owner, layer) for owner in candidates for layer in owner.plan.layers[:-1]]
    hidden = (replace(layer, name=_merged_layer_name(owner, layer.name)) for owner, layer in layers)
    has_biases = any(candidate.plan.layers[-1].has_biases for candidate in candidates)
    output = replace(plan.layers[-1], mask=None, has_biases=has_biases)
    made = {x.name: x for candidate in candidates for x in candidate.plan.data.derived}
    data = replace(plan.data, derived=tuple(made.values()))
    return replace(plan, data=data, layers=(*hidden, output))


def most_precise_evaluator(candidates: Iterable[TrainedPlan]) -> Evaluator:
    """Returns the evaluator of the first candidate in double precision, or else of the first."""
    evaluators = (candidate.evaluator for candidate in candidates)
    return max(evaluators, key=lambda evaluator: evaluator.examples.dtype.itemsize)


def have_same_columns(first: Encoding, second: Encoding) -> bool:
    """Tells whether two encodings have the same windows, and agree on each column's kind."""
    kinds = [{field.name: field.kind for field in x.fields} for x in (first, second)]
    alphabets = [{form.column: form.alphabet for form in x.windows} for x in (first, second)]
    agree = all(kinds[1].get(name, kind) == kind for name, kind in kinds[0].items())
    return agree and alphabets[0] == alphabets[1]


class NetworkMerger:
    """Builds one network from several candidates, which share their targets."""

    def __init__(self, candidates: Sequence[TrainedPlan]) -> None:
        self._candidates = candidates
        self.encoding = _merge_encodings([candidate.evaluator.encoding for candidate in candidates])
        self._fields = {field.name: field for field in self.encoding.fields}
        keys = map(_make_form_equality_key, self.encoding.forms)
        self._units = dict(zip(keys, self.encoding.form_units, strict=True))
        self._recoders: dict[str, tuple[Layer, Floats]] = {}
        hidden: list[Layer] = [
            replace(
                layer,
                name=_merged_layer_name(candidate, layer.name),
                sources=_join_adjacent_ranges(self._find_merged_sources(candidate, layer)),
            )
            for candidate in candidates
            for layer in candidate.evaluator.network.layers[:-1]
        ]
        feeds = [self._find_merged_sources(x, x.evaluator.network.output) for x in candidates]
        distinct = dict.fromkeys(source for feed in feeds for source in feed)
        names = [source for source in distinct if isinstance(source, str)]
        units = sorted({unit for run in distinct if isinstance(run, range) for unit in run})
        sources = (*_join_adjacent_ranges(range(unit, unit + 1) for unit in units), *names)
        output = replace(candidates[0].evaluator.network.output, name="output", sources=sources)
        recoders = [layer for layer, _ in self._recoders.values()]
        shape = max(candidate.evaluator.network.input_shape for candidate in candidates)
        self.network = Network(self.encoding.input_size, (*recoders, *hidden, output), shape)
        spans = dict(self.network.source_spans(output))

        def columns(source: LayerSource) -> Indexes:
            if isinstance(source, range):
                return np.searchsorted(units, source)
            return np.arange(spans[source].start, spans[source].stop)

        # Where the weights of each candidate's output layer go among those of the merged one.
        self._columns = [np.concatenate(list(map(columns, feed))) for feed in feeds]

    def weights(self, members: Sequence[Floats]) -> Floats:
        """Returns the merged network's flat weights, given those of each candidate."""
        flat = np.zeros(self.network.weight_count, np.result_type(*members))
        merged = self.network.unpack(flat)
        for name, (_, codes) in self._recoders.items():
            merged[name]["weights"][...] = (codes[:-1] - codes[-1]).T
            merged[name]["biases"][...] = codes[-1]
        parts = zip(self._candidates, members, self._columns, strict=True)
        for candidate, weights, columns in parts:
            *hidden, (_, output) = candidate.evaluator.network.unpack(weights).items()
            for layer, parameters in hidden:
                for name, values in parameters.items():
                    merged[_merged_layer_name(candidate, layer)][name][...] = values
            shares = np.repeat(candidate.shares, [head.size for head in self.network.output.heads])
            np.add.at(merged["output"]["weights"].T, columns, output["weights"].T * shares)
            merged["output"]["biases"] += output["biases"] * shares
        return flat

    def _find_merged_sources(self, candidate: TrainedPlan, layer: Layer) -> list[LayerSource]:
        encoding, sources = candidate.evaluator.encoding, list[LayerSource]()
        placed = list(zip(encoding.forms, encoding.form_units, strict=True))
        for source in layer.sources:
            if isinstance(source, str):
                sources.append(_merged_layer_name(candidate, source))
            else:
                forms = (form for form, units in placed if units and units.start in source)
                sources += [self._find_form_source(candidate, form) for form in forms]
        return sources

    def _find_form_source(self, candidate: TrainedPlan, form: Form) -> LayerSource:
        """Returns where the merged network has a form's units: an input range or a layer's name."""
        stand_in = _find_form_covering_units(form, self._fields, self.encoding.windows)
        units = self._units[_make_form_equality_key(stand_in)]
        if isinstance(form, OneHot | Lookup) and isinstance(stand_in, OneHot) and stand_in != form:
            number = candidate.evaluator.encoding.forms.index(form) + 1
            name = _merged_layer_name(candidate, f"code {number}")
            layer = Layer(name, (units,), (Head(form.size, "linear", _IDENTITY),))
            categories = self._fields[form.column].categories
            self._recoders[name] = layer, _encode_categories(form, categories)
            return name
        margin = (len(units) - form.size) // 2  # a narrow window is the middle of the widest
        return units[margin : margin + form.size]


def _merged_layer_name(candidate: TrainedPlan, layer: str) -> str:
    return f"{candidate.name}.{layer}"


def _merge_weight_histories(
    parts: Sequence[TrainedNetwork], merger: NetworkMerger
) -> tuple[tuple[int, Floats], ...]:
    """Returns the merged network's weights at the epochs that the first candidate recorded.

    The other candidates' epochs are rescaled so that their kept and last epochs match the first's.
    """
    if not all(part.path for part in parts):
        return ()
    kept, last = parts[0].stopped.kept_epoch, parts[0].stopped.epoch

    def weights_at(part: TrainedNetwork, epoch: int) -> Floats:
        milestones = 0, part.stopped.kept_epoch, part.stopped.epoch
        wanted = np.interp(epoch, (0, kept, last), milestones)
        return min(part.path, key=lambda step: abs(step[0] - wanted))[1]

    epochs = [epoch for epoch, _ in parts[0].path if epoch < kept]
    later = [epoch for epoch, _ in parts[0].path if epoch > kept]
    epochs += later[:: -(len(later) // LATER_STEPS + 1)][::-1]
    return tuple((x, merger.weights([weights_at(part, x) for part in parts])) for x in epochs)


def _merge_encodings(encodings: Sequence[Encoding]) -> Encoding:
    """Returns an encoding that has each distinct form once, with a column's forms together."""
    widest = max(encodings, key=lambda encoding: len(encoding.fields))
    fields = {field.name: field for field in widest.fields}
    for field in (field for x in encodings if x is not widest for field in x.fields):
        first = fields.get(field.name, field)
        categories = dict.fromkeys([*first.categories, *field.categories])
        fields[field.name] = replace(first, categories=tuple(categories))
    windows = [window for encoding in encodings for window in encoding.windows]
    stand_ins = (
        _find_form_covering_units(form, fields, windows) for x in encodings for form in x.forms
    )
    forms = {_make_form_equality_key(form): form for form in stand_ins}.values()
    places = {name: place for place, name in enumerate(fields)}
    ordered = sorted(forms, key=lambda form: (places[columns_of(form)[0]], isinstance(form, Gap)))
    return replace(encodings[0], fields=tuple(fields.values()), forms=tuple(ordered))


def _make_form_equality_key(form: Form) -> Hashable:
    """Returns a key that is equal for equal forms, whose formulas cannot be hashed."""
    return form if isinstance(form, Lookup) else json.dumps(store(form))


def _find_form_covering_units(
    form: Form, fields: Mapping[str, Field], windows: Iterable[Window]
) -> Form:
    """Returns a form whose units include this form's: itself, a wider window or a full one-hot."""
    if isinstance(form, Window):
        return max((x for x in windows if x.column == form.column), key=lambda x: x.width)
    if isinstance(form, OneHot | Lookup) and form.categories != fields[form.column].categories:
        if isinstance(form, LearntLookup):  # it stays a table, which each restart learns again
            known = dict(zip(form.categories, form.codes, strict=True))
            categories = fields[form.column].categories
            codes = tuple(known.get(name, form.neutral) for name in categories)
            return replace(form, categories=categories, codes=codes)
        return OneHot(form.column, fields[form.column].categories, missing_unit=True)
    return form


def _encode_categories(form: OneHot | Lookup, categories: Sequence[str]) -> Floats:
    """Returns the form's units for each category, then for a missing and for an unseen one."""
    count = len(form.categories)
    if isinstance(form, Lookup):
        table = form.table
    else:
        table = np.where(np.eye(count + 2, form.size), form.on, form.off)
    places = {name: place for place, name in enumerate(form.categories)}
    return table[[*(places.get(name, count + 1) for name in categories), count, count + 1]]


def _join_adjacent_ranges(sources: Iterable[LayerSource]) -> tuple[LayerSource, ...]:
    runs: list[LayerSource] = []
    for source in sources:
        last = runs[-1] if runs else None
        if isinstance(last, range) and isinstance(source, range) and last.stop == source.start:
            runs[-1] = range(last.start, source.stop)
        else:
            runs.append(source)
    return tuple(runs)
