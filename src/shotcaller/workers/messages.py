"""What a supervisor and the processes of its run say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shotcaller.runs.orders import Failed, Order, SliceOrder, SliceScore, Step
from shotcaller.scoring.records import SplitResult


@dataclass(frozen=True)
class Assignment:
    """Steps of one run, for processes that end with them."""

    order: Order
    run_id: str
    steps: tuple[Step, ...]  # those of the order that are still to do
    log_file: Path
    variables: Mapping[str, str]
    source: str | None = None  # the run whose checkpoint to score, if it is not this one


# What the run server is asked for. None ends the process that keeps models loaded for slices.
Instruction = Assignment | SliceOrder | None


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
    scores: SplitResult | None


@dataclass(frozen=True)
class Ended:
    """The last message about an assignment. Of a run, no process is left."""

    fault: Failed | None


Message = Line | Bar | Advance | StepDone | SliceScore | Failed | Ended
