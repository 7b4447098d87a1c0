"""What a report holds, section by section, and which of its plots gets the most room."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import get_args
from weakref import WeakKeyDictionary

import numpy as np

from nnspec.compiler import plan_to_spec
from nnspec.model.display import model_facts
from nnspec.support.resources import limit_blas_threads
from nnspec.table import NumberColumn
from nnspec.training import Result
from nnspec.views import summary
from nnspec.views.codes import plot_codes
from nnspec.views.curves import plot_training, tabulate_training
from nnspec.views.fit import plot_and_tabulate_fit
from nnspec.views.images import plot_images
from nnspec.views.influence import plot_input_influence
from nnspec.views.plots import CurveKind, Exhibit, PictureKind, Plot, PlotKind
from nnspec.views.regions import plot_input_space
from nnspec.views.scores import tabulate_forecast_steps, tabulate_parts, tabulate_target_scores
from nnspec.views.series import plot_series
from nnspec.views.subject import Subject
from nnspec.views.surface import plot_error_surface
from nnspec.views.text import CodeListing, TextTable
from nnspec.views.weights import plot_and_tabulate_weights
from nnspec.wording import visible

MOST_OPEN_FACTS = 30

Sections = Mapping[str, Sequence[Exhibit]]  # by their titles


@dataclass(frozen=True, eq=False)
class Report:
    """A report's content: a main plot, the scores and a curve, and then titled sections."""

    name: str
    sections: Sections  # without the three below
    main: Plot | None = None
    scores: Exhibit | None = None
    curve: Plot | None = None  # which is the main picture too, if there is no other
    warnings: Sequence[Sequence[str]] = ()  # each one's message and help
    engine: str = ""  # that trained the model
    is_interrupted: bool = False

    @property
    def all_exhibits(self) -> list[Exhibit]:
        """Every plot, table and listing, in the page's order."""
        lead = dict.fromkeys([self.main, self.curve])
        rest = (exhibit for section in self.sections.values() for exhibit in section)
        return [exhibit for exhibit in (*lead, self.scores, *rest) if exhibit]


_REPORTS: WeakKeyDictionary[Result, Report] = WeakKeyDictionary()


@contextmanager
def _use_quiet_one_thread_numpy() -> Iterator[None]:
    """Silences overflows, and holds BLAS to one thread, as more only wait on such small arrays."""
    with np.errstate(all="ignore"), ExitStack() as stack:
        limit_blas_threads(stack)
        yield


@_use_quiet_one_thread_numpy()
def report_on_result(result: Result) -> Report:
    """Builds the report on a training run, and caches it for the page and the figures."""
    if result in _REPORTS:
        return _REPORTS[result]
    training: list[Exhibit] = [*plot_error_surface(result), *plot_training(result)]
    training += tabulate_training(result)
    run: Sections = {"Training": training, "Record": list(_list_checksums_spec_and_plan(result))}
    if result.model:
        report = report_on_model(Subject.of_result(result), run)
    else:
        advice = _tabulate_divergence_and_advice(result)
        report = _assemble_report(result.name, {"Summary": [advice], **run})
    warnings = summary.tabulate_warnings(result).texts
    report = replace(report, warnings=warnings, engine=result.engine)
    return _REPORTS.setdefault(result, replace(report, is_interrupted=result.interrupted))


@_use_quiet_one_thread_numpy()
def report_on_model(subject: Subject, run: Sections | None = None) -> Report:
    """Builds the report on a model. `run` holds its "Training" and "Record" sections, if any."""
    if run is None:
        plan = json.dumps(subject.model.source.plan, indent=2, ensure_ascii=False)
        record = _tabulate_file_checksums(subject.digests), CodeListing("Resolved plan", plan)
        run = {"Training": [], "Record": record}
    # For a rare class, how well it is found matters more than the codes.
    is_sought = any(target.is_sought for _, target in subject.targets)
    kinds = sorted(get_args(PictureKind), key=lambda kind: is_sought and kind == "codes")
    regions = list(plot_input_space(subject))
    has_slider = bool(regions or _find_plot_of_preferred_kind(run["Training"], ["error surface"]))
    sections: Sections = {
        "Summary": list(_tabulate_score_summary(subject)),
        "Fit": [
            *plot_series(subject),
            *regions,
            *plot_images(subject),
            *plot_and_tabulate_fit(subject),
        ],
        "Training": run["Training"],
        "Network": [
            *plot_codes(subject, not (has_slider or is_sought)),
            *plot_and_tabulate_weights(subject),
        ],
        "Inputs": list(plot_input_influence(subject)),
        "Record": run["Record"],
    }
    return _assemble_report(subject.name, sections, kinds)


