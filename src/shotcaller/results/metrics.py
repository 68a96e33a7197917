"""Task metrics. Each takes the predictions and each row's right answers, and lies in [0, 1]."""

import re
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from statistics import fmean

from shotcaller.tasks.records import Metric

Answers = Sequence[str]

_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NUMBER = re.compile(
    r"""[(\["'$]*
    ([-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d{1,3})?)
    [)\]"'%.,;:!?]*""",
    re.VERBOSE,
)


def score(metric: Metric, predictions: Sequence[str], answers: Sequence[Answers]) -> float:
    rows = list(zip(predictions, answers, strict=True))
    if metric == "macro_f1":
        return _macro_f1(rows)
    match = _ROW_METRICS[metric]
    return fmean(max(match(guess, answer) for answer in right) for guess, right in rows)


def _macro_f1(rows: Sequence[tuple[str, Answers]]) -> float:
    """The mean F1 over the labels that occur in the gold rows."""
    gold, guessed, hits = Counter[str](), Counter[str](), Counter[str]()
    for prediction, answers in rows:
        guess, right = prediction.strip(), [answer.strip() for answer in answers]
        gold[guess if guess in right else right[0]] += 1
        guessed[guess] += 1
        hits[guess] += guess in right
    return fmean(2 * hits[label] / (gold[label] + guessed[label]) for label in gold)


def _words(text: str) -> list[str | Decimal]:
    """SQuAD's normalisation, except that numbers keep their value: 3.5 is 3.50, and not 35."""
    words: list[str | Decimal] = []
    for word in text.lower().replace("\N{MINUS SIGN}", "-").split():
        if number := _NUMBER.fullmatch(word):
            words.append(Decimal(number[1].replace(",", "")))
        else:
            words += _ARTICLES.sub(" ", word.translate(_NO_PUNCTUATION)).split()
    # Otherwise "A", "*" and no answer at all would match one another.
    return words or [text.strip().lower()]


def _token_f1(prediction: str, answer: str) -> float:
    guessed, right = Counter(_words(prediction)), Counter(_words(answer))
    return 2 * (guessed & right).total() / (guessed.total() + right.total())


_ROW_METRICS: Mapping[Metric, Callable[[str, str], float]] = {
    "accuracy": lambda prediction, answer: prediction.strip() == answer.strip(),
    "exact_match": lambda prediction, answer: _words(prediction) == _words(answer),
    "token_f1": _token_f1,
}
