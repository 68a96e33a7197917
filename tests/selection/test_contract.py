"""What every policy must do."""

import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from shotcaller import ShotcallerError, Verdict
from shotcaller.selection import state
from shotcaller.selection.driver import run_selection
from shotcaller.selection.policies import BUILT_IN
from shotcaller.selection.records import Outcome, SelectionInterrupted
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import Selection

FIXED_BUDGET_METHODS = ("sequential_halving", "non_adaptive_fb")
GOALS = {"kn": {"tolerance": 0.5}, **{method: {"budget": 36} for method in FIXED_BUDGET_METHODS}}
CLAIMS = ("confident", "within_tolerance")
few_examples = hypothesis_settings(max_examples=8)


@pytest.fixture(scope="module", params=list(BUILT_IN))
def settings(request):
    return SelectorSettings(request.param, max_runs=60, **GOALS.get(request.param, {}))


def table(means, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    luck = rng.normal(size=1000)
    return {name: mean + luck + noise * rng.normal(size=1000) for name, mean in means.items()}


def launcher(scores, launched=None):
    def launch(requests):
        assert requests
        for request in requests:
            if launched is not None:
                launched.append(request)
            yield Outcome.of(request, scores[request.candidate][request.draw])

    return launch


def run(scores, settings, logged=(), launched=None):
    return run_selection(list(scores), settings, logged, launcher(scores, launched))


def logged_runs(scores, draws):
    return [Outcome(name, draw, scores[name][draw]) for name in scores for draw in draws]


def places(runs):
    return [(run.candidate, run.draw) for run in runs]


def test_finds_a_clear_winner_in_either_direction(settings):
    scores = table({"a": 0, "b": 8, "c": -8})
    assert run(scores, settings).best == "b"
    lowest = run(scores, replace(settings, maximize=False))
    assert lowest.best == "c"
    assert lowest.candidates[0].estimate == pytest.approx(-8, abs=2)


@few_examples
@given(
    st.lists(
        st.lists(
            st.sampled_from([0.0, 1.0, math.nan, math.inf, None]) | st.floats(-1e100, 1e100),
            min_size=1,
            max_size=5,
        ),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 5),
)
def test_any_scores_give_a_coherent_verdict(settings, cycles, batch_size):
    scores = {f"c{row}": cycle * 60 for row, cycle in enumerate(cycles)}
    launched = []
    try:
        verdict = run(scores, replace(settings, batch_size=batch_size), launched=launched)
    except ShotcallerError as error:
        assert "keeps failing" in str(error)
        assert len(error.outcomes) == len(launched)
        return
    assert verdict.runs == len(set(launched)) == len(launched) <= (settings.budget or 60)
    assert verdict.runs == sum(standing.runs for standing in verdict.candidates)
    assert sorted(standing.name for standing in verdict.candidates) == list(scores)
    leader = verdict.candidates[0]
    assert leader.name == verdict.best
    assert leader.mean is not None and leader.retired is None
    assert 0 <= verdict.confidence <= 1
    if leader.belief is not None:
        assert sum(standing.belief for standing in verdict.candidates) == pytest.approx(1)
    if verdict.stop_reason in CLAIMS:
        assert verdict.confidence >= 0.95
    assert verdict.not_ruled_out[0] == verdict.best
    assert verdict.gap_bound is None or 0 <= verdict.gap_bound < math.inf
    if verdict.guaranteed:
        assert (settings.method, verdict.stop_reason) == ("race", "confident")
        assert (verdict.gap_bound, verdict.not_ruled_out) == (0, (verdict.best,))
    if verdict.stop_reason == "run_limit":
        assert verdict.runs == 60


@few_examples
@given(
    st.integers(0, 999),
    st.permutations("abc"),
    st.sampled_from([1e-200, 0.01, 1e200]),
    st.floats(-100, 100),
)
def test_order_and_units_change_nothing(settings, seed, order, factor, offset):
    scores = table({"a": 0, "b": 1.5, "c": -1}, seed)
    plain = run(scores, settings)
    changed = run(
        {name: (scores[name] + offset) * factor for name in order},
        replace(settings, tolerance=settings.accepted_gap * factor),
    )
    assert places(changed.outcomes) == places(plain.outcomes)
    assert (changed.best, changed.stop_reason) == (plain.best, plain.stop_reason)
    assert changed.not_ruled_out == plain.not_ruled_out
    if plain.gap_bound is not None:
        assert changed.gap_bound / factor == pytest.approx(plain.gap_bound, rel=0.01, abs=1e-6)
    assert changed.confidence == pytest.approx(plain.confidence, abs=1e-6)


def test_a_tie_owes_nothing_to_names(settings):
    short = replace(settings, max_runs=settings.budget or (20 if settings.method == "kn" else 6))
    scores = {"a": [0.5] * 40, "b": [0.5] * 40}
    winners = Counter(run(scores, replace(short, seed=seed)).best for seed in range(40))
    assert 12 <= winners["a"] <= 28


@pytest.mark.parametrize("series", [[0.1] * 60, table({"x": 0})["x"]], ids=["constant", "noisy"])
def test_an_exact_tie_is_never_confident(settings, series):
    verdict = run({"a": series, "b": series}, settings)
    assert sorted(verdict.not_ruled_out) == ["a", "b"]
    if settings.method == "kn":
        assert verdict.stop_reason == "within_tolerance"
    else:
        assert verdict.stop_reason == ("budget_spent" if settings.budget else "run_limit")
        assert verdict.confidence == pytest.approx(0.5, abs=0.2)


def test_constant_scores_that_differ(settings):
    verdict = run({"a": [0.0] * 60, "b": [0.7] * 60, "c": [0.1] * 60}, settings)
    assert verdict.best == "b"
    assert verdict.stop_reason != "run_limit"


def test_one_candidate_runs_once(settings):
    verdict = run({"only": [None, 0.3]}, settings)
    assert (verdict.best, verdict.confidence, verdict.runs) == ("only", 1.0, 2)


@pytest.mark.parametrize(("names", "message"), [([], "no candidates"), (["a", "a"], "named 'a'")])
def test_bad_candidates(settings, names, message):
    with pytest.raises(ShotcallerError, match=message):
        run_selection(names, settings)


def test_too_small_a_budget(settings):
    with pytest.raises(ShotcallerError, match=r"selector\.budget=2 is too small"):
        run(table({"a": 0, "b": 0, "c": 0}), replace(settings, budget=2))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, None, "0.9"])
