"""The supervisor's end of the run server."""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from contextlib import suppress
from subprocess import PIPE

from shotcaller.process import uninterrupted
from shotcaller.runs.orders import Failed
from shotcaller.store import with_our_settings
from shotcaller.workers.messages import Assignment, Ended, Instruction, Message, Standby
from shotcaller.workers.run_server import describe_exit

# Libraries read these when they are imported, so a change needs a new server.
_READ_AT_IMPORT = (
    *("HF_", "HOME", "PYTHON", "TORCH_", "TRANSFORMERS_", "XDG_"),
    *("GOMP_", "MKL_", "OMP_"),
)
_SECONDS_TO_END = 5

_idle: list["RunServer"] = []


class RunServer:
    """A running run_server.py, which does one assignment at a time."""

    def __init__(self) -> None:
        self.variables = _import_variables()
        # -P keeps a user's own random.py or torch/ in the working folder from being imported.
        command = [sys.executable, "-P", "-m", "shotcaller.workers.run_server"]
        environment = with_our_settings(os.environ)
        # It inherits the mask. Otherwise a Ctrl-C during its imports would print a traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        with uninterrupted():
            threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_usable(self) -> bool:
        return self._process.poll() is None and self.variables == _import_variables()

    def send(self, instruction: Instruction) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # the listener says how it ended
            pickle.dump(instruction, self._process.stdin)
            self._process.stdin.flush()

    def receive(self, lease_lost: threading.Event) -> Message:
        while not lease_lost.is_set():
            with suppress(queue.Empty):
                return self._messages.get(timeout=0.2)
        # It imports MLflow, which a server's start should not wait for.
        from shotcaller.store.leases import Taken  # noqa: PLC0415

        raise Taken("another process")

    def stop(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._messages.put(pickle.load(stream))
        self._messages.put(Ended(Failed(describe_exit(self._process.wait()), lost=True)))


def warm_up(imports: Sequence[str]) -> None:
    """Has a server start, and import these modules, while this process does other things."""
    _idle.append(server := _take())
    server.send(Standby(tuple(imports)))


def unload_models() -> None:
    """Ends the process that a session kept, which frees the memory of its models and data."""
    for server in _idle:
        server.send(Standby())


def execute(assignment: Assignment, lease_lost: threading.Event) -> Generator[Message]:
    """The run's messages, up to `Ended`. Closing this early kills the run's processes."""
    server, message = _take(), None
    try:
        server.send(assignment)
        while not isinstance(message, Ended):
            yield (message := server.receive(lease_lost))
    finally:
        if isinstance(message, Ended):
            _idle.append(server)
        else:
            server.stop()


def _take() -> RunServer:
    while _idle:
        if (server := _idle.pop()).is_usable:
            return server
        server.stop()
    return RunServer()


def _import_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_IMPORT)}


@atexit.register
def _stop_idle_servers() -> None:
    while _idle:
        _idle.pop().stop()
