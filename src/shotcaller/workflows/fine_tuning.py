"""The epochs of one run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from shotcaller.prompts import PromptBuilder
from shotcaller.reporting.scores import points
from shotcaller.results.records import SplitResult
from shotcaller.tasks.records import TrainTask
from shotcaller.tracking import schema
from shotcaller.tracking.run_log import RunLog
from shotcaller.training.callbacks import DevCallback, StepCallback
from shotcaller.training.data import EpisodeData
from shotcaller.training.fitting import fit
from shotcaller.workflows.planning import Plan
from shotcaller.workflows.scoring import Scorer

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

    def keep() -> None:
        with run.writing(schema.CHECKPOINT_FOLDER) as folder:
            model.module.save_pretrained(folder)
            model.tokenizer.save(folder)

    dev = DevCallback(score_dev, keep)
    steps = StepCallback(lambda step, loss: run.metrics({"train/loss": loss}, step))
    builder = PromptBuilder(model.tokenizer, settings.prompt)
    data = EpisodeData(tasks, builder, settings.trainer, settings.seed)
    fit(model, data, settings.optim, settings.trainer.max_epochs, settings.seed, [steps, dev])
    assert dev.best is not None
    return dev.best
