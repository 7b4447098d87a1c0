"""The exported page, opened as a file in Chromium, shows what `predict` gives."""

import json
import re
import struct
import warnings
from dataclasses import replace
from datetime import date
from importlib.resources import files

import numpy as np
import pytest

import nnspec
from nnspec.graph.operations import Row
from nnspec.model.export.javascript.library import read_declarations
from nnspec.model.export.javascript.module import build_program
from nnspec.model.export.page.form import describe_form
from nnspec.model.export.rarity import RareValues
from nnspec.model.export.steps import FixedDense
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


HOUSE = {
    "area": "75.5",
    "plot": "400",
    "town": "Rome",
    "sold": "2020-06-01",
    "owner": "(another value)",
}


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
    data = {name: random.choice(NAMES[:4], 900).tolist() for name in NAMES[:6]}
    data["constructor"], data["shop"] = random.normal(size=900), [f"s{n % 102}" for n in range(900)]
    data |= {f"city_{x}": 1 * (np.arange(900) % 3 == n) for n, x in enumerate("abc")}
    spec = f'predict "{target}"; encode {{ shop: onehot }}; split {{ test none }}'
    spec += "; network { hidden 3 tanh }"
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
    assert visitor.read("p", visitor.card("shop"))[0] == "Type to search its 102 values"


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
    commas = "4,610, 3,900, 4,320", "1,4610\n2,3900\n3,4320", "1,461\n2,390\n3,432", "4,610,3,900"
    for pasted in (*commas, "4 610 3 900", "1,4610 2,3900 3,4320"):
        visitor.enter({title: pasted})
        assert visitor.read(".headline") == ["No answer yet"], pasted
    column = "\n".join(["sales", *(f"{x:g}" for x in sales[-9:])])
    visitor.enter({title: column, "month of the next period": "2020-01-31"})
    assert f"Read 9 values, of which the latest is {sales[-1]:g}." in visitor.read(".card p")[0]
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
        form = describe_form(model, build_program(model), RareValues.of(model))
        assert form["forecast"]["steps"] == steps
        assert bool(form["forecast"]["obstacle"]) == (steps == 1)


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
    assert not visitor.read(".warning")
    assert min(drawn[7:10]) > 100 and not any(drawn[24:])
    [answer] = model.predict([dict(zip(model.source.picture.columns, drawn, strict=True))])
    chances = [100 * answer[f"label={label}"] for label in visitor.read("aside .name")]
    assert_shown(visitor.read("aside .figure"), chances)
    visitor.box("swap light and dark").check()
    assert "much lighter" in visitor.read(".card .warning")[0]


@pytest.fixture(scope="module")
def staff():
    """Sixty people have a row each, two teams have many, and a third has three."""
    random, places = np.random.default_rng(0), np.arange(120)
    data = {"name": [f"person {n}" if n < 60 else f"agency {n % 2}" for n in places]}
    data["team"] = ["board" if n < 3 else ["north", "south"][n % 2] for n in places]
    data["year"] = np.where(places < 2, 1987, 2000 + 5 * (places % 3))
    data["desk"] = [None, *(f"hot {n}" if n < 4 else "open" for n in places[1:])]
    return data | {"pay": random.normal(size=120)}


@pytest.mark.parametrize(
    ("inputs", "count"),
    [
        ("inputs name, team; encode { name: onehot }", 61),
        ("inputs name; encode { name: onehot(off = -1) }", 60),
        ("inputs name, year, desk; encode { name, year, desk: target_mean }", 65),
        ("let c = cross(name, team, year); inputs c; encode { c: target_mean }", 60),
    ],
)
def test_rare_values_are_left_out_and_answered_as_unseen(inputs, count, staff, visitor, tmp_path):
    spec = f"predict pay; {inputs}; split {{ validation none; test none }}"
    layer = "layer embedding(2); " * (count == 61)
    model = train(f"{spec}; network {{ {layer}hidden 3 tanh; init normal(1) }}", staff)
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match=f"leaves out {count} values"):
        visitor.open(nnspec.load(tmp_path / "model"))
    text = visitor.path.read_text("ascii")
    assert not re.search(r'person \d|"board"|"hot \d', text) and "agency 1" in text
    rows = [dict(zip(staff, cells, strict=True)) for cells in zip(*staff.values(), strict=True)]
    rows = [{name: row[name] for name in model.columns} for row in rows]
    rare = {"board", None, *staff["name"][:60], *staff["desk"][:4]}
    hidden = [{k: "new" if x in rare else x for k, x in row.items()} for row in rows[2:]]
    with warnings.catch_warnings(action="ignore"):
        wanted = model.predict(hidden)["predicted_pay"]
    answer = "rows => JSON.parse(rows).map(row => model.predict(row).predicted_pay)"
    found = visitor.tab.evaluate(answer, json.dumps(rows[2:], default=int))
    assert found == pytest.approx(wanted, abs=1e-5)
    assert not visitor.read(".warning")
    visitor.enter({"name": "(another value)"})
    assert "few examples" in visitor.read(".warning", visitor.card("name"))[0]

    found = RareValues.of(model)
    program = build_program(found.erase_codes(model), found.labels)
    if learnt := model.encoding.learnt:
        held = {x for step in program.steps if isinstance(step, Row) for x in step.table.flat}
        for form in learnt:
            codes = zip(form.categories, form.codes, strict=True)
            assert held.isdisjoint(x[0] for k, x in codes if k in found.labels[form.column])
    else:
        first = next(step for step in program.steps if isinstance(step, FixedDense))
        assert (~first.weights.any(axis=0)).sum() == count


