"""The exported page, opened as a file in Chromium, shows what `predict` gives."""

import json
import re
import struct
from datetime import date
from importlib.resources import files

import numpy as np
import pytest

import nnspec
from nnspec.model.export.javascript.library import read_declarations
from nnspec.model.export.javascript.module import build_program
from nnspec.model.export.page.form import describe_form
from tests.model.cases import new_rows, trained
from tests.model.test_export_javascript import NAMES

BRIEFLY = "\nstop when epoch >= 2"


class Visitor:
    """Uses a page as a person would, and keeps any error or request that it makes."""

    def __init__(self, tab, folder):
        self.tab, self.path, self.faults = tab, folder / "model.html", []
        tab.on("pageerror", lambda error: self.faults.append(error.stack))
        tab.on("console", lambda message: self.faults.append(message.text))
        tab.route(re.compile("^(?!file:)"), self._refuse)

    def _refuse(self, route):
        self.faults.append(route.request.url)
        route.abort()

    def open(self, model):
        model.export(self.path)
        self.tab.goto(self.path.as_uri())

    def box(self, title):
        return self.tab.get_by_label(title, exact=True)

    def card(self, title):
        return self.tab.locator(".card").filter(has=self.box(title))

    def enter(self, cells):
        for title, cell in cells.items():
            if self.box(title).evaluate("box => box.tagName") == "SELECT":
                self.box(title).select_option(label=cell or "(unknown)")
            else:
                self.box(title).fill(cell)

    def read(self, selector, within=None):
        self.tab.wait_for_function("() => document.querySelector('[aria-busy=false]')", polling=5)
        return (within or self.tab).locator(selector).all_text_contents()

    def read_curve(self, title, selector="polyline"):
        """Each point's share of the way across, and its value on the scale that the ticks show."""
        ticks = numbers_in(" ".join(self.read(".tick", card := self.card(title))))
        tops = card.locator(".tick").evaluate_all("all => all.map(x => parseFloat(x.style.top))")
        pairs = card.locator(selector).get_attribute("points").split()
        across, down = np.array([pair.split(",") for pair in pairs], float).T
        return across / 100, np.polyval(np.polyfit(tops, ticks, 1), down)


@pytest.fixture(scope="module")
def shared_visitor(browser, tmp_path_factory):
    tab = browser.new_page(viewport={"width": 375, "height": 700})
    tab.set_default_timeout(20_000)
    return Visitor(tab, tmp_path_factory.mktemp("page"))


@pytest.fixture
def visitor(shared_visitor):
    yield shared_visitor
    assert shared_visitor.tab.evaluate("document.documentElement.scrollWidth") == 375
    faults, shared_visitor.faults = shared_visitor.faults, []
    assert not faults


def numbers_in(text):
    return [float(x) for x in re.findall(r"-?[\d.]*\d", text.replace(",", "").replace("−", "-"))]


def assert_shown(texts, values):
    """Each number in the texts is its value, to the last digit that is shown."""
    shown = re.findall(r"-?[\d.]*\d", " ".join(texts).replace(",", "").replace("−", "-"))
    for text, value in zip(shown, np.ravel(values), strict=True):
        assert float(text) == pytest.approx(
            value, abs=0.6 / 10 ** len(text.partition(".")[2]), rel=1e-6
        )


def train(spec, data):
    return nnspec.compile(spec + BRIEFLY, data=data).run(engine="numpy").model


@pytest.fixture(scope="module")
def houses():
    random = np.random.default_rng(0)
    data = {"area": random.uniform(20, 200, 90), "plot": random.uniform(300, 900, 90)}
    data["town"] = random.choice(["Oslo", "Rome", "Lima"], 90)
    data["sold"] = np.datetime64("2020-01-01") + random.integers(0, 700, 90)
    data["owner"] = [f"{word} {n}" for n in range(45) for word in ("secret", "Secret")]
    data["price"] = 9 * data["area"] + 300 * (data["town"] == "Oslo") + random.normal(0, 50, 90)
    spec = """
        let cover = area / plot
        let ours = owner == "nobody"
        predict price
        inputs area, cover, town, sold, ours
        interval 80%
        split { validation 30%; test none }
        network { hidden 3 tanh; init normal(1) }
    """
    return train(spec, data), data


HOUSE = {"area": "75.5", "plot": "400", "town": "Rome", "sold": "2020-06-01", "owner": "nobody"}


def estimate(model, *changes, target="price"):
    answers = model.predict([HOUSE | change for change in changes])
    return np.column_stack([answers[f"{x}_{target}"] for x in ("predicted", "low", "high")])


