"""A selection among a user's own functions or Hydra jobs, with each run kept in MLflow."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shotcaller.errors import ShotcallerError
from shotcaller.selection.driver import Launch, run_selection
from shotcaller.selection.records import Draw, Outcome, Request, SelectionInterrupted, Verdict
from shotcaller.selection.settings import SelectorSettings
from shotcaller.store import schema
from shotcaller.store.client import without_tracebacks
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings, TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.parents import parent_run
from shotcaller.study.record import SelectionRecord
from shotcaller.study.reports import attach_report
from shotcaller.study.saved import note_runs_seen, save_selection

_METRIC = "score"


@without_tracebacks()
def run_logged_selection(
    fingerprints: Mapping[str, str | None],
    settings: SelectorSettings,
    launch: Launch,
    tracking: Mapping[str, Any],
) -> SelectionRecord:
    """As `run_selection`, but logged runs are reused and new ones are logged, with a report.

    `fingerprints` has each candidate's name, and a hash of whatever else decides its scores, if
    that is known. `tracking` has the keys of that group, with or without the prefix.
    """
    where = _tracking_settings(tracking)
    selector = TypeAdapter(LoggedSelectorSettings).validate_python(
        {**asdict(settings), "metric": _METRIC, "pair_by": OUR_DRAW}
    )
    store = Store(where)
    store.reconcile()
    logged = [run for run in store.runs("", _METRIC) if run.is_complete]
    runs = _by_place(logged if where.reuse else (), fingerprints, settings.fixed_split)
    scores = LoggedScores(_METRIC, OUR_DRAW, list(fingerprints), [], runs, Counter())
    launched: list[Outcome] = []

    config = {"selector": asdict(selector), "tracking": asdict(where)}
    with parent_run(store, "select", "selection", (), fingerprints, config) as parent:
        note_runs_seen(parent, (run.id for run in logged))

        def launch_and_log(requests: Sequence[Request]) -> Iterator[Outcome]:
            for outcome in launch(requests):
                draw = Draw.at(outcome.draw, settings.fixed_split)
                tags = {
                    schema.PARENT: parent.id,
                    schema.FINGERPRINT: fingerprints[outcome.candidate],
                }
                runs[outcome.candidate, outcome.draw] = _log(store, outcome, draw, tags)
                launched.append(outcome)
                yield outcome

        def save(verdict: Verdict) -> SelectionRecord:
            record = replace(
                SelectionRecord.of(verdict, scores, selector),
                run_id=parent.id,
                runs_launched=len(launched),
                runs_failed=sum(outcome.score is None for outcome in launched),
                runs_reused=max(verdict.runs - len(launched), 0),
            )
            if record.best and (draws := record.leaders_draws):
                record = replace(record, best_run_id=runs[record.best, draws[0]].id)
            save_selection(parent, record)
            return record

        try:
            record = save(run_selection(scores.names, settings, scores.outcomes, launch_and_log))
        except SelectionInterrupted as interruption:
            with store.client.without_waiting():
                save(interruption.verdict)
            raise
        return replace(record, report=attach_report(store, parent, record))


def _tracking_settings(values: Mapping[str, Any]) -> TrackingSettings:
    try:
        keys = {key.removeprefix("tracking."): value for key, value in values.items()}
        if keys.get("uri") is not None:
            keys["uri"] = str(keys["uri"])  # it may be a Path
        return TypeAdapter(TrackingSettings).validate_python(keys, extra="forbid")
    except (AttributeError, ValidationError):
        raise ShotcallerError(
            "tracking takes the keys experiment, uri, reuse and patience_seconds, as in "
            '{"experiment": "mine"}.'
        ) from None


def _by_place(
    logged: Sequence[LoggedRun], fingerprints: Mapping[str, str | None], fixed_split: bool
) -> dict[tuple[str, int], LoggedRun]:
    """The latest scored run of each candidate on each draw. A failed one is tried again."""
    runs = {}
    for run in logged:
        name, seed = run.tags.get(schema.CANDIDATE, ""), run.params.get("seed", "")
        if (
            name in fingerprints
            and run.tags.get(schema.FINGERPRINT) == fingerprints[name]
            and run.score(_METRIC) is not None
            and seed.isdecimal()
            and run.params.get("split_seed") == str(Draw.at(int(seed), fixed_split).split_seed)
        ):
            runs[name, int(seed)] = run
    return runs


def _log(store: Store, outcome: Outcome, draw: Draw, tags: Mapping[str, str | None]) -> LoggedRun:
    tags = {**tags, schema.CANDIDATE: outcome.candidate}
    metrics = {_METRIC: outcome.score, "seconds": outcome.seconds}
    run = store.start_plain(
        f"{outcome.candidate} draw={draw.index}",
        {key: value for key, value in tags.items() if value},
    )
    run.params({"seed": str(draw.seed), "split_seed": str(draw.split_seed)})
    run.metrics({name: value for name, value in metrics.items() if value is not None})
    if outcome.failure:
        run.end("FAILED", outcome.failure)
    else:
        run.complete()
    return store.run(run.id, _METRIC)
