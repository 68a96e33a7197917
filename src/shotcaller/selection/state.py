"""A selection under way: it turns names and scores into a policy's arrays, and back."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, logit

from shotcaller.errors import ShotcallerError
from shotcaller.selection.fixed_budget import NonAdaptiveBudget, SequentialHalving
from shotcaller.selection.fixed_confidence import NonAdaptiveConfidence, TopTwoThompson
from shotcaller.selection.history import FAILURES_TO_RETIRE, History
from shotcaller.selection.kn import KimNelson
from shotcaller.selection.logged import LoggedRuns
from shotcaller.selection.paired import Paired
from shotcaller.selection.policy import Decision, Policy
from shotcaller.selection.records import (
    Outcome,
    Request,
    SelectionError,
    Standing,
    StopReason,
    Verdict,
)
from shotcaller.selection.settings import Method, SelectorSettings

POLICIES: Mapping[Method, type[Policy]] = {
    "paired": Paired,
    "kn": KimNelson,
    "ttts": TopTwoThompson,
    "non_adaptive_fc": NonAdaptiveConfidence,
    "sequential_halving": SequentialHalving,
    "non_adaptive_fb": NonAdaptiveBudget,
}


class Selection:
    """`ask` for runs and `tell` their outcomes, in any order, until `ask` gives a verdict."""

    def __init__(
        self, names: Sequence[str], settings: SelectorSettings, logged: Sequence[Outcome] = ()
    ) -> None:
        _check_names(names)
        self._names = in_tie_order(names, settings.seed)
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._settings = settings
        self._policy = POLICIES[settings.method](settings, len(names))
        self._history = History(len(names))
        self._logged = LoggedRuns(self._names, logged)
        self._outcomes: list[Outcome] = []
        self._under_way: dict[Request, None] = {}
        self._limit, self._limit_reason = self._policy.run_limit(len(self._logged))
        if self._policy.reuses == "all":
            for outcome in self._logged.take_evenly(self._limit, self._policy.first_runs):
                self._reuse(outcome)

    @property
    def under_way(self) -> list[Request]:
        return list(self._under_way)

    def ask(self, can_launch: bool = True) -> list[Request] | Verdict:
        """The runs to start now, which is none while others must end first; or the verdict."""
        while True:
            room = self._limit - len(self._outcomes) - len(self._under_way)
            decision = self._decide(last=not (room and can_launch))
            if isinstance(decision, StopReason):
                return [] if self._under_way else self.verdict(decision)
            if not room and not self._under_way:
                return self.verdict(self._limit_reason)
            if can_launch:
                # A few runs each at a time, so that a broken candidate is retired early.
                few = FAILURES_TO_RETIRE * len(self._history.active)
                room = min(room, max(few, self._settings.batch_size))
            rows = decision[:room]
            requests = [request for row in rows if (request := self._reuse_or_start(row))]
            if requests or not rows:
                return requests if can_launch else self.verdict(StopReason.OUT_OF_LOGGED_RUNS)

    def tell(self, outcome: Outcome) -> None:
        del self._under_way[Request(outcome.candidate, outcome.draw)]
        self._outcomes.append(outcome)
        row, column = self._rows[outcome.candidate], self._logged.column(outcome.draw)
        self._history.finish(row, column, self._comparable(outcome))

    def verdict(self, reason: StopReason) -> Verdict:
        """The standing now."""
        history, policy = self._history, self._policy
        active = history.active.tolist()
        order: list[int] = []
        estimates, beliefs = history.means(), {}
        posterior = None
        if active:
            ranked, posterior = policy.ranking(history)
            order = ranked.tolist()
            if posterior is not None:
                estimates[active] = posterior.mean
            posterior = posterior or policy.posterior(history)
        if posterior is not None:
            beliefs = dict(zip(active, posterior.beliefs().tolist(), strict=True))
        elif len(active) == 1 and history.counts[active[0]]:
            beliefs = {active[0]: 1.0}

        best, confidence = None, 0.0
        if order and history.counts[order[0]]:
            best, confidence = self._names[order[0]], beliefs.get(order[0], 1 / len(active))
        if reason is StopReason.WITHIN_TOLERANCE and posterior is not None:
            confidence = policy.tolerated_confidence(posterior)
        runs: dict[str, list[Outcome]] = {name: [] for name in self._names}
        for outcome in self._outcomes:
            runs[outcome.candidate].append(outcome)
        standings = tuple(
            self._standing(row, runs[self._names[row]], estimates[row], beliefs.get(row))
            for row in (*order, *np.flatnonzero(history.retired))
        )
        outcomes, waiting = tuple(self._outcomes), tuple(self._under_way)
        return Verdict(best, confidence, len(outcomes), reason, standings, outcomes, waiting)

    def _decide(self, last: bool) -> Decision:
        history = self._history
        active = history.active
        if len(active) > 1:
            return self._policy.decide(history, last)
        if len(active) == 1:
            # It wins unopposed, but not before it has shown that it can run.
            return StopReason.CONFIDENT if history.counts[active[0]] else history.top_up(active, 1)
        if self._under_way:
            return []
        failed = next(outcome for outcome in reversed(self._outcomes) if outcome.failure)
        raise SelectionError(
            f"Every candidate keeps failing; the last was {failed.candidate!r} on draw "
            f"{failed.draw}: {failed.failure}",
            tuple(self._outcomes),
        )

    def _reuse_or_start(self, row: int) -> Request | None:
        column = self._history.first_free(row)
        draw = self._logged.draw(column) if self._policy.reuses == "in_turn" else None
        outcome = self._logged.take(self._names[row], draw)
        if outcome is None:
            return self._start(row, column)
        self._reuse(outcome)
        return None

    def _reuse(self, outcome: Outcome) -> None:
        self._start(self._rows[outcome.candidate], self._logged.column(outcome.draw))
        self.tell(outcome)

    def _start(self, row: int, column: int) -> Request:
        request = Request(self._names[row], self._logged.draw(column))
        self._history.start(row, column)
        self._under_way[request] = None
        return request

    def _comparable(self, outcome: Outcome) -> float | None:
        """The score as policies see it: transformed, and the higher the better."""
        score = outcome.score
        if score is None:
            return None
        if self._settings.logit:
            if not 0 < score < 1:
                raise SelectionError(
                    f"{outcome.candidate!r} scored {score:g} on draw {outcome.draw}, but the logit "
                    "needs scores above 0 and below 1: turn selector.logit off.",
                    tuple(self._outcomes),
                )
            score = float(logit(score))
        return score if self._settings.maximize else -score

    def _standing(
        self, row: int, runs: Sequence[Outcome], estimate: float, belief: float | None
    ) -> Standing:
        scores = [run.score for run in runs if run.score is not None]
        failures = [run.failure for run in runs if run.failure]
        estimate = estimate if self._settings.maximize else -estimate
        retired = None
        if self._history.retired[row]:
            belief, retired = (
                0.0,
                f"{len(failures)} of {len(runs)} runs failed; last: {failures[-1]}",
            )
        return Standing(
            self._names[row],
            runs=len(runs),
            failures=len(failures),
            mean=math.fsum(scores) / len(scores) if scores else None,
            estimate=float(expit(estimate) if self._settings.logit else estimate)
            if scores
            else None,
            belief=belief,
            retired=retired,
        )


def in_tie_order(names: Sequence[str], seed: int) -> list[str]:
    """Ties go to the earlier row, so the rows' order must owe nothing to the caller's."""
    in_order = sorted(names)
    return [in_order[position] for position in np.random.default_rng(seed).permutation(len(names))]


def _check_names(names: Sequence[str]) -> None:
    if not names:
        raise ShotcallerError("There are no candidates to select from: give at least one.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ShotcallerError(f"{count} candidates are named {name!r}: give each its own name.")
