"""A store as format 1 wrote it, which every later release must open. Never write it again.

format_1.zip holds a two-layer model, three made-up tasks, and what these commands left in old/:
`select` with SWEEP; `eval model.run=` its winner; and `train` with INTERRUPTED, stopped by SIGTERM.
expected.json has the selection's result.json.
"""

import json
import zipfile
from pathlib import Path

import pytest

from tests.survival.commands import Logged

SETTINGS = (
    "model.name=model",
    "suite=files",
    "suite.dev=[tasks/dev.csv]",
    "suite.test=[tasks/test.csv]",
    "train_data=files",
    "train_data.path=tasks/train.csv",
    "train_data.max_rows=8",
    "prompt.k=2",
    "prompt.window=256",
    "optim.lr=0.01",
    "eval.max_dev_rows=6",
    "eval.demo_seeds=[100]",
    "tracking.uri=old",
)
SWEEP = (*SETTINGS, "trainer.max_epochs=0,2", "selector=non_adaptive_fb", "selector.budget=4")
INTERRUPTED = (*SETTINGS, "trainer.max_epochs=6", "seed=7")


@pytest.fixture
def expected(project):
    zipfile.ZipFile(Path(__file__).with_name("format_1.zip")).extractall(project)
    return json.loads((project / "expected.json").read_text())


def losses(path):
    return [loss for line in path.read_text().splitlines() for loss in json.loads(line)["losses"]]


def test_its_runs_are_reused_reported_and_scored_again(shotcaller, project, expected):
    report = shotcaller("report", "tracking.uri=old", f"run={expected['run_id']}")
    assert (report.code, report.result["best"]) == (0, expected["best"])

    again = shotcaller("select", *SWEEP, "selector.launch=false").result
    assert (again["best"], again["runs"]) == (expected["best"], expected["runs"])
    assert again["test_mean"] == expected["test_mean"]

    winner = expected["best_run_id"]
    assert shotcaller("eval", "tracking.uri=old", f"model.run={winner}").code == 0
    logged = project / "old" / "artifacts" / winner / "artifacts" / "predictions" / "test.jsonl"
    assert losses(project / "out" / "predictions.jsonl") == pytest.approx(losses(logged), abs=1e-4)


def test_its_interrupted_run_continues(shotcaller, project, expected):
    [run] = [run for run in Logged(project / "old").runs() if run.info.status == "KILLED"]
    done = shotcaller("train", *INTERRUPTED)
    assert (done.result["run_id"], "epoch 1:" in done.err) == (run.info.run_id, False)
