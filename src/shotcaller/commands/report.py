"""`shotcaller report`: a selection or a sweep as a page, with tables and figures."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from annotated_types import Ge

from shotcaller.console import out
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.report.files import write_result
from shotcaller.report.names import ShortNames
from shotcaller.report.page.page import PAGE
from shotcaller.report.terminal import print_table
from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.ids import find_run
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.logged import LoggedCandidates
from shotcaller.study.record import SelectionRecord, names_in
from shotcaller.study.reports import write_report, write_sweep_report
from shotcaller.study.results import runs_of_sweep, tested_runs
from shotcaller.study.saved import (
    fixed_split_of,
    latest_selection,
    load_selection,
    mark_if_stale,
    selector_of,
)
from shotcaller.wording import listing, one_line

log = logging.getLogger(__name__)

_WORKED_OUT = "This verdict was worked out from the logged runs for the report, and is not logged"
_FORMATS = ("svg", "pdf")


class _Verdict(NamedTuple):
    store: Store
    record: SelectionRecord
    notes: list[str]  # on where the record came from


class _Runs(NamedTuple):
    store: Store
    sweep_id: str | None
    runs: list[LoggedRun]
    notes: list[str]


@dataclass(frozen=True)
class Settings:
    """The keys of conf/report.yaml."""

    run: str | None = None
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path = Path("outputs/report")
    score_test: bool = False
    seeds: Annotated[int, Ge(1)] = 3


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    """Write the report of the named selection or sweep, or of the experiment as it now stands.

    Prints its findings, and returns what result.json holds.
    """
    subject, untested = _subject(settings), list[str]()
    if isinstance(subject, _Runs):
        report = write_sweep_report(*subject[:3], settings.out, _FORMATS, subject.notes)
        names = ShortNames({})
    else:
        store, record, notes = subject
        if settings.score_test:
            # It imports all that runs need, which a plain report should not wait for.
            from shotcaller.commands.score_candidates import score_candidates  # noqa: PLC0415

            untested = score_candidates(store, record, settings.seeds)
        report, names = write_report(store, record, settings.out, _FORMATS, notes), names_in(record)
    for line in report.summary:
        out.print(one_line(line), soft_wrap=True)
    if report.table:
        print_table(report.table)
        out.print(report.table.note, soft_wrap=True)
    for note in report.headlines["notes"]:
        log.info("%s", one_line(note))
    for caveat in map(names.shorten, report.headlines["caveats"]):
        log.warning("%s", one_line(caveat))
    out.print(f"Wrote {settings.out / PAGE}, with tables/ and figures/ beside it.", soft_wrap=True)
    result = {**report.headlines, "files": sorted(report.files)}
    if untested:
        write_result(settings.out, result)
        raise ShotcallerError(f"the report lacks Test scores of {listing(untested)}: see above")
    return result


def _subject(settings: Settings) -> _Verdict | _Runs:
    as_it_was = settings.selector == LoggedSelectorSettings()
    if settings.run or settings.score_test:
        if not as_it_was:
            key = "run=" if settings.run else "score_test=true"
            raise ShotcallerError(
                f"{key} reports a selection as it was made: leave out selector settings"
            )
        return _named(settings)
    store = Store(settings.tracking, create=False)
    if not as_it_was:
        return _current(store, settings)
    selection, _ = latest_selection(store)
    sweeps = store.runs(f"tags.`{schema.KIND}` = 'sweep'")
    later = [sweep for sweep in sweeps if not selection or sweep.ended > selection.ended]
    latest = max(later, key=lambda sweep: sweep.ended, default=None)
    # No verdict covers several data sets, or several numbers of shots.
    if latest and re.search(r"(^| )suite(?!\.test=)[.=]", latest.tags.get(schema.SWEPT, "")):
        notes = [f"run={selection.id} reports the last selection."] if selection else []
        return _all_runs(store, latest, notes)
    try:
        verdict = _current(store, settings)
    except ShotcallerError as error:
        if selection or not (latest or tested_runs(store)[1:]):
            raise
        are_trained = bool(store.latest(f"tags.`{schema.KIND}` = 'train'"))
        return _all_runs(store, latest, [f"These runs give no verdict: {error}"] * are_trained)
    if latest and verdict.record.run_id:
        verdict.notes.append(f"run={latest.id} reports a later sweep.")
    return verdict


def _all_runs(store: Store, sweep: LoggedRun | None, notes: list[str]) -> _Runs:
    """A sweep with Test scores is reported with all the others that the experiment has."""
    own = runs_of_sweep(store, sweep) if sweep else []
    if sweep and own and not any(run.measurement for run in own):
        return _Runs(store, sweep.id, own, notes)
    return _Runs(store, None, tested_runs(store), notes)


def _named(settings: Settings) -> _Verdict | _Runs:
    logged: LoggedRun | None
    if settings.run:
        store, logged = find_run(settings.tracking, settings.run)
    else:
        logged, _ = latest_selection(store := Store(settings.tracking, create=False))
    if logged is None or (logged.kind == "sweep" and settings.score_test):
        raise ShotcallerError(
            "score_test=true scores the candidates of a finished selection: run `shotcaller "
            "select` first, or run a sweep again without eval.score_test=false"
        )
    if logged.kind == "sweep":
        notes = [] if logged.is_complete else ["The sweep has not finished all of its runs."]
        return _Runs(store, logged.id, runs_of_sweep(store, logged), notes)
    return _Verdict(store, mark_if_stale(store, logged, load_selection(store, logged)), [])


def _current(store: Store, settings: Settings) -> _Verdict:
    """The latest selection, unless the logged runs now have more to say."""
    tracking, selector = settings.tracking, settings.selector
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
            notes.append(f"The runs as they now are give no verdict: {error}")
            return _Verdict(store, saved, notes)
        record = replace(record, caveats=[saved.out_of_date, *record.caveats])
    else:
        return _Verdict(store, saved, notes)
    if saved and saved.best_run_id and saved.best != record.best:
        other = f"The last selection chose {saved.best}, which is what `export` saves."
        record = replace(record, caveats=[*record.caveats, other])
    return _Verdict(store, record, [f"{_WORKED_OUT}: {why}.", *notes])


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
