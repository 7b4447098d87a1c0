"""An ONNX graph with one input for each column, or one for a whole picture."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from nnspec.arrays import Floats
from nnspec.diagnostics import error
from nnspec.formula import Node
from nnspec.formula.node import ZERO, apply, fold, variable
from nnspec.graph import Operation, operations
from nnspec.graph.windows import Shape, Windows
from nnspec.model.export import steps
from nnspec.model.export.onnx_nodes import Nodes
from nnspec.model.export.precision import PrecisionPlan
from nnspec.model.export.program import program_of
from nnspec.model.export.steps import ExportProgram, ProgramColumn, ProgramResult
from nnspec.model.parts import ModelParts
from nnspec.support.version import __version__

OPSETS = {"": 17, "ai.onnx.ml": 2}
IR_VERSION = 8
MOST_NUMBERS = 250_000_000  # a protocol buffer holds 2 GiB
END = np.iinfo(np.int64).max

OPERATORS = {
    **{name: name.title() for name in ("add", "sqrt", "floor", "exp", "log", "sin", "tanh")},
    **{name: name.title() for name in ("less", "equal", "and", "or", "not", "where")},
    "subtract": "Sub",
    "multiply": "Mul",
    "chain": "Mul",
    "divide": "Div",
    "power": "Pow",
    "minimum": "Min",
    "maximum": "Max",
    "negative": "Neg",
    "absolute": "Abs",
    "less_equal": "LessOrEqual",
}
# Primitives that ONNX lacks, or that runtimes offer in single precision alone.
COMPOSITES: dict[str, Callable[[Callable[..., str], str], str]] = {
    "expm1": lambda op, x: op("Sub", op("Exp", x), 1.0),
    "log1p": lambda op, x: op("Log", op("Add", x, 1.0)),
    "cos": lambda op, x: op("Sin", op("Add", x, math.pi / 2)),
    "sigmoid": lambda op, x: op("Div", 1.0, op("Add", op("Exp", op("Neg", x)), 1.0)),
    "softplus": lambda op, x: op(
        "Add", op("Max", x, 0.0), op("Log", op("Add", op("Exp", op("Neg", op("Abs", x))), 1.0))
    ),
}


def write(model: ModelParts, name: str, single: bool = False) -> bytes:
    """Returns the model as an ONNX file, in `single` precision or else in double."""
    program = program_of(model)
    if (count := sum(map(_count_stored_numbers, program.steps))) > MOST_NUMBERS:
        message = f"an ONNX file cannot hold {count:,} weights and constants"
        raise error("export-limit", message, help="export it as C")
    precision = PrecisionPlan.of(model, program, single)
    if not single and model.committee.members.dtype == np.float32:  # as `predict` works
        precision = PrecisionPlan.with_single_windows(program)
    graph = _OnnxGraph(program, precision)
    inputs = [
        _declare_graph_tensor(
            x.name, x.is_text, graph.kind(x.name), ["rows", *x.shape], x.description
        )
        for x in program.columns
    ]
    outputs = [graph.output(result) for result in program.results]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="nnspec",
        producer_version=__version__,
        doc_string=" ".join(_write_usage_lines(program)),
    )
    return bytes(proto.SerializeToString())


def _count_stored_numbers(step: Operation) -> int:
    if isinstance(step, steps.FixedDense):
        return step.weights.size + step.size
    if isinstance(step, steps.FixedConvolution):
        return step.kernels.size + step.filters
    return step.size if isinstance(step, operations.Constant | operations.Take) else 0


def _write_usage_lines(program: ExportProgram) -> list[str]:
    lines = ["From raw values to answers. NaN and the empty string are missing values."]
    if program.history:
        lines.append(f"Rows are successive periods. The first {program.history} get no answers.")
    if program.strings:
        lines.append("The rows are the letters of one string.")
    return lines


def _declare_graph_tensor(
    name: str, is_text: bool, kind: int, shape: Sequence[str | int], meaning: str
) -> ValueInfoProto:
    kind = TensorProto.STRING if is_text else kind
    return helper.make_tensor_value_info(name, kind, shape, doc_string=meaning)


class _OnnxGraph(Nodes):
    """The program's nodes. Each step is a tensor of rows × size, or one row if it is constant.

    A picture stays as planes from step to step, until one needs it flat.
    """

    def __init__(self, program: ExportProgram, precision: PrecisionPlan) -> None:
        super().__init__("_")
        self.program, self.history, self.precision = program, program.history, precision
        while any(column.name.startswith(self.prefix) for column in program.columns):
            self.prefix += "_"
        self.shapes: dict[Operation, Shape] = {}  # of each step's planes, or () if it is flat
        self._tensors: dict[tuple[Operation, int, Shape], str] = {}
        for step in program.steps:
            if not isinstance(step, operations.Constant):
                self.number_type = self.kind(step)
                tensor, self.shapes[step] = self._add_step_on_planes(step) or (
                    self._add_step_on_flat_rows(step),
                    (),
                )
                self._tensors[step, self.number_type, self.shapes[step]] = tensor

    def kind(self, what: Operation | str) -> int:
        """Returns the ONNX type of a step's numbers, or of a column's."""
        return TensorProto.DOUBLE if self.precision.is_double(what) else TensorProto.FLOAT

    def tensor(self, step: Operation, shape: Shape = ()) -> str:
        """Returns the name of the tensor that holds a step's values in the current precision.

        The tensor is laid out as planes if a `shape` is given, and else as flat rows.
        """
        if (key := (step, self.number_type, shape)) not in self._tensors:
            if isinstance(step, operations.Constant):
                tensor = self.constant(_reshape_constant_as_row(step.values, shape))
            elif shape == (own := self.shapes[step]):
                tensor = self.cast(self._tensors[step, self.kind(step), own])
            elif shape:
                tensor = self.to_planes(self.tensor(step), shape)
            else:
                tensor = self.to_flat(self.tensor(step, own), own)
            self._tensors[key] = tensor
        return self._tensors[key]

    def output(self, result: ProgramResult) -> ValueInfoProto:
        """Adds the nodes of a result, and returns its declaration."""
        self.number_type = self.kind(result.source)
        tensor = self.tensor(result.source)
        if result.labels:
            tensor = self.op(
                "Gather", np.array(result.labels, object), self._add_cast_to_indexes(result.source)
            )
        elif not result.by_class:
            tensor = self.op("Reshape", tensor, [-1])
        self.nodes.append(helper.make_node("Identity", [tensor], [result.name]))
        rows = "answers" if self.history else "rows"
        shape: list[str | int] = [rows, result.source.size] if result.by_class else [rows]
        meaning = ", ".join(result.titles) + (f": {result.unit}" if result.unit else "")
        return _declare_graph_tensor(
            result.name, bool(result.labels), self.kind(result.source), shape, meaning
        )

    def _add_step_on_planes(self, step: Operation) -> tuple[str, Shape] | None:
        """Adds a step's nodes in picture layout, and returns its tensor's name and shape.

        Returns None if the step is better done on flat rows.
        """
        whole = (self.shapes.get(x) for x in step.sources if x.size == step.size)
        shape: Shape = next(filter(None, whole), ())
        match step:
            case steps.FixedConvolution(windows=windows, source=source):
                is_of_tokens = windows == Windows((1, *step.shape[1:])) and not any(step.margins)
                if self.shapes[source] or not is_of_tokens:
                    planes = self.convolve(step, self.tensor(source, step.shape))
                    return planes, (*windows.grid, step.filters)
            case operations.Pooling(windows=windows):
                planes = self.pool(step, self.tensor(step.source, windows.shape))
                return planes, (*windows.grid, windows.channels)
            case operations.Pad():
                planes = self.pad(self.tensor(step.source, step.shape), step.margins)
                return planes, step.padded_shape
            case steps.ChannelJoin(positions=positions):
                grids = (self.shapes.get(source, ())[:2] for source in step.sources)
                grid = next((x for x in grids if x and math.prod(x) == positions), (1, positions))
                parts = [self.tensor(x, (*grid, x.size // positions)) for x in step.sources]
                return self.op("Concat", *parts, axis=1), (*grid, step.size // positions)
            case steps.Normalisation(means=means):
                [source] = (x for x in step.sources if not isinstance(x, operations.Constant))
                if shape[2:] != (len(means),):
                    shape = self._infer_shape_of_flat_values(step.size, len(means))
                return self.normalise(step, self.tensor(source, shape)), shape
            case operations.Map() if shape:
                return self._add_map_step(step, shape), shape
        return None

    def _infer_shape_of_flat_values(self, size: int, channels: int) -> Shape:
        """Returns the shape in which to view a flat row of `size` values.

        That is the picture's shape if the values fit it, and else that of a one-dimensional signal.
        """
        shape = self.program.picture.shape if self.program.picture else ()
        fits = shape[2:] == (channels,) and math.prod(shape) == size
        return shape if fits else (1, size // channels, channels)

    def _add_step_on_flat_rows(self, step: Operation) -> str:
        op, flat = self.op, self.tensor
        match step:
            case operations.Slice():
                end = step.start + step.size
                return op("Slice", flat(step.source), [step.start], [end], [1])
            case operations.Take():
                return op("Gather", flat(step.source), step.places.astype(np.int32), axis=1)
            case operations.Join():
                return op("Concat", *map(flat, step.sources), axis=1)
            case operations.Row():
                return op("Gather", step.table, self._add_cast_to_indexes(step.source))
            case steps.FixedDense():
                return self._add_dense_step(step)
            case steps.FixedConvolution(windows=windows):
                pixels = self.reshape(flat(step.source), windows.positions, windows.depth)
                return op("Flatten", op("Add", op("MatMul", pixels, step.kernels), step.biases))
            case steps.ReadPicture():
                return op("Flatten", step.column.name)
            case operations.Map():
                return self._add_map_step(step)
            case operations.Reduce(size=1):
                return self._add_reduction(step.reduction, flat(step.source), 1)
            case operations.Reduce(size=size, stride=stride, source=source):
                pieces = self.reshape(flat(source), size // stride, source.size // size, stride)
                return self.reshape(self._add_reduction(step.reduction, pieces, 2), size)
            case operations.MatMul():
                return self._add_matrix_product(step, *map(flat, step.sources))
        assert isinstance(step, steps.CellLeaf)
        return op("Unsqueeze", self.cast(self._add_cell_read(step)), [1])

    def _add_cell_read(self, step: steps.CellLeaf) -> str:
        values = self._add_label_encoder(step.column)
        if isinstance(step, steps.ReadLetter):
            before, after = max(-step.offset, 0), max(step.offset, 0)
            padded = self.op("Pad", values, [before, after], step.column.codes[" "])
            return self.op("Slice", padded, [after], [-before or END])
        values = self._shift_rows(values, step.back)
        is_absent = isinstance(step, steps.Absent)
        return self.op("Not", self.op("Equal", values, values)) if is_absent else values

    def _add_label_encoder(self, column: ProgramColumn) -> str:
        if not column.is_text:
            return column.name
        texts, codes = list(column.variant_codes), list(column.variant_codes.values())
        encode = partial(self.op, "LabelEncoder", column.name, domain="ai.onnx.ml")
        return encode(keys_strings=texts, values_int64s=codes, default_int64=column.unseen)

    def _shift_rows(self, values: str, back: int) -> str:
        """Returns a tensor with, for each answered row, the value `back` rows before it."""
        if not self.history:
            return values
        return self.op("Slice", values, [self.history - back], [-back or END])

    def _add_cast_to_indexes(self, step: Operation) -> str:
        return self.op("Reshape", self.op("Cast", self.tensor(step), to=TensorProto.INT64), [-1])

    def _add_dense_step(self, step: steps.FixedDense) -> str:
        weights, shape = step.weights, self.shapes[step.source]
        source = self.tensor(step.source, shape)
        if shape:  # the weights are put in the planes' order, so that no value has to move
            source = self.op("Flatten", source)
            weights = np.moveaxis(weights.reshape(-1, *shape), 3, 1).reshape(weights.shape)
        return self.op("Add", self.op("MatMul", source, weights.T), step.biases)

    def _add_broadcast_operand(self, source: Operation, size: int, shape: Shape) -> str:
        """Returns the tensor of a Map's source, shaped so that ONNX broadcasts it correctly."""
        if source.size == size:
            return self.tensor(source, shape)
        if source.size in (1, *shape[2:]):
            return self.tensor(source, shape and (1, 1, source.size))
        repeated = self.op("Tile", self.tensor(source), [1, size // source.size])
        return self.to_planes(repeated, shape) if shape else repeated

    def _add_map_step(self, step: operations.Map, shape: Shape = ()) -> str:
        varying = {k: x for k, x in step.operands.items() if not isinstance(x, operations.Constant)}
        whole = {variable(name) for name, x in varying.items() if x.size == step.size}

        def visit(node: Node, arguments: list[str]) -> str:
            if node.operation == "variable":
                return self._add_broadcast_operand(step.operands[node.value], step.size, shape)
            if node.operation == "constant":
                return self.constant(node.value)
            if node.operation == "erf":  # which runtimes offer in single precision alone
                return self.cast(self.op("Erf", self.op("Cast", *arguments, to=TensorProto.FLOAT)))
            if node.operation in COMPOSITES:
                return COMPOSITES[node.operation](self.op, *arguments)
            return self.op(OPERATORS[node.operation], *arguments)

        def write(node: Node) -> str:
            return fold([node], visit)[node]

        for x in whole:  # a runtime has quick code for these two, and fuses the first with a Conv
            if step.node is apply("where", apply("less_equal", x, ZERO), ZERO, x):
                return self.op("Relu", write(x))
            if self.is_single and (slope := _find_leaky_relu_slope(step.node, x)):
                return self.op("PRelu", write(x), write(slope))
        if whole:
            return write(step.node)
        rows = self.op("Shape", self._shift_rows(self.program.columns[0].name, 0), end=1)
        return self.op("Expand", write(step.node), self.op("Concat", rows, [step.size], axis=0))

    def _add_matrix_product(self, step: operations.MatMul, left: str, right: str) -> str:
        count, rows, depth, columns = step.shape
        if step.is_turned:
            left = self.op("Transpose", self.reshape(left, count, depth, rows), perm=[0, 1, 3, 2])
        else:
            left = self.reshape(left, count, rows, depth)
        product = self.op("MatMul", left, self.reshape(right, count, depth, columns))
        return self.reshape(product, step.size)

    def _add_reduction(self, operation: operations.Reduction, source: str, axis: int) -> str:
        match operation:
            case "sum":
                return self.op("ReduceSum", source, [axis])
            case "max":
                return self.op("ReduceMax", source, axes=[axis])
            case "second":
                return self.op("Slice", self.op("TopK", source, [2], count=2), [1], [2], [1])
            case "argmax":
                return self.cast(self.op("ArgMax", source, axis=1))


def _reshape_constant_as_row(values: Floats, shape: Shape) -> Floats:
    """Reshapes a constant as a batch of one row, laid out as planes if `shape` is given."""
    return np.moveaxis(values.reshape(1, *shape), 3, 1) if shape else values[None, :]


def _find_leaky_relu_slope(formula: Node, x: Node) -> Node | None:
    """Returns the slope below 0 if the formula is a leaky rectifier of `x`, and else None."""
    if formula.operation == "where" and formula.arguments[:2] == (apply("less", ZERO, x), x):
        below = formula.arguments[2]
        if below.operation == "multiply" and x in below.arguments:
            return below.arguments[below.arguments[0] is x]
    return None
