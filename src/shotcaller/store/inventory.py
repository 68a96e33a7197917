"""Every run of an experiment with its state and its size, found without writing anything."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from shotcaller.errors import ShotcallerError
from shotcaller.store import schema
from shotcaller.store.client import STORE_ERRORS
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store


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


def take_inventory(store: Store, listen: bool = False) -> list[StoredRun]:
    """The experiment's runs, oldest first. `listen` is that of `Leases.work_under_way`."""
    # A run may begin or end while the others are read.
    under_way = store.leases.work_under_way(listen)
    runs = store.runs()
    under_way |= store.leases.work_under_way(listen)
    return [_stored(store, run, under_way) for run in runs]


def _stored(store: Store, run: LoggedRun, under_way: Collection[str]) -> StoredRun:
    # Without a lease to go by, a run is taken at its word.
    in_use = any(w in under_way for w in run.work) if run.work else run.status == "RUNNING"
    try:
        sizes = store.artifacts(run.id).sizes()
    except (ShotcallerError, *STORE_ERRORS):
        sizes = None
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
