"""What every method is: a pure function from the work so far to the next work, or to a stop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import Floats, History, Ints, Mask
from shotcaller.selection.posterior import Posterior, fit_shared_draws
from shotcaller.selection.records import StopReason
from shotcaller.selection.settings import (
    DEFAULT_P_VALUE,
    DEFAULT_RUNS_PER_CANDIDATE,
    SelectorSettings,
)

# The ladder of `after_any_method`: its counts of draws, and each one's share of p.
_RUNGS = np.arange(40)
_COUNTS = np.ceil(3 * 1.33**_RUNGS).astype(int)  # 3, 4, 6, 8, 10, 13, 17, ...
_SHARES = 3 / ((_RUNGS + 3) * (_RUNGS + 4))  # they add up to less than 1


class Piece(NamedTuple):
    """A `Request` in a policy's terms. Without a column, it is the candidate's next."""

    row: int
    column: int | None = None
    is_slice: bool = False
    until_epoch: int | None = None


# A stop, or the work to do next, where a bare row stands for that candidate's next run. The list
# is empty if work under way must end first.
Decision = StopReason | Sequence[int | Piece]


@dataclass(frozen=True)
class Guarantee:
    """Statements that hold together with a probability of 1 - p.

    Attributes:
        gap_bound: No active rival leads the leader by more. None if too little is known.
        ruled_out: For each candidate, whether it is not the best.
        covers_claim: Whether the method's claim, if it makes one, is among the statements.
    """

    gap_bound: float | None
    ruled_out: Mask
    covers_claim: bool = False


def refuse_screen(settings: SelectorSettings) -> None:
    """The check of a method whose point is that all candidates get the same runs."""
    if settings.screen:
        raise ShotcallerError(
            f"{settings.method} gives every candidate the same runs and cannot honour "
            "selector.screen: leave that out, or use the method paired."
        )


class Policy(ABC):
    """A selection method. It is asked only while two candidates are left.

    Its decisions depend on the history alone, which is what lets a selection be resumed.

    Other code never asks which method it has. It reads these traits and the class methods, as
    `settings.policy`. They are the class's, since a stored selection is reported without running.

    Attributes:
        reuses: Whether it starts from all logged runs, takes any that a candidate has when it is
            to run, or takes only the draw whose turn it is.
        takes_draws_in_order: Whether the draws' numbers must owe nothing to which were run.
        takes_slices: Whether it may ask for slices in place of whole runs.
        is_open_ended: Whether it is known to judge any number of logged runs, with no limit set.
        claims_by: What its claim rests on. A "posterior" gives a probability, and no guarantee. An
            "indifference_zone" finds the best at the stated rate if that leads by the tolerance.
            "betting" is guaranteed at any gap, if score differences are symmetric.
        ranks_by: What its `estimates` are, in words for the reader of a verdict.
    """

    reuses: ClassVar[Literal["all", "any", "in_turn"]] = "all"
    takes_draws_in_order: ClassVar[bool] = False
    takes_slices: ClassVar[bool] = False
    is_open_ended: ClassVar[bool] = True
    claims_by: ClassVar[Literal["posterior", "indifference_zone", "betting"]] = "posterior"
    ranks_by: ClassVar[str] = "the method's own estimate of the mean"

    @classmethod  # noqa: B027 (most methods honour any settings)
    def check(cls, settings: SelectorSettings) -> None:
        """Raises a ShotcallerError for settings that the method needs, or cannot honour."""

    @classmethod
    def spends_whole_budget(cls, settings: SelectorSettings) -> bool:
        """Whether, without a `p_value`, only the budget ends the selection."""
        return False

    def __init__(self, settings: SelectorSettings, candidates: int) -> None:
        self.settings = settings
        self.candidates = candidates

    @property
    def first_runs(self) -> int:
        """How many scores each candidate needs before the method compares them."""
        return 1

    @property
    def risk(self) -> float:
        """The p of guarantees, which a method without a p of its own has too."""
        return self.settings.risk or DEFAULT_P_VALUE

    @property
    def least_budget(self) -> int:
        return self.candidates

    def run_limit(self, logged: int = 0) -> tuple[int, StopReason]:
        """The most runs allowed, and the stop reason on reaching that many."""
        settings, count = self.settings, self.candidates
        for key, least in (("budget", self.least_budget), ("max_runs", count)):
            value = getattr(settings, key)
            if value is not None and value < least:
                raise ShotcallerError(
                    f"selector.{key}={value} is too small: {settings.method} needs at least "
                    f"{least} runs for {count} candidates."
                )
        if settings.budget is not None and settings.budget <= (settings.max_runs or math.inf):
            return settings.budget, StopReason.BUDGET_SPENT
        default = max(DEFAULT_RUNS_PER_CANDIDATE * count, logged)
        return settings.max_runs or default, StopReason.RUN_LIMIT

    @abstractmethod
    def decide(self, history: History, last: bool = False) -> Decision:
        """What to do next. `last` says that no further run can be had."""

    def posterior(self, history: History) -> Posterior | None:
        """Beliefs about the active candidates, if there are runs enough."""
        counts = history.counts[history.active]
        if counts.min() < 1 or 2 * np.count_nonzero(counts > 1) < len(counts):
            return None
        return fit_shared_draws(history.scores[history.active]).posterior

    def estimates(self, history: History) -> Floats:
        """Each candidate's true mean, as the method judges it."""
        return history.means()

    def ranking(self, history: History) -> Ints:
        """The active candidates from best to worst."""
        active = history.active
        return active[np.argsort(-self.estimates(history)[active], kind="stable")]

    def contenders(self, history: History) -> Ints:
        """The active candidates that the method still gives work to."""
        return history.active

    def claimed_confidence(self, history: History, reason: StopReason) -> float | None:
        """The confidence of the claim that `reason` makes, if it is not the leader's belief."""
        return None

    def guarantee(self, history: History, leader: int) -> Guarantee:
        """What is proven about the leader, however the selection stopped."""
        return after_any_method(history, leader, self.risk)


