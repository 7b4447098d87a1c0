"""A result in words and small tables: how training ended, its scores and its verdicts."""

import textwrap
from collections.abc import Iterator

from nnspec.arrays import Floats
from nnspec.compiler.search import describe_candidate
from nnspec.encoding import Output
from nnspec.engines.runner import Runner
from nnspec.graph.builder import join
from nnspec.model import Answer, Model
from nnspec.model.baselines import UNLIMITED
from nnspec.model.display import decision_rule_text
from nnspec.network.scores import PartScores, ScoresByPart, read_score
from nnspec.table import Table
from nnspec.training import Result, TrainingStatus
from nnspec.training.result import Candidate, Expectation, Ranking
from nnspec.views.scores import main_score_name, tabulate_parts, tabulate_score_details
from nnspec.views.text import (
    PERCENTAGES,
    Phrases,
    Styled,
    TextTable,
    format_score,
    format_score_name,
    label,
    style_all,
)
from nnspec.wording import brief, counted, listing, visible

NONE_HELD_OUT = "No rows were held out, so these are training scores."
MOST_CANDIDATES = 20
MOST_TARGETS = 4  # that have a column of shares each
MOST_ROWS, MOST_COLUMNS, MOST_OUTPUTS = 16, 8, 4  # of a table whose every answer is shown
MOST_NAMED = 6  # columns, in a sentence
LEGEND_LINE = 56  # characters
_COMMITTEES = {"average": "the average", "vote": "a vote", "weighted_vote": "a weighted vote"}


def describe_progress(status: TrainingStatus, seconds: float) -> str:
    """Returns a one-line status of a run: the time taken, the epoch and the latest losses."""
    facts = [f"{int(seconds) // 60}:{int(seconds) % 60:02}"]
    if status.networks > 1:
        facts.append(f"{status.finished:,}/{status.networks:,} networks")
    if status.state == "cancelling":
        facts.append("stopping; Ctrl-C again discards the result")
    elif status.epoch is not None:
        facts += [label(status.candidate)] if status.candidate else []
        facts.append(f"epoch {status.epoch:,}")
        facts += [f"{name} {format_score('loss', value)}" for name, value in status.scores.items()]
    elif status.finished:
        facts.append("scoring")
    return "  ".join(facts)


def describe_model(result: Result) -> Phrases:
    """Writes the result's first line: the spec's name, the network's size and the time taken."""
    outline, members = result.network.outline, sum(run.kept for run in result.restarts)
    shape = f"{members:,} networks of {outline}" if members > 1 else f"{outline} network"
    facts = [f"a blend of {len(result.blended)} candidates" if result.blended else shape]
    facts += [counted(result.weight_count, "weight")] if result.model else []
    facts.append(f"{_format_duration(result.seconds['train'])} on the {result.engine} engine")
    return [Styled(visible(result.name), "bold"), Styled(f"  {', '.join(facts)}", "dim")]


def _format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def describe_ending(result: Result) -> Iterator[Phrases]:
    """Yields lines that say why training stopped, and which weights were kept."""
    if result.model is None:
        yield [Styled(f"Diverged at epoch {result.stopped.epoch:,}.", "bold red")]
        return
    how, count = result.plan.train.keep, len(result.restarts)
    stops = [run.stopped for run in result.restarts if run.kept]
    if result.interrupted:
        yield [Styled("Interrupted: these are the best weights so far.", "bold yellow")]
    if sentence := describe_blend(result):
        yield [sentence]
    if result.distillation:
        yield from ([sentence] for sentence in describe_distillation(result))
        return
    if result.blended:
        for cut in (candidate for candidate in result.blended if candidate.stopped.limited):
            yield [Styled(visible(f"{cut.name} stopped at {cut.stopped.reason}."), "yellow")]
        return
    if count > 1 and how == "best":
        judge = "validation" if "validation" in result.scores else "training"
        yield [f"Kept restart {result.kept.restart}, the best of {count:,} by {judge} loss."]
    elif len(stops) > 1:
        yield [f"The model is {_COMMITTEES[how]} of {len(stops):,} networks."]
    reasons = "; ".join(dict.fromkeys(stop.reason for stop in stops))
    style = "yellow" if any(stop.limited for stop in stops) else "cyan"
    epochs = _format_epoch_range([stop.epoch for stop in stops])
    yield [f"Stopped at {epochs}: ", Styled(visible(reasons), style)]
    if any(stop.kept_epoch != stop.epoch for stop in stops):
        kept = _format_epoch_range([stop.kept_epoch for stop in stops])
        yield [f"The weights are those of {kept}, where the validation loss was lowest."]
    if result.task.average:
        yield ["The model holds the running mean of the weights."]


