"""The live page in Chromium, used as a person would use it."""

import re
from itertools import combinations

import pytest

import nnspec
from tests.playground.using import SPEC, drop, epoch, expect, expect_spec, press

INKED = """id => {
  const canvas = document.getElementById(id);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Set(new Uint32Array(data.buffer)).size;
}"""

# Draws the network, and gives the box of each weight that is written on it.
WEIGHT_TEXTS = """async () => {
  const { drawNetwork } = await import("./network.js");
  const { shown } = await import("./page.js");
  const [pen, boxes] = [document.getElementById("network").getContext("2d"), []];
  pen.fillText = (text) => {
    const [{ e: x, f: y }, { width }] = [pen.getTransform(), pen.measureText(text)];
    if (/^−?\\d\\.\\d+$/.test(text)) boxes.push({ x, y, width });
  };
  drawNetwork(shown.scene, shown.frame);
  delete pen.fillText;
  return boxes;
}"""

# Draws a curve that falls far, with a change at its kept epoch, and gives each text's box.
CURVE_TEXTS = """async () => {
  const { drawCurves } = await import("./curves.js");
  const { shown } = await import("./page.js");
  const [pen, boxes] = [document.getElementById("curves").getContext("2d"), {}];
  pen.fillText = (text) => {
    const { actualBoundingBoxLeft, actualBoundingBoxRight } = pen.measureText(text);
    const { e: x, f: y } = pen.getTransform();
    boxes[text] = { left: x - actualBoundingBoxLeft, right: x + actualBoundingBoxRight, y };
  };
  const curves = { epochs: [0, 50], losses: { train: [1e-9, 1e-12] }, measure: "loss" };
  drawCurves(shown.scene, { curves, changes: [20], kept: 20, epoch: 50 });
  delete pen.fillText;
  return boxes;
}"""
TOUCH = "Input.dispatchTouchEvent"
FITTING = "all => all.every(x => x.scrollWidth <= x.clientWidth)"


def test_a_lesson_from_the_controls_to_a_saved_spec_that_repeats(page, server, tmp_path):
    page.get_by_label("Activation").select_option("wobble")
    page.get_by_label("Optimiser").select_option("halving")
    press(page, "Add a layer")
    page.get_by_label("Units in layer 2").fill("3")
    page.keyboard.press("Enter")
    expect_spec(
        page, r"# Mine\..*hidden 2 wobble; hidden 3 wobble }  # Small\..*halving\(rate = 0.1\)"
    )
    page.fill("#spec", page.input_value("#spec").replace("100000", "9").replace("0.1", "0.25"))
    expect(page.get_by_label("Rate", exact=True)).to_have_value("0.25")
    press(page, "Play")
    expect(page.locator("#status")).to_have_text("Stopped by epoch >= 9.")
    expect(page.locator("#epoch")).to_have_text("9")
    assert all(
        page.evaluate(INKED, each) > 20 for each in ("picture", "network", "curves", "gradients")
    )
    page.locator("#name").select_text()
    page.keyboard.type("lesson")
    press(page, "Save")
    expect(page.locator("#notice")).to_have_text("Saved lesson.nn.")
    result = nnspec.run(server.folder / "lesson.nn", plugins=[server.folder / "mine.py"])
    shown = float(page.locator("#scores td").last.inner_text())
    assert shown == pytest.approx(result.scores["train"]["loss"], rel=1e-3)
    with page.expect_download() as download:
        press(page, "Download the model")
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    press(page, "Remove a layer")
    expect(page.get_by_label("Units in layer 2")).to_be_hidden()
    assert (path.name, page.input_value("#name")) == ("lesson.safetensors", "lesson.nn")
    assert nnspec.load(path).committee.members == pytest.approx(
        result.model.committee.members, abs=1e-5
    )


