"""`shotcaller clean`."""

import shlex
from pathlib import Path
from unittest.mock import Mock

import pytest
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from requests import HTTPError

from shotcaller.store import schema
from shotcaller.store.artifacts import RemoteArtifacts
from shotcaller.store.store import Store
from shotcaller.study import selecting
from tests.cli.test_listing import contents, size_of
from tests.released.surface import SWEEP, TINY
from tests.report.conftest import DEFAULTS, Lab


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.setattr(selecting, "attach_report", Mock(return_value=None))  # it takes seconds
    return Lab(project / "mlruns")


def with_files(store, run_id, *folders):
    for name in folders:
        with store.reopen(run_id).writing(name) as folder:
            (folder / "model.safetensors").write_bytes(bytes(1000))
    return run_id


def trained(lab, name, draw, score, **settings):
    run_id = lab.train(name, draw, score, curve=(0.1, 0.2), settings=settings)
    return with_files(lab.store, run_id, schema.CHECKPOINT_FOLDER)


def with_weights():
    return {path.parts[2] for path in Path("mlruns").rglob("*.safetensors") if path.stat().st_size}


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_it_lists_first_and_keeps_each_selections_leaders(shotcaller, project, lab):
    scores = {"a": (0.7, 0.8), "b": (0.6, 0.5), "c": (0.3, 0.4)}
    ids = {(n, d): trained(lab, n, d, score) for n in scores for d, score in enumerate(scores[n])}
    verdict = shotcaller("select", "selector.budget=6").result
    shotcaller("select", "selector.budget=6", "selector.maximize=false")

    before, size = contents(project / "mlruns"), size_of(project / "mlruns/artifacts")
    listed = shotcaller("clean", "keep_leaders=2")
    assert contents(project / "mlruns") == before
    assert (listed.result["bytes_freed"], listed.result["bytes_to_free"]) == (0, 2000)

    done = shotcaller(*shlex.split(listed.out.splitlines()[-1])[1:]).result
    assert with_weights() == {ids["a", 1], ids["b", 0], ids["b", 1], ids["c", 0]}
    assert done["bytes_freed"] == size - size_of(project / "mlruns/artifacts") == 2000
    shotcaller("clean", "confirm=true")
    assert with_weights() == {ids["a", 1], ids["c", 0]}
    assert "nothing to free" in shotcaller("clean", "confirm=true").out
    assert shotcaller("select", "selector.budget=6").result["runs"] == verdict["runs"]
    refused = shotcaller("export", f"run={ids['b', 1][:8]}").err
    assert (
        "shotcaller train trainer.max_epochs=1 seed=1 split_seed=1 tracking.reuse=false" in refused
    )


@pytest.mark.usefixtures("no_torch")
def test_it_spares_what_is_live_built_on_or_not_its_own(shotcaller, project, lab):
    store = lab.store
    best, base, loser, tested = (
        trained(lab, name, 0, 0.9 / len(name)) for name in ("a", "bb", "ccc", "dddd")
    )
    Lab(project / "mlruns", "elsewhere").evaluate("bb", {"qa": 0.5}, {"model.run": base})
    theirs = with_files(store, lab.bare({}, {schema.BEST_EPOCH: 1}), "checkpoint")
    dead = store.start("dead", "train", DEFAULTS, {schema.WORK: "old", schema.RESUME_EPOCH: "1"})
    with_files(store, dead.id, "resume/epoch-1", ".checkpoint.draft-x")
    store.add_tags(tested, {schema.CHECKPOINT: "scoring"})

    with store.new_run("select", "selection", DEFAULTS, {}):
        assert shotcaller("clean", "confirm=true").result["spare"] == []
    with store.new_run("live", "train", DEFAULTS, {}) as live, store.leases.holding("scoring"):
        with_files(store, live.id, "resume/epoch-1")
        done = shotcaller("clean", "confirm=true").result
    assert {run["run_id"]: run["bytes"] for run in done["spare"]} == {loser: 1000, dead.id: 2000}
    assert with_weights() == {best, base, tested, theirs, live.id}


@pytest.mark.parametrize(
    ("refused", "freed"), [(["delete_artifacts"], 1000), (["delete_artifacts", "log_artifact"], 0)]
)
@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_a_server_that_refuses_is_not_said_to_have_freed(
    shotcaller, lab, monkeypatch, refused, freed
):
    trained(lab, "a", 0, 0.9), trained(lab, "b", 0, 0.1)
    monkeypatch.setattr(
        Store,
        "_find_artifacts",
        lambda store, run: RemoteArtifacts(run.run_id, run.artifact_uri, store.client),
    )
    for name in refused:
        monkeypatch.setattr(LocalArtifactRepository, name, Mock(side_effect=HTTPError("403")))
    done = shotcaller("clean", "confirm=true")
    assert (done.result["bytes_freed"], len(with_weights())) == (freed, 1 if freed else 2)
    assert (done.code, "403" in done.out) == ((0, False) if freed else (1, True))


@pytest.mark.slow
def test_a_store_of_the_first_release_keeps_its_scores_and_its_winner(shotcaller, expected):
    done = shotcaller("clean", "tracking.uri=old", "confirm=true").result
    assert [run["run_id"] for run in done["kept"]] == [expected["best_run_id"]]
    assert [path.parts[2] for path in Path("old").rglob("*.safetensors")] == [
        expected["best_run_id"]
    ]
    again = shotcaller("select", *SWEEP).result
    assert (again["runs_launched"], again["test_mean"]) == (0, expected["test_mean"])
    assert shotcaller("export", "tracking.uri=old").code == 0
    interrupted = shotcaller("train", *TINY, "trainer.max_epochs=6", "seed=7")
    assert (interrupted.code, "starts again" in interrupted.err) == (0, True)
