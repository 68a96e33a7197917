"""`select_on_rows`: a guaranteed choice among functions that score the rows of one benchmark."""

import logging
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from shotcaller.errors import ShotcallerError
from shotcaller.selection.driver import check_functions, describe_error
from shotcaller.selection.history import FAILURES_TO_RETIRE, Floats, Ints
from shotcaller.selection.records import CLAIMS, Standing, StopReason, Verdict
from shotcaller.selection.row_contest import Batch, RowContest
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.state import check_names, in_tie_order

logger = logging.getLogger(__name__)

ScoreRows = Callable[[list[int]], ArrayLike]
Scorers = Mapping[str, ScoreRows]

MOST_ROWS = 10_000_000
# A batch adds this share to the rows so far, so that little is scored after the deciding row.
_GROWTH, _LEAST_BATCH, _MOST_BETS = 0.06, 8, 2_000_000
_ROUNDING = 1e-12


def select_on_rows(
    candidates: Scorers,
    rows: int,
    *,
    tolerance: float = 0.0,
    p_value: float = 0.05,
    seed: int = 0,
    tasks: Sequence[Hashable] | None = None,
    maximize: bool = True,
    budget: int | None = None,
    max_hours: float | None = None,
) -> Verdict:
    """Find the function with the best mean score over all rows, scoring as few as possible.

    The claim is about these rows, and is wrong with a probability of at most `p_value`. That
    holds for any scores in any order, provided that a row's score is fixed: it must not depend on
    which other rows are asked for.

    Args:
        candidates: Functions by name. Each takes a list of row numbers, and returns a score from
            0 to 1 for each. One that raises or returns NaN is tried three times, and then retired.
        rows: How many rows there are. They are numbered from 0.
        tolerance: Accept a candidate this close to the best.
        p_value: The risk of a false claim.
        seed: For the order of the rows, and for ties.
        tasks: Each row's task. Tasks then weigh equally, whatever their sizes.
        maximize: False if lower scores are better.
        budget: Score at most this many rows, over all candidates.
        max_hours: Start no batch after this much time.

    Returns:
        The verdict, also after Ctrl-C. Each candidate's line has the `rows` that it scored, and
        `runs` counts calls.

    Raises:
        ShotcallerError: An argument is wrong, a function returns scores of the wrong number or
            range, or every function keeps failing.
    """
    check_functions(candidates, "row numbers")
    check_names(list(candidates))
    if isinstance(rows, bool) or not isinstance(rows, Integral) or not 0 < rows <= MOST_ROWS:
        raise ShotcallerError(f"rows must be a count from 1 to {MOST_ROWS:,}, not {rows!r:.40}.")
    try:
        settings = SelectorSettings(
            "race", p_value, budget, tolerance, maximize=maximize, seed=seed, max_hours=max_hours
        )
        settings.check_goal([0.0, 1.0])
    except ShotcallerError as error:
        raise ShotcallerError(str(error).removeprefix("selector.")) from None
    race = RowRace(candidates, row_weights(int(rows), tasks), settings)
    return race.verdict(race.run())


def row_weights(rows: int, tasks: Sequence[Hashable] | None) -> Floats:
    """They add up to 1, and to the same for each task."""
    if tasks is None:
        return np.full(rows, 1 / rows)
    numbers: dict[Hashable, int] = {}
    try:
        task_of = np.array([numbers.setdefault(task, len(numbers)) for task in tasks], dtype=int)
    except TypeError:
        task_of = np.empty(0, dtype=int)
    if len(task_of) != rows:
        raise ShotcallerError(f"tasks must be a list with a name for each of the {rows:,} rows.")
    return np.asarray(1 / (len(numbers) * np.bincount(task_of)[task_of]))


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
            return describe_error(error)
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


