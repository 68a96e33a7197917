"""Races and screens of fake candidates, through the command line into a real store."""

import signal
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

import psutil
import pytest

from shotcaller import load_runs
from shotcaller.data import starter
from shotcaller.data.episodes import drawn_episodes
from shotcaller.selection.screen import Screen
from shotcaller.store.schema import SLICE_SCORE
from shotcaller.study.slices import LiveSlices
from shotcaller.workers import run_client
from tests.cluster.launching import two_workers
from tests.study.slicing import suite_and_slicer
from tests.survival.commands import FAKE, Logged, is_alive, read_until, started, wait_until

pytestmark = pytest.mark.usefixtures("no_torch")

# Both tasks are scored by accuracy, so a slice is smaller than a run.
BY_ACCURACY = "suite.dev=[starter-everyday_objects,starter-verb_agreement]"
RACE = (*FAKE, "selector=race", "selector.slice_rows=3", "selector.tolerance=0.3")
UNTUNED = (*RACE, "trainer.max_epochs=0")
THREE = "prompt.k=0,1,2"
SCREEN = (
    *FAKE,
    "trainer.max_epochs=3",
    "selector=paired",
    "selector.screen=true",
    "eval.score_test=false",
)
# However fast the machine is, the command halts in mid-race, with its first two rounds saved.
HALT_IN_MID_RACE = """
import signal
from shotcaller.store.partial import SliceLog

def add(self, outcome, usual=SliceLog.add):
    usual(self, outcome)
    if outcome.draw < 2:
        self.save()
    if outcome.draw == 4:
        signal.raise_signal(signal.SIGSTOP)

SliceLog.add = add
"""


def table(result, kind="slices"):
    return {(piece["candidate"], piece["draw"]): piece["score"] for piece in result[kind]}


def verdict(result):
    return [result[key] for key in ("verdict", "gap_bound", "not_ruled_out")]


def untuned_score(episodes):
    return resolve_name("tests.fake_learner:FakeModel")().score(episodes).mean


def forks():
    """The processes that this one's run servers have started."""
    return [fork for s in run_client._idle for fork in psutil.Process(s._process.pid).children()]


@pytest.mark.slow
def test_a_race_scores_shared_slices_and_every_command_reads_them(shotcaller, project):
    done = shotcaller("select", *UNTUNED, THREE, "prompt.balanced=true")
    raced, store = done.result, Logged(project / "mlruns")
    assert (done.code, raced["guaranteed"], raced["runs"]) == (0, True, [])
    assert len(done.err.splitlines()) < 10 < len(raced["slices"])
    assert f"on slices of {raced['slice_rows']} rows a task" in done.out
    assert (raced["about"], raced["caveats"]) == ("rows", [])
    assert all(standing["seconds"] > 0 for standing in raced["candidates"])
    assert not forks()

    two_shot = next(name for name, _ in table(raced) if "k=2" in name)
    _, slicer = suite_and_slicer(*UNTUNED, "prompt.k=2")
    for number in range(3):
        episodes = slicer.episodes(number, 2, balanced=True)
        assert table(raced)[two_shot, number] == pytest.approx(untuned_score(episodes))

    [winner] = store.runs()
    assert len(store.runs("slices")) == 3
    assert raced["best_run_id"] == winner.info.run_id
    assert winner.data.metrics["test/mean"] == raced["test_mean"]
    assert list(load_runs()["run_id"]) == [winner.info.run_id]

    report = shotcaller("report").result
    assert (report["selection_run_id"], report["notes"]) == (raced["run_id"], [])
    assert (report["slices"], report["guaranteed"]) == (len(raced["slices"]), True)
    assert "Seconds" in Path("out/tables/candidates.csv").read_text()
    assert shotcaller("compare").result["difference"] == report["runner_up"]["difference"]
    gap = report["candidates"][1]["difference"]["value"]
    assert report["runner_up"]["difference"]["value"] == pytest.approx(-gap)
    exported = shotcaller("export").result
    assert (exported["run_id"], exported["selection"]["settled"]) == (winner.info.run_id, True)

    replayed = shotcaller("select", "selector.tolerance=0.3").result
    assert (verdict(replayed), table(replayed)) == (verdict(raced), table(raced))
    assert replayed["best_run_id"] == winner.info.run_id
    assert "selector=race reads them" in shotcaller("select", "selector=paired").err

    # On a busy machine the store has more slices than the race used, since it scored ahead.
    [kept] = [run for run in store.runs("slices") if run.data.params["prompt.k"] == "2"]
    stored = {(two_shot, number) for number, _ in store.curves(kept.info.run_id)[SLICE_SCORE]}
    others = shotcaller("select", *UNTUNED, "prompt.k=2,3", "prompt.balanced=true").result
    known = stored & table(others).keys()
    assert others["slices_reused"] == len(known) > 0
    assert len(store.runs("slices")) == 4


