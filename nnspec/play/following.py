"""Which of a spec's networks is in view: the user's choice, or else the one that a run keeps."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from nnspec.compiler import Compiled
from nnspec.compiler.search import probes, settings_text
from nnspec.diagnostics import SpecError
from nnspec.plan import Plan
from nnspec.play.packing import Json
from nnspec.training.live import LiveRun
from nnspec.training.rehearsal import Rehearsals
from nnspec.views.text import label
from nnspec.wording import brief, visible

MENUS = ("candidate", "restart", "target")
MOST_CANDIDATES, MOST_RESTARTS = 50, 100  # in their menus


class Option(NamedTuple):
    """One of the plans that a spec trains."""

    settings: Mapping[str, str]  # the value of each searched setting
    plan: Plan

    @property
    def name(self) -> str:
        return brief(visible(settings_text(self.settings)), 60)


class Following:
    """Keeps track of which candidate, restart and target are in view, and of their menus."""

    def __init__(self) -> None:
        self.shown = dict.fromkeys(MENUS, 0)
        self._kept: dict[str, int | None] = {}  # by `nnspec run`, where that is known
        self._chosen: set[str] = set()  # the menus that stay as they are
        self._options: list[Option] = []
        self._rehearsals = Rehearsals()
        self._starts_afresh = True  # even if the next plan differs only in its rate

    def choose(self, menu: str, index: int) -> None:
        if not self._options:
            return
        self.shown[menu] = index if index in range(self._menu_size(menu)) else 0
        self._starts_afresh |= menu == "candidate"
        self.hold(menu)

    def hold(self, menu: str) -> None:
        """Keeps a menu at its present choice when the spec changes, if it offers any other."""
        if self._options and self._menu_size(menu) > 1:
            self._chosen.add(menu)

    def start(self, compiled: Compiled, earlier: LiveRun | None) -> LiveRun:
        """Makes the run to show. It goes on from the `earlier` one where it can."""
        self._offer(list(islice(_list_options(compiled), MOST_CANDIDATES)))
        earlier, self._starts_afresh = None if self._starts_afresh else earlier, False
        goes_on = earlier is not None and earlier.can_go_on_with(self._plan)
        has_same_rows = earlier is not None and earlier.source.table is compiled.dataset.table
        rehearsals, plans = self._rehearsals, [option.plan for option in self._options]
        recalls = goes_on and has_same_rows  # so that moving a slider trains nothing else
        self._follow("candidate", rehearsals.kept_candidate(compiled, plans, recalls), goes_on)
        self._follow("restart", rehearsals.kept_restart(compiled, self._plan, recalls), goes_on)
        self._follow("target", None, goes_on)
        run = LiveRun(compiled, self._plan, self.shown["restart"])
        if earlier:
            run.take_over(earlier)
        return run

    def menus(self) -> Json:
        """Packs each menu's options, as pairs of an index and a text, and the index in view."""
        restarts = {*range(min(self._menu_size("restart"), MOST_RESTARTS)), self.shown["restart"]}
        names = {
            "candidate": dict(enumerate(option.name for option in self._options)),
            "restart": {number: f"restart {number}" for number in sorted(restarts)},
            "target": dict(enumerate(label(target.name) for target in self._plan.targets)),
        }
        for menu, kept in self._kept.items():
            if kept is not None:
                names[menu][kept] = f"{names[menu].get(kept, f'{menu} {kept}')} (kept)"
        return {x: {"options": list(names[x].items()), "index": self.shown[x]} for x in MENUS}

    def difference(self, run: LiveRun) -> str | None:
        """Says how the network in view stands to the model of `nnspec run`, unless it is that."""
        search, train = run.compiled.search, run.plan.train
        candidate, restart = (self._kept.get(menu) for menu in ("candidate", "restart"))
        if search and search.keep == "blend":
            return "This is one candidate, and `nnspec run` may blend several."
        if search and candidate is None:
            return "This is one candidate, and `nnspec run` may keep another."
        if candidate is not None and candidate != self.shown["candidate"]:
            return f"This is one candidate. `nnspec run` keeps {self._options[candidate].name}."
        if train.restarts == 1 or restart == run.restart:
            return None
        if train.keep != "best":
            return f"This is one member of a committee of {train.restarts:,}."
        kept = "may keep another" if restart is None else f"keeps restart {restart}"
        return f"This is one restart of {train.restarts:,}, and `nnspec run` {kept}."

    @property
    def _plan(self) -> Plan:
        return self._options[self.shown["candidate"]].plan

    def _menu_size(self, menu: str) -> int:
        if menu == "candidate":
            return len(self._options)
        return self._plan.train.restarts if menu == "restart" else len(self._plan.targets)

    def _offer(self, options: list[Option]) -> None:
        """Takes new candidates, and shows the one whose settings are most like those in view."""
        place = self.shown["candidate"]
        viewed = self._options[place].settings if place in range(len(self._options)) else {}

        def likeness(index: int) -> tuple[int, bool]:
            return len(viewed.items() & options[index].settings.items()), index == place

        self._options, self.shown["candidate"] = options, max(range(len(options)), key=likeness)

    def _follow(self, menu: str, kept: int | None, goes_on: bool) -> None:
        self._kept[menu] = kept
        if self.shown[menu] not in range(self._menu_size(menu)):
            self.shown[menu] = 0
            self._chosen.discard(menu)
        if menu not in self._chosen and not goes_on:
            self.shown[menu] = kept or 0


def _list_options(compiled: Compiled) -> Iterator[Option]:
    """Yields the plans that the spec trains. A range gives only its ends."""
    space = compiled.search
    if space is None:
        yield Option({}, compiled.plan)
        return
    is_grid = all(dimension.options for dimension in space.dimensions)
    choices = space.grid() if is_grid else probes(space.dimensions)
    for choice in islice(choices, 4 * MOST_CANDIDATES):
        with suppress(SpecError):
            yield Option(space.described(choice), space.build(choice))
