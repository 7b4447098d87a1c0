"""A trace as Python gives it: a document to read, and its numbers as arrays."""

from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.diagnostics import Diagnostic
from nnspec.report.trace import render_html, render_latex, render_markdown, render_terminal
from nnspec.training.recording import Recording
from nnspec.views.trace.blocks import Prose, blank_out_answers
from nnspec.views.trace.walkthrough import trace_json, write_walkthrough


class Trace:
    """The first updates of training, with every number. Print it, or leave it last in a cell."""

    def __init__(
        self, recording: Recording, digits: int, limit: int | None, is_worksheet: bool
    ) -> None:
        heading, *blocks = write_walkthrough(recording, digits, limit, "`limit=`")
        notes = [Prose(f"Note: {note.message}.") for note in recording.notes]
        worked = map(blank_out_answers, blocks) if is_worksheet else blocks
        self._recording, self._blocks = recording, [heading, *notes, *worked]
        self._notes = tuple(recording.notes)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The notes that the document begins with, such as which restart it follows."""
        return self._notes

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        """Each update's numbers as in `to_json`, but as arrays, and with `layers` by name."""
        steps = map(_convert_lists_to_arrays, self._json["steps"])
        return [step | {"layers": {x["name"]: x for x in step["layers"]}} for step in steps]

    def to_json(self) -> dict[str, Any]:
        """Returns what `nnspec trace --json` prints."""
        return deepcopy(self._json)

    @cached_property
    def _json(self) -> dict[str, Any]:
        return trace_json(self._recording)

    def __getstate__(self) -> dict[str, Any]:
        """Holds the numbers in place of the recording, since machine code cannot be pickled."""
        return {"_blocks": self._blocks, "_notes": self._notes, "_json": self._json}

    def to_markdown(self) -> str:
        return "\n".join(render_markdown(self._blocks))

    def to_latex(self) -> str:
        """Returns a whole LaTeX document."""
        return "\n".join(render_latex(self._blocks))

    def __repr__(self) -> str:
        lines = render_terminal(self._blocks)
        return "\n".join("".join(x if isinstance(x, str) else x.text for x in y) for y in lines)

    def _repr_html_(self) -> str:
        return "".join(render_html(self._blocks))


def _convert_lists_to_arrays(value: Any) -> Any:
    """Returns a JSON value with each list of numbers, however deeply nested, as an array."""
    if isinstance(value, dict):
        # The data's own cells may be labels or gaps.
        return {
            key: x if key == "cells" else _convert_lists_to_arrays(x) for key, x in value.items()
        }
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], dict):
        return list(map(_convert_lists_to_arrays, value))
    array = np.array(value)
    return array if array.dtype.kind in "iuf" else value
