"""What a launcher's worker does with one job."""

import json
import logging
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launchers.shares import Share, free_share
from shotcaller.execution.launchers.tickets import STATE_FOLDER, Ticket
from shotcaller.execution.launching import Lost
from shotcaller.redaction import without_credentials

SECRETS = "SHOTCALLER_JOB_SECRETS"
GRACE_SECONDS = 15  # for a stopped job to mark its run as killed
_POLL_SECONDS = 0.25
_REQUEUE_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Worker:
    """Hydra's task function. Its config holds only the job's number, and so no credentials."""

    folder: Path
    cwd: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    shares: tuple[Share, ...] = ()
    command: int | None = None  # the process that a worker on its machine must not outlive
    requeue_signal: int | None = None
    most_starts: int | None = None

    def __call__(self, config: Any) -> None:
        ticket = Ticket(self.folder, config.job)
        if ticket.is_withdrawn or ticket.is_answered:
            return
        if self.most_starts and ticket.starts >= self.most_starts:
            ticket.answer(Lost(f"its worker died {ticket.starts} times (see {ticket.log})"))
            return
        ticket.count_start()
        if self.command:
            serve(self.command)
        os.chdir(self.cwd)
        stop = _Stop(self.requeue_signal)
        with _logging_to(ticket.log), stop.listening():
            with suppress(KeyboardInterrupt), stop.interrupting(ticket):
                ticket.answer(self._result(ticket))
            if self.requeue_signal and not ticket.is_answered:
                stop.await_requeue(ticket)
        if ticket.is_answered:
            return
        if self.requeue_signal in stop.signals and not ticket.is_withdrawn:
            # The run is released by now, so submitit's own handler may end this process.
            signal.raise_signal(self.requeue_signal)
        ticket.answer(Lost("it was stopped"))

    def _result(self, ticket: Ticket) -> object:
        try:
            with free_share(self.shares, self.folder / STATE_FOLDER) as share:
                os.environ.update({**self.environment, **share})
                return ticket.job(json.loads(os.environ.get(SECRETS, "[]")))()
        except ShotcallerError as error:
            return Lost(without_credentials(str(error)))
        except Exception as error:
            print(without_credentials(traceback.format_exc()), end="")
            return Lost(without_credentials(f"{type(error).__name__}: {error} (see {ticket.log})"))


class _Stop:
    """Turns every way of stopping a job into one KeyboardInterrupt, so that it can tidy up."""

    def __init__(self, requeue_signal: int | None) -> None:
        self.signals: set[int] = set()
        self._requeue_signal = requeue_signal
        self._armed = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = filter(None, (signal.SIGINT, signal.SIGTERM, self._requeue_signal))
        before = {number: signal.signal(number, self._on_signal) for number in numbers}
        # Ray's workers, and submitit's local ones, start with it blocked.
        blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def interrupting(self, ticket: Ticket) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS):
                if ticket.is_withdrawn:
                    _interrupt()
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

    def await_requeue(self, ticket: Ticket) -> None:
        """Slurm pre-empts with SIGTERM first. A job that ended on it would count as complete."""
        deadline = time.monotonic() + _REQUEUE_WAIT_SECONDS
        while self.signals == {signal.SIGTERM} and time.monotonic() < deadline:
            if ticket.is_withdrawn:
                return
            time.sleep(_POLL_SECONDS)

    def _on_signal(self, number: int, _: object) -> None:
        self.signals.add(number)
        if self._armed:
            self._armed = False
            raise KeyboardInterrupt


def _interrupt() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def serve(command: int) -> None:
    """Ties this worker's life to the command's, which alone decides what Ctrl-C means."""
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which children would inherit

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(command)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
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
