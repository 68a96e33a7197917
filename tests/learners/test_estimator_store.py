"""A user's estimator is stored only if it comes back safely, and the same."""

from zipfile import ZipFile

import numpy as np
import pytest
import skops.io
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from shotcaller.errors import ShotcallerError
from shotcaller.learners.estimator_store import ESTIMATOR_FILE, load_estimator, save_estimator

TEXTS = [f"{word} film number{n}" for n in range(100) for word in ("good", "bad")]
LABELS = ["yes", "no"] * 100


class Mine:
    def fit(self, texts, labels):
        return self

    def predict(self, texts):
        return ["yes"] * len(texts)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(TfidfVectorizer(), LinearSVC()),
        make_pipeline(TfidfVectorizer(max_features=90), LogisticRegression()),
        make_pipeline(TfidfVectorizer(), SelectKBest(chi2), MultinomialNB()),
        CalibratedClassifierCV(make_pipeline(TfidfVectorizer(max_features=90), LinearSVC()), cv=2),
    ],
)
def test_a_pipeline_comes_back_without_leftovers(estimator, tmp_path):
    assert save_estimator(estimator.fit(TEXTS, LABELS), tmp_path, TEXTS[:4])
    np.testing.assert_array_equal(load_estimator(tmp_path).predict(TEXTS), estimator.predict(TEXTS))
    with ZipFile(tmp_path / ESTIMATOR_FILE) as archive:
        assert len(archive.namelist()) < 40
        assert b"stop_words_" not in archive.read("schema.json")


@pytest.mark.parametrize(
    "estimator",
    [
        Mine(),
        make_pipeline(
            TfidfVectorizer(tokenizer=lambda text: text.split(), token_pattern=None), LinearSVC()
        ),
        make_pipeline(TfidfVectorizer(), DecisionTreeClassifier()),
        DummyClassifier(strategy="uniform"),
    ],
)
def test_what_is_unsafe_or_answers_otherwise_leaves_nothing(estimator, tmp_path):
    assert not save_estimator(estimator.fit(TEXTS, LABELS), tmp_path / "new", TEXTS)
    assert list(tmp_path.iterdir()) == []


def test_a_type_is_not_trusted_because_the_file_names_it(tmp_path):
    skops.io.dump(Mine(), tmp_path / ESTIMATOR_FILE)
    with pytest.raises(ShotcallerError, match=r"Untrusted.*Mine"):
        load_estimator(tmp_path)
