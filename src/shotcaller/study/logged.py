"""All that an experiment holds for a selection with nothing swept."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shotcaller.runs.settings import RunSettings
from shotcaller.store import schema
from shotcaller.store.partial import slice_runs
from shotcaller.store.query import candidate_runs, read_scores, require_one_dev_suite
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.study.draws import in_order_for
from shotcaller.study.partial_evidence import (
    PartialEvidence,
    screens_epochs,
    slices_comparable_with_runs,
    takes_slices,
)
from shotcaller.wording import listing


@dataclass(frozen=True)
class LoggedWork:
    """An experiment's runs, slices and stopped runs, and the selector that is to read them."""

    selector: LoggedSelectorSettings
    scores: LoggedScores
    partial: PartialEvidence


def read_logged(settings: RunSettings, method_is_given: bool) -> LoggedWork:
    """Unless a method is given, candidates that have only slices make it `race`."""
    selector, store = settings.selector, Store(settings.tracking, create=False)
    raced = [] if selector.group_by else slice_runs(store, selector.filter)
    split_seed = settings.split_seed if selector.fixed_split else None
    if raced and not candidate_runs(store, selector, split_seed):
        scores = LoggedScores(selector.metric or schema.FRESH_DEV, OUR_DRAW, [], [], {}, Counter())
    else:
        scores = read_scores(settings.tracking, selector, split_seed)
    raced = _comparable(raced, scores)
    sliceable = {run.tags[schema.CANDIDATE] for run in raced}
    names, caveats = sorted({*scores.names, *sliceable}), list(scores.caveats)

    only_raced = sorted(sliceable - {name for name, _ in scores.runs})
    tags = raced[-1].tags if raced else {}
    can_race = slices_comparable_with_runs(sliceable, names, tags) and takes_slices(
        replace(selector, method="race")
    )
    if only_raced and can_race and not method_is_given:
        selector = replace(selector, method="race")
        caveats.append("The method is race, since some candidates were scored on slices alone.")
    partial = PartialEvidence()
    if can_race and takes_slices(selector):
        runs = [(run.tags[schema.CANDIDATE], run) for run in raced]
        partial.add_slices(store, sliceable, tags, runs, keep_failures=True)
    elif only_raced:
        why = "only selector=race reads" if can_race else "cannot stand for runs in this selection"
        caveats.append(f"Nothing but slices is logged of {listing(only_raced)}, which {why}.")

    scores = replace(scores, names=names, caveats=caveats)
    scores = in_order_for(replace(settings, selector=selector), scores, launches=False)
    if screens_epochs(selector):
        partial.add_epochs(store, scores, _epochs(scores))
    return LoggedWork(selector, scores, partial)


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
    }
