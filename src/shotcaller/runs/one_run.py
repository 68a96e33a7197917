"""What the processes of one run do. With several devices, every rank does the same."""

import logging
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from shotcaller.console import progress
from shotcaller.data.episodes import Episode, shared_rows
from shotcaller.data.records import TrainTask
from shotcaller.learners.base import Fit, Fitted
from shotcaller.report.terminal import points
from shotcaller.runs.footprint import footprint_tags, token_tags
from shotcaller.runs.lineage import SEEN_ROWS_FILE, rows_of_fit
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.stored_episodes import episode_keys, stored_predictions
from shotcaller.scoring.records import Prediction, SplitResult
from shotcaller.store import schema
from shotcaller.store.run_log import RunLog

log = logging.getLogger(__name__)


class Fitting:
    """A run as its learner sees it: a `FitContext`. Its clock includes earlier processes' work."""

    def __init__(
        self, plan: Plan, run: RunLog, until_epoch: int | None = None, has_dev: bool = True
    ) -> None:
        self._plan, self._run = plan, run
        self.labels, self.has_dev = plan.suite.labels, has_dev
        self.seed, self.until_epoch = plan.settings.seed, until_epoch
        self.last_epoch: int | None = None
        self.writing, self.reading, self.remove = run.writing, run.reading, run.remove
        self._zero = time.perf_counter() - float(run.tag(schema.seconds_tag(self.saved_epoch)) or 0)

    @property
    def saved_epoch(self) -> int:
        return int(self._run.tag(schema.RESUME_EPOCH) or 0)

    @saved_epoch.setter
    def saved_epoch(self, epoch: int) -> None:
        self._run.tags({schema.RESUME_EPOCH: str(epoch)})

    def score_dev(self, model: Fitted, epoch: int) -> SplitResult:
        result = score(model, "Dev", self._episodes)
        self._run.scores("dev", result, step=epoch)
        log.info("  epoch %d: Dev %s%s", epoch, points(result.mean), "" if epoch else " (baseline)")
        return result

    def log(self, group: str, values: Mapping[str, float], step: int) -> None:
        self._run.metrics({schema.metric_name(group, k): v for k, v in values.items()}, step)

    def end_epoch(self, epoch: int) -> None:
        self.record_cost(schema.seconds_tag(epoch))

    def record_cost(self, tag: str = schema.SECONDS) -> None:
        self._run.tags({tag: f"{time.perf_counter() - self._zero:.3f}"})

    @cached_property
    def _episodes(self) -> list[Episode]:
        return self._plan.dev_episodes()


def train(
    planner: Planner,
    plan: Plan,
    run: RunLog,
    until_epoch: int | None = None,
    keep: Callable[[Fitted], None] = lambda model: None,
) -> int | None:
    """One candidate on one draw, up to its fresh Dev score. An interrupted run continues.

    Returns `until_epoch` if it paused there, to be continued by a later call. Otherwise `keep`
    gets the run's loaded model, so that `score_test` need not load it again.
    """
    fitting = Fitting(plan, run, until_epoch)
    with planner.weights(plan.settings) as start:
        fit: Fit | None = Fit()
        if plan.training_data:
            fit = plan.learner.fit(start, training_tasks(plan, run), fitting)
        if fit is None:
            return until_epoch
        model = stored_model(plan, run) if plan.training_data else plan.learner.load(start)
    _finish(plan, run, model, fit)
    fitting.record_cost()
    keep(model)
    return None


def measure_footprint(planner: Planner, plan: Plan, run: RunLog, model: Fitted) -> None:
    """Tags a finished run with its model's speed and size."""
    stored = run.reading(schema.CHECKPOINT_FOLDER) if plan.training_data else nullcontext()
    with stored as folder, planner.weights(plan.settings) as start:
        [episode, *_] = plan.dev_episodes(fresh=True)
        run.tags(footprint_tags(plan.learner, model, episode, (folder, start)))


def score_dev_again(planner: Planner, plan: Plan, run: RunLog, source: str) -> None:
    """Takes over the model of the run `source`, whose Dev scores followed older rules."""
    store, fitting = planner.store(plan.settings), Fitting(plan, run)
    log.info("  the checkpoint of run %s is scored again, by corrected rules", source)
    epoch = int(store.run(source).metrics[schema.BEST_EPOCH])
    training_tasks(plan, run)
    run.tags({schema.CHECKPOINT_FROM: source, schema.FITTED: "true"})
    with store.artifact(source, schema.CHECKPOINT_FOLDER) as stored:
        with run.writing(schema.CHECKPOINT_FOLDER) as copy:
            shutil.copytree(stored, copy, dirs_exist_ok=True)
        model = plan.learner.load(stored)
    _finish(plan, run, model, Fit(epoch, fitting.score_dev(model, epoch) if epoch else None))
    fitting.record_cost()


