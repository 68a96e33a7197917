"""Task metrics, and what a task scores by them without any model.

A metric takes the predictions and each row's right answers; higher is better. A user's metric by
which right answers score above 1 counts in points, as a percentage does, and is divided by 100.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from statistics import fmean
from typing import Any

from shotcaller.data.records import Example, Kind, Metric
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import seeded_rng
from shotcaller.plugins import describe_fault, find, register
from shotcaller.scoring.answers import has_notation, words

_GUESSED_ROWS = 20_000  # in all rounds of `chance`, for a standard error of under a point
_MOST_ROUNDS = 1000
_TRIED_ROWS = 300  # on which a user's metric is tried
_TRIED_ALIKE = 10  # of those, with the same answer
_ONE = 1.001  # with room for rounding

_in_points: dict[Any, bool] = {}  # by function


class MetricError(ShotcallerError):
    """A metric gave no score for these rows."""


def score(metric: str, predictions: Sequence[str], answers: Sequence[Sequence[str]]) -> float:
    """The score by the metric that is registered under this name, with 1 for 100 points."""
    value = _call(metric, predictions, answers)
    if is_built_in(metric) or not value:
        return value
    function = find("metric", metric).code
    if function not in _in_points:
        best = value
        with suppress(MetricError):
            best = max(value, _call(metric, [right[0] for right in answers], answers))
        _in_points[function] = best > _ONE
    return value / 100 if _in_points[function] else value


def try_metric(metric: str, rows: Iterable[Example]) -> bool:
    """Raises unless a user's metric prefers right answers to wrong. Says if it counts in points."""
    seen, tried = Counter[str](), list[Example]()
    for row in rows:
        seen[row.output] += 1
        if seen[row.output] <= _TRIED_ALIKE and len(tried) < _TRIED_ROWS:
            tried.append(row)
    return bool(tried) and _try(metric, find("metric", metric).code, tuple(tried))


@lru_cache(maxsize=256)
def _try(metric: str, function: Any, rows: tuple[Example, ...]) -> bool:
    answers, outputs = [row.answers for row in rows], [row.output for row in rows]
    best, wrong = _call(metric, outputs, answers), []
    swapped = [_wrong_answer(row, outputs[place:] + outputs) for place, row in enumerate(rows)]
    # A metric of form, such as valid JSON, likes another row's answer, but not none at all.
    for guesses in [swapped] if all(row.options for row in rows) else [swapped, [""] * len(rows)]:
        with suppress(MetricError):
            wrong.append(_call(metric, guesses, answers))
    if wrong and best <= min(wrong):
        raise MetricError(
            f"the metric {metric} gives the right answers {best:.4g} and wrong ones "
            f"{min(wrong):.4g}: mend it so that higher is better (it gets a list of right answers "
            "for each row), or choose another metric"
        )
    return _in_points.setdefault(function, best > _ONE)


def _wrong_answer(row: Example, outputs: Sequence[str]) -> str:
    right = {answer.strip() for answer in row.answers}
    others = [*(text for text in outputs if not row.options or text in row.options), *row.options]
    return next((text for text in others if text.strip() not in right), "?")


def _call(metric: str, predictions: Sequence[str], answers: Sequence[Sequence[str]]) -> float:
    function = find("metric", metric).code
    try:
        value = function(list(predictions), [list(right) for right in answers])
    except (Exception, SystemExit) as error:
        raise MetricError(
            f"the metric {metric} failed ({describe_fault(error)}): mend it, or choose another"
        ) from error
    if (number := _finite(value)) is None:
        shown = " ".join(repr(value).split())[:60]
        raise MetricError(f"the metric {metric} returned {shown}: make it return a finite number")
    return number


def is_built_in(metric: str) -> bool:
    """Whether it is one of those below, which all lie in [0, 1]."""
    return metric == "macro_f1" or metric in ROW_METRICS


@register("metric", "macro_f1")
def macro_f1(predictions: list[str], answers: list[list[str]]) -> float:
    """The mean F1 over the labels that occur in the gold rows."""
    gold, guessed, hits = Counter[str](), Counter[str](), Counter[str]()
    for prediction, labels in zip(predictions, answers, strict=True):
        guess, right = prediction.strip(), [label.strip() for label in labels]
        gold[guess if guess in right else right[0]] += 1
        guessed[guess] += 1
        hits[guess] += guess in right
    return fmean(2 * hits[label] / (gold[label] + guessed[label]) for label in gold)


@register("metric", "accuracy")
def accuracy(predictions: list[str], answers: list[list[str]]) -> float:
    """The share of predictions that are a right answer, outer spaces apart."""
    return _mean_of_best(_same_text, predictions, answers)


@register("metric", "exact_match")
def exact_match(predictions: list[str], answers: list[list[str]]) -> float:
    """The share of predictions that have the words of a right answer."""
    return _mean_of_best(_same_words, predictions, answers)


@register("metric", "token_f1")
def token_f1(predictions: list[str], answers: list[list[str]]) -> float:
    """The mean F1 between a prediction's words and those of its closest right answer."""
    return _mean_of_best(_shared_words, predictions, answers)


def _same_text(prediction: str, answer: str) -> float:
    return prediction.strip() == answer.strip()


def _same_words(prediction: str, answer: str) -> float:
    notation = has_notation(answer)
    return words(prediction, notation) == words(answer, notation)


def _shared_words(prediction: str, answer: str) -> float:
    notation = has_notation(answer)
    guessed, right = Counter(words(prediction, notation)), Counter(words(answer, notation))
    return 2 * (guessed & right).total() / (guessed.total() + right.total())


# The metrics that are a mean over rows, each with how it compares a prediction with one answer.
ROW_METRICS = {"accuracy": _same_text, "exact_match": _same_words, "token_f1": _shared_words}


def _mean_of_best(
    compare: Callable[[str, str], float], predictions: list[str], answers: list[list[str]]
) -> float:
    return fmean(row_scores(compare, predictions, answers))


def row_scores(
    compare: Callable[[str, str], float],
    predictions: Sequence[str],
    answers: Sequence[Sequence[str]],
) -> list[float]:
    """What each row gets by one of `ROW_METRICS`: the score of its closest right answer."""
    rows = zip(predictions, answers, strict=True)
    return [max(compare(guess, answer) for answer in right) for guess, right in rows]


def _finite(value: object) -> float | None:
    """NumPy's and torch's scalars count as numbers, and text does not."""
    try:
        return float(value) if math.isfinite(value) else None  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None


def chance(metric: Metric, rows: Sequence[Example]) -> float | None:
    """The score of guessing among each row's options, or of giving no answer if there are none.

    This baseline and the next are None where a user's metric has no score for them.
    """
    if not all(row.options for row in rows):
        return 0.0 if is_built_in(metric) else _score_if_any(metric, [""] * len(rows), rows)
    if compare := ROW_METRICS.get(metric):
        # The rows of one label are all alike in this.
        of_row = cache(lambda its, right: fmean(row_scores(compare, its, [right] * len(its))))
        return fmean(of_row(row.options, row.answers) for row in rows)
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


def majority_warning(ends: Sequence[float] | None, baseline: float | None) -> str | None:
    """A sentence, if a Test interval with these ends is not wholly above the majority baseline."""
    if not ends or baseline is None or ends[0] > baseline:
        return None
    return (
        f"The Test interval {'includes' if ends[1] >= baseline else 'lies below'} the majority "
        "baseline, so the result does not show a gain over always giving the commonest answer."
    )
