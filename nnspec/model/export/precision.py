"""What an export in single precision must still work out in double, since rounding would spoil it.

A float has about seven digits. That is enough for a network, but not for a raw value that lies far
from 0 and varies little, such as a date, until it has been scaled.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Floats
from nnspec.diagnostics import Diagnostic, error
from nnspec.encoding import Affine, Bounded, Field, Output, Rescaled
from nnspec.formula.node import walk
from nnspec.graph import Graph, Operation, computed
from nnspec.graph import operations as op
from nnspec.model.export.inputs import CellInputs
from nnspec.model.export.steps import CellLeaf, ExportProgram
from nnspec.model.parts import ModelParts
from nnspec.plan import Derived
from nnspec.wording import listed

MOST_OFFSET = 1000  # times a value's spread, which leaves it four digits
ROUNDING = 2.0**-23  # the relative step from one float to the next
LARGEST = 1e30  # and its inverse the smallest, with room for products
FEWEST_PROBES, MOST_PROBES, PROBING_WORK = 8, 64, 2e8  # the last in element-wise steps
MOST_ERROR = 1e-3  # of the spread of the network's outputs


@dataclass(frozen=True)
class PrecisionPlan:
    """The steps and columns that an export keeps in double precision, if the rest is `single`."""

    single: bool = False
    steps: frozenset[Operation] = frozenset()
    columns: frozenset[str] = frozenset()

    @staticmethod
    def of(model: ModelParts, program: ExportProgram, single: bool) -> "PrecisionPlan":
        if not single:
            return PrecisionPlan()
        columns, networked = frozenset(columns_needing_double(model)), {program.units}
        if program.picture and not columns.isdisjoint(program.picture.pixels):
            columns |= {program.picture.name}
        decoding = (
            set(_find_decoding_steps(program))
            if targets_needing_double(model)
            else set[Operation]()
        )
        double = set(decoding)
        for step in program.steps:
            if not decoding.isdisjoint(step.sources):  # as an interval reads the prediction
                decoding.add(step)
            if not networked.isdisjoint(step.sources):
                networked.add(step)
            # Not only the inputs are made from raw values: a decoder may read a series' lags too.
            follows = step in decoding or step not in networked
            follows |= isinstance(step, op.Slice)
            follows |= isinstance(step, op.Reduce) and step.size == 1
            if _step_needs_double(step, columns) or (
                follows and not double.isdisjoint(step.sources)
            ):
                double.add(step)
        constants = {x for step in double for x in step.sources if isinstance(x, op.Constant)}
        return PrecisionPlan(True, frozenset(double | constants), columns)

    @staticmethod
    def with_single_windows(program: ExportProgram) -> "PrecisionPlan":
        """Returns a plan that uses single precision only for the layers that work on pictures.

        Those run from the first layer that slides a window to the last.
        """
        sliding = (x for x in program.steps if isinstance(x, op.Windowed) and x.windows.taps > 1)
        single = set(op.walk(sliding)) - set(op.walk([program.units]))
        for step in program.steps:
            varying = {x for x in step.sources if not isinstance(x, op.Constant)}
            if isinstance(step, op.Map | op.Windowed) and not single.isdisjoint(varying):
                single.add(step)
        names = frozenset(column.name for column in program.columns)
        return PrecisionPlan(True, frozenset(program.steps) - single, names)

    def is_double(self, what: Operation | str) -> bool:
        """Tells whether a step, or a column of this name, is in double precision."""
        return not self.single or what in self.steps or what in self.columns


def columns_needing_double(model: ModelParts) -> list[str]:
    """Returns the data's columns that must be read in double precision."""
    source, fields = model.source, model.encoding.fields
    forms = [form for form in model.encoding.forms if isinstance(form, Affine)]
    scaled = {field.name: field for field in fields if field.kind == "number"}
    delicate = {name for x in forms if _scaling_needs_double(x, scaled) for name in x.columns}
    delicate |= {name for name, field in scaled.items() if field.style.is_date}
    delicate |= model.encoding.own_scale_columns  # which may have any size
    delicate |= {name for name, field in scaled.items() if field.categories}  # matched exactly
    needed = source.lineage.origins(name for name in scaled if name in delicate)
    made = model.prediction_data.derived
    # Any made column but a lag or a copy, such as a difference, may cancel most of the digits.
    worked = [x.name for x in made if not isinstance(x, Derived) or x.operation == "change"]
    if not worked:
        return needed
    spared = set(source.lineage.origins(scaled)) - {*needed, *source.lineage.origins(worked)}
    columns = CellInputs(model.encoding, source, model.prediction_data).columns
    return [name for name, column in columns.items() if not (column.is_text or name in spared)]


