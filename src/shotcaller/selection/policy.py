"""What every method is: a pure function from the work so far to the next work, or to a stop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from shotcaller.errors import ShotcallerError
from shotcaller.selection.bounds import Bound, Pair, shares_of
from shotcaller.selection.history import Floats, History, Ints
from shotcaller.selection.posterior import Posterior, fit_shared_draws
from shotcaller.selection.records import StopReason
from shotcaller.selection.settings import (
    DEFAULT_P_VALUE,
    SelectorSettings,
)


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
    """Statements about a leader that hold together with a confidence of 1 - p.

    Attributes:
        bounds: By row, on each active rival's lead. Nothing is known of one that has none.
        beaten: The rivals that another candidate has shown not to be the best.
        covers_claim: Whether the method's claim, if it makes one, is among the statements.

    `Verdict` explains the others.
    """

    bounds: Mapping[int, Bound]
    beaten: Sequence[int] = ()
    covers_claim: bool = False
    leaders_draws: int | None = None
    rarest_seen: float | None = None
    failure_score: float | None = None


def refuse_screen(settings: SelectorSettings) -> None:
    """The check of a method whose point is that all candidates get the same runs."""
    if settings.screen:
        raise ShotcallerError(
            f"{settings.method} gives every candidate the same runs and cannot honour "
            "selector.screen: leave that out, or use the method race."
        )


class Policy(ABC):
    """A selection method. It is asked only while two candidates are left.

    Its decisions depend on the history alone, which is what lets a selection be resumed.

    Other code never asks which method it has. It reads these traits and the class methods, as
    `settings.policy`. They are the class's, since a stored selection is reported without running.

    Attributes:
        reuses: Whether it starts from all logged runs, takes any that a candidate has when it is
            to run, or takes only the draw whose turn it is. "all_or_in_turn" is the first of these
            where nothing can be launched, and else the last.
        takes_draws_in_order: Whether the draws' numbers must owe nothing to which were run.
        takes_slices: Whether it may ask for slices in place of whole runs.
        counts_failures: Whether a run that fails by its own fault counts against its candidate.
        is_open_ended: Whether it is known to judge any number of logged runs, with no limit set.
        claims_by: What its claim rests on. A "posterior" gives a probability, and no guarantee. An
            "indifference_zone" finds the best at the stated rate if that leads by the tolerance.
            "bounds" are those of the verdict itself, which hold at any gap.
        runs_per_candidate: Its default limit.
        own_tolerance: Its default tolerance on Shotcaller's own scores.
        ranks_by: What its `estimates` are, in words for the reader of a verdict.
    """

    reuses: ClassVar[Literal["all", "any", "in_turn", "all_or_in_turn"]] = "all"
    takes_draws_in_order: ClassVar[bool] = False
    takes_slices: ClassVar[bool] = False
    counts_failures: ClassVar[bool] = False
    is_open_ended: ClassVar[bool] = True
    claims_by: ClassVar[Literal["posterior", "indifference_zone", "bounds"]] = "posterior"
    runs_per_candidate: ClassVar[int] = 200
    own_tolerance: ClassVar[float] = 0.0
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
        default = max(max(self.runs_per_candidate, settings.min_runs) * count, logged)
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
        """What is known of the leader, whichever method chose the runs and the moment to stop."""
        rivals, end = [row for row in history.active.tolist() if row != leader], history.width
        pairs = {rival: Pair(history, rival, leader, 0, None).extend(end) for rival in rivals}
        risks = shares_of(self.risk, pairs, self.candidates - 1)
        return Guarantee({row: pairs[row].bound(risks[row], self.settings) for row in rivals})