def score_test(
    planner: Planner, plan: Plan, run: RunLog, source: str | None, loaded: Fitted | None = None
) -> SplitResult:
    """Logs the Test scores of the run `source`'s model, or without one of the plan's own."""
    settings, stored = plan.settings, {}
    weights: AbstractContextManager[Path | None] = planner.weights(settings)
    if source:
        store, episodes = planner.store(settings), plan.fixed_episodes("test")
        if stored := stored_predictions(store, source, episodes, plan.learner):
            log.info("  %d of %d Test episodes are scored already", len(stored), len(episodes))
        if plan.training_data:
            # The planner would go by the run's metrics, which rank 0 may not have logged yet.
            weights = store.artifact(source, schema.CHECKPOINT_FOLDER)
    if loaded is None:
        with weights as folder:
            loaded = plan.learner.load(folder)
    if source and source != run.id:
        describe(run, loaded)
    return _score_test(plan, run, loaded, stored)


def evaluate(planner: Planner, plan: Plan, run: RunLog) -> SplitResult:
    """The plan's model on `eval.split`: as it is, or fitted without Dev if it cannot answer so."""
    settings = plan.settings
    with planner.weights(settings) as start:
        if plan.training_data:
            on_all_rows = settings.eval.split == "test" and plan.can_refit
            tasks = training_tasks(plan, run, on_all_rows, has_dev=False)
            plan.learner.fit(start, tasks, Fitting(plan, run, has_dev=False))
        model = stored_model(plan, run) if plan.training_data else plan.learner.load(start)
    describe(run, model)
    if settings.eval.split == "test":
        return _score_test(plan, run, model, stored={})
    published = settings.eval.demo_seeds is not None
    episodes = plan.fixed_episodes("dev") if published else plan.dev_episodes(whole=True)
    result = score(model, "Dev", episodes)
    run.predictions("dev", result)
    run.scores("dev", result)
    return result


def score(model: Fitted, label: str, episodes: Sequence[Episode]) -> SplitResult:
    """The episodes' scores, under a progress bar with that label."""
    return model.score(episodes, partial(progress, label))


def training_tasks(
    plan: Plan, run: RunLog, on_all_rows: bool = False, has_dev: bool = True
) -> Sequence[TrainTask]:
    """Draws them, and records what they are."""
    assert plan.training_data is not None
    sample = plan.training_data.sample(plan.settings.split_seed, on_all_rows)
    tasks = [{"name": t.name, "rows": len(t.rows), "source": t.source} for t in sample.tasks]
    dev_seed = plan.settings.split_seed if has_dev else None
    with run.tags_at_once():
        run.json(schema.TRAINING_TASKS_FILE, tasks)
        run.text(SEEN_ROWS_FILE, rows_of_fit(plan.suite, sample.tasks, dev_seed).text())
    for warning in sample.warnings:
        log.warning("%s", warning)
    if sample.warnings:
        run.tags({"shotcaller.warnings": "\n".join(sample.warnings)})
    return sample.tasks


def stored_model(plan: Plan, run: RunLog) -> Fitted:
    """What is scored is what a fit has stored, since that is what an export will hold."""
    run.tags({schema.FITTED: "true"})
    with run.reading(schema.CHECKPOINT_FOLDER) as folder:
        return plan.learner.load(folder)


def _finish(plan: Plan, run: RunLog, model: Fitted, fit: Fit) -> None:
    """The best of several Dev scores is flattered by luck, so every model gets a fresh episode.

    If no epoch was chosen, that episode is the only one, and stands under both names.
    """
    describe(run, model)
    episodes = plan.dev_episodes(fresh=True)
    if dev := fit.dev:
        run.tags({schema.FRESH_OVERLAP: f"{shared_rows(plan.dev_episodes(), episodes):.3f}"})
        fresh = score(model, "Fresh Dev", episodes)
    else:
        dev = fresh = score(model, "Dev", episodes)
        run.scores("dev", dev)
    if fresh.usage:
        run.tags(token_tags(fresh.predictions) | {schema.SPENT: str(fresh.spent or 0)})
    with run.tags_at_once():
        run.predictions("dev", dev)
        run.predictions("dev_fresh", fresh)
    scores = {schema.BEST_DEV: dev.mean, schema.FRESH_DEV: fresh.mean}
    run.metrics({schema.BEST_EPOCH: fit.best_epoch, **scores})


def _score_test(
    plan: Plan, run: RunLog, model: Fitted, stored: Mapping[int, list[Prediction]]
) -> SplitResult:
    episodes = plan.fixed_episodes("test")
    result = model.score(episodes, partial(progress, "Test"), stored)
    result = replace(result, groups=plan.suite.groups)
    rules = {schema.TEST_RULES: plan.test_rules} if plan.test_rules else {}
    with run.tags_at_once():
        run.predictions("test", result)
        run.json(schema.TEST_EPISODES_FILE, episode_keys(episodes, plan.learner))
        run.tags({schema.MEASUREMENT: plan.measurement, **rules})
    run.scores("test", result)
    return result


def describe(run: RunLog, model: Fitted) -> None:
    """Tags the run with how its model computes."""
    run.tags({f"shotcaller.{name}": value for name, value in model.facts.items()})
