"""Repeats a selection where the truth is known, to see what it costs and how often it errs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from shotcaller.errors import ShotcallerError
from shotcaller.selection.driver import run_selection
from shotcaller.selection.history import Floats
from shotcaller.selection.records import Outcome, Request, StopReason
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.shared_draws import fit_shared_draws

_BLOCK = 64  # draws made at a time


@dataclass(frozen=True)
class World:
    """The candidates' true means, and a source of their scores on that many further draws."""

    means: Floats
    scores: Callable[[int], Floats]


Worlds = Callable[[np.random.Generator], World]


@dataclass(frozen=True)
class Trial:
    """One simulated selection."""

    runs: int
    stop_reason: StopReason
    correct: bool  # the choice is the best, or within the tolerance of it


def comparable_scores(
    names: Sequence[str], outcomes: Iterable[Outcome], settings: SelectorSettings
) -> Floats:
    """A candidates-by-draws array: transformed, the higher the better, and NaN for no score."""
    rows = {name: row for row, name in enumerate(names)}
    kept = [run for run in outcomes if run.candidate in rows and run.score is not None]
    columns = {draw: column for column, draw in enumerate(sorted({run.draw for run in kept}))}
    scores = np.full((len(rows), len(columns)), np.nan)
    for run in reversed(kept):  # of a repeated draw, the first counts
        scores[rows[run.candidate], columns[run.draw]] = run.score
    if settings.logit:
        if ((scores <= 0) | (scores >= 1)).any():
            raise ShotcallerError("The logit needs scores above 0 and below 1: turn it off.")
        scores = logit(scores)
    return scores if settings.maximize else -scores


def replayed(scores: Floats, shared: bool) -> Worlds:
    """The scores are the truth, and each run draws one of them, with replacement."""
    seen = ~np.isnan(scores)
    if shared:
        common = scores[:, seen.all(axis=0)]
        means = common.mean(axis=1)
        return lambda rng: World(means, lambda n: common[:, rng.integers(common.shape[1], size=n)])
    own = [row[present] for row, present in zip(scores, seen, strict=True)]
    means = np.nanmean(scores, axis=1)
    return lambda rng: World(means, lambda n: np.array([rng.choice(row, n) for row in own]))


def forecast(pilot: Floats, shared: bool) -> Worlds:
    """A few runs do not settle the truth, so each world is one that could have produced them."""
    fit = fit_shared_draws(pilot)
    count, freedom = len(pilot), fit.posterior.freedom[0]
    noise, varies = fit.noise[:, None], fit.noise[:, None] > 0

    def world(rng: np.random.Generator) -> World:
        stretch = np.sqrt(freedom / rng.chisquare(freedom))
        error = fit.posterior.scale * rng.standard_normal(count)
        means = fit.posterior.mean + stretch * error * varies[:, 0]

        def scores(draws: int) -> Floats:
            luck = fit.luck * varies * rng.standard_normal((1 if shared else count, draws))
            scatter = luck + noise * rng.standard_normal((count, draws))
            return np.asarray(means[:, None] + stretch * scatter)

        return World(means, scores)

    return world


def simulate(worlds: Worlds, settings: SelectorSettings, repeats: int) -> Iterator[Trial]:
    """Selections in worlds whose scores are already comparable. Trial n depends on seed and n."""
    for repeat in range(repeats):
        rng = np.random.default_rng([settings.seed, repeat])
        own = replace(settings, logit=False, maximize=True, seed=int(rng.integers(2**31)))
        yield _trial(worlds(rng), own)


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    runs = np.array([trial.runs for trial in trials])
    correct = np.array([trial.correct for trial in trials])
    claims = (StopReason.CONFIDENT, StopReason.WITHIN_TOLERANCE)
    false_claims = sum(trial.stop_reason in claims and not trial.correct for trial in trials)
    reasons = Counter(trial.stop_reason.value for trial in trials)
    return {
        "repeats": len(trials),
        "mean_runs": float(runs.mean()),
        "mean_runs_error": _standard_error(runs),
        "median_runs": float(np.median(runs)),
        "p90_runs": int(np.quantile(runs, 0.9, method="higher")),
        "correct_rate": float(correct.mean()),
        "correct_rate_error": _standard_error(correct),
        "false_claim_rate": false_claims / len(trials),
        "stop_reasons": dict(reasons.most_common()),
    }


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0


def _trial(world: World, settings: SelectorSettings) -> Trial:
    blocks: list[list[list[float]]] = []

    def launch(requests: Sequence[Request]) -> Iterator[Outcome]:
        for request in requests:
            block, draw = divmod(request.draw, _BLOCK)
            while block >= len(blocks):
                blocks.append(world.scores(_BLOCK).tolist())
            score = blocks[block][int(request.candidate)][draw]
            yield Outcome(request.candidate, request.draw, score)

    verdict = run_selection([str(row) for row in range(len(world.means))], settings, (), launch)
    assert verdict.best is not None
    best, chosen = world.means.max(), world.means[int(verdict.best)]
    rounding = 1e-12 * abs(best)
    # A gap of exactly the tolerance is one that kn promises to resolve, so it counts as an error.
    correct = best - chosen <= rounding or best - chosen < settings.tolerance - rounding
    return Trial(verdict.runs, verdict.stop_reason, bool(correct))
