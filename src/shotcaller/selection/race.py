"""`race`: a verdict that is wrong with a probability of at most p, at any gap and at any time.

contest.py has the proof, given fair bets. Here a bet on a difference d pays 1 + stake *
tanh(slope * d), which is fair if d is symmetric about 0, whatever its variance or its tails.

The race goes round by round, and a round is settled only when all of its work has ended. So the
verdict is a function of the table of all possible scores: neither logged runs, nor parallel
workers, nor the order in which work ends can change it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from shotcaller.selection.contest import MAX_BALANCE, Contest
from shotcaller.selection.history import Floats, History, Ints, Mask, ScoreTable
from shotcaller.selection.policy import Decision, Guarantee, Piece, Policy
from shotcaller.selection.posterior import Posterior
from shotcaller.selection.records import StopReason
from shotcaller.selection.screen import SCREENED_DRAWS
from shotcaller.selection.settings import SelectorSettings

# While a candidate that needs training is in, the others get this many slices for each run.
_SLICES_BETWEEN_RUNS = 16
_BOLDNESS = 4.0  # the stake after n rounds is 1 - 1 / (1 + n times this)
_OFTEN_TIED = 1 / 3  # of a pair's rounds
_UNSEEN_SPREAD = 6.0  # in tolerances, of scores that have never varied


@dataclass(frozen=True)
class _SymmetricBets:
    stake: Floats
    slope: Floats
    difference: Floats

    def payoff(self, head_start: Floats | float) -> Floats:
        return 1 + self.stake * np.tanh(self.slope * (self.difference + head_start))

    def of(self, opponent: int) -> Self:
        arrays = self.stake, self.slope, self.difference
        return type(self)(*(array[opponent].copy() for array in arrays))


class DrawContest(Contest[Floats]):
    """A round is a score of each candidate. No bet is made on a NaN."""

    prior_weight = 1.0

    def __init__(self, shape: tuple[int, ...], tolerance: float, risk: float) -> None:
        super().__init__(shape, tolerance, risk)
        # For each pair: its ties, and the sums of its tied scores and of their squares.
        self._ties, self._tied_total, self._tied_squares = np.zeros((3, *self._count.shape))

    def _bet(self, scores: Floats, variances: Floats) -> _SymmetricBets:
        stake = 1 - 1 / (1 + _BOLDNESS * self._count)
        # With a stake of 1, this is the best bet on Gaussian differences of that mean and variance.
        slope = self._edges(variances, self.tolerance) / variances / np.where(stake, stake, 1)
        slope = np.minimum(slope, self._steepest_slope())

        scores = np.where(self.playing, scores, np.nan)
        difference = scores[..., None] - scores[..., None, :]
        seen = ~np.isnan(difference)
        difference[~seen] = 0.0
        self._count += seen
        self._total += difference
        self._squares += difference**2
        tied = seen & (difference == 0)
        tied_scores = np.where(tied, scores[..., None], 0.0)
        self._ties += tied
        self._tied_total += tied_scores
        self._tied_squares += tied_scores**2
        return _SymmetricBets(stake * seen, slope, difference)

    def _steepest_slope(self) -> Floats:
        """Scores that often tie are coarse, so a pair may differ rarely, by a whole step at once.

        That is far from symmetric. Such a step is about as large as the scores' own spread at
        most, and a bet that is nearly linear over that range stays nearly fair.
        """
        ties = np.maximum(self._ties, 1)
        variance = self._tied_squares / ties - (self._tied_total / ties) ** 2
        has_varied = variance > 1e-12 * self._tied_squares / ties
        spread = np.where(has_varied, np.sqrt(np.abs(variance)), _UNSEEN_SPREAD * self.tolerance)
        is_coarse = (self._ties >= _OFTEN_TIED * np.maximum(self._count, 1)) & (spread > 0)
        return np.where(is_coarse, 0.5 / np.where(is_coarse, spread, 1), np.inf)


class _Turn(NamedTuple):
    """Where a race stands in the two streams of work."""

    draw: int
    slice: int = 0
    slices_since_run: int = _SLICES_BETWEEN_RUNS


class _Course:
    """One field's race, as far as the history has been read."""

    def __init__(self, history: History, settings: SelectorSettings, risk: float) -> None:
        self.field = history.active
        self._history, self._settings, self._risk = history, settings, risk
        self._turn = _Turn(SCREENED_DRAWS if settings.screen else 0)
        self._rounds: list[Floats] = []
        self.unit = 1.0  # scores are divided by this, so that their squares stay finite
        self.contest = self._new_contest()

    @property
    def has_begun(self) -> bool:
        return bool(self._rounds)

    def advance(self) -> None:
        """Settles each round whose work has ended."""
        while not self.contest.is_over:
            table, column, players, following = next(self._coming_rounds())
            if not table.ended(self.field[players], column):
                return
            scores = np.where(players, table.scores[self.field, column], np.nan)
            if not self._rounds:
                largest = np.fmax.reduce(np.abs(scores), initial=self._settings.tolerance)
                self.unit = float(largest) or 1.0
                self.contest = self._new_contest()
            with np.errstate(over="ignore"):
                self._rounds.append(np.clip(scores / self.unit, -MAX_BALANCE, MAX_BALANCE))
            self.contest.play(self._rounds[-1])
            self._turn = following

    def work(self, slots: int) -> list[Piece]:
        """The rest of this round, and as much of the next ones as it takes to fill the slots."""
        work: list[Piece] = []
        rounds = islice(self._coming_rounds(), self._settings.batch_size)
        for ahead, (table, column, players, _) in enumerate(rounds):
            if ahead and len(work) >= slots:
                break
            rows, is_slice = self.field[players].tolist(), table is self._history.slices
            new = [
                Piece(row, column, is_slice) for row in rows if not table.is_started(row, column)
            ]
            work += new[: slots - len(work)] if ahead else new
        return work

    def gap_bound(self) -> float | None:
        winner = int(self.contest.leader.argmax())
        bound = self._new_contest().gap_bound(self._rounds, winner) if self._rounds else None
        if bound is None:
            return None
        claimed = self._settings.tolerance if self.contest.is_over else np.inf
        return float(min(bound * self.unit, claimed))

    def _new_contest(self) -> DrawContest:
        return DrawContest(self.field.shape, self._settings.tolerance / self.unit, self._risk)

    def _coming_rounds(self) -> Iterator[tuple[ScoreTable, int, Mask, _Turn]]:
        """Each one's table, column and players, and the turn after it, if nobody drops out."""
        history, playing = self._history, self.contest.playing
        sliced = playing & history.sliceable[self.field]
        all_sliced, some_sliced = (sliced == playing).all(), sliced.sum() > 1
        draw, piece, since_run = self._turn
        while True:
            if all_sliced or (some_sliced and since_run < _SLICES_BETWEEN_RUNS):
                piece, since_run = piece + 1, since_run + 1
                yield history.slices, piece - 1, sliced, _Turn(draw, piece, since_run)
            else:
                draw, since_run = draw + 1, 0
                yield history, draw - 1, playing, _Turn(draw, piece, since_run)


