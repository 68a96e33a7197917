"""Means and differences, with 95% intervals where the data allow one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

import numpy as np
import scipy  # which imports `special` only when it is used

from shotcaller.selection.contrast import Contrast
from shotcaller.selection.records import ScoredRows

TAIL = 0.025
RESAMPLES = 10_000
# With fewer values, not even their whole range covers the mean 9 times in 10.
_LEAST_TO_BOOTSTRAP = 5
_ROUNDING = 1e-12
MOST_TASKS = 4  # more get an interval over tasks
BLOCKS = 40
# Now and then a set of demonstrations is very bad, and a few draws tend to miss those. So their
# variance is widened by 1 + this / draws: much for a score's lower end, and little for its upper.
# A difference can be surprised on either side.
_SKEW_ALLOWANCES, _SKEW_ALLOWANCES_OF_DIFFERENCE = (20, 1), (5, 5)
# Two models may differ on rows so rare that a sample has few or none. So, as in Bonett and Price's
# interval for paired shares, the variance counts one more row for each model that it alone wins.
_UNSEEN_DISAGREEMENTS = 2

ByDraw = Mapping[int, float]
RowsByDraw = Mapping[int, ScoredRows | None]
Splits = Mapping[int, Hashable]  # by draw; a draw that is not listed has a split to itself


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. One measurement, or several that are all alike, give none."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def ends(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    @property
    def excludes_zero(self) -> bool:
        return self.ends is not None and (self.ends[0] > 0 or self.ends[1] < 0)

    @property
    def includes_zero(self) -> bool:
        """False without an interval, as `excludes_zero` is."""
        return self.low is not None and not self.excludes_zero

    def __neg__(self) -> "Estimate":
        low, high = (-end for end in self.ends[::-1]) if self.ends else (None, None)
        return Estimate(-self.value, low, high)

    def clipped(self, least: float = 0.0) -> "Estimate":
        """With no end below `least` or above 1, as suits a share or a difference of two."""
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, max(self.low, least), min(self.high, 1.0))


@dataclass(frozen=True)
class Difference:
    """One candidate's mean minus another's, with its interval."""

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
    """The mean of the values, with Student's interval."""
    count = len(values)
    return _around(float(np.mean(values)), deviation(values) / count**0.5, count - 1)


def mean_over_draws(
    scores: ByDraw, splits: Splits, rows: Sequence[tuple[float, RowsByDraw]] = ()
) -> Estimate:
    """Student's interval, in which a split counts once, and so does a row if `rows` are known.

    Where a score is a weighted sum of others, `rows` has the weight and the rows of each.
    """
    contrast = _contrast(scores, splits, rows)
    mean, reach = contrast.mean, contrast.reach(TAIL)
    return Estimate(mean, mean - reach, mean + reach) if 0 < reach < np.inf else Estimate(mean)


