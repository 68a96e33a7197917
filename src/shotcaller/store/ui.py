"""MLflow's own UI: serving it, and a saved view, since its default shows no params or scores."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.store import schema, with_our_settings
from shotcaller.store.client import STORE_ERRORS, PatientClient, check_reachable, explained
from shotcaller.store.location import Location, artifacts_beside
from shotcaller.store.store import Store

_VIEW_KEY = "shotcaller"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW_KEY}"
_SCORES = (schema.FRESH_DEV, schema.BEST_EPOCH, schema.TEST_MEAN)
_RUN_NAME = "attributes.`Run Name`"
HOST = "127.0.0.1"


def show_in_view(store: Store, params: Iterable[str]) -> None:
    """The runs by Dev score, with a column for each of the params that tell them apart."""
    columns = [f"metrics.`{name}`" for name in _SCORES] + [f"params.`{key}`" for key in params]
    state = {
        "selectedColumns": columns,
        "columnOrder": [_RUN_NAME, *columns],
        "columnWidths": {_RUN_NAME: 420},
        # Any order but the date's also takes the runs out of their folded parents.
        "orderByKey": f"metrics.`{schema.FRESH_DEV}`",
        "runsHiddenMode": "FIRST_20_RUNS",
        "chartsSearchFilter": schema.DEV_MEAN,
    }
    view = {"name": "Shotcaller", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    with suppress(*STORE_ERRORS):  # too many columns for a tag are no reason to stop
        store.client.set_experiment_tag(store.experiment_id, _VIEW_TAG, json.dumps(view))


def view_paths(location: Location) -> dict[str, str]:
    """For each experiment that has the view, what to put after the UI's address."""
    check_reachable(location)
    client = PatientClient(location, patience=0)
    with explained(location), client.without_waiting():
        experiments = client.search_experiments()
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW_KEY}"
    return {
        experiment.name: f"/#/experiments/{experiment.experiment_id}/runs?{query}"
        for experiment in experiments
        if _VIEW_TAG in experiment.tags
    }


def check_free(port: int) -> None:
    """Refuses a port that is in use."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise ShotcallerError(f"port={port} is in use: choose another, as in port=5001") from error


def serve(location: Location, port: int) -> None:
    """Runs until interrupted."""
    if location.database:
        with suppress(sqlite3.Error):  # a store that is read-only still shows its metrics
            _follow_move(location.database)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    # In the environment, a password in the URI does not show in the list of processes.
    environment = with_our_settings(os.environ) | {
        "MLFLOW_BACKEND_STORE_URI": location.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONWARNINGS": "ignore",
    }
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            if server.wait():
                raise ShotcallerError("MLflow's server stopped: its own message is above")
        except KeyboardInterrupt:
            server.terminate()


def _follow_move(database: Path) -> None:
    """Tells MLflow's UI where a moved store's artifacts are. Its API cannot change that."""
    ours = "experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
    values = {"root": artifacts_beside(database).as_uri(), "tag": schema.PORTABLE}
    run_root = ":root || '/' || run_uuid || '/artifacts'"
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        connection.execute(f"UPDATE experiments SET artifact_location = :root WHERE {ours}", values)
        connection.execute(f"UPDATE runs SET artifact_uri = {run_root} WHERE {ours}", values)
