"""From what a user names to the logged runs that stand on one side of a comparison."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shotcaller.errors import ShotcallerError
from shotcaller.report.names import has_words, short_names
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.ids import find_run
from shotcaller.store.records import LoggedRun
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.record import SelectionRecord, names_in
from shotcaller.study.saved import latest_selection, load_selection
from shotcaller.wording import counted, listing

_RANK = re.compile(r"#?([0-9]{1,3})")
_ID = re.compile(r"[0-9a-f]{4,32}")
_SCORED_KINDS = ("train", "eval", schema.SLICES)


@dataclass(frozen=True)
class Side:
    """One run, or the runs of one candidate, oldest first. Some may be runs that hold slices."""

    name: str
    store: Store
    runs: Sequence[LoggedRun]

    @cached_property
    def details(self) -> Details:
        return Details(self.store)

    def of_kind(self, kind: str) -> list[LoggedRun]:
        """Its runs of `train`, of `eval` or of slices."""
        return [run for run in self.runs if run.kind == kind]


class SideFinder:
    """Finds runs by their ids, and an experiment's candidates by their names or ranks."""

    def __init__(self, tracking: TrackingSettings) -> None:
        self._tracking = tracking

    def named(self, typed: str) -> Side:
        """A selection's id stands for its winner."""
        if rank := _RANK.fullmatch(typed):
            return self._ranked(int(rank[1]))
        if not _ID.fullmatch(typed):
            return self._called(typed)
        store, run = find_run(self._tracking, typed)
        if run.kind == "selection":
            record = load_selection(store, run)
            return _with_later_runs(store, record, record.candidates[0].name)
        if not _is_scored(run):
            raise ShotcallerError(
                f"run {run.id} has no predictions: name a finished run of `shotcaller train` or "
                "`shotcaller eval`, as `shotcaller runs` lists them"
            )
        return Side(run.tags[schema.CANDIDATE], store, [run])

    @cached_property
    def _store(self) -> Store:
        return Store(self._tracking, create=False)

    @cached_property
    def _selection(self) -> SelectionRecord | None:
        logged, _ = latest_selection(self._store)
        return load_selection(self._store, logged) if logged else None

    def _ranked(self, rank: int) -> Side:
        if (record := self._selection) is None:
            raise ShotcallerError(
                f"experiment {self._store.experiment} has no finished selection to take ranks "
                "from: name runs or candidates, as in 'runs=[RUN_ID,OTHER_RUN_ID]'"
            )
        if not 1 <= rank <= len(record.candidates):
            raise ShotcallerError(
                f"the latest selection has {counted(len(record.candidates), 'candidate')}, and no "
                f"rank {rank}: give a rank from its table, or at least 4 characters of an id"
            )
        return _with_later_runs(self._store, record, record.candidates[rank - 1].name)

    def _called(self, typed: str) -> Side:
        runs = list(filter(_is_scored, self._store.runs()))
        evaluations_first = sorted(runs, key=lambda run: run.kind != "eval")
        by_name = {run.tags[schema.CANDIDATE]: run for run in evaluations_first}
        fitting = [typed] if typed in by_name else [n for n in by_name if has_words(n, typed)]
        if len(fitting) != 1 and (record := self._selection):
            for name, short in names_in(record).of.items():
                if typed == short:
                    return _with_later_runs(self._store, record, name)
        # A name leaves defaults out, so words that are not typed are taken to be absent.
        plainest = [name for name in fitting if all(has_words(other, name) for other in fitting)]
        if len(plainest) != 1:
            choices = short_names(fitting or by_name).of.values()
            raise ShotcallerError(
                f"{typed} fits {'several candidates' if fitting else 'no candidate'} in experiment "
                f"{self._store.experiment}: give a run's id"
                + (f", or tell them apart as {listing(choices, 12)}" if choices else "")
            )
        latest = by_name[plainest[0]]
        return Side(plainest[0], self._store, [r for r in runs if _same_recipe(r, latest)])


def side_in(store: Store, record: SelectionRecord, name: str) -> Side:
    """A candidate of a selection, with the runs and the slices that the verdict rests on."""
    ids = [run_id for (candidate, _), run_id in record.run_ids.items() if candidate == name]
    ids += [record.slice_run_ids[name]] if name in record.slice_run_ids else []
    ids += [record.best_run_id] if name == record.best and record.best_run_id else []
    runs = [run for run in Details(store).runs(ids).values() if _is_scored(run)]
    if not runs:
        raise ShotcallerError(
            f"the selection has no finished run of {name} with predictions, which only "
            "`shotcaller train` and `shotcaller eval` store: name other runs or candidates"
        )
    return Side(name, store, sorted(runs, key=lambda run: run.started))


def _with_later_runs(store: Store, record: SelectionRecord, name: str) -> Side:
    """A candidate of a selection, with all of its runs in the experiment."""
    side = side_in(store, record, name)
    runs = [run for run in store.runs() if _is_scored(run) and _same_recipe(run, side.runs[-1])]
    return replace(side, runs=runs or side.runs)


def _is_scored(run: LoggedRun) -> bool:
    named = schema.CANDIDATE in run.tags
    return run.is_ours and run.is_complete and named and run.kind in _SCORED_KINDS


def _same_recipe(run: LoggedRun, latest: LoggedRun) -> bool:
    """A name outlives a change of the data or the weights. Old runs have only a fingerprint."""
    hashes = (schema.RECIPE, schema.FINGERPRINT)
    if any(key in run.tags and run.tags[key] == latest.tags.get(key) for key in hashes):
        return True
    # An `eval` may be on other tasks than the candidate's training runs.
    is_its_eval = run.kind == "eval" and latest.kind != "eval"
    alike = (schema.CANDIDATE, schema.WEIGHTS)
    return is_its_eval and all(run.tags.get(key) == latest.tags.get(key) for key in alike)
