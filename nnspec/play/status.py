"""What the page says of a run that has ended: why it did, and whether each `expect` holds."""

from nnspec.plan import Comparison
from nnspec.play.following import Following
from nnspec.scores import ScoreName
from nnspec.training.live import LiveRun
from nnspec.training.restarts import fold_rules
from nnspec.training.result import Expectation
from nnspec.views.summary import format_found
from nnspec.wording import visible

_ADVICE = "Try more epochs or units, or another rate. If you meant this, change the `expect`."


class Ending:
    """Describes how a run ended. It keeps the last verdicts, which take the whole model."""

    def __init__(self) -> None:
        self._run: LiveRun | None = None
        self._expectations: tuple[Expectation, ...] = ()

    def describe(self, run: LiveRun, following: Following) -> tuple[list[str], bool]:
        """Gives some sentences, and whether they tell of a fault."""
        stopped = run.network().stopped
        if stopped.diverged:
            return [f"Diverged in epoch {stopped.epoch:,}. Try a lower rate."], True
        sentences = [f"Stopped by {visible(stopped.reason)}."]
        if difference := following.difference(run) or _explain_other_course(run):
            caveat = ["Only `nnspec run` can judge `expect`."] if run.plan.expect else []
            return [*sentences, difference, *caveat], False
        expectations = self._judge(run)
        judged = [x for x in expectations if all(map(_is_of_one_network, x.found))]
        if failed := [expectation for expectation in judged if not expectation.passed]:
            sentences += [
                f"Failed `expect {visible(x.text)}`, with {format_found(x)}." for x in failed
            ]
            return [*sentences, _ADVICE], True
        if judged:
            texts = "; ".join(f"`expect {visible(x.text)}`" for x in judged)
            sentences.append(f"Passed {texts}.")
        if len(judged) < len(expectations):
            sentences.append("Only `nnspec run` can judge an `expect` of folds, means or seconds.")
        return sentences, False

    def _judge(self, run: LiveRun) -> tuple[Expectation, ...]:
        if run is not self._run:
            self._run, self._expectations = run, ()
            if run.plan.expect:
                self._expectations = run.result(run.weights).expectations
        return self._expectations


def _explain_other_course(run: LiveRun) -> str | None:
    """Says why `nnspec run` may train this very network to other weights, if it may."""
    if run.changes:
        return "The spec changed in mid-run."
    if fold_rules(run.plan, run.compiled.registry):
        return "This ran to its limit, where `nnspec run` chooses the epochs on folds."
    met = run.network().stopped.met
    if any(isinstance(test, Comparison) and test.name == "seconds" for test in met):
        return "Another run may get further in that time, or less far."
    return None


def _is_of_one_network(name: str) -> bool:
    if name in ("epoch", "seconds", "weights"):
        return name != "seconds"  # a run counts all its networks' time, and at another speed
    score = ScoreName.named(name)
    return not score.mean and score.part != "folds"
