"""Which run's model is meant: one that is named, or a selection's winner or leader."""

from shotcaller.errors import ShotcallerError
from shotcaller.store.details import Details
from shotcaller.store.ids import find_run
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord
from shotcaller.study.saved import latest_selection, load_selection, mark_if_stale, selector_of


def chosen_run(
    tracking: TrackingSettings, typed: str | None
) -> tuple[Store, LoggedRun, SelectionRecord | None]:
    """The run with that id, or the one that this or else the latest selection chose.

    For a leader that has had only slices, that is the run which holds them.
    """
    if typed:
        store, named = find_run(tracking, typed)
    else:
        store = Store(tracking, create=False)
        named = _latest_selection(store)
    if named.kind != "selection":
        return store, named, None
    record = mark_if_stale(store, named, _record_of(store, named))
    run_id = record.best_run_id or (None if record.out_of_date else _leaders_run(store, record))
    if not run_id:
        raise ShotcallerError(
            record.out_of_date
            or f"selection {named.id} has no winner ({record.summary.rstrip('.')}): "
            "go on with it, or name a run with run=ID"
        )
    if not store.not_deleted([run_id]):
        raise ShotcallerError(
            f"selection {named.id} is out of date, since its winner's run {run_id} was "
            "deleted: run `shotcaller select` again, or restore that run"
        )
    return store, store.run(run_id), record


def _leaders_run(store: Store, record: SelectionRecord) -> str | None:
    """Its best run that still has a model, or else the one with its slices."""
    runs = map(store.run, record.runs_of(record.best).values())
    usable = (run.id for run in runs if run.is_complete and not run.weights_removed)
    return next(usable, record.slice_run_ids.get(record.best or ""))


def _latest_selection(store: Store) -> LoggedRun:
    finished, unfinished = latest_selection(store)
    # The winner of an earlier selection must not be used in place of the one awaited.
    if (latest := unfinished or finished) is None:
        raise ShotcallerError(
            f"tracking.experiment={store.experiment} has no selection: run `shotcaller select`, "
            "name another experiment, or name a run with run=ID"
        )
    return latest


def _record_of(store: Store, run: LoggedRun) -> SelectionRecord:
    if run.is_complete:
        return load_selection(store, run)
    if saved := Details(store).json(run.id, "selection.json"):  # as Ctrl-C leaves it
        return SelectionRecord.from_json(saved, selector_of(run))
    raise ShotcallerError(
        f"selection {run.id} has not finished: run its command again, "
        "or name a run or an earlier selection with run=ID"
    )
