"""A mean over draws, and its error, in which a row, a group of rows and a split each count once.

The mean of t draws is wrong for two reasons. The draws have their luck, which their scatter shows
and more of them remove. The rows have theirs, and draws that score the same rows share it, so it
shows in no scatter and never averages out. It is measured as the covariance between such draws:
the products of one row's effects in two draws, summed over all rows and all pairs of draws.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import scipy  # which imports `special` only when it is used

from shotcaller.selection.records import ScoredRows

_ROUNDING = 1e-12
# Two candidates may differ on rows so rare that none is in the sample. By the rule of three, that
# leaves room for about this many.
_UNSEEN_ROWS = 3
# The rows alone say how much the draws must scatter. Where the draws scatter no more, that is
# worth this many degrees of freedom.
_FREEDOM_FROM_ROWS = 6

Terms = Sequence[tuple[float, ScoredRows | None]]  # the weight and the rows of each score


class Contrast:
    """One candidate's score or a weighted sum of several, to which draws are added one by one."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.rows = RowLuck()
        self._error: tuple[float, float] | None = None
        self._by_split: dict[Hashable, list[float]] = defaultdict(list)

    def add(self, value: float, split: Hashable = None, terms: Terms = ()) -> None:
        """Without a `split`, the draw has one to itself."""
        self._by_split[len(self.values) if split is None else (split,)].append(value)
        self.values.append(value)
        self.rows.add(terms)
        self._error = None

    @property
    def mean(self) -> float:
        return math.fsum(self.values) / len(self.values)

    @property
    def splits(self) -> int:
        """How many measurements the draws are."""
        return len(self._by_split)

    def error_of_draws(self) -> tuple[float, float]:
        """The standard error that more draws remove, and its degrees of freedom.

        It comes from leaving out each split in turn, and is never less than the rows imply.
        """
        self._error = self._error or self._jackknife()
        return self._error

    def _jackknife(self) -> tuple[float, float]:
        values, count, mean = self.values, self.splits, self.mean
        if count < 2:
            return 0.0, 0
        total, splits = len(values), self._by_split.values()
        shifts = [(sum(its) - len(its) * mean) / (total - len(its)) for its in splits]
        # hypot neither overflows nor underflows, whatever the scores' unit.
        error = math.hypot(*shifts) * math.sqrt((count - 1) / count)
        if error <= _ROUNDING * max(map(abs, values)):
            error = 0.0
        # Splits of unequal size are worth fewer than their number (Kish).
        freedom = max(total**2 / sum(len(its) ** 2 for its in splits), 2) - 1
        if (implied := self.rows.of_draws) > 0:
            error = max(error, math.sqrt(implied))
            freedom += _FREEDOM_FROM_ROWS * implied / (error * error)
        return error, freedom

    def reach(self, tail: float, least_error: float = 0.0) -> float:
        """How far above the mean the truth lies with a probability of `tail`, by Student's t."""
        error, freedom = self.error_of_draws()
        if not freedom:
            return math.inf
        of_draws = math.hypot(error, least_error) * -float(scipy.special.stdtrit(freedom, tail))
        rows = self.rows
        if not rows.groups:
            return of_draws
        quantile = -float(scipy.special.stdtrit(max(rows.groups - 1, 1), tail))
        return math.hypot(of_draws, quantile * math.sqrt(rows.shared + rows.unseen))


class RowLuck:
    """The variances that the rows give a mean over draws. All are 0 while no rows are known."""

    def __init__(self) -> None:
        self._groups: dict[str, tuple[float, int]] = {}  # its effects' sum, and their number
        self._draws = self._rows = self._effects = 0
        self._step = 0.0
        self._of_label: dict[str, set[str]] = defaultdict(set)  # the groups, under macro-F1
        # Running sums, so that a look costs nothing: of the effects and their squares, and over
        # the groups, of the three products of a group's sum and its number.
        self._total = self._squares = self._sum_sum = self._sum_count = 0.0
        self._count_count = 0

    def add(self, terms: Terms) -> None:
        """Takes one draw. It is left out unless each of its scores has its rows."""
        known = [(weight, rows) for weight, rows in terms if rows]
        if not known or len(known) < len(terms):
            return
        effects: dict[str, float] = defaultdict(float)
        for weight, rows in known:
            self._step = max(self._step, rows.step)
            for group, effect in rows.effects.items():
                effects[group] += weight * effect
        for group, label in (known[0][1].labels or {}).items():
            self._of_label[label].add(group)
        for group, effect in effects.items():
            total, count = self._groups.get(group, (0.0, 0))
            self._groups[group] = total + effect, count + 1
            self._total += effect
            self._squares += effect * effect
            self._sum_sum += effect * (2 * total + effect)
            self._sum_count += total + effect * (count + 1)
            self._count_count += 2 * count + 1
        self._draws += 1
        self._effects += len(effects)
        self._rows += len(effects) * known[0][1].size // len(known[0][1].effects)

    @property
    def groups(self) -> int:
        """How many different ones have been scored."""
        return len(self._groups)

    @property
    def count(self) -> int:
        """About how many different rows those hold."""
        return round(self.groups * self._rows / self._effects) if self._effects else 0

    @property
    def passes(self) -> float:
        """How often a group has been scored, on average."""
        return self._effects / self.groups if self.groups else 0.0

    @property
    def shared(self) -> float:
        """What the draws' scatter leaves out, because they have rows in common."""
        draws = self._draws
        return self._products()[1] / (draws * (draws - 1)) if draws > 1 else 0.0

    @property
    def of_draws(self) -> float:
        """What the rows' own noise is expected to put into the draws' scatter."""
        draws = self._draws
        return (self._products()[0] / draws - self.shared) / draws if draws else 0.0

    @property
    def lasting(self) -> float:
        """What would be left after endless draws, in which each of these rows weighs the same."""
        if not (repeats := self._count_count - self._effects):
            return 0.0
        return self._products()[1] / repeats * self.groups * (self.passes / self._draws) ** 2

    @property
    def unseen(self) -> float:
        """For kinds of rows that the sample lacks."""
        share = self._step / self.groups if self.groups else 0.0
        if labels := self._of_label:
            # Labels weigh equally, so one row of the rarest can move the score much further.
            share = max(share, 0.5 / (len(labels) * min(map(len, labels.values()))))
        return _UNSEEN_ROWS * share * share

    def _products(self) -> tuple[float, float]:
        """Of the centred effects: each with itself, and each with its group's others."""
        mean = self._total / self._effects
        own = self._squares - mean * self._total
        every = self._sum_sum - mean * (2 * self._sum_count - mean * self._count_count)
        return own, max(every - own, 0.0)


def effects_on_mean(groups: Sequence[str], scores: Sequence[float]) -> dict[str, float]:
    """The `effects` of `ScoredRows` for a mean, from each row's group and score."""
    mean, sums = math.fsum(scores) / len(scores), dict.fromkeys(groups, 0.0)
    if len(sums) == 1:
        return {groups[0]: mean}
    for group, score in zip(groups, scores, strict=True):
        sums[group] += score - mean
    return {group: sums[group] / (len(scores) - size) for group, size in Counter(groups).items()}
