"""What a supervisor and the processes of its run say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shotcaller.planning.orders import Order, Step
from shotcaller.results.records import SplitResult


@dataclass(frozen=True)
class Assignment:
    order: Order
    run_id: str
    steps: tuple[Step, ...]  # those of the order that are still to do
    log_file: Path
    variables: Mapping[str, str]
    source: str | None = None  # the run whose checkpoint to score, if it is not this one


@dataclass(frozen=True)
class Line:
    level: int
    text: str


@dataclass(frozen=True)
class Bar:
    label: str
    total: int


@dataclass(frozen=True)
class Advance:
    steps: int | None  # None ends the latest bar


@dataclass(frozen=True)
class StepDone:
    step: Step
    scores: SplitResult | None


@dataclass(frozen=True)
class Fault:
    cause: str
    diverged: bool = False  # so there is nothing to continue from


@dataclass(frozen=True)
class Ended:
    """The last message: no process of the run is left."""

    fault: Fault | None


Message = Line | Bar | Advance | StepDone | Fault | Ended