def _format_epoch_range(epochs: list[int]) -> str:
    low, high = min(epochs), max(epochs)
    return f"epoch {low:,}" if low == high else f"epochs {low:,} to {high:,}"


def describe_blend(result: Result) -> str:
    """Returns a sentence on the outcome of `keep blend`, or "" if the run did not use it."""
    if not (result.model and result.search and result.search.keep == "blend"):
        return ""
    if result.distillation:
        return "The candidates make the teacher in these shares."
    if not result.blended:
        [only] = result.search.chosen
        is_preferred = only.choice.get("candidate", "") == result.search.prefer
        better = "clearly better" if is_preferred else "better"
        return f"Kept {label(only.name)} alone, as no blend was {better}."
    members = len(result.model.committee.members)
    restarts = f", with {members:,} networks of each" if members > 1 else ""
    return f"The model blends the candidates in these shares{restarts}."


def describe_distillation(result: Result) -> Iterator[str]:
    """Yields sentences on what `max_weights` cost, if a student took the model's place."""
    if (record := result.distillation) is None:
        return
    sizes = f"{record.unlimited_weights:,} weights taught one network of {result.weight_count:,}"
    yield f"To keep within {record.max_weights:,}, a model of {sizes}."
    part = result.judged_part
    if unlimited := baselines_on(result, part).get(UNLIMITED):
        name = main_score_name(result.scores[part])
        own, other = (
            format_score(name, read_score(x, name)) for x in (result.scores[part], unlimited)
        )
        yield f"Its {part} {format_score_name(name)} is {own}, against {other} without the limit."
    if record.dropped:
        yield visible(f"It does not read {listing(record.dropped, 'or', MOST_NAMED)}.")
    if record.lost_crosses:
        crosses = listing(record.lost_crosses, most=MOST_NAMED)
        yield visible(f"It leaves out the combinations in {crosses}.")
    if record.trimmed:
        yield visible(f"It knows only some values of {listing(record.trimmed, most=MOST_NAMED)}.")


def name_candidate(candidate: Candidate) -> str:
    """Returns a label for a search's candidate, made of the settings that distinguish it."""
    return brief(visible(describe_candidate(candidate.choice) or candidate.name), 3 * LEGEND_LINE)


def wrap_for_legend(name: str) -> str:
    """Breaks a long name into lines that fit a plot's legend."""
    return textwrap.fill(name, LEGEND_LINE)


