"""Beliefs about the candidates' true means, and the probability that each is the highest."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special

from shotcaller.selection.history import Floats

_MAX_FREEDOM = 300  # beyond this, Student's t is all but Gaussian
_TABLE = np.sinh(np.linspace(-16, 16, 4001))
_NODES = np.sinh(np.linspace(-4, 4, 49))  # where to integrate, in scales from each mean
_TINY = 1e-300


@cache
def _t_distribution(freedom: int) -> Floats:
    """Student's distribution function at `_TABLE`. Interpolating it is far quicker than SciPy."""
    return np.asarray(special.stdtr(freedom, _TABLE))


@dataclass(frozen=True)
class Posterior:
    """Each true mean is `mean + scale * t`, for independent Student's t with `freedom`."""

    mean: Floats
    scale: Floats
    freedom: Floats

    @classmethod
    def of_moments(cls, mean: Floats, deviation: Floats, count: Floats) -> Self:
        """FIESTA's posterior. It needs three runs; the deviation is the one that divides by n."""
        return cls(mean, deviation / np.sqrt(count - 2), count - 2)

    @cached_property
    def leader(self) -> int:
        return int(self.mean.argmax())

    def favouring_leader(self, tolerance: float) -> Self:
        """The posterior in which the leader is the best if here it is within `tolerance`."""
        mean = self.mean.copy()
        mean[self.leader] += tolerance
        return replace(self, mean=mean)

    @cached_property
    def separation(self) -> Floats:
        """How many standard errors each candidate trails by; infinite for the leader."""
        leader = self.leader
        mean, scale = self._standardised
        z: Floats = -mean / np.hypot(scale, scale[leader])
        z[leader] = np.inf
        return z

    def is_sure(self, risk: float) -> bool:
        """Whether the leader is the best with a probability of at least 1 - risk."""
        # Gaussian tails and a single rival can only flatter the leader, and cost nothing to check.
        if special.ndtr(-self.separation.min()) > risk:
            return False
        return bool(self.beliefs()[self.leader] >= 1 - risk)

    def beliefs(self) -> Floats:
        """The probability that each candidate's mean is the highest, by quadrature."""
        mean, scale = self._standardised
        nodes = mean[:, None] + scale[:, None] * _NODES
        # The highest mean all but never lies below any one candidate's lowest node.
        grid = np.append(np.sort(nodes[nodes >= nodes[:, 0].max()]), np.inf)
        below = (grid - mean[:, None]) / scale[:, None]
        for row, freedom in zip(below, self.freedom.tolist(), strict=True):
            table = _t_distribution(min(max(int(freedom), 1), _MAX_FREEDOM))
            row[:] = np.interp(row, _TABLE, table, left=0.0, right=1.0)
        log_below = np.log(np.maximum(below, _TINY))
        # The chance that the maximum falls in a cell is exact. The candidates share it in
        # proportion to the rise of their log distribution functions there.
        all_below = np.exp(log_below.sum(axis=0))
        rise = log_below[:, 1:] - log_below[:, :-1]
        chance = (all_below[1:] - all_below[:-1]) / np.maximum(rise.sum(axis=0), _TINY)
        beliefs: Floats = np.maximum(rise @ chance, 0.0)
        return beliefs / float(beliefs.sum())

    def sample_best(self, rng: np.random.Generator, size: int) -> list[int]:
        """Candidates drawn in proportion to their beliefs."""
        mean, scale = self._standardised
        means = mean + scale * rng.standard_t(self.freedom, (size, len(mean)))
        return list(means.argmax(axis=1).tolist())

    @cached_property
    def _standardised(self) -> tuple[Floats, Floats]:
        """Means and scales without units. No scale is 0, so that equal constants tie."""
        top = self.mean.max()
        unit = max(top - self.mean.min(), self.scale.max(), abs(top)) or 1.0
        # Summing in another order moves a mean by about 1e-16 of its size, which is no evidence.
        return (self.mean - top) / unit, np.maximum(self.scale / unit, 1e-13)


def independent_posterior(scores: Floats) -> Posterior:
    """FIESTA's posterior from a candidates-by-draws array, with NaN where there is no score."""
    seen = ~np.isnan(scores)
    count = seen.sum(axis=1).astype(float)
    values = np.where(seen, scores, 0.0)
    mean = values.sum(axis=1) / count
    # hypot neither overflows nor underflows, whatever the scores' unit.
    deviation = np.hypot.reduce((values - mean[:, None]) * seen, axis=1) / np.sqrt(count)
    return Posterior.of_moments(mean, deviation, count)
