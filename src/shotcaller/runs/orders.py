"""What a command asks of a run's supervisor, and the ways in which that can end."""

import errno
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shotcaller.plugins import Shipment
from shotcaller.redaction import without_credentials
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.records import SplitResult
from shotcaller.store import schema

Step = Literal["train", "test", "eval"]


@dataclass(frozen=True)
class Order:
    """Small enough to send to another machine, which plans the run again from the settings."""

    settings: RunSettings
    steps: tuple[Step, ...]
    name: str
    tags: Mapping[str, str]
    measurement: str  # what its Test scores are to measure
    run_id: str | None = None  # the complete run to score, if not the latest of this draw
    until_epoch: int | None = None  # stop there, if the run is not past it, and stay resumable
    plugins: Shipment = field(default_factory=Shipment.of_this_process)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    folder: Path = field(default_factory=Path.cwd)  # where the settings' paths start

    @property
    def kind(self) -> str:
        return "eval" if "eval" in self.steps else "train"

    @property
    def fingerprint(self) -> str:
        return self.tags[schema.FINGERPRINT]

    @property
    def work(self) -> str:
        """Equal for orders of the same run, whichever command gave them."""
        return self.id if self.kind == "eval" else self.tags[schema.CHECKPOINT]


@dataclass(frozen=True)
class SliceOrder:
    """One slice of the untuned candidate that an order describes."""

    candidate: Order
    number: int
    session: str  # models and data stay loaded from one slice to the next of the same session
    variables: Mapping[str, str] = field(default_factory=dict)  # the environment where it is scored

    @property
    def weights(self) -> str:
        return self.candidate.tags[schema.WEIGHTS]


@dataclass(frozen=True)
class SliceScore:
    """A slice's Dev score, and the time that it took once its model was loaded."""

    score: float
    seconds: float
    lines: tuple[tuple[int, str], ...] = ()  # what was logged meanwhile, with its level


@dataclass(frozen=True)
class Done:
    """The run has come as far as the order asked."""

    run_id: str
    reused: bool = False
    scores: SplitResult | None = None  # of an evaluation


@dataclass(frozen=True)
class Failed:
    """The work gave no score."""

    cause: str
    run_id: str | None = None
    seconds: float | None = field(default=None, compare=False)
    diverged: bool = False  # so there is nothing to continue from


@dataclass(frozen=True)
class Busy:
    """Another process is doing this run."""

    holder: str


def cause_of(error: Exception) -> str:
    """An error as one line for the user."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = ": free some space, and run the same command to continue" if is_full else ""
    return without_credentials(f"{error}{remedy}")
