"""A selection under way: it turns names and scores into a policy's arrays, and back."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import FAILURES_TO_RETIRE, History, ScoreTable
from shotcaller.selection.policies import policy_for
from shotcaller.selection.policy import Decision, Piece
from shotcaller.selection.records import (
    WHOLE_RUNS_ONLY,
    Outcome,
    PartialWork,
    Progress,
    Request,
    ScoredRows,
    SelectionError,
    StopReason,
    Verdict,
)
from shotcaller.selection.screen import Screen
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.standings import verdict_of

_SCORES_TO_SEE_SCALE = 10

# Given the candidates that are still in and the seconds that are left, why to start no more work.
Limit = Callable[[Sequence[str], float], StopReason | None]


class Selection:
    """`ask` for work and `tell` its outcomes, in any order, until `ask` gives a verdict.

    `logged` is the work that exists already, of any kind and in any order; none of it is requested
    again. `partial` says what can be requested besides whole runs. Unless `scale_is_checked`, the
    scores stop a selection whose tolerance turns out to span them all. `limit` may stop it before
    its time is up.
    """

    def __init__(
        self,
        names: Sequence[str],
        settings: SelectorSettings,
        logged: Sequence[Outcome] = (),
        partial: PartialWork = WHOLE_RUNS_ONLY,
        scale_is_checked: bool = False,
        limit: Limit | None = None,
    ) -> None:
        check_names(names)
        settings.check_goal()
        self._scale_is_checked = scale_is_checked or settings.accepted_gap < 1
        self._settings, self._limit = settings, limit
        self._policy = policy = policy_for(settings, len(names))
        self._history = history = History(in_tie_order(names, settings.seed), partial)
        self._rows = {name: row for row, name in enumerate(history.names)}
        self._screen = Screen(history, settings.accepted_gap) if settings.screen else None
        self._began = time.monotonic()
        self._deadline = self._began + 3600 * (settings.max_hours or math.inf)
        self.outcomes: list[Outcome] = []

        runs = [outcome for outcome in logged if outcome.is_run]
        self._logged = _UnusedRuns(history.names, runs, policy.takes_draws_in_order)
        # Of repeated work, a score counts before a failure.
        parts = sorted((o for o in logged if not o.is_run), key=lambda o: o.score is not None)
        self._logged_parts = {outcome.request: outcome for outcome in parts}
        most_runs, self._limit_reason = policy.run_limit(len(self._logged))
        self._slices_left = self._slices_allowed = most_runs * history.slices_per_run
        self._slices_reused = 0
        if policy.reuses == "all":
            for outcome in self._logged.take_evenly(most_runs, policy.first_runs):
                self._reuse(outcome)

    @property
    def under_way(self) -> list[Request]:
        return list(self._history.under_way)

    def ask(self, can_launch: bool = True) -> list[Request] | Verdict:
        """The work to start now, which is none while other work must end first; or the verdict."""
        history, policy = self._history, self._policy
        if policy.reuses == "all_or_in_turn" and not (can_launch or history.sliceable.all()):
            for outcome in self._logged.take_evenly(self._slices_left // history.slices_per_run, 1):
                self._reuse(outcome)
        while True:
            must_stop = self._reason_to_stop()
            decision = self._decide(last=bool(must_stop) or not (self._slices_left and can_launch))
            self._check_scale(at_end=isinstance(decision, StopReason))
            if isinstance(decision, StopReason):
                return [] if history.under_way else self.verdict(decision)
            work = [] if must_stop else self._affordable(decision, can_launch)
            if not work and history.under_way:
                return [] if can_launch else self.verdict(StopReason.OUT_OF_LOGGED_RUNS)
            if not work:
                return self.verdict(must_stop or self._reason_to_give_up())
            if requests := [request for piece in work if (request := self._reuse_or_start(piece))]:
                return requests if can_launch else self.verdict(StopReason.OUT_OF_LOGGED_RUNS)

    def tell(self, outcome: Outcome) -> None:
        """Takes the outcome of a request that is under way."""
        history = self._history
        del history.under_way[outcome.request]
        self.outcomes.append(outcome)
        history.outcomes.append(comparable := self._comparable(outcome))
        table, column = self._place(outcome.request)
        table.finish(self._rows[outcome.candidate], column, comparable)

    def verdict(self, reason: StopReason) -> Verdict:
        """The standing now."""
        screened = self._screen.dropped if self._screen else {}
        return verdict_of(self._policy, self._history, self.outcomes, screened, reason)

    def progress(self) -> Progress:
        """The leader and the work so far, without the cost of a verdict's bounds."""
        history, rows, now = self._history, self._still_in(), time.monotonic()
        left = self._slices_left + sum(map(self._price, history.under_way))
        seconds_left = max(self._deadline - now, 0)
        if done_here := self._slices_allowed - left - self._slices_reused:
            seconds_left = min(seconds_left, left * (now - self._began) / done_here)
        on_slices = bool(history.sliceable[history.active].all())
        runs = int((history.counts + history.failures).sum())
        slices = int((history.slices.counts + history.slices.failures).sum())
        return Progress(
            names=history.names,
            leader=history.names[rows[0]] if rows and history.has_score(rows[0]) else None,
            still_in=tuple(history.names[row] for row in rows),
            runs=runs,
            slices=slices,
            screenings=len(self.outcomes) - runs - slices,
            most_left=left if on_slices else left // history.slices_per_run,
            on_slices=on_slices,
            seconds=now - self._began,
            seconds_left=seconds_left if math.isfinite(seconds_left) else None,
        )

    def _still_in(self) -> list[int]:
        """The rows that the method still gives work to, from best to worst."""
        history, policy = self._history, self._policy
        rows: list[int] = history.active.tolist()
        if len(rows) < 2:
            return rows
        contenders = set(policy.contenders(history).tolist())
        return [row for row in policy.ranking(history).tolist() if row in contenders]

    def _reason_to_stop(self) -> StopReason | None:
        if (seconds_left := self._deadline - time.monotonic()) <= 0:
            return StopReason.BUDGET_SPENT
        if not self._limit:
            return None
        return self._limit([self._history.names[row] for row in self._still_in()], seconds_left)

    def _check_scale(self, at_end: bool) -> None:
        if self._scale_is_checked:
            return
        scores = [outcome.score for outcome in self.outcomes if outcome.score is not None]
        if at_end or len(scores) >= _SCORES_TO_SEE_SCALE:
            self._scale_is_checked = True
            try:
                self._settings.check_goal(scores)
            except ShotcallerError as error:  # as a SelectionError, it carries the outcomes
                raise SelectionError(str(error)) from None

    def _decide(self, last: bool) -> Decision:
        history = self._history
        if self._screen and (work := self._screen.next_work()) is not None:
            return work
        active = history.active
        if len(active) > 1:
            return self._policy.decide(history, last)
        if len(active) == 1:
            # It wins unopposed, but not before it has shown that it can run.
            [row] = active.tolist()
            if not history.has_score(row):
                return history.top_up(active, 1)
            # If its rivals were retired, it may only have been luckier than they were.
            is_due = self._policy.counts_failures and history.retired.any() and not last
            table = history.slices if history.sliceable[row] else history
            missing = table.top_up(active, self._settings.min_runs) if is_due else []
            return [Piece(row, is_slice=table is not history) for _ in missing] or (
                [] if history.under_way else StopReason.CONFIDENT
            )
        if history.under_way:
            return []
        failed = next(outcome for outcome in reversed(self.outcomes) if outcome.failure)
        raise SelectionError(
            f"Every candidate keeps failing; the last was {failed.candidate!r} on "
            f"{'slice' if failed.is_slice else 'draw'} {failed.draw}: {failed.failure}"
        )

    def _affordable(self, decision: Sequence[int | Piece], can_launch: bool) -> list[Piece]:
        """As much of the work as the limits allow, and as is wise to start at once."""
        most, batch_size = len(decision), self._settings.batch_size
        if can_launch and (self._settings.max_hours or self._limit):
            most = max(batch_size - len(self._history.under_way), 0)
        elif can_launch:
            # A few runs each at a time, so that a broken candidate is retired early.
            most = max(FAILURES_TO_RETIRE * len(self._history.active), batch_size)
        work, left = [], self._slices_left
        for wanted in decision[:most]:
            piece = wanted if isinstance(wanted, Piece) else Piece(wanted)
            if (left := left - self._price(piece)) < 0:
                break
            work.append(piece)
        return work

    def _price(self, piece: Piece | Request) -> int:
        """In slices. A run that is stopped is paid for when it is finished."""
        if piece.is_slice:
            return 1
        return self._history.slices_per_run if piece.until_epoch is None else 0

    def _reason_to_give_up(self) -> StopReason:
        spent = self._slices_left < self._history.slices_per_run
        return self._limit_reason if spent else StopReason.OUT_OF_LOGGED_RUNS

    def _reuse_or_start(self, piece: Piece) -> Request | None:
        name = self._history.names[piece.row]
        table = self._history.slices if piece.is_slice else self._history
        column = table.first_free(piece.row) if piece.column is None else piece.column
        draw = column if piece.is_slice else self._logged.draw(column)
        request = Request(name, draw, piece.is_slice, piece.until_epoch)
        if piece.is_slice or piece.until_epoch is not None:
            outcome = self._logged_parts.pop(request, None)
        else:
            any_will_do = piece.column is None and self._policy.reuses in ("all", "any")
            outcome = self._logged.take(name, None if any_will_do else draw)
        if outcome is None:
            self._start(request)
            return request
        self._reuse(outcome)
        return None

    def _reuse(self, outcome: Outcome) -> None:
        self._slices_reused += self._price(outcome.request)
        self._start(outcome.request)
        self.tell(outcome)

    def _start(self, request: Request) -> None:
        table, column = self._place(request)
        table.start(self._rows[request.candidate], column)
        self._history.under_way[request] = None
        self._slices_left -= self._price(request)

    def _place(self, request: Request) -> tuple[ScoreTable, int]:
        if request.is_slice:
            return self._history.slices, request.draw
        if request.until_epoch is not None:
            return self._history.early, request.until_epoch
        return self._history, self._logged.column(request.draw)

    def _comparable(self, outcome: Outcome) -> Outcome:
        """The outcome as the method sees it."""
        settings, score, rows = self._settings, outcome.score, outcome.rows
        if score is None:
            return outcome if self._policy.counts_failures else replace(outcome, lost=False)
        if settings.logit and not 0 < score < 1:
            raise SelectionError(
                f"{outcome.request} scored {score:g}, but the logit needs scores above 0 "
                "and below 1: turn selector.logit off."
            )
        if settings.logit and rows:
            slope = 1 / (score * (1 - score))
            effects = {group: slope * effect for group, effect in rows.effects.items()}
            rows = ScoredRows(effects, rows.size, slope * rows.step)
        if settings.maximize and not settings.logit:
            return outcome
        return replace(outcome, score=settings.comparable(score), rows=rows)


