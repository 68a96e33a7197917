"""A race of mixed learners, in which two have whole runs and three have slices too."""

import shutil
from collections import Counter
from pathlib import Path

import yaml

REVIEWS = Path(__file__).parents[2] / "examples/reviews/reviews.csv"


def fake(skill, epochs=0):
    return {"model": "fake", "model.arguments.skill": skill, "trainer.max_epochs": epochs}


CANDIDATES = {
    "tfidf": {"model": "tfidf"},
    "tuned": fake(0.3, epochs=1),
    "strong": fake(1.0),
    "middling": fake(0.6),
    "weak": fake(0.3),
}


def words_of_race(folder, plugin="tests.fake_learner"):
    """Puts the data and the field into the folder in which the command is to run."""
    shutil.copy(REVIEWS, folder)
    settings = {"model.device": "cpu", "selector.min_runs": 4, "selector.tolerance": 0.1}
    field = {"settings": settings, "candidates": CANDIDATES}
    (folder / "field.yaml").write_text(yaml.safe_dump(field))
    return ["reviews.csv", "field=field.yaml", f"plugins=[{plugin}]"]


def scores(result, kind):
    """By candidate and draw. It fails if any of that work counts twice, or gave no score."""
    places = Counter((one["candidate"], one["draw"]) for one in result[kind])
    assert set(places.values()) == {1}
    assert not [one for one in result[kind] if one["failure"]]
    return {(one["candidate"], one["draw"]): one["score"] for one in result[kind]}


def check_same_verdict(launched, alone):
    """Workers may do more work than the verdict needs, but none of that may bear on it."""

    def verdict(result):
        keys = "best", "stop_reason", "guaranteed", "confidence", "gap_bound", "not_ruled_out"
        standings = [(one["name"], one["estimate"], one["gap"]) for one in result["candidates"]]
        return {key: result[key] for key in (*keys, "leaders_draws", "about")}, standings

    assert (alone["best"], alone["guaranteed"]) == ("strong", True)
    assert verdict(launched) == verdict(alone)
    for kind in ("runs", "slices"):
        assert scores(launched, kind).items() >= scores(alone, kind).items()
    assert launched["test_mean"] == alone["test_mean"]
