"""What the rest of the program sees of a launcher."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from shotcaller.errors import ShotcallerError

T = TypeVar("T")


class JobLost(ShotcallerError):
    """One job gave no result: it raised, was stopped, or its worker died. The others go on."""


class Launcher(Protocol):
    """Workers in other processes, each of which takes the next job as soon as it is free."""

    @property
    def workers(self) -> int:
        """How many jobs can run at once."""

    def submit(self, name: str, job: Callable[[], T]) -> Future[T]:
        """Queues a job, which must be picklable and safe to run twice. `name` labels its lines.

        The future raises `JobLost` if this job alone failed, and another `ShotcallerError` if the
        launcher cannot run jobs at all.
        """
