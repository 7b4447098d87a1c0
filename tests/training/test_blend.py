import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import log_loss

import nnspec
from nnspec.graph import Graph
from nnspec.sklearn import SpecRegressor
from nnspec.table import table_from
from nnspec.training import search, selection
from nnspec.training.blending import choose_blend_shares, epoch_selection_bias
from nnspec.training.merging import NetworkMerger
from nnspec.views.curves import plot_gradients

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Each candidate sees only some columns, so a blend is better than any one.
PARTS = {
    "left": "encode { a: robust, bins(3) }; network { hidden 3 tanh from a { dropout 0.1 } }",
    "right": "network { layer scale from b; hidden 3 relu; output from all }",
    "plain": "encode { c: ordinal(order = [w, v, u, t]) }; network { output from c }",
}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    (a, b, noise), c = random.normal(size=(3, 160)), random.integers(3, size=160)
    size = a + b + 1.5 * c + noise / 3
    labels = np.where(np.arange(160) % 9, np.array([*"uvw"])[c], "")
    return {"a": a, "b": b, "c": labels, "size": size, "kind": np.where(a + b > noise, "y", "n")}


def spec(parts=PARTS, split="validation rotating; test 20%", train="", keep="keep blend"):
    candidates = "\n".join(f"candidate {name} {{ {text} }}" for name, text in parts.items())
    return f"""
        predict size, kind; inputs a, b, c; split {{ {split} }}
        train {{ optimiser adam(0.05); restarts 3; keep average; calibrate temperature; {train} }}
        stop when epoch >= 6
        {candidates}
        search {{ {keep} }}
    """


@pytest.fixture(scope="module")
def run(data):
    def run(text, rows=data, jobs=1, **options):
        return nnspec.compile(text, data=rows).run(engine="numpy", jobs=jobs, **options)

    return run


@pytest.fixture(scope="module")
def blended(run):
    return run(spec(), watch=True)


def nets(model, rows, members=None):
    """Members × units × examples."""
    table, network, encoding = table_from(rows), model.network, model.encoding
    graph = Graph({"net": network.forward(encoding.units)[network.output.name].net})
    raw = encoding.raw.read(table, encoding.starts(table))
    return graph(raw, None, model.committee.members if members is None else members)["net"]


def shares(result):
    return {each.name: each.shares for each in result.search.candidates}


def test_a_blend_is_the_weighted_sum_of_its_candidates(run, blended, data):
    rows = data | {"c": np.array(["t", "unseen", *data["c"][2:]])}
    total = 0
    for each in blended.blended:
        alone = run(spec({each.name: PARTS[each.name]}, keep="keep best")).model
        by_unit = [each.shares[x.name] for x in alone.encoding.targets for _ in x.units]
        total = total + np.array(by_unit)[:, None] * nets(alone, rows)
    assert len(blended.blended) == 3
    assert nets(blended.model, rows) == pytest.approx(total, abs=1e-5)
    assert sum(each.shares["kind"] for each in blended.blended) == pytest.approx(1)
    assert blended.scores["validation"]["loss"] < blended.search.candidates[0].score
    assert blended.search.spec is None


def test_its_scores_are_those_of_its_model_which_saves_and_pickles(blended, data, tmp_path):
    blended.model.save(tmp_path / "blend.model")
    test = {name: column[blended.rows["test"]] for name, column in data.items()}
    for model in nnspec.load(tmp_path / "blend.model"), pickle.loads(pickle.dumps(blended.model)):
        found = model.evaluate(test)
        for name in ("log_loss", "rmse"):
            assert found[name] == pytest.approx(blended.scores["test"][name])
        recorded = {each["name"]: each["shares"] for each in model.source.plan["blend"]}
        assert recorded == shares(blended)


def test_candidates_are_scored_out_of_fold(run, data):
    result = run(spec({"right": PARTS["right"]}, keep="keep blend; by validation.log_loss"))
    logits = np.zeros((160, 2))
    for each, own in zip(result.restarts, nets(result.model, data), strict=True):
        logits[each.rows.validation] = own[1:].T[each.rows.validation]
    rows = result.rows["train"]
    chances = np.exp(logits[rows]) / np.exp(logits[rows]).sum(axis=1, keepdims=True)
    wanted = log_loss(data["kind"][rows], chances)
    assert result.search.candidates[0].score == pytest.approx(wanted, rel=1e-5)


