"""Word and character TF-IDF features, a linear SVM, and probabilities fitted on held-out rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from shotcaller.atomic import write_whole
from shotcaller.hashing import digest
from shotcaller.learners.classifier import Classifier, Guess
from shotcaller.learners.linear import (
    fit_quietly,
    held_out_temperature,
    number_labels,
    reading_classifier,
    softmax,
)
from shotcaller.learners.texts import without_surrogates

# Chosen by cross-validation on training rows. Single characters are the words of Chinese.
_TERMS: dict[str, dict[str, Any]] = {
    "words": {"token_pattern": r"\w+|[^\w\s]"},
    "characters": {"analyzer": "char_wb", "ngram_range": (1, 4)},
}
_C = 1.0
_MOST_TERMS = 50_000  # of each kind
_LEAST_WEIGHT = 0.01  # smaller ones would fill the file, and decide next to nothing
_BLANK = "\N{SYMBOL FOR NULL}"  # stands for an empty text, so that no vocabulary is empty


@dataclass(frozen=True, eq=False)
class TfidfModel(Classifier):
    """A classifier of texts. Its probabilities are the softmax of margins over a temperature."""

    vectorizers: dict[str, TfidfVectorizer]
    weights: sparse.csc_array  # terms x labels
    bias: np.ndarray
    labels: tuple[str, ...] = ()
    temperature: float = 1.0

    @classmethod
    def fit(cls, texts: Sequence[str], labels: Sequence[str]) -> Self:
        """Learns from the rows, whose order makes no difference."""
        names, targets = number_labels(labels, len(texts))
        order = sorted(range(len(texts)), key=lambda row: (targets[row], digest(texts[row])))
        rows, targets = np.array(texts, dtype=object)[order], targets[order]
        model = cls._fit_margins(names, rows, targets)
        if len(names) == 1:
            return model

        def margins(learned: np.ndarray, asked: np.ndarray) -> np.ndarray:
            return cls._fit_margins(names, rows[learned], targets[learned])._margins(rows[asked])

        return replace(model, temperature=held_out_temperature(targets, margins))

    @classmethod
    def _fit_margins(cls, names: tuple[str, ...], texts: np.ndarray, targets: np.ndarray) -> Self:
        vectorizers = {kind: _vectorizer(kind) for kind in _TERMS}
        features = sparse.hstack([each.fit_transform(texts) for each in vectorizers.values()])
        weights, bias = np.zeros((1, features.shape[1])), np.zeros(1)
        if len(names) > 1:
            svm = LinearSVC(C=_C, dual=True, tol=0.01, max_iter=10_000, random_state=0)
            fit_quietly(svm, features, targets)
            weights, bias = svm.coef_, svm.intercept_
        if len(names) == 2:
            weights, bias = np.vstack([-weights, weights]), np.hstack([-bias, bias])
        weights[np.abs(weights) < _LEAST_WEIGHT] = 0
        return cls(vectorizers, sparse.csc_array(weights.T, dtype=np.float32), bias, names)

    def guess(self, texts: Sequence[str]) -> list[Guess]:
        return self.likeliest(self.probabilities(texts))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """Rows x labels. The most probable label is the SVM's prediction."""
        if not len(texts):
            return np.empty((0, len(self.labels)))
        return softmax(self._margins(texts) / self.temperature)

    def _margins(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        features = sparse.hstack([each.transform(texts) for each in self.vectorizers.values()])
        return np.asarray((features @ self.weights).toarray() + self.bias)

    def save(self, folder: Path) -> None:
        """Writes tfidf.safetensors, and tfidf.json, which holds words of the training rows."""
        arrays = {part: getattr(self.weights, part) for part in ("data", "indices", "indptr")}
        arrays |= {f"idf.{kind}": each.idf_ for kind, each in self.vectorizers.items()}
        write_whole(folder / "tfidf.safetensors", save({**arrays, "bias": self.bias}))
        terms = {
            kind: list(each.get_feature_names_out()) for kind, each in self.vectorizers.items()
        }
        facts = {"labels": self.labels, "temperature": self.temperature, "terms": terms}
        write_whole(folder / "tfidf.json", json.dumps(facts, separators=(",", ":")))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The model that `save` wrote."""
        with reading_classifier(folder):
            facts = json.loads((folder / "tfidf.json").read_bytes())
            arrays = load_file(folder / "tfidf.safetensors")
            vectorizers = {kind: _vectorizer(kind, facts["terms"][kind]) for kind in _TERMS}
            for kind, each in vectorizers.items():
                each.idf_ = arrays[f"idf.{kind}"]
            labels = tuple(facts["labels"])
            shape = (sum(map(len, facts["terms"].values())), len(labels))
            weights = sparse.csc_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape)
            weights.check_format()  # SciPy's products follow the indices blindly
            return cls(vectorizers, weights, arrays["bias"], labels, facts["temperature"])


def _vectorizer(kind: str, terms: list[str] | None = None) -> TfidfVectorizer:
    return TfidfVectorizer(
        preprocessor=lambda text: without_surrogates(text).strip().lower() or _BLANK,
        sublinear_tf=True,
        max_features=_MOST_TERMS,
        vocabulary=terms,
        **_TERMS[kind],
    )
