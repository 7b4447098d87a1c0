"""The rules of a grading: what holds for every submission, with no default left open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nnspec.api import read_spec
from nnspec.arrays import Partition
from nnspec.compiler import Compilation, Compiled
from nnspec.compiler.common.columns import Columns
from nnspec.compiler.common.settings import Setting, Settings
from nnspec.compiler.context import Memo, SharedTerms, need
from nnspec.compiler.problem.split import DEFAULT_SHARE
from nnspec.compiler.recipe.facts import spell_input
from nnspec.compiler.settings.reading import read_settings
from nnspec.compiler.settings.split import SplitMethod, StatedPart
from nnspec.compiler.settings.supplied import bare_word, column, statement
from nnspec.dataset import Lineage, file_arguments, partition, time_columns
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.grading.reach import Reach
from nnspec.language.tree import Statement, String, Word, nodes_in
from nnspec.network.scores import ScoreName
from nnspec.plan import Comparison, Part, Plan, leaves
from nnspec.protocols import BalanceTraits
from nnspec.registry import Registry, load_registry
from nnspec.table.table import loosely
from nnspec.wording import listing, shown

# The statements that only the rules may make, and those that they may take over from a submission.
RULES_ALONE = ("data", "predict", "split", "expect", "where", "time", "forecast")
RULES_FIRST = ("let", "decide", "interval")
_LIMITING = ("inputs", "ignore")


class RuleFiles:
    """Finds files for the compiler. Once it is closed, it finds only those that it already has."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.is_closed = False

    def locate(self, folder: Path, name: str) -> Path:
        if self.is_closed and name not in self.names:
            raise refuse_file(name)
        self.names.add(name)
        return Path(folder, name)


def refuse_file(name: str, span: Span | None = None) -> SpecError:
    """Makes the error for a submission that names a file."""
    return error("not-allowed", f"a submission may not read the file {shown(name)}", span)


