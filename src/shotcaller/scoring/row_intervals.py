"""A 95% interval over rows and demonstrations, for a score on too few tasks for one over tasks.

Every set of demonstrations is tried on the same rows, so the two sources of luck are crossed and
their variances add. That of the rows comes from a jackknife, which suits any metric.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

import numpy as np
from scipy import special

from shotcaller.scoring.intervals import TAIL, Estimate, deviation

MOST_TASKS = 4  # more get an interval over tasks
BLOCKS = 40
# Now and then a set of demonstrations is very bad, and a few draws tend to miss those. Their
# variance is widened by 1 + this / draws, without which simulated coverage falls to 88%.
_SKEW_ALLOWANCE = 5
# Two models may differ on rows so rare that a sample has few or none. So, as in Bonett and Price's
# interval for paired shares, the variance counts one more row for each model that it alone wins.
_UNSEEN_DISAGREEMENTS = 2


@dataclass(frozen=True)
class Resampled:
    """One task's score, as it moves with the demonstrations and with the rows."""

    by_demos: Sequence[float]  # in the order of their seeds
    without_block: Sequence[float]  # the mean of those, with each block of rows left out in turn
    rows: int
    is_share: bool  # it lies in [0, 1], whatever the predictions
    unseen_rows: int = 0  # imagined ones, each of which moves the score by a whole row's worth

    def pairs_with(self, other: "Resampled") -> bool:
        """Whether both have as many rows, blocks and sets of demonstrations."""
        shapes = {(one.rows, len(one.without_block), len(one.by_demos)) for one in (self, other)}
        return len(shapes) == 1

    def minus(self, other: "Resampled") -> "Resampled":
        """The difference from another model's score on the same rows and demonstrations."""
        return Resampled(
            np.subtract(self.by_demos, other.by_demos).tolist(),
            np.subtract(self.without_block, other.without_block).tolist(),
            self.rows,
            is_share=False,
            unseen_rows=_UNSEEN_DISAGREEMENTS if self.is_share else 0,
        )


def over_rows_and_demos(tasks: Sequence[Resampled]) -> Estimate:
    """The mean over these very tasks. With one set of demonstrations, it covers the rows alone."""
    value = fmean(fmean(task.by_demos) for task in tasks)
    if not all(task.without_block for task in tasks):
        return Estimate(value)
    parts = [part for task in tasks for part in _variances(task)]
    total = sum(variance for variance, _ in parts)
    if total:  # Satterthwaite's degrees of freedom
        freedom = 1 / sum((variance / total) ** 2 / count for variance, count in parts if variance)
    else:
        freedom = sum(len(task.without_block) - 1 for task in tasks)
    error, t = total**0.5 / len(tasks), float(special.stdtrit(freedom, 1 - TAIL))
    if not all(task.is_share for task in tasks):
        return Estimate(value, value - t * error, value + t * error) if error else Estimate(value)
    rows = len(tasks) * harmonic_mean([task.rows for task in tasks])
    return _wilson(value, value * (1 - value) / error**2 if error else rows, t)


def _variances(task: Resampled) -> list[tuple[float, int]]:
    """Of the score, from the demonstrations and from the rows, with their degrees of freedom."""
    draws, blocks = len(task.by_demos), len(task.without_block)
    jackknife = (deviation(task.without_block) * (blocks - 1)) ** 2 / blocks
    of_demos = deviation(task.by_demos) ** 2 / draws
    # Both allowances are for what a small sample misses, so only the larger one counts.
    for_skew = of_demos * _SKEW_ALLOWANCE / draws
    for_unseen = max(task.unseen_rows / task.rows**2 - for_skew, 0)
    return [(of_demos + for_skew, draws - 1), (jackknife + for_unseen, blocks - 1)]


def _wilson(share: float, rows: float, t: float) -> Estimate:
    """At the number of independent rows that would give this variance. It has width even at 1."""
    centre = (rows * share + t * t / 2) / (rows + t * t)
    reach = t * (rows * share * (1 - share) + t * t / 4) ** 0.5 / (rows + t * t)
    return Estimate(
        share, min(max(centre - reach, 0.0), share), max(min(centre + reach, 1.0), share)
    )
