"""The candidates of a sweep, the runs that MLflow has of them, and launching more."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from shotcaller.errors import ShotcallerError
from shotcaller.runs.naming import disambiguate_names
from shotcaller.runs.orders import Done, Failed, Order, Step, order_for
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.refit import best_epoch
from shotcaller.runs.reuse import is_current, run_with_test
from shotcaller.runs.review import review_logged_runs
from shotcaller.runs.settings import Job
from shotcaller.runs.slicing import slice_tags
from shotcaller.selection.driver import Launch
from shotcaller.selection.records import Outcome, Request
from shotcaller.spelling import flatten
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.partial import read_epochs, slice_runs
from shotcaller.store.query import require_one_dev_suite
from shotcaller.store.records import LoggedRun
from shotcaller.store.scores import OUR_DRAW, LoggedScores, tabulate
from shotcaller.store.snapshot import Snapshot
from shotcaller.store.store import Store
from shotcaller.study.field import (
    Field,
    in_order_for,
    is_worth_slicing,
    screens_epochs,
    seeds_of,
    takes_slices,
)
from shotcaller.study.limits import Limits
from shotcaller.study.record import SelectionRecord
from shotcaller.study.slices import LiveSlices
from shotcaller.wording import suggestion
from shotcaller.workers.launching import Launcher
from shotcaller.workers.runner import Runner, check_store

log = logging.getLogger(__name__)

_SHARED_KEYS = ("seed", "split_seed", "selector", "tracking", "out")


class SweptCandidates(Field):
    """The candidates of a sweep's jobs, with what is logged of them and the means to add more."""

    def __init__(self, jobs: Sequence[Job], launcher: Launcher | None) -> None:
        _check_sweep(jobs)
        settings, selector = jobs[0].settings, jobs[0].settings.selector
        if launcher and selector.launch:
            batch_size = max(selector.batch_size, launcher.workers)
            settings = replace(settings, selector=replace(selector, batch_size=batch_size))
        if selector.launch and not settings.dry_run:
            check_store(settings)
        self._planner = Planner()
        self._runner = Runner(self._planner, launcher)
        self._requests: dict[str, Request] = {}  # those under way, by their order's id
        self._order_ids: dict[tuple[str, int], str] = {}
        named = _candidates(*zip(*_planned(self._planner, jobs), strict=True))
        self._plans = {name: replace(plan, name=name) for name, (_, plan) in named.items()}
        _check_metric(selector.metric, next(iter(self._plans.values())))
        self.store, self.settings = self._planner.store(settings), settings
        self.store.reconcile()
        plans = list(self._plans.values())
        review_logged_runs(self._planner, plans, any_draw=True)
        # Field is set up only now, since reading the scores takes the plans and the store.
        super().__init__(self.store, settings, self._logged_scores())
        self.sweep, self.members = jobs, sorted(plan.fingerprint for plan in plans)
        self.jobs = {name: job for name, (job, _) in named.items()}
        self.launches = selector.launch
        self._allow_partial_work()
        self._limits = Limits(self, self._plans)
        if self.launches and (selector.max_hours or selector.max_cost is not None):
            self.limit = self._limits.reason_to_stop
        self._slices = LiveSlices(self, self._plans, self._runner, self._limits)
        self._pruner = Pruner(self.store, self.scores, bool(selector.maximize))

    def runs_seen(self) -> list[str]:
        finished = self.store.runs("attributes.status = 'FINISHED'")
        return [run.id for run in finished if run.is_complete]

    @contextmanager
    def launching(self, parent: str) -> Iterator[Launch | None]:
        if not self.launches:
            yield None
            return
        with self._slices.in_use():
            yield partial(self._launch, parent=parent)

    def _launch(self, requests: Sequence[Request], parent: str) -> Iterator[Outcome]:
        """Starts this work, and yields the outcomes of any under way until a worker is free."""
        slices = [request for request in requests if request.is_slice]
        runs = [(self.order_of(r, parent), r) for r in requests if not r.is_slice]
        if runs or not slices:
            self._requests |= {order.id: request for order, request in runs}
            for order, ending in self._runner.until_a_worker_is_free([order for order, _ in runs]):
                outcome = self._outcome(self._requests.pop(order.id), ending)
                self.prune(parent, self.jobs)
                yield outcome
        yield from self._slices.launch(slices, parent)

    def _outcome(self, request: Request, ending: Done | Failed) -> Outcome:
        name, draw = place = request.candidate, request.draw
        if isinstance(ending, Failed) or not ending.reused:
            self.launched.add(place)
        if isinstance(ending, Failed):
            self.failed.add(place)
            self.scores.left_out["failed"] += 1
            return Outcome.failed(request, ending.cause, ending.seconds, ending.lost)
        run = self._scored(self.store.run(ending.run_id, self.scores.metric), name)
        self.spent += 0 if ending.reused else float(run.tags.get(schema.SPENT, 0))
        earlier = self.first_runs.get(name) if draw == 0 else None
        if request.until_epoch:
            self.first_runs[name] = run
            return read_epochs(self.store, run, name, draw)[request.until_epoch - 1]
        self.scores.runs[place] = run
        outcome = self.outcome(name, draw)
        if earlier and not earlier.is_complete and outcome.seconds:
            # Its first epochs have outcomes of their own, which carry their cost.
            paid = earlier.seconds_until(earlier.epochs_done)
            return replace(outcome, seconds=max(outcome.seconds - paid, 0.0))
        return outcome

    def with_winner(self, record: SelectionRecord, parent: str) -> SelectionRecord:
        """The winner's best run is refitted and tested. One that had only slices gets a run."""
        if not (record.best and self.launches):
            return super().with_winner(record, parent)
        name, draws = record.best, record.draws_to_test(self.scores)
        if not self._limits.affords(price := self._limits.price_of_finish(name, not draws)):
            log.info(
                "Its Test score would cost about %.2g, which selector.max_cost forbids.", price
            )
            return self.with_leader(record)
        if not draws:
            ending = self._do(self.winners_order(name, 0, parent), "the winner's run failed")
            self._outcome(Request(name, 0), ending)
            return super().with_winner(replace(record, runs_launched=len(self.launched)), parent)
        place, metric = (name, draws[0]), self.scores.metric
        best, order = self.scores.runs[place], self.winners_order(*place, parent)
        if order.steps != ("train",):
            trouble = (
                "the winner's refit failed" if order.refits else "the winner has no Test score"
            )
            run = self.store.run(self._do(order, trouble).run_id, metric)
            self.scores.runs[place] = self._scored(run, name)
            if run.is_refit and run.id != best.id:
                self._pruner.replaced.append(best)
                record = replace(record, run_ids={**record.run_ids, place: run.id})
        return super().with_winner(record, parent)

    def test_run(self, name: str, draw: int) -> LoggedRun | None:
        run = self.store.run(self.scores.runs[name, draw].id)
        tested = run_with_test(self.store, run, self._plans[name].measurement)
        return tested or (run if self.launches else None)

    def _do(self, order: Order, trouble: str) -> Done:
        [(_, ending)] = self._runner.do([order])
        if isinstance(ending, Failed):
            raise ShotcallerError(f"the verdict stands, but {trouble}: see above")
        self.spent += ending.spent  # on Test
        return ending

    def _scored(self, run: LoggedRun, name: str) -> LoggedRun:
        """A Test metric that is selected on must be of this command's Test settings."""
        metric = self.settings.selector.metric or ""
        if not metric.startswith("test/"):
            return run
        tested = run_with_test(self.store, run, self._plans[name].measurement, metric)
        metrics = {key: value for key, value in run.metrics.items() if key != metric}
        if tested and metric in tested.metrics:
            metrics[metric] = tested.metrics[metric]
        return replace(run, metrics=metrics)

    def prune(self, parent: str, leaders: Collection[str]) -> None:
        if self.launches and self.selector.keep_leaders:
            self._pruner.prune(parent, leaders)

    def snapshot(self) -> Snapshot:
        """The store of a dry run."""
        return self._planner.snapshot(self.settings)

    def plan(self, name: str, draw: int) -> Plan:
        return self._plans[name].on_draw(*seeds_of(self.scores, draw, self.settings))

    def order_of(self, request: Request, parent: str | None = None) -> Order:
        steps: list[Step] = (
            ["train", "test"] if self.scores.metric.startswith("test/") else ["train"]
        )
        order = self._order(request.candidate, request.draw, steps, parent)
        is_timed = self._limits.wants_timing(request.candidate)
        return replace(order, until_epoch=request.until_epoch, is_timed=is_timed)

    def winners_order(self, name: str, draw: int, parent: str | None = None) -> Order:
        """What is left to do for the winner's run on that draw."""
        steps: list[Step] = ["train", "refit", "test"]
        order = self._order(name, draw, steps[: 2 + self.settings.eval.score_test], parent)
        if order.refits and self._plans[name].learner.epochs:
            ids = [run.id for (its, _), run in self.scores.runs.items() if its == name]
            epochs = str(best_epoch(Details(self.store), ids))
            order = replace(order, tags={**order.tags, schema.REFIT: epochs})
        run = self.scores.runs.get((name, draw))
        return replace(order, run_id=run.id if run else None)

    def _order(self, name: str, draw: int, steps: Sequence[Step], parent: str | None) -> Order:
        plan = self.plan(name, draw)
        seed, split_seed = plan.settings.seed, plan.settings.split_seed
        swept = (*self.jobs[name].swept, f"seed={seed}", f"split_seed={split_seed}")
        order = order_for(plan, steps, swept, parent)
        # Under the same id, a stopped run is continued even where logged runs are not reused.
        return replace(order, id=self._order_ids.setdefault((name, draw), order.id))

    def _logged_scores(self) -> LoggedScores:
        settings, selector = self.settings, self.settings.selector
        metric = selector.metric or schema.FRESH_DEV
        names = {plan.recipe: name for name, plan in self._plans.items()}
        runs = [
            self._scored(run, name)
            for recipe, name in (names.items() if settings.tracking.reuse else ())
            for run in self.store.runs_of(recipe, metric, also=selector.filter)
            if is_current(run, self._plans[name])
            if not selector.fixed_split or run.params.get("split_seed") == str(settings.split_seed)
        ]
        # What failed before is tried again, if anything may be launched: the cause may be gone.
        scores = tabulate(
            runs,
            lambda run: names[run.tags[schema.RECIPE]],
            metric,
            OUR_DRAW,
            keep_failures=not selector.launch,
        )
        return in_order_for(settings, replace(scores, names=list(self._plans)), selector.launch)

    def _allow_partial_work(self) -> None:
        selector, plans = self.selector, self._plans
        # Slices draw from the training rows too, so only what learns none of them may have any.
        untuned = {plan.recipe: name for name, plan in plans.items() if not plan.learns_from_rows}
        if untuned and takes_slices(selector):
            tags = slice_tags(plans[next(iter(untuned.values()))])
            logged = [
                (untuned[run.tags[schema.RECIPE]], run)
                for run in slice_runs(self.store, selector.filter)
                if self.settings.tracking.reuse and run.tags[schema.RECIPE] in untuned
            ]
            runs = [one for one in logged if one[1].tags[schema.SLICING] == tags[schema.SLICING]]
            sliceable = untuned.values() if selector.launch else {name for name, _ in runs}
            if is_worth_slicing(sliceable, plans, tags):
                self.allow_slices(sliceable, tags, runs)
                if logged and not runs:
                    log.info("The logged slices hold other rows than these, and are not reused.")
        if screens_epochs(selector):
            seeds_of(self.scores, 0, self.settings)  # so that there is a first draw
            self.allow_stopping({n: p.learner.epochs for n, p in plans.items() if p.learner.epochs})


