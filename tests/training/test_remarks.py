def test_a_stop_that_holds_at_once_is_reported_unless_it_asks_for_no_epochs(run_text, blobs):
    def codes(stop):
        result = run_text(f"predict x; stop when {stop}", data=blobs, engine="numpy")
        return [each.code for each in result.diagnostics]

    assert codes("train.mse < 1e9") == ["untrained"]
    assert codes("epoch >= 0") == codes("epoch >= 1") == []
