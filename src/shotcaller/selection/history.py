"""The work so far, as the candidates-by-draws arrays that policies read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shotcaller.selection.records import WHOLE_RUNS_ONLY, Outcome, PartialWork, Request

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

# A candidate is retired after this many failures in a row if most of its runs have failed, and
# after twice as many whatever its record. A good one on a flaky machine thus stays in.
FAILURES_TO_RETIRE = 3


class ScoreTable:
    """Rows are candidates, and columns are draws or slices. Higher scores are better."""

    def __init__(self, candidates: int) -> None:
        self._scores = np.full((candidates, 8), np.nan)
        self._claimed = np.zeros((candidates, 8), dtype=bool)
        self._failed = np.zeros((candidates, 8), dtype=bool)
        self.width = 0
        self.counts = np.zeros(candidates, dtype=np.intp)  # runs with a score
        self.pending = np.zeros(candidates, dtype=np.intp)  # runs under way
        self.failures = np.zeros(candidates, dtype=np.intp)
        self.keeps_failing = np.zeros(candidates, dtype=bool)
        self.outcome_at: dict[tuple[int, int], Outcome] = {}  # by row and column, once it has ended
        self._lost = np.zeros(candidates, dtype=np.intp)

    @property
    def scores(self) -> Floats:
        """NaN where there is no score."""
        return self._scores[:, : self.width]

    @property
    def claimed(self) -> Mask:
        """Where a run has been started, whatever came of it."""
        return self._claimed[:, : self.width]

    @property
    def failed(self) -> Mask:
        return self._failed[:, : self.width]

    def means(self) -> Floats:
        """Minus infinity for a candidate without a score."""
        totals = np.nansum(self.scores, axis=1)
        return np.where(self.counts > 0, totals / np.maximum(self.counts, 1), -np.inf)

    def is_started(self, candidate: int, draw: int) -> bool:
        return draw < self.width and bool(self._claimed[candidate, draw])

    def ended(self, candidates: Sequence[int], draw: int) -> bool:
        """Whether each of them has a score or a failure on the draw."""
        return all((candidate, draw) in self.outcome_at for candidate in candidates)

    def top_up(self, candidates: Ints | Sequence[int], target: int) -> list[int]:
        """The runs that bring each candidate to `target` scores, those with fewest first."""
        expected = (self.counts + self.pending).tolist()
        wanted = [(n, int(row)) for row in candidates for n in range(expected[row], target)]
        return [row for _, row in sorted(wanted)]

    def first_free(self, candidate: int) -> int:
        """The first draw that the candidate has not been started on."""
        claimed = self.claimed[candidate]
        return self.width if claimed.all() else int(claimed.argmin())

    def start(self, candidate: int, draw: int) -> None:
        if draw >= self._scores.shape[1]:
            room = ((0, 0), (0, draw + 1))
            self._scores = np.pad(self._scores, room, constant_values=np.nan)
            self._claimed = np.pad(self._claimed, room)
            self._failed = np.pad(self._failed, room)
        self.width = max(self.width, draw + 1)
        self._claimed[candidate, draw] = True
        self.pending[candidate] += 1

    def finish(self, candidate: int, draw: int, outcome: Outcome) -> None:
        self.pending[candidate] -= 1
        self.outcome_at[candidate, draw] = outcome
        if (score := outcome.score) is None:
            self._lost[candidate] += outcome.lost
            self._failed[candidate, draw] = True
            self.failures[candidate] += 1
        else:
            self._scores[candidate, draw] = score
            self.counts[candidate] += 1
        if self.failures[candidate]:
            self.keeps_failing[candidate] = self._keeps_failing(candidate)

    def _keeps_failing(self, candidate: int) -> bool:
        scored = np.flatnonzero(~np.isnan(self.scores[candidate]))
        streak = self.failed[candidate, scored.max(initial=0) :].sum()
        mostly = self.failures[candidate] - self._lost[candidate] > self.counts[candidate]
        return bool(streak >= FAILURES_TO_RETIRE * (1 if mostly else 2))


class History(ScoreTable):
    """The table of whole runs, with the slices and the stopped runs beside it."""

    def __init__(self, names: Sequence[str], partial: PartialWork = WHOLE_RUNS_ONLY) -> None:
        super().__init__(len(names))
        self.names = tuple(names)
        self.sliceable = np.array([name in partial.sliceable for name in names])
        self.slices_per_run = partial.slices_per_run
        self.epochs = np.array([partial.epochs.get(name, 1) for name in names])
        self.slices = ScoreTable(len(names))
        self.early = ScoreTable(len(names))  # the first draw's runs; column e is after epoch e
        self.screened = np.zeros(len(names), dtype=bool)
        self.outcomes: list[Outcome] = []  # with the scores as they are in the tables
        self.under_way: dict[Request, None] = {}

    @property
    def retired(self) -> Mask:
        return self.keeps_failing | self.slices.keeps_failing

    @property
    def active(self) -> Ints:
        """The candidates that can still win."""
        return (~self.retired & ~self.screened).nonzero()[0]

    def has_score(self, candidate: int) -> bool:
        return bool(self.counts[candidate] or self.slices.counts[candidate])

    def means(self) -> Floats:
        """Of a candidate's runs or, without any, of its slices."""
        return np.where(self.counts > 0, super().means(), self.slices.means())
