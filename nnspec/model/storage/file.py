"""Saving and loading. A file is untrusted: it is checked whole, and nothing in it is ever run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.committee import Committee
from nnspec.dataset import Lineage, time_columns
from nnspec.dataset.derived import DEEPEST_DERIVATION
from nnspec.dataset.open_times import are_sound
from nnspec.dataset.seen import RowKey, RowSet, SeenRows, Use
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding
from nnspec.encoding.stored import restore_encoding, restore_value, store
from nnspec.files import check_destination, write_file
from nnspec.formula import Formula, Untraced
from nnspec.graph.operations import Input
from nnspec.model.baselines import Baselines, plain_encoding, target_slices
from nnspec.model.factors import Cell
from nnspec.model.parts import ModelParts
from nnspec.model.source import Source
from nnspec.model.storage.container import damaged, pack, unpack
from nnspec.model.storage.layer_steps import (
    MOST_MODEL_VALUES,
    MOST_WORK,
    is_affordable,
    is_within_limits,
    restore_steps,
    store_steps,
)
from nnspec.model.storage.migration import migrate
from nnspec.model.typical import TypicalRow
from nnspec.network import AnyLayer, Head, Layer, Network, PluginLayer
from nnspec.plan import Calculated, Call, Data
from nnspec.registry import load_registry
from nnspec.serialise import Codec
from nnspec.table import Style

_OF_THE_DATA = ("derived", "where", "time", "dated_by")


def save(model: ModelParts, path: Path) -> None:
    """Writes the model to a file, unless loading it would be refused."""
    tensors = _model_tensors(model)
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise error("not-finite", "the model has weights that are not finite, so it is not saved")
    tensors |= {f"seen.{index}": x.gaps for index, x in enumerate(model.source.seen.sets)}
    layers = []
    for index, layer in enumerate(model.network.layers):
        record, arrays = _layer_record(layer, index, model.plugins)
        layers.append(record)
        tensors |= arrays
    if not is_within_limits(layers):
        message = f"a saved model's layers may work out {MOST_MODEL_VALUES:,} values for an example"
        raise error("too-large", message, help="use fewer units or layers")
    if not is_affordable(model.network, len(model.committee.members)):
        message = f"a saved model's layers may take {MOST_WORK:,} operations for an example"
        raise error("too-large", message, help="use fewer units, layers or committee members")
    check_destination(path)
    write_file(path, pack(_model_record(model) | {"layers": layers}, tensors))


def _model_record(model: ModelParts) -> dict[str, Any]:
    source, reader, baselines = model.source, model.source.reader, model.baselines
    return {
        "encoding": store(model.encoding),
        "voting": model.committee.voting,
        "baselines": baselines and {"links": {k: v.to_json() for k, v in baselines.links.items()}},
        "reader": reader and {"name": reader.name, "arguments": dict(reader.arguments)},
        **{key: Codec().dump(getattr(source.data, key)) for key in _OF_THE_DATA},
        "forecast": source.forecast,
        "plan": source.plan,
        "styles": {name: store(style) for name, style in source.styles.items()},
        "labels": {name: list(labels) for name, labels in source.labels.items()},
        "subheaders": list(source.subheaders),
        "headings": dict(source.headings),
        "weight_column": source.weight_column,
        "typical": dict(source.typical.cells),
        "dummies": list(map(list, source.typical.dummies)),
        "absent_weights": source.absent_weights,
        "seen": {
            "is_complete": source.seen.is_complete,
            "spared": source.seen.spared,
            "sets": [
                {
                    "columns": list(rows.key.columns),
                    "steps": list(rows.key.steps),
                    "phase": rows.key.phase,
                    "is_group": rows.key.is_group,
                    "use": rows.use.name.lower(),
                    "bits": rows.bits,
                }
                for rows in source.seen.sets
            ],
        },
    }


def _layer_record(
    layer: AnyLayer, index: int, plugins: Mapping[tuple[str, int], Call]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns a layer's record, and any arrays that belong to its steps."""
    sources = [s if isinstance(s, str) else [s.start, s.stop] for s in layer.sources]
    record = {"name": layer.name, "sources": sources}
    if isinstance(layer, PluginLayer):
        steps, arrays = store_steps(layer.steps, f"steps.{index}.")
        return record | {"plugin": layer.plugin, "steps": steps}, arrays
    heads = [_head_record(x, plugins.get((layer.name, n))) for n, x in enumerate(layer.heads)]
    return record | {"heads": heads}, {}