def after_any_method(history: History, leader: int, risk: float) -> Guarantee:
    """What can be proven about a leader, whichever method chose the runs and the moment to stop.

    For each active rival, take the differences on the draws that it shares with the leader.
    Student's bound on their mean is computed only at a ladder of counts that is fixed in advance,
    with p divided among the rungs and the rivals. Every one of those bounds then holds at once with
    a probability of 1 - p, so it does not matter which are looked at, or when. The differences must
    be Gaussian.
    """
    count = len(history.names)
    rivals = [row for row in history.active.tolist() if row != leader]
    # Only the comparisons with the true best can make a statement false. Once a candidate is gone,
    # the scores may have decided which the best of the rest is, so every pair is counted.
    comparisons = count - 1 if len(rivals) == count - 1 else count * (count - 1)
    leads = np.full(count, np.inf)
    for rival in rivals:
        differences = history.scores[rival] - history.scores[leader]
        leads[rival] = _upper_bound(differences[~np.isnan(differences)], risk / comparisons)
    bound = float(leads[rivals].max(initial=0.0))
    return Guarantee(bound if rivals and bound < np.inf else None, leads < 0)


def _upper_bound(differences: Floats, risk: float) -> float:
    """The lowest of the bounds on their mean at the rungs that they reach."""
    reached = len(differences) >= _COUNTS
    bound = np.inf
    for count, level in zip(_COUNTS[reached].tolist(), risk * _SHARES[reached], strict=True):
        mean = differences[:count].mean()
        # hypot neither overflows nor underflows, whatever the scores' unit.
        error = np.hypot.reduce(differences[:count] - mean) / np.sqrt(count * (count - 1))
        # Coarse scores repeat by chance, so equal differences must also pass a sign test.
        if error > 1e-9 * abs(mean) or 0.5**count <= level:
            bound = min(bound, mean - special.stdtrit(count - 1, level) * error)
    return float(bound)
