"""Where the scatter of scores comes from, whether it looks Gaussian, and what pairing saves."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from shotcaller.scoring.intervals import TAIL, ByDraw, Estimate, Splits, deviation
from shotcaller.selection.history import Floats

LEAST_TO_TEST = 5
_FALSE_ALARMS = 0.01
# Hundreds of scores fail the test on departures too slight to matter.
_CLOSE_ENOUGH = 0.95
_MOST_TESTED = 5000  # SciPy's p-value holds up to here
_PIVOTS = 4000

Scored = tuple[Hashable, Hashable, float]  # split, seed, score
LEAST_SHARED = 3
_ALL_BUT_ONE = 1 - 1e-12


@dataclass(frozen=True)
class NoiseParts:
    """Standard deviations. What the seed and the split do only together counts as the seed's."""

    split: float  # what more seeds on one split would not average away
    seed: float  # how far a score moves when the seed alone changes
    split_share: Estimate  # of the variance
    runs: int
    splits: int


def noise_parts(runs: Sequence[Scored]) -> NoiseParts | None:
    """Fit score = split + seed + rest to one candidate; None if its runs cannot tell them apart.

    The estimates are Henderson's (method III), and the interval is Weerahandi's generalised one.
    """
    splits, seeds = (_indicators([run[part] for run in runs]) for part in (0, 1))
    both = np.hstack([splits, seeds])
    rank = np.linalg.matrix_rank(both)
    crossed = len(runs) > rank > max(splits.shape[1], seeds.shape[1])
    if not crossed:
        # A seed that recurs would make two splits look alike, by an amount that is not known.
        runs = list({run[1]: run for run in reversed(runs)}.values())
        both = splits = _indicators([run[0] for run in runs])
        seeds = np.ones((len(runs), 1))
    unit = deviation([run[2] for run in runs])
    if not unit or not 1 < splits.shape[1] < len(runs):
        return None

    scores = np.array([run[2] for run in runs])
    scores = (scores - scores.mean()) / unit
    whole = _projection(both)
    parts = [np.eye(len(runs)) - whole, whole - _projection(seeds)]
    parts += [whole - _projection(splits)] * int(crossed)
    freedom = np.array([np.trace(part) for part in parts]).round()
    squares = np.array([np.sum((part @ scores) ** 2) for part in parts])
    # How many times an effect's variance enters its mean square.
    weights = [
        np.sum((part @ effect) ** 2) / np.trace(part)
        for part, effect in zip(parts[1:], (splits, seeds), strict=False)
    ]

    def variances(mean_squares: Floats) -> tuple[Floats, Floats]:
        rest, *others = mean_squares.T
        components = [
            (square - rest) / weight for square, weight in zip(others, weights, strict=True)
        ]
        return np.maximum(components[0], 0), rest + np.maximum(sum(components[1:]), 0)

    split, seed = map(float, variances(squares / freedom))
    pivots = variances(squares / np.random.default_rng(0).chisquare(freedom, (_PIVOTS, len(parts))))
    low, high = map(float, np.quantile(pivots[0] / sum(pivots), [TAIL, 1 - TAIL]))
    # An interval of no width would claim certainty.
    share = Estimate(split / (split + seed), *((low, high) if high - low > 1e-9 else ()))
    return NoiseParts(unit * split**0.5, unit * seed**0.5, share, len(runs), splits.shape[1])


def far_from_gaussian(samples: Mapping[str, Sequence[float]]) -> dict[str, bool]:
    """Shapiro and Wilk's test of each sample that allows it, with 1% of false alarms in all."""
    testable = {
        name: (np.array(values[:_MOST_TESTED]) - values[0]) / spread
        for name, values in samples.items()
        if len(values) >= LEAST_TO_TEST and (spread := deviation(values[:_MOST_TESTED]))
    }
    tests = {name: scipy.stats.shapiro(values) for name, values in testable.items()}
    return {
        name: bool(test.pvalue < _FALSE_ALARMS / len(tests) and test.statistic < _CLOSE_ENOUGH)
        for name, test in tests.items()
    }


def _indicators(keys: Sequence[Hashable]) -> Floats:
    columns = {key: column for column, key in enumerate(dict.fromkeys(keys))}
    return np.eye(len(columns))[[columns[key] for key in keys]]


def _projection(design: Floats) -> Floats:
    return design @ np.linalg.pinv(design, rtol=1e-9)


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