def _head_record(head: Head, plugin: Call | None) -> dict[str, Any]:
    record = {"name": head.name, "size": head.size}
    if plugin:
        return record | {"name": plugin.name, "plugin_arguments": dict(plugin.arguments)}
    if isinstance(head.function, Formula):
        starts = {f"setting:{name}": x for name, x in zip(head.learned, head.starts, strict=True)}
        fixed = {name: x for name, x in head.function.settings.items() if name not in starts}
        value = Formula(head.function.outputs, fixed).bound("value")
        learned = {"learned": list(head.learned)} if head.learned else {}
        return record | {"formula": Formula({"value": value}, starts).to_json(), **learned}
    return record | {"softmax": True}


def _model_tensors(model: ModelParts) -> dict[str, Array]:
    tensors = {"votes": model.committee.votes}
    for index, parameters in enumerate(model.network.unpack(model.committee.members).values()):
        tensors |= {f"layers.{index}.{name}": part.copy() for name, part in parameters.items()}
    if baselines := model.baselines:
        tensors |= {"baselines.trivial": baselines.trivial, "baselines.linear": baselines.linear}
    return tensors


def restore(path: Path, plugins: tuple[str | Path, ...]) -> ModelParts:
    """Reads and checks a model's file of any version. `plugins` are files that the user named."""
    version, record, tensors = unpack(path)
    try:
        record = migrate(version, record, tensors)
        _check_schema(record)
        json.dumps(
            [
                record[key]
                for key in ("encoding", "layers", "styles", "typical", "labels", *_OF_THE_DATA)
            ],
            ensure_ascii=False,
        ).encode()
        return _restore_model(record, tensors, plugins)
    except SpecError:
        raise
    except UnicodeError:
        raise damaged(path, "a name in it is not Unicode text") from None
    except ValueError as fault:
        raise damaged(path, str(fault)) from None
    except RecursionError:
        raise damaged(path, "its record is nested too deeply") from None


def _check_schema(record: Any) -> None:
    if fault := next(_validator().iter_errors(record), None):
        raise ValueError(f"its record breaks the schema at `{fault.json_path}`")


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(
        json.loads((files("nnspec.model") / "model.schema.json").read_bytes())
    )


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _restore_model(
    record: Any, tensors: dict[str, Array], files: tuple[str | Path, ...]
) -> ModelParts:
    encoding, seen = (
        restore_encoding(record["encoding"]),
        _restore_seen_rows(record["seen"], tensors),
    )
    _require(is_within_limits(record["layers"]), "its layers' steps are too many or too large")
    layers = (
        _restore_layer(item, index, tensors, files) for index, item in enumerate(record["layers"])
    )
    network = Network(encoding.input_size, tuple(layers))
    _check_wiring(network, encoding)
    plain = None if record["baselines"] is None else plain_encoding(encoding)
    _check_tensors(tensors, network, plain)
    _require(is_affordable(network, len(tensors["votes"])), "its layers' steps take too much work")
    parts = [
        tensors[f"layers.{index}.{part}"].reshape(len(tensors["votes"]), -1)
        for index, parameters in enumerate(network.parameters.values())
        for part in parameters
    ]
    committee = Committee(np.hstack(parts), tensors["votes"].astype(np.float64), record["voting"])
    baselines = None
    if plain:
        fitted = tensors["baselines.trivial"], tensors["baselines.linear"]
        stored = record["baselines"].get("links", {})
        links = {name: _restore_formula(link) for name, link in stored.items()}
        baselines = Baselines(plain, *fitted, links)
    plugins = {
        (layer["name"], index): Call(head["name"], head["plugin_arguments"])
        for layer in record["layers"]
        for index, head in enumerate(layer.get("heads", ()))
        if "plugin_arguments" in head
    }
    reader = record["reader"] and Call(**record["reader"])
    styles = {name: restore_value(item, Style) for name, item in record["styles"].items()}
    subheaders, forecast = (
        tuple(record["subheaders"]),
        record["forecast"] and int(record["forecast"]),
    )
    source = Source(
        reader,
        _restore_data(record),
        record["plan"],
        styles,
        subheaders,
        record["weight_column"],
        forecast,
    )
    absent = int(record["absent_weights"])
    _require(absent <= network.weight_count, "it lacks more weights than it has")
    source = replace(source, typical=_restore_typical(record, encoding), absent_weights=absent)
    source = replace(source, labels={name: (*x,) for name, x in record["labels"].items()})
    source = replace(source, seen=seen, headings=record["headings"])
    registry = load_registry(files) if files else None
    return ModelParts(encoding, network, committee, baselines, source, plugins, registry)


