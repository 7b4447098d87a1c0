"""The training workloads at this commit, beside the same at an earlier one.

python -m benchmarks.speed --parts history --against COMMIT
"""

import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.workloads import WORKLOADS

CHECKOUT = Path(__file__).parents[2]
# Each commit runs its own copy of the benchmark, and times a workload whenever it is named.
SERVER = """
import sys
from benchmarks.speed import peers, with_nnspec, workloads
ready = {}
for name in map(str.strip, sys.stdin):
    if name not in ready:
        workload = next(each for each in workloads.WORKLOADS if each.name == name)
        ours = with_nnspec.Nnspec(workload)
        ready[name] = ours, peers.epochs_for(ours, workload)
    ours, epochs = ready[name]
    print(ours.train(epochs) / (epochs * ours.workload.rows * ours.networks) * 1e9, flush=True)
"""


def server(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", SERVER], cwd=folder, **pipes)


def nanoseconds(process, name):
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(commit, only, rounds):
    """The least of the timings counts, since the difference sought is smaller than the noise."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    print(f"| Workload | At {commit}, ns | Now, ns | Ratio |\n|---|--:|--:|--:|")
    with TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        with server(folder) as earlier, server(CHECKOUT) as present:
            for name in only or [each.name for each in WORKLOADS]:
                times = [[nanoseconds(x, name) for x in (earlier, present)] for _ in range(rounds)]
                then, now = map(min, zip(*times, strict=True))
                print(f"| {name} | {then:,.1f} | {now:,.1f} | {now / then:.2f} |", flush=True)
