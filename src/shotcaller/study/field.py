"""The candidates of a selection, of whichever kind, and which seeds their draws stand for."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import count
from statistics import fmean

from shotcaller.learners.settings import ModelSettings
from shotcaller.report.tables import is_in_points
from shotcaller.report.verdict import describe_verdict
from shotcaller.runs.settings import Job, RunSettings
from shotcaller.selection.driver import Launch, run_selection
from shotcaller.selection.records import WHOLE_RUNS_ONLY, Outcome, Progress, Request, Verdict
from shotcaller.selection.state import Limit
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.partial import read_epochs, read_slices
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, DrawKey, LoggedScores, in_order_of_use
from shotcaller.store.settings import LoggedSelectorSettings
from shotcaller.store.store import Store
from shotcaller.study.caveats import caveats
from shotcaller.study.outdated import holder_of_test
from shotcaller.study.record import SelectionRecord
from shotcaller.study.stored_rows import rows_behind

_MOST_DRAWS = 10_000


class Field:
    """A selection's candidates: what is logged of them, and how to get more.

    Making one reads the store and starts nothing. A kind that can launch work overrides
    `launching`, and keeps `scores` and the counts up to date as the work ends.

    Attributes:
        settings: Those that all candidates share, with the selector as it is to be used.
        scores: The candidates' names, and their whole runs.
        allowed: What the selector may ask for short of whole runs.
        logged_parts: The outcomes of such work that were stored when the selection began.
        slice_tags: What describes the slices, as in the tags of their runs.
        slice_runs: The MLflow run that holds each candidate's slices.
        first_runs: Each candidate's run on the first draw, which is the one that a screen stops.
        launches: Whether it starts Shotcaller's own work, and so tries again what failed before.
        sweep: The jobs that the candidates come from, if they were swept.
        jobs: Each swept candidate's own job. Several of `sweep` may be the same candidate.
        members: What tells this field from others. The same field continues a stopped selection.
        launched: The runs that this selection started, by candidate and draw.
        failed: Those of them that failed.
        slices_scored: The slices that it had scored, asked for or ahead of that.
        limit: What stops it before its time or its money is gone.
        spent: The money that servers have charged it.
    """

    def __init__(self, store: Store, settings: RunSettings, scores: LoggedScores) -> None:
        if scores.are_own:
            settings = replace(settings, selector=settings.selector.on_own_scores())
        self.store, self.settings, self.scores = store, settings, scores
        self.selector = settings.selector
        self.allowed = WHOLE_RUNS_ONLY
        self.logged_parts: list[Outcome] = []
        self.slice_tags: Mapping[str, str] = {}
        self.slice_runs: dict[str, LoggedRun] = {}
        self.first_runs: dict[str, LoggedRun] = {}
        self.launches = False
        self.sweep: Sequence[Job] = ()
        self.jobs: Mapping[str, Job] = {}
        self.members: object = None
        self.launched: set[tuple[str, int]] = set()
        self.failed: set[tuple[str, int]] = set()
        self.slices_scored: dict[Request, Outcome] = {}
        self.limit: Limit | None = None
        self.spent = 0.0

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """All the work that was logged when the selection began."""
        return [*(self.outcome(*place) for place in self.scores.runs), *self.logged_parts]

    def outcome(self, name: str, draw: int) -> Outcome:
        """Of a logged run, with the rows behind its score."""
        outcome, run = self.scores.outcome(name, draw), self.scores.runs[name, draw]
        rows = None if outcome.failure else rows_behind(self.store, run, self.scores.metric)
        # With a fixed split, the user asks what holds on that split.
        return replace(
            outcome, rows=rows, split=None if self.selector.fixed_split else outcome.split
        )

    def allow_slices(
        self, names: Collection[str], tags: Mapping[str, str], runs: Iterable[tuple[str, LoggedRun]]
    ) -> None:
        """Allows these candidates slices with these tags, and reads those in the named runs."""
        per_run = int(tags[schema.SLICES_PER_RUN])
        self.allowed = replace(self.allowed, sliceable=frozenset(names), slices_per_run=per_run)
        self.slice_tags = tags
        for name, run in runs:
            self.slice_runs[name] = run
            logged = read_slices(self.store, run, name)
            self.logged_parts += [o for o in logged if o.rows or not self.launches]

    def allow_stopping(self, epochs: Mapping[str, int]) -> None:
        """Allows stopping runs of so many epochs, and reads how far the first draw's have come."""
        self.allowed, scores = replace(self.allowed, epochs=epochs), self.scores
        for name in epochs if scores.draws else ():
            if run := scores.runs.get((name, 0)) or scores.unfinished.get((name, scores.draws[0])):
                self.first_runs[name] = run
                self.logged_parts += read_epochs(self.store, run, name, draw=0)

    def footprint(self, name: str) -> dict[str, float]:
        """What is known of a candidate's cost in use, under the names that a `Standing` has."""
        runs = [run for (its, _), run in self.scores.runs.items() if its == name]
        runs += filter(None, [self.slice_runs.get(name)])
        logged = {t: [float(r.tags[t]) for r in runs if t in r.tags] for t in schema.FOOTPRINT}
        found = {tag.partition(".")[2]: fmean(values) for tag, values in logged.items() if values}
        tokens = [found.pop(f"{part}_tokens", 0) for part in ("input", "output")]
        if any(tokens) and (cost := self._priced(name, runs[-1]).cost(*tokens)) is not None:
            found["cost_per_1000_rows"] = 1000 * cost
        return found

    def _priced(self, name: str, run: LoggedRun) -> ModelSettings:
        """With this command's prices or, if nothing is swept, with those of a logged run."""
        if job := self.jobs.get(name):
            return job.settings.model
        return ModelSettings(**self.store.logged_config(run.id)["model"])

    def runs_seen(self) -> Iterable[str]:
        """The finished runs that the selection knows of. A later one makes it stale."""
        return self.scores.seen

    def launching(self, parent: str) -> AbstractContextManager[Launch | None]:
        """The means to start work under the run `parent`, or None if only logged work counts."""
        return nullcontext()

    def verdict(
        self, launch: Launch | None = None, watch: Callable[[Progress], object] | None = None
    ) -> Verdict:
        """Runs the selector's method on this field, as `run_selection` describes."""
        names, allowed = self.scores.names, self.allowed
        return run_selection(
            names, self.selector, self.outcomes, launch, allowed, watch, self.limit
        )

    def record(self, verdict: Verdict) -> SelectionRecord:
        """The verdict with the runs behind it, and how much of its work was new."""
        scores, selector, outcomes = self.scores, self.selector, verdict.outcomes
        if verdict.rows_needed:
            # Of the rows that are added to a file, some go to Test.
            tags = next((run.tags for run in scores.runs.values()), self.slice_tags)
            part = float(tags.get(schema.DEV_PART, 1)) or 1
            verdict = replace(verdict, rows_needed=math.ceil(verdict.rows_needed / part))
        measured = (replace(s, **self.footprint(s.name)) for s in verdict.candidates)  # type: ignore[arg-type]
        verdict = replace(verdict, candidates=tuple(measured))
        runs = {(o.candidate, o.draw) for o in outcomes if not o.is_slice}
        whole = [(o.candidate, o.draw) for o in outcomes if o.is_run]
        stopped = {outcome.candidate for outcome in outcomes if outcome.until_epoch}
        slices = [outcome for outcome in outcomes if outcome.is_slice]
        sliced = {outcome.candidate for outcome in slices}
        new_slices = [outcome for outcome in slices if outcome.request in self.slices_scored]
        return SelectionRecord(
            summary=describe_verdict(verdict, selector, is_in_points(scores.metric)),
            verdict=verdict,
            selector=selector,
            metric=scores.metric,
            pair_by=scores.pair_by,
            run_ids={place: scores.runs[place].id for place in whole if place in scores.runs},
            runs_left_out=dict(scores.left_out),
            caveats=caveats(verdict, scores, selector, self.slice_tags if slices else {}),
            slice_run_ids={n: run.id for n, run in self.slice_runs.items() if n in sliced},
            stopped_run_ids={n: run.id for n, run in self.first_runs.items() if n in stopped},
            slice_rows=int(self.slice_tags[schema.SLICE_ROWS]) if slices else None,
            runs_launched=len(self.launched),
            spent=self.spent,
            runs_failed=len(self.failed),
            runs_reused=len(runs - self.launched),
            slices_scored=len(self.slices_scored),
            slices_failed=sum(outcome.failure is not None for outcome in new_slices),
            slices_reused=len(slices) - len(new_slices),
        )

    def with_leader(self, record: SelectionRecord) -> SelectionRecord:
        """Adds the leader's run with the best Dev score, which is there to be used."""
        draws = record.draws_to_test(self.scores)
        # It is a new run, if it was refitted or had lost its weights.
        best = self.scores.runs.get((record.best, draws[0])) if record.best and draws else None
        return replace(record, best_run_id=best.id, refitted=best.is_refit) if best else record

    def with_winner(self, record: SelectionRecord, parent: str) -> SelectionRecord:
        """Adds that run, and its Test score."""
        record = self.with_leader(record)
        if record.best is None or record.best_run_id is None:
            return record
        place = record.best, record.draws_to_test(self.scores)[0]
        if not self.scores.runs[place].is_ours or not self.settings.eval.score_test:
            return record
        tested = self.test_run(*place)
        metrics = tested.metrics if tested else {}
        summary = Details(self.store).json(tested.id, "scores/test.json") if tested else None
        majorities = [task.get("majority") for task in (summary or {}).get("tasks", {}).values()]
        return replace(
            record,
            test_run_id=tested.id if tested and tested.measurement else None,
            test_mean=metrics.get(schema.TEST_MEAN),
            test_worst=metrics.get(schema.TEST_WORST),
            test_interval=summary.get("interval") if summary else None,
            test_majority=fmean(majorities) if majorities and None not in majorities else None,
            test_wanted=True,
        )

    def test_run(self, name: str, draw: int) -> LoggedRun | None:
        """The run that holds a run's Test scores."""
        return self.store.run(holder_of_test(Details(self.store), self.scores.runs[name, draw].id))

    def prune(self, parent: str, leaders: Collection[str]) -> None:
        """Deletes the weights that this selection made, and that these leaders do not need."""


