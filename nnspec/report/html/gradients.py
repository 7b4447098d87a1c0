"""How large each layer's gradient was as training went on."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps

from nnspec.arrays import Floats
from nnspec.report.html.canvas import Plot, legend, new_axes
from nnspec.report.html.curves import LARGEST, scale_curves
from nnspec.report.html.stages import Slider, finite_path
from nnspec.report.plotted import TrainingSample
from nnspec.report.tables import label
from nnspec.training import Result

MOST_LAYERS, MOST_POINTS = 10, 30
FEWEST_ROWS, MOST_ROWS = 20, 500
WORK = 2e9  # multiplications that the forward passes may take
LOPSIDED = 100  # the ratio between two layers' gradients that is worth a remark
_MARKERS = "osD^v"


def sizes_by_layer(result: Result) -> tuple[list[int], dict[str, Floats]]:
    """Some recorded epochs, and the size of each trained layer's gradient at those."""
    path, task = finite_path(result), result.task
    slider = Slider.over(list(path), None, MOST_POINTS)
    if slider is None or result.blended or len(task.network.layers) < 2 or not task.optimiser:
        return [], {}
    affordable = WORK / (len(slider.epochs) * task.network.weight_count)
    rows = int(np.clip(affordable, FEWEST_ROWS, MOST_ROWS))
    sample = TrainingSample(task, result.encoding, result.table, result.rows["train"], rows)
    found = [sample.gradient_sizes(path[epoch]) for epoch in slider.epochs]
    return list(slider.epochs), {name: np.array([x[name] for x in found]) for name in found[0]}


def gradients(result: Result) -> Iterator[Plot]:
    epochs, sizes = sizes_by_layer(result)
    curves = {
        label(name): np.column_stack([epochs, own])[(own > 0) & (own < LARGEST)]
        for name, own in sizes.items()
    }
    if len(curves) < 2 or not any(map(len, curves.values())):
        return
    canvas, axes = new_axes("epoch", "size of the gradient")
    even = np.unique(np.linspace(0, len(curves) - 1, MOST_LAYERS).round().astype(int))
    names = [list(curves)[at] for at in even]
    tints = colormaps["viridis"](np.linspace(0, 0.8, len(names)))
    lines = [
        axes.plot(*curves[name].T, color=tint, marker=_MARKERS[n % 5], ms=3.5, markevery=0.15)[0]
        for n, (name, tint) in enumerate(zip(names, tints, strict=True))
    ]
    scale_curves(axes, [curves[name] for name in names], whole=True)
    legend(canvas, lines, names)
    caption = "The root mean square of the loss's slopes by each layer's weights."
    remark = _remark(sizes)
    yield Plot("Gradients by layer", caption + remark, canvas, is_striking=bool(remark))


def _remark(sizes: dict[str, Floats]) -> str:
    """Says so if the gradient fades, or swells, on its way back to the first layer."""
    first, *_, last = sizes
    ratios = sizes[last] / sizes[first]
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    ratio = float(np.median(ratios)) if len(ratios) else 1.0
    if 1 / LOPSIDED < ratio < LOPSIDED:
        return ""
    times = float(f"{max(ratio, 1 / ratio):.1g}")
    how = f"{times:,.0f}" if times < 1e9 else f"{times:g}"
    side = "smaller" if ratio > 1 else "larger"
    return f" That of {label(first)} is about {how} times {side} than that of {label(last)}."
