"""The race by runs and by slices, and the guarantee that follows any method."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import shotcaller
from shotcaller import Verdict
from shotcaller.report.verdict import describe_verdict, rounded_up
from shotcaller.selection.driver import run_selection
from shotcaller.selection.policy import _upper_bound
from shotcaller.selection.race import DrawContest
from shotcaller.selection.records import Outcome, PartialWork
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import Selection

RACE = SelectorSettings("race", tolerance=1.0)
CLOSE = {"a": 0, "b": 0.2, "c": 0.1, "d": -0.3, "e": -3}


class Scores:
    """A fixed table of runs, and another of slices that are noisier."""

    def __init__(self, means, seed=0):
        rng = np.random.default_rng(seed)
        noise = np.array([[1], [1.5]])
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


def finding(verdict):
    return verdict.best, verdict.stop_reason, verdict.gap_bound, set(verdict.not_ruled_out)


@pytest.mark.parametrize("noise", [stats.norm(scale=3), stats.t(2), stats.uniform(-1, 2)])
def test_a_bet_is_fair_at_the_true_gap_and_gains_from_a_head_start(noise):
    contest = DrawContest((2,), 0.1, 0.05)
    for scores in ([1.0, 0.0], [0.7, 0.4], [0.2, 0.3]):
        bets = contest.play(np.array(scores)).bets

    def mean_payoff(head_start, gap=0.4):
        def payoff(luck):
            return replace(bets, difference=luck - gap).payoff(head_start)[0, 1] * noise.pdf(luck)

        return integrate.quad(payoff, *noise.support())[0]

    assert mean_payoff(0.4) == pytest.approx(1, abs=1e-6)
    assert mean_payoff(0.3) < 0.999


def test_the_fund_against_the_best_stays_at_one_on_average():
    rng = np.random.default_rng(0)
    contest = DrawContest((20_000, 4), 0.0, 1e-9)
    for _ in range(6):
        contest.play(rng.normal(size=(20_000, 4)) * [1, 3, 0.3, 1])
    funds = contest._accounts.sum(axis=1)
    assert funds.std() > 0.5
    assert funds.mean(axis=0) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("tolerance", [0.0, 0.5])
def test_the_best_is_seldom_beaten_in_the_hardest_case(tolerance):
    """Every rival trails by just the tolerance. A large p makes a fault in the proof show."""
    rng, races, risk = np.random.default_rng(0), 1000, 0.3
    contest, wrong = DrawContest((races, 5), tolerance, risk), 0
    for _ in range(80):
        contest.play(rng.normal(size=contest.leader.shape) + np.eye(5)[2] * tolerance)
        wrong += (beaten := ~contest.playing[:, 2]).sum()
        contest.keep_only(~beaten & ~contest.is_over)
    assert risk / 4 < wrong / races < risk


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


def test_the_bound_after_any_method_is_students():
    differences = np.array([0.1, -0.4, 0.0])
    interval = stats.ttest_1samp(differences, 0, alternative="less").confidence_interval(0.99)
    assert _upper_bound(differences, 0.04) == pytest.approx(interval.high)
    assert _upper_bound(np.full(3, -1.0), 0.04) == np.inf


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


@pytest.mark.parametrize("sliceable", ["", "abcde", "ade"])
def test_a_killed_race_goes_on_to_the_same_verdict(sliceable):
    whole, scores = Scores(CLOSE).select(sliceable=sliceable), Scores(CLOSE)
    kept = whole.outcomes[: len(whole.outcomes) // 2][::-1]
    assert scores.select(sliceable=sliceable, logged=kept) == whole
    assert len(scores.asked) == len(whole.outcomes) - len(kept)


def test_only_those_that_can_be_sliced_are():
    mixed = Scores({"trained": 1, "a": 0, "b": -4, "c": -6}).select(sliceable="abc")
    work = {standing.name: (standing.runs, standing.slices) for standing in mixed.candidates}
    assert (mixed.best, mixed.guaranteed) == ("trained", True)
    assert work["trained"][1] == 0
    assert work["c"][0] == 1 < work["c"][1]
    untrained = Scores({"a": 0, "b": -4}).select(sliceable="ab")
    assert (untrained.best, untrained.runs) == ("a", 0)
    assert "slices" in describe_verdict(untrained, RACE)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_slices_that_fail(bad):
    scores = Scores({"flaky": 100, "steady": 96, "broken": 200})
    scores.of["flaky"][1, ::3] = scores.of["broken"][1] = bad
    verdict = scores.select(sliceable=scores.of)
    flaky, _, broken = verdict.candidates
    assert (flaky.name, flaky.mean) == ("flaky", pytest.approx(100, abs=2))
    assert flaky.failures > 0 and verdict.guaranteed
    assert broken.retired.startswith("3 of 3 slices failed")


def test_a_late_retirement_brings_back_those_it_beat_and_voids_the_guarantee():
    scores = Scores({"doomed": 30, "twin": 30, "x": 0, "y": 8})
    scores.of["doomed"][0, 12:] = scores.of["twin"][0, 12:] = np.nan
    settings = SelectorSettings("race")
    verdict = scores.select(settings)
    assert (verdict.best, verdict.stop_reason, verdict.guaranteed) == ("y", "confident", False)
    assert "not guaranteed" in (sentence := describe_verdict(verdict, settings))
    assert "if score differences are Gaussian: of those left, no rival leads it" in sentence


def test_a_guarantee_names_what_it_assumes():
    scores, symmetric = Scores({"a": 3, "b": 0}), "at p = 0.05 if score differences are symmetric"
    assert describe_verdict(scores.select(), RACE).endswith(f"guaranteed {symmetric}.")
    cut_short = SelectorSettings("race", max_runs=60)
    unsure = Scores({"a": 0, "b": 0}).select(cut_short)
    assert f"Guaranteed {symmetric}: no rival" in describe_verdict(unsure, cut_short)
    paired = SelectorSettings()
    assert "are Gaussian: no rival leads it" in describe_verdict(scores.select(paired), paired)
    on_rows = shotcaller.select_on_rows({"a": np.ones_like, "b": np.zeros_like}, rows=100)
    assert describe_verdict(on_rows, RACE).endswith("guaranteed at p = 0.05.")


def test_a_tie_ends_as_a_tie():
    settings = SelectorSettings("race", max_runs=150)
    verdict = Scores({"a": 0, "b": 0, "c": -5}).select(settings)
    assert (verdict.stop_reason, verdict.guaranteed) == ("run_limit", False)
    assert set(verdict.not_ruled_out) == {"a", "b"}
    assert 0 < verdict.gap_bound < 1
    assert "cannot be told apart" in describe_verdict(verdict, settings)


def test_paired_calls_its_posterior_a_posterior_and_says_what_is_guaranteed():
    scores = {"a": [0.61, 0.72, 0.64], "b": [0.603, 0.71, 0.627]}
    verdict = shotcaller.select({n: lambda draw, n=n: scores[n][draw.index] for n in scores})
    lead = stats.ttest_rel(scores["b"], scores["a"], alternative="less")
    assert verdict.gap_bound == pytest.approx(lead.confidence_interval(1 - 0.05 / 4).high)
    assert describe_verdict(verdict, SelectorSettings()).split(" of ")[0].endswith("probability")
    assert describe_verdict(verdict, SelectorSettings(), True).endswith("more than 0.075 points.")


def test_a_bound_is_rounded_up():
    assert [rounded_up(x) for x in (0.801, 0.8, 100 * 0.007, 1234)] == [
        "0.81",
        "0.8",
        "0.7",
        "1300",
    ]


@pytest.mark.parametrize("accuracy", [0, 0.7, 1])
def test_ties_on_small_slices_do_not_hide_a_rare_lead(accuracy):
    """The best alone is right on one row in 100, so most slices of 16 rows tie."""
    rng, races = np.random.default_rng(0), 500
    contest = DrawContest((races, 2), tolerance=0.0099, risk=0.05)
    ended, wrong = np.zeros((2, races), dtype=bool)
    while not ended.all():
        shares = [0.01, 0.99 * accuracy, 0.99 * (1 - accuracy)]
        best_alone, both, _ = rng.multinomial(16, shares, races).T
        contest.play(np.stack([both, both + best_alone], axis=-1) / 16)
        wrong |= contest.is_over & ~ended & contest.leader[:, 0]
        ended |= contest.is_over
    assert wrong.mean() <= 0.05
