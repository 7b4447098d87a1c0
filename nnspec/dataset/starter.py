"""A first spec for a file, with comments on what was guessed."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnspec.dataset.checks import find_summed_targets, write_grouped_split, write_ignore_line
from nnspec.dataset.coded_columns import (
    MissingCodeColumn,
    coded_columns,
    list_missing_codes,
    write_encode_line,
    write_where_line,
)
from nnspec.dataset.derived import Lineage
from nnspec.dataset.fitting import target_kind
from nnspec.dataset.leaks import distinct_label_share, find_unfit_inputs, find_unfit_reason
from nnspec.dataset.reading import advise_as_data_line, choose_reader_call, read, write_data_line
from nnspec.dataset.starter_series import (
    FoundSeries,
    find_even_date_order,
    find_series,
    name_period_columns,
)
from nnspec.dataset.starter_times import holds_years, is_named_as_time
from nnspec.dataset.time_advice import is_in_order, suggest_time_lines
from nnspec.diagnostics import Advice, ReaderOption, SpecError, error
from nnspec.plan import Call, Kind, Time
from nnspec.registry import Registry
from nnspec.table import Column, Table
from nnspec.table.limits import MOST_CATEGORIES
from nnspec.table.numerals import spell
from nnspec.wording import as_column, as_string, counted, describe_shape, escaped, listed

_TARGET_NAMES = ("target|class|label|y", "outcome|response|result")
# The errors whose advice `init` follows, and what it then says.
_CHOICES = {
    "several-sheets": "# Other sheets hold data too.",
    "unequal-arrays": "# The file has other arrays too.",
    "picture-size": "# The pictures have several sizes. This gives them one height and width.",
    "too-large": "# The pictures are large. This gives them a smaller height and width.",
    "transposed": "# The arrays have a column for each example.",
}
_NOTES_TO_QUOTE = ("encoding", "wide-arrays", "partly-labelled")
_MOST_DESCRIBED = 40
_MOST_CAUSES = 5
_FEW_CLASSES = 10


def write_starter_spec(
    path: str, folder: Path, registry: Registry, target: str | None = None
) -> str:
    """Returns the text of a first spec for the data file at `path`, relative to `folder`."""
    if any(unicodedata.category(char) == "Cc" for char in path):
        raise error("missing-file", f"`{path}` holds a control character", help="rename the file")
    call = choose_reader_call(path, registry, folder)
    call, table, remarks = _read_with_retries(call, registry, folder)
    if "periods" in call.arguments and (periods := name_period_columns(table, target)):
        call = Call(call.name, {**call.arguments, "periods": tuple(periods)})
        table, target = read(call, registry, folder), periods[1]
        remarks.append("# The file has a column for each period, and this gives each a row.")
    if "dates" in call.arguments and (order := find_even_date_order(table)):
        call = Call(call.name, {**call.arguments, "dates": order})
        table = read(call, registry, folder)
        remarks.append(f"# The dates are evenly spaced only if read {order.replace('_', ' ')}.")
    data = write_data_line(call, registry) if remarks else f"data {as_string(path)}"
    for note in (note for note in table.notes if note.code in _NOTES_TO_QUOTE):
        advice = advise_as_data_line(note, call, registry).help or ""
        remarks += [f"# {text[0].upper()}{text[1:]}." for text in (note.message, advice)]
    targets = [table[target].name] if target else _likely_targets(table)
    is_guess = not (target or table.outputs)
    found = _find_target_and_series(table, targets, is_guess)
    targets, series = ([found[0]], found[1]) if found else (targets, None)
    coded = _find_missing_value_codes(table, targets, (), series)
    if "missing" in call.arguments and coded:
        names, codes = [column.name for column in coded], list_missing_codes(coded)
        spellings = list(map(spell, codes))
        remarks.append(f"# In {listed(names)}, {' or '.join(spellings)} seems to mean a gap.")
        call = Call(call.name, {**call.arguments, "missing": codes})
        if set(names) & set(targets) or not _is_code_valid_elsewhere(table, coded):
            remarks.append("# If it is a real value, remove `missing`.")
            data = write_data_line(call, registry)
            call = Call(call.name, {**call.arguments, "missing": spellings})
            table = read(call, registry, folder)
            found = _find_target_and_series(table, targets, is_guess)
        else:
            remarks.append("# This line reads it so, but in the columns where it is real too:")
            remarks.append(f"#   {write_data_line(call, registry)}")
    size = f"# {counted(len(table), 'row')} of {counted(len(table.names), 'column')}."
    if found:
        body = _write_forecast_paragraphs(table, *found, is_guess)
    else:
        time = suggest_time_lines(table, targets)
        body = [
            list(_write_predict_lines(table, targets, is_guess)),
            *_input_and_ignore_paragraphs(table, targets),
        ]
        is_split = any(line.startswith("split ") for lines in body for line in lines)
        remark = (
            f"# The rows are in date order{'' if is_split else ', so the latest are held out'}."
        )
        body.insert(0, [remark, *time] if time else [])
    paragraphs = [
        [size, *remarks, data],
        *body,
        [
            "# Everything else is left to the defaults, which `nnspec plan` shows.",
            "# To choose for yourself, start from these:",
            *([f"#   inputs lags({as_column(found[0])}, {found[1].steps})"] if found else []),
            "#   network { hidden 8 tanh }",
            "#   train { optimiser adam(rate = 0.01) }",
        ],
    ]
    texts = ("\n".join(map(_escape_comment, lines)) for lines in paragraphs if lines)
    return "\n\n".join(texts) + "\n"


def _find_target_and_series(
    table: Table, targets: Sequence[str], is_guess: bool
) -> tuple[str, FoundSeries] | None:
    """Returns a number to forecast and its series, if the table has them."""
    if len(targets) > 1 or table.picture or table.parts is not None:
        return None
    guess = table[targets[0]]
    kind = target_kind(guess)
    # A guess that is a year, or a count of periods, only repeats the time that others give.
    is_time = is_guess and is_named_as_time(guess) and (holds_years(guess) or is_in_order(guess))
    if not is_time and kind != "category" and guess.holds_plain_numbers:
        series = find_series(table, guess.name)
        # A few whole numbers are counts among several series, and may else be classes.
        if series and (kind or (series.count > 1 and len(guess.labels().present) > 2)):
            return guess.name, series
    if is_guess:  # the last column may only give the time or the series
        amounts = [x for x in table.columns if x is not guess and x.holds_plain_numbers]
        amounts = [x.materialised for x in amounts if not _why_unfit(table, x.materialised)]
        for column in [x for x in amounts if target_kind(x) == "number"][-1:]:
            if (series := find_series(table, column.name)) and (
                is_time or guess.name in (*series.keys, *series.aliases)
            ):
                return column.name, series
    return None


def _write_forecast_paragraphs(
    table: Table, target: str, series: FoundSeries, is_guess: bool
) -> list[list[str]]:
    others = [name for name in table.names if name != target and name not in series.keys]
    unfit = {name: reason for name in others if (reason := _why_unfit(table, table[name]))}
    unfit |= dict.fromkeys(series.aliases, "only names the series again")
    unknown = [name for name in series.unknown_ahead if name not in unfit]
    inputs = [table[name] for name in others if name not in unfit and name not in unknown]
    ignoring = [f"# {name} {reason}." for name, reason in unfit.items()]
    if unknown:
        ignoring += ["# A forecast cannot know the later values of these:"]
        ignoring += _describe_columns([table[name] for name in unknown])
        ignoring += ["# If one is known ahead, as a planned price is, take it out of `ignore`."]
    ignored = [name for name in others if name in unfit or name in unknown]
    steps = series.steps
    count = "one series" if series.count == 1 else f"{series.count:,} series"
    return [
        [
            f"# The file has {count}, with a period of {series.period}.",
            *series.time_lines,
        ],
        list(_write_predict_lines(table, [target], is_guess, "number")),
        [
            f"# Each series' last {counted(steps, 'period')} are held out, and forecast as a test.",
            f"# For the periods to come, run `nnspec predict MODEL DATA --ahead {steps}`.",
            f"forecast {steps}",
            f"split {{ test last {steps} }}",
        ],
        ["# These inputs are known ahead:", *_describe_columns(inputs)] if inputs else [],
        [*ignoring, write_ignore_line(ignored)] if ignored else [],
        *_missing_code_paragraphs(_find_missing_value_codes(table, [target], ignored, series)),
    ]


def _read_with_retries(
    call: Call, registry: Registry, folder: Path
) -> tuple[Call, Table, list[str]]:
    """Reads a file, retrying with options that its errors advise, and returns remarks on those."""
    remarks: list[str] = []
    while True:
        try:
            return call, read(call, registry, folder), remarks
        except SpecError as fault:
            problem = fault.diagnostics[0]
            remark = _CHOICES.get(problem.code)
            if remark is None or remark in remarks or not isinstance(problem.help, Advice):
                raise
            option = next(part for part in problem.help.parts if isinstance(part, ReaderOption))
            value = list(option.value) if isinstance(option.value, tuple) else option.value
            call = Call(call.name, {**call.arguments, option.name: value})
            remarks.append(remark)


def _escape_comment(line: str) -> str:
    """Escapes a comment, so that a line break or a control character in a name cannot end it."""
    return escaped(line) if line.startswith("#") else line


def _find_missing_value_codes(
    table: Table, targets: Sequence[str], ignored: Sequence[str], series: FoundSeries | None = None
) -> list[MissingCodeColumn]:
    left_out = {*targets, *ignored}
    inputs = [name for name in table.names if name not in left_out]
    time = Time(series.keys[0], series.per) if series else None
    return coded_columns(table, Lineage(()), {name: name for name in targets}, inputs, time)


def _is_code_valid_elsewhere(table: Table, coded: Sequence[MissingCodeColumn]) -> bool:
    """Tells whether a missing-value code, such as -1, is an ordinary value in another column."""
    codes = {column.name: column.codes for column in coded}
    for column in table.columns:
        if column.kind == "number" and not find_unfit_reason(table, column):
            values, (low, high) = column.loose_numbers(), column.extremes
            for code in set(list_missing_codes(coded)).difference(codes.get(column.name, ())):
                if low < code < high and (values == code).any():
                    return True
    return False


def _missing_code_paragraphs(coded: Sequence[MissingCodeColumn]) -> list[list[str]]:
    targets, inputs = ([x for x in coded if x.is_target == wanted] for wanted in (True, False))
    dropping = "# These values of the target seem to mean a gap, so their rows are left out."
    keeping = "# These inputs seem to have a code for a gap, which `robust` keeps within bounds."
    return [
        [dropping, write_where_line(targets)] if targets else [],
        [keeping, write_encode_line(inputs, Lineage(()), {})] if inputs else [],
    ]


def _input_and_ignore_paragraphs(table: Table, targets: Sequence[str]) -> list[list[str]]:
    others = [name for name in table.names if name not in targets and name not in table.pixels]
    ignored = {name: reason for name in others if (reason := _why_unfit(table, table[name]))}
    fit = [name for name in others if name not in ignored]
    refusals = find_unfit_inputs(table, fit, fit, targets)
    ignored |= {name: refusal.reason for name, refusal in refusals.items()}
    inputs = [name for name in others if name not in ignored]
    terms = find_summed_targets(table, inputs, inputs, targets, Lineage(()))[1]
    ignored |= {name: f"is a term of a sum that gives `{terms[name]}` exactly" for name in terms}
    inputs = [name for name in inputs if name not in terms]
    described = list(_describe_columns([table[name] for name in inputs])) if inputs else []
    if picture := table.picture:
        pixels = f"{picture.columns[0]}..{picture.columns[-1]}"
        described.insert(
            0, f"#   {pixels}  the pixels of a picture, {describe_shape(picture.shape)}"
        )
    if not described:
        cause = _join_column_reasons(ignored) or f"the file has only {listed(targets)}"
        advice = "a network learns from columns of numbers, dates or categories"
        raise error("no-inputs", f"no column is left to predict from: {cause}", table.span, advice)
    reasons = [f"# {name} {ignored[name]}." for name in others if name in ignored]
    groups = [name for name, refusal in refusals.items() if refusal.groups]
    return [
        ["# The inputs:", *described],
        [*reasons, write_ignore_line([name for name in others if name in ignored])]
        if ignored
        else [],
        [write_grouped_split(name) for name in groups[:1]],
        *_missing_code_paragraphs(_find_missing_value_codes(table, targets, [*ignored])),
    ]


def _join_column_reasons(reasons: dict[str, str]) -> str:
    causes = [f"`{name}` {reason}" for name, reason in reasons.items()]
    rest = [f"and {len(causes) - _MOST_CAUSES:,} more"] if len(causes) > _MOST_CAUSES else []
    return "; ".join([*causes[:_MOST_CAUSES], *rest])


def _why_unfit(table: Table, column: Column) -> str | None:
    if column.name in table.auxiliary:
        return table.auxiliary[column.name]
    if refusal := find_unfit_reason(table, column):
        return refusal.reason
    if column.kind == "category":
        if distinct_label_share(column) > 0.5 or len(column.labels().present) > MOST_CATEGORIES:
            return "has too many different values to learn from"
        return "has one value only" if len(column.labels().present) < 2 else None
    try:
        values = column.numbers()
    except SpecError as fault:
        problem = fault.diagnostics[0]
        return f"cannot be read yet: {problem.message}; {problem.help}"
    return "has one value only" if len(np.unique(values[~np.isnan(values)])) < 2 else None


def _likely_targets(table: Table) -> list[str]:
    """Guesses the targets: those the reader marks, else by name, else by the column's position."""
    if table.outputs:
        return list(table.outputs)
    if table.picture and all(x in table.pixels or x in table.auxiliary for x in table.names):
        advice = "put each class's pictures in a folder of its own, or give `idx` its `labels`"
        raise error("no-target", "the pictures have no labels", table.span, advice)
    unfit = {}
    for column in table.columns:
        if reason := _why_unfit(table, column) or ("is a date" if column.style.is_date else None):
            unfit[column.name] = reason
    fit = [column for column in table.columns if column.name not in unfit]
    if not fit:
        message = f"no column looks like a target: {_join_column_reasons(unfit)}"
        raise error("no-target", message, table.span, "name one with `--predict COLUMN`")
    # Among hundreds of columns, such as the words of a text, one is bound to have a likely name.
    for pattern in _TARGET_NAMES[: 1 if len(fit) > 100 else None]:
        if named := [c.name for c in fit if re.fullmatch(pattern, c.name, re.IGNORECASE)]:
            return named[-1:]
    labels = [column for column in fit if column.kind == "category"]
    opens_with_label = labels == fit[:1] and fit[0].name in table.unnamed
    return [fit[0 if opens_with_label else -1].name]


