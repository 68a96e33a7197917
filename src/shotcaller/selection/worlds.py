"""Where a simulated selection gets its scores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from shotcaller.errors import ShotcallerError
from shotcaller.selection.history import Floats
from shotcaller.selection.posterior import fit_shared_draws
from shotcaller.selection.records import Outcome
from shotcaller.selection.settings import SelectorSettings


@dataclass(frozen=True)
class World:
    """The candidates' true means, and a source of their scores on that many further draws.

    If a run has several epochs, its scores after each are along a third axis.
    """

    means: Floats
    scores: Callable[[int], Floats]
    epochs: int = 1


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
    return _comparable(scores, settings)


def replayed(scores: Floats, shared: bool) -> Worlds:
    """The scores are the truth, and each run draws one of them, with replacement."""
    *_, epochs = np.atleast_3d(scores).shape
    final = np.atleast_3d(scores)[..., -1]
    seen = ~np.isnan(final)
    if shared:
        common, means = scores[:, seen.all(axis=0)], final[:, seen.all(axis=0)].mean(axis=1)
        draws = common.shape[1]
        return lambda rng: World(means, lambda n: common[:, rng.integers(draws, size=n)], epochs)
    runs = [row[present] for row, present in zip(scores, seen, strict=True)]
    means = np.nanmean(final, axis=1)
    return lambda rng: World(means, lambda n: np.array([rng.choice(r, n) for r in runs]), epochs)


def scores_by_epoch(
    names: Sequence[str],
    curves: Mapping[tuple[str, int], Mapping[float, float]],
    epochs: int,
    settings: SelectorSettings,
    best_so_far: bool,
) -> Floats:
    """`comparable_scores` with a third axis, for runs whose steps are cut into equal parts."""
    rows = {name: row for row, name in enumerate(names)}
    scores = np.full((len(names), max(draw for _, draw in curves) + 1, epochs), np.nan)
    for (name, draw), curve in curves.items():
        steps, values = np.array(list(curve)), _comparable(np.array(list(curve.values())), settings)
        values = np.fmax.accumulate(values) if best_so_far else values
        ends = steps.searchsorted(steps[-1] * np.linspace(0, 1, epochs + 1)[1:], side="right") - 1
        scores[rows[name], draw] = values[np.maximum(ends, 0)]
    return scores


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


def _comparable(scores: Floats, settings: SelectorSettings) -> Floats:
    if settings.logit:
        if ((scores <= 0) | (scores >= 1)).any():
            raise ShotcallerError("The logit needs scores above 0 and below 1: turn it off.")
        scores = logit(scores)
    return scores if settings.maximize else -scores
