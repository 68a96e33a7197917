"""`shotcaller simulate`: what a selection method costs, and how often it errs."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le

from shotcaller.console import out, progress
from shotcaller.errors import ShotcallerError
from shotcaller.report.names import short_names
from shotcaller.report.verdict import rounded_up
from shotcaller.selection import simulation
from shotcaller.selection.history import Floats
from shotcaller.selection.records import Outcome
from shotcaller.selection.score_tables import DetailedScores, read_score_file
from shotcaller.selection.worlds import comparable_scores, forecast, replayed, scores_by_epoch
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings, is_cost
from shotcaller.wording import counted, direction, listing

logger = logging.getLogger(__name__)

# With fewer scores than this to draw from, a replay mostly repeats the same few.
ENOUGH_TO_REPLAY = 20

_SCREEN_ALONE = "screen"  # stands in result.json for the method, where none gets to run

Unit = Literal["run", "row", "task", "step"]
Result = dict[str, Any]  # what result.json holds


@dataclass(frozen=True)
class Settings:
    """The keys of conf/simulate.yaml."""

    scores: Path | None = None
    candidates: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    draws: Literal["shared", "independent"] = "shared"
    pilot: bool | None = None
    split_seed: Annotated[int, Ge(0)] = 0
    by: Unit | None = None
    weigh: Literal["tasks", "rows"] = "tasks"
    epochs: Annotated[int, Ge(2), Le(100)] = 5
    repeats: Annotated[int, Ge(1)] = 500
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path | None = None


def simulate(settings: Settings) -> Result:
    """Repeat a selection many times, on the scores in a file or those of the logged runs."""
    if settings.selector.max_hours:
        raise ShotcallerError("simulate counts runs and not hours: use selector.budget instead.")
    source, settings = _read(settings)
    if not isinstance(source, DetailedScores):
        if settings.by not in (None, "run"):
            raise ShotcallerError(
                f"by={settings.by} needs a file with the columns candidate, score and "
                f"{settings.by}: give one in scores=, or use by=run."
            )
        found, outcomes = source
        settings.selector.check_goal(run.score for run in outcomes if run.score is not None)
        return _by_run(_chosen(found, settings), outcomes, settings)

    names = _chosen(source.names, settings)
    table = source.of(names)
    settings.selector.check_goal(score for score in table.cells.values() if not math.isnan(score))
    by = settings.by or _natural_unit(table, settings)
    if by != "run" and not table.varies(by):
        raise ShotcallerError(f"by={by} needs a `{by}` column with several values: use by=run.")
    replay = {"run": _by_whole_curve, "row": _by_row, "task": _by_task, "step": _by_step}[by]
    return replay(names, table, settings)


def _natural_unit(table: DetailedScores, settings: Settings) -> Unit:
    if table.varies("step"):
        return "step" if settings.selector.screen else "run"
    if table.varies("draw"):
        return "run"
    return "row" if table.varies("row") else "task" if table.varies("task") else "run"


def _by_run(names: list[str], outcomes: Sequence[Outcome], settings: Settings) -> Result:
    if missing := sum(run.score is None and run.candidate in names for run in outcomes):
        logger.warning("Left out for having no score: %d of the runs.", missing)
    scores = comparable_scores(names, outcomes, settings.selector)
    pilot = _is_pilot(names, scores, settings)
    worlds = (forecast if pilot else replayed)(scores, shared=settings.draws == "shared")
    trials = simulation.simulate(worlds, settings.selector, settings.repeats)
    return _result(trials, names, settings, "run") | {"pilot": pilot}


def _by_whole_curve(names: list[str], table: DetailedScores, settings: Settings) -> Result:
    selector, outcomes = settings.selector, []
    for (name, draw), curve in table.curves().items():
        scores = list(curve.values())
        best = (np.fmax if selector.maximize else np.fmin).reduce(scores)
        outcomes.append(Outcome(name, draw, best if selector.reduce == "best" else scores[-1]))
    return _by_run(names, outcomes, settings)


def _by_task(names: list[str], table: DetailedScores, settings: Settings) -> Result:
    """Limits and costs stay in whole runs, unless the table has only one run of each candidate."""
    selector = settings.selector
    tasks = len({cell.task for cell in table.cells}) if table.varies("draw") else 1
    budget = selector.budget and selector.budget * tasks
    most = selector.max_runs or selector.budget or selector.policy.runs_per_candidate * len(names)
    in_tasks = replace(selector, budget=budget, max_runs=most * tasks)
    result = _by_run(names, table.by_task(), replace(settings, selector=in_tasks))
    costs = {key: value / tasks for key, value in result.items() if "_runs" in key}
    return result | costs | {"by": "task"}


def _by_step(names: list[str], table: DetailedScores, settings: Settings) -> Result:
    selector = replace(settings.selector, screen=True)
    best_so_far = selector.reduce == "best"
    scores = scores_by_epoch(names, table.curves(), settings.epochs, selector, best_so_far)
    counts = np.count_nonzero(~np.isnan(scores[..., -1]), axis=1)
    if counts.max() == counts.min() == 1:
        world = replayed(scores, shared=False)(np.random.default_rng(selector.seed))
        trial = simulation.screen_trial(world, selector)
        return _result([trial], names, settings, "step") | {"method": _SCREEN_ALONE}
    _is_pilot(names, scores[..., -1], replace(settings, pilot=False))
    worlds = replayed(scores, shared=settings.draws == "shared")
    return _result(simulation.simulate(worlds, selector, settings.repeats), names, settings, "step")


def _by_row(names: list[str], table: DetailedScores, settings: Settings) -> Result:
    selector = settings.selector
    if selector.policy.claims_by != "bounds" or selector.logit or selector.screen:
        raise ShotcallerError(
            "Only the plain race works by row: use selector=race, without logit or screen."
        )
    scores, row_tasks = table.by_row(names)
    tasks = row_tasks if settings.weigh == "tasks" else None
    trials = simulation.simulate_rows(scores, tasks, selector, settings.repeats)
    result = _result(trials, names, replace(settings, draws="shared"), "row")
    result |= {"rows": len(row_tasks), "share_of_table": result["mean_runs"] / len(names)}
    return result | simulation.lead_of(names, scores, tasks, selector)


def _result(
    trials: Iterable[simulation.Trial], names: list[str], settings: Settings, by: Unit
) -> Result:
    """Goes through the trials, and gives their figures after what was simulated."""
    done = []
    with progress("Simulating", settings.repeats) as advance:
        for trial in trials:
            done.append(trial)
            advance(1)
    method = {"method": settings.selector.method, "tolerance": settings.selector.accepted_gap}
    what = {"candidates": names, "draws": settings.draws, "pilot": False, "by": by}
    return {**method, **what, **simulation.summarise(done)}


def _chosen(found: list[str], settings: Settings) -> list[str]:
    names = _matching(found, settings.candidates, "candidates") if settings.candidates else found
    excluded = _matching(found, settings.exclude, "exclude")
    names = [name for name in names if name not in excluded]
    if len(names) < 2:
        raise ShotcallerError(f"simulate needs two candidates or more, and has {len(names)}.")
    return names


def _read(
    settings: Settings,
) -> tuple[DetailedScores | tuple[list[str], Sequence[Outcome]], Settings]:
    """A table with several scores of a run, or else the candidates and their runs.

    The settings get the tolerance that a selection on those runs would have.
    """
    if settings.scores is not None:
        found = read_score_file(settings.scores, settings.selector.metric)
        if isinstance(found, DetailedScores):
            return found, replace(settings, selector=_directed(settings.selector, found))
        return (list(dict.fromkeys(run.candidate for run in found)), found), settings
    # MLflow takes seconds to import, and a score file does not need it.
    from shotcaller.store.query import read_scores  # noqa: PLC0415

    split_seed = settings.split_seed if settings.selector.fixed_split else None
    logged = read_scores(settings.tracking, settings.selector, split_seed)
    logger.info("Simulating on %s (%s).", logged.metric, direction(settings.selector.maximize))
    for caveat in logged.caveats:
        logger.warning("%s", caveat)
    if logged.are_own:
        settings = replace(settings, selector=settings.selector.on_own_scores())
    return (list(logged.names), logged.outcomes), settings


def _directed(selector: LoggedSelectorSettings, table: DetailedScores) -> LoggedSelectorSettings:
    """With the direction that lm-eval's results give. The name of an error is not guessed at."""
    if False in table.directions.values():
        logger.info("Its results say that lower is better.")
        return replace(selector, maximize=False)
    for metric, is_higher in table.directions.items():
        if is_higher is None and not selector.metric and selector.maximize and is_cost(metric):
            raise ShotcallerError(
                f"{metric} sounds like a loss or an error, and no results file gives its "
                f"direction: add selector.metric={metric} and selector.maximize=false, or true."
            )
    return selector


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