def in_tie_order(names: Sequence[str], seed: int) -> list[str]:
    """Ties go to the earlier row, so the rows' order must owe nothing to the caller's."""
    in_order = sorted(names)
    return [in_order[position] for position in np.random.default_rng(seed).permutation(len(names))]


def check_names(names: Sequence[str]) -> None:
    """Refuses an empty field, and a name that is used twice."""
    if not names:
        raise ShotcallerError("There are no candidates to select from: give at least one.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ShotcallerError(f"{count} candidates are named {name!r}: give each its own name.")


class _UnusedRuns:
    """The logged runs that a selection has not used yet, and the order in which it takes draws.

    With `by_index`, that is the order of their indices, whatever was logged.
    """

    def __init__(self, names: Sequence[str], outcomes: Iterable[Outcome], by_index: bool) -> None:
        found: dict[str, dict[int, Outcome]] = {name: {} for name in names}
        for outcome in outcomes:
            runs = found.get(outcome.candidate)
            # A repeated draw counts once: its first score, or its last failure.
            if runs is not None and (outcome.draw not in runs or runs[outcome.draw].score is None):
                runs[outcome.draw] = outcome
        # Draws that many candidates share come first, since pairing makes them worth the most.
        sharing = Counter(draw for runs in found.values() for draw in runs)
        most_shared_first = sorted(sharing, key=lambda draw: (-sharing[draw], draw))
        self._draws = [] if by_index else most_shared_first
        self._columns = {draw: column for column, draw in enumerate(self._draws)}
        self._next_new = 0
        self._unused = {
            name: {draw: runs[draw] for draw in most_shared_first if draw in runs}
            for name, runs in found.items()
        }

    def __len__(self) -> int:
        return sum(map(len, self._unused.values()))

    def column(self, draw: int) -> int:
        while draw not in self._columns:
            self.draw(len(self._draws))
        return self._columns[draw]

    def draw(self, column: int) -> int:
        """The draw in a column. After the logged draws come the lowest that nobody has used."""
        while column >= len(self._draws):
            if self._next_new not in self._columns:
                self._columns[self._next_new] = len(self._draws)
                self._draws.append(self._next_new)
            self._next_new += 1
        return self._draws[column]

    def take(self, name: str, draw: int | None = None) -> Outcome | None:
        """Hand over the candidate's run on that draw or, without one, its next."""
        runs = self._unused[name]
        return runs.pop(next(iter(runs), -1) if draw is None else draw, None)

    def take_evenly(self, limit: int, first_runs: int) -> list[Outcome]:
        """Hand over all that fit in `limit`, leaving room for first runs that are missing."""
        queues = [list(runs.values()) for runs in self._unused.values()]
        missing = sum(max(first_runs - len(queue), 0) for queue in queues)
        in_turn = list(filter(None, chain.from_iterable(zip_longest(*queues))))
        firsts = len(queues) * first_runs - missing
        taken = in_turn[: min(limit, max(limit - missing, firsts))]
        for outcome in taken:
            self.take(outcome.candidate, outcome.draw)
        return taken
