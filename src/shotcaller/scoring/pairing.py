"""How much two candidates gain by being compared on the same draws."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from shotcaller.scoring.intervals import TAIL, ByDraw, Estimate, Splits, deviation

LEAST_SHARED = 3
_ALL_BUT_ONE = 1 - 1e-12


@dataclass(frozen=True)
class Pairing:
    """How alike two candidates' scores are on the draws that they share."""

    draws: int
    correlation: Estimate
    paired: float  # the standard deviation of a difference within a draw
    unpaired: float  # what that would be between runs on draws of their own
    variance_ratio: Estimate  # paired over unpaired: below 1, pairing helped


def pairing(first: ByDraw, second: ByDraw, splits: Splits) -> Pairing | None:
    """None if they share too few draws, or if one never varies."""
    draws = sorted(first.keys() & second.keys())
    a, b = ([scores[draw] for draw in draws] for scores in (first, second))
    if len(draws) < LEAST_SHARED or not deviation(a) or not deviation(b):
        return None
    unpaired = math.hypot(deviation(a), deviation(b))
    x, y = ((np.array(scores) - np.mean(scores)) / unpaired for scores in (a, b))
    ratio = float(np.var(x - y, ddof=1))
    correlation = _fisher(float(np.corrcoef(x, y)[0, 1]), len(draws))
    imbalance = float(np.var(x, ddof=1) - np.var(y, ddof=1))
    interval = _pitman(ratio, imbalance, len(draws))
    on_splits = [splits[draw] for draw in draws if draw in splits]
    if len(set(on_splits)) < len(on_splits):  # both intervals need independent draws
        correlation, interval = Estimate(correlation.value), Estimate(ratio)
    return Pairing(len(draws), correlation, unpaired * ratio**0.5, unpaired, interval)


def _fisher(correlation: float, count: int) -> Estimate:
    if count < 4 or abs(correlation) > _ALL_BUT_ONE:
        return Estimate(correlation)
    centre, reach = math.atanh(correlation), special.ndtri(1 - TAIL) / math.sqrt(count - 3)
    return Estimate(correlation, math.tanh(centre - reach), math.tanh(centre + reach))


def _pitman(ratio: float, imbalance: float, count: int) -> Estimate:
    """Pitman's exact interval for var(a - b) / var(a + b), which is ratio / (2 - ratio)."""
    if abs(1 - ratio) > _ALL_BUT_ONE:
        return Estimate(ratio)
    unexplained = 1 - imbalance**2 / (ratio * (2 - ratio))
    if unexplained < 1 - _ALL_BUT_ONE:
        return Estimate(ratio)
    k = 1 + 2 * unexplained * float(special.stdtrit(count - 2, 1 - TAIL)) ** 2 / (count - 2)
    odds, factor = ratio / (2 - ratio), k + math.sqrt(k * k - 1)
    return Estimate(ratio, *(2 * end / (1 + end) for end in (odds / factor, odds * factor)))
