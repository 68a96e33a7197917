"""Comparisons of stored predictions, against scikit-learn, SciPy and counts by hand."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from shotcaller.errors import ShotcallerError
from shotcaller.scoring.comparing import compare_runs
from shotcaller.scoring.metrics import score
from shotcaller.scoring.records import Prediction
from shotcaller.scoring.shared_rows import StoredTask


def task(gold, by_seed, metric="accuracy", first=0, k=4, text="row"):
    """A label is a letter, so that a string holds those of all the rows."""
    episodes = {
        seed: [
            Prediction("", seed, n, guess, (0, 0), (right,), k, 0, 0, text and f"{text} {n}")
            for n, (guess, right) in enumerate(zip(guesses, gold, strict=True), start=first)
        ]
        for seed, guesses in by_seed.items()
    }
    logged = np.mean([score(metric, guesses, list(gold)) for guesses in by_seed.values()])
    return StoredTask(metric, None, logged, episodes)


def compared(*tasks):
    return compare_runs([[{"t": one} for one in tasks]], ["0"])


def guessed(rng, gold, skill):
    return [right if rng.random() < skill else str(rng.choice(list("abc"))) for right in gold]


def ends(estimate):
    return estimate.low, estimate.high


def test_rows_are_counted_and_listed():
    result = compared(task("aaabbc", {0: "aabbca"}), task("aaabbc", {0: "ababab"}))
    [counts] = result.tasks
    assert result.overall.scores == pytest.approx((3 / 6, 3 / 6))
    assert (counts.disagreements, counts.only_right, counts.wrong) == (4, (1, 1), (3, 3))
    assert [(row.row, "".join(row.predictions), row.correct) for row in result.rows] == [
        (1, "ab", (True, False)),
        (2, "ba", (False, True)),
        (4, "ca", (False, False)),
        (5, "ab", (False, False)),
    ]
    confusions = [(c.answer, c.prediction, c.times, c.of) for c in result.confusions]
    assert confusions == [("a", "b", (1, 1), 3), ("b", "c", (1, 0), 2), ("b", "a", (0, 1), 2)]
    assert result.caveats == []


def test_one_model_has_its_errors_with_the_most_frequent_first():
    result = compared(task("aab", {0: "baa", 1: "aaa"}))
    assert [(row.row, row.times, row.of) for row in result.rows] == [(2, 2, 2), (0, 1, 2)]
    assert result.overall.estimate.value == pytest.approx(0.5)


def test_the_interval_of_one_task_is_close_to_a_paired_bootstrap_of_macro_f1():
    rng = np.random.default_rng(0)
    gold = rng.choice(list("abc"), 400, p=[0.6, 0.3, 0.1]).tolist()
    first = guessed(rng, gold, 0.7)
    second = guessed(rng, first, 0.8)
    found = compared(*(task(gold, {0: one}, "macro_f1") for one in (first, second))).overall
    truth, *models = (np.unique(one, return_inverse=True)[1] for one in (gold, first, second))

    def f1(guesses, rows):
        counts = np.bincount(3 * truth[rows] + guesses[rows], minlength=9).reshape(3, 3)
        return np.mean(2 * counts.diagonal() / (counts.sum(0) + counts.sum(1)))

    gaps = [f1(models[0], rows) - f1(models[1], rows) for rows in rng.choice(400, (2000, 400))]
    assert found.scores == pytest.approx([f1_score(truth, one, average="macro") for one in models])
    assert ends(found.estimate) == pytest.approx(np.quantile(gaps, [0.025, 0.975]), abs=0.015)


def test_rows_that_are_few_give_bonett_and_prices_variance():
    gold, first, second = "a" * 30, "a" * 27 + "bbb", "b" * 9 + "a" * 21
    gaps = [(one == "a") - (other == "a") for one, other in zip(first, second, strict=True)]
    reach = stats.t.ppf(0.975, 29) * np.sqrt(stats.sem(gaps) ** 2 + 2 / 30**2)
    found = compared(task(gold, {0: first}), task(gold, {0: second})).overall
    assert (found.over, ends(found.estimate)) == ("rows", pytest.approx((0.2 - reach, 0.2 + reach)))


@pytest.mark.parametrize("won", [0, 1, 4, 5, 7, 12])
def test_a_lead_on_few_rows_counts_only_if_the_exact_sign_test_agrees(won):
    gold = "a" * 40
    found = compared(task(gold, {0: gold}), task(gold, {0: "b" * won + gold[won:]})).overall
    assert found.estimate.low < found.estimate.value < found.estimate.high
    assert found.estimate.excludes_zero == (won > 0 and stats.binomtest(won, won).pvalue < 0.05)


@pytest.mark.parametrize(("won", "lost"), [(0.04, 0.0), (0.05, 0.01), (0.2, 0.1)])
def test_the_interval_holds_the_true_difference_where_rows_rarely_differ(won, lost):
    """Exactly, by summing over the counts of rows won and lost among 40."""
    covered = 0.0
    for wins, losses in product(range(21), range(13)):
        chance = stats.multinomial.pmf(
            [wins, losses, 40 - wins - losses], 40, [won, lost, 1 - won - lost]
        )
        if chance > 1e-3:
            first, second = "b" * losses + "a" * (40 - losses), "a" * (40 - wins) + "b" * wins
            found = compared(
                task("a" * 40, {0: first}), task("a" * 40, {0: second})
            ).overall.estimate
            covered += chance * (found.low is not None and found.low <= won - lost <= found.high)
    assert covered > 0.94


def test_neither_draws_nor_many_tasks_give_less_than_students_paired_interval():
    rng, gold = np.random.default_rng(1), "abc" * 10
    pairs = [[task(gold, {0: guessed(rng, gold, s)}) for s in (0.7, 0.5)] for _ in range(6)]
    student = stats.ttest_rel(*np.transpose([[one.score for one in pair] for pair in pairs]))
    expected = tuple(student.confidence_interval())

    # The draws have the same rows, whose luck widens the interval.
    draws = [[{"t": one} for one in pair] for pair in pairs]
    for splits, over in ("012345", "draws"), ("000000", "seeds"):
        result = compare_runs(draws, splits)
        for found in (result.overall, result.tasks[0].means):
            assert (found.over, found.estimate.value) == (over, pytest.approx(np.mean(expected)))
            assert found.estimate.low < expected[0] < expected[1] < found.estimate.high

    runs = [{str(n): pair[side] for n, pair in enumerate(pairs)} for side in (0, 1)]
    found = compare_runs([runs], "0").overall
    assert found.over == "tasks"
    assert found.estimate.low <= expected[0] + 1e-12 < expected[1] <= found.estimate.high + 1e-12
    assert ends(found.estimate) == pytest.approx(expected, abs=0.02)


def test_a_zero_shot_run_stands_beside_every_set_of_demonstrations():
    result = compared(task("aabb", {100: "aaaa"}, k=0), task("aabb", {100: "aabb", 13: "bbbb"}))
    assert (result.overall.scores, result.caveats) == ((0.5, 0.75), [])


def test_what_is_not_shared_is_left_out_and_said():
    first = {"t": task("aabb", {0: "abbb"}), "other": task("a", {0: "a"})}
    result = compare_runs([[first, {"t": task("bbc", {1: "bac"}, first=2)}]], "0")
    assert (result.overall.scores, result.tasks[0].predictions) == ((1, 0.5), 2)
    said = ("no rows of other", "only some of the rows", "different demonstrations")
    assert [words in text for words, text in zip(said, result.caveats, strict=True)] == [True] * 3


def test_a_score_that_the_metric_no_longer_gives_is_pointed_out():
    [caveat] = compared(replace(task("ab", {0: "ab"}), score=0.5)).caveats
    assert "other scores than were logged" in caveat


def test_an_answer_pattern_is_applied():
    worked = task(["so 4", "so 5"], {0: ["2 + 2 is 4", "is 6"]})
    result = compared(replace(worked, answer_pattern=r"\d", score=0.5))
    assert (result.overall.scores, result.caveats, len(result.rows)) == ((0.5,), [], 1)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (task("ab", {0: "ab"}, first=2), "no rows in common"),
        (task("ab", {0: "ab"}, text="another row"), "no rows in common"),
        (task("aa", {0: "ab"}, text=None), "no rows in common"),
        (task("ab", {0: "ab"}, "macro_f1"), "by accuracy in one run and by macro_f1 in the other"),
    ],
)
def test_unlike_is_not_compared(other, cause):
    with pytest.raises(ShotcallerError, match=cause):
        compared(task("ab", {0: "ab"}), other)


def test_repeating_the_same_predictions_does_not_narrow_the_interval():
    rng, gold = np.random.default_rng(1), "abc" * 100
    draw = [{"t": task(gold, {0: guessed(rng, gold, s)})} for s in (0.7, 0.5)]
    once, often = (compare_runs([draw] * n, list(map(str, range(n)))) for n in (1, 20))
    assert ends(often.overall.estimate) == pytest.approx(ends(once.overall.estimate), abs=0.015)
