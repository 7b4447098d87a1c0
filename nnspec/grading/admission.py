"""One submission's text under the rules: what of it is kept, replaced or refused."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnspec.compiler import Compilation
from nnspec.compiler.common.columns import Columns
from nnspec.compiler.common.settings import Settings
from nnspec.compiler.common.values import setting_name
from nnspec.compiler.context import Context, need
from nnspec.compiler.problem.expressions import ExpressionCompiler
from nnspec.compiler.problem.lets import define_lets
from nnspec.compiler.settings.reading import read_setting, read_settings
from nnspec.compiler.settings.supplied import column, statement
from nnspec.diagnostics import SpecError, error
from nnspec.grading.rules import RULES_ALONE, Rules, refuse_file
from nnspec.language.parser import parse
from nnspec.language.tree import (
    Compare,
    Connective,
    Invocation,
    Number,
    Statement,
    String,
    Syntax,
    Word,
    nodes_in,
)
from nnspec.language.vocabulary import LAYERS, SETTINGS
from nnspec.plan import Data
from nnspec.table.table import loosely
from nnspec.wording import listing

SUBMISSION = "<submission>"  # the file of its spans, since its real name must decide nothing

# What a submission may state, with each block's settings. Whatever the language gains is refused
# until it is listed here, once it is known to leave the scored rows and the scores' meaning alone.
ALLOWED = {
    **dict.fromkeys(["let", "inputs", "ignore", "encode", "monotone", "stop"], ()),
    **dict.fromkeys(["decide", "interval"], ()),
    "candidate": ("encode", "network", "train", "stop", "ignore"),
    "network": ("shape", "hidden", "layer", "output", "init"),
    "layer": ("weights", "biases", "mask", "freeze", "init", "dropout", "pace", "l1"),
    "train": (
        *("loss", "optimiser", "batch", "order", "restarts", "keep", "seed", "precision"),
        *("restore", "schedule", "decay", "l1", "clip", "average", "pace", "balance", "augment"),
        *("budget", "discover", "max_weights", "distil", "calibrate"),
    ),
    "search": ("trials", "by", "keep", "prefer", "race"),
}
_CHOOSING_ROWS = ("where", "time", "forecast")


class Admitted(NamedTuple):
    """A submission that is ready to compile, with a remark on each line that was left out."""

    spec: Compilation
    remarks: list[str]
    lets: list[Statement]  # its own


def admit(text: str, rules: Rules) -> Admitted:
    """Lays the rules over a submission's text. It raises SpecError if that is not allowed."""
    tree = parse(text, SUBMISSION)
    if not tree.statements:
        raise error("not-allowed", "the file has no statement")
    remarks = [
        f"`{keyword}` was left out, since the rules choose the rows"
        for keyword in _CHOOSING_ROWS
        if tree.first(keyword) and keyword not in rules.settings
    ]
    lines = [line for line in tree.statements if line.keyword.key not in RULES_ALONE]
    lets = {_read_let_name(x.line) for x in rules.settings.all("let")}
    lines = [x for x in lines if x.keyword.key != "let" or _read_let_name(x) not in lets]
    for line in lines:
        _check_allowed(line, None)
        _check_names(line, rules)
    barred = _find_barred_lets(lines, rules)
    for reason in dict.fromkeys(barred.values()):
        names = listing((name for name in barred if barred[name] == reason), most=3)
        remarks.append(f"`let` was left out for {names}, since {reason}")
    lines = list(_drop_lets(lines, set(map(loosely, barred))))
    untimed = list(_drop_time_limits(lines))
    if untimed != lines:
        remarks.append("`seconds` was left out of `stop`, so that the grade repeats")
    settings = _lay_rules_over(read_settings(untimed, rules.registry), rules)
    tree = replace(tree, name=rules.spec.name)  # by which the memo knows the rules' table
    spec = replace(rules.spec, text=text, tree=tree, settings=settings, terms=rules.terms)
    return Admitted(spec, remarks, [line for line in lines if line.keyword.key == "let"])


