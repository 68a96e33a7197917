"""Reports and comparisons of learners that are not language models."""

from dataclasses import replace

import pytest

from shotcaller.report import side_by_side
from shotcaller.report.names import short_names
from shotcaller.runs.settings import RunSettings
from shotcaller.scoring.comparing import compare_runs
from shotcaller.store.details import Details
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.study.held_out import read_held_out
from shotcaller.study.logged import LoggedCandidates
from tests.evaluation.test_comparing import task
from tests.report.conftest import split_result
from tests.report.test_report_command import TEST, UNTUNED, page_text

CLASSIFIER = {"curve": (0.5,), "learner": "embedding", "fitted": "true"}
ENCODER = "all-MiniLM-L6-v2 fine-tuned optim.lr=0.0001"
PLAIN = "flan-t5-small untuned"


def held_out(lab, *run_ids):
    return read_held_out(Details(lab.store), "winner", run_ids, None)


@pytest.mark.parametrize(
    "names",
    [
        [
            "tfidf",
            "all-MiniLM-L6-v2 frozen",
            ENCODER,
            "bart-large-mnli zero-shot",
            PLAIN,
            "flan-t5-small suite optim.lr=2e-05",
        ],
        [ENCODER, PLAIN],
        [ENCODER, PLAIN, "flan-t5-small suite optim.lr=0.0001"],
    ],
)
def test_names_of_different_learners_stay_whole(names):
    assert list(short_names(names).of.values()) == names


@pytest.mark.parametrize("kind", [CLASSIFIER, {"learner": "encoder"}])
def test_a_classifier_has_no_untuned_model_and_is_not_told_to_score_one(lab, kind):
    best = lab.train("winner", 0, 0.5, test=TEST, **kind)
    lab.evaluate("the same weights as a language model", UNTUNED)
    found = held_out(lab, best)
    assert (found.winner.run_id, found.untuned, list(found.notes)) == (best, None, [])


def test_a_classifier_does_not_pass_for_an_untuned_model(lab):
    best = lab.train("winner", 0, 0.5, test=TEST)
    lab.train("frozen", 0, 0.4, test=UNTUNED, **CLASSIFIER)
    assert held_out(lab, best).untuned is None


def test_with_shots_only_the_same_shots_and_split_stand_beside_the_winner(lab):
    shots = {"suite.shots": 8}
    best, other = (lab.train("winner", draw, 0.5, settings=shots, test=TEST) for draw in (1, 2))
    lab.evaluate("no cap", UNTUNED, {"split_seed": 1})
    lab.evaluate("other cap", UNTUNED, {"suite.shots": 4, "split_seed": 1})
    lab.evaluate("other split", UNTUNED, shots)
    lab.evaluate("winner", TEST, shots | {"model.run": best}, weights="tuned", rows=3)
    found = held_out(lab, best, other)
    assert (found.winner.run_id, found.untuned, len(found.run_means)) == (best, None, 1)
    assert "split_seed=1" in found.notes[0]

    plain = lab.evaluate("plain", UNTUNED, shots | {"split_seed": 1})
    assert held_out(lab, best).untuned.run_id == plain


@pytest.mark.parametrize("k", [0, 4])
def test_a_comparison_speaks_of_demonstrations_only_if_there_were_some(k):
    runs = [{"t": task("aabb", {0: guesses}, k=k)} for guesses in ("aaba", "abaa")]
    found = replace(compare_runs([runs], "0"), names=["a", "b"])
    assert ("demonstrations" in side_by_side.method(found)) == bool(k)


@pytest.mark.slow
def test_a_classifiers_report_speaks_of_no_epoch_0_demonstrations_or_untuned_model(lab, shotcaller):
    one_episode = {"by_demo_seed": {"0": 0.5}, "mean_k": 0}
    tasks = {n: t | one_episode for n, t in split_result(TEST).summary()["tasks"].items()}
    run = lab.store.reopen(lab.train("frozen", 0, 0.6, test=TEST, **CLASSIFIER))
    run.json("scores/test.json", {"tasks": tasks})
    lab.train("tfidf", 0, 0.4, **CLASSIFIER | {"learner": "tfidf"})
    assert shotcaller("report", "selector.metric=best/dev_mean").result["test"]["run_id"] == run.id
    words = (
        "untuned",
        "epoch 0",
        "chose the checkpoint",
        "demonstration",
        "prompt",
        "without training",
    )
    assert [word for word in words if word in page_text().lower()] == []


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["best/dev_mean", "dev/mean", "best/dev_fresh"])
def test_caveats_speak_of_a_chosen_epoch_only_if_there_was_one(lab, metric):
    def caveats():
        selector = LoggedSelectorSettings(metric=metric)
        field = LoggedCandidates(RunSettings(selector=selector, tracking=lab.store.settings))
        return [c for c in field.record(field.verdict()).caveats if "epoch" in c or "chose" in c]

    lab.train("frozen", 0, 0.6, fresh_overlap="0.5", **CLASSIFIER)
    assert caveats() == []
    lab.train("tuned", 0, 0.5, fresh_overlap="0.5")
    assert len(caveats()) == 1
