"""Whether an experiment's runs are still those that a selection was made from."""

from collections.abc import Iterable
from dataclasses import replace

from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.query import candidate_runs
from shotcaller.store.records import LoggedRun
from shotcaller.store.run_log import RunLog
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord
from shotcaller.wording import counted

_FILE = "runs_seen.json"


def note_runs_seen(run: RunLog, ids: Iterable[str]) -> None:
    """Keep in a selection's run which runs were finished when it began, used or not."""
    run.json(_FILE, sorted(ids))


def finished_runs(store: Store) -> list[str]:
    """The ids of the runs that have ended well."""
    return [run.id for run in store.runs("attributes.status = 'FINISHED'") if run.is_complete]


def checked(store: Store, selection: LoggedRun, record: SelectionRecord) -> SelectionRecord:
    """The record, with `out_of_date` set if runs have been added or deleted since."""
    used = {*record.used_run_ids, *filter(None, [record.best_run_id])}
    deleted = used - store.not_deleted(used)
    seen = Details(store).json(selection.id, _FILE)
    known = used.union(seen or ())
    added = [
        run
        for run in candidate_runs(store, record.selector, fixed_split_of(store, record))
        if run.is_complete and record.metric in run.metrics and run.id not in known
        if run.tags.get(schema.PARENT) != selection.id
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
