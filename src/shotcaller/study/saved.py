"""Saving a selection's record in its MLflow run, and finding it again."""

import json
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter

from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord

_FILE = "selection.json"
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
