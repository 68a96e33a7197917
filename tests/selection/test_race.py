"""The race by runs and by slices, and the bound that follows any method."""

import errno
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import shotcaller
from shotcaller import Verdict
from shotcaller.report.verdict import describe_verdict, rounded_up
from shotcaller.selection.bounds import level
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, PartialWork
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import Selection

RACE = SelectorSettings(tolerance=1.0, max_runs=600)
CLOSE = {"a": 0, "b": 0.2, "c": 0.1, "d": -0.3, "e": -3}


class Scores:
    """A fixed table of runs, and another of slices that are noisier."""

    def __init__(self, means, seed=0, noise=1.0):
        rng = np.random.default_rng(seed)
        noise = noise * np.array([[1], [1.5]])
        self.of = {name: mean + noise * rng.normal(size=(2, 3000)) for name, mean in means.items()}
        self.asked = []

    def outcome(self, request):
        self.asked.append(request)
        return Outcome.of(request, self.of[request.candidate][int(request.is_slice), request.draw])

    def select(self, settings=RACE, sliceable="", logged=()):
        partial = PartialWork(frozenset(sliceable), slices_per_run=4)
        return run_selection(list(self.of), settings, logged, self.launch, partial)

    def launch(self, requests):
        return map(self.outcome, requests)

    def logged(self, draws, split=lambda draw: None):
        return [
            Outcome(name, draw, scores[0, draw], split=split(draw))
            for name, scores in self.of.items()
            for draw in draws
        ]


def finding(verdict):
    return verdict.best, verdict.stop_reason, verdict.gap_bound, set(verdict.not_ruled_out)


def runs(verdict):
    return {standing.name: standing.runs for standing in verdict.candidates}


@pytest.mark.parametrize("risk", [0.3, 0.05, 0.007])
def test_all_looks_together_err_less_often_than_the_risk(risk):
    """Gaussian walks, by plain arithmetic. The lower limit keeps the levels from being timid."""
    draws = np.arange(1, 301)
    values = np.random.default_rng(0).standard_normal((30_000, 300), dtype=np.float32)
    means = values.cumsum(axis=1) / draws
    squares = ((values**2).cumsum(axis=1) - draws * means**2)[:, 2:]
    t = means[:, 2:] / np.sqrt(squares / (draws * (draws - 1))[2:])
    limits = [-special.stdtrit(count - 1, level(count, risk)) for count in draws[2:]]
    assert risk / 3 < (t > limits).any(axis=1).mean() < 0.8 * risk


@pytest.mark.parametrize("others", [[], [-0.5] * 3, [-5] * 3])
def test_a_rival_just_beyond_the_tolerance_seldom_wins(others):
    """A large p makes a fault show."""
    means = dict(zip("abcde", [0, -0.5, *others], strict=False))
    settings = SelectorSettings(p_value=0.3, tolerance=0.499)
    verdicts = [Scores(means, seed).select(settings) for seed in range(200)]
    assert 0.02 < np.mean([one.guaranteed and one.best != "a" for one in verdicts]) < 0.3


@pytest.mark.parametrize("method", ["race", "paired"])
def test_the_gap_bound_holds_whenever_it_stops(method):
    settings = SelectorSettings(method, p_value=0.2, budget=24)
    means = {"a": 0, "b": 0.4}
    verdicts = [Scores(means, seed).select(settings) for seed in range(40)]
    bounded = [verdict for verdict in verdicts if verdict.gap_bound is not None]
    assert len(bounded) > 30
    assert np.median([verdict.gap_bound for verdict in bounded]) < 2
    assert sum(0.4 - means[verdict.best] > verdict.gap_bound for verdict in bounded) <= 8
    assert any(verdict.guaranteed for verdict in verdicts) == (method == "race")


