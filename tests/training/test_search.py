import sys

import numpy as np
import pytest

import nnspec


def choices(result):
    ordered = sorted(result.search.candidates, key=lambda candidate: candidate.trial)
    return [tuple(candidate.choice.values()) for candidate in ordered]


def test_a_grid_is_ranked_and_its_winner_reruns_as_a_spec(run_text, blobs, blob_spec):
    spec = blob_spec("restarts 3; decay choose(0.001, 3)", rate="choose(1e-6, 0.1)")
    result = run_text(spec, data=blobs)
    best, *others = result.search.candidates
    assert len(set(choices(result))) == 4
    assert list(best.choice.values()) == ["0.1", "0.001"]
    assert best.score == result.scores["validation"]["log_loss"] < min(c.score for c in others)
    again = run_text(result.search.spec + "expect mean.validation.log_loss < 9", data=blobs)
    assert (best.mean, best.deviation) == (
        again.mean["validation"]["log_loss"],
        again.deviation["validation"]["log_loss"],
    )
    assert again.scores == result.scores


def test_candidates_are_ranked_by_a_score_and_not_by_their_losses(run_text):
    data = {"x": np.linspace(-1, 1, 60), "y": np.linspace(0, 3, 60)}
    spec = """
        predict y; split { validation 30% }; network { output linear }
        train { loss choose(sse(tolerance = 100), sse); optimiser plain(rate = 0.01) }
        stop when epoch >= 30
    """
    result = run_text(spec, data=data, engine="numpy")
    assert result.search.score == "r2"
    assert result.search.candidates[0].choice == {"loss": "sse"}


def test_sampling_repeats_itself_whatever_the_jobs(run_text, blobs, blob_spec):
    spec = blob_spec(
        stop="epoch >= 3", rate="between(1e-7, 0.3, log = true)", more="search { trials 12 }"
    )
    options = {"data": blobs, "engine": "numpy"}
    one, many = (run_text(spec, jobs=jobs, **options) for jobs in (1, 3))
    assert choices(one) == choices(many) != choices(run_text(spec, seed=1, **options))
    assert len(set(choices(one))) == 12
    assert (
        float(*one.search.candidates[0].choice.values())
        == one.plan.train.optimiser.arguments["rate"]
    )
    assert one.plan.train.optimiser.arguments["rate"] > 0.001


def test_trials_bound_a_grid_and_never_repeat_a_choice(run_text, blobs, blob_spec):
    def tried(trials):
        rates = "choose(0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07)"
        return choices(
            run_text(blob_spec(rate=rates, more=f"search {{ trials {trials} }}"), data=blobs)
        )

    assert len(set(tried(6))) == len(tried(6)) == 6
    assert len(tried(50)) == 7


def test_a_diverged_candidate_comes_last(run_text, blobs, blob_spec):
    result = run_text(blob_spec(rate="choose(1e30, 0.1)"), data=blobs)
    assert [candidate.stopped.diverged for candidate in result.search.candidates] == [False, True]
    assert result.passed


def test_choices_that_do_not_go_together_are_left_out(run_text, blobs):
    spec = """
        predict kind; split { validation 20% }; network { hidden 2 tanh }
        train { optimiser choose(plain, rprop); batch choose(full, 8) }; stop when epoch >= 2
    """
    result = run_text(spec, data=blobs, engine="numpy")
    assert len(result.search.candidates) == 3
    assert "left out 1 candidate" in result.diagnostics[-1].message


def test_noise_stays_at_chance_on_test_rows_and_folds(run_text, blob_spec):
    random = np.random.default_rng(1)
    noise = {"x": random.normal(size=900), "y": random.normal(size=900)}
    noise["kind"] = random.permutation(np.repeat(["a", "b", "c"], 300))
    rates = "choose(0.1, 0.2, 0.4, 0.6, 0.8, 1)"
    split = "validation 12; test 50%; folds 3"
    result = run_text(blob_spec("restarts 3", split, rate=rates), data=noise)
    chosen_on = [
        run.scores["validation"]["accuracy"]
        for run in result.runs
        if run.kept or run.fold is not None
    ]
    assert np.mean(chosen_on) > 0.45
    for part in ("test", "folds"):
        assert result.scores[part]["accuracy"] == pytest.approx(1 / 3, abs=0.06)


def test_a_missing_sampler_is_named(run_text, blobs, blob_spec, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(nnspec.SpecError, match=r"nnspec\[search\]"):
        run_text(blob_spec(rate="between(0.1, 0.2)", more="search { trials 2 }"), data=blobs)


@pytest.mark.parametrize(
    ("by", "score", "sign"), [("", "log_loss", 1), ("by validation.accuracy", "accuracy", -1)]
)
def test_by_names_the_score_that_ranks(run_text, blobs, blob_spec, by, score, sign):
    spec = blob_spec(rate="choose(0.003, 0.1, 3)", more=f"search {{ {by} }}")
    result = run_text(spec, data=blobs)
    found = [sign * each.score for each in result.search.candidates]
    assert (result.search.score, found) == (score, sorted(found))
    assert result.search.candidates[0].score == result.scores["validation"][score]


def test_the_default_score_is_one_that_every_candidate_has(run_text, blobs):
    def ranked_by(more):
        spec = "inputs x; split { validation 20% }; network { hidden choose(1, 2) tanh }\n"
        return run_text(f"{spec}stop when epoch >= 1; {more}", data=blobs, engine="numpy")

    ordinal = "predict kind; encode { kind: choose(onehot, ordinal) }"
    assert ranked_by("predict y").search.score == "loss"
    assert ranked_by(ordinal).search.score == "accuracy"
    warnings = ranked_by(ordinal + "; search { by validation.log_loss }").diagnostics
    assert "no-score" in [each.code for each in warnings]


def test_a_sampled_search_tries_every_named_candidate(run_text, blobs):
    named = "".join(f"candidate {name} {{}};" for name in "abcde")
    spec = f"""predict kind; {named} stop when epoch >= 1; search {{ trials 5 }}
        train {{ optimiser adam(rate = between(0.01, 0.1)) }}"""
    choices = [each.choice for each in run_text(spec, data=blobs).search.candidates]
    assert sorted(choice["candidate"] for choice in choices) == list("abcde")
    assert all(list(choice) == ["candidate", "adam.rate"] for choice in choices)


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_resumed_search_keeps_its_trials_when_optuna_draws_others(
    compile_text, blobs, tmp_path, monkeypatch, is_whole
):
    optuna = pytest.importorskip("optuna")
    spec = """predict kind; stop when epoch >= 1; search { trials 8 }; split { validation 20% }
        network { hidden between(1, 40) choose(tanh, relu) }
        train { optimiser adam(rate = between(1e-6, 0.1, log = true)) }"""

    def trials(**options):
        result = compile_text(spec, data=blobs).run(engine="numpy", jobs=1, **options)
        return sorted((x.trial, str(x.choice), x.score) for x in result.search.candidates)

    path, sampler = tmp_path / "saved", optuna.samplers.TPESampler
    with monkeypatch.context() as patch:
        if not is_whole:
            patch.setattr("nnspec.training.search._count_trials_per_wave", lambda _: [4])
        first = trials(checkpoint=path)
    monkeypatch.setattr(optuna.samplers, "TPESampler", lambda seed, **x: sampler(seed=99, **x))
    assert trials()[:4] != first[:4]
    resumed = trials(checkpoint=path)
    assert len(resumed) == 8 and resumed[: len(first)] == first
