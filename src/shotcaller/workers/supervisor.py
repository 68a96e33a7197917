"""Supervising one order: the processes that do the work, and a run's lease and MLflow run."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shotcaller.console import progress
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.redaction import without_credentials, without_given_secrets
from shotcaller.runs.orders import Busy, Done, Ending, Failed, Order, Step, cause_of
from shotcaller.runs.reuse import Action, Decision, decide, lacks_test
from shotcaller.store import schema
from shotcaller.store.artifacts import LocalArtifacts
from shotcaller.store.client import STORE_ERRORS
from shotcaller.store.leases import Taken
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.store import Store
from shotcaller.workers.messages import Advance, Assignment, Bar, Ended, Line, StepDone
from shotcaller.workers.run_client import execute

log = logging.getLogger(__name__)

_OF_TRAINING = (schema.RECIPE, schema.CHECKPOINT, schema.WEIGHTS, schema.TRAINING_DATA)


def supervise(order: Order) -> Ending | Busy:
    """Reuses, continues or starts a run, or scores a slice. A launcher's worker does this."""
    if order.is_slice:
        ending = _score_slice(order)
        # A failure ends the process, and may be due to the other models that it held.
        return _score_slice(order) if isinstance(ending, Failed) and not ending.halts else ending
    try:
        store = Store(order.settings.tracking, wait=True)
        with store.leases.holding(order.work) as lease_lost:
            return _Supervisor(store, order, lease_lost).carry_out()
    except Taken as taken:
        return Busy(str(taken))
    except (ShotcallerError, *STORE_ERRORS) as error:
        return Failed(cause_of(error), lost=True)


def _score_slice(order: Order) -> Ending:
    """A slice writes nothing to the store, and so needs no lease."""
    assert order.run_id is not None
    lines: list[tuple[int, str]] = []
    assignment = Assignment(order, order.run_id, order.steps, Path(os.devnull))
    done, fault = _follow(assignment, threading.Event(), lambda *line: lines.append(line))
    if fault or not done:
        return fault or Failed("it gave no score")
    return replace(done["slice"], lines=tuple(lines))


def _follow(
    assignment: Assignment, lease_lost: threading.Event, say: Callable[[int, str], None]
) -> tuple[dict[Step, Done], Failed | None]:
    """Has the run server do an assignment. Returns the steps done, and what stopped the rest."""
    done: dict[Step, Done] = {}
    bars: list[tuple[ExitStack, Callable[[int], None]]] = []
    with ExitStack() as stack:
        for message in stack.enter_context(closing(execute(assignment, lease_lost))):
            match message:
                case Line(level, text):
                    say(level, text)
                case Bar(label, total):
                    bar = stack.enter_context(ExitStack())
                    bars.append((bar, bar.enter_context(progress(label, total))))
                case Advance(None):
                    bars.pop()[0].close()
                case Advance(int(count)):
                    bars[-1][1](count)
                case StepDone(step, result):
                    done[step] = result
                case Ended(Failed(cause) as fault):
                    one_line = without_credentials(" ".join(cause.splitlines()))
                    return done, replace(fault, cause=one_line)
    return done, None


