"""Which of an experiment's weights can go, and freeing them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from statistics import fmean

from shotcaller.errors import GoneError
from shotcaller.store import schema
from shotcaller.store.inventory import State, StoredRun
from shotcaller.store.leases import Taken
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord
from shotcaller.study.saved import load_selection

_WEIGHTS = (schema.CHECKPOINT_FOLDER, schema.RESUME_FOLDER)


@dataclass(frozen=True)
class Holding:
    """So many bytes of a run's weights or resume state, and why they stay or go."""

    run: LoggedRun
    folders: tuple[str, ...]
    bytes: int
    why: str


def sort_out(
    store: Store, stored: Sequence[StoredRun], keep_leaders: int
) -> tuple[list[Holding], list[Holding]]:
    """What is to be kept, and what can be freed. Other programs' runs are in neither."""
    ours = [one for one in stored if one.run.is_ours]
    in_use = dict(_in_use(ours))
    needed = dict([*_built_on(store), *reversed(list(_leading(store, ours, keep_leaders)))])
    kept, spare = [], []
    for one in ours:
        run = one.run
        if run.id in in_use:
            kept.append(_holding(one, _WEIGHTS, in_use[run.id]))
        elif not run.is_complete:
            spare.append(_holding(one, _WEIGHTS, f"{one.state}, and would start again"))
        elif run.id in needed and not run.weights_removed:
            kept.append(_holding(one, (schema.CHECKPOINT_FOLDER,), needed[run.id]))
            spare.append(_holding(one, (schema.RESUME_FOLDER,), "resume state left behind"))
        else:
            spare.append(_holding(one, _WEIGHTS, "not a leader's best run"))
    return [one for one in kept if one.bytes], [one for one in spare if one.bytes]


def free(store: Store, holding: Holding) -> int | None:
    """Returns the bytes that went, or None if a process has taken the run up meanwhile."""
    run, log = holding.run, store.reopen(holding.run.id)
    with suppress(Taken), ExitStack() as leases:
        for work in run.work:
            leases.enter_context(store.leases.holding(work))
        if store.run(run.id).is_complete != run.is_complete:
            return None
        if run.is_complete:
            log.drop_resume_state()
            if schema.CHECKPOINT_FOLDER in holding.folders:
                log.remove_weights()
        else:
            # The tag of its last epoch stays, since a screen reads the scores up to there.
            log.remove(schema.RESUME_FOLDER)
            log.remove(schema.CHECKPOINT_FOLDER)
        left = store.artifacts(run.id).sizes()
        return holding.bytes - sum(left.get(folder, 0) for folder in holding.folders)
    return None


def _holding(stored: StoredRun, folders: tuple[str, ...], why: str) -> Holding:
    return Holding(stored.run, folders, stored.size_of(*folders), why)


def _in_use(stored: Sequence[StoredRun]) -> Iterator[tuple[str, str]]:
    """A live selection may yet choose or continue any run, whoever launched it."""
    live = [one.run for one in stored if one.state is State.RUNNING]
    for one in stored:
        for other in live:
            if other.kind == "selection" or other.id == one.run.tags.get(schema.PARENT):
                yield one.run.id, f"{other.kind} {other.id[:8]} is under way"
        if one.in_use:
            yield one.run.id, "under way"


def _built_on(store: Store) -> Iterator[tuple[str, str]]:
    """A run that starts from another's weights is reused or exported only by way of those."""
    for run in store.runs_anywhere("params.`model.run` != 'null'"):
        # Further Test scores of a run count as its own, and are reused without its weights.
        if schema.TEST_OF not in run.tags:
            yield run.params["model.run"], f"run {run.id[:8]} starts from it"


def _leading(store: Store, stored: Sequence[StoredRun], most: int) -> Iterator[tuple[str, str]]:
    """The best run of each leader, by the latest selection first and by mean Dev score last."""
    trained = {
        one.run.id: one.run for one in stored if one.run.is_complete and one.run.has_checkpoint
    }
    with_weights = {id for id, run in trained.items() if not run.weights_removed}
    unselected = dict(trained)
    for selection in (one.run for one in reversed(stored) if one.run.kind == "selection"):
        source = f"selection {selection.id[:8]}"
        if record := _record_of(store, selection):
            for run_id in (*record.used_run_ids, record.best_run_id or ""):
                unselected.pop(run_id, None)
            yield from _best_runs(_ranked_by(record, most), with_weights, f"in {source}")
        else:  # its tags still say who led
            leader = selection.tags.get(schema.BEST)
            its = [run for run in trained.values() if run.tags.get(schema.CANDIDATE) == leader]
            best = [selection.tags.get(schema.BEST_RUN, ""), *_best_first(its)]
            yield from _best_runs([best], with_weights, f"in {source}")
    for ranking in _ranked_by_mean(unselected):
        yield from _best_runs(ranking[:most], with_weights, "on Dev, in no selection")


def _record_of(store: Store, selection: LoggedRun) -> SelectionRecord | None:
    with suppress(GoneError):
        return load_selection(store, selection) if selection.is_complete else None
    return None


def _best_runs(
    ranking: Sequence[Sequence[str]], with_weights: set[str], where: str
) -> Iterator[tuple[str, str]]:
    """`ranking` has each candidate's runs. Both go from best to worst."""
    for place, run_ids in enumerate(ranking, start=1):
        if best := next((run_id for run_id in run_ids if run_id in with_weights), None):
            yield best, f"#{place} {where}"


def _ranked_by(record: SelectionRecord, most: int) -> list[list[str]]:
    ranking = [list(record.runs_of(one.name).values()) for one in record.candidates[:most]]
    if ranking and record.best_run_id:
        ranking[0].insert(0, record.best_run_id)
    return ranking


def _ranked_by_mean(runs: Mapping[str, LoggedRun]) -> Iterator[list[list[str]]]:
    """A ranking for each set of runs whose Dev scores can be compared."""
    fields: dict[object, dict[object, list[LoggedRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs.values():
        suite = run.tags.get(schema.DEV_SUITE), run.tags.get(schema.DEV_RULES)
        fields[suite][run.tags.get(schema.RECIPE, run.tags.get(schema.FINGERPRINT))].append(run)
    for candidates in fields.values():
        in_order = sorted(candidates.values(), key=lambda its: -fmean(map(_dev_score, its)))
        yield list(map(_best_first, in_order))


def _best_first(runs: Sequence[LoggedRun]) -> list[str]:
    return [run.id for run in sorted(runs, key=_dev_score, reverse=True)]


def _dev_score(run: LoggedRun) -> float:
    return run.score(schema.FRESH_DEV) or 0.0
