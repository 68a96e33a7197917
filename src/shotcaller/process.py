"""Signals and imports in a process of Shotcaller's. Nothing heavy is imported here."""

import gc
import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, ModuleType

from shotcaller.errors import ShotcallerError

# The last two are how Slurm asks a job to requeue itself.
_STOPS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal to stop is handled at the end of this block, or at once if it comes again.

    An interrupted query keeps its lock while its traceback lives, which shuts the command out just
    when it has to mark its runs as killed. An interrupted import, or start of a thread, can turn
    the interrupt into another error.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {int(s): usual for s in _STOPS if is_main and callable(usual := signal.getsignal(s))}
    held: set[int] = set()
    with ExitStack() as afterwards, ExitStack() as restoring:

        def hold(number: int, frame: FrameType | None) -> None:
            if number in held:
                handlers[number](number, frame)
            else:
                held.add(number)
                afterwards.callback(handlers[number], number, frame)

        # A signal mask would not do: another thread would take the signal in this one's stead.
        for number, handler in handlers.items():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, hold)
        yield


def import_with_gc_frozen(name: str) -> ModuleType:
    """Import a heavy module quickly, by keeping the garbage collector away from its objects.

    Modules live as long as their process, so looking for garbage among them only costs time. This
    turns the collector on, and so is only for processes of Shotcaller's own.
    """
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        with uninterrupted():
            return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def refuse_windows() -> None:
    """Runs need POSIX signals, and a new store renames a file that is open."""
    if sys.platform == "win32":
        raise ShotcallerError(
            "Shotcaller does not run on Windows itself: run `wsl --install`, and install "
            "Shotcaller in that Linux system, which can use your GPU"
        )