def test_paired_calls_its_posterior_a_posterior_and_has_students_bound():
    scores = {"a": [0.61, 0.72, 0.64], "b": [0.603, 0.71, 0.627]}
    functions = {n: lambda draw, n=n: scores[n][draw.index] for n in scores}
    verdict, paired = shotcaller.select(functions, "paired"), SelectorSettings("paired")
    lead = stats.ttest_rel(scores["b"], scores["a"], alternative="less")
    assert verdict.gap_bound == pytest.approx(lead.confidence_interval(1 - level(3, 0.05)).high)
    assert "with a posterior probability of" in describe_verdict(verdict, paired)
    assert describe_verdict(verdict, paired, True).endswith(
        "With 95% confidence, no rival leads it by more than 1 point on new draws like these."
    )


def test_the_bound_is_the_end_of_a_rivals_gap_in_either_direction():
    scores = Scores(CLOSE)
    higher = scores.select()
    scores.of = {name: -its for name, its in scores.of.items()}
    lower = scores.select(replace(RACE, maximize=False))
    assert finding(lower) == finding(higher)
    assert 0 < higher.gap_bound == max(one.gap.high for one in higher.candidates[1:]) <= 1
    assert lower.gap_bound == max(-one.gap.low for one in lower.candidates[1:])


@pytest.mark.parametrize("sliceable", ["", "abcde", "ade"])
@pytest.mark.parametrize("seed", range(2))
def test_workers_and_the_order_of_ending_change_nothing(sliceable, seed):
    serial, scores = Scores(CLOSE, seed).select(sliceable=sliceable), Scores(CLOSE, seed)
    partial = PartialWork(frozenset(sliceable), slices_per_run=4)
    selection = Selection(list(CLOSE), replace(RACE, batch_size=7), partial=partial)
    rng, waiting, busiest = np.random.default_rng(seed), [], 0
    while not isinstance(step := selection.ask(), Verdict):
        waiting += step
        busiest = max(busiest, len(waiting))
        selection.tell(scores.outcome(waiting.pop(rng.integers(len(waiting)))))
    assert busiest >= 7
    assert serial.guaranteed
    assert finding(step) == finding(serial)


@pytest.mark.parametrize("sliceable", ["", "ade"])
def test_more_workers_than_the_limit_has_runs_do_not_spend_it_on_losers(sliceable):
    serial = Scores(CLOSE).select(sliceable=sliceable)
    crowded = Scores(CLOSE).select(replace(RACE, batch_size=1000), sliceable=sliceable)
    assert serial.guaranteed
    assert finding(crowded) == finding(serial)


