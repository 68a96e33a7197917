"""What goes into a selection, and what comes out."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from shotcaller.errors import ShotcallerError


class StopReason(StrEnum):
    """Why a selection ended. Each member equals its text."""

    CONFIDENT = "confident"
    WITHIN_TOLERANCE = "within_tolerance"
    BUDGET_SPENT = "budget_spent"
    RUN_LIMIT = "run_limit"
    OUT_OF_LOGGED_RUNS = "out_of_logged_runs"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True)
class Draw:
    """The n-th pair of seeds. It is the same for every candidate."""

    index: int
    seed: int
    split_seed: int

    @classmethod
    def at(cls, index: int, fixed_split: bool = False) -> Self:
        """Both seeds are the index, except that a fixed split keeps `split_seed` at 0."""
        return cls(index, seed=index, split_seed=0 if fixed_split else index)


@dataclass(frozen=True, slots=True)
class Request:
    """A run to do: one candidate on the draw with this index."""

    candidate: str
    draw: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """A run that was tried. It has either a finite score or the reason why it has none."""

    candidate: str
    draw: int
    score: float | None
    failure: str | None = None

    def __post_init__(self) -> None:
        if self.failure is None and self.score is not None and math.isfinite(self.score):
            return
        reason = "it gave no score" if self.score is None else f"its score was {self.score}"
        object.__setattr__(self, "failure", self.failure or reason)
        object.__setattr__(self, "score", None)

    @classmethod
    def of(cls, request: Request, value: Any) -> Self:
        """The outcome of a run that returned `value`, which may be anything at all."""
        try:
            if isinstance(value, str | bytes):
                raise TypeError
            return cls(request.candidate, request.draw, float(value))
        except (TypeError, ValueError, OverflowError, RuntimeError):
            kind = "None" if value is None else f"a {type(value).__name__}"
            return cls(request.candidate, request.draw, None, f"it returned {kind}, not a number")


@dataclass(frozen=True, slots=True)
class Standing:
    """One candidate's line in a verdict."""

    name: str
    runs: int  # failed ones included
    failures: int
    mean: float | None  # of its scores as they came
    estimate: float | None  # what the method ranks by; `paired` takes out the luck of the draws
    belief: float | None  # the probability that it is the best, if there are runs enough to say
    retired: str | None = None  # why it can no longer win


@dataclass(frozen=True)
class Verdict:
    """Who leads, how sure that is, and why the selection stopped.

    `confidence` is the probability that `best` is the best or, if the selection stopped within
    tolerance, that close to it. With too few runs to say, it is what a guess would have.
    """

    best: str | None  # None only if no candidate has a score yet
    confidence: float
    runs: int  # failed and reused ones included
    stop_reason: StopReason
    candidates: tuple[Standing, ...] = field(repr=False)  # the leader first
    outcomes: tuple[Outcome, ...] = field(repr=False)
    next_requests: tuple[Request, ...] = field(default=(), repr=False)


class SelectionError(ShotcallerError):
    """A selection cannot go on. `outcomes` keeps the runs so far."""

    def __init__(self, message: str, outcomes: tuple[Outcome, ...] = ()) -> None:
        super().__init__(message)
        self.outcomes = outcomes


class SelectionInterrupted(KeyboardInterrupt):
    """The user interrupted a selection. `verdict` keeps the standing and the runs so far."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict
