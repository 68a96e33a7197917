"""Beliefs about the candidates' true means, and the probability that each is the highest.

They come from one of two models. In FIESTA's, each candidate's scores stand alone. In that of
`paired`, score = the candidate's mean + the draw's luck + noise.
"""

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

# How many degrees of freedom the pooled variance counts for, when it is blended into a variance
# that looks small, or into one that looks like none at all.
_POOLED_WEIGHT = 2.0
_POOLED_WEIGHT_IF_CONSTANT = 6.0
# Scores that scatter this many times as widely as the two leaders' are judged on their own.
_WILD_RATIO = 30.0
_ROUNDING = 1e-12
_LEAST_SHARE = 1e-8  # of the total variance, for noise and for luck: keeps the fit well posed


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


@dataclass(frozen=True)
class SharedDrawsFit:
    """Beliefs about the means, and each candidate's standard deviations: 0 for a constant one."""

    posterior: Posterior
    noise: Floats
    luck: Floats


def fit_shared_draws(scores: Floats) -> SharedDrawsFit:
    """Fit scores that are NaN where there is none.

    Any pattern of gaps will do. Each candidate needs a score, and at least one needs two. The last
    two axes are candidates and draws. Any before them hold separate selections, which lets a
    simulation fit hundreds at once.
    """
    seen = ~np.isnan(scores)
    count = seen.sum(axis=-1)
    values = np.where(seen, scores, 0.0)
    mean = values.sum(axis=-1) / count
    centred = (values - mean[..., None]) * seen
    spread = np.abs(centred).max(axis=-1)
    varies = spread > _ROUNDING * np.abs(mean)
    # Neither constant nor wild scores say anything about the draws. Pooled, the former would hide
    # the others' noise, and the latter, such as a diverged loss, would drown their differences.
    contenders = _top_two(np.where(varies, mean, -np.inf))
    wild = varies & (spread > _WILD_RATIO * (spread * contenders).max(axis=-1, keepdims=True))
    own_noise = np.zeros_like(mean)
    own_noise[wild] = np.hypot.reduce(centred[wild], axis=-1) / np.sqrt(count[wild] - 1)
    varies &= ~wild
    unit = (spread * varies).max(axis=-1, keepdims=True)
    fitted = varies | (count == 1) | (unit == 0)
    present = (seen & fitted[..., None]).astype(float)
    centred *= (varies / np.where(unit > 0, unit, 1.0))[..., None]

    noise, luck, freedom = _variances(centred, present, fitted)
    # Coarse scores can repeat by chance, so a constant earns its certainty run by run.
    typical = _total(noise * fitted) / _total(fitted) + luck
    certainty = ~fitted * count * (1 + (count - 1) / _POOLED_WEIGHT_IF_CONSTANT) / typical
    certainty[wild] = 1e-6
    shift, covariance, _ = _least_squares(centred, present / noise[..., None], luck, certainty)
    mean += unit * shift
    scale = unit * np.sqrt(_as_independent(covariance, highest(mean)))
    scale = np.where(wild, own_noise / np.sqrt(count), scale)
    return SharedDrawsFit(
        Posterior(mean, scale, np.where(wild, count - 1, freedom)),
        noise=np.where(wild, own_noise, unit * fitted * np.sqrt(noise)),
        luck=unit * fitted * np.sqrt(luck),
    )