@_use_quiet_one_thread_numpy()
def choose_leading_plots(result: Result) -> list[Plot]:
    """Returns the report's first plots of training, the error surface, the fit and the network."""
    training = list(plot_training(result))
    surface = next(plot_error_surface(result), None)
    race: list[PlotKind] = ["candidates"] if surface else []
    chosen = [_find_plot_of_preferred_kind(training, [*race, "training", "candidates"]), surface]
    if result.model:
        subject = Subject.of_result(result)
        views = plot_series, plot_input_space, plot_images, plot_and_tabulate_fit
        fits = chain(*(view(subject) for view in views), plot_codes(subject, has_slider=False))
        for exhibits in (fits, plot_and_tabulate_weights(subject)):
            chosen.append(next((x for x in exhibits if isinstance(x, Plot)), None))
    return [plot for plot in chosen if plot]


def _assemble_report(name: str, sections: Sections, kinds: Sequence[PlotKind] = ()) -> Report:
    """Builds a report, moving the main plot, the scores and a curve to the top of the page."""
    exhibits = [exhibit for section in sections.values() for exhibit in section]
    picture = _find_plot_of_preferred_kind(exhibits, kinds or get_args(PictureKind))
    race: list[PlotKind] = ["candidates"] if picture and picture.kind == "error surface" else []
    curve = _find_plot_of_preferred_kind(sections["Training"], [*race, *get_args(CurveKind)])
    main = picture or curve
    scores = sections["Summary"][0] if main else None
    taken = {id(exhibit) for exhibit in (main, scores, curve)}
    rest = {title: [x for x in sections[title] if id(x) not in taken] for title in sections}
    return Report(name, {title: x for title, x in rest.items() if x}, main, scores, curve)


def _find_plot_of_preferred_kind(
    exhibits: Sequence[Exhibit], kinds: Sequence[PlotKind]
) -> Plot | None:
    """Returns the plot whose kind comes earliest in `kinds`, or None if none matches."""
    plots = [exhibit for exhibit in exhibits if isinstance(exhibit, Plot)]
    return next((plot for kind in kinds for plot in plots if plot.kind == kind), None)


def _tabulate_score_summary(subject: Subject) -> Iterator[TextTable]:
    result, part, baselines = subject.result, subject.part, subject.baselines
    scores = tabulate_parts(subject.scores, {part: baselines})
    if result:
        part, scores = result.judged_part, summary.tabulate_scores(result)
        baselines = summary.baselines_on(result, part)
    note = "The baselines were fitted to the same training rows." if baselines else ""
    note = summary.NONE_HELD_OUT if part == "train" else note
    yield replace(scores, title="Scores", caption=f"{scores.caption} {note}".strip())
    yield from tabulate_forecast_steps(part, subject.scores[part], baselines)
    if result and (sentences := [[x] for x in summary.describe_distillation(result)]):
        yield TextTable([], sentences, "What the limit cost")
    if result and result.search and (story := summary.describe_blend(result)):
        shares = summary.tabulate_candidates(result.search)
        yield replace(shares, title="Blend", caption=f"{story} {shares.caption}".strip())
    facts = [list(map(visible, fact)) for fact in model_facts(subject.model)]
    yield TextTable([], facts, "Model", is_folded=len(facts) > MOST_OPEN_FACTS)
    for targets in tabulate_target_scores("target", subject.scores[subject.part]):
        yield replace(targets, title="Each target", caption=f"On {subject.rows_caption}.")
    if result and result.expectations:
        yield summary.tabulate_expectations(result)


def _tabulate_divergence_and_advice(result: Result) -> TextTable:
    fault = next(diagnostic for diagnostic in result.diagnostics if diagnostic.code == "diverged")
    advice = visible(fault.help or "").replace("`", "")
    return TextTable([], [["result", visible(fault.message)], ["to try", advice]], "Diverged")


def _list_checksums_spec_and_plan(result: Result) -> Iterator[Exhibit]:
    digests = dict(result.digests)
    if result.plan.data.reader is None:
        digest = hashlib.sha256()
        for column in result.table.columns:
            is_binary = isinstance(column, NumberColumn)  # whose numbers are slow to spell
            texts = () if is_binary else column.texts()
            digest.update(json.dumps([column.name, *texts]).encode())
            digest.update(column.cells.astype("<f8").tobytes() if is_binary else b"")
        digests[Path("the rows")] = digest.hexdigest()
    yield _tabulate_file_checksums(digests)
    yield CodeListing("Spec", result.text)
    if result.discovered:
        yield CodeListing("Discovered columns", "\n".join(result.discovered))
    plans = [(f"Resolved plan of {summary.name_candidate(x)}", x.plan) for x in result.blended]
    for title, plan in plans or [("Resolved plan", result.plan)]:
        yield CodeListing(title, plan_to_spec(plan, result.table.names))


def _tabulate_file_checksums(digests: Mapping[Path, str | None]) -> TextTable:
    unknown = "unknown: the file changed while it was being read"
    rows = [[visible(path.name), digest or unknown] for path, digest in digests.items()]
    return TextTable(["", "SHA-256"], rows, "Data", is_wide=True)