def _planned(planner: Planner, jobs: Sequence[Job]) -> list[tuple[Job, Plan]]:
    """An optional job that is refused is left out, unless all are."""
    planned, refused = [], []
    for job in jobs:
        try:
            planned.append((job, planner.training(job.settings)))
        except ShotcallerError as error:
            if not job.is_optional:
                raise
            refused.append((job, error))
    if not planned:
        raise refused[0][1]
    for job, why in refused:
        log.info("Left out: %s (%s).", job.settings.candidate, why)
    return planned


def _candidates(jobs: Sequence[Job], plans: Sequence[Plan]) -> dict[str, tuple[Job, Plan]]:
    """By name. Jobs whose plans have one recipe are one candidate."""
    require_one_dev_suite([(p.dev_suite, flatten(p.settings.config())) for p in plans])
    distinct: dict[str, tuple[Job, Plan]] = {}
    for job, plan in zip(jobs, plans, strict=True):
        first, _ = distinct.setdefault(plan.recipe, (job, plan))
        if first is not job:
            log.info("%s is the same candidate as %s.", *(" ".join(j.swept) for j in (job, first)))
    names = disambiguate_names(
        [(plan.name, job.swept, plan.recipe) for job, plan in distinct.values()]
    )
    return dict(zip(names, distinct.values(), strict=True))


