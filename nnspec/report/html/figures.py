"""The report's plots as files of their own."""

from collections.abc import Iterator

from nnspec.report.html.animation import animation
from nnspec.report.html.canvas import Plot, plot_style, svg_file
from nnspec.report.html.contents import of_result
from nnspec.training import Result


def figures(result: Result) -> Iterator[tuple[str, str, bytes]]:
    """Each file's title, ending and content."""
    with plot_style():
        contents = of_result(result)
        for plot in contents.pieces:
            if isinstance(plot, Plot):
                yield plot.title, ".svg", svg_file(plot)
        if moving := animation(contents):
            yield "Training", ".gif", moving
