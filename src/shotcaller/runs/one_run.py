"""What the processes of one run do. With several devices, every rank does the same."""

import logging

from shotcaller.evaluation.episodes import shared_rows
from shotcaller.planning.plans import Plan, Planner
from shotcaller.results.records import SplitResult
from shotcaller.runs.scoring import Scorer
from shotcaller.tasks.training_data import TrainingSample
from shotcaller.tracking import preloaded, schema  # noqa: F401 (runs are forked after this)
from shotcaller.tracking.run_log import RunLog

log = logging.getLogger(__name__)


def train(planner: Planner, plan: Plan, run: RunLog) -> None:
    """One candidate on one draw, up to its fresh Dev score. An interrupted run continues."""
    settings = plan.settings
    with planner.weights(settings) as weights:
        if plan.training_data is None:
            scorer = Scorer(plan, weights)
            epoch, dev = 0, scorer.score("Dev", plan.dev_episodes())
            run.scores("dev", dev)
        else:
            # Lightning takes seconds to import, and only training needs it.
            from shotcaller.runs.fine_tuning import fine_tune  # noqa: PLC0415

            sample = plan.training_data.sample(settings.split_seed)
            _record(run, sample)
            epoch, dev = fine_tune(plan, sample.tasks, weights, run)
            with run.reading(schema.CHECKPOINT_FOLDER) as checkpoint:
                scorer = Scorer(plan, checkpoint)
        scorer.describe(run)
        # The best of several Dev scores is flattered by luck; a new episode is not.
        episodes = plan.dev_episodes(fresh=True)
        run.tags({schema.FRESH_OVERLAP: f"{shared_rows(plan.dev_episodes(), episodes):.3f}"})
        _record_best(run, epoch, dev, scorer.score("Fresh Dev", episodes))


def score_test(planner: Planner, plan: Plan, run: RunLog, weights_of: str | None) -> None:
    """The Test scores of the run `weights_of`'s checkpoint, or else of the plan's own model."""
    settings = plan.settings
    # The planner would go by the run's metrics, which rank 0 may not have logged yet.
    with (
        planner.store(settings).artifact(weights_of, schema.CHECKPOINT_FOLDER)
        if weights_of
        else planner.weights(settings)
    ) as weights:
        Scorer(plan, weights).score_test(run)


def evaluate(planner: Planner, plan: Plan, run: RunLog) -> SplitResult:
    """The plan's model, as it is, on `eval.split`."""
    settings = plan.settings
    with planner.weights(settings) as weights:
        scorer = Scorer(plan, weights)
        scorer.describe(run)
        if settings.eval.split == "test":
            return scorer.score_test(run)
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


def _record_best(run: RunLog, epoch: int, dev: SplitResult, fresh: SplitResult) -> None:
    run.predictions("dev", dev)
    run.predictions("dev_fresh", fresh)
    run.metrics({schema.BEST_EPOCH: epoch, schema.BEST_DEV: dev.mean, schema.FRESH_DEV: fresh.mean})
