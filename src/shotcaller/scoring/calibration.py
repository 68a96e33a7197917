"""Whether a model is right as often as it says, and the one number that makes it so."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from shotcaller.scoring.records import Prediction

_BINS = 10
_LEAST_PROBABILITY = 1e-300


class Calibration(NamedTuple):
    """The confidence of some rows' answers against their accuracy. All shares are from 0 to 1."""

    rows: int
    confidence: float
    accuracy: float
    error: float  # the mean gap between the two, within ten equal bands of confidence


def confidence_of(prediction: Prediction) -> float | None:
    """The probability of the answer that it gives, if it has its options and their shares."""
    shares = dict(zip(prediction.options, prediction.probabilities, strict=False))
    return shares.get(prediction.prediction)


def calibration(predictions: Iterable[Prediction]) -> Calibration | None:
    """That of scored predictions, with the expected calibration error of Naeini et al. (2015).

    None if they have no probabilities.
    """
    pairs = [(said, p.correct) for p in predictions if (said := confidence_of(p)) is not None]
    if not pairs:
        return None
    said, right = np.array(pairs, dtype=float).T
    bands = np.minimum(said * _BINS, _BINS - 1).astype(int)
    error = np.abs(np.bincount(bands, said - right)).sum() / len(pairs)
    return Calibration(len(pairs), float(said.mean()), float(right.mean()), float(error))


def tempered(probabilities: Sequence[float], temperature: float) -> tuple[float, ...]:
    """The same order of probabilities, flatter above a temperature of 1 and sharper below."""
    if temperature == 1 or not probabilities:
        return tuple(probabilities)
    with np.errstate(divide="ignore"):
        return tuple(softmax(np.log(probabilities) / temperature).tolist())


def temperature_of(predictions: Iterable[Prediction]) -> float | None:
    """The one that suits scored predictions, of those that have the commonest number of options."""
    usable = [p for p in predictions if len(p.probabilities) > 1 and p.answers[0] in p.options]
    if not usable:
        return None
    width = np.bincount([len(p.options) for p in usable]).argmax()
    usable = [p for p in usable if len(p.options) == width]
    scores = np.log(np.maximum([p.probabilities for p in usable], _LEAST_PROBABILITY))
    return fit_temperature(scores, np.array([p.options.index(p.answers[0]) for p in usable]))


def fit_temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """The temperature that gives scores of rows x labels the least log loss (Guo et al. 2017).

    As in Laplace's rule, one more row counts as right and one as wrong, so that a few rows without
    a mistake do not give certainty.
    """
    rows, labels = scores.shape
    wanted = np.full(scores.shape, 1 / (rows + 2) / (labels - 1))
    wanted[np.arange(rows), targets] = (rows + 1) / (rows + 2)

    def loss(log_temperature: float) -> float:
        return float(-(wanted * log_softmax(scores / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 4), method="bounded").x))
