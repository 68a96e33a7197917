"""The standing of a selection that is under way."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from shotcaller.console import err
from shotcaller.report import terminal
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, PartialWork, Progress
from shotcaller.selection.settings import SelectorSettings
from shotcaller.wording import listing

MEANS = {"top": 0.7, "near": 0.68, "low": 0.3, "last": 0.2}
NOISE = np.random.default_rng(0).normal(0, 0.03, (4, 500))
HALFWAY = Progress(("a", "[b]", "c"), "[b]", ("[b]", "a"), 5, 0, 0, 7, False, 100.0, 140.0)


def launch(requests):
    for request in requests:
        luck = NOISE[list(MEANS).index(request.candidate), request.draw]
        yield Outcome.of(request, MEANS[request.candidate] + luck)


def watched(partial=PartialWork(), logged=(), **settings):  # noqa: B008
    seen, selector = [], SelectorSettings(**settings)
    verdict = run_selection(list(MEANS), selector, logged, launch, partial, seen.append)
    assert verdict == run_selection(list(MEANS), selector, logged, launch, partial)
    return seen, verdict


@pytest.mark.parametrize("method", ["paired", "ttts", "race", "kn"])
def test_watching_changes_no_verdict_and_counts_every_run(method):
    seen, verdict = watched(method=method, max_runs=40, tolerance=0.01)
    assert (seen[0].leader, seen[-1].leader) == (None, verdict.best)
    assert {progress.runs for progress in seen} == set(range(verdict.runs + 1))
    assert {progress.runs + progress.most_left for progress in seen} == {40}


def test_halving_drops_half_of_the_field():
    seen, _ = watched(method="sequential_halving", budget=16)
    assert {len(p.still_in) for p in seen if p.runs < 8} == {4}
    assert {frozenset(p.still_in) for p in seen if 8 <= p.runs < 16} == {frozenset(["top", "near"])}


def test_a_race_on_slices_counts_slices_and_drops_the_beaten():
    partial = PartialWork(frozenset(MEANS), slices_per_run=5)
    seen, verdict = watched(partial, method="race", max_runs=100)
    assert {(p.runs, p.slices + p.most_left) for p in seen} == {(0, 500)}
    assert seen[-1].still_in == ("top", "near")
    assert seen[-1].slices == len(verdict.outcomes) - 2


def test_the_pace_is_that_of_new_runs_alone():
    logged = [Outcome(name, 0, mean) for name, mean in MEANS.items()]
    seen, _ = watched(logged=logged, method="non_adaptive_fb", budget=12)
    assert (seen[0].runs, seen[0].seconds_left) == (4, None)
    for progress in seen[1:]:
        pace = progress.seconds / (progress.runs - 4)
        assert progress.seconds_left == pytest.approx(pace * (12 - progress.runs))


def test_without_a_terminal_there_is_a_line_now_and_then(caplog):
    with caplog.at_level(logging.INFO, "shotcaller"), terminal.in_lines() as show:
        show(replace(HALFWAY, leader=None))
        for seconds in (100, 110, 129, 180):
            show(replace(HALFWAY, seconds=seconds))
    line = "[b] leads, 2 of 3 still in; 5 runs done, at most 7 runs left (about 2 min)."
    assert caplog.messages == [f"Standing after {time}: {line}" for time in ("100 s", "3 min")]


def test_names_with_commas_stay_apart():
    assert listing(["t5, question", "gpt2", "opt"], 2) == "t5, question; gpt2 and 1 more"


def test_a_terminal_has_a_panel(monkeypatch, capsys):
    monkeypatch.setattr(err, "_force_terminal", True)
    monkeypatch.setattr(err, "_environ", {"TERM": "xterm"})
    monkeypatch.setattr(err, "is_interactive", True)
    with terminal.in_terminal() as show:
        show(HALFWAY)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("2 of 3: [b], a", "5 runs done", "about 2 min left"))
