"""What showing a result costs: the report and its figures, the terminal, the plan and the trace."""

import io
import tempfile
import time
from pathlib import Path

import numpy as np
from rich.console import Console

import nnspec
from nnspec.report.console import print_lines
from nnspec.report.html import write_figures, write_report
from nnspec.report.terminal import show_result
from nnspec.report.trace import render_terminal
from nnspec.training.recording import Recording
from nnspec.views.plan import describe_plan
from nnspec.views.trace.walkthrough import write_walkthrough

IMAGES = """
    predict label as class; split { validation 10%; test 20% }
    network { hidden 300 relu; hidden 100 relu; output softmax }
    train { optimiser adam(0.001); batch 64 }; stop when epoch >= 30
"""
USUAL = {"rows": 5000, "columns": 30, "classes": 10, "units": 64, "candidates": 4}


def timed(work, *arguments, **options):
    """Returns what the work gives, and the seconds that it took on the clock and the processor."""
    began = np.array([time.perf_counter(), time.process_time()])
    given = work(*arguments, **options)
    return given, np.array([time.perf_counter(), time.process_time()]) - began


def labelled(values, classes):
    """Makes a table whose label is a noisy function of its columns."""
    random = np.random.default_rng(1)
    strengths = values @ random.normal(size=(values.shape[1], classes))
    labels = (strengths / strengths.std() + 0.3 * random.normal(size=strengths.shape)).argmax(1)
    return {f"x{n}": column for n, column in enumerate(values.T)} | {"label": labels}


def images():
    """Times `--report --figures` beside the training, on 8,000 images of 28 by 28 pixels."""
    pixels = np.random.default_rng(0).normal(size=(8000, 28, 28))
    for axis in (1, 2) * 3:
        pixels += np.roll(pixels, 1, axis)
    program = nnspec.compile(IMAGES, data=labelled(pixels.reshape(8000, -1), 10))
    result, training = timed(program.run, watch=True)
    with tempfile.TemporaryDirectory() as folder:
        page = timed(write_report, result, Path(folder, "report.html"))[1]
        figures = timed(write_figures, result, Path(folder))[1]
    for name, seconds in {"training": training, "the report and figures": page + figures}.items():
        print(f"{name}: {seconds[0]:.1f} s, and {seconds[1]:.1f} s of the processor")


def time_each_view(rows, columns, classes, units, candidates):
    """Returns the processor's seconds for each way to show a run of this size."""
    rates = ", ".join(f"{rate:.5f}" for rate in np.geomspace(0.001, 0.01, candidates))
    spec = f"""
        predict label as class; split {{ validation 20% }}; network {{ hidden {units} relu }}
        train {{ optimiser adam(choose({rates})) }}; stop when epoch >= 3
    """
    values = np.random.default_rng(0).normal(size=(rows, columns))
    program = nnspec.compile(spec, data=labelled(values, classes))
    result, console = program.run(watch=True), Console(file=io.StringIO(), width=100)
    trace = write_walkthrough(Recording(program.compiled, 1, "numpy"), 4, None)
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "report": (write_report, result, Path(folder, "report.html")),
            "figures": (write_figures, result, Path(folder)),
            "terminal": (show_result, result, console, True),
            "plan": (print_lines, describe_plan(program.compiled), console),
            "trace": (print_lines, render_terminal(trace), console),
        }
        return {name: timed(*call)[1][1] for name, call in calls.items()}


def growth():
    """Times each view at a usual size, and at ten times each of its dimensions."""
    sizes = {"usual": USUAL} | {f"10 × {name}": USUAL | {name: 10 * USUAL[name]} for name in USUAL}
    for name, size in sizes.items():
        seconds = time_each_view(**size).items()
        print(f"{name}: {', '.join(f'{view} {x:.2f} s' for view, x in seconds)}", flush=True)
