"""Real runs through each launcher."""

import pytest

from tests.cluster.launching import CLUSTER, LAUNCHERS, QUICK, two_workers

pytestmark = pytest.mark.long

SWEEP = [*QUICK, "optim.lr=1e-4,1e-3"]


@pytest.mark.parametrize("name", [CLUSTER or "submitit_local"])
def test_a_sweep_is_done_by_workers_and_is_reused_without_them(name, shotcaller, project):
    launched = shotcaller("train", "-m", *SWEEP, *two_workers(name))
    assert launched.code == 0, launched.err
    runs = launched.result["runs"]
    assert [(run["reused"], run["test_mean"] > 0) for run in runs] == [(False, True)] * 2
    assert {path.name for path in project.iterdir()} == {"mlruns", "multirun", "out"}

    again = shotcaller("train", "-m", *SWEEP)
    assert again.result["runs"] == [run | {"reused": True} for run in runs]


@pytest.mark.parametrize("name", LAUNCHERS[:1])
def test_a_live_selection_keeps_the_workers_busy(name, shotcaller):
    done = shotcaller("select", *SWEEP, "selector.budget=6", *two_workers(name))
    assert done.code == 0, done.err
    assert (done.result["runs_launched"], done.result["stop_reason"]) == (6, "budget_spent")
    assert done.result["test_mean"] > 0
    batches = [line.split()[1] for line in done.err.splitlines() if line.startswith("Launching")]
    assert batches == ["4", "2", "1"]  # the first runs, a run for each worker, and the Test score
