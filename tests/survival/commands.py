"""Real commands in processes of their own, and what they leave in a store."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from mlflow import MlflowClient

TINY = (
    "debug=quick",
    "tracking.experiment=shotcaller",
    "suite.dev=[starter-news_topic,starter-verb_agreement]",
    "suite.test=[starter-emotion]",
    "train_data.max_tasks=1",
    "train_data.max_rows=4",
    "prompt.k=2",
)
FAKE_LEARNER = ("plugins=[tests.fake_learner]", "model=fake")
FAKE = (*FAKE_LEARNER, *TINY)


@contextmanager
def started(*words, cwd=None, prefix=(), prelude=None):
    """A command in a process group of its own, as a shell would start it, after `prelude` ran."""
    entry = ("-c", f"{prelude}\nimport shotcaller.__main__") if prelude else ("-m", "shotcaller")
    command = [*prefix, sys.executable, *entry, *words]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # Tests that run in the background would hand down an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=cwd, start_new_session=True, preexec_fn=listen, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def hold_at_epoch(number):
    """Has the fake learner wait after that epoch's Dev score. Gives the function that frees it."""
    sign = Path(f"hold-epoch-{number}").resolve()
    sign.touch()
    return sign.unlink


def read_until(process, text):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"it ended without saying {text!r}:\n{''.join(lines)}")


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def result_in(folder):
    return json.loads((Path(folder) / "result.json").read_text())


class Logged:
    """A store, read with MLflow's own client."""

    def __init__(self, place):
        is_folder = isinstance(place, Path)
        self.client = MlflowClient(f"sqlite:///{place}/mlflow.db" if is_folder else place)

    @property
    def experiment(self):
        return self.client.get_experiment_by_name("shotcaller")

    def runs(self, kind="train"):
        where = f"tags.`shotcaller.kind` = '{kind}'"
        return self.client.search_runs([self.experiment.experiment_id], where)[::-1]

    def curves(self, run_id):
        """Every value of every metric. The losses would show a weight that is off by one bit."""
        return {
            name: sorted((m.step, m.value) for m in self.client.get_metric_history(run_id, name))
            for name in self.client.get_run(run_id).data.metrics
        }

    def files(self, run_id):
        return {entry.path for entry in self.client.list_artifacts(run_id)}
