"""What changes nothing, or ends training at once, is accepted with a warning."""

import itertools

import pytest

STOP = "stop when epoch >= 2"
BY_HAND = "inputs length; network { output linear { weights [[1]]; biases [0]; @ } }"

# Each spec, and the idle text that takes the place of its `@`.
IDLE = [
    ("train { batch full; @ }", "order fixed"),
    ("train { optimiser lbfgs; @ }", "schedule cosine; pace fan_in; order fixed"),
    ("train { optimiser rprop; @ }", "schedule cosine"),
    ("train { optimiser lbfgs }; network { hidden 2 tanh { @ } }", "pace 2"),
    ("train { @ }", "keep average; restore best; calibrate temperature"),
    ("split { @ }", "by random; seed 4"),
    ("split { test 20%; by sequential; @ }", "seed 4"),
    (BY_HAND, "init he"),
    (BY_HAND.replace("@", "") + "; train { batch full; @ }", "restarts 3; keep average"),
    ("inputs length; @", "ignore width; encode { width: raw; categories: binary }"),
    ("@", "search { trials 3 }"),
]


def codes(result):
    return [each.code for each in result.diagnostics if each.severity == "warning"]


@pytest.mark.parametrize(("spec", "idle"), IDLE)
def test_the_plan_is_that_of_the_spec_without_the_idle_settings(compiled, spec, idle):
    spec += "" if "network" in spec else "; network { hidden auto tanh }"
    stated, bare = (compiled(f"predict price; {STOP}; {spec.replace('@', x)}") for x in (idle, ""))
    assert codes(stated).count("no-effect") == idle.count(";") + 1
    assert stated.plan == bare.plan
    assert "no-effect" not in codes(compiled(stated.to_spec()))


def test_a_layer_that_nothing_reads_leaves_the_answers_alone(run_text, data_folder):
    def score(unread, engine):
        output = "output linear from input { weights [[1]]; biases [0] }"
        spec = f"""data "fruit.csv"; predict price; inputs length; network {{ {unread}; {output} }}
            train {{ batch full }}; {STOP}"""
        return run_text(spec, engine=engine, data_dir=data_folder).scores["train"]["mse"]

    for engine in ("numpy", "native"):
        assert score("hidden 3 tanh", engine) == pytest.approx(score("", engine))


OWN_RATES = """
from dataclasses import dataclass
from nnspec.hookspecs import hookimpl

@dataclass(frozen=True)
class Fading:
    rate: float = 0.1

    def start(self):
        return {"step": self.rate}

    def update(self, weight, gradient, state):
        return weight - state["step"] * gradient, {"step": 0.9 * state["step"]}

@hookimpl
def nnspec_optimisers():
    return [Fading]
"""


def test_a_schedule_is_idle_where_the_rate_only_starts(compile_text, write, data_folder):
    spec = f'data "fruit.csv"; predict price; {STOP}; train {{ optimiser fading; schedule cosine }}'
    program = compile_text(spec, plugins=[write("fading.py", OWN_RATES)], data_dir=data_folder)
    assert codes(program) == ["no-effect"]
    assert program.plan.train.schedule is None


def test_a_search_warns_only_of_what_no_candidate_uses(compiled):
    result = compiled(
        "predict species; train { optimiser choose(rprop, adam); schedule cosine; keep vote }"
    )
    assert [each.span.text for each in result.diagnostics if each.code == "no-effect"] == [
        "keep vote"
    ]
    trains = [result.search.build(choice).train for choice in result.search.grid()]
    assert [(bool(each.schedule), each.keep) for each in trains] == [(0, "best"), (1, "best")]


@pytest.mark.parametrize(
    ("condition", "turned"),
    [
        ("train.mse > 0.01", "train.mse <= 0.01"),
        ("0.01 < train.loss", "train.loss <= 0.01"),
        ("train.accuracy < 90% or epoch >= 9", "train.accuracy >= 90%"),
        ("epoch < 100 and train.species.accuracy != 100%", "train.species.accuracy == 100%"),
        ("train.mse < 0.01", None),
        ("epoch >= 0", None),
        ("(train.mse > 100 and epoch >= 1) or train.r2 > 0.9", None),
    ],
)
def test_a_condition_that_points_the_wrong_way(compiled, condition, turned):
    found = compiled(f"predict species; stop when {condition}").diagnostics
    helps = [each.help for each in found if each.code == "reversed-condition"]
    assert [f"`{turned}`" in each for each in helps] == ([True] if turned else [])


def test_textbook_toys_may_have_more_weights_than_rows(compiled, tmp_path):
    sine = "; ".join(f"{x / 4} {x % 5 / 3:.2f}" for x in range(60))
    (tmp_path / "xor.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    bits = itertools.product((0, 1), repeat=6)
    parity = "".join(",".join(map(str, [*row, sum(row) % 2])) + "\n" for row in bits)
    (tmp_path / "parity.csv").write_text("a,b,c,d,e,f,y\n" + parity)
    for data in (f"table {{ x y; {sine} }}", '"xor.csv"', '"parity.csv"'):
        spec = f"data {data}; predict y; network {{ hidden 30 tanh }}; {STOP}"
        assert "few-rows" not in codes(compiled(spec, folder=tmp_path))
    assert "few-rows" in codes(compiled(f"predict species; network {{ hidden 30 tanh }}; {STOP}"))


@pytest.mark.parametrize("held_out", ["test 20%", "validation 20%", "folds 3"])
def test_held_out_rows_show_whether_a_network_learns_by_heart(compiled, held_out):
    spec = f"predict species; network {{ hidden 30 tanh }}; split {{ {held_out} }}; {STOP}"
    assert codes(compiled(spec)) == []