def tabulate_candidates(ranking: Ranking, most: int | None = MOST_CANDIDATES) -> TextTable:
    """Returns a table of a search's candidates, ordered by share in a blend, or else by rank."""
    is_blend, score = ranking.keep == "blend", ranking.score.rpartition(" ")[2]
    candidates = sorted(ranking.candidates, key=lambda x: -x.share if is_blend else 0)
    settings = list(dict.fromkeys(name for x in candidates for name in x.choice))
    settings = [name for name in settings if not (is_blend and name == "candidate")]
    targets = list(candidates[0].shares) if 1 < len(candidates[0].shares) <= MOST_TARGETS else []
    is_restarted = not is_blend and any(x.plan.train.restarts > 1 for x in candidates)
    rows = []
    for rank, candidate in enumerate(candidates[:most], 1):
        values = [candidate.choice.get(name, "") for name in settings]
        if is_blend:
            shares = [candidate.shares.get(name, 0.0) for name in targets] or [candidate.share]
            cells = [*map(label, [candidate.name, *values])]
            cells += [f"{share:.0%}" if share else "-" for share in shares]
            style = "" if candidate.share else "dim"
        else:
            cells, style = [str(rank), *map(visible, values)], "bold" if candidate.share else ""
        numbers = candidate.score, candidate.mean, candidate.deviation
        best, mean, deviation = (format_score(score, number) for number in numbers)
        scores = [best, f"{mean} ± {deviation}"] if is_restarted else [best]
        if restarts := candidate.dropped_after:  # its score is on fewer rows, so it would mislead
            scores = [f"dropped after {counted(restarts, 'restart')}"]
        cells += ["diverged"] if candidate.stopped.diverged else scores
        rows.append(style_all(cells, style))
    headings = ["candidate" if is_blend else "", *map(label, settings)]
    headings += ([f"share of {label(name)}" for name in targets] or ["share"]) if is_blend else []
    headings.append(" ".join(["validation", *map(format_score_name, ranking.score.split())]))
    rest = len(candidates) - len(rows)
    caption = f"and {rest:,} more, in --json" if rest else ""
    return TextTable(headings + ["restarts"] * is_restarted, rows, "", caption, 1 + len(settings))


def format_discovered_lines(result: Result) -> Iterator[Phrases]:
    """Yields the lines that make the discovered columns which the model reads, under a heading."""
    if result.discovered and result.model:
        yield [Styled("\n# Discovered columns, which you can paste into a spec", "bold")]
        yield from ([visible(line)] for line in result.discovered)


def format_winning_spec(result: Result) -> Iterator[Phrases]:
    """Yields the winning candidate's spec line by line, if a search kept only the best."""
    if result.search and result.search.spec and result.search.keep == "best" and result.model:
        yield [Styled("\n# The winning spec", "bold")]
        yield from ([visible(line)] for line in result.search.spec.strip().splitlines())


def baselines_on(result: Result, part: str) -> dict[str, PartScores]:
    """Returns each baseline's scores on one part of the rows, by the baseline's name."""
    return {name: parts[part] for name, parts in result.baselines.items() if part in parts}


def tabulate_scores(result: Result) -> TextTable:
    """Returns a table of the training, validation and test scores, with the baselines'."""
    return tabulate_parts(result.scores, {x: baselines_on(result, x) for x in result.judged_parts})


def tabulate_judged_part(result: Result, width: int) -> Iterator[TextTable]:
    """Yields the detailed score tables of the reported part of the data, such as `test`."""
    part = result.judged_part
    return tabulate_score_details(part, result.scores[part], baselines_on(result, part), width)


def write_score_notes(result: Result) -> Iterator[Phrases]:
    """Yields notes for under the score table: spread over restarts or folds, and caveats."""
    part, judges_by_loss = result.judged_part, all(x.judges for x in result.task.criteria)
    score = "loss" if judges_by_loss else main_score_name(result.scores[part])

    def describe_spread(subject: str, part: str, means: ScoresByPart) -> Phrases:
        mean, deviation = (read_score(x[part], score) for x in (means, result.deviation))
        figures = f"{format_score(score, mean)} ± {format_score(score, deviation)}"
        return [f"{subject} {format_score_name(score)}: {figures}"]

    is_forecast = "steps" in result.scores[part]
    if part != "folds" and score in result.mean.get(part, ()) and not is_forecast:
        count = len(result.restarts) - result.diverged
        yield describe_spread(f"Over {counted(count, 'restart')}, {part}", part, result.mean)
    if "folds" in result.scores:
        count = sum(bool(run.scores) for run in result.folds)
        yield describe_spread(f"Over {counted(count, 'fold')},", "folds", result.scores)
    yield from ([Styled(caveat, "dim")] for caveat in _list_caveats(result))


