"""Serving MLflow's own UI."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import suppress

from shotcaller.errors import ShotcallerError
from shotcaller.store import with_our_settings
from shotcaller.store.database import follow_move
from shotcaller.store.location import Location

HOST = "127.0.0.1"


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
            follow_move(location.database)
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