class _Supervisor:
    def __init__(self, store: Store, order: Order, lease_lost: threading.Event) -> None:
        self._store, self._order, self._lease_lost = store, order, lease_lost

    def carry_out(self) -> Ending:
        store, order = self._store, self._order
        decision = decide(store, order)
        if decision.run and decision.action in (Action.REUSE, Action.ADD_TEST):
            ending: Ending = Done(decision.run.id, reused=True)
        else:
            ending = self._make_run(decision)
        # A new run lacks them too, if it continued one that names other Test tasks.
        if isinstance(ending, Done) and lacks_test(store, order, run := store.run(ending.run_id)):
            tested = self._add_test(run)
            return tested if isinstance(tested, Failed) else replace(ending, spent=tested.spent)
        return ending

    def _make_run(self, decision: Decision) -> Ending:
        """Continues a run, builds on a complete one, or starts one."""
        order, earlier = self._order, decision.unfinished
        source = decision.run if decision.action in (Action.SCORE_AGAIN, Action.REFIT) else None
        tags, steps = dict(order.tags), order.steps[decision.action is Action.REFIT :]
        fits = tuple(step for step in steps if step != "test")
        if earlier and earlier.params and earlier.tags[schema.FINGERPRINT] != order.fingerprint:
            # Its config names other Test tasks, so the scores on ours will go into another run.
            tags = {key: value for key, value in tags.items() if key == schema.PARENT}
            steps = fits
        config = order.config(order.kind)
        run = self._start(order.kind, config, tags, earlier)
        started = time.perf_counter()
        with _marked_if_stopped(run):
            done, fault = self._execute(run, steps, source.id if source else None)
        if fault and fits[-1] not in done:
            return replace(self._failed(run, fault), seconds=time.perf_counter() - started)
        if not done:
            run.end("KILLED", f"it was stopped after epoch {order.until_epoch}, and can continue")
            return Done(run.id)
        run.complete()
        self._tidy()
        if fault:
            return _lacking_test(run.id, fault)
        return done[steps[-1]]

    def _add_test(self, finished: LoggedRun) -> Ending:
        """A run holds the Test scores that its own config names. Others go into an `eval` of it."""
        order = self._order
        if finished.measurement is None and finished.tags[schema.FINGERPRINT] == order.fingerprint:
            done, fault = self._execute(self._store.reopen(finished.id), ("test",))
            return _lacking_test(finished.id, fault) if fault else done["test"]
        config = order.config("eval")
        config["model"]["run"], config["eval"]["split"] = finished.id, "test"
        tags = {key: value for key, value in order.tags.items() if key not in _OF_TRAINING}
        run = self._start("eval", config, tags | {schema.TEST_OF: finished.id})
        with _marked_if_stopped(run):
            done, fault = self._execute(run, ("test",), source=finished.id)
        if fault:
            self._failed(run, fault)
            return replace(_lacking_test(finished.id, fault), run_id=run.id)
        run.complete()
        return done["test"]

    def _start(
        self,
        kind: str,
        config: Mapping[str, Any],
        tags: Mapping[str, str],
        earlier: LoggedRun | None = None,
    ) -> RunLog:
        order = self._order
        tags = {**tags, schema.WORK: order.work, schema.LAUNCH: order.id}
        name = order.name if kind == order.kind else f"Test of {order.name}"
        return self._store.start(name, kind, config, tags, earlier)

    def _failed(self, run: RunLog, fault: Failed) -> Failed:
        if fault.diverged:
            run.drop_resume_state()
            run.remove(schema.CHECKPOINT_FOLDER)
        with suppress(*STORE_ERRORS):  # on a full disk, the next command reconciles it
            run.end("FAILED", fault.cause, fault.lost)
        return replace(fault, run_id=run.id, diverged=False)

    def _tidy(self) -> None:
        """Once a draw is complete, none of its runs will be continued."""
        for logged in self._store.runs_tagged(schema.CHECKPOINT, self._order.work):
            run = self._store.reopen(logged.id)
            run.drop_resume_state()
            if not logged.is_complete:
                run.remove(schema.CHECKPOINT_FOLDER)

    def _execute(
        self, run: RunLog, steps: tuple[Step, ...], source: str | None = None
    ) -> tuple[dict[Step, Done], Failed | None]:
        with self._log_file(run) as log_file:
            assignment = Assignment(self._order, run.id, steps, log_file, source)
            try:
                done, fault = _follow(assignment, self._lease_lost, log.log)
            finally:
                with suppress(OSError):  # a plug-in, or its library, may have printed a secret
                    text = log_file.read_text(encoding="utf-8", errors="replace")
                    if (clean := without_given_secrets(text)) != text:
                        log_file.write_text(clean, encoding="utf-8")
            if fault:
                with suppress(OSError), log_file.open("a", encoding="utf-8") as file:
                    print(f"error: {fault.cause}", file=file)
            return done, fault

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
                with self._store.client.without_waiting(), suppress(*STORE_ERRORS):
                    run.text(schema.LOG_FILE, path.read_text(encoding="utf-8", errors="replace"))


@contextmanager
def _marked_if_stopped(run: RunLog) -> Iterator[None]:
    try:
        yield
    except Taken:
        raise  # the run is another's now
    except BaseException as error:
        run.fail(error)
        raise


def _lacking_test(run_id: str, fault: Failed) -> Failed:
    cause = f"run {run_id} is kept, but has no Test score: {fault.cause}"
    return Failed(cause, run_id, lost=fault.lost, halts=fault.halts)