def _scaling_needs_double(form: Affine, fields: dict[str, Field]) -> bool:
    """Tells whether an input's encoding would be too inexact in single precision.

    It would if its scaling cancels most of a float's digits, or if its curve has steps.
    """
    read, weights = [fields[name] for name in form.columns], np.array(form.weights)
    if max(np.abs(weights).max(), *(max(-x.low, x.high) for x in read)) > LARGEST:
        return True
    fills, centres = np.array([field.fill for field in read]), np.abs(form.centres)
    gains = np.abs(weights) @ np.abs(fills)  # of the units, when every column grows by itself
    if form.curve:
        if any(node.operation == "floor" for node in walk([form.curve.bound("value")])):
            return True
        nets = weights @ (fills - form.centres) + form.offsets
        with np.errstate(all="ignore"):
            at, near = (form.curve.evaluate("value", x=nets + x * gains) for x in (0, ROUNDING))
        gains = np.abs(near - at) / ROUNDING
    sizes = np.hstack([gains, np.abs(weights) @ centres, np.abs(form.offsets)])
    return not (sizes <= MOST_OFFSET).all()


def targets_needing_double(model: ModelParts) -> list[str]:
    """Returns the number targets that must be decoded in double precision."""
    targets = model.encoding.targets
    return [x.name for x in targets if x.kind == "number" and _decoder_needs_double(x)]


def _decoder_needs_double(target: Output) -> bool:
    decoder, units = target.decoder, target.decoder.units
    if isinstance(decoder, Rescaled):
        return True
    bounds = np.array([decoder.low, decoder.high] if isinstance(decoder, Bounded) else [])
    if (bounds.clip(-LARGEST, LARGEST).astype(np.float32) != bounds).any():
        return True  # the nearest float may lie beyond the bound
    probes = np.vstack([np.zeros(units), np.eye(units)])
    values = computed(lambda x: decoder.decode("probe", x).value, probes)
    size = np.abs(values).max()
    return target.style.is_date or size > MOST_OFFSET * np.ptp(values) or not _fits_float32(size)


def _find_decoding_steps(program: ExportProgram) -> Iterator[Operation]:
    """Yields the element-wise steps that decode the network's outputs into number targets."""
    waiting = {x.source for x in program.results if not x.labels and not x.by_class}
    for step in reversed(program.steps):
        if step in waiting and isinstance(step, op.Map) and step.size == 1:
            waiting.update(step.sources)
            yield step


def _step_needs_double(step: Operation, columns: frozenset[str]) -> bool:
    if isinstance(step, CellLeaf):
        numerals = [key for key in step.column.alike if not isinstance(key, str)]
        with np.errstate(over="ignore"):
            return step.column.name in columns or any(float(np.float32(x)) != x for x in numerals)
    if not isinstance(step, op.Map):
        return False
    numbers = [node.value for node in walk([step.node]) if node.operation == "constant"]
    return not _fits_float32(np.abs(np.array(numbers, float)))


def _fits_float32(sizes: Floats) -> bool:
    is_special = (sizes == 0) | ~np.isfinite(sizes)
    return bool(np.all(is_special | ((sizes > 1 / LARGEST) & (sizes < LARGEST))))


def check_single_precision(model: ModelParts) -> None:
    """Raises an error if single precision changes the network's outputs on random rows."""
    raw, network, random = model.encoding.raw, model.network, np.random.default_rng(0)
    net = network.forward(model.encoding.units)[network.output.name].net
    graph = Graph({"net": net})
    affordable = PROBING_WORK / (graph.work * len(model.committee.members))
    count = int(np.clip(affordable, FEWEST_PROBES, MOST_PROBES))
    numbers = [random.uniform(field.low, field.high, count) for field in raw.number_fields]
    sizes = [len(field.categories) for field in raw.category_fields]
    sizes += [len(window.alphabet) for window in raw.windows for _ in window.offsets]
    codes = [random.integers(max(size, 1), size=count) for size in sizes]
    probes = {"numbers": numbers, "codes": codes}
    inputs = {name: np.array(rows, float).reshape(-1, count) for name, rows in probes.items()}
    cuts = range(graph.block_size, count, graph.block_size)
    blocks = [
        {k: x[:, rows] for k, x in inputs.items()} for rows in np.split(np.arange(count), cuts)
    ]

    def evaluate(flat: Floats) -> Floats:
        values = (graph.values(x, flat, dtype=flat.dtype, outputs_only=True) for x in blocks)
        return np.hstack([block[net] for block in values])

    for member in model.committee.members:
        exact, rounded = evaluate(member.astype(np.float64)), evaluate(member.astype(np.float32))
        spread = float(np.ptp(exact, axis=-1).max())
        if spread and not np.quantile(np.abs(rounded - exact), 0.9) <= MOST_ERROR * spread:
            message = "single precision would change this model's answers, as its numbers are large"
            advice = "export it in double, or train it with its columns encoded by `standard`"
            raise error("export-precision", message, help=advice)


def note_double_precision_columns(model: ModelParts) -> list[Diagnostic]:
    """Returns a note that names any columns which a single-precision export keeps in double."""
    if not (
        names := list(
            dict.fromkeys([*columns_needing_double(model), *targets_needing_double(model)])
        )
    ):
        return []
    message = f"single precision has too few digits for {listed(names)}, so the export keeps double"
    advice = "that is only for the raw values and their scaling; the network is in single precision"
    return [Diagnostic("double-columns", message, help=advice, severity="note")]
