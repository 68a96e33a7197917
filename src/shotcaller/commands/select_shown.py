"""What `shotcaller select` prints."""

import logging
from collections.abc import Sequence

from shotcaller.commands.select import select_recipe
from shotcaller.console import err, out
from shotcaller.errors import ShotcallerError
from shotcaller.report import standing
from shotcaller.report.page.cost import describe_saving
from shotcaller.report.page.units import is_in_points
from shotcaller.report.terminal import points
from shotcaller.report.verdict import print_verdict
from shotcaller.runs.settings import Job
from shotcaller.scoring.baselines import majority_warning
from shotcaller.selection.records import StopReason
from shotcaller.store.settings import TrackingSettings
from shotcaller.study.held_out import eval_command
from shotcaller.study.record import SelectionRecord, names_in
from shotcaller.workers.launching import Launcher

log = logging.getLogger(__name__)


def run_jobs(jobs: Sequence[Job], launcher: Launcher | None = None) -> None:
    """Print the verdict as soon as it is known, and the winner's Test score after it."""
    display = standing.in_terminal if err.is_interactive else standing.in_lines
    record = select_recipe(jobs, launcher, _print_verdict, display)
    if record.test_wanted:
        _print_test_score(record, jobs[0].settings.tracking)
    for finding in record.findings:
        log.warning("%s", finding)
    if record.report:
        out.print(f"Report: {record.report}", soft_wrap=True)
    if record.runs_failed:
        raise ShotcallerError(
            f"{record.runs_failed} of {record.runs_launched} launched runs failed, and the verdict "
            "is without them: the causes are above"
        )
    if record.slices_failed:
        raise ShotcallerError(
            f"{record.slices_failed} of {record.slices_scored} slices failed, and the verdict is "
            "without them: the causes are above"
        )


def _print_verdict(record: SelectionRecord) -> None:
    print_verdict(record.verdict, record.selector, is_in_points(record.metric))
    if record.settled and (saving := describe_saving(record.verdict)):
        out.print(saving, soft_wrap=True)
    if record.next_runs and record.stop_reason is not StopReason.INTERRUPTED:
        out.print("Run next:")
        for run in record.next_runs:
            out.print(f"  {run.how}", soft_wrap=True)
    left_out = ", ".join(f"{count} ({why})" for why, count in record.runs_left_out.items())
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
        line = (
            f"Test score of its best run ({record.best_run_id}): {points(record.test_mean)} points"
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
    ends = record.test_interval
    if ends and (warning := majority_warning(ends[0], ends[1], record.test_majority)):
        log.warning("%s", warning)
