"""By how much a rival may lead the leader, however often one looks and whenever one stops.

A verdict is false only if the bound of the true best against some rival falls below their true
gap, and that rival leads. So p is shared among those who may lead, and each share is spread over
all the looks. Where rows are known, half is kept for the end, when more draws change little.

Student's t is exact for Gaussian differences, and approximate for all others.
"""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from shotcaller.selection.contrast import Contrast
from shotcaller.selection.history import ScoreTable
from shotcaller.selection.settings import SelectorSettings

_FIRST_LOOK = 3
_FIRST_LOOK_IF_CONSTANT = 5  # coarse scores repeat by chance
_UNSEEN_STEP = 6.0  # in tolerances, of scores that have never varied
# Rows are used up once each has been scored this often, and the variance that more draws would
# remove is at most this share of what would be left; or the second, if they might still settle it.
_PASSES, _REMOVABLE, _REMOVABLE_IF_CLOSE = 2, 0.4, 0.1


class Bound(NamedTuple):
    """A rival's mean lead over the leader, and how far the truth may lie above that."""

    lead: float  # 0 if they have no draw in common
    reach: float
    draws: int
    rows_used_up: bool = False
    rows_needed: int | None = None  # to bring `upper` down to the tolerance

    @property
    def upper(self) -> float:
        return self.lead + self.reach

    def is_settled(self, settings: SelectorSettings) -> bool:
        """Whether the rival is behind or, given a tolerance, at most that far ahead."""
        return self.upper <= settings.tolerance if settings.tolerance else self.upper < 0


def level(draws: int, risk: float) -> float:
    """The tail for one look, such that all looks together err with a probability of under `risk`.

    Looks that follow each other mostly repeat each other, so the levels may add up to more than
    `risk`. The form is that of a random walk's chance to cross. The constants are from simulation,
    in which Gaussian differences use two thirds of `risk`, and leave the rest for skewed ones.
    """
    return risk / (2.2 * (3 - math.log(risk)) * math.hypot(1, draws / 20))


class Pair(Contrast):
    """A rival's score minus the leader's, on each draw of a table that both have.

    A run that failed by its own fault counts as `failure_score`, or is left out if that is None.
    """

    def __init__(
        self, table: ScoreTable, rival: int, leader: int, first: int, failure_score: float | None
    ) -> None:
        super().__init__()
        self._table, self._rows, self._end = table, (rival, leader), first
        self._failure_score = failure_score
        self._tied: list[float] = []  # the scores that both had

    def extend(self, end: int) -> "Pair":
        """Takes in the draws before `end`."""
        for column in range(self._end, end):
            rival, leader = (self._table.outcome_at.get((row, column)) for row in self._rows)
            if not rival or not leader:
                continue
            one, other = rival.counted(self._failure_score), leader.counted(self._failure_score)
            if one is not None and other is not None:
                self.add(one - other, leader.split, [(1, rival.rows), (-1, leader.rows)])
                self._tied += [one] * math.isclose(one, other, rel_tol=1e-12)
        self._end = max(self._end, end)
        return self

    def bound(self, risk: float, settings: SelectorSettings) -> Bound:
        """`risk` is this pair's share of p."""
        draws, rows, tolerance = self.splits, self.rows, settings.accepted_gap
        lead = self.mean if draws else 0.0
        error = self.error_of_draws()[0] if draws else 0.0
        if draws < (_FIRST_LOOK if error else _FIRST_LOOK_IF_CONSTANT):
            return Bound(lead, math.inf, draws)
        if not rows.groups:
            return Bound(lead, self.reach(level(draws, risk), self._unseen(tolerance)), draws)
        removable = error * error + rows.shared - rows.lasting
        lasting = rows.lasting + rows.unseen
        if draws < settings.min_runs or rows.passes < _PASSES or removable > _REMOVABLE * lasting:
            return Bound(lead, self.reach(level(draws, risk / 2)), draws)
        reach = self.reach(risk / 2)
        at_best = Bound(lead, reach * math.sqrt(lasting / (lasting + max(removable, 0))), draws)
        if at_best.is_settled(settings) and removable > _REMOVABLE_IF_CLOSE * lasting:
            return Bound(lead, reach, draws)
        return Bound(lead, reach, draws, True, self._rows_needed(reach, error, tolerance))

    def _unseen(self, tolerance: float) -> float:
        """Scores that tie are coarse, so the two may differ rarely, by a whole step at once.

        Such a step is about as large as the scores' own spread.
        """
        if not (tied := self._tied):
            return 0.0
        step = statistics.pstdev(tied) or _UNSEEN_STEP * tolerance
        draws = len(self.values)
        return step * len(tied) / draws**2

    def _rows_needed(self, reach: float, error: float, tolerance: float) -> int | None:
        """None if no number would do: without a tolerance, a tie is never settled."""
        rows = self.rows
        variance = error * error + rows.shared
        # The leader's lead is flattered by its having been chosen, so only part of it is trusted.
        room = tolerance + max(-self.mean - math.sqrt(variance), 0) or -self.mean
        if room <= 0 or not 0 < reach < math.inf:
            return None
        # With x times the rows, the variance falls as 1 / x, and that of unseen rows as 1 / x².
        allowed = (variance + rows.unseen) * (room / reach) ** 2
        times = (variance + math.sqrt(variance**2 + 4 * allowed * rows.unseen)) / (2 * allowed)
        return max(math.ceil(rows.count * (times - 1)), 1)


def shares_of(risk: float, pairs: Mapping[int, Pair], rivals: int) -> dict[int, float]:
    """Each pair's part of `risk`, if the leader has had so many rivals.

    Were a rival the best, any of the others might be leading in its place, so it shares with those.
    One that is plainly behind the leader would not be, and is left out.
    """
    behind = {
        rival
        for rival, pair in pairs.items()
        if pair.splits >= _FIRST_LOOK and pair.mean + pair.reach(risk / rivals) < 0
    }
    return {rival: risk / (rivals - len(behind) + (rival in behind)) for rival in pairs}


def rarest_seen(draws: int, risk: float) -> float:
    """The rate of an outcome that so many draws miss with a probability of `risk`."""
    return 1 - math.pow(risk, 1 / draws)
