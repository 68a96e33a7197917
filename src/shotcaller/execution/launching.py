"""Where runs execute: here, one after another, or on a launcher's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Lost:
    """In place of the result of a job whose worker died."""

    reason: str


class Launcher(Protocol):
    @property
    def workers(self) -> int:
        """How many jobs can run at once."""

    def launch(self, jobs: Sequence[Callable[[], T]]) -> list[T | Lost]:
        """Blocks until all have ended. Jobs can be pickled, and are safe to run twice."""
