"""A real MLflow server on loopback, which serves its artifacts and keeps all in one folder."""

import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress

from tests.survival.commands import free_port, wait_until

_NO_CALLS_OUT_AND_NO_JOBS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


class Server:
    def __init__(self, folder, *options, python=sys.executable, **variables):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.uri = f"http://{self.address}"
        self._command = [python, "-m", "mlflow", "server", *options]
        self._variables = _NO_CALLS_OUT_AND_NO_JOBS | variables

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        host, port = self.address.split(":")
        command = [*self._command, "--host", host, "--port", port, "--workers", "1"]
        command += ["--backend-store-uri", f"sqlite:///{self.folder}/mlflow.db"]
        self._process = subprocess.Popen(
            [*command, "--artifacts-destination", self.folder / "served"],
            cwd=self.folder,
            env=os.environ | self._variables,
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            wait_until(self._answers)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, f"the server ended: {self._process.args}"
        with suppress(OSError), urllib.request.urlopen(f"{self.uri}/health"):
            return True
        return False
