"""`select FILE` with fake candidates: the verdict's costs, the time limit, and going on."""

import json
import signal
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from shotcaller.data.episodes import own_episode
from shotcaller.data.records import Example
from shotcaller.report.verdict import cheaper_rival
from shotcaller.runs import footprint
from shotcaller.selection.records import Gap, Standing, StopReason, Verdict
from shotcaller.selection.settings import SelectorSettings
from shotcaller.store import schema
from shotcaller.study.candidates import SweptCandidates
from shotcaller.study.field import Field
from tests.conftest import ROOT
from tests.survival.commands import read_until, started

FILE = str(ROOT / "examples/reviews/reviews.csv")
TUNED = {"model": "fake", "trainer.max_epochs": 1}


@pytest.fixture
def words(project, no_torch):
    candidates = {"weak": TUNED, "strong": TUNED | {"optim.lr": 0.1}}
    Path("f.yaml").write_text(yaml.safe_dump({"candidates": candidates}))
    return FILE, "field=f.yaml", "plugins=[tests.fake_learner]"


@pytest.mark.slow
def test_the_verdict_has_each_candidates_costs_and_the_next_command(shotcaller, words):
    done = shotcaller("select", *words, "selector.min_runs=3")
    assert (done.code, done.result["best"], done.result["guaranteed"]) == (0, "strong", True)
    for candidate in done.result["candidates"]:
        stored = next(Path("mlruns").glob("artifacts/*/artifacts/*/model.safetensors"))
        assert candidate["bytes"] == stored.stat().st_size
        assert candidate["ms_per_row"] > 0
    assert done.out.endswith("Next: shotcaller predict path=new.csv out=predictions\n")
    assert len(done.out.splitlines()) <= 20
    # The refit has taken the place of a run, perhaps of the one that was timed.
    again = shotcaller("select", *words, "selector.min_runs=3")
    assert again.result["runs_launched"] == 0
    assert again.result["candidates"] == done.result["candidates"]


@pytest.mark.slow
def test_time_is_kept_for_the_winners_test_and_the_same_command_goes_on(
    shotcaller, words, monkeypatch
):
    """With 60 Test rows of a minute each, an hour does not suffice for a second round."""
    monkeypatch.setattr(Field, "footprint", lambda *_: {"ms_per_row": 60_000, "bytes": 1})
    for runs in (2, 3):
        done = shotcaller("select", *words, "selector.max_hours=1")
        assert (done.code, done.result["stop_reason"]) == (0, "budget_spent")
        assert (len(done.result["runs"]), done.result["guaranteed"]) == (runs, False)
        assert done.result["test_mean"] is not None
        assert "may not be the best" in done.out and "same command goes on" in done.out
        assert "Not ruled out" not in done.out
    later = shotcaller("select", FILE, words[2], "model=fake", "trainer.max_epochs=0")
    assert "been scored on these Test rows before" in later.err


@pytest.mark.slow
def test_a_candidate_that_nobody_asked_for_is_left_out_if_it_is_refused(
    shotcaller, words, monkeypatch
):
    Path("f.yaml").write_text(
        "candidates: {lost: {model: fake, train_data.name: x}, ok: {model: fake}}"
    )
    quick = "selector.min_runs=1", "trainer.max_epochs=1"
    assert shotcaller("select", *words, *quick).code == 1

    def all_optional(self, jobs, launcher, usual=SweptCandidates.__init__):
        usual(self, [replace(job, is_optional=True) for job in jobs], launcher)

    monkeypatch.setattr(SweptCandidates, "__init__", all_optional)
    done = shotcaller("select", *words, *quick)
    assert (done.code, done.result["best"]) == (0, "ok")
    assert "Left out: lost (" in done.err


@pytest.mark.slow
def test_ctrl_c_leaves_a_leader_that_predicts(shotcaller, words):
    with started("select", *words, "selector.min_runs=99", "out=stopped") as process:
        read_until(process, "[run 4]")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    result = json.loads(Path("stopped/result.json").read_text())
    assert (result["best"], result["guaranteed"], result["refitted"]) == ("strong", False, False)
    Path("new.csv").write_text("text\nA fine kettle.\n")
    done = shotcaller("predict", "new.csv", "plugins=[tests.fake_learner]")
    assert done.code == 0, done.err
    assert done.result["run_id"] == result["best_run_id"]


def test_a_row_s_time_leaves_out_the_loading_and_the_cache(tmp_path, monkeypatch):
    learner, clock = SimpleNamespace(uses_cache=True, further_bytes=0), [0.0]

    def predict(episodes):
        loading = 0 if clock[0] else 30
        clock[0] += loading + (0 if learner.uses_cache else 0.004 * len(episodes[0].rows))

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    for name, size in {"head/head.json": 5, "start/model.safetensors": 70, "start/x.md": 9}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    episode = own_episode([Example("a", "")] * 1000, ())
    given = (
        learner,
        SimpleNamespace(predict=predict),
        episode,
        (tmp_path / "head", tmp_path / "start"),
    )
    assert footprint.footprint_tags(*given) == {schema.MS_PER_ROW: "4", schema.BYTES: "75"}
    assert learner.uses_cache
    (tmp_path / "head/config.json").touch()  # then the fit has stored a whole network
    assert footprint.footprint_tags(*given)[schema.BYTES] == "5"


@pytest.mark.parametrize(
    ("score", "ms", "gap", "is_open", "sentence"),
    [
        (0.89, 2, None, True, "b is 1 point behind and not ruled out. It is 10 times as fast."),
        (0.85, 2, Gap(-0.05, -0.2, 0.1, 10), True, "b is 5 points behind and not ruled out."),
        (0.85, 2, None, True, None),
        (0.89, 2, Gap(-0.01, -0.015, -0.005, 10), False, None),
        (0.89, 10, None, True, None),
    ],
)
def test_a_far_cheaper_rival_is_named_if_it_has_a_chance(score, ms, gap, is_open, sentence):
    leader = Standing("a", 10, 0, 0.9, 0.9, None, ms_per_row=20)
    rival = Standing("b", 10, 0, score, score, None, gap=gap, ms_per_row=ms)
    left = ("a", "b")[: 1 + is_open]
    verdict = Verdict(
        "a", 0.5, 20, StopReason.BUDGET_SPENT, (leader, rival), (), not_ruled_out=left
    )
    found = cheaper_rival(verdict, SelectorSettings(), in_points=True)
    assert found[1].startswith(sentence) if sentence else found is None


@pytest.mark.slow
def test_a_learning_curve_leaves_a_selection_current_and_is_listed_apart(shotcaller, words):
    assert shotcaller("select", *words, "selector.max_runs=2").code == 0
    one = FILE, words[-1], "model=fake", "trainer.max_epochs=1", "split_seed=7"
    assert shotcaller("train", *one, "suite.shots=2").code == 0
    exported = shotcaller("export", "out=model")
    assert (exported.code, "out of date" in exported.err) == (0, False)
    listed = shotcaller("runs")
    assert [run["shots"] for run in listed.result["runs"]][-2:] == [None, 2]
    assert ("Shots" in listed.out, listed.out.count("refitted")) == (True, 1)

    assert shotcaller("train", *one).code == 0
    assert "out of date (1 run added)" in shotcaller("export", "out=other").err