def seeds_of(scores: LoggedScores, draw: int, settings: RunSettings) -> tuple[int, int]:
    """A draw's seed and split_seed. Beyond the logged draws come seeds that none of them used."""
    while len(scores.draws) <= draw:
        seeds, splits = ({int(key[part]) for key in scores.draws} for part in (0, 1))
        seed = next(n for n in count(settings.seed) if n not in seeds)
        split = next(n for n in count(settings.split_seed) if n not in splits)
        scores.draws.append(
            (str(seed), str(settings.split_seed if settings.selector.fixed_split else split))
        )
    seed_text, split_text = scores.draws[draw]
    return int(seed_text), int(split_text)


def in_order_for(settings: RunSettings, scores: LoggedScores, launches: bool) -> LoggedScores:
    """The scores, with their draws numbered as the selector needs.

    A race's bounds do not allow its scores to decide the order, as they do by deciding who ran.
    A race that launches runs, or screens, counts up from the command's seeds, so that it finds
    the same draws however much is logged. Any other takes the logged draws by their values.
    """
    selector = settings.selector
    if not selector.policy.takes_draws_in_order:
        return scores
    if not (launches or selector.screen) or scores.pair_by != OUR_DRAW:
        by_value = in_order_of_use(Counter(scores.draws), by_split=scores.pair_by == OUR_DRAW)
        return _renumbered(scores, by_value)
    step = 0 if selector.fixed_split else 1
    draws = [
        (str(settings.seed + n), str(settings.split_seed + step * n)) for n in range(_MOST_DRAWS)
    ]
    logged = set(scores.draws)
    last = max((n for n, draw in enumerate(draws) if draw in logged), default=-1)
    return _renumbered(scores, draws[: last + 1])