def test_the_rate_changes_in_mid_run_and_a_reload_keeps_the_run_and_its_pins(page):
    page.get_by_label("Speed").select_option("15")
    press(page, "Play")
    expect(page.locator("#epoch")).not_to_have_text("0")
    press(page, "Pin this run")
    page.get_by_label("Rate, on a slider").press("ArrowRight")
    expect(page.locator("#status")).to_contain_text("Changed in epoch")
    press(page, "Pause")
    expect(page.locator("#play")).to_have_text("Play")
    page.locator("#spec").press("Control+End")
    page.keyboard.type("expcet")
    expect(page.locator("#messages")).to_contain_text("error, line 7")
    expect(page.locator("#coloured .error")).to_have_text("expcet")
    text, reached = page.input_value("#spec"), epoch(page)
    page.reload()
    expect(page.locator("#spec")).to_have_value(text)
    expect(page.locator("#epoch")).to_have_text(f"{reached:,}")
    expect(page.locator("#pins li")).to_have_text(
        ["1 plain, rate 0.1×", "now plain, rate 0.1 → 0.13"]
    )
    expect(page.locator("#coloured .k").first).to_have_text("data")
    press(page, "Unpin plain, rate 0.1")
    expect(page.locator("#pins li")).to_have_count(0)
    page.get_by_label("Speed").select_option("60")


def test_the_keyboard_alone_steps_reads_and_changes_the_network(page):
    page.keyboard.press("e")
    expect(page.locator("#epoch")).to_have_text("1")
    page.keyboard.press("n")
    expect(page.locator("#row-title")).to_contain_text("1 of 2 in its batch, in epoch 2")
    expect(page.locator("[aria-current]")).to_contain_text("net3=")
    page.locator("#arithmetic").press("ArrowDown")
    expect(page.locator("[aria-current]")).to_contain_text("o3= tanh")
    page.keyboard.press("n")
    expect(page.locator("#arithmetic h3")).to_have_text("Update")
    page.keyboard.press("r")
    expect(page.locator("#arithmetic")).to_be_hidden()
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "network":
            break
    page.keyboard.press("ArrowRight")
    expect(page.locator("#weight-name")).to_have_text("w13 x → hidden1[1]")
    expect(page.locator("#weight")).not_to_have_value("")
    raised = float(page.input_value("#weight")) + 0.1
    page.keyboard.press("ArrowUp")
    expect_spec(page, r"weights \[\[")
    assert float(re.search(r"\[\[(.*?),", page.input_value("#spec"))[1]) == pytest.approx(
        raised, abs=1e-3
    )
    page.keyboard.press("Control+z")
    expect(page.locator("#spec")).to_have_value(SPEC)
    page.locator("#picture").press("Enter")
    expect(page.locator("#scores")).to_contain_text("train41")


def test_the_mouse_adds_a_point_drags_a_weight_and_picks_a_start(page):
    press(page, "b")
    page.click("#picture")
    expect_spec(page, r"data table \{.* b\n\}\n$")
    page.fill(
        "#spec",
        SPEC.replace("moons", "sine").replace("label", "y").replace("hidden 2 tanh", "output"),
    )
    expect(page.locator("#hint")).to_have_text("Click to start there.")
    box = page.locator("#network").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 + 15
    page.mouse.click(x, y)
    expect(page.locator("#weight-name")).to_have_text("w12 x → y")
    expect(page.locator("#weight")).not_to_have_value("")  # it comes with the next frame
    start = float(page.input_value("#weight"))
    page.mouse.down()
    page.mouse.move(x, y - 60, steps=3)
    page.mouse.up()
    expect_spec(page, r"weights \[\[")
    dragged = page.input_value("#spec")
    assert float(re.search(r"\[\[(.*?)]", dragged)[1]) > start + 0.5
    page.click("#picture", position={"x": 100, "y": 100})
    expect(page.locator("#spec")).not_to_have_value(dragged)
    expect(page.locator("#epoch")).not_to_have_text("0")
    page.get_by_label("Rate", exact=True).fill("90")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("Diverged")


def test_a_dropped_table_gets_its_confusion_matrix_and_its_text_stays_text(page):
    markup = "<img src=x onerror=alert(1)>"
    rows = (f"{n % 7};{n % 5},5;{n % 3},25;{markup if n % 7 > 3 else '<b>no'}" for n in range(60))
    drop(page, {"<i>mine.csv": "\n".join(["<u>a;b;c;Class", *rows])})
    expect_spec(page, r'# Mine\.\ndata "<i>mine.csv".*predict Class.*hidden 2 tanh')
    expect(page.locator("#confusion th")).to_contain_text(["<b>no", markup])
    press(page, "Step a row")
    expect(page.locator("#arithmetic")).to_contain_text("<u>a")
    assert page.locator("img, u, #confusion b").count() == 0
    assert page.locator("#confusion th, #confusion-box").evaluate_all(FITTING)
    page.set_viewport_size({"width": 375, "height": 667})
    weights = page.evaluate(WEIGHT_TEXTS)
    assert len(weights) >= 3
    for a, b in combinations(weights, 2):
        assert abs(a["x"] - b["x"]) > (a["width"] + b["width"]) / 2 or abs(a["y"] - b["y"]) > 12
    page.evaluate("scrollTo(0, 1e4)")
    drop(page, {"a.nn": "", "b.nn": ""})
    expect(page.locator("#notice")).to_contain_text("one spec at a time")
    notice, spec = (page.locator(x).bounding_box() for x in ("#notice", "#spec-panel"))
    assert notice["y"] + notice["height"] < spec["y"]


