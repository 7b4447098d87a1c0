"""What a person does on the live page."""

import re

import pytest

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

PATIENCE = 60_000  # milliseconds; a wait ends as soon as the page is right
expect.set_options(timeout=PATIENCE)
SPEC = """\
# Mine.
data moons(rows = 40)
predict label
network { hidden 2 tanh }  # Small.
train { optimiser plain(rate = 0.1); batch 2 }
stop when epoch >= 100000
"""


def visit(context, address):
    """Opens a tab, and waits for its spec."""
    page = context.new_page()
    page.set_default_timeout(PATIENCE)
    page.goto(address)
    expect(page.locator("#spec")).not_to_have_value("")
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_spec(page, pattern):
    expect(page.locator("#spec")).to_have_value(re.compile(pattern, re.DOTALL))


def epoch(page):
    return int(page.inner_text("#epoch").replace(",", ""))


def choose_example(page, name):
    page.get_by_label("Data").select_option(name)
    expect(page.locator("#name")).to_have_value(name)


def play_to_the_end(page):
    page.get_by_label("Speed").select_option("0")
    press(page, "Play")
    expect(page.locator("#status")).to_contain_text(re.compile("Stopped by|Diverged"))


def drop(page, files):
    """Drops some files together, given their texts by their names."""
    carried = page.evaluate_handle(
        """files => {
          const carried = new DataTransfer();
          for (const name in files) carried.items.add(new File([files[name]], name));
          return carried;
        }""",
        files,
    )
    page.dispatch_event("#picture-panel", "drop", {"dataTransfer": carried})


def type_at_end(page, text):
    page.locator("#spec").press("Control+End")
    page.keyboard.type(text)


def save_as(page, name):
    page.fill("#name", name)
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text(f"Saved {name}")