@dataclass(frozen=True, eq=False)
class Rules:
    """A teacher's spec, compiled as it stands, and what it imposes on every submission."""

    path: Path
    plugins: tuple[Path, ...]
    spec: Compilation
    file_names: frozenset[str]  # of all that the rules read, as they write them

    def __reduce__(self) -> tuple[Any, ...]:
        return read_rules, (self.path, self.plugins, self.spec.folder)

    @property
    def compiled(self) -> Compiled:
        return self.spec.compiled

    @property
    def plan(self) -> Plan:
        return self.compiled.plan

    @property
    def registry(self) -> Registry:
        return self.spec.registry

    @property
    def columns(self) -> Columns:
        return need(self.spec.posed.context.columns)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, *self.plugins, *self.compiled.files

    @cached_property
    def score_names(self) -> tuple[str, ...]:
        """The names that the `expect` lines read, such as `test.accuracy` or `weights`."""
        tests = (leaf for condition in self.plan.expect for leaf in leaves(condition))
        return tuple(dict.fromkeys(x.name for x in tests if isinstance(x, Comparison)))

    @cached_property
    def scores(self) -> list[ScoreName]:
        """Those of the `score_names` that are measured on some part of the rows."""
        return [score for score in map(ScoreName.named, self.score_names) if score.score]

    def reads_part(self, *parts: str) -> bool:
        return any(score.part in parts for score in self.scores)

    @cached_property
    def rows(self) -> Partition:
        """The rows of each part, which a submission must share wherever they are scored."""
        split = replace(self.plan.split, validation=self._validation)
        return partition(replace(self.plan, split=split), self.compiled.dataset)

    @property
    def has_held_out_rows(self) -> bool:
        return bool(self.plan.split.test or self.plan.split.folds or self._validation)

    @cached_property
    def data_file_names(self) -> frozenset[str]:
        """The names of the files that hold rows, which leaves out any that an encoder reads."""
        calls = [call for source in self.plan.inputs for call in source.encoders]
        calls += filter(None, (target.encoder for target in self.plan.targets))
        plugins = ((need(self.registry.find("encoder", call.name)), call) for call in calls)
        return self.file_names - {x for pair in plugins for x in file_arguments(*pair).values()}

    @cached_property
    def weight_column(self) -> str | None:
        return find_weight_column(self.plan, self.registry)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a submission may read."""
        roles = need(self.spec.problem.roles).without_weight_column(self.plan.train.balance)
        # The recipe for series has no use for the clock, but other networks may have.
        clocks = time_columns(self.plan.data) if self.is_series else ()
        is_default = "inputs" not in self.spec.settings
        open_clocks = (name for name in clocks if is_default and name not in roles.ignored)
        return tuple(dict.fromkeys([*roles.inputs, *open_clocks]))

    @cached_property
    def reach(self) -> Reach:
        targets = (name for target in self.plan.targets for name in target.columns)
        forecasts = "forecast" in self.spec.settings
        return Reach.of(
            self.columns, self.inputs, targets, is_series=self.is_series, forecasts=forecasts
        )

    @cached_property
    def reserved_names(self) -> frozenset[str]:
        """The loose names of the columns, and of words in formulas such as `pi`.

        A submission's `let` of such a name could change what the rules mean.
        """
        formulas = (x.line.expression for x in self.spec.settings.only("let", "where").entries)
        nodes = (node for formula in formulas for node in nodes_in(need(formula)))
        words = (node.text for node in nodes if isinstance(node, Word | String))
        columns = *self.columns.table.names, *self.columns.raw.aliases, *self.columns.derived
        return frozenset(map(loosely, (*columns, *words)))

    @property
    def is_series(self) -> bool:
        """Whether the rules put the rows in time, so that a submission may read earlier ones."""
        is_timed = "time" in self.spec.settings or "forecast" in self.spec.settings
        is_in_order = is_timed and self.plan.split.by == "sequential"
        return is_in_order or bool(Lineage(self.plan.data.derived).max_lag)

    @cached_property
    def terms(self) -> SharedTerms:
        """What makes the compiler deal a submission's rows as it dealt those of the rules."""
        names, lineage = self.compiled.dataset.table.names, Lineage(self.plan.data.derived)
        columns = tuple(name for name in names if name not in lineage.by_name)
        return SharedTerms(columns, None, self.plan.targets, offers_validation=True, cores=1)

    @cached_property
    def settings(self) -> Settings:
        """The settings that are laid over each submission's."""
        own = self.spec.settings
        stated = own.only(*RULES_ALONE, *RULES_FIRST).without("predict")
        weights = [own["train.balance"]] if self.weight_column and "train.balance" in own else []
        settled = read_settings(self._build_statements(), self.registry, "caller")
        return Settings((*settled.entries, *self._settle_split(), *weights)).over(stated)

    def _build_statements(self) -> Iterator[Statement]:
        """Yields `predict` with each target's kind, and any `time` that was only inferred."""
        for target in self.plan.targets:
            kind = "number" if target.kind == "number" else "class"
            names = (spell_input(self.columns, name) for name in target.columns)
            alias = bare_word("winner" if target.columns[1:] else kind)
            yield statement("predict", *names, alias=alias)
        if (time := self.plan.data.time) and "time" not in self.spec.settings:
            yield statement("time", column(time.column))

    def _settle_split(self) -> Iterator[Setting]:
        """Yields the lines of `split` whose defaults would depend on the submission."""
        split = self.plan.split
        group = column(split.group) if split.group else None
        values: dict[str, Any] = {"by": SplitMethod(split.by, group, split.repeats)}
        parts = {"test": split.test}
        if "split.validation" in self.spec.settings or self.reads_part("train", "validation"):
            parts["validation"] = self._validation
        for name, part in parts.items():
            # A share of the rows would shrink with those that a submission's lags use up.
            is_drawn = part and part.share and not part.rotating
            if is_drawn and self.is_series and split.by == "sequential":
                part = Part(count=len(getattr(self.rows, name)))
            values[name] = StatedPart(part)
        for name, value in values.items():
            line = self.spec.settings.line(f"split.{name}") or statement(name, "none")
            yield Setting(f"split.{name}", line, "caller", value)

    @property
    def _validation(self) -> Part | None:
        """The rules' validation rows, with fixed ones in place of those that the recipe rotates."""
        part = self.plan.split.validation
        if "split.validation" in self.spec.settings or not (part and part.rotating):
            return part
        return Part(share=DEFAULT_SHARE)

    def list_diagnostics(self) -> Iterator[Diagnostic]:
        """Yields the warnings on the rules, and a note on the statements that bind nobody."""
        yield from self.compiled.diagnostics
        binding = *RULES_ALONE, *RULES_FIRST, *_LIMITING
        keywords = (line.keyword.key for line in self.spec.tree.statements)
        if unused := [keyword for keyword in dict.fromkeys(keywords) if keyword not in binding]:
            message = f"each submission has its own {listing(unused)}, and not those of the rules"
            message += ", apart from `balance`" if self.weight_column else ""
            yield Diagnostic("not-a-rule", message, Span(self.spec.name), severity="note")
        if self._validation != self.plan.split.validation and self.reads_part(
            "train", "validation"
        ):
            message = f"every submission has the same {DEFAULT_SHARE:.0%} of the rows to validate"
            message += ", since rotating rows cannot grade `train` or `validation`"
            advice = "to choose, state `split { validation ... }`"
            yield Diagnostic("not-a-rule", message, Span(self.spec.name), advice, "note")


def find_weight_column(plan: Plan, registry: Registry) -> str | None:
    """Returns the column that weights each row in the plan's scores, if one does."""
    call = plan.train.balance
    return BalanceTraits.of(call and registry.create("balance", call)).weight_column


def read_rules(path: Path, plugins: Iterable[Path] = (), data_dir: Path | None = None) -> Rules:
    """Reads and checks the rules with their data. It raises SpecError if they cannot grade."""
    files, plugins = RuleFiles(), tuple(plugins)
    registry, folder = load_registry(plugins, files.locate), data_dir or path.parent
    spec = Compilation.from_text(read_spec(path), str(path), folder, registry, Memo(kept=8))
    spec = replace(spec, terms=SharedTerms(cores=1))
    if not spec.compiled.plan.expect:
        message, advice = "the rules have no `expect`", "add one: `expect test.accuracy >= 85%`"
        raise error("missing-statement", message, Span(spec.name), advice)
    files.is_closed = True
    rules = Rules(path, plugins, spec, frozenset(files.names))
    if faults := list(_find_unfair_scores(rules)):
        raise SpecError(*faults)
    return rules


def _find_unfair_scores(rules: Rules) -> Iterator[Diagnostic]:
    """Yields an error for each score of `expect` that cannot mean the same for everyone."""
    settings = rules.spec.settings
    validation = rules.plan.split.validation if "split.validation" in settings else None
    for setting in rules.spec.posed.context.settings.all("expect"):
        for test, span in setting.value.places:
            part, score, *_ = ScoreName.named(test.name)
            if test.name == "seconds":
                cause = "it changes with the machine's load"
                advice = "limit `epoch`, or pass `--seconds`"
            elif score == "loss":
                cause = "each submission chooses its own loss"
                advice = "use a score such as `accuracy`, `log_loss` or `rmse`"
            elif part in ("train", "validation") and validation and validation.rotating:
                cause = "under `validation rotating`, its rows depend on the number of restarts"
                advice = "write `validation 20%`, or score `test`"
            else:
                continue
            yield Diagnostic("unfair-rule", f"`{test.name}` cannot grade: {cause}", span, advice)
