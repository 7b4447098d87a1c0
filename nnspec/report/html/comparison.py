"""A comparison's page."""

from nnspec.report.html.page import render_page
from nnspec.training.comparison import Comparison
from nnspec.views.comparison import report_on_comparison


def comparison_page(comparison: Comparison) -> str:
    return render_page(report_on_comparison(comparison))
