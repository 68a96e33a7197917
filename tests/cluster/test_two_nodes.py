"""Commands that join a running Ray cluster, whose nodes see none of the user's files."""

import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

from shotcaller.store import schema
from tests.cluster.jobs import notes
from tests.cluster.launching import CLUSTER
from tests.cluster.nodes import two_nodes
from tests.cluster.races import REVIEWS, check_same_verdict, scores, words_of_race
from tests.survival.commands import Logged, result_in, started, wait_until
from tests.survival.server import Server

pytestmark = pytest.mark.skipif(CLUSTER != "ray", reason="`make test-ray` runs this")

FAKE_LEARNER = Path(__file__).parents[1] / "fake_learner.py"
WATCHED = """
from helpers.watching import watched

FakeLearner.fit, FakeLearner.load = watched(FakeLearner.fit), watched(FakeLearner.load)
"""
# Notes each call in the node's home, and has it wait while a file there says so.
WATCHING = """
import time
from pathlib import Path


def watched(method):
    def call(self, *arguments):
        with (Path.home() / method.__name__).open("a") as notes:
            print(f"{self.arguments['skill']}:{self.settings.seed}", file=notes)
        while (Path.home() / f"hold-{method.__name__}").exists():
            time.sleep(0.05)
        return method(self, *arguments)

    return call
"""
PLUGIN = "plugins=[my_learner]"
ONE_RUN = ("train", PLUGIN, "model=fake", "trainer.max_epochs=1", "reviews.csv")


@pytest.fixture(scope="module")
def running():
    with two_nodes() as cluster, Server(cluster.world) as cluster.server:
        yield cluster


@pytest.fixture
def cluster(running, request, monkeypatch):
    """With a working folder that has a plug-in, and in which `launcher` names the cluster."""
    folder = running.world / request.node.name[:40] / "my études, 1"
    (folder / "helpers").mkdir(parents=True)
    (folder / "helpers/watching.py").write_text(WATCHING)
    (folder / "my_learner.py").write_text(FAKE_LEARNER.read_text() + WATCHED)
    shutil.copy(REVIEWS, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TMPDIR", str(running.world / "tmp"))
    monkeypatch.setenv("SHOTCALLER_CACHE", str(folder.parent / "cache"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", running.server.uri)
    running.launcher = ["hydra/launcher=ray", f"hydra.launcher.ray.init.address={running.address}"]
    for node in running.nodes:
        for name in ("fit", "load", "hold-fit"):
            (node.home / name).unlink(missing_ok=True)
    return running


def finished(command):
    said = command.communicate()[1]
    assert command.returncode == 0, said
    return result_in("out"), said


def run(*words):
    with started(*words, "out=out") as command:
        return finished(command)


def test_a_store_that_the_nodes_cannot_reach_is_refused(cluster, empty_database):
    Path("mlruns").mkdir()
    shutil.copy(empty_database, "mlruns")
    with started(*ONE_RUN, *cluster.launcher, "tracking.uri=mlruns") as command:
        said = command.communicate()[1]
    assert command.returncode != 0
    assert said.splitlines()[-1].endswith("mlflow.db: set tracking.uri to an MLflow server")
    assert not [file for node in cluster.nodes for file in node.disk.rglob("mlflow.db")]


def test_a_task_file_reaches_the_nodes_and_they_keep_their_models(cluster):
    task = Path.cwd().parent / "tasks" / "reviews.yaml"
    task.parent.mkdir()
    task.write_text(f"path: ../{Path.cwd().name}/reviews.csv\n")
    words = [str(task), PLUGIN, "model=fake", "model.arguments.skill=0.9,0.8,0.75"]
    words += ["trainer.max_epochs=0", "tracking.experiment=slices"]
    result, said = run("select", *words, *cluster.launcher)

    assert "Sending 4 files to the nodes" in said
    assert min(one["slices"] for one in result["candidates"]) > len(cluster.nodes)
    for node in cluster.nodes:
        loads = Counter(notes(node.home / "load"))
        # The winner is loaded again for its whole run.
        assert max(loads["0.8:0"], loads["0.75:0"]) == 1, loads
    winner = Logged(cluster.server.uri).client.get_run(result["best_run_id"])
    assert winner.data.params["suite.root"] == str(task)
    assert not [file for node in cluster.nodes for file in node.disk.rglob("reviews.*")]


def test_a_command_that_is_stopped_stops_its_run_on_the_node(cluster):
    for node in cluster.nodes:
        (node.home / "hold-fit").touch()
    with started(*ONE_RUN, *cluster.launcher, "tracking.experiment=stopped") as command:
        wait_until(lambda: any(notes(node.home / "fit") for node in cluster.nodes), 600)
        command.send_signal(signal.SIGINT)
        said = command.communicate()[1]
    assert (command.returncode, "Traceback" in said) == (130, False), said
    client = Logged(cluster.server.uri).client
    [stopped] = client.search_runs([client.get_experiment_by_name("stopped").experiment_id])
    assert stopped.info.status == "KILLED"


def test_a_race_loses_nothing_with_a_node_and_counts_nothing_twice(cluster):
    """It comes last, since it leaves one node."""
    impatient = "from shotcaller.store import leases; leases.SILENT_SECONDS = 20"
    doomed, survivor = cluster.nodes
    words = ["select", *words_of_race(Path.cwd(), "my_learner")]
    for node in cluster.nodes:
        (node.home / "hold-fit").touch()
    with started(*words, *cluster.launcher, "out=out", prelude=impatient) as command:
        wait_until(lambda: command.poll() or any(notes(n.home / "fit") for n in cluster.nodes), 900)
        if notes(survivor.home / "fit"):
            doomed, survivor = survivor, doomed
        (survivor.home / "hold-fit").unlink()
        doomed.kill()
        launched, _ = finished(command)

    [cut_short] = notes(doomed.home / "fit")
    assert notes(survivor.home / "fit").count(cut_short) == 1
    assert launched["runs_failed"] == launched["slices_failed"] == 0
    logged = Logged(cluster.server.uri)
    runs = logged.runs()
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert len({run.data.tags[schema.CHECKPOINT] for run in runs}) == len(runs)
    assert len(runs) == len(scores(launched, "runs"))
    for holder in logged.runs(schema.SLICES):
        numbers = [step for step, _ in logged.curves(holder.info.run_id)[schema.SLICE_SCORE]]
        assert len(set(numbers)) == len(numbers)
    check_same_verdict(launched, run(*words, "tracking.experiment=alone")[0])
