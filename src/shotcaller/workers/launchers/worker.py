"""A job on its way to a launcher's worker, and what the worker does with it."""

import io
import logging
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import without_credentials
from shotcaller.store import with_our_settings
from shotcaller.workers.launching import JobLost

# Lies beside the logs. The command deletes it to stop its jobs, wherever they are.
WANTED_FILE = ".jobs-wanted"
POLL_SECONDS = 0.25
_REQUEUE_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Ticket:
    """A job with all that a worker needs to do it. Calling it gives the result, or a `JobLost`."""

    job: bytes  # pickled, so that its imports happen after the environment is set
    secrets: tuple[str, ...]  # its texts that hold credentials, which no file may see
    log: Path
    cwd: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    requeue_signal: int | None = None

    @classmethod
    def issue(cls, job: Callable[[], object], log: Path) -> Self:
        """The ticket for a job that is to run in the present working folder."""
        secrets: dict[str, int] = {}

        class Withholding(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if isinstance(value, str) and without_credentials(value) != value:
                    return secrets.setdefault(value, len(secrets))
                return None

        pickled = io.BytesIO()
        Withholding(pickled).dump(job)
        return cls(pickled.getvalue(), tuple(secrets), log, Path.cwd())

    @property
    def is_wanted(self) -> bool:
        return self.log.with_name(WANTED_FILE).exists()

    def __call__(self) -> object:
        stop = _Stop(self)
        # The log comes first: the command waits for the jobs that have one.
        with _logging_to(self.log), stop.listening():
            with suppress(KeyboardInterrupt), stop.interrupting():
                if self.is_wanted:
                    return self._result()
            if self.requeue_signal:
                stop.await_requeue()
        if self.requeue_signal in stop.signals and self.is_wanted:
            # The run is released by now, so submitit's own handler may end this process.
            signal.raise_signal(self.requeue_signal)
        return JobLost("it was stopped")

    def _result(self) -> object:
        secrets = self.secrets

        class Restoring(pickle.Unpickler):
            def persistent_load(self, index: int) -> str:
                return secrets[index]

        try:
            os.chdir(self.cwd)
            os.environ.update(self.environment)
            os.environ.update(with_our_settings(os.environ))
            return Restoring(io.BytesIO(self.job)).load()()
        except ShotcallerError as error:
            return JobLost(without_credentials(str(error)))
        except Exception as error:
            print(without_credentials(traceback.format_exc()), end="")
            return JobLost(without_credentials(f"{type(error).__name__}: {error} (see {self.log})"))


class _Stop:
    """Turns every way of stopping a job into one KeyboardInterrupt, so that it can tidy up."""

    def __init__(self, ticket: Ticket) -> None:
        self.signals: set[int] = set()
        self._ticket = ticket
        self._armed = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = filter(None, (signal.SIGINT, signal.SIGTERM, self._ticket.requeue_signal))
        before = {number: signal.signal(number, self._on_signal) for number in numbers}
        blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        ended, job_thread = threading.Event(), threading.get_ident()

        def watch() -> None:
            while not ended.wait(POLL_SECONDS):
                if not self._ticket.is_wanted:
                    signal.pthread_kill(job_thread, signal.SIGINT)
                    return

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            self._armed = True
            yield
        finally:
            self._armed = False
            ended.set()
            watcher.join()

    def await_requeue(self) -> None:
        """Slurm pre-empts with SIGTERM first. A job that ended on it would count as complete."""
        deadline = time.monotonic() + _REQUEUE_WAIT_SECONDS
        while self.signals == {signal.SIGTERM} and time.monotonic() < deadline:
            if not self._ticket.is_wanted:
                return
            time.sleep(POLL_SECONDS)

    def _on_signal(self, number: int, _: object) -> None:
        self.signals.add(number)
        if self._armed:
            self._armed = False
            raise KeyboardInterrupt


def exit_with(command: int) -> None:
    """Ends this worker as soon as the process `command` is gone, even if that was killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(command)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        # The run's processes end with their supervisor, and the next command resumes it.
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Line(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return without_credentials(level + record.getMessage())


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    logger = logging.getLogger("shotcaller")
    with (
        path.open("a", buffering=1, encoding="utf-8") as file,
        redirect_stdout(file),
        redirect_stderr(file),
    ):
        handler = logging.StreamHandler(file)
        handler.setFormatter(_Line())
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.handlers = []
