"""A process that imports torch once, and forks itself for each run.

That makes a run's start take a second and not twenty. Slices share one fork, which keeps their
models loaded until a run needs the memory. Assignments come on stdin and messages go out on
stdout. When stdin closes, the supervisor is gone, and everything here ends at once.
"""

import multiprocessing
import os
import pickle
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any, cast

from shotcaller.importing import import_with_gc_frozen
from shotcaller.runs.orders import Failed, SliceOrder
from shotcaller.workers.messages import Assignment, Ended, Instruction, Message

# Elsewhere a fork is missing or unsafe, and each run pays for its own imports.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_LOOPBACK = "127.0.0.1"


def serve() -> None:
    """Does what comes on stdin, until that closes."""
    # These reach a whole process group, and it is for the supervisor to act on them.
    for name in ("SIGINT", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble a message

    def send(message: Message) -> None:
        with suppress(BrokenPipeError):
            pickle.dump(message, outgoing)
            outgoing.flush()

    assignments: queue.SimpleQueue[Instruction] = queue.SimpleQueue()
    scratch: list[Path] = []
    signal.signal(signal.SIGTERM, lambda *_: _end(scratch, 128 + signal.SIGTERM))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=_listen, args=(incoming, assignments, scratch), daemon=True).start()
    run_process = import_with_gc_frozen("shotcaller.workers.run_process")
    slices = _SliceProcess(scratch)
    while True:
        assignment = assignments.get()
        if isinstance(assignment, SliceOrder):
            send(Ended(slices.score(assignment, send)))
            continue
        slices.end()
        if assignment:
            if "train" in assignment.steps and assignment.order.settings.trainer.max_epochs:
                import_with_gc_frozen("shotcaller.runs.fine_tuning")
            scratch.append(Path(tempfile.mkdtemp(prefix="shotcaller-")))
            fault = _watch(_start(run_process.main, assignment, scratch[0]), send)
            shutil.rmtree(scratch.pop(), ignore_errors=True)
            send(Ended(fault))


class _SliceProcess:
    """The fork that scores slices. It starts when one is wanted, and anew after a failure."""

    def __init__(self, scratch: list[Path]) -> None:
        self._scratch = scratch
        self._session: str | None = None

    def score(self, order: SliceOrder, send: Callable[[Message], None]) -> Failed | None:
        """Passes on the messages about one slice."""
        if self._session != order.session:
            self.end()
            self._start(order)
        try:
            self._pipe.send(order)
            while not isinstance(message := self._pipe.recv(), Ended | Failed):
                send(message)
        except (EOFError, OSError):
            self._process.join()
            message = Failed(describe_exit(self._process.exitcode))
        if not isinstance(message, Failed):
            return None
        self.end()
        return message

    def end(self) -> None:
        if self._session:
            self._session = None
            _kill([self._process])
            self._pipe.close()
            shutil.rmtree(self._scratch.pop(), ignore_errors=True)

    def _start(self, order: SliceOrder) -> None:
        main = import_with_gc_frozen("shotcaller.workers.slice_process").main
        self._scratch.append(folder := Path(tempfile.mkdtemp(prefix="shotcaller-")))
        self._pipe, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=main, args=(order.variables, theirs, folder))
        self._process.start()
        theirs.close()
        self._session = order.session


def _listen(
    incoming: IO[bytes], assignments: queue.SimpleQueue[Instruction], scratch: list[Path]
) -> None:
    try:
        while True:
            assignments.put(pickle.load(incoming))
    finally:
        _end(scratch, 0)


def _end(scratch: list[Path], code: int) -> None:
    try:
        _kill(multiprocessing.active_children())
        for folder in scratch:
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(code)


def _start(
    main: Callable[..., None], assignment: Assignment, scratch: Path
) -> dict[Connection, BaseProcess]:
    size, ranks = assignment.order.settings.trainer.devices, {}
    # Set even for one device, in case a cluster's own values are in the environment.
    shared = {**assignment.variables, "WORLD_SIZE": str(size)}
    if size > 1:
        with socket.create_server((_LOOPBACK, 0)) as free:
            shared |= {"MASTER_ADDR": _LOOPBACK, "MASTER_PORT": str(free.getsockname()[1])}
    for rank in range(size):
        variables = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
        ours, theirs = _CONTEXT.Pipe(duplex=False)
        process = _CONTEXT.Process(target=main, args=(assignment, rank, variables, theirs, scratch))
        process.start()
        theirs.close()
        ranks[ours] = process
    return ranks


def _watch(
    ranks: Mapping[Connection, BaseProcess], send: Callable[[Message], None]
) -> Failed | None:
    """Passes messages on until every rank has ended, or one has failed."""
    running, faults = dict(ranks), dict[Connection, Failed]()
    try:
        while running:
            for pipe in cast("list[Connection]", wait(list(running))):
                try:
                    message = pipe.recv()
                except (EOFError, OSError):
                    process = running.pop(pipe)
                    process.join()
                    if process.exitcode:
                        first_reported = (
                            next(iter(faults.values()), None) if pipe in faults else None
                        )
                        return first_reported or Failed(describe_exit(process.exitcode))
                    continue
                if isinstance(message, Failed):
                    faults[pipe] = message
                else:
                    send(message)
        return None
    finally:
        _kill(list(ranks.values()))
        for pipe in ranks:
            pipe.close()


def _kill(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.join()


def describe_exit(code: int) -> str:
    """Why a process with this exit code ended, as far as that can be told."""
    if code >= 0:
        return f"its process ended with exit code {code}"
    name = signal.Signals(-code).name
    hint = ", perhaps for want of memory" if name == "SIGKILL" else ""
    return f"its process was killed by {name}{hint}"


if __name__ == "__main__":
    serve()