def _check_metric(metric: str | None, plan: Plan) -> None:
    tasks = {"dev": plan.suite.all_dev, "test": plan.suite.test}
    known = [schema.metric_name(f"{split}/task", t.name) for split in tasks for t in tasks[split]]
    known += schema.SUMMARY_METRICS
    if metric and metric not in known:
        raise ShotcallerError(
            f"runs do not log selector.metric={metric}; {suggestion(metric, known)}"
        )


def _check_sweep(jobs: Sequence[Job]) -> None:
    for key in _SHARED_KEYS:
        if any(getattr(job.settings, key) != getattr(jobs[0].settings, key) for job in jobs):
            why = ": it chooses the draws itself" if key in OUR_DRAW else ""
            raise ShotcallerError(f"`select` cannot sweep {key}{why}; give it one value")
    selector = jobs[0].settings.selector
    if selector.group_by or selector.pair_by or selector.ignore or selector.reduce != "last":
        raise ShotcallerError(
            "selector.group_by, pair_by, ignore and reduce are for logged runs: leave them out, "
            "or sweep nothing"
        )
    if selector.filter and selector.launch:
        raise ShotcallerError(
            "selector.filter is for logged runs, and new ones might not pass it: add "
            "selector.launch=false, or start afresh in another tracking.experiment"
        )


