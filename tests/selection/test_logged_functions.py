"""`shotcaller.select` with `tracking`."""

import os
import subprocess
import sys

import mlflow
import numpy as np
import pytest

import shotcaller as library

STORE = {"tracking.experiment": "mine"}


def recipes(calls, interrupt_at=None):
    def recipe(quality):
        def run(draw):
            if len(calls) == interrupt_at:
                raise KeyboardInterrupt
            calls.append((quality, draw))
            return quality + np.random.default_rng([draw.seed, int(99 * quality)]).normal(0, 0.02)

        return run

    return {"a": recipe(0.6), "b 'é'": recipe(0.64)}


@pytest.mark.slow
def test_an_interrupted_selection_resumes_to_the_same_verdict_and_is_reported(shotcaller):
    expected, calls = [], []
    plain = library.select(recipes(expected))
    assert library.select(recipes(calls, 4), tracking=STORE).stop_reason == "interrupted"
    assert library.select(recipes(calls), tracking=STORE) == plain
    assert calls == expected

    report = shotcaller("report", "tracking.experiment=mine").result
    assert (report["best"], report["runs"], report["caveats"]) == (plain.best, plain.runs, [])
    assert report["selection_run_id"] is not None
    assert len(library.load_runs(STORE)) == plain.runs


def test_only_scored_runs_on_the_same_draws_are_reused_and_the_host_is_left_alone(
    project, monkeypatch
):
    monkeypatch.setattr("shotcaller.study.selecting.attach_report", lambda *arguments: None)
    calls = []

    def count(candidates=(), tracking=STORE, **arguments):
        calls.clear()
        candidates = recipes(calls) | dict(candidates)
        library.select(candidates, "non_adaptive_fb", budget=4, tracking=tracking, **arguments)
        return len(calls)

    before = dict(os.environ), mlflow.get_tracking_uri()
    assert count({"a": lambda draw: 1 / draw.seed}) == 2
    assert (count(), count(), count(fixed_split=True)) == (1, 0, 2)
    assert count(tracking={"experiment": "mine", "reuse": False}) == 4
    assert (dict(os.environ), mlflow.get_tracking_uri(), mlflow.active_run()) == (*before, None)


@pytest.mark.parametrize("tracking", ["mine", {"experimnet": "mine"}, {"experiment": ""}])
def test_bad_tracking_settings_are_refused_before_any_run(tracking):
    with pytest.raises(library.ShotcallerError, match="tracking takes the keys"):
        library.select({"a": pytest.fail}, tracking=tracking)


@pytest.mark.slow
def test_without_tracking_mlflow_is_not_imported():
    script = """
import sys, shotcaller, hydra_plugins._shotcaller_sweep
shotcaller.select({"a": lambda draw: 1})
assert "mlflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
