"""A training run as the terminal shows it: its progress, and then its result."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from nnspec.arrays import Floats
from nnspec.encoding import Output
from nnspec.engines.runner import Runner
from nnspec.graph.builder import join
from nnspec.model import Answer, Model
from nnspec.model.display import rule_text
from nnspec.report import tables
from nnspec.report.candidates import (
    MOST_CANDIDATES,
    blend_story,
    figure_name,
    score_heading,
    shares_table,
)
from nnspec.report.curve import learning_curve
from nnspec.report.parameters import nested
from nnspec.report.summary import NONE_HELD_OUT, baselines_on
from nnspec.report.tables import Styled, TextTable, figure, heading, label
from nnspec.report.trace.encoded import encoding_notice, encoding_rows
from nnspec.scores import ScoresByPart, read_score
from nnspec.table import Table
from nnspec.training import Observer, Result, TrainingStatus
from nnspec.training.raw_weights import raw_layers
from nnspec.training.result import Expectation, Ranking
from nnspec.wording import counted, visible

_COMMITTEES = {"average": "the average", "vote": "a vote", "weighted_vote": "a weighted vote"}

_PERCENTAGES = tuple(f".{score}" for score in tables.PERCENTAGES)

MOST_ROWS, MOST_COLUMNS, MOST_OUTPUTS = 16, 8, 4

HeadedCells = tuple[str, list[Styled]]

QUIET_SECONDS = 0.4  # a run that ends sooner shows no bar


def show_result(result: Result, console: Console, weights: bool = False) -> None:
    console.print(_title(result), soft_wrap=True)
    sections = [*_sections(result, console), *(_weights(result) if weights else ())]
    for section in filter(None, sections):
        tables.show(section, console)
    if result.search and result.search.spec and result.search.keep == "best" and result.model:
        console.print(Text("\n# The winning spec", "bold"))
        for line in result.search.spec.strip().splitlines():
            console.print(Text(visible(line)), soft_wrap=True)


def _sections(result: Result, console: Console) -> Iterator[RenderableType | None]:
    if result.search and result.search.keep == "blend":
        yield shares_table(result.search)
    elif result.search:
        yield _candidates(result.search, len(result.restarts) > 1)
    yield Text("\n").join(_story(result))
    if result.model is None:
        return
    if not console.options.ascii_only:
        whose = label(result.blended[0].name) if result.blended else ""
        yield learning_curve(result.kept.history, result.stopped.kept_epoch, console.width, whose)
    judged = result.judged_parts
    yield tables.part_scores(result.scores, {part: baselines_on(result, part) for part in judged})
    yield Text("\n").join(_footnotes(result, judged[0]))
    yield from tables.step_scores(
        judged[0], result.scores[judged[0]], baselines_on(result, judged[0])
    )
    yield tables.target_scores(judged[0], result.scores[judged[0]])
    yield from tables.class_scores(judged[0], result.scores[judged[0]], console.width)
    yield _every_row(result.model, result.table)
    yield Text("\n").join(map(_verdict, result.expectations))


def _title(result: Result) -> Text:
    network, members = result.task.network, sum(run.kept for run in result.restarts)
    shape = "-".join(map(str, [network.inputs, *network.sizes.values()]))
    shape = f"{members:,} networks of {shape}" if members > 1 else f"{shape} network"
    facts = [
        f"a blend of {len(result.blended)} candidates" if result.blended else shape,
        *([counted(result.weight_count, "weight")] if result.model else []),
        f"{_duration(result.seconds['train'])} on the {result.engine} engine",
    ]
    return Text.assemble((visible(result.name), "bold"), (f"  {', '.join(facts)}", "dim"))


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def _story(result: Result) -> Iterator[Text]:
    """Why training stopped, and which weights were kept."""
    if result.model is None:
        yield Text(f"Diverged at epoch {result.stopped.epoch:,}.", "bold red")
        return
    how, count = result.plan.train.keep, len(result.restarts)
    stops = [run.stopped for run in result.restarts if run.kept]
    if result.interrupted:
        yield Text("Interrupted: these are the best weights so far.", "bold yellow")
    if sentence := blend_story(result):
        yield Text(sentence)
    if result.blended:
        limited = (each for each in result.blended if each.stopped.limited)
        for each in limited:
            yield Text(visible(f"{each.name} stopped at {each.stopped.reason}."), "yellow")
        return
    if count > 1 and how == "best":
        judge = "validation" if "validation" in result.scores else "training"
        yield Text(f"Kept restart {result.kept.restart}, the best of {count:,} by {judge} loss.")
    elif len(stops) > 1:
        yield Text(f"The model is {_COMMITTEES[how]} of {len(stops):,} networks.")
    reasons = "; ".join(dict.fromkeys(stop.reason for stop in stops))
    style = "yellow" if any(stop.limited for stop in stops) else "cyan"
    epochs = _epochs([stop.epoch for stop in stops])
    yield Text.assemble(f"Stopped at {epochs}: ", (visible(reasons), style))
    if any(stop.kept_epoch != stop.epoch for stop in stops):
        kept = _epochs([stop.kept_epoch for stop in stops])
        yield Text(f"The weights are those of {kept}, where the validation loss was lowest.")
    if result.task.average:
        yield Text("The model holds the running mean of the weights.")


def _epochs(epochs: list[int]) -> str:
    low, high = min(epochs), max(epochs)
    return f"epoch {low:,}" if low == high else f"epochs {low:,} to {high:,}"


def _footnotes(result: Result, part: str) -> Iterator[Text]:
    is_judged = all(criterion.judges for criterion in result.task.criteria)
    score = "loss" if is_judged else tables.headline(result.scores[part])

    def spread(subject: str, part: str, means: ScoresByPart) -> Text:
        mean = read_score(means[part], score)
        deviation = figure(score, read_score(result.deviation[part], score))
        return Text(f"{subject} {heading(score)}: {figure(score, mean)} ± {deviation}")

    if (
        part != "folds"
        and score in result.mean.get(part, ())
        and "steps" not in result.scores[part]
    ):
        count = len(result.restarts) - result.diverged
        yield spread(f"Over {counted(count, 'restart')}, {part}", part, result.mean)
    if "folds" in result.scores:
        count = sum(bool(run.scores) for run in result.folds)
        yield spread(f"Over {counted(count, 'fold')},", "folds", result.scores)
    for target in result.model.encoding.targets if result.model else ():
        if target.decision:
            yield Text(visible(f"The model says {rule_text(target.decision)}."), "dim")
        elif target.is_lopsided:
            rare = label(target.classes[target.rarer])
            yield Text(f'To say "{rare}" from a lower probability, add `decide`.', "dim")
    if column := result.task.weight_column:
        yield Text(f"The scores are weighted by `{visible(column)}`; the counts are not.", "dim")
    if result.interrupted and sum(map(len, result.rows.values())) < len(result.table) / 2:
        yield Text("To stop quickly, only a sample of the rows was scored.", "dim")
    if part == "train":
        yield Text(NONE_HELD_OUT, "dim")
    elif part == "validation" and result.search:
        chosen = "blend" if result.blended else "winner"
        yield Text(f"The validation rows chose the {chosen}, so their scores flatter it.", "dim")


def _weights(result: Result) -> Iterator[Text]:
    """Each layer's parameters. Weights and biases are as a block in a spec would state them."""
    members = result.model.committee.members if result.model else ()
    if result.model and (notice := encoding_notice(result.encoding)):
        rows, caption = encoding_rows(result.encoding)
        lines = [notice, *(f"{name}: {formula}" for name, formula in rows), caption]
        yield Text("\n".join(map(visible, filter(None, lines))))
    for number, flat in enumerate(members):
        raw = raw_layers(result.encoding, result.task.network, flat)
        for layer, parameters in result.task.network.unpack(flat).items():
            title = visible(layer) + (f" of member {number}" if len(members) > 1 else "")
            yield Text.assemble((title, "bold"), "\n", _arrays(parameters) or "no parameters")
            if own := raw.get(layer):
                gives = f"; gives {', '.join(own.targets.values())}" if own.targets else ""
                yield Text.assemble(
                    (f"{title}, in the data's own units", "bold"),
                    visible(f" (from {', '.join(own.sources)}{gives})") + "\n",
                    _arrays({"weights": own.weights, "biases": own.biases}),
                )


