"""`shotcaller report`: a selection as a page, with tables and figures."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shotcaller.console import out
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.report.page.page import PAGE
from shotcaller.runs.settings import RunSettings
from shotcaller.store.client import without_tracebacks
from shotcaller.store.ids import find_run
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.logged import LoggedCandidates
from shotcaller.study.record import SelectionRecord, names_in
from shotcaller.study.reports import write_report
from shotcaller.study.saved import (
    fixed_split_of,
    latest_selection,
    load_selection,
    mark_if_stale,
    selector_of,
)
from shotcaller.wording import one_line

log = logging.getLogger(__name__)

_WORKED_OUT = "This verdict was worked out from the logged runs for the report, and is not logged"

_Subject = tuple[Store, SelectionRecord, list[str]]  # with notes on where the record came from


@dataclass(frozen=True)
class Settings:
    """The keys of conf/report.yaml."""

    run: str | None = None
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path = Path("outputs/report")


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    """Write the report of the named selection, or of the experiment as it now stands.

    Prints its findings, and returns what result.json holds.
    """
    store, record, notes = _named(settings) if settings.run else _current(settings)
    report = write_report(store, record, settings.out, ("svg", "pdf"), notes)
    for line in report.summary:
        out.print(one_line(line), soft_wrap=True)
    for note in report.headlines["notes"]:
        log.info("%s", one_line(note))
    for caveat in map(names_in(record).shorten, report.headlines["caveats"]):
        log.warning("%s", one_line(caveat))
    out.print(f"Wrote {settings.out / PAGE}, with tables/ and figures/ beside it.", soft_wrap=True)
    return {**report.headlines, "files": sorted(report.files)}


def _named(settings: Settings) -> _Subject:
    assert settings.run is not None
    if settings.selector != LoggedSelectorSettings():
        raise ShotcallerError(
            "run= reports a selection as it was made: leave out selector settings"
        )
    store, logged = find_run(settings.tracking, settings.run)
    return store, mark_if_stale(store, logged, load_selection(store, logged)), []


def _current(settings: Settings) -> _Subject:
    """The latest selection, unless the logged runs now have more to say."""
    tracking, selector = settings.tracking, settings.selector
    store = Store(tracking, create=False)
    logged, unfinished = latest_selection(store)
    notes = [f"A later selection, {unfinished.id}, has not finished."] if unfinished else []
    saved = None
    with suppress(GoneError):
        saved = load_selection(store, logged) if logged else None

    if logged is None or selector != LoggedSelectorSettings():
        why = "selector settings were given" if logged else "the experiment has no selection"
        record = _worked_out(tracking, selector)
    elif saved is None:
        why = f"the selection.json of run {logged.id} is gone"
        record = _worked_out(tracking, _without_limits(selector_of(logged)))
    elif (saved := mark_if_stale(store, logged, saved)).out_of_date:
        why = f"the last selection, which run={logged.id} reports, is out of date"
        try:
            split_seed = fixed_split_of(store, saved) or 0
            record = _worked_out(tracking, _without_limits(saved.selector), split_seed)
        except ShotcallerError as error:
            return store, saved, [*notes, f"The runs as they now are give no verdict: {error}"]
        record = replace(record, caveats=[saved.out_of_date, *record.caveats])
    else:
        return store, saved, notes
    if saved and saved.best_run_id and saved.best != record.best:
        other = f"The last selection chose {saved.best}, which is what `export` saves."
        record = replace(record, caveats=[*record.caveats, other])
    return store, record, [f"{_WORKED_OUT}: {why}.", *notes]


def _without_limits(selector: LoggedSelectorSettings) -> LoggedSelectorSettings:
    """An old limit would keep new runs out, and a stored run never has a plug-in imported."""
    method = selector.method if selector.policy.is_open_ended else LoggedSelectorSettings.method
    return replace(selector, method=method, budget=None, max_runs=None, max_hours=None)


def _worked_out(
    tracking: TrackingSettings, selector: LoggedSelectorSettings, split_seed: int = 0
) -> SelectionRecord:
    settings = RunSettings(selector=selector, tracking=tracking, split_seed=split_seed)
    logged = LoggedCandidates(settings)
    return logged.record(logged.verdict())
