"""Confidence, against rows whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import softmax

from shotcaller.learners.linear import LinearHead
from shotcaller.scoring.calibration import calibration, temperature_of, tempered
from shotcaller.scoring.records import Prediction


def predicted(shares, right):
    given = "abc"[np.argmax(shares)]
    facts = {"answers": (right,), "options": tuple("abc"), "correct": given == right}
    return Prediction("", 0, 0, given, probabilities=tuple(shares), **facts)


def test_the_error_is_the_mean_gap_within_bands():
    sure = [predicted((0.95, 0.05, 0), right) for right in "aaab"]
    unsure = [predicted((0.25, 0.45, 0.3), "b")]
    expected = 5, (4 * 0.95 + 0.45) / 5, 0.8, (4 * (0.95 - 0.75) + (1 - 0.45)) / 5
    assert calibration(sure + unsure) == pytest.approx(expected)
    assert calibration([Prediction("", 0, 0, "free text")]) is None


@pytest.mark.parametrize("temperature", [0.3, 4])
def test_a_known_temperature_is_found_and_undone(temperature):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 3))
    true, said = softmax(scores, axis=1), softmax(scores * temperature, axis=1)
    rows = [predicted(its, rng.choice(list("abc"), p=p)) for its, p in zip(said, true, strict=True)]
    assert temperature_of(rows) == pytest.approx(temperature, rel=0.1)
    assert tempered(tuple(said[0]), temperature) == pytest.approx(true[0])


@pytest.mark.parametrize("C", [0.1, 10_000])
def test_a_head_is_as_sure_as_it_is_right_however_it_is_regularised(C):
    rng = np.random.default_rng(0)
    targets = rng.permutation(np.arange(4400) % 10)
    rows, labels = (
        rng.normal(size=(10, 60))[targets] / 3 + rng.normal(size=(4400, 60)),
        targets.astype(str),
    )
    plain, tuned = (
        LinearHead.fit(rows[:400], labels[:400], C, calibrated).probabilities(rows[400:])
        for calibrated in (False, True)
    )
    assert (plain.argmax(axis=1) == tuned.argmax(axis=1)).all()
    accuracy = (tuned.argmax(axis=1) == targets[400:]).mean()
    error = np.sqrt(accuracy * (1 - accuracy) / 400)  # of what the held-out rows can tell
    assert abs(tuned.max(axis=1).mean() - accuracy) < 3 * error
    assert abs(plain.max(axis=1).mean() - accuracy) > 0.15
