"""What a task scores without any model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from shotcaller.results.metrics import score
from shotcaller.tasks.records import Example, Kind, Metric


def chance(metric: Metric, rows: Sequence[Example]) -> float:
    """The score of guessing among each row's options. Macro-F1 uses the expected counts."""
    if not all(row.options for row in rows):
        return 0.0
    if metric != "macro_f1":
        return fmean(
            fmean(score(metric, [option], [row.answers]) for option in row.options) for row in rows
        )
    gold = Counter(row.output.strip() for row in rows)
    guessed, hits = defaultdict[str, float](float), defaultdict[str, float](float)
    for row in rows:
        for option in map(str.strip, row.options):
            guessed[option] += 1 / len(row.options)
            hits[option] += (option == row.output.strip()) / len(row.options)
    return fmean(2 * hits[label] / (gold[label] + guessed[label]) for label in gold)


def majority(kind: Kind, metric: Metric, rows: Sequence[Example]) -> float:
    """The score of always giving the commonest answer; in multiple choice, its position."""
    if kind == "multi-choice" and all(row.options for row in rows):
        positions = Counter(
            position
            for row in rows
            for position, option in enumerate(row.options)
            if option.strip() == row.output.strip()
        )
        commonest = max(sorted(positions), key=positions.__getitem__, default=0)
        guesses = [row.options[min(commonest, len(row.options) - 1)] for row in rows]
    else:
        labels = Counter(row.output.strip() for row in rows)
        guesses = [max(sorted(labels), key=labels.__getitem__)] * len(rows)
    return score(metric, guesses, [row.answers for row in rows])
