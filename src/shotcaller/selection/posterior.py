"""Beliefs about the candidates' true means, and the probability that each is the highest."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from shotcaller.selection.history import Floats, Mask

_MAX_FREEDOM = 300  # beyond this, Student's t is all but Gaussian
_TABLE = np.sinh(np.linspace(-16, 16, 4001))
# Where to integrate, in scales from each mean: closely around it, and far into a heavy tail.
_NODES = np.sinh(np.sinh(np.linspace(-2.9, 2.9, 81)))
_STEPS = np.linspace(-4, 2.4, 48)  # a Gaussian, rounded up to these values or to infinity
_STEP_CHANCES = np.diff(special.ndtr(_STEPS), prepend=0.0, append=1.0)
_TINY = 1e-300


def highest(values: Floats) -> Mask:
    """True at the first highest value along the last axis."""
    return np.asarray(np.arange(values.shape[-1]) == values.argmax(axis=-1, keepdims=True))


@cache
def _t_distribution(freedom: int) -> Floats:
    """Student's distribution function at `_TABLE`. Interpolating it is far quicker than SciPy."""
    return np.asarray(special.stdtr(freedom, _TABLE))


@dataclass(frozen=True)
class Posterior:
    """Each true mean is `mean + scale * t`, for independent Student's t with `freedom`.

    The last axis is the candidates. An axis before it holds separate selections, except in
    `beliefs` and `sample_best`.
    """

    mean: Floats
    scale: Floats
    freedom: Floats

    @classmethod
    def of_moments(cls, mean: Floats, deviation: Floats, count: Floats) -> Self:
        """FIESTA's posterior. It needs three runs; the deviation is the one that divides by n."""
        return cls(mean, deviation / np.sqrt(count - 2), count - 2)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(self.mean[which], self.scale[which], self.freedom[which])

    @cached_property
    def leader(self) -> Mask:
        return highest(self.mean)

    def favouring_leader(self, tolerance: float) -> Self:
        """The posterior in which the leader is the best if here it is within `tolerance`."""
        return replace(self, mean=self.mean + tolerance * self.leader) if tolerance else self

    def separation(self) -> Floats:
        """How many standard errors each candidate trails by; infinite for the leader."""
        mean, scale = self._standardised
        return np.where(self.leader, np.inf, -mean / np.hypot(scale, self._leader_scale))

    def is_sure(self, risk: float) -> Mask:
        """Whether the leader is the best with a probability of at least 1 - risk."""
        # Gaussian tails and rounding the leader up both flatter it, and are quick to check.
        mean, scale = self._standardised
        lead = self._leader_scale[..., None] * _STEPS - mean[..., None]
        ahead = np.where(self.leader[..., None], 1.0, special.ndtr(lead / scale[..., None]))
        flattered = ahead.prod(axis=-2) @ _STEP_CHANCES[:-1] + _STEP_CHANCES[-1]
        sure = np.array(flattered >= 1 - risk)
        for which in map(tuple, np.argwhere(sure)):
            sure[which] = self[which].confidence() >= 1 - risk
        return sure

    def confidence(self) -> float:
        """The leader's belief."""
        return float(self.beliefs()[self.mean.argmax()])

    def beliefs(self) -> Floats:
        """The probability that each candidate's mean is the highest, by quadrature."""
        mean, scale = self._standardised
        nodes = mean[:, None] + scale[:, None] * _NODES
        tables = [_t_distribution(min(int(n), _MAX_FREEDOM)) for n in self.freedom.tolist()]
        # The highest mean is at least the leader's, so it all but never lies below `floor`.
        leader = mean.argmax()
        floor = scale[leader] * _TABLE[tables[leader].searchsorted(1e-10)]
        grid = np.concatenate([[floor], np.sort(nodes[nodes > floor]), [np.inf]])
        below = (grid - mean[:, None]) / scale[:, None]
        for row, table in zip(below, tables, strict=True):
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
        top = self.mean.max(axis=-1, keepdims=True)
        unit = (np.abs(self.mean) + self.scale).max(axis=-1, keepdims=True) + _TINY
        # Summing in another order moves a mean by about 1e-16 of its size, which is no evidence.
        rounding = 1e-13 * (np.maximum(np.abs(self.mean), np.abs(top)) / unit) + 1e-150
        return (self.mean - top) / unit, np.maximum(self.scale / unit, rounding)

    @property
    def _leader_scale(self) -> Floats:
        scale: Floats = (self._standardised[1] * self.leader).sum(axis=-1, keepdims=True)
        return scale


def independent_posterior(scores: Floats) -> Posterior:
    """FIESTA's posterior from a candidates-by-draws array, with NaN where there is no score."""
    seen = ~np.isnan(scores)
    count = seen.sum(axis=1).astype(float)
    values = np.where(seen, scores, 0.0)
    mean = values.sum(axis=1) / count
    # hypot neither overflows nor underflows, whatever the scores' unit.
    deviation = np.hypot.reduce((values - mean[:, None]) * seen, axis=1) / np.sqrt(count)
    return Posterior.of_moments(mean, deviation, count)
