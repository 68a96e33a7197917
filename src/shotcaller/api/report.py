"""`shotcaller report`, and the report that `select` attaches to its run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shotcaller.errors import ShotcallerError
from shotcaller.planning.settings import RunSettings
from shotcaller.reporting.console import out
from shotcaller.reporting.report.folder import write_files
from shotcaller.reporting.report.page import PAGE, Report, build_report
from shotcaller.reporting.report.study import Study
from shotcaller.reporting.report.units import one_line
from shotcaller.reporting.verdict import describe_verdict
from shotcaller.selection.driver import run_selection
from shotcaller.selection.records import Outcome, Standing
from shotcaller.selection.settings import FIXED_BUDGET_METHODS
from shotcaller.studies.caveats import caveats
from shotcaller.studies.evidence import read_evidence
from shotcaller.tracking import schema
from shotcaller.tracking.client import without_tracebacks
from shotcaller.tracking.details import DetailedRun, Details
from shotcaller.tracking.query import read_scores
from shotcaller.tracking.scores import LoggedScores
from shotcaller.tracking.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.tracking.store import Store

log = logging.getLogger(__name__)

_MLFLOWS_OWN = "Default"  # an experiment to open a store by, when a run's is not yet known
_WORKED_OUT = "This verdict was worked out from the logged runs for the report, and is not logged"

Selection = Mapping[str, Any]  # as in `select`'s result.json


@dataclass(frozen=True)
class Settings:
    run: str | None = None
    selector: LoggedSelectorSettings = field(default_factory=LoggedSelectorSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    out: Path = Path("outputs/report")


@dataclass(frozen=True)
class _Subject:
    selection: Selection
    selector: LoggedSelectorSettings
    notes: Sequence[str] = ()


@without_tracebacks()
def run(settings: Settings) -> dict[str, Any]:
    details, subject = _named(settings) if settings.run else _current(settings)
    report = _write(details, subject, settings.out, ("svg", "pdf"))
    for line in report.summary:
        out.print(one_line(line), soft_wrap=True)
    for note in report.headlines["notes"]:
        log.info("%s", one_line(note))
    for caveat in report.headlines["caveats"]:
        log.warning("%s", one_line(caveat))
    out.print(f"Wrote {settings.out / PAGE}, with tables/ and figures/ beside it.", soft_wrap=True)
    return {**report.headlines, "files": sorted(report.files)}


def write_report(
    store: Store, selection: Selection, selector: LoggedSelectorSettings, folder: Path
) -> dict[str, Any]:
    """Returns the report's headline numbers."""
    return _write(Details(store), _Subject(selection, selector), folder, ("svg",)).headlines


def _write(details: Details, subject: _Subject, folder: Path, formats: Sequence[str]) -> Report:
    selection, selector = subject.selection, subject.selector
    standings = [_record(Standing, standing) for standing in selection["candidates"]]
    outcomes = [_record(Outcome, outcome) for outcome in selection["runs"]]
    run_ids = {(r["candidate"], r["draw"]): r["run_id"] for r in selection["runs"] if r["run_id"]}
    ranked, metric = [standing.name for standing in standings], selection["metric"]
    defaults = schema.flatten(RunSettings().config())
    study = Study(
        experiment=details.store.experiment,
        selection_id=selection.get("run_id"),
        selector=selector,
        metric=metric,
        verdict=selection["verdict"],
        best=selection["best"],
        confidence=selection["confidence"],
        stop_reason=selection["stop_reason"],
        standings=standings,
        outcomes=outcomes,
        left_out=selection["runs_left_out"],
        notes=subject.notes,
        caveats=selection["caveats"],
        evidence=read_evidence(
            details, ranked, outcomes, run_ids, metric, selector, defaults, selection.get("pair_by")
        ),
    )
    report = build_report(study, formats)
    write_files(folder, report.files)
    return report


def _record(kind: type, values: Mapping[str, Any]) -> Any:
    return kind(**{own.name: values[own.name] for own in fields(kind) if own.name in values})