def _list_caveats(result: Result) -> Iterator[str]:
    for target in result.model.encoding.targets if result.model else ():
        if target.decision:
            yield visible(f"The model says {decision_rule_text(target.decision)}.")
        elif target.is_lopsided:
            rare = label(target.classes[target.rarer])
            yield f'To say "{rare}" from a lower probability, add `decide`.'
    if column := result.task.weight_column:
        yield f"The scores are weighted by `{visible(column)}`; the counts are not."
    if result.interrupted and sum(map(len, result.rows.values())) < len(result.table) / 2:
        yield "To stop quickly, only a sample of the rows was scored."
    if result.distillation and "validation" in result.scores and "validation" not in result.rows:
        yield "It learnt from all the training rows, so validation scored networks like it."
    if result.judged_part == "train":
        yield NONE_HELD_OUT
    elif result.judged_part == "validation" and result.search:
        chosen = "blend" if result.search.is_blend else "winner"
        yield f"The validation rows chose the {chosen}, so their scores flatter it."


def format_actual(expectation: Expectation) -> str:
    """Returns, as text, the measured values that an `expect` condition was tested on."""
    figures = []
    for name, value in expectation.found.items():
        text = f"{100 * value:.4g}%" if name.rpartition(".")[2] in PERCENTAGES else f"{value:.6g}"
        figures.append(f"{name} {text}" if len(expectation.found) > 1 else text)
    return visible(", ".join(figures))


def tabulate_expectations(result: Result) -> TextTable:
    """Returns a table of each `expect`: passed or failed, its condition and the values found."""
    verdicts = Styled("FAILED", "bold red"), Styled("passed", "bold green")
    rows = ((verdicts[x.passed], visible(x.text), format_actual(x)) for x in result.expectations)
    return TextTable([], list(rows), "Expectations")


def tabulate_warnings(result: Result) -> TextTable:
    """Returns a table of the run's warnings, each with its message and its advice."""
    warnings = (x for x in result.diagnostics if x.severity == "warning")
    rows = [[visible(warning.message), visible(warning.help or "")] for warning in warnings]
    return TextTable([], rows, "Warnings")


def tabulate_answers(model: Model, table: Table) -> Iterator[TextTable]:
    """Yields a table of every row with the model's answer, if the data is tiny."""
    encoding = model.encoding
    width = len(encoding.fields) + len(encoding.targets)
    if len(table) > MOST_ROWS or width > MOST_COLUMNS or encoding.windows:
        return
    raw, committee = encoding.raw.read(table, None), model.committee
    units = Runner({"units": join("units", model.graph.units)})
    outputs = units(raw, None, committee.weights, committee.votes)["units"].T
    copied = {target.name for target in encoding.targets if len(target.columns) == 1}
    columns = [_format_data_column(table, x.name) for x in encoding.fields if x.name not in copied]
    actual = encoding.actual_values(table).T
    for target, answer, true in zip(encoding.targets, model.answers(table), actual, strict=True):
        columns += _format_answer_columns(table, outputs, target, answer, true)
    headings, cells = zip(*columns, strict=True)
    yield TextTable(headings, list(zip(*cells, strict=True)), left_columns=0)


def _format_data_column(table: Table, name: str) -> tuple[str, Phrases]:
    return label(name), [label(cell or "?") for cell in table[name].texts()]


def _format_answer_columns(
    table: Table, outputs: Floats, target: Output, answer: Answer, actual: Floats
) -> Iterator[tuple[str, Phrases]]:
    """Yields the heading and cells of a target's actual values, its answers and its outputs."""
    classes = [*map(label, target.classes), "ambiguous"]
    if len(target.columns) == 1:
        yield _format_data_column(table, target.columns[0])
    else:
        yield label(target.name), [classes[int(index)] for index in actual]
    if target.kind == "number":
        yield "predicted", [format_score("value", value) for value in answer.value]
        for end, values in zip(("low", "high"), answer.bounds, strict=False):
            yield end, style_all([format_score("value", value) for value in values], "dim")
        return
    pairs = zip(answer.value.astype(int), actual, strict=True)
    yield "predicted", [Styled(classes[x], "green" if x == true else "red") for x, true in pairs]
    if len(target.units) <= MOST_OUTPUTS:
        rows = [" ".join(f"{unit:z.4f}" for unit in row) for row in outputs[:, target.units]]
        yield "outputs" if len(target.units) > 1 else "output", style_all(rows, "dim")
