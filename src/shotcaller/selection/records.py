"""What goes into a selection, where it stands, and what comes out."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from shotcaller.errors import ShotcallerError


class StopReason(StrEnum):
    """Why a selection ended. Each member equals its text."""

    CONFIDENT = "confident"
    WITHIN_TOLERANCE = "within_tolerance"
    TIE = "tie"  # on all the rows, the leaders score exactly the same
    CHOSEN = "chosen"  # by a user's policy, on grounds of its own
    BUDGET_SPENT = "budget_spent"
    RUN_LIMIT = "run_limit"
    OUT_OF_LOGGED_RUNS = "out_of_logged_runs"
    INTERRUPTED = "interrupted"


# The stop reasons that say of the leader that it is the best, or close enough.
CLAIMS = (StopReason.CONFIDENT, StopReason.WITHIN_TOLERANCE)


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
    """One piece of work on one candidate: by default its whole run on the draw with this index.

    With `is_slice`, it is the slice with this index. Slices are numbered apart from draws.
    With `until_epoch`, it is the run on this draw, stopped after that many epochs. A later
    request for the same draw continues that run.
    """

    candidate: str
    draw: int
    is_slice: bool = False
    until_epoch: int | None = None

    def __str__(self) -> str:
        epoch = "" if self.until_epoch is None else f" up to epoch {self.until_epoch}"
        return f"{self.candidate} on {'slice' if self.is_slice else 'draw'} {self.draw}{epoch}"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of a request: either a finite score or the reason why there is none.

    The score of a stopped run is the one that it would report if it ended there. `seconds` is
    what this piece alone cost, if that is known, and plays no part in equality.
    """

    candidate: str
    draw: int
    score: float | None
    failure: str | None = None
    is_slice: bool = False
    until_epoch: int | None = None
    seconds: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.failure is None and self.score is not None and math.isfinite(self.score):
            return
        reason = "it gave no score" if self.score is None else f"its score was {self.score}"
        object.__setattr__(self, "failure", self.failure or reason)
        object.__setattr__(self, "score", None)

    @classmethod
    def of(cls, request: Request, value: Any, seconds: float | None = None) -> Self:
        """The outcome of work that returned `value`, which may be anything at all."""
        try:
            if isinstance(value, str | bytes):
                raise TypeError
            return cls(**asdict(request), score=float(value), seconds=seconds)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            kind = "None" if value is None else f"a {type(value).__name__}"
            return cls.failed(request, f"it returned {kind}, not a number", seconds)

    @classmethod
    def failed(cls, request: Request, reason: str, seconds: float | None = None) -> Self:
        """The outcome of work that gave no score."""
        return cls(**asdict(request), score=None, failure=reason, seconds=seconds)

    @property
    def request(self) -> Request:
        """The request that this answers."""
        return Request(self.candidate, self.draw, self.is_slice, self.until_epoch)

    @property
    def is_run(self) -> bool:
        """Whether this is a whole run, and neither a slice nor a run that was stopped."""
        return not self.is_slice and self.until_epoch is None


@dataclass(frozen=True)
class PartialWork:
    """What a launcher can do short of a whole run. No request goes beyond it.

    Attributes:
        sliceable: The candidates that can be scored on a slice. A slice's score must have the
            same mean as a run's, unless every candidate is named here. Each slice is drawn
            afresh, demonstrations and rows alike, and is the same for every candidate.
        slices_per_run: How many slices are the work of one run. Budgets count by this.
        epochs: For each candidate whose run can be stopped and continued, its number of epochs.
    """

    sliceable: frozenset[str] = frozenset()
    slices_per_run: int = 1
    epochs: Mapping[str, int] = field(default_factory=dict)


WHOLE_RUNS_ONLY = PartialWork()


@dataclass(frozen=True, slots=True)
class Screening:
    """When the screen dropped a candidate, and how far behind the leader that was."""

    gap: float  # as the method measures scores, to three digits
    epoch: int | None  # None if it was after a whole run

    def describe(self, gap: str | None = None) -> str:
        """The reason in words. `gap` is the gap's text, if it is to be shown on another scale."""
        when = "its first run" if self.epoch is None else f"epoch {self.epoch}"
        return f"{gap or format(self.gap, '.3g')} behind after {when}"


@dataclass(frozen=True, slots=True)
class Standing:
    """One candidate's line in a verdict."""

    name: str
    runs: int  # whole runs, failed ones included
    failures: int  # of runs and of slices
    mean: float | None  # of its runs' scores as they came or, without any, of its slices'
    estimate: float | None  # what the method ranks by; `paired` takes out the luck of the draws
    belief: float | None  # the posterior probability that it is the best, given runs enough
    retired: str | None = None  # why its failures ended its chances
    screened: str | None = None  # when and why the screen dropped it
    slices: int = 0
    rows: int = 0  # those that `select_on_rows` had it score
    seconds: float | None = field(default=None, compare=False)  # of the work whose cost is known
    screening: Screening | None = None  # the facts that `screened` states


@dataclass(frozen=True)
class Verdict:
    """Who leads, how sure that is, and why the selection stopped.

    Attributes:
        best: None only if no candidate has a score yet.
        confidence: 1 - p if `race` or `kn` made its claim. Otherwise the posterior probability
            that `best` is the best or, if the selection stopped within tolerance, that close to
            it. With too few runs to say, or on slices or rows, it is what a guess would have.
        runs: Whole runs, failed and reused ones included.
        candidates: The leader first.
        outcomes: All the work, slices and stopped runs included, in the order in which it ended.
        guaranteed: Whether the selection ended with a claim that is wrong with a probability of
            at most p, at any gap and any stopping time.
        gap_bound: With a probability of 1 - p, no rival leads `best` by more. None if too little
            is known.
        not_ruled_out: The candidates that may still be the best, the leader first. The true best
            is among them with a probability of 1 - p.

    The last three say nothing of candidates that were retired or screened out. They assume that
    the difference between two candidates' scores is symmetric under `race`, and Gaussian under any
    other method. `select_on_rows` assumes no distribution.
    """

    best: str | None
    confidence: float
    runs: int
    stop_reason: StopReason
    candidates: tuple[Standing, ...] = field(repr=False)
    outcomes: tuple[Outcome, ...] = field(repr=False)
    next_requests: tuple[Request, ...] = field(default=(), repr=False)
    guaranteed: bool = False
    gap_bound: float | None = None
    not_ruled_out: tuple[str, ...] = field(default=(), repr=False)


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


@dataclass(frozen=True)
class Progress:
    """The standing so far. It makes no claim: only a verdict does.

    Attributes:
        names: All the candidates.
        leader: None until a candidate has a score.
        still_in: The candidates that the method still gives work to, from best to worst.
        runs: The whole runs that have ended, reused and failed ones included.
        slices: The slices that have ended.
        screenings: How often a run was stopped after an epoch, to be judged.
        most_left: The most work that the limits still allow, with that under way. It is counted
            in slices if `on_slices`, and else in runs.
        on_slices: Whether all who are still in can be scored on slices.
        seconds: Since the selection began.
        seconds_left: What `most_left` would take at the pace so far, or else what is left of
            `selector.max_hours`. None if neither is known.
    """

    names: tuple[str, ...]
    leader: str | None
    still_in: tuple[str, ...]
    runs: int
    slices: int
    screenings: int
    most_left: int
    on_slices: bool
    seconds: float
    seconds_left: float | None
