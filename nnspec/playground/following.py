"""Which of a spec's networks is in view, how it ended, and whether `nnspec run` would keep it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from nnspec.compiler import Compiled
from nnspec.compiler.search import describe_candidate, probes
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.lowering.weights import absent_weights
from nnspec.network.scores import ScoreName
from nnspec.plan import Comparison, Plan
from nnspec.playground.messages import Json
from nnspec.training.discovery import FEWEST_ROWS
from nnspec.training.live import LiveRun
from nnspec.training.rehearsal import KeptNetworkFinder, Rehearsal, Rehearsed
from nnspec.training.restarts import fold_rules
from nnspec.training.result import Expectation
from nnspec.views.summary import format_actual
from nnspec.views.text import label
from nnspec.wording import brief, visible

MENUS = ("candidate", "restart", "target")
MOST_CANDIDATES, MOST_RESTARTS = 50, 100  # in their menus
_ADVICE = "Try more epochs or units, or another rate. If you meant this, change the `expect`."


class CandidateOption(NamedTuple):
    """One of a spec's candidates, as the page's menu offers it."""

    settings: Mapping[str, str]  # the value of each searched setting
    plan: Plan

    @property
    def name(self) -> str:
        return brief(visible(describe_candidate(self.settings)), 60)


class ViewSelection:
    """Keeps track of which candidate, restart and target are in view, and of their menus."""

    def __init__(self, rehearsed: Rehearsed) -> None:
        self.shown = dict.fromkeys(MENUS, 0)
        self._kept: dict[str, int | None] = {}  # by `nnspec run`, where that is known
        self._chosen: set[str] = set()  # the menus that stay as they are
        self._options: list[CandidateOption] = []
        self._rehearsals, self._rehearsed = KeptNetworkFinder(), rehearsed
        self._starts_afresh = True  # even if the next plan differs only in its rate

    def choose(self, menu: str, index: int) -> None:
        if not self._options:
            return
        self.shown[menu] = index if index in range(self._count_menu_options(menu)) else 0
        self._starts_afresh |= menu == "candidate"
        self.pin_menu_choice(menu)

    def pin_menu_choice(self, menu: str) -> None:
        """Marks a menu's current option as the user's choice, so that it survives spec edits.

        A menu with only one option is left alone.
        """
        if self._options and self._count_menu_options(menu) > 1:
            self._chosen.add(menu)

    def start(self, compiled: Compiled, earlier: LiveRun | None) -> LiveRun:
        """Returns the run to show, which continues the `earlier` run's training where it can."""
        self._replace_candidate_options(
            list(islice(_list_candidate_options(compiled), MOST_CANDIDATES))
        )
        earlier, self._starts_afresh = None if self._starts_afresh else earlier, False
        goes_on = earlier is not None and earlier.can_continue_with(self._plan)
        has_same_rows = earlier is not None and earlier.source.table is compiled.dataset.table
        rehearsals, plans = self._rehearsals, [option.plan for option in self._options]
        if rehearsal := self._rehearsed.get(compiled.text):
            rehearsals.adopt(compiled, plans, rehearsal)
        recalls = goes_on and has_same_rows  # so that moving a slider trains nothing else
        self._default_menu_to_kept_option(
            "candidate", rehearsals.kept_candidate(compiled, plans, recalls), goes_on
        )
        self._default_menu_to_kept_option(
            "restart", rehearsals.kept_restart(compiled, self._plan, recalls), goes_on
        )
        self._default_menu_to_kept_option("target", None, goes_on)
        run = LiveRun(compiled, self._plan, self.shown["restart"])
        if earlier:
            run.continue_from(earlier)
        return run

    def menus_json(self) -> Json:
        """Packs each menu's options, as pairs of an index and a text, and the index in view."""
        restarts = {
            *range(min(self._count_menu_options("restart"), MOST_RESTARTS)),
            self.shown["restart"],
        }
        names = {
            "candidate": dict(enumerate(option.name for option in self._options)),
            "restart": {number: f"restart {number}" for number in sorted(restarts)},
            "target": dict(enumerate(label(target.name) for target in self._plan.targets)),
        }
        for menu, kept in self._kept.items():
            if kept is not None:
                names[menu][kept] = f"{names[menu].get(kept, f'{menu} {kept}')} (kept)"
        return {x: {"options": list(names[x].items()), "index": self.shown[x]} for x in MENUS}

    def describe_ending(self, run: LiveRun) -> tuple[list[str], bool]:
        """Returns sentences on why the run ended and on each `expect`, and whether it failed."""
        stopped = run.network().stopped
        if stopped.diverged:
            return [f"Diverged in epoch {stopped.epoch:,}. Try a lower rate."], True
        cause = "" if stopped.met or stopped.limited else "the optimiser: "
        sentences = [f"Stopped by {cause}{visible(stopped.reason)}."]
        if warning := describe_runaway_loss(run):
            return [*sentences, warning], True
        if difference := self._explain_if_network_not_kept(run) or _explain_difference_from_cli(
            run
        ):
            caveat = ["Only a full run can judge `expect`."] if run.plan.expect else []
            return [*sentences, difference, *caveat], False
        expectations = _judge_expectations(run)
        judged = [x for x in expectations if all(map(_is_measured_on_one_network, x.found))]
        quoted = [(f"`expect {visible(x.text)}`", x) for x in judged]
        failed = [f"Failed {text}, with {format_actual(x)}." for text, x in quoted if not x.passed]
        if failed:
            return [*sentences, *failed, _ADVICE], True
        if judged:
            sentences.append(f"Passed {'; '.join(text for text, _ in quoted)}.")
        if len(judged) < len(expectations):
            sentences.append("Only a full run can judge an `expect` of folds, means or seconds.")
        return sentences, False

    def _explain_if_network_not_kept(self, run: LiveRun) -> str | None:
        """Returns a sentence if the network shown may not be the model that `nnspec run` keeps."""
        search, train = run.compiled.search, run.plan.train
        candidate, restart = (self._kept.get(menu) for menu in ("candidate", "restart"))
        if _is_replaced_by_student(run):
            return "This is a teacher, and a full run gives its student, within `max_weights`."
        if search and search.keep == "blend":
            return "This is one candidate, and a full run may blend several."
        if search and candidate is None:
            return "This is one candidate, and a full run may keep another."
        if candidate is not None and candidate != self.shown["candidate"]:
            return f"This is one candidate. A full run keeps {self._options[candidate].name}."
        if train.restarts == 1 or restart == run.restart:
            return None
        if train.keep != "best":
            return f"This is one member of a committee of {train.restarts:,}."
        kept = "may keep another" if restart is None else f"keeps restart {restart}"
        return f"This is one restart of {train.restarts:,}, and a full run {kept}."

    @property
    def _plan(self) -> Plan:
        return self._options[self.shown["candidate"]].plan

    def _count_menu_options(self, menu: str) -> int:
        if menu == "candidate":
            return len(self._options)
        return self._plan.train.restarts if menu == "restart" else len(self._plan.targets)

    def _replace_candidate_options(self, options: list[CandidateOption]) -> None:
        """Replaces the menu's candidates, and selects the one most like that shown before."""
        place = self.shown["candidate"]
        viewed = self._options[place].settings if place in range(len(self._options)) else {}

        def likeness(index: int) -> tuple[int, bool]:
            return len(viewed.items() & options[index].settings.items()), index == place

        self._options, self.shown["candidate"] = options, max(range(len(options)), key=likeness)

    def _default_menu_to_kept_option(self, menu: str, kept: int | None, goes_on: bool) -> None:
        self._kept[menu] = kept
        if self.shown[menu] not in range(self._count_menu_options(menu)):
            self.shown[menu] = 0
            self._chosen.discard(menu)
        if menu not in self._chosen and not goes_on:
            self.shown[menu] = kept or 0


