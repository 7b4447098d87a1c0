"""The tuned recipe, for a spec that names no layer, no optimiser and no `stop`.

It is a spec like any other, and the user's own settings replace its lines. It follows
RealMLP-TD-S (Holzmüller et al., 2024) with narrower layers, binned inputs and a committee.
"""

import math
from dataclasses import dataclass

FEW_ROWS = 50  # a smaller table has no rows to spare


@dataclass(frozen=True)
class Facts:
    """What the recipe adapts to."""

    rows: int  # with a target, in the spec's `data`
    numbers: int  # input columns of each kind
    categories: int
    has_classes: bool
    states_held_out_rows: bool  # `test` or `folds`, or a file that declares its parts
    restarts: int | None  # where the spec states them


def recipe(facts: Facts) -> str:
    restarts = facts.restarts or 5
    test = "20%" if facts.rows >= FEW_ROWS and not facts.states_held_out_rows else "none"
    validation = "none" if facts.rows < FEW_ROWS else "rotating" if 4 <= restarts <= 10 else "20%"
    batch = min(max(facts.rows // 8, 16), 256)
    function, rate = ("selu", 0.04) if facts.has_classes else ("silu", 0.07)
    layer = f"hidden 64 {function} {{ pace biases 0.1 }}"
    return f"""
        encode {{ numbers: robust, bins({16 if facts.rows >= 4000 else 8}) }}
        split {{ validation {validation}; test {test} }}
        network {{
          {layer}
          {layer}
          output {{ init zeros; pace biases 0.1 }}
          init lecun(distribution = normal)
          init biases normal(1)
        }}
        train {{
          loss cross_entropy(smoothing = 0.1)
          optimiser adam(rate = {rate}, beta2 = 0.95)
          pace fan_in(-0.5)
          schedule cosine_cycles
          batch {batch}
          restarts {restarts}
          keep average
          calibrate temperature
        }}
        stop when epoch >= {_epochs(facts.rows, batch)}
    """


def _epochs(rows: int, batch: int) -> int:
    """64, but small tables need enough steps, and large ones learn in fewer passes."""
    steps = math.ceil(rows / batch)
    return max(min(max(64, 512 // steps), 20_000 // steps), 4)
