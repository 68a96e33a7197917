"""Where a simulated selection gets its scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import Floats
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings
from shotcaller.selection.shared_draws import fit_shared_draws


@dataclass(frozen=True)
class World:
    """The candidates' true means, and a source of their scores on that many further draws."""

    means: Floats
    scores: Callable[[int], Floats]


Worlds = Callable[[np.random.Generator], World]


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
    noise, luck = fit.noise[:, None], fit.luck[:, None]

    def world(rng: np.random.Generator) -> World:
        stretch = np.sqrt(freedom / rng.chisquare(freedom))
        error = fit.posterior.scale * rng.standard_normal(count)
        means = fit.posterior.mean + stretch * error * (fit.noise > 0)

        def scores(draws: int) -> Floats:
            scatter = luck * rng.standard_normal((1 if shared else count, draws))
            scatter = scatter + noise * rng.standard_normal((count, draws))
            return np.asarray(means[:, None] + stretch * scatter)

        return World(means, scores)

    return world
