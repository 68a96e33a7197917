"""Each method against its definition, or a plain version of it."""

from itertools import combinations

import numpy as np
import pytest
from scipy import integrate, stats

import shotcaller
from shotcaller.selection.posterior import Posterior, fit_shared_draws, independent_posterior
from shotcaller.selection.records import Outcome


def select(scores, method="paired", **arguments):
    functions = {str(n): (lambda draw, row=row: row[draw.index]) for n, row in enumerate(scores)}
    return shotcaller.select(functions, method, **arguments)


def runs(verdict):
    return [standing.runs for standing in sorted(verdict.candidates, key=lambda s: int(s.name))]


def random_posterior(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 7)
    scale = 10 ** rng.uniform(-2, 0.3, count)
    return Posterior(rng.normal(size=count), scale, rng.choice([1.0, 2, 5, 40], count))


@pytest.mark.parametrize("seed", range(5))
def test_beliefs_match_sampling(seed):
    posterior = random_posterior(seed)
    shape = (200_000, len(posterior.mean))
    t = np.random.default_rng(0).standard_t(posterior.freedom, shape)
    wins = np.bincount((posterior.mean + posterior.scale * t).argmax(axis=1), minlength=shape[1])
    assert posterior.beliefs() == pytest.approx(wins / shape[0], abs=0.004)


@pytest.mark.parametrize(("gap", "freedom"), [(3, 4), (5, 30), (40, 1), (300, 1), (30, 2), (9, 6)])
def test_a_small_risk_is_accurate(gap, freedom):
    t = stats.t(freedom)
    # The same integral twice, by symmetry about half the gap.
    half = integrate.quad(lambda x: t.pdf(x) * t.sf(gap - x), -np.inf, 0)[0]
    half += integrate.quad(lambda x: t.pdf(x) * t.sf(gap - x), 0, gap / 2)[0]
    risk = 2 * half + t.sf(gap / 2) ** 2
    posterior = Posterior(np.array([0.0, gap]), np.ones(2), np.full(2, float(freedom)))
    assert posterior.beliefs()[0] == pytest.approx(risk, rel=0.03)


def test_the_quick_check_never_changes_a_stop():
    for seed in range(150):
        posterior = random_posterior(seed)
        risk = 1 - posterior.confidence()
        if 1e-6 < risk < 0.25:
            assert posterior.is_sure(risk * 1.001)
            assert not posterior.is_sure(risk * 0.999)


def test_fiestas_posterior():
    posterior = independent_posterior(np.array([[1.0, 2, 3, 6], [5, np.nan, 7, 9]]))
    assert posterior.mean == pytest.approx([3, 7])
    assert posterior.scale == pytest.approx(np.sqrt([3.5 / 2, 8 / 3]))
    assert posterior.freedom == pytest.approx([2, 1])


def test_two_paired_candidates_have_the_error_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 9)) + 5 * rng.normal(size=9)
    posterior = fit_shared_draws(scores).posterior
    assert posterior.mean == pytest.approx(scores.mean(axis=1))
    assert np.hypot(*posterior.scale) == pytest.approx(stats.sem(scores[0] - scores[1]), rel=1e-4)
    assert posterior.freedom[0] == 8


def test_unpaired_candidates_have_the_error_of_a_two_sample_t_test():
    own = np.random.default_rng(0).normal(size=9)
    scores = np.full((2, 18), np.nan)
    scores[0, :9], scores[1, 9:] = own, own[::-1] + 1
    posterior = fit_shared_draws(scores).posterior
    assert np.hypot(*posterior.scale) == pytest.approx(2**0.5 * stats.sem(own), rel=1e-4)
    assert posterior.freedom[0] == 16


def test_the_fit_recovers_noise_and_luck():
    rng = np.random.default_rng(0)
    noise = np.array([3.0, 1, 1, 1.5])
    fit = fit_shared_draws(noise[:, None] * rng.normal(size=(4, 4000)) + 2 * rng.normal(size=4000))
    assert fit.noise == pytest.approx(noise, rel=0.08)
    assert fit.luck == pytest.approx(2, rel=0.08)


