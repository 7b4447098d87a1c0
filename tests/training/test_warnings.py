import pytest


@pytest.mark.parametrize("network", ["network { hidden 2 tanh }", ""], ids=["plain", "recipe"])
def test_a_stop_that_holds_at_once_is_reported_unless_it_asks_for_no_epochs(
    run_text, blobs, network
):
    def codes(stop):
        result = run_text(f"predict x; {network}; stop when {stop}", data=blobs, engine="numpy")
        return [each.code for each in result.diagnostics]

    assert codes("train.mse < 1e9") == ["untrained"]
    assert codes("epoch >= 0") == codes("epoch >= 1") == []


def test_the_advice_on_divergence_suits_the_encoders_and_the_loss(run_text, blobs):
    def advice(encoder, loss):
        text = f"""
            predict x; encode {{ y: {encoder} }}; network {{ output linear }}
            train {{ loss {loss}; optimiser plain(1e9); batch 8; restarts 1 }}
        """
        return run_text(text, data=blobs, engine="numpy").diagnostics[-1].help

    assert "scale the inputs" in advice("raw", "mse")
    assert "use `loss mse`" in advice("standard", "sse")
    assert advice("standard", "mse") == "lower the rate, as in `optimiser plain(rate = 0.01)`"


def test_an_optimiser_that_starts_at_the_answer_is_not_blamed_on_stop(run_text):
    text = "predict y as number; network { output { init zeros } }; train { optimiser lbfgs }"
    result = run_text(text, data={"x": [1.0, 2.0, 4.0], "y": [3.0, 3.0, 3.0]})
    assert result.stopped.epoch == 0
    assert "untrained" not in [each.code for each in result.diagnostics]
