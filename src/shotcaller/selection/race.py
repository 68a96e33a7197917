"""`race`: score the leader and each rival whose bound is open, until none is. See bounds.py.

A candidate takes its draws in order, and a step counts only when all of its work has ended. So the
verdict is a function of the table of all possible scores: neither parallel workers nor the order
in which work ends can change it.

Nothing is settled for good. Every rival is judged anew against whoever leads, on the draws that
the two share, and one that has sat out makes up what it missed if that leaves its bound open.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np

from shotcaller.selection.bounds import Bound, rarest_seen, shares_of
from shotcaller.selection.history import Floats, History, Ints
from shotcaller.selection.policy import Decision, Guarantee, Piece, Policy
from shotcaller.selection.posterior import Posterior
from shotcaller.selection.posterior_policies import next_run
from shotcaller.selection.race_stream import Stream
from shotcaller.selection.records import StopReason
from shotcaller.selection.screen import SCREENED_DRAWS
from shotcaller.selection.settings import SelectorSettings

_MOST_FIRST_DRAWS = 5


class _Match(NamedTuple):
    """A rival against the leader or, on slices, against the best of those that can be sliced."""

    stream: Stream
    rival: int
    against: int
    bound: Bound

    @property
    def column(self) -> int:
        """The first that one of the two lacks."""
        return min(self.stream.depth[self.rival], self.stream.depth[self.against])


class _Course:
    """One field's race, as far as the history has been read.

    Attributes:
        matches: For each rival, the one that decides its standing.
        open: The matches that need more work.
        players: Who is to play `column` of `stream` next. It is empty when the race is over.
    """

    def __init__(self, history: History, settings: SelectorSettings, risk: float) -> None:
        self.field: list[int] = history.active.tolist()
        self._history, self._settings = history, settings
        # Those that were retired had their chance to be wrongly preferred.
        self._risk, self.rivals = risk, int(np.count_nonzero(~history.screened)) - 1
        self.runs = Stream(history, SCREENED_DRAWS if settings.screen else 0, settings)
        self.slices = Stream(history.slices, 0, settings)
        sliceable = [row for row in self.field if history.sliceable[row]]
        self._sliced = sliceable if len(sliceable) > 1 else []
        self.common = self.slices if self._sliced == self.field else self.runs  # where all meet
        self._judge()

    @property
    def leaders_draws(self) -> int:
        return self.common.splits(self.leader)

    def advance(self) -> None:
        """Takes each step whose work has ended."""
        while self.players and self.stream.table.ended(self.players, self.column):
            for row in self.players:
                self.stream.read(row, self.column + 1)
            self._judge()

    def read_all_runs(self) -> None:
        """When no more can be had, runs that are out of turn are too good to waste."""
        for row, column in sorted(self._history.outcome_at):
            if row in self.field:
                self.runs.read(row, column + 1)
        self._judge()

    def work(self, slots: int) -> list[Piece]:
        """The rest of this step, and as much of the likely next ones as fills the slots."""
        table, is_slice = self.stream.table, self.stream is self.slices
        now = [(row, self.column) for row in self.players if not table.is_started(row, self.column)]
        later = (one for one in self._likely() if one not in now and not table.is_started(*one))
        return [Piece(*one, is_slice) for one in (*now, *islice(later, max(slots - len(now), 0)))]

    def _likely(self) -> Iterator[tuple[int, int]]:
        matches = [match for match in self.open if match.stream is self.stream]
        rows = dict.fromkeys(row for match in matches for row in (match.against, match.rival))
        # Work for one that drops out counts against the limit, so none gets far ahead of its turn.
        least = self._settings.min_runs
        size = self._history.slices_per_run if self.stream is self.slices else 1
        for ahead in range(max(least * size, self.column) if rows else least - self.leaders_draws):
            yield from ((row, self.stream.depth[row] + ahead) for row in rows or [self.leader])

    def _judge(self) -> None:
        best = self.common.best_of(self.field)
        champion = best if self.common is self.slices else None
        if self._sliced and champion is None:
            champion = self.slices.best_of(self._sliced)
        self.leader = champion if champion is not None and best in self._sliced else best
        rivals = [row for row in self.field if row != self.leader]
        pairs = {rival: self.common.pair(rival, self.leader) for rival in rivals}
        risks = shares_of(self._risk, pairs, self.rivals)
        self.matches: dict[int, _Match] = {}
        self.open: list[_Match] = []
        for rival in rivals:
            # Two that can be sliced meet on slices alone, which are cheaper than runs.
            on_slices = None
            if champion is not None and rival != champion and rival in self._sliced:
                on_slices = self._match(self.slices, rival, champion, risks[rival])
            if on_slices and (champion == self.leader or on_slices.bound.upper < 0):
                match, on_slices = on_slices, None
            else:
                match = self._match(self.runs, rival, self.leader, risks[rival])
            self.matches[rival] = match
            if self._is_open(match):
                self.open += (
                    [match, on_slices] if on_slices and self._is_open(on_slices) else [match]
                )
        self._choose_step()

    def _match(self, stream: Stream, rival: int, against: int, risk: float) -> _Match:
        bound = stream.pair(rival, against).bound(risk, self._settings)
        if stream.has_collapsed(against, rival):
            bound = Bound(bound.lead, math.inf, bound.draws)
        return _Match(stream, rival, against, bound)

    def _is_open(self, match: _Match) -> bool:
        return not (match.bound.rows_used_up or match.bound.is_settled(self._settings))

    def _choose_step(self) -> None:
        on_runs = [match for match in self.open if match.stream is self.runs]
        on_slices = [match for match in self.open if match.stream is self.slices]
        # Slices go first, but get no more than the work of one run for each round of runs.
        allowed = self._history.slices_per_run * (max(self.runs.depth) + 1)
        if on_slices and (not on_runs or min(match.column for match in on_slices) < allowed):
            self.stream, matches = self.slices, on_slices
        else:
            self.stream, matches = self.runs if on_runs else self.common, on_runs
        depth = self.stream.depth
        if not matches:
            self.column = depth[self.leader]
            self.players = [self.leader] if self.leaders_draws < self._settings.min_runs else []
            return
        rows = sorted({row for match in matches for row in (match.rival, match.against)})
        if posterior := self._for_spending_by_need(matches):
            places, counts = [self.field.index(row) for row in rows], np.take(depth, rows)
            self.players = [rows[next_run(posterior[places], counts, counts).argmax()]]
            self.column = depth[self.players[0]]
        else:
            self.column = min(match.column for match in matches)
            self.players = [row for row in rows if depth[row] == self.column]

    def _for_spending_by_need(self, matches: Sequence[_Match]) -> Posterior | None:
        """A budget may not settle every rival, so it goes where `paired` would put it.

        Up to half of it is first shared evenly, since a rival with few draws has no useful bound.
        """
        budget = self._settings.budget
        if not budget or self._settings.p_value is not None or self.stream is not self.common:
            return None
        pieces = budget * (self._history.slices_per_run if self.stream is self.slices else 1)
        first_draws = min(pieces // (2 * len(self.field)), _MOST_FIRST_DRAWS)
        if any(match.bound.draws < first_draws for match in matches):
            return None
        return self.common.posterior(self.field)


class Race(Policy):
    """Score the leader and every rival that may still beat it, draw after draw."""

    reuses = "all_or_in_turn"
    takes_draws_in_order = True
    takes_slices = True
    counts_failures = True
    claims_by = "bounds"
    ranks_by = "the leader's mean, less its lead on the work they share"
    runs_per_candidate = 30
    own_tolerance = 0.01

    _course: _Course | None = None  # only saves reading the history again from its start

    def decide(self, history: History, last: bool = False) -> Decision:
        course = self._up_to_date(history, last and not history.under_way)
        if course.players:
            return course.work(self.settings.batch_size - len(history.under_way))
        bounds = [match.bound for match in course.matches.values()]
        if not all(bound.is_settled(self.settings) for bound in bounds):
            return StopReason.ROWS_EXHAUSTED
        is_outright = all(bound.upper < 0 for bound in bounds)
        return StopReason.CONFIDENT if is_outright else StopReason.WITHIN_TOLERANCE

    def estimates(self, history: History) -> Floats:
        estimates = history.means()
        if course := self._begun(history):
            estimates[course.leader] = fmean(course.common.scores(course.leader).values())
            # Those who met the leader come first, since the others are placed by one of them.
            for match in sorted(course.matches.values(), key=lambda m: m.against != course.leader):
                if match.bound.draws:
                    estimates[match.rival] = estimates[match.against] + match.bound.lead
        return estimates

    def ranking(self, history: History) -> Ints:
        order, course = super().ranking(history), self._begun(history)
        return order[np.argsort(order != course.leader, kind="stable")] if course else order

    def contenders(self, history: History) -> Ints:
        course = self._up_to_date(history)
        return np.array(sorted({course.leader, *(match.rival for match in course.open)}))

    def posterior(self, history: History) -> Posterior | None:
        return None  # it would take each repeat of a row for news, and contradict the bounds

    def claimed_confidence(self, history: History, reason: StopReason) -> float | None:
        return 1 - self.risk

    def guarantee(self, history: History, leader: int) -> Guarantee:
        if not (course := self._begun(history)):
            return Guarantee({})
        draws, matches = course.leaders_draws, course.matches
        failure_score = course.common.failure_score
        if draws < self.settings.min_runs:
            return Guarantee({}, leaders_draws=draws, failure_score=failure_score)
        return Guarantee(
            {row: match.bound for row, match in matches.items() if match.against == leader},
            beaten=[row for row, match in matches.items() if match.against != leader],
            covers_claim=True,
            leaders_draws=draws,
            rarest_seen=rarest_seen(draws, self.risk / course.rivals),
            failure_score=failure_score,
        )

    def _begun(self, history: History) -> _Course | None:
        """None while the race has nothing to go on."""
        if len(history.active) < 2:
            return None
        course = self._up_to_date(history)
        return course if course.common.scores(course.leader) else None

    def _up_to_date(self, history: History, is_final: bool = False) -> _Course:
        if self._course is None or self._course.field != history.active.tolist():
            self._course = _Course(history, self.settings, self.risk)
        if is_final:
            self._course.read_all_runs()
        self._course.advance()
        return self._course
