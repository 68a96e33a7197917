"""The model behind `paired`: score = the candidate's mean + the draw's luck + noise."""

from dataclasses import dataclass

import numpy as np

from shotcaller.selection.history import Floats
from shotcaller.selection.posterior import Posterior

# How many degrees of freedom the pooled variance counts for, when it is blended into a variance
# that looks small, or into one that looks like none at all.
POOLED_WEIGHT = 2.0
POOLED_WEIGHT_IF_CONSTANT = 6.0
_ROUNDING = 1e-12
_LEAST_SHARE = 1e-8  # of the total variance, for noise and for luck: keeps the fit well posed


@dataclass(frozen=True)
class SharedDrawsFit:
    """Beliefs about the means, and standard deviations in the unit of the scores."""

    posterior: Posterior
    noise: Floats  # per candidate; 0 for one whose scores are constant
    luck: float


def fit_shared_draws(scores: Floats) -> SharedDrawsFit:
    """Fit a candidates-by-draws array that has NaN where there is no score.

    Any pattern of gaps will do. Each candidate needs a score, and at least one needs two.
    """
    seen = ~np.isnan(scores)
    count = seen.sum(axis=1)
    values = np.where(seen, scores, 0.0)
    mean = values.sum(axis=1) / count
    centred = (values - mean[:, None]) * seen
    spread = np.abs(centred).max(axis=1)
    varies = spread > _ROUNDING * np.abs(mean)
    deviations = np.zeros(len(mean))
    if not varies.any():
        return SharedDrawsFit(Posterior(mean, deviations, np.ones(len(mean))), deviations, 0.0)
    # Constant scores say nothing about the draws, and pooling them would hide the others' noise.
    fitted = varies | (count == 1)
    unit = spread.max()
    centred, present = centred[fitted] / unit, seen[fitted].astype(float)

    noise, luck, freedom = _variances(centred, present)
    shift, covariance, _ = _least_squares(centred, present, noise, luck)
    mean[fitted] += unit * shift
    deviations[fitted] = unit * np.sqrt(noise)
    if not fitted.all():
        # Coarse scores can repeat by chance, so a constant earns its certainty run by run.
        doubt = (noise.mean() + luck) / (1 + (count - 1) / POOLED_WEIGHT_IF_CONSTANT)
        of_fitted, covariance = covariance, np.diag(doubt / count)
        covariance[np.ix_(fitted, fitted)] = of_fitted
    scale = unit * np.sqrt(_as_independent(covariance, int(mean.argmax())))
    posterior = Posterior(mean, scale, np.full(len(mean), freedom))
    return SharedDrawsFit(posterior, deviations, unit * luck**0.5)


def _variances(centred: Floats, present: Floats) -> tuple[Floats, float, int]:
    """Each candidate's noise variance, the variance of luck, and the degrees of freedom."""
    own_squares, own_freedom = (centred**2).sum(axis=1), present.sum(axis=1) - 1
    total = own_squares.sum() / own_freedom.sum()

    # What is left once every draw's luck is taken out in full.
    shift, _, draw_luck = _least_squares(centred, present, np.ones(len(centred)), luck=1e6)
    squares = (((centred - shift[:, None] - draw_luck) * present) ** 2).sum(axis=1)
    company = 1 - 1 / np.maximum(present.sum(axis=0), 1)
    freedom = (present @ company) * (1 - 1 / np.maximum(present @ np.ceil(company), 1))
    # A candidate that seldom shares a draw is judged by its plain spread, luck and all.
    alone = freedom < own_freedom / 4
    squares, freedom = np.where(alone, own_squares, squares), np.where(alone, own_freedom, freedom)
    pooled = max(squares.sum() / freedom.sum(), _LEAST_SHARE * total)

    if len(centred) > 2:
        # Among k candidates, part of a noisy one's noise passes for luck and lands on the others.
        # Grubbs's estimator hands it back: 1 / (k - 2) of the excess over the pooled variance.
        one_in_k = np.minimum(1 - freedom / np.maximum(own_freedom, 1), 1 / 3)
        excess = squares - freedom * pooled
        squares = np.maximum(squares + excess * one_in_k / (1 - 2 * one_in_k), 0)
    # Too small a variance is what makes a verdict wrong, so pooling may raise one but not lower it.
    blended = (squares + POOLED_WEIGHT * pooled) / (freedom + POOLED_WEIGHT)
    noise = np.maximum(blended, squares / np.maximum(freedom, 0.25))
    # Satterthwaite's count: quiet candidates say little about the noise of a loud one.
    effective = (noise @ freedom) ** 2 / (noise**2 @ freedom)
    return noise, max(total - pooled, _LEAST_SHARE * total), max(round(effective), 1)


def _least_squares(
    scores: Floats, present: Floats, noise: Floats, luck: float
) -> tuple[Floats, Floats, Floats]:
    """The means, their covariance and each draw's luck, given the variances."""
    weight = present / noise[:, None]
    weighted = weight * scores
    draw_precision = weight.sum(axis=0) + 1 / luck
    share = weight / draw_precision
    covariance = np.linalg.inv(np.diag(weight.sum(axis=1)) - share @ weight.T)
    draw_total = weighted.sum(axis=0)
    mean = covariance @ (weighted.sum(axis=1) - share @ draw_total)
    return mean, covariance, (draw_total - mean @ weight) / draw_precision


def _as_independent(covariance: Floats, leader: int) -> Floats:
    """Variances of independent means that differ from the leader's exactly as these do."""
    own = covariance.diagonal()
    if len(own) == 1:
        return own
    difference = own + own[leader] - 2 * covariance[leader]
    difference[leader] = np.inf
    # The leader's part is what its differences from its two best-known rivals have in common.
    first, second = difference.argsort(kind="stable")[:2]
    common = difference[first] / 2
    if second != leader:
        between = own[first] + own[second] - 2 * covariance[first, second]
        common += (difference[second] - between) / 2
    common = min(max(common, 0.0), difference[first])
    variance: Floats = difference - common
    variance[leader] = common
    return np.maximum(variance, 0.0)
