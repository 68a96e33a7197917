"""What every launcher promises, tried with real workers and jobs that train nothing."""

import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from shotcaller.workers.launching import JobLost
from tests.cluster import jobs
from tests.cluster.launching import CLUSTER, LAUNCHERS, opened, results, two_workers

every_launcher = pytest.mark.parametrize("name", LAUNCHERS)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@every_launcher
def test_results_and_logs_come_back_and_credentials_reach_no_file(name, folder, caplog):
    uri = "https://team:hunter2@127.0.0.1:9/mlflow?token=sesame"
    override = f"tracking.uri='{uri}'"
    with opened(*two_workers(name), override) as launcher:
        assert launcher.workers == 2
        assert not any(folder.iterdir())
        checks = [partial(jobs.is_reversed, text, text[::-1]) for text in (uri, override)]
        one, failed, *intact = results(launcher, partial(jobs.echo, "one"), jobs.fail, *checks)
    written = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]

    assert (one, intact) == ("one", [True, True])
    assert isinstance(failed, JobLost)
    assert str(failed).startswith("ValueError: no such luck (see ")
    assert (logging.WARNING, "job 1 | about to return one") in [
        (record.levelno, record.message) for record in caplog.records
    ]
    assert any(b"is_reversed" in content for content in written) == name.startswith("submitit")
    assert not any(b"hunter2" in content or b"sesame" in content for content in written)
    assert [path.name for path in folder.iterdir()] == ["multirun"]
    [logs] = (folder / "multirun").iterdir()
    assert {path.name for path in logs.iterdir()} - {"submitit"} == {f"{n}.log" for n in "1234"}


@every_launcher
def test_a_free_worker_takes_the_next_job_at_once(name, folder):
    with opened(*two_workers(name)) as launcher:
        long = launcher.submit("long", partial(jobs.wait_for, "sign"))
        assert launcher.submit("short", partial(jobs.echo, 1)).result() == 1
        assert not long.done()
        # In batches, the job that ends the long one would wait for it.
        assert results(launcher, Path("sign").touch) == [None]
        long.result()


@pytest.mark.parametrize("name", LAUNCHERS[:1])
def test_a_thread_can_launch_and_the_program_keeps_its_settings(name, folder, monkeypatch):
    def settings():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return dict(os.environ), handlers, signal.pthread_sigmask(signal.SIG_BLOCK, [])

    def launch():
        with opened(*two_workers(name)) as launcher:
            return results(launcher, jobs.mlflow_telemetry)

    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    before = settings()
    with ThreadPoolExecutor() as thread:
        assert thread.submit(launch).result() == ["true"]
    assert launch() == ["true"]
    assert settings() == before


@pytest.mark.slow
@every_launcher
def test_a_job_that_kills_its_worker_is_the_only_one_lost(name, folder):
    with opened(*two_workers(name)) as launcher:
        dead, *others = results(launcher, jobs.die, jobs.outlast_a_death, partial(jobs.echo, 3))
    assert isinstance(dead, JobLost)
    assert others == ["survived", 3]
    assert len(jobs.notes("deaths")) == (3 if name == "ray" else 1)


# Three jobs leave one in the queue, and one job leaves a worker idle.
STOPS = [(name, *stop) for name in LAUNCHERS for stop in (("SIGTERM", 3), ("Ctrl-C", 1))]
STOPS += [(name, "SIGKILL", 1) for name in LAUNCHERS if not CLUSTER]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stop", "count"), STOPS)
def test_no_worker_outlives_the_command(name, stop, count, folder):
    running = min(count, 2)
    words = [sys.executable, "-m", "tests.cluster.launching", str(count), *two_workers(name)]
    with (folder / "output").open("w") as output:
        command = subprocess.Popen(words, stdout=output, stderr=output, start_new_session=True)
    try:
        jobs.wait_until(lambda: len(jobs.notes("pids")) == 2 * running or command.poll())
        started = psutil.Process(command.pid).children(recursive=True)
        started += [psutil.Process(int(pid)) for pid in jobs.notes("pids")]
        if stop == "Ctrl-C":
            os.killpg(command.pid, signal.SIGINT)
        else:
            command.send_signal(signal.Signals[stop])
        command.wait(jobs.PATIENCE)
    finally:
        command.kill()
    jobs.wait_until(lambda: not any(map(is_alive, started)))
    assert len(jobs.notes("pids")) == 2 * running
    if stop != "SIGKILL":
        assert (command.returncode, len(jobs.notes("tidied"))) == (130, running)
        assert "Traceback" not in (folder / "output").read_text()
    if name == "submitit_slurm":
        jobs.wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]))
