"""Which columns a submission may read, and how many periods back."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from nnspec.compiler.common.columns import Columns
from nnspec.dataset import Lineage
from nnspec.dataset.derived import count_lag_steps
from nnspec.wording import counted


@dataclass(frozen=True)
class Reach:
    """The columns that the rules open to a submission."""

    nearest_lags: Mapping[str, float]  # of each open column; 0 is the row itself
    offered: frozenset[str]  # all the columns of the rules' table, whose sources do not matter
    is_series: bool

    @classmethod
    def of(
        cls,
        columns: Columns,
        inputs: Sequence[str],
        targets: Iterable[str],
        *,
        is_series: bool,
        forecasts: bool,
    ) -> Self:
        """Opens the inputs, and in a series the past of them and of the targets."""
        # `forecast` itself keeps each step from seeing the periods before it.
        read = {} if forecasts else dict(_trace(columns.lineage, inputs, 0, {}))
        horizon = min((read[x] for x in read if read[x] and x in columns.raw), default=1)
        pasts = map(columns.origin, (*inputs, *targets)) if is_series else ()
        nearest = {name: max(1, read.get(name, horizon)) for name in pasts}
        return cls(nearest | dict.fromkeys(inputs, 0), frozenset(columns.table.names), is_series)

    def explain_refusal(self, lineage: Lineage, names: Sequence[str], lag: float = 0) -> str | None:
        """Says why these columns may not be read `lag` periods back, or returns None."""
        if not self.is_series and lineage.of(names).max_lag:
            return "the rules do not put the rows in time, so earlier rows may not be read"
        for name, steps in _trace(lineage, names, lag, self.nearest_lags):
            if name in lineage.by_name and name not in self.offered:
                continue
            if (nearest := self.nearest_lags.get(name)) is None or steps == 0 < nearest:
                return f"the rules do not allow `{name}` as an input"
            if steps < nearest:
                return (
                    f"the rules read `{name}` no nearer than {counted(int(nearest), 'period')} back"
                )
        return None

    def explain_uselessness(self, lineage: Lineage, names: Sequence[str]) -> str | None:
        """Says why these columns may not be read under any lag, or returns None."""
        return self.explain_refusal(lineage, names, math.inf if self.is_series else 0)


def _trace(
    lineage: Lineage, names: Iterable[str], lag: float, open_from: Mapping[str, float]
) -> Iterator[tuple[str, float]]:
    """Yields each column behind `names` with its nearest lag, but none behind an open column."""
    lags = dict.fromkeys(names, lag)
    for made in reversed(lineage.derived):
        if made.name not in lags:
            continue
        if made.name not in open_from or lags[made.name] < open_from[made.name]:
            steps = lags[made.name] + count_lag_steps(made)
            lags |= {name: min(lags.get(name, steps), steps) for name in made.sources}
    yield from lags.items()
