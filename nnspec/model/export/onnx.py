"""An ONNX graph with one input for each column."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from nnspec.diagnostics import error
from nnspec.formula import Node
from nnspec.formula.node import fold
from nnspec.graph import Operation, operations
from nnspec.model.export import steps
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
    if (count := sum(map(_count_constants, program.steps))) > MOST_NUMBERS:
        message = f"an ONNX file cannot hold {count:,} weights and constants"
        raise error("export-limit", message, help="export it as C")
    graph = _OnnxGraph(program, PrecisionPlan.of(model, program, single))
    inputs = [
        _declare(column.name, column.is_text, graph.kind(column.name), ["rows"], column.description)
        for column in program.columns
    ]
    outputs = [graph.output(result) for result in program.results]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="nnspec",
        producer_version=__version__,
        doc_string=" ".join(_usage_lines(program)),
    )
    return bytes(proto.SerializeToString())


def _count_constants(step: Operation) -> int:
    if isinstance(step, steps.FixedDense):
        return step.weights.size + step.size
    return step.size if isinstance(step, operations.Constant | operations.Take) else 0


def _usage_lines(program: ExportProgram) -> list[str]:
    lines = ["From raw values to answers. NaN and the empty string are missing values."]
    if program.history:
        lines.append(f"Rows are successive periods. The first {program.history} get no answers.")
    if program.strings:
        lines.append("The rows are the letters of one string.")
    return lines


def _declare(
    name: str, is_text: bool, kind: int, shape: Sequence[str | int], meaning: str
) -> ValueInfoProto:
    kind = TensorProto.STRING if is_text else kind
    return helper.make_tensor_value_info(name, kind, shape, doc_string=meaning)


class _OnnxGraph:
    """The program's nodes. Each step is a tensor of rows × size, or one row if it is constant."""

    def __init__(self, program: ExportProgram, precision: PrecisionPlan) -> None:
        self.program, self.history, self.precision = program, program.history, precision
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.prefix = "_"
        while any(column.name.startswith(self.prefix) for column in program.columns):
            self.prefix += "_"
        self.tensors: dict[Operation, str] = {}
        for step in program.steps:
            self._kind = self.kind(step)  # of the step that is being written
            self.tensors[step] = self._add_step(step)

    def kind(self, what: Operation | str) -> int:
        """Returns the ONNX type of a step's numbers, or of a column's."""
        return TensorProto.DOUBLE if self.precision.is_double(what) else TensorProto.FLOAT

    def _cast_source(self, step: Operation) -> str:
        """Returns a step's tensor, in the precision of the step that reads it."""
        tensor = self.tensors[step]
        return tensor if self.kind(step) == self._kind else self._cast(tensor)

    def _cast(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=self._kind)

    def op(self, operator: str, *inputs: Any, count: int = 1, **attributes: Any) -> str:
        """Adds a node, and gives the first of its `count` outputs. Numbers become constants."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        outputs = [f"{self.prefix}{operator}{len(self.nodes)}.{n}" for n in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def _add_constant(self, values: Any) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        array = np.asarray(values)
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                array = array.astype(helper.tensor_dtype_to_np_dtype(self._kind))
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def output(self, result: ProgramResult) -> ValueInfoProto:
        """Adds the nodes of a result, and returns its declaration."""
        tensor = self.tensors[result.source]
        if result.labels:
            tensor = self.op("Gather", np.array(result.labels, object), self._index(result.source))
        elif not result.by_class:
            tensor = self.op("Reshape", tensor, [-1])
        self.nodes.append(helper.make_node("Identity", [tensor], [result.name]))
        rows = "answers" if self.history else "rows"
        shape: list[str | int] = [rows, result.source.size] if result.by_class else [rows]
        meaning = ", ".join(result.titles) + (f": {result.unit}" if result.unit else "")
        return _declare(result.name, bool(result.labels), self.kind(result.source), shape, meaning)

    def _add_step(self, step: Operation) -> str:
        op, tensors = self.op, {source: self._cast_source(source) for source in step.sources}
        match step:
            case operations.Constant():
                return self._add_constant(step.values[None, :])
            case operations.Slice():
                end = step.start + step.size
                return op("Slice", tensors[step.source], [step.start], [end], [1])
            case operations.Take():
                return op("Gather", tensors[step.source], step.places.astype(np.int32), axis=1)
            case operations.Join():
                return op("Concat", *(tensors[source] for source in step.sources), axis=1)
            case operations.Row():
                return op("Gather", step.table, self._index(step.source))
            case steps.FixedDense():
                product = op("MatMul", tensors[step.source], step.weights.T)
                return op("Add", product, step.biases)
            case operations.Map():
                return self._add_map(step, tensors)
            case operations.Reduce(size=1):
                return self._reduce(step.reduction, tensors[step.source], 1)
            case operations.Reduce(size=size, stride=stride, source=source):
                pieces = self._reshape(tensors[source], size // stride, source.size // size, stride)
                return self._reshape(self._reduce(step.reduction, pieces, 2), size)
            case operations.MatMul():
                return self._multiply(step, *(tensors[source] for source in step.sources))
        assert isinstance(step, steps.CellLeaf)
        return op("Unsqueeze", self._cast(self._read(step)), [1])

    def _read(self, step: steps.CellLeaf) -> str:
        values = self._encode_column(step.column)
        if isinstance(step, steps.ReadLetter):
            before, after = max(-step.offset, 0), max(step.offset, 0)
            padded = self.op("Pad", values, [before, after], step.column.codes[" "])
            return self.op("Slice", padded, [after], [-before or END])
        values = self._shift_rows(values, step.back)
        is_absent = isinstance(step, steps.Absent)
        return self.op("Not", self.op("Equal", values, values)) if is_absent else values

    def _encode_column(self, column: ProgramColumn) -> str:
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

    def _index(self, step: Operation) -> str:
        return self.op("Reshape", self.op("Cast", self.tensors[step], to=TensorProto.INT64), [-1])

    def _add_map(self, step: operations.Map, tensors: Mapping[Operation, str]) -> str:
        def visit(node: Node, arguments: list[str]) -> str:
            if node.operation == "variable":
                return tensors[step.operands[node.value]]
            if node.operation == "constant":
                return self._add_constant(node.value)
            if node.operation == "erf":  # which runtimes offer in single precision alone
                return self._cast(self.op("Erf", self.op("Cast", *arguments, to=TensorProto.FLOAT)))
            if node.operation in COMPOSITES:
                return COMPOSITES[node.operation](self.op, *arguments)
            return self.op(OPERATORS[node.operation], *arguments)

        tensor = fold([step.node], visit)[step.node]
        varying = (x for x in step.operands.values() if not isinstance(x, operations.Constant))
        if any(operand.size == step.size for operand in varying):
            return tensor
        rows = self.op("Shape", self._shift_rows(self.program.columns[0].name, 0))
        return self.op("Expand", tensor, self.op("Concat", rows, [step.size], axis=0))

    def _reshape(self, tensor: str, *shape: int) -> str:
        return self.op("Reshape", tensor, [0, *shape])

    def _multiply(self, step: operations.MatMul, left: str, right: str) -> str:
        count, rows, depth, columns = step.shape
        if step.is_turned:
            left = self.op("Transpose", self._reshape(left, count, depth, rows), perm=[0, 1, 3, 2])
        else:
            left = self._reshape(left, count, rows, depth)
        product = self.op("MatMul", left, self._reshape(right, count, depth, columns))
        return self._reshape(product, step.size)

    def _reduce(self, operation: operations.Reduction, source: str, axis: int) -> str:
        match operation:
            case "sum":
                return self.op("ReduceSum", source, [axis])
            case "max":
                return self.op("ReduceMax", source, axes=[axis])
            case "second":
                return self.op("Slice", self.op("TopK", source, [2], count=2), [1], [2], [1])
            case "argmax":
                return self._cast(self.op("ArgMax", source, axis=1))
