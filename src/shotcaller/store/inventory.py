"""Every run of an experiment with its state and its size, found without writing anything."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shotcaller.atomic import sizes_in
from shotcaller.process import uninterrupted
from shotcaller.store import schema
from shotcaller.store.holders import work_under_way
from shotcaller.store.location import locate_store, run_folder
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings

if TYPE_CHECKING:
    from shotcaller.store.store import Store

_EXPERIMENT = "SELECT experiment_id FROM experiments WHERE name = ? AND lifecycle_stage = 'active'"
_EXPERIMENT_TAGS = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
_ITS_RUNS = "experiment_id = ? AND lifecycle_stage = 'active'"
_RUNS = f"""SELECT run_uuid, status, start_time, end_time FROM runs WHERE {_ITS_RUNS}
    ORDER BY start_time IS NULL, start_time, run_uuid"""
_VALUES = f"SELECT run_uuid, key, value FROM {{}} JOIN runs USING (run_uuid) WHERE {_ITS_RUNS}"
_SUMMARY = f" AND NOT is_nan AND key IN {schema.SUMMARY_METRICS}"


class State(StrEnum):
    """How far a run has come. Each member equals its text."""

    COMPLETE = "complete"
    RUNNING = "running"
    SCREENED = "screened"  # a selection stopped it after an epoch
    INTERRUPTED = "interrupted"
    FAILED = "failed"


@dataclass(frozen=True)
class StoredRun:
    """A run as it lies in the store.

    Attributes:
        in_use: Whether a process works on it, be it only to add Test scores.
        sizes: The bytes of each of its files and folders. None if they cannot be listed.
    """

    run: LoggedRun
    state: State
    in_use: bool
    sizes: Mapping[str, int] | None

    def size_of(self, *names: str) -> int:
        return sum((self.sizes or {}).get(name, 0) for name in names)


def take_inventory(store: "Store", listen: bool = False) -> list[StoredRun]:
    """The experiment's runs, oldest first. `listen` is that of `Leases.work_under_way`."""
    # A run may begin or end while the others are read.
    under_way = store.leases.work_under_way(listen)
    runs = store.runs()
    under_way |= store.leases.work_under_way(listen)
    return [_stored(run, store.sizes(run.id), under_way) for run in runs]


def look_at(tracking: TrackingSettings) -> list[StoredRun]:
    """The same for a listing, which takes far less time than importing MLflow.

    So a local store is read from its tables. MLflow reads any other, and explains any trouble.
    """
    if database := locate_store(tracking).database:
        with suppress(sqlite3.Error):
            if stored := _from_tables(database, tracking.experiment):
                return stored
    with uninterrupted():
        from shotcaller.store.client import without_tracebacks  # noqa: PLC0415
        from shotcaller.store.store import Store  # noqa: PLC0415

    with without_tracebacks():
        return take_inventory(Store(tracking, create=False))


def _from_tables(database: Path, experiment: str) -> list[StoredRun] | None:
    """None unless the experiment is there, and keeps its runs' files beside the database."""
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as tables:
        found = tables.execute(_EXPERIMENT, [experiment]).fetchall()
        tags = dict(tables.execute(_EXPERIMENT_TAGS, found[0])) if len(found) == 1 else {}
        if schema.PORTABLE not in tags:
            return None

        def by_run(table: str, condition: str = "") -> Mapping[str, Mapping[str, Any]]:
            values = defaultdict[str, dict[str, Any]](dict)
            for run_id, key, value in tables.execute(_VALUES.format(table) + condition, found[0]):
                values[run_id][key] = value
            return values

        rows = tables.execute(_RUNS, found[0]).fetchall()
        # Tags before metrics, so that a run which is marked complete has its scores.
        params, run_tags = by_run("params"), by_run("tags")
        metrics = by_run("latest_metrics", _SUMMARY)
        later_tags = dict(tables.execute(_EXPERIMENT_TAGS, found[0]))
    under_way = work_under_way(tags | later_tags)
    runs = (
        LoggedRun(id, status, params[id], run_tags[id], metrics[id], start or 0, end or 0)
        for id, status, start, end in rows
    )
    return [_stored(r.reduced(), sizes_in(run_folder(database, r.id)), under_way) for r in runs]


def _stored(
    run: LoggedRun, sizes: Mapping[str, int] | None, under_way: Collection[str]
) -> StoredRun:
    # Without a lease to go by, a run is taken at its word.
    in_use = any(w in under_way for w in run.work) if run.work else run.status == "RUNNING"
    return StoredRun(run, _state(run, in_use), in_use, sizes)


def _state(run: LoggedRun, in_use: bool) -> State:
    if run.is_complete:
        return State.COMPLETE
    if run.status == "FAILED":
        return State.FAILED
    if in_use and run.status != "KILLED":
        return State.RUNNING
    was_screened = run.tags.get(schema.FAILURE, "").startswith("it was stopped after epoch")
    return State.SCREENED if was_screened else State.INTERRUPTED
