"""`shotcaller.select` with `tracking`."""

import os
import subprocess
import sys

import mlflow
import numpy as np
import pytest

import shotcaller as library

STORE = {"tracking.experiment": "mine"}


def recipes(calls):
    def recipe(quality):
        def run(draw):
            if str(len(calls)) == os.environ.get("INTERRUPT_AT"):
                raise KeyboardInterrupt
            calls.append((quality, draw))
            return quality + np.random.default_rng([draw.seed, int(99 * quality)]).normal(0, 0.02)

        return run

    return {"a": recipe(0.6), "b 'é'": recipe(0.64)}


@pytest.mark.long
def test_an_interrupted_selection_resumes_to_the_same_verdict_and_is_reported(
    shotcaller, monkeypatch
):
    expected, calls = [], []
    plain = library.select(recipes(expected))
    monkeypatch.setenv("INTERRUPT_AT", "4")
    assert library.select(recipes(calls), tracking=STORE).stop_reason == "interrupted"
    monkeypatch.delenv("INTERRUPT_AT")
    assert library.select(recipes(calls), tracking=STORE) == plain
    assert calls == expected

    report = shotcaller("report", "tracking.experiment=mine").result
    assert (report["best"], report["runs"], report["caveats"]) == (plain.best, plain.runs, [])
    assert report["selection_run_id"] is not None
    assert len(library.load_runs(STORE)) == plain.runs


@pytest.mark.slow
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
    assert (count(), count(), count(fixed_split=True)) == (2, 0, 2)  # `a` is another function
    assert count(tracking={"experiment": "mine", "reuse": False}) == 4
    assert (dict(os.environ), mlflow.get_tracking_uri(), mlflow.active_run()) == (*before, None)


def test_an_edited_function_does_not_win_on_its_old_scores(project, monkeypatch):
    monkeypatch.setattr("shotcaller.study.selecting.attach_report", lambda *arguments: None)
    monkeypatch.setenv("MY_TOKEN", "t0ken-of-mine")

    def best(a):
        def broken(draw):
            raise PermissionError(os.environ["MY_TOKEN"])

        functions = {"a": a, "b": lambda draw: 0.5, "c": broken}
        return library.select(functions, "non_adaptive_fb", budget=3, tracking=STORE).best

    assert (best(lambda draw: 0.9), best(lambda draw: 0.1)) == ("a", "b")
    assert list(library.load_runs(STORE)["candidate"]).count("b") == 1
    files = [path for path in project.rglob("*") if path.is_file()]
    assert not any(b"t0ken-of-mine" in path.read_bytes() for path in files)


@pytest.mark.slow
def test_the_command_says_that_it_leaves_them_out(shotcaller, no_torch):
    library.select(recipes([]), "non_adaptive_fb", budget=4, tracking=STORE)
    fake = ("plugins=[tests.fake_learner]", "model=fake", "trainer.max_epochs=0")
    assert shotcaller("train", "tracking.experiment=mine", *fake).code == 0
    assert (
        "Left out: 4 runs of `shotcaller.select`"
        in shotcaller("select", "tracking.experiment=mine").err
    )
    done = shotcaller("select", "tracking.experiment=mine", "selector.metric=score")
    assert {one["name"] for one in done.result["candidates"]} == set(recipes([]))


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
