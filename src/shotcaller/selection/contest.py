"""The evidence of a race, kept as the winnings of bets against each candidate.

Against each candidate j there is a fund of 1, spread over an account for each opponent i. In each
round, account (i, j) bets that i will score above j. Before the round, and from earlier rounds
alone, three things are settled: who plays, the stakes, and any transfers between j's accounts.

The proof. Let b be the true best, and let i trail it by gap(i). Imagine that every opponent of b
got its true gap as a head start. Each bet against b would then be fair, so the imagined fund
would be a non-negative martingale that starts at 1, however the players, stakes and transfers were
chosen. By Ville's inequality, the chance that it ever reaches 1 / p is at most p. Suppose that it
never does. A bet pays no less for a larger head start, so b's fund stays under 1 / p if some
opponent w gets any head start up to gap(w), and the others none. Therefore:

- a candidate whose fund reaches 1 / p without any head start is not the best;
- if every rival's fund reaches 1 / p when w gets the head start g, w trails the best by less.

That holds for all w, g and rounds at once, so the leader may change, and the race may stop at any
time. Only b's fund matters, so p is not divided among the candidates. What takes the place of that
division is the money that lies in the accounts of weak opponents, and transfers move it out.

The last axes of an array are (opponent, candidate) or the candidate alone. Any before them hold
separate races, which lets a simulation play hundreds at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import special

from shotcaller.selection.history import Floats, Mask
from shotcaller.selection.posterior import highest

# These bear on how soon a race ends, and not on its guarantee. They were chosen on made-up scores.
_POOLED_WEIGHT = 4.0  # of the pooled variance, in degrees of freedom
# An opponent hands its account to the strongest once it trails that by the sum of these. It keeps
# a reserve, without which it could never win if it came back.
_ERRORS_BEHIND, _TOLERANCES_BEHIND = 1.0, 2.0
_RESERVE = 0.1

MAX_BALANCE = 1e100  # accounts are capped, which can only understate them
Scores = TypeVar("Scores")


class Bets(Protocol):
    """One round's bets, with their results."""

    def payoff(self, head_start: Floats | float) -> Floats:
        """What each unit in an account becomes. Its mean is 1 at the true gap, and it never falls
        as the head start grows."""

    def of(self, opponent: int) -> "Bets":
        """Those of one opponent. Their payoff takes a column of head starts."""


class _Round(NamedTuple):
    kept: Floats  # the share of each account that was not handed over
    received: Floats
    bets: Bets


