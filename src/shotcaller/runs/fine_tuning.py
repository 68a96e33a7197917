"""The epochs of one run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from shotcaller.planning.plans import Plan
from shotcaller.prompts import PromptBuilder
from shotcaller.reporting.scores import points
from shotcaller.results.records import SplitResult
from shotcaller.runs.scoring import Scorer
from shotcaller.tasks.records import TrainTask
from shotcaller.tracking.run_log import RunLog
from shotcaller.training.callbacks import DevCallback, StepCallback
from shotcaller.training.data import EpisodeData
from shotcaller.training.fitting import fit
from shotcaller.training.module import FewShotLearner
from shotcaller.training.resuming import SavedEpochs

log = logging.getLogger(__name__)


def fine_tune(
    plan: Plan, tasks: Sequence[TrainTask], weights: Path, run: RunLog
) -> tuple[int, SplitResult]:
    """Logs the best epoch's model as the checkpoint, and returns that epoch and its Dev result."""
    settings = plan.settings
    scorer = Scorer(plan, weights)
    model, episodes = scorer.model, plan.dev_episodes()

    def score_dev(epoch: int) -> SplitResult:
        result = scorer.score("Dev", episodes)
        run.scores("dev", result, step=epoch)
        log.info("  epoch %d: Dev %s%s", epoch, points(result.mean), "" if epoch else " (baseline)")
        return result

    builder = PromptBuilder(model.tokenizer, settings.prompt)
    data = EpisodeData(tasks, builder, settings.trainer, settings.seed)
    learner = FewShotLearner(model, settings.optim, data)
    saved = SavedEpochs(run, model, learner, settings.trainer.max_epochs)
    if standing := saved.restore():
        log.info("  resuming after epoch %d", standing.epoch)
    else:
        score_dev(0)  # a baseline, which cannot be chosen

    dev = DevCallback(score_dev, saved.commit, standing)
    steps = StepCallback(lambda step, loss: run.metrics({"train/loss": loss}, step))
    fit(learner, data, [steps, dev], epochs_done=standing.epoch if standing else 0)
    assert dev.standing is not None
    return dev.standing.best_epoch, dev.standing.best_dev
