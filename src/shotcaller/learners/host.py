"""Running a model inside someone else's program, whose process must stay as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_guest = ContextVar("is_guest", default=False)


@contextmanager
def as_guest() -> Iterator[None]:
    """In this block, models do without what would speed them up by changing the process."""
    token = _is_guest.set(True)
    try:
        yield
    finally:
        _is_guest.reset(token)


def is_guest() -> bool:
    """Whether this thread is in that block."""
    return _is_guest.get()