def test_jobs_and_test_rows_have_no_say(run, blended, data):
    assert run(spec(), jobs=4).scores == blended.scores
    split, changed = "validation rotating; test 20%; by sequential", data | {"size": +data["size"]}
    changed["size"][-32:] = data["b"][-32:] * 5
    first, second = (run(spec(split=split), rows) for rows in (data, changed))
    assert shares(first) == shares(second)
    assert np.array_equal(first.model.committee.members, second.model.committee.members)
    assert first.scores["test"]["rmse"] < second.scores["test"]["rmse"]


def squared(nets):
    return np.square(nets[0])


def test_shares_approach_the_least_squares_mixture():
    errors = np.random.default_rng(0).normal(size=(4, 1, 20_000))
    errors *= np.array([1, 3**0.5, 100, np.nan])[:, None, None]
    assert choose_blend_shares(errors, squared).tolist() == [0.75, 0.25, 0, 0]  # as 1 / variance


def test_one_unlucky_row_does_not_take_away_a_share():
    errors = np.ones((2, 1, 100)) * np.array([0.5, 1])[:, None, None]
    errors[0, 0, 0] = 100
    assert choose_blend_shares(errors, squared).tolist() == [
        0.5,
        0.5,
    ]  # the row is in half of the bags


def test_the_preferred_gives_way_to_two_standard_errors():
    kept = []
    for seed in range(30):
        errors, noise = np.split(np.random.default_rng(seed).normal(size=(3, 1, 200)), [2])
        errors = errors / 2.5 + noise  # which no blend removes, so that its gain is small
        mixed = np.tensordot(choose_blend_shares(errors, squared), errors, 1)
        is_clear = stats.ttest_rel(squared(errors[1]), squared(mixed)).statistic > 2
        kept.append(choose_blend_shares(errors, squared, preferred=1)[1] == 1)
        assert kept[-1] != is_clear
    assert 5 < sum(kept) < 25


@pytest.mark.parametrize(
    ("rows", "gain", "is_kept"),
    [(40, 0.33, True), (40, 0.34, False), (10, 0.69, True), (10, 0.71, False)],
)
def test_the_preferred_gives_way_to_a_third_of_its_loss_or_more_on_few_rows(rows, gain, is_kept):
    """The whole gain is in one row, so it is just one standard error."""
    errors = np.ones((2, 1, rows))
    errors[1, 0, 0] = (rows / (1 - gain) - rows + 1) ** 0.5
    assert stats.ttest_rel(squared(errors[1]), squared(errors[0])).statistic == pytest.approx(1)
    assert choose_blend_shares(errors, squared, preferred=1).tolist() == [not is_kept, is_kept]


@pytest.mark.parametrize(("flattery", "is_kept"), [(1.2, False), (1.3, True)])
def test_the_preferred_does_not_give_way_to_a_flattered_loss(flattery, is_kept):
    errors = np.ones((2, 1, 50)) * np.sqrt([0.8, 1])[:, None, None]
    assert choose_blend_shares(errors, squared, 1, [flattery, 1]).tolist() == [not is_kept, is_kept]


def test_optimism_compares_each_best_epoch_with_that_of_other_rows():
    def restart(rows, *losses):
        curve = SimpleNamespace(epoch=np.arange(len(losses)), validation=np.array(losses))
        return SimpleNamespace(rows=rows, history=curve)

    first, second = (9, 2, 3, 4), (9, 5, 4)  # which stopped early
    mine, yours = object(), object()
    assert epoch_selection_bias([restart(mine, *first), restart(yours, *second)]) == (3 + 5) / (
        2 + 4
    )
    assert epoch_selection_bias([restart(mine, *first), restart(mine, *second)]) == 1


def test_a_preferred_candidate_that_is_right_is_the_whole_model(run):
    x, noise = np.random.default_rng(3).normal(size=(2, 60))
    text = """
        predict y; split { validation 30% }; train { optimiser lbfgs }; stop when epoch >= 10
        candidate line { network { output linear } }
        candidate bent { network { hidden choose(1, 2, 3) tanh } }
        search { keep blend; prefer line }
    """
    rows = {"x": x, "y": x / 2 + noise / 10}
    result = run(text, rows)
    assert [each.name for each in result.search.chosen] == ["line"]
    assert list(result.model.network.sizes) == ["output"]
    same = run(result.search.spec, rows).model.committee.members
    assert np.array_equal(same, result.model.committee.members)
    assert run(text.replace("; prefer line", ""), rows).blended


