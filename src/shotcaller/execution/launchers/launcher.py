"""Sending a batch of jobs to an engine, showing their logs, and collecting what comes back."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from threading import Thread
from typing import TypeVar

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.choice import LauncherChoice
from shotcaller.execution.launchers.engine import Engine, Needs
from shotcaller.execution.launchers.tickets import STATE_FOLDER, Ticket
from shotcaller.execution.launchers.worker import GRACE_SECONDS
from shotcaller.execution.launching import Launcher, Lost
from shotcaller.planning.orders import Order
from shotcaller.planning.settings import RunSettings
from shotcaller.redaction import without_credentials
from shotcaller.reporting.console import err

log = logging.getLogger(__name__)

T = TypeVar("T")

# Imported when chosen, since each needs its extra.
_ENGINES = {
    "joblib": ("on_joblib", "Joblib"),
    "submitit_local": ("on_submitit", "SubmititLocal"),
    "submitit_slurm": ("on_submitit", "SubmititSlurm"),
    "ray": ("on_ray", "Ray"),
}
_POLL_SECONDS = 0.25


@contextmanager
def open_launcher(choice: LauncherChoice, runs: Sequence[RunSettings]) -> Iterator[Launcher | None]:
    """A launcher for jobs with these settings. No worker outlives it."""
    if device := next((run.model.device for run in runs if ":" in run.model.device), None):
        raise ShotcallerError(
            f"model.device={device} cannot be used with a launcher, which gives each job its "
            "GPUs: use model.device=auto, and narrow them with CUDA_VISIBLE_DEVICES"
        )
    needs = Needs(
        devices=max(run.trainer.devices for run in runs),
        gpus=any(run.model.device in ("auto", "cuda") for run in runs),
    )
    module, name = _ENGINES[choice.name]
    engine = getattr(import_module(f"{__package__}.{module}"), name)(choice, needs)
    if choice.name == "joblib" and engine.workers == 1:
        yield None  # joblib would start no worker either
        return
    uris = {run.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or "" for run in runs}
    launcher = HydraLauncher(engine, Path(choice.logs), uris - {""})
    try:
        yield launcher
    finally:
        launcher.close()


class HydraLauncher:
    def __init__(self, engine: Engine, logs: Path, uris: set[str]) -> None:
        self._engine, self._logs, self._uris = engine, logs, uris
        self._folder: Path | None = None
        self._numbers = count(1)

    @cached_property
    def workers(self) -> int:
        return self._engine.workers

    def launch(self, jobs: Sequence[Callable[[], T]]) -> list[T | Lost]:
        if not jobs:
            return []
        folder = self._folder or self._begin()
        tickets = [Ticket(folder, next(self._numbers)) for _ in jobs]
        secrets: list[str] = []
        for ticket, job in zip(tickets, jobs, strict=True):
            ticket.issue(job, self._uris, secrets)

        # The plugins block, so they get a thread, and this one stays free for logs and Ctrl-C.
        running = _in_thread(lambda: self._engine.run(tickets, secrets))
        logs = _Logs(folder, dict(zip(tickets, jobs, strict=True)))
        try:
            while not wait([running], _POLL_SECONDS).done:
                logs.show()
        except KeyboardInterrupt:
            _stop(tickets, running)
            raise
        finally:
            # Makes a network file system look again for files that it has seen to be missing.
            (folder / STATE_FOLDER).chmod(0o700)
            logs.show()
        if (error := running.exception()) and not all(ticket.is_answered for ticket in tickets):
            raise self._failure(error, folder) from error
        if not any(ticket.starts for ticket in tickets):
            raise ShotcallerError(f"no job began: {self._engine.fate(tickets[0])}")
        return [t.result() if t.is_answered else Lost(self._engine.fate(t)) for t in tickets]

    def close(self) -> None:
        self._engine.close()
        if self._folder:
            shutil.rmtree(self._folder / STATE_FOLDER, ignore_errors=True)

    def _begin(self) -> Path:
        workers = self.workers
        logs = self._logs.expanduser().absolute()
        try:
            logs.mkdir(parents=True, exist_ok=True)
            # Private to the user, because workers unpickle what is in it.
            self._folder = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=logs))
        except OSError as error:
            raise ShotcallerError(
                f"cannot write to {logs} ({error.strerror}): set hydra.sweep.dir to another folder"
            ) from error
        (self._folder / STATE_FOLDER).mkdir()
        log.info("%s runs %d at a time. Logs: %s", self._engine.name, workers, self._folder)
        return self._folder

    def _failure(self, error: BaseException, folder: Path) -> ShotcallerError:
        if isinstance(error, ShotcallerError):
            return ShotcallerError(error)
        reason = " ".join(without_credentials(str(error)).split())[:400]
        return ShotcallerError(
            f"hydra/launcher={self._engine.name} failed ({reason}): "
            f"check the hydra.launcher settings, and see {folder}"
        )


class _Logs:
    """Shows each job's new lines, under the name of its run."""

    def __init__(self, folder: Path, jobs: Mapping[Ticket, object]) -> None:
        self._folder = folder
        self._shown = dict.fromkeys(jobs, 0)
        self._names = {ticket: _name(job) or f"job {ticket.number}" for ticket, job in jobs.items()}

    def show(self) -> None:
        begun = set(self._folder.iterdir())
        for ticket, start in list(self._shown.items()):
            if ticket.log not in begun:
                continue
            is_over = ticket.is_answered
            with ticket.log.open("rb") as file:
                file.seek(start)
                text, newline, _ = file.read().rpartition(b"\n")
            self._shown[ticket] += len(text + newline)
            for line in text.decode(errors="replace").splitlines():
                style = "yellow" if line.startswith(("warning: ", "error: ")) else None
                err.print(f"{self._names[ticket]} | {line.strip()}", style=style, soft_wrap=True)
            if is_over:
                del self._shown[ticket]


def _name(job: object) -> str | None:
    arguments = job.args if isinstance(job, partial) else ()
    return next((order.name for order in arguments if isinstance(order, Order)), None)


def _in_thread(work: Callable[[], None]) -> Future[None]:
    """Not an executor's thread, which Python would wait for at exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def _stop(tickets: Sequence[Ticket], running: Future[None]) -> None:
    """Withdraws the jobs, and gives those under way a while to mark their runs as killed."""
    for ticket in tickets:
        ticket.withdraw()
    deadline = time.monotonic() + GRACE_SECONDS
    while time.monotonic() < deadline and not wait([running], _POLL_SECONDS).done:
        if all(ticket.is_answered or not ticket.starts for ticket in tickets):
            return
