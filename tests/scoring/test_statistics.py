"""Each statistic against SciPy, a plain version, or its coverage in a seeded simulation."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from shotcaller.report.page.course import progression
from shotcaller.report.page.effects import factors
from shotcaller.scoring.intervals import (
    Estimate,
    bootstrap_interval,
    difference,
    mean_over_draws,
    t_interval,
)
from shotcaller.scoring.variance import far_from_gaussian, noise_parts, pairing
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ends(estimate):
    return pytest.approx((estimate.low, estimate.high))


def coverage(estimates, truth):
    """No interval claims nothing, and so cannot be wrong."""
    return np.mean([e.low is None or e.low <= truth <= e.high for e in estimates])


def by_draw(values):
    return dict(enumerate(values))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_the_interval_of_a_mean_is_scipys_in_any_unit(rng, unit):
    values = rng.normal(size=6)
    found = t_interval(values * unit)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.low / unit, found.high / unit) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("values", [[0.3], [0.3] * 6, [0.1 + 0.2, 0.3, 0.3, 0.3, 0.3]])
def test_scores_that_do_not_vary_give_no_interval(values):
    assert t_interval(values).low is None
    assert bootstrap_interval(values).low is None


def test_seeds_on_one_split_count_as_one_measurement(rng):
    grid = rng.normal(size=(3, 2))
    found = mean_over_draws(by_draw(grid.ravel()), by_draw("aabbcc"))
    assert tuple(stats.ttest_1samp(grid.mean(axis=1), 0).confidence_interval()) == ends(found)
    assert mean_over_draws(by_draw(grid.ravel()), by_draw("aaaaaa")).low is None


def test_a_mean_is_covered_when_splits_have_unequal_numbers_of_seeds(rng):
    splits = [0, 0, 0, 0, 1, 1, 2, 3]
    samples = rng.normal(size=(1500, 4))[:, splits] + rng.normal(0, 0.3, (1500, 8))
    assert coverage([mean_over_draws(by_draw(s), by_draw(splits)) for s in samples], 0) > 0.93
    assert coverage([t_interval(sample) for sample in samples], 0) < 0.8


def test_a_paired_difference_uses_only_the_shared_draws(rng):
    a, b = rng.normal(size=8), rng.normal(size=5)
    found = difference([(by_draw(a), by_draw(b))], True, {})
    assert tuple(stats.ttest_rel(a[:5], b).confidence_interval()) == ends(found.estimate)
    assert found.draws == 5


def test_an_unpaired_difference_is_welchs(rng):
    a, b = rng.normal(size=8), 3 * rng.normal(size=5)
    expected = tuple(stats.ttest_ind(a, b, equal_var=False).confidence_interval())
    apart = {draw + 100: score for draw, score in enumerate(b)}
    for found in (
        difference([(by_draw(a), by_draw(b))], False, {}),
        difference([(by_draw(a), apart)], True, {}),
    ):
        assert (expected, 0) == (ends(found.estimate), found.draws)


@pytest.mark.parametrize("paired", [True, False])
def test_an_effect_over_several_pairs_covers_the_truth(rng, paired):
    """With pairing, the effect itself varies by draw, alike for every pair."""

    def effect():
        luck, swing = rng.normal(size=(2, 4)) * paired
        pairs = [
            [by_draw(base + luck + gain + rng.normal(0, 0.5, 4)) for gain in (1 + swing, 0)]
            for base in (0, 5, 9)
        ]
        return difference(pairs, paired, {}).estimate

    assert 0.93 < coverage([effect() for _ in range(1000)], 1) < 0.975


def test_the_bootstrap_is_close_to_scipys_on_many_tasks(rng):
    values = rng.beta(2, 5, 200)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=rng)
    found = bootstrap_interval(values)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval), abs=1e-3)
    assert bootstrap_interval(values[::-1]) == found


@pytest.mark.parametrize("tasks", [3, 5, 20])
def test_the_bootstrap_covers_the_mean_of_skewed_task_scores(rng, tasks):
    found = [bootstrap_interval(rng.beta(2, 3, tasks)) for _ in range(400)]
    assert 0.92 < coverage(found, 0.4) < 0.98


def test_pairing_is_the_plain_variances_and_scipys_correlation(rng):
    luck = rng.normal(size=9)
    a, b = luck + rng.normal(size=9), luck + rng.normal(0, 0.3, 9)
    found = pairing({**by_draw(a), 99: 50.0}, by_draw(b), {})
    expected = stats.pearsonr(a, b)
    assert found.correlation.value == pytest.approx(expected.statistic)
    assert tuple(expected.confidence_interval()) == ends(found.correlation)
    paired, unpaired = np.var(a - b, ddof=1), np.var(a, ddof=1) + np.var(b, ddof=1)
    assert (found.paired**2, found.unpaired**2) == pytest.approx((paired, unpaired))
    assert found.variance_ratio.value == pytest.approx(paired / unpaired)


@pytest.mark.parametrize("draws", [3, 8])
def test_the_interval_of_the_variance_ratio_is_exact(rng, draws):
    samples = rng.multivariate_normal([0, 0], [[1, 1.2], [1.2, 4]], (1500, draws))
    found = [pairing(*map(by_draw, sample.T), {}).variance_ratio for sample in samples]
    assert coverage(found, (5 - 2.4) / 5) == pytest.approx(0.95, abs=0.015)


def test_pairing_says_nothing_on_too_little():
    assert pairing(by_draw([1, 2]), by_draw([2, 4]), {}) is None
    assert pairing(by_draw([1, 2, 4]), by_draw([3, 3, 3]), {}) is None
    assert pairing(by_draw([1, 2, 4]), by_draw([2, 3, 5]), {}).variance_ratio.low is None
    scores = by_draw([1, 2, 4, 3]), by_draw([2, 1, 5, 5])
    assert pairing(*scores, {}).variance_ratio.low > 0
    assert pairing(*scores, by_draw("aabb")).variance_ratio.low is None


def test_noise_parts_of_a_full_grid_are_the_textbooks(rng):
    grid = rng.normal(0, 3, (5, 1)) + rng.normal(0, 2, (1, 4)) + rng.normal(size=(5, 4))
    rest = grid - grid.mean(0) - grid.mean(1, keepdims=True) + grid.mean()
    split = grid.mean(1).var(ddof=1) - (rest**2).sum() / 12 / 4
    found = noise_parts([(i, j, grid[i, j]) for i, j in np.ndindex(grid.shape)])
    assert (found.split**2, found.seed**2) == pytest.approx((split, grid.var(1, ddof=1).mean()))


def test_the_interval_for_seeds_within_splits_is_the_exact_one(rng):
    grid = rng.normal(0, 5, (6, 1)) + rng.normal(size=(6, 3))
    f = stats.f_oneway(*grid).statistic / stats.f.ppf([0.975, 0.025], 5, 12)
    share = noise_parts([(i, (i, j), grid[i, j]) for i, j in np.ndindex(6, 3)]).split_share
    assert (share.low, share.high) == pytest.approx(tuple((f - 1) / (f + 2)), abs=0.02)


@pytest.mark.parametrize(
    "design",
    [
        list(product(range(3), range(2))),
        list(product(range(4), range(3)))[:-2],
        [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0), (3, 3), (4, 4)],
    ],
)
@pytest.mark.parametrize("split", [0.5, 2])
def test_the_splits_share_is_covered_whatever_the_design(rng, design, split):
    def share():
        splits, seeds = rng.normal(0, split, 5), rng.normal(0, 0.8, 5)
        runs = [(i, j, splits[i] + seeds[j] + rng.normal(0, 0.6)) for i, j in design]
        return noise_parts(runs).split_share

    assert coverage([share() for _ in range(200)], split**2 / (split**2 + 1)) > 0.9


def test_noise_is_not_split_where_the_runs_do_not_allow_it(rng):
    assert noise_parts([(n, n, rng.normal()) for n in range(9)]) is None
    assert noise_parts([(0, n, rng.normal()) for n in range(9)]) is None
    assert noise_parts([(n, 0, rng.normal()) for n in range(9)]) is None
    untuned = noise_parts([(i, j, i / 7) for i, j in np.ndindex(3, 2)])
    assert (untuned.split_share, round(untuned.seed, 9)) == (Estimate(1.0), 0)


def test_the_gaussian_check_sees_a_collapse_and_seldom_cries_wolf(rng):
    collapsed = {"a": [0.5, 0.51, 0.49, 0.5, 0.52, 0.1], "few": [0, 0, 1], "flat": [1] * 9}
    assert far_from_gaussian(collapsed) == {"a": True}
    alarms = [
        any(far_from_gaussian(dict(zip("abc", rng.normal(size=(3, 8)), strict=True))).values())
        for _ in range(400)
    ]
    assert np.mean(alarms) < 0.025


def test_a_grid_gives_each_setting_its_own_twins():
    grid = {f"{lr}/{k}": {"lr": lr, "k": k, "m": "x"} for lr in ("1e-4", "2e-5") for k in "48"}
    k, lr = factors(grid)
    assert (k.keys, k.contrasts[0].pairs) == (("k",), (("1e-4/8", "1e-4/4"), ("2e-5/8", "2e-5/4")))
    assert [(c.level, c.baseline) for c in lr.contrasts] == [(("1e-4",), ("2e-5",))]


def test_settings_that_change_together_are_never_given_an_effect_each():
    [both] = factors({"a": {"lr": "1", "k": "4"}, "b": {"lr": "2", "k": "8"}})
    assert both.keys == ("k", "lr")
    cube = {"a": "000", "b": "011", "c": "101", "d": "110"}
    found = factors({name: dict(zip("xyz", own, strict=True)) for name, own in cube.items()})
    assert [factor.contrasts for factor in found] == [(), (), ()]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "paired"},
        {"method": "ttts", "maximize": False},
        {"method": "paired", "logit": True},
        {"method": "kn", "tolerance": 0.05},
        {"method": "sequential_halving", "budget": 24},
    ],
)
def test_a_replay_ends_at_the_verdict(rng, settings):
    selector, means = SelectorSettings(**settings), {"a": 0.5, "b": 0.47, "c": 0.4, "broken": None}

    def launch(requests):
        for request in requests:
            mean = means[request.candidate]
            yield Outcome.of(request, mean and rng.normal(mean, 0.03))

    verdict = run_selection(list(means), selector, launch=launch)
    moments = progression(list(means), verdict.outcomes, selector)
    assert moments[-1].runs == {s.name: s.runs for s in verdict.candidates}
    assert moments[-1].beliefs == pytest.approx({s.name: s.belief for s in verdict.candidates})
    assert (moments[0].total, moments[0].beliefs) == (1, {})


def test_a_replay_believes_what_a_selection_cut_short_would(rng):
    logged = [Outcome(name, draw, rng.normal()) for draw in range(6) for name in "abc"]
    moments = progression("abc", logged, SelectorSettings("paired"))
    early = run_selection("abc", SelectorSettings("paired"), logged[:11])
    assert moments[10].beliefs == pytest.approx({s.name: s.belief for s in early.candidates})
