"""The report of a selection: gathering its evidence, and writing its files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from shotcaller.report.files import write_files
from shotcaller.report.page.page import PAGE, Report, build_report
from shotcaller.report.page.study import Study
from shotcaller.runs.orders import cause_of
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.run_log import RunLog
from shotcaller.store.store import Store
from shotcaller.study.evidence import read_evidence
from shotcaller.study.outdated import with_outdated_scores
from shotcaller.study.record import SelectionRecord

log = logging.getLogger(__name__)


def write_report(
    store: Store,
    record: SelectionRecord,
    folder: Path,
    formats: Sequence[str] = ("svg",),
    notes: Sequence[str] = (),
) -> Report:
    """Write the page, the tables and the figures in each of `formats` into `folder`."""
    details = Details(store)
    evidence = read_evidence(details, record)
    tested = evidence.held_out.winner
    record = with_outdated_scores(details, record, tested.run_id if tested else None)
    study = Study(
        experiment=store.experiment,
        selection_id=record.run_id,
        selector=record.selector,
        metric=record.metric,
        reading=record.measure,
        confidence=record.confidence,
        summary=record.summary,
        verdict=record.verdict,
        left_out=record.runs_left_out,
        notes=notes,
        caveats=[record.out_of_date, *record.caveats] if record.out_of_date else record.caveats,
        evidence=evidence,
    )
    report = build_report(study, formats)
    write_files(folder, report.files)
    return report


def attach_report(store: Store, run: RunLog, record: SelectionRecord) -> str | None:
    """Add the report to the selection's run. Returns where its page is, or None on a failure."""
    try:
        with run.writing(schema.REPORT_FOLDER) as folder:
            write_report(store, record, folder)
    except Exception as error:  # a verdict that took days must not fail for want of a figure
        log.warning("No report is attached (%s): try `shotcaller report`.", cause_of(error))
        return None
    return store.artifacts(run.id).whereabouts(f"{schema.REPORT_FOLDER}/{PAGE}")
