import argparse
import os
from importlib import import_module
from tempfile import TemporaryDirectory

from benchmarks import reading
from benchmarks.speed import habits, history, own, peers, reports, restarts, streaming, sweep, wide

PARTS = {
    "peers": lambda: peers.compare(options.only, options.peers, options.rounds),
    "history": lambda: history.compare(options.against, options.only, options.rounds),
    "peak": lambda: habits.peak(options.rounds),
    "predict": lambda: import_module("benchmarks.speed.answering").predicting(options.rounds),
    "few-rows": lambda: import_module("benchmarks.speed.serving").few_rows(options.rounds),
    "importance": lambda: import_module("benchmarks.speed.serving").wide_importance(),
    "model-memory": lambda: import_module("benchmarks.speed.serving").memory(),
    "predict-file": lambda: streaming.compare(options.rounds),
    "reading": reading.compare_all,
    "start-up": lambda: habits.start_up(options.rounds),
    "copies": lambda: habits.copies(options.rounds),
    "plugins": lambda: own.plugins(options.rounds),
    "own-dense": lambda: own.dense(options.rounds),
    "late": lambda: habits.late(options.rounds),
    "growth": lambda: habits.growth(options.rounds),
    "restarts": lambda: restarts.overhead(options.rounds),
    "report": reports.images,
    "report-growth": reports.growth,
    "categories": lambda: wide.categories(options.rounds),
    "million": wide.million,
    "classes": wide.classes,
    "sweep": lambda: sweep.sweep(options.shapes),
    "cliffs": sweep.cliffs,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="default: all")
parser.add_argument("--peers", nargs="*", default=list(peers.CONTENDERS)[1:], metavar="PEER")
parser.add_argument("--against", default="2036428", metavar="COMMIT", help="for `history`")
parser.add_argument("--rounds", type=int, default=5, help="timings of each contender")
parser.add_argument("--shapes", type=int, default=80, help="random networks in the sweep")
options = parser.parse_args()

with TemporaryDirectory() as empty:
    os.environ["NNSPEC_CACHE"] = empty  # so that compile times are real
    for part in options.parts:
        print(f"\n## {part}\n", flush=True)
        PARTS[part]()