def _variances(centred: Floats, present: Floats, fitted: Mask) -> tuple[Floats, Floats, Floats]:
    """Each candidate's noise variance, the variance of luck, and the degrees of freedom."""
    own_squares, own_freedom = (centred**2).sum(axis=-1), present.sum(axis=-1) - fitted
    total = np.maximum(_total(own_squares) / _total(own_freedom), _LEAST_SHARE)

    # What is left once every draw's luck is taken out in full.
    shift, _, draw_luck = _least_squares(centred, present, 1e6, np.where(fitted, 0.0, 1.0))
    left = (centred - shift[..., None] - draw_luck[..., None, :]) * present
    squares = (left**2).sum(axis=-1)
    company = 1 - 1 / np.maximum(present.sum(axis=-2), 1)
    shared_draws = np.maximum(_times(present, np.ceil(company)), 1)
    freedom = _times(present, company) * (1 - 1 / shared_draws)
    # A candidate that seldom shares a draw is judged by its plain spread, luck and all.
    alone = freedom < own_freedom / 4 - 1e-9
    squares, freedom = np.where(alone, own_squares, squares), np.where(alone, own_freedom, freedom)
    pooled = np.maximum(_total(squares) / _total(freedom), _LEAST_SHARE * total)

    # Among k candidates, part of a noisy one's noise passes for luck and lands on the others.
    # Grubbs's estimator hands it back: 1 / (k - 2) of the excess over the pooled variance.
    one_in_k = np.minimum(1 - freedom / np.maximum(own_freedom, 1), 1 / 3)
    excess = (squares - freedom * pooled) * (_total(fitted) > 2)
    squares = np.maximum(squares + excess * one_in_k / (1 - 2 * one_in_k), 0)
    # Too small a variance is what makes a verdict wrong, so pooling may raise one but not lower it.
    blended = (squares + _POOLED_WEIGHT * pooled) / (freedom + _POOLED_WEIGHT)
    noise = np.maximum(blended, squares / np.maximum(freedom, 0.25))
    # Satterthwaite's count: quiet candidates say little about the noise of a loud one.
    effective = _total(noise * freedom) ** 2 / _total(noise**2 * freedom)
    luck = np.maximum(total - pooled, _LEAST_SHARE * total)
    return noise, luck, np.maximum(effective.round(), 1)


def _least_squares(
    scores: Floats, weight: Floats, luck: Floats | float, certainty: Floats
) -> tuple[Floats, Floats, Floats]:
    """The means, their covariance and each draw's luck. `certainty` is a precision around 0."""
    weighted, by_draw = weight * scores, weight.mT
    draw_precision = weight.sum(axis=-2) + 1 / luck
    share = weight / draw_precision[..., None, :]
    precision = (weight.sum(axis=-1) + certainty)[..., None] * np.eye(weight.shape[-2])
    covariance = np.linalg.inv(precision - share @ by_draw)
    draw_total = weighted.sum(axis=-2)
    mean = _times(covariance, weighted.sum(axis=-1) - _times(share, draw_total))
    return mean, covariance, (draw_total - _times(by_draw, mean)) / draw_precision


def _as_independent(covariance: Floats, leader: Mask) -> Floats:
    """Variances of independent means that differ from the leader's exactly as these do."""
    variances = covariance.diagonal(axis1=-2, axis2=-1)
    between = np.maximum(variances[..., None] + variances[..., None, :] - 2 * covariance, 0)
    to_leader = _times(between, leader)
    if leader.shape[-1] <= 2:
        return np.broadcast_to(_total(to_leader) / 2, variances.shape)
    # The leader's part is what its differences from its two best-known rivals have in common.
    to_rivals = np.where(leader, np.inf, to_leader)
    two = _top_two(-to_rivals)
    common = _total((to_leader - _times(between, two) / 2) * two) / 2
    common = np.minimum(np.maximum(common, 0), to_rivals.min(axis=-1, keepdims=True))
    variance: Floats = np.where(leader, common, to_leader - common)
    return variance


def _top_two(values: Floats) -> Mask:
    first = highest(values)
    return first | highest(np.where(first, -np.inf, values))


def _total(per_candidate: Floats | Mask) -> Floats:
    total: Floats = per_candidate.sum(axis=-1, keepdims=True, dtype=float)
    return total


def _times(matrix: Floats, vector: Floats | Mask) -> Floats:
    return (matrix @ vector[..., None])[..., 0]
