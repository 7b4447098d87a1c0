import argparse
import os
from tempfile import TemporaryDirectory

from benchmarks.speed import peers

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
parser.add_argument("part", nargs="?", default="peers", choices=["peers"])
parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="default: all")
parser.add_argument("--peers", nargs="*", default=list(peers.CONTENDERS)[1:], metavar="PEER")
parser.add_argument("--rounds", type=int, default=5)
arguments = parser.parse_args()

with TemporaryDirectory() as empty:
    os.environ["NNSPEC_CACHE"] = empty  # so that compile times are real
    peers.compare(arguments.only, arguments.peers, arguments.rounds)
