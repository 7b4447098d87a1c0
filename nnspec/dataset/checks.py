"""Findings on a spec's data: what would flatter a model or ruin it, and slips of the keyboard."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnspec.arrays import Array, Partition
from nnspec.dataset.crosses import CrossedColumn
from nnspec.dataset.dataset import Dataset
from nnspec.dataset.derived import Lineage
from nnspec.dataset.leaks import find_target_summands, find_unfit_inputs, is_sum_a_leak
from nnspec.dataset.reading import path_of
from nnspec.dataset.repeats import are_duplicates_expected
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, SpecError, error
from nnspec.plan import Plan, Split, Time
from nnspec.table import Column, Table, TextColumn
from nnspec.table.dates import infer_zone, to_civil
from nnspec.table.limits import LARGEST_NUMBER, MOST_CATEGORIES, MOST_LEARNT_CATEGORIES
from nnspec.table.spelling import respell_as_labels
from nnspec.wording import as_column, counted, escaped, listed, shown

_MOST_SWAPS = 20  # that one piece of advice lists
_MOST_SUMS = 20  # targets that are tried as sums of the inputs


def write_ignore_line(names: Sequence[str]) -> str:
    return "ignore " + ", ".join(as_column(escaped(name)) for name in names)


def write_grouped_split(name: str) -> str:
    return f"split {{ by grouped({as_column(escaped(name))}) }}"


def check_inputs(
    dataset: Dataset,
    inputs: Sequence[str],
    unasked: Sequence[str],
    targets: Sequence[str],
    ignored: Sequence[str],
    split: Split,
    lineage: Lineage,
) -> list[Diagnostic]:
    """Reports `unasked` inputs that leak a target or, if none does, inputs that sum to a target."""
    table = dataset.table
    if not unasked and table.picture:
        return []
    table = table if len(dataset.main_rows) == len(table) else table.take(dataset.main_rows)
    refusals = {}
    for name, objection in find_unfit_inputs(table, inputs, unasked, targets).items():
        # A series may be told its own name, and a split by groups leaves nothing to memorise.
        if objection.code != "group-column" or (split.by != "sequential" and split.group != name):
            refusals[name] = objection
    findings = []
    for name, objection in refusals.items():
        lines = f"`{write_ignore_line([*ignored, *refusals])}`"
        if objection.groups and not split.group:
            lines += f" and `{write_grouped_split(name)}`"
        advice = f"write {lines}; to use it anyway, name it in `inputs` or `encode`"
        message = f"`{name}` {objection.reason}"
        findings.append(Diagnostic(objection.code, message, table.span, advice))
    if refusals or len(inputs) == 1:
        return findings
    sums, refused = find_summed_targets(table, inputs, unasked, targets, lineage)
    for target, terms in sums.items():
        if not lineage.origins(terms, present=True):  # earlier rows are known before the target
            continue
        message = f"the target `{target}` is an exact linear function of {listed(terms, 10)}"
        if refused.keys().isdisjoint(terms):
            advice = "if they are not known before the target is, the scores mean nothing"
            findings.append(Diagnostic("sum-of-inputs", message, table.span, advice, "note"))
        else:
            line = write_ignore_line([*ignored, *refused])
            advice = f"write `{line}`; to use them anyway, name them in `inputs` or `encode`"
            findings.append(Diagnostic("sum-of-inputs", message, table.span, advice))
    return findings


def find_summed_targets(
    table: Table,
    inputs: Sequence[str],
    unasked: Sequence[str],
    targets: Sequence[str],
    lineage: Lineage,
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Returns two maps: target to the inputs that sum to it, and leaking input to its target."""
    sums, refused = dict[str, list[str]](), dict[str, str]()
    for target in (name for name in targets[:_MOST_SUMS] if name not in inputs):
        # Without one sum's terms, others may still add up to it.
        while terms := find_target_summands(
            table, [name for name in inputs if name not in refused], target
        ):
            sums.setdefault(target, terms)
            used = {*terms, *refused, *lineage.origins(terms)}
            others = [name for name in inputs if name not in used]
            if set(terms).isdisjoint(unasked) or not is_sum_a_leak(table, terms, others):
                break
            refused |= {name: target for name in terms if name in unasked}
    return sums, refused


