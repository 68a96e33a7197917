"""The epochs of one run."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from shotcaller.data.records import TrainTask
from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm.module import FewShotLearner
from shotcaller.learners.lm.prompts import PromptBuilder
from shotcaller.learners.lm.training_data import EpisodeData
from shotcaller.learners.tuning.callbacks import (
    CommitCallback,
    DevCallback,
    PauseCallback,
    Standing,
    StepCallback,
)
from shotcaller.learners.tuning.fitting import fit
from shotcaller.learners.tuning.resuming import SavedEpochs
from shotcaller.learners.tuning.user_callbacks import TRAINING_LOSS, build_callbacks
from shotcaller.report.terminal import points
from shotcaller.runs.cost import Cost
from shotcaller.runs.plan import Plan
from shotcaller.runs.scoring import Scorer
from shotcaller.scoring.records import SplitResult
from shotcaller.store import schema
from shotcaller.store.run_log import RunLog

log = logging.getLogger(__name__)


def fine_tune(
    plan: Plan,
    tasks: Sequence[TrainTask],
    weights: Path,
    run: RunLog,
    cost: Cost,
    until_epoch: int | None = None,
) -> tuple[int, SplitResult] | None:
    """Logs the best epoch's model as the checkpoint, and returns that epoch and its Dev result.

    Returns None if it paused after `until_epoch`, from which a later call continues.
    """
    settings = plan.settings
    # Lightning sets this too late for torch 2.9, which reads it at a GPU's first product, and
    # without it refuses to train deterministically.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    scorer = Scorer(plan, weights, trains_all=not settings.trainer.lora_rank)
    model, episodes = scorer.model, plan.dev_episodes()

    def score_dev(epoch: int) -> SplitResult:
        result = scorer.score("Dev", episodes)
        run.scores("dev", result, step=epoch)
        log.info("  epoch %d: Dev %s%s", epoch, points(result.mean), "" if epoch else " (baseline)")
        return result

    builder = PromptBuilder(model.tokenizer, settings.prompt)
    data = EpisodeData(tasks, builder, settings.trainer, settings.seed)
    learner = FewShotLearner(model, settings.optim, data)
    saved = SavedEpochs(run, model, learner, settings.trainer)
    if standing := saved.restore():
        log.info("  resuming after epoch %d", standing.epoch)
    else:
        score_dev(0)  # a baseline, which cannot be chosen

    if standing and saved.is_last(standing):
        return standing.best_epoch, standing.best_dev

    def log_for_callback(values: Mapping[str, float], step: int) -> None:
        run.metrics({schema.metric_name("callback", k): v for k, v in values.items()}, step)

    def commit(reached: Standing) -> None:
        saved.end_epoch(reached, pausing=reached.epoch == until_epoch)
        cost.record_epoch(reached.epoch)

    users = build_callbacks(settings.trainer.callbacks)
    dev = DevCallback(score_dev, standing)
    steps = StepCallback(lambda step, loss: run.metrics({TRAINING_LOSS: loss}, step))
    pause = PauseCallback(until_epoch)
    callbacks = [steps, dev, *users, CommitCallback(dev, users, commit), pause]
    fit(learner, data, callbacks, standing.epoch if standing else 0, log_for_callback)
    if dev.standing is None:
        raise ShotcallerError(
            "a callback stopped training before its first epoch: to score the model as it is, "
            "set trainer.max_epochs=0"
        )
    if pause.has_paused:
        return None
    if dev.standing.epoch < settings.trainer.max_epochs:
        log.info("  a callback stopped training after epoch %d", dev.standing.epoch)
    return dev.standing.best_epoch, dev.standing.best_dev
