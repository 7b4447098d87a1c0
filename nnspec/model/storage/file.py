"""Saving and loading. A file is untrusted: it is checked whole, and nothing in it is ever run."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.dataset import Lineage, time_columns
from nnspec.dataset.derived import DEEPEST_DERIVATION
from nnspec.dataset.open_times import are_open_times_valid
from nnspec.dataset.seen import RowHasher, RowHashSet, RowUse, SeenRows
from nnspec.diagnostics import Span, SpecError, error
from nnspec.encoding import Encoding
from nnspec.encoding.column_runs import narrow_dtype_losslessly, pack_encoding, unpack_encoding
from nnspec.encoding.stored import restore_value, store
from nnspec.formula import Formula, Untraced
from nnspec.graph.operations import Input
from nnspec.model.baselines import Baselines, make_encoding_linear, slice_columns_by_target
from nnspec.model.factors import Cell
from nnspec.model.parts import ModelParts
from nnspec.model.source import Source
from nnspec.model.storage import layer_steps
from nnspec.model.storage.migration import migrate
from nnspec.model.typical import TypicalRow
from nnspec.model.untraced import copy_untraced_activations, matches_samples, sample_activation
from nnspec.network.committee import Committee
from nnspec.network.layers import Head, Layer, Moments, Network
from nnspec.plan import Calculated, Call, Crossed, Data, Derived
from nnspec.registry import CheckedPlugins, load_registry
from nnspec.support.files import check_destination, write_file
from nnspec.support.sealed import DamagedFile, ForeignFile, NewerFile, seal, unseal
from nnspec.support.serialise import Codec
from nnspec.table import Picture, Style

KEY, VERSION = "nnspec", 4
_OF_THE_DATA = ("derived", "where", "time", "dated_by")
_OF_THE_SOURCE = ("reader", "forecast", "labels", "subheaders", "headings", "weight_column")


def save(model: ModelParts, path: Path) -> None:
    """Writes the model to a file, unless loading it would be refused."""
    tensors = _collect_model_tensors(model)
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise error("not-finite", "the model has weights that are not finite, so it is not saved")
    tensors |= {f"seen.{index}": x.gaps for index, x in enumerate(model.source.seen.sets)}
    layers = []
    for index, layer in enumerate(model.network.layers):
        record, arrays = _make_layer_record(layer, index, model.plugins)
        layers.append(record)
        tensors |= arrays
    layer_steps.check_network_is_savable(layers, model.network, len(model.committee.members))
    check_destination(path)
    encoding, numbers = pack_encoding(model.encoding)
    whole = _make_model_record(model) | {"encoding": encoding, "layers": layers}
    write_file(path, pack_model(whole, tensors | numbers))


def pack_model(model: Mapping[str, Any], tensors: Mapping[str, Array]) -> bytes:
    """Returns the bytes of a model's file, from its record and its tensors."""
    return seal(KEY, {"model": model, "version": VERSION}, tensors)


def unpack_model(path: Path) -> tuple[int, Any, dict[str, Array]]:
    """Reads the format's version, the model's record and its tensors."""
    place = Span(str(path))
    try:
        record, tensors = unseal(path, KEY, VERSION)
    except OSError as fault:
        cause = (fault.strerror or str(fault)).lower()
        raise error("model-file", f"cannot read the model: {cause}", place) from None
    except ForeignFile:
        advice = "`nnspec run SPEC --save MODEL` writes one"
        raise error("not-a-model", "this is not an nnspec model", place, advice) from None
    except NewerFile as version:
        message = f"the model has format version {version}, and this nnspec reads up to {VERSION}"
        raise error("newer-model", message, place, "upgrade nnspec") from None
    except DamagedFile as fault:
        raise _corrupt_file_error(path, str(fault)) from None
    if record.keys() != {"checksum", "model", "version"}:
        raise _corrupt_file_error(path, "its record is not that of a model")
    return record["version"], record["model"], tensors


def _corrupt_file_error(path: Path, cause: str) -> SpecError:
    advice = "copy the file again, or train again with `--save`"
    return error("damaged-model", f"the model is damaged: {cause}", Span(str(path)), advice)