class Contest(ABC, Generic[Scores]):
    """A race's standing, which `play` advances by one round.

    Attributes:
        leader: True for one candidate.
        playing: Who must be scored in the next round: the leader, and the rivals that it has not
            beaten. A rival that sits out comes back if a new leader has yet to beat it.
        ruled_out: Who is not the best.
    """

    prior_weight: ClassVar[float]  # of a difference of 0 in the stakes, in observations

    def __init__(self, shape: tuple[int, ...], tolerance: float, risk: float) -> None:
        """`shape` ends with the number of candidates."""
        self.tolerance, self.risk = tolerance, risk
        self.leader = highest(np.zeros(shape))
        self.playing = np.ones(shape, dtype=bool)
        self.ruled_out = np.zeros(shape, dtype=bool)
        pairs = (*shape, shape[-1])
        self._beaten = np.zeros(pairs, dtype=bool) | np.eye(shape[-1], dtype=bool)
        self._accounts = ~self._beaten / max(shape[-1] - 1, 1)
        self._lenient = self._accounts  # each as if it alone had the tolerance for a head start
        self._on_reserve = np.zeros(pairs, dtype=bool)
        self._count, self._total, self._squares = np.zeros((3, *pairs))  # of the differences

    @property
    def is_over(self) -> Mask:
        """Whether the leader is the best, or within the tolerance of it."""
        return np.asarray(self.playing.sum(axis=-1) == 1)

    @property
    def is_outright(self) -> Mask:
        """Whether every rival is ruled out."""
        return np.asarray((self.ruled_out | self.leader).all(axis=-1))

    def ahead_of_leader(self) -> Floats:
        """By how much each candidate led the leader, on average, where both played."""
        return np.asarray((self._leads() * self.leader[..., None, :]).sum(axis=-1))

    def has_met_leader(self) -> Mask:
        return np.asarray((self._count * self.leader[..., None, :]).any(axis=-1))

    def play(self, scores: Scores) -> _Round:
        """Settles a round. The scores of those who are not playing are ignored."""
        variances = self._variances()
        kept, received = self._transfers(variances)
        bets = self._bet(scores, variances)
        self._accounts = np.minimum(
            (self._accounts * kept + received) * bets.payoff(0.0), MAX_BALANCE
        )
        if self.tolerance:
            lenient = (self._lenient * kept + received) * bets.payoff(self.tolerance)
            self._lenient = np.minimum(lenient, MAX_BALANCE)
        else:
            self._lenient = self._accounts
        fund = self._accounts.sum(axis=-2, keepdims=True)
        self._beaten |= fund - self._accounts + self._lenient >= 1 / self.risk
        self.ruled_out |= fund[..., 0, :] >= 1 / self.risk
        self._beaten |= self.ruled_out[..., None, :]

        eligible = self.playing & ~self.ruled_out
        eligible |= self.leader & ~eligible.any(axis=-1, keepdims=True)
        self.leader = highest(np.where(eligible, self.ahead_of_leader(), -np.inf))
        self.playing = self.leader | ~(self._beaten & self.leader[..., None]).any(axis=-2)
        return _Round(kept, received, bets)

    def gap_bound(self, rounds: Iterable[Scores], winner: int) -> float | None:
        """Plays a new contest through, and finds the least head start with which `winner` would
        have beaten every rival. None if there is none."""
        first, books = self._accounts[winner], []
        for scores in rounds:
            kept, received, bets = self.play(scores)
            others = np.delete(self._accounts, winner, axis=0).sum(axis=0)
            books.append((kept[winner].copy(), received[winner].copy(), bets.of(winner), others))

        def suffices(head_starts: Floats) -> Mask:
            accounts, beaten = first, np.arange(len(first)) == winner
            for kept, received, bets, others in books:
                payoff = bets.payoff(head_starts[:, None])
                accounts = np.minimum((accounts * kept + received) * payoff, MAX_BALANCE)
                beaten = beaten | (accounts + others >= 1 / self.risk)
            return np.asarray(beaten.all(axis=-1))

        # Scores are of the order of 1. Each pass narrows the bracket, and keeps its upper end.
        grid = np.append(0.0, 4.0 ** np.arange(-20, 11))
        for _ in range(3):
            if not (enough := suffices(grid)).any():
                return None
            place = int(enough.argmax())
            if place == 0:
                return float(grid[0])
            grid = np.linspace(grid[place - 1], grid[place], 32)
        return float(grid[-1])

    def keep_only(self, races: Mask) -> None:
        """Forgets the other races of a simulation."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(self, name, value[races])

    @abstractmethod
    def _bet(self, scores: Scores, variances: Floats) -> Bets:
        """Fixes the stakes from earlier rounds alone, and only then takes the new scores in."""

    def _leads(self) -> Floats:
        """By how much each opponent seems to lead each candidate."""
        return np.asarray(self._total / np.maximum(self._count, 1))

    def _variances(self) -> Floats:
        """Of each pair's differences, shrunk towards the variance of all that are playing."""
        spread = np.maximum(self._squares - self._total**2 / np.maximum(self._count, 1), 0)
        freedom = np.maximum(self._count - 1, 0)
        pairs = self.playing[..., None] & self.playing[..., None, :]
        pairs &= ~np.eye(pairs.shape[-1], dtype=bool)

        def pooled(values: Floats) -> Floats:
            return np.asarray((values * pairs).sum(axis=(-2, -1), keepdims=True))

        typical = pooled(spread) / np.maximum(all_freedom := pooled(freedom), 1)
        if not all_freedom.all():
            # After one round, the differences themselves are the only scale.
            sizes = pooled(self._squares) / np.maximum(pooled(self._count), 1)
            typical = np.where(all_freedom, typical, sizes)
        blended: Floats = (spread + _POOLED_WEIGHT * typical) / (freedom + _POOLED_WEIGHT)
        # The floor keeps rounding errors from passing for evidence.
        return np.maximum(blended, 1e-24)

    def _edges(self, variances: Floats, head_start: Floats | float) -> Floats:
        """The difference to expect with the head start: its posterior mean if it is positive."""
        weight = self._count + self.prior_weight
        error = np.sqrt(variances / weight)
        z = np.maximum((self._total / weight + head_start) / error, -1e3)
        return np.asarray(error * (z + np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))))

    def _transfers(self, variances: Floats) -> tuple[Floats, Floats]:
        """How much of each account stays, and what the strongest opponent's receives."""
        leads = self._leads()
        opponents = self.playing[..., None] & ~np.eye(leads.shape[-1], dtype=bool)
        strength = np.where(opponents, np.where(self._count > 0, leads, -MAX_BALANCE), -np.inf)
        strongest = strength.argmax(axis=-2)[..., None, :]
        behind = (-leads - _TOLERANCES_BEHIND * self.tolerance) * np.sqrt(self._count / variances)
        weak = ~opponents | (np.take_along_axis(behind, strongest, axis=-1) > _ERRORS_BEHIND)
        kept = np.where(weak & ~self._on_reserve, _RESERVE, 1.0)
        is_strongest = np.arange(leads.shape[-1])[:, None] == strongest
        self._on_reserve = (self._on_reserve | weak) & ~is_strongest
        return kept, is_strongest * (self._accounts * (1 - kept)).sum(axis=-2, keepdims=True)
