"""The epochs of one run, each with its Dev score, and the choice of the best."""

import logging
import os
from collections.abc import Callable
from functools import partial

from shotcaller.errors import ShotcallerError
from shotcaller.learners import MODEL_FOLDER
from shotcaller.learners.base import Fit, FitContext, Fitted
from shotcaller.learners.tuning.callbacks import (
    BestSoFar,
    CommitCallback,
    DevCallback,
    PauseCallback,
    StepCallback,
)
from shotcaller.learners.tuning.fitting import fit
from shotcaller.learners.tuning.module import Batches, Tuning
from shotcaller.learners.tuning.resuming import SavedEpochs
from shotcaller.learners.tuning.user_callbacks import build_callbacks

log = logging.getLogger(__name__)


def make_products_repeatable() -> None:
    """Call this before a model is loaded for training.

    Lightning sets it too late for torch 2.9, which reads it at a GPU's first product, and without
    it refuses to train deterministically.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def tune(
    tuning: Tuning,
    data: Batches,
    as_it_is: Callable[[], Fitted],
    run: FitContext,
    chooses: bool = True,
) -> Fit | None:
    """Does `Learner.fit` for a network. `as_it_is` gives the model to score after an epoch.

    Unless it `chooses` one on Dev, the last is kept.
    """
    users = build_callbacks(data.settings.callbacks)
    steps = StepCallback(lambda step, loss: run.log("train", {"loss": loss}, step))
    if not (chooses and run.has_dev and data.settings.max_epochs):
        fit(tuning, data, [steps, *users], log_metrics=partial(run.log, "callback"))
        with run.writing(MODEL_FOLDER) as folder:
            tuning.save(folder)
        return Fit()

    saved = SavedEpochs(run, tuning, data.settings)
    if so_far := saved.restore():
        log.info("  resuming after epoch %d", so_far.epoch)
    else:
        run.score_dev(as_it_is(), 0)
    if so_far and saved.is_last(so_far):
        return Fit(so_far.best_epoch, so_far.best_dev)

    def commit(reached: BestSoFar) -> None:
        saved.end_epoch(reached, pausing=reached.epoch == run.until_epoch)
        run.end_epoch(reached.epoch)

    dev = DevCallback(lambda epoch: run.score_dev(as_it_is(), epoch), so_far, run.last_epoch)
    pause = PauseCallback(run.until_epoch)
    callbacks = [steps, dev, *users, CommitCallback(dev, users, commit), pause]
    fit(tuning, data, callbacks, so_far.epoch if so_far else 0, partial(run.log, "callback"))
    if dev.standing is None:
        raise ShotcallerError(
            "a callback stopped training before its first epoch: to score the model as it is, "
            "set trainer.max_epochs=0"
        )
    if pause.has_paused:
        return None
    if dev.standing.epoch < (run.last_epoch or data.settings.max_epochs):
        log.info("  a callback stopped training after epoch %d", dev.standing.epoch)
    return Fit(dev.standing.best_epoch, dev.standing.best_dev)