def _arrays(arrays: Mapping[str, Floats]) -> str:
    named = ((f"{visible(name)} ", values) for name, values in arrays.items())
    return "\n".join(name + nested(values, cell_len(name)) for name, values in named)


def _candidates(ranking: Ranking, restarted: bool) -> TextTable:
    labels = list(dict.fromkeys(name for each in ranking.candidates for name in each.choice))
    score = figure_name(ranking)
    rows = []
    for rank, each in enumerate(ranking.candidates[:MOST_CANDIDATES], 1):
        cells = [str(rank), *(visible(each.choice.get(name, "")) for name in labels)]
        cells.append("diverged" if each.stopped.diverged else figure(score, each.score))
        if restarted and not each.stopped.diverged:
            cells.append(f"{figure(score, each.mean)} ± {figure(score, each.deviation)}")
        rows.append([Styled(cell, "bold" if rank == 1 else "") for cell in cells])
    headings = ["", *map(label, labels), score_heading(ranking)]
    if restarted:
        headings.append("restarts")
    rest = len(ranking.candidates) - len(rows)
    caption = f"and {rest:,} more, in --json" if rest else ""
    return TextTable(headings, rows, caption=caption, left=1 + len(labels))


def _verdict(expectation: Expectation) -> Text:
    mark = ("passed", "bold green") if expectation.passed else ("FAILED", "bold red")
    found = ", ".join(
        (f"{name} " if len(expectation.found) > 1 else "")
        + (f"{100 * value:.4g}%" if name.endswith(_PERCENTAGES) else f"{value:.6g}")
        for name, value in expectation.found.items()
    )
    text = visible(expectation.text)
    return Text.assemble(mark, f"  expect {text}", (f"  (found {visible(found)})", "dim"))


