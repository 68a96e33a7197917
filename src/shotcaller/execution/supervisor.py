"""Seeing one run through: its lease, its MLflow run, and the processes that do the work."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager, suppress
from pathlib import Path

from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.execution.messages import Advance, Assignment, Bar, Ended, Fault, Line, StepDone
from shotcaller.execution.run_client import execute
from shotcaller.planning.orders import Busy, Done, Failed, Order, Step, cause_of
from shotcaller.redaction import without_credentials
from shotcaller.reporting.progress import progress
from shotcaller.tracking import schema
from shotcaller.tracking.artifacts import LocalArtifacts
from shotcaller.tracking.client import STORE_ERRORS
from shotcaller.tracking.leases import Taken
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.run_log import RunLog
from shotcaller.tracking.store import Store

log = logging.getLogger(__name__)

_NOT_LOGGED = {
    "train": ("selector", "out"),
    "eval": ("train_data", "optim", "trainer", "selector", "out"),
}


def supervise(order: Order) -> Done | Failed | Busy:
    """Reuses, continues or starts the run. This is the job that a launcher's worker does."""
    try:
        with chdir(order.folder):
            store = Store(order.settings.tracking, wait=True)
            with store.leases.holding(order.work) as lease_lost:
                return _Supervisor(store, order, lease_lost).see_through()
    except Taken as taken:
        return Busy(str(taken))
    except (ShotcallerError, *STORE_ERRORS) as error:
        return Failed(cause_of(error))


def logged_runs(store: Store, order: Order) -> list[LoggedRun]:
    """The runs that may stand for this order, latest first."""
    if order.run_id and "train" not in steps_left(order, named := store.run(order.run_id)):
        return [named]
    if order.kind == "eval":
        return []
    runs = store.runs_tagged(schema.WORK, order.work)[::-1]
    return [r for r in runs if order.settings.tracking.reuse or r.tags[schema.LAUNCH] == order.id]


def steps_left(order: Order, complete: LoggedRun) -> tuple[Step, ...]:
    if "test" not in order.steps or schema.TEST_MEAN in complete.metrics:
        return ()
    return ("train", "test") if complete.weights_removed else ("test",)


class _Supervisor:
    def __init__(self, store: Store, order: Order, lease_lost: threading.Event) -> None:
        self._store, self._order, self._lease_lost = store, order, lease_lost
        self._done: dict[Step, StepDone] = {}

    def see_through(self) -> Done | Failed:
        runs = logged_runs(self._store, self._order)
        complete = next((run for run in runs if run.is_complete), None)
        steps = steps_left(self._order, complete) if complete else self._order.steps
        if complete and "train" not in steps:
            fault = self._execute(self._store.reopen(complete.id), steps) if steps else None
            return _lacking_test(complete.id, fault) if fault else Done(complete.id, reused=True)
        return self._start(steps, next((run for run in runs if run.can_continue), None))

    def _start(self, steps: tuple[Step, ...], earlier: LoggedRun | None) -> Done | Failed:
        order = self._order
        config = order.settings.config(*_NOT_LOGGED[order.kind])
        tags = {**order.tags, schema.WORK: order.work, schema.LAUNCH: order.id}
        run = self._store.start(order.name, order.kind, config, tags, earlier)
        try:
            fault = self._execute(run, steps)
        except Taken:
            raise  # the run is another's now
        except BaseException as error:
            run.fail(error)
            raise
        if fault and "train" not in self._done:
            if fault.diverged:
                run.drop_resume_state()
                run.remove(schema.CHECKPOINT_FOLDER)
            with suppress(*STORE_ERRORS):  # on a full disk, the next command reconciles it
                run.end("FAILED", fault.cause)
            return Failed(fault.cause, run.id)
        run.complete()
        self._tidy()
        if fault:
            return _lacking_test(run.id, fault)
        return Done(run.id, scores=self._done[steps[-1]].scores)

    def _tidy(self) -> None:
        """Once a draw is complete, none of its runs will be continued."""
        for logged in self._store.runs_tagged(schema.WORK, self._order.work):
            run = self._store.reopen(logged.id)
            run.drop_resume_state()
            if not logged.is_complete:
                run.remove(schema.CHECKPOINT_FOLDER)

    def _execute(self, run: RunLog, steps: Sequence[Step]) -> Fault | None:
        bars: list[tuple[ExitStack, Callable[[int], None]]] = []
        with ExitStack() as stack:
            log_file = stack.enter_context(self._log_file(run))
            assignment = Assignment(self._order, run.id, tuple(steps), log_file, dict(os.environ))
            for message in stack.enter_context(closing(execute(assignment, self._lease_lost))):
                match message:
                    case Line(level, text):
                        log.log(level, "%s", text)
                    case Bar(label, total):
                        bar = stack.enter_context(ExitStack())
                        bars.append((bar, bar.enter_context(progress(label, total))))
                    case Advance(None):
                        bars.pop()[0].close()
                    case Advance(int(count)):
                        bars[-1][1](count)
                    case StepDone(step):
                        self._done[step] = message
                    case Ended(Fault(cause, diverged)):
                        cause = without_credentials(" ".join(cause.splitlines()))
                        with suppress(OSError), log_file.open("a", encoding="utf-8") as file:
                            print(f"error: {cause}", file=file)
                        return Fault(cause, diverged)
        return None

    @contextmanager
    def _log_file(self, run: RunLog) -> Iterator[Path]:
        """In the run's own folder if that is on this machine, and else uploaded at the end."""
        artifacts = self._store.artifacts(run.id)
        if isinstance(artifacts, LocalArtifacts):
            yield artifacts.root / schema.LOG_FILE
            return
        with tempfile.TemporaryDirectory(prefix="shotcaller-") as folder:
            path = Path(folder) / schema.LOG_FILE
            path.touch()
            with suppress(GoneError), run.reading(schema.LOG_FILE) as earlier:
                path.write_bytes(earlier.read_bytes())
            try:
                yield path
            finally:
                with self._store.client.hurried(), suppress(*STORE_ERRORS):
                    run.text(schema.LOG_FILE, path.read_text(encoding="utf-8", errors="replace"))


def _lacking_test(run_id: str, fault: Fault) -> Failed:
    return Failed(f"run {run_id} is kept, but has no Test score: {fault.cause}", run_id)
