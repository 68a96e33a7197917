"""What joblib, submitit and Ray each have to provide, and dividing a machine among workers."""

import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from queue import LifoQueue
from threading import Event
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.gpus import VISIBILITY_VARIABLES, visible_gpus
from shotcaller.runs.settings import RunSettings
from shotcaller.workers.launchers.worker import Ticket

log = logging.getLogger(__name__)

Share = dict[str, str]  # as environment variables


@dataclass(frozen=True)
class Needs:
    """The most that any one job asks for, and the runs that the jobs are of."""

    devices: int
    can_use_gpus: bool
    must_use_gpus: bool
    runs: Sequence[RunSettings]


class Engine(ABC):
    """Runs tickets in other processes. `options` are the settings under hydra.launcher."""

    workers: int  # how many jobs can run at once
    spans_machines = False

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        self.options, self.needs = options, needs

    @property
    def capacity(self) -> int:
        """How many jobs to hand over at once."""
        return self.workers

    @abstractmethod
    def run(self, ticket: Ticket, abandoned: Event) -> object:
        """Has a worker call the ticket, and gives what it returned. Each job has its own thread.

        Raises `JobLost` if the worker dies. Once `abandoned` is set, it ends the job by force.
        """

    def close(self) -> None:  # noqa: B027
        """Ends whatever outlasts a job. No call of `run` is under way by then."""

    def refusal(self, key: str, remedy: str) -> ShotcallerError:
        """The error for a setting whose value cannot be used."""
        value = json.dumps(self.options[key]).strip('"')
        return ShotcallerError(f"hydra.launcher.{key}={value} is not possible: {remedy}")


def thread_share(threads: int) -> Share:
    """A number that the user has set stands, as each job's own."""
    given = os.environ.get("OMP_NUM_THREADS") or str(max(threads, 1))
    # torch prefers the second where both are set.
    return {"OMP_NUM_THREADS": given, "MKL_NUM_THREADS": given}


def divide(workers: int | None, devices: int, cores: int, gpus: Sequence[str]) -> list[Share]:
    """A share for each worker. None is as many workers as can have `devices` to themselves."""
    groups = [gpus[end - devices : end] for end in range(devices, len(gpus) + 1, devices)]
    if gpus and not groups:
        raise ShotcallerError(
            f"trainer.devices={devices} is more than the {len(gpus)} visible GPUs: lower it"
        )
    workers = workers or len(groups) or max(cores // devices, 1)
    threads = thread_share(cores // workers)
    if not groups:
        return [threads] * workers
    if workers > len(groups):
        log.warning("%d workers will share %d GPUs, and their memory.", workers, len(gpus))
    return [
        threads | dict.fromkeys(VISIBILITY_VARIABLES, ",".join(groups[worker % len(groups)]))
        for worker in range(workers)
    ]


class Shares:
    """Divides this machine as `divide` does, and lends each share to one job at a time."""

    def __init__(self, workers: int | None, cores: int, needs: Needs) -> None:
        gpus = visible_gpus() if needs.can_use_gpus else []
        self._shares = divide(workers, needs.devices, cores, gpus)
        # The share that was returned last is lent first, since its worker has done its imports.
        self._free: LifoQueue[int] = LifoQueue()
        for number in reversed(range(len(self._shares))):
            self._free.put(number)

    def __len__(self) -> int:
        return len(self._shares)

    @contextmanager
    def borrowed(self) -> Iterator[tuple[int, Share]]:
        """A share that no running job has, and its number."""
        number = self._free.get()
        try:
            yield number, self._shares[number]
        finally:
            self._free.put(number)


@contextmanager
def temporary_env(variables: Mapping[str, str], without: Collection[str] = ()) -> Iterator[None]:
    """Sets and hides environment variables for a library that takes them in no other way."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    before |= {name: os.environ.pop(name) for name in without}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
