"""A real MLflow server that goes away, and a store that refuses."""

import socket
import sqlite3
import threading

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import OperationalError

from shotcaller.errors import ShotcallerError
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from tests.survival.commands import FAKE, Logged, free_port, hold_at_epoch
from tests.survival.server import Server

pytestmark = pytest.mark.usefixtures("no_torch")


@pytest.fixture
def server(project):
    with Server(project / "mlruns") as server:
        yield server


@pytest.mark.slow
def test_a_run_waits_for_its_server_and_loses_nothing(shotcaller, project, server, on_message):
    restart, release = threading.Thread(target=server.start), hold_at_epoch(1)
    on_message("epoch 1", lambda: (server.kill(), release(), restart.start()))
    done = shotcaller("train", *FAKE, f"tracking.uri=http://ann:hunter2@{server.address}")
    restart.join()
    assert done.code == 0
    assert "does not answer" in done.err

    local = shotcaller("train", *FAKE, "tracking.uri=local").result["run_id"]
    served, here = Logged(f"http://{server.address}"), Logged(project / "local")
    [run] = served.runs()
    assert served.curves(run.info.run_id) == here.curves(local)
    assert served.files(run.info.run_id) == here.files(local)

    assert "hunter2" not in done.out + done.err
    for path in filter(lambda path: path.is_file(), project.rglob("*")):
        assert b"hunter2" not in path.read_bytes(), path

    store = Store(TrackingSettings(f"http://{server.address}", patience_seconds=1))
    server.kill()
    with pytest.raises(TimeoutError, match="run the same command to continue"):
        store.runs()


def test_a_locked_database_is_named_and_waited_for_once(project, caplog):
    def locked():
        tries.append(1)
        raise OperationalError("insert", None, sqlite3.OperationalError("database is locked"))

    first, second = (Store(TrackingSettings(patience_seconds=1)).client for _ in range(2))
    for client, may_wait in ((first, True), (second, False)):
        tries = []
        with pytest.raises(TimeoutError, match="locked by another process"):
            client.call(locked)
        assert (len(tries) > 1) == may_wait
    assert caplog.text.count("waiting for it") == 1


@pytest.mark.parametrize("kind", [MlflowException, OSError])
def test_a_refusal_in_mid_command_is_one_line_without_the_password(shotcaller, monkeypatch, kind):
    def refuse(*_, **__):
        raise kind("403 for url: http://ann:hunter2@127.0.0.1/api")

    monkeypatch.setattr(MlflowClient, "set_experiment_tag", refuse)
    done = shotcaller("train", "-m", *FAKE, "seed=0,1")
    [line] = done.err.splitlines()
    assert (done.code, "403" in line, "hunter2" in line) == (1, True, False)


@pytest.mark.parametrize("scheme", ["http", "postgresql"])
def test_a_server_that_is_down_at_the_start_is_an_error(shotcaller, scheme):
    uri = f"{scheme}://ann:hunter2@127.0.0.1:{free_port()}/runs"
    done = shotcaller("train", *FAKE, f"tracking.uri={uri}")
    [line] = done.err.splitlines()
    assert (done.code, "does not answer" in line, "hunter2" in line) == (1, True, False)


@pytest.mark.slow
def test_a_server_that_listens_and_never_answers_is_an_error_too():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ShotcallerError) as error:
        Store(TrackingSettings(f"http://127.0.0.1:{silent.getsockname()[1]}"))
    assert "timeout" in str(error.value)