class Pruner:
    """Removes the weights of a selection's runs that cannot be the one that is exported."""

    def __init__(self, store: Store, scores: LoggedScores, maximize: bool) -> None:
        self._store, self._scores, self._sign = store, scores, 1 if maximize else -1
        # A run's tag is not enough: a kill may have come between the tag and the deleting.
        self._removed: set[str] = set()
        self.replaced: list[LoggedRun] = []  # by a refit

    def prune(self, parent: str, leaders: Collection[str]) -> None:
        """Of the runs that this selection launched, only each leader's best keeps its weights."""
        runs, metric = self._scores.runs, self._scores.metric
        for run in self.replaced:
            if run.tags.get(schema.PARENT) == parent:
                self._store.reopen(run.id).remove_weights()
        launched: dict[str, dict[int, LoggedRun]] = {}
        for name, draw in sorted(runs):
            run = runs[name, draw]
            if run.tags.get(schema.PARENT) == parent and run.score(metric) is not None:
                launched.setdefault(name, {})[draw] = run
        for name, by_draw in launched.items():
            best = max(by_draw.values(), key=lambda run: self._sign * run.metrics[metric])
            for draw, run in by_draw.items():
                is_kept = run is best and name in leaders and not run.weights_removed
                if run.has_checkpoint and not is_kept and run.id not in self._removed:
                    self._store.reopen(run.id).remove_weights()
                    self._removed.add(run.id)
                    runs[name, draw] = self._store.run(run.id, metric)
