"""A program that calls Shotcaller and uses MLflow too keeps its own settings."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from tempfile import TemporaryDirectory

import pytest
from mlflow import environment_variables as variables

from shotcaller.commands.main import main
from shotcaller.errors import ShotcallerError
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.workers import run_client
from tests.learners.conftest import write_encoder, write_tickets

PROGRAM = """
import logging, os, mlflow

def settings():
    names = ["", *(name for name in logging.root.manager.loggerDict if name.startswith("mlflow"))]
    levels = {name: level for name in names if (level := logging.getLogger(name).level)}
    return dict(os.environ), levels, mlflow.get_tracking_uri()

before = settings()
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
store = Store(TrackingSettings("mlruns", "mine"))
with store.new_run("run", "train", {"tracking": {"uri": None}}, {}):
    pass
assert settings() == before
"""


@pytest.mark.slow
def test_using_a_store_changes_no_variable_or_logger_and_prints_nothing(project):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MLFLOW_")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=environment | {"DO_NOT_TRACK": "true"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_our_settings_hold_only_within_our_calls_and_in_their_thread(project, monkeypatch):
    def settings():
        names = ("DISABLE_TELEMETRY", "HTTP_REQUEST_MAX_RETRIES", "HTTP_REQUEST_TIMEOUT")
        return [getattr(variables, f"MLFLOW_{name}").get() for name in names]

    def here_and_in_another_thread():
        with ThreadPoolExecutor() as thread:
            return settings(), thread.submit(settings).result()

    client = Store(TrackingSettings("mlruns", "mine")).client
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    hosts = [False, variables.MLFLOW_HTTP_REQUEST_MAX_RETRIES.default, 120]
    assert client.call(here_and_in_another_thread) == ([True, 0, 120], hosts)
    with client.without_waiting():
        assert client.call(here_and_in_another_thread) == ([True, 0, 5], hosts)
    assert settings() == hosts


def test_a_server_that_hangs_up_is_asked_once_and_not_for_minutes(monkeypatch):
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    requests = []

    def hang_up(server):
        while True:
            with server.accept()[0] as connection:
                if (request := connection.recv(65536)) == b"stop":
                    return
                requests.append(request)

    with socket.create_server(("127.0.0.1", 0)) as server:
        serving = threading.Thread(target=hang_up, args=(server,), daemon=True)
        serving.start()
        with pytest.raises(ShotcallerError, match="answered"):
            Store(TrackingSettings(f"http://127.0.0.1:{server.getsockname()[1]}", "mine"))
        with socket.create_connection(server.getsockname()) as connection:
            connection.sendall(b"stop")
        serving.join()
    asked = [request for request in requests if request]
    assert 0 < len(asked) == len(set(asked))


@pytest.mark.slow
def test_a_kept_server_outlives_the_folder_that_it_began_in(project, monkeypatch, capfd):
    monkeypatch.setattr(run_client, "_idle", [])
    monkeypatch.setenv("SHOTCALLER_CACHE", str(project / "cache"))
    write_tickets(project / "tickets.csv")
    words = ["eval", "suite=single", f"suite.root={project / 'tickets.csv'}"]
    words.append(f"tracking.uri={project / 'mlruns'}")
    with TemporaryDirectory() as folder, chdir(folder):
        assert main([*words, "model=tfidf"]) == 0
    [server] = run_client._idle
    try:
        assert main([*words, "model=minilm", f"model.name={write_encoder(project / 'tiny')}"]) == 0
        assert run_client._idle == [server]
        assert "FATAL" not in capfd.readouterr().err
    finally:
        run_client._stop_idle_servers()
