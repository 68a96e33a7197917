"""A claim about new rows: each row and each group counts once, however often it is scored."""

import itertools

import numpy as np
import pytest
from scipy import stats

import shotcaller
from shotcaller.report.verdict import describe_verdict
from shotcaller.selection.contrast import Contrast, effects_on_mean
from shotcaller.selection.records import ScoredRows
from shotcaller.selection.settings import SelectorSettings
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store


def functions(table, size=None):
    """Each draw scores the next rows of a shuffled pass, or all of them."""
    rows = table.shape[1]
    parts = rows // (size or rows)

    def scoring(scores):
        def score(draw):
            order = np.random.default_rng(draw.index // parts).permutation(rows)
            return {row: scores[row] for row in np.array_split(order, parts)[draw.index % parts]}

        return score

    return dict(zip("abc", map(scoring, table), strict=False))


def file(seed, rows, accuracies=(0.7101, 0.7)):
    return 1.0 * (
        np.random.default_rng(seed).random((len(accuracies), rows)) < np.c_[[*accuracies]]
    )


def test_the_shared_luck_is_the_sum_of_products_between_draws():
    rng, contrast, draws = np.random.default_rng(0), Contrast(), []
    own = rng.normal(size=30)
    for _ in range(7):
        rows = rng.choice(30, 12, replace=False)
        scores = own[rows] + 0.3 * rng.normal(size=12)
        draws.append(dict(zip(rows, (scores - scores.mean()) / 11, strict=True)))
        effects = effects_on_mean(list(map(str, rows)), scores)
        contrast.add(scores.mean(), terms=[(1, ScoredRows(effects, 12))])
    pairs = list(itertools.permutations(draws, 2))
    products = sum(a[row] * b[row] for a, b in pairs for row in a.keys() & b.keys())
    assert contrast.rows.shared == pytest.approx(products / len(pairs))


def test_the_same_rows_again_and_again_give_the_t_test_on_those_rows():
    table = np.random.default_rng(0).uniform(size=(2, 400))
    verdict = shotcaller.select(functions(table), rows=400, tolerance=0.01)
    assert (verdict.stop_reason, verdict.runs, verdict.about) == ("rows_exhausted", 20, "rows")
    leader, rival = table[np.argsort(-table.mean(axis=1))]
    interval = stats.ttest_rel(rival, leader).confidence_interval()
    assert verdict.gap_bound == pytest.approx(interval.high, rel=0.01)
    assert not verdict.guaranteed
    assert shotcaller.select(functions(table), rows=400, tolerance=0.01, max_runs=2000).runs == 20


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 20, 100])
def test_a_files_luck_seldom_makes_a_false_claim(size):
    files = [file(seed, 100) for seed in range(20 if size == 1 else 150)]
    limits = {"tolerance": 0.01, "max_runs": 2000}
    verdicts = [shotcaller.select(functions(table, size), rows=100, **limits) for table in files]
    assert np.mean([one.guaranteed and one.best == "b" for one in verdicts]) <= 0.05
    assert np.mean([one.stop_reason == "rows_exhausted" for one in verdicts]) > 0.8


def test_a_group_counts_once():
    table = file(0, 60)
    copied = functions(table.repeat(10, axis=1))
    bounds = [
        shotcaller.select(field, rows=rows, groups=groups, tolerance=0.01).gap_bound
        for field, rows, groups in [
            (functions(table), 60, None),
            (copied, 600, np.arange(600) // 10),
            (copied, 600, None),
        ]
    ]
    assert bounds[1] == pytest.approx(bounds[0])
    assert bounds[2] < bounds[0] / 2


def test_the_rows_that_it_asks_for_settle_a_near_tie():
    settled = []
    for seed in range(20):
        first = shotcaller.select(functions(file(seed, 100, (0.7, 0.7))), rows=100, tolerance=0.08)
        if first.stop_reason == "rows_exhausted":
            assert first.rows_needed < 600
            table = file(100 + seed, rows := 100 + first.rows_needed, (0.7, 0.7))
            settled.append(
                shotcaller.select(functions(table), rows=rows, tolerance=0.08).guaranteed
            )
    assert len(settled) > 8
    assert np.mean(settled) > 0.75


def test_too_few_rows_are_an_answer():
    verdict = shotcaller.select(functions(file(1, 100), 20), rows=100, tolerance=0.01)
    sentence = describe_verdict(verdict, SelectorSettings(tolerance=0.01), in_points=True)
    assert (
        f"no rival leads it by more than {np.ceil(1000 * verdict.gap_bound) / 10} points"
        in sentence
    )
    assert "on new rows like these" in sentence
    assert "more labelled rows would settle it" in sentence
    twins = shotcaller.select(functions(file(1, 100)[[0, 0]]), rows=100)
    assert (twins.stop_reason, twins.rows_needed) == ("rows_exhausted", None)


def test_a_clear_gap_is_settled_and_a_row_without_a_score_fails_the_run():
    field = functions(file(0, 300, (0.9, 0.6)), 50) | {"c": lambda draw: {0: 1.0, 1: np.nan}}
    verdict = shotcaller.select(field, rows=300, tolerance=0.01)
    assert (verdict.best, verdict.stop_reason, verdict.gap_bound) == ("a", "confident", 0)
    assert verdict.candidates[1].runs <= 5
    assert "on row 1, its score was nan" in verdict.candidates[2].retired


@pytest.mark.slow
def test_it_resumes_with_its_rows(project):
    field, terms = functions(file(1, 100), 20), {"rows": 100, "tolerance": 0.01}
    whole, begun = shotcaller.select(field, **terms), shotcaller.select(field, max_runs=8, **terms)
    assert shotcaller.select(field, resume=begun.outcomes, **terms) == whole
    for _ in range(2):
        assert shotcaller.select(field, tracking={"experiment": "rows"}, **terms) == whole
    assert len(Store(TrackingSettings(experiment="rows")).runs()) == whole.runs + 2


@pytest.mark.parametrize(
    ("answer", "arguments", "words"),
    [
        (0.5, {"rows": 10}, "return {row number: score}"),
        ({}, {"rows": 10}, "return {row number: score}"),
        ({10: 1}, {"rows": 10}, "number them from 0 to 9"),
        ({"0": 1}, {"rows": 10}, "number them from 0 to 9"),
        ({0: 1}, {"rows": 2.5}, "rows must be the number of rows"),
        ({0: 1}, {"groups": "ab"}, "rows must be the number of rows"),
        ({0: 1}, {"rows": 3, "groups": [1, 2]}, "a name for each of the 3 rows"),
        ({0: 1}, {}, "add rows="),
    ],
)
def test_bad_input_is_named(answer, arguments, words):
    with pytest.raises(shotcaller.ShotcallerError) as raised:
        shotcaller.select(dict.fromkeys("ab", lambda draw: answer), **arguments)
    assert words in str(raised.value)
