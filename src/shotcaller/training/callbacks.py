"""What happens between steps and epochs."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from shotcaller.errors import DivergedError
from shotcaller.reporting.progress import progress
from shotcaller.results.records import SplitResult
from shotcaller.training import ranks

_STEPS_PER_LOSS = 20


@dataclass(frozen=True)
class Standing:
    """How far a run has come, and its best epoch so far."""

    epoch: int
    best_epoch: int
    best_dev: SplitResult


class DevCallback(Callback):
    """Scores Dev after each epoch, and hands on the standing."""

    def __init__(
        self,
        score: Callable[[int], SplitResult],
        commit: Callable[[Standing], None],
        standing: Standing | None = None,
    ) -> None:
        self._score, self._commit, self.standing = score, commit, standing

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        dev = self._score(epoch)
        if self.standing is None or dev.mean > self.standing.best_dev.mean:
            self.standing = Standing(epoch, epoch, dev)
        else:
            self.standing = replace(self.standing, epoch=epoch)
        self._commit(self.standing)


class StepCallback(Callback):
    """Shows progress, reports the mean loss of every few steps, and stops if it diverges."""

    def __init__(self, report_loss: Callable[[int, float], None]) -> None:
        self._report_loss = report_loss
        self._step_loss = 0.0
        self._losses: list[float] = []
        self._bar = ExitStack()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        self._step = trainer.current_epoch * steps
        label = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        self._advance = self._bar.enter_context(progress(label, steps))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._step_loss += outputs["loss"].item()
        if trainer.is_last_batch or (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self._end_step(ranks.mean(self._step_loss), trainer.is_last_batch)
            self._step_loss = 0.0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._bar.close()

    def _end_step(self, loss: float, is_last: bool) -> None:
        self._step += 1
        if not math.isfinite(loss):
            raise DivergedError(
                f"the training loss became {loss} at step {self._step}: lower optim.lr"
            )
        self._losses.append(loss)
        self._advance(1)
        if len(self._losses) == _STEPS_PER_LOSS or is_last:
            self._report_loss(self._step, fmean(self._losses))
            self._losses.clear()