@pytest.mark.slow
def test_the_leaders_are_compared_on_the_slices_that_the_race_used(shotcaller, project):
    words = (*UNTUNED, "prompt.k=1,2", "selector.max_runs=8", "eval.score_test=false")
    raced, store = shotcaller("select", *words).result, Logged(project / "mlruns")
    for run, score in zip(store.runs("slices"), (0, 1), strict=True):
        store.client.log_metric(run.info.run_id, SLICE_SCORE, score, step=1000)  # scored ahead
    assert shotcaller("compare").result["slices"] == len(raced["slices"]) / 2
    report = shotcaller("report").result
    gap = report["candidates"][1]["difference"]["value"]
    assert report["runner_up"]["difference"]["value"] == pytest.approx(-gap)


def test_an_untuned_run_scores_only_the_fresh_episode(shotcaller, project):
    run = shotcaller("train", *FAKE, "trainer.max_epochs=0", "eval.score_test=false").result
    tasks = [t for t in starter.dev_tasks() if t.name.endswith(("news_topic", "verb_agreement"))]
    fresh = untuned_score(drawn_episodes(tasks, 2, 6, 0, True))
    assert run["dev_fresh"] == run["dev_mean"] == pytest.approx(fresh)
    files = project / "mlruns/artifacts" / run["run_id"] / "artifacts/predictions"
    assert (files / "dev.jsonl").read_text() == (files / "dev_fresh.jsonl").read_text()


@pytest.mark.slow
def test_a_killed_race_continues_to_the_same_verdict_on_workers(shotcaller, project):
    words = (*UNTUNED, THREE, "selector.tolerance=0", "selector.max_runs=45")
    undisturbed = shotcaller("select", *words, "tracking.experiment=other").result
    with started("select", *words, prelude=HALT_IN_MID_RACE) as command:
        read_until(command, "on slices of")
        wait_until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
        family = psutil.Process(command.pid).children(recursive=True)
        command.kill()
        assert command.wait() == -signal.SIGKILL
    assert len(family) == 2
    wait_until(lambda: not any(map(is_alive, family)), seconds=20)

    done = shotcaller("select", *words, *two_workers("joblib"))
    assert done.code == 0, done.err
    assert 6 <= done.result["slices_reused"] < len(done.result["slices"])
    assert (verdict(done.result), table(done.result)) == (verdict(undisturbed), table(undisturbed))


