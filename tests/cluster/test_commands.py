"""Whole commands through each launcher."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from shotcaller.store.schema import LOG_FILE
from tests.cluster.launching import CLUSTER, LAUNCHERS, QUICK, two_workers
from tests.cluster.races import check_same_verdict, words_of_race
from tests.survival.commands import FAKE, Logged, hold_at_epoch, wait_until

SWEEP = [*QUICK, "optim.lr=1e-4,1e-3"]


@pytest.mark.long
@pytest.mark.parametrize("name", [CLUSTER or "submitit_local"])
def test_a_sweep_is_done_by_workers_and_is_reused_without_them(name, shotcaller, project):
    launched = shotcaller("train", "-m", *SWEEP, *two_workers(name))
    assert launched.code == 0, launched.err
    runs = launched.result["runs"]
    assert [(run["reused"], run["test_mean"] > 0) for run in runs] == [(False, True)] * 2
    assert {path.name for path in project.iterdir()} == {"mlruns", "multirun", "out"}

    again = shotcaller("train", "-m", *SWEEP)
    assert again.result["runs"] == [run | {"reused": True} for run in runs]


@pytest.mark.slow
@pytest.mark.parametrize("name", LAUNCHERS[:1])
@pytest.mark.usefixtures("no_torch_on_local_workers")
def test_a_live_selection_runs_on_two_workers(name, shotcaller, project):
    def release_two_runs(release):
        try:
            wait_until(
                lambda: len(list(project.glob(f"mlruns/artifacts/*/artifacts/{LOG_FILE}"))) >= 2
            )
        finally:
            release()

    words = [*FAKE, "trainer.max_epochs=1", "optim.lr=1e-4,1e-3", "selector.budget=5"]
    with ThreadPoolExecutor() as pool:
        pool.submit(release_two_runs, hold_at_epoch(0))
        done = shotcaller("select", *words, *two_workers(name))
    assert done.code == 0, done.err
    assert (done.result["runs_launched"], done.result["stop_reason"]) == (5, "budget_spent")
    assert done.result["test_mean"] is not None
    first, second, *_ = sorted(Logged(project / "mlruns").runs(), key=lambda r: r.info.start_time)
    assert second.info.start_time < first.info.end_time


@pytest.mark.long
@pytest.mark.parametrize("name", LAUNCHERS[:1])
def test_a_race_of_mixed_learners_ends_as_it_does_on_one_machine(name, shotcaller, project):
    words = words_of_race(project)
    launched = shotcaller("select", *words, *two_workers(name))
    assert launched.code == 0, launched.err
    alone = shotcaller("select", *words, "tracking.experiment=alone")
    check_same_verdict(launched.result, alone.result)
