"""What the page says of a run that has ended: why it did, and whether each `expect` holds."""

from nnspec.play.following import Following
from nnspec.report.tables import figure
from nnspec.scores import ScoreName
from nnspec.training.live import LiveRun
from nnspec.training.result import Expectation
from nnspec.wording import visible


class Ending:
    """Remembers the last run's expectations, since judging them takes the whole model."""

    def __init__(self) -> None:
        self._run: LiveRun | None = None
        self._expectations: tuple[Expectation, ...] = ()

    def describe(self, run: LiveRun, following: Following) -> tuple[list[str], bool]:
        """Gives some sentences, and whether they tell of a fault."""
        stopped = run.outcome().stopped
        if stopped.diverged:
            return [f"Diverged in epoch {stopped.epoch:,}. Try a lower rate."], True
        sentences, expectations = [f"Stopped by {visible(stopped.reason)}."], self._judge(run)
        judged = [each for each in expectations if all(map(_is_of_one_network, each.found))]
        failed = [each for each in judged if not each.passed]
        if failed:
            return [*sentences, *map(_failure, failed), following.advice()], True
        if judged:
            texts = "; ".join(f"`expect {visible(each.text)}`" for each in judged)
            sentences.append(f"Passed {texts}.")
        if len(judged) < len(expectations):
            sentences.append("Only `nnspec run` can judge an `expect` of folds or of a mean.")
        return sentences, False

    def _judge(self, run: LiveRun) -> tuple[Expectation, ...]:
        if run is not self._run:
            self._run, self._expectations = run, ()
            if run.plan.expect:
                self._expectations = run.result(run.weights).expectations
        return self._expectations


def _is_of_one_network(name: str) -> bool:
    if name in ("epoch", "seconds", "weights"):
        return True
    score = ScoreName.named(name)
    return not score.mean and score.part != "folds"


def _failure(expectation: Expectation) -> str:
    figures = (
        (f"{name} " if len(expectation.found) > 1 else "") + figure(name.rpartition(".")[2], value)
        for name, value in expectation.found.items()
    )
    found = visible(", ".join(figures))
    return f"Failed `expect {visible(expectation.text)}`, with {found}."
