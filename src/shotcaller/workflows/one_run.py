"""One candidate on one draw, from its first Dev score to its Test score."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from shotcaller.errors import ShotcallerError
from shotcaller.evaluation.episodes import shared_rows
from shotcaller.results.records import SplitResult
from shotcaller.tasks.training_data import TrainingSample
from shotcaller.tracking import schema
from shotcaller.tracking.records import LoggedRun
from shotcaller.tracking.run_log import RunLog
from shotcaller.workflows.planning import Plan, Planner
from shotcaller.workflows.scoring import Scorer

log = logging.getLogger(__name__)


def train(planner: Planner, plan: Plan, score_test: bool, parent: str | None = None) -> str:
    """Returns the id of the finished run."""
    settings = plan.settings
    sample = plan.training_data.sample(settings.split_seed) if plan.training_data else None
    config = settings.config("selector", "out")
    config["eval"]["score_test"] = score_test
    store, fault = planner.store(settings), None
    with (
        store.new_run(plan.run_name, "train", config, plan.tags, parent) as run,
        planner.weights(settings) as weights,
        tempfile.TemporaryDirectory(prefix="shotcaller-") as scratch,
    ):
        if sample is None:
            scorer = Scorer(plan, weights)
            epoch, dev = 0, scorer.score("Dev", plan.dev_episodes())
            run.scores("dev", dev)
        else:
            # Lightning takes seconds to import, and only training needs it.
            from shotcaller.workflows.fine_tuning import fine_tune  # noqa: PLC0415

            _record(run, sample)
            epoch, dev = fine_tune(plan, sample.tasks, weights, run, Path(scratch))
            run.checkpoint(Path(scratch))
            scorer = Scorer(plan, Path(scratch))
        scorer.describe(run)
        # The best of several Dev scores is flattered by luck; a new episode is not.
        episodes = plan.dev_episodes(fresh=True)
        run.tags({schema.FRESH_OVERLAP: f"{shared_rows(plan.dev_episodes(), episodes):.3f}"})
        _record_best(run, epoch, dev, scorer.score("Fresh Dev", episodes))
        try:
            if score_test and plan.suite.test:
                scorer.score_test(run)
        except ShotcallerError as error:
            fault = error  # raised once the run is complete: a bad Test row must not cost it
    if fault:
        raise ShotcallerError(f"{fault} (run {run.id} is kept, without Test scores)") from fault
    return run.id


def add_test_scores(planner: Planner, plan: Plan, run: LoggedRun) -> None:
    """Score a finished run of this plan on the Test tasks."""
    settings = plan.settings
    if run.has_checkpoint:
        settings = replace(settings, model=replace(settings.model, run=run.id))
    with planner.weights(settings) as weights:
        Scorer(plan, weights).score_test(planner.store(settings).reopen(run.id))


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
