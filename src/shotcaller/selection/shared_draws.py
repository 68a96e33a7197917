"""The model behind `paired`: score = the candidate's mean + the draw's luck + noise."""

import numpy as np

from shotcaller.selection.history import Floats
from shotcaller.selection.posterior import Posterior

# A few runs say little about a variance, so each candidate's leans on the pooled one, which
# counts as this many degrees of freedom.
POOLED_WEIGHT = 6.0
_ROUNDING = 1e-12


def paired_posterior(scores: Floats) -> Posterior:
    """The posterior from a candidates-by-draws array, with NaN where there is no score.

    Any pattern of gaps will do. Each candidate needs a score, and at least one needs two.
    """
    seen = ~np.isnan(scores)
    count = seen.sum(axis=1)
    values = np.where(seen, scores, 0.0)
    mean = values.sum(axis=1) / count
    centred = (values - mean[:, None]) * seen
    spread = np.abs(centred).max(axis=1)
    varies = spread > _ROUNDING * np.abs(mean)
    if not varies.any():
        return Posterior(mean, np.zeros(len(mean)), np.maximum(count - 1.0, 1.0))
    # Constant scores say nothing about the draws, and pooling them would hide the others' noise.
    fitted = varies | (count == 1)
    unit = spread.max()
    centred, present = centred[fitted] / unit, seen[fitted].astype(float)

    noise, luck, freedom = _variances(centred, present)
    shift, fitted_covariance, _ = _fit(centred, present, noise, luck)
    mean[fitted] += unit * shift
    if fitted.all():
        covariance, all_freedom = fitted_covariance, freedom
    else:
        # Coarse scores can repeat by chance, so a constant earns its certainty run by run.
        doubt = (noise.mean() + luck) * POOLED_WEIGHT / (POOLED_WEIGHT + count - 1)
        covariance = np.diag(doubt / count)
        covariance[np.ix_(fitted, fitted)] = fitted_covariance
        all_freedom = np.full(len(mean), freedom.min())
        all_freedom[fitted] = freedom
    variance = _as_independent(covariance, int(mean.argmax()))
    return Posterior(mean, unit * np.sqrt(variance), all_freedom)


def _variances(centred: Floats, present: Floats) -> tuple[Floats, float, Floats]:
    """Each candidate's noise variance, the variance of luck, and the former's freedom."""
    own_squares, own_freedom = (centred**2).sum(axis=1), present.sum(axis=1) - 1
    total = own_squares.sum() / own_freedom.sum()

    # What is left once every draw's luck is taken out in full.
    shift, _, draw_luck = _fit(centred, present, np.ones(len(centred)), luck=1e6)
    squares = (((centred - shift[:, None] - draw_luck) * present) ** 2).sum(axis=1)
    company = 1 - 1 / np.maximum(present.sum(axis=0), 1)
    freedom = (present @ company) * (1 - 1 / np.maximum(present @ (company > 0), 1))
    # A candidate that seldom shares a draw is judged by its plain spread, luck and all.
    alone = freedom < own_freedom / 4
    squares, freedom = np.where(alone, own_squares, squares), np.where(alone, own_freedom, freedom)

    pooled = max(squares.sum() / freedom.sum(), 1e-8 * total)
    noise = (squares + POOLED_WEIGHT * pooled) / (freedom + POOLED_WEIGHT)
    luck = max(total - pooled, 1e-8 * total)
    return noise, luck, np.minimum(freedom + POOLED_WEIGHT, freedom.sum())


def _fit(
    scores: Floats, present: Floats, noise: Floats, luck: float
) -> tuple[Floats, Floats, Floats]:
    """Generalised least squares: the means, their covariance, and each draw's luck."""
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
    first, second = np.argsort(difference, kind="stable")[:2]
    common = difference[first] / 2
    if second != leader:
        between = own[first] + own[second] - 2 * covariance[first, second]
        common += (difference[second] - between) / 2
    common = min(max(common, 0.0), difference[first])
    variance: Floats = difference - common
    variance[leader] = common
    return np.maximum(variance, 0.0)
