"""The methods that stop once a posterior is sure enough.

All but `paired` are FIESTA's for a fixed confidence (Moss et al. 2019).
"""

from abc import abstractmethod

import numpy as np

from shotcaller.selection.history import Floats, History, Ints, Mask
from shotcaller.selection.policy import Decision, Policy, refuse_screen
from shotcaller.selection.posterior import Posterior, highest, independent_posterior
from shotcaller.selection.records import StopReason
from shotcaller.selection.settings import SelectorSettings


class PosteriorPolicy(Policy):
    """A method that stops once its posterior is sure enough of the leader."""

    def decide(self, history: History, last: bool = False) -> Decision:
        active = history.active
        if history.counts[active].min() < self.first_runs:
            return history.top_up(active, self.first_runs)
        posterior = self.posterior(history)
        assert posterior is not None
        lenient = posterior.favouring_leader(self.settings.accepted_gap)
        risk = self.settings.risk
        if risk and (last or self.may_stop(history)) and lenient.is_sure(risk):
            return self.claim(posterior, risk)
        return self.propose(history, lenient)

    def claim(self, posterior: Posterior, risk: float) -> StopReason:
        """The stop reason, once the leader is surely within the tolerance."""
        outright = not self.settings.accepted_gap or posterior.is_sure(risk)
        return StopReason.CONFIDENT if outright else StopReason.WITHIN_TOLERANCE

    def may_stop(self, history: History) -> bool:
        return True

    @abstractmethod
    def propose(self, history: History, posterior: Posterior) -> list[int]:
        """The next runs, given beliefs about the active candidates."""

    def free_slots(self, history: History) -> int:
        return max(self.settings.batch_size - int(history.pending.sum()), 0)

    def estimates(self, history: History) -> Floats:
        estimates = history.means()
        if (posterior := self.posterior(history)) is not None:
            estimates[history.active] = posterior.mean
        return estimates

    def claimed_confidence(self, history: History, reason: StopReason) -> float | None:
        posterior = self.posterior(history) if reason is StopReason.WITHIN_TOLERANCE else None
        if posterior is None:
            return None
        return posterior.favouring_leader(self.settings.accepted_gap).confidence()


class Paired(PosteriorPolicy):
    """Run the leader or its closest challenger, whichever has had fewer runs.

    All candidates share their draws, so that the luck of a draw cancels.
    """

    ranks_by = "the mean with the luck of its draws taken out"

    @classmethod
    def spends_whole_budget(cls, settings: SelectorSettings) -> bool:
        return settings.budget is not None and not settings.accepted_gap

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


class _Independent(PosteriorPolicy):
    """Each candidate is judged by its own scores alone. Three equal ones make a certain mean."""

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

    @classmethod
    def check(cls, settings: SelectorSettings) -> None:
        refuse_screen(settings)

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
