"""SIGKILL at seeded random moments of a live selection. `make test-kills` does fifty."""

import os
import random
import signal
import time
from itertools import count, islice

import psutil
import pytest

from tests.survival.commands import TINY, Logged, is_alive, result_in, started, wait_until

KILLS = int(os.environ.get("SHOTCALLER_KILLS", 3))
SELECT = ("select", *TINY, "optim.lr=1e-4,3e-3", "selector.max_runs=8", "selector.keep_leaders=1")
# After which line of progress a kill may come, and how many seconds later at most.
LINES, DELAY = 12 if KILLS > 10 else 30, 0.8


def history(store):
    logged, found = Logged(store), {}
    for run in logged.runs():
        assert (run.info.status, run.data.tags["shotcaller.complete"]) == ("FINISHED", "true")
        assert run.info.run_name not in found, "a run was done twice"
        found[run.info.run_name] = logged.curves(run.info.run_id), logged.files(run.info.run_id)
    return found


def verdict(result):
    runs = [(run["candidate"], run["draw"], run["score"]) for run in result["runs"]]
    kept = ("best", "confidence", "stop_reason", "test_mean")
    # A candidate's cost is measured by the clock, and so never repeats.
    candidates = [standing | {"seconds": None} for standing in result["candidates"]]
    return {key: result[key] for key in kept}, candidates, sorted(runs)


def was_killed(folder, rng):
    """Starts the selection and kills it, unless it ends first."""
    with started(*SELECT, "out=out", cwd=folder) as process:
        store = folder / "mlruns"
        if not store.exists():
            wait_until(lambda: any(store.glob(".mlflow.db.draft-*/mlflow.db")))
            time.sleep(rng.uniform(0, 2))
        else:
            lines = list(islice(process.stderr, rng.randint(1, LINES)))
            assert not any("error" in line.lower() for line in lines), lines
            time.sleep(rng.uniform(0, DELAY))
        if process.poll() is not None:
            assert process.returncode == 0
            return False
        family = psutil.Process(process.pid).children(recursive=True)
        # Pre-emption ends every process, and the kernel's out-of-memory killer only one.
        rng.choice([os.killpg, os.kill])(process.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, family)))
    return True


@pytest.mark.long
def test_a_selection_that_is_killed_again_and_again_ends_as_an_undisturbed_one(
    shotcaller, project, monkeypatch
):
    expected = verdict(shotcaller(*SELECT).result), history(project / "mlruns")
    rng, kills = random.Random(0), 0
    for number in count():
        (folder := project / f"disturbed-{number}").mkdir()
        while kills < KILLS and was_killed(folder, rng):
            kills += 1
        if kills == KILLS:
            monkeypatch.chdir(folder)
            assert shotcaller(*SELECT).code == 0
        assert (verdict(result_in(folder / "out")), history(folder / "mlruns")) == expected
        logged = Logged(folder / "mlruns")
        assert {run.info.status for run in logged.runs("selection")} == {"FINISHED"}
        assert not [tag for tag in logged.experiment.tags if ".lease." in tag]
        assert not list(folder.rglob(".*.draft*"))
        if kills == KILLS:
            return
