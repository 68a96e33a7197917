"""`dry_run=true`, against what the same command then does. The old store is format_1.zip's."""

import pytest

from shotcaller import ShotcallerError, dry_run, train
from tests.cli.test_listing import contents, size_of
from tests.released.surface import SWEEP, TINY
from tests.survival.commands import FAKE_LEARNER, Logged

pytestmark = pytest.mark.usefixtures("expected")

FAKE = (*TINY, *FAKE_LEARNER, "model.name=fake")


def actions(result):
    return [(one["action"], one["seed"]) for one in result["would_reuse"] + result["would_launch"]]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["tracking.uri=new", "tracking.experiment=new"])
@pytest.mark.usefixtures("no_torch")
def test_it_creates_no_store_and_no_experiment(shotcaller, project, place):
    before = contents(project / "old")
    done = shotcaller("select", *SWEEP, *FAKE, place, "dry_run=true", "hydra/launcher=joblib")
    assert actions(done.result) == [("train", 0), ("train", 1), ("score", 0), ("score", 1)]
    assert (done.result["seconds"], done.result["at_most"]) == (None, None)
    assert contents(project / "old") == before
    assert not any((project / name).exists() for name in ("new", "multirun"))


@pytest.mark.slow
def test_it_knows_the_first_releases_runs_without_touching_them(shotcaller, project, expected):
    before = contents(project / "old")
    settled = shotcaller("select", *SWEEP, "dry_run=true").result
    assert {run["run_id"] for run in settled["would_reuse"]} == {
        r["run_id"] for r in expected["runs"]
    }
    assert settled["would_launch"] == []

    sweep = ("-m", "trainer.max_epochs=2,6", "seed=0,7", "eval.score_test=false")
    done = shotcaller("train", *TINY, *sweep, "dry_run=true")
    assert contents(project / "old") == before
    assert actions(done.result) == [("reuse", 0), ("train", 7), ("train", 0), ("continue", 7)]
    two, six, five = done.result["would_launch"]
    assert (two["why"], five["why"]) == ("not logged with these seeds", "stopped after epoch 1")
    assert "trainer.max_epochs (was 2, now 6)" in six["why"]
    runs = [r for r in Logged(project / "old").runs() if r.data.metrics.get("best/epoch")]
    epoch = sum(run.info.end_time - run.info.start_time for run in runs) / 1000 / 4
    assert [one["seconds"] for one in (two, six, five)] == pytest.approx(
        [2 * epoch, 6 * epoch, 5 * epoch]
    )
    assert two["bytes"] in [size_of(project / "old/artifacts" / run.info.run_id) for run in runs]


@pytest.mark.slow
def test_an_open_ended_selection_has_a_bound(shotcaller):
    sweep = ("trainer.max_epochs=0,2", "selector=race", "selector.max_runs=10")
    done = shotcaller("select", *TINY, *sweep, "dry_run=true")
    assert (done.result["at_most"]["count"], len(done.result["would_reuse"])) == (6, 4)
    assert [one["seed"] for one in done.result["would_launch"]] == [2, 2]
    assert "at most 6 new runs" in done.out


@pytest.mark.usefixtures("no_torch")
def test_python_has_a_function_for_it():
    with pytest.raises(ShotcallerError, match="call dry_run"):
        train({"dry_run": True})
    settings = {"plugins": ["tests.fake_learner"], "model": "fake", "tracking.uri": "new"}
    assert [one.action for one in dry_run("eval", settings).would_launch] == ["score"]


@pytest.mark.long
@pytest.mark.usefixtures("no_torch")
def test_a_screened_selection_does_as_foreseen_also_after_cleaning(shotcaller):
    field = ("optim.lr=0.01,0.02,0.03,1e-9,1e-8", "trainer.max_epochs=2", "tracking.experiment=s")
    words = (*FAKE, *field, "selector.screen=true", "selector.budget=5", "eval.score_test=false")
    foreseen = shotcaller("select", *words, "dry_run=true").result
    done = shotcaller("select", *words)
    assert {run["candidate"] for run in foreseen["would_launch"]} == {
        e["candidate"] for e in done.result["epochs"]
    }
    assert "Standing after" in done.err

    assert shotcaller("clean", "tracking.uri=old", field[-1], "confirm=true").result["bytes_freed"]
    foreseen = shotcaller("select", *words, "dry_run=true").result
    again = shotcaller("select", *words).result
    assert (foreseen["would_launch"], again["runs_launched"]) == ([], 0)
    assert again["verdict"] == done.result["verdict"]
    used = {piece["run_id"] for piece in again["runs"] + again["epochs"]}
    assert {run["run_id"] for run in foreseen["would_reuse"]} == used
