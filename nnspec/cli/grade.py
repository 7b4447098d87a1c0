"""`nnspec grade`."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, Status, console, say, show_diagnostics, show_tables
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.wording import as_string, counted, listing, visible

if TYPE_CHECKING:
    from nnspec.grading.grades import Grade
    from nnspec.grading.rules import Rules
    from nnspec.grading.submissions import Found, Submission

    Rows = Sequence[tuple[Submission, Grade | None]]

USUAL_SECONDS, USUAL_GIGABYTES = 60, 2
STANDARD_OUTPUT = Path("-")
UNGRADED = "not graded, since the command was interrupted"
# Where a spreadsheet would see a formula begin, even one that splits cells at semicolons.
_FORMULA_START = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@＝＋－＠])""")  # noqa: RUF001
_LIKE_A_VALUE = re.compile(r"(?i)[\W\de]+|true|false")


class _Amount(click.FloatRange):
    """A range of numbers that refuses `nan`, which no comparison would."""

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if math.isnan(number) else number


@click.command()
@click.argument("rules_file", type=FILE, metavar="RULES")
@click.argument("paths", type=FILE, nargs=-1, required=True, metavar="SUBMISSION...")
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="FILE.csv",
    help="Write the grades to a file, or `-` to print them as CSV.",
)
@click.option(
    "--seconds",
    type=_Amount(0.01, 1e6),
    default=USUAL_SECONDS,
    metavar="N",
    help=f"Allow each submission N seconds of processor time, not {USUAL_SECONDS}.",
)
@click.option(
    "--memory",
    type=_Amount(0.5, 1e6),
    default=USUAL_GIGABYTES,
    metavar="GB",
    help=f"Allow each submission so much memory, not {USUAL_GIGABYTES} GB.",
)
@shared.engine_option
@shared.jobs_option
@shared.plugin_option
@shared.data_dir_option
@shared.force_option
def command(
    rules_file: Path,
    paths: tuple[Path, ...],
    output: Path | None,
    seconds: float,
    memory: float,
    engine: str,
    jobs: int | None,
    plugins: tuple[Path, ...],
    data_dir: Path | None,
    force: bool,
) -> None:
    """Train students' specs under the same rules, and list which pass.

    The `data`, `predict`, `split` and `expect` of RULES replace each submission's own. A
    SUBMISSION is a spec, or a folder or zip archive of specs.
    """
    from nnspec.api import find_spec
    from nnspec.grading.processes import Limits, grade_all
    from nnspec.grading.rules import read_rules
    from nnspec.grading.submissions import find_submissions
    from nnspec.support.processes import handling_exit_signals

    rules_file, notes = find_spec(rules_file)
    rules = read_rules(rules_file, plugins, data_dir)
    found = find_submissions(paths, rules.files)
    if output and output != STANDARD_OUTPUT:
        _check_output(output, rules, found, force)
    show_diagnostics([*notes, *rules.list_diagnostics(), *_warn_of_folders(found, output)])
    limits, count = Limits(seconds, int(memory * 1e9)), len(found.submissions)
    cancelled, is_hidden = Event(), not sys.stderr.isatty()
    graded = grade_all(
        found.submissions, rules, limits, engine=engine, jobs=jobs, cancelled=cancelled
    )
    bar = click.progressbar(graded, count, "grading", is_hidden, show_pos=True, file=sys.stderr)
    grades: dict[Submission, Grade] = {}
    try:
        with handling_exit_signals(cancelled.set), bar:
            grades.update(bar)
    finally:  # whatever ends the work, the grades so far are kept
        _report([(x, grades.get(x)) for x in found.submissions], rules.score_names, output)
    if len(grades) < count:
        raise click.exceptions.Exit(Status.INTERRUPTED)