def test_a_diverged_candidate_has_no_share(run, blended):
    wild = "network { hidden 2 linear }; train { optimiser plain(1e30) }"
    result = run(spec(PARTS | {"wild": wild}))
    assert shares(result) == shares(blended) | {"wild": {}}
    assert result.scores == blended.scores
    nothing = run(spec({"wild": wild, "wilder": wild}))
    assert nothing.model is None
    assert "every candidate diverged" in nothing.diagnostics[-1].message


@pytest.mark.parametrize(("lost", "members", "has_share"), [([1], 2, True), ([0, 2], 3, False)])
def test_a_diverged_restart_costs_one_member(run, monkeypatch, lost, members, has_share):
    def failing(trainer, count, train=search.RestartTrainer.train_up_to):
        trained = train(trainer, count)
        networks = list(trained.restarts)
        for at in lost if "trial0" in trainer._name else ():
            networks[at] = replace(
                networks[at], stopped=replace(networks[at].stopped, diverged=True)
            )
        return replace(trained, restarts=tuple(networks))

    monkeypatch.setattr(search.RestartTrainer, "train_up_to", failing)
    result = run(spec())
    assert (len(result.model.committee.members), result.diverged) == (members, 3 - members)
    assert bool(shares(result)["left"]) == has_share


@pytest.mark.parametrize(("loops", "members"), [(0, 1), (1, 1), (5, 2), (8, 2)])
def test_cancelling_gives_a_model_and_a_checkpoint_the_rest(
    blended, data, tmp_path, loops, members
):
    program, options = nnspec.compile(spec(), data=data), {"checkpoint": tmp_path / "saved"}
    with program.start(engine="numpy", jobs=1, paused=True, **options) as training:
        for epochs in [6] * loops + [2]:
            training.step(epochs)
        assert training.status.candidate == list(PARTS)[loops // 3]
        training.cancel()
        result = training.result()
        assert list(training.weights) == list(result.model.network.sizes)
        assert training.scores()["train"] == result.scores["train"]
    assert result.interrupted
    assert len(result.model.committee.members) == members
    assert program.run(engine="numpy", jobs=1, **options).scores == blended.scores


def test_the_model_is_double_only_if_a_chosen_candidate_is(run):
    double = "; train { precision double; optimiser plain(%s) }"
    for rate, dtype in (("0.1", np.float64), ("1e30", np.float32)):
        result = run(spec(PARTS | {"right": PARTS["right"] + double % rate}))
        assert result.blended
        assert result.model.committee.members.dtype == dtype


def test_row_weights_choose_the_shares(run, data):
    # Light rows follow `a` and heavy ones `b`.
    heavy = np.arange(160) % 4 == 0
    rows = data | {"y": np.where(heavy, data["b"], data["a"]), "w": np.where(heavy, 1000, 1)}
    text = """
        predict y; inputs a, b; split { validation 50%%; folds 2 }; stop when epoch >= 5
        train { optimiser lbfgs; %s }; network { output from choose(a, b) }; search { keep blend }
    """
    plain, weighted = (run(text % each, rows) for each in ("", "balance rows(w)"))
    assert [x.search.chosen[0].name for x in (plain, weighted)] == ["trial0", "trial1"]
    assert weighted.scores["folds"]["r2"] > 0.95


def test_a_blend_keeps_its_untraced_functions(write, data, tmp_path):
    plugin = write(
        "wavy.py",
        """
        import math
        import numpy as np
        from nnspec import hookimpl

        def wavy(x):
            return np.vectorize(math.sin)(x)

        wavy.derivative = lambda x: np.cos(x)

        @hookimpl
        def nnspec_activations():
            return [wavy]
        """,
    )
    text = """
        predict size; inputs a, b; split { validation 30% }; train { optimiser lbfgs }
        network { hidden 1 wavy from choose(a, b) }; stop when epoch >= 5; search { keep blend }
    """
    model = nnspec.compile(text, data=data, plugins=[plugin]).run().model
    model.save(tmp_path / "wavy.model")
    assert set(model.plugins) == {("trial0.hidden1", 0), ("trial1.hidden1", 0)}
    loaded = nnspec.load(tmp_path / "wavy.model", [plugin])
    assert np.array_equal(nets(loaded, data), nets(model, data))


def test_windows_merge_unless_their_alphabets_differ(run):
    words = ["".join(each) for each in np.random.default_rng(0).choice([*"abcdef"], (40, 5))]
    rows = {"word": words, "sound": ["".join("xy"[c in "abc"] for c in each) for each in words]}
    text = """
        predict sound; split { validation 30%% }; encode { word: %s }
        network { hidden 2 tanh }; train { optimiser adam(0.1) }; stop when epoch >= 1
    """
    parts = [run(text % f"window({width})", rows).model for width in (3, 5)]
    half = np.array([0.5])
    merger = NetworkMerger(
        [SimpleNamespace(name=str(n), evaluator=x, shares=half) for n, x in enumerate(parts)]
    )
    merged = replace(parts[0], encoding=merger.encoding, network=merger.network)
    weights = merger.weights([each.committee.members[0] for each in parts])[None]
    assert merger.network.inputs == parts[1].network.inputs
    wanted = sum(nets(each, rows) for each in parts) / 2
    assert nets(merged, rows, weights) == pytest.approx(wanted, abs=1e-6)

    unlike = 'choose(window(3), window(3, alphabet = "fedcba"))'
    result = run(text % unlike + "search { keep blend }", rows)
    assert len(result.search.chosen) == 1
    assert "is left out of the blend" in result.diagnostics[-1].message


def test_a_halt_has_a_large_table_blended_on_a_sample(run, data, monkeypatch):
    monkeypatch.setattr(selection, "MOST_WORK", 2e4)
    monkeypatch.setattr(selection, "FEWEST_ROWS", 10)
    with nnspec.compile(spec(), data=data).start(engine="numpy", jobs=1, paused=True) as training:
        for _ in range(5):
            training.step(6)
        training.cancel()
        result = training.result()
    assert result.blended
    assert result.scores["validation"]["rows"] == 20  # of each of the two members


def test_what_people_see(blended, cli, cli_json, write, data):
    lines = (",".join(map(str, row)) for row in [data, *zip(*data.values(), strict=True)])
    write("rows.csv", "\n".join(lines))
    path = write("blend.nn", 'data "rows.csv"' + spec())
    printed = cli("run", path, "--engine", "numpy", "--weights").stdout
    first = blended.blended[0]
    percents = [f"{share:.0%}" for share in first.shares.values()]
    assert [first.name, *percents] in [line.split()[:3] for line in printed.splitlines()]
    assert "a blend of 3 candidates" in printed and "left.hidden1 of member 2" in printed
    assert "spec" not in printed
    found = cli_json("run", path, "--engine", "numpy")["search"]
    assert {each["name"]: each["shares"] for each in found["candidates"]} == shares(blended)
    assert "this is the candidate `left`" in cli("trace", path, "--engine", "numpy").output
    assert f"<th>{first.name}</th><td>{percents[0]}</td>" in blended._repr_html_()


def test_a_blend_has_its_leaders_task_beside_the_merged_network(blended):
    leader = blended.blended[0]
    assert blended.network is blended.model.network
    assert list(blended.task.network.sizes) == [layer.name for layer in leader.plan.layers]
    assert not list(plot_gradients(blended))  # since no one optimiser moved those weights


def test_the_recorded_path_passes_near_the_model_and_runs_to_the_last_epoch(blended, data):
    path, stopped = blended.kept.path, blended.stopped
    (start, first), *_, (_, last) = (step for step in path if step[0] < stopped.kept_epoch)
    assert max(path[-1][0], stopped.kept_epoch) == stopped.epoch
    size = nets(blended.model, data, np.array([first, last, blended.kept.weights]))[:, 0]
    assert start == 0
    assert np.std(size[1] - size[2]) < np.std(size[0] - size[2]) / 2


def test_an_estimator_blends(data):
    text = """
        split { validation 30% }; train { optimiser lbfgs }; stop when epoch >= 5
        network { output from choose(x1, x2) }; search { keep blend }
    """
    inputs = np.column_stack([data["a"], data["b"]])
    fitted = SpecRegressor(text, engine="numpy").fit(inputs, inputs.sum(axis=1))
    assert 0.7 < pickle.loads(pickle.dumps(fitted)).score(inputs, inputs.sum(axis=1)) < 0.8
