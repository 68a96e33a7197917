"""A store as format 1 wrote it, which every later release must open. Never write it again.

format_1.zip holds a two-layer model, three made-up tasks, and what these commands left in old/:
`select` with SWEEP; `eval model.run=` its winner; and `train` with INTERRUPTED, stopped by SIGTERM.
expected.json has the selection's result.json. format_1_export.zip is its winner, as exported.
"""

import json
import zipfile

import pytest

from tests.released.surface import HERE, SWEEP, TINY
from tests.survival.commands import Logged

INTERRUPTED = (*TINY, "trainer.max_epochs=6", "seed=7")


def losses(path):
    return [loss for line in path.read_text().splitlines() for loss in json.loads(line)["losses"]]


@pytest.mark.slow
def test_its_runs_are_reused_reported_and_scored_again(shotcaller, project, expected):
    report = shotcaller("report", "tracking.uri=old", f"run={expected['run_id']}")
    assert (report.code, report.result["best"]) == (0, expected["best"])

    again = shotcaller("select", *SWEEP, "selector.launch=false").result
    runs = [{key: run[key] for key in expected["runs"][0]} for run in again["runs"]]
    assert (again["best"], runs) == (expected["best"], expected["runs"])
    assert again["test_mean"] == expected["test_mean"]

    winner = expected["best_run_id"]
    assert shotcaller("eval", "tracking.uri=old", f"model.run={winner}").code == 0
    logged = project / "old" / "artifacts" / winner / "artifacts" / "predictions" / "test.jsonl"
    assert losses(project / "out" / "predictions.jsonl") == pytest.approx(losses(logged), abs=1e-4)


@pytest.mark.slow
def test_its_interrupted_run_continues(shotcaller, project, expected):
    [run] = [run for run in Logged(project / "old").runs() if run.info.status == "KILLED"]
    done = shotcaller("train", *INTERRUPTED)
    assert (done.result["run_id"], "epoch 1:" in done.err) == (run.info.run_id, False)


@pytest.mark.slow
def test_its_exported_folder_scores_as_its_run_did(shotcaller, project, expected):
    zipfile.ZipFile(HERE / "format_1_export.zip").extractall(project / "exported")
    words = ("suite=files", "suite.test=[tasks/test.csv]", "eval.demo_seeds=[100]")
    done = shotcaller("eval", "model.name=exported", *words)
    assert done.result["mean"] == expected["test_mean"]
    logged = (
        project / "old/artifacts" / expected["best_run_id"] / "artifacts/predictions/test.jsonl"
    )
    assert losses(project / "out" / "predictions.jsonl") == pytest.approx(losses(logged), abs=1e-4)
