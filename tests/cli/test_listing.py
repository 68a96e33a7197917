"""`shotcaller runs`."""

import json
import math
import shlex

from shotcaller.report.terminal import in_lines
from shotcaller.selection.records import Progress
from shotcaller.store import schema
from shotcaller.store.inventory import look_at, take_inventory
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.selecting import watching
from tests.report.conftest import DEFAULTS, Lab


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def size_of(folder):
    return sum(map(len, contents(folder).values()))


def test_it_shows_a_study_under_way_and_writes_nothing(shotcaller, project):
    lab = Lab(project / "mlruns")
    store, tested = lab.store, lab.train("[bold]done", 3, 0.625, test={"qa": 0.987})
    theirs = lab.bare({}, {"test_f1": 0.987})
    dead = store.start("dead", "train", DEFAULTS, {schema.WORK: "nobody's"})
    with (
        store.new_run("select", "selection", DEFAULTS, {}) as selection,
        store.new_run("live", "train", DEFAULTS, {}, selection.id) as live,
        watching(selection, in_lines) as watch,
    ):
        watch(Progress(("a", "b"), "b", ("b", "a"), 1, 0, 0, 3, False, 9.0, None))
        before = contents(project / "mlruns")
        done = shotcaller("runs")
        assert contents(project / "mlruns") == before

    runs = {run["run_id"]: run for run in done.result["runs"]}
    states = {tested: "complete", theirs: "complete", dead.id: "interrupted", live.id: "running"}
    assert {run_id: run["state"] for run_id, run in runs.items()} == states
    assert runs[tested]["bytes"] == size_of(project / "mlruns/artifacts" / tested)
    assert (runs[tested]["dev_score"], runs[tested]["seed"]) == (0.625, 3)
    assert "b leads, 2 of 2 still in; 1 run done, at most 3 runs left." in done.out
    assert all(text in done.out for text in (tested[:8], selection.id[:8], "[bold]done", "62.5"))
    assert "98.7" not in done.out
    assert "test_mean" not in json.dumps(done.result)

    asked = shotcaller("runs", "show_test=true")
    assert "98.7" in asked.out
    assert [(s["state"], s["standing"]) for s in asked.result["selections"]] == [("complete", None)]
    latest = shotcaller("runs", "last=1")
    assert (tested[:8] in latest.out, len(latest.result["runs"])) == (False, 4)


def test_a_local_store_s_tables_give_what_mlflow_gives(project, monkeypatch):
    lab = Lab(project / "mlruns")
    store = lab.store
    lab.train("done", 3, 0.625, test={"qa": 0.987})
    lab.bare({"lr": "0.1"}, {"test_f1": 0.987})
    store.client.delete_run(lab.train("deleted", 4, 0.5))
    store.client.create_run(store.experiment_id, start_time=1, tags={"note": "theirs"})
    Store(TrackingSettings(experiment="another")).start("elsewhere", "train", DEFAULTS, {})
    with store.new_run("live", "train", DEFAULTS, {}) as live:
        for step, score in enumerate((0.2, 0.1)):
            live.metrics({schema.DEV_MEAN: score, "loss": math.nan}, step)
        expected = take_inventory(store)
        with monkeypatch.context() as patch:
            patch.delattr("shotcaller.store.store.Store")
            assert look_at(store.settings) == expected
    assert [one.state for one in expected] == ["running", "complete", "complete", "running"]


def test_a_missing_experiment_gets_a_remedy_to_paste(shotcaller, project):
    Store(TrackingSettings(uri="other", experiment="my reviews"))
    remedy = shotcaller("runs", "tracking.uri=other").err.partition(": add ")[2]
    assert shlex.split(remedy) == ['tracking.experiment="my reviews"']
    assert shotcaller("runs", "tracking.uri=other", *shlex.split(remedy)).code == 0


def test_it_creates_no_store_and_no_experiment(shotcaller, project):
    before = contents(project / "mlruns")
    assert "is not in" in shotcaller("runs").err
    assert "there are no runs at" in shotcaller("runs", "tracking.uri=nowhere").err
    assert (contents(project / "mlruns"), (project / "nowhere").exists()) == (before, False)