def test_the_answer_the_curves_and_the_bars_are_those_of_predict(visitor, houses):
    visitor.open(model := houses[0])
    visitor.enter(HOUSE)
    assert_shown(visitor.read(".headline, .range"), estimate(model, {}))
    assert visitor.box("sold").get_attribute("type") == "date"
    for name in ("area", "plot"):
        low, high = numbers_in(visitor.read(".note", visitor.card(name))[0])
        across, values = visitor.read_curve(name)
        wanted = estimate(model, *({name: str(low + (high - low) * x)} for x in across))
        assert values == pytest.approx(wanted[:, 0], abs=1)
        band = [*wanted[:, 2], *wanted[::-1, 1]]
        assert visitor.read_curve(name, "polygon")[1] == pytest.approx(band, abs=1)
        assert np.abs(low + (high - low) * across - float(HOUSE[name])).min() < 0.05
    scales = {tuple(visitor.read(".tick", visitor.card(x))) for x in ("area", "plot", "sold")}
    assert len(scales) == 1
    towns = visitor.read(".name", card := visitor.card("town"))
    assert_shown(
        visitor.read(".figure", card), estimate(model, *({"town": x} for x in towns))[:, 0]
    )

    assert not visitor.read(".warning")
    visitor.enter({"plot": "2000"})
    assert "lies outside" in visitor.read(".warning", visitor.card("plot"))[0]
    visitor.enter({"plot": "big"})
    assert visitor.read(".problem") == ['"big" in column "plot" is not a number']
    assert visitor.read(".headline") == ["No answer yet"]
    visitor.box("plot").press("Tab")
    visitor.tab.keyboard.press("Space")  # on `unknown`
    visitor.box("area, slider").press("End")
    changes = {"plot": "", "area": visitor.box("area").input_value()}
    assert float(changes["area"]) > 190
    assert_shown(visitor.read(".headline, .range"), estimate(model, changes))


def test_the_page_holds_only_summaries_of_the_training_rows(houses, tmp_path):
    (model, data), path = houses, tmp_path / "page.html"
    model.save(tmp_path / "model")
    nnspec.load(tmp_path / "model").export(path)
    text = path.read_text("ascii")
    assert "secret" not in text.lower()
    inputs = json.loads(re.search(r"startPage\(globalThis.model, (.*)\);", text)[1])["inputs"]
    for known in (x for x in inputs if x["name"] in ("area", "plot")):
        values = data[known["name"]]
        assert sum(str(value)[:8] in text for value in values) <= 1  # the median fills gaps
        ends = pytest.approx(np.quantile(values, [0, 0.5, 1]), abs=np.ptp(values) / 8)
        assert [known[x] for x in ("low", "start", "high")] == ends
    assert [x["name"] for x in inputs] == ["area", "plot", "town", "sold", "owner"]


def test_names_stay_text_and_chances_are_those_of_predict(visitor):
    random, target = np.random.default_rng(0), NAMES[2]
    data = {name: random.choice(NAMES[:4], 240).tolist() for name in NAMES[:6]}
    data["constructor"], data["shop"] = random.normal(size=240), [f"s{n % 120}" for n in range(240)]
    data |= {f"city_{x}": 1 * (np.arange(240) % 3 == n) for n, x in enumerate("abc")}
    spec = f'predict "{target}"; encode {{ shop: onehot }}; network {{ hidden 3 tanh }}'
    visitor.open(model := train(spec, data))
    assert visitor.tab.title() == f"Predict {target}"
    assert visitor.read(".title") == [*NAMES[:2], *NAMES[3:6], "shop", "city"]
    cells = dict.fromkeys([NAMES[0], *NAMES[3:6]], target) | {"constructor": "0.5", "shop": "S77"}
    visitor.enter(cells | {"city": "c"})
    [answer] = model.predict([cells | {"city_a": 0, "city_b": 0, "city_c": 1}])
    assert visitor.read(".headline") == [answer[f"predicted_{target}"]]
    chances = [100 * answer[f"{target}={label}"] for label in visitor.read("aside .name")]
    assert_shown(visitor.read("aside .figure"), chances)
    assert visitor.read(".chosen .name", visitor.card("shop")) == ["s77"]


@pytest.mark.parametrize("target", ["sales", "change(sales)"])
def test_pasted_values_give_the_forecasts_of_predict(target, visitor):
    months = np.arange("2010-02", "2020-02", dtype="datetime64[M]").astype("datetime64[D]") - 1
    sales = np.round(500 + 90 * np.sin(np.arange(120) / 2) + np.arange(120) % 7 * 9)
    spec = f"""
        time month; predict {target}; inputs lags(sales, 3), month; encode {{ month: calendar }}
        forecast 4; interval 80%; split {{ validation 40% }}; network {{ hidden 3 tanh }}
    """
    visitor.open(model := train(spec, data := {"month": months, "sales": sales}))
    assert "stand-ins" in visitor.read(".card .warning")[0]
    for pasted in ("510,520", "510 520", "1,510.5, 520", "510;520;"):
        visitor.enter({(title := "Recent values of sales"): pasted})
        assert visitor.read(".problem") == ["It needs at least 3 values, and has 2."]
    visitor.enter({title: "\n".join(map(str, sales[-9:])), "month": "2020-01-31"})
    wanted = model.forecast(data, 4)
    table = visitor.tab.locator("tbody").first
    assert visitor.read("th", table) == [
        str(date(2020, n, 1) - date.resolution) for n in (2, 3, 4, 5)
    ]
    columns = [wanted[f"{x}_sales"] for x in ("predicted", "low", "high")]
    assert_shown(visitor.read("td", table), np.column_stack(columns))