def _write_predict_lines(
    table: Table, targets: Sequence[str], is_guess: bool, kind: Kind | None = None
) -> Iterator[str]:
    if is_guess:
        yield "# The target is a guess: change it if it is wrong."
    if len(targets) > 1:
        codes = np.column_stack([table[name].numbers() for name in targets])
        is_code = ((codes == codes.max()).sum(axis=1) == 1).all() and len(np.unique(codes)) == 2
        run = f"{as_column(escaped(targets[0]))}..{as_column(escaped(targets[-1]))}"
        yield f"predict {run} as {'winner' if is_code else 'number'}"
        return
    column = table[targets[0]]
    kind = kind or target_kind(column)
    if kind is None:
        yield "# A few whole numbers may be classes (`as class`) or amounts (`as number`)."
        kind = "category" if len(column.labels().present) <= _FEW_CLASSES else "number"
    word = "class" if kind == "category" else "number"
    yield f"# {column.name}: {_summarise_column(column)}"
    yield f"predict {as_column(escaped(column.name))} as {word}"


def _describe_columns(columns: Sequence[Column]) -> Iterator[str]:
    shown = columns[:_MOST_DESCRIBED]
    width = min(30, max(len(column.name) for column in shown))
    for column in shown:
        yield f"#   {column.name:{width}}  {_summarise_column(column)}"
    if len(columns) > len(shown):
        yield f"#   and {len(columns) - len(shown):,} more"


def _summarise_column(column: Column) -> str:
    gaps = int(column.missing.sum())
    missing = f"; {gaps:,} missing" if gaps else ""
    if column.kind == "category":
        names = column.labels().present
        first = ", ".join(f"{name[:24]}..." if len(name) > 24 else name for name in names[:4])
        rest = ", ..." if len(names) > 4 else ""
        return f"category, one of {len(names):,}: {first}{rest}{missing}"
    column.numbers()  # which refuses a cell that is no number
    low, high = column.extremes.astype(float)
    if (style := column.style).noun != "number":
        return f"{style.noun}, {style.spell(low)} to {style.spell(high)}{missing}"
    return f"number, {low:g} to {high:g}{missing}"
