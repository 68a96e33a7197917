"""What can be proven about a leader, whichever method chose the runs and the moment to stop.

For each rival, take the differences on the draws that it shares with the leader. Student's bound
on their mean is computed only at a ladder of counts that is fixed in advance, with p divided among
the rungs and the rivals. Every one of those bounds then holds at once with a probability of 1 - p,
so it does not matter which are looked at, or when. The differences must be Gaussian.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from shotcaller.selection.history import Floats, History, Mask

_RUNGS = np.arange(40)
_COUNTS = np.ceil(3 * 1.33**_RUNGS).astype(int)  # 3, 4, 6, 8, 10, 13, 17, ...
_SHARES = 3 / ((_RUNGS + 3) * (_RUNGS + 4))  # they add up to less than 1


@dataclass(frozen=True)
class Guarantee:
    """Statements that hold together with a probability of 1 - p.

    Attributes:
        gap_bound: No active rival leads the leader by more. None if too little is known.
        ruled_out: For each candidate, whether it is not the best.
        covers_claim: Whether the method's claim, if it makes one, is among the statements.
    """

    gap_bound: float | None
    ruled_out: Mask
    covers_claim: bool = False


def after_any_method(history: History, leader: int, risk: float) -> Guarantee:
    """The bounds from the runs that the leader shares with each active rival."""
    count = len(history.names)
    rivals = [row for row in history.active.tolist() if row != leader]
    # Only the comparisons with the true best can make a statement false. Once a candidate is gone,
    # the scores may have decided which the best of the rest is, so every pair is counted.
    comparisons = count - 1 if len(rivals) == count - 1 else count * (count - 1)
    leads = np.full(count, np.inf)
    for rival in rivals:
        differences = history.scores[rival] - history.scores[leader]
        leads[rival] = _upper_bound(differences[~np.isnan(differences)], risk / comparisons)
    bound = float(leads[rivals].max(initial=0.0))
    return Guarantee(bound if rivals and bound < np.inf else None, leads < 0)


def _upper_bound(differences: Floats, risk: float) -> float:
    """The lowest of the bounds on their mean at the rungs that they reach."""
    reached = len(differences) >= _COUNTS
    bound = np.inf
    for count, level in zip(_COUNTS[reached].tolist(), risk * _SHARES[reached], strict=True):
        mean = differences[:count].mean()
        # hypot neither overflows nor underflows, whatever the scores' unit.
        error = np.hypot.reduce(differences[:count] - mean) / np.sqrt(count * (count - 1))
        # Coarse scores repeat by chance, so equal differences must also pass a sign test.
        if error > 1e-9 * abs(mean) or 0.5**count <= level:
            bound = min(bound, mean - special.stdtrit(count - 1, level) * error)
    return float(bound)
