"""`shotcaller select`: the best candidate of a sweep, or of an experiment's logged runs."""

import logging
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from shotcaller.commands.config.overrides import override_key
from shotcaller.commands.config.repeating import repeating_command
from shotcaller.console import err, out
from shotcaller.data.findings import said_once
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.report.cost import describe_saving
from shotcaller.report.standings import print_verdict
from shotcaller.report.tables import is_in_points
from shotcaller.report.terminal import Display, in_lines, in_terminal, points
from shotcaller.report.verdict import cheaper_rival
from shotcaller.runs.settings import Job
from shotcaller.scoring.metrics import majority_warning
from shotcaller.selection.records import Request, StopReason
from shotcaller.store.client import without_tracebacks
from shotcaller.store.location import command_line
from shotcaller.store.scores import OUR_DRAW
from shotcaller.store.settings import TrackingSettings
from shotcaller.study.candidates import SweptCandidates
from shotcaller.study.caveats import LOOKED
from shotcaller.study.field import Field, seeds_of
from shotcaller.study.held_out import eval_command
from shotcaller.study.logged import LoggedCandidates
from shotcaller.study.record import NextRun, SelectionRecord, names_in
from shotcaller.study.selecting import select_from
from shotcaller.wording import listing
from shotcaller.workers.launching import Launcher

log = logging.getLogger(__name__)

_FOR_RUNS = ("model", "train_data", "suite", "prompt", "optim", "trainer")
_NO_TEST = "eval.score_test=false"
_NOT_FOR_TRAIN = ("seed", "split_seed", "out", "eval.score_test")


@without_tracebacks()
def select_recipe(
    jobs: Sequence[Job],
    launcher: Launcher | None = None,
    on_verdict: Callable[[SelectionRecord], object] = lambda record: None,
    display: Display = in_lines,
) -> SelectionRecord:
    """Select among the swept `jobs` or, if nothing is swept, among the logged runs.

    `select_from` says when `on_verdict` is called, and what is raised.
    """
    field = field_of(jobs, launcher)
    if isinstance(field, LoggedCandidates):
        field.store.reconcile()
    return select_from(field, display, on_verdict, _next_run)


def field_of(jobs: Sequence[Job], launcher: Launcher | None = None) -> Field:
    """The swept candidates or, if nothing is swept, all that the experiment holds."""
    job = jobs[0]
    if job.swept:
        return SweptCandidates(jobs, launcher)
    if unused := [text.partition("=")[0] for text in job.overrides if text.startswith(_FOR_RUNS)]:
        log.warning(
            "Nothing is swept, so the candidates are all those in the experiment, whatever %s "
            "says. selector.filter narrows them.",
            listing(unused),
        )
    return LoggedCandidates(job.settings, chooses=True)


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print the verdict as soon as it is known, and the winner's Test score after it."""
    display = in_terminal if err.is_interactive else in_lines
    tracking = jobs[0].settings.tracking
    record = select_recipe(jobs, launcher, partial(_print_verdict, tracking), display)
    if record.test_wanted:
        _print_test_score(record, tracking)
    if record.spent:
        out.print(f"At the given prices, this command spent {record.spent:.3g}.")
    looks = [caveat for caveat in record.caveats if caveat.endswith(LOOKED)]
    for finding in (*looks, *said_once(record.findings)):
        log.warning("%s", finding)
    if record.report:
        out.print(f"Report: {record.report}", soft_wrap=True)
    if record.best_run_id and jobs[0].swept and jobs[0].settings.suite.name == "single":
        out.print(f"Next: {_predict_command(tracking)}", style="bold", soft_wrap=True)
    failed = [
        f"{count} of {total} {what}"
        for count, total, what in (
            (record.runs_failed, record.runs_launched, "launched runs"),
            (record.slices_failed, record.slices_scored, "slices"),
        )
        if count
    ]
    if failed:
        fate = "the verdict is without them"
        if record.verdict.failure_score is not None:
            fate = "a candidate's own failures count against it"
        raise ShotcallerError(f"{' and '.join(failed)} failed, and {fate}: the causes are above")


def _predict_command(tracking: TrackingSettings, *words: str) -> str:
    return command_line("predict", ["path=new.csv", "out=predictions", *words], tracking)


