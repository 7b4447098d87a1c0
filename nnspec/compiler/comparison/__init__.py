"""Several specs, or one spec's candidates, made ready to train on the same rows.

`sharing` gives the specs one problem, `entries` plans each on it, and `fairness` checks the result.
"""

from nnspec.compiler.comparison.entries import Entry, Lineup, line_up

__all__ = ["Entry", "Lineup", "line_up"]