def _restore_typical(record: Any, encoding: Encoding) -> TypicalRow:
    cells = {name: Codec().load(cell, Cell) for name, cell in record["typical"].items()}
    dummies = [name for group in record["dummies"] for name in group]
    _require(len(set(dummies)) == len(dummies), "a dummy is in two categories")
    numbers = (cells.get(field.name, 0.0) for field in encoding.raw.number_fields)
    _require(all(isinstance(cell, float) for cell in numbers), "a typical number is a label")
    return TypicalRow(cells, tuple(map(tuple, record["dummies"])))


def _restore_seen_rows(record: Any, tensors: dict[str, Array]) -> SeenRows:
    """Reads the rows that the model remembers, and takes their arrays out of `tensors`."""
    sets = []
    for index, rows in enumerate(record["sets"]):
        gaps = tensors.pop(f"seen.{index}", np.empty(0))
        columns, steps = tuple(rows["columns"]), tuple(map(float, rows["steps"]))
        is_sound = gaps.dtype == np.uint16 and gaps.ndim == 1 and len(steps) <= len(columns)
        _require(is_sound, "its record of its rows is malformed")
        key = RowKey(columns, steps, float(rows["phase"]), rows["is_group"])
        sets.append(RowSet(key, Use[rows["use"].upper()], int(rows["bits"]), gaps))
    return SeenRows(tuple(sets), record["is_complete"], int(record["spared"]))


def _restore_layer(
    record: Any, index: int, tensors: dict[str, Array], files: tuple[str | Path, ...]
) -> AnyLayer:
    name = record["name"]
    sources = tuple(s if isinstance(s, str) else range(*map(int, s)) for s in record["sources"])
    if "steps" in record:
        steps = restore_steps(record["steps"], f"steps.{index}.", tensors)
        return PluginLayer(name, sources, record["plugin"], steps)
    return Layer(name, sources, tuple(_restore_head(head, files) for head in record["heads"]))


def _restore_head(record: Any, files: tuple[str | Path, ...]) -> Head:
    function, learned = _restore_function(record, files), tuple(record.get("learned", ()))
    settings = function.settings if isinstance(function, Formula) else {}
    _require(all(f"setting:{x}" in settings for x in learned), "a learned setting has no start")
    return Head(int(record["size"]), record["name"], function, learned)


def _restore_function(head: Any, files: tuple[str | Path, ...]) -> Formula | Untraced | None:
    if "softmax" in head:
        return None
    if "plugin_arguments" in head:
        return _trace_plugin(Call(head["name"], head["plugin_arguments"]), files)
    return _restore_formula(head["formula"])


def _restore_formula(stored: Any) -> Formula:
    formula = Formula.from_json(stored)
    _require(formula.outputs.keys() == {"value"}, "an activation has no value")
    _require(formula.variables <= {"x"}, "an activation reads more than its net input")
    return formula


