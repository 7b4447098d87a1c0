"""The `nnspec` process."""

import atexit
import gc

from nnspec.cli import main
from nnspec.support.startup import cached_dataclass_code


def start() -> None:
    # Imports make many lasting objects, and collecting among them would be a tenth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with cached_dataclass_code():
        main(prog_name="nnspec")


if __name__ == "__main__":
    start()
