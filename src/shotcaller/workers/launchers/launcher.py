"""A queue of jobs in front of an engine, with each job's log shown as it grows."""

import logging
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from threading import Event, Thread
from typing import Any, TypeVar

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import without_credentials
from shotcaller.runs.settings import RunSettings
from shotcaller.store.location import locate_store
from shotcaller.workers.launchers.choice import EXTRAS, LauncherChoice, why_unavailable
from shotcaller.workers.launchers.engine import Engine, Needs
from shotcaller.workers.launchers.worker import POLL_SECONDS, WANTED_FILE, Ticket
from shotcaller.workers.launching import JobLost, Launcher

log = logging.getLogger(__name__)

T = TypeVar("T")

# Imported when chosen, since each needs its extra.
_ENGINES = {
    "joblib": ("on_joblib", "Joblib"),
    "submitit_local": ("on_submitit", "SubmititLocal"),
    "submitit_slurm": ("on_submitit", "SubmititSlurm"),
    "ray": ("on_ray", "Ray"),
}
_GRACE_SECONDS = 15  # for a stopped job to mark its run as killed


@contextmanager
def open_launcher(choice: LauncherChoice, runs: Sequence[RunSettings]) -> Iterator[Launcher | None]:
    """A launcher for runs with these settings, or None if none is needed. No worker outlives it."""
    if not find_spec(EXTRAS[choice.name]):
        raise ShotcallerError(why_unavailable(choice.name))
    module, name = _ENGINES[choice.name]
    engine = getattr(import_module(f"{__package__}.{module}"), name)(choice.options, _needs(runs))
    if choice.name == "joblib" and engine.workers == 1:
        yield None
        return
    if engine.spans_machines and any(locate_store(run.tracking).database for run in runs):
        log.warning(
            "The store is a SQLite file, which jobs on several machines can corrupt: "
            "set tracking.uri to an MLflow server, unless all jobs run on this machine."
        )
    with closing(engine), closing(JobQueue(choice, engine)) as launcher:
        yield launcher


def _needs(runs: Sequence[RunSettings]) -> Needs:
    devices = {run.model.device for run in runs}
    if numbered := next((device for device in devices if ":" in device), None):
        raise ShotcallerError(
            f"model.device={numbered} cannot be used with a launcher, which gives each job its "
            "GPUs: use model.device=auto, and narrow them with CUDA_VISIBLE_DEVICES"
        )
    return Needs(
        devices=max(run.trainer.devices for run in runs),
        can_use_gpus=devices != {"cpu"},
        must_use_gpus="cuda" in devices,
        runs=runs,
    )


class JobQueue:
    """A `Launcher`: one thread waits on each job under way, and then takes the next."""

    def __init__(self, choice: LauncherChoice, engine: Engine) -> None:
        self._choice, self._engine = choice, engine
        self._threads: ThreadPoolExecutor | None = None
        self._logs: dict[Future[Any], Path] = {}
        self._submitted = 0
        self._abandoned = Event()

    @property
    def workers(self) -> int:
        return self._engine.workers

    def submit(self, name: str, job: Callable[[], T]) -> Future[T]:
        threads = self._threads or self._begin()
        self._submitted += 1
        ticket = Ticket.issue(job, self._folder / f"{self._submitted}.log")
        future = threads.submit(self._run, name, ticket)
        self._logs[future] = ticket.log
        future.add_done_callback(self._logs.pop)
        return future

    def close(self) -> None:
        """Drops the queued jobs, and gives those that have begun a while to tidy up."""
        if not self._threads:
            return
        try:
            self._threads.shutdown(wait=False, cancel_futures=True)
            (self._folder / WANTED_FILE).unlink(missing_ok=True)
            wait([job for job, path in self._logs.copy().items() if path.exists()], _GRACE_SECONDS)
        finally:
            self._abandoned.set()
            self._threads.shutdown()

    def _begin(self) -> ThreadPoolExecutor:
        capacity, logs = self._engine.capacity, Path(self._choice.logs).expanduser().absolute()
        try:
            logs.mkdir(parents=True, exist_ok=True)
            # Private to the user, because submitit's workers unpickle what is in it.
            self._folder = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=logs))
            (self._folder / WANTED_FILE).touch()
        except OSError as error:
            raise ShotcallerError(
                f"cannot write to {logs} ({error.strerror}): set hydra.sweep.dir to another folder"
            ) from error
        log.info("%s runs %d at a time. Logs: %s", self._choice.name, self.workers, self._folder)
        self._threads = ThreadPoolExecutor(capacity, "shotcaller-job")
        return self._threads

    def _run(self, name: str, ticket: Ticket) -> Any:
        # What this thread starts inherits the mask, so Ctrl-C cannot hit a worker between jobs.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with _following(ticket.log, name):
                result = self._engine.run(ticket, self._abandoned)
        except ShotcallerError:
            raise
        except Exception as error:
            reason = " ".join(without_credentials(str(error)).split())[:400]
            raise ShotcallerError(
                f"hydra/launcher={self._choice.name} failed ({reason}): "
                f"check the hydra.launcher settings, and see {self._folder}"
            ) from error
        if isinstance(result, JobLost):
            raise result
        return result


@contextmanager
def _following(path: Path, name: str) -> Iterator[None]:
    """Logs each whole line that is added to a file meanwhile, under a job's name."""
    ended = Event()

    def follow() -> None:
        shown, is_last = 0, False
        while not is_last:
            is_last = ended.wait(POLL_SECONDS)
            # Opened anew each time, which makes a network file system look for changes.
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(shown)
                text, newline, _ = file.read().rpartition(b"\n")
                shown += len(text + newline)
                for line in text.decode(errors="replace").splitlines():
                    _log_line(name, line.strip())

    follower = Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


def _log_line(name: str, line: str) -> None:
    prefix, _, rest = line.partition(": ")
    if level := {"warning": logging.WARNING, "error": logging.ERROR}.get(prefix):
        log.log(level, "%s | %s", name, rest)
    else:
        log.info("%s | %s", name, line)