def _make_model_record(model: ModelParts) -> dict[str, Any]:
    source, baselines, seen = model.source, model.baselines, model.source.seen
    sets = [{**vars(x.key), "use": x.use.name.lower(), "bits": x.bits} for x in seen.sets]
    counts = {name: list(rows) for name, rows in source.label_counts.items()}
    plain = {
        **{key: getattr(source.data, key) for key in _OF_THE_DATA},
        **{key: getattr(source, key) for key in _OF_THE_SOURCE},
        "picture": source.picture,
        "typical": source.typical.cells,
        "dummies": source.typical.dummies,
        "seen": {"is_complete": seen.is_complete, "spared": seen.spared, "sets": sets},
    }
    return {
        **Codec().dump(plain),
        "voting": model.committee.voting,
        "baselines": baselines and {"links": {k: v.to_json() for k, v in baselines.links.items()}},
        "styles": {name: store(style) for name, style in source.styles.items()},
        "plan": source.plan,
        "absent_weights": source.absent_weights,
        "input_shape": list(model.network.input_shape),
        **({"test_last": source.test_last} if source.test_last else {}),
        **({"ranges": {k: list(v) for k, v in source.ranges.items()}} if source.ranges else {}),
        **({"label_counts": counts} if counts else {}),
    }


def _make_layer_record(
    layer: Layer, index: int, plugins: Mapping[tuple[str, int], Call]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns a layer's record, and any arrays that belong to its steps."""
    sources = [s if isinstance(s, str) else [s.start, s.stop] for s in layer.sources]
    heads = [_make_head_record(x, plugins.get((layer.name, n))) for n, x in enumerate(layer.heads)]
    steps, arrays = layer_steps.store_steps(layer.steps, f"steps.{index}.")
    moments = layer.moments._asdict() if layer.moments else None
    optional = {"heads": heads, "plugin": layer.plugin, "steps": steps, "shape": list(layer.axes)}
    stated = {key: value for key, value in (optional | {"moments": moments}).items() if value}
    return {"name": layer.name, "sources": sources, **stated}, arrays


def _make_head_record(head: Head, plugin: Call | None) -> dict[str, Any]:
    record = {"name": head.name, "size": head.size}
    if plugin:
        samples = sample_activation(head.function) if isinstance(head.function, Untraced) else []
        record |= {"name": plugin.name, "plugin_arguments": dict(plugin.arguments)}
        return record | ({"samples": samples} if samples else {})
    if isinstance(head.function, Formula):
        starts = {f"setting:{name}": x for name, x in zip(head.learned, head.starts, strict=True)}
        fixed = {name: x for name, x in head.function.settings.items() if name not in starts}
        value = Formula(head.function.outputs, fixed).bound("value")
        learned = {"learned": list(head.learned)} if head.learned else {}
        return record | {"formula": Formula({"value": value}, starts).to_json(), **learned}
    return record | {"softmax": True}


def _collect_model_tensors(model: ModelParts) -> dict[str, Array]:
    tensors = {"votes": model.committee.votes}
    for index, parameters in enumerate(model.network.unpack(model.committee.members).values()):
        tensors |= {f"layers.{index}.{name}": part.copy() for name, part in parameters.items()}
    if baselines := model.baselines:
        linear = narrow_dtype_losslessly(baselines.linear, np.float32)
        tensors |= {"baselines.trivial": baselines.trivial, "baselines.linear": linear}
    return tensors


def restore(path: Path, plugins: CheckedPlugins) -> ModelParts:
    """Reads and checks a model's file of any version. `plugins` are those that the user gave."""
    version, record, tensors = unpack_model(path)
    try:
        record = migrate(version, record, tensors)
        if fault := next(_schema_validator().iter_errors(record), None):
            raise ValueError(f"its record breaks the schema at `{fault.json_path}`")
        named = ("encoding", "layers", "styles", "typical", "labels", *_OF_THE_DATA)
        json.dumps([record[key] for key in named], ensure_ascii=False).encode()
        return _restore_model(record, tensors, plugins)
    except SpecError:
        raise
    except UnicodeError:
        raise _corrupt_file_error(path, "a name in it is not Unicode text") from None
    except ValueError as fault:
        raise _corrupt_file_error(path, str(fault)) from None
    except RecursionError:
        raise _corrupt_file_error(path, "its record is nested too deeply") from None


@cache
def _schema_validator() -> Any:
    from jsonschema import Draft202012Validator, validators

    def check_items(validator: Any, items: Any, instance: Any, schema: Any) -> Any:
        """Passes a list of names at once, which the library would descend into one by one."""
        are_names = isinstance(instance, list) and {*map(type, instance)} == {str}
        if not (are_names and items == {"type": "string"}):
            yield from Draft202012Validator.VALIDATORS["items"](validator, items, instance, schema)

    schema = files("nnspec.model") / "model.schema.json"
    extend: Any = validators.extend
    return extend(Draft202012Validator, {"items": check_items})(json.loads(schema.read_bytes()))


def _refuse_file_unless(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _restore_model(record: Any, tensors: dict[str, Array], given: CheckedPlugins) -> ModelParts:
    encoding, stored = unpack_encoding(record["encoding"], tensors), record["layers"]
    seen = _restore_seen_rows(record["seen"], tensors)
    _refuse_file_unless(
        layer_steps.are_steps_within_limits(stored), "its layers' steps are too many or too large"
    )
    layers = (_restore_layer(item, index, tensors, given) for index, item in enumerate(stored))
    input_shape = tuple(map(int, record.get("input_shape", ())))
    is_picture = len(input_shape) == 3 and math.prod(input_shape) <= encoding.input_size
    _refuse_file_unless(is_picture or not input_shape, "its shape does not fit its inputs")
    network = Network(encoding.input_size, tuple(layers), input_shape)
    _check_connections(network, encoding)
    data = _restore_data_settings(record)
    plain = None if record["baselines"] is None else make_encoding_linear(encoding, data.derived)
    _check_tensors(tensors, network, plain)
    members = len(tensors["votes"])
    _refuse_file_unless(
        layer_steps.is_plugin_cost_within_limits(network, members),
        "its layers' steps take too much work",
    )
    parts = [
        tensors[f"layers.{index}.{part}"].reshape(members, -1)
        for index, parameters in enumerate(network.parameters.values())
        for part in parameters
    ]
    committee = Committee(np.hstack(parts), tensors["votes"].astype(np.float64), record["voting"])
    baselines = None
    if plain:
        fitted = tensors["baselines.trivial"], tensors["baselines.linear"].astype(np.float64)
        links = {k: _restore_formula(v) for k, v in record["baselines"].get("links", {}).items()}
        baselines = Baselines(plain, *fitted, links)
    plugins = {
        (layer["name"], index): Call(head["name"], head["plugin_arguments"])
        for layer in stored
        for index, head in enumerate(layer.get("heads", ()))
        if "plugin_arguments" in head
    }
    source = Source(
        reader=record["reader"] and Call(**record["reader"]),
        styles={name: restore_value(item, Style) for name, item in record["styles"].items()},
        data=data,
        plan=record["plan"],
        subheaders=tuple(record["subheaders"]),
        weight_column=record["weight_column"],
        forecast=record["forecast"] and int(record["forecast"]),
        typical=_restore_typical_row(record, encoding),
        absent_weights=int(record["absent_weights"]),
        seen=seen,
        labels={name: tuple(labels) for name, labels in record["labels"].items()},
        headings=record["headings"],
        picture=record.get("picture") and _restore_picture(record["picture"]),
        test_last=int(record.get("test_last", 0)) or None,
        ranges={name: tuple(map(float, x)) for name, x in record.get("ranges", {}).items()},
        label_counts=_restore_label_counts(record.get("label_counts", {}), encoding),
    )
    _refuse_file_unless(
        source.absent_weights <= network.weight_count, "it lacks more weights than it has"
    )
    network, registry = copy_untraced_activations(network), load_registry(given) if given else None
    return ModelParts(encoding, network, committee, baselines, source, plugins, registry)


def _restore_label_counts(record: Any, encoding: Encoding) -> dict[str, tuple[int, ...]]:
    sizes = {x.name: 2 for x in encoding.raw.number_fields}  # of which only a dummy is counted
    sizes |= {x.name: len(x.categories) for x in encoding.raw.category_fields}
    for name, counts in record.items():
        are_counts = all(isinstance(count, int) and count >= 0 for count in counts)
        fits = are_counts and sizes.get(name) == len(counts) - 1
        _refuse_file_unless(fits, "its counts do not fit its labels")
    return {name: tuple(counts) for name, counts in record.items()}


def _restore_picture(record: Any) -> Picture:
    height, width, channels = map(int, record["shape"])
    is_whole = height * width * channels == len(set(record["columns"])) == len(record["columns"])
    _refuse_file_unless(is_whole, "its picture does not have a column for each pixel")
    return Picture((height, width, channels), tuple(record["columns"]), record["is_tabular"])


def _restore_typical_row(record: Any, encoding: Encoding) -> TypicalRow:
    cells = {name: Codec().load(cell, Cell) for name, cell in record["typical"].items()}
    dummies = [name for group in record["dummies"] for name in group]
    _refuse_file_unless(len(set(dummies)) == len(dummies), "a dummy is in two categories")
    numbers = (cells.get(field.name, 0.0) for field in encoding.raw.number_fields)
    _refuse_file_unless(
        all(isinstance(cell, float) for cell in numbers), "a typical number is a label"
    )
    return TypicalRow(cells, tuple(map(tuple, record["dummies"])))


def _restore_seen_rows(record: Any, tensors: dict[str, Array]) -> SeenRows:
    """Restores the record of which rows training saw, taking its arrays out of `tensors`."""
    sets = []
    for index, rows in enumerate(record["sets"]):
        gaps = tensors.pop(f"seen.{index}", np.empty(0))
        columns, steps = tuple(rows["columns"]), tuple(map(float, rows["steps"]))
        is_sound = gaps.dtype == np.uint16 and gaps.ndim == 1 and len(steps) <= len(columns)
        _refuse_file_unless(is_sound, "its record of its rows is malformed")
        key = RowHasher(columns, steps, float(rows["phase"]), rows["is_group"])
        sets.append(RowHashSet(key, RowUse[rows["use"].upper()], int(rows["bits"]), gaps))
    return SeenRows(tuple(sets), record["is_complete"], int(record["spared"]))


def _restore_layer(
    record: Any, index: int, tensors: dict[str, Array], given: CheckedPlugins
) -> Layer:
    return Layer(
        name=record["name"],
        sources=tuple(s if isinstance(s, str) else range(*map(int, s)) for s in record["sources"]),
        heads=tuple(_restore_head(head, given) for head in record.get("heads", ())),
        plugin=record.get("plugin", ""),
        steps=layer_steps.restore_steps(record.get("steps", ()), f"steps.{index}.", tensors),
        axes=tuple(map(int, record.get("shape", ()))),
        moments=Moments(**record["moments"]) if "moments" in record else None,
    )


def _restore_head(record: Any, given: CheckedPlugins) -> Head:
    function, learned = None, tuple(record.get("learned", ()))
    if "plugin_arguments" in record:
        function = _trace_activation_plugin(Call(record["name"], record["plugin_arguments"]), given)
        if not matches_samples(function, record.get("samples", [])):
            message = f"`{record['name']}` is not the function that the model was trained with"
            advice = "put its code, and the values that it reads, back as they were; or train again"
            raise error("changed-plugin", message, help=advice)
    elif "softmax" not in record:
        function = _restore_formula(record["formula"])
    settings = function.settings if isinstance(function, Formula) else {}
    _refuse_file_unless(
        all(f"setting:{x}" in settings for x in learned), "a learned setting has no start"
    )
    return Head(int(record["size"]), record["name"], function, learned)


def _restore_formula(stored: Any) -> Formula:
    formula = Formula.from_json(stored)
    _refuse_file_unless(formula.outputs.keys() == {"value"}, "an activation has no value")
    _refuse_file_unless(formula.variables <= {"x"}, "an activation reads more than its net input")
    return formula


def _trace_activation_plugin(call: Call, given: CheckedPlugins) -> Formula | Untraced:
    """Traces an activation, which must be among the plugins that the user installed or named."""
    from nnspec.tracing.formulas import trace_activation

    plugin = load_registry(given).find("activation", call.name)
    if plugin is None or plugin.problems(call.arguments):
        message = f"the model needs the plugin `{call.name}` that it was trained with"
        advice = (
            "its formula could not be stored; install it, or give it with `--plugin` or `plugins=`"
        )
        raise error("missing-plugin", message, help=advice)
    return trace_activation(plugin.create(call.arguments))


def _check_connections(network: Network, encoding: Encoding) -> None:
    earlier: set[str] = set()
    inside_codes = {unit for code in encoding.units.codes for unit in code[1:]}
    for layer in network.layers:
        for source in layer.sources:
            if isinstance(source, str):
                _refuse_file_unless(
                    source in earlier, "a layer reads one that does not come before it"
                )
            else:
                is_inside = source.start <= source.stop <= network.inputs
                _refuse_file_unless(is_inside, "a layer reads no such input")
                _refuse_file_unless(
                    inside_codes.isdisjoint({source.start, source.stop}), "a code is cut"
                )
        _refuse_file_unless(layer.name not in earlier, "two layers have one name")
        _refuse_file_unless(network.fan_in(layer), "a layer reads nothing")
        _check_layer(layer, network.fan_in(layer))
        earlier.add(layer.name)
    _refuse_file_unless(not network.layers[-1].plugin, "it has no output layer")
    sizes = [len(target.units) for target in encoding.targets]
    _refuse_file_unless(
        [head.size for head in network.output.heads] == sizes, "its outputs fit no targets"
    )


def _check_layer(layer: Layer, fan_in: int) -> None:
    shapes, own = layer.parameter_shapes(fan_in), replace(layer, heads=()).parameter_shapes(fan_in)
    count = len(own) + sum(len(head.learned) for head in layer.heads)
    _refuse_file_unless(len(shapes) == count, "two parameters of a layer have one name")
    _refuse_file_unless(
        math.prod(layer.shape) == layer.size, "a layer's shape does not fit its units"
    )
    if layer.plugin:
        inputs = [step.size for step in layer.steps if isinstance(step, Input)]
        _refuse_file_unless(inputs == [fan_in], "a layer's steps do not fit its sources")
        fits = [head.size for head in layer.heads] in ([], [layer.size])
        _refuse_file_unless(fits, "a layer's function does not fit its steps")
    if layer.moments:
        means, variances = (own.get(name, ()) for name in layer.moments[:2])
        fits = means == variances and len(means) == 1 and fan_in % means[0] == 0
        _refuse_file_unless(fits, "a layer's moments do not fit its sources")


def _check_tensors(tensors: Mapping[str, Array], network: Network, plain: Encoding | None) -> None:
    members = tensors["votes"].size if "votes" in tensors else 0
    shapes: dict[str, tuple[int, ...]] = {"votes": (members,)}
    for index, parameters in enumerate(network.parameters.values()):
        shapes |= {f"layers.{index}.{name}": (members, *x.shape) for name, x in parameters.items()}
    if plain:
        width = slice_columns_by_target(plain.targets)[-1].stop
        shapes |= {"baselines.trivial": (width,), "baselines.linear": (plain.input_size + 1, width)}
    stored = {name: tensor.shape for name, tensor in tensors.items()}
    _refuse_file_unless(stored == shapes, "its tensors do not fit its layers")
    are_floats = all(tensor.dtype in (np.float32, np.float64) for tensor in tensors.values())
    _refuse_file_unless(are_floats, "a tensor is not of single or double precision")
    _refuse_file_unless(
        all(np.isfinite(x).all() for x in tensors.values()), "a weight is not finite"
    )
    votes = tensors["votes"]
    _refuse_file_unless(
        votes.any() and ((votes >= 0) & (votes <= 1)).all(), "its votes are not from 0 to 1"
    )


def _restore_data_settings(record: Any) -> Data:
    data: Data = Codec().load({key: record[key] for key in _OF_THE_DATA}, Data)
    lineage, made, crosses = Lineage(data.derived), set[str](), set[str]()
    for column in data.derived:
        is_ready = all(name in made or name not in lineage.by_name for name in column.sources)
        _refuse_file_unless(
            is_ready and column.name not in made, "its derived columns are out of order"
        )
        made.add(column.name)
        if not (isinstance(column, Derived) and column.operation == "copy"):
            _refuse_file_unless(crosses.isdisjoint(column.sources), "a column is made from a cross")
        if isinstance(column, Crossed) or not crosses.isdisjoint(column.sources):
            crosses.add(column.name)
        if isinstance(column, Crossed):
            _refuse_file_unless(
                len(column.sources) == len(column.are_numbers), "a cross is malformed"
            )
        if isinstance(column, Calculated):
            formula, count = Formula.from_json(column.formula), len(column.operands)
            known = {f"{stem}{number}" for stem in ("x", "gap") for number in range(count)}
            outputs = formula.outputs.keys() ^ {"value", "gap"}
            is_sound = outputs in (set(), {"offset", "no_offset"}) and not formula.settings
            _refuse_file_unless(
                is_sound and formula.variables <= known, "a column's formula is malformed"
            )
    _refuse_file_unless(
        lineage.depth <= DEEPEST_DERIVATION, "a derived column is nested too deeply"
    )
    _refuse_file_unless(
        not lineage.of(time_columns(data)).max_lag, "its time is made from earlier rows"
    )
    _refuse_file_unless(
        data.time is None or are_open_times_valid(data.time), "its open times are malformed"
    )
    return data
