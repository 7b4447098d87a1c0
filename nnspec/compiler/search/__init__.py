"""Specs that stand for several plans, by `candidate`, `choose` and `between`.

`candidates` lays the named ones over the shared settings, and `dimensions` finds the choices.
`ranking` has the `search` block, and checks that candidates can be ranked and blended.
"""

from nnspec.compiler.search.dimensions import Choice, describe_candidate, probes
from nnspec.compiler.settings.reading import is_searched

__all__ = ["Choice", "describe_candidate", "is_searched", "probes"]
