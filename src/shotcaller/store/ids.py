"""From an id as a user types it to its run."""

import re
from dataclasses import replace

from shotcaller.errors import ShotcallerError
from shotcaller.store.client import PatientClient, check_reachable, explained
from shotcaller.store.location import locate_store
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import WHOLE_ID, Store
from shotcaller.wording import listing

# Fewer characters would let a slip of the finger name some other run.
_SHORTEST = 4
_BEGINNING = re.compile(r"[0-9a-f]{1,31}")
_MOST_SHOWN = 5


def find_run(tracking: TrackingSettings, typed: str) -> tuple[Store, LoggedRun]:
    """The run or selection whose id is `typed` or begins with it, and its experiment.

    That may be any experiment of the store, whichever `tracking` names. Nothing is created.
    """
    location = locate_store(tracking)
    location.require()
    check_reachable(location)
    with explained(location, WHOLE_ID):
        client = PatientClient(location, patience=0)
        run_id = _completed(client, typed) if _BEGINNING.fullmatch(typed) else typed
        experiment = client.get_experiment(client.get_run(run_id).info.experiment_id)
    store = Store(replace(tracking, experiment=experiment.name), create=False)
    return store, store.run(run_id)


def _completed(client: PatientClient, beginning: str) -> str:
    if len(beginning) < _SHORTEST:
        raise ShotcallerError(
            f"the id {beginning} is too short: give at least its first {_SHORTEST} characters"
        )
    where = f"attributes.run_id LIKE '{beginning}%'"
    found = client.search_runs(client.experiment_ids(), where, max_results=_MOST_SHOWN)
    ids = sorted(str(run.info.run_id) for run in found)
    if not ids:
        raise ShotcallerError(
            f"no run in {client.location} has an id that begins with {beginning}: "
            "`shotcaller runs` lists the ids, and tracking.uri names another store"
        )
    if len(ids) > 1:
        raise ShotcallerError(
            f"several ids begin with {beginning}, such as {listing(ids)}: give more characters"
        )
    return ids[0]