def check_held_out_repeats(plan: Plan, dataset: Dataset, rows: Partition) -> Iterator[Diagnostic]:
    """Finds held-out rows that repeat training rows, where the split could not prevent it."""
    split, firsts, table = plan.split, dataset.first_occurrences, dataset.table
    if not dataset.has_repeats:
        return
    is_dealt = split.by in ("stratified", "random")
    if is_dealt and not any(x and (x.reader or x.declared) for x in (split.validation, split.test)):
        return
    is_natural = are_duplicates_expected(table[name] for x in plan.inputs for name in x.columns)
    data_rows = np.sort(firsts[dataset.main_rows])
    parts = ("validation", split.validation, rows.validation), ("test", split.test, rows.test)
    for name, part, held in parts:
        if part is None or not len(held):
            continue
        seen = np.isin(firsts[held], firsts[rows.train])
        span = table.places.span(int(held[seen.argmax()]))
        is_copy = np.array_equal(np.sort(firsts[held]), data_rows)
        is_drawn = is_dealt and not (part.reader or part.declared)
        if part.reader and (is_copy or (not is_natural and np.isin(firsts[held], data_rows).all())):
            message = f"every row of the {name} file is a row of the training file"
            advice = f"name a file of other rows, or write `{name} 20%` in its place"
            if not path_of(part.reader):
                message = f"every {name} row is a row of the `data`"
                other = "another `seed`" if "seed" in part.reader.arguments else "other settings"
                advice = f"give `{part.reader.name}` {other}, or write `{name} 20%` in its place"
            yield Diagnostic("not-held-out", message, span, advice)
        elif not (is_natural or is_drawn) and seen.mean() >= 0.01:
            message = f"training rows recur as {seen.sum():,} of the {len(held):,} {name} rows"
            advice = "they flatter its scores, unless new rows will repeat old ones as often"
            is_common = seen.mean() > 0.1
            yield Diagnostic("seen-rows", message, span, advice, "warning" if is_common else "note")
    has_file = split.test is not None and split.test.reader is not None
    if has_file and np.array_equal(np.sort(firsts[rows.test]), np.sort(firsts[rows.validation])):
        message = "the test rows are the validation rows, which help to choose the model"
        span = table.places.span(int(rows.test[0]))
        yield Diagnostic("seen-rows", message, span, "write `validation 20%`", "warning")


def check_column(
    dataset: Dataset, name: str, kind: str, is_learnt: bool = False
) -> list[Diagnostic]:
    """Warns of a constant column or stray labels, whether in an input or a target.

    Raises SpecError if it cannot be read as this kind, "number" or "category".
    """
    column = dataset.table[name]
    if kind == "number":
        column.numbers()  # which refuses a cell that is no number
        low, high = column.extremes.astype(float)
        distinct = 0 if np.isnan(low) else len({low, high})
        strays = []
    else:
        distinct = len(column.labels().present)
        check_category_count(column, distinct, is_learnt)
        if len(dataset.main_rows) < len(column):  # in the other files, `Yes` matches `yes`
            column = respell_as_labels(column, column.take(dataset.main_rows).labels().present)
        # The parts of a cross have warnings of their own.
        strays = [] if isinstance(column, CrossedColumn) else list(warn_of_label_variants(column))
    if distinct > 1 or (distinct and column.missing.any()):
        return strays
    return [warn_of_constant(dataset.table, name)]


def warn_of_constant(table: Table, name: str) -> Diagnostic:
    finding = "is empty" if table[name].missing.all() else "has the same value"
    message = f"`{name}` {finding} in every row"
    return Diagnostic("constant-column", message, table.span, severity="warning")


def check_lagged_range(lag: Column, source: Column, floors: Mapping[str, float | None]) -> None:
    """Refuses a cell that a lag repeats, if it is huge or not above an encoder's floor."""
    low, high = map(float, lag.extremes)
    for encoder, floor in floors.items():
        if floor is not None and low <= floor:
            values = source.loose_numbers()
            # Of the cells that are too low, one that the lag reads comes first.
            row = int(np.lexsort((~np.isin(values, lag.numbers()), ~(values <= floor)))[0])
            raise make_floor_error(source, row, encoder, floor, is_lagged=True)
    if max(-low, high) > LARGEST_NUMBER:
        raise make_huge_number_error(source)


def make_floor_error(
    column: Column, row: int, encoder: str, floor: float, is_lagged: bool
) -> SpecError:
    finding = f"`{column.name}` is {column.loose_numbers()[row]:g} here"
    message = f"`{encoder}` takes only numbers above {floor:g}, but {finding}"
    # A lag would still read a row that `where` leaves out.
    remedy = "empty such cells" if is_lagged else "leave such rows out with `where`"
    advice = f"{remedy}, or use another encoder or `shift`"
    return error("out-of-range", message, column.span(row), advice)


def make_huge_number_error(column: Column) -> SpecError:
    message = f"`{column.name}` holds a number beyond the limit of ±{LARGEST_NUMBER:g}"
    row = int(np.nanargmax(np.abs(column.loose_numbers())))
    return error("huge-number", message, column.span(row))


