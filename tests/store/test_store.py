import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import pytest
from mlflow import MlflowClient

from shotcaller.errors import ShotcallerError
from shotcaller.store import schema
from shotcaller.store.location import locate_store
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store

CONFIG = {"tracking": {"uri": "postgresql://ann:h@un/t?er2@db/runs?password=hunter2"}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_the_setting_beats_the_variable_which_beats_mlruns(project, monkeypatch):
    assert locate_store(TrackingSettings()).database == project / "mlruns" / "mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///variable.db")
    assert locate_store(TrackingSettings()).database == project / "variable.db"
    assert locate_store(TrackingSettings("given")).database == project / "given" / "mlflow.db"


@pytest.mark.slow
def test_a_folder_with_odd_characters_holds_its_own_database(tmp_path):
    folder = tmp_path / "what? 100%41 é"
    store = Store(TrackingSettings(str(folder)))
    with store.new_run("one", "train", CONFIG, {}) as run:
        pass
    assert store.config(run.id) == {"tracking": {"uri": "postgresql://db/runs"}}
    assert list(tmp_path.iterdir()) == [folder]
    assert {path.name for path in folder.iterdir()} <= {"mlflow.db", "mlflow.db.lock", "artifacts"}
    assert not re.search(rb"un/t|unter2", (folder / "mlflow.db").read_bytes())


def test_any_task_name_becomes_a_metric_of_its_own(project):
    names = ["unifiedqa:qasc", "a=b", "a,b", "e\u0301", "a//b", "..", "x/", "x" * 300, "x" * 301]
    values = {schema.metric_name("dev/task", name): n for n, name in enumerate(names)}
    store = Store(TrackingSettings())
    with store.new_run("one", "train", CONFIG, {}) as run:
        run.metrics(values)
    assert len(values) == len(names)
    assert store.run(run.id, *values).metrics == values
    assert "dev/task/unifiedqa:qasc" in values


@pytest.mark.parametrize(("error", "status"), [(OSError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_a_run_that_is_cut_short_has_no_score(project, error, status):
    store = Store(TrackingSettings())
    with pytest.raises(error), store.new_run("one", "train", CONFIG, {}) as run:
        run.metrics({schema.FRESH_DEV: 1.0})
        raise error
    [logged] = store.runs()
    assert (logged.status, logged.score(schema.FRESH_DEV)) == (status, None)


def test_a_server_that_is_down_is_named_without_its_password():
    with pytest.raises(ShotcallerError, match=r"at http://127\.0\.0\.1:\d+ does not answer"):
        Store(TrackingSettings(f"http://ann:secret@127.0.0.1:{free_port()}"))


@pytest.mark.slow
def test_ui_serves_the_store_until_interrupted(project):
    store, port = Store(TrackingSettings(experiment="mine")), free_port()
    with store.new_run("one", "train", CONFIG, {}) as run:
        pass
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([sys.executable, "-m", "shotcaller", "ui", f"port={port}"]) as ui:
        try:
            for _ in range(240):
                with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
                time.sleep(0.5)
            assert MlflowClient(url).get_run(run.id).info.run_name == "one"
            served = Store(TrackingSettings(url, "mine"))
            assert [logged.id for logged in served.runs()] == [run.id]
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 0
