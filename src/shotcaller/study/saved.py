"""Saving a selection's record in its MLflow run, finding it again, and whether it is stale."""

import json
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from pydantic import TypeAdapter

from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.query import candidate_runs
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord
from shotcaller.wording import counted

_FILE = "selection.json"
_RUNS_SEEN = "runs_seen.json"
_AS_TAGS = ("best", "best_run_id", "stop_reason", "verdict", "metric")
_AS_METRICS = ("confidence", "runs_launched", "runs_reused", "test_mean", "test_worst")


def save_selection(run: RunLog, record: SelectionRecord) -> None:
    """Write the record into the selection's run, with its headlines as tags and metrics."""
    data = record.to_json()
    run.json(_FILE, data)
    run.link(record.used_run_ids)
    run.tags({f"shotcaller.{key}": data[key] for key in _AS_TAGS if data.get(key)})
    run.metrics({f"selection/{key}": data[key] for key in _AS_METRICS if data.get(key) is not None})


def latest_selection(store: Store) -> tuple[LoggedRun | None, LoggedRun | None]:
    """The experiment's latest finished selection, and a later one that has not finished."""
    selections = store.runs(f"tags.`{schema.KIND}` = 'selection'")
    finished = next((run for run in reversed(selections) if run.is_complete), None)
    return finished, selections[-1] if selections and selections[-1] is not finished else None


def load_selection(store: Store, run: LoggedRun) -> SelectionRecord:
    """The record of a finished selection. Raises GoneError if its file is lost or damaged."""
    if run.kind != "selection" or not run.is_complete:
        raise ShotcallerError(
            f"run {run.id} is not a finished selection: name one that is, or leave run= out"
        )
    selector = selector_of(run)
    try:
        with store.artifact(run.id, _FILE) as path:
            return SelectionRecord.from_json(json.loads(path.read_bytes()), selector)
    except (ValueError, LookupError, TypeError) as error:
        if isinstance(error, ShotcallerError) and not isinstance(error, GoneError):
            raise
        raise GoneError(
            f"the {_FILE} of run {run.id} is gone or damaged: run `shotcaller select` again"
        ) from error


def selector_of(run: LoggedRun) -> LoggedSelectorSettings:
    """A selection's settings, from its params, which outlive its artifacts."""
    values: dict[str, Any] = {}
    for setting in fields(LoggedSelectorSettings):
        text = run.params.get(f"selector.{setting.name}", "null")
        if isinstance(setting.default, tuple) and text != "null":
            values[setting.name] = [key for key in text[1:-1].split(",") if key]
        elif text != "null":
            values[setting.name] = text
    return TypeAdapter(LoggedSelectorSettings).validate_python(values)


def note_runs_seen(run: RunLog, ids: Iterable[str]) -> None:
    """Keep in a selection's run which runs were finished when it began, used or not."""
    run.json(_RUNS_SEEN, sorted(ids))


def mark_if_stale(store: Store, selection: LoggedRun, record: SelectionRecord) -> SelectionRecord:
    """The record, with `out_of_date` set if runs have been added or deleted since."""
    used = {*record.used_run_ids, *filter(None, [record.best_run_id])}
    deleted = used - store.not_deleted(used)
    seen = Details(store).json(selection.id, _RUNS_SEEN)
    known = used.union(seen or ())
    # The runs of a learning curve answer another question, and could never join this selection.
    sample = Details(store).runs(sorted(used - deleted)[:1]).values()
    shots = {run.tags.get(schema.SHOTS, "") for run in sample}
    added = [
        run
        for run in candidate_runs(store, record.selector, fixed_split_of(store, record))
        if run.is_complete and record.metric in run.metrics and run.id not in known
        if run.tags.get(schema.PARENT) != selection.id
        if shots <= {run.tags.get(schema.SHOTS, "")}
        # The first release kept no list, so its selections go by the clock.
        if seen is not None or run.ended > selection.started
    ]
    changes = [f"{counted(len(added), 'run')} added"] if added else []
    if deleted:
        among = ", the winner's best among them" if record.best_run_id in deleted else ""
        changes.append(f"{len(deleted)} of its runs deleted{among}")
    if not changes:
        return record
    sentence = (
        f"Selection {selection.id} is out of date ({'; '.join(changes)}): "
        "run `shotcaller select` again."
    )
    return replace(record, out_of_date=sentence)


def fixed_split_of(store: Store, record: SelectionRecord) -> int | None:
    """The `split_seed` that a selection was held to, if any."""
    if not record.selector.fixed_split:
        return None
    first = Details(store).runs(list(record.run_ids.values())[:1])
    split = next((run.params.get("split_seed", "") for run in first.values()), "")
    return int(split) if split.isdigit() else 0
