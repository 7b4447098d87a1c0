"""Several networks as one, whose output net inputs are a weighted sum of theirs.

Their layers stand side by side on the union of their input forms, under one output layer.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoding, Field, Form, Gap, Lookup, OneHot, Window
from nnspec.encoding.forms import columns_of
from nnspec.encoding.stored import store
from nnspec.formula import Formula
from nnspec.formula.node import ONE, variable
from nnspec.network import AnyLayer, Head, Layer, LayerSource, Network

_IDENTITY = Formula({"value": variable("x"), "slope": ONE})


@dataclass(frozen=True, eq=False)
class Ingredient:
    name: str
    encoding: Encoding
    network: Network
    shares: Floats  # one for each target

    def renamed(self, layer: str) -> str:
        return f"{self.name}.{layer}"


def read_alike(first: Encoding, second: Encoding) -> bool:
    """Whether one model can read the raw columns for both."""
    kinds = [{field.name: field.kind for field in each.fields} for each in (first, second)]
    alphabets = [{form.column: form.alphabet for form in each.windows} for each in (first, second)]
    return kinds[0] == kinds[1] and alphabets[0] == alphabets[1]


class Merger:
    """The merged encoding and network. The ingredients must `read_alike`, and share targets."""

    def __init__(self, ingredients: Sequence[Ingredient]) -> None:
        self.ingredients = ingredients
        self.encoding = _union([each.encoding for each in ingredients])
        self._fields = {field.name: field for field in self.encoding.fields}
        keys = map(_key, self.encoding.forms)
        self._units = dict(zip(keys, self.encoding.form_units, strict=True))
        self._recoders: dict[str, tuple[Layer, Floats]] = {}
        hidden: list[AnyLayer] = [
            replace(layer, name=each.renamed(layer.name), sources=_runs(self._sources(each, layer)))
            for each in ingredients
            for layer in each.network.layers[:-1]
        ]
        feeds = [self._sources(each, each.network.output) for each in ingredients]
        distinct = dict.fromkeys(source for own in feeds for source in own)
        names = [each for each in distinct if isinstance(each, str)]
        units = sorted({unit for each in distinct if isinstance(each, range) for unit in each})
        sources = (*_runs(range(unit, unit + 1) for unit in units), *names)
        output = replace(ingredients[0].network.output, name="output", sources=sources)
        recoders = [layer for layer, _ in self._recoders.values()]
        self.network = Network(self.encoding.input_size, (*recoders, *hidden, output))
        spans = dict(self.network.source_spans(output))

        def columns(source: LayerSource) -> Indexes:
            if isinstance(source, range):
                return np.searchsorted(units, source)
            return np.arange(spans[source].start, spans[source].stop)

        # Where the weights of each ingredient's output layer go among those of the merged one.
        self._columns = [np.concatenate(list(map(columns, own))) for own in feeds]

    def weights(self, members: Sequence[Floats]) -> Floats:
        """The merged network's flat weights, from those of each ingredient."""
        flat = np.zeros(self.network.weight_count, np.result_type(*members))
        merged = self.network.unpack(flat)
        for name, (_, codes) in self._recoders.items():
            merged[name]["weights"][...] = (codes[:-1] - codes[-1]).T
            merged[name]["biases"][...] = codes[-1]
        for each, weights, columns in zip(self.ingredients, members, self._columns, strict=True):
            *hidden, (_, output) = each.network.unpack(weights).items()
            for layer, parameters in hidden:
                for name, values in parameters.items():
                    merged[each.renamed(layer)][name][...] = values
            shares = np.repeat(each.shares, [head.size for head in self.network.output.heads])
            np.add.at(merged["output"]["weights"].T, columns, output["weights"].T * shares)
            merged["output"]["biases"] += output["biases"] * shares
        return flat

    def _sources(self, ingredient: Ingredient, layer: AnyLayer) -> list[LayerSource]:
        """What the layer reads in the merged network, in its own order."""
        encoding, found = ingredient.encoding, list[LayerSource]()
        placed = list(zip(encoding.forms, encoding.form_units, strict=True))
        for source in layer.sources:
            if isinstance(source, str):
                found.append(ingredient.renamed(source))
            else:
                forms = (form for form, units in placed if units and units.start in source)
                found += [self._source(ingredient, form) for form in forms]
        return found

    def _source(self, ingredient: Ingredient, form: Form) -> LayerSource:
        stand_in = _stand_in(form, self._fields, self.encoding.windows)
        units = self._units[_key(stand_in)]
        if isinstance(form, OneHot | Lookup) and stand_in != form:
            name = ingredient.renamed(f"code {ingredient.encoding.forms.index(form) + 1}")
            layer = Layer(name, (units,), (Head(form.size, "linear", _IDENTITY),))
            self._recoders[name] = layer, _codes(form, self._fields[form.column].categories)
            return name
        margin = (len(units) - form.size) // 2  # a narrow window is the middle of the widest
        return units[margin : margin + form.size]


def _union(encodings: Sequence[Encoding]) -> Encoding:
    """Has each distinct form once, with those of a column together."""
    fields = {field.name: field for field in encodings[0].fields}
    for field in (field for each in encodings[1:] for field in each.fields):
        categories = dict.fromkeys([*fields[field.name].categories, *field.categories])
        fields[field.name] = replace(fields[field.name], categories=tuple(categories))
    windows = [window for each in encodings for window in each.windows]
    stand_ins = (_stand_in(form, fields, windows) for each in encodings for form in each.forms)
    forms = {_key(form): form for form in stand_ins}.values()
    places = {name: place for place, name in enumerate(fields)}
    ordered = sorted(forms, key=lambda form: (places[columns_of(form)[0]], isinstance(form, Gap)))
    return replace(encodings[0], fields=tuple(fields.values()), forms=tuple(ordered))


def _key(form: Form) -> str:
    """Equal for equal forms, whose formulas cannot be hashed."""
    return json.dumps(store(form))


def _stand_in(form: Form, fields: Mapping[str, Field], windows: Iterable[Window]) -> Form:
    """The merged encoding's form from which this one's units can be had."""
    if isinstance(form, Window):
        return max((x for x in windows if x.column == form.column), key=lambda x: x.width)
    if isinstance(form, OneHot | Lookup) and form.categories != fields[form.column].categories:
        return OneHot(form.column, fields[form.column].categories, missing_unit=True)
    return form


def _codes(form: OneHot | Lookup, categories: Sequence[str]) -> Floats:
    """The form's units for each of these categories, then a missing one, then an unseen one."""
    count = len(form.categories)
    if isinstance(form, Lookup):
        table = np.array([*form.codes, form.neutral, form.neutral])
    else:
        table = np.where(np.eye(count + 2, form.size), form.on, form.off)
    places = {name: place for place, name in enumerate(form.categories)}
    return table[[*(places.get(name, count + 1) for name in categories), count, count + 1]]


def _runs(sources: Iterable[LayerSource]) -> tuple[LayerSource, ...]:
    """Joins neighbouring runs of input units."""
    runs: list[LayerSource] = []
    for source in sources:
        last = runs[-1] if runs else None
        if isinstance(last, range) and isinstance(source, range) and last.stop == source.start:
            runs[-1] = range(last.start, source.stop)
        else:
            runs.append(source)
    return tuple(runs)
