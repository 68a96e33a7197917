"""The report of a selection: gathering its evidence, and writing its files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from shotcaller.planning.orders import cause_of
from shotcaller.reporting.report.folder import write_files
from shotcaller.reporting.report.page import PAGE, Report, build_report
from shotcaller.reporting.report.study import Study
from shotcaller.studies.evidence import read_evidence
from shotcaller.studies.outdated import with_outdated_scores
from shotcaller.studies.record import SelectionRecord
from shotcaller.tracking import schema
from shotcaller.tracking.details import Details
from shotcaller.tracking.run_log import RunLog
from shotcaller.tracking.store import Store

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
