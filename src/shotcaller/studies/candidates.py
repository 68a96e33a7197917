"""The candidates of a sweep, the runs that MLflow has of them, and launching more."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

from shotcaller.errors import ShotcallerError
from shotcaller.execution.launching import Launcher
from shotcaller.execution.runner import Runner, get_ready, order_for
from shotcaller.planning.naming import told_apart
from shotcaller.planning.orders import Failed, Order
from shotcaller.planning.plan import Plan
from shotcaller.planning.planner import Planner
from shotcaller.planning.reuse import run_with_test
from shotcaller.planning.review import is_current, review_logged_runs
from shotcaller.planning.settings import Job, RunSettings
from shotcaller.selection.records import Outcome, Request
from shotcaller.studies.pruning import Pruner
from shotcaller.tracking import schema
from shotcaller.tracking.query import require_one_dev_suite
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.scores import OUR_DRAW, LoggedScores, outcome_of, tabulate
from shotcaller.wording import suggestion

log = logging.getLogger(__name__)

_SHARED_KEYS = ("seed", "split_seed", "selector", "tracking", "out")


class SweptCandidates:
    def __init__(self, jobs: Sequence[Job], launcher: Launcher | None) -> None:
        self.settings = settings = jobs[0].settings
        _check_sweep(jobs)
        if settings.selector.launch:
            get_ready(settings, launcher)
        self._planner = Planner()
        self._runner = Runner(self._planner, launcher)
        self._requests: dict[str, Request] = {}  # those under way, by their order's id
        self.jobs: dict[str, Job] = {}
        self._plans: dict[str, Plan] = {}
        self._add(jobs, [self._planner.training(job.settings) for job in jobs])
        _check_metric(settings.selector.metric, next(iter(self._plans.values())))
        self.store = self._planner.store(settings)
        self.store.reconcile()
        plans = list(self._plans.values())
        review_logged_runs(self._planner, plans, any_draw=True)
        self.scores = self._logged_scores()
        self.launched: set[tuple[str, int]] = set()
        self.failures = 0
        self._pruner = Pruner(self.store, self.scores, bool(settings.selector.maximize))

    @property
    def fingerprints(self) -> list[str]:
        return sorted(plan.fingerprint for plan in self._plans.values())

    def launch(self, requests: Sequence[Request], parent: str) -> Iterator[Outcome]:
        """Starts these runs, and yields the outcomes of any under way until a worker is free."""
        metric, orders = self.scores.metric, []
        for request in requests:
            order = self._order(request.candidate, request.draw, metric.startswith("test/"), parent)
            self._requests[order.id] = request
            orders.append(order)
        for order, ending in self._runner.until_a_worker_is_free(orders):
            request = self._requests.pop(order.id)
            name, draw = place = request.candidate, request.draw
            if isinstance(ending, Failed):
                self.launched.add(place)
                self.failures += 1
                self.scores.left_out["failed"] += 1
                yield Outcome.failed(request, ending.cause)
                continue
            if not ending.reused:
                self.launched.add(place)
            self.scores.runs[place] = run = self._scored(
                self.store.run(ending.run_id, metric), name
            )
            self.prune(parent, self.jobs)
            yield outcome_of(run, name, draw, metric)

    def with_test_scores(self, name: str, draw: int, parent: str) -> LoggedRun:
        """The run that holds a run's Test scores, which are measured only when someone asks."""
        run_id = self.scores.runs[name, draw].id
        order = replace(self._order(name, draw, True, parent), run_id=run_id)
        [(_, ending)] = self._runner.do([order])
        if isinstance(ending, Failed):
            raise ShotcallerError("the verdict stands, but the winner has no Test score: see above")
        run = self.store.run(ending.run_id, self.scores.metric)
        self.scores.runs[name, draw] = self._scored(run, name)
        return self.logged_test(name, draw) or run

    def logged_test(self, name: str, draw: int) -> LoggedRun | None:
        """The run that holds a run's scores under these Test settings, if there is one."""
        run = self.store.run(self.scores.runs[name, draw].id)
        return run_with_test(self.store, run, self._plans[name].measurement)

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
        if self.settings.selector.keep_leaders:
            self._pruner.prune(parent, leaders)

    def _order(self, name: str, draw: int, score_test: bool, parent: str) -> Order:
        seed, split_seed = seeds_of(self.scores, draw, self.settings)
        plan = self._plans[name].on_draw(seed, split_seed)
        swept = (*self.jobs[name].swept, f"seed={seed}", f"split_seed={split_seed}")
        return order_for(plan, ("train", "test") if score_test else ("train",), swept, parent)

    def _add(self, jobs: Sequence[Job], plans: Sequence[Plan]) -> None:
        require_one_dev_suite([(p.dev_suite, schema.flatten(p.settings.config())) for p in plans])
        distinct: dict[str, tuple[Job, Plan]] = {}
        for job, plan in zip(jobs, plans, strict=True):
            first, _ = distinct.setdefault(plan.recipe, (job, plan))
            if first is not job:
                log.info(
                    "%s is the same candidate as %s.", *(" ".join(j.swept) for j in (job, first))
                )
        names = told_apart([(plan.name, job.swept, plan.recipe) for job, plan in distinct.values()])
        for name, (job, plan) in zip(names, distinct.values(), strict=True):
            self.jobs[name], self._plans[name] = job, replace(plan, name=name)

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
        return replace(scores, names=list(self._plans))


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
            own = ": it chooses the draws itself" if key in OUR_DRAW else ""
            raise ShotcallerError(f"`select` cannot sweep {key}{own}; give it one value")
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
