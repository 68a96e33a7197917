"""A process that imports slow libraries once, and forks itself for each run.

That makes a run's start take a second and not twenty. A session's slices or light runs share one
fork, which keeps their data and models until other work needs the memory. Assignments come on stdin
and messages go out on stdout. When stdin closes, the supervisor is gone, and everything here ends.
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
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any, cast

from shotcaller.process import import_with_gc_frozen
from shotcaller.runs.orders import Failed, Order
from shotcaller.store import SQL_STORE_MODULE
from shotcaller.threads import share_cores, with_thread_defaults
from shotcaller.workers.messages import Assignment, Ended, Instruction, Message, Standby

# Elsewhere a fork is unsafe, and each run pays for its own imports.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_LOOPBACK = "127.0.0.1"
_IMPORTED_ON_USE = (SQL_STORE_MODULE, "scipy.special", "huggingface_hub.hf_api")

# Signals that come from outside. Any other, such as SIGSEGV, is a crash of the run itself.
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def serve() -> None:
    """Does what comes on stdin, until that closes."""
    # These reach a whole process group, and it is for the supervisor to act on them.
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble a message

    def send(message: Message) -> None:
        with suppress(BrokenPipeError):
            pickle.dump(message, outgoing)
            outgoing.flush()

    instructions: queue.SimpleQueue[Instruction] = queue.SimpleQueue()
    forks = _Forks()
    signal.signal(signal.SIGTERM, lambda *_: _exit(forks, 128 + signal.SIGTERM))
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=_listen, args=(incoming, instructions, forks), daemon=True).start()
    share_cores()
    main = import_with_gc_frozen("shotcaller.workers.run_process").main
    _preload(_IMPORTED_ON_USE)
    while True:
        instruction = instructions.get()
        try:
            Path.cwd()
        except FileNotFoundError:  # torch cannot be imported from within a deleted folder
            os.chdir("/")
        if isinstance(instruction, Standby):
            forks.end()
            _preload(instruction.imports)
        else:
            forks.assign(main, instruction)
            send(Ended(forks.watch(send)))


class _Forks:
    """The processes at work: one for each rank of a run, or the one that a session's orders share.

    A failure ends them, so the next order starts anew.
    """

    def __init__(self) -> None:
        self._scratch: Path | None = None
        self._ranks: dict[Connection, BaseProcess] = {}
        self._session: str | None = None

    def assign(self, main: Callable[..., None], assignment: Assignment) -> None:
        """Hands it to the process of its session, or else to new ones that run `main`."""
        order = assignment.order
        if self._can_take(order):
            [pipe] = self._ranks
            with suppress(OSError):  # `watch` says how it ended
                pipe.send(assignment)
            return
        self.end()
        _preload(order.imports)
        self._session, self._scratch = order.session, Path(tempfile.mkdtemp(prefix="shotcaller-"))
        for rank, variables in enumerate(_environments(assignment)):
            ours, theirs = _CONTEXT.Pipe()
            arguments = replace(assignment, variables=variables), rank, theirs, self._scratch
            process = _CONTEXT.Process(target=main, args=arguments)
            process.start()
            theirs.close()
            self._ranks[ours] = process

    def _can_take(self, order: Order) -> bool:
        """What a run lacks is imported here, since a fork's imports are lost with it."""
        has_imports = order.is_slice or sys.modules.keys() >= set(order.imports)
        is_alive = all(process.is_alive() for process in self._ranks.values())
        return (
            order.session is not None
            and order.session == self._session
            and has_imports
            and is_alive
        )

    def watch(self, send: Callable[[Message], None]) -> Failed | None:
        """Passes messages on until the order is done, every rank has ended, or one has failed."""
        running, faults = dict(self._ranks), dict[Connection, Failed]()
        fault = None
        while running and not fault:
            pipe = cast("Connection", wait(list(running))[0])
            try:
                message = pipe.recv()
            except (EOFError, OSError):
                process = running.pop(pipe)
                process.join()
                if process.exitcode and pipe in faults:
                    fault = next(iter(faults.values()))  # the others follow from the first
                elif process.exitcode:
                    lost = -process.exitcode in _KILLS
                    fault = Failed(describe_exit(process.exitcode), lost=lost)
                continue
            if isinstance(message, Ended):
                return None  # its process waits for the session's next order
            if isinstance(message, Failed):
                faults[pipe] = message
            else:
                send(message)
        self.end()
        return fault

    def end(self) -> None:
        """Kills the processes, and deletes their temporary files."""
        _kill(list(self._ranks.values()))
        for pipe in self._ranks:
            pipe.close()
        self.remove_scratch()
        self._ranks, self._session, self._scratch = {}, None, None

    def remove_scratch(self) -> None:
        if scratch := self._scratch:
            shutil.rmtree(scratch, ignore_errors=True)


def _preload(modules: Iterable[str]) -> None:
    for name in modules:
        with suppress(ImportError):  # the run meets it too, and can say so
            import_with_gc_frozen(name)


def _environments(assignment: Assignment) -> list[dict[str, str]]:
    """The variables of each rank."""
    order = assignment.order
    size = 1 if order.is_slice else order.settings.trainer.devices
    # Set even for one device, in case a cluster's own values are in the environment.
    shared = {**with_thread_defaults(assignment.variables), "WORLD_SIZE": str(size)}
    if size > 1:
        with socket.create_server((_LOOPBACK, 0)) as free:
            shared |= {"MASTER_ADDR": _LOOPBACK, "MASTER_PORT": str(free.getsockname()[1])}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(size)]


def _listen(
    incoming: IO[bytes], instructions: queue.SimpleQueue[Instruction], forks: _Forks
) -> None:
    try:
        while True:
            instructions.put(pickle.load(incoming))
    finally:
        _exit(forks, 0)


def _exit(forks: _Forks, code: int) -> None:
    try:
        _kill(multiprocessing.active_children())
        forks.remove_scratch()
    finally:
        os._exit(code)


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
