"""The methods that run all who are still in, round by round, to a schedule.

The first two are FIESTA's for a fixed budget (Moss et al. 2019).
"""

from abc import abstractmethod

import numpy as np

from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import Floats, History, Ints
from shotcaller.selection.policy import Decision, Policy, refuse_screen
from shotcaller.selection.records import StopReason
from shotcaller.selection.settings import SelectorSettings


class EliminationPolicy(Policy):
    """A method that drops candidates for good."""

    @abstractmethod
    def replay(self, history: History) -> tuple[Ints, Ints, int]:
        """The survivors, the others from last dropped to first, and the runs each now needs."""

    def contenders(self, history: History) -> Ints:
        return self.replay(history)[0]

    def ranking(self, history: History) -> Ints:
        survivors, dropped, _ = self.replay(history)
        order = np.argsort(-history.means()[survivors], kind="stable")
        return np.concatenate([survivors[order], dropped])


class _FixedBudget(Policy):
    """A method that shares out a budget, and makes no claim."""

    reuses = "any"
    is_open_ended = False

    @classmethod
    def check(cls, settings: SelectorSettings) -> None:
        if settings.budget is None:
            raise ShotcallerError(
                f"{settings.method} needs selector.budget: set it to the number of runs to spend."
            )
        if settings.p_value is not None or settings.accepted_gap:
            key = "tolerance" if settings.accepted_gap else "p_value"
            raise ShotcallerError(
                f"{settings.method} spends its whole budget and cannot honour selector.{key}: "
                "leave that out, or use the method race."
            )

    @classmethod
    def spends_whole_budget(cls, settings: SelectorSettings) -> bool:
        return True


class NonAdaptiveBudget(_FixedBudget):
    """An equal share of the budget each; the highest mean wins."""

    @classmethod
    def check(cls, settings: SelectorSettings) -> None:
        super().check(settings)
        refuse_screen(settings)

    def decide(self, history: History, last: bool = False) -> Decision:
        assert self.settings.budget is not None
        share, active = self.settings.budget // self.candidates, history.active
        if history.counts[active].min() >= share:
            return StopReason.BUDGET_SPENT
        return history.top_up(active, share)


class SequentialHalving(_FixedBudget, EliminationPolicy):
    """Rounds of equal cost, after each of which the worse half drops out."""

    @property
    def rounds(self) -> int:
        return max((self.candidates - 1).bit_length(), 1)

    @property
    def least_budget(self) -> int:
        return self.candidates * self.rounds

    def decide(self, history: History, last: bool = False) -> Decision:
        survivors, _, target = self.replay(history)
        return history.top_up(survivors, target) if len(survivors) > 1 else StopReason.BUDGET_SPENT

    def replay(self, history: History) -> tuple[Ints, Ints, int]:
        assert self.settings.budget is not None
        survivors, target = history.active, 0
        dropped = survivors[:0]
        # The schedule is that of the full field, so a retirement does not reopen a round.
        places = self.candidates
        while len(survivors) > 1:
            target += self.settings.budget // (places * self.rounds)
            if history.counts[survivors].min() < target:
                break
            means = np.array(
                [row[~np.isnan(row)][:target].mean() for row in history.scores[survivors]]
            )
            order = survivors[np.argsort(-means, kind="stable")]
            places -= places // 2
            survivors, dropped = np.sort(order[:places]), np.concatenate([order[places:], dropped])
        return survivors, dropped, target


class KimNelson(EliminationPolicy):
    """Run all survivors draw by draw, and drop one that trails by more than a shrinking margin.

    This is Kim and Nelson's fully sequential procedure (2001), with c = 1 and shared draws. If
    scores are jointly Gaussian and the best leads by the tolerance or more, it is chosen with a
    probability of at least 1 - p.
    """

    reuses = "in_turn"
    claims_by = "indifference_zone"

    @classmethod
    def check(cls, settings: SelectorSettings) -> None:
        if not settings.accepted_gap:
            raise ShotcallerError(
                f"{settings.method} needs selector.tolerance: set it to the smallest difference "
                "that matters."
            )
        if settings.p_value is not None and settings.p_value >= 0.5:
            raise settings.refusal("p_value", f"below 0.5 for {settings.method}")

    @property
    def first_runs(self) -> int:
        # The variances come from these runs alone. With fewer, the margins widen steeply.
        return 10

    def decide(self, history: History, last: bool = False) -> Decision:
        survivors, _, draws_needed = self.replay(history)
        if len(survivors) == 1:
            return StopReason.WITHIN_TOLERANCE
        started = history.claimed[:, :draws_needed].sum(axis=1)
        turns = range(started[survivors].min(), draws_needed)
        return [int(row) for turn in turns for row in survivors if started[row] <= turn]

    def claimed_confidence(self, history: History, reason: StopReason) -> float | None:
        return 1 - self.risk

    def replay(self, history: History) -> tuple[Ints, Ints, int]:
        survivors = history.active
        dropped = survivors[:0]
        scores = history.scores / self.settings.accepted_gap
        width = scores.shape[1]
        used = np.empty(0, dtype=np.intp)
        margins = None
        start = 0
        # Each pass goes on to the next draw at which a candidate drops out.
        while len(survivors) > 1:
            scored = ~np.isnan(scores[survivors, start:])
            ended = (scored | history.failed[survivors, start:]).all(axis=0)
            reach = width - start if ended.all() else int(ended.argmin())
            # A draw on which a survivor failed counts for nobody, which keeps the pairing exact.
            draws = np.append(used, start + np.flatnonzero(scored[:, :reach].all(axis=0)))
            if len(draws) < self.first_runs:
                return survivors, dropped, start + reach + self.first_runs - len(draws)
            if margins is None:
                margins = self._margins(scores[:, draws[: self.first_runs]])
            first = max(len(used), self.first_runs)
            totals = scores[np.ix_(survivors, draws)].cumsum(axis=1)[:, first - 1 :]
            found = _first_drop(totals, margins[np.ix_(survivors, survivors)], first)
            if found is None:
                return survivors, dropped, start + reach + 1
            stage, losers = found
            used = draws[:stage]
            start = used[-1] + 1
            dropped = np.concatenate([survivors[losers], dropped])
            survivors = np.delete(survivors, losers)
        return survivors, dropped, start

    def _margins(self, first_stage: Floats) -> Floats:
        """For each pair, h^2 S^2 with scores in tolerances: the stage that ends its race."""
        freedom = self.first_runs - 1
        h_squared = freedom * ((2 * self.risk / (self.candidates - 1)) ** (-2 / freedom) - 1)
        margins: Floats = h_squared * (first_stage[:, None] - first_stage).var(axis=2, ddof=1)
        return margins


def _first_drop(totals: Floats, margins: Floats, first: int) -> tuple[int, Ints] | None:
    """The first stage at which some candidates trail too far, and those, from best to worst."""
    stages = first + np.arange(totals.shape[1])
    out = np.zeros(totals.shape, dtype=bool)
    for rival, (total, margin) in enumerate(zip(totals, margins, strict=True)):
        allowed = np.maximum(margin[:, None] - stages, 0) / 2
        out |= total - totals > allowed
        # An exact tie goes to the earlier row once the margin has closed.
        out[rival + 1 :] |= ((total == totals) & (allowed == 0))[rival + 1 :]
    if not out.any():
        return None
    column = int(out.any(axis=0).argmax())
    losers = np.flatnonzero(out[:, column])
    return int(stages[column]), losers[np.argsort(-totals[losers, column], kind="stable")]