def rehearse(compiled: Compiled, patience: float) -> Rehearsal:
    """Finds the network that a page should open on, in `patience` times as long as it allows."""
    options = islice(_list_candidate_options(compiled), MOST_CANDIDATES)
    return KeptNetworkFinder(patience).rehearse(compiled, [option.plan for option in options])


def describe_runaway_loss(run: LiveRun) -> str | None:
    """Returns a warning if the loss has grown greatly, though not enough to end training."""
    growth = run.network().history.runaway_growth
    return (
        f"Diverging: the loss has grown {growth:,.0f}-fold. Try a lower rate." if growth else None
    )


def note_what_the_page_omits(run: LiveRun) -> Iterator[Diagnostic]:
    """Yields a message for each step of `nnspec run` that the network in view goes without."""
    if _is_replaced_by_student(run):
        count, limit = _count_weights_in_view(run), run.plan.train.max_weights
        message = f"the page ignores `max_weights {limit}`: its network has {count:,} weights"
        advice = "so has the model that it downloads; a full run gives one within the limit"
        yield Diagnostic("page-ignores-limit", message, None, advice, "warning")
    recipe = run.compiled.recipe
    if recipe and recipe.facts and recipe.facts.may_discover and recipe.facts.rows >= FEWEST_ROWS:
        message = "the page discovers no columns, though a full run may"
        advice = "to see them here, paste the `let` lines that it prints"
        yield Diagnostic("page-discovers-nothing", message, None, advice, "note")


def _is_replaced_by_student(run: LiveRun) -> bool:
    limit = run.plan.train.max_weights
    return limit is not None and _count_weights_in_view(run) > limit


def _count_weights_in_view(run: LiveRun) -> int:
    network = run.setup.network
    return network.weight_count - absent_weights(run.plan, network)


def _list_candidate_options(compiled: Compiled) -> Iterator[CandidateOption]:
    """Yields the candidates that the spec trains. A searched range gives only its two ends."""
    space = compiled.search
    if space is None:
        yield CandidateOption({}, compiled.plan)
        return
    is_grid = all(dimension.options for dimension in space.dimensions)
    choices = space.grid() if is_grid else probes(space.dimensions)
    for choice in islice(choices, 4 * MOST_CANDIDATES):
        with suppress(SpecError):
            yield CandidateOption(space.describe_choice(choice), space.build(choice))


@lru_cache(maxsize=1)  # as it takes the whole model, and the page is told of it again and again
def _judge_expectations(run: LiveRun) -> tuple[Expectation, ...]:
    return run.result(run.weights).expectations if run.plan.expect else ()


def _explain_difference_from_cli(run: LiveRun) -> str | None:
    """Returns a sentence on why `nnspec run` may train this network differently, or None."""
    if run.changes:
        return "The spec changed in mid-run."
    if fold_rules(run.plan, run.compiled.registry):
        return "This ran to its limit, where a full run chooses the epochs on folds."
    met = run.network().stopped.met
    if any(isinstance(test, Comparison) and test.name == "seconds" for test in met):
        return "Another run may get further in that time, or less far."
    return None


def _is_measured_on_one_network(name: str) -> bool:
    if name in ("epoch", "seconds", "weights"):
        return name != "seconds"  # a run counts all its networks' time, and at another speed
    score = ScoreName.named(name)
    return not score.mean and score.part != "folds"