def _every_row(model: Model, table: Table) -> TextTable | None:
    """Every row with the model's answer, if the table is tiny."""
    encoding = model.encoding
    width = len(encoding.fields) + len(encoding.targets)
    if len(table) > MOST_ROWS or width > MOST_COLUMNS or encoding.windows:
        return None
    raw, committee = encoding.raw.read(table, None), model.committee
    units = Runner({"units": join("units", model.graph.units)})
    outputs = units(raw, None, committee.weights, committee.votes)["units"].T
    copied = {target.name for target in encoding.targets if len(target.columns) == 1}
    columns = [_as_written(table, x.name) for x in encoding.fields if x.name not in copied]
    actual = encoding.actual_values(table).T
    for target, answer, true in zip(encoding.targets, model.answers(table), actual, strict=True):
        columns += _target_columns(table, outputs, target, answer, true)
    headings, cells = zip(*columns, strict=True)
    return TextTable(headings, list(zip(*cells, strict=True)), left=0)


def _as_written(table: Table, name: str) -> HeadedCells:
    return label(name), [Styled(label(cell or "?")) for cell in table[name].texts()]


def _target_columns(
    table: Table, outputs: Floats, target: Output, answer: Answer, actual: Floats
) -> Iterator[HeadedCells]:
    def named(index: float) -> str:
        return label(target.classes[int(index)]) if index >= 0 else "ambiguous"

    if len(target.columns) == 1:
        yield _as_written(table, target.columns[0])
    else:
        yield label(target.name), [Styled(named(index)) for index in actual]
    if target.kind == "number":
        yield "predicted", [Styled(figure("value", value)) for value in answer.value]
        for end, values in zip(("low", "high"), answer.bounds, strict=False):
            yield end, [Styled(figure("value", value), "dim") for value in values]
        return
    pairs = zip(answer.value, actual, strict=True)
    yield "predicted", [Styled(named(x), "green" if x == true else "red") for x, true in pairs]
    if len(target.units) <= MOST_OUTPUTS:
        rows = (" ".join(f"{unit:z.4f}" for unit in row) for row in outputs[:, target.units])
        yield "outputs" if len(target.units) > 1 else "output", [Styled(row, "dim") for row in rows]


@contextmanager
def progress_bar(console: Console) -> Iterator[Observer]:
    began = time.monotonic()
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with ExitStack() as stack:

        def show(status: TrainingStatus) -> None:
            if (seconds := time.monotonic() - began) >= QUIET_SECONDS:
                if not live.is_started:
                    stack.enter_context(live)
                live.update(_progress_line(status, seconds), refresh=True)

        yield show


def _progress_line(status: TrainingStatus, seconds: float) -> Grid:
    facts = [f"{int(seconds) // 60}:{int(seconds) % 60:02}"]
    if status.networks > 1:
        facts.append(f"{status.finished:,}/{status.networks:,} networks")
    if status.state == "cancelling":
        facts.append("stopping; Ctrl-C again discards the result")
    elif status.epoch is not None:
        facts += [label(status.candidate)] if status.candidate else []
        facts.append(f"epoch {status.epoch:,}")
        facts += [f"{name} {figure('loss', value)}" for name, value in status.scores.items()]
    elif status.finished:
        facts.append("scoring")
    bar = ProgressBar(None if status.share is None else 1, status.share or 0, width=16)
    line = Grid.grid(padding=(0, 1))
    line.add_column(min_width=16)
    line.add_row(bar, Text("  ".join(facts), no_wrap=True, overflow="ellipsis"))
    return line
