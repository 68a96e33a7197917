"""`select_on_rows`."""

from itertools import permutations

import numpy as np
import pytest

from shotcaller import ShotcallerError, select_on_rows
from shotcaller.selection.row_contest import Batch, RowContest


def functions(table, asked=None):
    def scorer(name):
        def score(rows):
            if asked is not None:
                asked.extend((name, row) for row in rows)
            return np.asarray(table[name])[rows]

        return score

    return {name: scorer(name) for name in table}


def sorted_by_label(rows, **accuracies):
    return {name: np.arange(rows) < accuracy * rows for name, accuracy in accuracies.items()}


def test_the_bets_are_exactly_fair_over_all_orders_of_weighted_rows():
    scores = np.array([[1, 0, 0.5, 0, 1], [0, 1, 0.5, 1, 0.2]])
    weights = np.array([0.1, 0.3, 0.2, 0.25, 0.15])
    gap, payoffs, chances = (scores[1] - scores[0]) @ weights, [], []
    for order in map(list, permutations(range(5))):
        left = weights[order][::-1].cumsum()[::-1]
        contest, payoff = RowContest((2,), 0.1, 1e-9), 1.0
        for start, end in ((0, 1), (1, 3), (3, 4)):
            rows, earlier = order[start:end], order[:start]
            banked = scores[:, earlier] @ weights[earlier]
            bets = contest.play(Batch(scores[:, rows], weights[rows], left[start:end], banked)).bets
            payoff *= bets.payoff(gap)[0, 1]
            assert bets.of(0).payoff(np.array([[gap]]))[0, 1] == bets.payoff(gap)[0, 1]
        payoffs.append(payoff)
        chances.append((weights[order] / left).prod())
    assert np.std(payoffs) > 0.01
    assert np.dot(payoffs, chances) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(("maximize", "best"), [(True, "b"), (False, "c")])
def test_a_clear_winner_takes_few_rows_and_none_twice(maximize, best):
    table, asked = sorted_by_label(20_000, a=0.5, b=0.7, c=0.3), []
    verdict = select_on_rows(functions(table, asked), 20_000, maximize=maximize)
    assert (verdict.best, verdict.guaranteed, verdict.gap_bound) == (best, True, 0)
    assert verdict.not_ruled_out == (best,)
    assert len(set(asked)) == len(asked) == sum(s.rows for s in verdict.candidates) < 1000


def test_false_claims_on_scores_as_skewed_as_can_be():
    """The rival wins nearly every row by a little, and the best wins a few by a lot."""
    rare = np.arange(400) < 12
    table = {"best": np.where(rare, 1.0, 0.0), "rival": np.full(400, 0.019)}
    verdicts = [
        select_on_rows(functions(table), 400, tolerance=0.01, p_value=0.2, seed=seed)
        for seed in range(40)
    ]
    assert all(verdict.guaranteed and verdict.gap_bound <= 0.01 for verdict in verdicts)
    assert sum(verdict.best != "best" for verdict in verdicts) <= 8


def test_a_tie_ends_as_a_tie_and_one_row_breaks_it():
    scores = np.random.default_rng(0).random(200)
    tied = select_on_rows(functions({"a": scores, "b": scores[::-1], "c": scores / 9}), 200)
    assert (tied.stop_reason, tied.guaranteed, tied.gap_bound) == ("tie", False, 0)
    assert set(tied.not_ruled_out) == {"a", "b"}
    broken = select_on_rows(functions({"a": scores, "b": np.append(scores[1:], 1)}), 200)
    assert (broken.best, broken.guaranteed) == ("b", True)


def test_tasks_weigh_equally():
    tasks = np.repeat(["large", "small"], [900, 100])
    table = {"on_large": 0.5 * (tasks == "large"), "on_small": 1.0 * (tasks == "small")}
    assert select_on_rows(functions(table), 1000).best == "on_large"
    assert select_on_rows(functions(table), 1000, tasks=tasks).best == "on_small"


def test_a_budget_leaves_a_bound():
    table = sorted_by_label(10_000, a=0.5, b=0.501)
    verdict = select_on_rows(functions(table), 10_000, budget=600)
    assert (verdict.stop_reason, verdict.guaranteed) == ("budget_spent", False)
    assert sum(standing.rows for standing in verdict.candidates) <= 600
    assert 0.001 < verdict.gap_bound < 0.1


@pytest.mark.parametrize("broken", [lambda rows: 1 / 0, lambda rows: [np.nan] * len(rows)])
def test_a_function_that_keeps_failing_is_retired(broken):
    working = functions(sorted_by_label(500, a=0.2, b=0.8))
    verdict = select_on_rows({"broken": broken, **working}, 500)
    assert (verdict.best, verdict.guaranteed) == ("b", True)
    assert "3 calls in a row failed" in verdict.candidates[-1].retired
    with pytest.raises(ShotcallerError, match="keeps failing"):
        select_on_rows({"broken": broken}, 500)


def test_an_interrupt_returns_the_standing():
    table, asked = sorted_by_label(5000, a=0.5, b=0.5), []
    working = functions(table, asked)

    def impatient(rows):
        if len(asked) > 100:
            raise KeyboardInterrupt
        return working["a"](rows)

    verdict = select_on_rows(working | {"a": impatient}, 5000)
    assert (verdict.stop_reason, len(verdict.not_ruled_out)) == ("interrupted", 2)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (lambda rows: [70] * len(rows), {}, "scored 70 on row .* from 0 to 1"),
        (lambda rows: 0.5, {}, "returned 0.5 for 8 rows"),
        (lambda rows: [0.5], {}, "one score for each"),
        (np.zeros_like, {"rows": 0}, "rows must be"),
        (np.zeros_like, {"rows": 10**12}, "rows must be"),
        (np.zeros_like, {"rows": [1, 2]}, "rows must be"),
        (np.zeros_like, {"tasks": ["x"]}, "each of the 50 rows"),
        (np.zeros_like, {"p_value": 2}, "^p_value must be"),
        (0.5, {}, "function of row numbers"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ShotcallerError, match=message):
        select_on_rows({"a": function, "b": np.zeros_like}, **{"rows": 50, **arguments})
