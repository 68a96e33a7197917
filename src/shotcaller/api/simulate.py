"""`shotcaller simulate`: what a selection method costs, and how often it errs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from shotcaller.errors import ShotcallerError
from shotcaller.reporting.progress import progress
from shotcaller.selection import simulation
from shotcaller.selection.history import Floats
from shotcaller.selection.records import Outcome
from shotcaller.selection.score_files import read_score_file
from shotcaller.selection.worlds import comparable_scores, forecast, replayed
from shotcaller.tracking.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.wording import direction, listing

logger = logging.getLogger(__name__)

# With fewer scores than this to draw from, a replay mostly repeats the same few.
ENOUGH_TO_REPLAY = 20


@dataclass(frozen=True)
class Settings:
    """The keys of conf/simulate.yaml."""

    scores: Path | None = None
    candidates: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    draws: Literal["shared", "independent"] = "shared"
    pilot: bool | None = None
    split_seed: Annotated[int, Ge(0)] = 0
    repeats: Annotated[int, Ge(1)] = 500
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


@dataclass(frozen=True)
class Simulation:
    """What was simulated, and `figures` such as `mean_runs` and `correct_rate`."""

    method: str
    candidates: Sequence[str]
    draws: str
    pilot: bool  # the scores were too few to replay, so these are forecasts
    figures: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        data = asdict(self)
        figures = data.pop("figures")
        return {**data, **figures}


def simulate(settings: Settings) -> Simulation:
    """Repeat a selection many times, on the scores in a file or those of the logged runs."""
    found, outcomes = _read(settings)
    names = _matching(found, settings.candidates, "candidates") if settings.candidates else found
    excluded = _matching(found, settings.exclude, "exclude")
    names = [name for name in names if name not in excluded]
    if len(names) < 2:
        raise ShotcallerError(f"simulate needs two candidates or more, and has {len(names)}.")
    if missing := sum(run.score is None and run.candidate in names for run in outcomes):
        logger.warning("Left out for having no score: %d of the runs.", missing)

    scores = comparable_scores(names, outcomes, settings.selector)
    pilot = _is_pilot(names, scores, settings)
    worlds = (forecast if pilot else replayed)(scores, shared=settings.draws == "shared")
    trials = []
    with progress("Simulating", settings.repeats) as advance:
        for trial in simulation.simulate(worlds, settings.selector, settings.repeats):
            trials.append(trial)
            advance(1)
    figures = simulation.summarise(trials)
    return Simulation(settings.selector.method, names, settings.draws, pilot, figures)


def _read(settings: Settings) -> tuple[list[str], Sequence[Outcome]]:
    if settings.scores is not None:
        outcomes = read_score_file(settings.scores)
        return list(dict.fromkeys(run.candidate for run in outcomes)), outcomes
    # MLflow takes seconds to import, and a score file does not need it.
    from shotcaller.tracking.query import read_scores  # noqa: PLC0415

    split_seed = settings.split_seed if settings.selector.fixed_split else None
    logged = read_scores(settings.tracking, settings.selector, split_seed)
    logger.info("Simulating on %s (%s).", logged.metric, direction(settings.selector.maximize))
    for caveat in logged.caveats:
        logger.warning("%s", caveat)
    return list(logged.names), logged.outcomes


def _matching(names: list[str], patterns: Sequence[str], key: str) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise ShotcallerError(
                f"{key}: {pattern!r} matches no candidate. They are: {listing(names, 20)}"
            )
        chosen.update(matches)
    return [name for name in names if name in chosen]


def _is_pilot(names: list[str], scores: Floats, settings: Settings) -> bool:
    """Whether to forecast rather than replay. Refuses scores that are too few for either."""
    seen = ~np.isnan(scores)
    counts, common = seen.sum(axis=1), int(seen.all(axis=0).sum())
    if counts.min() < 2:
        raise ShotcallerError(
            f"simulate needs 2 scores of each candidate, and {names[counts.argmin()]!r} has "
            f"{counts.min()}: run it more, or name it in exclude=[...]."
        )
    pilot = bool(counts.min() < ENOUGH_TO_REPLAY) if settings.pilot is None else settings.pilot
    if not pilot and settings.draws == "shared" and common < min(counts.min(), ENOUGH_TO_REPLAY):
        raise ShotcallerError(
            f"Only {common} draws have a score of every candidate, too few to replay as shared: "
            "use draws=independent or pilot=true."
        )
    return pilot