def _check_output(path: Path, rules: Rules, found: Found, force: bool) -> None:
    """Refuses a path that is read, promises another format, or holds anything but grades."""
    from nnspec.support.files import check_destination, check_replaceable, first_bytes

    specs = (submission.file for submission in found.submissions if not submission.file.is_dir())
    check_destination(path, [*rules.files, *specs])
    if path.suffix.lower() not in ("", ".csv"):
        message = f"cannot write `{path}`: the grades are a CSV file, not `{path.suffix}`"
        raise error("destination", message, help=f"name it `{path.stem}.csv`")
    if not force:
        header = _write_csv([], rules.score_names).encode()
        check_replaceable(
            path, "these rules' grades", lambda x: first_bytes(x, len(header)) == header
        )


def _warn_of_folders(found: Found, output: Path | None) -> Iterator[Diagnostic]:
    """Yields a warning that names every file with no row, and one for each crowded folder."""
    written = output and output.resolve()
    if others := [other for other in found.passed_over if other.file.resolve() != written]:
        message = f"passed over {counted(len(others), 'file')} with no `.nn` ending: "
        message += listing((other.name for other in others), most=len(others))
        first = "unzip it and " if any(other.members for other in others) else ""
        advice = f"if one is a student's spec, {first}name it as a submission"
        yield Diagnostic("passed-over", message, help=advice, severity="warning")
    for name, count in found.crowded.items():
        advice = "if they are one student's, each is a further try at passing"
        message = f"`{name}` has {count:,} specs"
        yield Diagnostic("many-specs", message, help=advice, severity="warning")


def _report(rows: Rows, score_names: Sequence[str], output: Path | None) -> None:
    """Writes or prints the grades, and then says how many passed."""
    from nnspec.support.files import has_content, name_beside, write_file

    grades = [grade for _, grade in rows if grade]
    summary = f"{sum(x.passed for x in grades):,} of {counted(len(grades), 'submission')} passed"
    if left := len(rows) - len(grades):
        summary += f", and an interruption left {left:,} ungraded"
    if output == STANDARD_OUTPUT:
        click.echo(_write_csv(rows, score_names), nl=False)
    elif output:
        output = name_beside(output, "interrupted") if left and has_content(output) else output
        try:
            write_file(output, _write_csv(rows, score_names))
        except SpecError:  # as on a full disk
            _print_table(rows, score_names)
            raise
        summary += f"; wrote the grades to {output}"
    else:
        _print_table(rows, score_names)
    say(summary, stderr=True)


def _write_csv(rows: Rows, score_names: Sequence[str]) -> str:
    lines = [_join_cells(map(_keep_as_text, ["submission", "passed", *score_names, "message"]))]
    for submission, grade in rows:
        scores: Mapping[str, float] = grade.scores if grade else {}
        numbers = (scores.get(name, math.nan) for name in score_names)
        passed, message = (str(grade.passed).lower(), grade.message) if grade else ("", UNGRADED)
        cells = ("" if math.isnan(number) else str(number) for number in numbers)
        name = _keep_as_text(submission.name)
        lines.append(_join_cells([name, passed, *cells, _keep_as_text(message)]))
    return "".join(lines)


def _join_cells(cells: Iterable[str]) -> str:
    """Makes a line of CSV. A semicolon is quoted too, as LibreOffice also splits cells there."""
    return ",".join(as_string(x) if re.search('[,;"]', x) else x for x in cells) + "\n"


def _keep_as_text(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would take for a formula, a number or a date."""
    text = _FORMULA_START.sub("'", visible(text))
    return f"'{text}" if _LIKE_A_VALUE.fullmatch(text) and text[0] != "'" else text


def _print_table(rows: Rows, score_names: Sequence[str]) -> None:
    from nnspec.views.text import Styled, TextTable, format_score

    verdicts = {True: Styled("yes", "green"), False: Styled("no", "red")}
    lines: list[list[str | Styled]] = []
    for submission, grade in rows:
        scores: Mapping[str, float] = grade.scores if grade else {}
        numbers = (format_score(name.rpartition(".")[2], scores.get(name)) for name in score_names)
        verdict = verdicts[grade.passed] if grade else ""
        message = grade.message if grade else UNGRADED
        lines.append([visible(submission.name), verdict, *numbers, message])
    headings = ["submission", "passed", *map(visible, score_names), "message"]
    show_tables([TextTable(headings, lines, left_columns=len(headings))], console())
