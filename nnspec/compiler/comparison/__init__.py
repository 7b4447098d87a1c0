"""Several specs, or one spec's candidates, made ready to train on the same rows.

`entries` compiles one spec, `sharing` gives all of them one split, and `fairness` checks that.
"""

from nnspec.compiler.comparison.entries import ComparedSpec, Entry
from nnspec.compiler.comparison.sharing import Lineup, line_up

__all__ = ["ComparedSpec", "Entry", "Lineup", "line_up"]
