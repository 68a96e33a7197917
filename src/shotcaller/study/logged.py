"""The field of a selection with nothing swept: all that an experiment holds."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from shotcaller.errors import ShotcallerError
from shotcaller.runs.settings import RunSettings
from shotcaller.selection.records import Verdict
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.partial import slice_runs
from shotcaller.store.query import candidate_runs, read_scores, require_one_dev_suite
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores
from shotcaller.store.store import Store
from shotcaller.study.field import (
    Field,
    in_order_for,
    is_worth_slicing,
    screens_epochs,
    takes_slices,
)
from shotcaller.study.outdated import holder_of_test, outdated_in, with_outdated_scores
from shotcaller.study.record import SelectionRecord
from shotcaller.wording import listing


class LoggedCandidates(Field):
    """An experiment's runs, slices and stopped runs. Nothing is launched.

    Outdated scores are left out. If there are no others, a report still shows them as they were
    logged, but one that `chooses` a winner stops.
    """

    def __init__(self, settings: RunSettings, chooses: bool = False) -> None:
        selector, store = settings.selector, Store(settings.tracking, create=False)
        raced = [] if selector.group_by else slice_runs(store, selector.filter)
        split = "test" if (selector.metric or "").startswith("test/") else "dev"
        stale_slices = outdated_in(Details(store), raced, split)
        has_slices = len(stale_slices) < len(raced)

        def outdated(runs: Sequence[LoggedRun]) -> set[str]:
            stale = outdated_in(Details(store), runs, split)
            if has_slices or any(run.is_complete and run.id not in stale for run in runs):
                return stale | stale_slices
            if chooses and (stale or stale_slices):
                raise ShotcallerError(
                    f"a correction has outdated every score in {settings.tracking.experiment}: "
                    "run the `train` or `select` command that made them again, which measures "
                    "them anew"
                )
            return set()

        scores = _whole_runs(store, settings, outdated, are_needed=not raced)
        left_out = stale_slices and outdated(list(scores.runs.values())) & stale_slices
        if left_out:
            scores.left_out["outdated slices"] += len(left_out)
        raced = _comparable([run for run in raced if run.id not in left_out], scores)
        sliceable = {run.tags[schema.CANDIDATE] for run in raced}
        names, caveats = sorted({*scores.names, *sliceable}), list(scores.caveats)

        tags = raced[-1].tags if raced else {}
        reads_slices = takes_slices(selector) and is_worth_slicing(sliceable, names, tags)
        if not reads_slices and (only_raced := sliceable - {name for name, _ in scores.runs}):
            caveats.append(
                f"Nothing but slices is logged of {listing(sorted(only_raced))}, which this "
                "selection cannot use. selector=race reads them, on the Dev score."
            )

        scores = replace(scores, names=names, caveats=caveats)
        super().__init__(store, settings, in_order_for(settings, scores, launches=False))
        if reads_slices:
            self.allow_slices(sliceable, tags, [(run.tags[schema.CANDIDATE], run) for run in raced])
        if screens_epochs(selector):
            self.allow_stopping(_epochs(self.scores))

    def record(self, verdict: Verdict) -> SelectionRecord:
        # Unlike those of a sweep, these runs were not found by today's rules.
        details, record = Details(self.store), super().record(verdict)
        best = next(iter(record.runs_of(record.best).values()), None)
        return with_outdated_scores(details, record, best and holder_of_test(details, best))


def _whole_runs(
    store: Store,
    settings: RunSettings,
    outdated: Callable[[Sequence[LoggedRun]], set[str]],
    are_needed: bool,
) -> LoggedScores:
    selector = settings.selector
    split_seed = settings.split_seed if selector.fixed_split else None
    if are_needed or candidate_runs(store, selector, split_seed):
        return read_scores(settings.tracking, selector, split_seed, outdated)
    return LoggedScores(selector.metric or schema.FRESH_DEV, OUR_DRAW, [], [], {}, Counter())


def _comparable(raced: Sequence[LoggedRun], scores: LoggedScores) -> list[LoggedRun]:
    """The slices of the latest kind, and of the recipe that each candidate's name stands for."""
    runs = [run for run in scores.runs.values() if run.is_complete]
    if not raced:
        return []
    alike = [run for run in raced if run.tags[schema.SLICING] == raced[-1].tags[schema.SLICING]]
    in_order = sorted([*runs, *alike], key=lambda run: run.started)
    require_one_dev_suite([(run.tags.get(schema.DEV_SUITE), run.params) for run in in_order])
    meaning = {run.tags.get(schema.CANDIDATE): _meaning(run) for run in (*alike, *runs)}
    kept = [run for run in alike if meaning[run.tags[schema.CANDIDATE]] == _meaning(run)]
    if len(kept) < len(raced):
        scores.left_out["slices of another kind"] += len(raced) - len(kept)
    return kept


def _meaning(run: LoggedRun) -> tuple[str | None, str | None]:
    return run.tags.get(schema.RECIPE), run.tags.get(schema.DEV_RULES)


def _epochs(scores: LoggedScores) -> dict[str, int]:
    runs = [*scores.unfinished.items(), *scores.runs.items()]
    return {
        name: epochs
        for (name, _), run in runs
        if run.is_ours and (epochs := int(run.params.get("trainer.max_epochs", 0)))
        if run.has_checkpoint or not run.is_complete  # else they were spent on demonstrations
    }
