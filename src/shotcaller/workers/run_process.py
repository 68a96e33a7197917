"""The process of one run, or of one of its ranks, from its start to its last message."""

import faulthandler
import logging
import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from shotcaller import progress
from shotcaller.errors import DivergedError, ShotcallerError
from shotcaller.learners.tuning.ranks import process_group
from shotcaller.redaction import without_credentials
from shotcaller.runs import one_run
from shotcaller.runs.orders import Failed, Order, cause_of
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.scoring import Scorer
from shotcaller.store import schema
from shotcaller.workers.messages import Advance, Assignment, Bar, Line, Message, StepDone

log = logging.getLogger("shotcaller")

Send = Callable[[Message], None]


def main(
    assignment: Assignment, rank: int, variables: Mapping[str, str], pipe: Connection, scratch: Path
) -> None:
    """Does one rank's part of an assignment. Only rank 0 reports anything but a failure."""
    level = logging.INFO if rank == 0 else None
    with child_process(variables, pipe, scratch, assignment.log_file, level):
        os.chdir(assignment.order.folder)
        if rank == 0:
            progress.show_with(lambda label, total: _relayed_bar(pipe.send, label, total))
        _do(assignment, rank, pipe.send)


@contextmanager
def child_process(
    variables: Mapping[str, str], pipe: Connection, scratch: Path, log_file: Path, level: int | None
) -> Iterator[None]:
    """The life of a fork of the run server. The pipe gets its log from `level` up, and errors."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = str(scratch)
    try:
        _write_output_to(log_file)
        if level is not None:
            log.addHandler(_Relay(pipe.send))
            log.setLevel(level)
        yield
    except BaseException as error:
        pipe.send(_fault(error))
        if not isinstance(error, ShotcallerError):
            print(without_credentials(traceback.format_exc()), file=sys.stderr)
        sys.exit(1)


def _do(assignment: Assignment, rank: int, send: Send) -> None:
    settings, commit = assignment.order.settings, assignment.order.tags.get(schema.MODEL_COMMIT)
    planner = Planner(in_run=True, commit=commit)
    assignment.order.plugins.unpack(settings.plugins)
    with process_group(settings.model):
        plan = plan_again(planner, assignment.order)
        run = planner.store(settings).reopen(assignment.run_id, muted=rank > 0)
        loaded: list[Scorer] = []
        for step in assignment.steps:
            scores = None
            if step == "train" and assignment.source:
                one_run.score_dev_again(planner, plan, run, assignment.source)
            elif step == "train":
                if one_run.train(planner, plan, run, assignment.order.until_epoch, loaded.append):
                    return  # paused, so the step is not done
            elif step == "test":
                one_run.score_test(planner, plan, run, assignment.source or run.id, *loaded)
            else:
                scores = one_run.evaluate(planner, plan, run)
            if rank == 0:
                send(StepDone(step, scores))


def plan_again(planner: Planner, order: Order) -> Plan:
    """The order's plan on this machine. Refuses one that differs from the command's."""
    planner.store(order.settings)
    logging.disable(logging.WARNING)  # the command has given the plan's warnings
    try:
        plan = (planner.evaluation if order.kind == "eval" else planner.training)(order.settings)
    finally:
        logging.disable(logging.NOTSET)
    if plan.measurement != order.measurement:
        raise ShotcallerError(
            "the model, the data or a plug-in changed after the command began, or differs on this "
            "machine: run the command again, in a new process"
        )
    return plan


def _fault(error: BaseException) -> Failed:
    if isinstance(error, ShotcallerError):
        return Failed(str(error), diverged=isinstance(error, DivergedError))
    if isinstance(error, OSError):
        return Failed(cause_of(error))
    if isinstance(error, KeyboardInterrupt):
        return Failed("its process was told to stop")
    return Failed(f"it crashed with {traceback.format_exception_only(error)[0].splitlines()[0]}")


def _die_with_parent() -> None:
    """Without its supervisor nobody holds the run's lease, so nothing more may be written."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _write_output_to(path: Path) -> None:
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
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