def _trace_plugin(call: Call, files: tuple[str | Path, ...]) -> Formula | Untraced:
    """Traces an activation, which must be among the plugins that the user installed or named."""
    from nnspec.tracing import trace_activation

    registry = load_registry(files)
    plugin = registry.find("activation", call.name)
    if plugin is None or plugin.problems(call.arguments):
        message = f"the model needs the plugin `{call.name}` that it was trained with"
        advice = "its formula could not be stored; install it, or name its file with `--plugin`"
        raise error("missing-plugin", message, help=advice)
    return trace_activation(plugin.create(call.arguments))


def _check_wiring(network: Network, encoding: Encoding) -> None:
    earlier: set[str] = set()
    inside_codes = {unit for code in encoding.units.codes for unit in code[1:]}
    for layer in network.layers:
        for source in layer.sources:
            if isinstance(source, str):
                _require(source in earlier, "a layer reads one that does not come before it")
            else:
                _require(
                    source.start <= source.stop <= network.inputs, "a layer reads no such input"
                )
                _require(inside_codes.isdisjoint({source.start, source.stop}), "a code is cut")
        _require(layer.name not in earlier, "two layers have one name")
        _require(network.fan_in(layer), "a layer reads nothing")
        if isinstance(layer, PluginLayer):
            inputs = [step.size for step in layer.steps if isinstance(step, Input)]
            _require(inputs == [network.fan_in(layer)], "a layer's steps do not fit its sources")
        else:
            count = 2 + sum(len(head.learned) for head in layer.heads)
            _require(len(layer.shapes(1)) == count, "two parameters of a layer have one name")
        earlier.add(layer.name)
    _require(isinstance(network.layers[-1], Layer), "it has no output layer")
    sizes = [len(target.units) for target in encoding.targets]
    _require([head.size for head in network.output.heads] == sizes, "its outputs fit no targets")


def _check_tensors(tensors: Mapping[str, Array], network: Network, plain: Encoding | None) -> None:
    members = tensors["votes"].size if "votes" in tensors else 0
    shapes: dict[str, tuple[int, ...]] = {"votes": (members,)}
    for index, parameters in enumerate(network.parameters.values()):
        shapes |= {f"layers.{index}.{name}": (members, *x.shape) for name, x in parameters.items()}
    if plain:
        width = target_slices(plain.targets)[-1].stop
        shapes |= {"baselines.trivial": (width,), "baselines.linear": (plain.input_size + 1, width)}
    _require(
        {k: v.shape for k, v in tensors.items()} == shapes, "its tensors do not fit its layers"
    )
    are_floats = all(tensor.dtype in (np.float32, np.float64) for tensor in tensors.values())
    _require(are_floats, "a tensor is not of single or double precision")
    _require(
        all(np.isfinite(tensor).all() for tensor in tensors.values()), "a weight is not finite"
    )
    votes = tensors["votes"]
    _require(votes.any() and ((votes >= 0) & (votes <= 1)).all(), "its votes are not from 0 to 1")


def _restore_data(record: Any) -> Data:
    data: Data = Codec().load({key: record[key] for key in _OF_THE_DATA}, Data)
    lineage, made = Lineage(data.derived), set[str]()
    for column in data.derived:
        is_ready = all(name in made or name not in lineage.by_name for name in column.sources)
        _require(is_ready and column.name not in made, "its derived columns are out of order")
        made.add(column.name)
        if isinstance(column, Calculated):
            formula, count = Formula.from_json(column.formula), len(column.operands)
            known = {f"{stem}{number}" for stem in ("x", "gap") for number in range(count)}
            outputs = formula.outputs.keys() ^ {"value", "gap"}
            is_sound = outputs in (set(), {"offset", "no_offset"}) and not formula.settings
            _require(is_sound and formula.variables <= known, "a column's formula is malformed")
    _require(lineage.depth <= DEEPEST_DERIVATION, "a derived column is nested too deeply")
    _require(not lineage.of(time_columns(data)).max_lag, "its time is made from earlier rows")
    _require(data.time is None or are_sound(data.time), "its open times are malformed")
    return data
