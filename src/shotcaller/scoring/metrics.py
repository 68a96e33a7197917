"""Task metrics. Each takes the predictions and each row's right answers; higher is better."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from shotcaller.errors import ShotcallerError
from shotcaller.plugins import describe_fault, find, register
from shotcaller.scoring.answers import words


class MetricError(ShotcallerError):
    """A metric gave no score for these rows."""


def score(metric: str, predictions: Sequence[str], answers: Sequence[Sequence[str]]) -> float:
    """The score by the metric that is registered under this name."""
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
    return words(prediction) == words(answer)


def _shared_words(prediction: str, answer: str) -> float:
    guessed, right = Counter(words(prediction)), Counter(words(answer))
    return 2 * (guessed & right).total() / (guessed.total() + right.total())


# The metrics that are a mean over rows, each with how it compares a prediction with one answer.
ROW_METRICS = {"accuracy": _same_text, "exact_match": _same_words, "token_f1": _shared_words}


def _mean_of_best(
    compare: Callable[[str, str], float], predictions: list[str], answers: list[list[str]]
) -> float:
    rows = zip(predictions, answers, strict=True)
    return fmean(max(compare(guess, answer) for answer in right) for guess, right in rows)


def _finite(value: object) -> float | None:
    """NumPy's and torch's scalars count as numbers, and text does not."""
    try:
        return float(value) if math.isfinite(value) else None  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
