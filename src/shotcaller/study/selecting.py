"""The one loop that takes any field of candidates to a verdict, and records that."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from shotcaller.report.files import write_result
from shotcaller.report.terminal import Display, Show, describe_standing
from shotcaller.selection.records import (
    Progress,
    Request,
    SelectionInterrupted,
    StopReason,
    Verdict,
)
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.run_log import RunLog
from shotcaller.study.caveats import earlier_looks, logged_findings
from shotcaller.study.field import Field
from shotcaller.study.record import NextRun, SelectionRecord, leaders_runs
from shotcaller.study.reports import attach_report
from shotcaller.study.saved import note_runs_seen, save_selection
from shotcaller.study.sweeps import parent_run

# Slices may end many times a second, and writing must stay a small share of their cost.
_SECONDS_BETWEEN_WRITES = 5


def select_from(
    field: Field,
    display: Display | None = None,
    on_verdict: Callable[[SelectionRecord], object] = lambda record: None,
    next_run: Callable[[Field, Request], NextRun] | None = None,
) -> SelectionRecord:
    """Select among the field's candidates, in an MLflow run that ends with a record and a report.

    The verdict is saved, in MLflow and under `out`, and handed to `on_verdict` as soon as it is
    known. So it is not lost on Ctrl-C, or if scoring the winner on the Test tasks fails: both
    of those then raise. Runs that fail do not raise, and are counted in `runs_failed`.
    While work is launched, `display` shows the standing. `next_run` says how to start a run that
    the method still wants.
    """
    store, settings = field.store, field.settings
    config = {key: settings.config()[key] for key in ("selector", "tracking")}
    with parent_run(store, "select", "selection", field.sweep, field.members, config) as run:
        note_runs_seen(run, field.runs_seen())

        def save(record: SelectionRecord) -> None:
            write_result(settings.out, record.to_json())
            save_selection(run, record)

        def publish(verdict: Verdict) -> SelectionRecord:
            wanted = [request for request in verdict.next_requests if not request.is_slice]
            next_runs = [next_run(field, request) for request in wanted] if next_run else []
            record = replace(field.record(verdict), run_id=run.id, next_runs=next_runs)
            if verdict.stop_reason is StopReason.INTERRUPTED:
                record = field.with_leader(record)
            on_verdict(record)
            save(record)
            return record

        try:
            with (
                field.launching(run.id) as launch,
                watching(run, display) if launch and display else nullcontext() as watch,
            ):
                verdict = field.verdict(launch, watch)
        except SelectionInterrupted as interruption:
            with store.client.without_waiting():
                publish(interruption.verdict)
            raise
        record = publish(verdict)
        if record.stop_reason is not StopReason.OUT_OF_LOGGED_RUNS:
            record = field.with_winner(record, run.id)
            looks = earlier_looks(store, record.test_run_id)
            record = replace(record, caveats=[*record.caveats, *looks], spent=field.spent)
        ranked = [standing.name for standing in record.candidates]
        field.prune(run.id, ranked[: field.selector.keep_leaders])
        save(record)
        findings = logged_findings(Details(store), leaders_runs(record), record.test_run_id)
        return replace(record, findings=findings, report=attach_report(store, run, record))


@contextmanager
def watching(run: RunLog, display: Display) -> Iterator[Show]:
    """Yields the function that shows a standing, and keeps it in the selection's run."""
    written_at, written = -math.inf, None

    def watch(progress: Progress) -> None:
        nonlocal written_at, written
        show(progress)
        news = progress.runs, progress.screenings, len(progress.still_in)
        if news != written or progress.seconds - written_at >= _SECONDS_BETWEEN_WRITES:
            written_at, written = progress.seconds, news
            run.tags({schema.STANDING: describe_standing(progress)})

    with display() as show:
        yield watch
    run.untag(schema.STANDING)
