"""What a selection may ask for short of whole runs, and what MLflow has of that already."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shotcaller.selection.records import WHOLE_RUNS_ONLY, Outcome, PartialWork
from shotcaller.store import schema
from shotcaller.store.partial import read_epochs, read_slices
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import LoggedScores
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store


@dataclass
class PartialEvidence:
    """The slices and stopped runs of a selection's candidates.

    Attributes:
        work: What the selector may ask for.
        logged: The outcomes that were stored when the selection began.
        slice_tags: What describes the slices, as in the tags of their runs.
        slice_runs: The MLflow run that holds each candidate's slices.
        first_runs: Each candidate's run on the first draw, which is the one that a screen stops.
    """

    work: PartialWork = WHOLE_RUNS_ONLY
    logged: list[Outcome] = field(default_factory=list)
    slice_tags: Mapping[str, str] = field(default_factory=dict)
    slice_runs: dict[str, LoggedRun] = field(default_factory=dict)
    first_runs: dict[str, LoggedRun] = field(default_factory=dict)

    def add_slices(
        self,
        store: Store,
        sliceable: Collection[str],
        tags: Mapping[str, str],
        runs: Sequence[tuple[str, LoggedRun]],
        keep_failures: bool,
    ) -> None:
        """Allows slices with these tags, and reads those in each named candidate's runs."""
        per_run = int(tags[schema.SLICES_PER_RUN])
        self.work = replace(self.work, sliceable=frozenset(sliceable), slices_per_run=per_run)
        self.slice_tags = tags
        for name, run in runs:
            self.slice_runs[name] = run
            self.logged += [
                outcome
                for outcome in read_slices(store, run, name)
                if keep_failures or not outcome.failure
            ]

    def add_epochs(self, store: Store, scores: LoggedScores, epochs: Mapping[str, int]) -> None:
        """Allows stopping runs of so many epochs, and reads how far the first draw's have come."""
        self.work = replace(self.work, epochs=epochs)
        for name in epochs if scores.draws else ():
            run = scores.runs.get((name, 0)) or scores.unfinished.get((name, scores.draws[0]))
            if run:
                self.first_runs[name] = run
                self.logged += read_epochs(store, run, name, draw=0)


def takes_slices(selector: LoggedSelectorSettings) -> bool:
    """Whether the method may ask for slices, and their Dev scores can stand for its metric."""
    # A slice may score 0 or 1, which has no logit, and it has a split of its own.
    fits = not selector.logit and not selector.fixed_split
    return selector.policy.takes_slices and fits and selector.metric in (None, schema.FRESH_DEV)


def slices_comparable_with_runs(
    sliceable: Collection[str], names: Collection[str], tags: Mapping[str, str]
) -> bool:
    """Whether slices with these tags can be used in this field.

    A metric such as macro-F1 is biased on few rows, so it cannot mix slices with whole runs.
    """
    return bool(sliceable) and (len(sliceable) == len(names) or schema.BIASED_METRICS not in tags)


def screens_epochs(selector: LoggedSelectorSettings) -> bool:
    """Whether runs are screened by their Dev curves, which must be of the metric selected on."""
    on_dev = selector.metric in (None, schema.FRESH_DEV, schema.BEST_DEV)
    return selector.screen and on_dev and bool(selector.maximize)
