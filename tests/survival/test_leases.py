"""Many processes on one store, living and dead."""

import json
import multiprocessing
import os
import signal
import time
from contextlib import suppress

import pytest

from shotcaller.store import leases
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

FORK = multiprocessing.get_context("fork")
CONFIG = {"tracking": {"uri": None}}

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def in_processes(count, work):
    together = FORK.Barrier(count)
    processes = [FORK.Process(target=work, args=(together,)) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@pytest.mark.slow
def test_eight_processes_open_a_new_store_and_each_piece_of_work_is_done_once(tmp_path):
    def work(together):
        together.wait()
        store = Store(TrackingSettings(str(tmp_path)))
        for name in "abc":
            together.wait()
            with suppress(leases.Taken), store.leases.holding(name):
                if not store.runs_tagged("piece", name):
                    time.sleep(0.2)  # without the lease, all eight would get here
                    store.start(name, "train", CONFIG, {"piece": name}).complete()

    assert in_processes(8, work) == [0] * 8
    assert len(Store(TrackingSettings(str(tmp_path))).runs()) == 3


def test_a_dead_process_s_run_is_reconciled_and_a_living_one_s_is_not(project):
    def die(_):
        with Store(TrackingSettings()).new_run("dead", "train", CONFIG, {}):
            os.kill(os.getpid(), signal.SIGKILL)

    in_processes(1, die)
    store = Store(TrackingSettings())
    store.client.create_run(store.experiment_id, run_name="another program's")
    with store.new_run("alive", "train", CONFIG, {}):
        store.reconcile()
        assert [run.status for run in store.runs()] == ["KILLED", "RUNNING", "RUNNING"]


@pytest.mark.parametrize(
    ("age", "beats", "status"),
    [(5, False, "RUNNING"), (3600, True, "RUNNING"), (3600, False, "KILLED")],
    ids=["recent", "its clock is behind", "silent"],
)
def test_a_run_on_another_host_is_judged_by_its_heartbeat(project, monkeypatch, age, beats, status):
    store = Store(TrackingSettings())
    run = store.start("far", "train", CONFIG, {"shotcaller.work": "w"})

    def beat():
        # No process has this id here, which must not count against one elsewhere.
        holder = {"host": "far", "system": "far", "pid": 2**22 + 1, "beat": time.time() - age}
        store.client.set_experiment_tag(
            store.experiment_id, "shotcaller.lease.w.1", json.dumps(holder)
        )

    beat()
    monkeypatch.setattr(leases.time, "sleep", lambda _: beats and beat())
    store.reconcile()
    assert store.run(run.id).status == status


def test_a_dead_holder_whose_clock_was_ahead_is_not_waited_for_for_ever(project, monkeypatch):
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0)
    store = Store(TrackingSettings())
    holder = {"host": "far", "system": "far", "pid": 1, "beat": time.time() + 86400}
    store.client.set_experiment_tag(store.experiment_id, "shotcaller.lease.w.1", json.dumps(holder))
    assert store.leases.holder("w").host == "far"
    monkeypatch.setattr(leases, "SILENT_SECONDS", 0)
    assert store.leases.holder("w") is None


def test_a_holder_that_was_taken_for_dead_finds_out(project, monkeypatch):
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0.5)
    store = Store(TrackingSettings())
    with store.leases.holding("w") as lost:
        [(key, first)] = store.leases.living().items()
        while store.leases.holder("w").beat == first.beat:
            assert not lost.wait(0.01)
        store.client.delete_experiment_tag(store.experiment_id, key)
        assert lost.wait(60)
