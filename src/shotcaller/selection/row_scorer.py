"""Calls a function that scores rows, and checks what it returns."""

import logging
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from shotcaller.errors import ShotcallerError
from shotcaller.selection.callables import one_line
from shotcaller.selection.history import FAILURES_TO_RETIRE, Floats, Ints

logger = logging.getLogger(__name__)

ScoreRows = Callable[[list[int]], ArrayLike]


class RowScorer:
    """One candidate's function, and the scores that it has given, in the order of asking."""

    def __init__(self, name: str, function: ScoreRows) -> None:
        self.name, self._function = name, function
        self.scores: Floats = np.empty(0)
        self.calls, self.failures, self.seconds = 0, 0, 0.0
        self.retired: str | None = None

    def score(self, rows: Ints) -> None:
        """Appends the scores of these rows, or retires."""
        for _ in range(FAILURES_TO_RETIRE):
            self.calls += 1
            if (failure := self._attempt(rows)) is None:
                return
            self.failures += 1
            logger.warning("%s failed: %s", self.name, failure)
        self.retired = f"{FAILURES_TO_RETIRE} calls in a row failed; last: {failure}"

    def _attempt(self, rows: Ints) -> str | None:
        started = time.perf_counter()
        try:
            answer = self._function(rows.tolist())
            scores = np.asarray(answer, dtype=float)
        except Exception as error:
            logger.debug("The call's traceback:", exc_info=True)
            return one_line(error)
        finally:
            self.seconds += time.perf_counter() - started
        if scores.shape != rows.shape:
            gave = f"scores of shape {scores.shape}" if scores.ndim else repr(answer)
            raise ShotcallerError(
                f"{self.name} returned {gave} for {len(rows)} rows: return one score for each."
            )
        if not (finite := np.isfinite(scores)).all():
            return f"row {rows[finite.argmin()]} scored {scores[finite.argmin()]}"
        if (outside := (scores < 0) | (scores > 1)).any():
            raise ShotcallerError(
                f"{self.name} scored {scores[outside.argmax()]:g} on row {rows[outside.argmax()]}: "
                "rescale the scores to lie from 0 to 1, which the guarantee rests on."
            )
        self.scores = np.concatenate([self.scores, scores])
        return None
