import shutil

import pytest

from shotcaller.store import schema
from shotcaller.store.query import read_scores
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.study.candidates import Pruner
from tests.report.conftest import Lab
from tests.survival.commands import FAKE, Logged

pytestmark = pytest.mark.usefixtures("no_torch")

ONE_EPOCH = (*FAKE, "trainer.max_epochs=1")
SELECT = (
    "select",
    *ONE_EPOCH,
    "optim.lr=1e-4,3e-3",
    "selector=non_adaptive_fb",
    "selector.budget=4",
)


def with_weights(store):
    return {path.parents[2].name for path in store.rglob("*.safetensors")}


@pytest.mark.slow
def test_a_selection_keeps_its_leader_s_weights_and_deletes_nobody_else_s(shotcaller, project):
    store = project / "mlruns"
    mine = shotcaller("train", *ONE_EPOCH, "optim.lr=3e-3", "eval.score_test=false").result[
        "run_id"
    ]
    result = shotcaller(*SELECT, "selector.keep_leaders=1").result
    kept = with_weights(store)
    assert {mine, result["best_run_id"]} <= kept
    assert {run["candidate"] for run in result["runs"] if run["run_id"] in kept - {mine}} <= {
        result["best"]
    }
    assert len(kept) <= 2

    pruned = next(run for run in Logged(store).runs() if run.info.run_id not in kept)
    assert "keep_leaders removed" in shotcaller("eval", f"model.run={pruned.info.run_id}").err
    words = [f"{key}={pruned.data.params[key]}" for key in ("optim.lr", "seed", "split_seed")]
    assert (
        "trained again" not in shotcaller("train", *ONE_EPOCH, *words, "eval.score_test=false").err
    )
    again = shotcaller("train", *ONE_EPOCH, *words)
    assert "1 run must be trained again, for scores that are missing" in again.err
    tested = again.result
    assert tested["dev_fresh"] == pruned.data.metrics["best/dev_fresh"]
    assert tested["test_mean"] is not None


@pytest.mark.slow
def test_a_failed_run_keeps_no_weights_and_fails_its_selection(shotcaller, project):
    words = ("optim.lr=1e-4,1e30", "selector=non_adaptive_fb", "selector.budget=2")
    done = shotcaller("select", *ONE_EPOCH, *words)
    assert (done.code, "optim.lr=0.0001" in done.result["best"]) == (1, True)
    assert with_weights(project / "mlruns") == {done.result["best_run_id"]}


@pytest.mark.slow
def test_a_copied_store_works_alone_and_leaves_the_original_be(shotcaller, project):
    first = shotcaller("train", *ONE_EPOCH, "eval.score_test=false").result
    shutil.copytree(project / "mlruns", project / "copy")
    before = {path: path.stat().st_mtime_ns for path in (project / "mlruns").rglob("*")}

    runs = shotcaller("train", "-m", *ONE_EPOCH, "seed=0,1", "tracking.uri=copy").result["runs"]
    assert (runs[0]["run_id"], runs[0]["test_mean"] is None) == (first["run_id"], False)
    assert with_weights(project / "copy") == {run["run_id"] for run in runs}
    assert before == {path: path.stat().st_mtime_ns for path in (project / "mlruns").rglob("*")}


def test_weights_that_a_kill_left_behind_their_tag_are_removed(project):
    lab = Lab(project / "mlruns")
    for draw, score in enumerate((0.4, 0.5)):
        run = lab.store.reopen(lab.train("a", draw, score))
        with run.writing("checkpoint") as folder:
            (folder / "model.safetensors").touch()
        run.tags({"mlflow.parentRunId": "p"} | ({} if draw else {schema.WEIGHTS_REMOVED: "true"}))
    scores = read_scores(TrackingSettings(), LoggedSelectorSettings())
    Pruner(lab.store, scores, maximize=True).prune("p", ["a"])
    assert with_weights(project / "mlruns") == {run.id}


def test_a_filter_that_launched_runs_would_escape_is_refused(shotcaller):
    done = shotcaller(*SELECT, "selector.filter='params.seed != \"0\"'")
    assert (done.code, "selector.launch=false" in done.err) == (1, True)