@pytest.mark.slow
def test_a_broken_model_or_a_dead_process_costs_no_other_slice(shotcaller, monkeypatch):
    launch, killed = LiveSlices.launch, []

    def launch_after_a_kill(self, requests, parent):
        for fork in forks() if not killed and requests[0].draw == 4 else ():
            fork.kill()
            killed.append(fork)
        return launch(self, requests, parent)

    monkeypatch.setattr(LiveSlices, "launch", launch_after_a_kill)
    sound_and_broken = "model.arguments.diverges_on=none,starter-news_topic"
    done = shotcaller("select", *UNTUNED, sound_and_broken, "prompt.k=0,1")
    assert (done.code, len(killed)) == (1, 1)
    assert all(
        ("diverges_on" in s["candidate"]) == (s["score"] is None) for s in done.result["slices"]
    )
    assert [bool(one["retired"]) for one in done.result["candidates"]] == [False] * 2 + [True] * 2
    assert done.err.count("A slice of") == 2
    replayed = shotcaller("select", "selector.tolerance=0.3").result
    assert verdict(replayed) == verdict(done.result)


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "has_slices"), [((BY_ACCURACY,), True), ((), False)])
def test_beside_trained_candidates_there_are_slices_if_those_are_small(
    shotcaller, suite, has_slices
):
    field = ("trainer.max_epochs=0,1", "prompt.k=0,1", "selector.max_runs=6")
    done = shotcaller("select", *RACE, *suite, *field, "eval.score_test=false")
    assert (done.code, done.result["stop_reason"]) == (0, "run_limit")
    assert {run["draw"] for run in done.result["runs"][:4]} == {0}
    sliced = {piece["candidate"] for piece in done.result.get("slices", ())}
    assert len(sliced) == (2 if has_slices else 0)
    assert all("untuned" in name for name in sliced)
    assert "Report:" in done.out


@pytest.mark.slow
def test_a_stopped_run_is_unfinished_and_continues_to_the_same_scores(
    shotcaller, project, monkeypatch
):
    # With a margin below zero, the last of these is sure to be dropped.
    monkeypatch.setattr("shotcaller.selection.state.Screen", lambda past, _: Screen(past, -10))
    rates = "optim.lr=1e-5,1e-4,3e-4,1e-3"
    done = shotcaller("select", *SCREEN, rates, "selector.budget=4")
    assert done.code == 0, done.err
    store = Logged(project / "mlruns")
    [dropped] = [standing for standing in done.result["candidates"] if standing["screened"]]
    [stopped] = [run for run in store.runs() if "shotcaller.complete" not in run.data.tags]
    assert (dropped["runs"], stopped.data.tags["shotcaller.resume_epoch"]) == (0, "1")
    assert stopped.data.tags["shotcaller.candidate"] == dropped["name"]
    assert stopped.info.status == "KILLED"
    assert shotcaller("report").result["screened_out"] == [dropped["name"]]
    costs = Counter()
    for tags in (run.data.tags for run in store.runs()):
        cost = tags.get("shotcaller.seconds", tags["shotcaller.seconds.1"])
        costs[tags["shotcaller.candidate"]] += float(cost)
    assert {one["name"]: one["seconds"] for one in done.result["candidates"]} == pytest.approx(
        costs
    )

    again = shotcaller("select", *SCREEN, rates, "selector.budget=4").result
    assert (again["runs_launched"], again["verdict"]) == (0, done.result["verdict"])

    # The dropped run is continued by `train`, and the others were by the selection.
    for run in (stopped, store.client.get_run(done.result["runs"][0]["run_id"])):
        words = (*SCREEN, f"optim.lr={run.data.params['optim.lr']}")
        assert shotcaller("train", *words).result["run_id"] == run.info.run_id
        undisturbed = shotcaller("train", *words, "tracking.experiment=other").result
        assert store.curves(run.info.run_id) == store.curves(undisturbed["run_id"])


@pytest.mark.slow
def test_the_time_budget_ends_a_race(shotcaller):
    endless = (
        "selector.tolerance=0",
        "model.arguments.skill=0.5,0.500001",
        "selector.min_runs=9999",
    )
    done = shotcaller("select", *UNTUNED, *endless, "selector.max_hours=0.001")
    assert (done.code, done.result["stop_reason"]) == (0, "budget_spent")
    assert not done.result["guaranteed"]
    assert done.result["best_run_id"]
