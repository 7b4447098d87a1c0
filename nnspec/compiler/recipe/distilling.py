"""The recipe under `max_weights`: how many mixed rows its student gets, for the time at hand."""

from nnspec.compiler.recipe.facts import RecipeFacts

STUDENT_SHARE = 0.3  # of a stated time
USUAL_ROWS, FEWEST_ROWS, MOST_ROWS = 40_000, 1000, 100_000
MOST_FOR_EACH_ROW = 100  # of the table
# The seconds of one core for each mixed row, over a student and its understudies.
ROW_SECONDS, ROW_WEIGHT_SECONDS = 1e-4, 5e-8


def count_mixed_rows(facts: RecipeFacts, stated_seconds: float) -> int | None:
    """Returns the number for `distil`, given the most core-seconds for one whole fit."""
    if facts.max_weights is None:
        return None
    rows = min(max(USUAL_ROWS, facts.rows), MOST_FOR_EACH_ROW * facts.rows)
    each_row = ROW_SECONDS + ROW_WEIGHT_SECONDS * facts.max_weights
    rows = int(min(2 * rows if facts.budget else rows, STUDENT_SHARE * stated_seconds / each_row))
    return round(min(max(rows, FEWEST_ROWS), MOST_ROWS), -2)
