"""Other programs' nested runs: a parent holds the settings, and its children the folds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from shotcaller.errors import ShotcallerError
from shotcaller.store import schema
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store


def unnested(
    store: Store, found: Sequence[LoggedRun], metric: str, filtered: bool
) -> list[LoggedRun]:
    """One run for each measurement among the `found` runs, with its ancestors' params.

    The deepest runs that have the metric count, since a parent's value sums up its children's.
    A filter that passes a parent and none of its children stands for all of them. Shotcaller's
    own runs stay as they are.
    """
    known = {run.id: run for run in found}
    if filtered and not all(run.is_ours for run in found):
        known |= {run.id: run for run in store.runs(f"tags.`{schema.PARENT}` != ''", metric)}
    theirs = [run for run in known.values() if not run.is_ours]
    ancestors = {run.id: list(_ancestors(store, run, known, metric)) for run in theirs}

    passed = {run.id for run in found}
    narrowed = {older.id for id in passed for older in ancestors.get(id, ())}
    whole = passed - narrowed
    passed |= {id for id, line in ancestors.items() if any(older.id in whole for older in line)}
    parents = {older.id for line in ancestors.values() for older in line}
    summaries = {a.id for run in theirs if metric in run.metrics for a in ancestors[run.id]}

    def counts(run: LoggedRun) -> bool:
        if metric in run.metrics:
            return run.id not in summaries
        # Without the metric, it is a run that failed to give one, or else a mere step of another.
        measured = (a for a in ancestors[run.id] if metric in a.metrics and a.id not in summaries)
        return run.id not in parents and not any(measured)

    kept = [run for run in found if run.is_ours]
    kept += [_inheriting(r, ancestors[r.id]) for r in theirs if r.id in passed and counts(r)]
    return sorted(kept, key=lambda run: run.started)


def _ancestors(
    store: Store, run: LoggedRun, known: dict[str, LoggedRun], metric: str
) -> Iterator[LoggedRun]:
    """The parent first. One that was deleted or filtered out is fetched, and added to `known`."""
    seen = {run.id}
    while (parent := run.tags.get(schema.PARENT)) and parent not in seen:
        seen.add(parent)
        if parent not in known:
            with suppress(ShotcallerError):
                known[parent] = store.run(parent, metric)
        if parent not in known or known[parent].is_ours:
            return
        yield (run := known[parent])


def _inheriting(run: LoggedRun, ancestors: Sequence[LoggedRun]) -> LoggedRun:
    params: Mapping[str, str] = run.params
    for ancestor in ancestors:
        params = {**ancestor.params, **params}
    return replace(run, params=params)