def test_a_candidate_without_scores_is_retired(settings, bad):
    verdict = run({"bad": [bad] * 60, **table({"a": -20, "b": -10})}, settings)
    last = verdict.candidates[-1]
    assert verdict.best == "b"
    assert (last.name, last.runs, last.failures, last.mean, last.belief) == ("bad", 3, 3, None, 0)
    assert "3 of 3 runs failed" in last.retired


def test_a_failed_run_is_not_a_zero(settings):
    scores = table({"a": 100, "b": 108})
    scores["b"][1] = math.nan
    leader = run(scores, settings).candidates[0]
    assert (leader.name, leader.failures, leader.retired) == ("b", 1, None)
    assert leader.mean == pytest.approx(108, abs=2)


@pytest.mark.parametrize("edge", [0.0, 1.0])
def test_a_score_without_a_logit_is_an_error_that_keeps_the_runs(settings, edge):
    with pytest.raises(ShotcallerError, match="logit") as raised:
        run({"a": [0.4, edge] * 30, "b": [0.5] * 60}, replace(settings, logit=True))
    assert raised.value.outcomes[-1] == Outcome("a", 1, edge)
    assert len(raised.value.outcomes) >= 3


def test_the_logit_decides_the_ranking(settings):
    # a has the higher mean, and b the higher mean logit.
    scores = {"a": [0.9, 0.91] * 30, "b": [0.8, 1 - 1e-9] * 30}
    assert run(scores, replace(settings, logit=True)).best == "b"


@few_examples
@given(st.integers(0, 999), st.floats(0, 0.999))
def test_an_interrupted_selection_resumes_to_the_same_verdict(settings, seed, progress):
    scores = table({"a": 0, "b": 1, "c": -1}, seed)
    scores["c"][1] = math.nan
    whole = run(scores, settings)
    launched, cut = [], int(progress * whole.runs)

    def launch(requests):
        for outcome in launcher(scores, launched)(requests):
            if len(launched) > cut:
                raise KeyboardInterrupt
            yield outcome

    with pytest.raises(SelectionInterrupted) as raised:
        run_selection(list(scores), settings, (), launch)
    kept = raised.value.verdict
    assert (kept.stop_reason, kept.outcomes) == ("interrupted", whole.outcomes[:cut])
    again = []
    resumed = run(scores, settings, kept.outcomes, again)
    assert len(again) == whole.runs - cut
    assert (resumed.candidates, resumed.stop_reason) == (whole.candidates, whole.stop_reason)


