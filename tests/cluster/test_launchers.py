"""What every launcher promises, tried with real workers and jobs that train nothing."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import psutil
import pytest

from shotcaller.execution.launching import Lost
from tests.cluster import jobs
from tests.cluster.launching import CLUSTER, LAUNCHERS, opened, two_workers

every_launcher = pytest.mark.parametrize("name", LAUNCHERS)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@every_launcher
def test_results_and_logs_come_back_and_credentials_reach_no_file(name, folder, capsys):
    uri = "https://team:hunter2@127.0.0.1:9/mlflow?token=sesame"
    override = f"tracking.uri='{uri}'"
    with opened(*two_workers(name), override) as launcher:
        assert (launcher.workers, launcher.launch([])) == (2, [])
        assert not any(folder.iterdir())
        first = launcher.launch([partial(jobs.echo, "one"), jobs.fail])
        second = launcher.launch([partial(jobs.is_reversed, s, s[::-1]) for s in (uri, override)])
        written = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]

    assert first[0] == "one"
    assert first[1].reason.startswith("ValueError: no such luck (see ")
    assert second == [True, True]
    assert "job 1 | warning: about to return one\n" in capsys.readouterr().err
    assert any(b"is_reversed" in content for content in written)
    assert not any(b"hunter2" in content or b"sesame" in content for content in written)
    assert [path.name for path in folder.iterdir()] == ["multirun"]
    [logs] = (folder / "multirun").iterdir()
    assert {path.name for path in logs.iterdir()} - {"submitit"} == {f"{n}.log" for n in "1234"}


@pytest.mark.slow
@every_launcher
def test_a_job_that_kills_its_worker_is_the_only_one_lost(name, folder):
    with opened(*two_workers(name)) as launcher:
        dead, *others = launcher.launch([jobs.die, jobs.outlast_a_death, partial(jobs.echo, 3)])
    assert isinstance(dead, Lost)
    assert others == ["survived", 3]
    assert len(jobs.notes("deaths")) == (1 if name.startswith("submitit") else 3)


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
        assert "Cancelled Slurm job" in (folder / "output").read_text()
