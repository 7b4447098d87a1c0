"""The scores of each group of rows, as tables."""

from collections.abc import Iterator

from nnspec.report.tables import MOST_ROWS, TextTable, label, of_one_target, part_scores
from nnspec.scores import PartScores


def group_scores(scores: PartScores) -> Iterator[TextTable]:
    """A table for each target, with a row for each of the `groups` of `Model.scores`."""
    targets = list(scores["targets"])
    for name in targets[:MOST_ROWS]:
        parts = {group: of_one_target(own, name) for group, own in scores["groups"].items()}
        table = part_scores(parts, {})
        headings = [label(scores["by"]), *table.headings[1:]]
        yield TextTable(headings, table.rows, label(name) if targets[1:] else "")
