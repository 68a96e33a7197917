"""FIESTA's methods for a fixed budget (Moss et al. 2019)."""

import numpy as np

from shotcaller.selection.history import History, Ints
from shotcaller.selection.policy import Decision, EliminationPolicy, Policy
from shotcaller.selection.records import StopReason


class NonAdaptiveBudget(Policy):
    """An equal share of the budget each; the highest mean wins."""

    reuses = "any"

    def decide(self, history: History, last: bool = False) -> Decision:
        assert self.settings.budget is not None
        share, active = self.settings.budget // self.candidates, history.active
        if history.counts[active].min() >= share:
            return StopReason.BUDGET_SPENT
        return history.top_up(active, share)


class SequentialHalving(EliminationPolicy):
    """Rounds of equal cost, after each of which the worse half drops out."""

    reuses = "any"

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
