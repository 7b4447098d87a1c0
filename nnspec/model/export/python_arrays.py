"""A program's steps as NumPy code, in which each is one flat array."""

from nnspec.arrays import Array
from nnspec.formula.infix import ARITHMETIC, Dialect
from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.graph.strides import find_strides
from nnspec.graph.windows import Windows
from nnspec.model.export import steps
from nnspec.wording import wrapped

# These add to the plain module's helpers, or take their place.
HELPERS = {
    "on_white": '''def on_white(image, channels):
    """A Pillow image's values from 0 to 255, as it looks upright on a white page."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.array(image, np.float32)
        if image.mode != "F":
            values[values == image.info.get("transparency", np.nan)] = 65535
            values /= 257
        return np.dstack([values] * channels)
    page = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(page, image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")''',
    "pixels": '''def pixels(row, name, shape):
    """A picture's numbers: given alone, under its name, or under those of its PIXELS."""
    if hasattr(row, "keys"):
        row = row[name] if name in row else [row[pixel] for pixel in PIXELS]
    if hasattr(row, "getbands") and shape[2] in (1, 3):
        row = on_white(row, shape[2])
    values = np.asarray(row, float)
    axes = [length for length in values.shape if length != 1]
    if axes not in ([len(PIXELS)], [length for length in shape if length != 1]):
        raise ValueError(f"the picture has the shape {values.shape}, and must have {shape}")
    if np.isinf(values).any():
        raise ValueError("the picture has an infinite value")
    return values.ravel()''',
    "padded": """def padded(source, shape, top, bottom, left, right):
    return np.pad(source.reshape(shape), [(top, bottom), (left, right), (0, 0)]).ravel()""",
    "windows": '''def windows(source, shape, size, stride):
    """Every window of a picture, as positions by taps by channels."""
    every = np.lib.stride_tricks.sliding_window_view(source.reshape(shape), size, axis=(0, 1))
    chosen = every[:: stride[0], :: stride[1]].transpose(0, 1, 3, 4, 2)
    return chosen.reshape(-1, size[0] * size[1], shape[2])''',
    "convolve": """def convolve(patches, kernels, biases):
    return (patches.reshape(len(patches), -1) @ kernels + biases).ravel()""",
    "strided": """def strided(source, start, shape, steps):
    return source[start + np.dot(steps, np.indices(shape).reshape(len(shape), -1))]""",
    "sigmoid": """def sigmoid(x):
    return 1 / (1 + np.exp(-x))""",
    "erf": """def erf(x):
    return np.vectorize(math.erf)(x)""",
}
RESERVED = (*HELPERS, "np", "int")
REDUCTIONS = {
    "sum": "{0}.sum(1)",
    "max": "{0}.max(1)",
    "second": "np.sort({0}, 1)[:, -2]",
    "argmax": "{0}.argmax(1).astype(float)",
}
_UNARY = "absolute sqrt floor exp expm1 log log1p sin cos tanh"


def _format_numpy_number(number: float) -> str:
    return str(number).replace("inf", "np.inf").replace("nan", "np.nan")


DIALECT = Dialect(
    ARITHMETIC
    | {name: f"np.{name}({{0}})" for name in _UNARY.split()}
    | {name: f"np.{name}({{0}}, {{1}})" for name in ("minimum", "maximum", "power")}
    | {name: f"np.logical_{name}({{0}}, {{1}})" for name in ("and", "or")}
    | {
        "not": "np.logical_not({0})",
        "where": "np.where({0}, {1}, {2})",
        "softplus": "np.logaddexp(0, {0})",
    },
    _format_numpy_number,
)


def write_step(step: Operation, tables: dict[str, str]) -> list[str]:
    """Returns the lines that work out a step, and adds the arrays that they read to `tables`."""
    if not isinstance(step, op.Map):
        return [f"{step.name} = {_write_expression(step, tables)}"]
    lines: list[str] = []

    def keep(expression: str) -> str:
        lines.append(f"T{len(lines) + 1} = {expression}")
        return f"T{len(lines)}"

    values = {
        key: x.name if x.size in (1, step.size) else f"np.tile({x.name}, {step.size // x.size})"
        for key, x in step.operands.items()
    }
    expression = DIALECT.write(step.node, values, keep)
    if (step.size > 1 and all(source.size == 1 for source in step.sources)) or not step.sources:
        expression = f"np.full({step.size}, {expression})"
    return [*lines, f"{step.name} = {expression}"]


def _write_expression(step: Operation, tables: dict[str, str]) -> str:
    def declare(role: str, values: Array) -> str:
        name = f"{role}_{step.name}"
        numbers = wrapped(map(_format_numpy_number, values.ravel()), "    ")
        shape = f".reshape{values.shape}" if values.ndim > 1 else ""
        tables[name] = f"{name} = np.array([\n{numbers}\n], np.{values.dtype}){shape}"
        return name

    names = [source.name for source in step.sources]
    match step:
        case op.Constant():
            return declare("VALUES", step.values)
        case op.Slice():
            return f"{names[0]}[{step.start}:{step.start + step.size}]"
        case op.Take() if strides := find_strides(step.places):
            return f"strided({names[0]}, {strides.start}, {strides.shape}, {strides.steps})"
        case op.Take():
            return f"{names[0]}[{declare('PLACES', step.places)}]"
        case op.Join():
            return f"np.concatenate([\n{wrapped(names, ' ' * 8)}\n    ])"
        case steps.ChannelJoin():
            parts = ", ".join(f"{name}.reshape({step.positions}, -1)" for name in names)
            return f"np.hstack([{parts}]).ravel()"
        case op.Row():
            return f"{declare('TABLE', step.table)}[int({names[0]}[0])]"
        case steps.FixedDense():
            weights, biases = declare("WEIGHTS", step.weights), declare("BIASES", step.biases)
            return f"{weights} @ {names[0]} + {biases}"
        case op.Pad():
            return _write_padding(names[0], step.shape, step.margins)
        case steps.FixedConvolution():
            patches = _write_sliding_windows(
                _write_padding(names[0], step.shape, step.margins), step.windows
            )
            kernels, biases = declare("KERNELS", step.kernels), declare("BIASES", step.biases)
            return f"convolve({patches}, {kernels}, {biases})"
        case op.Pooling():
            way = "mean" if isinstance(step, steps.MeanPooling) else step.reduction
            return f"{_write_sliding_windows(names[0], step.windows)}.{way}(1).ravel()"
        case op.Reduce():
            pieces = f"{names[0]}.reshape(-1, {step.source.size // step.size}, {step.stride})"
            return f"{REDUCTIONS[step.reduction].format(pieces)}.ravel()"
    assert isinstance(step, op.MatMul)
    count, rows, depth, columns = step.shape
    left = f"{names[0]}.reshape{count, rows, depth}"
    if step.is_turned:
        left = f"{names[0]}.reshape{count, depth, rows}.swapaxes(1, 2)"
    return f"({left} @ {names[1]}.reshape{count, depth, columns}).ravel()"


def _write_padding(source: str, shape: tuple[int, ...], margins: tuple[int, ...]) -> str:
    return f"padded({source}, {shape}, {', '.join(map(str, margins))})" if any(margins) else source


def _write_sliding_windows(source: str, windows: Windows) -> str:
    return f"windows({source}, {windows.shape}, {windows.size}, {windows.stride})"
