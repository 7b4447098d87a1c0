"""ONNX nodes as they are added, and those that work on pictures.

ONNX wants a picture as planes, which are rows × channels × height × width.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nnspec.arrays import Floats
from nnspec.graph import operations
from nnspec.graph.windows import Windows
from nnspec.model.export.steps import FixedConvolution, MeanPooling, Normalisation

EPSILON = 2.0**-17  # near the usual 1e-5, and exact as an attribute, which is always a float


class Nodes:
    """A growing list of nodes and constants, whose names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.number_type: int = TensorProto.DOUBLE  # of the step that is being written

    @property
    def is_single(self) -> bool:
        return bool(self.number_type == TensorProto.FLOAT)

    def op(self, operator: str, *inputs: Any, count: int = 1, **attributes: Any) -> str:
        """Adds a node, and gives the first of its `count` outputs. Numbers become constants."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        outputs = [f"{self.prefix}{operator}{len(self.nodes)}.{n}" for n in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def constant(self, values: Any) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        array = np.asarray(values)
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                array = array.astype(helper.tensor_dtype_to_np_dtype(self.number_type))
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, tensor: str) -> str:
        return self.op("Cast", tensor, to=self.number_type)

    def reshape(self, tensor: str, *shape: int) -> str:
        """Adds a node that reshapes each row of a tensor, and returns its output's name."""
        return self.op("Reshape", tensor, [0, *shape])

    def to_planes(self, flat: str, shape: Sequence[int]) -> str:
        height, width, channels = shape
        if 1 in (channels, height * width):
            return self.reshape(flat, channels, height, width)
        return self.op("Transpose", self.reshape(flat, *shape), perm=[0, 3, 1, 2])

    def to_flat(self, planes: str, shape: Sequence[int]) -> str:
        height, width, channels = shape
        if 1 not in (channels, height * width):
            planes = self.op("Transpose", planes, perm=[0, 2, 3, 1])
        return self.op("Flatten", planes)

    def pad(self, planes: str, margins: Sequence[int]) -> str:
        top, bottom, left, right = margins
        pads = [0, 0, top, left, 0, 0, bottom, right]
        return self.op("Pad", planes, pads) if any(margins) else planes

    def convolve(self, step: FixedConvolution, planes: str) -> str:
        windows, (top, bottom, left, right) = step.windows, step.margins
        if self.is_single:
            kernels = step.kernels.reshape(*windows.size, -1, step.filters).transpose(3, 2, 0, 1)
            geometry = {**_make_window_attributes(windows), "pads": [top, left, bottom, right]}
            return self.op("Conv", planes, kernels, step.biases, **geometry)
        # Runtimes offer Conv in single precision alone.
        taps = self.op("Concat", *self._slice_taps(self.pad(planes, step.margins), windows), axis=1)
        patches = self.reshape(taps, windows.depth, windows.positions)
        sums = self.op("Add", self.op("MatMul", step.kernels.T, patches), step.biases[:, None])
        return self.reshape(sums, step.filters, *windows.grid)

    def pool(self, step: operations.Pooling, planes: str) -> str:
        windows, is_mean = step.windows, isinstance(step, MeanPooling)
        is_global = windows.size == windows.shape[:2]
        if step.reduction == "max":
            return self.op("MaxPool", planes, **_make_window_attributes(windows))
        if self.is_single:
            options = {} if is_global else _make_window_attributes(windows)
            means = self.op("Global" * is_global + "AveragePool", planes, **options)
            return means if is_mean else self.op("Mul", means, float(windows.taps))
        # Runtimes offer AveragePool in single precision alone.
        if is_global:
            sums = self.op("ReduceSum", planes, [2, 3])
        else:
            sums = self.op("Sum", *self._slice_taps(planes, windows))
        return self.op("Div", sums, float(windows.taps)) if is_mean else sums

    def _slice_taps(self, planes: str, windows: Windows) -> list[str]:
        """Returns, for each pixel of a window, the planes of that pixel in every window."""
        reach = (np.array(windows.grid) - 1) * windows.stride + 1
        corners = np.ndindex(windows.size)
        return [self.op("Slice", planes, at, reach + at, [2, 3], windows.stride) for at in corners]

    def normalise(self, step: Normalisation, planes: str) -> str:
        """Adds a BatchNormalization with the gains and biases that give the step's own values."""
        means, variances = step.means.astype(np.float64), step.variances.astype(np.float64)

        def evaluate(x: Floats) -> Floats:
            values = {
                name: np.resize(source.values, len(x))
                if isinstance(source, operations.Constant)
                else x
                for name, source in step.operands.items()
            }
            return np.asarray(step.formula.evaluate(step.output, **values))

        biases = evaluate(means)
        gains = evaluate(means + np.sqrt(variances + EPSILON)) - biases
        arrays = gains, biases, means, variances
        return self.op("BatchNormalization", planes, *arrays, epsilon=EPSILON)


def _make_window_attributes(windows: Windows) -> dict[str, Any]:
    return {"kernel_shape": windows.size, "strides": windows.stride}
