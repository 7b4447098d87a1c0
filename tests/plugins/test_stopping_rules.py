import numpy as np
import pytest


@pytest.fixture
def stops_at(make):
    """The epoch at which a rule fires, given the losses from epoch 0."""

    def stops_at(name, validation=None, train=None, **settings):
        rule = make("stopping_rule", name, **settings)
        state = rule.start()
        for epoch, (held, fit) in enumerate(
            zip(validation or train, train or validation, strict=True)
        ):
            scores = {"epoch": epoch, "validation.loss": held, "train.loss": fit}
            stop, state = rule.update(scores, state)
            if stop:
                return epoch
        return None

    return stops_at


@pytest.mark.parametrize(
    ("losses", "epoch"),
    [
        ([5, 4, 6, 5, 4.5, 1], 4),  # falling, but not to a new best
        ([5, 6, 6, 4, 6, 6, 6], 6),
        ([1, 2, 2, 2], 3),  # the starting weights are the best
        ([5, 4, 4, 4, 4], 4),
        ([5, 4, np.nan, np.nan, np.nan], 4),
        ([5, 4, 3, 2, 1], None),
    ],
)
def test_patience_counts_epochs_since_the_best(stops_at, losses, epoch):
    assert stops_at("patience", losses, n=3) == epoch


def test_rising_compares_each_strip_with_the_one_before(stops_at):
    losses = [1, 0, 3, 9, 2, 0, 2.5, 0, 2.6, 9, 9]
    assert stops_at("rising", losses, n=2, strip=2) == 8
    assert stops_at("rising", losses, n=2, strip=1) == 3
    assert stops_at("rising", losses, n=3, strip=2) == 10


def test_generalisation_loss_sees_only_the_ends_of_strips(stops_at):
    losses = [2, 0.9, 1, 3, 1.06, 1, 1.2]
    assert stops_at("generalisation_loss", losses, percent=5, strip=2) == 4
    assert stops_at("generalisation_loss", losses, percent=7, strip=2) == 6
    assert stops_at("generalisation_loss", losses, percent=5, strip=1) == 2


def test_progress_is_per_thousand_over_whole_strips(stops_at):
    losses = [9, 2, 1, 1.002, 1, 1.0002, 1]  # progress 500, 1 and 0.1
    assert stops_at("progress", train=losses, threshold=1.01, strip=2) == 4
    assert stops_at("progress", train=losses, threshold=0.99, strip=2) == 6
    assert stops_at("progress", train=losses, threshold=1.01, strip=3) == 6


def test_progress_quotient_lets_fast_training_go_on(stops_at):
    train, validation = [9, 2, 1, 1.02, 1], [1, 1.1, 1.1, 1.1, 1.1]  # quotients 0.02 and 1
    assert stops_at("progress_quotient", validation, train, threshold=0.99, strip=2) == 4
    assert stops_at("progress_quotient", validation, train, threshold=1.01, strip=2) is None
    assert stops_at("progress_quotient", validation, train, threshold=0.02, strip=4) == 4


@pytest.mark.parametrize("loss", [0.0, 0.1, 0.7])
def test_a_flat_loss_is_no_progress_and_no_generalisation_loss(stops_at, loss):
    assert stops_at("progress", [loss] * 7, strip=3) == 3
    assert stops_at("progress_quotient", [loss] * 7, strip=3) == 3
    assert stops_at("generalisation_loss", [loss] * 7, strip=3) is None


def test_cross_validated_rounds_half_up(make):
    rule = make("stopping_rule", "cross_validated")
    assert [rule.epochs(best) for best in ([2, 3], [3, 4], [1, 1, 2])] == [3, 4, 1]
