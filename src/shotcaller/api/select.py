"""`shotcaller select`."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from shotcaller.api.report import write_report
from shotcaller.errors import ShotcallerError
from shotcaller.execution.launching import Launcher
from shotcaller.planning.orders import cause_of
from shotcaller.planning.settings import Job, RunSettings
from shotcaller.redaction import without_credentials
from shotcaller.reporting.console import out
from shotcaller.reporting.result_file import write_result
from shotcaller.reporting.scores import points
from shotcaller.reporting.verdict import describe_verdict, print_verdict
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import SelectionInterrupted, StopReason, Verdict
from shotcaller.studies.candidates import SweptCandidates, seeds_of
from shotcaller.studies.caveats import caveats
from shotcaller.studies.held_out import eval_command
from shotcaller.studies.parents import parent_run
from shotcaller.tracking import schema
from shotcaller.tracking.client import without_tracebacks
from shotcaller.tracking.query import read_scores
from shotcaller.tracking.run_log import RunLog
from shotcaller.tracking.scores import OUR_DRAW, LoggedScores
from shotcaller.tracking.settings import LoggedSelectorSettings
from shotcaller.tracking.store import Store
from shotcaller.wording import listing

log = logging.getLogger(__name__)

_FOR_RUNS = ("model", "train_data", "suite", "prompt", "optim", "trainer")
_NOT_FOR_TRAIN = ("selector", "seed=", "split_seed=", "out=", "eval.score_test=")


@without_tracebacks()
def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    swept = SweptCandidates(jobs, launcher) if jobs[0].swept else None
    settings, selector = jobs[0].settings, jobs[0].settings.selector
    if swept and launcher and selector.launch:
        selector = replace(selector, batch_size=max(selector.batch_size, launcher.workers))
        settings = replace(settings, selector=selector)
    if swept:
        store, scores = swept.store, swept.scores
    else:
        _warn_of_unused(jobs[0].overrides)
        split_seed = settings.split_seed if selector.fixed_split else None
        scores = read_scores(settings.tracking, selector, split_seed)
        store = Store(settings.tracking)
        store.reconcile()
    live = swept if selector.launch else None

    config = {key: settings.config()[key] for key in ("selector", "tracking")}
    members = swept.fingerprints if swept else None
    with parent_run(store, "select", "selection", jobs, members, config) as run:
        launch = partial(live.launch, parent=run.id) if live else None
        try:
            verdict = run_selection(scores.names, selector, scores.outcomes, launch)
        except SelectionInterrupted as interruption:
            print_verdict(interruption.verdict, selector)
            raise
        result = {"run_id": run.id, **_summary(verdict, scores, swept, settings)}
        print_verdict(verdict, selector)
        _print_notes(result)
        # Written before the Test tasks too, so that a fault there cannot lose the verdict.
        write_result(settings.out, result)
        if verdict.best and verdict.stop_reason is not StopReason.OUT_OF_LOGGED_RUNS:
            result |= _winner(verdict, scores, live, settings, run.id)
        if live:
            ranked = [standing.name for standing in verdict.candidates]
            live.prune(run.id, ranked[: selector.keep_leaders])
        write_result(settings.out, result)
        _record(run, result)
        _attach_report(run, store, result, selector)
    if live and live.failures:
        raise ShotcallerError(
            f"{live.failures} of {len(live.launched)} launched runs failed, and the verdict is "
            "without them: the causes are above"
        )


def _warn_of_unused(overrides: Sequence[str]) -> None:
    if unused := [text.partition("=")[0] for text in overrides if text.startswith(_FOR_RUNS)]:
        log.warning(
            "Nothing is swept, so the candidates are all those in the experiment, whatever %s "
            "says. selector.filter narrows them.",
            listing(unused),
        )


def _summary(
    verdict: Verdict, scores: LoggedScores, swept: SweptCandidates | None, settings: RunSettings
) -> dict[str, Any]:
    places = [(outcome.candidate, outcome.draw) for outcome in verdict.outcomes]
    launched = swept.launched if swept else set()
    return {
        "best": verdict.best,
        "confidence": verdict.confidence,
        "stop_reason": verdict.stop_reason,
        "verdict": describe_verdict(verdict, settings.selector),
        "metric": scores.metric,
        "pair_by": list(scores.pair_by),
        "runs_launched": len(launched),
        "runs_reused": sum(place not in launched for place in places),
        "runs_left_out": dict(scores.left_out),
        "caveats": caveats(verdict.outcomes, scores, settings.selector),
        "candidates": [asdict(standing) for standing in verdict.candidates],
        "runs": [
            {**asdict(outcome), "run_id": scores.runs[place].id if place in scores.runs else None}
            for outcome, place in zip(verdict.outcomes, places, strict=True)
        ],
        "next": [
            _next_run(request.candidate, request.draw, scores, swept, settings)
            for request in verdict.next_requests
        ],
    }


def _next_run(
    name: str, draw: int, scores: LoggedScores, swept: SweptCandidates | None, settings: RunSettings
) -> dict[str, Any]:
    """A run that the method wants, in the terms in which the user would start it."""
    values: Sequence[object] = scores.draws[draw] if draw < len(scores.draws) else ()
    if scores.pair_by == OUR_DRAW and all(v.isdigit() for key in scores.draws for v in key):
        values = seeds_of(scores, draw, settings)
    seeds = [f"{key}={value}" for key, value in zip(scores.pair_by, values, strict=False)]
    how = f"{name} with {' '.join(seeds) or 'new seeds'}"
    if swept:
        kept = [text for text in swept.jobs[name].overrides if not text.startswith(_NOT_FOR_TRAIN)]
        words = ["shotcaller", "train", *kept, *seeds, "eval.score_test=false"]
        how = shlex.join(map(without_credentials, words))
    return {"candidate": name, "draw": draw, "how": how}


def _print_notes(result: dict[str, Any]) -> None:
    if result["next"]:
        out.print("Run next:")
        for run in result["next"]:
            out.print(f"  {run['how']}", soft_wrap=True)
    left_out = ", ".join(f"{count} ({why})" for why, count in result["runs_left_out"].items())
    out.print(
        f"Selected on {result['metric']}. Runs launched: {result['runs_launched']}, "
        f"reused: {result['runs_reused']}{f', not counted: {left_out}' if left_out else ''}.",
        soft_wrap=True,
    )
    for caveat in result["caveats"]:
        log.warning("%s", caveat)


def _winner(
    verdict: Verdict,
    scores: LoggedScores,
    live: SweptCandidates | None,
    settings: RunSettings,
    parent: str,
) -> dict[str, Any]:
    """The winner's run with the best Dev score, and that run's Test score."""
    assert verdict.best is not None
    sign = 1 if settings.selector.maximize else -1
    own = {
        outcome.draw: sign * outcome.score
        for outcome in verdict.outcomes
        if outcome.candidate == verdict.best and outcome.score is not None
    }
    if not own:
        return {}
    draw = max(sorted(own), key=own.__getitem__)
    run = scores.runs[verdict.best, draw]
    if not run.is_ours or not settings.eval.score_test:
        return {"best_run_id": run.id}
    if live:
        run = live.with_test_scores(verdict.best, draw, parent)
    mean, worst = run.metrics.get(schema.TEST_MEAN), run.metrics.get(schema.TEST_WORST)
    if mean is not None:
        at_worst = f", and {points(worst)} with each task's worst demonstrations" * (worst != mean)
        out.print(
            f"Test score of its best run ({run.id}): {points(mean)} points{at_worst}.",
            soft_wrap=True,
        )
    elif not live:
        command = eval_command(run.id, settings.tracking.experiment)
        out.print(f"For its Test score: {command}", soft_wrap=True)
    return {"best_run_id": run.id, "test_mean": mean, "test_worst": worst}


def _attach_report(
    run: RunLog, store: Store, result: dict[str, Any], selector: LoggedSelectorSettings
) -> None:
    try:
        with run.writing(schema.REPORT_FOLDER) as folder:
            write_report(store, result, selector, folder)
    except Exception as error:  # a verdict that took days must not fail for want of a figure
        log.warning("No report is attached (%s): try `shotcaller report`.", cause_of(error))
    else:
        page = store.artifacts(run.id).whereabouts(f"{schema.REPORT_FOLDER}/report.html")
        out.print(f"Report: {page}", soft_wrap=True)


def _record(run: RunLog, result: dict[str, Any]) -> None:
    run.json("selection.json", result)
    run.link([used["run_id"] for used in result["runs"] if used["run_id"]])
    texts = ("best", "best_run_id", "stop_reason", "verdict", "metric")
    run.tags({f"shotcaller.{key}": str(result[key]) for key in texts if result.get(key)})
    numbers = ("confidence", "runs_launched", "runs_reused", "test_mean", "test_worst")
    run.metrics({f"selection/{key}": result[key] for key in numbers if result.get(key) is not None})