def run(settings: Settings) -> Result:
    """Simulate and print the summary."""
    result = simulate(settings)
    names = short_names(result["candidates"])
    for line in _summary(result, settings):
        out.print(names.shorten(line), soft_wrap=True)
    if names.shared:
        out.print(names.shared, soft_wrap=True)
    return result


def _summary(result: Result, settings: Settings) -> Iterator[str]:
    names, tolerance = result["candidates"], result["tolerance"]
    yield f"Candidates: {listing(names, 12)}."
    if result["method"] == _SCREEN_ALONE:
        yield (
            f"With one run of each, the screen takes {result['mean_runs'] / len(names):.1%} of the "
            f"epochs, and the best that it keeps trails the best by {result['mean_shortfall']:.3g}."
        )
        return
    source = "forecast from a pilot" if result["pilot"] else "replayed"
    unit = "" if result["by"] == "run" else f" by {result['by']}"
    draws = "" if result["by"] == "row" else f", with {result['draws']} draws"
    yield (
        f"{result['method']} on {len(names)} candidates: "
        f"{counted(result['repeats'], 'selection')} {source}{unit}{draws}."
    )
    if result["by"] == "row":
        error, p90 = (result[key] / len(names) for key in ("mean_runs_error", "p90_runs"))
        yield (
            f"Scored: {result['share_of_table']:.1%} ± {error:.1%} of the table on average, and "
            f"nine in ten at most {p90:.1%}."
        )
    else:
        yield (
            f"Runs: {result['mean_runs']:.1f} ± {result['mean_runs_error']:.1f} on average; half "
            f"need at most {result['median_runs']:g}, and nine in ten at most "
            f"{result['p90_runs']:g}."
        )
    right = f"Within {tolerance:g} of the best" if tolerance else "Correct"
    yield f"{right}: {result['correct_rate']:.1%} ± {result['correct_rate_error']:.1%}."
    reasons = (
        f"{reason.replace('_', ' ')} {count / result['repeats']:.1%}"
        for reason, count in result["stop_reasons"].items()
    )
    yield f"Stopped: {', '.join(reasons)}."
    if result["pilot"]:
        yield "These are totals: `shotcaller select` reuses the runs that are logged."
    if result["by"] == "row":
        yield from _lead(result, settings)


def _lead(result: Result, settings: Settings) -> Iterator[str]:
    yield (
        f"On all {result['rows']:,} rows, with {settings.weigh} weighing equally, "
        f"{result['leader']} leads {result['runner_up']} by {result['lead']:.4f} ± "
        f"{result['lead_error']:.4f}."
    )
    if not result["lead"]:
        yield "That is a tie."
    elif rivals := result["not_ruled_out"][1:]:
        yield (
            f"That may be the luck of these rows: on others like them, {listing(rivals)} could "
            f"lead it by up to {rounded_up(result['gap_bound'])}."
        )
    else:
        yield "That is more than the luck of these rows explains."
