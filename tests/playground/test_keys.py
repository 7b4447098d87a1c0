"""The live page's keys in Chromium, wherever the focus is."""

from tests.playground.using import SPEC, expect, expect_spec, play_to_the_end, press


def test_the_letters_work_in_a_menu_and_in_a_number_box(page):
    for field in ("#data", "#optimiser", "#rate"):
        page.focus(field)
        page.keyboard.press("e")
        expect(page.locator("#epoch")).to_have_text("1")
        page.keyboard.press("p")
        expect(page.locator("#play")).to_have_text("Pause")
        page.keyboard.press("r")
        expect(page.locator("#play")).to_have_text("Play")
        expect(page.locator("#epoch")).to_have_text("0")
    assert page.input_value("#spec") == SPEC

    page.focus("#data")
    page.keyboard.press("End")
    assert page.input_value("#data").endswith(".nn")
    page.keyboard.press("Escape")
    expect(page.locator("#data")).to_have_value("moons")
    page.focus("#optimiser")
    for key in ("Home", "ArrowDown", "c", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#rate-reason")).to_have_text("Not a setting of conjugate_gradient")
    press(page, "Undo")  # once, since the options on the way were not taken
    expect(page.locator("#spec")).to_have_value(SPEC)


def test_undo_in_a_number_box_takes_back_its_typing_and_then_the_last_change(page):
    page.locator("#spec").select_text()
    page.keyboard.insert_text(pasted := SPEC.replace("moons", "circles"))
    page.get_by_label("Activation").select_option("relu")
    expect_spec(page, "circles.*relu")
    rate = page.get_by_label("Rate", exact=True)
    rate.select_text()
    page.keyboard.type("7")
    page.keyboard.press("Control+z")
    expect(rate).to_have_value("0.1")
    page.keyboard.press("Control+z")
    expect(page.locator("#spec")).to_have_value(pasted)

    end = pasted.index("\nnetwork")
    page.locator("#spec").evaluate(f"x => (x.focus(), x.setSelectionRange({end}, {end}))")
    page.keyboard.insert_text("\nstop when")
    expect(page.locator("#coloured .error")).to_have_count(1)
    page.get_by_label("Data").select_option("sine")  # which the syntax error refuses
    expect(page.locator("#data")).to_have_value("circles")
    page.keyboard.press("Control+z")
    expect(page.locator("#spec")).to_have_value(pasted)
    assert page.locator("#spec").evaluate("x => x.selectionStart") == end


def test_a_number_that_is_still_being_typed_is_saved_and_trained(page, server):
    page.fill("#name", "quick.nn")
    rate = page.get_by_label("Rate", exact=True)
    rate.select_text()
    page.keyboard.type("3e-2")
    page.keyboard.press("Control+s")
    expect(page.locator("#notice")).to_have_text("Saved quick.nn.")
    assert (server.folder / "quick.nn").read_text() == SPEC.replace("0.1", "0.03")
    rate.select_text()
    page.keyboard.type("0.07")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#epoch")).not_to_have_text("0")
    press(page, "Pin this run")
    expect(page.locator("#pins li").first).to_contain_text("rate 0.07")
    assert "Changed" not in page.inner_text("#status")
    press(page, "Unpin plain, rate 0.07")


def test_a_weight_of_a_diverged_network_is_not_changed(page):
    text = "data sine(rows = 20); predict y; network { hidden 2 linear }\n"
    page.fill(
        "#spec", text := text + "train { optimiser plain(rate = 1000) }; stop when epoch >= 99"
    )
    expect(page.locator("#scores")).to_contain_text("train20")
    play_to_the_end(page)
    page.locator("#network").press("ArrowRight")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#notice")).to_have_text("Training has diverged; press Reset first.")
    assert page.input_value("#spec") == text
    page.keyboard.press("r")
    expect(page.locator("#epoch")).to_have_text("0")
    page.keyboard.press("ArrowUp")
    expect_spec(page, r"weights \[\[")