class Race(Policy):
    """Score the leader and every rival that it has not beaten, round after round."""

    reuses = "in_turn"
    takes_draws_in_order = True
    takes_slices = True
    claims_by = "betting"
    ranks_by = "the leader's mean, less its lead on the work they share"

    _course: _Course | None = None  # only saves reading the history again from its start

    def decide(self, history: History, last: bool = False) -> Decision:
        course = self._up_to_date(history)
        if not course.contest.is_over:
            return course.work(self.settings.batch_size - len(history.under_way))
        return StopReason.CONFIDENT if course.contest.is_outright else StopReason.WITHIN_TOLERANCE

    def estimates(self, history: History) -> Floats:
        estimates = history.means()
        if (leader := self._leader(history)) is not None:
            course = self._up_to_date(history)
            ahead = course.unit * course.contest.ahead_of_leader()
            # A candidate that has never met the leader keeps its mean.
            met = course.contest.has_met_leader()
            estimates[course.field[met]] = estimates[leader] + ahead[met]
        return estimates

    def ranking(self, history: History) -> Ints:
        order = super().ranking(history)
        return order[np.argsort(order != self._leader(history), kind="stable")]

    def contenders(self, history: History) -> Ints:
        course = self._up_to_date(history)
        return course.field[course.contest.playing]

    def posterior(self, history: History) -> Posterior | None:
        # One from the runs alone would ignore most of what is known.
        return None if history.slices.counts.any() else super().posterior(history)

    def claimed_confidence(self, history: History, reason: StopReason) -> float | None:
        return 1 - self.risk

    def guarantee(self, history: History, leader: int) -> Guarantee:
        # A retirement starts the race over. If the first field could have led to a claim too,
        # those are two chances to err.
        retired = np.flatnonzero(history.retired).tolist()
        if leader != self._leader(history) or any(map(history.has_score, retired)):
            return super().guarantee(history, leader)
        course = self._up_to_date(history)
        ruled_out = np.zeros(self.candidates, dtype=bool)
        ruled_out[course.field] = course.contest.ruled_out & ~course.contest.leader
        return Guarantee(course.gap_bound(), ruled_out, covers_claim=True)

    def _leader(self, history: History) -> int | None:
        """None while the race has nothing to go on."""
        if len(history.active) < 2 or not (course := self._up_to_date(history)).has_begun:
            return None
        leader = int(course.field[course.contest.leader.argmax()])
        return leader if history.has_score(leader) else None

    def _up_to_date(self, history: History) -> _Course:
        if self._course is None or not np.array_equal(self._course.field, history.active):
            self._course = _Course(history, self.settings, self.risk)
        self._course.advance()
        return self._course
