"""What can happen to a run from outside: a crash, a signal, a full disk, a rival command."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

from shotcaller.workers.supervisor import supervise
from tests.survival.commands import (
    FAKE,
    TINY,
    Logged,
    hold_at_epoch,
    is_alive,
    read_until,
    started,
    wait_until,
)

THREE_EPOCHS = ("trainer.max_epochs=3", "optim.lr=1e-3", "trainer.save_every_seconds=0")
LONGER = (*FAKE, *THREE_EPOCHS)
ON_A_FILE = ("suite=files", "suite.dev=[task.csv]", "suite.test=[]")


def process_of_the_run():
    servers = [c for c in psutil.Process().children() if "run_server" in " ".join(c.cmdline())]
    [process] = [process for server in servers for process in server.children()]
    return process


@pytest.fixture
def at_epoch(project, on_message):
    """Has `action` called once, while a run of this process waits after that epoch's Dev score."""

    def arrange(number, action):
        release = hold_at_epoch(number)
        on_message(f"epoch {number}", lambda: (action(), release()))

    return arrange


def undisturbed(shotcaller, project, *words):
    run_id = shotcaller("train", *words, "tracking.reuse=false").result["run_id"]
    return Logged(project / "mlruns").curves(run_id)


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_a_crash_fails_one_run_and_the_same_command_continues_it(shotcaller, project, at_epoch):
    at_epoch(2, lambda: process_of_the_run().send_signal(signal.SIGSEGV))
    crashed = shotcaller("train", "-m", *LONGER, "seed=0,1")
    [failure] = crashed.result["failures"]
    assert (crashed.code, [run["seed"] for run in crashed.result["runs"]]) == (1, [1])
    shown, _, _ = crashed.err.partition("[2/2]")
    assert "killed by SIGSEGV" in shown
    assert "Segmentation fault" in Path(shown.partition("(log: ")[2].partition(")")[0]).read_text()

    again = shotcaller("train", "-m", *LONGER, "seed=0,1")
    assert [
        (run["run_id"] == failure["run_id"], run["reused"]) for run in again.result["runs"]
    ] == [
        (True, False),
        (False, True),
    ]
    assert "epoch 1:" not in again.err
    logged = Logged(project / "mlruns")
    [parent] = logged.runs("sweep")
    assert parent.info.status == "FINISHED"
    assert {run.data.tags["mlflow.parentRunId"] for run in logged.runs()} == {parent.info.run_id}
    assert [run.info.run_name for run in logged.runs()] == ["seed=0", "seed=1"]
    assert "params.`seed`" in logged.experiment.tags["mlflow.sharedViewState.shotcaller"]
    assert logged.curves(failure["run_id"]) == undisturbed(shotcaller, project, *LONGER)
    folder = project / "mlruns" / "artifacts" / failure["run_id"] / "artifacts"
    assert list(folder.rglob("*.safetensors")) == [folder / "checkpoint" / "model.safetensors"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_data_that_changes_under_a_sweep_fails_its_runs(shotcaller, project, at_epoch):
    def write(label):
        rows = "".join(f"row {n},{label if n % 2 else 'no'}\n" for n in range(30))
        (project / "task.csv").write_text(f"input,output\n{rows}")

    write("yes")
    at_epoch(0, lambda: write("maybe"))
    done = shotcaller("train", "-m", *FAKE, *ON_A_FILE, "trainer.max_epochs=1", "seed=0,1")
    assert "changed after the command began" in done.result["failures"][0]["error"]
    assert [run["seed"] for run in done.result["runs"]] == [0]
    # It is no fault of the candidate, so a race would not count it.
    assert "shotcaller.lost" in Logged(project / "mlruns").runs()[1].data.tags


@pytest.mark.long
@pytest.mark.usefixtures("no_torch")
def test_data_that_is_away_for_a_while_costs_no_finished_epoch(shotcaller, project, at_epoch):
    task, rows = project / "task.csv", "".join(f"row {n},{'ab'[n % 2]}\n" for n in range(30))
    task.write_text(f"input,output\n{rows}")
    words = (*LONGER, *ON_A_FILE)
    at_epoch(2, lambda: process_of_the_run().kill())
    assert shotcaller("train", *words).code == 1

    # The command has planned by now, and the run's own process has not.
    with patch("shotcaller.workers.runner.supervise", lambda order: away(task, order)):
        assert "task.csv" in shotcaller("train", *words).err
    again = shotcaller("train", *words)
    assert (again.code, "resuming after epoch" in again.err) == (0, True)


def away(path, order):
    hidden = path.rename(path.with_suffix(".away"))
    try:
        return supervise(order)
    finally:
        hidden.rename(path)


@pytest.mark.parametrize(
    ("send", "stop"),
    [
        pytest.param(os.kill, signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param(os.killpg, signal.SIGINT, marks=pytest.mark.long),
    ],
)
@pytest.mark.usefixtures("no_torch")
def test_a_signal_ends_a_sweep_which_then_continues(shotcaller, project, send, stop):
    release = hold_at_epoch(2)
    with started("train", "-m", *LONGER, "seed=0,1") as process:
        read_until(process, "epoch 2")
        family = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, stop)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 130
    wait_until(lambda: not any(map(is_alive, family)))
    release()
    logged = Logged(project / "mlruns")
    [run], [parent] = logged.runs(), logged.runs("sweep")
    assert run.info.status == parent.info.status == "KILLED"
    assert "shotcaller.complete" not in run.data.tags

    assert shotcaller("train", *LONGER).result["run_id"] == run.info.run_id
    assert logged.curves(run.info.run_id) == undisturbed(shotcaller, project, *LONGER)


@pytest.mark.slow
@pytest.mark.usefixtures("no_torch")
def test_two_commands_never_do_the_same_run(shotcaller, project, on_message):
    sweep = ("train", "-m", *LONGER, "seed=0,1")
    on_message("is under way", hold_at_epoch(0), "shotcaller.workers.runner")
    with started(*sweep) as other:
        read_until(other, "epoch 0")
        mine = shotcaller(*sweep)
        assert (mine.code, other.wait()) == (0, 0)
    assert f"seed=0 is under way in process {other.pid}" in mine.err
    runs = Logged(project / "mlruns").runs()
    assert sorted(run.info.run_id for run in runs) == sorted(
        r["run_id"] for r in mine.result["runs"]
    )


@pytest.mark.long
def test_a_disk_that_fills_during_a_checkpoint_costs_one_epoch(shotcaller, project):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    # One epoch's state takes 169 MB, and the next state is written beside them.
    words = (*TINY, *THREE_EPOCHS)
    train = shlex.join([sys.executable, "-m", "shotcaller", "train", *words, "tracking.uri=disk"])
    script = (
        "mkdir disk && mount -t tmpfs -o size=300m none disk && cp mlruns/mlflow.db disk && "
        f"! {train} && cp -r disk roomy"
    )
    full = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert full.returncode == 0, full.stderr
    assert "No space left" in full.stderr.splitlines()[-1]
    assert "Traceback" not in full.stderr
    [run] = Logged(project / "roomy").runs()
    assert (run.info.status, run.data.tags["shotcaller.resume_epoch"]) == ("FAILED", "1")

    assert shotcaller("train", *words, "tracking.uri=roomy").result["run_id"] == run.info.run_id
    curves = Logged(project / "roomy").curves(run.info.run_id)
    assert curves == undisturbed(shotcaller, project, *words)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["the run server starts", "the first run starts"])
@pytest.mark.usefixtures("no_torch")
def test_ctrl_c_early_in_a_live_selection_gives_one_line(project, moment):
    def has_a_run_server():
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children()
            return any("run_server" in " ".join(child.cmdline()) for child in children)

    hold_at_epoch(0)
    with started("select", *FAKE, "optim.lr=1e-4,1e-3") as process:
        if moment == "the run server starts":
            wait_until(has_a_run_server)
        else:
            read_until(process, "[run 1]")
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read().splitlines()
        assert (process.wait(), len(said)) == (130, 1), said