def test_lucky_draws_do_not_win():
    luck = np.array([0.0, 1, -1, 2, 9, 8])
    scores = luck + np.random.default_rng(0).normal([[0], [0.5], [-1]], 0.05, (3, 6))
    logged = [Outcome(str(n), d, scores[n, d]) for n in range(3) for d in range(4 if n == 1 else 6)]
    verdict = select(scores, resume=logged)
    assert (verdict.best, verdict.stop_reason) == ("1", "confident")
    assert verdict.candidates[0].mean < verdict.candidates[1].mean


def test_constant_candidates_do_not_hide_anothers_noise():
    noisy = [0.50, 0.56, 0.53]
    scores = np.array([noisy] + [[0.50 - n / 100] * 3 for n in range(9)])
    posterior = fit_shared_draws(scores).posterior
    assert np.hypot(*posterior.scale[:2]) >= stats.sem(noisy)
    assert posterior.freedom[0] == 2
    assert not posterior.is_sure(0.05)


def test_paired_spends_a_budget_unless_it_may_stop_early():
    scores = np.random.default_rng(0).normal([[0], [20]], 1, (2, 30))
    spent, early = select(scores, budget=20), select(scores, budget=20, p_value=0.05)
    assert (spent.runs, spent.stop_reason) == (20, "budget_spent")
    assert (early.runs, early.stop_reason) == (6, "confident")


def test_paired_spends_its_runs_on_the_contenders():
    scores = np.random.default_rng(1).normal([[0], [0], [-50]], 1, (3, 30))
    assert runs(select(scores, budget=26)) == [12, 12, 2]


def test_fixed_budget_schedules():
    scores = np.arange(5.0)[:, None] * np.ones(60)
    assert runs(select(scores, "non_adaptive_fb", budget=47)) == [9] * 5
    # Three rounds: 5 candidates get 3 runs, then 3 get 5, then 2 get 7.
    assert runs(select(scores, "sequential_halving", budget=47)) == [3, 3, 8, 15, 15]
    with pytest.raises(shotcaller.ShotcallerError, match="at least 15"):
        select(scores, "sequential_halving", budget=14)


def plain_kn(scores, delta, alpha, n0=10):
    k = len(scores)
    eta = ((2 * alpha / (k - 1)) ** (-2 / (n0 - 1)) - 1) / 2
    h2 = 2 * eta * (n0 - 1)
    alive, used, r = set(range(k)), [0] * k, n0
    while len(alive) > 1:
        out = set()
        for i, j in combinations(alive, 2):
            s2 = np.var(scores[i, :n0] - scores[j, :n0], ddof=1)
            w = max(0, delta / (2 * r) * (h2 * s2 / delta**2 - r))
            lead = scores[i, :r].mean() - scores[j, :r].mean()
            if abs(lead) > w:
                out.add(j if lead > 0 else i)
            used[i] = used[j] = r
        alive, r = alive - out, r + 1
    return alive.pop(), used


@pytest.mark.parametrize("seed", range(8))
def test_kn_matches_the_procedure_as_published(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal([[0], [0.5], [0.2], [-1]], [[1], [2], [1], [0.5]], (4, 400))
    verdict = select(scores, "kn", tolerance=1.0, p_value=0.1)
    assert (int(verdict.best), runs(verdict)) == plain_kn(scores, delta=1.0, alpha=0.1)
    assert (verdict.stop_reason, verdict.confidence) == ("within_tolerance", 0.9)


def test_kn_drops_a_failed_draw_for_everybody():
    scores = np.random.default_rng(0).normal([[0], [0.3]], 1, (2, 400))
    best, used = plain_kn(np.delete(scores, [2, 10], axis=1), delta=0.5, alpha=0.05)
    scores[0, 2] = scores[1, 10] = np.nan
    verdict = select(scores, "kn", tolerance=0.5)
    assert (int(verdict.best), runs(verdict)) == (best, [n + 2 for n in used])


@pytest.mark.parametrize("size", [1e3, 1e30])
def test_a_diverged_loss_does_not_drown_the_others(size):
    rng = np.random.default_rng(0)
    losses = rng.normal([[2.0], [2.05], [size]], [[0.01], [0.01], [size / 5]], (3, 40))
    verdict = select(losses, maximize=False, max_runs=40)
    assert (verdict.best, verdict.stop_reason) == ("0", "confident")
    assert verdict.runs <= 12