@pytest.mark.parametrize("sliceable", ["", "abcde", "ade"])
def test_a_killed_race_goes_on_to_the_same_verdict(sliceable):
    whole, scores = Scores(CLOSE).select(sliceable=sliceable), Scores(CLOSE)
    kept = whole.outcomes[: len(whole.outcomes) // 2][::-1]
    assert scores.select(sliceable=sliceable, logged=kept) == whole
    assert len(scores.asked) == len(whole.outcomes) - len(kept)


def test_only_those_that_can_be_sliced_are():
    mixed = Scores({"trained": 1, "a": 0, "b": -4, "c": -60}).select(sliceable="abc")
    work = {standing.name: (standing.runs, standing.slices) for standing in mixed.candidates}
    assert (mixed.best, mixed.guaranteed) == ("trained", True)
    assert work["trained"][1] == 0
    assert work["c"][0] == 0 < work["c"][1]
    untrained = Scores({"a": 0, "b": -4}).select(sliceable="ab")
    assert (untrained.best, untrained.runs) == ("a", 0)
    assert "slices" in describe_verdict(untrained, RACE)


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("rivals", [1, 7])
def test_a_hopeless_rival_costs_five_runs_at_most_and_the_winner_ten(noise, rivals):
    for seed in range(10):
        means = {"best": 0.9} | dict.fromkeys("abcdefg"[:rivals], 0.6)
        counts = runs(Scores(means, seed, noise).select(SelectorSettings()))
        assert counts.pop("best") == 10
        assert max(counts.values()) <= 5


def test_a_leader_with_too_few_runs_is_no_winner():
    scores, few = Scores({"a": 30, "b": 0}), SelectorSettings(max_runs=12)
    verdict = scores.select(few)
    assert finding(verdict) == ("a", "run_limit", None, {"a", "b"})
    assert "A claim takes 10 draws of the leader, and it has" in describe_verdict(verdict, few)
    assert scores.select(replace(few, min_runs=5)).guaranteed
    assert runs(scores.select(SelectorSettings(min_runs=100)))["a"] == 100


def test_the_verdict_says_how_sure_about_what_and_what_it_can_have_missed():
    verdict = Scores({"a": 30, "b": 0, "c": 0}).select()
    assert stats.binom(10, verdict.rarest_seen).pmf(0) == pytest.approx(0.05 / 2)
    assert describe_verdict(verdict, RACE).endswith(
        "With 95% confidence, no rival leads it on new draws like these, though its 10 draws can "
        "have missed an outcome rarer than 31%."
    )
    fixed = replace(RACE, fixed_split=True)
    assert "with this split" in describe_verdict(Scores({"a": 30, "b": 0}).select(fixed), fixed)
    on_rows = shotcaller.select_on_rows({"a": np.ones_like, "b": np.zeros_like}, rows=100)
    assert describe_verdict(on_rows, RACE).endswith("no rival leads it on all of these rows.")


def test_a_late_collapse_brings_a_settled_rival_back():
    scores = Scores({"brittle": 0.9, "steady": 0.85}, noise=0.001)
    assert runs(scores.select(SelectorSettings()))["steady"] < 6
    scores.of["brittle"][0, 7::2] = 0.5
    assert scores.select(SelectorSettings()).best == "steady"


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("fault", ["nan", "raise"])
def test_a_failed_run_counts_as_the_worst_score_so_far(sign, fault):
    def flaky(draw):
        if draw.index % 3 == 1:
            return np.nan if fault == "nan" else 1 / 0
        return sign * 0.9

    field = {"flaky": flaky, "steady": lambda _: sign * 0.8, "poor": lambda _: sign * 0.1}
    verdict = shotcaller.select(field, maximize=sign > 0, tolerance=0.01, max_runs=300)
    assert (verdict.best, verdict.guaranteed, verdict.failure_score) == ("steady", True, sign * 0.1)
    its = next(standing for standing in verdict.candidates if standing.name == "flaky")
    assert its.mean == pytest.approx(sign * (0.9 - 0.8 * its.failures / its.runs))
    assert shotcaller.select(field, "paired", maximize=sign > 0).best == "flaky"


def test_a_full_disk_counts_against_nobody():
    def unlucky(draw):
        if draw.index in (0, 1, 2, 5):
            raise OSError(errno.ENOSPC, "it is full")
        return 0.9

    verdict = shotcaller.select({"unlucky": unlucky, "b": lambda _: 0.8, "c": lambda _: 0.1})
    assert (verdict.best, verdict.guaranteed, verdict.failure_score) == ("unlucky", True, None)
    assert (verdict.candidates[0].mean, runs(verdict)["unlucky"]) == (pytest.approx(0.9), 14)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_slices_that_fail(bad):
    scores = Scores({"flaky": 100, "steady": 96, "poor": 0, "broken": 200})
    scores.of["flaky"][1, ::3] = scores.of["broken"][1] = bad
    verdict = scores.select(sliceable=scores.of)
    assert (verdict.best, verdict.guaranteed) == ("steady", True)
    assert verdict.candidates[-1].retired.startswith("3 of 3 slices failed")


def test_a_late_retirement_brings_back_those_it_beat():
    scores = Scores({"doomed": 30, "twin": 30, "x": 0, "y": 8})
    scores.of["doomed"][0, 12:] = scores.of["twin"][0, 12:] = np.nan
    verdict = scores.select(SelectorSettings())
    assert finding(verdict) == ("y", "confident", 0, {"y"})
    assert "no rival that is left" in describe_verdict(verdict, SelectorSettings())


def test_the_last_one_standing_plays_its_ten_draws_too():
    scores = Scores({"broken": np.nan, "sound": 0})
    assert runs(scores.select()) == {"sound": 10, "broken": 3}


def test_a_tie_ends_as_a_tie_after_thirty_runs_for_each():
    verdict = Scores({"a": 0, "b": 0, "c": -5}).select(SelectorSettings())
    assert (verdict.stop_reason, verdict.guaranteed, verdict.runs) == ("run_limit", False, 90)
    assert set(verdict.not_ruled_out) == {"a", "b"}
    assert 0 < verdict.gap_bound < 1
    assert "cannot yet be told from" in describe_verdict(verdict, SelectorSettings())


def test_a_budget_goes_to_the_likely_winners():
    means = {"a": 1, "b": 0.8} | dict.fromkeys("cdefgh", -3)
    verdicts = [Scores(means, seed).select(SelectorSettings(budget=40)) for seed in range(10)]
    assert all(one.runs == 40 and not one.guaranteed for one in verdicts)
    assert np.mean([runs(one)["a"] + runs(one)["b"] for one in verdicts]) > 24


@pytest.mark.parametrize("budget", [40, 200])
def test_a_hopeless_rival_does_not_cost_a_budget_its_bound(budget):
    verdict = Scores({"a": 0, "b": 0, "c": -30}).select(SelectorSettings(budget=budget))
    assert 0 < verdict.gap_bound < 2
    assert set(verdict.not_ruled_out) == {"a", "b"}


def test_bad_luck_on_draws_that_it_plays_alone_does_not_unseat_the_leader():
    scores = Scores({"a": 5, "b": 0}, noise=0.01)
    scores.of = {name: its - 60 * (np.arange(3000) > 2) for name, its in scores.of.items()}
    assert scores.select(SelectorSettings(budget=9)).best == "a"


def test_logged_runs_count_whatever_their_gaps():
    scores = Scores({"a": 0, "b": 5, "c": 2})
    logged = [one for one in scores.logged(range(14)) if (one.candidate, one.draw) != ("b", 0)]
    verdict = run_selection(list(scores.of), SelectorSettings(), logged)
    assert (verdict.best, verdict.guaranteed, verdict.runs) == ("b", True, 41)


@pytest.mark.parametrize("method", ["race", "paired"])
def test_the_runs_on_one_split_are_one_measurement(method):
    scores, settings = Scores({"a": 1, "b": 0}), SelectorSettings(method)
    on_two = run_selection("ab", settings, scores.logged(range(40), lambda draw: str(draw % 2)))
    assert (on_two.guaranteed, on_two.gap_bound) == (False, None)

    on_ten = run_selection("ab", settings, scores.logged(range(40), lambda draw: str(draw % 10)))
    by_split = (scores.of["b"] - scores.of["a"])[0, :40].reshape(4, 10).mean(axis=0)
    bound = stats.ttest_1samp(by_split, 0, alternative="less").confidence_interval(
        1 - level(10, 0.05)
    )
    assert on_ten.candidates[1].gap.high == pytest.approx(bound.high)


def test_a_bound_is_rounded_up():
    bounds = (0.801, 0.8, 100 * 0.007, 1234)
    assert list(map(rounded_up, bounds)) == ["0.81", "0.8", "0.7", "1300"]


def test_ties_do_not_hide_a_rare_lead():
    """The best alone is right on one row in 100, so most draws of 16 rows tie."""
    wrong = 0
    for seed in range(100):
        alone, both, _ = np.random.default_rng(seed).multinomial(16, [0.01, 0.7, 0.29], 60).T
        scores = Scores({"best": 0, "rival": 0})
        scores.of = {"best": [(both + alone) / 16], "rival": [both / 16]}
        scores.of = {name: np.array(its) for name, its in scores.of.items()}
        verdict = scores.select(SelectorSettings(tolerance=0.0099, seed=seed))
        wrong += verdict.guaranteed and verdict.best == "rival"
    assert wrong <= 5
