"""What the processes of one run do. With several devices, every rank does the same."""

import logging
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from shotcaller.data.episodes import shared_rows
from shotcaller.data.training_data import TrainingSample
from shotcaller.runs.cost import Cost
from shotcaller.runs.plan import Plan
from shotcaller.runs.planner import Planner
from shotcaller.runs.scoring import Scorer
from shotcaller.runs.stored_episodes import stored_predictions
from shotcaller.scoring.records import SplitResult
from shotcaller.store import preloaded, schema  # noqa: F401 (runs are forked after this)
from shotcaller.store.run_log import RunLog

log = logging.getLogger(__name__)


def train(
    planner: Planner,
    plan: Plan,
    run: RunLog,
    until_epoch: int | None = None,
    keep: Callable[[Scorer], None] = lambda scorer: None,
) -> int | None:
    """One candidate on one draw, up to its fresh Dev score. An interrupted run continues.

    Returns `until_epoch` if it paused there, to be continued by a later call. Otherwise `keep`
    gets the run's loaded model, so that `score_test` need not load it again.
    """
    settings, cost = plan.settings, Cost(run)
    with planner.weights(settings) as weights:
        if plan.training_data is None:
            scorer = Scorer(plan, weights)
            _score_untuned(plan, run, scorer)
        else:
            # Lightning takes seconds to import, and only training needs it.
            from shotcaller.runs.fine_tuning import fine_tune  # noqa: PLC0415

            sample = plan.training_data.sample(settings.split_seed)
            _record(run, sample)
            if not (best := fine_tune(plan, sample.tasks, weights, run, cost, until_epoch)):
                return until_epoch
            with run.reading(schema.CHECKPOINT_FOLDER) as checkpoint:
                scorer = Scorer(plan, checkpoint)
            _finish(plan, run, scorer, *best)
    cost.record_total()
    keep(scorer)
    return None


def score_dev_again(planner: Planner, plan: Plan, run: RunLog, source: str) -> None:
    """Takes over the checkpoint of the run `source`, whose Dev scores followed older rules."""
    store, cost = planner.store(plan.settings), Cost(run)
    log.info("  the checkpoint of run %s is scored again, by corrected rules", source)
    epoch = int(store.run(source).metrics[schema.BEST_EPOCH])
    assert plan.training_data is not None
    _record(run, plan.training_data.sample(plan.settings.split_seed))
    run.tags({schema.CHECKPOINT_FROM: source})
    with store.artifact(source, schema.CHECKPOINT_FOLDER) as checkpoint:
        with run.writing(schema.CHECKPOINT_FOLDER) as copy:
            shutil.copytree(checkpoint, copy, dirs_exist_ok=True)
        scorer = Scorer(plan, checkpoint)
    dev = scorer.score("Dev", plan.dev_episodes())
    run.scores("dev", dev, step=epoch)
    _finish(plan, run, scorer, epoch, dev)
    cost.record_total()


def score_test(
    planner: Planner, plan: Plan, run: RunLog, source: str | None, loaded: Scorer | None = None
) -> None:
    """Logs the Test scores of the run `source`'s model, or without one of the plan's own."""
    settings, stored = plan.settings, {}
    weights: AbstractContextManager[Path] = planner.weights(settings)
    if source:
        store, episodes = planner.store(settings), plan.fixed_episodes("test")
        if stored := stored_predictions(store, source, episodes, settings.prompt):
            log.info("  %d of %d Test episodes are scored already", len(stored), len(episodes))
        if plan.training_data:
            # The planner would go by the run's metrics, which rank 0 may not have logged yet.
            weights = store.artifact(source, schema.CHECKPOINT_FOLDER)
    if loaded is None:
        with weights as folder:
            loaded = Scorer(plan, folder)
    if source and source != run.id:
        loaded.describe(run)
    loaded.score_test(run, stored)


def evaluate(planner: Planner, plan: Plan, run: RunLog) -> SplitResult:
    """The plan's model, as it is, on `eval.split`."""
    settings = plan.settings
    with planner.weights(settings) as weights:
        scorer = Scorer(plan, weights)
        scorer.describe(run)
        if settings.eval.split == "test":
            return scorer.score_test(run, stored={})
        published = settings.eval.demo_seeds is not None
        episodes = plan.fixed_episodes("dev") if published else plan.dev_episodes()
        result = scorer.score("Dev", episodes)
    run.predictions("dev", result)
    run.scores("dev", result)
    return result


def _record(run: RunLog, sample: TrainingSample) -> None:
    tasks = [{"name": t.name, "rows": len(t.rows), "source": t.source} for t in sample.tasks]
    run.json(schema.TRAINING_TASKS_FILE, tasks)
    for warning in sample.warnings:
        log.warning("%s", warning)
    if sample.warnings:
        run.tags({"shotcaller.warnings": "\n".join(sample.warnings)})


def _score_untuned(plan: Plan, run: RunLog, scorer: Scorer) -> None:
    """No epoch is chosen, so the fresh episode is the only one, and stands under both names."""
    scorer.describe(run)
    fresh = scorer.score("Dev", plan.dev_episodes(fresh=True))
    run.scores("dev", fresh)
    _log_best(run, 0, fresh, fresh)


def _finish(plan: Plan, run: RunLog, scorer: Scorer, epoch: int, dev: SplitResult) -> None:
    """The best of several Dev scores is flattered by luck, so the kept epoch gets a new episode."""
    scorer.describe(run)
    episodes = plan.dev_episodes(fresh=True)
    run.tags({schema.FRESH_OVERLAP: f"{shared_rows(plan.dev_episodes(), episodes):.3f}"})
    _log_best(run, epoch, dev, scorer.score("Fresh Dev", episodes))


def _log_best(run: RunLog, epoch: int, dev: SplitResult, fresh: SplitResult) -> None:
    run.predictions("dev", dev)
    run.predictions("dev_fresh", fresh)
    run.metrics({schema.BEST_EPOCH: epoch, schema.BEST_DEV: dev.mean, schema.FRESH_DEV: fresh.mean})
