"""What a report holds, and which of its plots gets the room."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from nnspec.report.html import codes, curves, influence, quality, regions, surface, tables, wiring
from nnspec.report.html.canvas import BESIDE, MAIN, Piece, Plot
from nnspec.report.html.gradients import gradients
from nnspec.report.html.images import images
from nnspec.report.html.subject import Subject
from nnspec.training import Result


@dataclass(frozen=True)
class Contents:
    """The main picture comes first, with the scores and a curve over the epochs beside it."""

    name: str
    result: Result | None
    sections: dict[str, list[Piece]]
    main: Plot | None = None
    curve: Plot | None = None  # which is the main picture too, if there is no other
    beside: list[Piece] = field(default_factory=list)

    @property
    def pieces(self) -> Iterator[Piece]:
        yield from [self.main] if self.main else ()
        yield from self.beside
        for own in self.sections.values():
            yield from own


def of_result(result: Result) -> Contents:
    """A run that diverged has no model, and so only its training to show."""
    if result.model:
        return of_subject(Subject.of_result(result))
    sections: dict[str, list[Piece]] = {
        "Summary": [tables.divergence(result)],
        "Training": _training(result),
        "Record": list(tables.record(result)),
    }
    return _arranged(result.name, result, sections, list(surface.surface(result)))


def of_subject(subject: Subject) -> Contents:
    result = subject.result
    planes, wholes = list(surface.surface(result) if result else ()), list(regions.regions(subject))
    pictured, judged = list(images(subject)), list(quality.quality(subject))
    is_sought = any(target.is_sought for _, target in subject.targets)
    hidden = list(codes.codes(subject, moving=not (planes or wholes or is_sought)))
    sections: dict[str, list[Piece]] = {
        "Summary": list(tables.summary(subject)),
        "Fit": [*wholes, *pictured, *judged],
        "Training": _training(result) if result else [],
        "Network": [*hidden, *wiring.network(subject)],
        "Inputs": list(influence.influence(subject)),
        "Record": list(tables.record(result) if result else tables.model_record(subject)),
    }
    fits = [each for each in judged if isinstance(each, Plot) and not each.wide]
    others = [*fits, *hidden] if is_sought else [*hidden, *fits]
    return _arranged(subject.name, result, sections, [*planes, *wholes, *pictured, *others])


def _training(result: Result) -> list[Piece]:
    pieces = [*curves.training(result), *gradients(result)]
    return sorted(pieces, key=lambda piece: not isinstance(piece, Plot))


def _arranged(
    name: str, result: Result | None, sections: dict[str, list[Piece]], pictures: list[Plot]
) -> Contents:
    """Takes the first of the `pictures`, the scores and a curve out of their sections."""
    over_epochs = [each for each in sections["Training"] if isinstance(each, Plot)]
    is_race = bool(pictures) and pictures[0].title == surface.TITLE
    telling = (x for x in over_epochs if x.is_striking or (is_race and x.title == curves.SEARCH))
    curve = next(telling, over_epochs[0]) if over_epochs else None
    main, beside = next(iter(pictures), curve), list[Piece]()
    if main:
        beside.append(sections["Summary"][0])
        if curve and curve is not main:
            curve.resize(BESIDE)
            beside.append(curve)
        main.resize(MAIN)
    taken = {id(each) for each in (main, *beside)}
    rest = {title: [x for x in own if id(x) not in taken] for title, own in sections.items()}
    return Contents(name, result, {k: own for k, own in rest.items() if own}, main, curve, beside)