def check_mixture(column: Column) -> Iterator[Diagnostic]:
    """Yields a note where some text has made categories of a column that is mostly numbers."""
    if text := getattr(column, "text_among_numbers", None):
        finding = f"`{column.name}` holds text such as {shown(text)} among its numbers"
        message = f"{finding}, so it is read as categories"
        advice = Advice("if that stands for a missing value, ", ReaderOption("missing", [text]))
        span = column.span(int((column.lookup([text]) == 0).argmax()))
        yield Diagnostic("text-among-numbers", message, span, advice, "note")


def check_category_count(column: Column, count: int, is_learnt: bool = False) -> None:
    """Refuses too many categories. A column `is_learnt` if its encoders all read the targets."""
    if count > (most := MOST_LEARNT_CATEGORIES if is_learnt else MOST_CATEGORIES):
        message = f"`{column.name}` has {count:,} categories, and the limit is {most:,}"
        advice = "leave the column out, or merge its rare values"
        if count <= MOST_LEARNT_CATEGORIES:
            advice += "; an input can have more with `target_mean` as its only encoder"
        raise error("too-many-categories", message, help=advice)


def warn_of_split_series(table: Table, time: Time | None) -> Iterator[Diagnostic]:
    """Warns of names of series that are kept apart, though they may be spellings of one."""
    for name in time.series if time else ():
        if time and table[name].kind == "category":
            yield from warn_of_label_variants(table[name], name in time.any_case)


def warn_of_label_variants(column: Column, any_case: bool = False) -> Iterator[Diagnostic]:
    """Warns, once for a column, of labels that differ only in case, spacing or a final stop.

    With `any_case`, those that differ only in case count as one already.
    """
    labels = column.labels()
    names, counts, families = labels.names, labels.counts, defaultdict(list)
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        families[" ".join(names[index].casefold().split()).rstrip(".")].append(index)
    pairs = [(rarer, usual) for usual, *others in families.values() for rarer in others]
    pairs = [(x, y) for x, y in pairs if not any_case or names[x].casefold() != names[y].casefold()]
    if not pairs:
        return
    rarer, usual = pairs[0]
    finding = f"`{column.name}` is {shown(names[rarer])} in {counted(counts[rarer], 'row')}"
    message = f"{finding} and {shown(names[usual])} in {counts[usual]:,}, which are kept apart"
    if pairs[1:]:
        message += f"; likewise {listed([names[index] for index, _ in pairs[1:]])}"
    option = ReaderOption("replace", [[names[x] for x in pair] for pair in pairs[:_MOST_SWAPS]])
    span = column.span(int((labels.indexes == rarer).argmax()))
    yield Diagnostic("stray-label", message, span, Advice("if they are one, ", option), "warning")


def note_date_assumptions(column: Column) -> Iterator[Diagnostic]:
    """Yields notes on the century given to two-digit years, and on dates in mixed time zones."""
    if column.kind != "number" or not column.style.is_date:
        return

    def note(code: str, marked: Array, message: str, advice: str) -> Diagnostic:
        return Diagnostic(code, message, column.span(int(marked.argmax())), advice, "note")

    days, offsets, name = column.loose_numbers(), column.offsets(), column.name
    if (is_short := _mark_inferred_centuries(column)).any():
        first, last = to_civil(np.sort(days[is_short])[[0, -1]])[0].astype(int)
        [text] = column.take(np.flatnonzero(is_short)[:1]).texts()
        years = f"{first} to {last}" if first < last else first
        message = f"`{name}` has two-digit years, as in {shown(text)}, which are read as {years}"
        option = ReaderOption("first_year", int(first + (100 if first < 2000 else -100)))
        yield note("short-years", is_short, message, Advice("for the other century, ", option))
    if offsets is None or not (zone := infer_zone(days, offsets)):
        return
    if (is_bare := np.isnan(offsets) & ~np.isnan(days)).any():
        message = f"`{name}` has {counted(int(is_bare.sum()), 'date')} without the others' offset"
        yield note("mixed-zones", is_bare, message, "they are taken to show the same local clock")
    if zone == "several" and (is_utc := (offsets == 0) & ~np.isnan(days)).any():
        message = f"`{name}` has {counted(int(is_utc.sum()), 'date')} in UTC, among local times"
        option = ReaderOption("zone", "utc")
        advice = Advice("hours and days follow each as written; to read them all in UTC, ", option)
        yield note("mixed-zones", is_utc, message, advice)


def _mark_inferred_centuries(column: Column) -> Array:
    if isinstance(column, TextColumn) and not column.vocabulary.stated.first_year:
        reading = column.vocabulary.reading
        if reading.short_years is not None and reading.style.first_year and reading.rival is None:
            return np.asarray(reading.short_years[column.cells] & ~np.isnan(column.loose_numbers()))
    return np.zeros(0, bool)