@few_examples
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 14) | st.just(900)), max_size=30))
def test_logged_runs_with_gaps_and_repeats_are_never_run_again(settings, known):
    scores, launched = table({"a": 0, "b": 2, "c": -1}), []
    logged = [Outcome(name, draw, scores[name][draw]) for name, draw in known]
    verdict = run(scores, settings, logged, launched)
    assert not set(known) & set(places(launched))
    assert len(set(places(verdict.outcomes))) == verdict.runs
    if verdict.stop_reason == "confident" and settings.method != "race":
        assert set(known) <= set(places(verdict.outcomes))


def test_out_of_logged_runs_says_what_to_run(settings):
    scores = table({"a": 0, "b": 50})
    verdict = run_selection(list(scores), settings, logged_runs(scores, [0, 1]))
    assert (verdict.stop_reason, verdict.best, verdict.runs) == ("out_of_logged_runs", "b", 4)
    assert not verdict.guaranteed and verdict.gap_bound is None
    assert {("a", 2), ("b", 2)} <= set(places(verdict.next_requests))
    assert run_selection(list(scores), settings).best is None


def test_logged_runs_do_not_overdraw_the_budget(settings):
    scores = table({"a": 0, "b": 0.1, "new": 30})
    logged = logged_runs({name: scores[name] for name in "ab"}, range(100))
    verdict = run(scores, replace(settings, budget=36), logged)
    assert verdict.runs <= 36
    assert verdict.best == "new"


def test_runs_under_way_are_counted(settings):
    scores = table({"a": 0, "b": 1, "c": 0.5})
    selection = Selection(list(scores), replace(settings, batch_size=4))
    started, waiting = [], []
    rng = np.random.default_rng(0)
    while not isinstance(step := selection.ask(), Verdict):
        started += step
        waiting += step
        if settings.method in ("paired", "ttts") and step and len(started) > 9:
            assert len(waiting) <= 4
        request = waiting.pop(rng.integers(len(waiting)))
        selection.tell(Outcome.of(request, scores[request.candidate][request.draw]))
    assert not waiting
    assert step.runs == len(started) == len(set(started)) <= 60


def test_no_work_starts_after_the_time_is_up(settings, monkeypatch):
    launched = []
    monkeypatch.setattr(state, "time", SimpleNamespace(monotonic=lambda: 1000 * len(launched)))
    verdict = run(table({"a": 0, "b": 0, "c": 0}), replace(settings, max_hours=1), (), launched)
    assert (verdict.stop_reason, verdict.runs) == ("budget_spent", 4)


@pytest.mark.parametrize("method", ["paired", "ttts", "non_adaptive_fc"])
def test_a_tolerance_ends_a_tie(method):
    settings = SelectorSettings(method, tolerance=0.1)
    verdict = run({"a": [0.5] * 9, "b": [0.5] * 9, "c": [0.1] * 9}, settings)
    assert (verdict.stop_reason, verdict.runs) == ("within_tolerance", 9)
    assert verdict.confidence > 0.95
    assert verdict.candidates[0].belief == pytest.approx(0.5)
    assert run(table({"a": 0, "b": 50}), settings).stop_reason == "confident"


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        *[({"p_value": p}, "p_value") for p in (0, 1, -0.1, math.nan, "0.05")],
        *[({"budget": budget}, "budget") for budget in (0, 2.5, True)],
        ({"tolerance": -1}, "tolerance"),
        ({"tolerance": math.nan}, "tolerance"),
        ({"batch_size": 0}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"maximize": "no"}, "maximize"),
        *[({"max_hours": hours}, "max_hours") for hours in (0, math.nan, "1")],
        ({"method": "non_adaptive_fc", "screen": True}, "screen"),
        ({"method": "best"}, "method"),
        ({"method": "kn"}, "tolerance"),
        ({"method": "sequential_halving"}, "budget"),
        ({"method": "non_adaptive_fb", "budget": 9, "tolerance": 0.1}, "tolerance"),
    ],
)
def test_impossible_settings_name_the_key(arguments, key):
    with pytest.raises(ShotcallerError, match=rf"selector\.{key}"):
        Selection(["a", "b"], SelectorSettings(**arguments))