def _renumbered(scores: LoggedScores, draws: Sequence[DrawKey]) -> LoggedScores:
    index = {draw: number for number, draw in enumerate(draws)}
    runs = {
        (name, index[scores.draws[number]]): run
        for (name, number), run in scores.runs.items()
        if scores.draws[number] in index
    }
    unused = Counter({"not on one of the race's draws": len(scores.runs) - len(runs)})
    return replace(scores, draws=list(draws), runs=runs, left_out=scores.left_out + unused)


def takes_slices(selector: LoggedSelectorSettings) -> bool:
    """Whether the method may ask for slices, and their Dev scores can stand for its metric."""
    # A slice may score 0 or 1, which has no logit, and it has a split of its own.
    fits = not selector.logit and not selector.fixed_split
    return selector.policy.takes_slices and fits and selector.metric in (None, schema.FRESH_DEV)


def is_worth_slicing(
    sliceable: Collection[str], names: Collection[str], tags: Mapping[str, str]
) -> bool:
    """Beside candidates that need runs, slices only help if they are smaller than a run."""
    if len(sliceable) == len(names):
        return bool(names)
    return len(sliceable) > 1 and int(tags[schema.SLICES_PER_RUN]) > 1


def screens_epochs(selector: LoggedSelectorSettings) -> bool:
    """Whether runs are screened by their Dev curves, which must be of the metric selected on."""
    on_dev = selector.metric in (None, schema.FRESH_DEV, schema.BEST_DEV)
    return selector.screen and on_dev and bool(selector.maximize)
