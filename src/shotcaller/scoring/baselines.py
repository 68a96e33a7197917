"""What a task scores without any model. None where a user's metric has no score for that."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from shotcaller.data.records import Example, Kind, Metric
from shotcaller.hashing import seeded_rng
from shotcaller.scoring.metrics import ROW_METRICS, MetricError, is_built_in, score

_GUESSED_ROWS = 20_000  # over all rounds, for a standard error of under a point
_MOST_ROUNDS = 1000


def chance(metric: Metric, rows: Sequence[Example]) -> float | None:
    """The score of guessing among each row's options, or of giving no answer if there are none."""
    if not all(row.options for row in rows):
        return 0.0 if is_built_in(metric) else _score_if_any(metric, [""] * len(rows), rows)
    if compare := ROW_METRICS.get(metric):
        return fmean(
            fmean(max(compare(option, answer) for answer in row.answers) for option in row.options)
            for row in rows
        )
    return _expected_macro_f1(rows) if metric == "macro_f1" else _by_guessing(metric, rows)


def majority(kind: Kind, metric: Metric, rows: Sequence[Example]) -> float | None:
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
        label = max(sorted(labels), key=labels.__getitem__)
        guesses = [next(row.output for row in rows if row.output.strip() == label)] * len(rows)
    return _score_if_any(metric, guesses, rows)


def _expected_macro_f1(rows: Sequence[Example]) -> float:
    """From the expected counts of guesses and hits."""
    gold = Counter(row.output.strip() for row in rows)
    guessed, hits = defaultdict[str, float](float), defaultdict[str, float](float)
    for row in rows:
        for option in map(str.strip, row.options):
            guessed[option] += 1 / len(row.options)
            hits[option] += (option == row.output.strip()) / len(row.options)
    return fmean(2 * hits[label] / (gold[label] + guessed[label]) for label in gold)


def _by_guessing(metric: Metric, rows: Sequence[Example]) -> float | None:
    """The mean over seeded rounds of guesses, which asks nothing of the metric's form."""
    rng, counts, scores = seeded_rng(0, "chance"), [len(row.options) for row in rows], []
    for _ in range(min(_GUESSED_ROWS // len(rows) + 1, _MOST_ROUNDS)):
        guesses = [row.options[i] for row, i in zip(rows, rng.integers(counts), strict=True)]
        if (value := _score_if_any(metric, guesses, rows)) is not None:
            scores.append(value)
    return fmean(scores) if scores else None


def _score_if_any(metric: Metric, guesses: list[str], rows: Sequence[Example]) -> float | None:
    try:
        return score(metric, guesses, [row.answers for row in rows])
    except MetricError:  # A correlation, for one, is undefined for a constant guess.
        return None


def majority_warning(low: float | None, high: float | None, baseline: float | None) -> str | None:
    """A sentence, if a Test interval with these ends is not wholly above the majority baseline."""
    if low is None or high is None or baseline is None or low > baseline:
        return None
    return (
        f"The Test interval {'includes' if high >= baseline else 'lies below'} the majority "
        "baseline, so the result does not show a gain over always giving the commonest answer."
    )
