"""`selector.screen`."""

import numpy as np
import pytest

import shotcaller
from shotcaller.report.verdict import describe_verdict
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, PartialWork, Request
from shotcaller.selection.settings import SelectorSettings

MEANS = {"best": 4, "second": 2, "third": 1.5, "fourth": 1.4, "bad": -20, "worse": -40}
GOALS = {"kn": {"tolerance": 0.5}, "sequential_halving": {"budget": 60}}


def score(request):
    seed = [list(MEANS).index(request.candidate), request.draw, request.until_epoch or 0]
    return MEANS[request.candidate] + 0.5 * np.random.default_rng(seed).normal()


def by_epoch(settings, logged=(), failing=()):
    asked = []

    def launch(requests):
        asked.extend(requests)
        return [Outcome.of(r, None if r in failing else score(r)) for r in requests]

    partial = PartialWork(epochs=dict.fromkeys(MEANS, 3))
    return run_selection(list(MEANS), settings, logged, launch, partial), asked


@pytest.mark.parametrize("method", ["paired", "race", "kn", "ttts", "sequential_halving"])
def test_clear_losers_get_one_run_and_are_named(method):
    functions = {name: lambda draw, n=name: score(Request(n, draw.index)) for name in MEANS}
    goal = GOALS.get(method, {})
    verdict = shotcaller.select(functions, method, screen=True, **goal)
    runs = {standing.name: standing.runs for standing in verdict.candidates if standing.screened}
    assert (verdict.best, runs["bad"], runs["worse"]) == ("best", 1, 1)
    assert verdict.candidates[-1].name == "worse"
    assert not runs.keys() & set(verdict.not_ruled_out)
    sentence = describe_verdict(verdict, SelectorSettings(method, **goal))
    assert sentence.endswith("bad, worse; no guarantee covers them.")


def test_a_stopped_run_is_never_counted_as_finished():
    verdict, asked = by_epoch(SelectorSettings(screen=True))
    worse = verdict.candidates[-1]
    assert [r for r in asked if r.candidate == "worse"] == [Request("worse", 0, until_epoch=1)]
    assert (worse.runs, worse.mean) == (0, None)
    assert worse.screened.endswith("behind after epoch 1")
    assert [r.until_epoch for r in asked if r.candidate == "best"][:4] == [1, 2, None, None]
    assert verdict.runs == sum(r.until_epoch is None for r in asked)


def test_a_run_that_fails_early_is_not_judged_or_tried_epoch_by_epoch():
    verdict, asked = by_epoch(SelectorSettings(screen=True), failing=[Request("best", 0, False, 1)])
    assert (verdict.best, verdict.candidates[0].failures) == ("best", 1)
    assert Request("best", 0, until_epoch=2) not in asked


@pytest.mark.parametrize("method", ["paired", "race"])
def test_a_screen_resumes_from_any_point(method):
    settings = SelectorSettings(method, screen=True)
    whole, asked = by_epoch(settings)
    for cut in range(1, len(asked), 3):
        resumed, again = by_epoch(settings, whole.outcomes[:cut])
        assert (resumed.candidates, again) == (whole.candidates, asked[cut:])


def test_the_race_does_not_use_the_draws_that_chose_its_field():
    verdict, _ = by_epoch(SelectorSettings("race", screen=True))
    best, second = verdict.candidates[:2]
    later = [run for run in verdict.outcomes if run.candidate == second.name and run.draw >= 2]
    lead = np.mean([score(Request("best", run.draw)) - run.score for run in later])
    assert verdict.guaranteed
    assert best.estimate - second.estimate == pytest.approx(lead)
