"""A candidate's scores on fixed tasks, repeated over seeds: their spread, and their intervals."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from scipy import special

from shotcaller.scoring.intervals import TAIL, Estimate, deviation

Seeds = tuple[str, str]  # seed and split_seed


@dataclass(frozen=True)
class TaskScore:
    """One run on one task."""

    run_id: str
    score: float
    by_demonstrations: Mapping[str, float]  # by their seed
    without_block: Sequence[float] = ()  # as in `Resampled`
    metric: str | None = None


@dataclass(frozen=True)
class Repeats:
    """The runs of one candidate on some tasks."""

    tasks: Sequence[Mapping[Seeds, TaskScore]]

    @property
    def mean(self) -> float:
        return fmean(fmean(run.score for run in task.values()) for task in self.tasks)

    @property
    def over(self) -> Literal["seeds", "demonstrations"]:
        """What the score varies with. Runs that all score alike, as untuned ones do, are one."""
        varies = any(deviation([run.score for run in task.values()]) for task in self.tasks)
        return "seeds" if varies or len(self._by_demonstrations) < 2 else "demonstrations"

    @property
    def scores(self) -> Mapping[Hashable, float]:
        """The mean over the tasks, for each of the repeats that all of them have."""
        if self.over == "demonstrations":
            return self._by_demonstrations
        return _on_all([{seeds: run.score for seeds, run in task.items()} for task in self.tasks])

    @property
    def spread(self) -> float | None:
        """The sample standard deviation of `scores`, if they differ.

        Seeds that change nothing give one score again and again, and ± 0 would pass for certainty.
        """
        scores = list(self.scores.values())
        return (deviation(scores) or None) if len(scores) > 1 else None

    @property
    def independent(self) -> Mapping[Hashable, float]:
        """`scores`, in which the runs on one split count as one if there are several splits."""
        scores, by_split = self.scores, defaultdict(list)
        for key, score in scores.items():
            by_split[key[1] if isinstance(key, tuple) else None].append(score)
        means: dict[Hashable, float] = {("split", s): fmean(its) for s, its in by_split.items()}
        return means if len(means) > 1 else scores

    @property
    def _by_demonstrations(self) -> dict[Hashable, float]:
        return _on_all([next(iter(task.values())).by_demonstrations for task in self.tasks])


def interval(first: Repeats, minus: Repeats | None = None) -> Estimate:
    """The mean, or its difference from another on the same tasks, with a 95% interval.

    Every repeat is scored on the same rows, so the variances from the repeats and from the rows
    add. A difference is paired by row, and also by repeat if both have the same ones.
    """
    terms = [(1, first), (-1, minus)] if minus else [(1, first)]
    samples = [{key: sign * s for key, s in one.independent.items()} for sign, one in terms]
    if minus and samples[0].keys() == samples[1].keys():
        samples = [{key: score + samples[1][key] for key, score in samples[0].items()}]
    parts = [(deviation([*s.values()]) ** 2 / len(s), len(s) - 1) for s in samples if len(s) > 1]
    for place in range(len(first.tasks)):
        blocks = [
            [sign * np.array(run.without_block) for run in one.tasks[place].values()]
            for sign, one in terms
        ]
        count, *others = {len(run) for runs in blocks for run in runs}
        if count and not others:
            without = np.sum([np.mean(runs, axis=0) for runs in blocks], axis=0).tolist()
            jackknife = (deviation(without) * (count - 1)) ** 2 / count
            parts.append((jackknife / len(first.tasks) ** 2, count - 1))
    value = sum(sign * one.mean for sign, one in terms)
    if not (total := sum(variance for variance, _ in parts)):
        return Estimate(value)
    freedom = 1 / sum((variance / total) ** 2 / free for variance, free in parts)  # Satterthwaite
    reach = math.sqrt(total) * float(special.stdtrit(freedom, 1 - TAIL))
    return Estimate(value, value - reach, value + reach)


def _on_all(tasks: Sequence[Mapping[Seeds, float] | Mapping[str, float]]) -> dict[Hashable, float]:
    scores: dict[Hashable, list[float]] = defaultdict(list)
    for task in tasks:
        for key, score in task.items():
            scores[key].append(score)
    return {key: fmean(its) for key, its in scores.items() if len(its) == len(tasks)}