def _named(settings: Settings) -> tuple[Details, _Subject]:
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
    if logged.kind != "selection" or not logged.is_complete:
        raise ShotcallerError(
            f"run {logged.id} is not a finished selection: name one that is, or leave run= out"
        )
    details = Details(Store(replace(settings.tracking, experiment=experiment), create=False))
    if (selection := _verdict_of(details, logged)) is None:
        raise ShotcallerError(
            f"the selection.json of run {logged.id} is gone: leave run= out, to report on the "
            f"logged runs of tracking.experiment={experiment}"
        )
    return details, _Subject(selection, _selector_of(logged))


def _current(settings: Settings) -> tuple[Details, _Subject]:
    """The latest selection, unless the logged runs now have more to say."""
    tracking, selector = settings.tracking, settings.selector
    details = Details(Store(tracking, create=False))
    finished = f"tags.`{schema.KIND}` = 'selection' and tags.`{schema.COMPLETE}` = 'true'"
    logged = next(iter(details.latest(finished)), None)
    if logged is None or selector != LoggedSelectorSettings():
        why = "selector settings were given" if logged else "the experiment has no selection"
        return details, _worked_out(
            read_scores(tracking, selector, _split(selector)), selector, why
        )

    selector, selection = _selector_of(logged), _verdict_of(details, logged)
    used = [run["run_id"] for run in selection["runs"] if run["run_id"]] if selection else []
    # The old limit on runs would keep the new ones out.
    method = "paired" if selector.method in FIXED_BUDGET_METHODS else selector.method
    unlimited = replace(selector, method=method, budget=None, max_runs=None)
    split = _split(selector, *details.runs(used[:1]).values())
    if selection is None:
        why = f"the selection.json of run {logged.id} is gone"
        return details, _worked_out(read_scores(tracking, unlimited, split), selector, why)

    later = {
        run.id
        for run in details.latest(f"attributes.end_time > {logged.started}")
        if run.id not in used and (run.kind == "train" or run.params.get("eval.split") == "dev")
    }
    try:
        scores = read_scores(tracking, unlimited, split) if later else None
        if scores and later & {run.id for run in scores.runs.values()}:
            why = f"runs have been added since the last selection, which run={logged.id} reports"
            return details, _worked_out(scores, unlimited, why)
    except ShotcallerError as error:
        note = f"Runs that were added after this selection are left out: {error}"
        return details, _Subject(selection, selector, [note])
    return details, _Subject(selection, selector)


def _split(selector: LoggedSelectorSettings, example: DetailedRun | None = None) -> int | None:
    split = example.params.get("split_seed", "") if example else ""
    return (int(split) if split.isdigit() else 0) if selector.fixed_split else None


def _worked_out(scores: LoggedScores, selector: LoggedSelectorSettings, why: str) -> _Subject:
    verdict = run_selection(scores.names, selector, scores.outcomes)
    selection = {
        "best": verdict.best,
        "confidence": verdict.confidence,
        "stop_reason": verdict.stop_reason,
        "verdict": describe_verdict(verdict, selector),
        "metric": scores.metric,
        "pair_by": list(scores.pair_by),
        "runs_left_out": dict(scores.left_out),
        "caveats": caveats(verdict.outcomes, scores, selector),
        "candidates": [asdict(standing) for standing in verdict.candidates],
        "runs": [
            {**asdict(outcome), "run_id": scores.runs[outcome.candidate, outcome.draw].id}
            for outcome in verdict.outcomes
        ],
    }
    return _Subject(selection, selector, [f"{_WORKED_OUT}: {why}."])


def _verdict_of(details: Details, logged: DetailedRun) -> Selection | None:
    selection = details.json(logged.id, "selection.json")
    return selection if isinstance(selection, dict) and selection.get("candidates") else None


def _selector_of(logged: DetailedRun) -> LoggedSelectorSettings:
    """From the params, which outlive the artifacts."""
    values: dict[str, Any] = {}
    for own in fields(LoggedSelectorSettings):
        text = logged.params.get(f"selector.{own.name}", "null")
        if isinstance(own.default, tuple) and text != "null":
            values[own.name] = [key for key in text[1:-1].split(",") if key]
        elif text != "null":
            values[own.name] = text
    return TypeAdapter(LoggedSelectorSettings).validate_python(values)
