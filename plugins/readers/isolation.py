"""Reading in a child process, since a damaged file can crash a library's machine code."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar, cast

from nnspec.support.resources import IN_BROWSER
from nnspec.table.text import make_browser_format_error, report_damaged_file

T = TypeVar("T")

# Unlike `multiprocessing`, this does not run the user's script again.
_CHILD = """
import os, pickle, sys
answer = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # what a library prints is no part of the answer
sys.path[:] = pickle.load(sys.stdin.buffer)
try:
    outcome = pickle.load(sys.stdin.buffer)()
except Exception as fault:
    outcome = fault
with answer:
    pickle.dump(outcome, answer, pickle.HIGHEST_PROTOCOL)
"""


def read_apart(read: Callable[[], T], path: str, noun: str) -> T:
    """Gives what `read` returns or raises in another Python. A crash is an error of the file."""
    if IN_BROWSER:  # which has no processes, and none of these libraries
        raise make_browser_format_error(path)
    job = pickle.dumps(sys.path) + pickle.dumps(read)
    child = subprocess.run([sys.executable, "-P", "-c", _CHILD], input=job, capture_output=True)
    with report_damaged_file(path, noun):
        if child.returncode:
            raise RuntimeError("its reader crashed, or ran out of memory")
    outcome = pickle.loads(child.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return cast(T, outcome)
