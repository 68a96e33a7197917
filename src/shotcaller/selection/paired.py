"""The default method: all candidates share their draws, so that the luck of a draw cancels."""

import numpy as np

from shotcaller.selection.history import History
from shotcaller.selection.policy import PosteriorPolicy
from shotcaller.selection.posterior import Posterior


class Paired(PosteriorPolicy):
    """Run the leader or its closest challenger, whichever has had fewer runs."""

    @property
    def first_runs(self) -> int:
        # Nothing is promised at a fixed budget, where a third run of the hopeless is a waste.
        return 2 if self.settings.risk is None else 3

    def propose(self, history: History, posterior: Posterior) -> list[int]:
        active, leader = history.active, posterior.leader
        done = history.counts[active]
        expected = done + history.pending[active]
        evidence = posterior.separation**2 / 2
        chosen = []
        for _ in range(self.free_slots(history)):
            # Runs under way count as if they confirmed the present gaps.
            growth = (1 / done + 1 / done[leader]) / (1 / expected + 1 / expected[leader])
            # The logarithm keeps a close race from starving the others for ever.
            challenger = int((evidence * growth + np.log(expected)).argmin())
            pick = leader if expected[leader] < expected[challenger] else challenger
            expected[pick] += 1
            chosen.append(int(active[pick]))
        return chosen
