"""What joblib, submitit and Ray each have to provide."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from threading import Event
from typing import Any

from shotcaller.errors import ShotcallerError
from shotcaller.workers.launchers.worker import Ticket


@dataclass(frozen=True)
class Needs:
    """The most that any one job asks for."""

    devices: int
    can_use_gpus: bool
    must_use_gpus: bool


class Engine(ABC):
    """Runs tickets in other processes. `options` are the settings under hydra.launcher."""

    spans_machines = False

    def __init__(self, options: dict[str, Any], needs: Needs) -> None:
        self.options, self.needs = options, needs

    @property
    @abstractmethod
    def workers(self) -> int:
        """How many jobs can run at once."""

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