class RowRace:
    """Plays a `RowContest`, asking the functions for the scores that it needs."""

    def __init__(self, candidates: Scorers, weights: Floats, settings: SelectorSettings) -> None:
        names = in_tie_order(list(candidates), settings.seed)
        self._scorers = [RowScorer(name, candidates[name]) for name in names]
        self._settings = settings
        self._sign = 1.0 if settings.maximize else -1.0
        self._deadline = time.monotonic() + 3600 * (settings.max_hours or np.inf)
        # Sorting exponential waits draws each next row in proportion to its weight.
        waits = np.random.default_rng([settings.seed, 2]).standard_exponential(len(weights))
        self._order = np.argsort(waits / weights)
        self._weights = weights[self._order]
        self._remaining = self._weights[::-1].cumsum()[::-1]
        self._start_over()

    @property
    def rows_scored(self) -> int:
        return sum(len(scorer.scores) for scorer in self._scorers)

    @property
    def leader(self) -> str:
        standing = self._contest.leader if self._exact is None else self._exact
        return self._field[int(standing.argmax())].name

    def run(self) -> StopReason:
        """Races to the end, or to Ctrl-C."""
        try:
            while (reason := self._step()) is None:
                pass
        except KeyboardInterrupt:
            # The interrupt may have come in the middle of a round.
            self._contest = self._new_contest()
            for batch in self._batches:
                self._contest.play(batch)
            reason = StopReason.INTERRUPTED
        return reason

    def verdict(self, reason: StopReason) -> Verdict:
        contest, field = self._contest, self._field
        ahead, leader = contest.ahead_of_leader(), int(contest.leader.argmax())
        ruled_out, bound = contest.ruled_out & ~contest.leader, None
        claims = reason in CLAIMS and len(field) > 1
        if (exact := self._exact) is not None:
            leader, bound = int(exact.argmax()), 0.0
            ruled_out = exact < exact.max() - _ROUNDING
        elif self._batches and len(field) > 1:
            bound = self._new_contest().gap_bound(self._batches, leader)
        if claims and bound is not None:
            bound = min(bound, float(self._settings.accepted_gap))

        order = sorted(range(len(field)), key=lambda r: (r != leader, ruled_out[r], -ahead[r]))
        retired = [scorer for scorer in self._scorers if scorer.retired]
        standings = tuple(map(self._standing, [*(field[row] for row in order), *retired]))
        remain = tuple(field[row].name for row in order if not ruled_out[row])
        # A retirement starts the race over, which is a second chance to err.
        proven = not any(len(scorer.scores) for scorer in retired)
        return Verdict(
            best=field[leader].name if self._batches else None,
            confidence=1 - contest.risk if claims else 1 / len(remain),
            runs=sum(scorer.calls for scorer in self._scorers),
            stop_reason=reason,
            candidates=standings,
            outcomes=(),
            guaranteed=claims and proven,
            gap_bound=bound if proven else None,
            not_ruled_out=remain if proven else tuple(field[row].name for row in order),
            about="table",
        )

    def _start_over(self) -> None:
        """With those that are not retired. The scores that they have are not asked for again."""
        self._field = [scorer for scorer in self._scorers if not scorer.retired]
        if not self._field:
            last = self._scorers[-1]
            raise ShotcallerError(f"Every candidate keeps failing; {last.name!r}: {last.retired}")
        self._contest = self._new_contest()
        self._batches: list[Batch] = []
        self._seen = 0
        self._exact: Floats | None = None  # the true means, if it took every row to decide

    def _new_contest(self) -> RowContest:
        assert self._settings.risk is not None
        return RowContest((len(self._field),), self._settings.accepted_gap, self._settings.risk)

    def _step(self) -> StopReason | None:
        """Plays a round, or says why the race ends."""
        contest, rows = self._contest, len(self._order)
        if self._seen and contest.is_over:
            return StopReason.CONFIDENT if contest.is_outright else StopReason.WITHIN_TOLERANCE
        wanted = ~contest.ruled_out | contest.leader if self._seen == rows else contest.playing
        players = [scorer for scorer, plays in zip(self._field, wanted, strict=True) if plays]
        size = min(int(_GROWTH * self._seen), _MOST_BETS // len(players) ** 2)
        end = min(self._seen + max(size, _LEAST_BATCH), rows)

        needed = sum(max(end - len(scorer.scores), 0) for scorer in players)
        too_many = self.rows_scored + needed > (self._settings.budget or np.inf)
        if too_many or time.monotonic() > self._deadline:
            return StopReason.BUDGET_SPENT
        for scorer in players:
            # One that has sat out makes up the rows that it missed.
            if len(scorer.scores) < end:
                scorer.score(self._order[len(scorer.scores) : end])
            if scorer.retired:
                self._start_over()
                return None
        if self._seen == rows:
            return self._decide_exactly()
        batch = self._batch(end)
        contest.play(batch)
        self._batches.append(batch)
        self._seen = end
        return None

    def _batch(self, end: int) -> Batch:
        start = self._seen
        scores, banked = np.zeros((len(self._field), end - start)), np.zeros(len(self._field))
        for row in np.flatnonzero(self._contest.playing):
            known = self._field[row].scores
            scores[row], banked[row] = known[start:end], known[:start] @ self._weights[:start]
        weights, remaining = self._weights[start:end], self._remaining[start:end]
        return Batch(self._sign * scores, weights, remaining, self._sign * banked)

    def _decide_exactly(self) -> StopReason:
        """By the true means of the candidates that have scored every row."""
        means = np.full(len(self._field), -np.inf)
        for row, scorer in enumerate(self._field):
            if len(scorer.scores) == len(self._order):
                means[row] = self._sign * scorer.scores @ self._weights
        self._exact = means
        if np.count_nonzero(means >= means.max() - _ROUNDING) == 1:
            return StopReason.CONFIDENT
        return StopReason.WITHIN_TOLERANCE if self._settings.accepted_gap else StopReason.TIE

    def _standing(self, scorer: RowScorer) -> Standing:
        seen = len(scorer.scores)
        mean = None
        if seen:
            # Rows are drawn by weight, so their plain mean stands in for those that are left.
            weights = self._weights[:seen]
            mean = float(scorer.scores @ weights + (1 - weights.sum()) * scorer.scores.mean())
        return Standing(
            scorer.name,
            runs=scorer.calls,
            failures=scorer.failures,
            mean=mean,
            estimate=mean,
            belief=None,
            retired=scorer.retired,
            rows=seen,
            seconds=scorer.seconds,
        )