def test_a_runaway_spec_is_stopped_and_its_text_stays(page):
    page.fill("#spec", runaway := SPEC.replace("hidden", "init endless; hidden"))
    press(page, "Stop")
    expect(page.locator("#status")).to_contain_text("Stopped. Change the spec")
    expect(page.locator("#spec")).to_have_value(runaway)
    page.fill("#spec", SPEC)
    assert page.locator("#notice").evaluate("x => new Promise(r => setTimeout(() => r(x.hidden)))")
    press(page, "Step an epoch")
    expect(page.locator("#epoch")).to_have_text("1")


def test_everything_fits_one_screen_on_a_laptop_and_a_projector(page):
    page.get_by_label("Data").select_option("digits.nn")
    expect(page.locator("#tabs button")).to_have_text(["Images", "Confusion matrix"])
    for width, height in ((900, 640), (1024, 768), (1280, 720), (1920, 1080)):
        page.set_viewport_size({"width": width, "height": height})
        size = page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]")
        assert size == [width, height]
        assert page.locator("#picture").bounding_box()["height"] > height / 2
        assert page.locator("h2, .bar").evaluate_all(FITTING)
        texts = page.evaluate(CURVE_TEXTS)
        assert texts["1e−10"]["left"] > 0 and texts["changed"]["y"] - texts["kept"]["y"] > 20


def test_the_headings_of_many_scores_fit_their_columns(page):
    rows = "; ".join(f"{t} {100_000 + 9_000 * (t % 7) + 13 * t}" for t in range(90))
    spec = f"data table {{ t takings_of_the_shop; {rows} }}\ntime t\npredict takings_of_the_shop\n"
    page.fill("#spec", f"{spec}forecast 4\ninterval 80%\ntrain {{ budget 1 }}")
    expect(page.locator("#scores")).to_contain_text("coverage")
    for width in (1280, 1024, 390):
        page.set_viewport_size({"width": width, "height": 768})
        page.evaluate("new Promise(x => requestAnimationFrame(() => requestAnimationFrame(x)))")
        assert page.locator("#scores :is(th, td), html").evaluate_all(FITTING)


def test_a_finger_scrolls_over_the_network_and_drags_only_a_chosen_edge(page):
    line = SPEC.replace("moons", "sine").replace("label", "y").replace("hidden 2 tanh", "output")
    page.fill("#spec", line)
    expect(page.locator("#hint")).to_have_text("Click to start there.")
    page.set_viewport_size({"width": 390, "height": 700})
    screen = page.context.new_cdp_session(page)
    screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def touch(*rises):
        page.locator("#network").evaluate("x => x.scrollIntoView({ block: 'center' })")
        page.evaluate("new Promise(x => requestAnimationFrame(() => requestAnimationFrame(x)))")
        box, top = page.locator("#network").bounding_box(), page.evaluate("scrollY")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 + 15
        for kind, rise in [("touchStart", 0), *(("touchMove", rise) for rise in rises)]:
            screen.send(TOUCH, {"type": kind, "touchPoints": [{"x": x, "y": y - rise}]})
        screen.send(TOUCH, {"type": "touchEnd", "touchPoints": []})
        return top

    touch()
    expect(page.locator("#weight-name")).to_have_text("w12 x → y")
    top = touch(30, 60)
    expect_spec(page, r"weights \[\[")
    assert page.evaluate("scrollY") == top  # not even to the line that changed
    expect(page.locator("#play")).to_be_in_viewport()
    page.reload()  # so that no edge is chosen
    expect(page.locator("#epoch")).to_have_text("0")
    top = touch(30, 60)
    page.wait_for_function("top => scrollY > top", arg=top)
    expect(page.locator("#weight")).to_be_hidden()
