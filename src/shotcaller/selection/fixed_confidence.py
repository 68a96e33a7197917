"""FIESTA's methods for a fixed confidence (Moss et al. 2019).

They start with three runs of each candidate, and take three equal scores for a certain mean.
"""

import numpy as np

from shotcaller.selection.history import History
from shotcaller.selection.policy import PosteriorPolicy
from shotcaller.selection.posterior import Posterior, independent_posterior


class _Independent(PosteriorPolicy):
    """Each candidate is judged by its own scores alone."""

    @property
    def first_runs(self) -> int:
        return 3

    def posterior(self, history: History) -> Posterior | None:
        active = history.active
        if history.counts[active].min() < self.first_runs:
            return None
        return independent_posterior(history.scores[active])


class NonAdaptiveConfidence(_Independent):
    """One more run of every candidate, round after round."""

    def may_stop(self, history: History) -> bool:
        # A round that was cut short is finished first, as it would have been.
        return bool(np.ptp(history.counts[history.active]) != 1)

    def propose(self, history: History, posterior: Posterior) -> list[int]:
        active = history.active
        return history.top_up(active, history.counts[active].min() + 1)


class TopTwoThompson(_Independent):
    """Draw a candidate from the beliefs. Run it, or with probability 1/2 a second, other one."""

    def propose(self, history: History, posterior: Posterior) -> list[int]:
        started = int(history.claimed.sum())
        turns = range(started, started + self.free_slots(history))
        return [int(history.active[self._pick(posterior, turn)]) for turn in turns]

    def _pick(self, posterior: Posterior, turn: int) -> int:
        # Seeding by the turn makes a resumed selection choose as the first one would have.
        rng = np.random.default_rng([self.settings.seed, 1, turn])
        if rng.random() < 0.5:
            return posterior.sample_best(rng, 1)[0]
        first, *later = posterior.sample_best(rng, 32)
        for second in later:
            if second != first:
                return second
        others = posterior.beliefs() + 1e-12
        others[first] = 0.0
        return int(rng.choice(len(others), p=others / others.sum()))