def _print_verdict(tracking: TrackingSettings, record: SelectionRecord) -> None:
    in_points = is_in_points(record.metric)
    print_verdict(record.verdict, record.selector, in_points)
    if record.stop_reason is StopReason.BUDGET_SPENT and not record.selector.budget:
        out.print("The same command goes on from here.")
    if cheaper := cheaper_rival(record.verdict, record.selector, in_points):
        name, sentence = cheaper
        runs = [*record.runs_of(name).values(), record.slice_run_ids.get(name)]
        how = f" Give run={runs[0][:8]} to predict or export, without a refit." if runs[0] else ""
        out.print(names_in(record).shorten(sentence) + how, soft_wrap=True)
    if record.stop_reason is StopReason.INTERRUPTED and record.best_run_id:
        command = _predict_command(tracking, f"run={record.best_run_id[:8]}")
        out.print(f"To use the leader as it is: {command}", soft_wrap=True)
    if record.settled and (saving := describe_saving(record.verdict)):
        out.print(saving, soft_wrap=True)
    if record.next_runs and record.stop_reason is not StopReason.INTERRUPTED:
        out.print("Run next:")
        for run in record.next_runs:
            out.print(f"  {run.how}", soft_wrap=True)
    are_counted = record.verdict.failure_score is not None
    left_out = ", ".join(
        f"{count} ({why})"
        for why, count in record.runs_left_out.items()
        if not (are_counted and why.endswith(("failed", "not finite")))
    )
    sentences = [f"Selected on {record.measure}."]
    if record.slice_rows:
        sentences.append(f"Slices scored: {record.slices_scored}, reused: {record.slices_reused}.")
    if not record.slice_rows or record.runs_launched or record.runs_reused or left_out:
        sentences.append(
            f"Runs launched: {record.runs_launched}, "
            f"reused: {record.runs_reused}{f', not counted: {left_out}' if left_out else ''}."
        )
    out.print(" ".join(sentences), soft_wrap=True)
    for caveat in map(names_in(record).shorten, record.caveats):
        log.warning("%s", caveat)


def _print_test_score(record: SelectionRecord, tracking: TrackingSettings) -> None:
    assert record.best_run_id is not None
    if record.test_mean is None:
        line = f"For its Test score: {eval_command(record.best_run_id, tracking)}"
    else:
        model = "refit on all rows outside Test" if record.refitted else "best run"
        line = (
            f"Test score of its {model} ({record.best_run_id}): {points(record.test_mean)} points"
        )
        if record.test_interval:
            low, high = map(points, record.test_interval)
            line += f" (95% interval {low} to {high})"
        if record.test_worst != record.test_mean:
            line += f", and {points(record.test_worst)} with each task's worst demonstrations"
        line += "."
        if record.test_majority is not None:
            line += f" The majority baseline is {points(record.test_majority)}."
    out.print(line, soft_wrap=True)
    if warning := majority_warning(record.test_interval, record.test_majority):
        log.warning("%s", warning)


def _next_run(field: Field, request: Request) -> NextRun:
    """The command that starts the run. Another program's run is only described."""
    scores = field.scores
    name, draw = request.candidate, request.draw
    values: Sequence[object] = scores.draws[draw] if draw < len(scores.draws) else ()
    is_our_draw = scores.pair_by == OUR_DRAW and all(v.isdigit() for d in scores.draws for v in d)
    if is_our_draw:
        values = seeds_of(scores, draw, field.settings)
    seeds = [f"{key}={value}" for key, value in zip(scores.pair_by, values, strict=False)]
    if job := field.jobs.get(name):
        kept = [text for text in job.overrides if _is_for_train(override_key(text))]
        words = ["shotcaller", "train", *kept, *seeds, _NO_TEST]
        return NextRun(name, draw, shlex.join(words))
    placed = (*scores.runs.items(), *scores.unfinished.items())
    logged = [*((of, run) for (of, _), run in placed), *field.slice_runs.items()]
    ours = [run for of, run in logged if of == name and run.is_ours]
    if ours and is_our_draw:
        latest = max(ours, key=lambda run: (run.is_complete, run.started))
        with suppress(GoneError):
            return NextRun(name, draw, repeating_command(field.store, latest, [*seeds, _NO_TEST]))
    return NextRun(name, draw, f"{name} with {' '.join(seeds) or 'new seeds'}")


def _is_for_train(key: str) -> bool:
    return key not in _NOT_FOR_TRAIN and key.partition(".")[0] != "selector"
