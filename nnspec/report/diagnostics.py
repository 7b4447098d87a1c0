"""A diagnostic as the terminal shows it."""

from rich.text import Text

from nnspec.diagnostics import Diagnostic


def render(diagnostic: Diagnostic) -> Text:
    """Lays out a diagnostic in colour, with its excerpt and its help."""
    return Text("\n").join(Text.assemble(*line) for line in diagnostic.lay_out())
