"""Letting a step that cannot be left half done finish before Ctrl-C takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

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