def test_a_forecast_stops_at_one_period_where_the_next_time_is_unknown():
    days = np.busday_offset("2020-01-01", np.arange(90))
    spec = "time day; predict y; forecast 3; network { hidden 2 tanh }; inputs lags(y, 2)"
    for more, steps in (("", 3), (", day", 1)):
        model = train(spec + more, {"day": days, "y": np.sin(np.arange(90))})
        assert describe_form(model, build_program(model))["forecast"]["steps"] == steps


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_picture_file_is_resized_and_answered_as_predict_does(mode, visitor, tmp_path):
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(8):
        (folder := tmp_path / "pets" / ["cat", "dog"][number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        image = Image.fromarray(random.integers(0, 256, (15, 22, 3), np.uint8))
        image.convert(mode).save(folder / f"{number}.png")
    image.save(file := tmp_path / "new.png")
    spec = 'data images("pets", size = [5, 6])\npredict label\nnetwork { layer conv(2) tanh }'
    program = nnspec.compile(spec + BRIEFLY, data_dir=tmp_path)
    visitor.open(model := program.run(engine="numpy").model)
    assert visitor.read(".headline") == ["Choose a picture."]
    visitor.box("Picture").set_input_files(file)
    visitor.tab.wait_for_selector("aside .figure")
    [answer] = model.predict(file)
    chances = [100 * answer[f"label={label}"] for label in visitor.read("aside .name")]
    assert_shown(visitor.read("aside .figure"), chances)
    seen = "view => [...view.getContext('2d').getImageData(0, 0, 6, 5).data]"
    resized = image.convert(mode).resize((6, 5), Image.Resampling.BICUBIC).convert("RGBA")
    assert visitor.tab.locator("canvas").evaluate(seen) == np.ravel(resized).tolist()
    visitor.box("Picture").set_input_files(visitor.path)
    assert "cannot read model.html" in visitor.tab.locator(".problem").text_content()


def test_flat_layers_on_pixels_take_a_drawing(visitor, write):
    random = np.random.default_rng(0)
    pixels = (255 * (random.random(20 * 36) > 0.8)).astype(np.uint8).tobytes()
    write("images", struct.pack(">4I", 0x803, 20, 6, 6) + pixels)
    path = write("labels", struct.pack(">2I", 0x801, 20) + bytes([0, 1] * 10))
    spec = """
        data idx("images", labels = "labels"); predict label as class; network { hidden 3 tanh }
    """
    program = nnspec.compile(spec + BRIEFLY, data_dir=path.parent)
    visitor.open(model := program.run(engine="numpy").model)
    assert visitor.read(".title") == ["Picture"]
    view = visitor.tab.locator("canvas")
    view.drag_to(view, source_position={"x": 30, "y": 80}, target_position={"x": 250, "y": 80})
    drawn = view.evaluate("view => [...view.getContext('2d').getImageData(0, 0, 6, 6).data]")[::4]
    assert min(drawn[7:10]) > 100 and not any(drawn[24:])
    [answer] = model.predict([dict(zip(model.source.picture.columns, drawn, strict=True))])
    chances = [100 * answer[f"label={label}"] for label in visitor.read("aside .name")]
    assert_shown(visitor.read("aside .figure"), chances)


def test_many_inputs_can_be_sorted_searched_and_reset(visitor):
    data = {f"x{n}": np.linspace(0, 100, 20) for n in range(13)} | {"y": np.arange(20) / 2}
    weights = [n % 13 for n in range(5, 18)]
    spec = f"""
        predict y; inputs x0..x12; network {{ output linear {{ weights [{weights}] }} }}
        train {{ optimiser plain(1e-9) }}
    """
    visitor.open(train(spec, data))
    start = visitor.read(".headline")
    visitor.card("x0").locator(".plot").click(position={"x": 5, "y": 30})
    assert float(visitor.box("x0").input_value()) < 5 and visitor.read(".headline") != start
    for button in ("Reset", "Sort by effect"):
        visitor.tab.get_by_text(button, exact=True).click()
    assert visitor.read(".headline") == start
    assert visitor.read(".title") == [f"x{n}" for n in np.argsort(weights)[::-1]]
    visitor.box("Find an input").fill("X1")
    assert sorted(visitor.read(".title:visible")) == ["x1", "x10", "x11", "x12"]


def test_a_word_is_answered_letter_by_letter(visitor):
    visitor.open(model := trained("window"))
    visitor.enter(row := {name: new_rows()[0][name] for name in model.columns})
    assert visitor.read(".headline") == list(model.predict([row])["predicted_sounds"])


def test_no_two_scripts_declare_one_name():
    packages = "nnspec.model.export.javascript", "nnspec.model.export.page"
    scripts = (x for package in packages for x in files(package).iterdir() if x.suffix == ".js")
    text = "".join(script.read_text("ascii") for script in scripts)
    names = {name for package in packages for name in read_declarations(package)}
    assert len(re.findall("(?m)^export ", text)) == len(names)
