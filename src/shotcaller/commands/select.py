"""`shotcaller select`: the best candidate of a sweep, or of an experiment's logged runs."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from shotcaller.commands.next_runs import next_run
from shotcaller.report.files import write_result
from shotcaller.report.standing import Display, in_lines
from shotcaller.runs.settings import Job, RunSettings
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import SelectionInterrupted, StopReason, Verdict
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.details import Details
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import LoggedScores
from shotcaller.store.store import Store
from shotcaller.study.candidates import SweptCandidates
from shotcaller.study.evidence import leaders_runs, logged_findings
from shotcaller.study.logged import LoggedWork, read_logged
from shotcaller.study.outdated import holder_of_test, with_outdated_logged_scores
from shotcaller.study.parents import parent_run
from shotcaller.study.partial_evidence import PartialEvidence
from shotcaller.study.record import SelectionRecord
from shotcaller.study.reports import attach_report
from shotcaller.study.saved import finished_runs, note_runs_seen, save_selection
from shotcaller.study.watching import watching
from shotcaller.wording import listing
from shotcaller.workers.launching import Launcher

log = logging.getLogger(__name__)

_FOR_RUNS = ("model", "train_data", "suite", "prompt", "optim", "trainer")
_METHOD = ("selector=", "selector.method=")


@without_tracebacks()
def select_recipe(
    jobs: Sequence[Job],
    launcher: Launcher | None = None,
    on_verdict: Callable[[SelectionRecord], object] = lambda record: None,
    display: Display = in_lines,
) -> SelectionRecord:
    """Select among the swept `jobs` or, if nothing is swept, among the logged runs.

    The verdict is saved, in MLflow and under `out`, and handed to `on_verdict` as soon as it is
    known. So it is not lost on Ctrl-C, or if scoring the winner on the Test tasks fails: both
    of those then raise. Runs that fail do not raise, and are counted in `runs_failed`.
    Until then, `display` shows the standing.
    """
    swept = SweptCandidates(jobs, launcher) if jobs[0].swept else None
    settings, selector = jobs[0].settings, jobs[0].settings.selector
    if swept and launcher and selector.launch:
        selector = replace(selector, batch_size=max(selector.batch_size, launcher.workers))
        settings = replace(settings, selector=selector)
    if swept:
        store, scores, parts = swept.store, swept.scores, swept.partial
        seen: Iterable[str] = finished_runs(store)
    else:
        logged = read_unswept(jobs[0])
        scores, parts, selector = logged.scores, logged.partial, logged.selector
        settings = replace(settings, selector=selector)
        store, seen = Store(settings.tracking), scores.seen
        store.reconcile()
    live = swept if selector.launch else None

    config = {key: settings.config()[key] for key in ("selector", "tracking")}
    members = swept.fingerprints if swept else None
    with parent_run(store, "select", "selection", jobs, members, config) as run:
        note_runs_seen(run, seen)

        def publish(verdict: Verdict) -> SelectionRecord:
            record = _record(verdict, store, scores, parts, swept, settings)
            record = replace(record, run_id=run.id)
            if not swept:  # the runs of a sweep were found by today's rules
                record = with_outdated_logged_scores(store, record)
            on_verdict(record)
            write_result(settings.out, record.to_json())
            save_selection(run, record)
            return record

        select = partial(run_selection, scores.names, selector, [*scores.outcomes, *parts.logged])
        try:
            if live:
                with live.slices.in_use(), watching(run, display) as watch:
                    verdict = select(partial(live.launch, parent=run.id), parts.work, watch)
            else:
                verdict = select(partial=parts.work)
            record = publish(verdict)
        except SelectionInterrupted as interruption:
            with store.client.without_waiting():
                publish(interruption.verdict)
            raise
        if record.stop_reason is not StopReason.OUT_OF_LOGGED_RUNS:
            record = _with_winner(record, store, scores, swept, settings)
        if live:
            ranked = [standing.name for standing in record.candidates]
            live.prune(run.id, ranked[: selector.keep_leaders])
        write_result(settings.out, record.to_json())
        save_selection(run, record)
        findings = logged_findings(Details(store), leaders_runs(record), record.test_run_id)
        return replace(record, findings=findings, report=attach_report(store, run, record))


def read_unswept(job: Job) -> LoggedWork:
    """The experiment's work, for a selection with nothing swept."""
    if unused := [text.partition("=")[0] for text in job.overrides if text.startswith(_FOR_RUNS)]:
        log.warning(
            "Nothing is swept, so the candidates are all those in the experiment, whatever %s "
            "says. selector.filter narrows them.",
            listing(unused),
        )
    return read_logged(job.settings, any(text.startswith(_METHOD) for text in job.overrides))


def _record(
    verdict: Verdict,
    store: Store,
    scores: LoggedScores,
    parts: PartialEvidence,
    swept: SweptCandidates | None,
    settings: RunSettings,
) -> SelectionRecord:
    launched, scored = (swept.launched, swept.slices.scored) if swept else (set(), {})
    runs = {(o.candidate, o.draw) for o in verdict.outcomes if not o.is_slice}
    slices = [outcome for outcome in verdict.outcomes if outcome.is_slice]
    wanted = [request for request in verdict.next_requests if not request.is_slice]
    jobs = swept.jobs if swept else {}
    return replace(
        SelectionRecord.of(verdict, scores, settings.selector, parts),
        runs_launched=len(launched),
        runs_failed=len(swept.failed) if swept else 0,
        runs_reused=len(runs - launched),
        slices_scored=len(scored),
        slices_failed=sum(o.failure is not None and o.request in scored for o in slices),
        slices_reused=sum(outcome.request not in scored for outcome in slices),
        next_runs=[
            next_run(r, store, scores, parts, settings, jobs.get(r.candidate)) for r in wanted
        ],
    )


def _with_winner(
    record: SelectionRecord,
    store: Store,
    scores: LoggedScores,
    swept: SweptCandidates | None,
    settings: RunSettings,
) -> SelectionRecord:
    """Adds the winner's run with the best Dev score, and that run's Test score.

    A winner that was raced on slices alone takes its first logged run, or is given one.
    """
    best, parent = record.best, record.run_id
    if best is None or parent is None:
        return record
    draws = record.draws_to_test(scores)
    if not draws and swept and settings.selector.launch:
        swept.run_once(best, parent)
        draws, record = [0], replace(record, runs_launched=len(swept.launched))
    if not draws:
        return record
    run = scores.runs[best, draws[0]]
    if not run.is_ours or not settings.eval.score_test:
        return replace(record, best_run_id=run.id)
    if swept and settings.selector.launch:
        tested: LoggedRun | None = swept.with_test_scores(best, draws[0], parent)
        run = scores.runs[best, draws[0]]  # trained again, if its weights were removed
    else:
        tested = swept.logged_test(best, draws[0]) if swept else holder_of_test(store, run)
    metrics = tested.metrics if tested else {}
    summary = Details(store).json(tested.id, "scores/test.json") if tested else None
    majorities = [task.get("majority") for task in (summary or {}).get("tasks", {}).values()]
    return replace(
        record,
        best_run_id=run.id,
        test_run_id=tested.id if tested and tested.measurement else None,
        test_mean=metrics.get(schema.TEST_MEAN),
        test_worst=metrics.get(schema.TEST_WORST),
        test_interval=summary.get("interval") if summary else None,
        test_majority=fmean(majorities) if majorities and None not in majorities else None,
        test_wanted=True,
    )
