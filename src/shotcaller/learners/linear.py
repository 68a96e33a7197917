"""A linear classifier of feature vectors, kept as plain arrays."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from threadpoolctl import ThreadpoolController

from shotcaller.atomic import write_whole
from shotcaller.errors import DivergedError, ShotcallerError

_thread_pools = cache(ThreadpoolController)  # finding them takes a tenth of a small fit's time
_FOLDS = 5
_ENOUGH_HELD_OUT = 500  # to fit one number


@dataclass(frozen=True, eq=False)
class LinearHead:
    """Multinomial logistic regression. Only fitting needs scikit-learn."""

    labels: tuple[str, ...]
    weights: np.ndarray  # features x labels
    bias: np.ndarray

    @classmethod
    def fit(
        cls, features: np.ndarray, labels: Sequence[str], C: float = 100, calibrated: bool = False
    ) -> Self:
        """Learns from one row of `features` for each label. A smaller `C` regularises more.

        Features are scaled to a root-mean-square length of 1, so that `C` means the same whether
        or not an encoder normalises. The weights take in that scale. If `calibrated`, they also
        take in a cross-validated temperature, which needs features that owe nothing to the labels.
        """
        names, targets = number_labels(labels, len(features))
        rows = _finite(features)
        if len(names) == 1:
            return cls(names, np.zeros((rows.shape[1], 1)), np.zeros(1))

        def scores(learned: np.ndarray, asked: np.ndarray) -> np.ndarray:
            weights, bias = _regression(rows[learned], targets[learned], C, tolerance=1e-5)
            return np.asarray(rows[asked] @ weights + bias)

        temperature = held_out_temperature(targets, scores) if calibrated else 1.0
        weights, bias = _regression(rows, targets, C, tolerance=1e-8)
        return cls(names, weights / temperature, bias / temperature)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Rows x labels."""
        if not len(features):
            return np.empty((0, len(self.labels)))
        if features.shape[1] != len(self.weights):
            raise ShotcallerError(
                f"the head takes {len(self.weights)} features, not {features.shape[1]}: "
                "use the encoder that it was fitted on"
            )
        return softmax(_finite(features) @ self.weights + self.bias)

    def save(self, folder: Path) -> None:
        """Writes head.safetensors and head.json."""
        write_whole(folder / "head.safetensors", save({"weights": self.weights, "bias": self.bias}))
        write_whole(folder / "head.json", json.dumps({"labels": self.labels}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The head that `save` wrote."""
        with reading_classifier(folder):
            labels = json.loads((folder / "head.json").read_bytes())["labels"]
            return cls(tuple(labels), **load_file(folder / "head.safetensors"))


def _regression(
    rows: np.ndarray, targets: np.ndarray, C: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import LogisticRegression  # noqa: PLC0415

    labels = targets.max() + 1
    weights, bias = np.zeros((rows.shape[1], labels)), np.zeros(labels)
    # The bias is not penalised, so centring leaves the optimum, and reaches it sooner.
    centre, length = rows.mean(axis=0), np.sqrt(np.square(rows).sum(axis=1).mean()) or 1
    model = LogisticRegression(C=C, tol=tolerance, max_iter=10_000)
    fit_quietly(model, (rows - centre) / length, targets)
    fitted = slice(-len(model.coef_), None)  # of two labels, only the second has weights
    weights[:, fitted] = model.coef_.T / length
    bias[fitted] = model.intercept_ - centre @ weights[:, fitted]
    return weights, bias


def held_out_temperature(
    targets: np.ndarray, scores: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> float:
    """The temperature that suits a classifier's scores of rows that it has not learned.

    `scores` takes a mask of the rows to learn and one of those to score, and gives rows x labels.
    """
    from shotcaller.scoring.calibration import fit_temperature  # noqa: PLC0415 (it imports SciPy)

    order = np.argsort(targets, kind="stable")
    # By place within the label, so that a fold leaves labels of equal size equal.
    folds = np.empty_like(targets)
    folds[order] = (
        np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    ) % _FOLDS
    can_go, masks = np.bincount(targets)[targets] > 1, list[np.ndarray]()
    for fold in np.unique(folds[can_go]):
        if np.sum(masks) < _ENOUGH_HELD_OUT:
            masks.append(can_go & (folds == fold))
    if not masks:  # With one row of each label, only Laplace's rule tempers the confidence.
        return fit_temperature(scores(~can_go, ~can_go), targets)
    found = np.vstack([scores(~held, held) for held in masks])
    return fit_temperature(found, np.hstack([targets[held] for held in masks]))


def number_labels(labels: Sequence[str], rows: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels in sorted order, and each row's place among them."""
    if not rows or rows != len(labels):
        raise ShotcallerError(
            f"a classifier cannot learn from {rows} rows with {len(labels)} labels: "
            "give it at least one row, and one label for each"
        )
    places = {name: place for place, name in enumerate(sorted(set(labels)))}
    return tuple(places), np.array([places[label] for label in labels])


def fit_quietly(model: Any, features: Any, targets: np.ndarray) -> None:
    """Fits without scikit-learn's warning that so few rows for each label look like regression."""
    # The threads of NumPy's and of SciPy's BLAS wait for each other, at several times the cost.
    with warnings.catch_warnings(), _thread_pools().limit(limits=1, user_api="blas"):
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(features, targets)


def softmax(scores: np.ndarray) -> np.ndarray:
    """Each row of scores as probabilities."""
    odds: np.ndarray = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


@contextmanager
def reading_classifier(folder: Path) -> Iterator[None]:
    """Explains a missing or damaged file of a saved classifier."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ShotcallerError(
            f"the classifier in {folder} does not load ({error}): train or export it again"
        ) from error


def _finite(features: np.ndarray) -> np.ndarray:
    if not np.isfinite(features).all():
        raise DivergedError(
            "the encoder's vectors are not finite: lower the learning rate, or use float32"
        )
    return np.asarray(features, dtype=np.float64)
