"""Pictures as the rows of a table, with a column for each pixel's channel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    """A reader's declaration that some columns of each row are one picture."""

    shape: tuple[int, int, int]  # the height, the width and the channels
    columns: tuple[str, ...]  # row by row, with channels last