def bootstrap_interval(values: Sequence[float]) -> Estimate:
    """The expanded percentile interval of the mean (Hesterberg 2015); Student's for a handful.

    Even expanded, percentiles are too narrow on few values, so it is never inside Student's.
    """
    # Sorted and seeded, so that the same values always give the same interval.
    rng, ordered, count = np.random.default_rng(0), sorted(values), len(values)
    student = t_interval(ordered)
    if count < _LEAST_TO_BOOTSTRAP or student.low is None or student.high is None:
        return student
    batches = (rng.choice(ordered, (RESAMPLES // 10, count)).mean(axis=1) for _ in range(10))
    tail = scipy.special.ndtr(np.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, TAIL))
    low, high = np.quantile(np.concatenate(list(batches)), [tail, 1 - tail])
    return Estimate(student.value, min(float(low), student.low), max(float(high), student.high))


def difference(
    pairs: Sequence[tuple[ByDraw, ByDraw]],
    paired: bool,
    splits: Splits,
    rows: Sequence[tuple[RowsByDraw, RowsByDraw]] = (),
) -> Difference:
    """The first of a pair minus the second, averaged over the pairs. `rows` has theirs, if known.

    Pairs on one draw share its luck, so the interval is over draws, and each draw holds every
    pair. Scores that are not `paired`, or share too few draws, get Welch's interval.
    """
    kept, draws = _on_common_draws(pairs) if paired else ([], [])
    samples = [scores for pair in pairs for scores in pair]
    if len(draws) > 1 or (draws and min(map(len, samples)) == 1):
        gaps = {d: fmean(pairs[n][0][d] - pairs[n][1][d] for n in kept) for d in draws}
        weights = 1 / len(kept), -1 / len(kept)
        terms = [term for n in kept if rows for term in zip(weights, rows[n], strict=True)]
        return Difference(mean_over_draws(gaps, splits, terms), len(draws), len(kept))
    return Difference(_welch(samples, splits), 0, len(pairs))


def _on_common_draws(pairs: Sequence[tuple[ByDraw, ByDraw]]) -> tuple[list[int], list[int]]:
    """The places of as many pairs as have two draws in common, or else one, and those draws."""
    shared = [a.keys() & b.keys() for a, b in pairs]
    first, *others = sorted(range(len(pairs)), key=lambda place: -len(shared[place]))
    kept, draws = [first], shared[first]
    for place in others:
        if len(common := draws & shared[place]) >= min(2, len(draws)):
            kept.append(place)
            draws = common
    return kept, sorted(draws)


def _welch(samples: Sequence[ByDraw], splits: Splits) -> Estimate:
    """The samples are added and subtracted in turn."""
    means = np.array([np.mean(list(sample.values())) for sample in samples])
    errors, freedoms = np.transpose([_contrast(one, splits).error_of_draws() for one in samples])
    value, error = float(np.mean(means[::2] - means[1::2])), float(np.hypot.reduce(errors))
    if not freedoms.min() or not error:
        return Estimate(value)
    freedom = 1 / float(((errors / error) ** 4 / freedoms).sum())
    return _around(value, error / (len(samples) / 2), freedom)


def _contrast(
    scores: ByDraw, splits: Splits, rows: Sequence[tuple[float, RowsByDraw]] = ()
) -> Contrast:
    contrast = Contrast()
    for draw, score in scores.items():
        contrast.add(score, splits.get(draw), [(weight, its.get(draw)) for weight, its in rows])
    return contrast


def _around(value: float, error: float, freedom: float) -> Estimate:
    if not error:
        return Estimate(value)
    reach = error * float(scipy.special.stdtrit(freedom, 1 - TAIL))
    return Estimate(value, value - reach, value + reach)


@dataclass(frozen=True)
class Resampled:
    """One task's score, as it moves with the demonstrations and with the rows."""

    by_demos: Sequence[float]  # in the order of their seeds
    without_block: Sequence[float]  # the mean of those, with each block of rows left out in turn
    rows: int
    is_share: bool  # it lies in [0, 1], whatever the predictions
    unseen_rows: int = 0  # imagined ones, each of which moves the score by a whole row's worth
    is_difference: bool = False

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
            is_difference=True,
        )


def over_rows_and_demos(tasks: Sequence[Resampled]) -> Estimate:
    """The mean over these very tasks. With one set of demonstrations, it covers the rows alone.

    It is for too few tasks for an interval over tasks. Every set of demonstrations is tried on the
    same rows, so the two sources of luck are crossed and their variances add. That of the rows
    comes from a jackknife, which suits any metric.
    """
    value = fmean(fmean(task.by_demos) for task in tasks)
    if not all(task.without_block for task in tasks):
        return Estimate(value)
    below, above = _SKEW_ALLOWANCES_OF_DIFFERENCE if tasks[0].is_difference else _SKEW_ALLOWANCES
    return Estimate(value, _allowing(below, value, tasks).low, _allowing(above, value, tasks).high)


def _allowing(skew: float, value: float, tasks: Sequence[Resampled]) -> Estimate:
    parts = [part for task in tasks for part in _variances(task, skew)]
    total = sum(variance for variance, _ in parts)
    if total:  # Satterthwaite's degrees of freedom
        freedom = 1 / sum((variance / total) ** 2 / count for variance, count in parts if variance)
    else:
        freedom = sum(len(task.without_block) - 1 for task in tasks)
    error, t = total**0.5 / len(tasks), float(scipy.special.stdtrit(freedom, 1 - TAIL))
    if not all(task.is_share for task in tasks):
        return Estimate(value, value - t * error, value + t * error) if error else Estimate(value)
    rows = len(tasks) * harmonic_mean([task.rows for task in tasks])
    return _wilson(value, value * (1 - value) / error**2 if error else rows, t)


def _variances(task: Resampled, skew: float) -> list[tuple[float, int]]:
    """Of the score, from the demonstrations and from the rows, with their degrees of freedom."""
    draws, blocks = len(task.by_demos), len(task.without_block)
    jackknife = (deviation(task.without_block) * (blocks - 1)) ** 2 / blocks
    of_demos = deviation(task.by_demos) ** 2 / draws
    # Both allowances are for what a small sample misses, so only the larger one counts.
    for_skew = of_demos * skew / draws
    for_unseen = max(task.unseen_rows / task.rows**2 - for_skew, 0)
    return [(of_demos + for_skew, draws - 1), (jackknife + for_unseen, blocks - 1)]


def of_a_share(estimate: Estimate) -> Estimate:
    """Wilson's interval in the place of a symmetric one, which near 1 would not reach far down."""
    value, reach = estimate.value, (estimate.high or 0) - estimate.value
    if estimate.high is None or reach <= 0:
        return estimate
    return _wilson(value, value * (1 - value) / reach**2, t=1)  # the reach has t in it


def _wilson(share: float, rows: float, t: float) -> Estimate:
    """At the number of independent rows that would give this variance. It has width even at 1."""
    centre = (rows * share + t * t / 2) / (rows + t * t)
    reach = t * (rows * share * (1 - share) + t * t / 4) ** 0.5 / (rows + t * t)
    return Estimate(
        share, min(max(centre - reach, 0.0), share), max(min(centre + reach, 1.0), share)
    )
