"""`shotcaller report`: a selection as a page, with tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.reporting.report.page import PAGE
from shotcaller.selection.driver import run_selection
from shotcaller.selection.settings import FIXED_BUDGET_METHODS
from shotcaller.studies.record import SelectionRecord
from shotcaller.studies.reports import write_report
from shotcaller.studies.saved import latest_selection, load_selection, selector_of
from shotcaller.tracking.client import without_tracebacks
from shotcaller.tracking.details import DetailedRun, Details
from shotcaller.tracking.query import read_scores
from shotcaller.tracking.scores import LoggedScores
from shotcaller.tracking.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.tracking.store import Store

_MLFLOWS_OWN = "Default"  # an experiment to open a store by, when a run's is not yet known
_WORKED_OUT = "This verdict was worked out from the logged runs for the report, and is not logged"

_Subject = tuple[SelectionRecord, list[str]]  # with notes on where it came from


@dataclass(frozen=True)
class Settings:
    """The keys of conf/report.yaml."""

    run: str | None = None
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path = Path("outputs/report")


@dataclass(frozen=True)
class WrittenReport:
    """A report on disk: what it is about, its main findings in words and numbers, and its files."""

    selection: SelectionRecord
    page: Path
    summary: Sequence[str]
    headlines: Mapping[str, Any]
    files: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        """What result.json holds."""
        return {**self.headlines, "files": list(self.files)}


@without_tracebacks()
def report(settings: Settings) -> WrittenReport:
    """Write the report of the named selection, or of the experiment as it now stands."""
    store, (record, notes) = _named(settings) if settings.run else _current(settings)
    written = write_report(store, record, settings.out, ("svg", "pdf"), notes)
    return WrittenReport(
        record, settings.out / PAGE, written.summary, written.headlines, sorted(written.files)
    )


def _named(settings: Settings) -> tuple[Store, _Subject]:
    assert settings.run is not None
    if settings.selector != LoggedSelectorSettings():
        raise ShotcallerError(
            "run= reports a selection as it was made: leave out selector settings"
        )
    try:
        store = Store(settings.tracking, create=False)
    except ShotcallerError:
        store = Store(replace(settings.tracking, experiment=_MLFLOWS_OWN), create=False)
    logged, experiment = Details(store).anywhere(settings.run)
    store = Store(replace(settings.tracking, experiment=experiment), create=False)
    return store, (load_selection(store, logged), [])


def _current(settings: Settings) -> tuple[Store, _Subject]:
    """The latest selection, unless the logged runs now have more to say."""
    tracking, selector = settings.tracking, settings.selector
    store = Store(tracking, create=False)
    details = Details(store)
    logged, _ = latest_selection(store)
    if logged is None or selector != LoggedSelectorSettings():
        why = "selector settings were given" if logged else "the experiment has no selection"
        return store, _worked_out(read_scores(tracking, selector, _split(selector)), selector, why)

    selector = selector_of(logged)
    # The old limit on runs would keep the new ones out.
    method = "paired" if selector.method in FIXED_BUDGET_METHODS else selector.method
    unlimited = replace(selector, method=method, budget=None, max_runs=None)
    try:
        record = load_selection(store, logged)
    except GoneError:
        why = f"the selection.json of run {logged.id} is gone"
        return store, _worked_out(read_scores(tracking, unlimited, _split(selector)), selector, why)

    used = list(record.run_ids.values())
    split = _split(selector, *details.runs(used[:1]).values())
    later = {
        run.id
        for run in details.latest(f"attributes.end_time > {details.anywhere(logged.id)[0].started}")
        if run.id not in used and (run.kind == "train" or run.params.get("eval.split") == "dev")
    }
    try:
        scores = read_scores(tracking, unlimited, split) if later else None
        if scores and later & {run.id for run in scores.runs.values()}:
            why = f"runs have been added since the last selection, which run={logged.id} reports"
            return store, _worked_out(scores, unlimited, why)
    except ShotcallerError as error:
        return store, (record, [f"Runs that were added after this selection are left out: {error}"])
    return store, (record, [])


def _split(selector: LoggedSelectorSettings, example: DetailedRun | None = None) -> int | None:
    split = example.params.get("split_seed", "") if example else ""
    return (int(split) if split.isdigit() else 0) if selector.fixed_split else None


def _worked_out(scores: LoggedScores, selector: LoggedSelectorSettings, why: str) -> _Subject:
    verdict = run_selection(scores.names, selector, scores.outcomes)
    return SelectionRecord.of(verdict, scores, selector), [f"{_WORKED_OUT}: {why}."]
