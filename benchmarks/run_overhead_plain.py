"""The other side of run_overhead.py: its fits and predictions with scikit-learn alone.

For each learner and split, as in a run: a fit that is scored on the Dev rows, and a fit on all rows
outside Test that is scored on Test. Each fit gets a temperature by cross-validation in five folds.
Every text is embedded once, and BLAS has one thread, which is its fastest on such small fits.
"""

import csv
import json
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits


def fit_tfidf(texts, labels, is_final):
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    svm = LinearSVC(dual=True, tol=0.01, max_iter=10_000, random_state=0)
    model = make_pipeline(make_union(words, characters), svm).fit(texts, labels)
    svm.coef_[np.abs(svm.coef_) < 0.01] = 0
    return model


def fit_head(vectors, labels, is_final):
    regression = LogisticRegression(C=100, tol=1e-8 if is_final else 1e-5, max_iter=10_000)
    return make_pipeline(StandardScaler(with_std=False), regression).fit(vectors, labels)


def temperature(fit, inputs, labels):
    """The one with the least log loss on about 500 held-out rows."""
    folds = np.array([np.sum(labels[:n] == label) % 5 for n, label in enumerate(labels)])
    margins, right = [], []
    for held in (folds == fold for fold in range(5)):
        if len(right) < 500:
            margins += [*fit(inputs[~held], labels[~held], False).decision_function(inputs[held])]
            right += [*labels[held]]
    margins = np.array(margins)

    def loss(logarithm):
        return -log_softmax(margins / np.exp(logarithm), axis=1)[range(len(right)), right].sum()

    return np.exp(minimize_scalar(loss, bounds=(-3, 4), method="bounded").x)


def accuracy(fit, inputs, labels, learned, asked):
    margins = fit(inputs[learned], labels[learned], True).decision_function(inputs[asked])
    probabilities = softmax(margins / temperature(fit, inputs[learned], labels[learned]), axis=1)
    return np.mean(probabilities.argmax(axis=1) == labels[asked])


def main(encoder, file, splits, out):
    with file.open(encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines))
    texts = np.array([row["text"] for row in rows], dtype=object)
    labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
    test = [n for n, row in enumerate(rows) if row["split"] == "test"]
    vectors = encoder.encode(list(texts)).astype(np.float64)
    with threadpool_limits(1, "blas"):
        scores = [
            [accuracy(fit, inputs, labels, *pair) for pair in ((train, dev), (every, test))]
            for fit, inputs in ((fit_tfidf, texts), (fit_head, vectors))
            for train, dev, every in json.loads(splits.read_bytes())
        ]
    out.write_text(json.dumps(scores))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The number of unique classes")
    minilm = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    if sys.argv[1] != "--only-load":
        main(minilm, *map(Path, sys.argv[1:]))
