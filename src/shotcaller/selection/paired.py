"""The default method: all candidates share their draws, so that the luck of a draw cancels."""

import numpy as np

from shotcaller.selection.history import History, Ints, Mask
from shotcaller.selection.policy import PosteriorPolicy
from shotcaller.selection.posterior import Posterior, highest


class Paired(PosteriorPolicy):
    """Run the leader or its closest challenger, whichever has had fewer runs."""

    @property
    def first_runs(self) -> int:
        # Nothing is promised at a fixed budget, where a third run of the hopeless is a waste.
        return 2 if self.settings.risk is None else 3

    def propose(self, history: History, posterior: Posterior) -> list[int]:
        active = history.active
        done = history.counts[active]
        expected = done + history.pending[active]
        chosen = []
        for _ in range(self.free_slots(history)):
            pick = next_run(posterior, done, expected)
            expected += pick
            chosen.append(int(active[pick.argmax()]))
        return chosen


def next_run(posterior: Posterior, done: Ints, expected: Ints) -> Mask:
    """True for the candidate to run. `expected` counts the runs that are done or under way."""
    leader = posterior.leader

    def of(who: Mask, runs: Ints) -> Ints:
        return np.asarray((runs * who).sum(axis=-1, keepdims=True))

    # Runs under way count as if they confirmed the present gaps.
    growth = (1 / done + 1 / of(leader, done)) / (1 / expected + 1 / of(leader, expected))
    # The logarithm keeps a close race from starving the others for ever.
    challenger = highest(-(posterior.separation() ** 2 / 2 * growth + np.log(expected)))
    return np.where(of(leader, expected) < of(challenger, expected), leader, challenger)
