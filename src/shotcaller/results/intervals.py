"""Means and differences, with 95% intervals where the data allow one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

TAIL = 0.025
RESAMPLES = 10_000
# With fewer values, not even their whole range covers the mean 9 times in 10.
LEAST_TO_BOOTSTRAP = 5
_ROUNDING = 1e-12

ByDraw = Mapping[int, float]


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. One measurement, or several that are all alike, give none."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Difference:
    estimate: Estimate
    draws: int  # that it is paired on; 0 if it is not paired
    pairs: int  # of candidates, that it is the average over


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation: 0 for one value, or if only rounding tells them apart."""
    array = np.asarray(values, dtype=float)
    if len(array) < 2 or np.ptp(array) <= _ROUNDING * np.abs(array).max():
        return 0.0
    # hypot neither overflows nor underflows, whatever the unit.
    return float(np.hypot.reduce(array - array.mean()) / np.sqrt(len(array) - 1))


def t_interval(values: Sequence[float]) -> Estimate:
    count = len(values)
    return _around(float(np.mean(values)), deviation(values) / count**0.5, count - 1)


def bootstrap_interval(values: Sequence[float]) -> Estimate:
    """The expanded percentile interval of the mean (Hesterberg 2015); Student's for a handful.

    Plain percentiles are too narrow on few values, so these are taken where Student's t lies.
    """
    count = len(values)
    if count < LEAST_TO_BOOTSTRAP or not deviation(values):
        return t_interval(values)
    # Sorted and seeded, so that the same values always give the same interval.
    rng, ordered = np.random.default_rng(0), np.sort(values)
    batches = (rng.choice(ordered, (RESAMPLES // 10, count)).mean(axis=1) for _ in range(10))
    tail = special.ndtr(np.sqrt(count / (count - 1)) * special.stdtrit(count - 1, TAIL))
    low, high = np.quantile(np.concatenate(list(batches)), [tail, 1 - tail])
    return Estimate(float(ordered.mean()), float(low), float(high))


def difference(pairs: Sequence[tuple[ByDraw, ByDraw]], paired: bool) -> Difference:
    """The first of a pair minus the second, averaged over the pairs.

    Pairs on one draw share its luck, so the interval is over draws, and each draw holds every
    pair. Scores that are not `paired`, or share too few draws, get Welch's interval.
    """
    kept, draws = _on_common_draws(pairs) if paired else ([], [])
    samples = [list(scores.values()) for pair in pairs for scores in pair]
    if len(draws) > 1 or (draws and min(map(len, samples)) == 1):
        gaps = [float(np.mean([a[draw] - b[draw] for a, b in kept])) for draw in draws]
        return Difference(t_interval(gaps), len(draws), len(kept))
    return Difference(_welch(samples), 0, len(pairs))


def _on_common_draws(
    pairs: Sequence[tuple[ByDraw, ByDraw]],
) -> tuple[list[tuple[ByDraw, ByDraw]], list[int]]:
    """As many of the pairs as have two draws in common, or else one, and those draws."""
    by_depth = sorted(pairs, key=lambda pair: -len(pair[0].keys() & pair[1].keys()))
    kept, draws = by_depth[:1], by_depth[0][0].keys() & by_depth[0][1].keys()
    for a, b in by_depth[1:]:
        if len(common := draws & a.keys() & b.keys()) >= min(2, len(draws)):
            kept.append((a, b))
            draws = common
    return kept, sorted(draws)


def _welch(samples: Sequence[Sequence[float]]) -> Estimate:
    """The samples are added and subtracted in turn."""
    means = np.array([np.mean(sample) for sample in samples])
    counts = np.array([len(sample) for sample in samples])
    value = float(np.mean(means[::2] - means[1::2]))
    errors = np.array([deviation(sample) for sample in samples]) / np.sqrt(counts)
    error = float(np.hypot.reduce(errors))
    if counts.min() < 2 or not error:
        return Estimate(value)
    freedom = 1 / float(((errors / error) ** 4 / (counts - 1)).sum())
    return _around(value, error / (len(samples) / 2), freedom)


def _around(value: float, error: float, freedom: float) -> Estimate:
    if not error:
        return Estimate(value)
    reach = error * float(special.stdtrit(freedom, 1 - TAIL))
    return Estimate(value, value - reach, value + reach)
