"""What a supervisor and the processes of its run say to each other."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shotcaller.runs.orders import Done, Failed, Order, Step
from shotcaller.store import with_our_settings


@dataclass(frozen=True)
class Assignment:
    """An order as its supervisor hands it to the run server."""

    order: Order
    run_id: str
    steps: tuple[Step, ...]  # those of the order that are still to do
    log_file: Path
    source: str | None = None  # the run whose checkpoint to score, if it is not this one
    variables: Mapping[str, str] = field(default_factory=lambda: with_our_settings(os.environ))


@dataclass(frozen=True)
class Standby:
    """Has the run server end the process that it kept for a session, and import these modules."""

    imports: tuple[str, ...] = ()


Instruction = Assignment | Standby


@dataclass(frozen=True)
class Line:
    """A line of the log."""

    level: int
    text: str


@dataclass(frozen=True)
class Bar:
    """Starts a progress bar."""

    label: str
    total: int


@dataclass(frozen=True)
class Advance:
    """Moves the latest progress bar."""

    steps: int | None  # None ends the latest bar


@dataclass(frozen=True)
class StepDone:
    """A step is over, and all that it found is logged."""

    step: Step
    result: Done


@dataclass(frozen=True)
class Ended:
    """The last message about an assignment. Only a session's process is left, and waits."""

    fault: Failed | None


Message = Line | Bar | Advance | StepDone | Failed | Ended
