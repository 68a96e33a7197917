"""A race on the rows of a benchmark, each scored from 0 to 1. It assumes no distribution.

Rows are drawn without replacement, each with a chance in proportion to its weight. Say that an
opponent's true mean is lower than a candidate's by g. The rows seen so far then fix what the
others must add up to, and so the expected difference m on the next row. A bet that pays
1 + stake * (difference - m) is fair, and is never negative while the stake is under 1 / (1 + m).
contest.py has the rest of the proof.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shotcaller.selection.contest import MAX_BALANCE, Contest
from shotcaller.selection.history import Floats, Ints

_MOST_STAKED = 0.9  # so that no one row can empty an account


@dataclass(frozen=True)
class Batch:
    """The next rows. The weights of all rows add up to 1."""

    scores: Floats  # candidates by rows
    weights: Floats  # of each row
    remaining: Floats  # the weight that is left before each row is drawn
    banked: Floats  # each candidate's sum of weight times score, over all earlier rows


@dataclass(frozen=True)
class _RowBets:
    """The arrays' last axis is the rows, and they hold only the accounts at `places`."""

    stake: Floats
    excess: Floats  # the difference minus what is expected without a head start
    remaining: Floats
    places: tuple[Ints, ...]
    shape: tuple[int, ...]

    def payoff(self, head_start: Floats | float) -> Floats:
        gains = self.stake * (self.excess + np.asarray(head_start)[..., None] / self.remaining)
        growth = np.exp(np.minimum(np.log1p(gains).sum(axis=-1), np.log(MAX_BALANCE)))
        payoff = np.ones(np.shape(head_start)[:-1] + self.shape)
        accounts: Any = (..., *self.places)
        payoff[accounts] = growth
        return payoff

    def of(self, opponent: int) -> Self:
        players = self.places[-1].ravel()
        row = players == opponent
        stake, excess = (a[row].reshape(-1, a.shape[-1]) for a in (self.stake, self.excess))
        places = (players if row.any() else players[:0],)
        return type(self)(stake, excess, self.remaining, places, self.shape[1:])


class RowContest(Contest[Batch]):
    """One race, whose rounds are batches of rows."""

    prior_weight = 50.0
    _remaining = 1.0
    _banked: Floats | float = 0.0

    def _bet(self, scores: Batch, variances: Floats) -> _RowBets:
        batch, players = scores, np.flatnonzero(self.playing)
        pairs = np.ix_(players, players)
        weighted = batch.scores[players] * batch.weights
        before = batch.banked[players, None] + weighted.cumsum(axis=1) - weighted
        expected = (before - before[:, None]) / batch.remaining

        head_start = (batch.banked[:, None] - batch.banked + self.tolerance) / batch.remaining[0]
        edge = self._edges(variances, head_start)[pairs]
        kelly = (self._count[pairs] > 0) * edge / (variances[pairs] + edge**2)
        stake = np.minimum(kelly[..., None], _MOST_STAKED / (1 + np.maximum(expected, 0)))

        difference = batch.scores[players, None] - batch.scores[players]
        self._count[pairs] += difference.shape[-1]
        self._total[pairs] += difference.sum(axis=-1)
        self._squares[pairs] += (difference**2).sum(axis=-1)
        banked = batch.banked + batch.scores @ batch.weights
        self._banked = np.zeros_like(variances)
        self._banked[pairs] = banked[players, None] - banked[players]
        self._remaining = max(batch.remaining[-1] - batch.weights[-1], 0.0)
        return _RowBets(stake, difference - expected, batch.remaining, pairs, variances.shape)

    def _leads(self) -> Floats:
        return np.asarray(self._banked + self._remaining * super()._leads())
