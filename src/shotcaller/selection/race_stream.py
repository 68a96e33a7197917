"""One kind of a race's work, runs or slices, as far as the race has read it."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from shotcaller.selection.bounds import Pair
from shotcaller.selection.history import ScoreTable
from shotcaller.selection.posterior import Posterior, fit_shared_draws
from shotcaller.selection.settings import SelectorSettings


class Stream:
    """Work that ended ahead of its turn is in the table, but not yet in here.

    Attributes:
        depth: Each candidate's next column.
        failure_score: What a failure counts as: the metric's worst value if that is known, and
            else the worst score so far. None while nothing has failed.
    """

    def __init__(self, table: ScoreTable, first: int, settings: SelectorSettings) -> None:
        self.table, self._first, self._settings = table, first, settings
        self.depth = [first] * len(table.counts)
        self.failure_score: float | None = None
        self._worst, self._has_failures = math.inf, False
        self._scores: list[dict[int, float | None]] = [{} for _ in self.depth]  # None if it failed
        self._pairs: dict[tuple[int, int], Pair] = {}

    def read(self, row: int, end: int) -> None:
        """Takes in the candidate's work before that column."""
        for column in range(self.depth[row], end):
            if (outcome := self.table.outcome_at.get((row, column))) and not outcome.lost:
                self._scores[row][column] = outcome.score
                if outcome.score is None:
                    self._has_failures = True
                else:
                    self._worst = min(self._worst, outcome.score)
                if outcome.rows and outcome.rows.is_share:
                    self._worst = self._settings.comparable(float(not self._settings.maximize))
        self.depth[row] = max(self.depth[row], end)
        if self._has_failures and self.failure_score != self._worst < math.inf:
            self.failure_score, self._pairs = self._worst, {}

    def scores(self, row: int) -> dict[int, float]:
        """By column, with a failure at the score that it counts as."""
        scores = {c: self.failure_score if s is None else s for c, s in self._scores[row].items()}
        return {column: score for column, score in scores.items() if score is not None}

    def splits(self, row: int) -> int:
        """How many measurements the candidate's draws are."""
        splits = {c: self.table.outcome_at[row, c].split for c in self._scores[row]}
        return len({column if split is None else split for column, split in splits.items()})

    def pair(self, rival: int, leader: int) -> Pair:
        if (key := (rival, leader)) not in self._pairs:
            self._pairs[key] = Pair(self.table, rival, leader, self._first, self.failure_score)
        return self._pairs[key].extend(min(self.depth[rival], self.depth[leader]))

    def best_of(self, rows: Sequence[int]) -> int:
        """The best of those with the most draws, unless another leads it where both played."""
        scores = {row: list(self.scores(row).values()) for row in rows}
        means = {row: fmean(its) for row, its in scores.items() if its}
        leader, *others = sorted(means, key=lambda r: (-len(scores[r]), -means[r])) or rows[:1]
        for row in others:
            pair = self.pair(row, leader)
            if (pair.mean if pair.values else means[row] - means[leader]) > 0:
                leader = row
        return leader

    def posterior(self, rows: Sequence[int]) -> Posterior | None:
        """None until each of them has two scores of its own."""
        scores = np.full((len(rows), max(self.depth)), np.nan)
        for place, row in enumerate(rows):
            if sum(score is not None for score in self._scores[row].values()) < 2:
                return None
            own = self.scores(row)
            scores[place, list(own)] = list(own.values())
        return fit_shared_draws(scores).posterior

    def has_collapsed(self, leader: int, rival: int) -> bool:
        """Whether the leader has failed, or fallen far below the rival, since that last played."""
        own = self._scores[leader]
        later = [own[c] for c in range(self.depth[rival], self.depth[leader]) if c in own]
        if not later or not (scores := self.scores(rival).values()):
            return False
        floor = 2 * min(scores) - max(scores) - self._settings.accepted_gap
        return any(score is None or score < floor for score in later)
