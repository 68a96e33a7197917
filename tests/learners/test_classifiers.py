"""The linear head and the TF-IDF model, against scikit-learn's own answers."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from shotcaller.errors import ShotcallerError
from shotcaller.learners.linear import LinearHead
from shotcaller.learners.tfidf_model import TfidfModel

ODD_TEXTS = ["", " \n", "\ud800", "???", "never seen"]


def clusters(labels):
    rng, targets = np.random.default_rng(0), np.arange(60) % labels
    features = normalize(rng.normal(size=(60, 8)) + 2 * np.eye(8)[targets] + 1)
    return features, [f"label {target}" for target in targets]


def noisy_rows(count, labels, seed):
    """Texts in which a third of the words tell of the label."""
    rng, targets = np.random.default_rng(seed), np.arange(count) % labels
    words = ["".join(word) for word in np.random.default_rng(0).choice(list("abcdefgh"), (100, 5))]
    own = rng.integers(10, size=(count, 5)) + 10 * targets[:, None]
    chosen = np.where(rng.random((count, 5)) < 1 / 3, own, rng.integers(100, size=(count, 5)))
    return [" ".join(words[at] for at in row) for row in chosen], [str(each) for each in targets]


@pytest.mark.parametrize("labels", [2, 5])
def test_the_head_is_logistic_regression_at_any_scale_and_in_any_order(labels, tmp_path):
    features, names = clusters(labels)
    reference = LogisticRegression(C=100, solver="newton-cg", tol=1e-10).fit(features, names)
    head = LinearHead.fit(30 * features[::-1], names[::-1])
    assert head.labels == tuple(reference.classes_)
    found = head.probabilities(30 * features)
    np.testing.assert_allclose(found, reference.predict_proba(features), atol=1e-5)
    head.save(tmp_path)
    np.testing.assert_array_equal(LinearHead.load(tmp_path).probabilities(30 * features), found)


def test_the_head_takes_one_label_one_row_of_each_and_no_rows_to_predict():
    assert LinearHead.fit(np.eye(2), ["a", "a"]).probabilities(np.eye(2)).tolist() == [[1], [1]]
    head = LinearHead.fit(np.eye(30), [f"{n:02}\ud800" for n in range(30)])
    assert head.probabilities(np.eye(30)).argmax(axis=1).tolist() == list(range(30))
    assert head.probabilities(np.empty((0, 0))).shape == (0, 30)


def test_a_saved_head_needs_no_heavy_library(tmp_path):
    LinearHead.fit(np.eye(2), ["a", "b"]).save(tmp_path)
    code = (
        "import sys, pathlib, numpy; from shotcaller.learners.linear import LinearHead;"
        "LinearHead.load(pathlib.Path(sys.argv[1])).probabilities(numpy.eye(2));"
        "assert not {'sklearn', 'scipy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_bad_input_is_explained(tmp_path):
    with pytest.raises(ShotcallerError, match="at least one row"):
        TfidfModel.fit([], [])
    with pytest.raises(ShotcallerError, match="not finite"):
        LinearHead.fit(np.full((2, 2), np.nan), ["a", "b"])
    with pytest.raises(ShotcallerError, match="takes 2 features, not 3"):
        LinearHead.fit(np.eye(2), ["a", "b"]).probabilities(np.eye(3))
    for kind in (LinearHead, TfidfModel):
        with pytest.raises(ShotcallerError, match="does not load"):
            kind.load(tmp_path)


@pytest.mark.parametrize("labels", [2, 6])
def test_tfidf_predicts_as_the_pipeline_does_and_is_as_sure_as_it_is_right(labels):
    rows, (texts, answers) = noisy_rows(300, labels, 1), noisy_rows(1000, labels, 2)
    features = make_union(
        TfidfVectorizer(sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True),
    )
    expected = make_pipeline(features, LinearSVC()).fit(*rows).predict(texts)
    model = TfidfModel.fit(*rows)
    probabilities = model.probabilities(texts)
    predicted = np.array(model.labels)[probabilities.argmax(axis=1)]
    assert np.mean(predicted == expected) > 0.98
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(predicted == answers), abs=0.05
    )


def test_tfidf_ignores_the_order_of_rows():
    texts, labels = noisy_rows(40, 3, 1)
    first, second = TfidfModel.fit(texts, labels), TfidfModel.fit(texts[::-1], labels[::-1])
    np.testing.assert_array_equal(first.probabilities(texts), second.probabilities(texts))


@pytest.mark.parametrize(
    ("texts", "labels"),
    [(["x", "y"], "aa"), (["x", "y"], "ab"), (["", " "], "ab"), (ODD_TEXTS, "aabc\ud800")],
)
def test_tfidf_fits_and_reloads_odd_rows(texts, labels, tmp_path):
    model = TfidfModel.fit(texts, list(labels))
    model.save(tmp_path)
    loaded, probabilities = TfidfModel.load(tmp_path), model.probabilities(ODD_TEXTS + texts)
    assert loaded.labels == model.labels == tuple(sorted(set(labels)))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(loaded.probabilities(ODD_TEXTS + texts), probabilities)
    assert len(model.labels) == 1 or probabilities.max() < 0.9
    assert model.probabilities([]).shape == (0, len(model.labels))


def test_tfidf_reads_text_without_spaces():
    model = TfidfModel.fit(
        ["今天天气很好", "明天会下雨吗", "播放一首歌", "我想听音乐"], list("aabb")
    )
    assert model.probabilities(["后天下雨", "放点音乐"]).argmax(axis=1).tolist() == [0, 1]
