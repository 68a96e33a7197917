"""What goes into a selection, where it stands, and what comes out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

from shotcaller.errors import ShotcallerError


class StopReason(StrEnum):
    """Why a selection ended. Each member equals its text."""

    CONFIDENT = "confident"
    WITHIN_TOLERANCE = "within_tolerance"
    ROWS_EXHAUSTED = "rows_exhausted"  # more draws cannot help, but more labelled rows would
    TIE = "tie"  # on all the rows, the leaders score exactly the same
    CHOSEN = "chosen"  # by a user's policy, on grounds of its own
    BUDGET_SPENT = "budget_spent"
    RUN_LIMIT = "run_limit"
    COST_LIMIT = "cost_limit"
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


class ScoredRows(NamedTuple):
    """The rows behind one score. Rows that ask the same are one group, and any other is its own.

    Attributes:
        effects: By group, the score minus what it would be without that group. If there is only
            one group, the score itself.
        size: How many rows the groups hold.
        step: How far one row's own score can lie from the others'.
        is_share: Whether the score lies from 0 to 1, whatever the rows.
        labels: By group, its label, if the score is a mean over labels.
    """

    effects: Mapping[str, float]
    size: int
    step: float = 1.0
    is_share: bool = False
    labels: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of a request: either a finite score or the reason why there is none.

    The score of a stopped run is the one that it would report if it ended there.

    Attributes:
        seconds: What this piece alone cost, if that is known. It plays no part in equality.
        lost: Whether it failed through no fault of the candidate, as on a full disk.
        split: What it shares with other draws on the same split of the data, if there may be any.
        rows: The rows behind the score, if they are known. They play no part in equality.
    """

    candidate: str
    draw: int
    score: float | None
    failure: str | None = None
    is_slice: bool = False
    until_epoch: int | None = None
    seconds: float | None = field(default=None, compare=False)
    lost: bool = False
    split: str | None = None
    rows: ScoredRows | None = field(default=None, compare=False, repr=False)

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
            score = float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            kind = "None" if value is None else f"a {type(value).__name__}"
            hint = ": for scores by row, add rows=N" if isinstance(value, Mapping) else ""
            return cls.failed(request, f"it returned {kind}, not a number{hint}", seconds)
        kind_of_work = request.is_slice, request.until_epoch
        return cls(request.candidate, request.draw, score, None, *kind_of_work, seconds)

    @classmethod
    def failed(
        cls, request: Request, reason: str, seconds: float | None = None, lost: bool = False
    ) -> Self:
        """The outcome of work that gave no score."""
        kind_of_work = request.is_slice, request.until_epoch
        return cls(request.candidate, request.draw, None, reason, *kind_of_work, seconds, lost)

    def counted(self, failure_score: float | None) -> float | None:
        """Its score or, if it failed by its own fault, the one that failures count as."""
        return failure_score if self.score is None and not self.lost else self.score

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
        sliceable: The candidates that can be scored on a slice. A slice measures what a run does,
            on other rows and demonstrations, and is the same for every candidate.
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
class Gap:
    """A candidate's score minus the leader's, on the draws that they share.

    All of a verdict's gaps lie between their ends with its confidence, as far as it bears on who is
    the best. The end that favours the candidate is what `Verdict.gap_bound` is the largest of.
    """

    value: float
    low: float
    high: float
    draws: int


@dataclass(frozen=True, slots=True)
class Standing:
    """One candidate's line in a verdict."""

    name: str
    runs: int  # whole runs, failed ones included
    failures: int  # of runs and of slices
    mean: float | None  # of its runs or, without any, of its slices; `race` counts failures in
    estimate: float | None  # what the method ranks by; `paired` takes out the luck of the draws
    belief: float | None  # the posterior probability that it is the best, given runs enough
    retired: str | None = None  # why its failures ended its chances
    screened: str | None = None  # when and why the screen dropped it
    slices: int = 0
    rows: int = 0  # those that `select_on_rows` had it score
    seconds: float | None = field(default=None, compare=False)  # of the work whose cost is known
    screening: Screening | None = None  # the facts that `screened` states
    gap: Gap | None = None  # if it has a bound; in logits under `logit`
    # What its model costs in use, where that was measured.
    ms_per_row: float | None = field(default=None, compare=False)
    bytes: float | None = field(default=None, compare=False)
    cost_per_1000_rows: float | None = field(default=None, compare=False)
    unanswered: float | None = field(default=None, compare=False)  # the share of a server's replies


@dataclass(frozen=True)
class Verdict:
    """Who leads, how sure that is, and why the selection stopped.

    Attributes:
        best: None only if no candidate has a score yet.
        confidence: 1 - p if `race` or `kn` made its claim. Under a method with a posterior, the
            probability that `best` is the best or, if the selection stopped within tolerance, that
            close to it. Otherwise it is what a guess would have.
        runs: Whole runs, failed and reused ones included.
        candidates: The leader first.
        outcomes: All the work, slices and stopped runs included, in the order in which it ended.
        guaranteed: Whether the race ended with its claim, which has a confidence of 1 - p.
        gap_bound: With a confidence of 1 - p, no rival leads `best` by more. None if too little
            is known.
        not_ruled_out: The candidates that may still be the best, the leader first. The true best
            is among them with a confidence of 1 - p.
        about: What those three hold for: new "rows" like the scored ones; new "draws", if the rows
            are not known; new "seeds" on a fixed split; or the "table" of `select_on_rows`. They
            say nothing of candidates that were retired or screened out.
        rows_needed: After "rows_exhausted", about how many more labelled rows would settle it.
            None for an exact tie without a tolerance.
        leaders_draws: How many draws the race counts for `best`. Those on one split are one.
        rarest_seen: An outcome with a lower rate, such as a collapse, may be missing from them.
        failure_score: What the race counted a failed run as, if any failed.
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
    about: Literal["rows", "draws", "seeds", "table"] = "draws"
    rows_needed: int | None = None
    leaders_draws: int | None = field(default=None, repr=False)
    rarest_seen: float | None = field(default=None, repr=False)
    failure_score: float | None = field(default=None, repr=False)


class SelectionError(ShotcallerError):
    """A selection cannot go on. `outcomes` keeps the runs so far."""

    outcomes: tuple[Outcome, ...] = ()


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
        on_slices: Whether all candidates can be scored on slices.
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