def _find_barred_lets(lines: Sequence[Statement], rules: Rules) -> dict[str, str]:
    """Returns the name of each `let` that reads what the rules withhold, with the reason.

    It is settled before any formula is computed, so that nothing can depend on those cells.
    """
    if not (lets := [line for line in lines if line.keyword.key == "let"]):
        return {}
    settings = read_settings(lets, rules.registry)
    settings = replace(settings, entries=(*rules.settings.all("let"), *settings.entries))
    context = Context(rules.registry, settings, rules.spec.name)
    columns = Columns(rules.columns.raw, rules.columns.raw, Data())
    if define_lets(context, ExpressionCompiler(context, columns)):
        raise SpecError(*(x for x in context.diagnostics if x.severity == "error"))
    names, lineage = (_spell(let.values[0]) for let in lets), columns.lineage
    reasons = {
        x: rules.reach.explain_uselessness(lineage, columns.columns_of_let(x)) for x in names
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _drop_lets(lines: Sequence[Statement], names: set[str]) -> Iterator[Statement]:
    """Yields the statements without the `let` lines of these loose names, or `ignore` of them."""
    for line in lines:
        if line.keyword.key == "ignore":
            if kept := tuple(x for x in line.values if loosely(_spell(x)) not in names):
                yield replace(line, values=kept)
        elif line.keyword.key != "let" or _read_let_name(line) not in names:
            yield line


def _read_let_name(let: Statement) -> str:
    return loosely(_spell(let.values[0]))


def _spell(node: Syntax) -> str:
    """Returns the text of a word, a string or a number, and "" for any other node."""
    return node.text if isinstance(node, Word | String | Number) else ""


def _check_allowed(line: Statement, block: str | None) -> None:
    """Refuses a statement or a setting that is not in `ALLOWED`, at any depth."""
    name = setting_name(line).split()[0]
    if block and name not in SETTINGS[block]:
        return  # the compiler has better advice for a misspelling
    if name not in (ALLOWED[block] if block else ALLOWED):
        raise error("not-allowed", f"a submission may not state `{name}`", line.keyword.span)
    for inner in line.block:
        _check_allowed(inner, "layer" if name in LAYERS else name)


def _check_names(line: Statement, rules: Rules) -> None:
    """Refuses a `let` that would hide a name, and a plugin that would read the rules' rows."""
    if line.keyword.key == "let":
        if _read_let_name(line) in rules.reserved_names:
            message = f"the rules or their data already use the name `{_spell(line.values[0])}`"
            raise error("not-allowed", message, line.values[0].span, "choose another name")
        return
    # The compiler opens a file only by the very name that the rules gave it.
    calls = (node for node in nodes_in(line) if isinstance(node, Invocation))
    for node in (node for call in calls for part in call.arguments for node in nodes_in(part)):
        if _spell(node) in rules.data_file_names:
            raise refuse_file(_spell(node), node.span)


def _drop_time_limits(lines: Sequence[Statement]) -> Iterator[Statement]:
    """Yields the statements, without any `or seconds >= N` in a `stop`."""
    for line in lines:
        if line.keyword.key == "candidate":
            yield replace(line, block=tuple(_drop_time_limits(line.block)))
        elif line.keyword.key == "stop":
            yield from _drop_time_limit(line)
        else:
            yield line


def _drop_time_limit(stop: Statement) -> Iterator[Statement]:
    whole = need(stop.test)
    tests = whole.tests if isinstance(whole, Connective) and whole.operator == "or" else (whole,)
    kept = [x for x in tests if not (isinstance(x, Compare) and _find_seconds(x))]
    for node in filter(None, map(_find_seconds, kept)):
        message = "`seconds` changes with the machine's load, so the grade would not repeat"
        raise error("not-allowed", message, node.span, "count in `epoch`")
    if kept:
        yield replace(stop, test=Connective(whole.span, "or", (*kept,)) if kept[1:] else kept[0])


def _find_seconds(test: Syntax) -> Syntax | None:
    return next((node for node in nodes_in(test) if _spell(node).lower() == "seconds"), None)


def _lay_rules_over(own: Settings, rules: Rules) -> Settings:
    """Returns the settings of the rules over a submission's. The `let` lines of both hold."""
    if not any(keyword in own for keyword in ("inputs", "ignore", "let")):
        own = own.over(rules.spec.settings.only("inputs"))
    settings = rules.settings.over(_ignore_withheld_columns(own, rules))
    lets = (x for x in own.all("let") if "let" in rules.settings)
    return replace(settings, entries=(*settings.entries, *lets))


def _ignore_withheld_columns(own: Settings, rules: Rules) -> Settings:
    """Adds to a submission's `ignore` the columns that the rules do not take as inputs."""
    listed, ignored = (own[x].line.values if x in own else () for x in ("inputs", "ignore"))
    # One that `inputs` names is left for `fairness` to refuse, which can say why.
    named = {found.name for value in listed if (found := rules.columns.find(_spell(value)))}
    kept = {*rules.inputs, *named, *(x for target in rules.plan.targets for x in target.columns)}
    withheld = [column(name) for name in rules.columns.table.names if name not in kept]
    if not withheld:
        return own
    line = statement("ignore")
    line = replace(own.line("ignore") or line, values=(*ignored, *withheld))
    return Settings((read_setting("ignore", line, rules.registry, "caller"),)).over(own)
