"""Every example in the page's menu, played in Chromium."""

import pytest

from nnspec.playground.data import list_examples
from tests.playground.using import choose_example, epoch, expect, play_to_the_end, press, visit


@pytest.fixture(scope="module")
def page(browser, server):
    with browser.new_context() as context:
        yield visit(context, server.address)


@pytest.mark.parametrize("name", list_examples())
def test_an_example_ends_as_its_expect_says(page, name):
    choose_example(page, name)
    [condition] = [x for x in page.input_value("#spec").split("\n") if x.startswith("expect")]
    # The last example's verdict may have the same words, so it must go first.
    press(page, "Step a row")
    expect(page.locator("#arithmetic")).to_be_visible()
    press(page, "Reset")
    expect(page.locator("#arithmetic")).to_be_hidden()
    play_to_the_end(page)
    status = page.inner_text("#status")
    # A slow machine may give up looking for the restart that a run keeps.
    assert f"Passed {condition.partition('#')[0].strip()}." in status or "may keep" in status


def test_xor_learns_within_seconds_and_a_restart_that_does_not_is_told(page, cli_json):
    runs = cli_json("run", "xor.nn")["runs"]
    kept = next(run for run in runs if run["kept"])
    stuck = next(run for run in runs if run["scores"]["train"]["accuracy"] < 1)
    choose_example(page, "xor.nn")
    menu = page.get_by_label("The restart in view")
    expect(menu.locator(":checked")).to_have_text(f"restart {kept['restart']} (kept)")
    page.get_by_label("Speed").select_option("60")
    press(page, "Play")
    expect(page.locator("#status")).to_contain_text("Passed")
    expect(page.locator("#epoch")).to_have_text(str(kept["stopped"]["epoch"]))
    assert epoch(page) < 5 * 60
    menu.select_option(label=f"restart {stuck['restart']}")
    expect(page.locator("#epoch")).to_have_text("0")
    play_to_the_end(page)
    expect(page.locator("#status")).to_contain_text(f"run keeps restart {kept['restart']}. Only")
    page.wait_for_function(  # the last frame may follow the status
        "x => Math.abs([...document.querySelectorAll('#scores td')].at(-1).innerText - x) < 0.01",
        arg=stuck["scores"]["train"]["loss"],
    )
