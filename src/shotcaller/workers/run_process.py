"""A fork of the run server: the process of a run, of one of its ranks, or of a session's orders."""

import faulthandler
import logging
import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from shotcaller import console
from shotcaller.errors import DivergedError, GoneError, HaltError, ShotcallerError, is_outside_fault
from shotcaller.learners.base import Fitted, other_ranks
from shotcaller.redaction import without_credentials
from shotcaller.runs import one_run
from shotcaller.runs.orders import Done, Failed, Order, cause_of
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.refit import refit
from shotcaller.runs.slices import SliceScorer
from shotcaller.spinning import sleep_when_crowded
from shotcaller.store import schema
from shotcaller.store.client import DATABASE_ERRORS
from shotcaller.workers.launchers.cargo import in_mirror
from shotcaller.workers.messages import Advance, Assignment, Bar, Ended, Line, Message, StepDone

log = logging.getLogger("shotcaller")

Send = Callable[[Message], None]


def main(assignment: Assignment, rank: int, pipe: Connection, scratch: Path) -> None:
    """Does one rank's part of an assignment. Only rank 0 reports anything but a failure.

    In a session it then sends `Ended`, and takes the next from the pipe.
    """
    threading.Thread(target=_die_with_parent, daemon=True).start()
    sleep_when_crowded()
    os.environ.clear()
    os.environ.update(assignment.variables)
    tempfile.tempdir = str(scratch)
    try:
        _start_log()
        if rank == 0:
            log.addHandler(_Relay(pipe.send))
            log.setLevel(logging.INFO)
        if rank == 0 and not assignment.order.is_slice:
            console.show_progress_with(lambda label, total: _relayed_bar(pipe.send, label, total))
        worker = _Worker(rank, pipe.send)
        worker.do(assignment)
        while assignment.order.session:
            _write_output_to(Path(os.devnull))  # the run's log is no longer ours
            pipe.send(Ended(None))
            worker.do(assignment := pipe.recv())
    except BaseException as error:
        pipe.send(_fault(error))
        if not isinstance(error, ShotcallerError):
            print(without_credentials(traceback.format_exc()), file=sys.stderr)
        sys.exit(1)


class _Worker:
    """Does assignments, and keeps the data, and the plans and models that later slices need."""

    def __init__(self, rank: int, send: Send) -> None:
        self._planner = Planner(in_run=True)
        self._slices = SliceScorer(self._planner)
        self._plans: dict[str, Plan] = {}  # by order
        self._rank, self._send = rank, send

    def do(self, assignment: Assignment) -> None:
        assignment = replace(assignment, order=in_mirror(assignment.order))
        order = assignment.order
        _write_output_to(assignment.log_file)
        self._planner.commit = None if order.is_slice else order.tags.get(schema.MODEL_COMMIT)
        if is_new := order.id not in self._plans:
            with _preparing():
                os.chdir(order.folder)
                order.plugins.unpack(order.settings.plugins)
        with other_ranks(order.settings.model):
            if is_new:
                self._plans[order.id] = _plan_again(self._planner, order)
            for step_done in self._steps(assignment, self._plans[order.id]):
                if self._rank == 0:
                    self._send(step_done)
        if not order.is_slice:
            del self._plans[order.id]

    def _steps(self, assignment: Assignment, plan: Plan) -> Iterator[StepDone]:
        planner, order, source = self._planner, assignment.order, assignment.source
        if order.is_slice:
            done = self._slices.score(plan, order.slice_number, assignment.run_id, order.is_timed)
            yield StepDone("slice", done)
            return
        run = planner.store(plan.settings).reopen(assignment.run_id, muted=self._rank > 0)
        loaded: list[Fitted] = []  # the model that training leaves for the Test tasks
        for step in assignment.steps:
            scores, spent = None, None
            if step == "train" and source:
                one_run.score_dev_again(planner, plan, run, source)
            elif step == "train":
                if one_run.train(planner, plan, run, order.until_epoch, loaded.append):
                    return  # paused, so the step is not done
                if order.is_timed:
                    one_run.measure_footprint(planner, plan, run, *loaded)
            elif step == "refit":
                loaded.clear()
                loaded.append(refit(planner, plan, run, source or run.id))
                source = None  # the model to test is its own
            elif step == "test":
                spent = one_run.score_test(planner, plan, run, source or run.id, *loaded).spent
            else:
                scores = one_run.evaluate(planner, plan, run)
            yield StepDone(step, Done(run.id, scores=scores, spent=spent or 0))


class _Unprepared(ShotcallerError):
    """This machine lacks what the command had, which must not count against a candidate."""


@contextmanager
def _preparing() -> Iterator[None]:
    try:
        yield
    except (ShotcallerError, OSError) as error:
        raise _Unprepared(cause_of(error)) from error


@_preparing()
def _plan_again(planner: Planner, order: Order) -> Plan:
    """The order's plan on this machine. Refuses one that differs from the command's."""
    settings = order.settings
    if order.is_slice and (commit := order.tags.get(schema.MODEL_COMMIT)):
        # This planner serves several models, and so cannot hold the commit that the command found.
        settings = replace(settings, model=replace(settings.model, revision=commit))
    planner.store(settings)
    with console.without_warnings():  # the command has given the plan's warnings
        plan = (planner.evaluation if order.kind == "eval" else planner.training)(settings)
    if plan.measurement != order.measurement:
        raise ShotcallerError(
            "the model, the data or a plug-in changed after the command began, or differs on this "
            "machine: run the command again, in a new process"
        )
    return plan


def _fault(error: BaseException) -> Failed:
    lost = is_outside_fault(error, KeyboardInterrupt, GoneError, _Unprepared, *DATABASE_ERRORS)
    if isinstance(error, ShotcallerError):
        diverged, halts = isinstance(error, DivergedError), isinstance(error, HaltError)
        return Failed(str(error), diverged=diverged, lost=lost, halts=halts)
    if isinstance(error, OSError):
        return Failed(cause_of(error), lost=lost)
    if isinstance(error, KeyboardInterrupt):
        return Failed("its process was told to stop", lost=lost)
    first_line = traceback.format_exception_only(error)[0].splitlines()[0]
    return Failed(f"it crashed with {first_line}", lost=lost)


def _die_with_parent() -> None:
    """Without its supervisor nobody holds the run's lease, so nothing more may be written."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _write_output_to(path: Path) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _start_log() -> None:
    faulthandler.enable()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.handlers, log.propagate = [handler], False


class _Relay(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Line(record.levelno, record.getMessage()))


@contextmanager
def _relayed_bar(send: Send, label: str, total: int) -> Iterator[Callable[[int], None]]:
    send(Bar(label, total))
    yield lambda steps: send(Advance(steps))
    send(Advance(None))
