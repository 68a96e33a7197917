"""The model behind `paired`: score = the candidate's mean + the draw's luck + noise.

The last two axes of every array are candidates and draws. Any before them hold separate
selections, which lets a simulation fit hundreds at once.
"""

from dataclasses import dataclass

import numpy as np

from shotcaller.selection.history import Floats, Mask
from shotcaller.selection.posterior import Posterior, highest

# How many degrees of freedom the pooled variance counts for, when it is blended into a variance
# that looks small, or into one that looks like none at all.
POOLED_WEIGHT = 2.0
POOLED_WEIGHT_IF_CONSTANT = 6.0
# Scores that scatter this many times as widely as the two leaders' are judged on their own.
WILD = 30.0
_ROUNDING = 1e-12
_LEAST_SHARE = 1e-8  # of the total variance, for noise and for luck: keeps the fit well posed


@dataclass(frozen=True)
class SharedDrawsFit:
    """Beliefs about the means, and each candidate's standard deviations: 0 for a constant one."""

    posterior: Posterior
    noise: Floats
    luck: Floats


def fit_shared_draws(scores: Floats) -> SharedDrawsFit:
    """Fit scores that are NaN where there is none.

    Any pattern of gaps will do. Each candidate needs a score, and at least one needs two.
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
    wild = varies & (spread > WILD * (spread * contenders).max(axis=-1, keepdims=True))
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
    certainty = ~fitted * count * (1 + (count - 1) / POOLED_WEIGHT_IF_CONSTANT) / typical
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
    blended = (squares + POOLED_WEIGHT * pooled) / (freedom + POOLED_WEIGHT)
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