def test_counts_follow_a_starting_model_and_without_them_no_table_is_kept(staff, visitor):
    spec = "predict pay; inputs team, year; encode { year: target_mean }; network { hidden 2 tanh }"
    model = train(spec, staff)
    often = {name: np.repeat(cells, 9) for name, cells in staff.items() if name != "desk"}
    with warnings.catch_warnings(action="ignore"):
        later = nnspec.compile("predict pay" + BRIEFLY, data=often, from_model=model)
        assert RareValues.of(later.run(engine="numpy").model) == RareValues.of(model)
    old = replace(model, source=replace(model.source, label_counts={}))
    assert RareValues.of(old).labels == {"year": set(model.encoding.learnt[0].categories)}
    with pytest.warns(UserWarning, match="did not count"):
        visitor.open(old)
    assert "as new" in visitor.read(".warning", visitor.card("year"))[0]


def test_a_tiny_table_keeps_its_menus_but_not_its_names():
    data = {"sky": [*"aaaaabbbbcccc", "d"], "who": [*"ABCDEFGHIJKLMN"], "y": np.arange(14)}
    spec = "predict y as number; inputs sky, who; encode { who: onehot }; network { hidden 2 tanh }"
    assert RareValues.of(train(spec, data)).labels.keys() == {"who"}


def test_made_inputs_warn_and_charts_keep_to_known_combinations(visitor):
    places = np.arange(120)
    data = {"land": np.array(["Peru", "Fiji", "Chad"])[places % 3], "y": np.sin(places)}
    data["year"] = np.where(data["land"] == "Chad", 1990, 2000 + 5 * (places % 2))
    data |= {"start": 1.0 * places, "end": places + 1.0 + places % 9}
    spec = "let c = cross(land, year); let wait = end - start; predict y; inputs c, wait"
    visitor.open(model := train(spec + "; network { hidden 2 tanh }", data))
    visitor.enter({"start": "50", "end": "55"})
    assert not visitor.read(".warning")
    visitor.enter({"land": "Peru", "year": "2000"})
    assert visitor.read(".name", visitor.card("land")) == ["Fiji", "Peru"]
    assert set(visitor.read_curve("year")[0].round(2)) == {0.67, 1}
    visitor.box("year, slider").press("ArrowRight")
    assert visitor.box("year").input_value() == "2005"
    visitor.enter({"year": "2003", "end": "20"})
    assert "combination of land and year" in visitor.read(".warning", visitor.card("land"))[0]
    assert "wait comes to \u221230" in visitor.read(".warning", visitor.card("end"))[0]
    row = {"land": "Mali", "year": 2000, "start": 50, "end": 20}
    assert visitor.tab.evaluate("row => model.check(row)", row) == [
        {"name": "c", "kind": "unseen", "columns": ["land", "year"]},
        {"name": "wait", "kind": "range", "columns": ["end", "start"]}
        | {"value": -30, "low": 1, "high": model.encoding.fields[1].high},
    ]
    refuse = "row => { try { model.predict(row) } catch (error) { return error.message } }"
    assert "is no label" in visitor.tab.evaluate(refuse, row | {"land": True})


def test_clocks_codes_dummies_and_wide_ranges_are_shown_as_they_are(visitor, write):
    lines = ["at,size,heat,use_a,use_b,cost"]
    for n in range(80):
        cells = round(1.15**n * 10), -200 if n % 4 == 0 else n, int(n % 9 < 4), int(4 <= n % 9 < 7)
        moment = f"2020-{1 + n % 12:02}-10T{n * 5 % 24:02}:00:00Z"
        lines.append(",".join(map(str, [moment, *cells, 900 + n * 7 % 31])))
    spec = f'data csv("{write("rows.csv", chr(10).join(lines))}", missing = [-200]); predict cost'
    spec += "; encode { at: calendar }; network { hidden 3 tanh; init normal(1) }"
    visitor.open(model := nnspec.compile(spec + BRIEFLY).run(engine="numpy").model)
    assert visitor.box("use").input_value() == "a"
    visitor.enter({"at (UTC)": "2020-05-10T06:00", "heat": "-200", "size": "1000"})
    assert visitor.read(".card .warning") == ["-200 counts as unknown."]
    clock = "Time of day of at (UTC)"
    assert visitor.box(clock).input_value() == "06:00"
    visitor.enter({clock: "18:00"})
    assert visitor.box("at (UTC)").input_value() == "2020-05-10T18:00"
    row = {"size": 1000, "heat": None, "use_a": 1, "use_b": 0}
    wanted = model.predict([row | {"at": f"2020-05-10T{x:02}:00Z"} for x in (0, 6, 12, 18)])
    across, values = visitor.read_curve(clock)
    found = np.interp([0, 0.25, 0.5, 0.75], across, values)
    assert found == pytest.approx(wanted["predicted_cost"], abs=0.2)
    left = visitor.card("size").locator(".dot").evaluate("dot => parseFloat(dot.style.left)")
    assert 35 < left < 50
    assert re.search(r"between 10 and \d{3},\d{3}$", visitor.read("p", visitor.card("size"))[0])
    ends = numbers_in(" ".join(visitor.read(".bars .ends span", visitor.card("use"))))
    spot = visitor.card("use").locator(".chosen .spot").evaluate("x => parseFloat(x.style.left)")
    assert np.interp(spot, [0, 100], ends) == pytest.approx(wanted["predicted_cost"][3], abs=0.1)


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
