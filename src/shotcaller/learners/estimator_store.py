"""Storing a user's fitted estimator without a pickle, where skops can do so safely."""

import logging
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED

import numpy as np
import skops.io

from shotcaller.atomic import write_whole
from shotcaller.errors import ShotcallerError

log = logging.getLogger(__name__)

ESTIMATOR_FILE = "estimator.skops"
# Beyond skops' defaults. Trees stay out: their compiled code follows stored indices blindly.
_TRUSTED = [
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
]
# Where scikit-learn's neighbour, kernel and graph models keep their training rows.
_ROWS_KEPT_AS = {"_fit_X", "support_vectors_", "X_", "X_fit_", "X_train_", "component_indices_"}
_WORDS_OF_A_ROW = 5  # in a term, which is then a row or a telling part of one


def save_estimator(estimator: Any, folder: Path, sample_texts: Sequence[str]) -> bool:
    """Stores the estimator if it then loads safely, and answers the sample as it does now.

    Otherwise this writes nothing and returns False. The estimator stays as it is.
    """
    texts = list(sample_texts)
    try:
        copy = deepcopy(estimator)
        _slim_vectorizers(copy)
        content = skops.io.dumps(copy, compression=ZIP_DEFLATED)
        loaded = skops.io.loads(content, trusted=_TRUSTED)
        np.testing.assert_array_equal(loaded.predict(texts), estimator.predict(texts))
        if hasattr(estimator, "predict_proba"):
            np.testing.assert_allclose(loaded.predict_proba(texts), estimator.predict_proba(texts))
    except Exception as error:  # a user's object can fail in any way
        log.debug("skops cannot store the estimator: %s", error)
        return False
    write_whole(folder / ESTIMATOR_FILE, content)
    return True


def load_estimator(folder: Path) -> Any:
    """The estimator that `save_estimator` stored. A file with any other type in it is refused."""
    try:
        return skops.io.load(folder / ESTIMATOR_FILE, trusted=_TRUSTED)
    except Exception as error:  # skops, zipfile and each estimator have their own
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ShotcallerError(
            f"the estimator in {folder} does not load ({cause}): train or export it again"
        ) from error


def holds_rows(estimator: Any) -> bool:
    """Whether any part of a fitted estimator has single training rows, as text or as vectors."""
    for state in _states(estimator, set()):
        terms = [
            *state.get("vocabulary_", ()),
            *(t for c in state.get("categories_", ()) for t in c),
        ]
        is_long = (len(str(term).split()) >= _WORDS_OF_A_ROW for term in terms)
        if state.keys() & _ROWS_KEPT_AS or any(is_long):
            return True
    return False


def _slim_vectorizers(estimator: Any) -> None:
    """Drops what no prediction needs from every vectorizer inside it."""
    for state in _states(estimator, set()):
        for leftover in ("stop_words_", "_stop_words_id"):
            state.pop(leftover, None)
        if "vocabulary_" in state:  # skops would write a file for each NumPy integer
            state["vocabulary_"] = {term: int(at) for term, at in state["vocabulary_"].items()}


def _states(part: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    """The attributes of every object of scikit-learn's inside `part`."""
    if id(part) in seen:
        return
    seen.add(id(part))
    if type(part).__module__.startswith("sklearn.") and hasattr(part, "__dict__"):
        yield (part := vars(part))
    if isinstance(part, dict | list | tuple):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _states(inner, seen)
