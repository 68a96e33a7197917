"""Drops clear losers after their first epochs or their first run, before a method starts.

How far behind is clear depends on how much the scores still move, so the screen measures that.
At each stage the leading few, the scouts, go one step further: another epoch, or a second run.
The spread of their changes sets the margin. Curves can cross, so none of this is guaranteed.
"""

import math
from collections.abc import Sequence

import numpy as np

from shotcaller.selection.history import Floats, History, Ints, ScoreTable
from shotcaller.selection.policy import Piece
from shotcaller.selection.records import Screening

# The screen looks at no later draw, so those are fresh evidence about the candidates that it keeps.
SCREENED_DRAWS = 2
_SCOUT_SHARE, _LEAST_SCOUTS = 0.25, 3
# The margin, in standard deviations of the scouts' changes.
_DEVIATIONS = 2.5


class Screen:
    """The stages of one selection's screen. `dropped` has the reasons by row, in order."""

    def __init__(self, history: History, tolerance: float) -> None:
        self._history, self._tolerance = history, tolerance
        self._epoch = 1  # the one that is judged next; beyond the last comes the first run
        self.dropped: dict[int, Screening] = {}
        self._done = False

    def next_work(self) -> list[Piece] | None:
        """What the screen needs, which may be only to wait; or None once it has finished."""
        history = self._history
        while not self._done:
            # A slice is cheaper than the screen's first run, and a race needs no screen for those.
            field = np.flatnonzero(~history.screened & ~history.sliceable)
            by_epoch = self._epoch < history.epochs.max()
            if by_epoch:
                failed_earlier = history.early.failed[field, : self._epoch].any(axis=1)
                field = field[(history.epochs[field] > self._epoch) & ~failed_earlier]
            if len(field) > _LEAST_SCOUTS and (work := self._stage(field, by_epoch)) is not None:
                return work
            self._epoch += 1
            self._done = not by_epoch
        return None

    def _stage(self, field: Ints, by_epoch: bool) -> list[Piece] | None:
        """Judges the field, or returns the work that must be done first."""
        epoch = self._epoch
        judged = [self._up_to(row, epoch) if by_epoch else Piece(row, 0) for row in field.tolist()]
        if (scores := self._scores(judged)) is None:
            return self._not_started(judged)
        # A candidate whose run failed has shown nothing, and stays.
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        field, scores = field[order], scores[order]
        scouts = field[: max(_LEAST_SCOUTS, math.ceil(_SCOUT_SHARE * len(field)))].tolist()
        if len(scouts) == len(field):
            return None

        further = [self._up_to(row, epoch + 1) if by_epoch else Piece(row, 1) for row in scouts]
        if (later := self._scores(further)) is None:
            return self._not_started(further)
        changes = (later - scores[: len(scouts)])[~np.isnan(later)]
        if len(changes) < 2:
            return None
        spread = np.hypot.reduce(changes - changes.mean()) / math.sqrt(len(changes) - 1)
        margin = _DEVIATIONS * spread + self._tolerance
        when = epoch if by_epoch else None
        for place in reversed(range(len(scouts), len(field))):
            if (deficit := scores[0] - scores[place]) > margin:
                self._history.screened[field[place]] = True
                self.dropped[int(field[place])] = Screening(float(f"{deficit:.3g}"), when)
        return None

    def _up_to(self, row: int, epoch: int) -> Piece:
        return Piece(row, 0, until_epoch=epoch if epoch < self._history.epochs[row] else None)

    def _scores(self, work: Sequence[Piece]) -> Floats | None:
        """NaN for work that failed, and None unless all of it has ended."""
        if self._not_started(work):
            return None
        cells = [(*self._place(piece), piece.row) for piece in work]
        scores = np.array([table.scores[row, column] for table, column, row in cells])
        failed = np.array([table.failed[row, column] for table, column, row in cells])
        return scores if (failed | ~np.isnan(scores)).all() else None

    def _not_started(self, work: Sequence[Piece]) -> list[Piece]:
        places = zip(work, map(self._place, work), strict=True)
        return [
            piece for piece, (table, column) in places if not table.is_started(piece.row, column)
        ]

    def _place(self, piece: Piece) -> tuple[ScoreTable, int]:
        if piece.until_epoch is not None:
            return self._history.early, piece.until_epoch
        return self._history, piece.column or 0
